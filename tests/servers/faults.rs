//! Faults, planned and not.

use nix::sys::signal::Signal;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::common::*;
use crate::lab::Server;

const ON_REDIS: &str = "
store.kind = 'redis'
keys.count = 20
operation.move = { kind = 'transfer', work = '1ms' }
load = { clients = 6, deadline = '300ms', warmup = '0s', duration = '2s', trials = 1 }
[strategy.optimistic]
";

fn with_fault(fault: &str) -> Workspace {
    Workspace::with(&format!("fault = [{fault}]\n{ON_REDIS}"))
}

#[test]
fn a_freeze_is_reported_as_time_without_progress() {
    let workspace =
        with_fault("{ kind = 'freeze', server = 'redis', at = '300ms', length = '800ms' }");
    workspace
        .run("run w.toml --out r")
        .exits(0)
        .says("recovered");
    assert!(
        figure(
            &workspace.result("r"),
            "cells.0.trials.0.faults.0.without_progress_s"
        ) >= 0.4
    );
}

#[test]
fn a_restart_loses_the_data_only_without_the_append_only_file() {
    let workspace = with_fault("{ kind = 'restart', server = 'redis', at = '1s' }");
    workspace
        .run("run w.toml")
        .exits(4)
        .says("THE STORE LOST DATA")
        .says("acknowledged writes lost")
        .hides("BROKE");
    let result = workspace
        .run("run w.toml --json --set store.append_only=true")
        .exits(0)
        .json();
    // A client that was writing just then has an unknown outcome, and tries nothing again.
    let count = |path| figure(&result["cells"][0], path);
    assert!(count("retries.connection") + count("outcomes.unknown") > 0.0);
}

#[test]
fn a_server_fault_needs_a_throw_away_server_that_can_take_it() {
    let restart = with_fault("{ kind = 'restart', server = 'redis', at = '1s' }");
    restart
        .run("run w.toml --redis redis://127.0.0.1:1")
        .exits(2)
        .says("only to a throw-away server");
    restart
        .run("run w.toml --set fault.0.server=reddis")
        .exits(2)
        .says("did you mean `redis`?");
    restart
        .run("run w.toml --set fault.0.at=2s")
        .exits(2)
        .says("within the measured window");
    with_fault("{ kind = 'failover', server = 'mysql', at = '1s' }")
        .run("run w.toml --set store.kind=mysql")
        .exits(2)
        .says("cannot fail over");
}

#[test]
fn a_store_that_hangs_or_dies_for_good_ends_the_run_with_an_unknown_verdict() {
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        let mut server = Server::start("redis");
        let workspace = Workspace::with(ON_REDIS);
        let running = workspace.start(&format!(
            "run w.toml --out r --set load.trials=9 --set load.duration=4s --redis {}",
            server.url()
        ));
        wait_until("writes are made", || {
            server
                .redis::<String>("INFO commandstats")
                .contains("evalsha")
        });
        server.nodes[0].signal(signal);
        running.finish().exits(3).says("could not be audited");
        let result = workspace.result("r");
        assert_eq!(result["cells"][0]["audit"]["verdict"], "unknown");
        assert_accounted_for(&result["cells"][0]);
    }
}

/// A lease of an hour never runs out here, and a deadline of a minute is never reached.
#[test]
fn a_crashed_holders_lock_is_freed_by_its_connection_or_else_by_its_lease() {
    for (lock, silent, lease, is_freed) in [
        ("grpc-lock", false, "1h", true),
        ("grpc-lock", true, "1h", false),
        ("grpc-lock", true, "300ms", true),
        ("redis-lock", false, "1h", false),
        ("redis-lock", false, "300ms", true),
    ] {
        let deadline = if is_freed { "1m" } else { "500ms" };
        let workspace = Workspace::with(&format!(
            "keys.count = 1
            operation.add = {{ kind = 'increment', work = '5ms' }}
            fault = [{{ kind = 'crash', share = 1, silent = {silent} }}]
            strategy.{lock}.lease = '{lease}'
            [load]
            clients = 2
            deadline = '{deadline}'
            warmup = '0s'
            duration = '1ms'
            trials = 1"
        ));
        let result = workspace.run("run w.toml --json").exits(0).json();
        let takeovers = figure(&result, "cells.0.takeover_us.count");
        assert_eq!(takeovers > 0.0, is_freed, "{lock}, {lease}, {silent}");
    }
}

