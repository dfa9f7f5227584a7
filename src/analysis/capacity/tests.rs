use std::collections::BTreeMap;

use futures_util::FutureExt;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use rand_distr::{Exp1, StandardNormal};

use super::search::bisect;
use super::*;
use crate::analysis::fixtures::open;
use crate::metrics::{KeyShare, Spread};
use crate::workload::{Arrivals, Source, Stream, stream};

/// The answer of a search whose probes never wait.
fn answer<T>(search: impl Future<Output = Option<T>>) -> T {
    search.now_or_never().flatten().unwrap()
}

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
            assert_eq!(answer(bisect(10..=100, start, stride, passes)), limit);
            assert!(probed.len() <= 12);
        }
    }
}

/// One first-come, first-served lock that is held for 1 ms, by Lindley's recursion.
#[test]
fn a_lock_held_for_a_millisecond_keeps_p99_under_ten_up_to_about_775_a_second() {
    let passes = async |rung| {
        let rate = rate_of(rung);
        let text = format!("seed = 1\nload.rate = {rate}\noperation.a.kind = 'read'\n[strategy.a]");
        let mut free_at = 0;
        let mut late = 0;
        for arrival in Arrivals::new(&Source::new("md1", &text).load().unwrap(), 0)?.take(400_000) {
            free_at = arrival.at.max(free_at) + 1_000_000;
            late += u32::from(free_at - arrival.at > 10_000_000);
        }
        Some(late <= 4_000)
    };
    let limit = rate_of(answer(bisect(0..=400, rung_of(100.0), 16, passes)));
    let expected = 775.0 / STEP / 1.01..=775.0 * 1.01;
    assert!(expected.contains(&limit), "{limit}");
}

#[test]
fn the_bottleneck_is_read_from_the_measurements() {
    let shows = |bottleneck: &str, change: fn(&mut Cell)| {
        let mut cell = open("a", 90.0, 0);
        let lasting = |micros| Spread {
            count: 3000,
            mean: Some(micros),
            p99: Some(micros),
            ..Spread::default()
        };
        cell.profile.phases_us.work = lasting(1000.0);
        cell.profile.phases_us.acquire = lasting(4000.0);
        cell.info.connections.insert("mysql".into(), 64);
        change(&mut cell);
        let finding = finding("a", vec![900.0, 950.0], 920.0, &[&cell], Some(460.0));
        assert_eq!(finding.headroom, Some(2.0));
        let mut result = crate::analysis::fixtures::unconcluded(vec![cell]);
        result.capacity = vec![finding];
        crate::report::conclude(&mut result);
        assert_eq!(result.capacity[0].bottleneck, bottleneck);
        let hides_the_limit = ["sold-out", "generator"].contains(&bottleneck);
        assert_eq!(result.capacity[0].is_floor, hides_the_limit);
    };
    fn using(cell: &mut Cell, server: f64, others: f64) {
        for trial in &mut cell.trials {
            trial.cpu.servers.insert("mysql".into(), server);
            trial.cpu.others = Some(others);
        }
    }
    shows("server", |cell| using(cell, 1.7, 0.0));
    shows("server", |cell| using(cell, 0.98, 0.0));
    shows("other-processes", |cell| using(cell, 0.2, 1.7));
    shows("unknown", |cell| using(cell, 0.2, 0.0));
    shows("unknown", |_| {});
    shows("unknown", |cell| cell.info.connections.clear());
    shows("work", |cell| {
        cell.info.connections.clear();
        cell.profile.phases_us.work.p99 = Some(80_000.0);
    });
    shows("sold-out", |cell| cell.counts.outcomes.rejected = 900);
    shows("generator", |cell| {
        cell.profile.schedule_lag_us.p99 = Some(40_000.0)
    });
    shows("connections", |cell| {
        cell.counts.connection_wait_ns = 9_000_000_000
    });
    shows("retries", |cell| {
        cell.profile.phases_us.backoff = cell.profile.phases_us.acquire.clone()
    });
    shows("hot-key", |cell| {
        cell.contention_rate = Some(0.8);
        cell.profile.hottest_keys = vec![KeyShare::default()];
        cell.profile.hottest_keys[0].held_ns = 2_400_000_000;
    });
}

/// One first-come, first-served lock that is held for 4 ms, with an SLO of 50 ms and trials of 2 s,
/// on a machine whose speed varies from trial to trial and that sometimes stalls for 200 ms.
struct NoisyLock {
    seed: u64,
    noise: f64,
    stall_chance: f64,
    machine: Xoshiro256PlusPlus,
    /// By rung and round.
    trials: BTreeMap<(i32, u32), Lateness>,
}

impl NoisyLock {
    fn new(seed: u64, noise: f64, stall_chance: f64) -> Self {
        Self {
            seed,
            noise,
            stall_chance,
            machine: stream(seed, 0, Stream::Backoff, 0),
            trials: BTreeMap::new(),
        }
    }

    fn search(mut self, rounds: u32) -> Range {
        let mut search = Search::new(rung_of(10.0)..=rung_of(1e6), rung_of(100.0));
        (0..rounds).for_each(|_| answer(search.add_round(&mut self)));
        let confirmed = answer(search.confirm(&mut self));
        interval(&search.limits(), confirmed)
    }

