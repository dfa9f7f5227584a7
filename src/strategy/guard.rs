//! An outside lock as a strategy holds it: its names, its lease and its renewal.

use std::pin::pin;

use futures_util::future::{Either, select};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

use crate::backend::{ClientGroup, LockKind, Setup};
use crate::clock::Clock;
use crate::model::{
    Error, Failure, Fence, Kind, Lock, LockRequest, Nanos, Operation, ReleaseOutcome,
};
use crate::workload::{Granularity, Order};

/// Runs `step`, with the watchdog beside it if the lease is to be renewed. The watchdog is no task
/// of its own, so it cannot outlive its holder or go on while the holder is stalled.
#[inline]
pub fn renewing<T>(
    guard: &mut Option<Guard>,
    step: impl Future<Output = T> + Unpin,
) -> impl Future<Output = T> {
    match guard.as_mut().filter(|guard| guard.renews) {
        None => Either::Left(step),
        Some(guard) => Either::Right(Box::pin(async {
            match select(step, pin!(guard.keep_renewing())).await {
                Either::Left((output, _)) => output,
                Either::Right(((), step)) => step.await,
            }
        })),
    }
}

pub struct Guard {
    pub lock: Box<dyn Lock>,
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
    /// One for each of the group's clients, or none if there is no lock.
    pub async fn open(
        lock: Option<&dyn LockKind>,
        group: &ClientGroup,
    ) -> Result<Vec<Self>, Error> {
        let Some(lock) = lock else {
            return Ok(Vec::new());
        };
        let guard = |lock| Self::new(lock, &group.setup, group.clock.clone());
        Ok(lock.open(group).await?.into_iter().map(guard).collect())
    }

    fn new(lock: Box<dyn Lock>, setup: &Setup, clock: Clock) -> Self {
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

    /// Forgets what is held, without a word to the server.
    pub fn abandon(&mut self, silent: bool) {
        self.lock.abandon(silent);
        self.held = None;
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

    pub async fn acquire(
        &mut self,
        operation: &Operation,
        deadline: Nanos,
    ) -> Result<Option<Fence>, Failure> {
        let keys = operation.keys.iter().map(|key| u64::from(*key));
        let deadline = (operation.kind != Kind::Job).then_some(deadline);
        self.acquire_on(keys, operation.kind == Kind::Read, deadline)
            .await
    }

    /// `keys` are distinct, and in the order in which to lock them. With no `deadline` it tries once.
    pub async fn acquire_on(
        &mut self,
        keys: impl Iterator<Item = u64>,
        shared: bool,
        deadline: Option<Nanos>,
    ) -> Result<Option<Fence>, Failure> {
        name_locks(keys, self.granularity, self.order, &mut self.names);
        let names = &self.names;
        let fence = self
            .lock
            .acquire(LockRequest {
                names,
                shared,
                deadline,
            })
            .await?;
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

    pub async fn release(&mut self) -> ReleaseOutcome {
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

fn name_locks(
    keys: impl Iterator<Item = u64>,
    granularity: Granularity,
    order: Order,
    names: &mut Vec<u64>,
) {
    names.clear();
    match granularity {
        Granularity::Key => names.extend(keys),
        Granularity::Global => names.push(0),
        // A sum does not depend on the order; 63 bits fit a SQL integer.
        Granularity::KeySet => {
            // Every shard must get the same name, whatever built it.
            let hash = |key| Xoshiro256PlusPlus::seed_from_u64(key).next_u64();
            names.push(keys.map(hash).fold(0, u64::wrapping_add) >> 1);
        }
        Granularity::Stripes(stripes) => {
            for stripe in keys.map(|key| key % u64::from(stripes)) {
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

    fn named(keys: &[u64], granularity: Granularity, order: Order) -> Vec<u64> {
        let mut names = Vec::new();
        name_locks(keys.iter().copied(), granularity, order, &mut names);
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
