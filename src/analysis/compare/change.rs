//! How one figure changed, and whether that is more than noise.

use serde::Serialize;

use super::subject::{Measure, Series};
use super::{Metric, Status};
use crate::analysis::statistics::{SIGNIFICANCE, TwoSamples, holm};
use crate::results::Sample;

/// What to ask for when a single trial says nothing about the noise.
const TRIALS_TO_START_WITH: usize = 5;

#[derive(Debug, Clone, Serialize)]
pub struct Change {
    pub metric: Metric,
    /// The name of the operation; none for all operations together.
    pub operation: Option<String>,
    pub baseline: f64,
    pub candidate: f64,
    /// From the one to the other, as [`Metric::change`] has it, with its 95% interval.
    pub change: f64,
    pub interval: Option<(f64, f64)>,
    /// The p-value of the change being for the worse, after Holm's adjustment.
    pub p_value: Option<f64>,
    pub status: Status,
    /// The trials a side that would settle an inconclusive change, if any allowed number would.
    pub trials_needed: Option<usize>,
    /// The candidate's trials that were far worse than any of the baseline's, and all of them.
    pub collapsed_trials: usize,
    pub candidate_trials: usize,
    #[serde(skip)]
    test: Option<TwoSamples>,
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
    let worst = baseline
        .by_round
        .values()
        .copied()
        .max_by(|a, b| (harm * a).total_cmp(&(harm * b)));
    let Some(limit) = worst
        .filter(|_| baseline.by_round.len() > 1)
        .map(|worst| metric.collapse_limit(worst))
    else {
        return 0;
    };
    candidate
        .by_round
        .values()
        .filter(|figure| harm * **figure > harm * limit)
        .count()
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
        let change_at = |report: f64| {
            metric.change(
                baseline.overall,
                metric.unscale(metric.scale(candidate.overall) + report),
            )
        };
        Some(Self {
            metric,
            operation: measure.1.clone(),
            baseline: baseline.overall,
            candidate: candidate.overall,
            change: metric.change(baseline.overall, candidate.overall),
            interval: test
                .map(|test| test.margin())
                .map(|margin| (change_at(-margin), change_at(margin))),
            p_value: None,
            status: Status::Inconclusive,
            trials_needed: None,
            collapsed_trials: collapsed_trials(metric, baseline, candidate),
            candidate_trials: to.count,
            test,
            fewest_trials: from.count.min(to.count),
            allowance: metric.allowance(tolerance, baseline.overall, candidate.operations),
        })
    }

    /// A collapse in some trials widens the spread so much that no test of means can see it.
    pub fn has_collapsed(&self) -> bool {
        // One slow trial may be a stall of the machine, unless it is half of a run's throughput.
        let fewest = if self.metric == Metric::Throughput && self.candidate_trials == 2 {
            1
        } else {
            2
        };
        self.collapsed_trials >= self.candidate_trials.div_ceil(3).max(fewest)
    }

    /// Had nothing changed, the chance of a change this far for the worse.
    fn chance_of_harm(&self) -> Option<f64> {
        let rise = self.test.filter(|test| !test.is_constant())?.p_of_rise();
        Some(if self.metric.harm() > 0.0 {
            rise
        } else {
            1.0 - rise
        })
    }

    fn judge(&mut self, p_worse: f64, p_better: f64, tests: usize) {
        let direction = self.metric.harm();
        let harm = direction * self.change;
        let worst = self
            .interval
            .map(|(low, high)| (direction * low).max(direction * high));
        self.p_value = self.test.map(|_| p_worse);
        self.status = match worst {
            Some(_)
                if harm > self.allowance && (p_worse < SIGNIFICANCE || self.has_collapsed()) =>
            {
                Status::Regression
            }
            Some(_) if -harm > self.allowance && p_better < SIGNIFICANCE => Status::Improved,
            Some(worst) if worst <= self.allowance + 1e-12 => Status::Same,
            _ => Status::Inconclusive,
        };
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
    let (tested, untested): (Vec<_>, Vec<_>) =
        changes.partition(|change| change.chance_of_harm().is_some());
    let chances: Vec<_> = tested
        .iter()
        .filter_map(|change| change.chance_of_harm())
        .collect();
    let worse = holm(&chances);
    let better = holm(
        &chances
            .iter()
            .map(|chance| 1.0 - chance)
            .collect::<Vec<_>>(),
    );
    for (place, change) in tested.into_iter().enumerate() {
        change.judge(worse[place], better[place], chances.len());
    }
    for change in untested {
        change.judge(1.0, 1.0, chances.len().max(1));
    }
}
