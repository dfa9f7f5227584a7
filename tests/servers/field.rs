//! Every lock under faults and jobs, the clusters, and the ways of using a lock.

use lockbench::unstable::registry::STRATEGIES;

use crate::common::*;
use crate::lab::Server;

fn locks() -> impl Iterator<Item = (&'static str, bool, bool)> {
    STRATEGIES
        .iter()
        .filter(|row| !row.runs_command)
        .filter_map(|row| {
            Some((
                row.name,
                row.lock?.traits().expires,
                row.lock?.traits().fences,
            ))
        })
}

#[test]
fn all_locks_runs_every_strategy() {
    let result = Workspace::new()
        .run(&format!(
            "run all-locks --json {BRIEFLY} --set load.clients=4"
        ))
        .exits(0)
        .json();
    for row in STRATEGIES
        .iter()
        .filter(|row| !row.runs_command && row.name != "as-written")
    {
        assert_eq!(
            cell(&result, row.name)["audit"]["verdict"],
            if row.name == "none" {
                "violated"
            } else {
                "valid"
            }
        );
        assert!(
            figure(cell(&result, row.name), "audit.acknowledged_writes") > 0.0,
            "{}",
            row.name
        );
    }
}

#[test]
fn every_lock_runs_each_tick_of_a_job_at_most_once() {
    let strategies: String = locks()
        .map(|(name, ..)| format!("[strategy.{name}]\n"))
        .collect();
    let workspace = Workspace::with(&format!(
        "store.kind = 'postgres'\noperation.job = {{ kind = 'job', every = '100ms', work = '20ms' }}\nload = {{ clients = 4, warmup = '0s', duration = '600ms', trials = 1 }}\n[strategy.none]\n[strategy.row-lock]\n{strategies}"
    ));
    workspace
        .run("run w.toml --out r")
        .exits(0)
        .says("run twice");
    for cell in items(&workspace.result("r")["cells"]) {
        assert_accounted_for(cell);
        assert_eq!(figure(cell, "outcomes.offered"), 24.0);
        assert_eq!(
            figure(cell, "audit.ticks.run_twice") > 0.0,
            cell["strategy"] == "none"
        );
        assert!(
            figure(cell, "audit.ticks.missed") < 6.0 && figure(cell, "outcomes.failed") == 0.0,
            "{}",
            cell["strategy"]
        );
    }
}

#[test]
fn every_lock_but_the_inserted_row_is_freed_when_its_holder_crashes() {
    let lease = |expires| if expires { "lease = '1s'" } else { "" };
    let strategies: String = locks()
        .map(|(name, expires, _)| format!("{name} = {{ {} }}\n", lease(expires)))
        .collect();
    let load =
        "load = { clients = 2, deadline = '4s', warmup = '0s', duration = '1ms', trials = 1 }";
    let workspace = Workspace::with(&format!(
        "keys.count = 1\noperation.add = {{ kind = 'increment', work = '20ms' }}\n{load}\nfault = [{{ kind = 'crash', share = 1 }}]\n[strategy]\n{strategies}"
    ));
    for cell in items(&workspace.run("run w.toml --json").exits(0).json()["cells"]) {
        let expected = if cell["strategy"] == "insert-lock" {
            0.0
        } else {
            1.0
        };
        assert_eq!(
            figure(cell, "takeover_us.count"),
            expected,
            "{}",
            cell["strategy"]
        );
    }
}

#[test]
fn a_pause_past_the_lease_loses_an_update_unless_it_is_fenced() {
    let pair = |(name, ..): (&str, bool, bool)| {
        format!(
            "{name} = {{ lease = '1s', renew = true, fencing = true }}\n{name}-bare = {{ use = '{name}', lease = '1s', renew = true, unsafe = true }}\n"
        )
    };
    let strategies: String = locks().filter(|(_, _, fences)| *fences).map(pair).collect();
    let load =
        "load = { clients = 2, deadline = '2500ms', warmup = '0s', duration = '1ms', trials = 1 }";
    let workspace = Workspace::with(&format!(
        "keys.count = 1\noperation.add.kind = 'increment'\n{load}\nfault = [{{ kind = 'pause', share = 1, length = '2700ms' }}]\n[strategy]\n{strategies}"
    ));
    for cell in items(&workspace.run("run w.toml --json").exits(0).json()["cells"]) {
        let evidence = if cell["unsafe"] == true {
            "audit.lost_updates"
        } else {
            "leases.fenced_writes"
        };
        assert_eq!(figure(cell, evidence), 1.0, "{}", cell["strategy"]);
    }
}