/// Only strategies that are safe under any of these faults, on a store that survives a restart.
fn mixed_faults(seed: u64) -> String {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let store = ["mysql", "redis", "memory"][seed as usize % 3];
    let lock = *["redis", "grpc"].choose(&mut random).unwrap();
    let own = if store == "mysql" {
        *["row-lock", "get-lock", "optimistic"]
            .choose(&mut random)
            .unwrap()
    } else {
        "optimistic"
    };
    let mut faults = vec![
        format!(
            "{{ kind = 'pause', share = 0.01, length = '150ms', before = '{}' }}",
            ["commit", "release"].choose(&mut random).unwrap()
        ),
        format!(
            "{{ kind = 'crash', share = 0.005, silent = {} }}",
            random.random_bool(0.3)
        ),
        "{ kind = 'disconnect', share = 0.01 }".into(),
    ];
    for (server, from) in [(lock, 100), (store, 600)]
        .into_iter()
        .filter(|(server, _)| *server != "memory")
    {
        let kinds: &[_] = if server == "redis" && store != "redis" {
            &["freeze", "restart", "failover"]
        } else {
            &["freeze", "restart"]
        };
        let kind = kinds.choose(&mut random).unwrap();
        let at = from + random.random_range(0..200);
        let length = random.random_range(1..250);
        faults.push(format!(
            "{{ kind = '{kind}', server = '{server}', at = '{at}ms', length = '{length}ms' }}"
        ));
    }
    format!(
        "seed = {seed}
        store = {{ kind = '{store}', durable = false, append_only = true }}
        keys = {{ count = 30, initial = 50 }}
        operation = {{ move = {{ kind = 'transfer', amount = 9, work = '2ms' }}, add = {{ kind = 'increment', keys = [1, 2] }} }}
        load = {{ clients = 6, deadline = '300ms', warmup = '50ms', duration = '1300ms', trials = 1 {} }}
        fault = [{}]
        strategy = {{ {own} = {{}}, {lock}-lock = {{ lease = '60ms', renew = true, fencing = true }} }}",
        if random.random_bool(0.5) { ", rate = 500" } else { "" },
        faults.join(", "),
    )
}

/// `FAULT_RUNS=50` makes it a soak test.
#[test]
fn seeded_runs_of_mixed_faults_end_account_for_everything_and_stay_valid() {
    for seed in 0..std::env::var("FAULT_RUNS").map_or(6, |runs| runs.parse().unwrap()) {
        let workload = mixed_faults(seed);
        println!("{workload}");
        let result = Workspace::with(&workload)
            .run("run w.toml --json")
            .exits(0)
            .json();
        for cell in items(&result["cells"]) {
            assert_accounted_for(cell);
            assert!(cell["audit"]["verdict"] == "valid" && figure(cell, "outcomes.offered") > 0.0);
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn no_process_of_a_frozen_postgres_outlives_kill_9() {
    let workspace =
        with_fault("{ kind = 'freeze', server = 'postgres', at = '0s', length = '1h' }");
    let running = workspace.start("run w.toml --set store.kind=postgres --set load.duration=1h");
    let children = |pid: &str| {
        let listed =
            std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
        listed
            .split_whitespace()
            .map(String::from)
            .collect::<Vec<_>>()
    };
    let mut backends = Vec::new();
    wait_until("it is frozen", || {
        backends = children(&running.id().to_string())
            .iter()
            .flat_map(|server| children(server))
            .collect();
        !backends.is_empty()
            && backends
                .iter()
                .all(|pid| matches!(process_state(pid), Some('T' | 'Z')))
    });
    running.signal(Signal::SIGKILL);
    wait_until("its processes have ended", || {
        !backends.iter().any(|pid| is_alive(pid))
    });
}

const WITHOUT_TRANSACTIONS: &str = "
seed = 1
store = { kind = 'redis', transactions = false }
keys.count = 2
network.rtt = '2ms'
load = { clients = 8, warmup = '0s', duration = '1s', trials = 1 }
";

#[test]
fn an_operation_that_a_fence_stops_between_two_rows_is_torn() {
    let parts = "operation.take = { kind = 'debit', keys = 2 }\nstrategy.redis-lock = { lease = '4ms', fencing = true }";
    let workspace = Workspace::with(&format!("{WITHOUT_TRANSACTIONS}{parts}"));
    let result = workspace
        .run("run w.toml --json --set keys.count=10")
        .exits(4)
        .json();
    assert!(
        figure(&result, "cells.0.audit.torn") > 0.0
            && figure(&result, "cells.0.outcomes.unknown") == 0.0
    );
}

/// Under `key-set` a read of all three keys does not meet a transfer, which takes two.
#[test]
fn a_reader_that_its_lock_does_not_keep_from_a_writer_is_caught() {
    let parts = "operation = { move = { kind = 'transfer' }, look = { kind = 'read', keys = 3 } }\n[strategy.grpc-lock]";
    let workspace = Workspace::with(&format!("{WITHOUT_TRANSACTIONS}{parts}"));
    let run = "run w.toml --json --set keys.count=3";
    assert_eq!(
        figure(
            &workspace.run(run).exits(0).json(),
            "cells.0.audit.impossible_reads"
        ),
        0.0
    );
    let broken = workspace
        .run(&format!(
            "{run} --set strategy.grpc-lock.granularity=key-set"
        ))
        .exits(4)
        .says("stale or torn");
    assert!(figure(&broken.json(), "cells.0.audit.impossible_reads") > 0.0);
}
