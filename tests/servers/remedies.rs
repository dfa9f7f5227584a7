//! `split` and `batch`, on every store that serves them.

use serde_json::Value;

use crate::common::*;
use crate::lab::Server;

const REMEDIES: &str = "
[strategy]
split = {}
skip-locked = { use = 'split', pick = 'skip-locked' }
batch = {}
";

const LAST_TICKETS: &str = "
keys = { count = 1, initial = 100 }
operation.order = { kind = 'debit', amount = 3, work = '200us' }
load = { clients = 12, rate = 100, arrivals = 'even', deadline = '1m', warmup = '0s', duration = '600ms', trials = 1 }
";

fn run(workload: &str, flags: &str) -> Value {
    let workspace = Workspace::with(workload);
    workspace
        .run(&format!("run w.toml --json {flags}"))
        .exits(0)
        .json()
}

#[test]
fn a_stock_of_100_sells_33_orders_of_3_and_leaves_1() {
    for server in Server::shared_sql() {
        for pace in [
            "--processes 2",
            "--threads 2 --set load.rate=3000 --set load.duration=20ms",
        ] {
            let flags = format!("--keep-data {pace} {}", server.flags());
            let result = run(&format!("{LAST_TICKETS}{REMEDIES}"), &flags);
            for cell in items(&result["cells"]) {
                let counts = [
                    "outcomes.committed",
                    "outcomes.rejected",
                    "retries.deadlock",
                ];
                assert_eq!(
                    counts.map(|count| figure(cell, count)),
                    [33.0, 27.0, 0.0],
                    "{}",
                    cell["strategy"]
                );
                let table = cell["trials"][0]["table"].as_str().unwrap();
                let left = format!(
                    "SELECT CONCAT(SUM(value), ' ', SUM(version)) FROM {table} WHERE id = 0"
                );
                assert_eq!(server.sql(&left), ["1 33"]);
            }
        }
    }
}

#[test]
fn several_keys_near_a_sell_out_never_deadlock() {
    let workload = "
        keys = { count = 5, hot = 3, initial = 40 }
        operation.order = { kind = 'debit', keys = [1, 4], amount = 7 }
        operation.move = { kind = 'transfer', amount = 11 }
        operation.restock = { kind = 'increment', keys = [1, 3], amount = 6 }
        operation.browse = { kind = 'read', keys = [1, 3] }
        load = { clients = 12, deadline = '1m', warmup = '0s', duration = '500ms', trials = 1 }";
    for server in Server::shared_sql() {
        let flags = format!("--processes 2 {}", server.flags());
        let result = run(&format!("{workload}{REMEDIES}"), &flags);
        let version = result["environment"]["servers"][0]["version"].to_string();
        for cell in items(&result["cells"]) {
            // MariaDB looks for a deadlock before it skips a locked row, and may find one.
            let is_misled = version.contains("MariaDB") && cell["strategy"] == "skip-locked";
            assert!(
                is_misled || figure(cell, "retries.deadlock") == 0.0,
                "{}",
                cell["strategy"]
            );
            assert!(figure(cell, "audit.acknowledged_writes") > 0.0);
        }
    }
}

#[test]
fn the_remedies_keep_the_data_through_holder_and_server_faults() {
    let workload = "
        keys = { count = 3, hot = 2 }
        operation.order = { kind = 'debit', keys = [1, 2], work = '500us' }
        load = { clients = 8, deadline = '300ms', warmup = '0s', duration = '900ms', trials = 1 }
        fault = [
            { kind = 'crash', share = 0.03 },
            { kind = 'disconnect', share = 0.03 },
            { kind = 'pause', share = 0.01, length = '20ms' },
            { kind = 'restart', server = 'postgres', at = '500ms' },
        ]";
    let result = run(
        &format!("{workload}{REMEDIES}"),
        "--set store.kind=postgres --threads 2",
    );
    for cell in items(&result["cells"]) {
        assert_accounted_for(cell);
        assert_eq!(cell["audit"]["verdict"], "valid");
        assert!(figure(cell, "outcomes.failed") > 0.0 && figure(cell, "outcomes.committed") > 0.0);
    }
}

#[test]
fn on_redis_batches_of_two_processes_meet_on_the_versions_and_split_is_refused() {
    let flags =
        "--set store.kind=redis --processes 2 --set load.rate=3000 --set load.duration=20ms";
    let workload = format!("{LAST_TICKETS}{REMEDIES}");
    let result = run(&workload, &format!("{flags} --only batch"));
    assert_eq!(figure(&result, "cells.0.outcomes.committed"), 33.0);
    Workspace::with(&workload)
        .run(&format!("run w.toml {flags}"))
        .exits(2)
        .says("split needs a SQL store");
}

#[test]
fn the_remedies_that_the_verdict_sizes_meet_the_slo() {
    // The work is so long that the key, and never the machine, is the limit.
    let workspace = Workspace::with(
        "seed = 1
        keys.count = 1
        operation.order = { kind = 'debit', work = '100ms' }
        load = { clients = 8, rate = 40, arrivals = 'even', deadline = '1s', warmup = '0s', duration = '1500ms', trials = 1 }
        store = { kind = 'mysql', durable = false }
        slo.p99 = '900ms'
        [strategy.row-lock]",
    );
    let ran = workspace
        .run("run w.toml --json")
        .exits(1)
        .says("No choice among the locks that were run will help");
    let steps = ran.json()["verdicts"][0]["next_steps"].clone();
    for (step, remedy) in items(&steps).iter().zip(["split", "batch"]) {
        let command = step["command"]
            .as_str()
            .unwrap()
            .strip_prefix("lockbench ")
            .unwrap();
        // A stall of the machine can make a remedy miss the SLO, but never meet it.
        wait_until(&format!("`{command}` meets the SLO"), || {
            let ran = workspace.run(&format!("{command} --json"));
            if ran.code == Some(1) {
                return false;
            }
            assert_eq!(ran.exits(0).json()["verdicts"][0]["recommended"], remedy);
            true
        });
    }
    assert!(items(&steps).len() >= 2);
}
