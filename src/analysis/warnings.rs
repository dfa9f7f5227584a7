//! Reasons to doubt a cell's figures. The generator watches itself here.

use super::evidence::Undone;
use super::slo;
use super::statistics::TwoSamples;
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
    let RunResult {
        environment,
        workload,
        trace,
        ..
    } = result;
    let is_calm = workload.fault.is_empty();
    let is_steady =
        is_calm && cell.stages.is_empty() && !is_overloaded(cell) && sold_out(cell).is_none();
    // A sweep may vary how much is replayed.
    let trace = trace.as_ref().filter(|_| cell.settings.is_empty());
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
    script_errors(cell, workload)
        .chain(rest.into_iter().flatten())
        .collect()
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
    for trial in cell
        .trials
        .iter()
        .filter(|trial| trial.throughput > 0.0 && trial.metrics.timeline.len() >= 6)
    {
        let rates: Vec<_> = trial
            .metrics
            .timeline
            .iter()
            .map(|interval| interval.throughput() / trial.throughput)
            .collect();
        early.extend(&rates[..rates.len() / 3]);
        late.extend(&rates[rates.len() - rates.len() / 3..]);
    }
    let test = TwoSamples::of(Sample::of(early)?, Sample::of(late)?)?;
    (test.difference.abs() >= 0.15 && !(0.005..0.995).contains(&test.p_of_rise()))
        .then_some(Warning::Drifting(test.difference))
}

/// In a closed loop each client is always in an operation or thinking (Little's law).
fn starved(cell: &Cell) -> Option<Warning<'_>> {
    let all = &cell.profile.latency_us.all;
    let accounted = all.total() + all.count as f64 * cell.terms.think.micros();
    let share = accounted
        / (f64::from(cell.terms.clients)
            * cell
                .trials
                .iter()
                .map(|trial| trial.measured_s * 1e6)
                .sum::<f64>());
    (cell.terms.rate.is_none() && share < 0.8).then_some(Warning::Starved { accounted: share })
}

/// `[slo]` holds for all operations together, but not for one that has no SLO of its own.
fn hidden_miss(cell: &Cell) -> Option<Warning<'_>> {
    let target = cell
        .terms
        .slo
        .filter(|_| cell.slo != Some(SloStatus::Missed))?;
    let unjudged = cell.each_operation().filter(|scope| {
        scope
            .operation
            .is_some_and(|name| !cell.terms.operation_slos.contains_key(name))
    });
    let mut unjudged = unjudged.flat_map(|scope| [scope].into_iter().chain(scope.each_stage()));
    unjudged
        .find(|scope| slo::is_missed(target, scope.pooled()))
        .map(Warning::HiddenMiss)
}

fn idle_update(cell: &Cell) -> Option<Warning<'_>> {
    let mut updates = cell.trials.iter().flat_map(|trial| &trial.own_updates);
    let (statement, _) = updates.find(|(_, has_matched)| !**has_matched)?;
    Some(Warning::IdleUpdate(statement))
}

/// The largest share of any one operation that `count` gives, if it is 1% or more.
fn worst_share(cell: &Cell, count: fn(Undone<'_>) -> u64) -> Option<(Scope<'_>, f64)> {
    let share = |scope| {
        Some((
            scope,
            ratio(count(Undone::of(scope)), scope.pooled().outcomes.offered)?,
        ))
    };
    let scopes = [cell.all_operations()]
        .into_iter()
        .chain(cell.each_operation());
    let shares = scopes.filter_map(share).filter(|(_, share)| *share >= 0.01);
    shares.reduce(|worst, next| if next.1 > worst.1 { next } else { worst })
}

pub fn little_replayed(trace: &TraceRecord, workload: &Workload) -> Option<Warning<'static>> {
    let share = trace
        .replayed_share
        .filter(|share| *share < ENOUGH_REPLAYED)?;
    let trial_s = seconds(workload.load.trial_length());
    Some(Warning::LittleReplayed {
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
    let error = cell
        .profile
        .errors
        .iter()
        .find(|it| !it.code.is_empty() && it.line.is_none())?;
    (cell.counts.outcomes.committed > 0).then_some(Warning::UnlistedStatus(error))
}

fn script_errors<'a>(cell: &'a Cell, workload: &Workload) -> impl Iterator<Item = Warning<'a>> {
    let warning = |error: &'a ErrorCount| {
        let place = workload.place_in_script(&cell.strategy, &error.operation, error.line?);
        Some(Warning::ScriptError(error, place))
    };
    cell.profile
        .errors
        .iter()
        .filter_map(warning)
        .take(MOST_ERRORS_SHOWN)
}