#[test]
fn etcd_and_zookeeper_keep_exclusion_when_their_leader_is_killed() {
    for system in ["etcd", "zookeeper"] {
        let workspace = Workspace::with(&format!(
            "keys.count = 1
            operation.add = {{ kind = 'increment', work = '50ms' }}
            load = {{ clients = 3, deadline = '20s', warmup = '0s', duration = '2s', trials = 1 }}
            fault = [{{ kind = 'failover', server = '{system}', at = '1s' }}]
            strategy.{system}-lock = {{ nodes = 3, lease = '14500ms', renew = true }}"
        ));
        workspace
            .run(&format!("run w.toml --set strategy.{system}-lock.nodes=1"))
            .exits(2)
            .says("nodes = 3");
        let result = workspace.run("run w.toml --json").exits(0).json();
        let cell = &result["cells"][0];
        assert_eq!(
            [
                figure(cell, "audit.overlaps"),
                figure(cell, "outcomes.committed")
            ],
            [0.0, figure(cell, "outcomes.offered")],
            "{system}"
        );
        assert_eq!(
            cell["granted_lease"],
            if system == "etcd" { "15s" } else { "14500ms" }
        );
    }
}

#[test]
fn redlock_goes_on_without_a_minority_and_wants_a_url_for_each_node() {
    let workspace = Workspace::with(
        "operation.add.kind = 'increment'
        load = { clients = 3, deadline = '9s', warmup = '0s', duration = '1s', trials = 1 }
        fault = [{ kind = 'freeze', server = 'redlock', at = '0s', length = '1h' }]
        [strategy.redlock]",
    );
    let result = workspace.run("run w.toml --json").exits(0).json();
    assert_eq!(
        figure(&result, "cells.0.outcomes.committed"),
        figure(&result, "cells.0.outcomes.offered")
    );
    // A wait for the frozen node would take the whole 18 s that a lease of an hour allows.
    let patient = workspace
        .run("run w.toml --json --set strategy.redlock.lease=1h --set keys.count=1")
        .exits(0)
        .json();
    assert!(figure(&patient, "cells.0.latency_us.all.p50") < 9e6);
    workspace
        .run("run w.toml --set fault= --server redlock=redis://127.0.0.1:1")
        .exits(2)
        .says("for 3 different servers");
    workspace
        .run("run w.toml --set strategy.redlock.fencing=true")
        .exits(2)
        .says("no rising token");
}

#[test]
fn a_busy_insert_lock_on_postgres_aborts_no_statement() {
    let server = Server::start("postgres");
    let run = "run hot-counter --json --only lock --set strategy.lock.use=insert-lock";
    let result = Workspace::new()
        .run(&format!("{run} {BRIEFLY} {}", server.flags()))
        .exits(0)
        .json();
    assert!(figure(&result, "cells.0.retries.busy") > 0.0);
    assert_eq!(
        server.sql("SELECT sum(xact_rollback) FROM pg_stat_database"),
        ["0"]
    );
}

#[test]
fn a_cold_zookeeper_lock_finds_its_queue_made() {
    let workspace = Workspace::with(
        "keys.count = 2000\noperation.add.kind = 'increment'\n[strategy.zookeeper-lock]",
    );
    let result = workspace
        .run(&format!("run w.toml --json {BRIEFLY} --set load.clients=1"))
        .exits(0)
        .json();
    assert_eq!(figure(&result, "cells.0.round_trips_per_commit"), 2.0);
}

#[test]
fn an_advisory_lock_that_timed_out_is_not_kept() {
    let server = Server::start("postgres");
    let workspace = Workspace::with(
        "keys.count = 1\noperation.add = { kind = 'increment', work = '1ms' }\nload = { clients = 8, deadline = '5ms', warmup = '0s', duration = '1h', trials = 1 }\n[strategy.advisory-lock]",
    );
    let running = workspace.start(&format!("run w.toml --json --postgres {}", server.url()));
    // A lock that was kept would stay with its client for good.
    let awaited_holder = "SELECT pid::text FROM pg_locks WHERE locktype = 'advisory' AND granted \
        AND objid IN (SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted)";
    let mut holders = Vec::new();
    wait_until("the lock has changed hands many times", || {
        holders.extend(server.sql(awaited_holder));
        holders.dedup();
        holders.len() > 40
    });
    running.signal(nix::sys::signal::Signal::SIGINT);
    assert!(
        figure(
            &running.finish().exits(130).json(),
            "cells.0.outcomes.timed_out"
        ) > 0.0
    );
}

#[test]
fn a_lock_in_front_keeps_the_waiting_out_of_the_database() {
    let result = Workspace::new()
        .run(&format!("run lock-in-front --json {BRIEFLY}"))
        .exits(0)
        .json();
    let waits = |label| figure(cell(&result, label), "server_counters.mysql.row_lock_waits");
    assert!(waits("row-lock") > 0.0 && waits("grpc-then-row-lock") == 0.0);
}

#[test]
fn without_transactions_a_crash_between_two_rows_breaks_the_total() {
    let workspace = Workspace::new();
    let run = format!("run no-transactions {BRIEFLY} --set load.duration=1s");
    workspace
        .run(&format!("{run} --set fault="))
        .exits(0)
        .hides("violated");
    workspace
        .run(&format!("{run} --set fault.0.share=0.3"))
        .exits(0)
        .says("operations half written");
    workspace
        .run(&format!("{run} --set strategy.optimistic={{}}"))
        .exits(2)
        .says("needs a transaction");
}
