//! The verdict. Only the data decides it: overlaps and evidence merely explain.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::evidence::{Evidence, MOST_KEPT};
use super::ledger::{Anomalies, Ledger};
use crate::model::{Key, Record, Retention};

const BLAME_STRATEGY: &str = "strategy";
const BLAME_STORE: &str = "store";

/// The variants are ordered from best to worst.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AuditStatus {
    #[default]
    Valid,
    Unknown,
    Violated,
}

impl AuditStatus {
    pub fn name(self) -> &'static str {
        match self {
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

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Audit {
    #[serde(rename = "verdict")]
    pub status: AuditStatus,
    pub acknowledged_writes: u64,
    /// A lower bound if some outcomes are unknown.
    pub lost_updates: u64,
    /// Units granted beyond the supply.
    pub oversold: u64,
    pub overlaps: Option<u64>,
    /// Keys that are missing, or whose value or version no order of the operations explains.
    #[serde(default)]
    pub wrong_keys: u64,
    /// How far the sum of all keys lies from any that the operations explain.
    #[serde(default)]
    pub total_drift: u64,
    /// Operations of which only some rows were written.
    #[serde(default)]
    pub torn: u64,
    /// Reads that missed an acknowledged write, or saw only part of one.
    #[serde(default)]
    pub impossible_reads: u64,
    /// Rejections although every key still had enough at the end. A lower bound.
    #[serde(default)]
    pub wrongly_rejected: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ticks: Option<Ticks>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<Evidence>,
    /// For a violation, "strategy" or "store". For an unknown verdict, why it is so.
    #[serde(default)]
    pub cause: Option<String>,
}

impl Audit {
    pub fn unknown(cause: String) -> Self {
        Self {
            status: AuditStatus::Unknown,
            cause: Some(cause),
            ..Self::default()
        }
    }

    /// Whether the store itself lost data, so that the violation says nothing of the strategy.
    pub fn blames_store(&self) -> bool {
        self.status == AuditStatus::Violated && self.cause.as_deref() == Some(BLAME_STORE)
    }

    /// For a store that restarted or failed over in the trial. The violation is the store's, unless
    /// two holders were caught inside one key.
    pub fn allow_for_store_restart(&mut self) {
        if self.status == AuditStatus::Violated
            && self.torn == 0
            && !self.evidence.iter().any(Evidence::is_concurrent)
        {
            self.blame_store();
        }
    }

    /// The evidence goes, as it would show innocent clients.
    fn blame_store(&mut self) {
        self.status = AuditStatus::Violated;
        self.cause = Some(BLAME_STORE.into());
        self.evidence.clear();
    }

    pub fn add(&mut self, other: &Self) {
        // A strategy that broke the data in one trial is not excused by its store in another.
        let gravity = |audit: &Self| (audit.status, !audit.blames_store());
        if gravity(other) > gravity(self) {
            self.cause.clone_from(&other.cause);
        }
        self.status = self.status.max(other.status);
        self.acknowledged_writes += other.acknowledged_writes;
        self.lost_updates += other.lost_updates;
        self.oversold += other.oversold;
        self.wrong_keys += other.wrong_keys;
        self.torn += other.torn;
        self.wrongly_rejected += other.wrongly_rejected;
        self.impossible_reads += other.impossible_reads;
        self.total_drift = self.total_drift.saturating_add(other.total_drift);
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

/// Judges a trial's data. It is shown each key's final record once, in any order.
pub struct Auditor<'a> {
    ledger: &'a Ledger,
    anomalies: Anomalies,
    initial: i64,
    seen: Vec<bool>,
    /// The values seen, less what the acknowledged writes make them.
    surplus: i128,
    /// For the keys that show it: whether all of their unknown writes happened, or none.
    unknowns_happened: HashMap<Key, bool>,
    audit: Audit,
}

impl<'a> Auditor<'a> {
    /// `exclusive` says whether overlaps mean anything; `ticks_due` is for a job.
    pub fn new(ledger: &'a Ledger, initial: i64, exclusive: bool, ticks_due: Option<u64>) -> Self {
        let anomalies = ledger.anomalies().clone();
        let audit = Audit {
            acknowledged_writes: ledger.acknowledged_writes(),
            overlaps: exclusive.then(|| ledger.overlaps.load(Relaxed)),
            ticks: ticks_due.map(|due| Ticks {
                due,
                missed: due.saturating_sub(anomalies.runs.len() as u64),
                run_twice: anomalies.runs.values().filter(|runs| **runs > 1).count() as u64,
            }),
            ..Audit::default()
        };
        Self {
            ledger,
            anomalies,
            initial,
            seen: vec![false; ledger.entries.len()],
            surplus: 0,
            unknowns_happened: HashMap::new(),
            audit,
        }
    }

    pub fn see(&mut self, key: Key, record: Record) {
        let Some(entry) = self.ledger.entries.get(key as usize) else {
            self.audit.wrong_keys += 1;
            return;
        };
        self.seen[key as usize] = true;
        let unknown = self
            .anomalies
            .unknown_writes
            .get(&key)
            .copied()
            .unwrap_or_default();
        let expected = i128::from(self.initial) + i128::from(entry.change.load(Relaxed));
        let surplus = i128::from(record.value) - expected;
        let extra_writes = i128::from(record.version) - i128::from(entry.writes.load(Relaxed));

        self.surplus += surplus;
        if unknown.writes > 0 && [0, unknown.writes.into()].contains(&extra_writes) {
            self.unknowns_happened.insert(key, extra_writes > 0);
        }
        self.audit.lost_updates += shortfall(extra_writes);
        self.audit.oversold += shortfall(expected + i128::from(unknown.added));
        let explained = match extra_writes {
            0 => surplus == 0,
            _ => {
                (1..=unknown.writes.into()).contains(&extra_writes)
                    && distance(surplus, -unknown.taken..=unknown.added) == 0
            }
        };
        self.audit.wrong_keys += u64::from(!explained || record.value < 0);
    }

    /// The least that a key which only drains can have had, even if every unknown write happened.
    fn least_value(&self, key: Key) -> i128 {
        let unknown = self.anomalies.unknown_writes.get(&key);
        let change = self.ledger.entries[key as usize].change.load(Relaxed);
        i128::from(self.initial) + i128::from(change)
            - i128::from(unknown.map_or(0, |unknown| unknown.taken))
    }

    fn wrongly_rejected(&self) -> u64 {
        let had_enough = |(keys, amount): &&(Vec<Key>, i64)| {
            keys.iter()
                .all(|key| self.least_value(*key) >= i128::from(*amount))
        };
        self.anomalies.rejections.iter().filter(had_enough).count() as u64
    }

    /// The verdict, once every record has been seen.
    pub fn finish(mut self, retention: Retention) -> Audit {
        self.audit.wrongly_rejected = self.wrongly_rejected();
        let is_torn = |keys: &&Vec<Key>| {
            let shows = |happened| {
                keys.iter()
                    .any(|key| self.unknowns_happened.get(key) == Some(&happened))
            };
            shows(true) && shows(false)
        };
        let torn_unknowns = self
            .anomalies
            .unknown_key_sets
            .iter()
            .filter(is_torn)
            .count() as u64;
        for (entry, _) in self
            .ledger
            .entries
            .iter()
            .zip(&self.seen)
            .filter(|(_, seen)| !**seen)
        {
            self.audit.wrong_keys += 1;
            self.audit.lost_updates += entry.writes.load(Relaxed);
        }
        let unknown = self.anomalies.unknown_total;
        let mut audit = self.audit;
        audit.total_drift = distance(self.surplus, -unknown.taken..=unknown.added);
        audit.torn = self.anomalies.torn + torn_unknowns;
        audit.impossible_reads = self.anomalies.impossible_reads.len() as u64;
        let flaws = [
            audit.wrongly_rejected,
            audit.impossible_reads,
            audit.torn,
            audit.lost_updates,
            audit.oversold,
            audit.wrong_keys,
            audit.total_drift,
            audit.ticks.unwrap_or_default().run_twice,
        ];
        // No strategy deletes a record.
        if retention == Retention::Dropped || self.seen.contains(&false) {
            audit.blame_store();
        } else if flaws.iter().any(|count| *count > 0) {
            audit.status = AuditStatus::Violated;
            audit.cause = Some(BLAME_STRATEGY.into());
            audit.evidence = self.ledger.evidence.found();
        }
        audit
    }

    /// The verdict on a service, which has values but no versions. A key that it lacks counts as 0.
    /// `step` is the largest change that one write makes, if all go the same way.
    pub fn judge_service(
        mut self,
        before: &[Option<i64>],
        after: &[Option<i64>],
        step: Option<i64>,
    ) -> Audit {
        for (key, (entry, (&before, &after))) in
            (0..).zip(self.ledger.entries.iter().zip(before.iter().zip(after)))
        {
            if before.or(after).is_none() && entry.writes.load(Relaxed) > 0 {
                return self.give_up(format!(
                "read_back has no value for key {key}, although writes of it were acknowledged; keys \
                 are numbered from 0"
            ));
            }
            let unknown = self
                .anomalies
                .unknown_writes
                .get(&key)
                .copied()
                .unwrap_or_default();
            let [before, after] = [before, after].map(|value| i128::from(value.unwrap_or(0)));
            let expected = before + i128::from(entry.change.load(Relaxed));
            let surplus = after - expected;
            let unexplained = distance(surplus, -unknown.taken..=unknown.added);
            if let Some(step) = step.filter(|step| i128::from(*step).signum() == -surplus.signum())
            {
                self.audit.lost_updates += unexplained.div_ceil(step.unsigned_abs());
            }
            let floor = before.min(0);
            self.audit.oversold +=
                shortfall((expected + i128::from(unknown.added)).min(after) - floor);
            self.audit.wrong_keys += u64::from(unexplained > 0 || after < floor);
            self.surplus += surplus;
        }
        self.seen.fill(true);
        // A service may have reasons of its own to say no.
        self.anomalies.rejections.clear();
        self.finish(Retention::Kept)
    }

    /// The verdict when the records, or the ledger, could not be had whole.
    pub fn give_up(self, cause: String) -> Audit {
        let Audit {
            acknowledged_writes,
            overlaps,
            ticks,
            ..
        } = self.audit;
        Audit {
            status: AuditStatus::Unknown,
            acknowledged_writes,
            overlaps,
            ticks,
            cause: Some(cause),
            ..Audit::default()
        }
    }
}

fn shortfall(number: i128) -> u64 {
    (-number).clamp(0, u64::MAX.into()) as u64
}

fn distance(number: i128, range: RangeInclusive<i64>) -> u64 {
    shortfall(number - i128::from(*range.start())) + shortfall(i128::from(*range.end()) - number)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Kind, Operation};

    fn operation(kind: Kind, amount: i64, keys: &[Key]) -> Operation {
        Operation {
            kind,
            amount,
            keys: keys.into(),
            ..Operation::default()
        }
    }

    fn judged(
        initial: i64,
        acknowledged: &[Operation],
        unknown: &[Operation],
        data: &[(i64, i64)],
    ) -> Audit {
        let ledger = Ledger::new(data.len().max(1) as u32);
        acknowledged
            .iter()
            .for_each(|operation| ledger.acknowledge(operation, &[]));
        unknown
            .iter()
            .for_each(|operation| ledger.record_unknown(operation, &[]));
        let mut auditor = Auditor::new(&ledger, initial, false, None);
        (0..)
            .zip(data)
            .for_each(|(key, &(value, version))| auditor.see(key, Record { value, version }));
        auditor.finish(Retention::Kept)
    }

    #[test]
    fn two_buyers_of_ten_must_leave_eight() {
        let buyers = [
            operation(Kind::Debit, 1, &[0]),
            operation(Kind::Debit, 1, &[0]),
        ];
        assert_eq!(
            judged(10, &buyers, &[], &[(8, 2)]).status,
            AuditStatus::Valid
        );
        let raced = judged(10, &buyers, &[], &[(9, 1)]);
        assert_eq!(
            (raced.status, raced.lost_updates, raced.oversold),
            (AuditStatus::Violated, 1, 0)
        );
    }

    #[test]
    fn a_balance_of_100_cannot_pay_80_and_30() {
        let audit = judged(
            100,
            &[
                operation(Kind::Debit, 80, &[0]),
                operation(Kind::Debit, 30, &[0]),
            ],
            &[],
            &[(70, 1)],
        );
        assert_eq!((audit.status, audit.oversold), (AuditStatus::Violated, 10));
    }

    #[test]
    fn an_unknown_write_may_have_happened_once_or_not_at_all() {
        let add = [operation(Kind::Increment, 5, &[0])];
        for (data, status) in [
            ((5, 1), AuditStatus::Valid),
            ((10, 2), AuditStatus::Valid),
            ((15, 3), AuditStatus::Violated),
            ((10, 1), AuditStatus::Violated),
        ] {
            assert_eq!(judged(0, &add, &add, &[data]).status, status, "{data:?}");
        }
    }

    #[test]
    fn half_an_unknown_transfer_breaks_the_total() {
        let transfer = [operation(Kind::Transfer, 3, &[0, 1])];
        assert_eq!(
            judged(10, &[], &transfer, &[(7, 1), (13, 1)]).status,
            AuditStatus::Valid
        );
        let torn = judged(10, &[], &transfer, &[(7, 1), (10, 0)]);
        assert_eq!((torn.status, torn.total_drift), (AuditStatus::Violated, 3));
    }

    #[test]
    fn two_torn_transfers_do_not_excuse_each_other() {
        let ledger = Ledger::new(2);
        [[0, 1], [1, 0]]
            .iter()
            .for_each(|keys| ledger.record_torn(&operation(Kind::Transfer, 3, keys), &[]));
        let mut auditor = Auditor::new(&ledger, 10, false, None);
        auditor.see(
            0,
            Record {
                value: 10,
                version: 2,
            },
        );
        auditor.see(
            1,
            Record {
                value: 10,
                version: 0,
            },
        );
        let audit = auditor.finish(Retention::Kept);
        assert_eq!(
            (audit.status, audit.torn, audit.total_drift),
            (AuditStatus::Violated, 2, 0)
        );
    }

    #[test]
    fn half_an_unknown_debit_is_torn() {
        let debit = [operation(Kind::Debit, 3, &[0, 1])];
        assert_eq!(judged(10, &[], &debit, &[(7, 1), (7, 1)]).cause, None);
        let torn = judged(10, &[], &debit, &[(7, 1), (10, 0)]);
        assert_eq!(
            (torn.status, torn.torn, torn.cause.as_deref()),
            (AuditStatus::Violated, 1, Some("strategy"))
        );
    }

    #[test]
    fn a_read_that_misses_an_acknowledged_write_is_a_violation() {
        for (version, status) in [(1, AuditStatus::Valid), (0, AuditStatus::Violated)] {
            let ledger = Ledger::new(1);
            let read = operation(Kind::Read, 0, &[0]);
            let mut least = Vec::new();
            ledger.acknowledge(&operation(Kind::Increment, 1, &[0]), &[]);
            ledger.note_least_versions(&read, &mut least);
            ledger.check_read(
                &read,
                &[Record {
                    value: version,
                    version,
                }],
                &least,
            );
            let mut auditor = Auditor::new(&ledger, 0, false, None);
            auditor.see(
                0,
                Record {
                    value: 1,
                    version: 1,
                },
            );
            assert_eq!(auditor.finish(Retention::Kept).status, status);
        }
    }

    #[test]
    fn the_store_is_blamed_only_while_no_trial_blames_the_strategy() {
        let add = [operation(Kind::Increment, 1, &[0])];
        let mut audit = judged(0, &add, &[], &[(1, 1)]);
        audit.add(&judged(0, &add, &[], &[]));
        assert!(audit.blames_store());
        audit.add(&judged(0, &add, &[], &[(0, 0)]));
        assert_eq!(audit.cause.as_deref(), Some("strategy"));
    }

    #[test]
    fn a_rejection_is_wrong_if_enough_was_left_at_the_end() {
        for (amount, unknown, wrong) in [(4, false, 1), (5, false, 0), (4, true, 0)] {
            let ledger = Ledger::new(1).with_rejection_check(10);
            ledger.record_rejection(&operation(Kind::Debit, amount, &[0]));
            ledger.acknowledge(&operation(Kind::Debit, 6, &[0]), &[]);
            if unknown {
                ledger.record_unknown(&operation(Kind::Debit, 1, &[0]), &[]);
            }
            let mut auditor = Auditor::new(&ledger, 10, false, None);
            auditor.see(
                0,
                Record {
                    value: 4,
                    version: 1,
                },
            );
            let audit = auditor.finish(Retention::Kept);
            assert_eq!(audit.wrongly_rejected, wrong);
            assert_eq!(audit.status == AuditStatus::Violated, wrong > 0);
        }
    }

    #[test]
    fn a_service_is_judged_by_the_difference_of_its_values() {
        for (after, status, lost, oversold) in [
            (Some(4), AuditStatus::Valid, 0, 0),
            (Some(1), AuditStatus::Valid, 0, 0),
            (Some(7), AuditStatus::Violated, 1, 0),
            (Some(-2), AuditStatus::Violated, 0, 2),
        ] {
            let ledger = Ledger::new(1);
            let debit = operation(Kind::Debit, 3, &[0]);
            (0..2).for_each(|_| ledger.acknowledge(&debit, &[]));
            ledger.record_unknown(&debit, &[]);
            let audit = Auditor::new(&ledger, 0, false, None).judge_service(
                &[Some(10)],
                &[after],
                Some(-3),
            );
            assert_eq!(
                (audit.status, audit.lost_updates, audit.oversold),
                (status, lost, oversold)
            );
        }
    }

    #[test]
    fn a_missing_record_has_lost_its_writes() {
        let audit = judged(0, &[operation(Kind::Increment, 1, &[0])], &[], &[]);
        assert_eq!(
            (audit.status, audit.lost_updates),
            (AuditStatus::Violated, 1)
        );
    }
}
