//! Sweeps, capacity searches and fits, for the terminal.

use super::layout::{lines, paragraph, sections, table};
use super::words;
use crate::model::Joined;
use crate::results::figures::{number, percent};
use crate::results::{RunResult, Scalability};
use crate::workload::plain_text;

pub fn sweep(result: &RunResult) -> String {
    let mut rows = Vec::new();
    for ((settings, cells), verdict) in result.points().into_iter().zip(&result.verdicts) {
        for (place, cell) in words::ranked(&cells).into_iter().enumerate() {
            let values = settings.values().map(plain_text).joined(", ");
            rows.push(vec![
                if place == 0 { values } else { String::new() },
                cell.strategy.clone(),
                words::with_margin(number(cell.throughput.estimate), &cell.throughput),
                words::p99(cell),
                percent(cell.counts.outcomes.success()),
                percent(cell.conflict_rate),
                words::audit(cell),
                words::standing(verdict, &cell.strategy).into(),
            ]);
        }
    }
    let fields = result.cells[0].settings.keys().cloned().joined(",\n");
    let header = [
        &fields,
        "strategy",
        "commits/s\n(95% CI)",
        "p99",
        "success",
        "conflicts",
        "audit",
        "",
    ];
    sections([
        table(&header, &[0, 1], rows),
        lines(result.scalability.iter().map(fit)),
    ])
}

pub fn capacity(result: &RunResult) -> String {
    let rows = result
        .capacity
        .iter()
        .map(|capacity| words::capacity_row(result, capacity).into());
    let evidence = result
        .capacity
        .iter()
        .map(|capacity| paragraph(&words::capacity_evidence(capacity)));
    sections([
        table(&words::CAPACITY_HEADER, &[0, 5, 6], rows),
        lines(evidence),
    ])
}

pub fn fit(law: &Scalability) -> String {
    paragraph(&words::fit(law))
}
