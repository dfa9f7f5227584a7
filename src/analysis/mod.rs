//! From figures to findings: pure functions of results, which return data and no words.

pub mod capacity;
pub mod compare;
pub mod evidence;
#[cfg(test)]
pub mod fixtures;
mod hot_key;
pub mod overload;
pub mod ranking;
pub mod recovery;
mod replay;
mod rows;
pub mod safety;
pub mod scalability;
mod selection;
pub mod slo;
mod statistics;
mod summary;
pub mod time;
pub mod verdict;
pub mod warnings;

use crate::audit::AuditStatus;
use crate::results::RunResult;

/// Fills in what the findings rest on: intervals, ceilings, SLO statuses, overloads and fits.
pub fn derive(result: &mut RunResult) {
    replay::measure_share(result);
    for cell in &mut result.cells {
        if cell.audit.acknowledged_writes + cell.counts.outcomes.committed == 0
            && cell.audit.status == AuditStatus::Valid
        {
            cell.audit.status = AuditStatus::Unchecked;
        }
        cell.p99_us = cell.all_operations().p99_us();
        cell.hot_key_ceiling = hot_key::ceiling(cell);
        slo::judge(cell);
        overload::judge(cell);
    }
    for place in 0..result.cells.len() {
        let all = Vec::from_iter(&result.cells);
        result.cells[place].fewer_rows = rows::among(all[place], &all);
    }
    result.scalability = scalability::of_sweep(result);
}
