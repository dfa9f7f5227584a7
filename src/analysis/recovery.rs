//! How long commits stood still, and how soon they came back.

use crate::model::{MILLISECOND, Nanos, seconds};

/// Throughput has recovered at this share of what it was.
const RECOVERED: f64 = 0.8;

/// The commits completed in each `step` of a window.
pub struct CommitSeries<'a> {
    pub commits: &'a [u32],
    pub step: Nanos,
}

impl CommitSeries<'_> {
    fn place(&self, at: Nanos) -> usize {
        ((at / self.step) as usize).min(self.commits.len())
    }

    /// The start and end of the longest run of empty steps between two times.
    fn stall(&self, from: Nanos, to: Nanos) -> (usize, usize) {
        let mut end = self.place(from);
        let runs = self.commits[end..self.place(to).max(end)]
            .chunk_by(|a, b| (*a == 0) == (*b == 0))
            .filter_map(|run| {
                end += run.len();
                (run[0] == 0).then_some((end - run.len(), end))
            });
        runs.max_by_key(|(start, end)| end - start)
            .unwrap_or((self.place(from), self.place(from)))
    }

    /// The seconds of the longest stretch without a commit between two times.
    pub fn longest_stall(&self, from: Nanos, to: Nanos) -> f64 {
        let (start, end) = self.stall(from, to);
        seconds((end - start) as Nanos * self.step)
    }

    /// Whether anything was committed before `at`, so that there is a throughput to come back to.
    pub fn has_commits_before(&self, at: Nanos) -> bool {
        let before = &self.commits[..self.place(at)];
        before.iter().any(|count| *count > 0)
    }

    /// The seconds from `from` until, after the longest stall, throughput was back. None if it was
    /// not by `to`. There must be commits before `from`.
    pub fn recovery(&self, from: Nanos, to: Nanos) -> Option<f64> {
        let before = &self.commits[..self.place(from)];
        let rate = f64::from(before.iter().sum::<u32>()) / before.len() as f64;
        // Long enough for ten commits, so that chance does not decide.
        let width = ((10.0 / rate) as usize).max((100 * MILLISECOND).div_ceil(self.step) as usize);
        // A shorter gap may be chance, and may lie anywhere.
        let resumed = Some(self.stall(from, to)).filter(|(start, end)| end - start >= width);
        let resumed = resumed.map_or(self.place(from), |(_, end)| end);
        let is_back = |steps: &[u32]| {
            steps[0] > 0 && f64::from(steps.iter().sum::<u32>()) >= RECOVERED * rate * width as f64
        };
        let after = &self.commits[resumed..self.place(to).max(resumed)];
        let place = resumed + after.windows(width).position(is_back)?;
        Some(seconds((place as Nanos * self.step).saturating_sub(from)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SECOND;

    fn series(commits: &[u32], step_ms: Nanos) -> CommitSeries<'_> {
        let step = step_ms * MILLISECOND;
        CommitSeries { commits, step }
    }

    #[test]
    fn a_stall_ends_with_the_first_commit_and_recovery_with_the_old_rate() {
        let commits = [[50; 10], [0; 10], [5; 10], [50; 10]].concat();
        let series = series(&commits, 100);
        assert_eq!(series.longest_stall(SECOND, 4 * SECOND), 1.0);
        assert_eq!(series.recovery(SECOND, 4 * SECOND), Some(2.0));
        assert_eq!(series.recovery(SECOND, 3 * SECOND), None);
        assert_eq!(series.longest_stall(3 * SECOND, 9 * SECOND), 0.0);
        assert_eq!(series.recovery(3 * SECOND, 9 * SECOND), Some(0.0));
    }

    #[test]
    fn the_time_before_the_first_commit_counts() {
        let commits = [&[0; 50][..], &[1], &[0; 39]].concat();
        let series = series(&commits, 100);
        assert_eq!(series.longest_stall(0, 9 * SECOND), 5.0);
        assert!(!series.has_commits_before(300 * MILLISECOND));
    }

    #[test]
    fn a_chance_gap_long_after_a_harmless_fault_is_no_outage() {
        let commits = [&[2; 300][..], &[0; 2], &[2; 98]].concat();
        assert_eq!(series(&commits, 10).recovery(SECOND, 4 * SECOND), Some(0.0));
    }
}
