//! Made-up results for tests.

use crate::metrics::{OperationSummary, OperationTally, Outcomes, Profile, Spread};
use crate::results::{Cell, Environment, RunResult, Trial};
use crate::workload::{Slo, Source, Span};

const DEADLINE: Span = Span::millis(1000);

/// One kind of operation in one trial of a second.
#[derive(Clone, Default)]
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
            commits: vec![(millis * 1e3, commits)],
            ..Self::default()
        }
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
        let others = [(DEADLINE.micros(), timed_out), (1.0, self.refused)];
        OperationTally {
            outcomes: Outcomes {
                offered: committed + timed_out + self.refused,
                rejected: self.refused,
                committed,
                timed_out,
                ..Outcomes::default()
            },
            latency_us: Spread::of_counts(self.commits.iter().copied().chain(others)),
        }
    }
}

/// A closed loop with these trials.
pub fn mixed(label: &str, trials: impl IntoIterator<Item = Vec<Kind>>) -> Cell {
    let mut cell = Cell {
        strategy: label.into(),
        ..Cell::default()
    };
    cell.terms.deadline = DEADLINE;
    for (round, kinds) in (0..).zip(trials) {
        let mut trial = Trial {
            round,
            measured_s: 1.0,
            ..Trial::default()
        };
        let mut profile = Profile::default();
        let metrics = &mut trial.metrics;
        for kind in kinds {
            let (name, tally) = (kind.name, kind.tally());
            trial.audit.refused += kind.refused;
            metrics.counts.outcomes += tally.outcomes;
            metrics.counts.completed += tally.outcomes.committed;
            metrics.latency_us.add(&tally.latency_us);
            metrics.operations.insert(name.into(), tally.clone());
            let summary = OperationSummary::of(tally);
            profile.operations.insert(name.into(), summary);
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
    let trial = |throughput: &f64| vec![Kind::new("add", throughput.round() as u64, 10.0)];
    mixed(label, throughputs.iter().map(trial))
}

/// Three equal trials of 1,000 arrivals, with an SLO of 50 ms.
pub fn open(label: &str, p99_millis: f64, timed_out: u64) -> Cell {
    let kind = Kind::new("add", 1000 - timed_out, p99_millis);
    open_loop(label, vec![kind.timing_out(timed_out)])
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
    let text = "seed = 1\noperation.add.kind = 'increment'\n[strategy.a]";
    let workload = Source::new("made-up", text).load().unwrap();
    let environment = Environment {
        cores: 2,
        ..Environment::default()
    };
    RunResult::new(workload, environment, cells)
}

pub fn result(cells: Vec<Cell>) -> RunResult {
    let mut result = unconcluded(cells);
    crate::report::conclude(&mut result);
    result
}
