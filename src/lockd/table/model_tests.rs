//! Runs seeded random histories on the table and on a model that is a plain list.
//!
//! The model grants a request exactly when no earlier one conflicts with it. Agreeing with it after
//! every step therefore means no overtaking and no lost wake-up.

use std::collections::HashSet;

use rand::{RngExt, SeedableRng};

use super::*;

const SEEDS: u64 = 300;
const STEPS: u64 = 200;
const KEYS: [&str; 5] = ["a", "b", "c", "d", "e"];

struct Entry {
    owner: Option<Owner>,
    tag: u64,
    ask: Ask,
    lease_id: Option<u64>,
    deadline: Micros,
}

fn conflict(one: &Ask, other: &Ask) -> bool {
    (one.mode == Mode::Exclusive || other.mode == Mode::Exclusive)
        && one.keys.iter().any(|key| other.keys.contains(key))
}

struct History {
    seed: u64,
    rng: StdRng,
    table: LockTable,
    owners: [Owner; 3],
    now: Micros,
    /// The model: holders and waiters in order of arrival.
    entries: Vec<Entry>,
    grants: Vec<Grant>,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut table = LockTable::new(Capacity::default(), 0, StdRng::seed_from_u64(!seed));
        Self {
            seed,
            rng: StdRng::seed_from_u64(seed),
            owners: std::array::from_fn(|_| table.open()),
            table,
            now: 0,
            entries: Vec::new(),
            grants: Vec::new(),
        }
    }

    fn step(&mut self, tag: u64) {
        let mut timed_out = Vec::new();
        match self.rng.random_range(0..20) {
            0..9 => self.acquire(tag),
            9..14 => {
                let lease_id = self.some_lease();
                self.release(lease_id);
            }
            14 => self.renew(),
            15 => self.detach(),
            16 => self.replace_owner(),
            _ => timed_out = self.advance(),
        }
        self.check(timed_out);
    }

    fn acquire(&mut self, tag: u64) {
        let rng = &mut self.rng;
        let owner = self.owners[rng.random_range(0..self.owners.len())];
        let ask = Ask {
            keys: (0..rng.random_range(1..=3))
                .map(|_| KEYS[rng.random_range(0..KEYS.len())].to_owned())
                .collect(),
            mode: [Mode::Shared, Mode::Exclusive][rng.random_range(0..2)],
            wait: rng.random_range(0..6) * 10,
            lease: rng.random_range(1..40),
        };

        let blocked = self.entries.iter().any(|entry| conflict(&entry.ask, &ask));
        let (lease_id, length) = match self.table.acquire(owner, tag, ask.clone()) {
            Ok(Acquired::Granted(grant)) if !blocked => (Some(self.record(grant)), ask.lease),
            Ok(Acquired::Queued) if blocked && ask.wait > 0 => (None, ask.wait),
            Ok(Acquired::Busy) if blocked && ask.wait == 0 => return,
            other => panic!("seed {}: {other:?} for {ask:?}", self.seed),
        };
        self.entries.push(Entry {
            owner: Some(owner),
            tag,
            ask,
            lease_id,
            deadline: self.now + length,
        });
    }

    /// A recent lease, which may have ended.
    fn some_lease(&mut self) -> u64 {
        let age = self.rng.random_range(0..6);
        let grant = self.grants.iter().rev().nth(age);
        grant.map_or(0, |grant| grant.lease_id)
    }

    fn position(&self, lease_id: u64) -> Option<usize> {
        let mut entries = self.entries.iter();
        entries.position(|entry| entry.lease_id == Some(lease_id))
    }

    fn release(&mut self, lease_id: u64) {
        let removed = self.position(lease_id).map(|at| self.entries.remove(at));
        let held = self.table.release(lease_id);
        assert_eq!(held, removed.is_some(), "seed {}", self.seed);
    }

    fn renew(&mut self) {
        let lease_id = self.some_lease();
        let lease = self.rng.random_range(1..40);
        let position = self.position(lease_id);
        let held = self.table.renew(lease_id, lease);
        assert_eq!(held, position.is_some(), "seed {}", self.seed);
        if let Some(at) = position {
            self.entries[at].deadline = self.now + lease;
        }
    }

    fn detach(&mut self) {
        let lease_id = self.some_lease();
        self.table.detach(lease_id);
        if let Some(at) = self.position(lease_id) {
            self.entries[at].owner = None;
        }
    }

    fn replace_owner(&mut self) {
        let owner = &mut self.owners[self.rng.random_range(0..3)];
        self.table.close(*owner);
        self.entries.retain(|entry| entry.owner != Some(*owner));
        *owner = self.table.open();
    }

    /// Returns the waiters that time out.
    fn advance(&mut self) -> Vec<Entry> {
        self.now += self.rng.random_range(0..15);
        self.table.advance(self.now);
        let now = self.now;
        let due = self.entries.extract_if(.., |entry| entry.deadline <= now);
        due.filter(|entry| entry.lease_id.is_none()).collect()
    }

    fn record(&mut self, grant: Grant) -> u64 {
        let last_fence = self.grants.last().map_or(0, |last| last.fence);
        assert!(grant.fence > last_fence, "seed {}", self.seed);
        assert_ne!(grant.lease_id, 0, "seed {}", self.seed);
        self.grants.push(grant);
        grant.lease_id
    }

    fn check(&mut self, timed_out: Vec<Entry>) {
        self.check_decisions(timed_out);

        let seed = self.seed;
        let entries = &self.entries;
        let holders: Vec<_> = entries.iter().filter(|e| e.lease_id.is_some()).collect();
        for (at, holder) in holders.iter().enumerate() {
            let mut others = holders[..at].iter();
            let clash = others.any(|other| conflict(&other.ask, &holder.ask));
            assert!(!clash, "seed {seed}: two holders conflict");
        }

        let keys: HashSet<_> = entries.iter().flat_map(|entry| &entry.ask.keys).collect();
        let usage = self.table.usage();
        assert_eq!(
            (usage.leases, usage.waiters, usage.keys),
            (holders.len(), entries.len() - holders.len(), keys.len()),
            "seed {seed}"
        );
        let next_deadline = entries.iter().map(|entry| entry.deadline).min();
        assert_eq!(self.table.next_deadline(), next_deadline, "seed {seed}");
    }

    fn check_decisions(&mut self, timed_out: Vec<Entry>) {
        let unblocked = self.entries.iter().enumerate().filter(|&(at, entry)| {
            let mut earlier = self.entries[..at].iter();
            entry.lease_id.is_none() && !earlier.any(|other| conflict(&other.ask, &entry.ask))
        });
        let mut expected: Vec<_> = unblocked
            .map(|(_, entry)| (entry.tag, entry.owner, true))
            .chain(timed_out.iter().map(|e| (e.tag, e.owner, false)))
            .collect();
        let decisions: Vec<_> = self.table.decisions().collect();
        let mut actual: Vec<_> = decisions
            .iter()
            .map(|decision| (decision.tag, Some(decision.owner), decision.grant.is_some()))
            .collect();
        expected.sort_by_key(|&(tag, ..)| tag);
        actual.sort_by_key(|&(tag, ..)| tag);
        assert_eq!(actual, expected, "seed {}", self.seed);

        for Decision { tag, grant, .. } in decisions {
            if let Some(grant) = grant {
                let lease_id = self.record(grant);
                let entry = self.entries.iter_mut().find(|e| e.tag == tag).unwrap();
                entry.lease_id = Some(lease_id);
                entry.deadline = self.now + entry.ask.lease;
            }
        }
    }
}

#[test]
fn the_table_agrees_with_the_model_and_drains_to_nothing() {
    for seed in 0..SEEDS {
        let mut history = History::new(seed);
        for tag in 0..STEPS {
            history.step(tag);
        }

        // With the clock stopped, releases alone must serve every waiter: there is no deadlock.
        while let Some(lease_id) = history.entries.iter().find_map(|entry| entry.lease_id) {
            history.release(lease_id);
            history.check(Vec::new());
        }
        assert!(history.entries.is_empty(), "seed {seed}");
        for owner in history.owners {
            history.table.close(owner);
        }
        assert_eq!(history.table.usage(), Usage::default(), "seed {seed}");
    }
}
