//! What a study would create, send and cost in time. It connects to nothing.

use super::{Point, ServerRequirement, Study};
use crate::model::seconds;
use crate::results::{History, Plan, PlannedServer, PlannedStrategy};
use crate::strategy::StrategyConfig;

/// Rough costs outside the load, as seen on a small machine.
const SECONDS_TO_START_A_SERVER: f64 = 2.0;
const SECONDS_AROUND_A_TRIAL: f64 = 0.3;
const SECONDS_PER_KEY_ON_A_SERVER: f64 = 6e-6;

fn history(study: &Study, strategy: &StrategyConfig) -> Option<History> {
    let bytes_per_lock = Some(strategy.lock?.history_bytes()).filter(|bytes| *bytes > 0)?;
    let locks = |each: &StrategyConfig| {
        let workload = &each.workload;
        let load = &each.workload.load;
        Some(
            workload.rate()?
                * seconds(load.warmup.0 + load.duration.0)
                * f64::from(load.trials)
                * f64::from(workload.widest()),
        )
    };
    let locks: Option<f64> = study
        .strategies()
        .filter(|each| each.label == strategy.label)
        .map(locks)
        .sum();
    let most_bytes = locks.map(|locks| locks * bytes_per_lock as f64);
    Some(History {
        server: strategy.lock_server()?.name,
        bytes_per_lock,
        most_bytes,
    })
}

#[derive(Default)]
struct Cost {
    trials: u64,
    under_load_s: f64,
    in_all_s: f64,
}

/// What the study takes, if each point has that many `trials`.
fn cost(study: &Study, trials: fn(&Point) -> u64) -> Cost {
    let mut cost = Cost::default();
    for point in &study.points {
        let workload = point.workload();
        let keys_on_a_server = point.strategies[0]
            .store
            .system()
            .map_or(0, |_| workload.key_count());
        let around_s =
            SECONDS_AROUND_A_TRIAL + f64::from(keys_on_a_server) * SECONDS_PER_KEY_ON_A_SERVER;
        let under_load_s = seconds(workload.load.trial_length().saturating_mul(trials(point)));
        cost.trials += trials(point);
        cost.under_load_s += under_load_s;
        cost.in_all_s += under_load_s + around_s * trials(point) as f64;
    }
    cost
}

/// A sweep's statements are those of its first point.
pub fn plan(study: &Study) -> Plan {
    let server = |need: ServerRequirement| {
        let given = study.options.given.get(&need.role.name);
        let program = || {
            need.role.system.program().map_or_else(
                |missing| missing.to_string(),
                |path| path.display().to_string(),
            )
        };
        let nodes = given.map_or(need.role.nodes, |address| address.0.len() as u32);
        PlannedServer {
            address: given.map(ToString::to_string),
            program: given.is_none().then(program),
            nodes,
            connections: need.connections,
            name: need.role.name,
        }
    };
    let servers: Vec<_> = study.requirements().into_iter().map(server).collect();
    let starting = servers
        .iter()
        .filter(|server| server.address.is_none())
        .count() as f64
        * SECONDS_TO_START_A_SERVER;
    let least = cost(study, Point::least_trials);
    let most = cost(study, Point::most_trials);
    let first = &study.points[0];
    let strategies = first.strategies.iter().map(|strategy| {
        let setup = study.sketch(strategy);
        PlannedStrategy {
            strategy: strategy.label.clone(),
            connections: strategy.all_connections(&setup),
            statements: strategy.statements(&setup),
            history: history(study, strategy),
        }
    });
    Plan {
        workload: (**first.workload()).clone(),
        trace: first.workload().trace_record(),
        cells: study.strategies().count(),
        trials: least.trials,
        threads: study.threads(first.workload()) * study.options.part().of,
        processes: study.options.part().of,
        seconds_under_load: least.under_load_s,
        estimated_seconds: least.in_all_s + starting,
        most_trials: most.trials,
        most_seconds_under_load: most.under_load_s,
        most_estimated_seconds: most.in_all_s + starting,
        creates: first.strategies[0]
            .store
            .creates(&study.sketch(&first.strategies[0])),
        strategies: strategies.collect(),
        servers,
    }
}
