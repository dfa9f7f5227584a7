//! What to try against a capacity search's bottleneck, as a command that runs as typed.

use crate::analysis::capacity::{self, Bottleneck, rate};
use crate::analysis::time::{Spent, busy_clients};
use crate::metrics::WaitKind;
use crate::report::time::{cure, place};
use crate::results::{Capacity, NextStep, RunResult};
use crate::strategy::StrategyConfig;
use crate::workload::plain_text;

/// With this share of its clients busy, a strategy that gathers writes cannot gather more.
const FULLY_BUSY: f64 = 0.8;

pub fn next_steps(result: &RunResult, search: &Capacity) -> Vec<NextStep> {
    let (Some(cell), bottleneck) =
        capacity::limit(result.probes(search), rate(search), &result.environment)
    else {
        return Vec::new();
    };
    let name = search.strategy.as_str();
    let mut command = result.environment.command.with("capacity");
    for (field, value) in &search.settings {
        command = command.without("vary").setting(field, &plain_text(value));
    }
    let again = || command.clone().only(&[name]);
    let clients = cell.terms.clients;
    let more_clients = |text: &str| {
        again()
            .setting("load.clients", &(4 * clients).to_string())
            .step(text)
    };
    let beside = |other: &str, text: &str| {
        let is_new = result.cells.iter().all(|it| it.info.name != other);
        let command = command
            .clone()
            .setting(&format!("strategy.{other}.use"), other);
        (is_new && StrategyConfig::can_be_added(&result.workload, other))
            .then(|| command.only(&[name, other]).step(text))
    };
    let is_held_back =
        ["batch", "split"].contains(&cell.info.name.as_str()) && busy_clients(cell) >= FULLY_BUSY;
    let held_back = is_held_back.then(|| {
        more_clients(&format!(
            "{name} is held back by load.clients: nearly all {clients} were busy. Give it more"
        ))
    });
    let step = match bottleneck {
        Bottleneck::Untried | Bottleneck::Refusals | Bottleneck::Work => None,
        Bottleneck::SoldOut if cell.info.has_own_rejections() => {
            Some(again().step("If the data ran out, load more, and search again"))
        }
        Bottleneck::Crowded(_) => Some(again().step("Stop what else is running, and search again")),
        Bottleneck::SoldOut => {
            let field = result.workload.hottest_table_field("initial");
            Some(
                again()
                    .setting(&field, "")
                    .step("Search again with a stock that lasts"),
            )
        }
        Bottleneck::Generator { .. } => {
            let mut command = again().without("threads");
            let threads = 2 * result.environment.threads;
            command.add("threads", threads.to_string());
            (threads <= result.environment.cores)
                .then(|| command.step("Give the generator more threads"))
        }
        Bottleneck::Clients => Some(more_clients("Give the arrivals more clients")),
        Bottleneck::Spent(Spent::Connections { .. }) => Some(
            again()
                .setting("load.connections", &clients.to_string())
                .step("Give each client a connection"),
        ),
        Bottleneck::Retries { .. } => beside("row-lock", "Try a lock that queues"),
        Bottleneck::HotKey { .. } => beside("split", "Split each hot key into several rows")
            .or_else(|| beside("batch", "Let several writes of a key share a commit")),
        Bottleneck::Spent(spent @ Spent::Deadlocks(_)) => Some(again().step(&format!(
            "{} Then search again",
            cure(&spent).unwrap_or("Remove the deadlock.")
        ))),
        Bottleneck::Spent(spent @ Spent::Waiting { wait, .. }) => {
            let at = place(cell, &wait.activity.statement);
            Some(match (cure(&spent), wait.activity.kind) {
                (Some(_), _) => again().step(&format!(
                    "Add an index that finds the rows of {at}, and search again"
                )),
                (_, WaitKind::Lock) => again().step(&format!(
                    "Do less between {at} and the commit, and search again"
                )),
                (_, WaitKind::Flush) => more_clients("Let more commits share each flush"),
                _ => again().step(&format!("Make {at} quicker, and search again")),
            })
        }
        Bottleneck::Server { .. } | Bottleneck::Unknown => (busy_clients(cell) >= FULLY_BUSY)
            .then(|| more_clients("See whether the server or the number of clients is the limit")),
    };
    let verify = || {
        let command = command.with("verify").without("processes").only(&[name]);
        command.step(&format!(
            "See whether {name} keeps the data right through pauses and crashes"
        ))
    };
    vec![held_back.or(step).unwrap_or_else(verify)]
}
