//! Ranking and selection with an indifference zone: which strategies are clearly out, and which
//! are shown to be within the margin of every other.
//!
//! A score is the logarithm of a trial's figure, where more is better, and strategies are compared
//! by their differences round by round. When rounds may be added after each look, the bound on a
//! difference is Paulson's straight boundary (1964), with the variance updated each round as in Kim
//! and Nelson's KN++ (2006). With a fixed number of rounds it is Student's.
//!
//! A pick is wrong only if the bound on the truly best strategy's lead over it fails. There are
//! k − 1 such bounds. Each gets a k-th of the 5%, and the rest allows for the variance being
//! estimated, which KN++ does only in the limit.

use statrs::distribution::ContinuousCDF;

use super::statistics::student;

const ERROR_CHANCE: f64 = 0.05;
/// Paulson's λ, as a share of the margin. A half would settle exact ties soonest; a third lets a
/// strategy that is slightly behind be shown to be within the margin too.
const SLOPE: f64 = 1.0 / 3.0;

/// The differences between two strategies' scores, over the rounds that both ran.
#[derive(Clone, Copy, Default)]
struct Differences {
    rounds: f64,
    mean: f64,
    squared_deviations: f64,
}

impl Differences {
    fn add(&mut self, difference: f64) {
        let deviation = difference - self.mean;
        self.rounds += 1.0;
        self.mean += deviation / self.rounds;
        self.squared_deviations += deviation * (difference - self.mean);
    }

    fn variance(&self) -> f64 {
        self.squared_deviations / (self.rounds - 1.0)
    }

    /// The most that the true mean can be at one look, wrong with that `chance`.
    fn students_bound(&self, chance: f64) -> f64 {
        if self.rounds < 2.0 {
            return f64::INFINITY;
        }
        self.mean
            + student(self.rounds - 1.0).inverse_cdf(1.0 - chance)
                * (self.variance() / self.rounds).sqrt()
    }
}

#[derive(Clone)]
pub struct Selection {
    /// The logarithm of the largest ratio that is too small to choose by.
    margin: f64,
    is_sequential: bool,
    /// Whether each strategy may be picked. One that may not sets no bar for the others.
    is_rival: Vec<bool>,
    /// `pairs[a][b]` has the scores of `a` less those of `b`.
    pairs: Vec<Vec<Differences>>,
}

impl Selection {
    /// `margin` is a share, such as 0.1.
    pub fn new(margin: f64, is_sequential: bool, is_rival: Vec<bool>) -> Self {
        let count = is_rival.len();
        Self {
            margin: margin.ln_1p(),
            is_sequential,
            is_rival,
            pairs: vec![vec![Differences::default(); count]; count],
        }
    }

    /// A strategy that did not run has no score.
    pub fn add_round(&mut self, scores: &[Option<f64>]) {
        let ran = || {
            scores
                .iter()
                .enumerate()
                .filter_map(|(place, score)| Some((place, (*score)?)))
        };
        for (a, score_a) in ran() {
            for (b, score_b) in ran() {
                self.pairs[a][b].add(score_a - score_b);
            }
        }
    }

    pub fn rivals(&self) -> impl Iterator<Item = usize> {
        (0..self.is_rival.len()).filter(|place| self.is_rival[*place])
    }

    /// The mean of the scores of `a` less those of `b`.
    pub fn lead(&self, a: usize, b: usize) -> f64 {
        self.pairs[a][b].mean
    }

    /// The most by which `a` can truly lead `b`, wrong with a chance of one in `bounds` twentieths.
    fn upper_bound(&self, a: usize, b: usize, bounds: usize) -> f64 {
        let pair = &self.pairs[a][b];
        let freedom = pair.rounds - 1.0;
        let chance = ERROR_CHANCE / bounds as f64;
        if freedom < 1.0 || !self.is_sequential {
            return pair.students_bound(chance);
        }
        let h_squared = freedom * (chance.powf(-2.0 / freedom) - 1.0);
        let slope = SLOPE * self.margin;
        pair.mean + slope + h_squared * pair.variance() / (4.0 * slope * pair.rounds)
    }

