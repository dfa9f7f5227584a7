//! Whether a strategy survived a hazard. It has not, unless the hazard struck.

use super::evidence::without_arrivals;
use crate::audit::AuditStatus;
use crate::results::{Cell, RunResult, Safety, Survival};
use crate::workload::{Hazard, StrategySpec};

pub enum Finding<'a> {
    /// With the operations that the trial never came to.
    Survived {
        unreached: Vec<&'a String>,
    },
    BrokeData,
    StayedLocked,
    StoreLostData,
    NotAudited,
    CutShort,
    NothingChecks,
    NoCommits(&'a Cell),
    LeaseOutlasted,
    DidNotStrike,
}

impl Finding<'_> {
    pub fn survival(&self) -> Survival {
        match self {
            Self::Survived { .. } => Survival::Survived,
            Self::BrokeData | Self::StayedLocked => Survival::Violated,
            _ => Survival::NotApplicable,
        }
    }
}

/// How often the hazard struck in the cell's trial.
pub fn strikes(cell: &Cell, spec: &StrategySpec, hazard: Hazard) -> u64 {
    let timelines = cell.trials.iter().flat_map(|trial| &trial.metrics.timeline);
    let holders_struck: u64 = timelines.map(|interval| interval.struck).sum();
    let faults = cell.trials.iter().flat_map(|trial| &trial.faults);
    let outages = faults.count() as u64;
    let outcomes = &cell.counts.outcomes;
    let leases = &cell.counts.leases;
    // The draws of scripts are narrowed to two values, so their operations meet whether or not they have keys.
    let contended = if cell.info.traits().draws_own_values {
        outcomes.offered.saturating_sub(1)
    } else {
        cell.counts.contended
    };
    // A holder that nobody else was waiting for was put to no test.
    let holders_struck = holders_struck * u64::from(contended > 0);
    match hazard {
        Hazard::Race | Hazard::Contention | Hazard::TwoProcesses => {
            contended.min(outcomes.committed)
        }
        // Our own clock only says that the lease should have ended. The lock must show that it did.
        Hazard::LongPause | Hazard::LateRelease if spec.lease.is_some() => leases
            .expired
            .min(leases.not_owned.max(cell.audit.overlaps.unwrap_or(0))),
        Hazard::LongPause | Hazard::LateRelease | Hazard::Disconnect => holders_struck,
        Hazard::Crash if outages > 0 => outages.min(outcomes.committed),
        Hazard::Crash => holders_struck,
        Hazard::Restart | Hazard::Failover => {
            // The other client must have reached the server again: to be kept out, or to get in.
            let latencies = &cell.profile;
            let waited_and_wrote = latencies.latency_us.committed.max
                > latencies.phases_us.work.min.map(|work| work + 200_000.0);
            let was_put_to_the_test =
                was_kept_out(cell) || outcomes.committed > 1 || waited_and_wrote;
            outages * u64::from(was_put_to_the_test)
        }
    }
}

fn was_kept_out(cell: &Cell) -> bool {
    cell.counts.outcomes.timed_out + cell.counts.outcomes.skipped > 0
}

/// How a strategy bore `hazard`, which `struck` that often in its trial.
pub fn judge(cell: &Cell, hazard: Hazard, struck: u64) -> Finding<'_> {
    match cell.audit.status {
        _ if cell.audit.blames_store() => Finding::StoreLostData,
        AuditStatus::Violated => Finding::BrokeData,
        AuditStatus::Unknown => Finding::NotAudited,
        _ if struck > 0 && hazard == Hazard::Crash && stayed_locked(cell) => Finding::StayedLocked,
        _ if cell.trials.iter().any(|trial| trial.cut_short) => Finding::CutShort,
        _ if struck == 0 && cell.counts.outcomes.committed == 0 => Finding::NoCommits(cell),
        AuditStatus::Unchecked
            if cell.info.traits().needs_checks && cell.counts.outcomes.committed > 0 =>
        {
            Finding::NothingChecks
        }
        _ if struck == 0 && cell.counts.leases.expired > 0 => Finding::LeaseOutlasted,
        _ if struck == 0 => Finding::DidNotStrike,
        _ => Finding::Survived {
            unreached: without_arrivals(cell),
        },
    }
}

fn stayed_locked(cell: &Cell) -> bool {
    cell.profile.takeover_us.count == 0 && was_kept_out(cell) && cell.trials[0].faults.is_empty()
}

/// The strategies that were tried, and that no hazard struck; or all, if none struck any.
pub fn untested(result: &RunResult) -> Vec<&str> {
    let is_tested = |row: &Safety| row.verdict != Survival::NotApplicable;
    let any_tested = result.safety.iter().any(is_tested);
    let is_untested = |label: &&str| {
        let rows = || result.safety.iter().filter(|row| row.strategy == *label);
        let was_searched = rows().any(|row| row.search.is_some());
        let was_tried = was_searched || result.cells.iter().any(|cell| cell.strategy == *label);
        (was_tried || !any_tested) && !rows().any(is_tested)
    };
    let labels = result.workload.strategy.keys().map(String::as_str);
    labels.filter(is_untested).collect()
}
