//! Which rates to probe. Rates lie on a ladder, and each round searches for its own limit; the
//! rounds' median is then confirmed by all of them together.
//!
//! A stall can only make a probe fail, and a search never returns above a failure. So a failure
//! that would end a round, and is far worse than the rung below it, is run again before it is
//! believed. One that is only a little worse stands, as a second try would favour the machine's
//! good moments.

use std::collections::HashMap;
use std::ops::RangeInclusive;

/// Each rung is this much above the last.
pub(super) const STEP: f64 = 1.04;
/// The first round's stride, in rungs. It knows nothing, while later rounds start near the limit.
const FIRST_STRIDE: i32 = 16;
/// About 3.5 times the rate: a longer stride would overload a server by far.
const LONGEST_STRIDE: i32 = 32;
/// A round that ends this many rungs below the median has its failure run a third time.
const OUTLIER_RUNGS: i32 = 3;

/// A probe with this many times the strain of its neighbour is a surprise.
const SURPRISE: f64 = 3.0;

pub fn rate_of(rung: i32) -> f64 {
    format!("{:.2e}", STEP.powi(rung))
        .parse()
        .expect("it was a number")
}

pub fn rung_of(rate: f64) -> i32 {
    rate.log(STEP).floor() as i32
}

/// Runs one strategy's probes.
pub trait Prober {
    /// Runs that round at that rung, in place of any earlier run of it. Returns its strain: its p99
    /// over the target, so that up to 1 passes. None once the run is halted.
    async fn probe(&mut self, rung: i32, round: u32) -> Option<f64>;

    /// Whether the rounds that have run at `rung` together meet the SLO.
    fn passes_pooled(&self, rung: i32) -> bool;
}

struct Probe {
    runs: u32,
    strain: f64,
}

pub struct Search {
    ladder: RangeInclusive<i32>,
    /// Where the first round starts, and its stride.
    start: (i32, i32),
    /// The latest run of each probe, by rung and round.
    probes: HashMap<(i32, u32), Probe>,
    /// Each round's highest passing rung, or the one below the ladder.
    limits: Vec<i32>,
}

impl Search {
    pub fn new(ladder: RangeInclusive<i32>, start: i32) -> Self {
        Self {
            ladder,
            start: (start, FIRST_STRIDE),
            probes: HashMap::new(),
            limits: Vec::new(),
        }
    }

    /// Starts the first round at another strategy's limit, which is seldom far from its own.
    pub fn start_near(&mut self, rung: i32) {
        self.start = (rung, FIRST_STRIDE / 2);
    }

    /// Each round's highest passing rate, or 0.
    pub fn limits(&self) -> Vec<f64> {
        self.limits.iter().map(|rung| self.rate(*rung)).collect()
    }

    /// How many probes failed, and passed when they were run again.
    pub fn overturned(&self) -> u32 {
        self.probes
            .values()
            .filter(|probe| probe.runs > 1 && probe.strain <= 1.0)
            .count() as u32
    }

    fn rate(&self, rung: i32) -> f64 {
        if self.ladder.contains(&rung) {
            rate_of(rung)
        } else {
            0.0
        }
    }

    pub fn median(&self) -> Option<i32> {
        let mut sorted = self.limits.clone();
        sorted.sort_unstable();
        let upper = sorted.get(sorted.len() / 2)?;
        Some((sorted[(sorted.len() - 1) / 2] + upper).div_euclid(2))
    }

    /// Runs the probe if it is new, or is a surprising failure with fewer than `most_runs`.
    async fn passes(
        &mut self,
        prober: &mut impl Prober,
        rung: i32,
        round: u32,
        most_runs: u32,
    ) -> Option<bool> {
        let neighbours = [rung - 1, rung + 1]
            .into_iter()
            .filter_map(|rung| self.probes.get(&(rung, round)));
        let expected = neighbours.map(|probe| probe.strain).fold(1.0, f64::min);
        let probe = self.probes.entry((rung, round)).or_insert(Probe {
            runs: 0,
            strain: f64::INFINITY,
        });
        if probe.runs < most_runs && probe.strain > f64::max(1.0, SURPRISE * expected) {
            probe.strain = prober.probe(rung, round).await?;
            probe.runs += 1;
        }
        Some(probe.strain <= 1.0)
    }

