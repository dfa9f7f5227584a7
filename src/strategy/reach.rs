//! Which of the user's data a strategy reaches. One that works only on lockbench's own table leaves
//! the rest as it was, so a check of the rest says nothing of it.

use std::sync::Arc;

use async_trait::async_trait;

use super::StrategyConfig;
use super::checks::Checks;
use crate::audit::{Audit, AuditStatus, CheckResult, Checker, Coverage, Ledger};
use crate::external::service::Service;
use crate::model::Error;
use crate::script::Exact;
use crate::workload::{Check, Statements, Workload};

/// `{table}_orders` is another table, of the user's.
fn names_own_table(query: &str) -> bool {
    let goes_on = |next: char| next.is_alphanumeric() || next == '_';
    let mut after_each = query.split(Statements::TABLE).skip(1);
    after_each.any(|rest| !rest.starts_with(goes_on))
}

impl StrategyConfig {
    /// Whether the workload lets it write what the check reads.
    pub fn reaches(&self, check: &Check) -> bool {
        !self.keeps_to_own_table() || names_own_table(&check.query.text)
    }

    /// Whether the workload has a service, and judges it by data that this strategy never writes.
    pub fn is_apart_from_service(&self) -> bool {
        let workload = &self.workload;
        let misses_a_check = !workload
            .compiled
            .checks
            .iter()
            .all(|check| self.reaches(check));
        let is_elsewhere = |service: Service| {
            misses_a_check || !(service.read_back.is_empty() || names_own_table(&service.read_back))
        };
        let services = workload
            .strategy
            .values()
            .filter(|spec| spec.name() == "http");
        self.keeps_to_own_table() && services.map(|spec| spec.own.get()).any(is_elsewhere)
    }
}

/// Leaves unchecked each check that a strategy does not reach, unless its data moved all the same,
/// as a view or a trigger can make it.
pub struct ReachedChecks {
    checks: Checks,
    workload: Arc<Workload>,
    is_reached: Vec<bool>,
}

impl ReachedChecks {
    pub fn new(checks: Checks, strategy: &StrategyConfig) -> Self {
        let all = &strategy.workload.compiled.checks;
        Self {
            checks,
            workload: strategy.workload.clone(),
            is_reached: all.iter().map(|check| strategy.reaches(check)).collect(),
        }
    }
}

#[async_trait(?Send)]
impl Checker for ReachedChecks {
    async fn check(&self, ledger: &Ledger, ticks_due: Option<u64>) -> Result<Audit, Error> {
        let mut checks = self.checks.check(ledger, ticks_due).await?.checks;
        let totals = ledger.rules().totals.clone();
        for (place, check) in self.workload.compiled.checks.iter().enumerate() {
            let change = totals.get(place).map(|total| total.committed);
            let if_untouched = match change.unwrap_or_default() == Exact::default() {
                true => AuditStatus::Valid,
                false => AuditStatus::Violated,
            };
            let result = &mut checks[&check.name];
            if !self.is_reached[place] && result.verdict == if_untouched {
                *result = CheckResult::default();
            }
        }
        let is_judged = |result: &CheckResult| result.verdict != AuditStatus::Unchecked;
        let coverage = checks.values().any(is_judged).then_some(Coverage::Checks);
        let mut audit = Audit {
            checks,
            ..Audit::default()
        };
        audit.conclude(coverage, Vec::new());
        Ok(audit)
    }
}
