//! Whether a cell measured anything, and how much of its work it left undone. Rejecting, dropping
//! and not answering are all quick, so speeds compare only between cells that did the same work.

use crate::results::{Cell, Scope};

/// A share of the operations that is too small to tell two strategies apart by.
const TOLERATED_SHARE: f64 = 0.01;
/// So is a difference of fewer standard errors than this.
const STANDARD_ERRORS: f64 = 3.0;

/// Some operations, and how many of them were not done.
#[derive(Clone, Copy)]
pub struct Undone<'a> {
    pub scope: Scope<'a>,
    /// Rejections that no lack of stock explains.
    pub refused: u64,
    pub unsuccessful: u64,
    offered: u64,
}

impl<'a> Undone<'a> {
    pub fn of(scope: Scope<'a>) -> Self {
        let outcomes = scope.pooled().outcomes;
        Self {
            scope,
            refused: outcomes.rejected.min(scope.cell.audit.refused),
            unsuccessful: outcomes.unsuccessful(),
            offered: outcomes.offered.max(1),
        }
    }

    /// Scripts that are offered the same arrivals should reject the same share of them. In a closed
    /// loop the faster one sells out sooner, and then rejects more.
    fn with_rejections(mut self) -> Self {
        let cell = self.scope.cell;
        if cell.info.traits().rejects_by_design && cell.terms.rate.is_some() {
            self.refused = self.scope.pooled().outcomes.rejected;
        }
        self
    }

    pub fn share(self) -> f64 {
        (self.refused + self.unsuccessful) as f64 / self.offered as f64
    }

    pub fn refused_share(self) -> f64 {
        self.refused as f64 / self.offered as f64
    }

    fn exceeds(self, other: Self) -> bool {
        let variance = |side: Self| side.share() * (1.0 - side.share()) / side.offered as f64;
        let by_chance = STANDARD_ERRORS * (variance(self) + variance(other)).sqrt();
        let smaller_side = other.share().min(1.0 - other.share());
        let tolerated = TOLERATED_SHARE.max(self.scope.cell.terms.margin() * smaller_side);
        self.share() - other.share() > tolerated.max(by_chance)
    }
}

fn each(cell: &Cell) -> impl Iterator<Item = Undone<'_>> {
    cell.each_scope()
        .filter(|scope| scope.pooled().outcomes.offered > 0)
        .map(Undone::of)
}

fn worst<'a>(all: impl Iterator<Item = Undone<'a>>) -> Option<Undone<'a>> {
    all.reduce(|worst, next| {
        if next.share() > worst.share() {
            next
        } else {
            worst
        }
    })
}

/// Where `cell` leaves clearly more undone than `other` does, at its worst.
fn shortfall<'a>(cell: &'a Cell, other: &Cell) -> Option<Undone<'a>> {
    let place = |undone: Undone<'_>| {
        (
            undone.scope.operation.map(str::to_owned),
            undone.scope.stage,
        )
    };
    let theirs: std::collections::HashMap<_, _> = each(other)
        .map(Undone::with_rejections)
        .map(|undone| (place(undone), undone))
        .collect();
    worst(each(cell).map(Undone::with_rejections).filter(|mine| {
        theirs
            .get(&place(*mine))
            .is_some_and(|theirs| mine.exceeds(*theirs))
    }))
}

/// Where `cell` does less than `other`. If each does less somewhere, the graver shortfall counts.
pub fn does_less<'a>(cell: &'a Cell, other: &Cell) -> Option<Undone<'a>> {
    shortfall(cell, other)
        .filter(|mine| shortfall(other, cell).is_none_or(|theirs| theirs.share() < mine.share()))
}

/// The operations of which it refuses most, though their keys have enough.
pub fn mostly_refused(cell: &Cell) -> Option<Undone<'_>> {
    let wholes = each(cell).filter(|undone| undone.scope.stage.is_none());
    worst(wholes.filter(|undone| undone.refused_share() > 0.5))
}

/// The share that a script or a service rejects, if it is most. Fewer may have good reasons.
pub fn mostly_rejected(cell: &Cell) -> Option<f64> {
    let share = crate::metrics::ratio(cell.counts.outcomes.rejected, cell.counts.outcomes.offered)?;
    (cell.info.traits().rejects_by_design && share > 0.5).then_some(share)
}

/// Without a commit, that takes stock that was sold in the warm-up, or a fault that struck.
pub fn measured_anything(cell: &Cell) -> bool {
    let outcomes = &cell.counts.outcomes;
    let mut intervals = cell.trials.iter().flat_map(|trial| &trial.metrics.timeline);
    outcomes.committed > 0
        || (outcomes.rejected > cell.audit.refused && cell.audit.acknowledged_writes > 0)
        || intervals.any(|interval| interval.struck > 0)
}

/// The strategies of which nothing is known: all, if none measured anything, and else those
/// whose every operation met an error.
pub fn unmeasured(cells: &[Cell]) -> Vec<&Cell> {
    let is_broken = |cell: &&Cell| {
        let outcomes = &cell.counts.outcomes;
        let mut own = cells.iter().filter(|other| other.strategy == cell.strategy);
        !cell.info.is_unsafe
            && outcomes.failed + outcomes.unknown > 0
            && !own.any(measured_anything)
    };
    let any_measured = cells.iter().any(measured_anything);
    cells
        .iter()
        .filter(|cell| !any_measured || is_broken(cell))
        .collect()
}

pub fn without_arrivals(cell: &Cell) -> Vec<&String> {
    let operations = cell.profile.operations.iter();
    let idle = operations.filter(|(_, operation)| operation.tally.outcomes.offered == 0);
    idle.map(|(name, _)| name).collect()
}
