//! The lock table: a state machine that is handed the time.
//!
//! One rule decides everything: **a request is granted as soon as no earlier request, holding or
//! waiting, conflicts with it.** So a writer is never overtaken by later readers, and as a request
//! waits only for earlier ones, requests cannot deadlock however their keys are ordered.

#[cfg(test)]
mod model_tests;
mod queues;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use hashbrown::HashTable;
use rand::{Rng, rngs::StdRng};
use slab::Slab;
use smallvec::SmallVec;

use super::limits::{KEY_OVERHEAD_BYTES, MAX_KEY_MEMORY_BYTES, MAX_LEASES, MAX_WAITERS};
use queues::{ClaimId, Queues};

/// A length of time, or a time since any fixed origin, in microseconds.
pub type Micros = u64;

type RequestId = usize;

/// An empty table keeps this much room, and gives back what a larger burst took.
const RETAINED_SLOTS: usize = 1 << 16;

/// Whether a request can hold its keys together with others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Shared,
    Exclusive,
}

/// A party whose leases and waits end together. Valid until it is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Owner(usize);

/// A request for all of `keys` at once.
#[derive(Clone, Debug)]
pub struct Ask {
    pub keys: Vec<String>,
    pub mode: Mode,
    /// Zero tries once.
    pub wait: Micros,
    /// Runs from the grant.
    pub lease: Micros,
}

/// Proof of holding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub lease_id: u64,
    pub fence: u64,
}

/// What became of an [`Ask`] at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acquired {
    Granted(Grant),
    /// It would have had to wait, and asked not to.
    Busy,
    /// A [`Decision`] follows, unless its owner closes first.
    Queued,
}

/// The end of a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    pub owner: Owner,
    pub tag: u64,
    /// `None` if the wait ran out.
    pub grant: Option<Grant>,
}

/// The part of its [`Capacity`] that a table has run out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Full {
    #[error("the server has reached its limit of waiters")]
    Waiters,
    #[error("the server has reached its limit of leases")]
    Leases,
    #[error("the server has reached its limit of memory for keys")]
    KeyMemory,
}

/// The bounds on a table's memory; by default those of [`limits`](super::limits).
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub waiters: usize,
    pub leases: usize,
    pub key_memory: usize,
}

impl Default for Capacity {
    fn default() -> Self {
        Self {
            waiters: MAX_WAITERS,
            leases: MAX_LEASES,
            key_memory: MAX_KEY_MEMORY_BYTES,
        }
    }
}

/// What a table contains; all zero when it is idle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub owners: usize,
    pub leases: usize,
    pub waiters: usize,
    pub keys: usize,
    pub key_memory: usize,
}

/// A waiter or, once it has a `lease_id`, a holder.
struct Request {
    /// The owner, and this request's slot in the owner's list.
    owner: Option<(Owner, usize)>,
    tag: u64,
    claims: SmallVec<[ClaimId; 2]>,
    unadmitted_claims: usize,
    key_memory: usize,
    lease: Micros,
    lease_id: Option<u64>,
    /// When the wait or the lease ends.
    deadline: Micros,
}

/// Who holds and who awaits each key.
pub struct LockTable {
    capacity: Capacity,
    now: Micros,
    /// Nothing is granted before this. Until then, each request has one unadmitted claim more.
    paused_until: Option<Micros>,
    longest_lease: Micros,
    last_fence: u64,
    lease_ids: StdRng,
    arrivals: u64,
    key_memory: usize,
    queues: Queues,
    requests: Slab<Request>,
    owners: Slab<Slab<RequestId>>,
    /// Lease ids are random, so each serves as its own hash.
    leases: HashTable<(u64, RequestId)>,
    deadlines: BTreeSet<(Micros, RequestId)>,
    /// Waiters with every claim admitted, to be granted when the current step has removed all
    /// that it removes.
    unblocked: Vec<RequestId>,
    decisions: Vec<Decision>,
}

impl LockTable {
    /// An empty table at time 0, whose fences start above `last_fence`.
    pub fn new(capacity: Capacity, last_fence: u64, lease_ids: StdRng) -> Self {
        Self {
            capacity,
            now: 0,
            paused_until: None,
            longest_lease: 0,
            last_fence,
            lease_ids,
            arrivals: 0,
            key_memory: 0,
            queues: Queues::default(),
            requests: Slab::new(),
            owners: Slab::new(),
            leases: HashTable::new(),
            deadlines: BTreeSet::new(),
            unblocked: Vec::new(),
            decisions: Vec::new(),
        }
    }

