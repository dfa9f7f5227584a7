//! Catches torn reads where a writer never learns its keys' versions, as under `split`, `batch`
//! and `atomic`.
//!
//! A write of two keys raises both versions. So in any state that existed, `a` is ahead of `b` by at
//! most the writes of `a` alone that had been sent, less those of `b` alone that had been
//! acknowledged. That needs every write, so it holds only in a run of one process.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};

use smallvec::SmallVec;

use crate::model::{Key, KeySpace, Locked, Operation, Record};

/// Only so many of each table's first keys are watched.
const WATCHED_KEYS: usize = 16;

#[derive(Clone, Copy, Default)]
struct Writes {
    /// Without those that are known to have written nothing.
    sent: i64,
    acknowledged: i64,
}

/// The writes that took both keys. A key paired with itself has all of its own.
type ByPair = HashMap<(Key, Key), Writes>;

pub(super) struct PairCounts {
    tables: KeySpace,
    counts: Mutex<ByPair>,
}

fn without(counts: &ByPair, key: Key, other: Key, count: fn(&Writes) -> i64) -> i64 {
    let of = |pair| counts.get(&pair).map_or(0, count);
    of((key, key)) - of((key, other))
}

impl PairCounts {
    pub fn new(tables: KeySpace) -> Self {
        Self {
            tables,
            counts: Mutex::default(),
        }
    }

    fn counts(&self) -> MutexGuard<'_, ByPair> {
        self.counts.locked()
    }

    /// Every ordered pair of the operation's watched keys, by their places in it.
    fn pairs(&self, operation: &Operation) -> impl Iterator<Item = (usize, usize)> + use<> {
        let is_watched =
            |place: &usize| (self.tables.local(operation.keys[*place]) as usize) < WATCHED_KEYS;
        let places: SmallVec<[usize; 4]> = (0..operation.keys.len()).filter(is_watched).collect();
        let count = places.len();
        (0..count * count).map(move |pair| (places[pair / count], places[pair % count]))
    }

    pub fn count(&self, operation: &Operation, sent: i64, acknowledged: i64) {
        let mut counts = self.counts();
        for (a, b) in self.pairs(operation) {
            let writes = counts
                .entry((operation.keys[a], operation.keys[b]))
                .or_default();
            writes.sent += sent;
            writes.acknowledged += acknowledged;
        }
    }

    /// Fills `acknowledged` with what a read that begins now must have, for [`Self::is_torn`].
    pub fn begin_read(&self, read: &Operation, acknowledged: &mut Vec<i64>) {
        let counts = self.counts();
        let of_second_alone = |(a, b): (usize, usize)| {
            without(&counts, read.keys[b], read.keys[a], |writes| {
                writes.acknowledged
            })
        };
        acknowledged.clear();
        acknowledged.extend(self.pairs(read).map(of_second_alone));
    }

    pub fn is_torn(&self, read: &Operation, records: &[Record], acknowledged: &[i64]) -> bool {
        let counts = self.counts();
        self.pairs(read)
            .zip(acknowledged)
            .any(|((a, b), acknowledged)| {
                let sent = without(&counts, read.keys[a], read.keys[b], |writes| writes.sent);
                records[a].version - records[b].version > sent - acknowledged
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Kind;

    #[test]
    fn a_read_may_have_a_write_under_way_whole_or_not_at_all() {
        let pairs = PairCounts::new(KeySpace::of_one_table(3, 0, None));
        let [both, alone] =
            [&[0, 1][..], &[1]].map(|keys| Operation::new(Kind::Increment, 1, keys));
        pairs.count(&alone, 1, 1);
        pairs.count(&both, 1, 0);
        let mut acknowledged = Vec::new();
        pairs.begin_read(&both, &mut acknowledged);
        let is_torn = |versions: [i64; 2]| {
            let records = versions.map(|version| Record { value: 0, version });
            pairs.is_torn(&both, &records, &acknowledged)
        };
        assert_eq!(
            [[0, 1], [1, 2], [1, 1], [0, 2]].map(is_torn),
            [false, false, true, true]
        );
    }
}
