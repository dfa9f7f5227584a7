//! From figures to answers. All of it is pure functions of results.

pub mod capacity;
pub mod compare;
mod evidence;
#[cfg(test)]
pub mod fixtures;
mod hot_key;
mod overload;
mod race;
mod ranking;
pub mod recovery;
pub mod replay;
pub mod safety;
pub mod scalability;
mod slo;
mod statistics;
mod summary;
mod verdict;
mod warnings;

pub use evidence::unmeasured;
pub use ranking::{all_miss_slo, sort_best_first, still_racing};
pub use slo::describe as describe_slo;
pub use verdict::sweep;

use crate::audit::AuditStatus;
use crate::results::RunResult;
use crate::strategy::StrategyConfig;

/// Raise it with each change to what is concluded from the same figures.
const RULES: u32 = 3;

/// Draws the findings of a saved result again, if older rules drew them.
pub fn bring_up_to_date(result: &mut RunResult) {
    if result.analysis >= RULES {
        return;
    }
    // Such a result did not record its strategies' drawbacks.
    for strategy in StrategyConfig::all(result.workload.clone()).unwrap_or_default() {
        for cell in result
            .cells
            .iter_mut()
            .filter(|cell| cell.strategy == strategy.label)
        {
            cell.info.drawbacks = strategy.drawbacks();
            cell.info.holders = strategy.holders();
            cell.info.shares_own_sql = strategy.shares_own_sql();
        }
    }
    capacity::recheck(result);
    conclude(result);
}

/// Fills in the SLO statuses, the warnings, the verdicts and the scalability fits.
pub fn conclude(result: &mut RunResult) {
    result.analysis = RULES;
    replay::measure_share(result);
    let little_replayed = result
        .trace
        .as_ref()
        .and_then(|trace| replay::warning(trace, &result.workload));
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
        cell.warnings = warnings::of(cell, &result.environment, &result.workload);
        // A sweep may vary how much is replayed.
        cell.warnings
            .extend(little_replayed.clone().filter(|_| cell.settings.is_empty()));
    }
    result.verdicts = if !result.safety.is_empty() {
        vec![safety::verdict(result)]
    } else if result.capacity.is_empty() {
        result
            .points()
            .iter()
            .map(|(settings, cells)| verdict::of(result, settings, cells))
            .collect()
    } else {
        capacity::verdicts(result)
    };
    result.scalability = scalability::of_sweep(result);
}
