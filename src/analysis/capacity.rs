//! The highest arrival rate that meets the SLO, and what limits it.
//!
//! Rates lie on a ladder. Each round finds its own limit, which makes the rounds the samples of the
//! interval; the rung below their mean is then confirmed by all rounds together.

use super::statistics::Paired;
use super::verdict::{is_eligible, meets_slo, trial_meets_slo};
use super::{explain, warnings};
use crate::metrics::ratio;
use crate::results::figures::{listed, number, percent, time};
use crate::results::{Capacity, Cell, Range, Recommendation, RunResult};

/// Each rung is this much above the last.
const STEP: f64 = 1.04;
/// About 3.5 times the rate: a longer stride would overload a server by far.
const LONGEST_STRIDE: i32 = 32;

pub fn rate_of(rung: i32) -> f64 {
    format!("{:.2e}", STEP.powi(rung)).parse().expect("it was a number")
}

pub fn rung_of(rate: f64) -> i32 {
    rate.log(STEP).floor() as i32
}

/// The highest rung of `ladder` that passes, or the one below it if none does. It strides away from
/// `start` until the answer turns, and then bisects. None if a probe has no answer.
pub async fn search(
    ladder: std::ops::RangeInclusive<i32>,
    start: i32,
    mut stride: i32,
    mut passes: impl AsyncFnMut(i32) -> Option<bool>,
) -> Option<i32> {
    let (mut good, mut bad) = (ladder.start() - 1, ladder.end() + 1);
    let mut next = start;
    while bad - good > 1 {
        let rung = next.clamp(good + 1, bad - 1);
        *if passes(rung).await? { &mut good } else { &mut bad } = rung;
        next = match (ladder.contains(&good), ladder.contains(&bad)) {
            (true, true) => good + (bad - good) / 2,
            (true, false) => good + stride,
            (false, _) => bad - stride,
        };
        stride = (2 * stride).min(LONGEST_STRIDE);
    }
    Some(good)
}

/// A probe that sold out proves nothing: rejections are cheap.
pub fn round_passes(cell: &Cell, round: u32) -> Option<bool> {
    let trial = cell.trials.iter().find(|trial| trial.round == round)?;
    let outcomes = &trial.course.counts.outcomes;
    Some(trial_meets_slo(cell, trial) && outcomes.rejected * 100 < outcomes.offered)
}

pub fn cell_passes(cell: &Cell) -> bool {
    meets_slo(cell) == Some(true) && warnings::sold_out(cell).is_none()
}

/// `limits` are the rounds' own; `confirmed` is none if no rate passed; `probes` are the strategy's.
pub fn finding(
    strategy: &str,
    limits: Vec<f64>,
    confirmed: Option<f64>,
    probes: &[&Cell],
    own_rate: Option<f64>,
) -> Capacity {
    let (estimate, rounds) = (confirmed.unwrap_or(0.0), Range::of(limits.iter().copied()));
    let rate_of = |cell: &&Cell| cell.terms.rate.unwrap_or(0.0);
    let above = probes.iter().copied().filter(|cell| rate_of(cell) > estimate && !cell_passes(cell));
    let (bottleneck, evidence) = above
        .min_by(|a, b| rate_of(a).total_cmp(&rate_of(b)))
        .map_or(("generator", "No higher rate was tried.".into()), bottleneck);
    Capacity {
        strategy: strategy.into(),
        rate: Range {
            estimate: Some(estimate),
            low: rounds.low.map(|low| low.min(estimate)),
            high: rounds.high.map(|high| high.max(estimate * STEP)),
        },
        is_floor: matches!(bottleneck, "generator" | "sold-out"),
        bottleneck: bottleneck.into(),
        evidence,
        headroom: own_rate.map(|own| estimate / own),
        limits,
    }
}

