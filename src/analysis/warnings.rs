//! Reasons to doubt a cell's figures. The generator watches itself here.

use super::evidence::Undone;
use super::slo;
use super::statistics::TwoSamples;
use super::summary::window_s;
use crate::metrics::{ErrorCount, ratio};
use crate::model::{SloStatus, seconds};
use crate::results::{Cell, Environment, RunResult, Sample, Scope};
use crate::workload::{Span, TraceRecord, Workload};

const MOST_ERRORS_SHOWN: usize = 3;
/// A script may reject some of its operations by design.
const USUAL_REJECTIONS: f64 = 0.2;
/// With less of a trace, its start stands for all of it.
const ENOUGH_REPLAYED: f64 = 0.25;

pub enum Warning<'a> {
    DebugBuild,
    Saturated {
        busy: f64,
    },
    Lagging {
        p99_us: f64,
    },
    Crowded {
        taken: f64,
        cores: u32,
    },
    /// The change from the first third of a trial to the last, over the mean.
    Drifting(f64),
    Starved {
        accounted: f64,
    },
    HiddenMiss(Scope<'a>),
    SoldOut(Scope<'a>, f64),
    Refusing(Scope<'a>, f64),
    UnlistedStatus(&'a ErrorCount),
    /// With its place, like "book.sql:4".
    ScriptError(&'a ErrorCount, String),
    IdleUpdate(&'a str),
    OtherLease {
        asked: Span,
        granted: Span,
    },
    FewSamples(u64),
    ConnectionsLost(&'a str),
    SharedCores(Vec<&'a String>),
    LittleReplayed {
        share: f64,
        operations: u64,
        speed_for_all: Option<f64>,
    },
}

pub fn of<'a>(cell: &'a Cell, result: &RunResult) -> Vec<Warning<'a>> {
    let (environment, workload) = (&result.environment, &result.workload);
    let is_calm = workload.fault.is_empty();
    let is_steady =
        is_calm && cell.stages.is_empty() && !is_overloaded(cell) && sold_out(cell).is_none();
    // A sweep may vary how much is replayed.
    let trace = result.trace.as_ref().filter(|_| cell.settings.is_empty());
    // The gravest come first, as the terminal shows only a few.
    let rest = [
        idle_update(cell),
        sold_out(cell),
        refusing(cell),
        unlisted_status(cell),
        hidden_miss(cell),
        losses(cell).filter(|_| is_calm && cell.counts.outcomes.committed > 0),
        trace.and_then(|trace| little_replayed(trace, workload)),
        other_lease(cell, workload),
        environment.debug_build.then_some(Warning::DebugBuild),
        saturated(cell),
        lagging(cell),
        crowded(cell, environment),
        starved(cell).filter(|_| workload.job_period().is_none() && environment.shard.is_none()),
        drifting(cell).filter(|_| is_steady),
        few_samples(cell),
        shared_cores(cell, environment),
    ];
    Vec::from_iter(script_errors(cell, workload).chain(rest.into_iter().flatten()))
}

pub fn saturated(cell: &Cell) -> Option<Warning<'_>> {
    let busy = cell.mean(|trial| Some(trial.cpu.busiest_thread))?.min(1.0);
    (busy >= 0.9).then_some(Warning::Saturated { busy })
}

fn lagging(cell: &Cell) -> Option<Warning<'_>> {
    let p99_us = cell.profile.schedule_lag_us.p99?;
    let tolerated = f64::max(1_000.0, 0.1 * cell.p99_us.estimate.unwrap_or(0.0));
    (p99_us > tolerated).then_some(Warning::Lagging { p99_us })
}

pub fn crowded(cell: &Cell, environment: &Environment) -> Option<Warning<'static>> {
    let cores = environment.cores;
    // Work elsewhere does no harm while most cores are idle.
    let busy = cell.trials.iter().filter_map(|trial| {
        let cpu = &trial.cpu;
        let others = cpu.others?;
        let all = others + cpu.generator + cpu.servers.values().sum::<f64>();
        (others >= 0.35 && all >= 0.45 * f64::from(cores)).then_some(others)
    });
    let taken = busy.reduce(f64::max)?;
    Some(Warning::Crowded { taken, cores })
}

/// Throughput drifts as a backlog grows, and no warm-up would cure that.
fn is_overloaded(cell: &Cell) -> bool {
    let outcomes = &cell.counts.outcomes;
    let falls_behind = cell.terms.rate.is_some()
        && (cell.counts.completed as f64) < 0.9 * outcomes.committed as f64;
    falls_behind || outcomes.unsuccessful() * 100 > outcomes.offered
}

/// Compares the first third of every trial with its last third.
fn drifting(cell: &Cell) -> Option<Warning<'_>> {
    let mut early = Vec::new();
    let mut late = Vec::new();
    for trial in &cell.trials {
        let (timeline, mean) = (&trial.metrics.timeline, trial.throughput);
        if mean > 0.0 && timeline.len() >= 6 {
            let rates = timeline.iter().map(|interval| interval.throughput() / mean);
            let third = timeline.len() / 3;
            early.extend(rates.clone().take(third));
            late.extend(rates.skip(timeline.len() - third));
        }
    }
    let test = TwoSamples::of(Sample::of(early)?, Sample::of(late)?)?;
    (test.difference.abs() >= 0.15 && !(0.005..0.995).contains(&test.p_of_rise()))
        .then_some(Warning::Drifting(test.difference))
}

/// In a closed loop each client is always in an operation or thinking (Little's law).
fn starved(cell: &Cell) -> Option<Warning<'_>> {
    let all = &cell.profile.latency_us.all;
    let accounted_us = all.total() + all.count as f64 * cell.terms.think.micros();
    let accounted = accounted_us / (f64::from(cell.terms.clients) * window_s(cell) * 1e6);
    (cell.terms.rate.is_none() && accounted < 0.8).then_some(Warning::Starved { accounted })
}

