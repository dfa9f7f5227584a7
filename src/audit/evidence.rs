//! Catches, in bounded memory, pairs of holders of which one wrote over the other.

use std::collections::BTreeMap;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use crate::model::{Key, Locked, Nanos};

/// The slots are few enough to stay in the cache. The hottest keys are the first, so each has its
/// own.
const SLOTS: u32 = 1 << 9;
pub(super) const MOST_KEPT: usize = 3;
/// Each process passes on its writes of key 0 from below this version, to be held against the others'.
const SHARED_VERSIONS: i64 = 64;

/// One acknowledged write. Times are counted from the start of the warm-up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub client: u32,
    pub version_read: i64,
    pub read_at_ns: Nanos,
    pub write_sent_at_ns: Nanos,
    pub acknowledged_at_ns: Nanos,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    pub key: Key,
    /// The two writes, in the order in which they were acknowledged.
    pub holders: [Holder; 2],
}

impl Evidence {
    /// Whether both were between their read and their write at once, which a lock must prevent.
    pub(super) fn is_concurrent(&self) -> bool {
        let [first, second] = self.holders;
        second.read_at_ns <= first.acknowledged_at_ns
    }
}

pub struct EvidenceCollector {
    /// The highest write of a recent key; keys share the slots.
    latest: Vec<Mutex<Option<(Key, Holder)>>>,
    found: Mutex<Vec<Evidence>>,
    first_writes: Mutex<BTreeMap<i64, Holder>>,
}

impl EvidenceCollector {
    pub(super) fn new(keys: u32) -> Self {
        Self {
            latest: (0..keys.min(SLOTS)).map(|_| Mutex::default()).collect(),
            found: Mutex::default(),
            first_writes: Mutex::default(),
        }
    }

    pub fn saw(&self, key: Key, holder: Holder) {
        if key == 0 && holder.version_read < SHARED_VERSIONS {
            self.first_writes
                .locked()
                .entry(holder.version_read)
                .or_insert(holder);
        }
        let mut slot = self.latest[(key % SLOTS) as usize].locked();
        if let Some((_, earlier)) = slot
            .filter(|(known, earlier)| *known == key && earlier.version_read >= holder.version_read)
        {
            // Replies may be read out of order, so a lower version proves nothing by itself.
            if earlier.version_read != holder.version_read
                && earlier.acknowledged_at_ns >= holder.write_sent_at_ns
            {
                return;
            }
            let mut found = self.found.locked();
            if found.len() < MOST_KEPT {
                found.push(Evidence {
                    key,
                    holders: [earlier, holder],
                });
            }
        }
        *slot = Some((key, holder));
    }

    pub(super) fn first_writes(&self) -> Vec<Holder> {
        self.first_writes.locked().values().copied().collect()
    }

    /// Takes the first writes of another process. One from the same version as ours is the best evidence.
    pub(super) fn merge(&self, theirs: Vec<Holder>) {
        let ours = self.first_writes.locked();
        let clash = |holder: Holder| Some([*ours.get(&holder.version_read)?, holder]);
        if let Some(mut holders) = theirs.into_iter().find_map(clash) {
            holders.sort_by_key(|holder| holder.acknowledged_at_ns);
            let mut found = self.found.locked();
            found.insert(0, Evidence { key: 0, holders });
            found.truncate(MOST_KEPT);
        }
    }

    pub(super) fn found(&self) -> Vec<Evidence> {
        self.found.locked().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(writes: &[(i64, Nanos, Nanos)]) -> usize {
        let evidence = EvidenceCollector::new(1);
        for &(version_read, write_sent_at_ns, acknowledged_at_ns) in writes {
            evidence.saw(
                0,
                Holder {
                    version_read,
                    write_sent_at_ns,
                    acknowledged_at_ns,
                    ..Holder::default()
                },
            );
        }
        evidence.found().len()
    }

    #[test]
    fn only_proof_is_kept_and_only_a_little_of_it() {
        assert_eq!(pairs(&[(4, 1, 2), (4, 1, 3)]), 1, "both wrote version 5");
        assert_eq!(
            pairs(&[(9, 1, 2), (4, 3, 4)]),
            1,
            "a stale write was sent after a newer one was stored"
        );
        assert_eq!(
            pairs(&[(5, 2, 3), (4, 1, 4), (6, 5, 6)]),
            0,
            "one reply was merely slow"
        );
        assert_eq!(pairs(&[(4, 1, 2); 100]), MOST_KEPT);
    }
}
