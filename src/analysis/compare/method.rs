//! Which figures the first version of the method measured differently from the later one.

use serde::Serialize;

use super::Metric;
use super::subject::Subject;
use crate::results::{Cell, RunResult};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum MethodChange {
    /// A trace's rows are spread over the resolution of their times.
    SpreadTrace,
    /// The user's SQL runs with PostgreSQL's own planner settings.
    Planner,
    /// PostgreSQL waits for its own `deadlock_timeout`.
    DeadlockTimeout,
    /// A closed loop's load stays on until the measured operations have ended.
    ClosedLoop,
}

pub(super) fn has_spread_trace(result: &RunResult) -> bool {
    result
        .trace
        .as_ref()
        .is_some_and(|trace| trace.resolution_s.is_some())
}

fn of_cell(result: &RunResult, cell: &Cell, metric: Metric) -> Option<MethodChange> {
    let workload = &result.workload;
    let varied_store = cell
        .settings
        .get("store.kind")
        .and_then(|kind| kind.as_str());
    let is_postgres = varied_store.unwrap_or(&workload.store.kind) == "postgres";
    let has_external = workload.own_sql().next().is_some()
        || workload
            .strategy
            .values()
            .any(|strategy| strategy.name() == "http");
    let is_closed = cell.terms.rate.is_none() && workload.job_period().is_none();
    let is_of_tail = match metric {
        Metric::P99 | Metric::Success | Metric::Failures | Metric::RetriesPerCommit => true,
        // Each retry takes round trips.
        Metric::RoundTripsPerCommit => cell.counts.retries.total() > 0,
        Metric::Capacity | Metric::Throughput | Metric::Refusals => false,
    };
    [
        (has_spread_trace(result), MethodChange::SpreadTrace),
        (is_postgres && has_external, MethodChange::Planner),
        (
            is_postgres && cell.counts.retries.deadlock > 0,
            MethodChange::DeadlockTimeout,
        ),
        (is_closed && is_of_tail, MethodChange::ClosedLoop),
    ]
    .into_iter()
    .find_map(|(applies, change)| applies.then_some(change))
}

/// Why the two sides' figures of that metric cannot be held against each other, if they cannot.
pub(super) fn change(sides: [&Subject<'_>; 2], metric: Metric) -> Option<MethodChange> {
    if sides[0].result.method == sides[1].result.method {
        return None;
    }
    let of_side = |side: &Subject<'_>| {
        side.cells
            .iter()
            .find_map(|cell| of_cell(side.result, cell, metric))
    };
    sides.into_iter().find_map(of_side)
}
