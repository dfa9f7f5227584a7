//! A trial's figures interval by interval, as they are recorded.

use hdrhistogram::Histogram;

use super::spread::{histogram, note};
use super::{Interval, Spread};
use crate::model::{MILLISECOND, Nanos, SECOND, seconds};
use crate::workload::Load;

/// A trial of up to four hours has intervals of a second.
const MOST_INTERVALS: u64 = 14_400;
/// Older intervals than this many, and than the deadline, have their histograms packed.
const KEPT_OPEN: usize = 200;

#[derive(Default)]
pub(super) struct OpenInterval {
    pub ended: u64,
    pub completed: u64,
    pub unsuccessful: u64,
    pub struck: u64,
    latency: Option<Histogram<u64>>,
    packed: Spread,
}

impl OpenInterval {
    fn spread(&self) -> Spread {
        let mut spread = self.latency.as_ref().map(Spread::new).unwrap_or_default();
        spread.add(&self.packed);
        spread
    }
}

pub(super) struct Timeline {
    step: Nanos,
    intervals: Vec<OpenInterval>,
    kept_open: usize,
    packed: usize,
}

impl Timeline {
    pub fn new(load: &Load) -> Self {
        let step = interval_length(load);
        Self {
            step,
            intervals: (0..load.duration.0.div_ceil(step))
                .map(|_| OpenInterval::default())
                .collect(),
            kept_open: KEPT_OPEN + (load.deadline.0 / step) as usize,
            packed: 0,
        }
    }

    pub fn at(&mut self, offset: Nanos) -> &mut OpenInterval {
        &mut self.intervals[(offset / self.step) as usize]
    }

    /// Notes the latency of an operation that arrived at `offset`, and returns its interval.
    pub fn record(&mut self, offset: Nanos, latency: Nanos) -> &mut OpenInterval {
        let place = (offset / self.step) as usize;
        if place > self.packed + self.kept_open {
            let old = &mut self.intervals[self.packed];
            (old.packed, old.latency) = (old.spread(), None);
            self.packed += 1;
        }
        let interval = &mut self.intervals[place];
        // Two digits keep the many histograms small; they are within 1%.
        note(
            interval.latency.get_or_insert_with(|| histogram(2)),
            latency,
        );
        interval
    }

    /// The intervals of a window of that length.
    pub fn intervals(&self, length: Nanos) -> Vec<Interval> {
        let starts = (0..length).step_by(self.step as usize);
        let each = starts.zip(&self.intervals).map(|(start, open)| Interval {
            start_s: seconds(start),
            length_s: seconds(self.step.min(length - start)),
            completed: open.completed,
            unsuccessful: open.unsuccessful,
            struck: open.struck,
            ended: open.ended,
            latency_us: open.spread(),
        });
        each.collect()
    }
}

/// A round length that gives a short trial up to 20 intervals. Stages get up to 200, as their
/// recovery is timed by them.
fn interval_length(load: &Load) -> Nanos {
    let duration = load.duration.0;
    let (choices, most): (&[u64], _) = match load.stage[..] {
        [] => (&[100, 250, 500], 20),
        _ => (&[10, 20, 50, 100, 250, 500], 200),
    };
    let short = choices
        .iter()
        .map(|millis| millis * MILLISECOND)
        .find(|length| duration <= most * length);
    short.unwrap_or_else(|| duration.div_ceil(MOST_INTERVALS).next_multiple_of(SECOND))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::Span;

    #[test]
    fn an_hour_shows_a_stall_of_two_seconds_and_keeps_few_histograms_open() {
        let hour = 3_600 * SECOND;
        let mut timeline = Timeline::new(&Load {
            duration: Span(hour),
            ..Load::default()
        });
        let stall = 1_000 * SECOND + 300 * MILLISECOND..1_002 * SECOND + 300 * MILLISECOND;
        for at in (0..hour)
            .step_by(100 * MILLISECOND as usize)
            .filter(|at| !stall.contains(at))
        {
            timeline.record(at, MILLISECOND).completed += 1;
        }
        timeline.record(0, hour);
        let intervals = timeline.intervals(hour);
        let idle = intervals.iter().filter(|interval| interval.completed == 0);
        assert_eq!(
            Vec::from_iter(idle.map(|interval| interval.start_s)),
            [1_001.0]
        );
        assert_eq!(
            (intervals[0].latency_us.count, intervals[1].latency_us.count),
            (11, 10)
        );
        assert!(
            timeline
                .intervals
                .iter()
                .filter(|open| open.latency.is_some())
                .count()
                < 210
        );
    }
}
