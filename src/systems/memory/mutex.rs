//! `local-mutex`: a first-come, first-served lock per name, shared by this process's threads.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;

use crate::backend::{ClientGroup, LockKind, LockStatements, LockTraits, Setup, System};
use crate::clock::Clock;
use crate::model::{Error, Failure, Fence, Lock, LockRequest, Locked, Reason};
use crate::workload::Workload;

/// Enough that threads seldom meet, and few enough to stay in the cache.
const SHARDS: u64 = 32;

pub struct LocalMutex;

/// A name is held for as long as it has an entry, which lists its waiters.
type Held = FxHashMap<u64, VecDeque<oneshot::Sender<()>>>;

struct Names(Vec<Mutex<Held>>);

impl Names {
    fn shard(&self, name: u64) -> MutexGuard<'_, Held> {
        self.0[(name % SHARDS) as usize].locked()
    }

    fn pass_on(&self, name: u64) {
        if let Entry::Occupied(mut waiters) = self.shard(name).entry(name) {
            // A waiter that has given up no longer listens.
            if !std::iter::from_fn(|| waiters.get_mut().pop_front())
                .any(|waiter| waiter.send(()).is_ok())
            {
                waiters.remove();
            }
        }
    }
}

#[async_trait(?Send)]
impl LockKind for LocalMutex {
    fn traits(&self) -> LockTraits {
        LockTraits {
            one_machine: true,
            caveat: Some(
                "It holds within one process only: a second instance of the service is not kept \
                 out.",
            ),
            ..LockTraits::PLAIN
        }
    }

    fn system(&self, _: &Workload) -> Option<&'static dyn System> {
        None
    }

    fn connections(&self, _: &Setup) -> u32 {
        0
    }

    fn statements(&self, _: &Setup) -> LockStatements {
        LockStatements::default()
    }

    async fn open(&self, group: &ClientGroup) -> Result<Vec<Box<dyn Lock>>, Error> {
        let names = group
            .setup
            .shared(|| Names((0..SHARDS).map(|_| Mutex::default()).collect()));
        Ok(group
            .clients
            .iter()
            .map(|_| {
                Box::new(MutexClient {
                    names: names.clone(),
                    clock: group.clock.clone(),
                    held: Vec::new(),
                }) as _
            })
            .collect())
    }
}

struct MutexClient {
    names: Arc<Names>,
    clock: Clock,
    held: Vec<u64>,
}

#[async_trait(?Send)]
impl Lock for MutexClient {
    async fn acquire(&mut self, request: LockRequest<'_>) -> Result<Fence, Failure> {
        for &name in request.names {
            let queued = match self.names.shard(name).entry(name) {
                Entry::Vacant(free) => {
                    free.insert(VecDeque::new());
                    None
                }
                Entry::Occupied(mut waiters) => {
                    let deadline = request.deadline.ok_or(Failure::Retry(Reason::Busy))?;
                    let (grant, granted) = oneshot::channel();
                    waiters.get_mut().push_back(grant);
                    Some((deadline, granted))
                }
            };
            if let Some((deadline, mut granted)) = queued
                && self.clock.before(deadline, &mut granted).await.is_none()
            {
                // Another thread may have granted it in the very moment of the deadline.
                granted.close();
                granted.try_recv().map_err(|_| Failure::TimedOut)?;
            }
            self.held.push(name);
        }
        Ok(0)
    }

    async fn release(&mut self) -> Result<bool, Failure> {
        Lock::abandon(self, false);
        Ok(true)
    }

    fn disconnect(&mut self) {}

    /// A thread that dies unlocks as it unwinds; one that hangs never does.
    fn abandon(&mut self, silent: bool) {
        self.held
            .drain(..)
            .filter(|_| !silent)
            .for_each(|name| self.names.pass_on(name));
    }
}
