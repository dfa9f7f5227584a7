//! Counting and merging. A worker's [`Recorder`] yields a [`Tally`], and tallies add up exactly,
//! over threads, processes and trials alike.

mod by_operation;
mod counts;
mod errors;
mod live;
mod recorder;
mod spread;
mod statements;
mod tally;
mod timeline;
mod waits;
mod writes;

pub use counts::{ClientCommits, Counts, Leases, Outcomes, Retries, ratio};
pub use live::{LiveFigures, LiveRecorder};
pub use recorder::{OperationStats, Recorder, Window};
pub use spread::Spread;
pub use statements::{StatementFigures, StatementRecorder, add_figures};
#[cfg(test)]
pub use tally::OperationSummary;
pub use tally::{
    Interval, KeyShare, Latencies, OperationTally, Phases, Profile, StageTally, Tally, TrialMetrics,
};
pub use waits::{
    ANOTHER_SESSION, Activity, Deadlock, LockMode, MOST_WAITS, Sampled, Sampling, Wait, WaitKind,
};

pub use writes::{Write, Writes};

pub use errors::{ErrorCount, Errors};
