//! The page's tables, which read without JavaScript.

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::bars::why_apart;
use super::charts::{colour, views};
use crate::analysis::time::deadlocks;
use crate::audit::AuditStatus;
use crate::model::SloStatus;
use crate::report::{self, incidents, words};
use crate::results::figures::{grouped, number, percent, time};
use crate::results::{Cell, Range, RunResult, Verdict, describe};

/// `words` are the columns that hold no figure.
fn table(header: &[&str], words: &[usize], rows: impl Iterator<Item = Value>) -> Value {
    json!({"header": header, "words": words, "rows": rows.collect::<Vec<_>>()})
}

fn plain(cells: Vec<String>) -> Value {
    json!({"class": "", "colour": null, "cells": cells})
}

/// What sets a strategy apart, as a class of the style sheet and in words.
fn standing(cell: &Cell, verdict: Option<&Verdict>) -> (&'static str, String) {
    let is_pick = verdict.is_some_and(|it| !words::standing(it, &cell.strategy).is_empty());
    let is_judged = verdict.is_some_and(|it| it.settings == cell.settings);
    let (class, mark) = match why_apart(cell) {
        _ if cell.audit.status == AuditStatus::Violated && !cell.audit.blames_store() => {
            ("broken", "broke the data")
        }
        Some(why) if cell.has_race() || cell.audit.status > AuditStatus::Valid => ("broken", why),
        Some(why) => ("aside", why),
        None if is_pick => ("best", "★ take"),
        None if is_judged && cell.worst_slo() == Some(SloStatus::Missed) => ("", "misses the SLO"),
        None => ("", ""),
    };
    (
        class,
        format!("{}{mark}", if class == "broken" { "✕ " } else { "" }),
    )
}

fn interval(range: &Range, shown: fn(Option<f64>) -> String) -> String {
    match range.low {
        None => "-".into(),
        // Too few trials leave the low end open.
        Some(0.0) => format!("up to {}", shown(range.high)),
        low => format!("{} to {}", shown(low), shown(range.high)),
    }
}

fn strategies(result: &RunResult) -> Value {
    let is_sweep = !result.cells[0].settings.is_empty();
    let header = [
        "strategy",
        "",
        "commits/s",
        "its 95% interval",
        "p50",
        "p99",
        "its 95% interval",
        "success",
        "conflicts",
        "audit",
        "deadlocks",
    ];
    let any_deadlock = result.cells.iter().any(|cell| deadlocks(cell).is_some());
    let columns = header.len() - usize::from(!any_deadlock);
    let mut rows = Vec::new();
    for (place, (settings, cells)) in result.points().into_iter().enumerate() {
        let verdict = result.verdicts.get(place);
        let cells = words::ranked(&cells);
        rows.extend(is_sweep.then(|| json!({"heading": describe(settings)})));
        rows.extend(cells.into_iter().map(|cell| {
            let (class, mark) = standing(cell, verdict);
            let outcomes = &cell.counts.outcomes;
            let cells = [
                cell.strategy.clone(),
                mark,
                number(cell.throughput.estimate),
                interval(&cell.throughput, number),
                words::latency(cell, outcomes, cell.profile.latency_us.all.p50),
                words::p99(cell),
                if cell.p99_is_floor() { "-".into() } else { interval(&cell.p99_us, time) },
                percent(outcomes.success()),
                percent(cell.conflict_rate),
                cell.audit.status.name().into(),
                report::time::deadlock_count(cell),
            ];
            json!({"class": class, "colour": colour(result, &cell.strategy), "cells": cells[..columns]})
        }));
    }
    table(&header[..columns], &[0, 1, 9], rows.into_iter())
}

fn capacities(result: &RunResult) -> Value {
    let rows = result.capacity.iter().filter_map(|capacity| {
        let verdict = result
            .verdicts
            .iter()
            .find(|verdict| verdict.settings == capacity.settings);
        let worst = result
            .probes(capacity)
            .max_by_key(|cell| (cell.audit.status, cell.counts.outcomes.committed))?;
        let (class, mark) = standing(worst, verdict);
        let mut cells = words::capacity_row(result, capacity).to_vec();
        cells.insert(1, mark);
        Some(json!({"class": class, "colour": colour(result, &capacity.strategy), "cells": cells}))
    });
    table(
        &[&["strategy", ""], &words::CAPACITY_HEADER[1..]].concat(),
        &[0, 1, 6, 7],
        rows,
    )
}

