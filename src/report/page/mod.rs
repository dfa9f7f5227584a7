//! `report.html`: one file that opens offline. The tables are made here; the charts are drawn in
//! the browser, by `charts.js`, from data that is embedded in the page.

mod bars;
mod charts;
mod tables;

use std::io;

use minijinja::{Environment, UndefinedBehavior, context};
use serde_json::{Value, json};

use super::{answer, comparison as compared, findings, safety, words};
use crate::analysis::compare::Comparison;
use crate::results::figures::percent;
use crate::results::{RunResult, Safety};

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

fn render(template: &str, page: Value) -> io::Result<Vec<u8>> {
    // A name that ends in .html has every value escaped.
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.set_trim_blocks(true);
    templates.add_filter("flags", flags);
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

fn verification(result: &RunResult) -> io::Result<Vec<u8>> {
    let mark =
        |row: &Safety| json!({"text": safety::mark(row), "class": row.verdict, "note": row.note});
    let rows = safety::rows(result)
        .into_iter()
        .map(|(label, row)| json!([label, Vec::from_iter(row.into_iter().map(mark))]));
    let page = json!({
        "title": result.workload.name,
        "conditions": words::conditions(result),
        "servers": words::servers(result),
        "partial": words::partial(result),
        "answer": answer::of(result),
        "races": super::witness::views(result),
        "race_remarks": super::race::remarks(result),
        "hazards": safety::hazards(result),
        "rows": rows.collect::<Vec<_>>(),
        "legend": safety::legend(result),
        "explanations": safety::explanations(result),
        "omissions": safety::omissions(result),
        "violations": safety::violations(result),
        "command": result.environment.command,
        "charts": {},
    });
    render(include_str!("safety.html"), page)
}

pub fn result(result: &RunResult) -> io::Result<Vec<u8>> {
    if result.is_verification() {
        return verification(result);
    }
    // With faults, what they broke is the story, even where it was expected.
    let has_faults = !result.workload.fault.is_empty();
    let flaws = findings::flawed_cells(result).into_iter().map(|cell| {
        let evidence = findings::evidence(result, cell);
        let is_aside = cell.info.is_unsafe && !has_faults;
        json!({"text": findings::audit_finding(cell), "evidence": evidence, "aside": is_aside})
    });
    let page = json!({
        "title": result.workload.name,
        "conditions": words::conditions(result),
        "servers": words::servers(result),
        "partial": words::partial(result),
        "answer": answer::of(result),
        "races": super::witness::views(result),
        "race_remarks": super::race::remarks(result),
        "passages": super::time::passages(result),
        "faults": findings::faults(result),
        "trace": result.trace.as_ref().and_then(words::trace),
        "flaws": flaws.collect::<Vec<_>>(),
        "warnings": super::warnings::lines(result),
        "evidence": result.capacity.iter().map(words::capacity_evidence).collect::<Vec<_>>(),
        "fits": result.scalability.iter().map(words::fit).collect::<Vec<_>>(),
        "tables": tables::of(result),
        "charts": charts::of(result),
        "workload": toml::to_string(&result.workload).map_err(io::Error::other)?,
        "environment": result.environment,
    });
    render(include_str!("result.html"), page)
}

pub fn comparison(comparison: &Comparison, name: &str) -> io::Result<Vec<u8>> {
    let rows = compared::rows(comparison)
        .into_iter()
        .map(|(status, cells)| json!({"class": status, "colour": null, "cells": cells}));
    let changes = compared::findings(comparison).into_iter().filter_map(|finding| {
        let (change, name) = (finding.measured?, format!("{}: {}", finding.title, finding.figure));
        let (low, high) = change.interval.unzip();
        Some(json!({"name": name, "change": change.change, "low": low, "high": high, "status": change.status}))
    });
    let [headline, detail] = compared::summary(comparison);
    let page = json!({
        "title": name,
        "status": comparison.status,
        "tolerance": percent(comparison.tolerance),
        "runs": [["Baseline", comparison.baseline], ["Candidate", comparison.candidate]],
        "headline": headline,
        "detail": detail,
        "remarks": compared::remarks(comparison),
        "table": {"header": compared::HEADER, "words": [0, 1, 6], "rows": rows.collect::<Vec<_>>()},
        "charts": {"changes": changes.collect::<Vec<_>>(), "tolerance": comparison.tolerance},
    });
    render(include_str!("comparison.html"), page)
}
