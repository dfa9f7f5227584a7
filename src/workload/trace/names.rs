//! The texts of a trace's keys.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::model::Key;

/// Texts by number, with no allocation for each.
#[derive(Debug, Default, PartialEq)]
pub struct Texts {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Texts {
    pub fn count(&self) -> usize {
        self.ends.len()
    }

    pub fn get(&self, number: Key) -> &[u8] {
        let start = number
            .checked_sub(1)
            .map_or(0, |previous| self.ends[previous as usize]);
        &self.bytes[start..self.ends[number as usize]]
    }

    pub fn push(&mut self, text: &[u8]) -> Key {
        self.bytes.extend(text);
        self.ends.push(self.bytes.len());
        self.ends.len() as Key - 1
    }
}

/// Numbers texts in order of appearance, keeping each once.
#[derive(Default)]
pub struct Names {
    pub texts: Texts,
    /// Each with 32 bits of its hash, so that growing the table reads no text.
    numbers: HashTable<(Key, u32)>,
    hasher: DefaultHashBuilder,
}

impl Names {
    pub fn number(&mut self, text: &[u8]) -> Key {
        let hash = self.hasher.hash_one(text) as u32;
        let widened = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let found = self.numbers.find(widened(hash), |&(number, known)| {
            known == hash && self.texts.get(number) == text
        });
        found.map(|(number, _)| *number).unwrap_or_else(|| {
            let number = self.texts.push(text);
            self.numbers
                .insert_unique(widened(hash), (number, hash), |(_, hash)| widened(*hash));
            number
        })
    }
}
