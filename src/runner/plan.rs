//! What a study would create, send and cost in time. It connects to nothing.

use indexmap::IndexMap;
use serde::Serialize;

use super::Study;
use crate::model::seconds;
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
}

impl Study {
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
