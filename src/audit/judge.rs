//! Reaches the verdict. Only the data decides it: overlaps and evidence merely explain.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;

use super::evidence::Evidence;
use super::ledger::{Anomalies, Ledger, PendingWrites, UnknownWrites};
use super::verdict::{Audit, Coverage, Ticks};
use crate::model::{Key, Record, Retention};

/// Judges a trial's data. It is shown each key's final record once, in any order.
pub struct Auditor<'a> {
    ledger: &'a Ledger,
    anomalies: Anomalies,
    seen: Vec<bool>,
    /// For each table: its findings, and its values less what the acknowledged writes make them.
    tables: Vec<(Audit, i128)>,
    /// For the keys that show it: whether all of their unknown writes happened, or none.
    unknowns_happened: HashMap<Key, bool>,
    coverage: Coverage,
    audit: Audit,
}

impl<'a> Auditor<'a> {
    /// `exclusive` says whether overlaps mean anything; `ticks_due` is for a job.
    pub fn new(ledger: &'a Ledger, exclusive: bool, ticks_due: Option<u64>) -> Self {
        let anomalies = ledger.anomalies().clone();
        let audit = Audit {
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
            seen: vec![false; ledger.entries.len()],
            tables: ledger
                .tables
                .iter()
                .map(|table| {
                    let entries =
                        &ledger.entries[table.keys.start as usize..table.keys.end as usize];
                    let acknowledged_writes =
                        entries.iter().map(|entry| entry.writes.load(Relaxed)).sum();
                    (
                        Audit {
                            acknowledged_writes,
                            ..Audit::default()
                        },
                        0,
                    )
                })
                .collect(),
            unknowns_happened: HashMap::new(),
            coverage: Coverage::OwnTable,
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
        let place = self.ledger.tables.place_of(key);
        let (audit, table_surplus) = &mut self.tables[place];
        let expected =
            i128::from(self.ledger.tables[place].initial) + i128::from(entry.change.load(Relaxed));
        let surplus = i128::from(record.value) - expected;
        let extra_writes = i128::from(record.version) - i128::from(entry.writes.load(Relaxed));

        *table_surplus += surplus;
        if unknown.writes > 0 && [0, unknown.writes.into()].contains(&extra_writes) {
            self.unknowns_happened.insert(key, extra_writes > 0);
        }
        audit.lost_updates += shortfall(extra_writes);
        audit.extra_writes += shortfall(i128::from(unknown.writes) - extra_writes);
        audit.oversold += shortfall(expected + i128::from(unknown.added));
        let explained = match extra_writes {
            0 => surplus == 0,
            _ => {
                (1..=unknown.writes.into()).contains(&extra_writes)
                    && distance(surplus, -unknown.taken..=unknown.added) == 0
            }
        };
        audit.wrong_keys += u64::from(!explained || record.value < 0);
    }

    /// The least that a key which only drains can have had, even if every unknown write happened.
    fn least_value(&self, key: Key) -> i128 {
        let unknown = self.anomalies.unknown_writes.get(&key);
        let change = self.ledger.entries[key as usize].change.load(Relaxed);
        i128::from(self.ledger.tables.table_of(key).initial) + i128::from(change)
            - i128::from(unknown.map_or(0, |unknown| unknown.taken))
    }

    /// The rejections whose keys all had enough, if each never had less than `least_value`.
    fn unexplained_rejections(&self, least_value: impl Fn(Key) -> i128) -> u64 {
        let has_enough = |(key, need): &(Key, i64)| least_value(*key) >= i128::from(*need);
        let rejections = self.anomalies.rejections.iter();
        let unexplained = rejections.filter(|(needs, _)| needs.iter().all(has_enough));
        unexplained.map(|(_, count)| count).sum()
    }

    /// Operations of unknown outcome of which one key shows the write, and another does not.
    fn torn_unknowns(&self) -> u64 {
        let is_torn = |keys: &&Vec<Key>| {
            let shows = |happened| {
                keys.iter()
                    .any(|key| self.unknowns_happened.get(key) == Some(&happened))
            };
            shows(true) && shows(false)
        };
        self.anomalies
            .unknown_key_sets
            .iter()
            .filter(is_torn)
            .count() as u64
    }

    fn finish_table(&self, place: usize) -> Audit {
        let (mut audit, surplus) = self.tables[place].clone();
        let keys = &self.ledger.tables[place].keys;
        for key in keys.clone().filter(|key| !self.seen[*key as usize]) {
            audit.wrong_keys += 1;
            audit.lost_updates += self.ledger.entries[key as usize].writes.load(Relaxed);
        }
        let unknown = self
            .anomalies
            .unknown_totals
            .get(&place)
            .copied()
            .unwrap_or_default();
        audit.total_drift = distance(surplus, -unknown.taken..=unknown.added);
        let found = self
            .ledger
            .evidence
            .found()
            .into_iter()
            .filter(|evidence| keys.contains(&evidence.key));
        audit.conclude(
            (audit.acknowledged_writes > 0).then_some(self.coverage),
            found
                .map(|evidence| Evidence {
                    key: evidence.key - keys.start,
                    ..evidence
                })
                .collect(),
        );
        audit
    }

    /// The audit of all tables together, from that of each.
    fn sum(&self, of_table: impl Fn(usize) -> Audit) -> Audit {
        let mut audit = self.audit.clone();
        for (place, table) in self.ledger.tables.iter().enumerate() {
            let part = of_table(place);
            audit.add(&part);
            audit
                .tables
                .extend((!table.name.is_empty()).then(|| (table.name.clone(), part)));
        }
        audit
    }

    /// The verdict, once every record has been seen.
    pub fn finish(self, retention: Retention) -> Audit {
        let mut audit = self.sum(|place| self.finish_table(place));
        audit.wrongly_rejected = self.unexplained_rejections(|key| self.least_value(key));
        audit.torn = self.anomalies.torn + self.torn_unknowns();
        audit.conclude(None, self.ledger.evidence.found());
        // No strategy deletes a record.
        if retention == Retention::Dropped || self.seen.contains(&false) {
            audit.blame_store();
        }
        audit
    }

    /// Allows for the writes that earlier trials left under way.
    pub fn allow_for(&mut self, pending: &PendingWrites) {
        for (&key, &writes) in pending.0.range(..self.ledger.entries.len() as Key) {
            let table = self.ledger.tables.place_of(key);
            *self.anomalies.unknown_writes.entry(key).or_default() += writes;
            *self.anomalies.unknown_totals.entry(table).or_default() += writes;
        }
    }

    /// The verdict on a service, which has values but no versions. A key that it lacks counts as 0.
    /// No operation takes more than `largest_amount` from a key.
    pub fn judge_service(
        mut self,
        [before, after]: [&[Option<i64>]; 2],
        largest_amount: i64,
    ) -> (Audit, PendingWrites) {
        let mut pending = PendingWrites::default();
        for (key, (entry, (&before, &after))) in
            (0..).zip(self.ledger.entries.iter().zip(before.iter().zip(after)))
        {
            let place = self.ledger.tables.place_of(key);
            let table = &self.ledger.tables[place];
            if before.or(after).is_none() && entry.writes.load(Relaxed) > 0 {
                let name = format!("{} key {}", table.name, key - table.keys.start);
                let cause = format!(
                    "read_back has no value for {}, although writes of it were acknowledged; keys \
                     are numbered from 0",
                    name.trim_start()
                );
                return (Audit::unknown(cause), pending);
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
            let (audit, table_surplus) = &mut self.tables[place];
            if let Some(step) = table.largest_change {
                let writes = unexplained.div_ceil(step.unsigned_abs());
                if i128::from(step).signum() == surplus.signum() {
                    audit.extra_writes += writes;
                } else {
                    audit.lost_updates += writes;
                }
            }
            if unknown.writes > 0 {
                let landed = surplus.clamp((-unknown.taken).into(), unknown.added.into()) as i64;
                let left = UnknownWrites {
                    added: unknown.added - landed.max(0),
                    taken: unknown.taken + landed.min(0),
                    ..unknown
                };
                pending.0.insert(key, left);
            }
            let floor = before.min(0);
            audit.oversold += shortfall((expected + i128::from(unknown.added)).min(after) - floor);
            audit.wrong_keys += u64::from(unexplained > 0 || after < floor);
            *table_surplus += surplus;
        }
        self.seen.fill(true);
        self.coverage = Coverage::ReadBack;
        let least_value = |key: Key| {
            let [before, after] =
                [before, after].map(|all| i128::from(all[key as usize].unwrap_or(0)));
            let unknown = self.anomalies.unknown_writes.get(&key);
            let writes = self.ledger.entries[key as usize].writes.load(Relaxed)
                + unknown.map_or(0, |unknown| unknown.writes);
            if self.ledger.tables.table_of(key).only_drains() {
                after.min(before)
            } else {
                before - i128::from(writes) * i128::from(largest_amount)
            }
        };
        // A service may have reasons of its own to say no, so these are no violation.
        let refused = self.unexplained_rejections(least_value);
        self.anomalies.rejections.clear();
        (
            Audit {
                refused,
                ..self.finish(Retention::Kept)
            },
            pending,
        )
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
    use crate::audit::{AuditStatus, Cause};
    use crate::model::{KeySpace, Kind, Operation, Table};

    fn ledger(keys: u32, initial: i64, largest_change: Option<i64>) -> Ledger {
        Ledger::new(KeySpace::of_one_table(keys, initial, largest_change))
    }

    fn judged(
        initial: i64,
        acknowledged: &[Operation],
        unknown: &[Operation],
        data: &[(i64, i64)],
    ) -> Audit {
        let ledger = ledger(data.len().max(1) as u32, initial, None);
        acknowledged
            .iter()
            .for_each(|operation| ledger.acknowledge(operation, &[]));
        unknown
            .iter()
            .for_each(|operation| ledger.record_unknown(operation, &[]));
        let mut auditor = Auditor::new(&ledger, false, None);
        (0..)
            .zip(data)
            .for_each(|(key, &(value, version))| auditor.see(key, Record { value, version }));
        auditor.finish(Retention::Kept)
    }

    #[test]
    fn two_buyers_of_ten_must_leave_eight() {
        let buyers = [
            Operation::new(Kind::Debit, 1, &[0]),
            Operation::new(Kind::Debit, 1, &[0]),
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
                Operation::new(Kind::Debit, 80, &[0]),
                Operation::new(Kind::Debit, 30, &[0]),
            ],
            &[],
            &[(70, 1)],
        );
        assert_eq!((audit.status, audit.oversold), (AuditStatus::Violated, 10));
    }

    #[test]
    fn an_unknown_write_may_have_happened_once_or_not_at_all() {
        let add = [Operation::new(Kind::Increment, 5, &[0])];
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
        let transfer = [Operation::new(Kind::Transfer, 3, &[0, 1])];
        assert_eq!(
            judged(10, &[], &transfer, &[(7, 1), (13, 1)]).status,
            AuditStatus::Valid
        );
        let torn = judged(10, &[], &transfer, &[(7, 1), (10, 0)]);
        assert_eq!((torn.status, torn.total_drift), (AuditStatus::Violated, 3));
    }

    #[test]
    fn two_torn_transfers_do_not_excuse_each_other() {
        let ledger = ledger(2, 10, None);
        [[0, 1], [1, 0]]
            .iter()
            .for_each(|keys| ledger.record_torn(&Operation::new(Kind::Transfer, 3, keys), &[]));
        let mut auditor = Auditor::new(&ledger, false, None);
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
        let debit = [Operation::new(Kind::Debit, 3, &[0, 1])];
        assert_eq!(judged(10, &[], &debit, &[(7, 1), (7, 1)]).cause, None);
        let torn = judged(10, &[], &debit, &[(7, 1), (10, 0)]);
        assert_eq!(
            (torn.status, torn.torn, torn.cause),
            (AuditStatus::Violated, 1, Some(Cause::Strategy))
        );
    }

    #[test]
    fn a_read_that_misses_an_acknowledged_write_is_a_violation() {
        for (version, status) in [(1, AuditStatus::Valid), (0, AuditStatus::Violated)] {
            let ledger = ledger(1, 0, None);
            let read = Operation::new(Kind::Read, 0, &[0]);
            let mut least = Default::default();
            ledger.acknowledge(&Operation::new(Kind::Increment, 1, &[0]), &[]);
            ledger.begin_read(&read, &mut least);
            ledger.check_read(
                &read,
                &[Record {
                    value: version,
                    version,
                }],
                &least,
            );
            let mut auditor = Auditor::new(&ledger, false, None);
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
        let add = [Operation::new(Kind::Increment, 1, &[0])];
        let mut audit = judged(0, &add, &[], &[(1, 1)]);
        audit.add(&judged(0, &add, &[], &[]));
        assert!(audit.blames_store());
        audit.add(&judged(0, &add, &[], &[(0, 0)]));
        assert_eq!(audit.cause, Some(Cause::Strategy));
    }

    #[test]
    fn a_rejection_is_wrong_if_enough_was_left_at_the_end() {
        for (amount, unknown, wrong) in [(4, false, 1), (5, false, 0), (4, true, 0)] {
            let ledger = ledger(1, 10, Some(-6));
            ledger.record_rejection(&Operation::new(Kind::Debit, amount, &[0]));
            ledger.acknowledge(&Operation::new(Kind::Debit, 6, &[0]), &[]);
            if unknown {
                ledger.record_unknown(&Operation::new(Kind::Debit, 1, &[0]), &[]);
            }
            let mut auditor = Auditor::new(&ledger, false, None);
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
    fn an_unknown_write_may_land_in_a_later_trial_but_only_once() {
        let debit = Operation::new(Kind::Debit, 1, &[0]);
        let mut pending = PendingWrites::default();
        let statuses =
            [(true, 9, 9), (false, 9, 8), (false, 8, 7)].map(|(is_unknown, before, after)| {
                let ledger = ledger(1, 0, Some(-1));
                if is_unknown {
                    ledger.record_unknown(&debit, &[]);
                }
                let mut auditor = Auditor::new(&ledger, false, None);
                auditor.allow_for(&pending);
                let mut audit;
                (audit, pending) = auditor.judge_service([&[Some(before)], &[Some(after)]], 1);
                audit.allow_for_store_restart();
                assert!(!audit.blames_store(), "a restart adds no write");
                audit.status
            });
        assert_eq!(
            statuses,
            [
                AuditStatus::Valid,
                AuditStatus::Valid,
                AuditStatus::Violated
            ]
        );
    }

    #[test]
    fn a_service_is_judged_by_the_difference_of_its_values() {
        for (after, status, lost, oversold) in [
            (Some(4), AuditStatus::Valid, 0, 0),
            (Some(1), AuditStatus::Valid, 0, 0),
            (Some(7), AuditStatus::Violated, 1, 0),
            (Some(-2), AuditStatus::Violated, 0, 2),
        ] {
            let ledger = ledger(1, 0, Some(-3));
            let debit = Operation::new(Kind::Debit, 3, &[0]);
            (0..2).for_each(|_| ledger.acknowledge(&debit, &[]));
            ledger.record_unknown(&debit, &[]);
            let (audit, _) =
                Auditor::new(&ledger, false, None).judge_service([&[Some(10)], &[after]], 3);
            assert_eq!(
                (audit.status, audit.lost_updates, audit.oversold),
                (status, lost, oversold)
            );
        }
    }

    #[test]
    fn each_table_is_judged_from_its_own_start_and_two_errors_do_not_cancel() {
        let table = |name: &str, keys, initial| Table {
            name: name.into(),
            keys,
            initial,
            ..Table::default()
        };
        for (values, verdicts) in [
            ([7, 97], [AuditStatus::Valid; 2]),
            ([7, 100], [AuditStatus::Valid, AuditStatus::Violated]),
            ([6, 98], [AuditStatus::Violated; 2]),
        ] {
            let ledger = Ledger::new(KeySpace(vec![table("a", 0..1, 10), table("b", 1..2, 100)]));
            ledger.acknowledge(&Operation::new(Kind::Debit, 3, &[0, 1]), &[]);
            let mut auditor = Auditor::new(&ledger, false, None);
            (0..)
                .zip(values)
                .for_each(|(key, value)| auditor.see(key, Record { value, version: 1 }));
            let audit = auditor.finish(Retention::Kept);
            assert_eq!(["a", "b"].map(|name| audit.tables[name].status), verdicts);
            assert_eq!(
                audit.total_drift,
                values[0].abs_diff(7) + values[1].abs_diff(97)
            );
        }
    }

    #[test]
    fn a_missing_record_has_lost_its_writes() {
        let audit = judged(0, &[Operation::new(Kind::Increment, 1, &[0])], &[], &[]);
        assert_eq!(
            (audit.status, audit.lost_updates),
            (AuditStatus::Violated, 1)
        );
    }
}
