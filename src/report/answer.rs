//! The answer, as the terminal and the page both show it: a headline, a row for each strategy, and
//! what to do next.

use serde::Serialize;

use super::verdict::{capacity, sweep};
use super::words;
use crate::analysis::ranking::worst_success;
use crate::audit::AuditStatus;
use crate::results::figures::{counted, number, percent};
use crate::results::race::Flaw;
use crate::results::{Cell, Group, NextStep, RunResult, StrategyLine};

/// The verdict of a run or a search, or those of a sweep taken together.
#[derive(Default, Serialize)]
pub struct Answer {
    pub headline: String,
    /// The names of the rows' figures.
    pub columns: Vec<&'static str>,
    pub rows: Vec<Row>,
    pub notes: Vec<String>,
    pub next_steps: Vec<NextStep>,
}

/// Only a run's rows have a group, a safety and figures.
#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub line: StrategyLine,
    pub safety: String,
    pub is_broken: bool,
    pub figures: Vec<String>,
}

type Column = (&'static str, fn(&Cell) -> String);

const RATE: Column = ("commits/s", |cell| number(cell.throughput.estimate));
const TICKS: Column = ("ticks run", |cell| percent(share_of_ticks(cell)));
const SUCCESS: Column = ("success", |cell| percent(worst_success(cell)));
const TAIL: Column = ("p99", words::p99);

pub fn share_of_ticks(cell: &Cell) -> Option<f64> {
    let ticks = cell.audit.ticks?;
    crate::metrics::ratio(ticks.due.saturating_sub(ticks.missed), ticks.due)
}

pub fn of(result: &RunResult) -> Answer {
    let Some(verdict) = result.verdicts.first().filter(|it| it.settings.is_empty()) else {
        let (headline, notes) = match result.capacity[..] {
            [] => (sweep::headline(result), sweep::notes(result)),
            _ => capacity::summary(result),
        };
        return Answer {
            headline,
            notes,
            ..Answer::default()
        };
    };
    let cell_of = |line: &StrategyLine| {
        let cell = result.cells.iter().find(|it| it.strategy == line.strategy);
        cell.filter(|_| line.group.is_some())
    };
    let cells = Vec::from_iter(verdict.lines.iter().filter_map(cell_of));
    let any_fails = cells
        .iter()
        .any(|cell| cell.counts.outcomes.unsuccessful() > 0);
    let columns: &[Column] = match cells.first() {
        None => &[],
        Some(cell) if cell.audit.ticks.is_some() => &[TICKS],
        Some(cell) if cell.terms.rate.is_some() && any_fails => &[RATE, SUCCESS, TAIL],
        Some(_) => &[RATE, TAIL],
    };
    let row = |line: &StrategyLine| {
        let cell = cell_of(line);
        let is_broken =
            cell.is_some_and(|it| it.has_race() || it.audit.status > AuditStatus::Valid);
        // The speed of wrong answers would look like a win.
        let shown = cell.filter(|_| !is_broken);
        Row {
            line: line.clone(),
            safety: cell.map(safety).unwrap_or_default(),
            is_broken,
            figures: columns
                .iter()
                .map(|(_, figure)| shown.map_or("-".into(), figure))
                .collect(),
        }
    };
    Answer {
        headline: verdict.headline.clone(),
        columns: columns.iter().map(|(name, _)| *name).collect(),
        rows: verdict.lines.iter().map(row).collect(),
        notes: verdict.notes.clone(),
        next_steps: verdict.next_steps.clone(),
    }
}

/// What was tested of the data, and how that ended.
fn safety(cell: &Cell) -> String {
    let checks = cell.audit.checks.values();
    let passed = checks.filter(|it| it.verdict == AuditStatus::Valid).count() as u64;
    match cell.audit.status {
        _ if cell.has_race() => {
            match cell.info.race.map(|search| search.flaw).unwrap_or_default() {
                Flaw::Race => "RACE",
                Flaw::BrokenAlone => "BROKE DATA",
                Flaw::Error => "ERROR",
                Flaw::Deadlock => "DEADLOCK",
            }
            .into()
        }
        AuditStatus::Violated if cell.audit.blames_store() => "not known".into(),
        AuditStatus::Violated => "BROKE DATA".into(),
        AuditStatus::Unknown => "not known".into(),
        AuditStatus::Valid if passed > 0 => format!("passed {}", counted(passed, "check")),
        AuditStatus::Valid if cell.info.apart_from_service => "not checked".into(),
        AuditStatus::Valid => "passed audit".into(),
        AuditStatus::Unchecked if cell.info.race.is_some_and(|search| search.has_answer()) => {
            "no race found".into()
        }
        AuditStatus::Unchecked => "not checked".into(),
    }
}

pub fn group_name(group: Group) -> &'static str {
    match group {
        Group::Take => "take",
        Group::Close => "close",
        Group::Behind => "behind",
        Group::Out => "out",
    }
}
