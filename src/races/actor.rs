//! What the search steps: a client that runs one operation, and asks before each step.

use std::sync::Arc;

use async_trait::async_trait;

use super::stepper::Gate;
use crate::audit::{Audit, BrokenAssertion, RuleLedger};
use crate::backend::sandbox::Sandbox;
use crate::model::{Error, ErrorReply, Outcome};
use crate::script::{Draw, Effects, Steering, Value, Verb};
use crate::workload::Changes;

#[async_trait(?Send)]
pub trait Actor {
    /// Does what must come before `call`, and is not raced, such as an operation's earlier requests.
    async fn prepare(&mut self, _call: &Call, _number: u64) -> Result<(), Error> {
        Ok(())
    }

    /// Drops all that it remembers of earlier runs.
    async fn forget(&mut self) -> Result<(), Error> {
        Ok(())
    }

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
    pub seed: u64,
    pub steering: Steering,
}

/// What the search knows of an operation before it runs it.
#[derive(Default)]
pub struct Outline {
    pub name: String,
    /// Its statements, if they are known.
    pub statements: Vec<Site>,
    pub branches: Vec<Branch>,
    /// The numbers that it spells out, any of which may be a limit.
    pub constants: Vec<f64>,
}

/// A condition in an operation.
pub struct Branch {
    /// As in [`Ending::decisions`].
    pub id: usize,
    pub line: u32,
    /// Each statement and column that it depends on, in lower case. No column means the count of rows.
    pub inputs: Vec<(Site, String)>,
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
    pub draws: Vec<Draw>,
    /// Each branch that it came to, and whether its condition held.
    pub decisions: Vec<(usize, bool)>,
    /// An answer's status, which must be the same too.
    pub status: Option<u16>,
    /// Whether it is only a part of its operation, so that the checks need not hold after it.
    pub is_partial: bool,
    /// Whether being held back made it outlast a lock's lease, which no real run would.
    pub has_outlasted_lease: bool,
}

impl From<Outcome> for Ending {
    fn from(outcome: Outcome) -> Self {
        Self {
            outcome,
            error: None,
            changes: Changes::new(),
            broken: Vec::new(),
            draws: Vec::new(),
            decisions: Vec::new(),
            status: None,
            is_partial: false,
            has_outlasted_lease: false,
        }
    }
}

impl Reply {
    /// Whether the server said the same.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.count, &self.rows, &self.refusal) == (other.count, &other.rows, &other.refusal)
    }
}
