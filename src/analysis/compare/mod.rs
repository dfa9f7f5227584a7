//! Did it get worse? A regression is both beyond the tolerance, and more than noise across the
//! trials, allowing for the number of comparisons.

mod cell;
mod change;
mod differences;
mod gap;
mod hazards;
mod method;
mod metric;
#[cfg(test)]
mod simulation;
mod subject;
#[cfg(test)]
mod tests;
mod work;

use serde::Serialize;

pub use cell::CellChange;
pub use change::{Change, Reason};
pub use differences::{Difference, Field, Note};
pub use gap::{Gap, Lack, Side};
pub use hazards::{Races, Survivals};
pub use method::MethodChange;
pub use metric::Metric;
pub use work::Part;

use crate::model::Error;
use crate::results::RunResult;
use crate::workload::suggestion;
use differences::differences;
use subject::Subject;

#[derive(Default)]
pub struct Rules {
    pub tolerance: f64,
    pub relative_to: Option<String>,
    /// Workload fields that may differ, each with all that lies under it.
    pub allowed: Vec<String>,
    pub force: bool,
}

/// The variants are ordered from best to worst.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// The figure is shown, but says nothing about the candidate.
    NotJudged,
    #[default]
    Same,
    Improved,
    Inconclusive,
    /// A side measured nothing.
    NotTested,
    Regression,
    NotComparable,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Comparison {
    pub baseline: Origin,
    pub candidate: Origin,
    pub status: Status,
    pub tolerance: f64,
    pub relative_to: Option<String>,
    /// The two labels, if they are of one result and were compared round by round.
    pub pair: Option<[String; 2]>,
    /// The report puts these two into words, for JSON too.
    #[serde(skip)]
    pub differences: Vec<Difference>,
    #[serde(skip)]
    pub notes: Vec<Note>,
    pub cells: Vec<CellChange>,
}

/// Which run one side is.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Origin {
    /// Where its result was read from.
    pub path: String,
    pub run_id: String,
    pub started_at: String,
}

impl Origin {
    fn of(result: &RunResult) -> Self {
        Self {
            path: result.path.clone(),
            run_id: result.environment.run_id.clone(),
            started_at: result.environment.started_at.clone(),
        }
    }
}

fn subjects<'a>(result: &'a RunResult, relative_to: Option<&str>) -> Vec<Subject<'a>> {
    let mut all = subject::subjects(result);
    let Some(label) = relative_to else { return all };
    let mut references = all.clone();
    references.retain(|subject| subject.strategy == label);
    for subject in &mut all {
        let reference = references.iter().find(|it| it.settings == subject.settings);
        subject.divide_by(reference.filter(|_| subject.strategy != label));
    }
    all
}

fn no_such(side: &str, label: &str, result: &RunResult) -> Error {
    let hint = suggestion(label, result.workload.strategy.keys());
    Error::Input(format!("the {side} has no strategy `{label}`; {hint}"))
}

pub fn compare(
    baseline: &RunResult,
    candidate: &RunResult,
    rules: &Rules,
) -> Result<Comparison, Error> {
    let relative_to = rules.relative_to.as_deref();
    let is_missing = |label: &&str| baseline.cells.iter().all(|cell| cell.strategy != *label);
    if let Some(label) = relative_to.filter(is_missing) {
        return Err(no_such("baseline", label, baseline));
    }
    let mut comparison = Comparison::new(baseline, candidate, rules);
    comparison.relative_to.clone_from(&rules.relative_to);
    (comparison.differences, comparison.notes) = differences(baseline, candidate, &rules.allowed);
    if !comparison.differences.is_empty() && !rules.force {
        return Ok(comparison);
    }
    if baseline.is_verification() {
        comparison.conclude(hazards::of_results(baseline, candidate));
    } else {
        let [before, after] = [baseline, candidate].map(|side| subjects(side, relative_to));
        comparison.judge(&before, &after);
    }
    Ok(comparison)
}

