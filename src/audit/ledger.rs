//! What the clients of one trial were told, per key. All of a process's threads share it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, Ordering::Relaxed};

use indexmap::IndexMap;
use prefetch_index::prefetch_index;
use serde::{Deserialize, Serialize};

use super::evidence::{EvidenceCollector, Holder};
use super::pairs::PairCounts;
use super::reads::{Access, RecentAccesses};
use super::rules::RuleLedger;
use super::verdict::{Audit, Coverage};
use crate::model::{Key, KeySpace, Kind, Locked, Operation, Record};

/// Readers count in the low bits of `Entry::inside`, and writers above them.
const WRITER: u32 = 1 << 18;

/// Only the first so many kinds of doubtful rejection are kept. Those are the likeliest to be wrong.
const MOST_REJECTIONS: usize = 100_000;

/// One key's counters lie together, so that an operation misses the cache once.
#[derive(Default)]
pub(super) struct Entry {
    pub writes: AtomicU64,
    pub change: AtomicI64,
    wanted_by: AtomicU32,
    inside: AtomicU32,
}

/// Writes that may or may not have happened.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, derive_more::AddAssign)]
pub(super) struct UnknownWrites {
    pub writes: u64,
    pub added: i64,
    pub taken: i64,
}

impl UnknownWrites {
    fn of(change: i64) -> Self {
        Self {
            writes: 1,
            added: change.max(0),
            taken: (-change).max(0),
        }
    }
}

/// The parts of a ledger that few operations touch, and that can therefore share one lock.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Anomalies {
    pub unknown_writes: BTreeMap<Key, UnknownWrites>,
    /// About the sum of each table, which a transfer leaves alone whether it happened or not.
    pub unknown_totals: BTreeMap<usize, UnknownWrites>,
    /// Operations of which the store confirmed a part, and never got the rest.
    pub torn: u64,
    /// The keys of each operation on several whose outcome is unknown.
    pub unknown_key_sets: Vec<Vec<Key>>,
    /// The numbers of the reads that saw a state which could not have been current.
    pub impossible_reads: BTreeSet<u64>,
    /// How often each tick of a job was run.
    pub runs: BTreeMap<i64, u32>,
    /// The rejections that are not explained yet, by what they needed of their keys.
    #[serde(with = "indexmap::map::serde_seq")]
    pub rejections: IndexMap<Vec<(Key, i64)>, u64>,
}

/// What had been acknowledged when a read began.
#[derive(Default)]
pub struct ReadStart {
    versions: Vec<u64>,
    by_pair: Vec<i64>,
}

/// The writes of unknown outcome that a service's data does not show yet, and that may still land.
#[derive(Default)]
pub struct PendingWrites(pub(super) BTreeMap<Key, UnknownWrites>);

/// One process's ledger, for the process that audits.
#[derive(Serialize, Deserialize)]
pub struct LedgerSummary {
    /// Each key that was written, with its writes and their sum.
    written: Vec<(Key, u64, i64)>,
    first_writes: Vec<Holder>,
    has_checked_reads: bool,
    keyless_writes: u64,
    rules: RuleLedger,
    anomalies: Anomalies,
}

pub struct Ledger {
    pub(super) entries: Vec<Entry>,
    pub(super) anomalies: Mutex<Anomalies>,
    pub(super) overlaps: AtomicU64,
    pub evidence: EvidenceCollector,
    /// Recent reads and writes, kept only if some read takes several keys.
    recent: Option<RecentAccesses>,
    pairs: Option<PairCounts>,
    has_checked_reads: AtomicBool,
    /// The commits of scripts that have no keys.
    keyless_writes: AtomicU64,
    rules: Mutex<RuleLedger>,
    /// Whether the keys begin with the tables' `initial` values. A service has its own.
    pub knows_values: bool,
    pub(super) tables: KeySpace,
}

impl Ledger {
    pub fn new(tables: KeySpace) -> Self {
        let keys = tables.key_count();
        Self {
            entries: (0..keys).map(|_| Entry::default()).collect(),
            anomalies: Mutex::default(),
            overlaps: AtomicU64::new(0),
            evidence: EvidenceCollector::new(keys),
            recent: None,
            pairs: None,
            has_checked_reads: AtomicBool::new(false),
            keyless_writes: AtomicU64::new(0),
            rules: Mutex::default(),
            knows_values: true,
            tables,
        }
    }

    /// Makes the ledger also look for reads that saw part of a write.
    pub fn with_torn_read_check(self) -> Self {
        Self {
            recent: Some(RecentAccesses::new(self.entries.len() as u32)),
            ..self
        }
    }

    /// The same for a strategy whose writers do not learn the versions. It needs to see every write.
    pub fn count_pairs(&mut self) {
        self.pairs = self
            .recent
            .is_some()
            .then(|| PairCounts::new(self.tables.clone()));
    }

