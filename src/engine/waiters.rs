//! `max_waiters`: how many operations of this process wait for each key.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::model::Key;

pub struct Waiters {
    most: u32,
    counts: Vec<AtomicU32>,
}

impl Waiters {
    pub fn new(most: u32, keys: u32) -> Self {
        Self {
            most,
            counts: (0..keys).map(|_| AtomicU32::new(0)).collect(),
        }
    }

    /// Joins the waiters of all `keys`, or of none if one has too many.
    pub fn try_join(&self, keys: &[Key]) -> bool {
        let one_more = |count| (count < self.most).then_some(count + 1);
        let is_full = |key: &Key| {
            self.counts[*key as usize]
                .fetch_update(Relaxed, Relaxed, one_more)
                .is_err()
        };
        let full = keys.iter().position(is_full);
        self.leave(&keys[..full.unwrap_or(0)]);
        full.is_none()
    }

    /// For an operation that was admitted, and has to wait again.
    pub fn rejoin(&self, keys: &[Key]) {
        for key in keys {
            self.counts[*key as usize].fetch_add(1, Relaxed);
        }
    }

    pub fn leave(&self, keys: &[Key]) {
        for key in keys {
            self.counts[*key as usize].fetch_sub(1, Relaxed);
        }
    }
}