/// `[slo]` holds for all operations together, but not for one that has no SLO of its own.
fn hidden_miss(cell: &Cell) -> Option<Warning<'_>> {
    let target = cell.terms.slo?;
    let is_unjudged = |name: &str| !cell.terms.operation_slos.contains_key(name);
    let scopes = cell.each_scope();
    let mut unjudged = scopes.filter(|scope| scope.operation.is_some_and(is_unjudged));
    let missed = unjudged.find(|scope| slo::is_missed(target, scope.pooled()))?;
    (cell.slo != Some(SloStatus::Missed)).then_some(Warning::HiddenMiss(missed))
}

fn idle_update(cell: &Cell) -> Option<Warning<'_>> {
    let mut updates = cell.trials.iter().flat_map(|trial| &trial.own_updates);
    let (statement, _) = updates.find(|(_, has_matched)| !**has_matched)?;
    Some(Warning::IdleUpdate(statement))
}

/// The largest share of any one operation that `count` gives, if it is 1% or more.
fn worst_share(cell: &Cell, count: fn(Undone<'_>) -> u64) -> Option<(Scope<'_>, f64)> {
    let wholes = cell.each_scope().filter(|scope| scope.stage.is_none());
    let shares = wholes.filter_map(|scope| {
        let share = ratio(count(Undone::of(scope)), scope.pooled().outcomes.offered)?;
        (share >= 0.01).then_some((scope, share))
    });
    shares.reduce(|worst, next| if next.1 > worst.1 { next } else { worst })
}

pub fn little_replayed(trace: &TraceRecord, workload: &Workload) -> Option<Warning<'static>> {
    let share = trace.replayed_share?;
    let trial_s = seconds(workload.load.trial_length());
    (share < ENOUGH_REPLAYED).then(|| Warning::LittleReplayed {
        share,
        operations: (share * trace.operations as f64).round() as u64,
        speed_for_all: trace.span_s.map(|span_s| (span_s / trial_s).floor() + 1.0),
    })
}

pub fn sold_out(cell: &Cell) -> Option<Warning<'_>> {
    let (scope, share) = worst_share(cell, |undone| {
        undone.scope.pooled().outcomes.rejected - undone.refused
    })?;
    (!cell.info.traits().rejects_by_design || share > USUAL_REJECTIONS)
        .then_some(Warning::SoldOut(scope, share))
}

