//! An audit's verdict and findings, as they are saved.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use super::evidence::{Evidence, MOST_KEPT};
use super::{BrokenAssertion, CheckResult};

/// What a checker looked at.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Coverage {
    /// The table that lockbench makes for the trial.
    OwnTable,
    /// What the read operations saw.
    Reads,
    /// What a service's `read_back` gives.
    ReadBack,
    /// The workload's `[check.*]`.
    Checks,
    /// The `\assert`s of its scripts.
    Assertions,
}

/// Why a verdict is violated, or unknown.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Strategy,
    /// A server lost data or locks, so the trial says nothing of the strategy.
    Store,
    /// What kept the data from being judged.
    #[serde(untagged)]
    Obstacle(String),
}

/// Of several verdicts together, the one that comes last here holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AuditStatus {
    /// There was nothing to check.
    #[default]
    Unchecked,
    Valid,
    Unknown,
    Violated,
}

impl AuditStatus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Unchecked => "unchecked",
            Self::Valid => "valid",
            Self::Unknown => "unknown",
            Self::Violated => "violated",
        }
    }
}

/// A job's ticks, warm-up included.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, derive_more::AddAssign,
)]
pub struct Ticks {
    pub due: u64,
    pub missed: u64,
    pub run_twice: u64,
}

impl Ticks {
    /// The share that was run. None counts as half a tick, so that it has a logarithm.
    pub fn share_run(self) -> f64 {
        (self.due.saturating_sub(self.missed) as f64).max(0.5) / self.due.max(1) as f64
    }
}

/// A count that no checker took is 0 here, and null when it is saved.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Audit {
    #[serde(rename = "verdict")]
    pub status: AuditStatus,
    #[serde(deserialize_with = "count_or_null")]
    pub acknowledged_writes: u64,
    /// A lower bound if some outcomes are unknown.
    #[serde(deserialize_with = "count_or_null")]
    pub lost_updates: u64,
    /// Writes in the data beyond the acknowledged and the unknown ones. A lower bound.
    #[serde(default, deserialize_with = "count_or_null")]
    pub extra_writes: u64,
    /// Units granted beyond the supply.
    #[serde(deserialize_with = "count_or_null")]
    pub oversold: u64,
    pub overlaps: Option<u64>,
    /// Keys that are missing, or whose value or version no order of the operations explains.
    #[serde(default, deserialize_with = "count_or_null")]
    pub wrong_keys: u64,
    /// How far the sum of all keys lies from any that the operations explain.
    #[serde(default, deserialize_with = "count_or_null")]
    pub total_drift: u64,
    /// Operations of which only some rows were written.
    #[serde(default, deserialize_with = "count_or_null")]
    pub torn: u64,
    /// Reads that missed an acknowledged write, or saw only part of one.
    #[serde(default, deserialize_with = "count_or_null")]
    pub impossible_reads: u64,
    /// Rejections although every key still had enough at the end. A lower bound.
    #[serde(default, deserialize_with = "count_or_null")]
    pub wrongly_rejected: u64,
    /// The same for a service. It may have reasons of its own, so these are no violation.
    #[serde(default, deserialize_with = "count_or_null")]
    pub refused: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ticks: Option<Ticks>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<Evidence>,
    #[serde(default)]
    pub cause: Option<Cause>,
    /// What was there to check, and was checked.
    #[serde(default)]
    pub covered: BTreeSet<Coverage>,
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub checks: IndexMap<String, CheckResult>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub assertions: Vec<BrokenAssertion>,
    /// The same for each `[table.*]`, with its own numbers for its keys. What concerns whole
    /// operations, such as `torn`, is not counted there.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub tables: IndexMap<String, Audit>,
}

/// The counts that any audit of keys takes.
const COUNTS_OF_KEYS: [&str; 6] = [
    "acknowledged_writes",
    "extra_writes",
    "oversold",
    "wrong_keys",
    "total_drift",
    "refused",
];
/// Those that need the versions in lockbench's own table.
const COUNTS_OF_VERSIONS: [&str; 3] = ["torn", "impossible_reads", "wrongly_rejected"];

impl Serialize for Audit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut saved =
            Self::serialize(self, serde_json::value::Serializer).map_err(ser::Error::custom)?;
        let has_keys = self.has_counted_keys();
        let has_versions = has_keys && !self.covered.contains(&Coverage::ReadBack);
        let of_keys = COUNTS_OF_KEYS.iter().filter(|_| !has_keys);
        for name in of_keys.chain(COUNTS_OF_VERSIONS.iter().filter(|_| !has_versions)) {
            if saved[name] == 0 {
                saved[name].take();
            }
        }
        if self.lost_updates == 0 {
            saved["lost_updates"] = self.counted_lost_updates().into();
        }
        saved.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Audit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::deserialize(deserializer)
    }
}

fn count_or_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

impl Audit {
    /// Whether the keys' values were held against the operations, which no check or assertion does.
    pub fn has_counted_keys(&self) -> bool {
        let of_keys = [Coverage::OwnTable, Coverage::Reads, Coverage::ReadBack];
        // The first saved results do not say what was covered.
        let is_implied = self.covered.is_empty() && self.acknowledged_writes > 0;
        is_implied || of_keys.iter().any(|part| self.covered.contains(part))
    }

