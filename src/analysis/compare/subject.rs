//! What one side of a comparison measured.

use indexmap::IndexMap;

use super::Metric;
use crate::audit::AuditStatus;
use crate::metrics::{Counts, ratio};
use crate::results::{Capacity, Cell, Figures, RunResult, Sample, Scope, Settings, Trial};

/// One figure of one subject.
#[derive(Clone, Default)]
pub struct Series {
    /// The figure over all trials, as the result itself shows it.
    pub overall: f64,
    /// Empty for an operation in a result from before trials kept their operations apart.
    pub by_round: IndexMap<u32, f64>,
    pub operations: u64,
}

/// A metric, of all operations or of the named one.
pub type Measure = (Metric, Option<String>);

/// A cell, or in a capacity search, where the rates differ, a strategy.
#[derive(Clone)]
pub struct Subject {
    pub strategy: String,
    pub settings: Settings,
    pub audit: AuditStatus,
    pub is_floor: bool,
    pub series: IndexMap<Measure, Series>,
}

/// The subjects of a result, by title.
pub fn subjects(result: &RunResult) -> IndexMap<String, Subject> {
    let mut all = IndexMap::new();
    for cell in &result.cells {
        match result
            .capacity
            .iter()
            .find(|capacity| capacity.covers(cell))
        {
            Some(capacity) => {
                let subject = all
                    .entry(capacity.title())
                    .or_insert_with(|| Subject::of_search(capacity));
                subject.audit = subject.audit.max(cell.audit.status);
            }
            None => _ = all.insert(cell.title(), Subject::of_cell(cell)),
        }
    }
    all
}

impl Subject {
    fn of_search(capacity: &Capacity) -> Self {
        let series = Series {
            overall: capacity.rate.estimate.unwrap_or(0.0),
            by_round: (0..)
                .zip(capacity.limits.iter().map(|limit| limit.max(0.5)))
                .collect(),
            operations: 0,
        };
        Self {
            strategy: capacity.strategy.clone(),
            settings: capacity.settings.clone(),
            audit: AuditStatus::Valid,
            is_floor: capacity.is_floor,
            series: [((Metric::Capacity, None), series)].into(),
        }
    }

    fn of_cell(cell: &Cell) -> Self {
        let all = cell.all_operations();
        let p99 = |figures: Figures<'_>| figures.latency_us.p99;
        let failures =
            |figures: Figures<'_>| ratio(figures.outcomes.unsuccessful(), figures.outcomes.offered);
        let mut found = vec![
            (Metric::Throughput, None, throughput(cell)),
            (
                Metric::P99,
                None,
                of_scope(all, p99).map(|series| Series {
                    by_round: by_round(cell, |trial| trial.p99_us),
                    ..series
                }),
            ),
            (
                Metric::Success,
                None,
                of_scope(all, |figures| figures.outcomes.success()),
            ),
            (Metric::Failures, None, of_scope(all, failures)),
            (
                Metric::RetriesPerCommit,
                None,
                per_commit(cell, |counts| counts.retries.total()),
            ),
            (
                Metric::RoundTripsPerCommit,
                None,
                per_commit(cell, |counts| counts.round_trips),
            ),
        ];
        for scope in cell
            .each_operation()
            .filter(|_| cell.profile.operations.len() > 1)
        {
            found.push((Metric::P99, scope.operation, of_scope(scope, p99)));
            found.push((Metric::Failures, scope.operation, of_scope(scope, failures)));
        }
        let series = found.into_iter().filter_map(|(metric, name, series)| {
            Some(((metric, name.map(str::to_owned)), series?))
        });
        Self {
            strategy: cell.strategy.clone(),
            settings: cell.settings.clone(),
            audit: cell.audit.status,
            is_floor: false,
            series: series.collect(),
        }
    }

    /// Turns its speeds into ratios to those of `reference` in the same round. With none, they go.
    pub fn divide_by(&mut self, reference: Option<&Self>) {
        self.series.retain(|measure, series| {
            if !measure.0.is_speed() {
                return true;
            }
            let divisor = reference.and_then(|reference| reference.series.get(measure));
            let Some(divisor) = divisor.filter(|divisor| divisor.overall > 0.0) else {
                return false;
            };
            series.overall /= divisor.overall;
            series.by_round.retain(|round, figure| {
                divisor
                    .by_round
                    .get(round)
                    .map(|divisor| *figure /= divisor)
                    .is_some()
            });
            true
        });
    }
}

fn by_round<'a>(cell: &'a Cell, figure: impl Fn(&'a Trial) -> Option<f64>) -> IndexMap<u32, f64> {
    cell.samples()
        .filter_map(|trial| Some((trial.round, figure(trial)?)))
        .collect()
}

fn throughput(cell: &Cell) -> Option<Series> {
    // No commit counts as half of one, so that it has a logarithm.
    let by_round = by_round(cell, |trial| {
        Some(trial.throughput.max(0.5 / trial.measured_s.max(0.001)))
    });
    let overall = Sample::of(cell.samples().map(|trial| trial.throughput))?.mean;
    Some(Series {
        overall,
        by_round,
        operations: cell.counts.outcomes.offered,
    })
}

fn of_scope(scope: Scope<'_>, figure: impl Fn(Figures<'_>) -> Option<f64>) -> Option<Series> {
    Some(Series {
        overall: figure(scope.pooled())?,
        by_round: by_round(scope.cell, |trial| figure(scope.in_trial(trial)?)),
        operations: scope.pooled().outcomes.offered,
    })
}

fn per_commit(cell: &Cell, count: impl Fn(&Counts) -> u64) -> Option<Series> {
    let figure = |counts: &Counts| ratio(count(counts), counts.outcomes.committed);
    Some(Series {
        overall: figure(&cell.counts)?,
        by_round: by_round(cell, |trial| figure(&trial.metrics.counts)),
        operations: cell.counts.outcomes.offered,
    })
}
