//! How one figure changed, and whether that is more than noise.

use serde::Serialize;

use super::subject::{Measure, Series};
use super::{MethodChange, Metric, Part, Status};
use crate::analysis::statistics::{SIGNIFICANCE, TwoSamples, holm};
use crate::results::Sample;

/// What to ask for when a single trial says nothing about the noise.
const TRIALS_TO_START_WITH: usize = 5;

/// Why a finding is not what the interval alone would suggest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    /// The count of collapsed trials decided it, so it has no interval.
    Collapsed,
    /// It looks better, but the candidate left more operations undone.
    DidLess,
    /// A capacity is only a floor.
    Floor,
    Method(MethodChange),
}

#[derive(Debug, Clone, Serialize)]
pub struct Change {
    pub metric: Metric,
    #[serde(flatten)]
    pub part: Part,
    pub baseline: f64,
    pub candidate: f64,
    /// From the one to the other, as [`Metric::change`] has it.
    pub change: f64,
    /// The interval that was judged, which is of the typical trial. It is of 95%, or wider for a
    /// change beyond the tolerance, as that is one of many figures.
    pub interval: Option<(f64, f64)>,
    /// The p-value of the change being for the worse, after Holm's adjustment.
    pub p_value: Option<f64>,
    pub status: Status,
    pub reason: Option<Reason>,
    /// The trials a side that would settle an inconclusive change, if any allowed number would.
    pub trials_needed: Option<usize>,
    /// The candidate's trials that were far worse than any of the baseline's, and all of them.
    pub collapsed_trials: usize,
    pub candidate_trials: usize,
    #[serde(skip)]
    test: Option<TwoSamples>,
    #[serde(skip)]
    scaled_baseline: f64,
    #[serde(skip)]
    fewest_trials: usize,
    /// The largest change for the worse that is tolerated.
    #[serde(skip)]
    allowance: f64,
}

/// Both sides' scaled figures; none if neither has them by trial.
fn samples(metric: Metric, sides: [&Series; 2]) -> Option<[Sample; 2]> {
    let [from, to] =
        sides.map(|side| Sample::of(side.by_round.values().map(|figure| metric.scale(*figure))));
    // A side that has only its overall figure is taken to be as noisy as the other.
    let like = |other: Sample, side: &Series| Sample {
        mean: metric.scale(side.overall),
        ..other
    };
    Some([
        from.or(to.map(|to| like(to, sides[0])))?,
        to.or(from.map(|from| like(from, sides[1])))?,
    ])
}

fn collapsed_trials(metric: Metric, baseline: &Series, candidate: &Series) -> usize {
    let harm = metric.harm();
    let figures = baseline.by_round.values();
    let worst = figures.max_by(|a, b| (harm * *a).total_cmp(&(harm * *b)));
    let Some(worst) = worst.filter(|_| baseline.by_round.len() > 1) else {
        return 0;
    };
    let has_collapsed = |figure: &&f64| harm * **figure > harm * metric.collapse_limit(*worst);
    candidate.by_round.values().filter(has_collapsed).count()
}

impl Change {
    pub(super) fn new(
        measure: &Measure,
        baseline: &Series,
        candidate: &Series,
        tolerance: f64,
        is_paired: bool,
    ) -> Option<Self> {
        let metric = measure.0;
        let [from, to] = samples(metric, [baseline, candidate])?;
        let difference = |(round, after): (&u32, &f64)| {
            Some(metric.scale(*after) - metric.scale(*baseline.by_round.get(round)?))
        };
        let test = if is_paired {
            Sample::of(candidate.by_round.iter().filter_map(difference))
                .and_then(TwoSamples::paired)
        } else {
            TwoSamples::of(from, to)
        };
        Some(Self {
            metric,
            part: measure.1.clone(),
            baseline: baseline.overall,
            candidate: candidate.overall,
            change: metric.change(baseline.overall, candidate.overall),
            interval: None,
            p_value: None,
            status: Status::Inconclusive,
            reason: None,
            trials_needed: None,
            collapsed_trials: collapsed_trials(metric, baseline, candidate),
            candidate_trials: to.count,
            test,
            scaled_baseline: from.mean,
            fewest_trials: from.count.min(to.count),
            allowance: metric.allowance(tolerance, baseline.overall, candidate.operations),
        })
    }

    /// Sets a finding that does not come from the test.
    pub(super) fn overrule(&mut self, status: Status, reason: Reason) {
        (self.status, self.reason, self.trials_needed) = (status, Some(reason), None);
    }

    /// Whether the candidate left more undone than is tolerated, be that proven or not.
    pub(super) fn shows_less_work(&self) -> bool {
        self.metric.is_undone_share() && self.change > self.allowance
    }

