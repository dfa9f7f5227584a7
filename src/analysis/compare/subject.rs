//! What one side of a comparison measured.

use indexmap::IndexMap;

use super::work::{self, Work};
use super::{Metric, Part};
use crate::audit::AuditStatus;
use crate::metrics::{Counts, Outcomes, ratio};
use crate::results::{Capacity, Cell, RunResult, Sample, Scope, Settings, Trial, title};

/// One figure of one subject.
#[derive(Clone, Default)]
pub struct Series {
    /// The figure over all trials.
    pub overall: f64,
    /// Empty for an operation in a result from before trials kept their operations apart.
    pub by_round: IndexMap<u32, f64>,
    pub operations: u64,
}

pub type Measure = (Metric, Part);

/// A cell, or in a capacity search, where the rates differ, a strategy.
#[derive(Clone)]
pub struct Subject<'a> {
    pub result: &'a RunResult,
    pub strategy: &'a str,
    pub settings: &'a Settings,
    /// The one cell, or the probes of the search.
    pub cells: Vec<&'a Cell>,
    search: Option<&'a Capacity>,
    pub series: IndexMap<Measure, Series>,
}

pub fn subjects(result: &RunResult) -> Vec<Subject<'_>> {
    let searches = result
        .capacity
        .iter()
        .map(|search| Subject::of_search(result, search));
    let is_probe = |cell: &Cell| result.capacity.iter().any(|search| search.covers(cell));
    let cells = result.cells.iter().filter(|cell| !is_probe(cell));
    searches
        .chain(cells.map(|cell| Subject::of_cell(result, cell)))
        .collect()
}

impl<'a> Subject<'a> {
    fn of_search(result: &'a RunResult, search: &'a Capacity) -> Self {
        let series = Series {
            overall: search.rate.estimate.unwrap_or(0.0),
            by_round: (0..)
                .zip(search.limits.iter().map(|limit| limit.max(0.5)))
                .collect(),
            operations: 0,
        };
        Self {
            result,
            strategy: &search.strategy,
            settings: &search.settings,
            cells: result.probes(search).collect(),
            search: Some(search),
            series: [((Metric::Capacity, Part::default()), series)].into(),
        }
    }

    fn of_cell(result: &'a RunResult, cell: &'a Cell) -> Self {
        let whole = Part::default();
        let work = work::of([cell]);
        let mut found = vec![(Metric::Throughput, whole.clone(), throughput(cell))];
        for (part, scope) in work::parts(cell) {
            found.extend(
                [
                    (Metric::P99, p99(scope)),
                    (
                        Metric::Failures,
                        share(&work[&part], Outcomes::unsuccessful),
                    ),
                    (Metric::Refusals, share(&work[&part], refused)),
                ]
                .map(|(metric, series)| (metric, part.clone(), series)),
            );
            if part == whole {
                found.extend(
                    [
                        (
                            Metric::RetriesPerCommit,
                            per_commit(cell, |counts| counts.retries.total()),
                        ),
                        (
                            Metric::RoundTripsPerCommit,
                            per_commit(cell, |counts| counts.round_trips),
                        ),
                    ]
                    .map(|(metric, series)| (metric, whole.clone(), series)),
                );
            }
        }
        let series = found
            .into_iter()
            .filter_map(|(metric, part, series)| Some(((metric, part), series?)));
        Self {
            result,
            strategy: &cell.strategy,
            settings: &cell.settings,
            cells: vec![cell],
            search: None,
            series: series.collect(),
        }
    }

    pub fn title(&self) -> String {
        title(self.strategy, self.settings)
    }

    pub fn audit(&self) -> AuditStatus {
        self.cells
            .iter()
            .map(|cell| cell.audit.status)
            .max()
            .unwrap_or(AuditStatus::Unknown)
    }

