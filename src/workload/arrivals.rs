//! When each operation of an open loop arrives.
//!
//! All workers walk one schedule and each keeps every *W*th arrival, so the load is the same
//! however it is spread. Skipping an arrival costs a few nanoseconds.

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use rand_distr::Exp1;

use super::load::Slope;
use super::trace::Replay;
use super::{Load, Spacing, Stream, Workload, stream};
use crate::model::{Nanos, SECOND, seconds};

/// Far past any trial, yet safe to add to.
pub(super) const NEVER: Nanos = 1_000_000_000_000_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Arrival {
    pub number: u64,
    /// When it arrives, from the start of the warm-up.
    pub at: Nanos,
    pub origin: Origin,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// From the mix, after `place` others of it. A trace is replayed by that number.
    Mix { place: u64 },
    /// From an operation's own rate.
    Own { class: usize },
}

/// The endless schedule of a whole trial: the mix and the operations' own rates, merged by time.
#[derive(Clone)]
pub struct Arrivals {
    number: u64,
    /// Each with its next arrival.
    sources: Vec<(Nanos, Origin, Law)>,
}

#[derive(Clone)]
enum Law {
    Drawn(Drawn),
    Replayed(Replay),
}

/// Arrivals at a rate of one, with time stretched so that they follow the slopes.
#[derive(Clone)]
struct Drawn {
    /// None for even gaps.
    random: Option<Xoshiro256PlusPlus>,
    /// The slopes that are still to come, the next one last.
    slopes: Vec<Slope>,
    slope_start: Nanos,
    /// The mean gaps between the slope's start and the next arrival.
    gaps: f64,
}

impl Drawn {
    fn new(mut slopes: Vec<Slope>, mut random: Option<Xoshiro256PlusPlus>) -> Self {
        slopes.reverse();
        let gaps = random.as_mut().map_or(0.0, |random| random.sample(Exp1));
        Self {
            random,
            slopes,
            slope_start: 0,
            gaps,
        }
    }

    fn next(&mut self) -> Nanos {
        while let Some(past) = self.slopes.pop_if(|slope| self.gaps >= slope.arrivals()) {
            self.gaps -= past.arrivals();
            self.slope_start += past.length;
        }
        let Some(&Slope { length, from, to }) = self.slopes.last() else {
            return NEVER;
        };
        // The root of gaps = from × t + rise × t² / 2, in the form that stays exact for no rise.
        let rise = (to - from) / seconds(length);
        let mean_rate = (from + (from * from + 2.0 * rise * self.gaps).max(0.0).sqrt()) / 2.0;
        let offset = (self.gaps * SECOND as f64 / mean_rate.max(f64::MIN_POSITIVE)).round();
        self.gaps += self
            .random
            .as_mut()
            .map_or(1.0, |random| random.sample(Exp1));
        self.slope_start + offset as Nanos
    }
}

impl Law {
    fn next(&mut self) -> Nanos {
        match self {
            Self::Drawn(drawn) => drawn.next(),
            Self::Replayed(replay) => replay.next_time(),
        }
    }
}

fn steady(rate: f64, length: Nanos) -> Slope {
    Slope {
        length,
        from: rate,
        to: rate,
    }
}

/// The warm-up has the rate at which the first stage begins.
fn mix_slopes(load: &Load) -> Option<Vec<Slope>> {
    let stages: Vec<_> = load
        .slopes()
        .flatten()
        .filter(|slope| slope.length > 0)
        .collect();
    Some(match stages.first() {
        Some(first) => [vec![steady(first.from, load.warmup.0)], stages].concat(),
        None => vec![steady(load.mix_rate()?, NEVER)],
    })
}

impl Arrivals {
    /// The schedule of that trial; none for a closed loop.
    pub fn new(workload: &Workload, trial: u32) -> Option<Self> {
        let drawn = |slopes, index| {
            let is_random = workload.load.arrivals == Spacing::Poisson;
            let random = is_random.then(|| stream(workload.seed, trial, Stream::Arrivals, index));
            Law::Drawn(Drawn::new(slopes, random))
        };
        let mix = match workload.trace().cloned().zip(workload.replay_speed()) {
            Some((trace, speed)) => Some(Law::Replayed(Replay::new(trace, speed))),
            None => mix_slopes(&workload.load).map(|slopes| drawn(slopes, 0)),
        };
        let own = workload.own_rates().map(|(class, rate)| {
            (
                Origin::Own { class },
                drawn(vec![steady(rate, NEVER)], 1 + class as u64),
            )
        });
        let all = mix
            .map(|law| (Origin::Mix { place: 0 }, law))
            .into_iter()
            .chain(own);
        let sources: Vec<_> = all
            .map(|(origin, mut law)| (law.next(), origin, law))
            .collect();
        (!sources.is_empty()).then_some(Self { number: 0, sources })
    }
}

impl Iterator for Arrivals {
    type Item = Arrival;

    fn next(&mut self) -> Option<Arrival> {
        let (at, origin, law) = self.sources.iter_mut().min_by_key(|(at, ..)| *at)?;
        let arrival = Arrival {
            number: self.number,
            at: *at,
            origin: *origin,
        };
        self.number += 1;
        *at = law.next();
        if let Origin::Mix { place } = origin {
            *place += 1;
        }
        Some(arrival)
    }
}
