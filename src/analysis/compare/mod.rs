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
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// The figure is shown, but says nothing about the candidate.
    NotJudged,
    Same,
    Improved,
    Inconclusive,
    /// A side measured nothing.
    NotTested,
    Regression,
    NotComparable,
}

#[derive(Debug, Clone, Serialize)]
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
#[derive(Debug, Clone, Serialize)]
pub struct Origin {
    /// Where its result was read from.
    pub path: String,
    pub run_id: String,
    pub started_at: String,
}

impl Origin {
    fn of(result: &RunResult) -> Self {
        let environment = &result.environment;
        Self {
            path: result.path.clone(),
            run_id: environment.run_id.clone(),
            started_at: environment.started_at.clone(),
        }
    }
}

fn subjects<'a>(result: &'a RunResult, relative_to: Option<&str>) -> Vec<Subject<'a>> {
    let mut all = subject::subjects(result);
    let Some(label) = relative_to else { return all };
    let references: Vec<_> = all
        .iter()
        .filter(|subject| subject.strategy == label)
        .cloned()
        .collect();
    for subject in &mut all {
        let reference = references
            .iter()
            .find(|reference| reference.settings == subject.settings);
        subject.divide_by(reference.filter(|_| subject.strategy != label));
    }
    all
}

pub fn compare(
    baseline: &RunResult,
    candidate: &RunResult,
    rules: &Rules,
) -> Result<Comparison, Error> {
    let relative_to = rules.relative_to.as_deref();
    if let Some(label) =
        relative_to.filter(|label| !baseline.cells.iter().any(|cell| cell.strategy == *label))
    {
        let hint = suggestion(label, baseline.workload.strategy.keys());
        return Err(Error::Input(format!(
            "the baseline has no strategy `{label}`; {hint}"
        )));
    }
    let (differences, notes) = differences(baseline, candidate, &rules.allowed);
    let mut comparison = Comparison {
        baseline: Origin::of(baseline),
        candidate: Origin::of(candidate),
        status: Status::NotComparable,
        tolerance: rules.tolerance,
        relative_to: rules.relative_to.clone(),
        pair: None,
        differences,
        notes,
        cells: Vec::new(),
    };
    if !comparison.differences.is_empty() && !rules.force {
        return Ok(comparison);
    }
    if !baseline.is_verification() {
        comparison.judge(
            &subjects(baseline, relative_to),
            &subjects(candidate, relative_to),
        );
    } else {
        comparison.conclude(hazards::of_results(baseline, candidate));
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
    let known = result.workload.strategy.keys();
    if let Some(label) = labels
        .iter()
        .find(|label| !result.workload.strategy.contains_key(*label))
    {
        let hint = suggestion(label, known);
        return Err(Error::Input(format!(
            "the result has no strategy `{label}`; {hint}"
        )));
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
    let origin = |label| Origin {
        path: format!("{label} in {}", result.path),
        ..Origin::of(result)
    };
    let mut comparison = Comparison {
        baseline: origin(old),
        candidate: origin(new),
        status: Status::NotComparable,
        tolerance: rules.tolerance,
        relative_to: None,
        pair: Some(labels.clone()),
        differences: Vec::from_iter(result.partial.then_some(Difference::Partial(Side::Both))),
        notes: vec![Note::Paired(labels.clone())],
        cells: Vec::new(),
    };
    if result.partial && !rules.force {
        return Ok(comparison);
    }
    if !result.is_verification() {
        let all = subject::subjects(result);
        let [before, after] = [old, new].map(|label| {
            let mut own = Vec::from_iter(
                all.iter()
                    .filter(|subject| subject.strategy == label)
                    .cloned(),
            );
            own.iter_mut().for_each(|subject| subject.strategy = new);
            own
        });
        comparison.judge(&before, &after);
    } else {
        comparison.conclude(hazards::between((result, old), (result, new)));
    }
    Ok(comparison)
}

impl Comparison {
    fn judge(&mut self, before: &[Subject<'_>], after: &[Subject<'_>]) {
        let pairs: Vec<_> = before
            .iter()
            .map(|old| (old, after.iter().find(|new| new.title() == old.title())))
            .collect();
        let mut cells: Vec<_> = pairs
            .iter()
            .map(|(old, new)| CellChange::new(old, *new, self.tolerance, self.pair.is_some()))
            .collect();
        change::judge_together(cells.iter_mut().flat_map(|cell| &mut cell.metrics));
        for (cell, (old, new)) in cells.iter_mut().zip(pairs) {
            cell.conclude(old, new);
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
        self.conclude(cells);
    }

    fn conclude(&mut self, cells: Vec<CellChange>) {
        // With no cell in common, the results are of different things and nothing has gone missing.
        if cells.iter().any(|cell| cell.candidate_audit.is_some()) {
            self.cells = cells;
        }
        let is_tested = self
            .cells
            .iter()
            .any(|cell| cell.survival.is_some() || cell.is_judged());
        let least = if is_tested {
            Status::Same
        } else {
            Status::NotTested
        };
        self.status = self
            .cells
            .iter()
            .map(|cell| cell.status)
            .fold(least, Status::max);
    }
}
