//! What the user's own checks and assertions found.

use crate::audit::{Audit, CheckResult};
use crate::results::RunResult;
use crate::results::figures::{counted, listed};

pub fn flaws(audit: &Audit) -> Vec<String> {
    let check = |(name, check): (&String, &CheckResult)| match (
        &check.found,
        &check.expected,
        &check.range,
    ) {
        (Some(found), _, Some([low, high])) => {
            format!("the check {name} found {found}, not {low} to {high}")
        }
        (Some(found), Some(expected), _) => {
            format!("the check {name} found {found}, not {expected}")
        }
        _ => match check.row_count {
            Some(count) => format!("the check {name} found {}", counted(count, "row")),
            None => format!("the check {name} failed"),
        },
    };
    let assertions = audit.assertions.iter().map(|it| {
        format!(
            "\\assert {} was false {}",
            it.expression,
            counted(it.count, "time")
        )
    });
    audit.broken_checks().map(check).chain(assertions).collect()
}

/// A line for each of a check's first rows, and for each assertion.
pub fn evidence(result: &RunResult, strategy: &str, audit: &Audit) -> Vec<String> {
    let rows = audit.broken_checks().flat_map(|(name, check)| {
        check
            .rows
            .iter()
            .map(move |row| format!("{name}: {}", named(check.columns.iter().zip(row))))
    });
    let assertions = audit.assertions.iter().map(|it| {
        let place = result
            .workload
            .place_in_script(strategy, &it.operation, it.line);
        let values = (!it.values.is_empty()).then(|| format!(", with {}", named(it.values.iter())));
        format!(
            "{place}: \\assert {}{}",
            it.expression,
            values.unwrap_or_default()
        )
    });
    rows.chain(assertions).collect()
}

fn named<'a>(pairs: impl Iterator<Item = (&'a String, &'a String)>) -> String {
    listed(&Vec::from_iter(
        pairs.map(|(name, value)| format!("{name} = {value}")),
    ))
}