/// What the lowest rate that failed shows.
fn bottleneck(cell: &Cell) -> (&'static str, String) {
    let (profile, counts) = (&cell.profile, &cell.counts);
    let phases = profile.phases_us.map(|phase| phase.total());
    let serving = phases.acquire + phases.work + phases.commit + phases.release + phases.backoff;
    let window_ns = cell.trials.iter().map(|trial| trial.measured_s * 1e9).sum::<f64>();
    let hottest = profile.hottest_keys.iter().map(|key| key.held_ns as f64 / window_ns).fold(0.0, f64::max);
    let (contention, retries) =
        (cell.contention_rate.unwrap_or(0.0), ratio(counts.retries.total(), counts.attempts).unwrap_or(0.0));
    let (pool_wait, retrying) =
        (counts.connection_wait_ns as f64 / 1e3 / serving, (phases.backoff + retries * phases.work) / serving);
    let allowed = cell.terms.slo.and_then(|slo| slo.p99).unwrap_or(cell.terms.deadline).micros();
    let lag = profile.schedule_lag_us.p99.unwrap_or(0.0);
    let at = format!("At {} a second", number(cell.terms.rate));

    if warnings::sold_out(cell).is_some() {
        ("sold-out", format!("{at} the data sold out, so the probe proves nothing. Raise keys.initial."))
    } else if warnings::saturated(cell).is_some() || lag > 0.5 * allowed {
        let busy = percent(cell.mean(|trial| Some(trial.cpu.busiest_thread.min(1.0))));
        (
            "generator",
            format!("{at} a generator thread was {busy} busy, and {} late at p99. Give it more cores.", time(lag)),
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
    } else if contention >= 0.2 && (hottest >= 0.5 || (hottest >= 0.2 && phases.acquire >= 0.5 * serving)) {
        let held = percent(hottest.min(1.0));
        (
            "hot-key",
            format!(
                "{at} the hottest key was between a read and its write for {held} of the time, and {} of the operations met another.",
                percent(contention)
            ),
        )
    } else if phases.work < 0.7 * serving && !cell.entry.connections.is_empty() {
        let cpu = cell.mean(|trial| (!trial.cpu.servers.is_empty()).then(|| trial.cpu.servers.values().sum()));
        let cpu = cpu.map(|cores| format!(", and the servers used {} cores", number(cores))).unwrap_or_default();
        (
            "server",
            format!(
                "{at} round trips took {} of the time{cpu}.",
                percent(1.0 - (phases.work + phases.backoff) / serving)
            ),
        )
    } else if profile.phases_us.queue.p99.unwrap_or(0.0) >= 0.25 * allowed.min(cell.p99_us.estimate.unwrap_or(0.0)) {
        (
            "connections",
            format!(
                "{at} all {} clients were busy, and arrivals queued for one. Raise load.clients.",
                cell.terms.clients
            ),
        )
    } else {
        ("work", format!("{at} the work alone took {} at p99.", time(profile.phases_us.work.p99)))
    }
}

pub fn verdict(result: &RunResult) -> Recommendation {
    let cells_of =
        |capacity: &Capacity| result.cells.iter().filter(|cell| cell.strategy == capacity.strategy).collect::<Vec<_>>();
    let rate = |capacity: &Capacity| capacity.rate.estimate.unwrap_or(0.0);
    let mut safe: Vec<_> =
        result.capacity.iter().filter(|capacity| cells_of(capacity).into_iter().all(is_eligible)).collect();
    safe.sort_by(|a, b| rate(b).total_cmp(&rate(a)));
    let Some((leader, others)) = safe.split_first() else {
        return Recommendation { reason: explain::NONE_IS_SAFE.into(), ..Recommendation::default() };
    };
    let lead = |other: &Capacity| {
        Paired::of(leader.limits.iter().zip(&other.limits).map(|(mine, theirs)| (mine.max(0.5), theirs.max(0.5))))
            .filter(Paired::is_lead)
    };
    // A floor may hide any higher limit.
    let (beaten, tied): (Vec<&Capacity>, Vec<_>) =
        others.iter().partition(|other| !other.is_floor && lead(other).is_some());
    let tied_with: Vec<_> = tied.iter().map(|other| other.strategy.clone()).collect();

    let is_searched = |label: &&String| result.capacity.iter().any(|capacity| capacity.strategy == **label);
    let unfinished: Vec<_> = result.workload.strategy.keys().filter(|label| !is_searched(label)).cloned().collect();
    let (name, proven) = (&leader.strategy, leader.limits.len() > 1 && unfinished.is_empty());
    let margin = beaten.first().and_then(|other| {
        Some(format!(", {}", explain::gap(lead(other)?, |ratio| ratio - 1.0, &format!("more than {}", other.strategy))))
    });
    let headroom = leader.headroom.map(|times| format!(" That is {} times the workload's own rate.", number(times)));
    let sentences = [
        Some(if rate(leader) > 0.0 {
            let bound = if leader.is_floor { "at least" } else { "up to" };
            format!(
                "{name} meets the SLO at {bound} {} arrivals a second{}.{}",
                number(rate(leader)),
                margin.unwrap_or_default(),
                headroom.unwrap_or_default()
            )
        } else {
            "No safe strategy met the SLO at any rate that was tried.".into()
        }),
        (!tied_with.is_empty() && rate(leader) > 0.0)
            .then(|| format!("It ties with {}: the trials do not establish a gap.", listed(&tied_with))),
        (leader.limits.len() < 2).then(|| "One trial leaves this unproven.".into()),
        (!unfinished.is_empty()).then(|| format!("The search was cut short, and leaves out {}.", listed(&unfinished))),
        cells_of(leader).first().and_then(|cell| explain::caveats(cell)),
    ];
    let reason = sentences.into_iter().flatten().collect::<Vec<_>>().join(" ");
    Recommendation {
        recommended: Some(name.clone()),
        tied_with,
        reason,
        proven,
        meets_slo: Some(rate(leader) > 0.0),
        ..Recommendation::default()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::analysis::fixtures::open;
    use crate::metrics::{KeyShare, Spread};
    use crate::workload::{Arrivals, Source};

    #[test]
    fn the_search_finds_any_limit_from_any_start_in_few_probes() {
        for limit in 9..=100 {
            for (start, stride) in [(0, 16), (50, 1), (500, 16)] {
                let mut probed = Vec::new();
                let passes = async |rung| {
                    assert!((10..=100).contains(&rung) && !probed.contains(&rung));
                    probed.push(rung);
                    Some(rung <= limit)
                };
                assert_eq!(search(10..=100, start, stride, passes).now_or_never(), Some(Some(limit)));
                assert!(probed.len() <= 12);
            }
        }
    }

    /// One first-come, first-served lock that is held for 1 ms, by Lindley's recursion.
    #[test]
    fn a_lock_held_for_a_millisecond_keeps_p99_under_ten_up_to_about_775_a_second() {
        let passes = async |rung| {
            let text = format!("seed = 1\nload.rate = {}\noperation.a.kind = 'read'\n[strategy.a]", rate_of(rung));
            let (mut free_at, mut late) = (0, 0);
            for arrival in Arrivals::new(&Source::new("md1", &text).load().unwrap(), 0)?.take(400_000) {
                free_at = arrival.at.max(free_at) + 1_000_000;
                late += u32::from(free_at - arrival.at > 10_000_000);
            }
            Some(late <= 4_000)
        };
        let limit = rate_of(search(0..=400, rung_of(100.0), 16, passes).now_or_never().flatten().unwrap());
        assert!((775.0 / STEP / 1.01..=775.0 * 1.01).contains(&limit), "{limit}");
    }

    #[test]
    fn the_bottleneck_is_read_from_the_measurements() {
        let named = |change: fn(&mut Cell)| {
            let mut cell = open("a", 90.0, 0);
            let lasting = |micros| Spread { count: 3000, mean: Some(micros), p99: Some(micros), ..Spread::default() };
            (cell.profile.phases_us.work, cell.profile.phases_us.acquire) = (lasting(1000.0), lasting(4000.0));
            cell.entry.connections.insert("mysql".into(), 64);
            change(&mut cell);
            let finding = finding("a", vec![900.0, 950.0], Some(920.0), &[&cell], Some(460.0));
            assert_eq!(finding.headroom, Some(2.0));
            (finding.bottleneck, finding.is_floor)
        };
        assert_eq!(named(|_| {}), ("server".into(), false));
        assert_eq!(named(|cell| cell.counts.outcomes.rejected = 900), ("sold-out".into(), true));
        assert_eq!(named(|cell| cell.profile.schedule_lag_us.p99 = Some(40_000.0)), ("generator".into(), true));
        assert_eq!(named(|cell| cell.counts.connection_wait_ns = 9_000_000_000).0, "connections");
        assert_eq!(named(|cell| cell.profile.phases_us.backoff = cell.profile.phases_us.acquire.clone()).0, "retries");
        let hot = |cell: &mut Cell| {
            (cell.contention_rate, cell.profile.hottest_keys) =
                (Some(0.8), vec![KeyShare { held_ns: 2_400_000_000, ..KeyShare::default() }])
        };
        assert_eq!(named(hot).0, "hot-key");
    }
}