    /// None if they were not counted. A service's value that goes both up and down can be wrong
    /// without telling how many writes it lacks.
    pub fn counted_lost_updates(&self) -> Option<u64> {
        let is_untold = self.covered.contains(&Coverage::ReadBack)
            && self.wrong_keys > 0
            && self.lost_updates + self.extra_writes == 0;
        (self.has_counted_keys() && !is_untold).then_some(self.lost_updates)
    }

    pub fn unknown(cause: String) -> Self {
        Self {
            status: AuditStatus::Unknown,
            cause: Some(Cause::Obstacle(cause)),
            ..Self::default()
        }
    }

    /// Whether the store itself lost data, so that the violation says nothing of the strategy.
    pub fn blames_store(&self) -> bool {
        self.cause == Some(Cause::Store)
    }

    pub fn broken_checks(&self) -> impl Iterator<Item = (&String, &CheckResult)> {
        self.checks
            .iter()
            .filter(|(_, check)| check.verdict == AuditStatus::Violated)
    }

    pub fn forget_totals(&mut self) {
        for check in self.checks.values_mut() {
            (check.expected, check.found, check.range) = (None, None, None);
        }
    }

    /// Why the verdict is unknown, if it is.
    pub fn obstacle(&self) -> Option<&str> {
        match &self.cause {
            Some(Cause::Obstacle(obstacle)) => Some(obstacle),
            _ => None,
        }
    }

    /// The audit of one trial, from those of its checkers. The gravest verdict holds. If a store lost
    /// data, that explains whatever the others found.
    pub fn join(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut joined = Self::default();
        let mut blames_store = false;
        for part in parts {
            joined.add(&part);
            blames_store |= part.blames_store();
        }
        if blames_store {
            joined.blame_store();
        }
        joined
    }

    /// For a store that restarted or failed over in the trial. The violation is the store's, unless
    /// two holders were caught inside one key, or the data has too much: a restart only loses writes.
    pub fn allow_for_store_restart(&mut self) {
        if self.status == AuditStatus::Violated
            && self.torn == 0
            && self.extra_writes == 0
            && !self.evidence.iter().any(Evidence::is_concurrent)
        {
            self.blame_store();
        }
    }

    /// The evidence goes, as it would show innocent clients.
    pub fn blame_store(&mut self) {
        self.status = AuditStatus::Violated;
        self.cause = Some(Cause::Store);
        self.evidence.clear();
        let violated = self
            .tables
            .values_mut()
            .filter(|table| table.status == AuditStatus::Violated);
        violated.for_each(Self::blame_store);
    }

    /// Makes it a violation if anything was found, and else valid if there was anything to check.
    pub fn conclude(&mut self, covered: Option<Coverage>, evidence: Vec<Evidence>) {
        self.covered.extend(covered);
        self.status = self
            .status
            .max(covered.map_or(AuditStatus::Unchecked, |_| AuditStatus::Valid));
        let flaws = [
            self.wrongly_rejected,
            self.impossible_reads,
            self.torn,
            self.lost_updates,
            self.oversold,
            self.wrong_keys,
            self.total_drift,
            self.ticks.unwrap_or_default().run_twice,
            self.assertions.len() as u64,
            self.broken_checks().count() as u64,
        ];
        if flaws.iter().any(|count| *count > 0) {
            self.status = AuditStatus::Violated;
            self.cause = Some(Cause::Strategy);
            self.evidence = evidence;
        }
    }

    pub fn add(&mut self, other: &Self) {
        // A strategy that broke the data in one trial is not excused by its store in another.
        let gravity = |audit: &Self| (audit.status, !audit.blames_store());
        if gravity(other) > gravity(self) {
            self.cause.clone_from(&other.cause);
        }
        self.status = self.status.max(other.status);
        self.covered.extend(&other.covered);
        self.acknowledged_writes += other.acknowledged_writes;
        self.lost_updates += other.lost_updates;
        self.oversold += other.oversold;
        self.wrong_keys += other.wrong_keys;
        self.torn += other.torn;
        self.extra_writes += other.extra_writes;
        self.refused += other.refused;
        self.wrongly_rejected += other.wrongly_rejected;
        self.impossible_reads += other.impossible_reads;
        self.total_drift = self.total_drift.saturating_add(other.total_drift);
        for (name, theirs) in &other.tables {
            self.tables.entry(name.clone()).or_default().add(theirs);
        }
        for (name, theirs) in &other.checks {
            let mine = self
                .checks
                .entry(name.clone())
                .or_insert_with(|| theirs.clone());
            if theirs.verdict > mine.verdict {
                mine.clone_from(theirs);
            }
        }
        other
            .assertions
            .iter()
            .for_each(|it| it.add_to(&mut self.assertions));
        if let Some(overlaps) = other.overlaps {
            *self.overlaps.get_or_insert_default() += overlaps;
        }
        if let Some(ticks) = other.ticks {
            *self.ticks.get_or_insert_default() += ticks;
        }
        self.evidence.extend(
            other
                .evidence
                .iter()
                .take(MOST_KEPT.saturating_sub(self.evidence.len())),
        );
    }
}
