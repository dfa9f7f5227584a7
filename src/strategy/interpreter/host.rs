//! What the interpreter asks of, and tells, whoever runs it: the load, the dry run or the search for races.

use crate::audit::BrokenAssertion;
use crate::backend::QueryError;
use crate::model::{Failure, HolderFault, Nanos, Operation, Outcome, Reason, ReleaseOutcome};
use crate::script::{Rows, Sql, Value, Variables};

#[expect(async_fn_in_trait, reason = "a client never leaves its thread")]
pub trait Host {
    fn operation(&self) -> &Operation;

    /// How many rows it wants to see of each statement.
    fn rows_wanted(&self) -> usize {
        0
    }

    /// Whether a write outside a transaction is to be committed in a step of its own.
    fn holds_commits(&self) -> bool {
        false
    }

    /// Until when to wait for the outside lock; none to try once.
    fn lock_deadline(&self) -> Option<Nanos> {
        None
    }

    async fn sleep(&mut self, _length: Nanos) {}

    /// The fault that strikes at the first write.
    fn take_fault(&mut self) -> Option<HolderFault> {
        None
    }

    /// Comes before each step that another client can notice. An error ends the attempt.
    async fn before(&mut self, _step: Upcoming<'_>, _variables: &Variables) -> Result<(), Failure> {
        Ok(())
    }

    fn after(&mut self, _event: Event<'_>) {}

    /// Waits before a step is tried again. An error is the operation's outcome.
    async fn back_off(&mut self, reason: Reason) -> Result<(), Outcome>;
}

pub enum Upcoming<'a> {
    /// `commits` says whether a write becomes lasting with it.
    Statement {
        sql: &'a Sql,
        values: &'a [Value],
        commits: bool,
    },
    Lock {
        line: u32,
    },
    Unlock {
        line: u32,
    },
    /// The end of a transaction that the script did not end.
    RollBack,
}

pub enum Event<'a> {
    Answered {
        sql: &'a Sql,
        answer: &'a mut Result<u64, QueryError>,
        rows: &'a Rows,
    },
    /// It has these outside locks, or is at its first statement and needs none.
    Entered(&'a [u64]),
    LockWasBusy,
    LettingGo,
    Released(ReleaseOutcome),
    Broke(BrokenAssertion),
    Crashing,
}
