//! The gate's error rates, over runs that are resampled from real trials.

use std::collections::HashMap;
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

fn cell_of<'a>(label: &str, trials: impl Iterator<Item = &'a Recorded> + Clone) -> Cell {
    let mut cell = Cell {
        strategy: label.into(),
        ..Cell::default()
    };
    for (round, recorded) in (0..).zip(trials.clone()) {
        cell.counts += recorded.trial.metrics.counts;
        cell.trials.push(Trial {
            round,
            ..recorded.trial.clone()
        });
    }
    // The p99 is the least latency that at most a hundredth of all exceed.
    let allowed = cell.counts.outcomes.offered as usize / 100;
    let is_too_low = |limit: &f64| {
        let above = |all: &[f64]| all.len() - all.partition_point(|latency| latency <= limit);
        trials
            .clone()
            .map(|recorded| above(&recorded.slowest_us))
            .sum::<usize>()
            > allowed
    };
    let least = |Recorded { slowest_us, .. }: &Recorded| {
        slowest_us
            .get(slowest_us.partition_point(is_too_low))
            .copied()
    };
    cell.profile.latency_us.all = Spread {
        p99: trials.clone().filter_map(least).reduce(f64::min),
        ..Spread::default()
    };
    cell
}

/// `speed` scales throughput and, inversely, latency.
fn at_speed(mut cell: Cell, speed: f64) -> Cell {
    for trial in &mut cell.trials {
        trial.throughput *= speed;
        trial.p99_us = trial.p99_us.map(|p99| p99 / speed);
    }
    let all = &mut cell.profile.latency_us.all;
    all.p99 = all.p99.map(|p99| p99 / speed);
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

    /// The share of pairs that fail the gate, for each case of the candidate's strategies' speeds.
    fn regressions(&self, resample: Resampler, cases: [[f64; 3]; 3]) -> [f64; 3] {
        let mut random = stream(1, 0, Stream::Backoff, 0);
        let cells = |rounds: &[usize]| -> Vec<Cell> {
            let cell = |(label, trials): &(String, Vec<Recorded>)| {
                cell_of(label, rounds.iter().map(|round| &trials[*round]))
            };
            self.strategies.iter().map(cell).collect()
        };
        let run = |cells| RunResult {
            cells,
            ..self.result.clone()
        };
        let rules = Rules {
            tolerance: 0.1,
            ..Rules::default()
        };
        // A pair that is drawn again is not compared again.
        let mut known = HashMap::new();
        let mut failures = [0; 3];
        for _ in 0..PAIRS {
            let pair = [(); 2].map(|()| resample(&mut random, self.strategies[0].1.len()));
            let fails = known.entry(pair).or_insert_with_key(|[old, new]| {
                let (old, new) = (run(cells(old)), cells(new));
                cases.map(|speeds| {
                    let new = new.iter().zip(speeds);
                    let new = run(new
                        .map(|(cell, speed)| at_speed(cell.clone(), speed))
                        .collect());
                    compare(&old, &new, &rules).unwrap().status == Status::Regression
                })
            });
            for (count, fails) in failures.iter_mut().zip(*fails) {
                *count += u32::from(fails);
            }
        }
        failures.map(|count| f64::from(count) / PAIRS as f64)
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
        let [false_alarms, all_slower, one_slower] =
            recording.regressions(resample, [[1.0; 3], [0.75; 3], [1.0, 1.0, 0.75]]);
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
        let trials = shop.strategies[side].1[first..][..ROUNDS].iter();
        at_speed(cell_of(label, trials), speed)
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
