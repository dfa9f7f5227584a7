//! `split`: the slotted counter. A hot key's value lies in several rows, and a write locks one.
//!
//! A write whose row has too little lets go of everything. It is rejected only by a view of all the
//! key's rows. Unless the order is "drawn", it waits for rows in ascending order, so it cannot deadlock.

use std::sync::Arc;

use async_trait::async_trait;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IteratorRandom;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Scheme, needs_transactions};
use crate::backend::{Access, ClientGroup, ExtraRow, Layout, ReadMode};
use crate::model::{
    Decision, Exclusion, Failure, Key, KeyTable, Kind, Nanos, Operation, Read, Record, Request,
    RowId, Store,
};
use crate::workload::{Order, Refusal, StrategySpec, Stream, Workload, stream};

const MOST_SLOTS: u32 = 1024;
/// One statement names all the rows of an operation.
const MOST_ROWS_AN_OPERATION: u64 = 4096;
const MOST_ROWS: u64 = 10_000_000;
/// Each key of such a table gets at least 1% of its draws.
const SMALL_TABLE: u32 = 100;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Split {
    /// For `split`: the number of rows of each hot key.
    slots: u32,
    pick: Pick,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Pick {
    Random,
    SkipLocked,
}

impl Default for Split {
    fn default() -> Self {
        Self {
            slots: 16,
            pick: Pick::Random,
        }
    }
}

/// How many of the table's first keys are split. In a small table that names no hot keys, all are hot.
fn split_keys(table: &KeyTable) -> u32 {
    match table.keys.len() as u32 {
        count @ ..=SMALL_TABLE if table.hot == 0 => count,
        _ => table.hot,
    }
}

impl Scheme for Split {
    fn access(&self) -> Access {
        match self.pick {
            Pick::Random => Access::ROW_LOCK,
            Pick::SkipLocked => Access {
                read: ReadMode::SkipLocked,
                ..Access::ROW_LOCK
            },
        }
    }

    fn exclusion(&self) -> Exclusion {
        Exclusion::Partial
    }

    fn caveat(&self) -> Option<String> {
        Some("A write sees only its own share of the value. A read sums all the key's rows, and the last writes before a sell-out lock them all.".into())
    }

    fn holders(&self, workload: &Workload) -> Option<u32> {
        let is_split = split_keys(&workload.key_space()[0]) > 0;
        Some(if is_split { self.slots } else { 1 })
    }

    fn validate(&self, _: &StrategySpec, workload: &Workload) -> Result<(), Refusal> {
        needs_transactions(workload)?;
        let slots = u64::from(self.slots);
        let hot: u64 = workload
            .key_space()
            .iter()
            .map(|table| u64::from(split_keys(table)))
            .sum();
        let widest = hot.min(workload.widest().into());
        let refusal = if !(1..=MOST_SLOTS).contains(&self.slots) {
            format!("must be from 1 to {MOST_SLOTS}")
        } else if hot * slots > MOST_ROWS {
            format!("{hot} hot keys would need over {MOST_ROWS} rows; lower it, or keys.hot")
        } else if widest * slots > MOST_ROWS_AN_OPERATION {
            format!(
                "{widest} hot keys at once would lock over {MOST_ROWS_AN_OPERATION} rows; lower it"
            )
        } else {
            return Ok(());
        };
        Err(("slots", refusal))
    }

    fn layout(&self, workload: &Workload) -> Layout {
        let space = workload.key_space();
        // A job's key holds its last tick, which is no sum.
        let tables = space.iter().filter(|_| workload.job_period().is_none());
        let extra_rows = tables.flat_map(|table| {
            let initial = table.initial / i64::from(self.slots);
            (table.keys.start..table.keys.start + split_keys(table))
                .flat_map(move |key| (1..self.slots).map(move |_| ExtraRow { key, initial }))
        });
        Layout {
            extra_rows: extra_rows.collect(),
            ..Layout::one_row_per_key(workload)
        }
    }

    fn wrap(&self, store: Box<dyn Store>, group: &ClientGroup, client: u32) -> Box<dyn Store> {
        let setup = &group.setup;
        Box::new(SplitStore {
            store,
            layout: setup.layout.clone(),
            pick: self.pick,
            order: setup.spec.order,
            random: stream(
                setup.workload.seed,
                setup.names.number as u32,
                Stream::Slots,
                client.into(),
            ),
            held: Vec::new(),
        })
    }
}

struct SplitStore {
    store: Box<dyn Store>,
    layout: Arc<Layout>,
    pick: Pick,
    order: Order,
    random: Xoshiro256PlusPlus,
    /// The rows that the attempt has locked, or has found too little in.
    held: Vec<HeldRow>,
}

#[derive(Clone, Copy)]
struct HeldRow {
    id: RowId,
    key: Key,
    record: Record,
}

impl SplitStore {
    fn is_split(&self, key: Key) -> bool {
        !self.layout.extra_rows_of(key).is_empty()
    }

    fn takes_split_key(&self, operation: &Operation) -> bool {
        operation.keys.iter().any(|key| self.is_split(*key))
    }

    fn any_row(&mut self, key: Key) -> RowId {
        self.layout
            .rows_of(key)
            .choose(&mut self.random)
            .unwrap_or(RowId::own_row_of(key))
    }

    /// The sum of the key's rows that are held.
    fn held_of(&self, key: Key) -> Record {
        let rows = || self.held.iter().filter(|row| row.key == key);
        Record {
            value: rows().map(|row| row.record.value).sum(),
            version: rows().map(|row| row.record.version).sum(),
        }
    }

    fn short_keys(&self, operation: &Operation) -> impl Iterator<Item = Key> {
        let is_short = |(key, need): &(Key, i64)| self.held_of(*key).value < *need;
        operation.needs().filter(is_short).map(|(key, _)| key)
    }

    async fn lock(
        &mut self,
        operation: &Operation,
        mut rows: Vec<RowId>,
        deadline: Nanos,
    ) -> Result<(), Failure> {
        if self.order == Order::Sorted {
            rows.sort_unstable();
        }
        self.read_rows(Request::new(operation, &rows), deadline)
            .await
    }

    async fn read_rows(&mut self, request: Request<'_>, deadline: Nanos) -> Result<(), Failure> {
        let mut records = Vec::new();
        self.store.read(request, deadline, &mut records).await?;
        for (&id, record) in request.rows.iter().zip(records) {
            let key = self.layout.row(id).key;
            self.held.push(HeldRow { id, key, record });
        }
        Ok(())
    }

    async fn let_go(&mut self) {
        self.held.clear();
        self.store.finish().await;
    }

    /// Locks a free row with enough of each split key; false if one has none. The whole keys come
    /// first, as nothing may be waited for while a slot is held out of order.
    async fn lock_free_rows(
        &mut self,
        operation: &Operation,
        deadline: Nanos,
    ) -> Result<bool, Failure> {
        let (split, whole): (Vec<Key>, Vec<Key>) =
            operation.keys.iter().partition(|key| self.is_split(**key));
        if !whole.is_empty() {
            self.lock(
                operation,
                whole.into_iter().map(RowId::own_row_of).collect(),
                deadline,
            )
            .await?;
        }
        for key in split {
            let rows: Vec<_> = self.layout.rows_of(key).collect();
            let least = (-operation.change(key, 0)).max(0);
            match self
                .store
                .read_first_free(Request::new(operation, &rows), least, deadline)
                .await?
            {
                Some((id, record)) => self.held.push(HeldRow { id, key, record }),
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    async fn lock_for_write(
        &mut self,
        operation: &Operation,
        deadline: Nanos,
    ) -> Result<(), Failure> {
        if self.pick == Pick::SkipLocked {
            if self.lock_free_rows(operation, deadline).await? {
                return Ok(());
            }
            self.let_go().await;
        }
        let mut rows: Vec<_> = operation
            .keys
            .iter()
            .map(|key| self.any_row(*key))
            .collect();
        self.lock(operation, rows.clone(), deadline).await?;
        let short: Vec<_> = self.short_keys(operation).collect();
        if short.is_empty() || short.iter().any(|key| !self.is_split(*key)) {
            return Ok(());
        }
        self.let_go().await;
        rows.extend(
            operation
                .needs()
                .flat_map(|(key, _)| self.layout.rows_of(key)),
        );
        rows.sort_unstable();
        rows.dedup();
        // Once a key is sold out, a plain read shows that without queueing for its rows.
        let look = Request {
            rows: &rows,
            operations: &[],
            kind: Kind::Read,
            is_plain_read: true,
            fence: None,
        };
        self.read_rows(look, deadline).await?;
        if self.short_keys(operation).next().is_some() {
            return Ok(());
        }
        self.let_go().await;
        self.lock(operation, rows, deadline).await
    }

    /// Applies the operation to the rows that are held. What is left of a key is spread evenly
    /// over them, so that the next writes find enough in one.
    fn apply(&mut self, operation: &Operation) {
        for &key in &operation.keys {
            let left = self.held_of(key).value + operation.change(key, 0);
            let mut rows: Vec<_> = self.held.iter_mut().filter(|row| row.key == key).collect();
            let count = rows.len() as i64;
            for (place, row) in (0..).zip(&mut rows) {
                row.record.value = left / count + i64::from(place < left % count);
            }
            rows[0].record.version += 1;
        }
    }
}

#[async_trait(?Send)]
impl Store for SplitStore {
    async fn read(
        &mut self,
        request: Request<'_>,
        deadline: Nanos,
        records: &mut Vec<Record>,
    ) -> Result<Read, Failure> {
        let operation = &request.operations[0];
        if !self.takes_split_key(operation) {
            return self.store.read(request, deadline, records).await;
        }
        if operation.kind != Kind::Read {
            return self
                .lock_for_write(operation, deadline)
                .await
                .map(|()| Read::Deferred);
        }
        let rows = operation
            .keys
            .iter()
            .flat_map(|key| self.layout.rows_of(*key));
        self.lock(operation, rows.collect(), deadline).await?;
        records.extend(operation.keys.iter().map(|key| self.held_of(*key)));
        Ok(Read::Records)
    }

    async fn write(
        &mut self,
        request: Request<'_>,
        writes: &[Record],
    ) -> Result<Decision, Failure> {
        let operation = &request.operations[0];
        if !self.takes_split_key(operation) {
            return self.store.write(request, writes).await;
        }
        if self.short_keys(operation).next().is_some() {
            return Ok(Decision::Rejected);
        }
        self.apply(operation);
        let (rows, writes): (Vec<_>, Vec<_>) =
            self.held.iter().map(|row| (row.id, row.record)).unzip();
        self.store
            .write(Request::new(operation, &rows), &writes)
            .await
    }

    async fn finish(&mut self) {
        self.let_go().await;
    }

    fn sever(&mut self, silent: bool) {
        self.store.sever(silent);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::rc::Rc;

    use super::*;
    use crate::workload::Source;

    fn beside_wallets(events: u32) -> Workload {
        let text = format!(
            "table = {{ events.count = {events}, wallets.count = 10000 }}
            operation.buy.steps = [{{ table = 'wallets', kind = 'debit' }}, {{ table = 'events', kind = 'debit' }}]
            [strategy.split]"
        );
        Source::new("test", &text).load().unwrap()
    }

    /// Rows that nobody else uses.
    struct Rows(Rc<RefCell<Vec<Record>>>);

    #[async_trait(?Send)]
    impl Store for Rows {
        async fn read(
            &mut self,
            request: Request<'_>,
            _: Nanos,
            records: &mut Vec<Record>,
        ) -> Result<Read, Failure> {
            records.extend(
                request
                    .rows
                    .iter()
                    .map(|row| self.0.borrow()[row.0 as usize]),
            );
            Ok(Read::Records)
        }

        async fn write(
            &mut self,
            request: Request<'_>,
            writes: &[Record],
        ) -> Result<Decision, Failure> {
            request
                .rows
                .iter()
                .zip(writes)
                .for_each(|(row, write)| self.0.borrow_mut()[row.0 as usize] = *write);
            Ok(Decision::Committed)
        }
    }

    #[tokio::test(flavor = "local")]
    async fn all_the_stock_is_sold_although_no_row_has_enough_for_an_order() {
        let text =
            "keys = { count = 1, initial = 37 }\noperation.buy.kind = 'debit'\n[strategy.split]";
        let layout = Split::default().layout(&Source::new("test", text).load().unwrap());
        let initial = layout.rows_of(0).map(|row| Record {
            value: layout.row(row).value,
            version: 0,
        });
        let rows = Rc::new(RefCell::new(Vec::from_iter(initial)));
        let mut split = SplitStore {
            store: Box::new(Rows(rows.clone())),
            layout: Arc::new(layout),
            pick: Pick::Random,
            order: Order::Sorted,
            random: stream(1, 0, Stream::Slots, 0),
            held: Vec::new(),
        };
        let order = Operation::new(Kind::Debit, 9, &[0]);
        let request = Request::new(&order, &[RowId(0)]);
        for expected in [[Decision::Committed; 4].as_slice(), &[Decision::Rejected]].concat() {
            assert_eq!(
                split.read(request, 0, &mut Vec::new()).await,
                Ok(Read::Deferred)
            );
            assert_eq!(split.write(request, &[]).await, Ok(expected));
            split.finish().await;
        }
        let sum = |field: fn(&Record) -> i64| rows.borrow().iter().map(field).sum::<i64>();
        assert_eq!((sum(|row| row.value), sum(|row| row.version)), (1, 4));
    }

    #[test]
    fn a_small_table_is_split_and_only_then_has_several_holders() {
        let split = Split::default();
        let shape = |workload: Workload| {
            (
                split.layout(&workload).extra_rows.len(),
                split.holders(&workload),
            )
        };
        assert_eq!(shape(beside_wallets(1)), (15, Some(16)));
        assert_eq!(shape(beside_wallets(1000)), (0, Some(1)));
    }
}
