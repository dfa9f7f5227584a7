//! What the user's own checks and assertions found.

use crate::audit::Audit;
use crate::results::RunResult;
use crate::results::figures::{counted, listed};

pub fn flaws(audit: &Audit) -> Vec<String> {
    let checks = audit.broken_checks().map(|(name, check)| {
        let found = match (&check.found, &check.expected, &check.range, check.row_count) {
            (Some(found), _, Some([low, high]), _) => format!("{found}, not {low} to {high}"),
            (Some(found), Some(expected), ..) => format!("{found}, not {expected}"),
            (.., Some(count)) => counted(count, "row"),
            _ => return format!("the check `{name}` failed"),
        };
        format!("the check `{name}` found {found}")
    });
    let assertions = audit.assertions.iter().map(|failed| {
        let times = counted(failed.count, "time");
        format!("\\assert {} was false {times}", failed.expression)
    });
    checks.chain(assertions).collect()
}

/// A line for each of a check's first rows, and for each assertion.
pub fn evidence(result: &RunResult, strategy: &str, audit: &Audit) -> Vec<String> {
    let rows = audit.broken_checks().flat_map(|(name, check)| {
        let rows = check.rows.iter();
        rows.map(move |row| format!("{name}: {}", named(check.columns.iter().zip(row))))
    });
    let workload = &result.workload;
    let assertions = audit.assertions.iter().map(|failed| {
        let place = workload.place_in_script(strategy, &failed.operation, failed.line);
        let mut line = format!("{place}: \\assert {}", failed.expression);
        if !failed.values.is_empty() {
            line += &format!(", with {}", named(failed.values.iter()));
        }
        line
    });
    rows.chain(assertions).collect()
}

fn named<'a>(pairs: impl Iterator<Item = (&'a String, &'a String)>) -> String {
    let pairs = pairs.map(|(name, value)| format!("{name} = {value}"));
    listed(&Vec::from_iter(pairs))
}
