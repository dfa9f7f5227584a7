//! Drives clients through a strategy and measures them. It knows no driver.
//!
//! Each thread runs one worker, with its own clients, timer and histograms. Workers share only the
//! [`Stage`].

mod backoff;
mod client;
mod context;
mod feed;
mod reporter;
mod stage;
#[cfg(test)]
mod tests;
mod vitals;
mod worker;

pub use stage::{Part, Stage};
pub use vitals::{Brake, Vitals};
pub use worker::{Shift, work};
