//! From figures to answers. All of it is pure functions of results.

pub mod capacity;
pub mod compare;
mod explain;
#[cfg(test)]
mod fixtures;
mod ranking;
pub mod recovery;
pub mod scalability;
mod slo;
mod statistics;
mod verdict;
mod warnings;

pub use ranking::all_miss_slo;
pub use verdict::crossovers;

use crate::results::RunResult;

/// Raise it with each change to what is concluded from the same figures.
const RULES: u32 = 1;

/// Draws the findings of a saved result again, if older rules drew them.
pub fn bring_up_to_date(result: &mut RunResult) {
    if result.analysis < RULES {
        capacity::recheck(result);
        conclude(result);
    }
}

/// Fills in the SLO statuses, the warnings, the verdicts and the scalability fits.
pub fn conclude(result: &mut RunResult) {
    result.analysis = RULES;
    for cell in &mut result.cells {
        cell.p99_us = cell.all_operations().p99_us();
        slo::judge(cell);
        cell.warnings = warnings::of(cell, &result.environment, &result.workload);
    }
    result.verdicts = if result.capacity.is_empty() {
        result
            .points()
            .into_iter()
            .map(|(settings, cells)| verdict::of(settings, &cells))
            .collect()
    } else {
        vec![capacity::verdict(result)]
    };
    result.scalability = scalability::of_sweep(result);
}
