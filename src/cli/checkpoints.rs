//! Saves a run as it goes, so that one which is killed leaves what it had measured.

use std::cell::Cell;
use std::time::Instant;

use crate::report::{self, ResultFolder};
use crate::results::RunResult;

/// A save writes the whole result, so the next waits this many times as long as it took. Saving
/// then takes a fixed share of the run, however large the result grows.
const PAUSE_FACTOR: u32 = 20;

pub struct Checkpoints<'a> {
    folder: &'a ResultFolder,
    next_due: Cell<Instant>,
}

impl<'a> Checkpoints<'a> {
    pub fn new(folder: &'a ResultFolder) -> Self {
        Self {
            folder,
            next_due: Cell::new(Instant::now()),
        }
    }

    pub fn save_if_due(&self, so_far: &dyn Fn() -> Option<RunResult>) {
        let began = Instant::now();
        if began >= self.next_due.get()
            && let Some(mut result) = so_far()
        {
            report::conclude(&mut result);
            // If the folder cannot be written, the last save says so.
            _ = self.folder.save_json(&result);
            self.next_due
                .set(Instant::now() + began.elapsed() * PAUSE_FACTOR);
        }
    }
}
