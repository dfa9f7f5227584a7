//! The steps of one attempt: what the engine asks of a strategy, and a strategy of its lock and
//! store.
#![expect(
    async_fn_in_trait,
    reason = "a client never leaves its thread, so no future needs Send"
)]

use futures_util::future::LocalBoxFuture;

use super::{Failure, Key, Nanos, Operation, Record};

/// A token that rises with every grant of a lock.
pub type Fence = i64;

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

pub trait Strategy {
    fn exclusion(&self) -> Exclusion;

    /// Whether a service does the work and holds the keys, out of the engine's reach.
    fn is_service(&self) -> bool {
        false
    }

    /// Tells it of an operation that is soon to come, so that its data may be in the cache by then.
    fn prefetch(&self, _operation: &Operation) {}

    /// Takes the locks and reads. `records` stays empty if `commit` works out the write itself.
    async fn enter(
        &mut self,
        operation: &Operation,
        deadline: Nanos,
        records: &mut Vec<Record>,
    ) -> Result<(), Failure>;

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

/// A request for locks.
#[derive(Debug, Clone, Copy)]
pub struct LockRequest<'a> {
    /// The locks' names: distinct, and in the order in which they are to be taken.
    pub names: &'a [u64],
    /// A lock with no shared mode takes its exclusive one.
    pub shared: bool,
    /// Until when to wait; none to try once.
    pub deadline: Option<Nanos>,
}

pub trait Lock {
    async fn acquire(&mut self, request: LockRequest<'_>) -> Result<Fence, Failure>;

    /// Extends the lease; false if it was lost. It may be cancelled at any point.
    async fn renew(&mut self) -> Result<bool, Failure> {
        Ok(true)
    }

    /// Frees what is held, if anything; false if it turned out to be no longer ours.
    async fn release(&mut self) -> Result<bool, Failure>;

    /// Closes the connection, while the holder believes that it still holds.
    fn disconnect(&mut self);

    /// Forgets what is held, without a word to the server. The connection closes, unless `silent`.
    fn abandon(&mut self, silent: bool);

    /// Stops whatever keeps the lease alive by itself, until the next call.
    fn stall(&mut self) {}
}

pub trait Store {
    /// As [`Strategy::prefetch`].
    fn prefetch(&self, _operation: &Operation) {}

    /// Reads in the order of the operation's keys. With a `fence`, raises theirs to it first.
    async fn read(
        &mut self,
        operation: &Operation,
        fence: Option<Fence>,
        deadline: Nanos,
        records: &mut Vec<Record>,
    ) -> Result<(), Failure>;

    /// Locks and reads the first of the operation's keys that nobody holds and that has at least
    /// `least`, without waiting.
    async fn read_first_free(
        &mut self,
        _operation: &Operation,
        _least: i64,
        _deadline: Nanos,
    ) -> Result<Option<(Key, Record)>, Failure> {
        Err(Failure::fatal("this store cannot skip locked rows"))
    }

    /// Writes all keys or none. With a `fence`, only if it is still theirs.
    async fn write(
        &mut self,
        operation: &Operation,
        fence: Option<Fence>,
        writes: &[Record],
    ) -> Result<Decision, Failure>;

    /// Rolls back a transaction that is still open.
    async fn finish(&mut self) {}

    /// Drops the connection without a word. It closes, unless `silent`.
    fn sever(&mut self, _silent: bool) {}
}

/// Allocating a step costs less than copying it from one inline buffer to the next.
type Step<'a, T> = LocalBoxFuture<'a, T>;

/// Any [`Lock`], as a trait object.
pub trait AnyLock {
    fn acquire<'a>(&'a mut self, request: LockRequest<'a>) -> Step<'a, Result<Fence, Failure>>;
    fn renew(&mut self) -> Step<'_, Result<bool, Failure>>;
    fn release(&mut self) -> Step<'_, Result<bool, Failure>>;
    fn disconnect(&mut self);
    fn abandon(&mut self, silent: bool);
    fn stall(&mut self);
}

impl<L: Lock> AnyLock for L {
    fn acquire<'a>(&'a mut self, request: LockRequest<'a>) -> Step<'a, Result<Fence, Failure>> {
        Box::pin(Lock::acquire(self, request))
    }

    fn renew(&mut self) -> Step<'_, Result<bool, Failure>> {
        Box::pin(Lock::renew(self))
    }

    fn release(&mut self) -> Step<'_, Result<bool, Failure>> {
        Box::pin(Lock::release(self))
    }

    fn disconnect(&mut self) {
        Lock::disconnect(self);
    }

    fn abandon(&mut self, silent: bool) {
        Lock::abandon(self, silent);
    }

    fn stall(&mut self) {
        Lock::stall(self);
    }
}

/// Any [`Store`], as a trait object.
pub trait AnyStore {
    fn prefetch(&self, operation: &Operation);
    fn read<'a>(
        &'a mut self,
        operation: &'a Operation,
        fence: Option<Fence>,
        deadline: Nanos,
        records: &'a mut Vec<Record>,
    ) -> Step<'a, Result<(), Failure>>;
    fn write<'a>(
        &'a mut self,
        operation: &'a Operation,
        fence: Option<Fence>,
        writes: &'a [Record],
    ) -> Step<'a, Result<Decision, Failure>>;
    fn read_first_free<'a>(
        &'a mut self,
        operation: &'a Operation,
        least: i64,
        deadline: Nanos,
    ) -> Step<'a, Result<Option<(Key, Record)>, Failure>>;
    fn finish(&mut self) -> Step<'_, ()>;
    fn sever(&mut self, silent: bool);
}

impl<S: Store> AnyStore for S {
    fn prefetch(&self, operation: &Operation) {
        Store::prefetch(self, operation);
    }

    fn read<'a>(
        &'a mut self,
        operation: &'a Operation,
        fence: Option<Fence>,
        deadline: Nanos,
        records: &'a mut Vec<Record>,
    ) -> Step<'a, Result<(), Failure>> {
        Box::pin(Store::read(self, operation, fence, deadline, records))
    }

    fn write<'a>(
        &'a mut self,
        operation: &'a Operation,
        fence: Option<Fence>,
        writes: &'a [Record],
    ) -> Step<'a, Result<Decision, Failure>> {
        Box::pin(Store::write(self, operation, fence, writes))
    }

    fn read_first_free<'a>(
        &'a mut self,
        operation: &'a Operation,
        least: i64,
        deadline: Nanos,
    ) -> Step<'a, Result<Option<(Key, Record)>, Failure>> {
        Box::pin(Store::read_first_free(self, operation, least, deadline))
    }

    fn finish(&mut self) -> Step<'_, ()> {
        Box::pin(Store::finish(self))
    }

    fn sever(&mut self, silent: bool) {
        Store::sever(self, silent);
    }
}
