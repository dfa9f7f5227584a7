//! The one strategy: any lock, or none, in front of any store's scheme.

use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, select};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

use super::StrategyConfig;
use super::row_by_row::RowByRow;
use crate::backend::{ClientGroup, Clients, Setup};
use crate::clock::{Clock, Meter};
use crate::model::*;
use crate::workload::{Granularity, Order};

/// Connects the group's clients.
pub async fn open_clients(
    strategy: &StrategyConfig,
    group: &ClientGroup,
) -> Result<Vec<(Guarded, Rc<Meter>)>, Error> {
    let Clients { stores, locks } = match strategy.lock {
        Some(lock) => lock.open_with_store(strategy.store, group).await?,
        None => Clients {
            stores: strategy.store.open(group).await?,
            locks: Vec::new(),
        },
    };
    let mut locks = locks.into_iter();
    let row_by_row = !strategy.workload.store.transactions && !strategy.scheme.is_service();
    let stores = stores.into_iter().map(|store| {
        if row_by_row {
            Box::new(RowByRow::new(store))
        } else {
            store
        }
    });
    let exclusion = strategy.exclusion();
    let client = |(store, number): (_, &u32)| Guarded {
        guard: locks
            .next()
            .map(|lock| Guard::new(lock, &group.setup, group.clock.clone())),
        store: strategy.scheme.wrap(store, group, *number),
        exclusion,
        is_service: strategy.scheme.is_service(),
        row_by_row,
        fence: None,
        has_asked_for_lock: false,
    };
    Ok(stores
        .zip(&group.clients)
        .map(client)
        .zip(group.meters.iter().cloned())
        .collect())
}

pub struct Guarded {
    guard: Option<Guard>,
    store: Box<dyn AnyStore>,
    exclusion: Exclusion,
    is_service: bool,
    row_by_row: bool,
    fence: Option<Fence>,
    has_asked_for_lock: bool,
}

impl Strategy for Guarded {
    fn exclusion(&self) -> Exclusion {
        self.exclusion
    }

    fn is_service(&self) -> bool {
        self.is_service
    }

    fn prefetch(&self, operation: &Operation) {
        self.store.prefetch(operation);
    }

