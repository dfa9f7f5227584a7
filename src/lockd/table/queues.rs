//! One first-come, first-served queue for each key in use.
//!
//! A request puts a *claim* on each of its keys. A claim is *admitted* once no earlier claim on
//! that key conflicts with it. Admitted claims are only counted; the rest form a doubly linked
//! list, so that joining and leaving take the same time however long it is.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable, hash_table::Entry};
use slab::Slab;

use super::{Mode, RETAINED_SLOTS, RequestId};

pub(super) type ClaimId = usize;
type KeyId = usize;

struct Key {
    name: String,
    hash: u64,
    admitted: usize,
    admitted_mode: Mode,
    first: Option<ClaimId>,
    last: Option<ClaimId>,
    /// The arrival number of the newest claim, which reveals a key repeated within a request.
    newest_arrival: Option<u64>,
}

impl Key {
    fn has_room_for(&self, mode: Mode) -> bool {
        self.admitted == 0 || (mode == Mode::Shared && self.admitted_mode == Mode::Shared)
    }

    fn admit(&mut self, mode: Mode) {
        self.admitted += 1;
        self.admitted_mode = mode;
    }
}

struct Claim {
    key: KeyId,
    request: RequestId,
    mode: Mode,
    admitted: bool,
    previous: Option<ClaimId>,
    next: Option<ClaimId>,
}

pub(super) struct Joined {
    pub claim: ClaimId,
    pub admitted: bool,
}

#[derive(Default)]
pub(super) struct Queues {
    /// Randomly seeded, as clients choose the names.
    hasher: DefaultHashBuilder,
    by_name: HashTable<KeyId>,
    keys: Slab<Key>,
    claims: Slab<Claim>,
}

impl Queues {
    pub fn key_count(&self) -> usize {
        self.by_name.len()
    }

    /// Claims `name` for a request; `None` if the same `arrival` has claimed it already.
    pub fn join(
        &mut self,
        name: String,
        mode: Mode,
        request: RequestId,
        arrival: u64,
    ) -> Option<Joined> {
        let key_id = self.find_or_add(name);
        let key = &mut self.keys[key_id];
        if key.newest_arrival.replace(arrival) == Some(arrival) {
            return None;
        }

        let admitted = key.first.is_none() && key.has_room_for(mode);
        let claim = self.claims.insert(Claim {
            key: key_id,
            request,
            mode,
            admitted,
            previous: key.last,
            next: None,
        });
        if admitted {
            key.admit(mode);
        } else {
            match key.last.replace(claim) {
                Some(last) => self.claims[last].next = Some(claim),
                None => key.first = Some(claim),
            }
        }
        Some(Joined { claim, admitted })
    }

    /// Withdraws a claim, and reports the request behind each claim that this admits.
    pub fn leave(&mut self, claim: ClaimId, mut on_admit: impl FnMut(RequestId)) {
        let claim = self.claims.remove(claim);
        let key = &mut self.keys[claim.key];
        if claim.admitted {
            key.admitted -= 1;
        } else {
            unlink(key, &mut self.claims, claim.previous, claim.next);
        }

        while let Some(first) = key.first
            && key.has_room_for(self.claims[first].mode)
        {
            let first = &mut self.claims[first];
            first.admitted = true;
            key.admit(first.mode);
            on_admit(first.request);
            let next = first.next;
            unlink(key, &mut self.claims, None, next);
        }

        if key.admitted == 0 {
            self.forget(claim.key);
        }
    }

    fn find_or_add(&mut self, name: String) -> KeyId {
        let hash = self.hasher.hash_one(&name);
        let keys = &mut self.keys;
        match self
            .by_name
            .entry(hash, |&id| keys[id].name == name, |&id| keys[id].hash)
        {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                let id = keys.insert(Key {
                    name,
                    hash,
                    admitted: 0,
                    admitted_mode: Mode::Exclusive,
                    first: None,
                    last: None,
                    newest_arrival: None,
                });
                entry.insert(id);
                id
            }
        }
    }

    fn forget(&mut self, key_id: KeyId) {
        let key = self.keys.remove(key_id);
        if let Ok(entry) = self.by_name.find_entry(key.hash, |&id| id == key_id) {
            entry.remove();
        }
        if self.claims.is_empty() && self.claims.capacity() > RETAINED_SLOTS {
            *self = Self::default();
        }
    }
}

/// Closes the gap between two neighbours in a key's list.
fn unlink(
    key: &mut Key,
    claims: &mut Slab<Claim>,
    previous: Option<ClaimId>,
    next: Option<ClaimId>,
) {
    match previous {
        Some(previous) => claims[previous].next = next,
        None => key.first = next,
    }
    match next {
        Some(next) => claims[next].previous = previous,
        None => key.last = previous,
    }
}
