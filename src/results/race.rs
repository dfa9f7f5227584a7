//! What a search for races found.

use serde::{Deserialize, Serialize};

use crate::audit::Audit;
use crate::model::Outcome;
use crate::workload::Isolation;

/// The further fields of a `safety[]` entry of the hazard `race`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RaceSearch {
    pub schedules: u64,
    /// Whether it ran all that it set out to, or found a race.
    pub complete: bool,
    /// If not: the pairs of operations that it had not finished.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<LeftOut>,
    pub witness: Vec<WitnessStep>,
    pub deadlock: Vec<WitnessStep>,
    pub cures: Vec<Cure>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub race: Option<Race>,
    /// The errors that ended an operation in some schedule, which then changed nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub harmless_errors: Vec<WitnessStep>,
    /// The columns that were not compared, as their values never repeat.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unrepeatable: Vec<String>,
}

/// A case is one choice of draws and of starting data.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LeftOut {
    pub operations: [String; 2],
    pub cases: u64,
    pub of: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side {
    A,
    B,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WitnessStep {
    pub client: Side,
    pub operation: String,
    /// None for what the strategy or the end of the script adds.
    pub line: Option<u32>,
    /// With its values. A step that is no SQL starts with a backslash.
    pub statement: String,
    pub result: String,
    /// Whether it had to wait for the other client.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub waited: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cure {
    pub text: String,
    pub command: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tested: Option<Tested>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tested {
    pub change: Change,
    pub schedules: u64,
    pub can_deadlock: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    /// Like "book.sql:4".
    LockLine(String),
    LockAll,
    Level(Isolation),
    NamedLock(String),
}

/// What is wrong with the end of the witness.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Race {
    pub name: Option<Anomaly>,
    /// How many schedules had been run when the first race showed.
    pub found_at: u64,
    /// What runs alone on the fresh data, before the witness.
    pub before: Vec<WitnessStep>,
    pub operations_before: u32,
    /// The statement that sets each session's isolation level, if one does.
    pub session: Option<String>,
    pub differences: Vec<Difference>,
    /// The checks and assertions that it broke.
    pub audit: Audit,
    /// How many changes were tried as cures.
    #[serde(default)]
    pub cures_tried: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Anomaly {
    LostUpdate,
    ReadSkew,
    WriteSkew,
    DoubleBooking,
    StaleSnapshot,
    EarlyUnlock,
}

/// In `serial`, A runs first and then B does.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Difference {
    /// A value is none if its row was deleted.
    Value {
        column: String,
        row: String,
        found: Option<String>,
        serial: [Option<String>; 2],
    },
    /// The rows that are new in a table.
    Inserted {
        table: String,
        columns: Vec<String>,
        found: Vec<String>,
        serial: [Vec<String>; 2],
    },
    /// Of A and B.
    Outcomes {
        found: [Outcome; 2],
        serial: [[Outcome; 2]; 2],
    },
}

/// What a cell keeps of its strategy's search.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct RaceStatus {
    pub schedules: u64,
    pub complete: bool,
    pub found_at: Option<u64>,
    pub name: Option<Anomaly>,
    /// Whether the strategy is `unsafe`, or accepts a race.
    pub accepted: bool,
}

impl RaceStatus {
    /// Whether the race that `later` found is one that this search would have come to.
    pub fn rules_out(self, later: Self) -> bool {
        self.found_at.is_none()
            && self.schedules > 0
            && later
                .found_at
                .is_some_and(|at| self.complete || self.schedules >= at)
    }
}
