//! How one cell, one search or one hazard changed.

use indexmap::IndexSet;
use serde::Serialize;

use super::subject::Subject;
use super::{Change, Gap, Lack, Metric, Part, Races, Reason, Status, Survivals, gap, method};
use crate::analysis::rows;
use crate::analysis::time::{self, Growth};
use crate::audit::AuditStatus;
use crate::results::{Cell, FewerRows, Settings, title};

#[derive(Debug, Clone, Default, Serialize)]
pub struct CellChange {
    pub strategy: String,
    pub settings: Settings,
    pub status: Status,
    pub baseline_audit: AuditStatus,
    /// The candidate's audit; none if the cell has gone missing.
    pub candidate_audit: Option<AuditStatus>,
    /// Both sides may break the data, so whether one did is luck.
    #[serde(rename = "unsafe")]
    pub is_unsafe: bool,
    /// Only between results of `verify`, where it stands for the audit and the figures.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub survival: Option<Survivals>,
    /// Only if the candidate's search found a race, or only the baseline was searched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub race: Option<Races>,
    /// For a regression: the statement that explains it, if one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grew: Option<Growth>,
    /// The candidate changes far fewer rows than the baseline, or with no `rival`, none at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fewer_rows: Option<FewerRows>,
    /// The checks and assertions that the candidate broke.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub broken: Vec<String>,
    pub gaps: Vec<Gap>,
    pub metrics: Vec<Change>,
}

/// Each broken check's name, and each false assertion as it is written.
pub(super) fn broken_rules<'a>(cells: impl IntoIterator<Item = &'a Cell>) -> Vec<String> {
    let mut all = IndexSet::new();
    for Cell { audit, .. } in cells {
        all.extend(audit.broken_checks().map(|(name, _)| name.clone()));
        let assertions = audit.assertions.iter();
        all.extend(assertions.map(|broken| format!("\\assert {}", broken.expression)));
    }
    all.into_iter().collect()
}

impl CellChange {
    /// Where neither side changed a row, nothing was put to the test.
    pub fn rows_status(&self) -> Option<Status> {
        Some(match self.fewer_rows.as_ref()?.rival {
            Some(_) => Status::Regression,
            None => Status::NotTested,
        })
    }

    pub fn title(&self) -> String {
        title(&self.strategy, &self.settings)
    }

    /// A cell that has gone missing, or is newly violated, needs no statistics to fail.
    pub fn audit_status(&self) -> Status {
        let is_empty = |gap: &Gap| gap.part == Part::default() && gap.lacks != Lack::Rate;
        match self.candidate_audit {
            None => Status::Regression,
            Some(AuditStatus::Violated)
                if self.baseline_audit != AuditStatus::Violated && !self.is_unsafe =>
            {
                Status::Regression
            }
            Some(_) if self.gaps.iter().any(is_empty) => Status::NotJudged,
            Some(AuditStatus::Unknown) => Status::Inconclusive,
            // With a race left, a valid audit is luck.
            Some(AuditStatus::Valid)
                if self.baseline_audit == AuditStatus::Violated
                    && !self.is_unsafe
                    && self.race.is_none() =>
            {
                Status::Improved
            }
            Some(_) => Status::Same,
        }
    }

    /// Its figures are still to be judged.
    pub(super) fn new(
        before: &Subject<'_>,
        after: Option<&Subject<'_>>,
        tolerance: f64,
        is_paired: bool,
    ) -> Self {
        let mut cell = Self {
            strategy: before.strategy.into(),
            settings: before.settings.clone(),
            baseline_audit: before.audit(),
            candidate_audit: after.map(Subject::audit),
            is_unsafe: before.is_unsafe() && after.is_some_and(Subject::is_unsafe),
            ..Self::default()
        };
        let Some(after) = after else { return cell };
        cell.race = Races::of(before.cells[0].info.race, after.cells[0].info.race);
        cell.broken = broken_rules(after.cells.iter().copied());
        let (old, new) = (before.calmest(), after.calmest());
        cell.fewer_rows = rows::fewer(new, old).or_else(|| rows::none(new));
        cell.gaps = gap::between(before, after);
        let theirs = after.series_against(before);
        for (measure, from) in &before.series_against(after) {
            let (metric, part) = measure;
            let Some(to) = theirs.get(measure) else {
                continue;
            };
            let is_blank = *metric == Metric::Refusals && from.overall == 0.0 && to.overall == 0.0;
            // Of work that a side never did, only the share that was undone says anything.
            let is_hollow = cell.gaps.iter().any(|gap| {
                let covers = gap.part.stage.is_none()
                    && (gap.part.operation.is_none() || gap.part.operation == part.operation);
                let is_telling = metric.is_undone_share()
                    && (gap.status == Status::Regression || gap.part.operation.is_some());
                covers && gap.lacks != Lack::Rate && !is_telling
            });
            if is_blank || is_hollow {
                continue;
            }
            if let Some(mut change) = Change::new(measure, from, to, tolerance, is_paired) {
                if let Some(cause) = method::change([before, after], *metric) {
                    change.overrule(Status::NotJudged, Reason::Method(cause));
                }
                cell.metrics.push(change);
            }
        }
        cell
    }

    /// Whether the two sides were held against each other in anything but the audit.
    pub fn is_judged(&self) -> bool {
        self.metrics.iter().any(|it| it.status != Status::NotJudged)
    }

    /// Takes back what the tests of its figures cannot prove, and sets its status.
    pub(super) fn conclude(&mut self, before: &Subject<'_>, after: Option<&Subject<'_>>) {
        let did_less = self.metrics.iter().any(Change::shows_less_work)
            || self.gaps.iter().any(|gap| gap.lacks == Lack::Commits)
            || self.fewer_rows.is_some()
            || after.is_some_and(|after| rows::may_be_fewer(after.calmest(), before.calmest()));
        for change in &mut self.metrics {
            // A capacity that is only a floor may hide any higher one: the candidate's proves
            // no loss, and the baseline's proves nothing else.
            let is_floor = match change.status {
                Status::NotJudged => false,
                Status::Regression => after.is_some_and(Subject::is_floor),
                _ => before.is_floor(),
            };
            if is_floor && change.metric == Metric::Capacity {
                change.overrule(Status::Inconclusive, Reason::Floor);
            } else if did_less && change.status == Status::Improved {
                change.overrule(Status::NotJudged, Reason::DidLess);
            }
        }
        let is_failures =
            |change: &Change| change.metric == Metric::Failures && change.part == Part::default();
        if let Some(place) = self.metrics.iter().position(is_failures) {
            self.metrics.insert(place, self.metrics[place].as_success());
        }
        let figures = self.metrics.iter().map(|change| change.status);
        self.status = figures
            .chain(self.gaps.iter().map(|gap| gap.status))
            .chain(self.race.map(Races::status))
            .chain(self.rows_status())
            .chain((!self.is_judged()).then_some(Status::Inconclusive))
            .fold(self.audit_status(), Status::max);
        let is_worse = |change: &Change| change.status == Status::Regression;
        if let ([before], Some([after])) = (&before.cells[..], after.map(|it| &it.cells[..]))
            && self.metrics.iter().any(is_worse)
        {
            self.grew = time::growth(before, after);
        }
    }
}
