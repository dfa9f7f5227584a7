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

mod series;
#[cfg(test)]
mod tests;

use series::Series;

const ERROR_CHANCE: f64 = 0.05;
/// Paulson's λ, as a share of the margin. A half would settle exact ties soonest; a third lets a
/// strategy that is slightly behind be shown to be within the margin too.
const SLOPE: f64 = 1.0 / 3.0;

/// Within this many margins of the best, a strategy is close.
const CLOSE: f64 = 1.5;
/// A strategy is far behind if it trails in each of three rounds by this factor, and by this many
/// standard deviations of the better one's scores. Six rounds need half of that, and two 2.25 times it.
const FAR_FACTOR: f64 = 3.0;
const FAR_DEVIATIONS: f64 = 10.0;

#[derive(Clone)]
pub struct Selection {
    /// The logarithm of the largest ratio that is too small to choose by.
    margin: f64,
    is_sequential: bool,
    /// Whether each strategy may be picked. One that may not sets no bar for the others.
    is_rival: Vec<bool>,
    /// `pairs[a][b]` has the scores of `a` less those of `b`.
    pairs: Vec<Vec<Series>>,
    scores: Vec<Series>,
    /// The score that none can pass, if there is one.
    perfect: Option<f64>,
}

impl Selection {
    /// `margin` is a share, such as 0.1.
    pub fn new(margin: f64, is_sequential: bool, is_rival: Vec<bool>) -> Self {
        let count = is_rival.len();
        Self {
            margin: margin.ln_1p(),
            is_sequential,
            is_rival,
            pairs: vec![vec![Series::default(); count]; count],
            scores: vec![Series::default(); count],
            perfect: None,
        }
    }

    pub fn with_perfect_score(self, perfect: Option<f64>) -> Self {
        Self { perfect, ..self }
    }

    /// A strategy that did not run has no score.
    pub fn add_round(&mut self, scores: &[Option<f64>]) {
        let places = scores.iter().enumerate();
        let ran = places.filter_map(|(place, score)| Some((place, (*score)?)));
        for (a, score_a) in ran.clone() {
            self.scores[a].add(score_a);
            for (b, score_b) in ran.clone() {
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

    /// The most that the true mean can be, wrong with a chance of one in `bounds` twentieths.
    fn upper_bound(&self, series: &Series, bounds: usize) -> f64 {
        let freedom = series.rounds - 1.0;
        let chance = ERROR_CHANCE / bounds as f64;
        if freedom < 1.0 || !self.is_sequential {
            return series.students_bound(chance);
        }
        let h_squared = freedom * (chance.powf(-2.0 / freedom) - 1.0);
        let slope = SLOPE * self.margin;
        series.mean + slope + h_squared * series.variance() / (4.0 * slope * series.rounds)
    }

    /// Whether `a` is shown to be worse than `b`. It allows for every pair, as any may be named.
    pub fn is_behind(&self, a: usize, b: usize) -> bool {
        let count = self.pairs.len();
        // A third of the chance is kept back, as there are several tests.
        let bounds = count * (count - 1) * 3 / 2;
        let pair = &self.pairs[a][b];
        if pair.mean >= 0.0 || pair.len() < 2 {
            return false;
        }
        let has_more_tests = self.is_sequential || pair.can_be_trimmed();
        let shares = if has_more_tests { 2 } else { 1 };
        self.upper_bound(pair, shares * bounds) < 0.0
            || (pair.median() < -2.0 * self.margin && self.is_wide_gap_shown(a, b, bounds))
    }

    /// The usual bound is made for gaps near the margin, and one wild round can spoil it. These tests
    /// mostly err on the same runs, and the simulation measures how often any of them does.
    fn is_wide_gap_shown(&self, a: usize, b: usize, bounds: usize) -> bool {
        let pair = &self.pairs[a][b];
        let chance = ERROR_CHANCE / bounds as f64;
        // The chance is spread over all looks as 1/2 + 1/6 + 1/12 and so on.
        let this_look = pair.rounds * (pair.rounds - 1.0);
        let looks = if self.is_sequential { this_look } else { 1.0 };
        let is_shown = |trimmed| pair.chance_if_level(trimmed) < chance / 4.0 / looks;
        let deviation = self.scores[b].variance().sqrt();
        let far = FAR_FACTOR.ln().max(FAR_DEVIATIONS * deviation);
        let scale = 3.0 / pair.len() as f64;
        is_shown(0)
            || (pair.can_be_trimmed() && is_shown(pair.len() / 5))
            || pair.odds_of_losing() > 1.0 / chance
            || pair.highest() < -far * scale.max(scale.powi(2))
    }

    /// Whether a rival is shown to be better, and seems to be so by more than the margin.
    pub fn is_out(&self, place: usize) -> bool {
        self.rivals()
            .any(|rival| self.lead(rival, place) > self.margin && self.is_behind(place, rival))
    }

    /// Whether `a` is shown not to beat `b` by more than the margin.
    pub fn cannot_beat(&self, a: usize, b: usize) -> bool {
        let is_within = |lead: &Series| self.upper_bound(lead, self.pairs.len()) <= self.margin;
        let shortfall = self.perfect.map(|perfect| self.scores[b].below(perfect));
        a == b || is_within(&self.pairs[a][b]) || shortfall.as_ref().is_some_and(is_within)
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
        let is_near = |rival| self.lead(rival, place) <= self.margin;
        self.is_rival[place] && self.rivals().all(is_near)
    }

    /// Whether it seems so near the best that noise may well be all that parts them.
    pub fn is_close(&self, place: usize) -> bool {
        let is_near = |rival| self.lead(rival, place) <= CLOSE * self.margin;
        self.is_rival[place] && self.rivals().all(is_near) && !self.is_out(place)
    }

    /// Whether more rounds like those so far would show `place` to be good enough.
    pub fn may_become_good_enough(&self, place: usize) -> bool {
        let reach = (1.0 - SLOPE) * self.margin;
        self.is_rival[place] && self.rivals().all(|rival| self.lead(rival, place) < reach)
    }

    /// The selection as it would stand after that many rounds, added one by one, if the means and
    /// variances stayed as they are.
    pub fn projected(&self, rounds: u32) -> Self {
        let mut later = self.clone();
        later.is_sequential = true;
        let all = later.pairs.iter_mut().flatten().chain(&mut later.scores);
        all.for_each(|series| series.project(rounds));
        later
    }
}
