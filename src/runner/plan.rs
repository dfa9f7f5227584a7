//! What a study would create, send and cost in time. It connects to nothing.

use indexmap::IndexMap;
use serde::Serialize;

use super::Study;
use crate::model::seconds;
use crate::strategy::Contender;
use crate::workload::Workload;

/// Rough costs outside the load, as seen on a small machine.
const SECONDS_TO_START_A_SERVER: f64 = 2.0;
const SECONDS_AROUND_A_TRIAL: f64 = 0.3;
const SECONDS_PER_KEY_ON_A_SERVER: f64 = 6e-6;

#[derive(Serialize)]
pub struct Plan {
    pub workload: Workload,
    pub cells: usize,
    pub trials: u64,
    /// Of all processes together.
    pub threads: u32,
    pub processes: u32,
    pub seconds_under_load: f64,
    pub estimated_seconds: f64,
    pub servers: Vec<PlannedServer>,
    /// What each trial makes in the store, and removes again.
    pub creates: Vec<String>,
    pub strategies: Vec<PlannedStrategy>,
}

#[derive(Serialize)]
pub struct PlannedServer {
    pub name: String,
    /// None for a throw-away server.
    pub address: Option<String>,
    /// The program that a throw-away server is started from, or why there is none.
    pub program: Option<String>,
    pub nodes: u32,
    /// The most that any trial's clients open to each node.
    pub connections: u32,
}

#[derive(Serialize)]
pub struct PlannedStrategy {
    pub strategy: String,
    pub connections: IndexMap<String, u32>,
    pub statements: Vec<String>,
    /// What stays on its lock's server after the run, if anything.
    pub history: Option<History>,
}

/// Versions of keys that a server keeps until its owner compacts them.
#[derive(Serialize)]
pub struct History {
    pub server: String,
    pub bytes_per_lock: u64,
    /// For the whole run; none in a closed loop, whose rate is not known beforehand.
    pub most_bytes: Option<f64>,
}

impl Study {
    fn history(&self, contender: &Contender) -> Option<History> {
        let bytes_per_lock = Some(contender.lock?.history_bytes()).filter(|bytes| *bytes > 0)?;
        let locks = |each: &Contender| {
            let (workload, load) = (&each.workload, &each.workload.load);
            Some(
                load.rate?
                    * seconds(load.warmup.0 + load.duration.0)
                    * f64::from(load.trials)
                    * f64::from(workload.widest()),
            )
        };
        let locks: Option<f64> = self.contenders().filter(|each| each.label == contender.label).map(locks).sum();
        let most_bytes = locks.map(|locks| locks * bytes_per_lock as f64);
        Some(History { server: contender.lock_server()?.name, bytes_per_lock, most_bytes })
    }

    /// A sweep's statements are those of its first point.
    pub fn plan(&self) -> Plan {
        let server = |need: super::study::Need| {
            let given = self.options.given.get(&need.role.name);
            let program = || {
                need.role.system.program().map_or_else(|missing| missing.to_string(), |path| path.display().to_string())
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
        let servers: Vec<_> = self.needs().into_iter().map(server).collect();
        let around = self.contenders().map(|contender| {
            let loading = contender
                .store
                .system()
                .map_or(0.0, |_| f64::from(contender.workload.keys.count) * SECONDS_PER_KEY_ON_A_SERVER);
            f64::from(contender.workload.load.trials) * (SECONDS_AROUND_A_TRIAL + loading)
        });
        let starting =
            servers.iter().filter(|server| server.address.is_none()).count() as f64 * SECONDS_TO_START_A_SERVER;
        let first = &self.points[0];
        let strategies = first.contenders.iter().map(|contender| {
            let setup = self.sketch(contender);
            PlannedStrategy {
                strategy: contender.label.clone(),
                connections: contender.all_connections(&setup),
                statements: contender.statements(&setup),
                history: self.history(contender),
            }
        });
        Plan {
            workload: (**first.workload()).clone(),
            cells: self.contenders().count(),
            trials: self.contenders().map(|contender| u64::from(contender.workload.load.trials)).sum(),
            threads: self.threads(first.workload()) * self.options.part().of,
            processes: self.options.part().of,
            seconds_under_load: seconds(self.time_under_load()),
            estimated_seconds: seconds(self.time_under_load()) + around.sum::<f64>() + starting,
            creates: first.contenders[0].store.creates(&self.sketch(&first.contenders[0])),
            strategies: strategies.collect(),
            servers,
        }
    }
}
