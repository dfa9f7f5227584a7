//! Made-up results for tests.

use crate::metrics::Profile;
use crate::results::{Cell, Environment, RunResult, Terms, Trial};
use crate::workload::{Slo, Source, Span};

fn cell(label: &str, terms: Terms, trials: impl Iterator<Item = (f64, f64, u64)>) -> Cell {
    let mut cell =
        Cell { strategy: label.into(), terms: Terms { deadline: Span::millis(1000), ..terms }, ..Cell::default() };
    for (round, (throughput, p99_millis, timed_out)) in (0..).zip(trials) {
        let mut trial =
            Trial { round, throughput, p99_us: Some(p99_millis * 1e3), measured_s: 1.0, ..Trial::default() };
        let outcomes = &mut trial.course.counts.outcomes;
        (outcomes.committed, outcomes.timed_out, outcomes.offered) =
            (throughput as u64, timed_out, throughput as u64 + timed_out);
        cell.add_trial(trial, &Profile::default());
    }
    cell
}

/// A closed loop with a trial for each throughput, and a p99 of 10 ms.
pub fn closed(label: &str, throughputs: &[f64]) -> Cell {
    cell(label, Terms::default(), throughputs.iter().map(|throughput| (*throughput, 10.0, 0)))
}

/// Three equal trials of 1,000 arrivals, with an SLO of 50 ms.
pub fn open(label: &str, p99_millis: f64, timed_out: u64) -> Cell {
    let terms = Terms {
        rate: Some(1000.0),
        slo: Some(Slo { p99: Some(Span::millis(50)), ..Slo::default() }),
        ..Terms::default()
    };
    cell(label, terms, std::iter::repeat_n(((1000 - timed_out) as f64, p99_millis, timed_out), 3))
}

pub fn result(cells: Vec<Cell>) -> RunResult {
    let workload = Source::new("made-up", "seed = 1\noperation.add.kind = 'increment'\n[strategy.a]").load().unwrap();
    let mut result = RunResult::new(workload, Environment { cores: 2, ..Environment::default() }, cells);
    super::conclude(&mut result);
    result
}
