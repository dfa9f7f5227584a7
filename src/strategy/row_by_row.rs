//! A store that is atomic only per row.

use crate::model::{AnyStore, Decision, Failure, Fence, Nanos, Operation, Record, Store};

pub struct RowByRow {
    store: Box<dyn AnyStore>,
    /// The operation, cut down to one key.
    part: Operation,
    read: Vec<Record>,
}

impl RowByRow {
    pub fn new(store: Box<dyn AnyStore>) -> Self {
        Self {
            store,
            part: Operation::default(),
            read: Vec::new(),
        }
    }

    fn narrow(&mut self, operation: &Operation, place: usize) {
        let mut keys = std::mem::take(&mut self.part.keys);
        keys.clear();
        keys.push(operation.keys[place]);
        self.part = operation.on(keys);
    }
}

impl Store for RowByRow {
    async fn read(
        &mut self,
        operation: &Operation,
        fence: Option<Fence>,
        deadline: Nanos,
        records: &mut Vec<Record>,
    ) -> Result<(), Failure> {
        for place in 0..operation.keys.len() {
            self.narrow(operation, place);
            self.read.clear();
            self.store
                .read(&self.part, fence, deadline, &mut self.read)
                .await?;
            records.extend(&self.read);
        }
        Ok(())
    }

    async fn write(
        &mut self,
        operation: &Operation,
        fence: Option<Fence>,
        writes: &[Record],
    ) -> Result<Decision, Failure> {
        for place in 0..operation.keys.len() {
            self.narrow(operation, place);
            match self
                .store
                .write(
                    &self.part,
                    fence,
                    writes.get(place..=place).unwrap_or_default(),
                )
                .await
            {
                Ok(Decision::Committed) => {}
                refused if place == 0 => return refused,
                // If the last row was written after all, the operation is whole. The audit tells.
                Err(unknown @ Failure::Unknown(_)) if place + 1 == operation.keys.len() => {
                    return Err(unknown);
                }
                _ => return Err(Failure::Torn),
            }
        }
        Ok(Decision::Committed)
    }

    async fn finish(&mut self) {
        self.store.finish().await;
    }

    fn sever(&mut self, silent: bool) {
        self.store.sever(silent);
    }
}
