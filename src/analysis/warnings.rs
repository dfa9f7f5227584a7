//! Reasons to doubt a cell's figures. The generator watches itself here.

use super::evidence::Undone;
use super::slo;
use super::statistics::TwoSamples;
use crate::metrics::ratio;
use crate::model::SloStatus;
use crate::results::figures::{counted, listed, number, percent, time};
use crate::results::{Cell, Environment, Sample, Scope, Warning};
use crate::workload::Workload;

pub fn of(cell: &Cell, environment: &Environment, workload: &Workload) -> Vec<Warning> {
    let debug =
        || "This is a debug build, which is many times slower. Build with --release.".to_owned();
    [
        ("debug-build", environment.debug_build.then(debug)),
        ("generator-saturated", saturated(cell)),
        ("generator-lagging", lagging(cell)),
        ("other-processes", crowded(cell, environment)),
        (
            "drifting",
            drifting(cell).filter(|_| {
                workload.fault.is_empty()
                    && cell.stages.is_empty()
                    && !is_overloaded(cell)
                    && sold_out(cell).is_none()
            }),
        ),
        (
            "starved-clients",
            starved(cell)
                .filter(|_| workload.job_period().is_none() && environment.shard.is_none()),
        ),
        ("operation-misses-slo", hidden_miss(cell)),
        ("sold-out", sold_out(cell)),
        ("refusals", refusing(cell)),
        ("unlisted-status", unlisted_status(cell)),
        ("update-matched-nothing", idle_update(cell)),
        ("lease-changed", other_lease(cell, workload)),
        ("few-samples", few_samples(cell)),
        (
            "connections-lost",
            losses(cell)
                .filter(|_| workload.fault.is_empty() && cell.counts.outcomes.committed > 0),
        ),
        ("shared-cores", shared_cores(cell, environment)),
    ]
    .into_iter()
    .filter_map(|(code, message)| {
        Some(Warning {
            code: code.into(),
            message: message?,
        })
    })
    .collect()
}

pub fn saturated(cell: &Cell) -> Option<String> {
    let busiest = cell
        .mean(|trial| Some(trial.cpu.busiest_thread))
        .filter(|share| *share >= 0.9)?;
    Some(format!(
        "A generator thread was {} busy, so the figures may show the generator's limit. Raise \
         --threads if there are cores to spare.",
        percent(busiest.min(1.0))
    ))
}

fn lagging(cell: &Cell) -> Option<String> {
    let lag = cell
        .profile
        .schedule_lag_us
        .p99
        .filter(|lag| *lag > 1_000.0 && *lag > 0.1 * cell.p99_us.estimate.unwrap_or(0.0))?;
    Some(format!(
        "The generator noticed 1% of the arrivals {} late or more, and the latencies include \
         that. Give it a core of its own.",
        time(lag)
    ))
}

fn crowded(cell: &Cell, environment: &Environment) -> Option<String> {
    // Work elsewhere does no harm while most cores are idle.
    let busy = cell.trials.iter().filter_map(|trial| {
        let cpu = &trial.cpu;
        let others = trial.cpu.others?;
        (others >= 0.35
            && others + cpu.generator + cpu.servers.values().sum::<f64>()
                >= 0.45 * f64::from(environment.cores))
        .then_some(others)
    });
    let others = busy.reduce(f64::max)?;
    Some(format!(
        "Other processes or virtual machines took up to {} of {} during a trial. Stop what else is running, or use a quieter machine.",
        number(others),
        counted(environment.cores.into(), "core")
    ))
}

/// Throughput drifts as a backlog grows, and no warm-up would cure that.
fn is_overloaded(cell: &Cell) -> bool {
    let outcomes = &cell.counts.outcomes;
    let falls_behind = cell.terms.rate.is_some()
        && (cell.counts.completed as f64) < 0.9 * outcomes.committed as f64;
    falls_behind || outcomes.unsuccessful() * 100 > outcomes.offered
}

/// Compares the first third of every trial with its last third.
fn drifting(cell: &Cell) -> Option<String> {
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
    let way = if test.difference > 0.0 {
        "rose"
    } else {
        "fell"
    };
    (test.difference.abs() >= 0.15 && !(0.005..0.995).contains(&test.p_of_rise())).then(|| {
        format!(
            "Throughput {way} by {} of its mean from the first third of a trial to the last. \
             Lengthen load.warmup.",
            percent(test.difference.abs())
        )
    })
}

/// In a closed loop each client is always in an operation or thinking (Little's law).
fn starved(cell: &Cell) -> Option<String> {
    let all = &cell.profile.latency_us.all;
    let accounted = all.total() + all.count as f64 * cell.terms.think.micros();
    let share = accounted
        / (f64::from(cell.terms.clients)
            * cell
                .trials
                .iter()
                .map(|trial| trial.measured_s * 1e6)
                .sum::<f64>());
    (cell.terms.rate.is_none() && share < 0.8).then(|| {
        format!(
            "The latencies cover only {} of the clients' time, as some waited from before the \
             window far into it. Lengthen load.duration, or set load.rate.",
            percent(share)
        )
    })
}

