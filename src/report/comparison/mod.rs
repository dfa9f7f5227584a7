//! A comparison, for the terminal or for a pull request.

mod finding;
mod next;

use serde_json::{Value, json};

use super::edits::edits;
use super::layout::{lines, paragraph, sections};
use super::table::{Column, Table};
use super::text::next_step;
use super::time::growth;
use crate::analysis::compare::{Comparison, Difference, Field, MethodChange, Note, Side, Status};
use crate::model::Joined;
use crate::results::NextStep;
use crate::results::figures::{counted, percent, some_of};
use finding::Finding;
pub use finding::{fewer_rows, findings};
use next::{to_explain, to_make_comparable, to_settle};

fn status_name(status: Status) -> &'static str {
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

fn side_name(side: Side) -> &'static str {
    match side {
        Side::Baseline => "baseline",
        Side::Candidate => "candidate",
        Side::Both => "result",
    }
}

pub fn table(comparison: &Comparison) -> Table {
    let class = |status| match status {
        Status::Regression => "regression",
        Status::Inconclusive => "inconclusive",
        Status::Improved => "improved",
        _ => "",
    };
    Table::of(findings(comparison))
        .styled(|finding| (class(finding.status), None))
        .words("strategy", |finding| finding.title.clone())
        .words("figure", |finding| finding.figure.clone())
        .figures("baseline", |finding| finding.baseline.clone())
        .figures("candidate", |finding| finding.candidate.clone())
        .figures("change", |finding| {
            finding.change.clone().unwrap_or_default()
        })
        .figures("interval", |finding| {
            finding.interval.clone().unwrap_or_default()
        })
        .words("finding", Finding::verdict)
        .build()
}

/// The answer in one sentence, the rest of it, and how to get one if there is none.
pub fn summary(comparison: &Comparison) -> [String; 3] {
    let (status, cells) = (comparison.status, &comparison.cells);
    let tolerance = percent(comparison.tolerance);
    let mut found = findings(comparison);
    let has_unjudged = found.iter().any(|it| it.status == Status::NotJudged);
    found.retain(|finding| finding.status == status);
    found.sort_by_key(|finding| finding.change.is_some());
    let mut phrases = Vec::from_iter(found.iter().map(Finding::phrase));
    let is_of_hazards = cells.iter().any(|cell| cell.survival.is_some());
    let pass = match (is_of_hazards, has_unjudged) {
        (true, _) => "No regression under the hazards that both sides met.".into(),
        (_, true) => format!("No regression beyond {tolerance} in the figures that were judged."),
        _ => format!("No regression beyond {tolerance}."),
    };
    let list = |lead: &str, phrases: &[String]| match phrases {
        [] => String::new(),
        _ => format!("{lead}: {}.", some_of(phrases.to_vec())),
    };
    let parts: [&str; 3] = match status {
        Status::Same => [&pass, "", ""],
        Status::Improved => [&pass, &list("Improved", &phrases), ""],
        Status::Regression => {
            let (worst, others) = phrases.split_at(phrases.len().min(1));
            [&list("Regression", worst), &list("Also worse", others), ""]
        }
        Status::Inconclusive if is_of_hazards => [&list("Inconclusive", &phrases), "", ""],
        Status::Inconclusive => {
            let unjudged = cells
                .iter()
                .filter(|cell| cell.status == status && !cell.is_judged());
            phrases.extend(unjudged.map(|cell| format!("{} (no figure was judged)", cell.title())));
            let doubt = format!("Inconclusive: the candidate may be over {tolerance} worse.");
            return [doubt, list("In doubt", &phrases), to_settle(comparison)];
        }
        Status::NotComparable => [
            "The results are not comparable.",
            "",
            &to_make_comparable(comparison),
        ],
        _ if cells.is_empty() => [
            "Not tested: the two sides have no strategy in common.",
            "",
            "Compare two results of one command, whose strategies have the same names",
        ],
        Status::NotTested if !phrases.is_empty() => [&list("Not tested", &phrases), "", ""],
        Status::NotTested | Status::NotJudged => [
            "Not tested: no figure could be judged.",
            "",
            "Measure both sides with the same version of lockbench",
        ],
    };
    let [headline, rest, advice] = parts.map(String::from);
    let misses = comparison.notes.iter().filter(|note| is_of_slo(note));
    let all = [rest]
        .into_iter()
        .chain(misses.map(|note| note_line(note) + "."));
    [headline, all.joined(" ").trim().into(), advice]
}

