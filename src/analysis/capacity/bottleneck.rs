//! What limits a strategy, read from the figures of a probe that failed.

use crate::analysis::{slo, warnings};
use crate::metrics::ratio;
use crate::results::Cell;

pub enum Bottleneck {
    /// No higher rate was tried.
    Untried,
    Refusals,
    SoldOut,
    Generator {
        busy: Option<f64>,
        lag_us: f64,
    },
    /// Each share is of the time in which operations were served.
    Connections {
        share: f64,
    },
    Retries {
        of_attempts: f64,
        share: f64,
    },
    HotKey {
        held: f64,
        contention: f64,
    },
    Server {
        share: f64,
        cores: Option<f64>,
    },
    Clients,
    Work,
}

impl Bottleneck {
    /// Whether the search ended for a reason that is not the strategy's.
    pub fn hides_the_limit(&self) -> bool {
        matches!(self, Self::Untried | Self::SoldOut | Self::Generator { .. })
    }
}

/// What the lowest rate that failed shows.
pub fn bottleneck(cell: &Cell) -> Bottleneck {
    let profile = &cell.profile;
    let counts = &cell.counts;
    let phases = profile.phases_us.map(|phase| phase.total());
    let serving = phases.acquire + phases.work + phases.commit + phases.release + phases.backoff;
    let window_ns = cell
        .trials
        .iter()
        .map(|trial| trial.measured_s * 1e9)
        .sum::<f64>();
    let hottest = profile
        .hottest_keys
        .iter()
        .map(|key| key.held_ns as f64 / window_ns / f64::from(cell.info.holders.unwrap_or(1)))
        .fold(0.0, f64::max)
        * cell.terms.peak_ratio.unwrap_or(1.0);
    let contention = cell.contention_rate.unwrap_or(0.0);
    let retries = ratio(counts.retries.total(), counts.attempts).unwrap_or(0.0);
    let pool_wait = counts.connection_wait_ns as f64 / 1e3 / serving;
    let retrying = (phases.backoff + retries * phases.work) / serving;
    let allowed = slo::targets(cell)
        .filter_map(|(slo, _)| slo.p99)
        .min()
        .unwrap_or(cell.terms.deadline)
        .micros();
    let lag = profile.schedule_lag_us.p99.unwrap_or(0.0);

    if warnings::refusing(cell).is_some() {
        Bottleneck::Refusals
    } else if warnings::sold_out(cell).is_some() {
        Bottleneck::SoldOut
    } else if warnings::saturated(cell).is_some() || lag > 0.5 * allowed {
        let busy = cell.mean(|trial| Some(trial.cpu.busiest_thread.min(1.0)));
        Bottleneck::Generator { busy, lag_us: lag }
    } else if pool_wait >= 0.3 {
        Bottleneck::Connections { share: pool_wait }
    } else if retrying >= 0.2 {
        Bottleneck::Retries {
            of_attempts: retries,
            share: retrying,
        }
    } else if contention >= 0.2
        && (hottest >= 0.5 || (hottest >= 0.2 && phases.acquire >= 0.5 * serving))
    {
        let held = hottest.min(1.0);
        Bottleneck::HotKey { held, contention }
    } else if phases.work < 0.7 * serving && !cell.info.connections.is_empty() {
        let cores = cell.mean(|trial| {
            (!trial.cpu.servers.is_empty()).then(|| trial.cpu.servers.values().sum())
        });
        let share = 1.0 - (phases.work + phases.backoff) / serving;
        Bottleneck::Server { share, cores }
    } else if profile.phases_us.queue.p99.unwrap_or(0.0)
        >= 0.25 * allowed.min(cell.p99_us.estimate.unwrap_or(0.0))
    {
        Bottleneck::Clients
    } else {
        Bottleneck::Work
    }
}