    /// Makes a new table grant nothing before `time`. Requests queue meanwhile.
    pub fn paused_until(mut self, time: Micros) -> Self {
        self.paused_until = (time > 0).then_some(time);
        self
    }

    pub fn is_paused(&self) -> bool {
        self.paused_until.is_some()
    }

    /// The longest lease that was granted or renewed.
    pub fn longest_lease(&self) -> Micros {
        self.longest_lease
    }

    /// How long it is until the pause and every lease have run out.
    pub fn time_held(&self) -> Micros {
        let ends = self
            .leases
            .iter()
            .map(|&(_, id)| self.requests[id].deadline);
        let last = ends.chain(self.paused_until).max();
        last.map_or(0, |last| last.saturating_sub(self.now))
    }

    /// Ends the pause, and forgets the leases that have ended.
    pub fn forget_past(&mut self) {
        self.resume();
        self.longest_lease = self.time_held();
        self.grant_unblocked();
    }

    /// Sets the time for the calls that follow, and ends the leases and waits that are due.
    pub fn advance(&mut self, now: Micros) {
        self.now = self.now.max(now);
        while let Some(&(deadline, id)) = self.deadlines.first()
            && deadline <= self.now
        {
            if self.requests[id].lease_id.is_none() {
                self.decide(id, None);
            }
            self.remove(id);
        }
        if self.paused_until.is_some_and(|end| end <= self.now) {
            self.resume();
        }
        self.grant_unblocked();
    }

    /// When [`advance`](Self::advance) next has something to do.
    pub fn next_deadline(&self) -> Option<Micros> {
        let first = self.deadlines.first().map(|&(deadline, _)| deadline);
        first.into_iter().chain(self.paused_until).min()
    }

    /// Adds an owner.
    pub fn open(&mut self) -> Owner {
        Owner(self.owners.insert(Slab::new()))
    }

    /// Ends an owner with all its leases and waits.
    pub fn close(&mut self, owner: Owner) {
        for (_, id) in self.owners.remove(owner.0) {
            self.requests[id].owner = None;
            self.remove(id);
        }
        self.grant_unblocked();
    }

    /// Grants or queues a request. `tag` comes back in its [`Decision`].
    pub fn acquire(&mut self, owner: Owner, tag: u64, ask: Ask) -> Result<Acquired, Full> {
        let key_memory = ask.keys.iter().map(|key| key.len() + KEY_OVERHEAD_BYTES);
        let key_memory: usize = key_memory.sum();
        if self.requests.len() >= self.capacity.leases {
            return Err(Full::Leases);
        }
        if self.key_memory + key_memory > self.capacity.key_memory {
            return Err(Full::KeyMemory);
        }
        let can_queue = self.waiters() < self.capacity.waiters;

        self.arrivals += 1;
        self.key_memory += key_memory;
        let id = self.requests.vacant_key();
        let mut request = Request {
            owner: Some((owner, self.owners[owner.0].insert(id))),
            tag,
            claims: SmallVec::with_capacity(ask.keys.len()),
            unadmitted_claims: usize::from(self.is_paused()),
            key_memory,
            lease: ask.lease,
            lease_id: None,
            deadline: self.now.saturating_add(ask.wait),
        };
        for key in ask.keys {
            if let Some(joined) = self.queues.join(key, ask.mode, id, self.arrivals) {
                request.claims.push(joined.claim);
                request.unadmitted_claims += usize::from(!joined.admitted);
            }
        }
        let blocked = request.unadmitted_claims > 0;
        let deadline = request.deadline;
        self.requests.insert(request);

        if !blocked {
            Ok(Acquired::Granted(self.grant(id)))
        } else if ask.wait > 0 && can_queue {
            self.deadlines.insert((deadline, id));
            Ok(Acquired::Queued)
        } else {
            // It is last in every queue, so its leaving unblocks nobody.
            self.remove(id);
            match ask.wait {
                0 => Ok(Acquired::Busy),
                _ => Err(Full::Waiters),
            }
        }
    }