    /// The one cell, or the probe at the lowest rate, which is the least likely to have sold out.
    pub fn calmest(&self) -> &'a Cell {
        let rate = |cell: &Cell| cell.terms.rate.unwrap_or(0.0);
        let cells = self.cells.iter().copied();
        cells
            .min_by(|a, b| rate(a).total_cmp(&rate(b)))
            .unwrap_or(self.cells[0])
    }

    pub fn is_unsafe(&self) -> bool {
        self.cells.iter().any(|cell| cell.info.is_unsafe)
    }

    pub fn capacity(&self) -> Option<f64> {
        self.search
            .map(|search| search.rate.estimate.unwrap_or(0.0))
    }

    pub fn is_floor(&self) -> bool {
        self.search.is_some_and(|search| search.is_floor)
    }

    /// Whether the workload itself gives that part no arrivals.
    pub fn is_idle_by_design(&self, part: &Part) -> bool {
        let workload = &self.result.workload;
        let operation = part
            .operation
            .as_ref()
            .and_then(|name| workload.operation.get(name));
        let stage = workload
            .load
            .stage
            .iter()
            .find(|stage| Some(&stage.name) == part.stage.as_ref());
        operation.is_some_and(|operation| match operation.rate {
            Some(rate) => rate == 0.0,
            None => operation.weight == 0.0 || stage.is_some_and(|stage| stage.rate == 0.0),
        })
    }

    /// Its figures, to be held against those of `other`. A search gets its refusals here: they grow
    /// with the rate, so only the rates that both sides carried count.
    pub fn series_against(&self, other: &Self) -> IndexMap<Measure, Series> {
        let mut series = self.series.clone();
        if let Some((mine, theirs)) = self.capacity().zip(other.capacity()) {
            let rate = |cell: &Cell| cell.terms.rate.unwrap_or(0.0);
            let lowest = |side: &Self| {
                side.cells
                    .iter()
                    .map(|cell| rate(cell))
                    .fold(f64::INFINITY, f64::min)
            };
            let highest = mine.min(theirs).max(lowest(self)).max(lowest(other));
            let probes = self
                .cells
                .iter()
                .copied()
                .filter(|cell| rate(cell) <= highest);
            for (part, work) in work::of(probes) {
                series.extend(share(&work, refused).map(|share| ((Metric::Refusals, part), share)));
            }
        }
        series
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

/// An open loop's throughput, had the arrivals come at exactly their planned `rate`. How many
/// come is chance, and so is how many are under way at each end of the window.
fn served(cell: &Cell, trial: &Trial, rate: f64) -> Option<f64> {
    let counts = &trial.metrics.counts;
    let unqueued_us = [
        trial.metrics.latency_us.min,
        cell.profile.phases_us.work.mean,
    ];
    let under_way = rate * unqueued_us.into_iter().flatten().fold(0.0, f64::max) / 1e6;
    let chance = 2.0 + 3.0 * (2.0 * under_way).sqrt();
    let in_time = (counts.completed as f64 + chance).min(counts.outcomes.committed as f64);
    (counts.outcomes.offered > 0).then(|| rate * (in_time / counts.outcomes.offered as f64))
}

fn throughput(cell: &Cell) -> Option<Series> {
    let figure = |trial: &Trial| match cell.terms.rate {
        Some(rate) => served(cell, trial, rate),
        None => Some(trial.throughput),
    };
    Some(Series {
        overall: Sample::of(cell.samples().filter_map(figure))?.mean,
        // No commit counts as half of one, so that it has a logarithm.
        by_round: by_round(cell, |trial| {
            Some(figure(trial)?.max(0.5 / trial.measured_s.max(0.001)))
        }),
        operations: cell.counts.outcomes.offered,
    })
}

fn p99(scope: Scope<'_>) -> Option<Series> {
    Some(Series {
        overall: scope.pooled().latency_us.p99?,
        by_round: by_round(scope.cell, |trial| match (scope.operation, scope.stage) {
            (None, None) => trial.p99_us,
            _ => scope.in_trial(trial)?.latency_us.p99,
        }),
        operations: scope.pooled().outcomes.offered,
    })
}

fn refused(outcomes: &Outcomes) -> u64 {
    outcomes.rejected + outcomes.skipped + outcomes.dropped
}

fn share(work: &Work, count: fn(&Outcomes) -> u64) -> Option<Series> {
    let figure = |outcomes: &Outcomes| ratio(count(outcomes), outcomes.offered);
    let by_round = work
        .by_round
        .iter()
        .filter_map(|(round, outcomes)| Some((*round, figure(outcomes)?)));
    Some(Series {
        overall: figure(&work.overall)?,
        by_round: by_round.collect(),
        operations: work.overall.offered,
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
