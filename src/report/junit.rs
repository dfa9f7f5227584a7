//! A comparison as JUnit XML, with a test case for each finding.

use minijinja::{Environment, context};
use serde_json::{Value, json};

use super::comparison::{conclusion, rows};
use crate::analysis::compare::{Comparison, Status};

const TEMPLATE: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
<testsuite name="{{ name }}" tests="{{ cases | length }}"
{%- for element, total in [["failure", "failures"], ["error", "errors"], ["skipped", "skipped"]] %} {{ total }}="{{ cases | selectattr("element", "eq", element) | list | length }}"{% endfor %}>
{%- for case in cases %}
<testcase classname="{{ case.class }}" name="{{ case.name }}">
{%- if case.element %}<{{ case.element }} message="{{ case.message }}"/>{% else %}<system-out>{{ case.message }}</system-out>{% endif -%}
</testcase>
{%- endfor %}
</testsuite>
</testsuites>
"#;

/// XML has no way to write most control characters.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// What is inconclusive is skipped, unless the comparison is `strict`.
pub fn junit(comparison: &Comparison, name: &str, strict: bool) -> String {
    let case = |status, class: &str, name: &str, message: &str| {
        let element = match status {
            Status::Regression => Some("failure"),
            Status::Inconclusive => Some(if strict { "failure" } else { "skipped" }),
            Status::NotComparable => Some("error"),
            Status::Same | Status::Improved => None,
        };
        json!({"element": element, "class": printable(class), "name": printable(name), "message": printable(message)})
    };
    let mut cases: Vec<Value> = Vec::new();
    for (status, row) in rows(comparison) {
        let [title, figure, before, after, change, interval, finding] = &row[..] else {
            continue;
        };
        let detail = if change.is_empty() {
            String::new()
        } else {
            format!(", {change} (95%: {interval})")
        };
        cases.push(case(
            status,
            title,
            figure,
            &format!("{finding}: {before} to {after}{detail}"),
        ));
    }
    if comparison.status == Status::NotComparable {
        let message = format!(
            "{} {}",
            conclusion(comparison),
            comparison.differences.join("; ")
        );
        cases.push(case(comparison.status, name, "comparable", &message));
    }
    // A name that ends in .xml has every value escaped.
    let rendered = Environment::new().render_named_str(
        "junit.xml",
        TEMPLATE,
        context! { name => printable(name), cases },
    );
    rendered.expect("the template is fixed") + "\n"
}
