//! The matrix of strategies and hazards, and the story of each violation.

use clap::ValueEnum;
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use super::layout::{hanging, lines, paragraph, sections, table};
use super::witness;
use super::{findings, race, words};
use crate::audit::Evidence;
use crate::results::figures::{grouped, named, time};
use crate::results::{RunResult, Safety, Survival};
use crate::workload::Hazard;

const BAR_COLUMNS: u64 = 32;

pub fn legend(result: &RunResult) -> String {
    let has_races = result.safety.iter().any(|row| row.search.is_some());
    let parts = [
        (!result.cells.is_empty())
            .then_some("ok (n): the hazard struck n times, and the data stayed right."),
        has_races.then_some("Under race, ok (n) is no race in n schedules of two clients."),
        Some("-: not tested."),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(" ")
}

#[derive(Serialize)]
pub struct Violation {
    pub finding: String,
    pub timeline: Vec<String>,
    pub command: Option<String>,
}

pub fn hazards(result: &RunResult) -> IndexSet<String> {
    result
        .safety
        .iter()
        .map(|row| row.hazard.to_string())
        .collect()
}

/// What each hazard that was tried does.
pub fn explanations(result: &RunResult) -> Vec<[String; 2]> {
    let explain = |hazard: Hazard| {
        let help = hazard.to_possible_value()?.get_help()?.to_string();
        Some([
            hazard.to_string(),
            format!("{}.", help.trim_end_matches('.')),
        ])
    };
    let was_tried = |hazard: &&Hazard| result.safety.iter().any(|row| row.hazard == **hazard);
    let tried = Hazard::all().iter().filter(was_tried);
    tried.copied().filter_map(explain).collect()
}

/// Each strategy's findings, in the order of [`hazards`].
pub fn rows(result: &RunResult) -> IndexMap<&str, Vec<&Safety>> {
    let mut rows = IndexMap::<_, Vec<_>>::new();
    for row in &result.safety {
        rows.entry(row.strategy.as_str()).or_default().push(row);
    }
    rows
}

pub fn mark(row: &Safety) -> String {
    match row.verdict {
        Survival::Survived => format!("ok ({})", grouped(row.struck as f64)),
        Survival::Violated if row.accepted => "broke".into(),
        Survival::Violated => "BROKE".into(),
        Survival::NotApplicable => "-".into(),
        Survival::Unknown => "unknown".into(),
    }
}

/// A bar for each holder, from its read to its write, on one scale.
fn timeline(evidence: &Evidence) -> Vec<String> {
    let [earlier, later] = evidence.holders;
    let start = earlier.read_at_ns.min(later.read_at_ns);
    let length = (earlier.acknowledged_at_ns.max(later.acknowledged_at_ns) - start).max(1);
    let column = |at: u64| ((at - start) * (BAR_COLUMNS - 2) / length) as usize;
    let bar = |(holder, fate): (crate::audit::Holder, &str)| {
        let from = column(holder.read_at_ns);
        let bar = format!(
            "{:from$}|{}|",
            "",
            "=".repeat(column(holder.acknowledged_at_ns).saturating_sub(from))
        );
        format!(
            "client {:<2} {bar:width$} read v{} at {}, wrote v{} at {}{fate}",
            holder.client,
            holder.version_read,
            time(holder.read_at_ns as f64 / 1e3),
            holder.version_read + 1,
            time(holder.acknowledged_at_ns as f64 / 1e3),
            width = BAR_COLUMNS as usize,
        )
    };
    [(earlier, ": lost"), (later, "")].map(bar).into()
}

pub fn violations<'a>(result: &'a RunResult) -> Vec<Violation> {
    let is_violation = |row: &&Safety| row.verdict == Survival::Violated;
    let violation = |row: &Safety| {
        let cell = result.cell_under(&row.strategy, row.hazard)?;
        let audit = &cell.audit;
        let flaws = row
            .note
            .clone()
            .or(findings::flaws(audit).into_iter().next());
        let name = words::subject(&row.strategy);
        Some(Violation {
            finding: format!("{name} under {}: {}.", row.hazard, flaws?),
            timeline: audit.evidence.first().map_or_else(
                || super::checks::evidence(result, &row.strategy, audit),
                timeline,
            ),
            command: row.command.clone(),
        })
    };
    // One story is enough of a strategy that is known to be unsafe.
    let mut told = IndexSet::new();
    let is_news = |row: &&'a Safety| {
        row.search.is_none()
            && row.cut_off.is_none()
            && (!result.workload.strategy[&row.strategy].is_unsafe || told.insert(&row.strategy))
    };
    result
        .safety
        .iter()
        .filter(is_violation)
        .filter(is_news)
        .filter_map(violation)
        .collect()
}

/// What was not tested, and why.
pub fn omissions(result: &RunResult) -> Vec<String> {
    let mut reasons = IndexMap::<_, (IndexSet<_>, IndexSet<_>)>::new();
    for row in result
        .safety
        .iter()
        .filter(|row| row.verdict != Survival::Violated && row.note.is_some())
        .filter(|row| {
            row.search
                .as_ref()
                .is_none_or(|_| row.verdict == Survival::NotApplicable)
        })
    {
        let (strategies, hazards) = reasons
            .entry(row.note.as_deref().unwrap_or_default())
            .or_default();
        strategies.insert(row.strategy.clone());
        hazards.insert(row.hazard.to_string());
    }
    let sentence = |(reason, (strategies, hazards)): (&str, (IndexSet<_>, IndexSet<_>))| {
        format!(
            "{}, for {}: {reason}.",
            named(&Vec::from_iter(hazards), "hazards"),
            named(&Vec::from_iter(strategies), "strategies")
        )
    };
    reasons.into_iter().map(sentence).collect()
}

pub fn text(result: &RunResult) -> String {
    let in_two_lines = |name: &String| {
        if name.contains('-') {
            name.replace('-', "-\n")
        } else {
            format!("\n{name}")
        }
    };
    let hazards: Vec<_> = hazards(result).iter().map(in_two_lines).collect();
    let header: Vec<_> = ["\nstrategy"]
        .into_iter()
        .chain(hazards.iter().map(String::as_str))
        .collect();
    let rows = rows(result).into_iter().map(|(label, row)| {
        [label.into()]
            .into_iter()
            .chain(row.into_iter().map(mark))
            .collect()
    });
    let omissions = omissions(result)
        .into_iter()
        .map(|omission| hanging("- ", &omission));
    let matrix = lines(
        [table(&header, &[0], rows), paragraph(&legend(result))]
            .into_iter()
            .chain(omissions),
    );
    let stories = violations(result).into_iter().map(|violation| {
        let details = violation
            .timeline
            .into_iter()
            .chain(violation.command)
            .map(|line| format!("  {line}"));
        lines([paragraph(&violation.finding)].into_iter().chain(details))
    });
    let races = witness::views(result)
        .into_iter()
        .map(|it| witness::text(&it));
    let remarks = lines(race::remarks(result).iter().map(|it| paragraph(it)));
    sections([matrix, remarks].into_iter().chain(stories).chain(races))
}
