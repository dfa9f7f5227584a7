//! Who used the CPU during a trial, and what the servers counted.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::server::Servers;
use crate::backend::Setup;
use crate::engine::WorkerReport;
use crate::platform::{MachineCpu, machine_cpu, process_cpu, processes_named};
use crate::process::user_programs_cpu;
use crate::results::{ServerCounters, Usage};
use crate::strategy::StrategyConfig;

pub struct CpuSample {
    at: Instant,
    machine: Option<MachineCpu>,
    /// A local server's processes are out of sight, as in another container.
    has_hidden_server: bool,
    own: Option<Duration>,
    /// The CPU time of each server process, by its id, with the server's name.
    servers: HashMap<u32, (String, Duration)>,
}

impl CpuSample {
    pub fn take(servers: &Servers) -> Self {
        let mut by_process = HashMap::new();
        let mut has_hidden_server = false;
        for server in servers
            .0
            .iter()
            .filter(|server| server.address.is_loopback())
        {
            let mut processes: Vec<_> = server.nodes.iter().flat_map(|node| node.cpu()).collect();
            if server.nodes.is_empty() {
                processes = given_server_cpu(server.role.system.process_names());
                has_hidden_server |= processes.is_empty();
            }
            by_process.extend(
                processes
                    .into_iter()
                    .map(|(pid, used)| (pid, (server.role.name.clone(), used))),
            );
        }
        by_process.extend(user_programs_cpu().map(|(pid, used)| (pid, ("programs".into(), used))));
        Self {
            at: Instant::now(),
            machine: machine_cpu(),
            own: process_cpu(std::process::id()),
            servers: by_process,
            has_hidden_server,
        }
    }
}

/// Only their names tell which processes serve a URL. Docker's forwarder works for them too.
fn given_server_cpu(names: &[&'static str]) -> Vec<(u32, Duration)> {
    const FORWARDER: &str = "docker-proxy";
    let mut processes = processes_named(&[names, &[FORWARDER]].concat());
    processes.retain(|(pid, _)| *pid != std::process::id());
    if processes.iter().all(|(_, name)| *name == FORWARDER) {
        return Vec::new();
    }
    processes
        .into_iter()
        .filter_map(|(pid, _)| Some((pid, process_cpu(pid)?)))
        .collect()
}

/// The system counts in hundredths of a second, which says nothing about a shorter window than
/// this.
const SHORTEST_WINDOW: Duration = Duration::from_millis(200);

pub fn usage(samples: &[CpuSample], reports: &[WorkerReport]) -> Usage {
    let threads = reports.iter().map(|report| report.cpu);
    let mut usage = Usage {
        generator: threads.clone().sum(),
        busiest_thread: threads.fold(0.0, f64::max),
        ..Usage::default()
    };
    let [first, last] = samples else { return usage };
    if last.at - first.at < SHORTEST_WINDOW {
        return usage;
    }
    let cores = |before: Duration, after: Duration| {
        after
            .saturating_sub(before)
            .div_duration_f64(last.at - first.at)
    };
    for (pid, (name, used)) in &last.servers {
        *usage.servers.entry(name.clone()).or_default() += cores(
            first
                .servers
                .get(pid)
                .map_or(Duration::ZERO, |(_, used)| *used),
            *used,
        );
    }
    usage.servers.sort_keys();
    let between =
        |sample: fn(&CpuSample) -> Option<Duration>| Some(cores(sample(first)?, sample(last)?));
    let used = between(|sample| Some(sample.machine?.used)).zip(between(|sample| sample.own));
    let neighbours =
        used.map(|(machine, own)| (machine - own - usage.servers.values().sum::<f64>()).max(0.0));
    // A server's own work must never be taken for a neighbour's.
    let neighbours = neighbours
        .filter(|_| !last.has_hidden_server)
        .unwrap_or(0.0);
    usage.others = between(|sample| Some(sample.machine?.stolen)).map(|stolen| neighbours + stolen);
    usage
}

/// The counters of the strategy's servers, summed over their nodes. One that cannot be read has
/// none.
pub async fn counters(
    servers: &Servers,
    strategy: &StrategyConfig,
    setup: &Setup,
) -> ServerCounters {
    let mut all = ServerCounters::new();
    for role in strategy.servers().filter(|role| !role.fails_over) {
        // PostgreSQL counts for each database, and the trial may have its own.
        let address = match strategy.store_server().as_ref() == Some(&role) {
            true => &setup.store.address,
            false => &servers.get(&role).address,
        };
        for url in &address.0 {
            for (name, count) in role.system.counters(url).await.unwrap_or_default() {
                *all.entry(role.name.clone())
                    .or_default()
                    .entry(name)
                    .or_default() += count;
            }
        }
    }
    all
}

pub fn rise(before: &ServerCounters, mut after: ServerCounters) -> ServerCounters {
    for (server, counters) in &mut after {
        counters.retain(|name, count| {
            before
                .get(server)
                .and_then(|before| count.checked_sub(*before.get(name)?))
                .map(|rise| *count = rise)
                .is_some()
        });
    }
    after
}
