//! Looks after a run's servers: starts or reaches them, registers the run there, injects faults,
//! and reads their CPU use and counters.

mod faults;
mod registration;
mod retry;
mod server;
mod settings;
pub mod usage;

pub use faults::FaultInjector;
pub use registration::{Leftover, Registrations, check_shared, leftovers};
pub use retry::with_retries;
pub use server::Servers;
