//! Did it get worse? A regression is both beyond the tolerance, and more than noise across the
//! trials, allowing for the number of comparisons.

mod change;
mod differences;
mod metric;
#[cfg(test)]
mod simulation;
mod subject;
#[cfg(test)]
mod tests;

use indexmap::IndexMap;
use serde::Serialize;

pub use change::Change;
pub use metric::Metric;

use crate::audit::AuditStatus;
use crate::model::Error;
use crate::results::{RunResult, Settings};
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
    Same,
    Improved,
    Inconclusive,
    Regression,
    NotComparable,
}

#[derive(Debug, Clone, Serialize)]
pub struct CellChange {
    pub strategy: String,
    pub settings: Settings,
    #[serde(skip)]
    pub title: String,
    pub status: Status,
    pub baseline_audit: AuditStatus,
    /// The candidate's audit; none if the cell has gone missing.
    pub candidate_audit: Option<AuditStatus>,
    pub metrics: Vec<Change>,
}

impl CellChange {
    /// A cell that has gone missing, or is newly violated, needs no statistics to fail.
    pub fn audit_status(&self) -> Status {
        match self.candidate_audit {
            None => Status::Regression,
            Some(AuditStatus::Violated) if self.baseline_audit != AuditStatus::Violated => {
                Status::Regression
            }
            Some(AuditStatus::Unknown) => Status::Inconclusive,
            Some(_) => Status::Same,
        }
    }

    fn new(
        title: &str,
        before: &Subject,
        after: Option<&Subject>,
        tolerance: f64,
        is_paired: bool,
    ) -> Self {
        let change = |(measure, series)| {
            Change::new(
                measure,
                series,
                after?.series.get(measure)?,
                tolerance,
                is_paired,
            )
        };
        Self {
            strategy: before.strategy.clone(),
            settings: before.settings.clone(),
            title: title.into(),
            status: Status::Same,
            baseline_audit: before.audit,
            candidate_audit: after.map(|after| after.audit),
            metrics: before.series.iter().filter_map(change).collect(),
        }
    }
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
    /// The differences of workload that forbid a comparison, unless it is forced.
    pub differences: Vec<String>,
    pub notes: Vec<String>,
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

fn subjects(result: &RunResult, relative_to: Option<&str>) -> IndexMap<String, Subject> {
    let mut all = subject::subjects(result);
    let Some(label) = relative_to else { return all };
    let references: Vec<_> = all
        .values()
        .filter(|subject| subject.strategy == label)
        .cloned()
        .collect();
    for subject in all.values_mut() {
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
    if comparison.differences.is_empty() || rules.force {
        comparison.judge(
            &subjects(baseline, relative_to),
            &subjects(candidate, relative_to),
        );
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
    let [old, new] = labels;
    let [before, after] = [old, new].map(|label| {
        let subjects = subject::subjects(result)
            .into_iter()
            .filter(|(_, subject)| subject.strategy == *label);
        let as_new = |(title, subject): (String, Subject)| {
            (
                format!("{new}{}", &title[label.len()..]),
                Subject {
                    strategy: new.clone(),
                    ..subject
                },
            )
        };
        subjects.map(as_new).collect::<IndexMap<_, _>>()
    });
    let origin = |label| Origin {
        path: format!("{label} in {}", result.path),
        ..Origin::of(result)
    };
    let is_short = result.partial || before.is_empty();
    let mut comparison = Comparison {
        baseline: origin(old),
        candidate: origin(new),
        status: Status::NotComparable,
        tolerance: rules.tolerance,
        relative_to: None,
        pair: Some(labels.clone()),
        differences: Vec::from_iter(
            is_short.then(|| "the result is partial: its run was cut short".into()),
        ),
        notes: vec![format!(
            "the baseline is {old}, and the candidate {new}; they are compared round by round"
        )],
        cells: Vec::new(),
    };
    if !is_short || (rules.force && !before.is_empty()) {
        comparison.judge(&before, &after);
    }
    Ok(comparison)
}

impl Comparison {
    fn judge(&mut self, before: &IndexMap<String, Subject>, after: &IndexMap<String, Subject>) {
        let cells = before.iter().map(|(title, subject)| {
            CellChange::new(
                title,
                subject,
                after.get(title),
                self.tolerance,
                self.pair.is_some(),
            )
        });
        self.cells = cells.collect();
        change::judge_together(self.cells.iter_mut().flat_map(|cell| &mut cell.metrics));
        for cell in &mut self.cells {
            for change in &mut cell.metrics {
                // A capacity that is only a floor may hide any higher one: the candidate's proves
                // no loss, and the baseline's proves nothing else.
                let side = if change.status == Status::Regression {
                    after
                } else {
                    before
                };
                if side[&cell.title].is_floor {
                    (change.status, change.trials_needed) = (Status::Inconclusive, None);
                    self.notes
                        .push(format!("the capacity of {} is only a floor", cell.strategy));
                }
            }
            cell.status = cell
                .metrics
                .iter()
                .map(|change| change.status)
                .fold(cell.audit_status(), Status::max);
        }
        self.status = self
            .cells
            .iter()
            .map(|cell| cell.status)
            .max()
            .unwrap_or(Status::Same);
    }
}
