//! What to do after a comparison that did not pass.

use super::finding::findings;
use crate::analysis::compare::{Comparison, Difference, Reason, Status};
use crate::model::Joined;
use crate::results::{NextStep, quoted};

/// Only a terminal gets a command: a page or a pull request is read away from the `candidate`'s file.
pub fn step(comparison: &Comparison, candidate: &str) -> Option<NextStep> {
    if let Some(text) = advice(comparison) {
        return Some(NextStep {
            text,
            command: None,
        });
    }
    let all = findings(comparison);
    let worst = all.iter().find(|it| it.status == Status::Regression);
    let (text, flags) = match worst?.measured {
        Some(_) => ("See where the candidate's time goes", " --verbose"),
        None => ("See what went wrong in the candidate", ""),
    };
    Some(NextStep {
        text: text.into(),
        command: Some(format!("lockbench report {}{flags}", quoted(candidate))),
    })
}

/// How to get an answer, if these results give none.
pub fn advice(comparison: &Comparison) -> Option<String> {
    let is_explained = || {
        findings(comparison)
            .iter()
            .any(|it| it.status == Status::NotTested)
    };
    match comparison.status {
        Status::Same | Status::Improved | Status::Regression => None,
        Status::Inconclusive => to_settle(comparison),
        Status::NotComparable => Some(to_make_comparable(comparison)),
        _ if comparison.cells.is_empty() => {
            Some("Compare two results of one command, whose strategies have the same names".into())
        }
        Status::NotTested if is_explained() => None,
        Status::NotTested | Status::NotJudged => {
            Some("Measure both sides with the same version of lockbench".into())
        }
    }
}

fn to_settle(comparison: &Comparison) -> Option<String> {
    let changes = comparison.cells.iter().flat_map(|cell| &cell.metrics);
    let open =
        changes.filter(|it| it.status == Status::Inconclusive && it.reason != Some(Reason::Floor));
    let Some(needed) = Option::<Vec<_>>::from_iter(open.map(|change| change.trials_needed)) else {
        return Some(
            "Make the trials longer, or raise --tolerance. More trials would not be enough".into(),
        );
    };
    let trials = needed.into_iter().max()?;
    Some(format!(
        "Run about {trials} trials on each side (--set load.trials={trials}), or longer ones"
    ))
}

fn to_make_comparable(comparison: &Comparison) -> String {
    let mut fields = Vec::new();
    for difference in &comparison.differences {
        match difference {
            Difference::Field(field) if field.is_of_command() => {
                return "Compare two results of the same command".into();
            }
            Difference::Field(field) => fields.push(field.name.trim_start_matches("varied.")),
            Difference::Partial(_) => {
                return "Repeat the run that was cut short, or pass --force".into();
            }
        }
    }
    format!(
        "Run the same workload on both sides, or add --allow {} if the change is meant",
        quoted(&fields.iter().joined(",").replace('\0', ""))
    )
}
