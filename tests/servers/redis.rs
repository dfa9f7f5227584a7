use crate::common::*;
use crate::lab::{Server, block_on, system};

const HOT: &str = "
keys.count = 1
operation.add = { kind = 'increment', work = '1ms' }
load = { clients = 6, deadline = '10s', warmup = '0s', duration = '500ms', trials = 1 }
[strategy.redis-lock]
";

fn calls(server: &Server, command: &str) -> f64 {
    let statistics = server
        .redis::<::redis::InfoDict>("INFO commandstats")
        .get::<String>(&format!("cmdstat_{command}"));
    statistics.map_or(0.0, |line| {
        line.split(['=', ',']).nth(1).unwrap().parse().unwrap()
    })
}

#[test]
fn attempts_and_round_trips_agree_with_the_servers_own_count() {
    let server = Server::start("redis");
    let result = Workspace::with(HOT)
        .run(&format!("run w.toml --json --redis {}", server.url()))
        .exits(0)
        .json();
    let cell = cell(&result, "redis-lock");
    assert_eq!(sent(cell, "attempts"), calls(&server, "set"));
    assert_eq!(sent(cell, "outcomes.committed"), calls(&server, "evalsha"));
    assert_eq!(
        sent(cell, "round_trips"),
        calls(&server, "set") + calls(&server, "evalsha")
    );
    assert!(figure(cell, "retries.busy") > 0.0);
}

#[test]
fn a_woken_waiter_never_retries() {
    let result = Workspace::with(&format!("{HOT}wait = 'notify'"))
        .run("run w.toml --json")
        .exits(0)
        .json();
    let cell = cell(&result, "redis-lock");
    assert_eq!(
        [
            figure(cell, "conflict_rate"),
            figure(cell, "outcomes.timed_out")
        ],
        [0.0; 2]
    );
    assert!(figure(cell, "contention_rate") > 0.9);
}

#[test]
fn scripts_that_the_server_forgets_are_loaded_again() {
    let server = Server::start("redis");
    let workspace = Workspace::with(HOT);
    let running = workspace.start(&format!(
        "run w.toml --json --set load.duration=2s --redis {}",
        server.url()
    ));
    wait_until("locks are being released", || {
        calls(&server, "evalsha") > 0.0
    });
    server.redis::<()>("SCRIPT FLUSH");
    let result = running.finish().exits(0).json();
    assert_eq!(
        figure(&result, "cells.0.outcomes.committed"),
        figure(&result, "cells.0.outcomes.offered")
    );
}

#[test]
fn a_wrong_password_or_a_missing_right_is_exit_3() {
    let server = Server::start("redis");
    let workspace = Workspace::with(HOT);
    server.redis::<()>("ACL SETUSER nosets on >hunter2 ~* +@all -set");
    workspace
        .run(&format!("run w.toml --redis {}", server.url_as(":hunter2")))
        .exits(3)
        .says("assword")
        .hides("hunter2");
    workspace
        .run(&format!(
            "run w.toml --redis {}",
            server.url_as("nosets:hunter2")
        ))
        .exits(3)
        .says("the user needs this command")
        .hides("hunter2");
    assert!(!workspace.path("results").exists());
}

#[test]
fn a_password_in_the_users_place_is_not_saved() {
    let server = Server::start("redis");
    let workspace = Workspace::with(HOT);
    let run = format!("run w.toml --out r --redis {}", server.url_as("hunter2"));
    workspace
        .run(&run)
        .exits(3)
        .says("after a colon")
        .hides("hunter2");
    server.redis::<()>("ACL SETUSER default nopass");
    workspace.run(&run).exits(0).hides("hunter2");
    for file in std::fs::read_dir(workspace.path("r")).unwrap() {
        assert!(
            !std::fs::read_to_string(file.unwrap().path())
                .unwrap()
                .contains("hunter2")
        );
    }
}

#[test]
fn a_replica_is_refused_even_if_the_user_may_not_ask_for_info() {
    let server = Server::start("redis");
    server.redis::<()>("ACL SETUSER blind on >hunter2 ~* +@all -info");
    server.redis::<()>("REPLICAOF 127.0.0.1 0");
    Workspace::with(HOT)
        .run(&format!(
            "run w.toml --redis {}",
            server.url_as("blind:hunter2")
        ))
        .exits(3)
        .says("read-only replica");
}

#[test]
fn evictions_are_counted_where_there_can_be_any() {
    let server = Server::start("redis");
    let evicted = || {
        let counters = block_on(system("redis").counters(server.url())).unwrap();
        counters.get("evicted_keys").copied()
    };
    assert_eq!(evicted(), None);
    server.redis::<()>("SET lock 1 EX 1000");
    server.redis::<()>("CONFIG SET maxmemory-policy volatile-lru maxmemory 1");
    assert_eq!(evicted(), Some(1));
}
