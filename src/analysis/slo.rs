//! Whether figures meet an SLO.

use super::evidence::Undone;
use crate::model::SloStatus;
use crate::results::{Cell, Figures, Scope};
use crate::workload::Slo;

/// A target leaves room to spare if it is this many times the p99.
const ROOM: f64 = 1.5;

/// With over 1% unanswered the true p99 is unbounded, even if the deadline is below the target.
fn least_success(slo: Slo) -> f64 {
    let for_p99 = if slo.p99.is_some() { 0.99 } else { 0.0 };
    slo.success.0.max(for_p99)
}

/// No operations miss nothing.
pub fn is_missed(slo: Slo, figures: Figures<'_>) -> bool {
    let (p99, success) = (figures.latency_us.p99, figures.outcomes.success());
    slo.p99.is_some_and(|target| p99 > Some(target.micros()))
        || success.is_some_and(|success| success < least_success(slo))
}

fn status(slo: Slo, scope: Scope<'_>) -> SloStatus {
    if is_missed(slo, scope.pooled()) {
        return SloStatus::Missed;
    }
    // Rejections are quick, so they cannot show that the work is done in time.
    let outcomes = scope.pooled().outcomes;
    if outcomes.committed + outcomes.skipped == 0
        || Undone::of(scope).share() > 1.0 - least_success(slo)
    {
        return SloStatus::Unproven;
    }
    let is_within = |target_us| scope.p99_us().high.is_some_and(|high| high <= target_us);
    let is_in_time = slo.p99.is_none_or(|target| is_within(target.micros()));
    if is_in_time && scope.success().low >= Some(least_success(slo)) {
        SloStatus::Met
    } else {
        SloStatus::Unproven
    }
}

/// Each SLO that the cell has, over the whole window and then in each stage.
pub fn targets(cell: &Cell) -> impl Iterator<Item = (Slo, Scope<'_>)> {
    let in_stages =
        declared(cell).flat_map(|(slo, scope)| scope.each_stage().map(move |scope| (slo, scope)));
    declared(cell).chain(in_stages)
}

/// The operations that miss their SLO by the most: by success, and then by p99.
pub fn worst_miss(cell: &Cell) -> Option<Scope<'_>> {
    let missed = targets(cell).filter(|(slo, scope)| is_missed(*slo, scope.pooled()));
    let gravity = |scope: Scope<'_>| {
        let success = scope.pooled().outcomes.success().unwrap_or(1.0);
        (-success, scope.pooled().latency_us.p99)
    };
    let scopes = missed.map(|(_, scope)| scope);
    scopes.reduce(|a, b| if gravity(b) >= gravity(a) { b } else { a })
}

/// Each SLO that the cell has, with the operations that it covers.
pub fn declared(cell: &Cell) -> impl Iterator<Item = (Slo, Scope<'_>)> {
    let shared = cell.terms.slo.map(|slo| (slo, cell.all_operations()));
    let own = cell
        .each_operation()
        .filter_map(|scope| Some((*cell.terms.operation_slos.get(scope.operation?)?, scope)));
    shared.into_iter().chain(own)
}

/// The operations that have an SLO and no commit to hold against it.
pub fn untested(cell: &Cell) -> Vec<&str> {
    let idle = declared(cell).filter_map(|(_, scope)| {
        let outcomes = scope.pooled().outcomes;
        (outcomes.committed + outcomes.unsuccessful() == 0).then_some(scope.operation?)
    });
    idle.collect()
}

pub fn applies_to(cell: &Cell) -> bool {
    targets(cell).next().is_some()
}