/// `[slo]` holds for all operations together, but not for one that has no SLO of its own.
fn hidden_miss(cell: &Cell) -> Option<String> {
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
    let scope = unjudged.find(|scope| slo::is_missed(target, scope.pooled()))?;
    let name = scope.operation?;
    let figures = scope.pooled();
    let during = scope
        .stage
        .map(|place| format!(" in stage {}", cell.stages[place].name))
        .unwrap_or_default();
    Some(format!(
        "`{name}` alone misses [slo]{during}, with a p99 of {} and {} success; the other operations hide \
         that. To have it judged, give [operation.{name}] an slo of its own.",
        time(figures.latency_us.p99),
        percent(figures.outcomes.success())
    ))
}

fn idle_update(cell: &Cell) -> Option<String> {
    let mut updates = cell.trials.iter().flat_map(|trial| &trial.own_updates);
    let (statement, _) = updates.find(|(_, has_matched)| !**has_matched)?;
    Some(format!(
        "Your statement matched no row in a whole trial, so it changed and locked nothing: {statement}. Fill its table in store.setup; keys are numbered from 0."
    ))
}

/// The largest share of any one operation that `count` gives, if it is 1% or more.
fn worst_share(cell: &Cell, count: fn(Undone<'_>) -> u64) -> Option<(String, f64)> {
    let share = |scope: Scope<'_>| {
        let share = ratio(count(Undone::of(scope)), scope.pooled().outcomes.offered)?;
        Some((
            scope
                .operation
                .map_or("the operations".into(), |name| format!("`{name}`")),
            share,
        ))
    };
    let scopes = [cell.all_operations()]
        .into_iter()
        .chain(cell.each_operation());
    let shares = scopes.filter_map(share).filter(|(_, share)| *share >= 0.01);
    shares.reduce(|worst, next| if next.1 > worst.1 { next } else { worst })
}

pub fn sold_out(cell: &Cell) -> Option<String> {
    let (whose, rejected) = worst_share(cell, |undone| {
        undone.scope.pooled().outcomes.rejected - undone.refused
    })?;
    Some(format!(
        "The stock ran out, and {} of {whose} were rejected. A rejection is no commit, so the \
         throughput shows the stock as well as the lock.",
        percent(rejected)
    ))
}

pub fn refusing(cell: &Cell) -> Option<String> {
    let (whose, refused) = worst_share(cell, |undone| undone.refused)?;
    Some(format!(
        "It rejected {} of {whose}, although their keys had enough. A rejection is quick, so its \
         latencies are not those of the work.",
        percent(refused)
    ))
}

fn unlisted_status(cell: &Cell) -> Option<String> {
    let error = cell
        .profile
        .errors
        .iter()
        .find(|error| !error.code.is_empty())?;
    (cell.counts.outcomes.committed > 0).then(|| format!(
        "The service answered {} to {} of `{}`, which leaves their outcome unknown. If you know what it means, list it in `status`.",
        error.code,
        counted(error.count, "request"),
        error.operation
    ))
}

/// A percentile needs about ten samples beyond it.
fn few_samples(cell: &Cell) -> Option<String> {
    let offered = cell.counts.outcomes.offered;
    // A job is judged by its ticks.
    ((1..1_000).contains(&offered) && cell.audit.ticks.is_none()).then(|| {
        format!(
            "Its p99 rests on only {}. Raise load.duration or load.trials.",
            counted(offered, "operation")
        )
    })
}

fn other_lease(cell: &Cell, workload: &Workload) -> Option<String> {
    let varied = cell
        .settings
        .iter()
        .find(|(field, _)| field.ends_with(".lease") && field.contains(&cell.strategy));
    let asked = varied
        .and_then(|(_, lease)| lease.clone().try_into().ok())
        .or(workload.strategy.get(&cell.strategy)?.lease)?;
    let granted = cell.granted_lease.filter(|granted| *granted != asked)?;
    Some(format!(
        "The server granted a lease of {granted}, not the {asked} that was asked."
    ))
}

fn losses(cell: &Cell) -> Option<String> {
    let cause = cell
        .trials
        .iter()
        .find_map(|trial| trial.first_loss.as_ref())?;
    Some(format!(
        "Connections were lost ({cause}), so the figures include an outage."
    ))
}

fn shared_cores(cell: &Cell, environment: &Environment) -> Option<String> {
    let is_beside = |name: &&String| {
        environment
            .servers
            .iter()
            .any(|server| server.name == **name && server.on_this_machine)
    };
    let beside: Vec<_> = cell.info.connections.keys().filter(is_beside).collect();
    (!beside.is_empty()).then(|| {
        format!(
            "The generator shares this machine's cores with {}. For absolute figures, run the \
             servers on another machine.",
            listed(&beside)
        )
    })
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
