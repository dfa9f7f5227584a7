//! From figures to answers. All of it is pure functions of results.

pub mod capacity;
pub mod compare;
mod explain;
#[cfg(test)]
mod fixtures;
pub mod recovery;
pub mod scalability;
mod statistics;
mod verdict;
mod warnings;
mod workloads;

pub use verdict::{all_miss_slo, crossovers};

use crate::results::RunResult;

/// Fills in the warnings, the verdicts and the scalability fits.
pub fn conclude(result: &mut RunResult) {
    for cell in &mut result.cells {
        cell.warnings = warnings::of(cell, &result.environment, &result.workload);
    }
    result.verdicts = if result.capacity.is_empty() {
        result.points().into_iter().map(|(settings, cells)| verdict::of(settings, &cells)).collect()
    } else {
        vec![capacity::verdict(result)]
    };
    result.scalability = scalability::of_sweep(result);
}
