//! What a strategy asks of a lock.

use async_trait::async_trait;

use super::{Failure, Nanos};

/// A token that rises with every grant of a lock.
pub type Fence = i64;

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

#[async_trait(?Send)]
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
