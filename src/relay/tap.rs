//! What one relay shares with the other threads: its counts and figures, and the steps that it holds back.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tokio::sync::{mpsc, oneshot};

use super::protocol::{Answer, Statement, Wire};
use crate::metrics::StatementRecorder;
use crate::model::Locked;

#[derive(Default)]
pub struct Tap {
    /// To the SQL server.
    pub connections: AtomicU64,
    pub sql_statements: AtomicU64,
    pub writing_transactions: AtomicU64,
    /// The serialization failures and deadlocks that have come back.
    pub conflicts: AtomicU64,
    /// How many of those have each had a request sent again.
    spent_conflicts: AtomicU64,
    pub is_measuring: AtomicBool,
    pub figures: Mutex<StatementRecorder>,
    problem: Mutex<Option<String>>,
    stepper: Mutex<Option<mpsc::UnboundedSender<Step>>>,
}

/// A statement that is held back. If it is dropped, the statement passes.
pub struct Step {
    pub wire: Wire,
    pub session: Option<u64>,
    pub statement: Statement,
    pub in_transaction: bool,
    /// Whether it is the commit that an earlier [`Go::holds_commit`] asked for.
    pub is_added: bool,
    pub order: oneshot::Sender<Order>,
}

pub enum Order {
    Go(Go),
    CutOff,
}

pub struct Go {
    /// Whether the statement's commit is to be a step of its own.
    pub holds_commit: bool,
    /// The service gets the answer only once it is known whether that is to be a deadlock.
    pub answer: oneshot::Sender<(Answer, oneshot::Sender<bool>)>,
}

impl Tap {
    /// Holds back every statement, until the receiver is dropped.
    pub fn hold(&self) -> mpsc::UnboundedReceiver<Step> {
        let (sender, steps) = mpsc::unbounded_channel();
        *self.stepper.locked() = Some(sender);
        steps
    }

    pub(super) fn stepper(&self) -> Option<mpsc::UnboundedSender<Step>> {
        self.stepper
            .locked()
            .as_ref()
            .filter(|stepper| !stepper.is_closed())
            .cloned()
    }

    /// Takes one conflict that came after the first `earlier` ones; false if none is left.
    pub fn spend_conflict(&self, earlier: u64) -> bool {
        let seen = self.conflicts.load(Relaxed);
        seen > earlier
            && self
                .spent_conflicts
                .fetch_update(Relaxed, Relaxed, |spent| {
                    (spent < seen).then_some(spent + 1)
                })
                .is_ok()
    }

    pub(super) fn note_problem(&self, problem: String) {
        self.problem.locked().get_or_insert(problem);
    }

    /// The first reason why a connection was refused, or ended early.
    pub fn problem(&self) -> Option<String> {
        self.problem.locked().clone()
    }
}
