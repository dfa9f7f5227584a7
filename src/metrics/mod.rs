//! Counting and merging. A worker's [`Recorder`] yields a [`Tally`], and tallies add up exactly,
//! over threads, processes and trials alike.

mod counts;
mod recorder;
mod spread;
mod tally;

pub use counts::{Counts, Leases, Outcomes, Retries, Service, ratio};
pub use recorder::{Recorder, Trip, Window};
pub use spread::Spread;
pub use tally::{Course, Interval, KeyShare, Latencies, Phases, Profile, Tally};
#[cfg(test)]
pub use tally::{OperationSummary, OperationTally};
