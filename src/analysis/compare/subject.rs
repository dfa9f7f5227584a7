//! What one side of a comparison measured.

use indexmap::IndexMap;

use super::work::{self, Work};
use super::{Metric, Part};
use crate::analysis::slo;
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
    let of_search = |search| Subject::of_search(result, search);
    let mut all = Vec::from_iter(result.capacity.iter().map(of_search));
    let is_probe = |cell: &Cell| result.capacity.iter().any(|search| search.covers(cell));
    let cells = result.cells.iter().filter(|cell| !is_probe(cell));
    all.extend(cells.map(|cell| Subject::of_cell(result, cell)));
    all
}

fn rate(cell: &Cell) -> f64 {
    cell.terms.rate.unwrap_or(0.0)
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
        let work = work::of([cell]);
        let mut series = IndexMap::new();
        for (part, scope) in work::parts(cell) {
            let mut add = |metric, found: Option<Series>| {
                series.extend(found.map(|found| ((metric, part.clone()), found)));
            };
            let (is_whole, work) = (part == Part::default(), &work[&part]);
            add(Metric::Throughput, throughput(cell).filter(|_| is_whole));
            add(Metric::P99, p99(scope));
            add(Metric::Failures, share(work, Outcomes::unsuccessful));
            add(Metric::Refusals, share(work, refused));
            if is_whole {
                let retries = per_commit(cell, |counts| counts.retries.total());
                add(Metric::RetriesPerCommit, retries);
                let round_trips = per_commit(cell, |counts| counts.round_trips);
                add(Metric::RoundTripsPerCommit, round_trips);
            }
        }
        Self {
            result,
            strategy: &cell.strategy,
            settings: &cell.settings,
            cells: vec![cell],
            search: None,
            series,
        }
    }

    pub fn title(&self) -> String {
        title(self.strategy, self.settings)
    }

    pub fn audit(&self) -> AuditStatus {
        let statuses = self.cells.iter().map(|cell| cell.audit.status);
        statuses.max().unwrap_or(AuditStatus::Unknown)
    }

    /// The one cell, or the probe at the lowest rate, which is the least likely to have sold out.
    pub fn calmest(&self) -> &'a Cell {
        let calmest = self.cells.iter().min_by(|a, b| rate(a).total_cmp(&rate(b)));
        calmest.unwrap_or(&self.cells[0])
    }

    /// None if nothing was committed, and for a search, whose probes are meant to miss it.
    pub fn holds_slo(&self) -> Option<bool> {
        let cell = self.cells.first().filter(|_| self.search.is_none())?;
        (slo::applies_to(cell) && cell.counts.outcomes.committed > 0).then(|| slo::holds(cell))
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
        let operation = part.operation.as_ref();
        let operation = operation.and_then(|name| workload.operation.get(name));
        let mut stages = workload.load.stage.iter();
        let stage = stages.find(|stage| Some(&stage.name) == part.stage.as_ref());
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
            let lowest = rate(self.calmest()).max(rate(other.calmest()));
            let highest = mine.min(theirs).max(lowest);
            let mut probes = self.cells.clone();
            probes.retain(|cell| rate(cell) <= highest);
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
                let divisor = divisor.by_round.get(round);
                divisor.map(|divisor| *figure /= divisor).is_some()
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
    let rounds = work.by_round.iter();
    let by_round = rounds.filter_map(|(round, outcomes)| Some((*round, figure(outcomes)?)));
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
