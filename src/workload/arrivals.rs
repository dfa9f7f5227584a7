//! When each operation of an open loop arrives.
//!
//! All workers walk one schedule and each keeps every *W*th arrival, so the load is the same
//! however it is spread. Skipping an arrival costs a few nanoseconds.

use std::sync::Arc;

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use rand_distr::Exp1;

use super::{Spacing, Stream, Trace, Workload, stream};
use crate::model::{Nanos, SECOND};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Arrival {
    pub number: u64,
    /// When it arrives, from the start of the warm-up.
    pub at: Nanos,
}

/// The endless schedule of a whole trial.
#[derive(Clone)]
pub struct Arrivals {
    number: u64,
    mean_gap: f64,
    law: Law,
}

#[derive(Clone)]
enum Law {
    Even,
    Poisson {
        random: Xoshiro256PlusPlus,
        mean_gaps_elapsed: f64,
    },
    Replayed {
        trace: Arc<Trace>,
        speed: f64,
    },
}

impl Arrivals {
    /// The schedule of that trial; none for a closed loop.
    pub fn new(workload: &Workload, trial: u32) -> Option<Self> {
        let law = match (
            workload.keys.trace.clone().zip(workload.keys.speed),
            workload.load.arrivals,
        ) {
            (Some((trace, speed)), _) => Law::Replayed { trace, speed },
            (None, Spacing::Even) => Law::Even,
            (None, Spacing::Poisson) => Law::Poisson {
                random: stream(workload.seed, trial, Stream::Arrivals, 0),
                mean_gaps_elapsed: 0.0,
            },
        };
        Some(Self {
            number: 0,
            mean_gap: SECOND as f64 / workload.load.rate?,
            law,
        })
    }
}

impl Iterator for Arrivals {
    type Item = Arrival;

    fn next(&mut self) -> Option<Arrival> {
        let number = self.number;
        let after = |mean_gaps: f64| (mean_gaps * self.mean_gap).round() as Nanos;
        let at = match &mut self.law {
            Law::Even => after(number as f64),
            Law::Poisson {
                random,
                mean_gaps_elapsed,
            } => {
                *mean_gaps_elapsed += random.sample::<f64, _>(Exp1);
                after(*mean_gaps_elapsed)
            }
            Law::Replayed { trace, speed } => trace.time(number, *speed),
        };
        self.number += 1;
        Some(Arrival { number, at })
    }
}