    /// Whether `a` is shown to be worse than `b`. It allows for every pair, as any may be named.
    pub fn is_behind(&self, a: usize, b: usize) -> bool {
        let count = self.pairs.len();
        let bounds = count * (count - 1);
        let pair = &self.pairs[a][b];
        if pair.mean >= 0.0 || !self.is_sequential {
            return pair.mean < 0.0 && self.upper_bound(a, b, bounds) < 0.0;
        }
        // Paulson's bound is made for gaps near the margin. A wide gap shows sooner by Student's,
        // which gets half of the chance, spread over all looks as 1/2 + 1/6 + 1/12 and so on.
        let share_of_look = 1.0 / (pair.rounds * (pair.rounds - 1.0));
        self.upper_bound(a, b, 2 * bounds) < 0.0
            || (pair.mean < -2.0 * self.margin
                && pair.students_bound(ERROR_CHANCE / (2 * bounds) as f64 * share_of_look) < 0.0)
    }

    /// Whether a rival is shown to be better, and seems to be so by more than the margin.
    pub fn is_out(&self, place: usize) -> bool {
        self.rivals()
            .any(|rival| self.lead(rival, place) > self.margin && self.is_behind(place, rival))
    }

    /// Whether `a` is shown not to beat `b` by more than the margin.
    pub fn cannot_beat(&self, a: usize, b: usize) -> bool {
        a == b || self.upper_bound(a, b, self.pairs.len()) <= self.margin
    }

    /// The rivals that are not out, and that may still beat `place` by more than the margin.
    pub fn threats_to(&self, place: usize) -> impl Iterator<Item = usize> {
        self.rivals()
            .filter(move |rival| !self.cannot_beat(*rival, place) && !self.is_out(*rival))
    }

    /// Whether `place` is a rival that is shown to be within the margin of the best.
    pub fn is_good_enough(&self, place: usize) -> bool {
        self.is_rival[place] && self.threats_to(place).next().is_none() && !self.is_out(place)
    }

    /// Whether no rival seems to be ahead of `place` by more than the margin.
    pub fn seems_good_enough(&self, place: usize) -> bool {
        self.is_rival[place]
            && self
                .rivals()
                .all(|rival| self.lead(rival, place) <= self.margin)
    }

    /// Whether more rounds like those so far would show `place` to be good enough.
    pub fn may_become_good_enough(&self, place: usize) -> bool {
        let reach = (1.0 - SLOPE) * self.margin;
        self.is_rival[place] && self.rivals().all(|rival| self.lead(rival, place) < reach)
    }

