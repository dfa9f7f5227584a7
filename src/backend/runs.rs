//! Keeping track of runs on a server that is not ours, and letting shards meet there.

use std::collections::BTreeMap;

use async_trait::async_trait;

use crate::model::Error;

/// It precedes the run's id wherever a run signs what it made. A name alone is no proof.
pub const SIGNATURE: &str = "made by lockbench run ";

pub fn is_run_id(text: &str) -> bool {
    (1..=16).contains(&text.len())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
}

/// Tracks runs on a system where a killed one can leave something for good. A `url` is of one node.
#[async_trait(?Send)]
pub trait RunRegistry: Sync {
    /// Shows that `run` is going, for as long as the returned connection lasts.
    async fn register(&self, url: &str, run: &str) -> Result<Box<dyn Registration>, Error>;

    async fn is_running(&self, url: &str, run: &str) -> Result<bool, Error>;

    /// Describes what each run has provably made, by run id.
    async fn leftovers_by_run(&self, url: &str) -> Result<BTreeMap<String, Vec<String>>, Error>;

    async fn remove_leftovers(&self, url: &str, run: &str) -> Result<(), Error>;
}

#[async_trait(?Send)]
pub trait Registration {
    async fn is_intact(&mut self) -> bool;

    async fn deregister(self: Box<Self>) -> Result<(), Error> {
        Ok(())
    }
}

/// Named notes in the store, by which shards talk. They are kept as the data of a run's trial 0.
/// Names are of letters, digits and colons, and notes of base 64.
#[async_trait(?Send)]
pub trait NoteStore {
    async fn create(&mut self) -> Result<(), Error>;

    /// Fails if the name is taken, or the note store is not up.
    async fn add(&mut self, name: &str, note: &str) -> Result<(), Error>;

    /// Overwrites a note with a short one, or with an empty one to free its room.
    async fn replace(&mut self, name: &str, note: &str) -> Result<(), Error>;

    async fn get(&mut self, name: &str) -> Result<Option<String>, Error>;

    /// The server's time, in microseconds.
    async fn clock(&mut self) -> Result<u64, Error>;
}
