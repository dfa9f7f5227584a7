//! Records in memory. Each read and each write is atomic, and nothing more, as on a real server.

use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use prefetch_index::prefetch_index;
use smallvec::SmallVec;

use crate::backend::{Access, ClientGroup, Namespace, Setup, StoreKind, System, WriteMode};
use crate::model::{
    Decision, Error, Failure, Fence, Locked, Nanos, Operation, Read, Reason, Record, Request,
    Retention, RowId, Store,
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
                    .map(RowId)
                    .map(row)
                    .map(Mutex::new)
                    .collect(),
            )
        })
    }

    /// The rows in the order of `ids`, locked in ascending order so that threads cannot deadlock.
    #[inline]
    fn lock(&self, ids: &[RowId]) -> SmallVec<[MutexGuard<'_, Row>; 1]> {
        match ids {
            [id] => SmallVec::from_buf([self.lock_one(*id)]),
            _ => self.lock_several(ids),
        }
    }

    fn lock_one(&self, id: RowId) -> MutexGuard<'_, Row> {
        self.0[id.0 as usize].locked()
    }

    fn lock_several(&self, ids: &[RowId]) -> SmallVec<[MutexGuard<'_, Row>; 1]> {
        let lock = |id| self.lock_one(id);
        if ids.is_sorted() {
            return ids.iter().copied().map(lock).collect();
        }
        let mut places: SmallVec<[usize; 4]> = (0..ids.len()).collect();
        places.sort_unstable_by_key(|place| ids[*place]);
        let mut rows: SmallVec<[_; 4]> = places
            .into_iter()
            .map(|place| (place, lock(ids[place])))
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

    async fn open(&self, group: &ClientGroup) -> Result<Vec<Box<dyn Store>>, Error> {
        let rows = Rows::of(&group.setup);
        let access = group.setup.access;
        Ok(group
            .clients
            .iter()
            .map(|_| {
                Box::new(MemoryClient {
                    rows: rows.clone(),
                    access,
                }) as _
            })
            .collect())
    }

    async fn read_back(
        &self,
        setup: &Setup,
        see: &mut dyn FnMut(RowId, Record),
    ) -> Result<Retention, Error> {
        let rows = Rows::of(setup);
        (0..setup.layout.row_count())
            .map(RowId)
            .for_each(|id| see(id, rows.lock_one(id).record));
        Ok(Retention::Kept)
    }
}

struct MemoryClient {
    rows: Arc<Rows>,
    access: Access,
}

#[async_trait(?Send)]
impl Store for MemoryClient {
    fn prefetch(&self, operation: &Operation) {
        for &key in &operation.keys {
            prefetch_index(&self.rows.0, key as usize);
        }
    }

    async fn read(
        &mut self,
        request: Request<'_>,
        _: Nanos,
        records: &mut Vec<Record>,
    ) -> Result<Read, Failure> {
        if !self.access.reads_for(request.kind) {
            return Ok(Read::Deferred);
        }
        let mut rows = self.rows.lock(request.rows);
        if let Some(fence) = request.fence {
            if rows.iter().any(|row| row.fence >= fence) {
                return Err(Failure::Retry(Reason::Fenced));
            }
            rows.iter_mut().for_each(|row| row.fence = fence);
        }
        records.extend(rows.iter().map(|row| row.record));
        Ok(Read::Records)
    }

    async fn write(
        &mut self,
        request: Request<'_>,
        writes: &[Record],
    ) -> Result<Decision, Failure> {
        let mut rows = self.rows.lock(request.rows);
        if request
            .fence
            .is_some_and(|fence| rows.iter().any(|row| row.fence != fence))
        {
            return Err(Failure::Retry(Reason::Fenced));
        }
        match self.access.write {
            WriteMode::Unconditional => {}
            WriteMode::IfVersionUnchanged => {
                let read = request
                    .rows
                    .iter()
                    .zip(writes)
                    .map(|(id, write)| request.version_read(*id, *write));
                if !rows.iter().map(|row| row.record.version).eq(read) {
                    return Err(Failure::Retry(Reason::Conflict));
                }
            }
            WriteMode::Relative => return Ok(add_to(&mut rows, request)),
        }
        rows.iter_mut()
            .zip(writes)
            .for_each(|(row, write)| row.record = *write);
        Ok(Decision::Committed)
    }
}

/// Applies the operation to all its `rows`, or to none if one has too little.
fn add_to(rows: &mut [MutexGuard<'_, Row>], request: Request<'_>) -> Decision {
    if rows
        .iter()
        .zip(request.rows)
        .any(|(row, id)| row.record.value + request.change(*id) < 0)
    {
        return Decision::Rejected;
    }
    for (row, id) in rows.iter_mut().zip(request.rows) {
        row.record.value += request.change(*id);
        row.record.version += 1;
    }
    Decision::Committed
}
