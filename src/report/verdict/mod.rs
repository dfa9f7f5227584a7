//! Puts the analysis's findings into words, which are saved with the result.

pub mod capacity;
mod changes;
mod next_steps;
mod notes;
pub mod phrases;
mod relief;
mod run;
pub mod safety;
pub mod sweep;
#[cfg(test)]
mod tests;

use super::warnings::worded;
use crate::analysis::{self, warnings};
use crate::audit::AuditStatus;
use crate::results::{RunResult, Verdict};
use crate::strategy::StrategyConfig;

/// Raise it with each change to what is concluded from the same figures.
const RULES: u32 = 7;

/// Draws the findings of a saved result again, if older rules drew them.
pub fn bring_up_to_date(result: &mut RunResult) {
    if result.analysis >= RULES {
        return;
    }
    // Such a result did not record its strategies' drawbacks.
    for strategy in StrategyConfig::all(result.workload.clone()).unwrap_or_default() {
        let cells = result.cells.iter_mut();
        for cell in cells.filter(|cell| cell.strategy == strategy.label) {
            cell.info.drawbacks = strategy.drawbacks();
            cell.info.holders = strategy.holders();
            cell.info.shares_own_sql = strategy.shares_own_sql();
            cell.info.apart_from_service = strategy.is_apart_from_service();
            let checks = strategy.workload.compiled.checks.iter();
            for check in checks.filter(|check| !strategy.reaches(check)) {
                let of_trials = cell.trials.iter_mut().map(|trial| &mut trial.audit);
                let audits = of_trials.chain([&mut cell.audit]);
                let results = audits.filter_map(|audit| audit.checks.get_mut(&check.name));
                let passes = results.filter(|result| result.verdict == AuditStatus::Valid);
                passes.for_each(|result| *result = Default::default());
            }
        }
    }
    analysis::capacity::recheck(result);
    conclude(result);
}

/// Analyses the result, and fills in its warnings, bottlenecks and verdicts.
pub fn conclude(result: &mut RunResult) {
    result.analysis = RULES;
    analysis::derive(result);
    super::race::conclude(result);
    for cell in &mut result.cells {
        // A script that draws its own values has no keys, hot or cold.
        if cell.info.traits().draws_own_values && cell.contention_rate.is_none() {
            cell.profile.latency_us.cold = Default::default();
        }
    }
    for place in 0..result.cells.len() {
        let found = warnings::of(&result.cells[place], result);
        result.cells[place].warnings = found.iter().map(worded).collect();
    }
    for place in 0..result.capacity.len() {
        let (name, evidence) = capacity::bottleneck(result, &result.capacity[place]);
        let search = &mut result.capacity[place];
        (search.bottleneck, search.evidence) = (name.into(), evidence);
    }
    result.verdicts = verdicts(result)
        .into_iter()
        .map(Verdict::with_reason)
        .collect();
}

fn verdicts(result: &RunResult) -> Vec<Verdict> {
    if result.is_verification() {
        vec![safety::verdict(result)]
    } else if result.capacity.is_empty() {
        let points = result.points().into_iter();
        let verdict = |(settings, cells): (_, Vec<_>)| {
            run::verdict(
                result,
                &cells,
                analysis::verdict::of(result, settings, &cells),
            )
        };
        points.map(verdict).collect()
    } else {
        let points = result.capacity.chunk_by(|a, b| a.settings == b.settings);
        let found = points.map(|searches| analysis::capacity::findings(result, searches));
        found.map(|it| capacity::verdict(result, it)).collect()
    }
}