/// A percentile needs about ten samples beyond it.
fn few_samples(cell: &Cell) -> Option<Warning<'_>> {
    let offered = cell.counts.outcomes.offered;
    // A job is judged by its ticks.
    ((1..1_000).contains(&offered) && cell.audit.ticks.is_none())
        .then_some(Warning::FewSamples(offered))
}

fn other_lease(cell: &Cell, workload: &Workload) -> Option<Warning<'static>> {
    let varied = cell
        .settings
        .iter()
        .find(|(field, _)| field.ends_with(".lease") && field.contains(&cell.strategy));
    let asked = varied
        .and_then(|(_, lease)| lease.clone().try_into().ok())
        .or(workload.strategy.get(&cell.strategy)?.lease)?;
    let granted = cell.granted_lease.filter(|granted| *granted != asked)?;
    Some(Warning::OtherLease { asked, granted })
}

fn losses(cell: &Cell) -> Option<Warning<'_>> {
    let cause = cell
        .trials
        .iter()
        .find_map(|trial| trial.first_loss.as_ref())?;
    Some(Warning::ConnectionsLost(cause))
}

fn shared_cores<'a>(cell: &'a Cell, environment: &Environment) -> Option<Warning<'a>> {
    let is_beside = |name: &&String| {
        environment
            .servers
            .iter()
            .any(|server| server.name == **name && server.on_this_machine)
    };
    let beside: Vec<_> = cell.info.connections.keys().filter(is_beside).collect();
    (!beside.is_empty()).then_some(Warning::SharedCores(beside))
}

#[cfg(test)]
mod tests {
    use crate::analysis::fixtures::{closed, result};
    use crate::metrics::Interval;
    use crate::results::Cell;

    fn codes(change: impl FnOnce(&mut Cell)) -> Vec<String> {
        let mut cell = closed("a", &[10_000.0; 2]);
        change(&mut cell);
        result(vec![cell])
            .cells
            .remove(0)
            .warnings
            .into_iter()
            .map(|warning| warning.code)
            .collect()
    }

    fn timeline(rates: [u64; 6]) -> impl FnOnce(&mut Cell) {
        let intervals = rates.map(|completed| Interval {
            length_s: 1.0,
            completed,
            ..Interval::default()
        });
        move |cell| {
            cell.trials
                .iter_mut()
                .for_each(|trial| trial.metrics.timeline = intervals.to_vec())
        }
    }

    #[test]
    fn each_warning_has_its_own_cause() {
        assert_eq!(codes(|_| {}), [""; 0]);
        assert_eq!(
            codes(|cell| cell
                .trials
                .iter_mut()
                .for_each(|trial| trial.cpu.busiest_thread = 0.95)),
            ["generator-saturated"]
        );
        assert_eq!(
            codes(|cell| cell.profile.schedule_lag_us.p99 = Some(5_000.0)),
            ["generator-lagging"]
        );
        assert_eq!(
            codes(|cell| cell.trials[1].cpu.others = Some(1.0)),
            ["other-processes"]
        );
        assert_eq!(codes(|cell| cell.terms.clients = 800), ["starved-clients"]);
        assert_eq!(
            codes(|cell| cell.counts.outcomes.rejected = 500),
            ["sold-out"]
        );
        assert_eq!(
            codes(|cell| cell.counts.outcomes.offered = 50),
            ["few-samples"]
        );
        assert_eq!(
            codes(timeline([7_000, 8_000, 10_000, 11_000, 12_000, 12_000])),
            ["drifting"]
        );
        assert_eq!(
            codes(timeline([6_000, 12_000, 10_000, 10_000, 14_000, 8_000])),
            [""; 0]
        );
    }
}
