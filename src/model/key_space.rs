//! A workload's tables, as consecutive ranges of one set of keys.
//!
//! So every lock, store and scheme serves several tables as it serves one, and ascending keys are
//! one global order of locking.

use std::ops::Range;

use super::Key;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct KeyTable {
    /// Empty for the one table of `[keys]`.
    pub name: String,
    pub keys: Range<Key>,
    /// How many of its first keys are hot.
    pub hot: u32,
    pub initial: i64,
    /// The largest change that one write makes, if all its writes go the same way.
    pub largest_change: Option<i64>,
}

impl KeyTable {
    /// "100 rows", or for a named table "100 rows of wallets, from id 5".
    pub fn extent(&self, noun: &str) -> String {
        match self.name.as_str() {
            "" => format!("{} {noun}", self.keys.len()),
            name => format!(
                "{} {noun} of {name}, from id {}",
                self.keys.len(),
                self.keys.start
            ),
        }
    }

    /// Whether no value can ever rise.
    pub fn only_drains(&self) -> bool {
        self.largest_change.is_some_and(|change| change < 0)
    }
}

#[derive(Debug, Clone, PartialEq, derive_more::Deref)]
pub struct KeySpace(pub Vec<KeyTable>);

impl KeySpace {
    #[cfg(test)]
    pub fn of_one_table(count: u32, initial: i64, largest_change: Option<i64>) -> Self {
        Self(vec![KeyTable {
            keys: 0..count,
            initial,
            largest_change,
            ..KeyTable::default()
        }])
    }

    pub fn key_count(&self) -> u32 {
        self.last().map_or(0, |table| table.keys.end)
    }

    pub fn place_of(&self, key: Key) -> usize {
        self.partition_point(|table| table.keys.end <= key)
            .min(self.len() - 1)
    }

    pub fn table_of(&self, key: Key) -> &KeyTable {
        &self[self.place_of(key)]
    }

    /// The key's number within its own table.
    pub fn local(&self, key: Key) -> Key {
        key - self.table_of(key).keys.start
    }
}
