//! What a study would create, send and cost in time, as `plan --json` prints it.

use indexmap::IndexMap;
use serde::Serialize;

use crate::workload::{TraceRecord, Workload};

#[derive(Serialize)]
pub struct Plan {
    pub workload: Workload,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<TraceRecord>,
    pub cells: usize,
    pub trials: u64,
    /// The number of worker threads, over all processes.
    pub threads: u32,
    pub processes: u32,
    pub seconds_under_load: f64,
    pub estimated_seconds: f64,
    /// The same three if every budget is spent. Without a budget they are as above.
    pub most_trials: u64,
    pub most_seconds_under_load: f64,
    pub most_estimated_seconds: f64,
    pub servers: Vec<PlannedServer>,
    /// What each trial makes in the store, and removes again.
    pub creates: Vec<String>,
    pub strategies: Vec<PlannedStrategy>,
}

#[derive(Serialize)]
pub struct PlannedServer {
    pub name: String,
    /// Where the server is, without its password; none for a throw-away server.
    pub address: Option<String>,
    /// The program that a throw-away server is started from, or why there is none.
    pub program: Option<String>,
    pub nodes: u32,
    /// The most that any trial's clients open to each node.
    pub connections: u32,
}

#[derive(Serialize)]
pub struct PlannedStrategy {
    pub strategy: String,
    pub connections: IndexMap<String, u32>,
    pub statements: Vec<String>,
    /// What stays on its lock's server after the run, if anything.
    pub history: Option<History>,
}

/// Versions of keys that a server keeps until its owner compacts them.
#[derive(Serialize)]
pub struct History {
    pub server: String,
    pub bytes_per_lock: u64,
    /// For the whole run; none in a closed loop, whose rate is not known beforehand.
    pub most_bytes: Option<f64>,
}
