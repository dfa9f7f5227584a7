//! The gate's error rates, over runs that are resampled from real trials of the `ci` workload.

use std::path::Path;

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

use super::{Rules, Status, compare};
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
    fn open() -> Self {
        let mut result = RunResult::open(
            &Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/ci-noise.json"),
        )
        .unwrap();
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
    let recording = Recording::open();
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
