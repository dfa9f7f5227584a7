//! `report.html`: one file that opens offline. The charts are drawn in
//! the browser, by `charts.js`, from data that is embedded in the page.

mod bars;
mod charts;

use std::io;

use indexmap::IndexSet;
use minijinja::{Environment, HtmlEscape, UndefinedBehavior, context};
use serde_json::{Value, json};

use super::{answer, comparison as compared, findings, safety, tables, words};
use crate::analysis::compare::Comparison;
use crate::results::figures::percent;
use crate::results::{Cell, RunResult};
pub use bars::why_apart;

/// The parts of a command between which a line may break: each flag stays with its value.
fn flags(command: &str) -> Vec<String> {
    let mut parts = command.split(" --");
    let first = parts.next().map(String::from);
    first
        .into_iter()
        .chain(parts.map(|flag| format!("--{flag}")))
        .filter(|part| !(part.starts_with("--server ") && part.contains("***")))
        .collect()
}

/// Escapes a sentence, and makes code of what stands between backticks.
fn prose(text: &str) -> minijinja::Value {
    let parts = Vec::from_iter(text.split('`').map(HtmlEscape));
    let html = parts
        .iter()
        .enumerate()
        .map(|(place, part)| match place % 2 {
            0 => part.to_string(),
            _ if place + 1 == parts.len() => format!("`{part}"),
            _ => format!("<code>{part}</code>"),
        });
    minijinja::Value::from_safe_string(html.collect())
}

fn render(template: &str, page: Value) -> io::Result<Vec<u8>> {
    // A name that ends in .html has every value escaped.
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.set_trim_blocks(true);
    templates.add_filter("flags", flags);
    templates.add_filter("prose", prose);
    let style = include_str!("style.css");
    let scripts = [
        include_str!("vendor/d3.min.js"),
        include_str!("vendor/plot.umd.min.js"),
        include_str!("charts.js"),
    ];
    let licences = include_str!("vendor/LICENSES");
    let html = templates
        .add_template("layout.html", include_str!("layout.html"))
        .and_then(|()| templates.add_template("race.html", include_str!("race.html")))
        .and_then(|()| {
            templates.render_named_str(
                "page.html",
                template,
                context! { page, style, scripts, licences },
            )
        });
    html.map(String::into_bytes).map_err(io::Error::other)
}

/// The cells that the tables of details and the charts show.
pub fn cells_in_detail(result: &RunResult) -> Vec<&Cell> {
    let views = charts::views(result)
        .into_iter()
        .filter(|_| !result.is_verification());
    views.flat_map(|(_, cells)| cells).collect()
}

pub fn result(result: &RunResult) -> io::Result<Vec<u8>> {
    let is_run = !result.is_verification();
    let labels = result.workload.strategy.keys();
    let sent = result
        .cells
        .iter()
        .map(|cell| (&cell.strategy, &cell.info.statements));
    let page = json!({
        "title": result.workload.name,
        "conditions": words::conditions(result),
        "servers": words::servers(result),
        "partial": words::partial(result),
        "answer": answer::of(result),
        "races": super::witness::views(result),
        "breakages": findings::breakages(result),
        "legend": safety::legend(result),
        "hazards": safety::explanations(result),
        "passages": super::time::passages(result),
        "faults": findings::faults(result),
        "trace": result.trace.as_ref().and_then(words::trace),
        "warnings": super::warnings::lines(result),
        "evidence": Vec::from_iter(result.capacity.iter().map(words::capacity_evidence)),
        "fits": Vec::from_iter(result.scalability.iter().map(words::fit)),
        "tables": tables::of(result),
        "colours": Value::from_iter(labels.map(|label| (label, charts::colour(result, label)))),
        "charts": if is_run { json!(charts::of(result)) } else { json!({}) },
        "statements": IndexSet::<_>::from_iter(sent),
        "workload": toml::to_string(&result.workload).map_err(io::Error::other)?,
        "environment": result.environment,
    "repeat": result.environment.command.step("To repeat it").text,
    });
    render(
        if is_run {
            include_str!("result.html")
        } else {
            include_str!("verify.html")
        },
        page,
    )
}

pub fn comparison(comparison: &Comparison, name: &str) -> io::Result<Vec<u8>> {
    let changes = compared::findings(comparison).into_iter().filter_map(|finding| {
        let (change, name) = (finding.measured?, format!("{}: {}", finding.title, finding.figure));
        let (low, high) = change.interval.unzip();
        Some(json!({"name": name, "change": change.change, "low": low, "high": high, "status": change.status}))
    });
    let [headline, detail, advice] = compared::summary(comparison);
    let page = json!({
        "title": name,
        "status": comparison.status,
        "tolerance": percent(comparison.tolerance),
        "runs": [["Baseline", comparison.baseline], ["Candidate", comparison.candidate]],
        "headline": headline,
        "detail": detail,
        "advice": advice,
        "remarks": compared::remarks(comparison),
        "table": compared::table(comparison),
        "charts": {"changes": changes.collect::<Vec<_>>(), "tolerance": comparison.tolerance},
    });
    render(include_str!("comparison.html"), page)
}

#[cfg(test)]
mod tests {
    #[test]
    fn backticks_become_code_and_all_else_stays_text() {
        let html = super::prose("<b> `a<i>` and `b").to_string();
        assert_eq!(html, "&lt;b&gt; <code>a&lt;i&gt;</code> and `b");
    }
}
