//! The user's own rules: what the operations should have added to each total, and what was found.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::AuditStatus;
use crate::script::Exact;
use crate::workload::Changes;

const MOST_ASSERTIONS: usize = 20;

/// What one `[check.*]` found. Of several trials, it is that of the first that broke it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckResult {
    pub verdict: AuditStatus,
    /// For `empty`: how many rows there were, and the first few.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row_count: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rows: Vec<Vec<String>>,
    /// For `total`: what the commits make it, and what it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub found: Option<serde_json::Value>,
    /// What it may be, if some outcomes are unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<[serde_json::Value; 2]>,
    /// Why it is unchecked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// An `\assert` that was false.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BrokenAssertion {
    pub operation: String,
    pub line: u32,
    pub expression: String,
    /// Its variables, the first time.
    pub values: IndexMap<String, String>,
    pub count: u64,
}

impl BrokenAssertion {
    pub fn add_to(&self, all: &mut Vec<Self>) {
        let is_full = all.len() >= MOST_ASSERTIONS;
        match all
            .iter_mut()
            .find(|it| (&it.operation, it.line) == (&self.operation, self.line))
        {
            Some(known) => known.count += self.count,
            None => all.extend((!is_full).then(|| self.clone())),
        }
    }
}

/// What the operations have added to one total.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Total {
    pub committed: Exact,
    /// The least and the most that those of unknown outcome may have added.
    pub unknown: [Exact; 2],
    /// Why some operation's change is not known.
    pub obstacle: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RuleLedger {
    /// One for each check, as far as any operation has ended.
    pub totals: Vec<Total>,
    pub has_asserted: bool,
    /// How many operations of requests have ended, and how many of those may have written or not.
    pub flows: [u64; 2],
    pub broken: Vec<BrokenAssertion>,
}

impl RuleLedger {
    fn totals(&mut self, count: usize) -> impl Iterator<Item = &mut Total> {
        self.totals
            .resize(count.max(self.totals.len()), Total::default());
        self.totals.iter_mut()
    }

    pub fn add(&mut self, changes: &Changes, is_certain: bool) {
        for (total, change) in self.totals(changes.len()).zip(changes) {
            match change {
                Ok(change) if is_certain => total.committed += *change,
                Ok(change) => total.unknown[usize::from(*change > Exact::default())] += *change,
                Err(why) => _ = total.obstacle.get_or_insert_with(|| why.clone()),
            }
        }
    }

    pub fn count_flow(&mut self, is_uncertain: bool) {
        self.flows = [self.flows[0] + 1, self.flows[1] + u64::from(is_uncertain)];
    }

    /// The share of uncertain operations, if it is so large that a total within its range proves little.
    pub fn too_uncertain(&self) -> Option<f64> {
        let [all, uncertain] = self.flows;
        (20 * uncertain > all).then(|| uncertain as f64 / all as f64)
    }

    pub fn merge(&mut self, other: Self) {
        for (mine, theirs) in self.totals(other.totals.len()).zip(other.totals) {
            mine.committed += theirs.committed;
            mine.unknown = [0, 1].map(|end| mine.unknown[end] + theirs.unknown[end]);
            mine.obstacle = mine.obstacle.take().or(theirs.obstacle);
        }
        self.has_asserted |= other.has_asserted;
        other
            .broken
            .iter()
            .for_each(|it| it.add_to(&mut self.broken));
    }
}
