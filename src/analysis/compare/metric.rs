//! The figures that a comparison judges, and the scale on which each is tested.

use serde::Serialize;

/// A smaller rise in the share of failures or refusals is never a regression.
const LEAST_FAILURE_RISE: f64 = 0.001;
/// Nor is a rise by fewer operations than this, over all trials.
pub(super) const FEWEST_EXTRA_FAILURES: f64 = 5.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    Capacity,
    Throughput,
    #[serde(rename = "p99_us")]
    P99,
    /// The other side of `Failures`, whose finding it shares.
    Success,
    /// The share of operations that were unsuccessful.
    Failures,
    /// The share of operations that were rejected, skipped or dropped.
    Refusals,
    RetriesPerCommit,
    RoundTripsPerCommit,
}

impl Metric {
    /// Whether a slower machine changes it in proportion.
    pub fn is_speed(self) -> bool {
        matches!(self, Self::Capacity | Self::Throughput | Self::P99)
    }

    /// Whether it is a share of operations that were not done. Those change by their difference.
    pub fn is_undone_share(self) -> bool {
        matches!(self, Self::Failures | Self::Refusals)
    }

    /// +1 if more is worse, -1 if less is.
    pub(super) fn harm(self) -> f64 {
        if matches!(self, Self::Capacity | Self::Throughput | Self::Success) {
            -1.0
        } else {
            1.0
        }
    }

    /// The scale on which its noise is about the same at any level.
    pub(super) fn scale(self, figure: f64) -> f64 {
        match self {
            Self::Failures | Self::Refusals => figure.sqrt(),
            Self::RetriesPerCommit => figure.ln_1p(),
            _ => figure.max(1e-6).ln(),
        }
    }

    pub(super) fn unscale(self, scaled: f64) -> f64 {
        match self {
            Self::Failures | Self::Refusals => scaled.clamp(0.0, 1.0).powi(2),
            Self::RetriesPerCommit => scaled.exp_m1(),
            _ => scaled.exp(),
        }
    }

    /// As a share of `from`. Failures change by their difference, and retries as attempts, or going
    /// from 0.001 to 0.002 would count as a doubling.
    pub(super) fn change(self, from: f64, to: f64) -> f64 {
        match self {
            Self::Failures | Self::Refusals => to - from,
            _ => (self.scale(to) - self.scale(from)).exp_m1(),
        }
    }

    /// The figure that differs from `from` by `change`.
    pub(super) fn changed(self, from: f64, change: f64) -> f64 {
        match self {
            Self::Failures | Self::Refusals => from + change,
            _ => self.unscale(self.scale(from) + change.max(-0.999).ln_1p()),
        }
    }

    /// The largest change for the worse that is tolerated, for a candidate of that many
    /// `operations`.
    pub(super) fn allowance(self, tolerance: f64, baseline: f64, operations: u64) -> f64 {
        match self {
            // Where most are not done, the tolerance is of the few that are.
            Self::Failures | Self::Refusals => (tolerance * baseline.min(1.0 - baseline))
                .max(LEAST_FAILURE_RISE)
                .max(FEWEST_EXTRA_FAILURES / operations.max(1) as f64),
            _ => tolerance,
        }
    }

    /// The figure past which a trial has collapsed, if the baseline's worst trial had `worst`. The
    /// factors lie beyond what a noisy machine does to several trials of a run.
    pub(super) fn collapse_limit(self, worst: f64) -> f64 {
        match self {
            Self::Capacity | Self::Throughput | Self::Success => worst / 2.0,
            Self::P99 => 5.0 * worst,
            Self::Failures | Self::Refusals => 3.0 * worst + 0.05,
            Self::RetriesPerCommit | Self::RoundTripsPerCommit => 3.0 * (worst + 1.0),
        }
    }
}