    /// Makes a lease end `lease` from now; false if it has ended already.
    pub fn renew(&mut self, lease_id: u64, lease: Micros) -> bool {
        let Some(id) = self.holder(lease_id) else {
            return false;
        };
        let request = &mut self.requests[id];
        self.deadlines.remove(&(request.deadline, id));
        request.deadline = self.now.saturating_add(lease);
        self.longest_lease = self.longest_lease.max(lease);
        self.deadlines.insert((request.deadline, id));
        true
    }

    /// Ends a lease; false if it has ended already.
    pub fn release(&mut self, lease_id: u64) -> bool {
        let Some(id) = self.holder(lease_id) else {
            return false;
        };
        self.remove(id);
        self.grant_unblocked();
        true
    }

    /// Lets a lease outlive its owner.
    pub fn detach(&mut self, lease_id: u64) {
        if let Some(id) = self.holder(lease_id)
            && let Some((owner, slot)) = self.requests[id].owner.take()
        {
            self.owners[owner.0].remove(slot);
        }
    }

    /// Whether a wait has ended since [`decisions`](Self::decisions) were last taken.
    pub fn has_decisions(&self) -> bool {
        !self.decisions.is_empty()
    }

    /// Takes the waits that have ended since the last call, oldest first.
    pub fn decisions(&mut self) -> impl Iterator<Item = Decision> {
        self.decisions.drain(..)
    }

    /// Counts the contents.
    pub fn usage(&self) -> Usage {
        Usage {
            owners: self.owners.len(),
            leases: self.leases.len(),
            waiters: self.waiters(),
            keys: self.queues.key_count(),
            key_memory: self.key_memory,
        }
    }

    fn resume(&mut self) {
        if self.paused_until.take().is_some() {
            for (id, waiter) in &mut self.requests {
                waiter.unadmitted_claims -= 1;
                if waiter.unadmitted_claims == 0 {
                    self.unblocked.push(id);
                }
            }
        }
    }

    fn waiters(&self) -> usize {
        self.requests.len() - self.leases.len()
    }

    fn holder(&self, lease_id: u64) -> Option<RequestId> {
        let found = self.leases.find(lease_id, |lease| lease.0 == lease_id);
        found.map(|&(_, id)| id)
    }

    fn grant(&mut self, id: RequestId) -> Grant {
        let lease_id = loop {
            let candidate = self.lease_ids.next_u64();
            if candidate != 0 && self.holder(candidate).is_none() {
                break candidate;
            }
        };
        self.leases
            .insert_unique(lease_id, (lease_id, id), |lease| lease.0);

        let request = &mut self.requests[id];
        request.lease_id = Some(lease_id);
        request.deadline = self.now.saturating_add(request.lease);
        self.deadlines.insert((request.deadline, id));
        self.longest_lease = self.longest_lease.max(request.lease);
        self.last_fence += 1;
        Grant {
            lease_id,
            fence: self.last_fence,
        }
    }

    fn grant_unblocked(&mut self) {
        for index in 0..self.unblocked.len() {
            let id = self.unblocked[index];
            // The step that unblocked it may have gone on to remove it.
            if let Some(request) = self.requests.get(id) {
                self.deadlines.remove(&(request.deadline, id));
                let grant = self.grant(id);
                self.decide(id, Some(grant));
            }
        }
        self.unblocked.clear();
    }

    fn decide(&mut self, id: RequestId, grant: Option<Grant>) {
        let Request { owner, tag, .. } = self.requests[id];
        if let Some((owner, _)) = owner {
            self.decisions.push(Decision { owner, tag, grant });
        }
    }

    fn remove(&mut self, id: RequestId) {
        let request = self.requests.remove(id);
        self.key_memory -= request.key_memory;
        self.deadlines.remove(&(request.deadline, id));
        if let Some((owner, slot)) = request.owner {
            self.owners[owner.0].remove(slot);
        }
        if let Some(lease_id) = request.lease_id
            && let Ok(entry) = self.leases.find_entry(lease_id, |lease| lease.1 == id)
        {
            entry.remove();
        }
        for claim in request.claims {
            self.queues.leave(claim, |admitted| {
                let waiter = &mut self.requests[admitted];
                waiter.unadmitted_claims -= 1;
                if waiter.unadmitted_claims == 0 {
                    self.unblocked.push(admitted);
                }
            });
        }
        if self.requests.is_empty() && self.requests.capacity() > RETAINED_SLOTS {
            self.requests = Slab::new();
            self.leases = HashTable::new();
        }
    }
}
