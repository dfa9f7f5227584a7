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
mod tests;