    /// Keeps a rejection for the audit, unless the keys may have had too little.
    pub fn record_rejection(&self, operation: &Operation) {
        let has_enough = |(key, need): (Key, i64)| {
            let table = self.tables.table_of(key);
            table.only_drains()
                && table.initial + self.entries[key as usize].change.load(Relaxed) >= need
        };
        if !self.knows_values || operation.needs().all(has_enough) {
            let rejections = &mut self.anomalies().rejections;
            let needs: Vec<_> = operation.needs().collect();
            if rejections.len() < MOST_REJECTIONS || rejections.contains_key(&needs) {
                *rejections.entry(needs).or_default() += 1;
            }
        }
    }

    pub fn begin_read(&self, operation: &Operation, start: &mut ReadStart) {
        let versions = self
            .entries_of(operation)
            .map(|entry| entry.writes.load(Relaxed));
        start.versions.clear();
        start.versions.extend(versions);
        if let Some(pairs) = &self.pairs {
            pairs.begin_read(operation, &mut start.by_pair);
        }
    }

    /// A read must have every write that was acknowledged before it began, and no part of another.
    pub fn check_read(&self, operation: &Operation, records: &[Record], start: &ReadStart) {
        let is_stale =
            |(record, least): (&Record, &u64)| record.version < *least as i64 || record.value < 0;
        let is_torn = |pairs: &PairCounts| pairs.is_torn(operation, records, &start.by_pair);
        if records.iter().zip(&start.versions).any(is_stale)
            || self.pairs.as_ref().is_some_and(is_torn)
        {
            self.anomalies().impossible_reads.insert(operation.number);
        }
        self.note_access(Access::Read, operation, records);
        // Only reading it keeps its cache line shared.
        if !self.has_checked_reads.load(Relaxed) {
            self.has_checked_reads.store(true, Relaxed);
        }
    }

    pub fn check_reads(&self) -> Audit {
        let mut audit = Audit {
            impossible_reads: self.anomalies().impossible_reads.len() as u64,
            ..Audit::default()
        };
        audit.conclude(
            self.has_checked_reads
                .load(Relaxed)
                .then_some(Coverage::Reads),
            Vec::new(),
        );
        audit
    }

    pub fn note_sent(&self, operation: &Operation) {
        self.count_pairs_of(operation, 1, 0);
    }

    /// The write that was sent is known not to have happened.
    pub fn note_unwritten(&self, operation: &Operation) {
        self.count_pairs_of(operation, -1, 0);
    }

    #[inline]
    fn count_pairs_of(&self, operation: &Operation, sent: i64, acknowledged: i64) {
        if let Some(pairs) = &self.pairs {
            pairs.count(operation, sent, acknowledged);
        }
    }

    #[inline]
    fn note_access(&self, access: Access, operation: &Operation, records: &[Record]) {
        if let Some(recent) = self.recent.as_ref().filter(|_| records.len() > 1) {
            for read in recent.note(access, operation, records) {
                self.anomalies().impossible_reads.insert(read);
            }
        }
    }

    fn entries_of(&self, operation: &Operation) -> impl Iterator<Item = &Entry> {
        operation
            .keys
            .iter()
            .map(|&key| &self.entries[key as usize])
    }

    /// Starts to bring the operation's entries into the cache.
    pub fn prefetch(&self, operation: &Operation) {
        for &key in &operation.keys {
            prefetch_index(&self.entries, key as usize);
        }
    }

    /// Notes that the operation is after its keys; true if another was after one already.
    pub fn begin(&self, operation: &Operation) -> bool {
        self.entries_of(operation).fold(false, |met, entry| {
            (entry.wanted_by.fetch_add(1, Relaxed) > 0) | met
        })
    }

    pub fn end(&self, operation: &Operation) {
        for entry in self.entries_of(operation) {
            entry.wanted_by.fetch_sub(1, Relaxed);
        }
    }

    /// Notes that the operation believes it holds its keys, and counts it if another does too.
    pub fn enter(&self, operation: &Operation) {
        let (weight, tolerated) = if operation.kind == Kind::Read {
            (1, WRITER - 1)
        } else {
            (WRITER, 0)
        };
        if self.entries_of(operation).fold(false, |met, entry| {
            (entry.inside.fetch_add(weight, Relaxed) > tolerated) | met
        }) {
            self.overlaps.fetch_add(1, Relaxed);
        }
    }

    pub fn leave(&self, operation: &Operation) {
        for entry in self.entries_of(operation) {
            entry.inside.fetch_sub(
                if operation.kind == Kind::Read {
                    1
                } else {
                    WRITER
                },
                Relaxed,
            );
        }
    }