    /// The same finding on failures, as a change of success.
    pub(super) fn as_success(&self) -> Self {
        let baseline = 1.0 - self.baseline;
        let change = |rise: f64| (0.0 - rise / baseline.max(1e-6)).max(-1.0);
        Self {
            metric: Metric::Success,
            baseline,
            candidate: 1.0 - self.candidate,
            change: change(self.change),
            interval: self.interval.map(|(low, high)| (change(high), change(low))),
            ..self.clone()
        }
    }

    /// A collapse in some trials widens the spread so much that no test of means can see it.
    fn has_collapsed(&self) -> bool {
        // One slow trial may be a stall of the machine, unless it is half of a run's throughput.
        let fewest = match (self.metric, self.candidate_trials) {
            (Metric::Throughput, 2) => 1,
            _ => 2,
        };
        self.collapsed_trials >= self.candidate_trials.div_ceil(3).max(fewest)
    }

    /// Had nothing changed, the chance of a change this far for the worse.
    fn chance_of_harm(&self) -> Option<f64> {
        let rise = self.test.filter(|test| !test.is_constant())?.p_of_rise();
        let is_rise_bad = self.metric.harm() > 0.0;
        Some(if is_rise_bad { rise } else { 1.0 - rise })
    }

    /// The interval that leaves out that `chance` at each end.
    fn interval_at(&self, chance: f64) -> Option<(f64, f64)> {
        let (test, metric, from) = (self.test?, self.metric, self.scaled_baseline);
        let before = metric.unscale(from);
        let end = |step| metric.change(before, metric.unscale(from + test.difference + step));
        Some((end(-test.margin(chance)), end(test.margin(chance))))
    }

    /// For a change beyond the tolerance, it leaves out zero just if the adjusted test shows one.
    fn judged_interval(&self, p_worse: f64, p_better: f64, tests: usize) -> Option<(f64, f64)> {
        let direction = self.metric.harm();
        let harm = direction * self.change;
        let usual = self.interval_at(0.025);
        let Some(chance) = self
            .chance_of_harm()
            .filter(|_| harm.abs() > self.allowance)
        else {
            return usual;
        };
        let (plain, adjusted) = if harm > 0.0 {
            (chance, p_worse)
        } else {
            (1.0 - chance, p_better)
        };
        let strictness = (adjusted / plain).min(tests as f64).max(1.0);
        let (low, high) = self.interval_at(SIGNIFICANCE / strictness)?;
        // To rule out a regression takes no allowance for the other figures.
        let is_too_wide = harm < 0.0 && (direction * low).max(direction * high) > self.allowance;
        usual.filter(|_| is_too_wide).or(Some((low, high)))
    }

    fn judge(&mut self, p_worse: f64, p_better: f64, tests: usize) {
        let direction = self.metric.harm();
        let harm = direction * self.change;
        self.p_value = self.test.map(|_| p_worse);
        self.interval = self.judged_interval(p_worse, p_better, tests);
        if let Some((low, high)) = self.interval {
            let [one, other] = [low, high].map(|end| direction * end);
            let (best, worst) = (one.min(other), one.max(other));
            let is_beyond = harm > self.allowance;
            if is_beyond && worst > self.allowance && p_worse < SIGNIFICANCE {
                self.status = Status::Regression;
            } else if is_beyond && self.has_collapsed() {
                self.interval = None;
                self.overrule(Status::Regression, Reason::Collapsed);
            } else if -harm.max(best) > self.allowance && p_better < SIGNIFICANCE {
                self.status = Status::Improved;
            } else if worst.max(harm) <= self.allowance + 1e-12 {
                self.status = Status::Same;
            }
        }
        if self.status == Status::Inconclusive {
            let to_show = self
                .metric
                .changed(self.baseline, direction * harm.max(self.allowance));
            let size = (self.metric.scale(to_show) - self.metric.scale(self.baseline)).abs();
            let needed = self.test.map_or(Some(TRIALS_TO_START_WITH), |test| {
                test.trials_to_show(size, tests)
            });
            self.trials_needed = needed.map(|needed| needed.max(self.fewest_trials + 1));
        }
    }
}

/// Gives each its status, allowing for how many there are.
pub(super) fn judge_together<'a>(changes: impl Iterator<Item = &'a mut Change>) {
    let (tested, untested): (Vec<_>, Vec<_>) = changes
        .filter(|change| change.status != Status::NotJudged)
        .partition(|change| change.chance_of_harm().is_some());
    let chances = Vec::from_iter(tested.iter().filter_map(|change| change.chance_of_harm()));
    let worse = holm(&chances);
    let better = holm(&Vec::from_iter(chances.iter().map(|chance| 1.0 - chance)));
    for (place, change) in tested.into_iter().enumerate() {
        change.judge(worse[place], better[place], chances.len());
    }
    for change in untested {
        change.judge(1.0, 1.0, chances.len().max(1));
    }
}
