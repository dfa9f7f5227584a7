//! Which stages overloaded a strategy, and how soon after them it was well again.
//!
//! The backlog is the operations that have arrived and not ended.

use crate::metrics::{Interval, Outcomes};
use crate::results::{Cell, Stage, Trial};

/// A larger share of unsuccessful operations is a sign of overload.
const TOLERATED_FAILURES: f64 = 0.01;
/// So is a backlog that grows by more than this share of the arrivals, and by this many operations.
const TOLERATED_GROWTH: f64 = 0.02;
const LEAST_GROWTH: f64 = 5.0;
/// Once the backlog is gone, the arrivals of this long a time must succeed.
const WELL_FOR_S: f64 = 1.0;

/// One trial's intervals, each with the backlog at its end.
struct Backlog<'a> {
    intervals: &'a [Interval],
    sizes: Vec<f64>,
    /// The latency without a queue.
    calm_s: f64,
}

impl<'a> Backlog<'a> {
    fn of(trial: &'a Trial) -> Self {
        let intervals = &trial.metrics.timeline[..];
        let sizes = intervals.iter().scan(0.0, |size, interval| {
            *size += interval.latency_us.count as f64 - interval.ended as f64;
            Some(*size)
        });
        let means = || {
            intervals
                .iter()
                .filter_map(|interval| Some(interval.latency_us.mean? / 1e6))
        };
        // In a trial that was never calm, even the best interval had a queue.
        let calm_s = means().fold(means().fold(0.0, f64::max) / 10.0, f64::min);
        Self {
            intervals,
            sizes: sizes.collect(),
            calm_s,
        }
    }

    /// How many intervals have passed at that time, to the nearest.
    fn passed_at(&self, time_s: f64) -> usize {
        self.intervals
            .partition_point(|interval| interval.start_s + interval.length_s / 2.0 < time_s)
    }

    fn size_after(&self, passed: usize) -> f64 {
        passed.checked_sub(1).map_or(0.0, |last| self.sizes[last])
    }

    /// The most that is under way at `rate` with no queue to speak of (Little's law, with room for chance).
    fn usual(&self, rate: f64) -> f64 {
        let mean = 2.0 * rate * self.calm_s;
        mean + 3.0 * mean.sqrt() + 2.0
    }

    /// The arrivals of the intervals in that range, and whether too many of them failed.
    fn arrivals(&self, range: std::ops::Range<usize>) -> (f64, bool) {
        let sum = |count: fn(&Interval) -> u64| {
            self.intervals[range.clone()].iter().map(count).sum::<u64>() as f64
        };
        let arrivals = sum(|interval| interval.latency_us.count);
        (
            arrivals,
            sum(|interval| interval.unsuccessful) > TOLERATED_FAILURES * arrivals,
        )
    }

    /// Whether the backlog grew, and whether operations failed, in the second half of the stage. By
    /// then a ramp has had its effect, and a short backlog of the stage before has gone.
    fn signs(&self, stage: &Stage) -> [bool; 2] {
        let end = self.passed_at(stage.end_s());
        let middle = self
            .passed_at(stage.start_s + stage.length_s / 2.0)
            .min(end.saturating_sub(1));
        let (arrivals, fails) = self.arrivals(middle..end);
        let size = self.size_after(end);
        let growth = size - self.size_after(middle);
        [
            size > self.usual(stage.rate) && growth > LEAST_GROWTH.max(TOLERATED_GROWTH * arrivals),
            fails,
        ]
    }

    /// The time from the end of the stage at `place` until the backlog was gone and arrivals succeeded.
    fn recovery(&self, stages: &[Stage], place: usize) -> Option<f64> {
        let end_s = stages[place].end_s();
        let is_well = |passed: &usize| {
            let now_s = self.intervals[*passed].start_s;
            let stage = stages[place + 1..]
                .iter()
                .find(|stage| now_s < stage.end_s());
            let ahead = self.passed_at(now_s + WELL_FOR_S).max(passed + 1);
            let (_, fails) = self.arrivals(*passed..ahead);
            stage.is_some_and(|stage| self.size_after(*passed) <= self.usual(stage.rate)) && !fails
        };
        let passed = (self.passed_at(end_s)..self.intervals.len()).find(is_well)?;
        Some((((self.intervals[passed].start_s - end_s) * 1e3).round() / 1e3).max(0.0))
    }
}

fn fails(stage: &Stage) -> bool {
    let is_failing = |outcomes: &Outcomes| {
        outcomes.unsuccessful() as f64 > TOLERATED_FAILURES * outcomes.offered as f64
    };
    let tally = &stage.tally;
    tally
        .operations
        .values()
        .chain([&tally.all])
        .any(|each| is_failing(&each.outcomes))
}

/// Fills in each stage's `overloaded`, and the cell's `recovered_after_s` from its worst trial.
pub fn judge(cell: &mut Cell) {
    let whole = cell.trials.iter().filter(|trial| !trial.cut_short);
    let backlogs: Vec<_> = whole.map(Backlog::of).collect();
    // The highest rate that it has carried so far, and whether the stage before left it unwell.
    let (mut carried, mut is_unwell) = (f64::NEG_INFINITY, false);
    for stage in &mut cell.stages {
        let [grows, fails_late] = [0, 1].map(|sign| {
            2 * backlogs
                .iter()
                .filter(|backlog| backlog.signs(stage)[sign])
                .count()
                > backlogs.len()
        });
        // Trouble at a rate that it carried before is the aftermath of the earlier overload.
        stage.overloaded = if is_unwell {
            (grows || fails_late) && stage.rate > carried
        } else {
            grows || fails(stage)
        };
        is_unwell = stage.overloaded || (is_unwell && (grows || fails(stage)));
        if !is_unwell {
            carried = carried.max(stage.rate);
        }
    }
    let last = cell.stages.iter().rposition(|stage| stage.overloaded);
    cell.recovered_after_s = last.map(|place| {
        let times: Option<Vec<_>> = backlogs
            .iter()
            .map(|backlog| backlog.recovery(&cell.stages, place))
            .collect();
        times?.into_iter().reduce(f64::max)
    });
}
