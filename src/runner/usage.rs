//! Who used the CPU during a trial.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::servers::Servers;
use crate::engine::Shift;
use crate::platform::{machine_cpu, process_cpu};
use crate::results::Usage;

pub struct Reading {
    at: Instant,
    machine: Option<Duration>,
    own: Option<Duration>,
    /// By process id, with the server's name.
    servers: HashMap<u32, (String, Duration)>,
}

impl Reading {
    pub fn take(servers: &Servers) -> Self {
        let each = servers.0.iter().flat_map(|server| {
            server.nodes.iter().flat_map(|node| node.cpu()).map(|(pid, used)| (pid, (server.role.name.clone(), used)))
        });
        Self {
            at: Instant::now(),
            machine: machine_cpu(),
            own: process_cpu(std::process::id()),
            servers: each.collect(),
        }
    }
}

/// The system counts in hundredths of a second, which says nothing about a shorter window than this.
const SHORTEST_WINDOW: Duration = Duration::from_millis(200);

pub fn usage(readings: &[Reading], shifts: &[Shift]) -> Usage {
    let threads = shifts.iter().map(|shift| shift.cpu);
    let mut usage =
        Usage { generator: threads.clone().sum(), busiest_thread: threads.fold(0.0, f64::max), ..Usage::default() };
    let [first, last] = readings else { return usage };
    if last.at - first.at < SHORTEST_WINDOW {
        return usage;
    }
    let cores = |before: Duration, after: Duration| after.saturating_sub(before).div_duration_f64(last.at - first.at);
    for (pid, (name, used)) in &last.servers {
        *usage.servers.entry(name.clone()).or_default() +=
            cores(first.servers.get(pid).map_or(Duration::ZERO, |(_, used)| *used), *used);
    }
    usage.servers.sort_keys();
    let between = |reading: fn(&Reading) -> Option<Duration>| Some(cores(reading(first)?, reading(last)?));
    let others = between(|reading| reading.machine).zip(between(|reading| reading.own));
    usage.others = others.map(|(machine, own)| (machine - own - usage.servers.values().sum::<f64>()).max(0.0));
    usage
}
