//! Two results of `verify`, hazard by hazard. Their one short trial says nothing about speed.

use indexmap::IndexSet;
use serde::Serialize;

use super::cell::broken_rules;
use super::{CellChange, Status};
use crate::audit::AuditStatus;
use crate::results::race::RaceStatus;
use crate::results::{RunResult, Safety, Survival};

/// How each side bore one hazard.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Survivals {
    pub baseline: Survival,
    /// None if the strategy has gone missing.
    pub candidate: Option<Survival>,
}

impl Survivals {
    fn is_tested(self) -> bool {
        self.baseline != Survival::NotApplicable && self.candidate != Some(Survival::NotApplicable)
    }

    fn status(self, is_accepted: bool) -> Status {
        use Survival::{NotApplicable, Survived, Violated};
        match (self.baseline, self.candidate) {
            (_, None) => Status::Regression,
            (Survived | NotApplicable, Some(Violated)) if !is_accepted => Status::Regression,
            (NotApplicable, _) => Status::NotJudged,
            (_, Some(NotApplicable)) => Status::Inconclusive,
            (Violated, Some(Survived)) if !is_accepted => Status::Improved,
            _ => Status::Same,
        }
    }
}

/// What each side's search found; none for a side that was not searched.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Races {
    pub baseline: Option<RaceStatus>,
    pub candidate: Option<RaceStatus>,
}

impl Races {
    /// None unless the candidate has a race, or only the baseline was searched.
    pub(super) fn of(baseline: Option<RaceStatus>, candidate: Option<RaceStatus>) -> Option<Self> {
        let [baseline, candidate] =
            [baseline, candidate].map(|side| side.filter(|search| search.has_answer()));
        let is_finding = candidate.map_or(baseline.is_some(), |search| search.found_at.is_some());
        is_finding.then_some(Self {
            baseline,
            candidate,
        })
    }

    /// A race is new only if the baseline's search got as far. A search has no luck in it, so
    /// `unsafe` does not excuse one.
    pub fn status(self) -> Status {
        match (self.baseline, self.candidate) {
            (_, None) => Status::NotTested,
            (Some(old), _) if old.found_at.is_some() => Status::Same,
            (Some(old), Some(new)) if old.rules_out(new) => Status::Regression,
            _ => Status::Inconclusive,
        }
    }
}

/// One strategy of a result.
pub(super) type Strategy<'a> = (&'a RunResult, &'a str);

fn rows<'a>((result, label): Strategy<'a>) -> impl Iterator<Item = &'a Safety> {
    result.safety.iter().filter(move |it| it.strategy == label)
}

pub(super) fn between(before: Strategy<'_>, after: Strategy<'_>) -> Vec<CellChange> {
    let is_present = rows(after).next().is_some();
    let mut hazards = Vec::new();
    for row in rows(before).chain(rows(after)) {
        if !hazards.contains(&row.hazard) {
            hazards.push(row.hazard);
        }
    }
    let change = |hazard| {
        let [old, new] = [before, after].map(|side| rows(side).find(|row| row.hazard == hazard));
        let verdict = |row: Option<&Safety>| match row.map(|row| row.verdict) {
            None | Some(Survival::Unknown) => Survival::NotApplicable,
            Some(verdict) => verdict,
        };
        let audit = |(result, label): Strategy<'_>| {
            let cell = result.cell_under(label, hazard);
            cell.map_or(AuditStatus::Unknown, |cell| cell.audit.status)
        };
        let survival = Survivals {
            baseline: verdict(old),
            candidate: is_present.then(|| verdict(new)),
        };
        let is_unsafe = old.into_iter().chain(new).all(|row| row.accepted);
        let [searched_before, searched] = [old, new].map(|row| row?.race_status());
        let race = Races::of(searched_before, searched).filter(|_| is_present);
        let trial = after.0.cell_under(after.1, hazard);
        CellChange {
            broken: broken_rules(trial),
            strategy: after.1.into(),
            settings: [("hazard".into(), hazard.to_string().into())].into(),
            status: race.map_or(survival.status(is_unsafe), Races::status),
            race,
            baseline_audit: audit(before),
            candidate_audit: is_present.then(|| audit(after)),
            is_unsafe,
            survival: Some(survival),
            ..CellChange::default()
        }
    };
    let mut cells: Vec<_> = hazards.into_iter().map(change).collect();
    let mut survivals = cells.iter().filter_map(|cell| cell.survival);
    if !survivals.any(Survivals::is_tested) {
        for cell in &mut cells {
            cell.status = cell.status.max(Status::NotTested);
        }
    }
    cells
}

/// Each strategy of the baseline, against the candidate's of the same label.
pub(super) fn of_results(baseline: &RunResult, candidate: &RunResult) -> Vec<CellChange> {
    let labels = IndexSet::<_>::from_iter(baseline.safety.iter().map(|row| row.strategy.as_str()));
    let of_label = |label| between((baseline, label), (candidate, label));
    labels.into_iter().flat_map(of_label).collect()
}
