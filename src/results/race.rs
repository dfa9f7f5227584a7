//! What a search for races found.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::audit::Audit;
use crate::model::Outcome;
use crate::workload::Isolation;

/// The further fields of a `safety[]` entry of the hazard `race`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RaceSearch {
    pub schedules: u64,
    /// Whether it ran all that it set out to.
    pub complete: bool,
    /// If not: the pairs of operations that it had begun, and not finished.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<LeftOut>,
    /// That of the first race, or else of what breaks with no rival.
    pub witness: Vec<WitnessStep>,
    pub deadlock: Vec<WitnessStep>,
    pub cures: Vec<Cure>,
    /// The first race, without its witness.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub race: Option<Race>,
    #[serde(default)]
    pub races: Vec<Race>,
    /// A schedule in which an operation fails, or both are refused, as in no serial order.
    #[serde(default)]
    pub error: Vec<WitnessStep>,
    /// How it failed; none if both were refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failed>,
    /// Operations that break a check or an assertion one after the other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub broken_alone: Option<Race>,
    #[serde(skip)]
    pub broken_by_crash: Option<Race>,
    #[serde(default)]
    pub unreached: Vec<Unreached>,
    /// Why it could have missed an ordinary race.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
    /// Only earlier releases saved these, in place of `error`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub harmless_errors: Vec<WitnessStep>,
    /// The columns that were not compared, as their values never repeat.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unrepeatable: Vec<String>,
    /// How many changes were tried as cures.
    #[serde(default)]
    pub cures_tried: u64,
    /// How many of those had shown no race when their budget ended.
    #[serde(default)]
    pub cures_unfinished: u64,
}

impl RaceSearch {
    /// Fills in whichever of `races` and of `race` with `witness` is missing.
    pub fn align_first_race(&mut self) {
        match (
            self.races.first().or(self.broken_alone.as_ref()),
            &self.race,
        ) {
            (Some(first), _) => {
                self.witness.clone_from(&first.witness);
                self.race = self.races.first().map(|first| Race {
                    witness: Vec::new(),
                    ..first.clone()
                });
            }
            (None, Some(race)) => {
                self.cures_tried = race.cures_tried;
                self.races.push(Race {
                    witness: self.witness.clone(),
                    ..race.clone()
                });
            }
            (None, None) => {}
        }
    }

