//! Drives clients through a strategy and measures them. It knows no driver.
//!
//! Each thread runs one worker, with its own clients, timer and histograms. Workers share only the
//! [`TrialState`].

mod backoff;
mod client;
mod context;
mod feed;
mod live_counts;
mod reporter;
mod state;
#[cfg(test)]
mod tests;
mod waiters;
mod worker;

pub use live_counts::{LiveCounts, StopMonitor};
pub use state::{Partition, TrialState};
pub use worker::{WorkerReport, work};