pub fn refusing(cell: &Cell) -> Option<Warning<'_>> {
    let (scope, share) = worst_share(cell, |undone| undone.refused)?;
    Some(Warning::Refusing(scope, share))
}

fn unlisted_status(cell: &Cell) -> Option<Warning<'_>> {
    let mut errors = cell.profile.errors.iter();
    let error = errors.find(|error| !error.code.is_empty() && error.line.is_none())?;
    (cell.counts.outcomes.committed > 0).then_some(Warning::UnlistedStatus(error))
}

fn script_errors<'a>(cell: &'a Cell, workload: &Workload) -> impl Iterator<Item = Warning<'a>> {
    let warnings = cell.profile.errors.iter().filter_map(|error| {
        let place = workload.place_in_script(&cell.strategy, &error.operation, error.line?);
        Some(Warning::ScriptError(error, place))
    });
    warnings.take(MOST_ERRORS_SHOWN)
}

/// A percentile needs about ten samples beyond it.
fn few_samples(cell: &Cell) -> Option<Warning<'_>> {
    let offered = cell.counts.outcomes.offered;
    // A job is judged by its ticks.
    ((1..1_000).contains(&offered) && cell.audit.ticks.is_none())
        .then_some(Warning::FewSamples(offered))
}

fn other_lease(cell: &Cell, workload: &Workload) -> Option<Warning<'static>> {
    let is_lease = |field: &str| field.ends_with(".lease") && field.contains(&cell.strategy);
    let varied = cell.settings.iter().find(|(field, _)| is_lease(field));
    let varied = varied.and_then(|(_, lease)| lease.clone().try_into().ok());
    let asked = varied.or(workload.strategy.get(&cell.strategy)?.lease)?;
    let granted = cell.granted_lease.filter(|granted| *granted != asked)?;
    Some(Warning::OtherLease { asked, granted })
}

fn losses(cell: &Cell) -> Option<Warning<'_>> {
    let mut causes = cell.trials.iter().flat_map(|trial| &trial.first_loss);
    Some(Warning::ConnectionsLost(causes.next()?))
}

fn shared_cores<'a>(cell: &'a Cell, environment: &Environment) -> Option<Warning<'a>> {
    let is_beside = |name: &&String| {
        let mut servers = environment.servers.iter();
        servers.any(|server| server.name == **name && server.on_this_machine)
    };
    let beside: Vec<_> = cell.info.connections.keys().filter(is_beside).collect();
    (!beside.is_empty()).then_some(Warning::SharedCores(beside))
}

#[cfg(test)]
mod tests {
    use crate::analysis::fixtures::{closed, result};
    use crate::metrics::Interval;
    use crate::model::Joined;
    use crate::results::Cell;

    #[track_caller]
    fn warns(codes: &str, change: impl FnOnce(&mut Cell)) {
        let mut cell = closed("a", &[10_000.0; 2]);
        change(&mut cell);
        let found = result(vec![cell]).cells.remove(0).warnings;
        assert_eq!(found.iter().map(|warning| &warning.code).joined(" "), codes);
    }

    fn timeline(thousands: [u64; 6]) -> impl FnOnce(&mut Cell) {
        let intervals = thousands.map(|thousands| Interval {
            length_s: 1.0,
            completed: thousands * 1_000,
            ..Interval::default()
        });
        move |cell| {
            for trial in &mut cell.trials {
                trial.metrics.timeline = intervals.to_vec();
            }
        }
    }

    #[test]
    fn each_warning_has_its_own_cause() {
        warns("", |_| {});
        warns("generator-saturated", |cell| {
            for trial in &mut cell.trials {
                trial.cpu.busiest_thread = 0.95;
            }
        });
        warns("generator-lagging", |cell| {
            cell.profile.schedule_lag_us.p99 = Some(5_000.0)
        });
        warns("other-processes", |cell| {
            cell.trials[1].cpu.others = Some(1.0)
        });
        warns("starved-clients", |cell| cell.terms.clients = 800);
        warns("sold-out", |cell| cell.counts.outcomes.rejected = 500);
        warns("few-samples", |cell| cell.counts.outcomes.offered = 50);
        warns("drifting", timeline([7, 8, 10, 11, 12, 12]));
        warns("", timeline([6, 12, 10, 10, 14, 8]));
    }
}
