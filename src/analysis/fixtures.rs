//! Made-up results for tests.

use crate::metrics::{OperationSummary, OperationTally, Outcomes, Profile, Spread};
use crate::results::{Cell, Environment, LoadSettings, RunResult, Trial};
use crate::workload::{Slo, Source, Span};

const DEADLINE: Span = Span::millis(1000);

/// One kind of operation in one trial of a second.
#[derive(Clone)]
pub struct Kind {
    name: &'static str,
    /// Each a latency in microseconds, and how many commits had it.
    commits: Vec<(f64, u64)>,
    timed_out: u64,
    /// Quick rejections that no lack of stock explains.
    refused: u64,
}

impl Kind {
    pub fn new(name: &'static str, commits: u64, millis: f64) -> Self {
        Self {
            name,
            commits: Vec::new(),
            timed_out: 0,
            refused: 0,
        }
        .with(commits, millis)
    }

    pub fn with(mut self, commits: u64, millis: f64) -> Self {
        self.commits.push((millis * 1e3, commits));
        self
    }

    pub fn timing_out(self, timed_out: u64) -> Self {
        Self { timed_out, ..self }
    }

    pub fn refusing(self, refused: u64) -> Self {
        Self { refused, ..self }
    }

    pub fn tally(&self) -> OperationTally {
        let committed = self.commits.iter().map(|(_, count)| count).sum();
        let timed_out = self.timed_out;
        OperationTally {
            outcomes: Outcomes {
                offered: committed + timed_out + self.refused,
                rejected: self.refused,
                committed,
                timed_out,
                ..Outcomes::default()
            },
            latency_us: Spread::of_counts(
                self.commits
                    .iter()
                    .copied()
                    .chain([(DEADLINE.micros(), timed_out), (1.0, self.refused)]),
            ),
        }
    }
}

/// A closed loop with these trials.
pub fn mixed(label: &str, trials: impl IntoIterator<Item = Vec<Kind>>) -> Cell {
    let mut cell = Cell {
        strategy: label.into(),
        terms: LoadSettings {
            deadline: DEADLINE,
            ..LoadSettings::default()
        },
        ..Cell::default()
    };
    for (round, kinds) in (0..).zip(trials) {
        let mut trial = Trial {
            round,
            measured_s: 1.0,
            ..Trial::default()
        };
        let mut profile = Profile::default();
        for kind in kinds {
            let tally = kind.tally();
            trial.metrics.counts.outcomes += tally.outcomes;
            trial.audit.refused += kind.refused;
            trial.metrics.counts.completed += tally.outcomes.committed;
            trial.metrics.latency_us.add(&tally.latency_us);
            trial
                .metrics
                .operations
                .insert(kind.name.into(), tally.clone());
            profile
                .operations
                .insert(kind.name.into(), OperationSummary::of(tally));
        }
        profile.latency_us.all = trial.metrics.latency_us.clone();
        if trial.metrics.counts.completed > 0 {
            trial.audit.status = crate::audit::AuditStatus::Valid;
        }
        trial.derive_figures();
        cell.add_trial(trial, &profile);
    }
    cell.derive_figures();
    cell
}

/// A closed loop with a trial for each throughput, and a p99 of 10 ms.
pub fn closed(label: &str, throughputs: &[f64]) -> Cell {
    mixed(
        label,
        throughputs
            .iter()
            .map(|throughput| vec![Kind::new("add", throughput.round() as u64, 10.0)]),
    )
}

/// Three equal trials of 1,000 arrivals, with an SLO of 50 ms.
pub fn open(label: &str, p99_millis: f64, timed_out: u64) -> Cell {
    open_loop(
        label,
        vec![Kind::new("add", 1000 - timed_out, p99_millis).timing_out(timed_out)],
    )
}

/// Three trials like `trial`, with an SLO of 50 ms.
pub fn open_loop(label: &str, trial: Vec<Kind>) -> Cell {
    let mut cell = mixed(label, vec![trial; 3]);
    cell.terms.rate = Some(1000.0);
    cell.terms.slo = Some(Slo {
        p99: Some(Span::millis(50)),
        ..Slo::default()
    });
    super::slo::judge(&mut cell);
    cell
}

/// A result of these cells, with no findings yet.
pub fn unconcluded(cells: Vec<Cell>) -> RunResult {
    let workload = Source::new(
        "made-up",
        "seed = 1\noperation.add.kind = 'increment'\n[strategy.a]",
    )
    .load()
    .unwrap();
    RunResult::new(
        workload,
        Environment {
            cores: 2,
            ..Environment::default()
        },
        cells,
    )
}

pub fn result(cells: Vec<Cell>) -> RunResult {
    let mut result = unconcluded(cells);
    crate::report::conclude(&mut result);
    result
}
