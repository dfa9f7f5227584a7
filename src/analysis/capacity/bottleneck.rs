//! What limits a strategy, read from the figures of a probe that failed.

use crate::analysis::time::{self, Spent};
use crate::analysis::{slo, warnings};
use crate::metrics::ratio;
use crate::results::Cell;

pub enum Bottleneck<'a> {
    /// No higher rate was tried.
    Untried,
    Refusals,
    SoldOut,
    Generator {
        busy: Option<f64>,
        lag_us: f64,
    },
    Spent(Spent<'a>),
    /// Each share is of the time in which operations were served.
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

impl Bottleneck<'_> {
    /// Whether the search ended for a reason that is not the strategy's.
    pub fn hides_the_limit(&self) -> bool {
        matches!(self, Self::Untried | Self::SoldOut | Self::Generator { .. })
    }
}

/// What the lowest rate that failed shows.
pub fn bottleneck(cell: &Cell) -> Bottleneck<'_> {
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
    let spent = time::spent(cell);
    // A wait for one of lockbench's own rows or locks is better told by its key.
    let is_plain = |spent: &Spent<'_>| matches!(spent, Spent::Waiting { wait, .. } if time::is_own_lock(cell, wait));
    let is_hot = contention >= 0.2
        && (hottest >= 0.5 || (hottest >= 0.2 && phases.acquire >= 0.5 * serving));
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
    } else if let Some(spent @ (Spent::Connections { .. } | Spent::Deadlocks(_))) = spent {
        Bottleneck::Spent(spent)
    } else if retrying >= 0.2 {
        Bottleneck::Retries {
            of_attempts: retries,
            share: retrying,
        }
    } else if let Some(spent) = spent.filter(|it| !(is_hot && is_plain(it))) {
        Bottleneck::Spent(spent)
    } else if is_hot {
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
