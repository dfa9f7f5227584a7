//! Drives clients through a strategy and measures them. It knows no driver.
//!
//! Each thread runs one worker, with its own clients, timer and histograms. Workers share only the
//! [`TrialState`].

mod attempt;
mod backoff;
mod client;
mod context;
mod feed;
mod live_counts;
mod reporter;
mod state;
mod stepwise;
#[cfg(test)]
mod tests;
mod waiters;
mod worker;

pub use attempt::{Attempt, SubjectClient};
pub use live_counts::{LiveCounts, StopMonitor};
pub use state::{Partition, TrialState};
pub use stepwise::Stepwise;
pub use worker::{WorkerReport, work};
