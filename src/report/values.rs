//! A result with the user's values, for the terminal, or with placeholders, for a file.

use std::borrow::Cow;

use crate::audit::Audit;
use crate::model::{reveal, withhold};
use crate::results::{RunResult, read_json};

pub fn with_values(result: &RunResult) -> Cow<'_, RunResult> {
    rewritten(result, reveal)
}

pub fn without_values(result: &RunResult) -> Cow<'_, RunResult> {
    let mut result = rewritten(result, withhold);
    if result.workload.store.is_existing() {
        for cell in &mut result.to_mut().cells {
            let audits = cell.trials.iter_mut().map(|trial| &mut trial.audit);
            audits
                .chain([&mut cell.audit])
                .for_each(Audit::forget_totals);
        }
        super::conclude(result.to_mut());
    }
    result
}

fn rewritten(result: &RunResult, rewrite: fn(&str) -> Cow<'_, str>) -> Cow<'_, RunResult> {
    let Cow::Owned(json) = rewrite(&result.to_json()) else {
        return Cow::Borrowed(result);
    };
    let mut result = read_json(&mut json.as_bytes()).expect("only its strings have changed");
    super::conclude(&mut result);
    Cow::Owned(result)
}
