//! A comparison as JUnit XML, with a test case for each finding.

use minijinja::{Environment, context};
use serde_json::{Value, json};

use super::comparison::{conclusion, differences, findings};
use crate::analysis::compare::{Comparison, Status};

/// Some CI systems show the `message`, and GitLab only the body.
const TEMPLATE: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
<testsuite name="{{ name }}" tests="{{ cases | length }}"
{%- for element, total in [["failure", "failures"], ["error", "errors"], ["skipped", "skipped"]] %} {{ total }}="{{ cases | selectattr("element", "eq", element) | list | length }}"{% endfor %}>
{%- for case in cases %}
<testcase classname="{{ case.class }}" name="{{ case.name }}">
{%- if case.element %}<{{ case.element }} message="{{ case.message }}">{{ case.message }}</{{ case.element }}>{% else %}<system-out>{{ case.message }}</system-out>{% endif -%}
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
            Status::NotComparable | Status::NotTested => Some("error"),
            Status::NotJudged => Some("skipped"),
            Status::Same | Status::Improved => None,
        };
        json!({"element": element, "class": printable(class), "name": printable(name), "message": printable(message)})
    };
    let mut cases: Vec<Value> = Vec::new();
    let findings = findings(comparison);
    for finding in &findings {
        let change = finding.change.iter().map(|change| format!(", {change}"));
        let interval = finding
            .interval
            .iter()
            .map(|interval| format!(" (interval: {interval})"));
        let message = format!(
            "{}: {} to {}{}",
            finding.verdict(),
            finding.baseline,
            finding.candidate,
            String::from_iter(change.chain(interval))
        );
        cases.push(case(
            finding.status,
            &finding.title,
            &finding.figure,
            &message,
        ));
    }
    // The file must fail whenever the command does, even where no one finding is the cause.
    if !findings
        .iter()
        .any(|finding| finding.status == comparison.status)
    {
        let message = format!(
            "{} {}",
            conclusion(comparison),
            differences(comparison).join("; ")
        );
        cases.push(case(
            comparison.status,
            name,
            "comparable",
            message.trim_end(),
        ));
    }
    // A name that ends in .xml has every value escaped.
    let rendered = Environment::new().render_named_str(
        "junit.xml",
        TEMPLATE,
        context! { name => printable(name), cases },
    );
    rendered.expect("the template is fixed") + "\n"
}