    /// Its latencies, as shares of the SLO.
    fn trial(&mut self, rate: f64, round: u32) -> Vec<f64> {
        let hold = 0.004 * (self.noise * self.machine.sample::<f64, _>(StandardNormal)).exp();
        let mut stalls = self.machine.random_bool(self.stall_chance);
        let mut arrivals = stream(self.seed, round, Stream::Arrivals, 0);
        let mut at = -0.3;
        let mut free_at = f64::MIN;
        let mut latencies = Vec::new();
        while at < 2.0 {
            at += arrivals.sample::<f64, _>(Exp1) / rate;
            let stalls_now = at > 1.0 && std::mem::take(&mut stalls);
            let stall = if stalls_now { 0.2 } else { 0.0 };
            free_at = free_at.max(at) + hold + stall;
            if at >= 0.0 {
                latencies.push((free_at - at) / 0.05);
            }
        }
        latencies
    }
}

#[derive(Clone, Copy, Default, derive_more::Add)]
struct Lateness {
    late: usize,
    all: usize,
}

impl Lateness {
    fn of(latencies: &[f64]) -> Self {
        Self {
            late: latencies.iter().filter(|latency| **latency > 1.0).count(),
            all: latencies.len(),
        }
    }
}

/// Whether the p99 of all these trials together is within the SLO.
fn pass_together(trials: impl Iterator<Item = Lateness>) -> bool {
    let sum = trials.fold(Lateness::default(), |sum, trial| sum + trial);
    sum.late <= sum.all / 100
}

fn p99(mut latencies: Vec<f64>) -> f64 {
    let slower = latencies.len() / 100;
    let (_, p99, _) = latencies.select_nth_unstable_by(slower, |a, b| b.total_cmp(a));
    *p99
}

impl Prober for NoisyLock {
    async fn probe(&mut self, rung: i32, round: u32) -> Option<f64> {
        let trial = self.trial(rate_of(rung), round);
        self.trials.insert((rung, round), Lateness::of(&trial));
        Some(p99(trial))
    }

    fn passes_pooled(&self, rung: i32) -> bool {
        let trials = self.trials.range((rung, 0)..(rung + 1, 0));
        pass_together(trials.map(|(_, trial)| *trial))
    }
}

/// The rate at which 1% of the operations of very many trials, with no stall, are late.
fn true_capacity(noise: f64) -> f64 {
    let passes = async |rate: i32| {
        let mut lock = NoisyLock::new(0, noise, 0.0);
        let trials = (0..1_000).map(|round| Lateness::of(&lock.trial(rate.into(), round)));
        Some(pass_together(trials))
    };
    answer(bisect(150..=250, 200, 16, passes)).into()
}

#[test]
fn the_interval_covers_the_true_capacity_nine_times_in_ten_despite_noise_and_stalls() {
    const SEARCHES: u64 = 200;
    let mut truths = BTreeMap::new();
    for (rounds, noise, stall_chance) in [
        (5, 0.02, 0.0),
        (5, 0.02, 0.1),
        (5, 0.08, 0.1),
        (3, 0.05, 0.2),
        (10, 0.05, 0.1),
    ] {
        let known = truths.entry(f64::to_bits(noise));
        let truth = *known.or_insert_with(|| true_capacity(noise));
        let search = |seed| NoisyLock::new(seed, noise, stall_chance).search(rounds);
        let found = Vec::from_iter((0..SEARCHES).map(search));
        let share = |holds: &dyn Fn(&Range) -> bool| {
            found.iter().filter(|range| holds(range)).count() as f64 / SEARCHES as f64
        };
        let covered = share(&|range| range.low <= Some(truth) && Some(truth) <= range.high);
        let close = share(&|range| (range.estimate.unwrap() / truth - 1.0).abs() <= 0.15);
        println!(
            "{rounds} rounds, noise {noise}, stalls {stall_chance}: covered {covered}, within 15% {close}, truth {truth}"
        );
        assert!(covered >= 0.9 && close >= 0.75, "{covered} and {close}");
    }
}

/// Passes up to rung 100, but for one stall in the probe at rung 66.
struct OneHiccup(bool);

impl Prober for OneHiccup {
    async fn probe(&mut self, rung: i32, _: u32) -> Option<f64> {
        let stalls = rung == 66 && std::mem::take(&mut self.0);
        Some(if stalls || rung > 100 { 1.2 } else { 0.3 })
    }

    fn passes_pooled(&self, rung: i32) -> bool {
        rung <= 100
    }
}

#[test]
fn a_hiccup_in_an_early_probe_does_not_lower_the_answer() {
    let mut search = Search::new(0..=300, 50);
    let mut prober = OneHiccup(true);
    answer(search.add_round(&mut prober));
    assert_eq!(answer(search.confirm(&mut prober)), rate_of(100));
    assert_eq!(search.overturned(), 1);
}

/// Each round passes up to its own limit. Together they pass at 575 a second, and up to 404.
struct Uneven;

impl Prober for Uneven {
    async fn probe(&mut self, rung: i32, round: u32) -> Option<f64> {
        let limit = [575.0, 699.0, 454.0, 699.0][round as usize];
        Some(if rate_of(rung) <= limit { 0.9 } else { 1.1 })
    }

    fn passes_pooled(&self, rung: i32) -> bool {
        rate_of(rung) == 575.0 || rate_of(rung) <= 404.0
    }
}

#[test]
fn a_rate_that_passed_over_all_rounds_is_not_skipped() {
    let mut search = Search::new(0..=300, rung_of(200.0));
    (0..4).for_each(|_| answer(search.add_round(&mut Uneven)));
    assert_eq!(search.limits(), [575.0, 699.0, 454.0, 699.0]);
    assert_eq!(answer(search.confirm(&mut Uneven)), 575.0);
}
