//! Did it get worse? A regression is both significant across trials, allowing for the number of
//! comparisons, and beyond the tolerance.

use indexmap::IndexMap;
use serde::Serialize;

use super::statistics::{SIGNIFICANCE, Welch, holm};
use super::verdict::Measure;
use super::workloads::differences;
use crate::audit::Verdict;
use crate::metrics::ratio;
use crate::model::Error;
use crate::results::{Cell, RunResult, Sample, Settings, Trial};
use crate::workload::suggestion;

/// What to ask for when a single trial says nothing about the noise.
const TRIALS_TO_START_WITH: usize = 5;

pub struct Rules {
    pub tolerance: f64,
    pub relative_to: Option<String>,
    pub force: bool,
}

/// In order of gravity.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Same,
    Improved,
    Inconclusive,
    Regression,
    NotComparable,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    Capacity,
    Throughput,
    #[serde(rename = "p99_us")]
    P99,
    Success,
    RetriesPerCommit,
    RoundTripsPerCommit,
}

impl Metric {
    const OF_A_CELL: [Self; 5] =
        [Self::Throughput, Self::P99, Self::Success, Self::RetriesPerCommit, Self::RoundTripsPerCommit];

    fn of(self, trial: &Trial) -> Option<f64> {
        let counts = &trial.course.counts;
        match self {
            Self::Capacity => None,
            Self::Throughput => Measure::Throughput.of(trial),
            Self::P99 => Measure::P99.of(trial),
            Self::Success => Measure::Success.of(trial),
            Self::RetriesPerCommit => ratio(counts.retries.total(), counts.outcomes.committed),
            Self::RoundTripsPerCommit => ratio(counts.round_trips, counts.outcomes.committed),
        }
    }

    /// Whether a slower machine changes it in proportion.
    pub fn is_speed(self) -> bool {
        matches!(self, Self::Capacity | Self::Throughput | Self::P99)
    }

    /// +1 if more is worse, -1 if less is.
    fn harm(self) -> f64 {
        if matches!(self, Self::Capacity | Self::Throughput | Self::Success) { -1.0 } else { 1.0 }
    }

