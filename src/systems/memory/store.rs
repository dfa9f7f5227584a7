//! Records in memory. Each read and each write is atomic, and nothing more, as on a real server.

use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use prefetch_index::prefetch_index;
use smallvec::SmallVec;

use crate::backend::{Access, ClientGroup, Namespace, Setup, StoreKind, System, WriteMode};
use crate::model::{
    AnyStore, Decision, Error, Failure, Fence, Key, Nanos, Operation, Reason, Record, Retention,
    Store,
};

pub struct MemoryStore;

struct Row {
    record: Record,
    fence: Fence,
}

struct Rows(Vec<Mutex<Row>>);

impl Rows {
    fn of(setup: &Setup) -> Arc<Self> {
        let row = |number| Row {
            record: Record {
                value: setup.layout.row(number).value,
                version: 0,
            },
            fence: 0,
        };
        setup.shared(|| {
            Self(
                (0..setup.layout.row_count())
                    .map(row)
                    .map(Mutex::new)
                    .collect(),
            )
        })
    }

    /// The rows in the order of `keys`, locked in ascending order so that threads cannot deadlock.
    #[inline]
    fn lock(&self, keys: &[Key]) -> SmallVec<[MutexGuard<'_, Row>; 1]> {
        match keys {
            [key] => SmallVec::from_buf([self.lock_one(*key)]),
            _ => self.lock_several(keys),
        }
    }

    fn lock_one(&self, key: Key) -> MutexGuard<'_, Row> {
        self.0[key as usize].lock().expect("no holder panics")
    }

    fn lock_several(&self, keys: &[Key]) -> SmallVec<[MutexGuard<'_, Row>; 1]> {
        let lock = |key| self.lock_one(key);
        if keys.is_sorted() {
            return keys.iter().copied().map(lock).collect();
        }
        let mut places: SmallVec<[usize; 4]> = (0..keys.len()).collect();
        places.sort_unstable_by_key(|place| keys[*place]);
        let mut rows: SmallVec<[_; 4]> = places
            .into_iter()
            .map(|place| (place, lock(keys[place])))
            .collect();
        rows.sort_unstable_by_key(|(place, _)| *place);
        rows.into_iter().map(|(_, row)| row).collect()
    }
}

#[async_trait(?Send)]
impl StoreKind for MemoryStore {
    fn name(&self) -> &'static str {
        "memory"
    }

    fn system(&self) -> Option<&'static dyn System> {
        None
    }

    fn supports(&self, access: Access) -> bool {
        !access.reads_in_transaction()
    }

    fn data_name(&self, _: &Namespace) -> Option<String> {
        None
    }

    fn connections(&self, _: &Setup) -> u32 {
        0
    }

    fn statements(&self, _: &Setup) -> Vec<String> {
        Vec::new()
    }

    async fn load(&self, setup: &Setup) -> Result<(), Error> {
        Rows::of(setup);
        Ok(())
    }

    async fn open(&self, group: &ClientGroup) -> Result<Vec<Box<dyn AnyStore>>, Error> {
        let rows = Rows::of(&group.setup);
        let access = group.setup.access;
        Ok(group
            .clients
            .iter()
            .map(|_| {
                Box::new(Client {
                    rows: rows.clone(),
                    access,
                }) as _
            })
            .collect())
    }

    async fn read_back(
        &self,
        setup: &Setup,
        see: &mut dyn FnMut(Key, Record),
    ) -> Result<Retention, Error> {
        let rows = Rows::of(setup);
        (0..setup.layout.row_count()).for_each(|key| see(key, rows.lock(&[key])[0].record));
        Ok(Retention::Kept)
    }
}

struct Client {
    rows: Arc<Rows>,
    access: Access,
}

impl Store for Client {
    fn prefetch(&self, operation: &Operation) {
        for &key in &operation.keys {
            prefetch_index(&self.rows.0, key as usize);
        }
    }

    async fn read(
        &mut self,
        operation: &Operation,
        fence: Option<Fence>,
        _: Nanos,
        records: &mut Vec<Record>,
    ) -> Result<(), Failure> {
        if !self.access.reads_for(operation.kind) {
            return Ok(());
        }
        let mut rows = self.rows.lock(&operation.keys);
        if let Some(fence) = fence {
            if rows.iter().any(|row| row.fence >= fence) {
                return Err(Failure::Retry(Reason::Fenced));
            }
            rows.iter_mut().for_each(|row| row.fence = fence);
        }
        records.extend(rows.iter().map(|row| row.record));
        Ok(())
    }

    async fn write(
        &mut self,
        operation: &Operation,
        fence: Option<Fence>,
        writes: &[Record],
    ) -> Result<Decision, Failure> {
        let mut rows = self.rows.lock(&operation.keys);
        if fence.is_some_and(|fence| rows.iter().any(|row| row.fence != fence)) {
            return Err(Failure::Retry(Reason::Fenced));
        }
        match self.access.write {
            WriteMode::Unconditional => {}
            WriteMode::IfVersionUnchanged => {
                let read = operation
                    .keys
                    .iter()
                    .zip(writes)
                    .map(|(key, write)| operation.version_read(*key, *write));
                if !rows.iter().map(|row| row.record.version).eq(read) {
                    return Err(Failure::Retry(Reason::Conflict));
                }
            }
            WriteMode::Relative => return Ok(add_to(&mut rows, operation)),
        }
        rows.iter_mut()
            .zip(writes)
            .for_each(|(row, write)| row.record = *write);
        Ok(Decision::Committed)
    }
}

/// Applies the operation to all its `rows`, or to none if one has too little.
fn add_to(rows: &mut [MutexGuard<'_, Row>], operation: &Operation) -> Decision {
    let changed = |row: &Row, key: Key| row.record.value + operation.change(key, row.record.value);
    if rows
        .iter()
        .zip(&operation.keys)
        .any(|(row, &key)| changed(row, key) < 0)
    {
        return Decision::Rejected;
    }
    for (row, &key) in rows.iter_mut().zip(&operation.keys) {
        row.record = Record {
            value: changed(row, key),
            version: row.record.version + 1,
        };
    }
    Decision::Committed
}