/// Such a note is part of the summary.
fn is_of_slo(note: &Note) -> bool {
    matches!(note, Note::MissesSlo(_))
}

pub fn conclusion(comparison: &Comparison) -> String {
    let parts = summary(comparison).into_iter().filter(|it| !it.is_empty());
    let text = parts.joined(" ");
    format!("{}.", text.trim_end_matches('.'))
}

fn field_line(field: &Field) -> String {
    let [before, after] =
        [&field.before, &field.after].map(|value| value.as_deref().unwrap_or("not set"));
    let name = &field.name;
    if !before.contains('\n') || !after.contains('\n') {
        return format!("{name}: {before} → {after}");
    }
    match &edits([before, after], |line| format!("line {line}")).0[..] {
        [] => format!("{name}: only comments or spacing changed"),
        edits => format!("{name}. To get the candidate's, {}", some_of(edits.into())),
    }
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
        Note::Retaken(side, count) => {
            let (side, trials) = (side_name(*side), counted(*count, "trial"));
            format!(
                "the {side} ran {trials} of each strategy again, as something else took the CPU"
            )
        }
        Note::Paired([old, new]) => {
            format!("the baseline is {old}, and the candidate {new}; their trials took turns")
        }
        Note::Floor(label) => format!("the capacity of {label} is only a floor"),
        Note::MissesSlo(titles) => format!("The SLO is newly missed by {}", some_of(titles.clone())),
        Note::OpenLoop => {
            "served/s is the planned rate times the share that was committed, as arrivals are random".into()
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
    let mut all = Vec::new();
    for cell in &comparison.cells {
        all.extend(cell.grew.iter().map(|grew| growth(&cell.title(), grew)));
    }
    all.extend(
        differences(comparison)
            .iter()
            .map(|line| format!("Differs: {line}")),
    );
    let relative = |label| format!("speeds are ratios to {label}, so its own speed is not judged");
    let notes = comparison
        .notes
        .iter()
        .filter(|note| !is_of_slo(note))
        .map(note_line);
    let notes = notes.chain(comparison.relative_to.iter().map(relative));
    all.extend(notes.map(|note| format!("Note: {note}")));
    all
}

/// Only this has a command, for the `candidate`'s file: a page or a pull request is read away from it.
pub fn text(comparison: &Comparison, candidate: &str) -> String {
    let [headline, rest, advice] = summary(comparison);
    let advice = (!advice.is_empty()).then(|| NextStep::advice(advice));
    let next = advice.or_else(|| to_explain(comparison, candidate));
    sections([
        lines([paragraph(&headline), paragraph(&rest)])
            .trim_end()
            .into(),
        table(comparison).text(),
        lines(remarks(comparison).iter().map(|remark| paragraph(remark))),
        String::from_iter(next.map(|step| next_step("Next: ", &step))),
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
    let Table { columns, rows } = table(comparison);
    let names = columns.iter().map(|column| column.name.clone());
    let rule = |column: &Column| if column.is_words { "---" } else { "--:" }.to_owned();
    let mut table = format!(
        "| {} |\n|{}|",
        names.joined(" | "),
        columns.iter().map(rule).joined("|")
    );
    for row in rows {
        let shown = |(text, _): &(String, _)| match row.class {
            "regression" if !text.is_empty() => format!("**{}**", inert(text)),
            _ => inert(text),
        };
        table += &format!("\n| {} |", row.cells.iter().map(shown).joined(" | "));
    }
    let remarks = remarks(comparison).into_iter();
    sections([
        format!("### lockbench: {}", status_name(comparison.status)),
        inert(&conclusion(comparison)),
        String::from_iter((!columns.is_empty()).then_some(table)),
        lines(remarks.map(|remark| format!("- {}", inert(&remark)))),
    ])
}