    /// Retries are compared as attempts, or going from 0.001 to 0.002 would count as a doubling.
    fn logarithm(self, value: f64) -> f64 {
        if self == Self::RetriesPerCommit { value.ln_1p() } else { value.max(1e-6).ln() }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Change {
    pub metric: Metric,
    pub baseline: f64,
    pub candidate: f64,
    /// As a share of the baseline, with its 95% interval.
    pub change: f64,
    pub interval: Option<(f64, f64)>,
    /// Of the change being for the worse, after Holm's adjustment.
    pub p_value: Option<f64>,
    pub status: Status,
    /// For each side, if it is inconclusive and some allowed number would do.
    pub trials_needed: Option<usize>,
    #[serde(skip)]
    test: Option<Welch>,
    #[serde(skip)]
    trials: usize,
}

#[derive(Debug, Clone, Serialize)]
pub struct CellChange {
    pub strategy: String,
    pub settings: Settings,
    #[serde(skip)]
    pub title: String,
    pub status: Status,
    pub baseline_audit: Verdict,
    /// None if the cell has gone missing.
    pub candidate_audit: Option<Verdict>,
    pub metrics: Vec<Change>,
}

impl CellChange {
    /// A cell that has gone missing, or is newly violated, needs no statistics to fail.
    pub fn audit_status(baseline: Verdict, candidate: Option<Verdict>) -> Status {
        match candidate {
            None => Status::Regression,
            Some(Verdict::Violated) if baseline != Verdict::Violated => Status::Regression,
            Some(Verdict::Unknown) => Status::Inconclusive,
            Some(_) => Status::Same,
        }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Comparison {
    pub status: Status,
    pub tolerance: f64,
    pub relative_to: Option<String>,
    /// Those that forbid a comparison, unless it is forced.
    pub differences: Vec<String>,
    pub notes: Vec<String>,
    pub cells: Vec<CellChange>,
}

/// What is compared: a cell, or in a capacity search, where the rates differ, a strategy.
struct Subject<'a> {
    cell: &'a Cell,
    settings: Settings,
    audit: Verdict,
    /// By round.
    figures: IndexMap<Metric, IndexMap<u32, f64>>,
}

fn subjects<'a>(result: &'a RunResult, relative_to: Option<&str>) -> IndexMap<String, Subject<'a>> {
    let mut all = IndexMap::new();
    for cell in &result.cells {
        if let Some(capacity) = result.capacity.iter().find(|capacity| capacity.strategy == cell.strategy) {
            let figures =
                [(Metric::Capacity, (0..).zip(capacity.limits.iter().map(|limit| limit.max(0.5))).collect())].into();
            let subject = all.entry(cell.strategy.clone()).or_insert(Subject {
                cell,
                settings: Settings::new(),
                audit: Verdict::Valid,
                figures,
            });
            subject.audit = subject.audit.max(cell.audit.verdict);
        } else {
            let rounds = |metric: Metric| {
                (metric, cell.samples().filter_map(|trial| Some((trial.round, metric.of(trial)?))).collect())
            };
            all.insert(
                cell.title(),
                Subject {
                    cell,
                    settings: cell.settings.clone(),
                    audit: cell.audit.verdict,
                    figures: Metric::OF_A_CELL.map(rounds).into(),
                },
            );
        }
    }
    let Some(label) = relative_to else { return all };
    let references: Vec<_> = all
        .values()
        .filter(|subject| subject.cell.strategy == label)
        .map(|subject| (subject.settings.clone(), subject.figures.clone()))
        .collect();
    for subject in all.values_mut() {
        let reference = references
            .iter()
            .find(|(settings, _)| *settings == subject.settings)
            .filter(|_| subject.cell.strategy != label);
        for (metric, rounds) in subject.figures.iter_mut().filter(|(metric, _)| metric.is_speed()) {
            *rounds = rounds
                .iter()
                .filter_map(|(round, figure)| Some((*round, figure / reference?.1.get(metric)?.get(round)?)))
                .collect();
        }
    }
    all
}

fn change(metric: Metric, sides: [&IndexMap<u32, f64>; 2]) -> Option<Change> {
    let [baseline, candidate] = sides.map(|rounds| Sample::of(rounds.values().copied()));
    let [from, to] = sides.map(|rounds| Sample::of(rounds.values().map(|figure| metric.logarithm(*figure))));
    let (from, to) = from.zip(to)?;
    let test = Welch::of(from, to);
    Some(Change {
        metric,
        baseline: baseline?.mean,
        candidate: candidate?.mean,
        change: (to.mean - from.mean).exp_m1(),
        interval: test.map(|test| test.interval()).map(|(low, high)| (low.exp_m1(), high.exp_m1())),
        p_value: None,
        status: Status::Inconclusive,
        trials_needed: None,
        test,
        trials: from.count.min(to.count),
    })
}

fn judge(changes: &mut [&mut Change], tolerance: f64) {
    let chance_of = |way: f64| {
        let chance = |change: &&mut Change| {
            change
                .test
                .map_or(1.0, |test| if change.metric.harm() == way { test.p_of_rise() } else { 1.0 - test.p_of_rise() })
        };
        holm(&changes.iter().map(chance).collect::<Vec<_>>())
    };
    let (worse, better, tests) = (chance_of(1.0), chance_of(-1.0), changes.len());
    for (change, (worse, better)) in changes.iter_mut().zip(worse.into_iter().zip(better)) {
        let (harm, harm_of) = (change.metric.harm() * change.change, |share| change.metric.harm() * share);
        let worst = change.interval.map(|(low, high)| harm_of(low).max(harm_of(high)));
        change.p_value = change.test.map(|_| worse);
        change.status = match worst {
            Some(_) if harm > tolerance && worse < SIGNIFICANCE => Status::Regression,
            Some(_) if -harm > tolerance && better < SIGNIFICANCE => Status::Improved,
            Some(worst) if worst <= tolerance + 1e-12 => Status::Same,
            _ => Status::Inconclusive,
        };
        if change.status == Status::Inconclusive {
            let needed = change
                .test
                .map_or(Some(TRIALS_TO_START_WITH), |test| test.trials_to_show(harm.max(tolerance).ln_1p(), tests));
            change.trials_needed = needed.map(|needed| needed.max(change.trials + 1));
        }
    }
}

/// A capacity that is only a floor may hide any higher one: the candidate's proves no loss, and the
/// baseline's proves nothing else.
fn hidden_by_floor(status: Status, [baseline, candidate]: [bool; 2]) -> bool {
    if status == Status::Regression { candidate } else { baseline }
}

pub fn compare(baseline: &RunResult, candidate: &RunResult, rules: &Rules) -> Result<Comparison, Error> {
    let relative_to = rules.relative_to.as_deref();
    if let Some(label) = relative_to.filter(|label| !baseline.cells.iter().any(|cell| cell.strategy == *label)) {
        return Err(Error::Input(format!(
            "the baseline has no strategy `{label}`; {}",
            suggestion(label, baseline.workload.strategy.keys())
        )));
    }
    let (differences, notes) = differences(baseline, candidate);
    let mut comparison = Comparison {
        status: Status::NotComparable,
        tolerance: rules.tolerance,
        relative_to: rules.relative_to.clone(),
        differences,
        notes,
        cells: Vec::new(),
    };
    if !comparison.differences.is_empty() && !rules.force {
        return Ok(comparison);
    }

    let after = subjects(candidate, relative_to);
    for (title, before) in subjects(baseline, relative_to) {
        let after = after.get(&title);
        let changes =
            before.figures.iter().filter_map(|(metric, rounds)| change(*metric, [rounds, after?.figures.get(metric)?]));
        let status = CellChange::audit_status(before.audit, after.map(|after| after.audit));
        let (strategy, candidate_audit, metrics) =
            (before.cell.strategy.clone(), after.map(|after| after.audit), changes.collect());
        comparison.cells.push(CellChange {
            strategy,
            settings: before.settings,
            title,
            status,
            baseline_audit: before.audit,
            candidate_audit,
            metrics,
        });
    }
    judge(&mut comparison.cells.iter_mut().flat_map(|cell| &mut cell.metrics).collect::<Vec<_>>(), rules.tolerance);
    for cell in &mut comparison.cells {
        let is_floor =
            |result: &RunResult| result.capacity.iter().any(|found| found.strategy == cell.strategy && found.is_floor);
        let floors = [baseline, candidate].map(is_floor);
        for change in cell.metrics.iter_mut().filter(|change| hidden_by_floor(change.status, floors)) {
            (change.status, change.trials_needed) = (Status::Inconclusive, None);
            comparison.notes.push(format!("the capacity of {} is only a floor", cell.strategy));
        }
        cell.status = cell.metrics.iter().map(|change| change.status).fold(cell.status, Status::max);
    }
    comparison.status = comparison.cells.iter().map(|cell| cell.status).max().unwrap_or(Status::Same);
    Ok(comparison)
}

#[cfg(test)]
mod tests {
    use rand::RngExt;
    use rand_distr::StandardNormal;

