//! What to try against a capacity search's bottleneck, as a command that runs as typed.

use crate::analysis::capacity::{self, Relief, rate};
use crate::report::time::{cure, place};
use crate::results::{Capacity, NextStep, RunResult};
use crate::strategy::StrategyConfig;
use crate::workload::plain_text;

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
        let command = command
            .clone()
            .setting(&format!("strategy.{other}.use"), other);
        command.only(&[name, other]).step(text)
    };
    let can_add = |other: &str| {
        let is_new = result.cells.iter().all(|cell| cell.info.name != other);
        is_new && StrategyConfig::can_be_added(&result.workload, other)
    };
    let Some(relief) = capacity::relief(cell, bottleneck, &result.environment, can_add) else {
        return vec![super::next_steps::verify_step(command, cell)];
    };
    let at = |statement| place(cell, statement);
    vec![match relief {
        Relief::ClientsToGather => more_clients(&format!(
            "{name} is held back by load.clients: nearly all {clients} were busy. Give it more"
        )),
        Relief::ClientsForArrivals => more_clients("Give the arrivals more clients"),
        Relief::ClientsToShareFlushes => more_clients("Let more commits share each flush"),
        Relief::ClientsToTellTheLimit => {
            more_clients("See whether the server or the number of clients is the limit")
        }
        Relief::Connections => again()
            .setting("load.connections", &clients.to_string())
            .step("Give each client a connection"),
        Relief::Threads(threads) => {
            let mut command = again().without("threads");
            command.add("threads", threads.to_string());
            command.step("Give the generator more threads")
        }
        Relief::MoreData => again().step("If the data ran out, load more, and search again"),
        Relief::LastingStock => again()
            .setting(&result.workload.hottest_table_field("initial"), "")
            .step("Search again with a stock that lasts"),
        Relief::QuietMachine => again().step("Stop what else is running, and search again"),
        Relief::RowLock => beside("row-lock", "Try a lock that queues"),
        Relief::Split => beside("split", "Split each hot key into several rows"),
        Relief::Batch => beside("batch", "Let several writes of a key share a commit"),
        Relief::EndDeadlocks(spent) => {
            let cure = cure(&spent).unwrap_or("Remove the deadlock.");
            again().step(&format!("{cure} Then search again"))
        }
        Relief::Index(statement) => again().step(&format!(
            "Add an index that finds the rows of {}, and search again",
            at(statement)
        )),
        Relief::ShorterHold(statement) => again().step(&format!(
            "Do less between {} and the commit, and search again",
            at(statement)
        )),
        Relief::QuickerStatement(statement) => {
            again().step(&format!("Make {} quicker, and search again", at(statement)))
        }
    }]
}