    /// Searches the next round. None once the run is halted.
    pub async fn add_round(&mut self, prober: &mut impl Prober) -> Option<()> {
        let round = self.limits.len() as u32;
        let (start, stride) = self.median().map_or(self.start, |median| (median, 2));
        let limit = bisect(self.ladder.clone(), start, stride, async |rung| {
            self.passes(prober, rung, round, 1).await
        })
        .await?;
        let limit = self.challenge(prober, limit, round, 2).await?;
        self.limits.push(limit);
        Some(())
    }

    /// Runs the failure just above `limit` again, and searches on for as long as such failures
    /// pass.
    async fn challenge(
        &mut self,
        prober: &mut impl Prober,
        mut limit: i32,
        round: u32,
        most_runs: u32,
    ) -> Option<i32> {
        let top = *self.ladder.end();
        while limit < top && self.passes(prober, limit + 1, round, most_runs).await? {
            let above = limit + 2;
            limit = bisect(above..=top, above, 1, async |rung| {
                self.passes(prober, rung, round, 1).await
            })
            .await?;
        }
        Some(limit)
    }

    /// The highest rate, up to the rounds' median limit, that passes over all of them together; 0
    /// if none does.
    pub async fn confirm(&mut self, prober: &mut impl Prober) -> Option<f64> {
        let median = self.median()?;
        for round in 0..self.limits.len() {
            if self.limits[round] <= median - OUTLIER_RUNGS {
                self.limits[round] = self
                    .challenge(prober, self.limits[round], round as u32, 3)
                    .await?;
            }
        }
        let bottom = *self.ladder.start();
        let median = self.median()?;
        let rung = bisect(bottom..=median, median, 1, async |rung| {
            self.passes_together(prober, rung).await
        })
        .await?;
        // Noise can fail a rung below one that passes, and the strides may have leapt over that one.
        for higher in (rung + 1..=median).rev() {
            let was_probed = self.probes.keys().any(|(probed, _)| *probed == higher);
            if was_probed
                && prober.passes_pooled(higher)
                && self.passes_together(prober, higher).await?
            {
                return Some(self.rate(higher));
            }
        }
        Some(self.rate(rung))
    }

    async fn passes_together(&mut self, prober: &mut impl Prober, rung: i32) -> Option<bool> {
        let rounds = 0..self.limits.len() as u32;
        for round in rounds.clone() {
            self.passes(prober, rung, round, 1).await?;
        }
        for round in rounds {
            if rung <= self.limits[round as usize] && !prober.passes_pooled(rung) {
                self.passes(prober, rung, round, 2).await?;
            }
        }
        Some(prober.passes_pooled(rung))
    }
}

/// The highest rung of `ladder` that passes, or the one below it if none does. It strides away from
/// `start` until the answer turns, and then bisects. None if a probe has no answer.
pub(super) async fn bisect(
    ladder: RangeInclusive<i32>,
    start: i32,
    mut stride: i32,
    mut passes: impl AsyncFnMut(i32) -> Option<bool>,
) -> Option<i32> {
    let mut good = ladder.start() - 1;
    let mut bad = ladder.end() + 1;
    let mut next = start;
    while bad - good > 1 {
        let rung = next.clamp(good + 1, bad - 1);
        *if passes(rung).await? {
            &mut good
        } else {
            &mut bad
        } = rung;
        next = match (ladder.contains(&good), ladder.contains(&bad)) {
            (true, true) => good + (bad - good) / 2,
            (true, false) => good + stride,
            (false, _) => bad - stride,
        };
        stride = (2 * stride).min(LONGEST_STRIDE);
    }
    Some(good)
}