/// Judges one strategy of a result against another. Their trials took turns, so whatever slowed a
/// round slowed both.
pub fn compare_pair(
    result: &RunResult,
    labels: &[String; 2],
    rules: &Rules,
) -> Result<Comparison, Error> {
    let known = &result.workload.strategy;
    if let Some(label) = labels.iter().find(|label| !known.contains_key(*label)) {
        return Err(no_such("result", label, result));
    }
    let is_apart = |label: &String| {
        (result.cells.iter()).any(|cell| cell.strategy == *label && cell.info.apart_from_service)
    };
    if let [apart] = Vec::from_iter(labels.iter().filter(|label| is_apart(label)))[..] {
        return Err(Error::Input(format!(
            "{apart} works on lockbench's own table, and not on your service's data; pair two services"
        )));
    }
    let [old, new] = labels;
    let mut comparison = Comparison::new(result, result, rules);
    comparison.baseline.path = format!("{old} in {}", result.path);
    comparison.candidate.path = format!("{new} in {}", result.path);
    comparison.pair = Some(labels.clone());
    comparison.notes.push(Note::Paired(labels.clone()));
    comparison.differences =
        Vec::from_iter(result.partial.then_some(Difference::Partial(Side::Both)));
    if result.partial && !rules.force {
        return Ok(comparison);
    }
    if result.is_verification() {
        comparison.conclude(hazards::between((result, old), (result, new)));
    } else {
        let [before, after] = [old, new].map(|label| {
            let mut own = subject::subjects(result);
            own.retain(|subject| subject.strategy == label);
            own.iter_mut().for_each(|subject| subject.strategy = new);
            own
        });
        comparison.judge(&before, &after);
    }
    Ok(comparison)
}

impl Comparison {
    fn new(baseline: &RunResult, candidate: &RunResult, rules: &Rules) -> Self {
        Self {
            baseline: Origin::of(baseline),
            candidate: Origin::of(candidate),
            status: Status::NotComparable,
            tolerance: rules.tolerance,
            ..Self::default()
        }
    }

    fn judge(&mut self, before: &[Subject<'_>], after: &[Subject<'_>]) {
        let partner = |old: &Subject<'_>| after.iter().find(|new| new.title() == old.title());
        let start = |old| CellChange::new(old, partner(old), self.tolerance, self.pair.is_some());
        let mut cells = Vec::from_iter(before.iter().map(start));
        change::judge_together(cells.iter_mut().flat_map(|cell| &mut cell.metrics));
        for (cell, old) in cells.iter_mut().zip(before) {
            cell.conclude(old, partner(old));
            let is_open = old.cells.iter().any(|cell| cell.terms.rate.is_some());
            for change in &cell.metrics {
                let note = match change.reason {
                    Some(Reason::Floor) => Note::Floor(cell.strategy.clone()),
                    Some(Reason::Method(cause)) => Note::Method(cause),
                    _ if is_open && change.metric == Metric::Throughput => Note::OpenLoop,
                    _ => continue,
                };
                if !self.notes.contains(&note) {
                    self.notes.push(note);
                }
            }
        }
        let now_misses = |old: &&Subject<'_>| {
            (old.holds_slo(), partner(old).and_then(Subject::holds_slo))
                == (Some(true), Some(false))
        };
        let misses = Vec::from_iter(before.iter().filter(now_misses).map(Subject::title));
        self.notes
            .extend((!misses.is_empty()).then_some(Note::MissesSlo(misses)));
        self.conclude(cells);
    }

    fn conclude(&mut self, cells: Vec<CellChange>) {
        // With no cell in common, the results are of different things and nothing has gone missing.
        if cells.iter().any(|cell| cell.candidate_audit.is_some()) {
            self.cells = cells;
        }
        let is_tested = |cell: &CellChange| cell.survival.is_some() || cell.is_judged();
        let least = match self.cells.iter().any(is_tested) {
            true => Status::Same,
            false => Status::NotTested,
        };
        let statuses = self.cells.iter().map(|cell| cell.status);
        self.status = statuses.fold(least, Status::max);
    }
}
