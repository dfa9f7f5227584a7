//! What to try against a capacity search's bottleneck, as a command that runs as typed.

use crate::analysis::capacity::{self, Bottleneck, rate};
use crate::analysis::time::{Spent, busy_clients};
use crate::metrics::{LockMode, WaitKind};
use crate::report::time::{cure, place};
use crate::results::{Capacity, NextStep, RunResult};
use crate::strategy::StrategyConfig;
use crate::workload::plain_text;

/// With this share of its clients busy, a strategy that gathers writes cannot gather more.
const FULLY_BUSY: f64 = 0.8;

/// None if no probe of the `search` failed.
pub fn next_step(result: &RunResult, search: &Capacity) -> Option<NextStep> {
    let environment = &result.environment;
    let (failed, bottleneck) = capacity::limit(result.probes(search), rate(search), environment);
    let (cell, name) = (failed?, search.strategy.as_str());
    let mut command = environment.command.with("capacity");
    for (field, value) in &search.settings {
        command = command.without("vary").setting(field, &plain_text(value));
    }
    let again = command.clone().only(&[name]);
    let setting = |field: &str, value: u32| again.clone().setting(field, &value.to_string());
    let (clients, threads) = (cell.terms.clients, 2 * environment.threads);
    let more_clients = setting("load.clients", 4 * clients);
    let beside = |other: &str| {
        let field = format!("strategy.{other}.use");
        command.clone().setting(&field, other).only(&[name, other])
    };
    let can_add = |other: &str| {
        let is_new = result.cells.iter().all(|cell| cell.info.name != other);
        is_new && StrategyConfig::can_be_added(&result.workload, other)
    };
    let is_busy = busy_clients(cell) >= FULLY_BUSY;
    let gathers_writes = ["batch", "split"].contains(&cell.info.name.as_str());
    Some(match bottleneck {
        _ if is_busy && gathers_writes => more_clients.step(&format!(
            "{name} is held back by load.clients: nearly all {clients} were busy. Give it more"
        )),
        Bottleneck::SoldOut if cell.info.traits().has_own_rejections => {
            again.step("If the data ran out, load more, and search again")
        }
        Bottleneck::SoldOut => again
            .setting(&result.workload.hottest_table_field("initial"), "")
            .step("Search again with a stock that lasts"),
        Bottleneck::Crowded(_) => again.step("Stop what else is running, and search again"),
        Bottleneck::Generator { .. } if threads <= environment.cores => {
            let mut command = again.without("threads");
            command.add("threads", threads.to_string());
            command.step("Give the generator more threads")
        }
        Bottleneck::Clients => more_clients.step("Give the arrivals more clients"),
        Bottleneck::Retries { .. } if can_add("row-lock") => {
            beside("row-lock").step("Try a lock that queues")
        }
        Bottleneck::HotKey { .. } if can_add("split") => {
            beside("split").step("Split each hot key into several rows")
        }
        Bottleneck::HotKey { .. } if can_add("batch") => {
            beside("batch").step("Let several writes of a key share a commit")
        }
        Bottleneck::Spent(Spent::Connections { .. }) => {
            setting("load.connections", clients).step("Give each client a connection")
        }
        Bottleneck::Spent(spent @ Spent::Deadlocks(_)) => {
            let cure = cure(&spent).unwrap_or("Remove the deadlock.");
            again.step(&format!("{cure} Then search again"))
        }
        Bottleneck::Spent(Spent::Waiting { wait, .. }) => {
            let at = place(cell, &wait.activity.statement);
            let retry = |change: String| again.step(&format!("{change}, and search again"));
            match (wait.activity.mode, wait.activity.kind) {
                (Some(LockMode::Scan), _) => {
                    retry(format!("Add an index that finds the rows of {at}"))
                }
                (_, WaitKind::Lock) => retry(format!("Do less between {at} and the commit")),
                (_, WaitKind::Flush) => more_clients.step("Let more commits share each flush"),
                _ => retry(format!("Make {at} quicker")),
            }
        }
        Bottleneck::Server { .. } | Bottleneck::Unknown if is_busy => {
            more_clients.step("See whether the server or the number of clients is the limit")
        }
        _ => super::next_steps::verify_step(command, cell),
    })
}
