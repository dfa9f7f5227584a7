//! Lock libraries of the user's, behind adapters.

use nix::sys::signal::Signal;

use crate::common::*;

fn workspace(manner: &str) -> Workspace {
    Workspace::with(&format!(
        "keys.count = 2
        operation.add = {{ kind = 'increment', keys = [1, 2], work = '1ms' }}
        load = {{ clients = 3, deadline = '100ms', warmup = '0s', duration = '200ms', trials = 1 }}
        [strategy.mine]
        use = 'adapter'
        command = ['python3', '{ROOT}/tests/programs/adapter.py', '{manner}']"
    ))
}

#[test]
fn the_shipped_adapters_keep_the_data_on_their_real_servers() {
    let flags = "--set operation.update.keys=[1,2] --set load.clients=4 --set load.deadline=10s \
                 --set strategy.redis-py.renew=true --set strategy.node-redlock.renew=true";
    let result = Workspace::new()
        .run(&format!(
            "run {ROOT}/examples/adapters/adapters.toml --json --threads 2 {BRIEFLY} {flags}"
        ))
        .exits(0)
        .says("An empty call through the pipe takes")
        .json();
    for label in ["redis-py", "node-redlock", "curator"] {
        let cell = cell(&result, label);
        assert_accounted_for(cell);
        assert!(figure(cell, "audit.acknowledged_writes") > 0.0, "{label}");
        assert!(figure(cell, "empty_call_us") > 0.0);
        assert_eq!(figure(cell, "audit.overlaps"), 0.0);
    }
}

#[test]
fn an_adapter_that_does_not_lock_is_caught_and_one_that_logs_much_is_not_hindered() {
    workspace("cheats")
        .run("run w.toml")
        .exits(4)
        .says("mine BROKE THE DATA");
    let result = workspace("logs")
        .run("run w.toml --json --set load.deadline=1m")
        .exits(0)
        .json();
    assert!(figure(&result, "cells.0.outcomes.committed") > 0.0);
}

#[test]
fn a_program_that_misbehaves_ends_the_run_with_the_cause() {
    for (manner, words) in [
        (
            "exits",
            "ended (exit status: 1). The end of its stderr: gave up on",
        ),
        ("hangs", "The end of its stderr: waiting for ever"),
        ("chatters", "wrote `connected!`, which is no reply"),
        ("floods", "a line of over 64 KiB"),
    ] {
        workspace(manner).run("run w.toml").exits(3).says(words);
    }
    workspace("")
        .run("run w.toml --set \"strategy.mine.command=['no-such-program']\"")
        .exits(3)
        .says("cannot start `no-such-program`");
}

#[test]
fn no_child_or_grandchild_outlives_lockbench_even_if_it_is_killed() {
    for is_killed in [false, true] {
        let workspace = workspace("forks");
        let flags = if is_killed {
            "--set load.duration=1h"
        } else {
            ""
        };
        let running = workspace.start(&format!("run w.toml {flags}"));
        let pids = || std::fs::read_to_string(workspace.path("pids")).unwrap_or_default();
        wait_until("all have started", || pids().lines().count() == 3);
        if is_killed {
            running.signal(Signal::SIGKILL);
        }
        running.finish();
        wait_until("all have ended", || {
            !pids().split_whitespace().any(is_alive)
        });
    }
}

#[test]
fn a_plan_and_a_saved_result_start_no_command() {
    let workspace = workspace("forks");
    workspace
        .run("plan w.toml")
        .exits(0)
        .says("adapter.py forks -- your program, 3 of it");
    assert!(!workspace.path("pids").exists());
    workspace.run("run w.toml --out r").exits(0);
    std::fs::remove_file(workspace.path("pids")).unwrap();
    workspace.run("report r").exits(0);
    workspace.run("compare r r").exits(0);
    assert!(!workspace.path("pids").exists());
}

#[test]
fn an_adapter_that_fails_every_call_has_passed_nothing() {
    let workspace = workspace("fails");
    workspace
        .run("run w.toml --set strategy.local-mutex={}")
        .exits(3)
        .says("committed nothing: all")
        .says("no route to the lock");
}

#[test]
fn verify_keeps_the_operations_and_needs_the_lease_to_run_out() {
    let transfers = "--set keys.count=100 --set \"operation.add={kind='transfer'}\"";
    workspace("locks-the-first")
        .run(&format!("verify w.toml --hazard contention {transfers}"))
        .exits(4);
    workspace("")
        .run("verify w.toml --hazard long-pause")
        .exits(3)
        .says("its lease did not run out");
}
