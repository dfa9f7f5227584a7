//! When each operation of an open loop arrives.
//!
//! All workers walk one schedule and each keeps every *W*th arrival, so the load is the same
//! however it is spread. Skipping an arrival costs a few nanoseconds.

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use rand_distr::Exp1;

use super::{Spacing, Stream, Workload, stream};
use crate::model::{Nanos, SECOND};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Arrival {
    pub number: u64,
    /// From the start of the warm-up.
    pub at: Nanos,
}

/// The endless schedule of a whole trial.
#[derive(Clone)]
pub struct Arrivals {
    number: u64,
    mean_gap: f64,
    /// In mean gaps.
    elapsed: f64,
    poisson: Option<Xoshiro256PlusPlus>,
}

impl Arrivals {
    /// None for a closed loop.
    pub fn new(workload: &Workload, trial: u32) -> Option<Self> {
        let poisson =
            (workload.load.arrivals == Spacing::Poisson).then(|| stream(workload.seed, trial, Stream::Arrivals, 0));
        Some(Self { number: 0, mean_gap: SECOND as f64 / workload.load.rate?, elapsed: 0.0, poisson })
    }
}

impl Iterator for Arrivals {
    type Item = Arrival;

    fn next(&mut self) -> Option<Arrival> {
        self.elapsed = match &mut self.poisson {
            Some(random) => self.elapsed + random.sample::<f64, _>(Exp1),
            None => self.number as f64,
        };
        self.number += 1;
        Some(Arrival { number: self.number - 1, at: (self.elapsed * self.mean_gap).round() as Nanos })
    }
}
