//! PostgreSQL behind PgBouncer in transaction mode, and statements as plain text.

use lockbench::unstable::Topology;

use crate::common::*;
use crate::lab::{Server, append, sql_at};

const ORDERS: &str = r#"
store.prepared = false
store.setup = ["CREATE TABLE {table}_orders (id BIGINT, note VARCHAR(40))"]
store.teardown = ["DROP TABLE {table}_orders"]
keys.count = 4
load = { clients = 6, deadline = '5s', warmup = '0s', duration = '300ms', trials = 1 }
[operation.buy]
kind = 'debit'
keys = [1, 2]
work = '1ms'
sql = ["INSERT INTO {table}_orders VALUES (:id-:amount, 'why? :key; $1')"]
[strategy]
row-lock = {}
optimistic = {}
serializable = {}
split = {}
batch = {}
atomic = {}
insert-lock = {}
"#;

fn assert_valid(result: &serde_json::Value) {
    for cell in items(&result["cells"]) {
        assert_eq!(cell["audit"]["verdict"], "valid", "{}", cell["strategy"]);
        assert!(figure(cell, "outcomes.committed") > 0.0);
    }
}

#[test]
fn every_scheme_holds_behind_a_pooler_and_leaves_nothing_on_its_sessions() {
    let server = Server::deployed("postgres", Topology::Pooled, |_, _| {});
    let workspace = Workspace::with(&format!("{ORDERS}advisory-lock.scope = 'transaction'"));
    let run = |flags: &str| workspace.run(&format!("run w.toml {} {flags}", server.flags()));
    run("--set store.prepared=true")
        .exits(3)
        .says("PgBouncer")
        .says("store.prepared=false");

    // At any weaker level, `serializable` would lose updates.
    let result = run("--json").exits(0).json();
    assert_valid(&result);
    assert!(figure(cell(&result, "serializable"), "retries.conflict") > 0.0);
    assert_eq!(server.contents(), [""; 0]);
    assert_eq!(
        server.sql("SELECT count(*)::text FROM pg_locks WHERE locktype = 'advisory'"),
        ["0"]
    );
    // Asked together, these meet several of the pooler's sessions.
    let changed = "SELECT name FROM pg_settings, pg_sleep(0.2) WHERE source = 'session' AND name NOT IN \
                   ('application_name', 'DateStyle', 'TimeZone', 'client_encoding')";
    let url = server.url();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(sql_at(url, changed), [""; 0]));
        }
    });

    let session = "--only advisory-lock --set strategy.advisory-lock.scope=session --set strategy.advisory-lock.unsafe=true --set load.deadline=200ms";
    run(session)
        .exits(3)
        .says("behind a pooler")
        .says("scope = \"transaction\"");
}

#[test]
fn a_pooler_that_lends_in_rotation_is_noticed_and_takes_a_search_path() {
    let server = Server::deployed("postgres", Topology::Pooled, |folder, _| {
        append(&folder.join("pgbouncer.ini"), "server_round_robin = 1");
    });
    let url = server.url();
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| sql_at(url, "SELECT pg_sleep(0.3)::text"));
        }
    });
    server.sql("CREATE SCHEMA app");
    let flags = format!(
        "--only row-lock --keep-data --set store.kind=postgres --postgres {url}&schema=app"
    );
    let result = Workspace::with(ORDERS)
        .run(&format!("run w.toml --json {flags}"))
        .exits(0)
        .json();
    assert_eq!(
        result["environment"]["servers"][0]["durability"]["pooler"],
        "by transaction"
    );
    assert_eq!(
        server.sql("SELECT count(*)::text FROM pg_tables WHERE schemaname = 'app'"),
        ["2"]
    );
}

#[test]
fn mysql_takes_plain_text_too() {
    for server in Server::each_mysql("") {
        let workspace = Workspace::with(&format!("{ORDERS}get-lock = {{}}"));
        assert_valid(
            &workspace
                .run(&format!("run w.toml --json {}", server.flags()))
                .exits(0)
                .json(),
        );
        assert!(
            server
                .sql("SHOW GLOBAL STATUS WHERE Variable_name = 'Com_stmt_prepare' AND Value > 0")
                .is_empty()
        );
    }
}
