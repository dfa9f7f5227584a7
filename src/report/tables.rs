//! The tables of a result's figures. The page has them all, and so has `--verbose`.

use serde::Serialize;

use super::page::{cells_in_detail, why_apart};
use super::table::{Builder, Table};
use super::{findings, time as waits, words};
use crate::audit::AuditStatus;
use crate::metrics::{OperationTally, Spread, ratio};
use crate::model::{Joined, SloStatus};
use crate::results::figures::{grouped, number, percent, time};
use crate::results::{Cell, Range, RunResult};
use crate::workload::plain_text;

/// With fewer operations a p99.9 would only be the slowest one.
const FEWEST_FOR_P999: u64 = 1_000;
const MOST_WAITS_SHOWN: usize = 8;

#[derive(Serialize)]
pub struct Tables {
    pub figures: Table,
    /// Those that only some runs have: of stages, operations, faults, ticks and stacked locks.
    pub further: [Table; 5],
    pub latency: Table,
    /// Of statements, waits, phases, outcomes and attempts.
    pub time: [Table; 5],
    pub servers: Table,
}

pub fn of(result: &RunResult) -> Tables {
    let cells = cells_in_detail(result);
    let is_stacked = result
        .workload
        .strategy
        .values()
        .any(|spec| spec.then.is_some());
    let is_troubled = !result.workload.fault.is_empty()
        || cells
            .iter()
            .any(|cell| cell.counts.leases != Default::default());
    let only = |holds: bool| if holds { &cells[..] } else { &[] };
    let servers = Table::of(&result.environment.servers)
        .words("server", |server| words::server(server, &server.version))
        .words("settings", |server| {
            let settings = server.durability.iter();
            settings
                .map(|(name, value)| format!("{name} = {value}"))
                .joined(", ")
        });
    Tables {
        figures: figures(result),
        further: [
            stages(&cells),
            operations(&cells),
            faults(only(is_troubled)),
            ticks(&cells),
            counters(only(is_stacked)),
        ],
        latency: latency(&cells),
        time: [
            statements(&cells),
            server_waits(&cells),
            phases(&cells),
            outcomes(&cells),
            attempts(&cells),
        ],
        servers: servers.build(),
    }
}

fn per_cell<'a>(cells: &[&'a Cell]) -> Builder<&'a Cell> {
    Table::of(cells.iter().copied())
        .styled(|cell| ("", Some(cell.strategy.clone())))
        .words("strategy", |cell| cell.title())
}