    /// The selection as it would stand after that many rounds, added one by one, if the means and
    /// variances stayed as they are.
    pub fn projected(&self, rounds: u32) -> Self {
        let mut later = Self {
            is_sequential: true,
            ..self.clone()
        };
        for pair in later
            .pairs
            .iter_mut()
            .flatten()
            .filter(|pair| pair.rounds > 1.0)
        {
            pair.squared_deviations = pair.variance() * f64::from(rounds - 1);
            pair.rounds = rounds.into();
        }
        later
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;
    use rand_distr::StandardNormal;

    use super::*;
    use crate::workload::{Stream, stream};

    const MARGIN: f64 = 0.1;
    const LEAST_ROUNDS: u32 = 3;

    struct Ending {
        selection: Selection,
        pick: usize,
        rounds: u32,
        trials: usize,
    }

    /// Of those that are good enough it picks the last, as if it were the simplest. That is the
    /// hardest case, as the truly best is the first.
    fn run(truths: &[f64], noise: f64, seed: u64) -> Ending {
        let mut random = stream(seed, 0, Stream::Backoff, 0);
        let mut selection = Selection::new(MARGIN, true, vec![true; truths.len()]);
        let mut trials = 0;
        for rounds in 1.. {
            let mut score = |(place, truth): (usize, &f64)| {
                let runs = rounds <= LEAST_ROUNDS || !selection.is_out(place);
                // Strategies differ in how steady they are.
                let noise = noise * [1.0, 0.8, 1.2][place % 3];
                runs.then(|| truth + noise * random.sample::<f64, _>(StandardNormal))
            };
            let scores: Vec<_> = truths.iter().enumerate().map(&mut score).collect();
            trials += scores.iter().flatten().count();
            selection.add_round(&scores);
            let pick = (0..truths.len()).rev().find(|place| {
                selection.may_become_good_enough(*place) && selection.is_good_enough(*place)
            });
            if let Some(pick) = pick.filter(|_| rounds >= LEAST_ROUNDS) {
                return Ending {
                    selection,
                    pick,
                    rounds,
                    trials,
                };
            }
        }
        unreachable!()
    }

    /// The rounds after which the highest mean is within the margin of the best 95 times in 100,
    /// if the noise is known beforehand (Bechhofer's design, with Bonferroni's bound).
    fn fixed_rounds(count: usize, noise: f64) -> f64 {
        let z = student(1e4).inverse_cdf(1.0 - ERROR_CHANCE / (count - 1) as f64);
        (2.0 * (z * noise / MARGIN.ln_1p()).powi(2))
            .ceil()
            .max(LEAST_ROUNDS.into())
    }

    /// `SELECTIONS=2000` gives the manual's figures.
    #[test]
    fn a_decided_pick_is_within_the_margin_of_the_best_95_times_in_100() {
        let selections =
            std::env::var("SELECTIONS").map_or(200, |selections| selections.parse().unwrap());
        for count in [2, 5, 15] {
            for noise in [0.03, 0.1, 0.25] {
                // In the worst case, all the others are just past the margin.
                let truths: Vec<_> = (0..count)
                    .map(|place| {
                        if place == 0 {
                            1.01 * MARGIN.ln_1p()
                        } else {
                            0.0
                        }
                    })
                    .collect();
                let spread: Vec<_> = (0..count)
                    .map(|place| -0.7 * place as f64 / (count - 1) as f64)
                    .collect();
                let mean = |truths: &[f64], selections: u64| {
                    let endings: Vec<_> = (0..selections)
                        .map(|seed| run(truths, noise, seed))
                        .collect();
                    let figures: [fn(&Ending) -> f64; 3] = [
                        |end| f64::from(end.pick == 0),
                        |end| end.rounds.into(),
                        |end| end.trials as f64,
                    ];
                    figures
                        .map(|figure| endings.iter().map(figure).sum::<f64>() / selections as f64)
                };
                let [right, rounds, _] = mean(&truths, selections);
                let [_, spread_rounds, spread_trials] = mean(&spread, selections / 10);
                println!(
                    "{count} strategies, noise {noise}: right {right:.3} in {rounds:.0} rounds; spread out, \
                     {spread_rounds:.0} rounds and {:.0} a strategy; fixed {}",
                    spread_trials / count as f64,
                    fixed_rounds(count, noise)
                );
                assert!(right >= 0.95);
            }
        }
    }

    #[test]
    fn among_five_equal_strategies_one_is_seldom_called_beaten() {
        let names_a_loser =
            |selection: &Selection| (0..25).any(|pair| selection.is_behind(pair / 5, pair % 5));
        let after_looks = (0..400)
            .filter(|seed| names_a_loser(&run(&[0.0; 5], 0.05, *seed).selection))
            .count();
        let mut random = stream(1, 0, Stream::Backoff, 0);
        let fixed = (0..400).filter(|_| {
            let mut selection = Selection::new(MARGIN, false, vec![true; 5]);
            for _ in 0..LEAST_ROUNDS {
                selection.add_round(
                    &[(); 5].map(|()| Some(0.05 * random.sample::<f64, _>(StandardNormal))),
                );
            }
            names_a_loser(&selection)
        });
        let fixed = fixed.count();
        println!(
            "falsely beaten in 400: {after_looks} with a budget, {fixed} in three fixed rounds"
        );
        assert!(after_looks <= 20 && fixed <= 24);
    }
}
