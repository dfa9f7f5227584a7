//! Which stages overloaded a strategy, and how soon after them it was well again.
//!
//! The backlog is the operations that have arrived and not ended.

use std::ops::Range;

use crate::metrics::Interval;
use crate::results::{Cell, Stage, Trial};

/// A larger share of unsuccessful operations is a sign of overload.
const TOLERATED_FAILURES: f64 = 0.01;
/// So is a backlog that grows by more than this share of the arrivals, and by this many operations.
const TOLERATED_GROWTH: f64 = 0.02;
const LEAST_GROWTH: f64 = 5.0;
/// A latency that rises by less than this share of itself, and of the time that passes, is steady.
const TOLERATED_RISE: f64 = 0.25;
const TOLERATED_SLOPE: f64 = 0.1;
/// Once the backlog is gone, the arrivals of this long a time must succeed.
const WELL_FOR_S: f64 = 1.0;

/// One trial's intervals, each with the backlog at its end.
struct Backlog<'a> {
    intervals: &'a [Interval],
    sizes: Vec<f64>,
    /// The latency without a queue.
    calm_s: f64,
    /// The mean work of one attempt.
    work_s: f64,
}

/// The latency of the arrivals of some intervals.
struct Latency {
    count: f64,
    mean_s: f64,
    least_s: f64,
}

impl Latency {
    fn of(intervals: &[Interval]) -> Option<Self> {
        let spreads = || intervals.iter().map(|interval| &interval.latency_us);
        let count: f64 = spreads().map(|spread| spread.count as f64).sum();
        let sum_us: f64 = spreads()
            .filter_map(|spread| Some(spread.mean? * spread.count as f64))
            .sum();
        let least_us = spreads().filter_map(|spread| spread.min).reduce(f64::min)?;
        Some(Self {
            count,
            mean_s: sum_us / count / 1e6,
            least_s: least_us / 1e6,
        })
    }

    /// Whether it is above `other` by more than chance, and by enough for a time of `length_s`.
    fn is_above(&self, other: &Self, length_s: f64) -> bool {
        // That is the standard deviation of exponential work.
        let deviation = other.mean_s - other.least_s;
        let chance = 3.0 * deviation * (1.0 / self.count + 1.0 / other.count).sqrt();
        let tolerated = (TOLERATED_RISE * other.mean_s).min(TOLERATED_SLOPE * length_s);
        self.mean_s - other.mean_s > chance + tolerated
    }
}

/// The stage's mean latency, had each operation been as quick as the quickest of its kind in any stage.
fn least_latency_s(stage: &Stage, stages: &[Stage]) -> f64 {
    let least_us = |name: Option<&String>| {
        let of_stage = |other: &Stage| match name {
            Some(name) => other.tally.operations.get(name)?.latency_us.min,
            None => other.tally.all.latency_us.min,
        };
        let least = stages.iter().filter_map(of_stage).reduce(f64::min);
        least.unwrap_or(0.0)
    };
    let kinds = stage.tally.operations.iter();
    let sums_us = kinds.map(|(name, kind)| least_us(Some(name)) * kind.latency_us.count as f64);
    let count = stage.tally.all.latency_us.count.max(1);
    (sums_us.sum::<f64>() / count as f64).max(least_us(None)) / 1e6
}

/// Its size at the end of each interval.
pub fn backlog(intervals: &[Interval]) -> Vec<f64> {
    let sizes = intervals.iter().scan(0.0, |size, interval| {
        *size += interval.latency_us.count as f64 - interval.ended as f64;
        Some(*size)
    });
    sizes.collect()
}

