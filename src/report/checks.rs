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

/// The result as it may be saved. The values of a database that was there before the run are real.
pub fn without_real_values(result: &RunResult) -> std::borrow::Cow<'_, RunResult> {
    const LEFT_OUT: &str = "the message is not saved, as it may quote your data";
    if !result.workload.store.is_existing() {
        return std::borrow::Cow::Borrowed(result);
    }
    let mut result = result.clone();
    for cell in &mut result.cells {
        let audits = cell.trials.iter_mut().map(|trial| &mut trial.audit);
        audits
            .chain([&mut cell.audit])
            .for_each(Audit::forget_values);
        cell.profile.errors.forget_messages(LEFT_OUT);
    }
    let failure = result
        .stopped_by
        .as_mut()
        .filter(|it| it.contains([':', '`']));
    failure
        .into_iter()
        .for_each(|it| *it = format!("an error; {LEFT_OUT}"));
    for row in &mut result.safety {
        let quotes_error = row.note.as_mut().filter(|note| note.contains('('));
        quotes_error
            .into_iter()
            .for_each(|it| *it = format!("errors; {LEFT_OUT}"));
    }
    super::conclude(&mut result);
    std::borrow::Cow::Owned(result)
}
