//! Spreads the operations that share a time over the resolution of the trace's times.
//!
//! They are spread at random, as even gaps would queue less than real traffic does. The draws
//! depend only on the file, and are made while replaying, so they take no memory.

use std::ops::Range;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::Trace;

const MILLISECOND: i64 = 1_000;
/// What times are usually cut to, in milliseconds, from a day down.
const USUAL_UNITS: [i64; 16] = [
    86_400_000, 3_600_000, 1_800_000, 900_000, 600_000, 300_000, 60_000, 30_000, 15_000, 10_000,
    5_000, 1_000, 500, 100, 10, 1,
];
/// The gaps between fewer times than this may share a factor by chance.
const ENOUGH_TIMES: u64 = 10;

fn common_divisor(mut one: u64, mut other: u64) -> u64 {
    while other != 0 {
        (one, other) = (other, one % other);
    }
    one
}

/// The step of these sorted times, in microseconds; 0 if they tell the operations apart well enough.
pub fn resolution(micros: &[i64], operations: u64) -> i64 {
    let distinct = || micros.chunk_by(i64::eq).map(|same| same[0]);
    let times = distinct().count() as u64;
    let step = if times >= ENOUGH_TIMES {
        let gaps = micros.windows(2).map(|pair| pair[1].abs_diff(pair[0]));
        i64::try_from(gaps.fold(0, common_divisor)).unwrap_or(0)
    } else {
        let mut units = USUAL_UNITS.into_iter().map(|unit| unit * MILLISECOND);
        let unit = units.find(|unit| distinct().all(|time| time % unit == 0));
        unit.unwrap_or(0)
    };
    let is_coarse = match step {
        ..MILLISECOND => false,
        MILLISECOND => operations >= 2 * times,
        _ => operations > times,
    };
    if is_coarse && times > 0 { step } else { 0 }
}

/// The operations that have one time in the file.
#[derive(Clone)]
pub struct Tick {
    pub operations: Range<u64>,
    /// The entry that follows its last.
    pub next_entry: usize,
    /// In microseconds, as is `width`.
    pub start: f64,
    pub width: f64,
}

impl Trace {
    /// The tick that holds `entry`. The trace must have times.
    pub(super) fn tick(&self, entry: usize) -> Tick {
        let time = self.micros[entry];
        // Fine times need no search.
        let first = match &self.micros[..entry] {
            [.., previous] if *previous < time => entry,
            earlier => earlier.partition_point(|other| *other < time),
        };
        let next_entry = match self.micros.get(entry + 1) {
            Some(next) if *next > time => entry + 1,
            _ => self.micros.partition_point(|other| *other <= time),
        };
        let end = self.micros.get(next_entry);
        let gap = end.map_or(self.period, |end| *end as f64) - time as f64;
        Tick {
            operations: self.operations_before(first)..self.operations_before(next_entry),
            next_entry,
            start: time as f64,
            width: gap.min(self.resolution as f64),
        }
    }
}

impl Tick {
    pub fn count(&self) -> u64 {
        self.operations.end - self.operations.start
    }

    pub fn times(self) -> TickTimes {
        TickTimes {
            random: Xoshiro256PlusPlus::seed_from_u64(self.operations.start),
            share_left: 1.0,
            tick: self,
        }
    }

    /// The operation that takes the place of `number`; each is given once.
    pub fn shuffled(&self, number: u64) -> u64 {
        let first = self.operations.start;
        let mask = self.count().next_power_of_two() - 1;
        let shift = mask.count_ones() / 2 + 1;
        let mut random = Xoshiro256PlusPlus::seed_from_u64(!first);
        let rounds: [[u64; 2]; 4] = random.random();
        let mut place = number - first;
        // Each step permutes 0..=mask, so repeating them comes back into the tick.
        loop {
            for [factor, offset] in rounds {
                place = place.wrapping_mul(factor | 1).wrapping_add(offset) & mask;
                place ^= place >> shift;
            }
            if place < self.count() {
                return first + place;
            }
        }
    }
}

/// The microseconds at which a tick's operations arrive: uniform draws, in rising order.
#[derive(Clone)]
pub struct TickTimes {
    /// With the operations that are still to come.
    pub tick: Tick,
    random: Xoshiro256PlusPlus,
    /// The share of the tick's width that lies after the last arrival.
    share_left: f64,
}

impl Iterator for TickTimes {
    type Item = f64;

    fn next(&mut self) -> Option<f64> {
        let to_come = self.tick.count();
        let number = self.tick.operations.next()?;
        // A trace begins with its first operation, as it does with fine times.
        if number > 0 && self.tick.width > 0.0 {
            self.share_left *= self.random.random::<f64>().powf(1.0 / to_come as f64);
        }
        Some(self.tick.start + self.tick.width * (1.0 - self.share_left))
    }
}
