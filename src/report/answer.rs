//! The answer, as the terminal and the page both show it: a headline, one table, and what to do next.

use serde::Serialize;

use super::table::Table;
use super::verdict::{capacity, sweep};
use super::{safety, tables, words};
use crate::audit::AuditStatus;
use crate::results::figures::{counted, number, percent};
use crate::results::race::Flaw;
use crate::results::{Capacity, Cell, Group, RunResult, StrategyLine, Verdict};

#[derive(Serialize)]
pub struct Answer {
    /// For a sweep, the verdicts of its points taken together.
    #[serde(flatten)]
    pub verdict: Verdict,
    pub table: Table,
}

pub fn of(result: &RunResult) -> Answer {
    let whole = result
        .verdicts
        .first()
        .filter(|verdict| verdict.settings.is_empty());
    let (verdict, table) = match (whole.cloned(), &result.capacity[..]) {
        (Some(verdict), _) if result.is_verification() => (verdict, safety::table(result)),
        (Some(verdict), []) => (verdict, standings(result)),
        (Some(verdict), _) => (verdict, capacities(result)),
        (None, []) => (sweep::summary(result), tables::figures(result)),
        (None, _) => (capacity::summary(result), capacities(result)),
    };
    Answer { verdict, table }
}

pub fn share_of_ticks(cell: &Cell) -> Option<f64> {
    let ticks = cell.audit.ticks?;
    crate::metrics::ratio(ticks.due.saturating_sub(ticks.missed), ticks.due)
}

fn is_broken(cell: &Cell) -> bool {
    cell.has_race() || cell.audit.status > AuditStatus::Valid
}

fn group(line: Option<&StrategyLine>) -> &'static str {
    match line.and_then(|line| line.group) {
        Some(Group::Take) => "take",
        Some(Group::Close) => "close",
        Some(Group::Behind) => "behind",
        Some(Group::Out) | None => "out",
    }
}

fn standings(result: &RunResult) -> Table {
    let cell_of = |line: &StrategyLine| {
        result
            .cells
            .iter()
            .find(|cell| cell.strategy == line.strategy)
    };
    let lines = result.verdicts[0].lines.iter();
    let is_job = result.cells[0].audit.ticks.is_some();
    let any_fails = result
        .cells
        .iter()
        .any(|cell| cell.counts.outcomes.unsuccessful() > 0);
    // The speed of wrong answers would look like a win.
    let shown = |cell, applies: bool, figure| {
        if applies && !is_broken(cell) {
            figure
        } else {
            "-".into()
        }
    };
    Table::of(lines.filter_map(|line| Some((line, cell_of(line)?))))
        .styled(|(line, _)| (group(Some(line)), None))
        .words("", |(line, _)| group(Some(line)).into())
        .words("strategy", |(line, _)| line.strategy.clone())
        .column("safe?", true, |(_, cell)| safety(cell))
        .figures("ticks run", |(_, cell)| {
            shown(cell, is_job, percent(share_of_ticks(cell)))
        })
        .figures("commits/s", |(_, cell)| {
            shown(cell, !is_job, number(cell.throughput.estimate))
        })
        .figures("success", |(_, cell)| {
            let is_open = cell.terms.rate.is_some() && !is_job;
            shown(
                cell,
                is_open && any_fails,
                percent(cell.counts.outcomes.success()),
            )
        })
        .figures("p99", |(_, cell)| shown(cell, !is_job, words::p99(cell)))
        .words("why", |(line, _)| line.text.clone())
        .build()
}

fn capacities(result: &RunResult) -> Table {
    let line = |search: &Capacity| {
        let verdict = result
            .verdicts
            .iter()
            .find(|verdict| verdict.settings == search.settings)?;
        verdict
            .lines
            .iter()
            .find(|line| line.strategy == search.strategy)
    };
    let mut searches = Vec::from_iter(&result.capacity);
    for point in searches.chunk_by_mut(|a, b| a.settings == b.settings) {
        point.sort_by_key(|search| {
            line(search)
                .and_then(|line| line.group)
                .unwrap_or(Group::Out)
        });
    }
    Table::of(searches)
        .styled(|search| (group(line(search)), None))
        .words("", |search| group(line(search)).into())
        .words("strategy", |search| search.title())
        .column("safe?", true, |search| {
            let worst = result
                .probes(search)
                .max_by_key(|cell| (cell.audit.status, cell.counts.outcomes.committed));
            worst.map(safety).unwrap_or_default()
        })
        .figures("arrivals/s", |search| {
            words::floor(search.is_floor, number(search.rate.estimate))
        })
        .figures("95% interval", |search| {
            tables::interval(&search.rate, number)
        })
        .figures("p99 there", |search| {
            let at_limit = result
                .probes(search)
                .find(|cell| cell.terms.rate == search.rate.estimate);
            at_limit.map_or("-".into(), words::p99)
        })
        .figures("headroom", |search| {
            let times = search.headroom.map(|times| format!("{}x", number(times)));
            times.map_or("-".into(), |times| words::floor(search.is_floor, times))
        })
        .words("bottleneck", |search| search.bottleneck.clone())
        .build()
}

/// What was tested of the data and how that ended, and its class in the style sheet.
fn safety(cell: &Cell) -> (String, &'static str) {
    let checks = cell.audit.checks.values();
    let passed = checks
        .filter(|check| check.verdict == AuditStatus::Valid)
        .count() as u64;
    let passed_checks = format!("passed {}", counted(passed, "check"));
    let flaw = cell
        .info
        .race
        .filter(|_| cell.has_race())
        .map(|search| search.flaw);
    let text = match (flaw, cell.audit.status) {
        (Some(Flaw::Race), _) => "RACE",
        (Some(Flaw::Error), _) => "ERROR",
        (Some(Flaw::Deadlock), _) => "DEADLOCK",
        (None, AuditStatus::Violated) if cell.audit.blames_store() => "not known",
        (Some(Flaw::BrokenAlone), _) | (_, AuditStatus::Violated) => "BROKE DATA",
        (_, AuditStatus::Unknown) => "not known",
        (_, AuditStatus::Valid) if passed > 0 => &passed_checks,
        (_, AuditStatus::Valid) if cell.info.apart_from_service => "not checked",
        (_, AuditStatus::Valid) => "passed audit",
        _ if cell.info.race.is_some_and(|search| search.has_answer()) => "no race found",
        (_, AuditStatus::Unchecked) => "not checked",
    };
    (text.into(), if is_broken(cell) { "bad" } else { "" })
}
