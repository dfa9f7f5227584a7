//! Trials, sweeps and searches: set up, run, audit, tear down. It prints nothing.

mod bench;
mod capacity;
mod crews;
mod data;
mod guest;
mod interrupt;
mod load;
mod meeting;
mod placement;
mod plan;
mod processes;
mod servers;
mod shards;
mod strikes;
mod study;
mod trial;
mod usage;

pub use bench::{Bench, Halt, Observer};
pub use guest::{Leftover, leftovers};
pub use interrupt::Interrupt;
pub use plan::Plan;
pub use processes::Handover;
pub use study::{Options, Point, Sharding, Study};
