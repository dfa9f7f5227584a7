//! What the search steps: a client that runs one operation, and asks before each step.

use std::sync::Arc;

use async_trait::async_trait;

use super::stepper::Gate;
use crate::audit::{Audit, BrokenAssertion, RuleLedger};
use crate::backend::sandbox::Sandbox;
use crate::model::{Error, ErrorReply, Outcome};
use crate::script::{Effects, Pick, Value, Verb};
use crate::workload::Changes;

#[async_trait(?Send)]
pub trait Actor {
    /// Runs `call` to its end, and holds nothing afterwards. It tells `gate` each step that it wants
    /// to send, and what came back. `number` tells the operation from all others on the same data.
    async fn run(&mut self, call: &Call, number: u64, gate: &Gate) -> Result<Ending, Error>;

    async fn close(&mut self) {}
}

/// The user's own checks.
#[async_trait(?Send)]
pub trait Rules {
    async fn audit(&self, data: &mut dyn Sandbox, ledger: &RuleLedger) -> Result<Audit, Error>;
}

/// One run of an operation, with all that decides its draws.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Call {
    pub operation: usize,
    /// What each of its draws takes. If it has keys, they are the last draw.
    pub picks: Vec<Pick>,
    pub seed: u64,
}

/// What the search knows of an operation before it runs it.
pub struct Outline {
    pub name: String,
    pub draws: usize,
}

/// Where a step stands in its operation. It is the same whatever the values are.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Site {
    /// None for what a strategy or the search adds.
    pub line: Option<u32>,
    pub text: Arc<str>,
}

/// A step that an actor wants to send.
#[derive(Clone)]
pub struct Intent {
    pub site: Site,
    /// With its values.
    pub statement: String,
    pub verb: Verb,
    pub effects: Arc<Effects>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Reply {
    /// The rows that it returned or matched.
    pub count: u64,
    /// Its first rows.
    pub rows: Vec<Vec<Value>>,
    pub columns: Vec<String>,
    /// For people to read.
    pub shown: String,
    pub refusal: Option<Refusal>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Refusal {
    /// A lock that is polled for was taken.
    Busy,
    Deadlock,
    /// With its code.
    Error(String),
}

#[derive(Clone)]
pub struct Ending {
    pub outcome: Outcome,
    /// What failed it, unless the workload expects that.
    pub error: Option<ErrorReply>,
    /// What it adds to each total, if it is committed.
    pub changes: Changes,
    pub broken: Vec<BrokenAssertion>,
}

impl From<Outcome> for Ending {
    fn from(outcome: Outcome) -> Self {
        Self {
            outcome,
            error: None,
            changes: Changes::new(),
            broken: Vec::new(),
        }
    }
}
