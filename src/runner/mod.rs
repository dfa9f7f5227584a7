//! Runs a study's trials: set up, load, audit, tear down. It prints nothing.
//!
//! `rounds`, `capacity` and `follower` choose the next trial, each in its own way, and have the
//! [`Runner`] carry it out.

mod capacity;
mod control;
mod cures;
mod data;
mod follower;
mod load;
mod observer;
mod races;
mod retakes;
mod rounds;
mod run;
mod sampler;
mod templates;
mod trial;
mod workers;
mod writes;

pub use capacity::find_capacity;
pub use control::Interrupt;
pub use follower::follow;
pub use observer::Observer;
pub use rounds::measure_all;
pub use run::{Ending, Runner};
