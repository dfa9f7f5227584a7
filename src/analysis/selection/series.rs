//! A figure in each round, and tests of whether it is truly below zero.

use statrs::distribution::ContinuousCDF;
use statrs::statistics::Statistics;

use crate::analysis::statistics::student;

/// The share of its evidence that the sign test stakes on each round.
const STAKE: f64 = 0.8;

#[derive(Clone, Default)]
pub struct Series {
    /// More than its length, if it is projected.
    pub rounds: f64,
    pub mean: f64,
    squared_deviations: f64,
    sorted: Vec<f64>,
}

impl Series {
    pub fn add(&mut self, value: f64) {
        let deviation = value - self.mean;
        self.rounds += 1.0;
        self.mean += deviation / self.rounds;
        self.squared_deviations += deviation * (value - self.mean);
        let place = self.sorted.partition_point(|it| *it < value);
        self.sorted.insert(place, value);
    }

    /// Makes its mean and variance stand for that many rounds.
    pub fn project(&mut self, rounds: u32) {
        if self.rounds > 1.0 {
            self.squared_deviations = self.variance() * f64::from(rounds - 1);
            self.rounds = rounds.into();
        }
    }

    /// How far each figure lies below `top`.
    pub fn below(&self, top: f64) -> Self {
        Self {
            mean: top - self.mean,
            sorted: self.sorted.iter().rev().map(|it| top - it).collect(),
            ..*self
        }
    }

    pub fn len(&self) -> usize {
        self.sorted.len()
    }

    fn negatives(&self) -> usize {
        self.sorted.partition_point(|it| *it < 0.0)
    }

    pub fn median(&self) -> f64 {
        self.sorted[self.len() / 2]
    }

    pub fn highest(&self) -> f64 {
        self.sorted[self.len() - 1]
    }

    pub fn variance(&self) -> f64 {
        self.squared_deviations / (self.rounds - 1.0)
    }

    /// The most that the true mean can be at one look, wrong with that `chance`.
    pub fn students_bound(&self, chance: f64) -> f64 {
        if self.rounds < 2.0 {
            return f64::INFINITY;
        }
        let errors = student(self.rounds - 1.0).inverse_cdf(1.0 - chance);
        self.mean + errors * (self.variance() / self.rounds).sqrt()
    }

    pub fn can_be_trimmed(&self) -> bool {
        self.len() >= 5
    }

    /// The chance of so low a mean if the truth were zero, without the `trimmed` rounds at each end
    /// (Tukey and McLaughlin, 1963). With none trimmed it is Student's test.
    pub fn chance_if_level(&self, trimmed: usize) -> f64 {
        let kept = &self.sorted[trimmed..self.len() - trimmed];
        let [low, .., high] = *kept else { return 1.0 };
        let squares =
            self.sorted.iter().map(|it| it.clamp(low, high)).variance() * (self.len() - 1) as f64;
        let freedom = (kept.len() - 1) as f64;
        let error = (squares / kept.len() as f64 / freedom).sqrt();
        match kept.mean() / error {
            errors if errors.is_nan() => 1.0,
            errors => student(freedom).cdf(errors),
        }
    }

    /// A sign test that may be looked at after every round: if either sign is as likely, these odds
    /// ever pass x with a chance of at most 1/x (Ville's inequality).
    pub fn odds_of_losing(&self) -> f64 {
        let (lost, others) = (self.negatives(), self.len() - self.negatives());
        (lost as f64 * STAKE.ln_1p() + others as f64 * (-STAKE).ln_1p()).exp()
    }
}