impl<'a> Backlog<'a> {
    fn of(trial: &'a Trial, work_s: f64) -> Self {
        let intervals = &trial.metrics.timeline[..];
        let mean_s = |interval: &Interval| Some(interval.latency_us.mean? / 1e6);
        let means = || intervals.iter().filter_map(mean_s);
        // In a trial that was never calm, even the best interval had a queue.
        let calm_s = means().fold(means().fold(0.0, f64::max) / 10.0, f64::min);
        Self {
            intervals,
            sizes: backlog(intervals),
            calm_s,
            work_s,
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

    /// The most that is under way in the stage with no queue to speak of (Little's law, with room
    /// for chance).
    fn usual(&self, stage: &Stage, stages: &[Stage]) -> f64 {
        let least_s = least_latency_s(stage, stages);
        let mean = 2.0 * stage.rate * self.calm_s.max(self.work_s).max(least_s);
        mean + 3.0 * mean.sqrt() + 2.0
    }

    /// The arrivals of the intervals in that range, and whether too many of them failed.
    fn arrivals(&self, range: Range<usize>) -> (f64, bool) {
        let intervals = &self.intervals[range];
        let sum = |count: fn(&Interval) -> u64| intervals.iter().map(count).sum::<u64>() as f64;
        let arrivals = sum(|interval| interval.latency_us.count);
        let unsuccessful = sum(|interval| interval.unsuccessful);
        (arrivals, unsuccessful > TOLERATED_FAILURES * arrivals)
    }

    fn halves(&self, stage: &Stage) -> [Range<usize>; 2] {
        let end = self.passed_at(stage.end_s());
        let middle = self.passed_at(stage.start_s + stage.length_s / 2.0);
        let middle = middle.min(end.saturating_sub(1));
        let start = self.passed_at(stage.start_s).min(middle);
        [start..middle, middle..end]
    }

    /// Whether the arrivals of the stage's second half took longer than those of any other half.
    /// If not, a backlog that grows is only more operations at work, as on a ramp.
    fn has_queue(&self, stage: &Stage, stages: &[Stage]) -> bool {
        let latency = |half: Range<usize>| Latency::of(&self.intervals[half]);
        let [_, late] = self.halves(stage).map(latency);
        let halves = stages.iter().flat_map(|other| self.halves(other));
        let mut others = halves.filter_map(latency);
        late.is_some_and(|late| others.any(|other| late.is_above(&other, stage.length_s / 2.0)))
    }

    /// Whether a queue grew, and whether operations failed, in the second half of the stage. By
    /// then a ramp has had its effect, and a short backlog of the stage before has gone.
    fn signs(&self, stage: &Stage, stages: &[Stage]) -> [bool; 2] {
        let [_, late] = self.halves(stage);
        let size = self.size_after(late.end);
        let growth = size - self.size_after(late.start);
        let (arrivals, fails) = self.arrivals(late);
        let grows = size > self.usual(stage, stages)
            && growth > LEAST_GROWTH.max(TOLERATED_GROWTH * arrivals);
        [grows && self.has_queue(stage, stages), fails]
    }

    /// The time from the end of the stage at `place` until the backlog was gone and arrivals succeeded.
    fn recovery(&self, stages: &[Stage], place: usize) -> Option<f64> {
        let end_s = stages[place].end_s();
        let is_well = |passed: &usize| {
            let now_s = self.intervals[*passed].start_s;
            let later = stages[place + 1..].iter();
            let mut to_come = later.filter(|stage| now_s < stage.end_s());
            let Some(stage) = to_come.next().filter(|stage| !stage.overloaded) else {
                return false;
            };
            // The failures of the next overload are its own.
            let next_overload = to_come.find(|stage| stage.overloaded);
            let next_s = next_overload.map_or(f64::INFINITY, |stage| stage.start_s);
            let ahead = self.passed_at(next_s.min(now_s + WELL_FOR_S));
            let (_, fails) = self.arrivals(*passed..ahead.max(passed + 1));
            self.size_after(*passed) <= self.usual(stage, stages) && !fails
        };
        let passed = (self.passed_at(end_s)..self.intervals.len()).find(is_well)?;
        Some((((self.intervals[passed].start_s - end_s) * 1e3).round() / 1e3).max(0.0))
    }
}

fn fails(stage: &Stage) -> bool {
    let tallies = stage.tally.operations.values().chain([&stage.tally.all]);
    let mut outcomes = tallies.map(|tally| tally.outcomes);
    outcomes.any(|each| each.unsuccessful() as f64 > TOLERATED_FAILURES * each.offered as f64)
}

/// The longest of these recoveries; none if one never came.
fn worst(times: impl Iterator<Item = Option<f64>>) -> Option<f64> {
    let times: Option<Vec<_>> = times.collect();
    times?.into_iter().reduce(f64::max)
}

/// Fills in which stages overloaded it, each overload's recovery in its worst trial, and the worst
/// of those.
pub fn judge(cell: &mut Cell) {
    let work = &cell.profile.phases_us.work;
    let work_s =
        work.mean.unwrap_or(0.0) / 1e6 * work.count as f64 / cell.counts.attempts.max(1) as f64;
    let whole = cell.trials.iter().filter(|trial| !trial.cut_short);
    let backlogs: Vec<_> = whole.map(|trial| Backlog::of(trial, work_s)).collect();
    // The highest rate that it has carried so far, and whether the stage before left it unwell.
    let (mut carried, mut is_unwell) = (f64::NEG_INFINITY, false);
    for place in 0..cell.stages.len() {
        let signs = |backlog: &Backlog<'_>| backlog.signs(&cell.stages[place], &cell.stages);
        let signs = Vec::from_iter(backlogs.iter().map(signs));
        let [grows, fails_late] =
            [0, 1].map(|sign| 2 * signs.iter().filter(|signs| signs[sign]).count() > signs.len());
        let stage = &mut cell.stages[place];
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
    for place in 0..cell.stages.len() {
        let stages = &cell.stages;
        let goes_on = stages.get(place + 1).is_some_and(|next| next.overloaded);
        let is_last = stages[place].overloaded && !goes_on;
        let times = backlogs.iter().map(|trial| trial.recovery(stages, place));
        cell.stages[place].recovered_after_s = is_last.then(|| worst(times));
    }
    let stages = cell.stages.iter();
    let recoveries = stages.filter_map(|stage| stage.recovered_after_s);
    cell.recovered_after_s = recoveries.clone().next().map(|_| worst(recoveries));
}
