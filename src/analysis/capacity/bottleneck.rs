//! What limits a strategy, read from the figures of a probe that failed.

use crate::analysis::summary::window_s;
use crate::analysis::time::{self, Spent};
use crate::analysis::warnings::Warning;
use crate::analysis::{slo, warnings};
use crate::metrics::ratio;
use crate::results::{Cell, Environment};

/// A machine is full when this share of its cores is in use.
const FULL_MACHINE: f64 = 0.8;
/// The cores that a server uses when it has one thread, and that is always busy.
const FULL_THREAD: std::ops::Range<f64> = 0.9..1.05;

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
    /// Other processes took this many cores.
    Crowded(f64),
    Server {
        share: f64,
        cores: f64,
    },
    Clients,
    Work,
    /// Nothing that was measured explains the failure.
    Unknown,
}

impl Bottleneck<'_> {
    /// Whether the search ended for a reason that is not the strategy's.
    pub fn hides_the_limit(&self) -> bool {
        matches!(self, Self::Untried | Self::SoldOut | Self::Generator { .. })
    }
}

/// What the lowest rate that failed shows.
pub fn bottleneck<'a>(cell: &'a Cell, environment: &Environment) -> Bottleneck<'a> {
    let profile = &cell.profile;
    let counts = &cell.counts;
    let phases = profile.phases_us.map(|phase| phase.total());
    let serving = phases.acquire + phases.work + phases.commit + phases.release + phases.backoff;
    let held_ns = profile.hottest_keys.iter().map(|key| key.held_ns).max();
    let holders = f64::from(cell.info.holders.unwrap_or(1));
    let held = held_ns.unwrap_or(0) as f64 / (window_s(cell) * 1e9) / holders;
    let hottest = held * cell.terms.peak_ratio.unwrap_or(1.0);
    let contention = cell.contention_rate.unwrap_or(0.0);
    let retries = ratio(counts.retries.total(), counts.attempts).unwrap_or(0.0);
    let spent = time::spent(cell);
    // A wait for one of lockbench's own rows or locks is better told by its key.
    let is_plain = |spent: &Spent<'_>| matches!(spent, Spent::Waiting { wait, .. } if time::is_own_lock(cell, wait));
    let is_hot = contention >= 0.2
        && (hottest >= 0.5 || (hottest >= 0.2 && phases.acquire >= 0.5 * serving));
    let retrying = (phases.backoff + retries * phases.work) / serving;
    let targets = slo::targets(cell).filter_map(|(slo, _)| slo.p99);
    let allowed = targets.min().unwrap_or(cell.terms.deadline).micros();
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
    } else if let Some(spent) = spent.filter(|spent| !(is_hot && is_plain(spent))) {
        Bottleneck::Spent(spent)
    } else if is_hot {
        let held = hottest.min(1.0);
        Bottleneck::HotKey { held, contention }
    } else if let Some(Warning::Crowded { taken, .. }) = warnings::crowded(cell, environment) {
        Bottleneck::Crowded(taken)
    } else if phases.work < 0.7 * serving && !cell.info.connections.is_empty() {
        let share = 1.0 - (phases.work + phases.backoff) / serving;
        cores_of_full_servers(cell, environment).map_or(Bottleneck::Unknown, |cores| {
            Bottleneck::Server { share, cores }
        })
    } else if profile.phases_us.queue.p99.unwrap_or(0.0)
        >= 0.25 * allowed.min(cell.p99_us.estimate.unwrap_or(0.0))
    {
        Bottleneck::Clients
    } else if profile.phases_us.work.p99 >= Some(0.5 * allowed) {
        Bottleneck::Work
    } else {
        Bottleneck::Unknown
    }
}

/// The cores that the servers used, if they were seen to have no more to use.
fn cores_of_full_servers(cell: &Cell, environment: &Environment) -> Option<f64> {
    let busiest = cell.mean(|trial| trial.cpu.servers.values().copied().reduce(f64::max))?;
    let servers = cell.mean(|trial| Some(trial.cpu.servers.values().sum()))?;
    let generator = cell.mean(|trial| Some(trial.cpu.generator))?;
    let fills_machine =
        servers >= generator && servers + generator >= FULL_MACHINE * f64::from(environment.cores);
    (fills_machine || FULL_THREAD.contains(&busiest)).then_some(servers)
}
