//! The operations of one process that wait for each key, across all its threads.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, MutexGuard};

use rustc_hash::FxHashMap;
use tokio::sync::oneshot::{self, Receiver, Sender};

use crate::model::{Decision, Failure, Key, Locked, Nanos, Operation};

const STRIPES: usize = 64;

/// A key has a queue for as long as some operation leads a batch of it.
pub struct Queues([Mutex<FxHashMap<Key, VecDeque<Waiter>>>; STRIPES]);

struct Waiter {
    operation: Operation,
    deadline: Nanos,
    call: Sender<Call>,
}

/// How a wait in a queue ends.
pub enum Call {
    Lead(Turn),
    Join(Membership),
}

/// The right to lead the key's next batch. Dropping it calls the next leader.
pub struct Turn {
    queues: Arc<Queues>,
    key: Key,
}

/// A member's side of a batch. Dropping it before `ready` is sent leaves the member out.
pub struct Membership {
    pub ready: Sender<()>,
    pub outcome: Receiver<Result<Decision, Failure>>,
}

/// The leader's side of a member.
pub struct Member {
    pub operation: Operation,
    pub ready: Receiver<()>,
    pub outcome: Sender<Result<Decision, Failure>>,
}

impl Queues {
    pub fn new() -> Self {
        Self(std::array::from_fn(|_| Mutex::default()))
    }

    fn stripe(&self, key: Key) -> MutexGuard<'_, FxHashMap<Key, VecDeque<Waiter>>> {
        self.0[key as usize % STRIPES].locked()
    }

    /// Queues the operation at its hottest key. If nobody is there, it leads at once.
    pub fn enter(
        self: &Arc<Self>,
        operation: &Operation,
        deadline: Nanos,
    ) -> Result<Turn, Receiver<Call>> {
        let key = *operation.keys.iter().min().expect("an operation has a key");
        match self.stripe(key).entry(key) {
            Entry::Vacant(place) => {
                place.insert(VecDeque::new());
                Ok(Turn {
                    queues: self.clone(),
                    key,
                })
            }
            Entry::Occupied(mut queue) => {
                let (call, called) = oneshot::channel();
                let operation = operation.clone();
                queue.get_mut().push_back(Waiter {
                    operation,
                    deadline,
                    call,
                });
                Err(called)
            }
        }
    }
}

impl Turn {
    fn with_queue<T>(&self, act: impl FnOnce(&mut VecDeque<Waiter>) -> T) -> T {
        act(self.queues.stripe(self.key).entry(self.key).or_default())
    }

    /// Shows `see` the operations that wait, in order of arrival, until it returns false.
    pub fn peek(&self, mut see: impl FnMut(&Operation) -> bool) {
        self.with_queue(|queue| {
            let mut live = queue.iter().filter(|waiter| !waiter.call.is_closed());
            live.all(|waiter| see(&waiter.operation))
        });
    }

    /// Calls up to `most` waiters into the batch, in order of arrival, while they `fit`. One that
    /// is past its deadline is left out.
    pub fn gather(
        &self,
        most: usize,
        now: Nanos,
        fits: impl Fn(&Operation) -> bool,
    ) -> Vec<Member> {
        let is_gone = |waiter: &Waiter| waiter.deadline <= now || waiter.call.is_closed();
        let mut members = Vec::new();
        self.with_queue(|queue| {
            while members.len() < most
                && let Some(waiter) =
                    queue.pop_front_if(|waiter| is_gone(waiter) || fits(&waiter.operation))
            {
                members.extend((!is_gone(&waiter)).then(|| waiter.join()));
            }
        });
        members
    }
}

impl Waiter {
    fn join(self) -> Member {
        let (is_ready, ready) = oneshot::channel();
        let (outcome, awaited) = oneshot::channel();
        // If the waiter has just left, `ready` tells the leader so.
        _ = self.call.send(Call::Join(Membership {
            ready: is_ready,
            outcome: awaited,
        }));
        Member {
            operation: self.operation,
            ready,
            outcome,
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut stripe = self.queues.stripe(self.key);
        let queue = stripe.entry(self.key).or_default();
        let next = std::iter::from_fn(|| queue.pop_front()).find(|waiter| !waiter.call.is_closed());
        let Some(next) = next else {
            stripe.remove(&self.key);
            return;
        };
        // If the waiter has just left, its turn is dropped here, and so passes on again.
        drop(stripe);
        _ = next.call.send(Call::Lead(Self {
            queues: self.queues.clone(),
            key: self.key,
        }));
    }
}
