//! What a strategy asks of a store.

use async_trait::async_trait;

use super::{Decision, Failure, Fence, Key, Kind, Nanos, Operation, Record};

/// The number of a row of the trial's table. Each key has the row of its own number, and a scheme
/// may give it further ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowId(pub u32);

impl RowId {
    pub fn own_row_of(key: Key) -> Self {
        Self(key)
    }
}

/// The rows to read or write, and for whom.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// Distinct, and in the order in which they are to be locked.
    pub rows: &'a [RowId],
    /// The operations that it serves, whose own SQL runs with it.
    pub operations: &'a [Operation],
    pub kind: Kind,
    /// A read that takes no lock, whatever the strategy.
    pub is_plain_read: bool,
    /// With one, a read first raises the rows' fences to it, and a write needs them to be so still.
    pub fence: Option<Fence>,
}

impl<'a> Request<'a> {
    pub fn new(operation: &'a Operation, rows: &'a [RowId]) -> Self {
        Self {
            rows,
            operations: std::slice::from_ref(operation),
            kind: operation.kind,
            is_plain_read: operation.is_plain_read,
            fence: None,
        }
    }

    /// What its operations add to a key's own row.
    pub fn change(self, row: RowId) -> i64 {
        self.operations
            .iter()
            .map(|operation| operation.change(row.0, 0))
            .sum()
    }

    /// The version of a key's own row from which `write` was worked out.
    pub fn version_read(self, row: RowId, write: Record) -> i64 {
        let writers = self
            .operations
            .iter()
            .filter(|operation| operation.keys.contains(&row.0));
        write.version - writers.count() as i64
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Read {
    /// There is a record for each row.
    Records,
    /// There is none, and the write works out the new values itself.
    #[default]
    Deferred,
}

#[async_trait(?Send)]
pub trait Store {
    /// Tells it of an operation that is soon to come, so that its data may be in the cache by then.
    fn prefetch(&self, _operation: &Operation) {}

    /// Adds the rows' records to `records`, in their order.
    async fn read(
        &mut self,
        request: Request<'_>,
        deadline: Nanos,
        records: &mut Vec<Record>,
    ) -> Result<Read, Failure>;

    /// Locks and reads the first of the rows that nobody holds and that has at least `least`,
    /// without waiting.
    async fn read_first_free(
        &mut self,
        _request: Request<'_>,
        _least: i64,
        _deadline: Nanos,
    ) -> Result<Option<(RowId, Record)>, Failure> {
        Err(Failure::fatal("this store cannot skip locked rows"))
    }

    /// Writes all rows or none.
    async fn write(&mut self, request: Request<'_>, writes: &[Record])
    -> Result<Decision, Failure>;

    /// Rolls back a transaction that is still open.
    async fn finish(&mut self) {}

    /// Drops the connection without a word. It closes, unless `silent`.
    fn sever(&mut self, _silent: bool) {}
}
