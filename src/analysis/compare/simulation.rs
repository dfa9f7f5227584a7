//! The gate's error rates, over runs that are resampled from real trials.

use std::path::Path;

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

use super::{Rules, Status, compare, compare_pair};
use crate::metrics::Spread;
use crate::results::{Cell, RunResult, Trial};
use crate::workload::{Stream, stream};

const PAIRS: usize = 1_000;
const TRIALS: usize = 6;

/// A real trial, with as many of its slowest latencies as a pooled p99 can reach.
struct Recorded {
    trial: Trial,
    slowest_us: Vec<f64>,
}

fn record(trial: &Trial) -> Recorded {
    let histogram = trial
        .metrics
        .latency_us
        .histogram
        .as_ref()
        .unwrap()
        .unpack();
    let each = histogram.iter_recorded().flat_map(|step| {
        vec![step.value_iterated_to() as f64 / 1e3; step.count_at_value() as usize]
    });
    let mut slowest_us: Vec<_> = each.collect();
    slowest_us.drain(..slowest_us.len() * 4 / 5);
    let mut trial = trial.clone();
    trial.metrics.latency_us.histogram = None;
    Recorded { trial, slowest_us }
}

/// A cell of these trials, in which `speed` scales throughput and, inversely, latency.
fn cell_of<'a>(label: &str, trials: impl Iterator<Item = &'a Recorded>, speed: f64) -> Cell {
    let mut cell = Cell {
        strategy: label.into(),
        ..Cell::default()
    };
    let mut slowest_us = Vec::new();
    for (round, recorded) in (0..).zip(trials) {
        let mut trial = Trial {
            round,
            throughput: recorded.trial.throughput * speed,
            ..recorded.trial.clone()
        };
        trial.p99_us = trial.p99_us.map(|p99| p99 / speed);
        cell.counts += trial.metrics.counts;
        cell.trials.push(trial);
        slowest_us.extend(&recorded.slowest_us);
    }
    slowest_us.sort_by(|a: &f64, b| b.total_cmp(a));
    let p99 = slowest_us[cell.counts.outcomes.offered as usize / 100] / speed;
    cell.profile.latency_us.all = Spread {
        p99: Some(p99),
        ..Spread::default()
    };
    cell
}

struct Recording {
    /// The recorded result, with its cells taken out.
    result: RunResult,
    strategies: Vec<(String, Vec<Recorded>)>,
}

type Resampler = fn(&mut Xoshiro256PlusPlus, usize) -> Vec<usize>;

impl Recording {
    fn open(fixture: &str) -> Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
        let mut result = RunResult::open(&folder.join(fixture)).unwrap();
        let strategies = result
            .cells
            .drain(..)
            .map(|cell| (cell.strategy, cell.trials.iter().map(record).collect()))
            .collect();
        Self { result, strategies }
    }

    /// The share of pairs that fail the gate, if the candidate's strategies have these `speeds`.
    fn regressions(&self, resample: Resampler, speeds: [f64; 3]) -> f64 {
        let mut random = stream(1, 0, Stream::Backoff, 0);
        let mut run = |speeds: [f64; 3]| {
            let rounds = resample(&mut random, self.strategies[0].1.len());
            let cells = self
                .strategies
                .iter()
                .zip(speeds)
                .map(|((label, trials), speed)| {
                    cell_of(label, rounds.iter().map(|round| &trials[*round]), speed)
                });
            RunResult {
                cells: cells.collect(),
                ..self.result.clone()
            }
        };
        let rules = Rules {
            tolerance: 0.1,
            ..Rules::default()
        };
        let fails = |_: &usize| {
            compare(&run([1.0; 3]), &run(speeds), &rules)
                .unwrap()
                .status
                == Status::Regression
        };
        (0..PAIRS).filter(fails).count() as f64 / PAIRS as f64
    }
}

fn any_rounds(random: &mut Xoshiro256PlusPlus, recorded: usize) -> Vec<usize> {
    (0..TRIALS)
        .map(|_| random.random_range(0..recorded))
        .collect()
}

/// These keep the machine's drift between one run and the next.
fn consecutive_rounds(random: &mut Xoshiro256PlusPlus, recorded: usize) -> Vec<usize> {
    (random.random_range(0..=recorded - TRIALS)..)
        .take(TRIALS)
        .collect()
}

#[test]
fn the_gate_seldom_raises_a_false_alarm_and_seldom_misses_a_slowdown_by_a_quarter() {
    let recording = Recording::open("ci-noise.json");
    for (name, resample) in [
        ("any rounds", any_rounds as Resampler),
        ("consecutive rounds", consecutive_rounds),
    ] {
        let [false_alarms, all_slower, one_slower] = [[1.0; 3], [0.75; 3], [1.0, 1.0, 0.75]]
            .map(|speeds| recording.regressions(resample, speeds));
        println!(
            "{name}: false alarms {false_alarms}; caught {all_slower} if all slow down, \
             {one_slower} if one does"
        );
        assert!(false_alarms <= 0.02 && all_slower >= 0.95 && one_slower >= 0.95);
    }
}

/// The shares of comparisons that fail the gate, paired and as two runs, if `new` has that `speed`.
fn paired_and_separate(shop: &Recording, speed: f64) -> [f64; 2] {
    const ROUNDS: usize = 8;
    let cell = |label, side: usize, first: usize, speed| {
        cell_of(
            label,
            shop.strategies[side].1[first..][..ROUNDS].iter(),
            speed,
        )
    };
    let run = |cells| RunResult {
        cells,
        ..shop.result.clone()
    };
    let rules = Rules {
        tolerance: 0.03,
        ..Rules::default()
    };
    let labels = ["old".into(), "new".into()];
    let last = shop.strategies[0].1.len() - ROUNDS;
    let share =
        |fails: Vec<bool>| fails.iter().filter(|fails| **fails).count() as f64 / fails.len() as f64;
    let paired = (0..=last).map(|first| {
        let both = run(vec![
            cell("old", 0, first, 1.0),
            cell("new", 1, first, speed),
        ]);
        compare_pair(&both, &labels, &rules).unwrap().status == Status::Regression
    });
    let starts = (0..=last).flat_map(|first| {
        (first + ROUNDS..=last)
            .step_by(4)
            .map(move |later| (first, later))
    });
    // Either run may come first, so that a drift of the recording favours neither.
    let separate = starts
        .flat_map(|(first, later)| [(first, later), (later, first)])
        .map(|(old, new)| {
            let [old, new] =
                [cell("new", 0, old, 1.0), cell("new", 1, new, speed)].map(|cell| run(vec![cell]));
            compare(&old, &new, &rules).unwrap().status == Status::Regression
        });
    [share(paired.collect()), share(separate.collect())]
}

#[test]
fn a_pair_in_one_run_catches_a_smaller_slowdown_than_two_runs() {
    let shop = Recording::open("shop-noise.json");
    let shares = [1.0, 0.95, 0.9, 0.85].map(|speed| paired_and_separate(&shop, speed));
    println!("paired and separate, at 0%, 5%, 10% and 15% slower: {shares:.2?}");
    let [[false_alarms, _], _, [paired, separate], _] = shares;
    assert!(false_alarms <= 0.02 && paired > separate);
}
