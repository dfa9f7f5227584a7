//! lockbench's own strategy: any lock, or none, in front of any store's scheme.

use std::pin::pin;

use super::guard::{Guard, renewing};
use super::row_by_row::RowByRow;
use super::{Scheme, StrategyConfig};
use crate::backend::ClientGroup;
use crate::model::*;

pub async fn open(
    strategy: &StrategyConfig,
    scheme: &dyn Scheme,
    group: &ClientGroup,
) -> Result<Vec<Guarded>, Error> {
    let stores = strategy.store.open(group).await?;
    let mut guards = Guard::open(strategy.lock, group).await?.into_iter();
    let row_by_row = !strategy.workload.store.transactions;
    let exclusion = strategy.exclusion();
    let client = |(store, number): (_, &u32)| Guarded {
        guard: guards.next(),
        store: scheme.wrap(
            if row_by_row {
                Box::new(RowByRow(store))
            } else {
                store
            },
            group,
            *number,
        ),
        exclusion,
        row_by_row,
        rows: Vec::new(),
        fence: None,
        has_asked_for_lock: false,
    };
    Ok(stores.into_iter().zip(&group.clients).map(client).collect())
}

pub struct Guarded {
    guard: Option<Guard>,
    store: Box<dyn Store>,
    exclusion: Exclusion,
    row_by_row: bool,
    /// The own rows of the keys of the operation under way.
    rows: Vec<RowId>,
    fence: Option<Fence>,
    has_asked_for_lock: bool,
}

fn request<'a>(operation: &'a Operation, rows: &'a [RowId], fence: Option<Fence>) -> Request<'a> {
    Request {
        fence,
        ..Request::new(operation, rows)
    }
}

impl Steps for Guarded {
    fn exclusion(&self) -> Exclusion {
        self.exclusion
    }

    fn prefetch(&self, operation: &Operation) {
        self.store.prefetch(operation);
    }

    async fn enter(
        &mut self,
        operation: &Operation,
        deadline: Nanos,
        records: &mut Vec<Record>,
    ) -> Result<Read, Failure> {
        self.fence = None;
        self.rows.clear();
        self.rows
            .extend(operation.keys.iter().copied().map(RowId::own_row_of));
        self.has_asked_for_lock = !operation.is_plain_read;
        if let Some(guard) = self.guard.as_mut().filter(|_| self.has_asked_for_lock) {
            self.fence = guard.acquire(operation, deadline).await?;
        }
        renewing(
            &mut self.guard,
            self.store.read(
                request(operation, &self.rows, self.fence),
                deadline,
                records,
            ),
        )
        .await
    }

    async fn hold(&mut self, work: impl Future<Output = ()>) {
        renewing(&mut self.guard, pin!(work)).await;
    }

    async fn stall(&mut self, pause: impl Future<Output = ()>) {
        self.guard.iter_mut().for_each(|guard| guard.lock.stall());
        pause.await;
    }

    async fn commit(
        &mut self,
        operation: &Operation,
        writes: &[Record],
    ) -> Result<Decision, Failure> {
        renewing(
            &mut self.guard,
            self.store
                .write(request(operation, &self.rows, self.fence), writes),
        )
        .await
    }

    async fn leave(&mut self) -> ReleaseOutcome {
        self.store.finish().await;
        match self.guard.as_mut().filter(|_| self.has_asked_for_lock) {
            Some(guard) => guard.release().await,
            None => ReleaseOutcome::default(),
        }
    }

    async fn abandon(
        &mut self,
        operation: &Operation,
        writes: &[Record],
        silent: bool,
    ) -> PartialWrite {
        // Without transactions the worst moment to die is between two rows.
        let mut partial_write = PartialWrite::Nothing;
        if self.row_by_row && writes.len() > 1 {
            let first = request(operation, &self.rows[..1], self.fence);
            partial_write = match self.store.write(first, &writes[..1]).await {
                Ok(Decision::Committed) => PartialWrite::Certain,
                Err(Failure::Unknown(_)) => PartialWrite::Possible,
                Ok(Decision::Rejected) | Err(_) => PartialWrite::Nothing,
            };
        }
        self.store.sever(silent);
        if let Some(guard) = &mut self.guard {
            guard.abandon(silent);
        }
        // With the connection gone this sends nothing; it only forgets the transaction.
        self.store.finish().await;
        partial_write
    }

    fn disconnect(&mut self) {
        match &mut self.guard {
            Some(guard) => guard.lock.disconnect(),
            None => self.store.sever(false),
        }
    }
}