    /// The store confirmed the write. `records` are what the operation had read, if anything.
    pub fn acknowledge(&self, operation: &Operation, records: &[Record]) {
        for (key, change) in changes(operation, records) {
            let entry = &self.entries[key as usize];
            entry.writes.fetch_add(1, Relaxed);
            entry.change.fetch_add(change, Relaxed);
        }
        if operation.keys.is_empty() {
            self.keyless_writes.fetch_add(1, Relaxed);
        }
        self.note_access(Access::Write, operation, records);
        self.count_pairs_of(operation, 0, 1);
        if operation.kind == Kind::Job {
            *self.anomalies().runs.entry(operation.tick()).or_default() += 1;
        }
    }

    /// The write may or may not have happened.
    pub fn record_unknown(&self, operation: &Operation, records: &[Record]) {
        self.allow_for(operation, records);
        if operation.keys.len() > 1 {
            self.anomalies()
                .unknown_key_sets
                .push(operation.keys.clone());
        }
    }

    fn allow_for(&self, operation: &Operation, records: &[Record]) {
        let mut anomalies = self.anomalies();
        let mut sums = BTreeMap::<usize, i64>::new();
        for (key, change) in changes(operation, records) {
            *anomalies.unknown_writes.entry(key).or_default() += UnknownWrites::of(change);
            *sums.entry(self.tables.place_of(key)).or_default() += change;
        }
        for (table, sum) in sums {
            *anomalies.unknown_totals.entry(table).or_default() += UnknownWrites::of(sum);
        }
    }

    /// Only part of the write happened. The sum cannot prove that, as two such parts may cancel.
    pub fn record_torn(&self, operation: &Operation, records: &[Record]) {
        self.allow_for(operation, records);
        self.anomalies().torn += 1;
    }

    pub fn acknowledged_writes(&self) -> u64 {
        let each = self.entries.iter().map(|entry| entry.writes.load(Relaxed));
        each.sum::<u64>() + self.keyless_writes.load(Relaxed)
    }

    pub fn tables(&self) -> &KeySpace {
        &self.tables
    }

    pub fn rules(&self) -> std::sync::MutexGuard<'_, RuleLedger> {
        self.rules.locked()
    }

    pub fn summary(&self) -> LedgerSummary {
        let all = (0..)
            .zip(&self.entries)
            .map(|(key, entry)| (key, entry.writes.load(Relaxed), entry.change.load(Relaxed)));
        LedgerSummary {
            written: all.filter(|(_, writes, _)| *writes > 0).collect(),
            first_writes: self.evidence.first_writes(),
            has_checked_reads: self.has_checked_reads.load(Relaxed),
            keyless_writes: self.keyless_writes.load(Relaxed),
            rules: self.rules().clone(),
            anomalies: self.anomalies().clone(),
        }
    }

    /// `other` is of the same workload.
    pub fn merge(&self, other: LedgerSummary) {
        self.evidence.merge(other.first_writes);
        self.keyless_writes.fetch_add(other.keyless_writes, Relaxed);
        self.rules().merge(other.rules);
        self.has_checked_reads
            .fetch_or(other.has_checked_reads, Relaxed);
        for (key, writes, change) in other.written {
            let entry = &self.entries[key as usize];
            entry.writes.fetch_add(writes, Relaxed);
            entry.change.fetch_add(change, Relaxed);
        }
        let mut anomalies = self.anomalies();
        other
            .anomalies
            .unknown_writes
            .into_iter()
            .for_each(|(key, unknown)| {
                *anomalies.unknown_writes.entry(key).or_default() += unknown
            });
        other
            .anomalies
            .runs
            .into_iter()
            .for_each(|(tick, runs)| *anomalies.runs.entry(tick).or_default() += runs);
        for (table, unknown) in other.anomalies.unknown_totals {
            *anomalies.unknown_totals.entry(table).or_default() += unknown;
        }
        anomalies.torn += other.anomalies.torn;
        for (needs, count) in other.anomalies.rejections {
            *anomalies.rejections.entry(needs).or_default() += count;
        }
        anomalies
            .unknown_key_sets
            .extend(other.anomalies.unknown_key_sets);
        anomalies
            .impossible_reads
            .extend(other.anomalies.impossible_reads);
    }

    pub(super) fn anomalies(&self) -> std::sync::MutexGuard<'_, Anomalies> {
        self.anomalies.locked()
    }
}

fn changes(operation: &Operation, records: &[Record]) -> impl Iterator<Item = (Key, i64)> {
    let before = |index: usize| records.get(index).map_or(0, |record| record.value);
    operation
        .keys
        .iter()
        .enumerate()
        .map(move |(index, &key)| (key, operation.change(key, before(index))))
}
