//! What the clients of one trial were told, per key. All of a process's threads share it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::evidence::Witness;
use super::reads::{Access, RecentAccesses};
use crate::model::{Key, Kind, Operation, Record};

/// Readers count in the low bits of `Entry::inside`, and writers above them.
const WRITER: u32 = 1 << 18;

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
pub(super) struct Doubt {
    pub writes: u64,
    pub added: i64,
    pub taken: i64,
}

impl Doubt {
    fn of(change: i64) -> Self {
        Self { writes: 1, added: change.max(0), taken: (-change).max(0) }
    }
}

/// What few operations add to.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Rare {
    pub doubts: BTreeMap<Key, Doubt>,
    /// About the sum of all keys, which a transfer leaves alone whether it happened or not.
    pub total_doubt: Doubt,
    /// Operations of which the store confirmed a part, and never got the rest.
    pub torn: u64,
    /// The keys of each operation on several whose outcome is unknown.
    pub unknown_key_sets: Vec<Vec<Key>>,
    /// The numbers of the reads that saw a state which could not have been current.
    pub impossible_reads: BTreeSet<u64>,
    /// How often each tick of a job was run.
    pub runs: BTreeMap<i64, u32>,
}

/// One process's ledger, for the process that audits.
#[derive(Serialize, Deserialize)]
pub struct Extract {
    /// Each key that was written, with its writes and their sum.
    written: Vec<(Key, u64, i64)>,
    rare: Rare,
}

pub struct Ledger {
    pub(super) entries: Vec<Entry>,
    pub(super) rare: Mutex<Rare>,
    pub(super) overlaps: AtomicU64,
    pub witness: Witness,
    /// Only if some read takes several keys.
    recent: Option<RecentAccesses>,
}

impl Ledger {
    pub fn new(keys: u32) -> Self {
        Self {
            entries: (0..keys).map(|_| Entry::default()).collect(),
            rare: Mutex::default(),
            overlaps: AtomicU64::new(0),
            witness: Witness::new(keys),
            recent: None,
        }
    }

    /// Has it also look for reads that saw part of a write.
    pub fn with_torn_read_check(self) -> Self {
        Self { recent: Some(RecentAccesses::new(self.entries.len() as u32)), ..self }
    }

    /// Fills `versions` with the least that a read which begins now may see.
    pub fn note_least_versions(&self, operation: &Operation, versions: &mut Vec<u64>) {
        versions.clear();
        versions.extend(self.entries_of(operation).map(|entry| entry.writes.load(Relaxed)));
    }

    /// A read must have every write that was acknowledged before it began, and no part of another.
    pub fn check_read(&self, operation: &Operation, records: &[Record], least_versions: &[u64]) {
        if records.iter().zip(least_versions).any(|(record, least)| record.version < *least as i64 || record.value < 0)
        {
            self.rare().impossible_reads.insert(operation.number);
        }
        self.note_access(Access::Read, operation, records);
    }

    fn note_access(&self, access: Access, operation: &Operation, records: &[Record]) {
        if let Some(recent) = self.recent.as_ref().filter(|_| records.len() > 1) {
            for read in recent.note(access, operation, records) {
                self.rare().impossible_reads.insert(read);
            }
        }
    }

    fn entries_of(&self, operation: &Operation) -> impl Iterator<Item = &Entry> {
        operation.keys.iter().map(|&key| &self.entries[key as usize])
    }

    /// Notes that the operation is after its keys; true if another was after one already.
    pub fn begin(&self, operation: &Operation) -> bool {
        self.entries_of(operation).fold(false, |met, entry| (entry.wanted_by.fetch_add(1, Relaxed) > 0) | met)
    }

    pub fn end(&self, operation: &Operation) {
        for entry in self.entries_of(operation) {
            entry.wanted_by.fetch_sub(1, Relaxed);
        }
    }

    /// Notes that the operation believes it holds its keys, and counts it if another does too.
    pub fn step_in(&self, operation: &Operation) {
        let (weight, tolerated) = if operation.kind == Kind::Read { (1, WRITER - 1) } else { (WRITER, 0) };
        if self
            .entries_of(operation)
            .fold(false, |met, entry| (entry.inside.fetch_add(weight, Relaxed) > tolerated) | met)
        {
            self.overlaps.fetch_add(1, Relaxed);
        }
    }

    pub fn step_out(&self, operation: &Operation) {
        for entry in self.entries_of(operation) {
            entry.inside.fetch_sub(if operation.kind == Kind::Read { 1 } else { WRITER }, Relaxed);
        }
    }

    /// The store confirmed the write. `records` are what the operation had read, if anything.
    pub fn acknowledge(&self, operation: &Operation, records: &[Record]) {
        for (key, change) in changes(operation, records) {
            let entry = &self.entries[key as usize];
            entry.writes.fetch_add(1, Relaxed);
            entry.change.fetch_add(change, Relaxed);
        }
        self.note_access(Access::Write, operation, records);
        if operation.kind == Kind::Job {
            *self.rare().runs.entry(operation.amount).or_default() += 1;
        }
    }

    /// The write may or may not have happened.
    pub fn doubt(&self, operation: &Operation, records: &[Record]) {
        self.allow_for(operation, records);
        if operation.keys.len() > 1 {
            self.rare().unknown_key_sets.push(operation.keys.clone());
        }
    }

    fn allow_for(&self, operation: &Operation, records: &[Record]) {
        let mut rare = self.rare();
        for (key, change) in changes(operation, records) {
            *rare.doubts.entry(key).or_default() += Doubt::of(change);
        }
        rare.total_doubt += Doubt::of(changes(operation, records).map(|(_, change)| change).sum());
    }

    /// Only part of the write happened. The sum cannot prove that, as two such parts may cancel.
    pub fn tear(&self, operation: &Operation, records: &[Record]) {
        self.allow_for(operation, records);
        self.rare().torn += 1;
    }

    pub fn acknowledged_writes(&self) -> u64 {
        self.entries.iter().map(|entry| entry.writes.load(Relaxed)).sum()
    }

    pub fn extract(&self) -> Extract {
        let all =
            (0..).zip(&self.entries).map(|(key, entry)| (key, entry.writes.load(Relaxed), entry.change.load(Relaxed)));
        Extract { written: all.filter(|(_, writes, _)| *writes > 0).collect(), rare: self.rare().clone() }
    }

    /// `other` is of the same workload.
    pub fn absorb(&self, other: Extract) {
        for (key, writes, change) in other.written {
            let entry = &self.entries[key as usize];
            entry.writes.fetch_add(writes, Relaxed);
            entry.change.fetch_add(change, Relaxed);
        }
        let mut rare = self.rare();
        other.rare.doubts.into_iter().for_each(|(key, doubt)| *rare.doubts.entry(key).or_default() += doubt);
        other.rare.runs.into_iter().for_each(|(tick, runs)| *rare.runs.entry(tick).or_default() += runs);
        rare.total_doubt += other.rare.total_doubt;
        rare.torn += other.rare.torn;
        rare.unknown_key_sets.extend(other.rare.unknown_key_sets);
        rare.impossible_reads.extend(other.rare.impossible_reads);
    }

    pub(super) fn rare(&self) -> std::sync::MutexGuard<'_, Rare> {
        self.rare.lock().expect("no holder panics")
    }
}

fn changes(operation: &Operation, records: &[Record]) -> impl Iterator<Item = (Key, i64)> {
    let before = |index: usize| records.get(index).map_or(0, |record| record.value);
    operation.keys.iter().enumerate().map(move |(index, &key)| (key, operation.change(key, before(index))))
}
