//! An operation, and the business rule that it applies to the records it read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use smallvec::SmallVec;

use super::Nanos;

/// Keys are numbered from 0, table by table, and the most drawn of each table first.
pub type Key = u32;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Adds `amount` to each key.
    #[default]
    Increment,
    /// Takes `amount` from each key, or is rejected if one has too little.
    Debit,
    /// Moves `amount` from its first key to its second.
    Transfer,
    /// Reads one consistent view of its keys.
    Read,
    /// At each tick all clients try the lock once, and one runs the job.
    Job,
}

impl Kind {
    pub fn takes_away(self) -> bool {
        matches!(self, Self::Debit | Self::Transfer)
    }

    /// What it adds to the key that it drew at `place`.
    pub fn change(self, amount: i64, place: usize) -> i64 {
        match self {
            Self::Read | Self::Job => 0,
            Self::Debit => -amount,
            Self::Transfer if place == 0 => -amount,
            Self::Increment | Self::Transfer => amount,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Record {
    pub value: i64,
    pub version: i64,
}

/// Whether a store still has what was loaded into it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retention {
    Kept,
    /// It dropped the records, though later writes may have made some anew.
    Dropped,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HolderFault {
    PauseBeforeCommit(Nanos),
    PauseBeforeRelease(Nanos),
    Crash { silent: bool },
    Disconnect,
}

/// What an operation does to one of its keys.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Item {
    pub key: Key,
    /// How many of the operation's keys were drawn before it.
    pub place: u32,
    /// The amount as the workload gives it. For a job, the number of its tick, from 1.
    pub amount: i64,
    pub change: i64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Operation {
    /// The operation's number, which is unique within a trial over all threads and processes.
    pub number: u64,
    /// Which of the workload's operation tables it came from.
    pub class: usize,
    /// Of several steps: a read if all are, else a debit if any takes away, else an increment.
    pub kind: Kind,
    /// Its keys: distinct, and in the order in which they are to be locked.
    pub keys: Vec<Key>,
    /// One for each key, ascending.
    pub items: SmallVec<[Item; 2]>,
    /// A read that takes no lock, whatever the strategy.
    pub is_plain_read: bool,
    /// Work that is done once, before anything is taken.
    pub before: Nanos,
    pub work: Nanos,
    pub hot: bool,
    pub fault: Option<HolderFault>,
    /// The place of the trace's entry that it replays.
    pub trace_entry: Option<u32>,
}

impl Operation {
    /// An operation of one step, which drew `keys` in that order.
    pub fn new(kind: Kind, amount: i64, keys: &[Key]) -> Self {
        let item = |(place, &key): (usize, &Key)| Item {
            key,
            place: place as u32,
            amount,
            change: kind.change(amount, place),
        };
        let mut items: SmallVec<[Item; 2]> = keys.iter().enumerate().map(item).collect();
        items.sort_unstable_by_key(|item| item.key);
        Self {
            kind,
            keys: keys.into(),
            items,
            ..Self::default()
        }
    }

    fn item(&self, key: Key) -> Option<Item> {
        let place = self.items.binary_search_by_key(&key, |item| item.key);
        place.ok().map(|place| self.items[place])
    }

    /// The number of a job's tick.
    pub fn tick(&self) -> i64 {
        self.items[0].amount
    }

    pub fn items_as_drawn(&self) -> SmallVec<[Item; 2]> {
        let mut items = self.items.clone();
        items.sort_unstable_by_key(|item| item.place);
        items
    }

    /// The keys that must have enough, each with how much that is.
    pub fn needs(&self) -> impl Iterator<Item = (Key, i64)> + Clone {
        let taken_from = self.items.iter().filter(|item| item.change < 0);
        taken_from.map(|item| (item.key, -item.change))
    }
    /// What this operation adds to `key`, whose value is `before`.
    pub fn change(&self, key: Key, before: i64) -> i64 {
        match self.kind {
            Kind::Job => self.tick() - before,
            _ => self.item(key).map_or(0, |item| item.change),
        }
    }

    /// Whether `records` show that this job's tick, or a later one, has been run.
    pub fn already_ran(&self, records: &[Record]) -> bool {
        self.kind == Kind::Job && records.iter().any(|record| record.value >= self.tick())
    }

    /// Fills `writes` with the next state of `records`; false if a key has too little.
    pub fn apply(&self, records: &[Record], writes: &mut Vec<Record>) -> bool {
        writes.clear();
        writes.extend(self.keys.iter().zip(records).map(|(&key, record)| Record {
            value: record.value + self.change(key, record.value),
            version: record.version + 1,
        }));
        writes.iter().all(|write| write.value >= 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn applied(kind: Kind, amount: i64, values: &[i64]) -> Option<Vec<i64>> {
        let keys: Vec<_> = (0..values.len() as Key).collect();
        let drawn: Vec<_> = keys.iter().rev().copied().collect();
        let operation = Operation {
            keys,
            ..Operation::new(kind, amount, &drawn)
        };
        let records: Vec<_> = values
            .iter()
            .map(|&value| Record { value, version: 7 })
            .collect();
        let mut writes = Vec::new();
        let granted = operation.apply(&records, &mut writes);
        assert!(writes.iter().all(|write| write.version == 8));
        granted.then(|| writes.iter().map(|write| write.value).collect())
    }

    #[test]
    fn a_debit_needs_enough_in_every_key() {
        assert_eq!(applied(Kind::Debit, 80, &[100, 80]), Some(vec![20, 0]));
        assert_eq!(applied(Kind::Debit, 30, &[100, 20]), None);
    }

    #[test]
    fn a_transfer_takes_from_the_key_drawn_first_whatever_the_lock_order() {
        assert_eq!(applied(Kind::Transfer, 5, &[0, 10]), Some(vec![5, 5]));
        assert_eq!(applied(Kind::Transfer, 5, &[10, 4]), None);
    }

    #[test]
    fn a_job_writes_its_tick() {
        assert_eq!(applied(Kind::Job, 9, &[4]), Some(vec![9]));
    }
}
