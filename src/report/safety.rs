//! The table of strategies and hazards.

use clap::ValueEnum;
use indexmap::IndexSet;

use super::table::Table;
use crate::results::figures::grouped;
use crate::results::{RunResult, Safety, Survival};
use crate::workload::Hazard;

/// Those that some strategy was tested under.
fn hazards(result: &RunResult) -> Vec<Hazard> {
    let tested = result
        .safety
        .iter()
        .filter(|row| row.verdict != Survival::NotApplicable);
    let all = Hazard::all().iter().copied();
    all.filter(|hazard| tested.clone().any(|row| row.hazard == *hazard))
        .collect()
}

pub fn table(result: &RunResult) -> Table {
    let labels = IndexSet::<_>::from_iter(result.safety.iter().map(|row| &row.strategy));
    let mut table = Table::of(labels).words("strategy", |label| label.to_string());
    for hazard in hazards(result) {
        table = table.column(&hazard.to_string(), false, |label| {
            let mut rows = result.safety.iter();
            rows.find(|row| row.strategy == **label && row.hazard == hazard)
                .map(mark)
                .unwrap_or_default()
        });
    }
    table.build()
}

/// What a cell says, and its class in the style sheet.
fn mark(row: &Safety) -> (String, &'static str) {
    match row.verdict {
        Survival::Survived => (format!("ok ({})", grouped(row.struck as f64)), "survived"),
        Survival::Violated if row.accepted => ("broke".into(), "violated"),
        Survival::Violated => ("BROKE".into(), "violated"),
        Survival::NotApplicable => ("-".into(), "not-applicable"),
        Survival::Unknown => ("unknown".into(), "unknown"),
    }
}

/// Explains the marks that the table has.
pub fn legend(result: &RunResult) -> Option<String> {
    let hazards = hazards(result);
    let rows = || {
        result
            .safety
            .iter()
            .filter(|row| hazards.contains(&row.hazard))
    };
    let survived = |is_race| {
        rows().any(|row| row.verdict == Survival::Survived && row.search.is_some() == is_race)
    };
    let ok = match (survived(false), survived(true)) {
        (true, true) => Some("ok (n): the data stayed right in n tests."),
        (true, false) => Some("ok (n): the hazard struck n times, and the data stayed right."),
        (false, true) => {
            Some("ok (n): no race in n schedules, which are orders of two clients' statements.")
        }
        (false, false) => None,
    };
    let untested = rows().any(|row| row.verdict == Survival::NotApplicable);
    let parts = Vec::from_iter(ok.into_iter().chain(untested.then_some("-: not tested.")));
    (result.is_verification() && !parts.is_empty()).then(|| parts.join(" "))
}

/// What each hazard in the table does.
pub fn explanations(result: &RunResult) -> Vec<[String; 2]> {
    let explain = |hazard: Hazard| {
        let help = hazard.to_possible_value()?.get_help()?.to_string();
        Some([
            hazard.to_string(),
            format!("{}.", help.trim_end_matches('.')),
        ])
    };
    hazards(result).into_iter().filter_map(explain).collect()
}
