//! What a side did not measure. A pass needs evidence from both.

use indexmap::IndexSet;
use serde::Serialize;

use super::metric::FEWEST_EXTRA_FAILURES;
use super::subject::Subject;
use super::{Part, Status, work};
use crate::metrics::{Outcomes, ratio};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Lack {
    Arrivals,
    Commits,
    /// A search found no rate that meets the SLO.
    Rate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Side {
    Baseline,
    Candidate,
    Both,
}

impl Side {
    fn of(sides: [bool; 2]) -> Option<Self> {
        match sides {
            [true, true] => Some(Self::Both),
            [true, false] => Some(Self::Baseline),
            [false, true] => Some(Self::Candidate),
            [false, false] => None,
        }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Gap {
    #[serde(flatten)]
    pub part: Part,
    pub lacks: Lack,
    pub side: Side,
    pub status: Status,
    pub baseline: Outcomes,
    pub candidate: Outcomes,
}

impl Gap {
    fn new(part: &Part, sides: [Outcomes; 2], lacks: Lack, side: Side, status: Status) -> Self {
        let [baseline, candidate] = sides;
        Self {
            part: part.clone(),
            lacks,
            side,
            status,
            baseline,
            candidate,
        }
    }
}

fn of_part(part: &Part, sides @ [baseline, candidate]: [Outcomes; 2]) -> Option<Gap> {
    let gap = |lacks, side, status| Gap::new(part, sides, lacks, side, status);
    let idle = Side::of(sides.map(|side| side.offered == 0));
    let barren = Side::of(sides.map(|side| side.committed == 0));
    if *part == Part::default() && barren == Some(Side::Candidate) {
        return Some(gap(Lack::Commits, Side::Candidate, Status::Regression));
    }
    if let Some(side) = idle {
        // The operation and the stage are each tested elsewhere, or have a gap of their own.
        let status = match (&part.operation, &part.stage) {
            (Some(_), Some(_)) => Status::Inconclusive,
            _ => Status::NotTested,
        };
        return Some(gap(Lack::Arrivals, side, status));
    }
    // A stage may rightly commit nothing, as after the stock has run out.
    let side = barren.filter(|_| part.stage.is_none())?;
    let expected = ratio(baseline.committed, baseline.offered)? * candidate.offered as f64;
    let status = if expected > FEWEST_EXTRA_FAILURES {
        Status::Regression
    } else {
        Status::NotTested
    };
    Some(gap(Lack::Commits, side, status))
}

pub(super) fn between(before: &Subject<'_>, after: &Subject<'_>) -> Vec<Gap> {
    let sides = [before, after];
    let works = sides.map(|side| work::of(side.cells.iter().copied()));
    let outcomes = |part: &Part| {
        works
            .each_ref()
            .map(|work| work.get(part).map(|work| work.overall).unwrap_or_default())
    };
    let whole = Part::default();
    if let Some(gap) = of_part(&whole, outcomes(&whole)) {
        return vec![gap];
    }
    let parts: IndexSet<_> = works.iter().flat_map(|work| work.keys()).collect();
    let mut gaps: Vec<_> = parts
        .into_iter()
        .filter(|part| {
            !(before.is_idle_by_design(part) && outcomes(part).iter().all(|side| side.offered == 0))
        })
        .filter_map(|part| of_part(part, outcomes(part)))
        .collect();
    if let Some(side) = Side::of(sides.map(|side| side.capacity() == Some(0.0))) {
        let status = match side {
            Side::Candidate if !after.is_floor() => Status::Regression,
            _ => Status::NotTested,
        };
        gaps.push(Gap::new(&whole, outcomes(&whole), Lack::Rate, side, status));
    }
    gaps
}
