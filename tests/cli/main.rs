//! The command as a user meets it, with no installed server.

#[path = "../common/mod.rs"]
mod common;

mod compare;
mod editor;
mod generated;
mod guards;
mod init;
mod input;
mod links;
mod processes;
mod questions;
mod run;
mod saved;
mod stages;
mod trace;
mod verdict;

/// Eight clients on one key, in memory.
const COUNTER: &str = "
keys.count = 1
operation.add = { kind = 'increment', work = '1ms' }
load = { clients = 8, warmup = '20ms', duration = '200ms', trials = 2, deadline = '30s' }
[strategy.local-mutex]
[strategy.none]
";

fn search_path() -> std::ffi::OsString {
    std::env::var_os("PATH").unwrap_or_default()
}
