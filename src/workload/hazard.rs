//! What `lockbench verify` does to a strategy.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Hazard {
    /// Two scripts are interleaved, statement by statement.
    Race,
    /// All clients are on one key.
    Contention,
    /// All clients are on one key, from two processes.
    TwoProcesses,
    /// A holder stalls past its lease before it writes.
    LongPause,
    /// A holder stalls past its lease after its write, and then releases.
    LateRelease,
    /// A holder dies, and another must get the lock after it.
    Crash,
    /// A holder loses its lock's connection.
    Disconnect,
    /// The lock's server restarts while the lock is held.
    Restart,
    /// The lock's server fails over while the lock is held.
    Failover,
}

impl Hazard {
    pub fn all() -> &'static [Self] {
        clap::ValueEnum::value_variants()
    }
}

impl std::fmt::Display for Hazard {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}
