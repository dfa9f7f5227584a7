//! Operations replayed from an export or a log: their keys, and perhaps their times and amounts.

mod attach;
mod names;
mod read;
mod replay;
mod rows;
mod spread;
#[cfg(test)]
mod spread_tests;
#[cfg(test)]
mod tests;
mod variables;
#[cfg(test)]
mod variables_tests;

use std::borrow::Cow;
use std::ops::Range;

use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};

pub(super) use self::attach::Traces;
use self::names::Texts;
pub(super) use self::replay::Replay;
use self::variables::Variable;
use super::Workload;
use crate::model::{Key, seconds};
use crate::script::Value;

/// An entry is one row of the file, or one group of rows. Each list but `keys` is empty if the
/// file has no column for it.
#[derive(Debug, Default, PartialEq)]
pub struct Trace {
    /// Each row's key, in order of time if there are times. The most frequent key is 0.
    keys: Vec<Key>,
    amounts: Vec<i32>,
    /// For each entry, where its rows end.
    row_ends: Vec<u32>,
    /// For each entry, the number of operations up to its last.
    operation_ends: Vec<u64>,
    /// Each entry's place among the workload's operations.
    classes: Vec<u8>,
    /// Each entry's microseconds after the first.
    micros: Vec<i64>,
    /// The microseconds after which it starts again.
    period: f64,
    /// The microseconds over which the operations of one time are spread; 0 for none.
    resolution: i64,
    /// Whether those are shuffled too, as the file has them key by key.
    shuffles: bool,
    /// The lowest and the highest of the amounts.
    amount_bounds: Option<[i64; 2]>,
    /// The most keys of one entry.
    pub widest: u32,
    texts: Texts,
    variables: Vec<Variable>,
    /// For each entry, the row of `variables` that is its first.
    first_rows: Vec<u32>,
    pub record: TraceRecord,
}

/// What a result or a plan says of a trace. A result of the first release has only the first three.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TraceRecord {
    pub rows: usize,
    /// A hash that is equal for two files with the same rows, however those are spread.
    pub digest: String,
    /// The text of keys 0, 1 and so on.
    pub hottest_keys: Vec<String>,
    pub operations: u64,
    pub keys: u32,
    /// The share of the operations that take the hottest key.
    pub hottest_share: f64,
    /// The same for each of `hottest_keys`.
    pub hottest_shares: Vec<f64>,
    /// The time from the first row to the last, and to the end of its spread.
    pub span_s: Option<f64>,
    /// The time over which the operations of one time were spread; none if they were not.
    pub resolution_s: Option<f64>,
    /// The lines that hold no request.
    pub passed_over: u64,
    /// The share of the operations that one trial offers, warm-up included.
    pub replayed_share: Option<f64>,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    trace: &'a Trace,
    pub place: usize,
}

impl<'a> Entry<'a> {
    fn row_range(self) -> Range<usize> {
        match &self.trace.row_ends[..] {
            [] => self.place..self.place + 1,
            ends => {
                self.place
                    .checked_sub(1)
                    .map_or(0, |before| ends[before] as usize)
                    ..ends[self.place] as usize
            }
        }
    }

    /// Each key, with its amount if the trace has those.
    pub fn rows(self) -> impl Iterator<Item = (Key, Option<i64>)> + use<'a> {
        let trace = self.trace;
        self.row_range().map(|row| {
            (
                trace.keys[row],
                trace.amounts.get(row).copied().map(i64::from),
            )
        })
    }

    pub fn class(self) -> Option<usize> {
        self.trace.classes.get(self.place).copied().map(usize::from)
    }
}

impl Trace {
    fn entry_count(&self) -> usize {
        if self.row_ends.is_empty() {
            self.keys.len()
        } else {
            self.row_ends.len()
        }
    }

    fn operations_before(&self, entry: usize) -> u64 {
        let counted = entry
            .checked_sub(1)
            .and_then(|before| self.operation_ends.get(before));
        counted.copied().unwrap_or(entry as u64)
    }

    /// The place of the entry that holds the file's operation `number`.
    fn place_of(&self, number: u64) -> usize {
        match &self.operation_ends[..] {
            [] => number as usize,
            ends => ends.partition_point(|end| *end <= number),
        }
    }

    /// The entry of operation `number`. Past the last one the trace starts again.
    pub fn entry(&self, number: u64) -> Entry<'_> {
        let number = number % self.record.operations;
        let mut place = self.place_of(number);
        if self.shuffles {
            place = self.place_of(self.tick(place).shuffled(number));
        }
        Entry { trace: self, place }
    }

    /// A key of a random operation.
    pub fn any_key(&self, random: &mut impl Rng) -> Key {
        let rows = self.entry(random.random()).row_range();
        self.keys[random.random_range(rows)]
    }

    /// A random entry: of that class, if it has one.
    pub fn any_entry(&self, class: usize, random: &mut impl Rng) -> Entry<'_> {
        let drawn = self.entry(random.random());
        let places = (drawn.place..self.entry_count()).chain(0..drawn.place);
        let mut entries = places.map(|place| Entry { trace: self, place });
        entries
            .find(|entry| entry.class().is_none_or(|it| it == class))
            .unwrap_or(drawn)
    }

    /// The names of the columns that scripts read.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.variables.iter().map(|it| it.name.as_str())
    }

    /// Their values for the entry at `place`.
    pub fn values(&self, place: u32) -> impl Iterator<Item = &Value> {
        let value = move |it| Variable::at(it, self.first_rows[place as usize]);
        self.variables.iter().map(value)
    }

    /// The key as the export has it.
    pub fn text(&self, key: Key) -> Cow<'_, str> {
        String::from_utf8_lossy(self.texts.get(key))
    }

    pub fn amounts(&self) -> Option<[i64; 2]> {
        self.amount_bounds
    }
}

impl Workload {
    /// Its `replayed_share` is none for a closed loop, whose pace is not known beforehand.
    pub fn trace_record(&self) -> Option<TraceRecord> {
        let trace = self.trace()?;
        let load = &self.load;
        let warmup_rate = load
            .slopes()
            .flatten()
            .find(|slope| slope.length > 0)
            .map(|first| first.from);
        let offered = match self.replay_speed() {
            Some(speed) => Some(trace.arrivals_before(load.trial_length(), speed)),
            None => load.mix_rate().map(|rate| {
                rate * seconds(load.duration.0)
                    + warmup_rate.unwrap_or(rate) * seconds(load.warmup.0)
            }),
        };
        Some(TraceRecord {
            replayed_share: offered
                .map(|offered| (offered / trace.record.operations as f64).min(1.0)),
            ..trace.record.clone()
        })
    }
}
