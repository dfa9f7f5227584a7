//! Where one attempt stands with its lock, its transaction and its writes.

use crate::audit::BrokenAssertion;
use crate::model::HolderFault;
use crate::script::Machine;

#[derive(Default)]
pub struct State {
    pub lock: OutsideLock,
    /// How many reasons there are to be in a transaction that the script does not begin itself.
    pub enclosures: u32,
    /// Whether the open transaction was begun for one of those, or by the lock.
    pub is_implicit: bool,
    pub writes: Writes,
    pub effect: Effect,
    /// Where to go on after a deadlock, once a write is committed.
    pub checkpoint: Option<Machine>,
    pub fault: Option<HolderFault>,
    /// What a transaction saw counts only if it is not tried again.
    pub broken: Vec<BrokenAssertion>,
}

#[derive(Default, PartialEq)]
pub enum OutsideLock {
    #[default]
    NotYetAsked,
    Held,
    NotHeld,
}

#[derive(Default, PartialEq)]
pub enum Writes {
    #[default]
    NoneYet,
    Uncommitted,
    /// Each has been committed or rolled back, or has matched no row.
    Settled,
}

/// What the attempt's transactions have come to. A later variant outranks an earlier one.
#[derive(Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    #[default]
    Nothing,
    RolledBack,
    CommittedWrite,
}

impl State {
    pub fn end_transaction(&mut self) {
        self.is_implicit = false;
        if self.writes == Writes::Uncommitted {
            self.writes = Writes::Settled;
        }
    }
}
