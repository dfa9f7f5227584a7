//! Records in memory. Each read and each write is atomic, and nothing more, as on a real server.

use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use smallvec::SmallVec;

use crate::backend::{Crew, Scheme, Setup, StoreKind, System};
use crate::model::{
    AnyStore, Decision, Error, Failure, Fence, Key, Kind, Nanos, Operation, Reason, Record, Retention, Store,
};

pub struct MemoryStore;

struct Row {
    record: Record,
    fence: Fence,
}

struct Rows(Vec<Mutex<Row>>);

impl Rows {
    fn of(setup: &Setup) -> Arc<Self> {
        let record = Record { value: setup.workload.initial(), version: 0 };
        setup.shared(|| Self((0..setup.workload.keys.count).map(|_| Mutex::new(Row { record, fence: 0 })).collect()))
    }

    /// The rows in the order of `keys`, locked in ascending order so that threads cannot deadlock.
    fn lock(&self, keys: &[Key]) -> SmallVec<[MutexGuard<'_, Row>; 4]> {
        let lock = |key: Key| self.0[key as usize].lock().expect("no holder panics");
        if keys.is_sorted() {
            return keys.iter().copied().map(lock).collect();
        }
        let mut places: SmallVec<[usize; 4]> = (0..keys.len()).collect();
        places.sort_unstable_by_key(|place| keys[*place]);
        let mut rows: SmallVec<[_; 4]> = places.into_iter().map(|place| (place, lock(keys[place]))).collect();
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

    async fn open(&self, crew: &Crew) -> Result<Vec<Box<dyn AnyStore>>, Error> {
        let (rows, scheme) = (Rows::of(&crew.setup), crew.setup.scheme);
        Ok(crew.clients.iter().map(|_| Box::new(Client { rows: rows.clone(), scheme }) as _).collect())
    }

    async fn read_back(&self, setup: &Setup, see: &mut dyn FnMut(Key, Record)) -> Result<Retention, Error> {
        let rows = Rows::of(setup);
        (0..setup.workload.keys.count).for_each(|key| see(key, rows.lock(&[key])[0].record));
        Ok(Retention::Kept)
    }
}

struct Client {
    rows: Arc<Rows>,
    scheme: Scheme,
}

impl Store for Client {
    async fn read(
        &mut self,
        operation: &Operation,
        fence: Option<Fence>,
        _: Nanos,
        records: &mut Vec<Record>,
    ) -> Result<(), Failure> {
        if self.scheme == Scheme::Atomic && operation.kind != Kind::Read {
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
        if self.scheme == Scheme::Atomic {
            let changed =
                |(row, &key): (&MutexGuard<'_, Row>, &Key)| row.record.value + operation.change(key, row.record.value);
            let values: SmallVec<[i64; 4]> = rows.iter().zip(&operation.keys).map(changed).collect();
            if values.iter().any(|value| *value < 0) {
                return Ok(Decision::Rejected);
            }
            rows.iter_mut()
                .zip(values)
                .for_each(|(row, value)| row.record = Record { value, version: row.record.version + 1 });
            return Ok(Decision::Committed);
        }
        if self.scheme == Scheme::Optimistic
            && rows.iter().zip(writes).any(|(row, write)| row.record.version + 1 != write.version)
        {
            return Err(Failure::Retry(Reason::Conflict));
        }
        rows.iter_mut().zip(writes).for_each(|(row, write)| row.record = *write);
        Ok(Decision::Committed)
    }
}
