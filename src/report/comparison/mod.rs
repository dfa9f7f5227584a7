//! A comparison, for the terminal or for a pull request.

mod finding;

use serde_json::{Value, json};

use super::layout::{hanging, lines, paragraph, sections};
use super::table::Table;
use crate::analysis::compare::{
    CellChange, Change, Comparison, Difference, Field, MethodChange, Metric, Note, Part, Reason,
    Status,
};
use crate::model::Joined;
use crate::results::figures::{counted, percent, some_of};
use finding::{Finding, side_name};
pub use finding::{fewer_rows, findings};

pub const HEADER: [&str; 7] = [
    "strategy",
    "figure",
    "baseline",
    "candidate",
    "change",
    "interval",
    "finding",
];

pub fn status_name(status: Status) -> &'static str {
    match status {
        Status::NotJudged => "not judged",
        Status::NotTested => "not tested",
        Status::Same => "same",
        Status::Improved => "improved",
        Status::Inconclusive => "inconclusive",
        Status::Regression => "REGRESSION",
        Status::NotComparable => "not comparable",
    }
}

/// "p99", "p99 of order" or "p99 of order in stage rush".
fn of_part(figure: &str, part: &Part) -> String {
    let operation = part.operation.iter().map(|name| format!(" of {name}"));
    let stage = part.stage.iter().map(|name| format!(" in stage {name}"));
    format!("{figure}{}", String::from_iter(operation.chain(stage)))
}

pub fn figure_name(change: &Change) -> String {
    let metric = match change.metric {
        Metric::Capacity => "capacity",
        Metric::Throughput => "throughput",
        Metric::P99 => "p99",
        Metric::Success => "success",
        Metric::Failures => "failures",
        Metric::Refusals => "refusals",
        Metric::RetriesPerCommit => "attempts",
        Metric::RoundTripsPerCommit => "round trips",
    };
    of_part(metric, &change.part)
}

/// Success is the other side of failures, so only JSON has both.
pub fn figures(cell: &CellChange) -> impl Iterator<Item = &Change> {
    cell.metrics
        .iter()
        .filter(|change| change.metric != Metric::Success)
}

/// A change of failures or refusals is in percentage points.
fn amount(metric: Metric, change: f64) -> String {
    if metric.is_undone_share() {
        signed(change).replace('%', "pt")
    } else {
        signed(change)
    }
}

fn signed(share: f64) -> String {
    if share.abs() < 0.0005 {
        "0%".into()
    } else {
        format!(
            "{}{}",
            if share < 0.0 { "-" } else { "+" },
            percent(share.abs().min(1e4))
        )
    }
}

/// The table's rows, each with its status.
pub fn rows(comparison: &Comparison) -> Vec<(Status, Vec<String>)> {
    let row = |finding: Finding| {
        let verdict = finding.verdict();
        let none = if finding.change.is_some() { "-" } else { "" };
        let row = vec![
            finding.title,
            finding.figure,
            finding.baseline,
            finding.candidate,
            finding.change.unwrap_or_default(),
            finding.interval.unwrap_or(none.into()),
            verdict,
        ];
        (finding.status, row)
    };
    findings(comparison).into_iter().map(row).collect()
}

pub fn conclusion(comparison: &Comparison) -> String {
    let tolerance = percent(comparison.tolerance);
    let findings = findings(comparison);
    let with_status = |status| {
        let mut found: Vec<_> = findings
            .iter()
            .filter(|finding| finding.status == status)
            .collect();
        // What is missing or broken comes before any figure.
        found.sort_by_key(|finding| finding.change.is_some());
        let mut phrases = Vec::from_iter(found.iter().map(|finding| finding.phrase.clone()));
        if status == Status::Inconclusive {
            let is_unjudged = |cell: &&CellChange| {
                cell.status == status && cell.survival.is_none() && !cell.is_judged()
            };
            phrases.extend(
                comparison
                    .cells
                    .iter()
                    .filter(is_unjudged)
                    .map(|cell| format!("{} (no figure was judged)", cell.title())),
            );
        }
        some_of(phrases)
    };
    let is_of_hazards = comparison.cells.iter().any(|cell| cell.survival.is_some());
    let has = |status| findings.iter().any(|finding| finding.status == status);
    let pass = match (is_of_hazards, has(Status::NotJudged)) {
        (true, _) => "No regression under the hazards that both sides met.".into(),
        (false, true) => {
            format!("No regression beyond {tolerance} in the figures that were judged.")
        }
        (false, false) => format!("No regression beyond {tolerance}."),
    };
    match comparison.status {
        Status::NotTested if findings.is_empty() => "Not tested: the two sides have no strategy in common.".into(),
        Status::NotTested if has(Status::NotTested) => format!("Not tested: {}.", with_status(Status::NotTested)),
        Status::NotTested | Status::NotJudged => "Not tested: no figure could be judged. Measure both sides with the same version of lockbench.".into(),
        Status::Inconclusive if is_of_hazards => format!("Inconclusive: {}.", with_status(Status::Inconclusive)),
        Status::NotComparable if comparison.pair.is_some() => {
            "The run was cut short, so it is not judged. Run it again, or pass --force.".into()
        }
        Status::NotComparable => "The results are not comparable. Run the same workload on both \
                                  sides, or name each field that may differ with --allow."
            .into(),
        Status::Regression => format!("Regression: {}.", with_status(Status::Regression)),
        Status::Improved => format!("{pass} Improved: {}.", with_status(Status::Improved)),
        Status::Same => pass,
        Status::Inconclusive => {
            let unsettled = comparison
                .cells
                .iter()
                .flat_map(|cell| &cell.metrics)
                .filter(|change| change.status == Status::Inconclusive && change.reason != Some(Reason::Floor));
            let cure = match unsettled
                .map(|change| change.trials_needed)
                .collect::<Option<Vec<_>>>()
                .map(|needed| needed.into_iter().max())
            {
                Some(Some(trials)) => format!(
                    " About {trials} trials on each side would do (--set load.trials={trials}), \
                     or longer ones."
                ),
                Some(None) => String::new(),
                None => " No allowed number of trials would do; lengthen them, or raise \
                         --tolerance."
                    .into(),
            };
            format!(
                "Inconclusive: a regression beyond {tolerance} is neither shown nor ruled out: {}.{cure}",
                with_status(Status::Inconclusive)
            )
        }
    }
}

