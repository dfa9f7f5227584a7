//! Transactions over several tables, and plain reads, on the SQL stores.

use crate::common::*;
use crate::lab::Server;

const ORDER: &str = "
table.wallets = { count = 30_000, initial = 100 }
table.events = { count = 1, initial = 10 }
load = { clients = 8, rate = 100, arrivals = 'even', deadline = '1m', warmup = '0s', duration = '200ms', trials = 1 }
store.setup = ['CREATE TABLE {table}_sales (wallet BIGINT, event BIGINT, tickets BIGINT)']
[operation.order]
steps = [{ table = 'wallets', kind = 'debit', amount = 30 }, { table = 'events', kind = 'debit', amount = 3 }]
sql = ['INSERT INTO {table}_sales VALUES (:key, :key2, :amount2)', 'UPDATE {table}_sales SET tickets = 0 WHERE event = 7']
[strategy]
atomic = { order = 'drawn' }
row-lock = {}
split = {}
batch = {}
";

#[test]
fn a_sold_out_event_charges_no_wallet_and_an_idle_update_is_noticed() {
    for server in Server::shared_sql() {
        let workspace = Workspace::with(ORDER);
        workspace
            .run(&format!(
                "run w.toml --out r --keep-data --processes 2 {}",
                server.flags()
            ))
            .exits(0)
            .says("update-matched-nothing, for");
        for cell in items(&workspace.result("r")["cells"]) {
            let table = cell["trials"][0]["table"].as_str().unwrap();
            let select =
                |what, from| server.sql(&format!("SELECT CONCAT({what}, '') FROM {table}{from}"));
            assert_eq!(select("SUM(value)", " WHERE id = 0"), ["1"]);
            assert_eq!(select("SUM(value)", " WHERE id > 0"), ["2999910"]);
            assert_eq!(select("SUM(tickets), ' ', MAX(event)", "_sales"), ["9 0"]);
            assert_eq!(
                figure(cell, "audit.tables.wallets.acknowledged_writes"),
                3.0
            );
        }
    }
}

#[test]
fn a_plain_read_takes_one_round_trip_and_passes_a_holder() {
    let workload = "
        keys.count = 1
        operation.order = { kind = 'debit', work = '700ms' }
        operation.browse = { kind = 'read', guarded = false, rate = 50 }
        load = { clients = 4, rate = 1, arrivals = 'even', deadline = '1m', warmup = '0s', duration = '200ms', trials = 1 }
        strategy = { row-lock = {}, serializable = {}, local-mutex = {} }";
    for server in Server::shared_sql() {
        let result = Workspace::with(workload)
            .run(&format!("run w.toml --json {}", server.flags()))
            .exits(0)
            .json();
        for cell in items(&result["cells"]) {
            // The ten reads end before the one order does, which takes at most four round trips.
            assert!(
                figure(cell, "operations.browse.latency_us.max")
                    < figure(cell, "operations.order.latency_us.min") / 1.5
            );
            assert!(
                (12.0..=14.0).contains(&figure(cell, "round_trips")),
                "{}",
                cell["strategy"]
            );
        }
    }
}
