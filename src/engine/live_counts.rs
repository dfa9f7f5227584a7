//! Running counts of a trial, warm-up included, and the stop rules that watch them.

use derive_more::{AddAssign, Sub};

use crate::model::{Nanos, SECOND};
use crate::workload::Stop;

/// So few bad operations are no sign of harm, whatever their share.
const FEWEST_OFFENDERS: u64 = 5;
/// A stretch is judged again and again as it grows, until it has this many operations.
const ENOUGH_OPERATIONS: u64 = 100;

#[derive(Debug, Clone, Copy, Default, AddAssign, Sub)]
pub struct LiveCounts {
    pub ended: u64,

    pub unsuccessful: u64,
    /// The operations that took longer than the stop rule's p99.
    pub slow: u64,
}

pub struct StopMonitor {
    rules: Stop,
    /// When the stretch that is judged next began, and the counts then.
    since: (Nanos, LiveCounts),
}

impl StopMonitor {
    pub fn new(rules: Option<Stop>) -> Self {
        Self {
            rules: rules.unwrap_or_default(),
            since: Default::default(),
        }
    }

    /// The rule that was broken lately, if any. It judges no stretch under a second.
    pub fn check(&mut self, elapsed: Nanos, live_counts: LiveCounts) -> Option<String> {
        if elapsed - self.since.0 < SECOND {
            return None;
        }
        let stretch = live_counts - self.since.1;
        if stretch.ended >= ENOUGH_OPERATIONS {
            self.since = (elapsed, live_counts);
        }
        self.judge(stretch)
    }

    /// Judges a trial at its end, if it was too short to be judged on its way.
    pub fn check_rest(&self, live_counts: LiveCounts) -> Option<String> {
        self.judge(live_counts).filter(|_| self.since.0 == 0)
    }

    fn judge(&self, stretch: LiveCounts) -> Option<String> {
        let exceeds = |count: u64, share: f64| {
            count >= FEWEST_OFFENDERS && count as f64 > share * stretch.ended as f64
        };
        let LiveCounts {
            ended,
            unsuccessful,
            slow,
        } = stretch;
        let errors = self
            .rules
            .error_share
            .filter(|share| exceeds(unsuccessful, share.0));
        let errors = errors.map(|_| {
            format!(
                "stop.error_share ended the run: {unsuccessful} of the last {ended} operations \
                 were unsuccessful"
            )
        });
        let p99 = self.rules.p99.filter(|_| exceeds(slow, 0.01));
        errors.or(p99.map(|p99| {
            format!("stop.p99 ended the run: {slow} of the last {ended} operations took over {p99}")
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::{Share, Span};

    #[test]
    fn only_the_last_second_counts() {
        let mut stop_monitor = StopMonitor::new(Some(Stop {
            error_share: Some(Share(0.1)),
            p99: Some(Span::millis(5)),
        }));
        let live_counts = |ended, unsuccessful, slow| LiveCounts {
            ended,
            unsuccessful,
            slow,
        };
        assert_eq!(
            stop_monitor.check(SECOND / 2, live_counts(10, 10, 10)),
            None
        );
        assert_eq!(
            stop_monitor.check(SECOND, live_counts(100_000, 10, 1_000)),
            None
        );
        assert!(
            stop_monitor
                .check(2 * SECOND, live_counts(101_000, 111, 1_000))
                .unwrap()
                .contains("101 of the last 1000")
        );
        assert!(
            stop_monitor
                .check(3 * SECOND, live_counts(102_000, 111, 1_011))
                .unwrap()
                .contains("took over 5ms")
        );
    }
}
