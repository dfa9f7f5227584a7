//! The steps of an attempt under one of lockbench's own strategies.
#![expect(
    async_fn_in_trait,
    reason = "a client never leaves its thread, so no future needs Send"
)]

use super::{Failure, Nanos, Operation, Read, Record};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub enum Decision {
    Committed,
    Rejected,
}

/// Until when a strategy claims to keep other holders out of its keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exclusion {
    Never,
    /// The commit itself frees the keys, before its reply arrives.
    UntilCommit,
    UntilRelease,
    /// It holds a part of a key, or a key together with others, so holders may overlap.
    Partial,
}

impl Exclusion {
    /// Whether a second holder inside the same key is a fault.
    pub fn is_exclusive(self) -> bool {
        matches!(self, Self::UntilCommit | Self::UntilRelease)
    }
}

/// What counts against a strategy when another performs as well.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Drawbacks {
    /// It keeps out only the holders of one process or machine.
    pub one_machine: bool,
    /// It needs a server beside the store.
    pub further_server: bool,
    /// A holder can lose its lock unnoticed, and still write.
    pub can_lose_lock: bool,
}

/// What a holder learnt as it left.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ReleaseOutcome {
    pub lease_expired: bool,
    pub not_owner: bool,
}

/// What a holder that died has stored of its writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PartialWrite {
    Nothing,
    Possible,
    Certain,
}

pub trait Steps {
    fn exclusion(&self) -> Exclusion;

    /// Tells it of an operation that is soon to come, so that its data may be in the cache by then.
    fn prefetch(&self, _operation: &Operation) {}

    /// Takes the locks and reads.
    async fn enter(
        &mut self,
        operation: &Operation,
        deadline: Nanos,
        records: &mut Vec<Record>,
    ) -> Result<Read, Failure>;

    /// Runs `work` while keeping any lease alive.
    async fn hold(&mut self, work: impl Future<Output = ()>) {
        work.await;
    }

    /// Runs `pause` while doing nothing at all, as a stopped process would.
    async fn stall(&mut self, pause: impl Future<Output = ()>) {
        pause.await;
    }

    async fn commit(
        &mut self,
        operation: &Operation,
        writes: &[Record],
    ) -> Result<Decision, Failure>;

    /// Frees whatever is held. It follows every `enter`, failed or not.
    async fn leave(&mut self) -> ReleaseOutcome;

    /// Dies in place of `commit` and `leave`.
    async fn abandon(
        &mut self,
        operation: &Operation,
        writes: &[Record],
        silent: bool,
    ) -> PartialWrite;

    /// Loses the connection that the lock was taken on.
    fn disconnect(&mut self);
}
