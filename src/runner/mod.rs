//! Trials, sweeps and searches: set up, run, audit, tear down. It prints nothing.

mod bench;
mod capacity;
mod crews;
mod interrupt;
mod plan;
mod servers;
mod strikes;
mod study;
mod trial;
mod usage;

pub use bench::{Bench, Halt, Observer};
pub use interrupt::Interrupt;
pub use plan::Plan;
pub use study::{Options, Point, Study};
