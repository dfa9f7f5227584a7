use lockbench::unstable::{Source, StrategyConfig, bundled, free_port};

use crate::COUNTER;
use crate::common::*;

#[test]
fn every_bundled_workload_is_valid() {
    assert!(bundled::all().count() >= 6);
    for (name, text) in bundled::all() {
        let source = Source::open_bundled(name, text);
        assert!(
            StrategyConfig::all(source.load().unwrap())
                .map_err(|problem| source.explain(&problem))
                .unwrap()
                .len()
                > 1
        );
    }
}

#[test]
fn a_strategy_that_cannot_be_run_is_exit_2_before_anything_starts() {
    for (addition, expected) in [
        (
            "[strategy.redis-lok]",
            "line 7: strategy.redis-lok: unknown strategy `redis-lok`; did you mean `redis-lock`?",
        ),
        ("[strategy.row-lock]", "row-lock needs a SQL store"),
        (
            "[strategy.redis-lock]\nleese = '1s'",
            "line 8: strategy.redis-lock.leese: unknown field `leese` for redis-lock; did you mean `lease`?",
        ),
        (
            "[strategy.redis-lock]\nwait = 'notfy'",
            "did you mean `notify`?",
        ),
        (
            "[strategy.redis-lock]\nlease = 10",
            "line 8: strategy.redis-lock.lease: 10 has no unit",
        ),
        (
            "[strategy.get-lock]\nlease = '1s'",
            "get-lock does not expire",
        ),
        (
            "[strategy.get-lock]\nconnection = 'shared'",
            "write \"own\"",
        ),
        ("[store]\nkind = 'myslq'", "did you mean `mysql`?"),
        ("[network]\nreddis = '1ms'", "did you mean `redis`?"),
    ] {
        let workspace = Workspace::with(&format!("{COUNTER}{addition}"));
        workspace.run("run w.toml").exits(2).says(expected);
        assert!(!workspace.path("results").exists());
    }
}

#[test]
fn a_wrong_call_is_exit_2_with_the_cure() {
    let workspace = Workspace::with(COUNTER);
    workspace.write("huge.toml", "#".repeat((1 << 20) + 1));
    for (arguments, expected) in [
        ("run flash-sael", "did you mean `flash-sale`?"),
        ("run huge.toml", "limit of 1 MiB"),
        (
            "run w.toml --only local-mutx",
            "did you mean `local-mutex`?",
        ),
        ("run w.toml --set load.clients", "FIELD=VALUE"),
        ("run w.toml --set keys.count=50000001", "at most 50000000"),
        (
            "run w.toml --server cache=redis://127.0.0.1:1",
            "would go unused",
        ),
        (
            "run flash-sale --mysql mysql://u:hunter2@127.0.0.1:1",
            "end it with the database",
        ),
        ("run flash-sale --redis 127.0.0.1:1", "redis://"),
        (
            "run w.toml mysql://u:hunter2@127.0.0.1:1/d",
            "unexpected argument",
        ),
    ] {
        workspace
            .run(arguments)
            .exits(2)
            .says(expected)
            .hides("hunter2");
    }
}

#[test]
fn an_unreachable_server_is_exit_3_and_no_result() {
    let workspace = Workspace::new();
    let port = free_port().unwrap();
    for flags in [
        format!("flash-sale --only row-lock --mysql mysql://u:hunter2@127.0.0.1:{port}/d"),
        format!(
            "flash-sale --only redis-lock --set store.kind=memory --redis redis://:hunter2@127.0.0.1:{port}"
        ),
        format!("--grpc http://127.0.0.1:{port}"),
    ] {
        workspace
            .run(&format!("run {flags}"))
            .exits(3)
            .says("refused")
            .says(&port.to_string())
            .hides("hunter2");
        assert!(!workspace.path("results").exists());
    }
}

#[test]
fn nothing_is_overwritten() {
    let workspace = Workspace::new();
    workspace.run("init embedded").exits(0);
    assert_eq!(
        workspace.read("embedded.toml"),
        bundled::find("embedded").unwrap().1
    );
    workspace.run("init embedded").exits(2).says("--out");
    workspace
        .run(&format!("run embedded.toml --only none --out r {BRIEFLY}"))
        .exits(0);
    let first = workspace.read("r/result.json");
    workspace
        .run("run embedded.toml --out r")
        .exits(2)
        .says("never overwritten");
    assert_eq!(workspace.read("r/result.json"), first);
}

#[test]
fn list_and_completions_name_what_there_is() {
    Workspace::new()
        .run("list")
        .exits(0)
        .says("wait = poll|notify")
        .says("bank-transfer")
        .says("memory");
    Workspace::new()
        .run("completions bash")
        .exits(0)
        .says("--keep-data");
}