/// A table with a row of `figures` for each cell.
fn per_cell(
    result: &RunResult,
    cells: &[&Cell],
    header: &[&str],
    figures: fn(&Cell) -> Vec<String>,
) -> Value {
    let row = |cell: &&Cell| {
        let texts = [vec![cell.title()], figures(cell)].concat();
        json!({"class": "", "colour": colour(result, &cell.strategy), "cells": texts})
    };
    table(
        &[&["strategy"], header].concat(),
        &[0],
        cells.iter().map(row),
    )
}

fn latencies(cell: &Cell) -> Vec<String> {
    let latencies = &cell.profile.latency_us;
    let all = &latencies.all;
    let figures = [
        all.p50,
        all.p90,
        all.p99,
        all.p999,
        all.max,
        latencies.hot.p99,
        latencies.cold.p99,
    ];
    figures
        .map(|micros| words::latency(cell, &cell.counts.outcomes, micros))
        .into()
}

fn phases(cell: &Cell) -> Vec<String> {
    let has_phases = cell.info.traits().has_phases;
    let is_timed = |name| has_phases || ["queue", "commit", "backoff"].contains(&name);
    cell.profile
        .phases_us
        .named()
        .map(|(name, phase)| time(phase.mean.filter(|_| is_timed(name))))
        .into()
}

fn outcomes(cell: &Cell) -> Vec<String> {
    cell.counts
        .outcomes
        .named()
        .map(|(_, count)| grouped(count as f64))
        .into()
}

fn attempts(cell: &Cell) -> Vec<String> {
    vec![
        grouped(cell.counts.attempts as f64),
        number(cell.retries_per_commit),
        number(cell.round_trips_per_commit),
        percent(cell.contention_rate),
        number(cell.fairness),
    ]
}

fn servers(result: &RunResult) -> Value {
    let rows = result.environment.servers.iter().map(|server| {
        let settings: Vec<_> = server
            .durability
            .iter()
            .map(|(name, value)| format!("{name} = {value}"))
            .collect();
        plain(vec![words::server(server), settings.join(", ")])
    });
    table(&["server", "settings"], &[0, 1], rows)
}

pub fn of(result: &RunResult) -> Value {
    let cells: Vec<_> = views(result)
        .into_iter()
        .flat_map(|(_, cells)| cells)
        .collect();
    let each = |header: &[&str], figures| per_cell(result, &cells, header, figures);
    let first = &result.cells[0];
    let latency_header = ["p50", "p90", "p99", "p99.9", "max", "hot p99", "cold p99"];
    let attempts_header = [
        "attempts",
        "retries a commit",
        "round trips a commit",
        "contention",
        "fairness",
    ];
    let further = words::stages_table(&cells)
        .into_iter()
        .chain(words::operations_table(&cells))
        .chain(incidents::tables(result));
    let further = further.map(|(header, rows)| table(&header, &[0], rows.into_iter().map(plain)));
    let statements: IndexSet<_> = result
        .cells
        .iter()
        .map(|cell| (&cell.strategy, &cell.info.statements))
        .collect();
    let by_cell = |header: &[&str], words: &[usize], rows: fn(&Cell) -> Vec<Vec<String>>| {
        let rows = cells.iter().flat_map(|cell| {
            let titled = |row| plain([vec![cell.title()], row].concat());
            rows(cell).into_iter().map(titled)
        });
        table(&[&["strategy"], header].concat(), words, rows)
    };
    json!({
        "by_statement": by_cell(&report::time::STATEMENTS_HEADER, &[0, 1], |cell| report::time::statement_rows(cell).collect()),
        "waits": by_cell(&report::time::WAITS_HEADER, &[0, 1, 2, 3], |cell| report::time::wait_rows(cell).collect()),
        "main": if result.capacity.is_empty() { strategies(result) } else { capacities(result) },
        "latency": each(&latency_header, latencies),
        "phases": each(&first.profile.phases_us.named().map(|(name, _)| name), phases),
        "outcomes": each(&first.counts.outcomes.named().map(|(name, _)| name), outcomes),
        "attempts": each(&attempts_header, attempts),
        "servers": servers(result),
        "further": further.collect::<Vec<_>>(),
        "statements": statements,
    })
}
