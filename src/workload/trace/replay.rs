//! When the operations of a trace with times arrive.

use std::sync::Arc;

use super::Trace;
use super::spread::TickTimes;
use crate::model::Nanos;
use crate::workload::arrivals::NEVER;

/// The arrivals within a larger tick are estimated, which is then right to a few in a thousand.
const MOST_COUNTED: u64 = 100_000;

/// The times of all operations in turn. Past the last one the trace starts again.
#[derive(Clone)]
pub struct Replay {
    trace: Arc<Trace>,
    speed: f64,
    rounds: u64,
    times: TickTimes,
}

impl Replay {
    pub fn new(trace: Arc<Trace>, speed: f64) -> Self {
        Self {
            times: trace.tick(0).times(),
            rounds: 0,
            trace,
            speed,
        }
    }

    pub fn next_time(&mut self) -> Nanos {
        loop {
            if let Some(micros) = self.times.next() {
                let micros = self.rounds as f64 * self.trace.period + micros;
                return ((micros * 1e3 / self.speed).round() as Nanos).min(NEVER);
            }
            let entry = self.times.tick.next_entry % self.trace.entry_count();
            self.rounds += u64::from(entry == 0);
            self.times = self.trace.tick(entry).times();
        }
    }
}

impl Trace {
    /// How many operations arrive before `time`.
    pub(super) fn arrivals_before(&self, time: Nanos, speed: f64) -> f64 {
        let micros = time as f64 / 1e3 * speed;
        let rest = micros.rem_euclid(self.period);
        let begun = self.micros.partition_point(|entry| (*entry as f64) < rest);
        let in_this_round = begun.checked_sub(1).map_or(0.0, |last| {
            let tick = self.tick(last);
            let (before, count) = (tick.operations.start, tick.count());
            let within = match (rest - tick.start) / tick.width {
                1.0.. => count as f64,
                share if count > MOST_COUNTED => (share * count as f64).ceil(),
                _ => tick.times().take_while(|time| *time < rest).count() as f64,
            };
            before as f64 + within
        });
        micros.div_euclid(self.period) * self.record.operations as f64 + in_this_round
    }
}
