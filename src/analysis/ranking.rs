//! The order of the strategies, and on what one leads another.

use super::slo;
use super::statistics::{LEAST_GAP, Paired};
use crate::audit::AuditStatus;
use crate::model::SloStatus;
use crate::results::{Cell, Trial};

/// The figures that strategies are ranked by.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Measure {
    Throughput,
    Success,
    P99,
}

impl Measure {
    /// The trial's figure. It is never zero, so that it has a logarithm: none counts as half of
    /// one.
    pub fn of(self, trial: &Trial) -> Option<f64> {
        let outcomes = &trial.metrics.counts.outcomes;
        match self {
            Self::Throughput => Some(trial.throughput.max(0.5 / trial.measured_s.max(0.001))),
            Self::Success => {
                let each = trial
                    .metrics
                    .operations
                    .values()
                    .map(|operation| &operation.outcomes)
                    .chain([outcomes]);
                each.filter_map(|outcomes| {
                    Some(outcomes.success()?.max(0.5 / outcomes.offered as f64))
                })
                .reduce(f64::min)
            }
            Self::P99 => Some(trial.p99_us?.max(0.001)),
        }
    }

    /// How many times better `leader` is than `other`, over the rounds that both ran.
    pub fn lead(self, leader: &Cell, other: &Cell) -> Option<Paired> {
        let pair = |trial: &Trial| {
            let mine = self.of(trial)?;
            let theirs = self.of(other.samples().find(|other| other.round == trial.round)?)?;
            Some(if self == Self::P99 {
                (theirs, mine)
            } else {
                (mine, theirs)
            })
        };
        Paired::of(leader.samples().filter_map(pair))
    }
}

/// Whether the cell's estimates meet every SLO; none if it has no SLO.
pub fn meets_slo(cell: &Cell) -> Option<bool> {
    Some(cell.worst_slo()? != SloStatus::Missed)
}

/// The success of the kind of operation that fared worst.
pub fn worst_success(cell: &Cell) -> Option<f64> {
    let each = cell
        .each_operation()
        .filter_map(|scope| scope.pooled().outcomes.success());
    each.chain(cell.counts.outcomes.success()).reduce(f64::min)
}

/// Whether there is an SLO that no safe strategy meets.
pub fn all_miss_slo(cells: &[Cell]) -> bool {
    let is_safe = |cell: &&Cell| !cell.info.is_unsafe && cell.audit.status == AuditStatus::Valid;
    // A ceiling counts only where nothing else was run.
    let judged =
        |cell: &&Cell| is_safe(cell) && (!cell.info.ceiling || !cells.iter().any(is_eligible));
    cells.iter().any(|cell| cell.worst_slo().is_some())
        && !cells
            .iter()
            .filter(judged)
            .any(|cell| meets_slo(cell) == Some(true))
}

pub fn is_eligible(cell: &Cell) -> bool {
    !cell.info.is_unsafe && !cell.info.ceiling && cell.audit.status == AuditStatus::Valid
}

/// On what the leader is ahead of another.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Lead {
    Slo,
    By(Measure, Paired),
    Tie,
}

pub fn lead(leader: &Cell, other: &Cell) -> Lead {
    let by = |measure: Measure| {
        measure
            .lead(leader, other)
            .filter(Paired::is_lead)
            .map(|paired| Lead::By(measure, paired))
    };
    if leader.terms.rate.is_none() {
        return by(Measure::Throughput).unwrap_or(Lead::Tie);
    }
    // A miss that some trials do not share is no finding by itself.
    let always = |cell: &Cell, met| {
        cell.trials
            .iter()
            .all(|trial| slo::holds_in(cell, trial) == met)
    };
    let by_slo = || {
        (leader.worst_slo().is_some() && always(leader, true) && always(other, false))
            .then_some(Lead::Slo)
    };
    let by_p99 = || by(Measure::P99).filter(|_| !leader.p99_is_floor());
    by(Measure::Success)
        .or_else(by_p99)
        .or_else(by_slo)
        .unwrap_or(Lead::Tie)
}

/// The strategies that may be recommended, best first.
pub fn ranked<'a>(cells: &[&'a Cell]) -> Vec<&'a Cell> {
    let mut safe: Vec<_> = cells
        .iter()
        .copied()
        .filter(|cell| is_eligible(cell))
        .collect();
    let success = |cell: &Cell| worst_success(cell).unwrap_or(0.0);
    let best_success = |met| {
        safe.iter()
            .filter(|cell| meets_slo(cell) == met)
            .map(|cell| success(cell))
            .fold(0.0, f64::max)
    };
    let best = [None, Some(false), Some(true)].map(|met| (met, best_success(met)));
    let key = |cell: &Cell| {
        if cell.terms.rate.is_none() {
            return [-cell.throughput.estimate.unwrap_or(0.0), 0.0, 0.0, 0.0];
        }
        let met = meets_slo(cell);
        let is_level = best
            .iter()
            .any(|(group, best)| *group == met && success(cell) * (1.0 + LEAST_GAP) > *best);
        let p99 = cell
            .p99_us
            .estimate
            .filter(|_| !cell.p99_is_floor())
            .unwrap_or(f64::INFINITY);
        [
            f64::from(met == Some(false)),
            if is_level { -1.0 } else { -success(cell) },
            p99,
            -success(cell),
        ]
    };
    safe.sort_by(|a, b| {
        key(a)
            .partial_cmp(&key(b))
            .unwrap_or(std::cmp::Ordering::Equal)
    });
    safe
}
