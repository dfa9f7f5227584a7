//! What to do after a comparison that did not pass.

use super::finding::findings;
use crate::analysis::compare::{Comparison, Difference, Reason, Status};
use crate::results::{NextStep, quoted};

/// The command that explains the worst regression, if there is one.
pub fn to_explain(comparison: &Comparison, candidate: &str) -> Option<NextStep> {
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

/// Empty if no figure is in doubt.
pub fn to_settle(comparison: &Comparison) -> String {
    let changes = comparison.cells.iter().flat_map(|cell| &cell.metrics);
    let open =
        changes.filter(|it| it.status == Status::Inconclusive && it.reason != Some(Reason::Floor));
    let needed = Option::<Vec<_>>::from_iter(open.map(|change| change.trials_needed));
    match needed.map(|needed| needed.into_iter().max()) {
        Some(Some(trials)) => {
            format!(
                "Run about {trials} trials on each side (--set load.trials={trials}), or longer ones"
            )
        }
        Some(None) => String::new(),
        None => "More trials would not be enough. Make them longer, or raise --tolerance".into(),
    }
}

pub fn to_make_comparable(comparison: &Comparison) -> String {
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
    let fields = quoted(&fields.join(","));
    format!("Run the same workload on both sides, or add --allow {fields} if the change is meant")
}
