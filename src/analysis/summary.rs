//! The figures that a cell is ranked by, over all its rounds or some of them.

use crate::audit::Ticks;
use crate::metrics::{Outcomes, Spread};
use crate::results::{Cell, Scope, Trial};

/// The length of all its trials' windows together.
pub fn window_s(cell: &Cell) -> f64 {
    cell.trials.iter().map(|trial| trial.measured_s).sum()
}

fn longest_window_s<'a>(trials: impl Iterator<Item = &'a Trial>) -> f64 {
    trials.map(|trial| trial.measured_s).fold(0.0, f64::max)
}

pub struct Summary {
    pub rounds: usize,
    /// The length of one trial's window.
    pub seconds: f64,
    pub throughput: f64,
    pub p99_us: Option<f64>,
    /// The success of the kind of operation that fared worst.
    pub worst_success: Option<f64>,
    pub ticks: Option<Ticks>,
}

impl Summary {
    /// The figures that the cell's row shows.
    pub fn of(cell: &Cell) -> Self {
        let scopes = cell.each_operation();
        let successes = scopes.filter_map(|scope| scope.pooled().outcomes.success());
        Self {
            rounds: cell.samples().count(),
            seconds: longest_window_s(cell.samples()),
            throughput: cell.throughput.estimate.unwrap_or(0.0),
            p99_us: cell.p99_us.estimate,
            worst_success: successes.reduce(f64::min),
            ticks: cell.audit.ticks,
        }
    }

    pub fn of_trials(cell: &Cell, trials: &[&Trial]) -> Self {
        let success = |scope: Scope<'_>| {
            let mut sum = Outcomes::default();
            for figures in trials.iter().filter_map(|trial| scope.in_trial(trial)) {
                sum += *figures.outcomes;
            }
            sum.success()
        };
        let scopes = cell.each_operation().chain([cell.all_operations()]);
        let p99_us = match trials {
            [only] => only.p99_us,
            _ => {
                let mut pooled = Spread::default();
                for trial in trials {
                    pooled.add(&trial.metrics.latency_us);
                }
                pooled.p99
            }
        };
        let mut ticks = None;
        for more in trials.iter().filter_map(|trial| trial.audit.ticks) {
            *ticks.get_or_insert_with(Ticks::default) += more;
        }
        let throughputs = trials.iter().map(|trial| trial.throughput);
        Self {
            rounds: trials.len(),
            seconds: longest_window_s(trials.iter().copied()),
            throughput: throughputs.sum::<f64>() / trials.len().max(1) as f64,
            p99_us,
            worst_success: scopes.filter_map(success).reduce(f64::min),
            ticks,
        }
    }

    /// Rounds differ in speed, so two cells compare only over those that both ran.
    pub fn of_shared_rounds(one: &Cell, other: &Cell) -> [Self; 2] {
        [(one, other), (other, one)].map(|(cell, other)| {
            let is_shared =
                |trial: &&Trial| other.samples().any(|theirs| theirs.round == trial.round);
            let shared: Vec<_> = cell.samples().filter(is_shared).collect();
            if shared.is_empty() || shared.len() == cell.samples().count() {
                Self::of(cell)
            } else {
                Self::of_trials(cell, &shared)
            }
        })
    }
}