/// Fills in the status of the cell, and of each of its operations and stages.
pub fn judge(cell: &mut Cell) {
    let statuses = Vec::from_iter(targets(cell).map(|(slo, scope)| {
        let operation = scope.operation.map(str::to_owned);
        (operation, scope.stage, Some(status(slo, scope)))
    }));
    cell.stages.iter_mut().for_each(|stage| stage.slo = None);
    for (operation, stage, status) in statuses {
        let whole = match operation {
            Some(name) => &mut cell.profile.operations[&name].slo,
            None => &mut cell.slo,
        };
        *whole = stage.map_or(status, |_| status.max(*whole));
        if let Some(stage) = stage.map(|place| &mut cell.stages[place]) {
            stage.slo = stage.slo.max(status);
        }
    }
}

/// Whether every SLO is shown to be met, and no p99 is near its target.
pub fn has_room(cell: &Cell) -> bool {
    let has_room = |(slo, scope): (Slo, Scope<'_>)| {
        let p99s = slo.p99.zip(scope.pooled().latency_us.p99);
        p99s.is_none_or(|(target, p99)| ROOM * p99 <= target.micros())
            && status(slo, scope) == SloStatus::Met
    };
    applies_to(cell) && targets(cell).all(has_room)
}

/// Whether the estimates over all trials meet every SLO.
pub fn holds(cell: &Cell) -> bool {
    !targets(cell).any(|(slo, scope)| is_missed(slo, scope.pooled()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::{Kind, mixed, result};
    use crate::model::SloStatus::{Met, Missed, Unproven};
    use crate::workload::Span;

    fn target(millis: u64) -> Slo {
        Slo {
            p99: Some(Span::millis(millis)),
            ..Slo::default()
        }
    }

    /// A trial for each pair of how many of its 500 operations were slow, and how slow.
    fn status_of(millis: u64, trials: &[(u64, f64)]) -> (Option<SloStatus>, f64) {
        let trials = trials
            .iter()
            .map(|&(slow, millis)| vec![Kind::new("a", 500 - slow, 1.0).with(slow, millis)]);
        let mut cell = mixed("a", trials);
        cell.terms.slo = Some(target(millis));
        let cell = result(vec![cell]).cells.remove(0);
        assert_eq!(cell.p99_us.estimate, cell.profile.latency_us.all.p99);
        (cell.slo, (cell.p99_us.estimate.unwrap() / 1e3).round())
    }

    #[test]
    fn one_frozen_trial_in_five_is_not_averaged_away() {
        let trials = [(0, 0.0), (0, 0.0), (200, 360.0), (0, 0.0), (0, 0.0)];
        assert_eq!(status_of(200, &trials), (Some(Missed), 360.0));
    }

    #[test]
    fn it_is_met_only_if_the_interval_meets_it_too() {
        let status = |trials: &[_]| status_of(50, trials).0.unwrap();
        assert_eq!(status(&[(9, 40.0), (9, 41.0), (9, 42.0)]), Met);
        assert_eq!(status(&[(9, 20.0), (9, 35.0), (9, 49.0)]), Unproven);
        assert_eq!(status(&[(9, 2.0)]), Unproven);
    }

    #[test]
    fn many_reads_do_not_hide_slow_orders() {
        let trial = vec![
            Kind::new("browse", 1000, 1.0),
            Kind::new("order", 95, 20.0).with(5, 457.0),
        ];
        let mut cell = mixed("a", vec![trial; 3]);
        cell.terms.slo = Some(target(250));
        let warned = result(vec![cell.clone()]).cells.remove(0);
        assert_eq!(warned.worst_slo(), Some(Met));
        let mut codes = warned.warnings.iter().map(|warning| &warning.code);
        assert!(codes.any(|code| code == "operation-misses-slo"));

        let own_slos = &mut cell.terms.operation_slos;
        own_slos.insert("order".into(), target(250));
        let judged = result(vec![cell]).cells.remove(0);
        assert_eq!(judged.slo, Some(Met));
        assert_eq!(judged.profile.operations["browse"].slo, None);
        assert_eq!(judged.profile.operations["order"].slo, Some(Missed));
        assert!(crate::analysis::ranking::all_miss_slo(&[judged]));
    }
}