fn field_line(field: &Field) -> String {
    let [before, after] =
        [&field.before, &field.after].map(|value| value.as_deref().unwrap_or("not set"));
    format!("{}: {before} → {after}", field.name)
}

pub fn differences(comparison: &Comparison) -> Vec<String> {
    let line = |difference: &Difference| match difference {
        Difference::Field(field) => field_line(field),
        Difference::Partial(side) => {
            format!("the {} is partial: its run was cut short", side_name(*side))
        }
    };
    comparison.differences.iter().map(line).collect()
}

fn note_line(note: &Note) -> String {
    match note {
        Note::Field(field) => field_line(field),
        Note::NewStrategy(label) => format!("{label} is new, and has no baseline"),
        Note::Disturbed(side) => format!(
            "something else took the CPU during the {}",
            side_name(*side)
        ),
        Note::Retaken { side, rounds } => format!(
            "the {} ran {} again, as something else took the CPU",
            side_name(*side),
            counted(*rounds, "round")
        ),
        Note::Paired([old, new]) => format!(
            "the baseline is {old}, and the candidate {new}; they are compared round by round"
        ),
        Note::Floor(label) => format!("the capacity of {label} is only a floor"),
        Note::OpenLoop => {
            "throughput is scaled to the planned rate, as the number of arrivals is chance".into()
        }
        Note::Method(change) => {
            let how = match change {
                MethodChange::SpreadTrace => {
                    "spreads a trace's rows over the resolution of their times"
                }
                MethodChange::Planner => "runs your SQL with PostgreSQL's own planner settings",
                MethodChange::DeadlockTimeout => "leaves PostgreSQL's deadlock_timeout as it is",
                MethodChange::ClosedLoop => {
                    "keeps a closed loop's load on until the measured operations have ended"
                }
            };
            format!(
                "only the newer method {how}, so the figures that this changes are not judged; save a new baseline"
            )
        }
    }
}

pub fn json(comparison: &Comparison) -> Value {
    let mut all = json!(comparison);
    all["differences"] = differences(comparison).into();
    all["notes"] = comparison.notes.iter().map(note_line).collect();
    all
}

pub fn remarks(comparison: &Comparison) -> Vec<String> {
    let relative = comparison.relative_to.iter().map(|label| {
        format!(
            "Note: speeds are ratios to {label} in the same round, so its own speed is not judged"
        )
    });
    differences(comparison)
        .iter()
        .map(|line| format!("Differs: {line}"))
        .chain(
            comparison
                .notes
                .iter()
                .map(|note| format!("Note: {}", note_line(note))),
        )
        .chain(relative)
        .chain(
            comparison
                .cells
                .iter()
                .filter_map(|cell| Some(super::time::growth(&cell.title(), cell.grew.as_ref()?))),
        )
        .collect()
}

pub fn text(comparison: &Comparison) -> String {
    let rows = rows(comparison);
    let table = if rows.is_empty() {
        String::new()
    } else {
        HEADER
            .iter()
            .enumerate()
            .fold(Table::of(rows), |table, (place, name)| {
                table.column(name, [0, 1, 6].contains(&place), |(_, row)| {
                    (row[place].clone(), "")
                })
            })
            .build()
            .text()
    };
    sections([
        table,
        lines(remarks(comparison).iter().map(|remark| hanging("", remark))),
        paragraph(&conclusion(comparison)),
    ])
}

/// A label must not become a link, a mention, a tag or a new column.
fn inert(text: &str) -> String {
    let escaped = |character: char| match character {
        '@' | '#' => format!("{character}\u{200b}"),
        ':' => "&#58;".into(),
        _ if "\\`*_[]<>|~&!$".contains(character) => format!("\\{character}"),
        _ if character.is_control() => " ".into(),
        _ => character.into(),
    };
    text.split(": ")
        .map(|part| part.chars().map(escaped).collect::<String>())
        .joined(": ")
}

pub fn markdown(comparison: &Comparison) -> String {
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let body = rows(comparison).into_iter().map(|(status, row)| {
        let shown = |cell: &String| {
            if status == Status::Regression && !cell.is_empty() {
                format!("**{}**", inert(cell))
            } else {
                inert(cell)
            }
        };
        line(row.iter().map(shown).collect())
    });
    let table = lines(
        [
            line(HEADER.map(String::from).into()),
            "|---|---|--:|--:|--:|--:|---|".into(),
        ]
        .into_iter()
        .chain(body),
    );
    sections([
        format!("### lockbench: {}", status_name(comparison.status)),
        inert(&conclusion(comparison)),
        if comparison.cells.is_empty() {
            String::new()
        } else {
            table
        },
        lines(
            remarks(comparison)
                .iter()
                .map(|remark| format!("- {}", inert(remark))),
        ),
    ])
}
