//! What a study would create, send and cost in time. It connects to nothing.

use super::{ServerRequirement, Study};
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
            load.rate?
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
    let around = study.strategies().map(|strategy| {
        let loading = strategy.store.system().map_or(0.0, |_| {
            f64::from(strategy.workload.keys.count) * SECONDS_PER_KEY_ON_A_SERVER
        });
        f64::from(strategy.workload.load.trials) * (SECONDS_AROUND_A_TRIAL + loading)
    });
    let starting = servers
        .iter()
        .filter(|server| server.address.is_none())
        .count() as f64
        * SECONDS_TO_START_A_SERVER;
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
        cells: study.strategies().count(),
        trials: study
            .strategies()
            .map(|strategy| u64::from(strategy.workload.load.trials))
            .sum(),
        threads: study.threads(first.workload()) * study.options.part().of,
        processes: study.options.part().of,
        seconds_under_load: seconds(study.time_under_load()),
        estimated_seconds: seconds(study.time_under_load()) + around.sum::<f64>() + starting,
        creates: first.strategies[0]
            .store
            .creates(&study.sketch(&first.strategies[0])),
        strategies: strategies.collect(),
        servers,
    }
}
