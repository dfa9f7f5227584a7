//! Tables of what only some runs have: faults, lease trouble, a stacked lock's effect, and a job's
//! ticks.

use crate::metrics::ratio;
use crate::results::figures::{grouped, percent, time};
use crate::results::{Cell, RunResult};

/// A header and its rows, of which the first column is the cell's title.
pub type TextTable = (Vec<&'static str>, Vec<Vec<String>>);

type Column = (&'static str, fn(&Cell) -> Option<String>);

fn count(count: u64) -> Option<String> {
    (count > 0).then(|| grouped(count as f64))
}

fn seconds(seconds: f64) -> String {
    time(seconds * 1e6)
}

/// Has only the columns in which some cell has a figure.
fn table(result: &RunResult, columns: &[Column]) -> Option<TextTable> {
    let columns: Vec<_> = columns
        .iter()
        .filter(|(_, figure)| result.cells.iter().any(|cell| figure(cell).is_some()))
        .collect();
    let row = |cell: &Cell| {
        [cell.title()]
            .into_iter()
            .chain(
                columns
                    .iter()
                    .map(|(_, figure)| figure(cell).unwrap_or("-".into())),
            )
            .collect()
    };
    let header = ["strategy"]
        .into_iter()
        .chain(columns.iter().map(|(name, _)| *name))
        .collect();
    (!columns.is_empty() && result.capacity.is_empty())
        .then(|| (header, result.cells.iter().map(row).collect()))
}

fn counted(cell: &Cell, name: &str) -> Option<f64> {
    cell.server_counters
        .values()
        .filter_map(|counters| Some(*counters.get(name)? as f64))
        .reduce(|sum, count| sum + count)
}

/// The worst of the trials.
fn recovery(cell: &Cell) -> Option<String> {
    let times: Vec<_> = cell
        .trials
        .iter()
        .flat_map(|trial| &trial.faults)
        .filter_map(|fault| fault.recovered_after_s)
        .collect();
    let slowest = times.iter().flatten().copied().reduce(f64::max);
    if times.contains(&None) {
        Some("never".into())
    } else {
        slowest.map(seconds)
    }
}

pub fn tables(result: &RunResult) -> Vec<TextTable> {
    let troubled = !result.workload.fault.is_empty()
        || result
            .cells
            .iter()
            .any(|cell| cell.counts.leases != Default::default());
    let trouble: [Column; 8] = [
        ("leases\nran out", |cell| count(cell.counts.leases.expired)),
        ("released\nnot owned", |cell| {
            count(cell.counts.leases.not_owned)
        }),
        ("\noverlaps", |cell| count(cell.audit.overlaps?)),
        ("writes\nfenced", |cell| {
            count(cell.counts.leases.fenced_writes)
        }),
        ("writes\nlost", |cell| {
            let share = ratio(cell.audit.lost_updates, cell.audit.acknowledged_writes);
            share.filter(|it| *it > 0.0).map(percent)
        }),
        ("takeover\np50", |cell| {
            cell.profile.takeover_us.p50.map(time)
        }),
        ("longest with\nno commit", super::findings::longest_gap),
        ("recovered\nafter", recovery),
    ];
    let ticks: [Column; 3] = [
        ("ticks", |cell| Some(grouped(cell.audit.ticks?.due as f64))),
        ("missed", |cell| {
            Some(grouped(cell.audit.ticks?.missed as f64))
        }),
        ("run twice", |cell| {
            Some(grouped(cell.audit.ticks?.run_twice as f64))
        }),
    ];
    let own_counts: [Column; 4] = [
        ("the server's\nrow-lock waits", |cell| {
            counted(cell, "row_lock_waits").map(grouped)
        }),
        ("their\ntime", |cell| {
            counted(cell, "row_lock_wait_ms").map(|millis| time(millis * 1e3))
        }),
        ("\ndeadlocks", |cell| {
            counted(cell, "deadlocks").map(grouped)
        }),
        ("commands, on\nall servers", |cell| {
            counted(cell, "commands").map(grouped)
        }),
    ];
    let stacked = result
        .workload
        .strategy
        .values()
        .any(|strategy| strategy.then.is_some());
    [
        table(result, &own_counts).filter(|_| stacked),
        table(result, &ticks),
        table(result, &trouble).filter(|_| troubled),
    ]
    .into_iter()
    .flatten()
    .collect()
}
