//! What limits a strategy, read from the figures of a probe that failed.

use crate::analysis::{slo, warnings};
use crate::metrics::ratio;
use crate::results::Cell;
use crate::results::figures::{number, percent, time};

/// What the lowest rate that failed shows.
pub fn bottleneck(cell: &Cell) -> (&'static str, String) {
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
    let mean = if cell.stages.is_empty() {
        ""
    } else {
        "a mean of "
    };
    let at = format!("At {mean}{} a second", number(cell.terms.rate));
    let when = if cell.stages.is_empty() {
        ""
    } else {
        " at the peak"
    };

    if warnings::refusing(cell).is_some() {
        (
            "refusals",
            format!("{at} it rejected operations although their keys had enough."),
        )
    } else if warnings::sold_out(cell).is_some() {
        (
            "sold-out",
            format!("{at} the data sold out, so the probe proves nothing. Raise keys.initial."),
        )
    } else if warnings::saturated(cell).is_some() || lag > 0.5 * allowed {
        let busy = percent(cell.mean(|trial| Some(trial.cpu.busiest_thread.min(1.0))));
        (
            "generator",
            format!(
                "{at} a generator thread was {busy} busy, and {} late at p99. Give it more cores.",
                time(lag)
            ),
        )
    } else if pool_wait >= 0.3 {
        (
            "connections",
            format!(
                "{at} {} of the time went in waiting for a connection. Raise load.connections.",
                percent(pool_wait)
            ),
        )
    } else if retrying >= 0.2 {
        (
            "retries",
            format!(
                "{at} {} of the attempts failed, and retrying took {} of the time.",
                percent(retries),
                percent(retrying)
            ),
        )
    } else if contention >= 0.2
        && (hottest >= 0.5 || (hottest >= 0.2 && phases.acquire >= 0.5 * serving))
    {
        let held = percent(hottest.min(1.0));
        (
            "hot-key",
            format!(
                "{at} the hottest key was between a read and its write for {held} of the time{when}, \
                 and {} of the operations met another.",
                percent(contention)
            ),
        )
    } else if phases.work < 0.7 * serving && !cell.info.connections.is_empty() {
        let cpu = cell.mean(|trial| {
            (!trial.cpu.servers.is_empty()).then(|| trial.cpu.servers.values().sum())
        });
        let cpu = cpu
            .map(|cores| format!(", and the servers used {} cores", number(cores)))
            .unwrap_or_default();
        (
            "server",
            format!(
                "{at} round trips took {} of the time{cpu}.",
                percent(1.0 - (phases.work + phases.backoff) / serving)
            ),
        )
    } else if profile.phases_us.queue.p99.unwrap_or(0.0)
        >= 0.25 * allowed.min(cell.p99_us.estimate.unwrap_or(0.0))
    {
        (
            "connections",
            format!(
                "{at} all {} clients were busy, and arrivals queued for one. Raise load.clients.",
                cell.terms.clients
            ),
        )
    } else {
        (
            "work",
            format!(
                "{at} the work alone took {} at p99.",
                time(profile.phases_us.work.p99)
            ),
        )
    }
}
