//! What keeps a run from doing harm.

use crate::COUNTER;
use crate::common::*;

#[test]
fn a_host_that_is_not_known_as_loopback_needs_a_yes() {
    // It resolves to 127.0.0.1, but lockbench does not resolve names to decide.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let run = format!(
        "run w.toml --set store.kind=redis --redis redis://:hunter2@127.1:{}",
        listener.local_addr().unwrap().port()
    );
    let workspace = Workspace::with(COUNTER);
    listener.set_nonblocking(true).unwrap();
    workspace
        .run(&run)
        .exits(2)
        .says("HMGET")
        .says("--yes")
        .hides("hunter2");
    assert!(listener.accept().is_err());
    workspace
        .run(&format!("{run} --yes"))
        .exits(3)
        .says("HMGET")
        .hides("hunter2");
    assert!(listener.accept().is_ok());
}

#[test]
fn a_stop_rule_ends_the_run_with_what_was_measured() {
    let workspace = Workspace::with(COUNTER);
    for (flags, rule) in [
        ("--set stop.p99=500us --set load.duration=1h", "stop.p99"),
        (
            "--set stop.error_share=10% --set load.deadline=2ms",
            "stop.error_share",
        ),
    ] {
        let result = workspace
            .run(&format!("run w.toml --json {flags}"))
            .exits(3)
            .says(rule)
            .json();
        assert_eq!(
            (&result["partial"], items(&result["cells"]).len()),
            (&true.into(), 1)
        );
    }
    workspace
        .run("run w.toml --set stop.p99=1m --set stop.error_share=0")
        .exits(0);
}

#[test]
fn sql_that_could_not_work_is_refused_before_any_server_starts() {
    let workspace = Workspace::with(COUNTER);
    for (flags, words) in [
        ("--set 'operation.add.sql=SELECT 1'", "needs a SQL store"),
        (
            "--set store.kind=mysql --set operation.add.sql=commit",
            "`COMMIT` cannot be part",
        ),
        (
            "--set store.kind=mysql --set 'operation.add.sql=SELECT :amuont'",
            "did you mean `:amount`",
        ),
        (
            "--set store.kind=mysql --set 'operation.add.sql=SELECT :key2'",
            "unknown parameter `:key2`",
        ),
        (
            "--set store.kind=mysql --set 'operation.add.sql=SELECT 1' --set store.transactions=false",
            "transaction",
        ),
    ] {
        workspace
            .run(&format!("plan w.toml {flags}"))
            .exits(2)
            .says(words);
    }
    workspace
        .run("plan order-rows")
        .exits(0)
        .says("_orders (id BIGINT")
        .says("VALUES (:id, :key, :amount)")
        .says("_0_orders DROP TABLE");
}

#[test]
fn shards_need_servers_that_they_can_share() {
    let workspace = Workspace::with(COUNTER);
    for (flags, words) in [
        ("--processes 2", "the memory store lies within one process"),
        (
            "--set store.kind=redis --processes 9",
            "each of the 9 processes",
        ),
        (
            "--set store.kind=redis --shard 0/2 --run-id a",
            "give --redis",
        ),
        ("--shard 0/2", "--run-id"),
        ("--shard 0/2 --run-id Sale-1", "small letters and digits"),
    ] {
        workspace
            .run(&format!("run w.toml {flags}"))
            .exits(2)
            .says(words);
    }
    let seed = |id| {
        workspace
            .run(&format!("plan w.toml --json --run-id {id}"))
            .exits(0)
            .json()["workload"]["seed"]
            .clone()
    };
    assert!(seed("a") == seed("a") && seed("a") != seed("b"));
    workspace.run("cleanup").exits(2).says("which server");
}

#[test]
fn no_command_repeats_a_password_wherever_it_stands() {
    let workspace = Workspace::with(COUNTER);
    for (system, address) in [
        ("redis", "redis://s3cret@127.0.0.1:1"),
        ("redis", "redis://:a b/s3cret@127.0.0.1:1"),
        ("mysql", "mysql://localhost:/s3cret@127.0.0.1:1"),
        (
            "mysql",
            "jdbc:mysql://address=(host=127.0.0.1)(port=1)(password=s3cret)/d",
        ),
        ("postgres", "postgres://localhost:1?s3cret@127.0.0.1:1/d"),
        ("postgres", "postgres://s3cret@127.0.0.1:1/d"),
        ("postgres", "host=127.0.0.1 port=1 password=a s3cret"),
    ] {
        let store = format!("w.toml --set store.kind={system} --{system}");
        for call in [
            format!("plan {store} '{address}'"),
            format!("plan --json {store} '{address}'"),
            format!("run {store} '{address}'"),
            format!("plan {store} {address}"),
            format!("cleanup --{system} '{address}'"),
            format!("cleanup --server 'other={address}'"),
            format!("cleanup '{address}'"),
            format!("plan '{address}'"),
            format!("plan w.toml '--threads={address}'"),
            format!("report '{address}'"),
            format!("'{address}'"),
        ] {
            workspace.run(&call).hides("s3cret");
        }
    }
}
