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
        let (before, after) = (&finding.baseline, &finding.candidate);
        let mut message = format!("{}: {before} to {after}", finding.verdict());
        message.extend(finding.change.iter().map(|change| format!(", {change}")));
        if let Some(interval) = &finding.interval {
            message += &format!(" (interval: {interval})");
        }
        let (class, name) = (&finding.title, &finding.figure);
        cases.push(case(finding.status, class, name, &message));
    }
    // The file must fail whenever the command does, even where no one finding is the cause.
    let status = comparison.status;
    if findings.iter().all(|finding| finding.status != status) {
        let differences = differences(comparison).join("; ");
        let message = format!("{} {differences}", conclusion(comparison));
        cases.push(case(status, name, "comparable", message.trim_end()));
    }
    let values = context! { name => printable(name), cases };
    // A name that ends in .xml has every value escaped.
    let rendered = Environment::new().render_named_str("junit.xml", TEMPLATE, values);
    rendered.expect("the template is fixed") + "\n"
}