    async fn enter(
        &mut self,
        operation: &Operation,
        deadline: Nanos,
        records: &mut Vec<Record>,
    ) -> Result<(), Failure> {
        self.fence = None;
        self.has_asked_for_lock = !operation.is_plain_read;
        if let Some(guard) = self.guard.as_mut().filter(|_| self.has_asked_for_lock) {
            self.fence = guard.acquire(operation, deadline).await?;
        }
        renewing(
            &mut self.guard,
            pin!(self.store.read(operation, self.fence, deadline, records)),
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
            pin!(self.store.write(operation, self.fence, writes)),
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
            let first = operation.on(operation.keys[..1].into());
            partial_write = match self.store.write(&first, self.fence, &writes[..1]).await {
                Ok(Decision::Committed) => PartialWrite::Certain,
                Err(Failure::Unknown(_)) => PartialWrite::Possible,
                Ok(Decision::Rejected) | Err(_) => PartialWrite::Nothing,
            };
        }
        self.store.sever(silent);
        if let Some(guard) = &mut self.guard {
            guard.lock.abandon(silent);
            guard.held = None;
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

/// Runs `step`, with the watchdog beside it if the lease is to be renewed. The watchdog is no task
/// of its own, so it cannot outlive its holder or go on while the holder is stalled.
async fn renewing<T>(guard: &mut Option<Guard>, step: impl Future<Output = T> + Unpin) -> T {
    match guard.as_mut().filter(|guard| guard.renews) {
        None => step.await,
        Some(guard) => match select(step, Box::pin(guard.keep_renewing())).await {
            Either::Left((output, _)) => output,
            Either::Right(((), step)) => step.await,
        },
    }
}

struct Guard {
    lock: Box<dyn AnyLock>,
    clock: Clock,
    granularity: Granularity,
    order: Order,
    lease: Option<Nanos>,
    renews: bool,
    fences: bool,
    names: Vec<u64>,
    held: Option<HeldLease>,
}

/// A lease that is held.
#[derive(Clone, Copy)]
struct HeldLease {
    /// When the lease ends. It is counted from the reply, so by then it has certainly run out.
    ends: Nanos,
    renew_at: Nanos,
    lost: bool,
}

impl Guard {
    fn new(lock: Box<dyn AnyLock>, setup: &Setup, clock: Clock) -> Self {
        let spec = &setup.spec;
        Self {
            lease: setup
                .granted_lease
                .get()
                .copied()
                .or(spec.lease.map(|lease| lease.0)),
            lock,
            clock,
            granularity: spec.granularity.unwrap_or_default(),
            order: spec.order,
            renews: spec.renew == Some(true),
            fences: spec.is_fenced(),
            names: Vec::new(),
            held: None,
        }
    }

    fn new_lease(&self) -> Option<HeldLease> {
        let lease = self.lease?;
        let now = self.clock.now();
        Some(HeldLease {
            ends: now + lease,
            renew_at: now + lease / 3,
            lost: false,
        })
    }

    async fn acquire(
        &mut self,
        operation: &Operation,
        deadline: Nanos,
    ) -> Result<Option<Fence>, Failure> {
        name_locks(
            &operation.keys,
            self.granularity,
            self.order,
            &mut self.names,
        );
        let shared = operation.kind == Kind::Read;
        let request = LockRequest {
            names: &self.names,
            shared,
            deadline: (operation.kind != Kind::Job).then_some(deadline),
        };
        let fence = self.lock.acquire(request).await?;
        self.held = self.new_lease();
        Ok((self.fences && !shared).then_some(fence))
    }

    /// Returns only if the lease is lost.
    async fn keep_renewing(&mut self) {
        while let Some(held) = self.held.filter(|held| !held.lost) {
            self.clock.sleep_until(held.renew_at).await;
            self.held = match self.lock.renew().await {
                Ok(true) => self.new_lease(),
                Ok(false) => Some(HeldLease { lost: true, ..held }),
                Err(_) => self.new_lease().map(|next| HeldLease {
                    renew_at: next.renew_at,
                    ..held
                }),
            };
        }
    }

    async fn release(&mut self) -> ReleaseOutcome {
        let overdue = self
            .held
            .take()
            .is_some_and(|held| held.lost || self.clock.recent() > held.ends);
        // A release that fails changes no outcome: the lease or the closed connection frees the
        // lock.
        ReleaseOutcome {
            lease_expired: overdue,
            not_owner: self.lock.release().await == Ok(false),
        }
    }
}

fn name_locks(keys: &[Key], granularity: Granularity, order: Order, names: &mut Vec<u64>) {
    names.clear();
    match granularity {
        Granularity::Key => names.extend(keys.iter().map(|key| u64::from(*key))),
        Granularity::Global => names.push(0),
        // A sum does not depend on the order; 63 bits fit a SQL integer.
        Granularity::KeySet => {
            // Every shard must get the same name, whatever built it.
            let hash = |key: &Key| Xoshiro256PlusPlus::seed_from_u64((*key).into()).next_u64();
            names.push(keys.iter().map(hash).fold(0, u64::wrapping_add) >> 1);
        }
        Granularity::Stripes(stripes) => {
            for stripe in keys.iter().map(|key| u64::from(key % stripes)) {
                if !names.contains(&stripe) {
                    names.push(stripe);
                }
            }
            if order == Order::Sorted {
                names.sort_unstable();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(keys: &[Key], granularity: Granularity, order: Order) -> Vec<u64> {
        let mut names = Vec::new();
        name_locks(keys, granularity, order, &mut names);
        names
    }

    #[test]
    fn stripes_are_taken_once_each_and_in_their_own_order() {
        assert_eq!(
            named(&[3, 5, 7], Granularity::Stripes(4), Order::Sorted),
            [1, 3]
        );
        assert_eq!(
            named(&[3, 5, 7], Granularity::Stripes(4), Order::Drawn),
            [3, 1]
        );
    }

    #[test]
    fn only_equal_key_sets_share_a_name() {
        let set = |keys| named(keys, Granularity::KeySet, Order::Drawn);
        assert_eq!(set(&[2, 3]), set(&[3, 2]));
        assert!(set(&[2, 3]) != set(&[2]) && set(&[2, 3]) != set(&[1, 4]));
    }
}