    use super::*;
    use crate::analysis::fixtures::{closed, result};
    use crate::workload::{Stream, stream};

    const STEADY: [f64; 5] = [1000.0, 1010.0, 990.0, 1005.0, 995.0];

    fn times(factor: f64) -> Vec<f64> {
        STEADY.map(|throughput| throughput * factor).into()
    }

    fn compared(baseline: Vec<Cell>, candidate: Vec<Cell>, relative_to: Option<&str>) -> Comparison {
        compare(
            &result(baseline),
            &result(candidate),
            &Rules { tolerance: 0.1, relative_to: relative_to.map(Into::into), force: false },
        )
        .unwrap()
    }

    fn status(candidate: &[f64]) -> Status {
        compared(vec![closed("a", &STEADY)], vec![closed("a", candidate)], None).status
    }

    #[test]
    fn a_regression_is_significant_and_beyond_the_tolerance() {
        assert_eq!(
            [0.75, 0.95, 1.0, 1.3].map(|factor| status(&times(factor))),
            [Status::Regression, Status::Same, Status::Same, Status::Improved]
        );
    }

    #[test]
    fn too_few_or_too_noisy_trials_say_how_many_would_do() {
        for candidate in [&[500.0][..], &[500.0, 1200.0, 700.0]] {
            let comparison = compared(vec![closed("a", &STEADY)], vec![closed("a", candidate)], None);
            assert_eq!(comparison.status, Status::Inconclusive);
            assert!(comparison.cells[0].metrics[0].trials_needed.unwrap() > candidate.len());
        }
    }

    #[test]
    fn a_missing_strategy_or_a_new_violation_fails_even_with_one_trial() {
        let mut broken = closed("a", &[1000.0]);
        broken.audit.verdict = Verdict::Violated;
        assert_eq!(compared(vec![closed("a", &[1000.0])], vec![broken], None).status, Status::Regression);
        assert_eq!(
            compared(vec![closed("a", &[1000.0])], vec![closed("b", &[1000.0])], None).status,
            Status::Regression
        );
    }

    #[test]
    fn a_slower_machine_cancels_out_against_a_reference() {
        let run = |reference, other| vec![closed("reference", &times(reference)), closed("a", &times(other))];
        assert_eq!(compared(run(1.0, 2.0), run(0.5, 1.0), Some("reference")).status, Status::Same);
        assert_eq!(compared(run(1.0, 2.0), run(0.5, 0.7), Some("reference")).status, Status::Regression);
    }

    #[test]
    fn only_some_differences_of_workload_forbid_a_comparison() {
        let (baseline, mut candidate) = (result(vec![closed("a", &STEADY)]), result(vec![closed("a", &STEADY)]));
        let status = |candidate: &RunResult, force| {
            compare(&baseline, candidate, &Rules { tolerance: 0.1, relative_to: None, force }).unwrap().status
        };
        (candidate.workload.seed, candidate.workload.load.trials) = (9, 9);
        assert_eq!(status(&candidate, false), Status::Same);
        candidate.workload.load.clients = 9;
        assert_eq!([status(&candidate, false), status(&candidate, true)], [Status::NotComparable, Status::Same]);
    }

    #[test]
    fn sweeps_over_other_values_are_other_workloads() {
        let at =
            |clients: u32| Cell { settings: [("load.clients".into(), clients.into())].into(), ..closed("a", &STEADY) };
        let comparison = compared(vec![at(8), at(16)], vec![at(8), at(32)], None);
        assert_eq!(comparison.differences, ["varied.load.clients: 16,8 → 32,8"]);
    }

    #[test]
    fn many_noisy_cells_together_raise_few_false_alarms() {
        let mut random = stream(1, 0, Stream::Backoff, 0);
        let mut run = || {
            (0..10)
                .map(|label| {
                    closed(
                        &label.to_string(),
                        &STEADY.map(|_| 1000.0 * (0.2 * random.sample::<f64, _>(StandardNormal)).exp()),
                    )
                })
                .collect()
        };
        let alarms = (0..100).filter(|_| compared(run(), run(), None).status == Status::Regression).count();
        assert!(alarms <= 5, "{alarms}");
    }
}