    /// What makes it a violation. An error or a deadlock does only if the search `is_strict`.
    pub fn flaw(&self, is_strict: bool) -> Option<Flaw> {
        let flaws = [
            (Flaw::Race, !self.races.is_empty() || self.race.is_some()),
            (Flaw::BrokenAlone, self.broken_alone.is_some()),
            (Flaw::Error, is_strict && !self.error.is_empty()),
            (Flaw::Deadlock, is_strict && !self.deadlock.is_empty()),
        ];
        flaws
            .into_iter()
            .find_map(|(flaw, holds)| holds.then_some(flaw))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Flaw {
    #[default]
    Race,
    BrokenAlone,
    Error,
    Deadlock,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Gap {
    OutOfTime,
    /// A service answers one request differently on the same data, even after a restart.
    Unsteady {
        operation: String,
    },
    /// Holding a statement back made a service outlast the lease of its lock.
    LeaseTooShort,
    NeverCommitted {
        operation: String,
    },
    LimitNotReached {
        operation: String,
        line: u32,
    },
    /// A column that is read without a lock gets values that never repeat.
    Unrepeatable {
        column: String,
    },
    /// A procedure outside a transaction cannot be stopped halfway.
    WholeCall {
        operation: String,
        line: u32,
    },
    ChangesTable {
        operation: String,
        line: u32,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Unreached {
    pub operation: String,
    pub line: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failed {
    pub operation: String,
    pub line: Option<u32>,
    pub code: String,
    pub message: String,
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
    /// None for what the strategy or the search adds.
    pub line: Option<u32>,
    /// With its values. A step that is no SQL starts with a backslash.
    pub statement: String,
    pub result: String,
    /// Whether it had to wait for the other client.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub waited: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    StaleRead,
    /// The write that relied on it.
    Write,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cure {
    pub text: String,
    pub command: String,
    /// Its strategy's label in the workload that ranks the cures.
    pub label: String,
    /// The fields of the strategy that was tested.
    pub strategy: serde_json::Map<String, serde_json::Value>,
    /// By operation: the changed script's file in the result's folder.
    pub scripts: IndexMap<String, String>,
    pub changes: Vec<Change>,
    pub schedules: u64,
    pub can_deadlock: bool,
    pub can_fail: bool,
}

impl Cure {
    pub fn script(&self, operation: &str) -> Option<&str> {
        self.strategy.get("scripts")?[operation]["text"].as_str()
    }
}

/// Each place is like "book.sql:4".
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    OneTransaction {
        from: String,
    },
    LockRead {
        at: String,
    },
    LockParent {
        table: String,
        at: String,
    },
    NamedLock {
        table: String,
        values: Vec<String>,
        at: String,
    },
    UniqueIndex {
        statement: String,
    },
    Level(Isolation),
    /// These three are for a service. The statement is one of the reads, with any comment that names its code.
    LockReads {
        table: String,
        statement: String,
        comment: Option<String>,
    },
    /// With no names, one lock for all requests.
    LockRequest {
        locks: Vec<String>,
    },
    Migration {
        statement: String,
    },
    WeakerLock {
        at: String,
    },
    LockFirst {
        table: String,
        operation: String,
    },
}

/// A schedule, and what is wrong with its end.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Race {
    pub name: Option<Anomaly>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub witness: Vec<WitnessStep>,
    /// Those whose rows differ.
    pub tables: Vec<String>,
    /// How many schedules had been run when it showed.
    pub found_at: u64,
    /// What runs alone on the fresh data, before the witness.
    pub before: Vec<WitnessStep>,
    pub operations_before: u32,
    pub moved: Vec<Moved>,
    /// The statement that sets each session's isolation level, if one does.
    pub session: Option<String>,
    /// The statements that make a fresh database give the witness's ids.
    pub counters: Vec<String>,
    /// Of A's and B's answers, for a service.
    pub statuses: [Option<u16>; 2],
    pub differences: Vec<Difference>,
    /// Whether each transaction ran in one piece.
    pub is_between_transactions: bool,
    /// What `verify.ignore` would have to list to accept it; empty if nothing would.
    pub ignore: Vec<String>,
    /// The checks and assertions that it broke.
    pub audit: Audit,
    /// Only earlier releases counted them here.
    pub cures_tried: u64,
}

/// A number that was moved on, as so many runs would have moved it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Moved {
    pub column: String,
    pub row: String,
    pub from: String,
    pub to: String,
    pub runs: u64,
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

impl Difference {
    /// From how many of the serial orders it differs.
    pub fn orders_unlike(&self) -> usize {
        fn count<T: PartialEq>(found: &T, serial: &[T; 2]) -> usize {
            serial.iter().filter(|each| *each != found).count()
        }
        match self {
            Self::Value { found, serial, .. } => count(found, serial),
            Self::Inserted { found, serial, .. } => count(found, serial),
            Self::Outcomes { found, serial } => count(found, serial),
        }
    }
}

/// What a cell keeps of its strategy's search.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct RaceStatus {
    pub schedules: u64,
    pub complete: bool,
    /// Some if it is a violation.
    pub found_at: Option<u64>,
    pub name: Option<Anomaly>,
    /// What makes it one.
    #[serde(default)]
    pub flaw: Flaw,
    /// Whether it could have missed an ordinary race.
    #[serde(default)]
    pub is_unknown: bool,
    /// Whether the strategy is `unsafe`, or accepts a race.
    pub accepted: bool,
}

impl RaceStatus {
    /// Whether it says if there is a race.
    pub fn has_answer(self) -> bool {
        self.found_at.is_some() || (self.schedules > 0 && !self.is_unknown)
    }

    /// Whether the race that `later` found is one that this search would have come to.
    pub fn rules_out(self, later: Self) -> bool {
        self.found_at.is_none()
            && self.has_answer()
            && later
                .found_at
                .is_some_and(|at| self.complete || self.schedules >= at)
    }
}
