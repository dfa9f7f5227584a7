//! A result for the terminal.

use super::layout::{hanging, lines, paragraph, sections, table};
use super::{incidents, studies, words};
use crate::metrics::ratio;
use crate::model::SloStatus;
use crate::results::figures::{grouped, number, percent};
use crate::results::{Cell, RunResult};

pub fn summary(result: &RunResult) -> String {
    let cells: Vec<_> = result.cells.iter().collect();
    let figures = match (result.capacity.is_empty(), cells[0].settings.is_empty()) {
        (false, _) => studies::capacity(result),
        (true, false) => studies::sweep(result),
        (true, true) => sections([strategies(&cells), heat(&cells), operations(&cells)]),
    };
    let incidents = incidents::tables(result)
        .into_iter()
        .map(|(header, rows)| table(&header, &[0], rows));
    sections(
        [heading(result), figures]
            .into_iter()
            .chain(incidents)
            .chain([findings(result)]),
    )
}

/// The audit's findings, the warnings and, last of all, the verdict.
pub fn findings(result: &RunResult) -> String {
    let warnings = words::warnings(result)
        .into_iter()
        .map(|warning| hanging("Warning: ", &warning));
    let verdict = words::verdict(result)
        .into_iter()
        .enumerate()
        .map(|(place, text)| hanging(if place == 0 { "Verdict: " } else { "         " }, &text));
    sections([
        audits(&words::flawed_cells(result)),
        lines(warnings),
        lines(verdict),
    ])
}

fn heading(result: &RunResult) -> String {
    let servers: Vec<_> = result
        .environment
        .servers
        .iter()
        .map(words::server)
        .collect();
    let partial = words::partial(result);
    let parts = [
        Some(format!(
            "{}: {}",
            result.workload.name,
            words::conditions(result)
        )),
        (!servers.is_empty()).then(|| servers.join(", ")),
        partial,
    ];
    lines(parts.iter().flatten().map(|part| paragraph(part)))
}

fn strategies(cells: &[&Cell]) -> String {
    let row = |cell: &&Cell| {
        let all = &cell.profile.latency_us.all;
        let outcomes = &cell.counts.outcomes;
        vec![
            format!(
                "{}{}",
                cell.strategy,
                if cell.info.ceiling { " *" } else { "" }
            ),
            number(cell.throughput.estimate),
            words::margin(&cell.throughput),
            words::latency(cell, outcomes, all.p50),
            words::p99(cell),
            words::margin(&cell.p99_us),
            words::latency(cell, outcomes, all.p999),
            percent(cell.contention_rate),
            percent(cell.conflict_rate),
            number(cell.retries_per_commit),
            percent(ratio(outcomes.timed_out, outcomes.offered)),
            cell.audit.status.name().into(),
        ]
    };
    let header = [
        "\nstrategy",
        "commits\nper s",
        "\n95%",
        "\np50",
        "\np99",
        "\n95%",
        "\np99.9",
        "con-\ntention",
        "con-\nflicts",
        "retries\n/commit",
        "timed\nout",
        "\naudit",
    ];
    let (ceilings, others): (Vec<_>, Vec<_>) = cells.iter().partition(|cell| cell.info.ceiling);
    let note =
        (!ceilings.is_empty()).then(|| "* A ceiling: it fits only work that needs no read.".into());
    lines(
        [table(
            &header,
            &[0],
            others.into_iter().chain(ceilings).map(row),
        )]
        .into_iter()
        .chain(note)
        .chain(cells.iter().filter_map(|cell| other_outcomes(cell))),
    )
}

/// A line on the outcomes that the table has no column for.
fn other_outcomes(cell: &Cell) -> Option<String> {
    let outcomes = &cell.counts.outcomes;
    let counts = outcomes.named();
    let parts: Vec<_> = counts
        .iter()
        .filter(|(name, count)| *count > 0 && !["committed", "timed out"].contains(name))
        .map(|(name, count)| format!("{} {name}", grouped(*count as f64)))
        .collect();
    (!parts.is_empty()).then(|| {
        paragraph(&format!(
            "{}: of {} operations, {}.",
            cell.strategy,
            grouped(outcomes.offered as f64),
            parts.join(", ")
        ))
    })
}

fn heat(cells: &[&Cell]) -> String {
    if !cells
        .iter()
        .any(|cell| cell.profile.latency_us.hot.count > 0 && cell.profile.latency_us.cold.count > 0)
    {
        return String::new();
    }
    let row = |cell: &&Cell| {
        let latencies = &cell.profile.latency_us;
        let shown = |micros| words::latency(cell, &cell.counts.outcomes, micros);
        let figures = [
            latencies.hot.p50,
            latencies.hot.p99,
            latencies.cold.p50,
            latencies.cold.p99,
        ]
        .map(shown);
        [
            cell.strategy.clone(),
            percent(ratio(latencies.hot.count, latencies.all.count)),
        ]
        .into_iter()
        .chain(figures)
        .collect()
    };
    table(
        &[
            "strategy",
            "on hot keys",
            "hot p50",
            "hot p99",
            "cold p50",
            "cold p99",
        ],
        &[0],
        cells.iter().map(row),
    )
}

fn operations(cells: &[&Cell]) -> String {
    if cells.iter().all(|cell| cell.profile.operations.len() < 2) {
        return String::new();
    }
    let has_slo = cells
        .iter()
        .any(|cell| !cell.terms.operation_slos.is_empty());
    let rows = cells.iter().flat_map(|cell| {
        cell.profile.operations.iter().map(|(name, operation)| {
            let outcomes = &operation.tally.outcomes;
            let spread = &operation.tally.latency_us;
            let counts = [
                cell.strategy.clone(),
                name.clone(),
                grouped(outcomes.offered as f64),
                percent(outcomes.success()),
            ];
            counts
                .into_iter()
                .chain(
                    [spread.p50, spread.p99].map(|micros| words::latency(cell, outcomes, micros)),
                )
                .chain(has_slo.then(|| operation.slo.map_or("-", SloStatus::name).into()))
                .collect()
        })
    });
    let header = [
        "strategy",
        "operation",
        "offered",
        "success",
        "p50",
        "p99",
        "own SLO",
    ];
    table(
        &header[..header.len() - usize::from(!has_slo)],
        &[0, 1],
        rows,
    )
}

fn audits(cells: &[&Cell]) -> String {
    lines(cells.iter().flat_map(|cell| {
        let evidence = cell
            .audit
            .evidence
            .first()
            .into_iter()
            .flat_map(words::evidence)
            .map(|line| hanging("  ", &line));
        words::audit_finding(cell)
            .map(|finding| paragraph(&finding))
            .into_iter()
            .chain(evidence)
    }))
}
