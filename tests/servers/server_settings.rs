//! Servers that are not set up as ours are.

use nix::sys::signal::Signal;

use crate::common::*;
use crate::lab::{Server, programs};

const COUNTER: &str = "
keys.count = 40
operation.add = { kind = 'increment', keys = [1, 2], work = '30ms' }
load = { clients = 4, warmup = '0s', duration = '200ms', trials = 1 }
[strategy]
row-lock = {}
optimistic = {}
insert-lock = {}
";

#[track_caller]
fn runs_undisturbed(server: &Server) {
    let result = Workspace::with(COUNTER)
        .run(&format!(
            "run w.toml --json --processes 2 {}",
            server.flags()
        ))
        .exits(0)
        .json();
    for cell in items(&result["cells"]) {
        assert_eq!(cell["audit"]["verdict"], "valid");
        assert!(
            figure(cell, "outcomes.committed") > 0.0 && figure(cell, "retries.connection") == 0.0
        );
    }
}

#[test]
fn no_default_of_mysql_changes_what_is_loaded_or_read_back() {
    let defaults = "SET GLOBAL autocommit = 0, completion_type = 'RELEASE', sql_select_limit = 1, max_join_size = 2, \
        sql_safe_updates = 1, wait_timeout = 1;\n/*!50708 SET GLOBAL max_execution_time = 1 */;";
    Server::each_mysql(defaults).for_each(|server| runs_undisturbed(&server));
}

#[test]
fn no_default_of_postgres_changes_what_is_loaded_or_read_back() {
    let server = Server::start("postgres");
    let set = |setting| format!("ALTER ROLE postgres SET {setting};");
    let defaults = [
        "idle_in_transaction_session_timeout = 15",
        "default_transaction_isolation = serializable",
    ];
    server.sql(&defaults.map(set).concat());
    runs_undisturbed(&server);
}

#[test]
fn a_run_that_could_use_up_the_prepared_statements_is_refused() {
    for server in Server::each_mysql("SET GLOBAL max_prepared_stmt_count = 50;") {
        let workspace = Workspace::with(COUNTER);
        let run = format!("run w.toml {}", server.flags());
        workspace
            .run(&run)
            .exits(3)
            .says("raise max_prepared_stmt_count");
        assert_eq!(server.sql("SHOW TABLES"), [""; 0]);
        workspace
            .run(&format!("{run} --set load.clients=1"))
            .exits(0);
    }
}

const ON_REDIS: &str = "
keys.count = 1
operation.add = { kind = 'increment', work = '1ms' }
load = { clients = 4, warmup = '0s', duration = '2s', trials = 1 }
[strategy.optimistic]
";

#[test]
fn a_store_that_evicts_our_data_is_warned_of_and_blamed() {
    let server = Server::start("redis");
    let workspace = Workspace::with(ON_REDIS);
    server.redis::<()>("CONFIG SET maxmemory-policy allkeys-lru maxmemory 1gb");
    let running = workspace.start(&format!("run w.toml --out r {}", server.flags()));
    wait_until("writes are made", || {
        server
            .redis::<String>("INFO commandstats")
            .contains("evalsha")
    });
    server.redis::<()>("FLUSHALL");
    let ran = running
        .finish()
        .exits(4)
        .says("THE STORE LOST DATA")
        .hides("BROKE")
        .hides("client 0");
    assert!(
        ran.stderr.contains("may evict locks and data"),
        "{}",
        ran.stderr
    );
    assert_eq!(workspace.result("r")["cells"][0]["audit"]["cause"], "store");
}

#[test]
fn a_store_that_comes_back_with_old_data_is_blamed() {
    let mut server = Server::start("redis");
    let workspace = Workspace::with(ON_REDIS);
    let running = workspace.start(&format!(
        "run w.toml --json --set load.duration=4s --set load.clients=1 {}",
        server.flags()
    ));
    let writes = |server: &Server| {
        let statistics = server.redis::<String>("INFO commandstats");
        statistics
            .split_once("cmdstat_evalsha:calls=")
            .map_or(0, |(_, rest)| {
                rest.split(',').next().unwrap().parse().unwrap()
            })
    };
    wait_until("writes are made", || writes(&server) > 0);
    server.redis::<()>("SAVE");
    let saved = writes(&server);
    wait_until("more writes are made", || writes(&server) > saved + 5);
    server.nodes[0].kill();
    server.nodes[0].revive().unwrap();
    assert_eq!(
        running.finish().exits(4).json()["cells"][0]["audit"]["cause"],
        "store"
    );
}

#[test]
fn a_local_server_given_by_url_is_no_neighbour() {
    let server = Server::start("redis");
    let run = format!(
        "run w.toml --json --set operation.add.work=0 --set load.duration=1s {}",
        server.flags()
    );
    let result = Workspace::with(ON_REDIS).run(&run).exits(0).json();
    assert!(figure(&result, "cells.0.trials.0.cpu.servers.redis") > 0.0);
}

#[test]
fn every_shard_throws_a_disturbed_round_away_whole() {
    let server = Server::start("redis");
    let workspace = Workspace::with(&format!("{ON_REDIS}[strategy.atomic]"));
    let neighbours = [(); 4]
        .map(|()| Running::start(&mut workspace.command_of("sh", "-c 'while :; do :; done'")));
    let flags = format!(
        "--set load.duration=300ms --set load.trials=2 --set load.retakes=1 --run-id a {}",
        server.flags()
    );
    let shards = [0, 1].map(|shard| {
        workspace.start(&format!(
            "run w.toml {flags} --shard {shard}/2 --out r/shard-{shard}"
        ))
    });
    for shard in shards {
        shard.finish().exits(0).says("1 run again");
    }
    neighbours
        .iter()
        .for_each(|neighbour| neighbour.signal(Signal::SIGKILL));
    for cell in items(&workspace.run("merge r --json").exits(0).json()["cells"]) {
        assert_accounted_for(cell);
        assert_eq!(
            (figure(cell, "retaken"), items(&cell["trials"]).len()),
            (1.0, 2)
        );
    }
}

#[test]
fn a_run_stops_well_before_it_fills_etcd() {
    let server = Server::start_with("etcd", &programs("etcd")[0], 1, |_, recipes| {
        recipes[0].serve.arg("--quota-backend-bytes=600000");
    });
    let workspace = Workspace::with(
        "operation.add.kind = 'increment'\nload.duration = '1h'\n[strategy.etcd-lock]",
    );
    workspace
        .run("plan w.toml")
        .exits(0)
        .says("MB of history to etcd");
    let run = format!("run w.toml --set load.clients=8 --etcd {}", server.url());
    workspace
        .run(&run)
        .exits(3)
        .says("was stopped")
        .says("quota of 0.6 MB");
    workspace
        .run(&run)
        .exits(3)
        .says("cannot use etcd")
        .says("compact");
    let put = r#"{"key": "YQ==", "value": "YQ=="}"#;
    let mut curl = workspace.command_of(
        "curl",
        &format!("--silent --fail --data '{put}' {}/v3/kv/put", server.url()),
    );
    Running::start(&mut curl).finish().exits(0);
}
