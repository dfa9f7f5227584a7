//! Catches reads of a state that never existed: one that has some rows of a write and not the rest.
//!
//! Each key keeps its latest few reads and writes of several keys, so memory is bounded. A torn
//! read may go unnoticed, but a sound one is never accused.

use std::collections::VecDeque;
use std::sync::Mutex;

use smallvec::SmallVec;

use crate::model::{Key, Locked, Operation, Record};

/// Keys share the slots by their remainder, so each of the hottest has its own.
const SLOTS: u32 = 1 << 9;
const KEPT_PER_SLOT: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Write,
}

/// The version of one key that an operation read, or wrote.
struct Sighting {
    operation: u64,
    key: Key,
    version: i64,
}

#[derive(Default)]
struct Slot {
    reads: VecDeque<Sighting>,
    writes: VecDeque<Sighting>,
}

pub(super) struct RecentAccesses(Vec<Mutex<Slot>>);

impl RecentAccesses {
    pub fn new(keys: u32) -> Self {
        Self((0..keys.min(SLOTS)).map(|_| Mutex::default()).collect())
    }

    /// Notes a read, or an acknowledged write, that began from `records`. Returns the number of
    /// each read that is now known to be torn; whichever of the two comes last finds it.
    pub fn note(
        &self,
        access: Access,
        operation: &Operation,
        records: &[Record],
    ) -> SmallVec<[u64; 2]> {
        // For each key that another operation shares: its number, and whether the read had the
        // write.
        let mut meetings: SmallVec<[(u64, bool); 32]> = SmallVec::new();
        for (&key, record) in operation.keys.iter().zip(records) {
            let slot = &mut *self.0[(key % SLOTS) as usize].locked();
            let (own, others, version) = match access {
                Access::Read => (&mut slot.reads, &slot.writes, record.version),
                Access::Write => (&mut slot.writes, &slot.reads, record.version + 1),
            };
            for other in others.iter().filter(|other| other.key == key) {
                let has_write = match access {
                    Access::Read => version >= other.version,
                    Access::Write => other.version >= version,
                };
                meetings.push((other.operation, has_write));
            }
            own.truncate(KEPT_PER_SLOT - 1);
            own.push_front(Sighting {
                operation: operation.number,
                key,
                version,
            });
        }
        meetings.sort_unstable();
        let disagreements = meetings
            .windows(2)
            .filter(|pair| pair[0].0 == pair[1].0 && pair[0].1 != pair[1].1);
        disagreements
            .map(|pair| {
                if access == Access::Read {
                    operation.number
                } else {
                    pair[0].0
                }
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_has_all_of_a_write_or_none_whichever_is_noted_first() {
        let operation = |number| Operation {
            number,
            keys: vec![0, 1],
            ..Operation::default()
        };
        let records = |versions: [i64; 2]| versions.map(|version| Record { value: 0, version });
        for (seen, is_torn) in [
            ([4, 7], false),
            ([5, 8], false),
            ([9, 8], false),
            ([5, 7], true),
            ([4, 8], true),
        ] {
            let mut accesses = [(Access::Write, 1, [4, 7]), (Access::Read, 2, seen)];
            for _ in 0..2 {
                let recent = RecentAccesses::new(2);
                let note = |&(access, number, versions): &_| {
                    recent.note(access, &operation(number), &records(versions))
                };
                let torn: Vec<_> = accesses.iter().flat_map(note).collect();
                assert_eq!(torn, if is_torn { vec![2] } else { vec![] }, "{seen:?}");
                accesses.reverse();
            }
        }
    }
}
