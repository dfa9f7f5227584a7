//! A store and a lock inside this process.

mod mutex;
mod store;

pub use mutex::LocalMutex;
pub use store::MemoryStore;
