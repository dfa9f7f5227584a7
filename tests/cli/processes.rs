//! These watch the run's children and threads through /proc.
#![cfg(target_os = "linux")]

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::common::*;

const ENDLESS: &str = "
operation.add = { kind = 'increment', work = '1ms' }
load = { clients = 4, warmup = '0s', duration = '200ms', trials = 1000 }
[strategy.grpc-lock]
";

/// Starts a run, waits until a trial is over, and returns it with its lock server's process id.
fn under_way(workspace: &Workspace) -> (Running, String) {
    fs::create_dir(workspace.path("tmp")).unwrap();
    // The tests may themselves run under nohup, which a child inherits.
    let run = format!("--default-signal=HUP {PROGRAM} run w.toml --out r");
    let running = Running::start(
        workspace
            .command_of("env", &run)
            .env("TMPDIR", workspace.path("tmp")),
    );
    // Each trial has its own timer and connections, so the sockets tell trials apart.
    let pid = running.id();
    let mut sockets = std::collections::HashSet::new();
    wait_until("several trials have connected", || {
        let links = fs::read_dir(format!("/proc/{pid}/fd"))
            .unwrap()
            .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        sockets.extend(links.filter(|link| link.to_string_lossy().starts_with("socket:")));
        sockets.len() > 30
    });
    (
        running,
        fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))
            .unwrap()
            .trim()
            .into(),
    )
}

#[test]
fn ctrl_c_saves_what_was_measured_and_cleans_up() {
    let workspace = Workspace::with(ENDLESS);
    let (running, server) = under_way(&workspace);
    running.signal(Signal::SIGINT);
    running.finish().exits(130).says("PARTIAL");
    let result = workspace.result("r");
    assert_eq!(
        (&result["partial"], &result["cells"][0]["audit"]["verdict"]),
        (&true.into(), &"valid".into())
    );
    assert_accounted_for(&result["cells"][0]);
    assert!(!is_alive(&server));
    assert_eq!(fs::read_dir(workspace.path("tmp")).unwrap().count(), 0);
}

#[test]
fn a_hang_up_is_an_interrupt_except_under_nohup() {
    let workspace = Workspace::with(ENDLESS);
    let (running, _) = under_way(&workspace);
    running.signal(Signal::SIGHUP);
    running.finish().exits(130);
    assert_eq!(workspace.result("r")["stopped_by"], "interrupted");

    let running = Running::start(&mut workspace.command_of(
        "nohup",
        &format!("{PROGRAM} run w.toml --out n --set load.trials=9"),
    ));
    wait_until("a trial is saved", || {
        workspace.path("n/result.json").exists()
    });
    running.signal(Signal::SIGHUP);
    running.finish().exits(0);
}

#[test]
fn a_sweep_that_is_killed_leaves_its_trials_so_far() {
    let workspace = Workspace::with(ENDLESS);
    let running = workspace.start("sweep w.toml --out r --vary load.clients=1,2");
    wait_until("a trial is saved", || {
        workspace.path("r/result.json").exists()
    });
    running.signal(Signal::SIGKILL);
    running.finish();
    workspace.run("report r").exits(0).says("PARTIAL");
    assert_accounted_for(&workspace.result("r")["cells"][0]);
}

#[test]
fn an_answer_that_cannot_be_written_is_an_error() {
    let workspace = Workspace::new();
    workspace.write("old.json", include_str!("../fixtures/format-1.json"));
    for command in [
        "report old.json",
        "compare old.json old.json --json",
        "schema",
        "--help",
    ] {
        let full = fs::File::create("/dev/full").unwrap();
        Running::start(workspace.command(command).stdout(full))
            .finish()
            .exits(2)
            .says("cannot write to standard output");
    }
    workspace
        .run("report /dev/zero")
        .exits(2)
        .says("not a whole lockbench result");
}

#[test]
fn no_server_survives_kill_9_and_the_next_run_removes_its_folder() {
    let workspace = Workspace::with(ENDLESS);
    let (running, server) = under_way(&workspace);
    assert!(is_alive(&server));
    running.signal(Signal::SIGKILL);
    wait_until("the server has ended", || !is_alive(&server));
    Running::start(
        workspace
            .command(&format!("run w.toml {BRIEFLY}"))
            .env("TMPDIR", workspace.path("tmp")),
    )
    .finish()
    .exits(0);
    assert_eq!(fs::read_dir(workspace.path("tmp")).unwrap().count(), 0);
}

#[test]
fn a_server_that_dies_is_exit_3_and_the_earlier_trials_are_kept() {
    let workspace = Workspace::with(ENDLESS);
    let (running, server) = under_way(&workspace);
    kill(Pid::from_raw(server.parse().unwrap()), Signal::SIGKILL).unwrap();
    let ran = running.finish().exits(3).says("PARTIAL");
    ran.says("the throw-away grpc: it has ended (signal: 9");
    assert!(!workspace.read("r/result.json").contains("has ended"));
    let result = workspace.result("r");
    assert!(figure(&result, "cells.0.trials.0.throughput") > 0.0);
    assert_accounted_for(&result["cells"][0]);
}
