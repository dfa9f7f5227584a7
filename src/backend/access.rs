//! What a strategy asks of a store: how rows are read and written, and which rows there are.

use crate::model::{Key, KeySpace, Kind, RowId};
use crate::workload::Workload;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Access {
    pub read: ReadMode,
    pub write: WriteMode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReadMode {
    Plain,
    /// The read locks its rows until the commit. Unless it `waits`, a locked row is a retry.
    Locking {
        waits: bool,
        /// PostgreSQL's `FOR NO KEY UPDATE`, which lets others refer to the row.
        spares_key: bool,
    },
    /// Like a locking read that waits, and a key's rows can also be searched for one that is free.
    SkipLocked,
    /// The read and the write are one serializable transaction.
    Serializable,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteMode {
    /// Sets what was worked out from the read. A lock that fails then shows as a lost update.
    Unconditional,
    /// Sets what was worked out from the read, unless the row's version has changed since.
    IfVersionUnchanged,
    /// Adds to the stored value, unless that would go below zero. It needs no read.
    Relative,
}

impl Access {
    pub const UNGUARDED: Self = Self {
        read: ReadMode::Plain,
        write: WriteMode::Unconditional,
    };

    pub const ROW_LOCK: Self = Self {
        read: ReadMode::Locking {
            waits: true,
            spares_key: false,
        },
        write: WriteMode::Unconditional,
    };
    pub const OPTIMISTIC: Self = Self {
        read: ReadMode::Plain,
        write: WriteMode::IfVersionUnchanged,
    };

    pub fn reads_in_transaction(self) -> bool {
        match self.read {
            ReadMode::Plain => false,
            ReadMode::Locking { .. } | ReadMode::SkipLocked | ReadMode::Serializable => true,
        }
    }

    /// Whether an operation of that `kind` reads at all.
    pub fn reads_for(self, kind: Kind) -> bool {
        match self.write {
            WriteMode::Unconditional | WriteMode::IfVersionUnchanged => true,
            WriteMode::Relative => kind == Kind::Read,
        }
    }
}

/// The rows of a trial. Each key has the row of its own number, and any extra rows follow those.
#[derive(Debug, Clone)]
pub struct Layout {
    pub keys: u32,
    /// A key's starting value there is the sum over its rows.
    pub tables: KeySpace,
    /// The further rows of the keys that have several, in order of key.
    pub extra_rows: Vec<ExtraRow>,
}

/// A further row of a key. Its starting value is taken out of the key's own row.
#[derive(Debug, Clone, Copy)]
pub struct ExtraRow {
    pub key: Key,
    pub initial: i64,
}

/// A row as it is loaded.
#[derive(Debug, Clone, Copy)]
pub struct InitialRow {
    pub key: Key,
    pub value: i64,
}

impl Layout {
    pub fn one_row_per_key(workload: &Workload) -> Self {
        Self {
            keys: workload.key_count(),
            tables: workload.key_space(),
            extra_rows: Vec::new(),
        }
    }

    pub fn row_count(&self) -> u32 {
        self.keys + self.extra_rows.len() as u32
    }

    pub fn extra_rows_of(&self, key: Key) -> &[ExtraRow] {
        let from = &self.extra_rows[self.extra_rows.partition_point(|row| row.key < key)..];
        &from[..from.partition_point(|row| row.key == key)]
    }

    /// The numbers of a key's rows, ascending.
    pub fn rows_of(&self, key: Key) -> impl Iterator<Item = RowId> + use<> {
        let first = self.keys + self.extra_rows.partition_point(|row| row.key < key) as u32;
        std::iter::once(key)
            .chain(first..first + self.extra_rows_of(key).len() as u32)
            .map(RowId)
    }

    /// The place of the table that the row belongs to.
    pub fn table_of_row(&self, row: RowId) -> usize {
        self.tables
            .place_of(self.extra_row(row).map_or(row.0, |extra| extra.key))
    }

    fn extra_row(&self, row: RowId) -> Option<ExtraRow> {
        Some(self.extra_rows[row.0.checked_sub(self.keys)? as usize])
    }

    /// `row` must be below [`Self::row_count`].
    pub fn row(&self, row: RowId) -> InitialRow {
        if let Some(ExtraRow { key, initial }) = self.extra_row(row) {
            return InitialRow {
                key,
                value: initial,
            };
        }
        let elsewhere: i64 = self
            .extra_rows_of(row.0)
            .iter()
            .map(|row| row.initial)
            .sum();
        InitialRow {
            key: row.0,
            value: self.tables.table_of(row.0).initial - elsewhere,
        }
    }
}