/// A row for each of the `parts` of each cell.
fn per_part<'a, Parts: IntoIterator>(
    cells: &[&'a Cell],
    parts: impl Fn(&'a Cell) -> Parts,
) -> Builder<(&'a Cell, Parts::Item)> {
    let rows = cells
        .iter()
        .flat_map(|cell| parts(cell).into_iter().map(|part| (*cell, part)));
    Table::of(rows).words("strategy", |(cell, _)| cell.title())
}

/// A count that is shown only if it is not zero.
fn any(count: u64) -> String {
    if count > 0 {
        grouped(count as f64)
    } else {
        "-".into()
    }
}

fn slo(status: Option<SloStatus>) -> String {
    status.map_or("-", SloStatus::name).into()
}

pub fn interval(range: &Range, shown: fn(Option<f64>) -> String) -> String {
    match range.low {
        None => "-".into(),
        // Too few trials leave the low end open.
        Some(0.0) => format!("up to {}", shown(range.high)),
        low => format!("{} to {}", shown(low), shown(range.high)),
    }
}

/// What sets a strategy apart, as a class of the style sheet and in words.
fn standing(result: &RunResult, cell: &Cell) -> (&'static str, String) {
    let mut verdicts = result
        .verdicts
        .iter()
        .filter(|verdict| verdict.settings == cell.settings);
    match why_apart(cell) {
        _ if cell.audit.status == AuditStatus::Violated && !cell.audit.blames_store() => {
            ("broken", "✕ broke the data".into())
        }
        Some(why) if cell.has_race() || cell.audit.status > AuditStatus::Valid => {
            ("broken", format!("✕ {why}"))
        }
        Some(why) => ("aside", why.into()),
        None if verdicts.any(|verdict| verdict.recommended.as_ref() == Some(&cell.strategy)) => {
            ("best", "★ take".into())
        }
        None if cell.worst_slo() == Some(SloStatus::Missed) => ("", "misses the SLO".into()),
        None => ("", String::new()),
    }
}

/// Each strategy at each point, best first. It is the answer of a sweep.
pub fn figures(result: &RunResult) -> Table {
    let points = result
        .points()
        .into_iter()
        .filter(|_| result.capacity.is_empty() && !result.is_verification());
    let cells = Vec::from_iter(points.flat_map(|(_, cells)| words::ranked(&cells)));
    let fields = cells
        .iter()
        .take(1)
        .flat_map(|cell| cell.settings.keys())
        .cloned()
        .joined(", ");
    let table = Table::of(cells)
        .styled(|cell| (standing(result, cell).0, Some(cell.strategy.clone())))
        .words(&fields, |cell| {
            cell.settings.values().map(plain_text).joined(", ")
        })
        .words("strategy", |cell| cell.strategy.clone())
        .words("", |cell| standing(result, cell).1)
        .figures("commits/s", |cell| number(cell.throughput.estimate))
        .figures("95% interval", |cell| interval(&cell.throughput, number))
        .figures("p99", |cell| words::p99(cell))
        .figures("success", |cell| percent(cell.counts.outcomes.success()))
        .figures("conflicts", |cell| percent(cell.conflict_rate))
        .words("audit", |cell| cell.audit.status.name().into());
    table.build()
}

fn latency(cells: &[&Cell]) -> Table {
    let shown = |cell: &Cell, micros| words::latency(cell, &cell.counts.outcomes, micros);
    let all = |figure: fn(&Spread) -> Option<f64>| {
        move |cell: &&Cell| shown(cell, figure(&cell.profile.latency_us.all))
    };
    per_cell(cells)
        .figures("p50", all(|spread| spread.p50))
        .figures("p90", all(|spread| spread.p90))
        .figures("p99", |cell| words::p99(cell))
        .figures("95% interval", |cell| {
            if cell.p99_is_floor() {
                "-".into()
            } else {
                interval(&cell.p99_us, time)
            }
        })
        .figures(
            "p99.9",
            all(|spread| spread.p999.filter(|_| spread.count >= FEWEST_FOR_P999)),
        )
        .figures("max", all(|spread| spread.max))
        .figures("hot p99", |cell| {
            shown(cell, cell.profile.latency_us.hot.p99)
        })
        .figures("cold p99", |cell| {
            shown(cell, cell.profile.latency_us.cold.p99)
        })
        .build()
}

fn phases(cells: &[&Cell]) -> Table {
    let names = cells
        .iter()
        .take(1)
        .flat_map(|cell| cell.profile.phases_us.named().map(|(name, _)| name));
    let table = names
        .enumerate()
        .fold(per_cell(cells), |table, (place, name)| {
            table.figures(name, |cell| {
                let is_timed =
                    cell.info.traits().has_phases || ["queue", "commit", "backoff"].contains(&name);
                time(
                    cell.profile.phases_us.named()[place]
                        .1
                        .mean
                        .filter(|_| is_timed),
                )
            })
        });
    table.build()
}

fn outcomes(cells: &[&Cell]) -> Table {
    let names = cells
        .iter()
        .take(1)
        .flat_map(|cell| cell.counts.outcomes.named());
    let table = names
        .enumerate()
        .fold(per_cell(cells), |table, (place, (name, _))| {
            table.figures(name, |cell| any(cell.counts.outcomes.named()[place].1))
        });
    table.build()
}

fn attempts(cells: &[&Cell]) -> Table {
    per_cell(cells)
        .figures("trials", |cell| cell.trials.len().to_string())
        .figures("attempts", |cell| grouped(cell.counts.attempts as f64))
        .figures("retries a commit", |cell| number(cell.retries_per_commit))
        .figures("round trips a commit", |cell| {
            number(cell.round_trips_per_commit)
        })
        .figures("contention", |cell| percent(cell.contention_rate))
        .figures("deadlocks", |cell| waits::deadlock_count(cell))
        .figures("fairness", |cell| number(cell.fairness))
        .build()
}

/// Adds the success and the latencies of each row's `tally`.
fn with_tally<'a, T>(
    table: Builder<(&'a Cell, T)>,
    tally: fn(&T) -> &OperationTally,
) -> Builder<(&'a Cell, T)> {
    let shown = |cell, part: &T, micros| words::latency(cell, &tally(part).outcomes, micros);
    table
        .figures("its success", |(_, part)| {
            percent(tally(part).outcomes.success())
        })
        .figures("p50", |(cell, part)| {
            shown(cell, part, tally(part).latency_us.p50)
        })
        .figures("p99", |(cell, part)| {
            shown(cell, part, tally(part).latency_us.p99)
        })
}

fn operations(cells: &[&Cell]) -> Table {
    let table = per_part(cells, |cell| {
        cell.profile
            .operations
            .iter()
            .filter(|_| cell.profile.operations.len() > 1)
    })
    .words("operation", |(_, (name, _))| name.to_string())
    .figures("offered", |(_, (_, operation))| {
        grouped(operation.tally.outcomes.offered as f64)
    });
    with_tally(table, |(_, operation)| &operation.tally)
        .figures("own SLO", |(_, (_, operation))| slo(operation.slo))
        .build()
}

fn stages(cells: &[&Cell]) -> Table {
    let table = per_part(cells, |cell| &cell.stages)
        .words("stage", |(_, stage)| stage.name.clone())
        .figures("arrivals/s", |(cell, stage)| {
            let trials = cell.trials.iter();
            let seconds =
                trials.map(|trial| (trial.measured_s - stage.start_s).clamp(0.0, stage.length_s));
            let rate = stage.tally.all.outcomes.offered as f64 / seconds.sum::<f64>();
            number(Some(rate).filter(|rate| rate.is_finite()))
        })
        .figures("commits/s", |(_, stage)| number(stage.throughput.estimate));
    with_tally(table, |stage| &stage.tally.all)
        .figures("SLO", |(_, stage)| slo(stage.slo))
        .words("", |(_, stage)| {
            if stage.overloaded { "overloaded" } else { "" }.into()
        })
        .build()
}

fn statements(cells: &[&Cell]) -> Table {
    per_part(cells, |cell| &cell.profile.statement_figures)
        .words("statement", |(cell, figures)| {
            waits::statement_name(figures, cell.profile.operations.len() > 1)
        })
        .figures("count", |(_, figures)| grouped(figures.count as f64))
        .figures("mean", |(_, figures)| time(figures.latency_us.mean))
        .figures("p99", |(_, figures)| time(figures.latency_us.p99))
        .figures("retries", |(_, figures)| any(figures.retries))
        .figures("errors", |(_, figures)| any(figures.errors))
        .build()
}

fn server_waits(cells: &[&Cell]) -> Table {
    per_part(cells, |cell| {
        cell.profile.sampled.waits.iter().take(MOST_WAITS_SHOWN)
    })
    .words("the server was", |(_, wait)| waits::doing(&wait.activity))
    .words("at", |(cell, wait)| {
        waits::place(cell, &wait.activity.statement)
    })
    .figures("share", |(_, wait)| percent(wait.share))
    .build()
}

/// The worst of the trials.
fn recovery(cell: &Cell) -> String {
    let faults = cell.trials.iter().flat_map(|trial| &trial.faults);
    let times = Vec::from_iter(faults.filter_map(|fault| fault.recovered_after_s));
    match times.iter().flatten().copied().reduce(f64::max) {
        _ if times.contains(&None) => "never".into(),
        slowest => time(slowest.map(|seconds| seconds * 1e6)),
    }
}

fn faults(cells: &[&Cell]) -> Table {
    per_cell(cells)
        .figures("leases expired", |cell| any(cell.counts.leases.expired))
        .figures("released, not owned", |cell| {
            any(cell.counts.leases.not_owned)
        })
        .figures("overlaps", |cell| any(cell.audit.overlaps.unwrap_or(0)))
        .figures("writes fenced", |cell| {
            any(cell.counts.leases.fenced_writes)
        })
        .figures("writes lost", |cell| {
            percent(
                ratio(cell.audit.lost_updates, cell.audit.acknowledged_writes)
                    .filter(|share| *share > 0.0),
            )
        })
        .figures("takeover p50", |cell| time(cell.profile.takeover_us.p50))
        .figures("longest stall", |cell| {
            time(findings::longest_stall_us(cell))
        })
        .figures("recovered after", |cell| recovery(cell))
        .build()
}

fn ticks(cells: &[&Cell]) -> Table {
    per_part(cells, |cell| cell.audit.ticks)
        .figures("ticks", |(_, ticks)| grouped(ticks.due as f64))
        .figures("missed", |(_, ticks)| grouped(ticks.missed as f64))
        .figures("run twice", |(_, ticks)| grouped(ticks.run_twice as f64))
        .build()
}

/// What the servers themselves counted.
fn counters(cells: &[&Cell]) -> Table {
    let total = |cell: &Cell, name: &str| {
        let counts = cell
            .server_counters
            .values()
            .filter_map(|counters| counters.get(name));
        counts
            .map(|count| *count as f64)
            .reduce(|sum, count| sum + count)
    };
    let count = |name| move |cell: &&Cell| total(cell, name).map_or("-".into(), grouped);
    per_cell(cells)
        .figures("the server's row-lock waits", count("row_lock_waits"))
        .figures("their time", |cell| {
            time(total(cell, "row_lock_wait_ms").map(|millis| millis * 1e3))
        })
        .figures("deadlocks", count("deadlocks"))
        .figures("commands, on all servers", count("commands"))
        .build()
}
