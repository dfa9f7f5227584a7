//! Runs of several processes.

use serde_json::Value;

use crate::common::*;
use crate::lab::Server;

const SALE: &str = "
keys = { count = 20, distribution = 'hotspot', hot = 1 }
operation.buy = { kind = 'debit', keys = [1, 2], work = '2ms' }
load = { clients = 8, rate = 200, deadline = '20s', warmup = '100ms', duration = '1s', trials = 1 }
[strategy]
optimistic = {}
redis-lock = {}
none = {}
";

fn verdicts(result: &Value) -> Vec<&str> {
    items(&result["cells"])
        .iter()
        .map(|cell| cell["audit"]["verdict"].as_str().unwrap())
        .collect()
}

#[test]
fn four_shards_under_mpirun_offer_what_one_process_would() {
    let mysql = Server::shared("mysql");
    let redis = Server::start("redis");
    let workspace = Workspace::with(SALE);
    let run = format!(
        "run w.toml {} --redis {} --set strategy.row-lock={{}} --run-id sale",
        mysql.flags(),
        redis.url()
    );
    let mut mpirun = workspace.command_of(
        "mpirun",
        &format!("--oversubscribe -n 4 {PROGRAM} {run} --shard auto --out all"),
    );
    mpirun.envs([
        ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
        ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ]);
    Running::start(&mut mpirun)
        .finish()
        .exits(0)
        .says("SHARD 3");
    assert_eq!([mysql.contents(), redis.contents()].concat(), [""; 0]);

    let merged = workspace.run("merge all --out all --json").exits(0).json();
    let alone = workspace
        .run(&format!("{run} --out alone --json"))
        .exits(0)
        .json();
    let shards = [0, 1, 2, 3].map(|shard| workspace.result(&format!("all/shard-{shard}")));
    assert_eq!(verdicts(&merged), ["valid", "valid", "violated", "valid"]);
    for label in ["optimistic", "redis-lock", "none", "row-lock"] {
        let whole = cell(&merged, label);
        assert_accounted_for(whole);
        for count in [
            "outcomes.committed",
            "attempts",
            "round_trips",
            "latency_us.hot.count",
            "audit.acknowledged_writes",
        ] {
            assert_eq!(
                figure(whole, count),
                shards
                    .iter()
                    .map(|shard| figure(cell(shard, label), count))
                    .sum::<f64>(),
                "{count}"
            );
        }
        let slowest = shards
            .iter()
            .map(|shard| figure(cell(shard, label), "latency_us.all.max"))
            .fold(0.0, f64::max);
        assert_eq!(figure(whole, "latency_us.all.max"), slowest);
        for count in (0..20)
            .map(|key| format!("hottest_keys.{key}.operations"))
            .chain(["outcomes.offered".into()])
        {
            assert_eq!(
                figure(whole, &count),
                figure(cell(&alone, label), &count),
                "{count}"
            );
        }
        assert!(whole["audit"]["overlaps"].is_null());
    }
    let reordered = workspace
        .run("merge all/shard-3 all/shard-1 all/shard-0 all/shard-2 --json")
        .exits(0)
        .json();
    // The encoding also tells how far a histogram had grown, which depends on the order.
    for name in ["count", "min", "mean", "p50", "p90", "p99", "max"] {
        let path = format!("cells.0.latency_us.all.{name}");
        assert_eq!(figure(&reordered, &path), figure(&merged, &path), "{name}");
    }
    workspace.run("compare alone all").exits(0);
    workspace.run("compare alone all/shard-1").exits(5);
    workspace.run("report all").exits(0).says("in 4 processes");

    workspace
        .run("merge all/shard-0 all/shard-1 all/shard-3")
        .exits(2)
        .says("shard 2 is missing");
    workspace
        .run("merge all all/shard-1")
        .exits(2)
        .says("both shard 1");
    workspace
        .run("merge all alone")
        .exits(2)
        .says("alone is the result of a whole run");
    let token = shards[2]["environment"]["shard"]["token"].as_str().unwrap();
    workspace.write(
        "foreign.json",
        workspace
            .read("all/shard-2/result.json")
            .replace(token, "another"),
    );
    workspace
        .run("merge all/shard-0 all/shard-1 foreign.json all/shard-3")
        .exits(2)
        .says("foreign.json (shard 2) is not of the same run");
}

#[test]
fn the_kubernetes_jobs_arguments_give_the_whole_result_on_shard_0() {
    let manifest = include_str!("../../examples/kubernetes-job.yaml");
    let between = |start, end| {
        manifest
            .split_once(start)
            .unwrap()
            .1
            .split_once(end)
            .unwrap()
            .0
    };
    let arguments = between("args:", "envFrom:")
        .replace("- ", "")
        .replace("/workload/workload.toml", "w.toml");
    let mysql = Server::shared("mysql");
    let redis = Server::start("redis");
    let pods = ["0", "1", "2", "3"].map(|index| {
        let workspace = Workspace::with(between("workload.toml: |", "---"));
        let mut pod = workspace.command(&format!("{arguments} {BRIEFLY}"));
        pod.envs([
            ("JOB_COMPLETION_INDEX", index),
            ("LOCKBENCH_MYSQL", mysql.url()),
            ("LOCKBENCH_REDIS", redis.url()),
        ]);
        (Running::start(&mut pod), workspace)
    });
    let logs = pods.map(|(pod, _desk)| pod.finish().exits(0));
    assert!(logs[1..].iter().all(|log| log.stdout.is_empty()));
    assert_eq!(verdicts(&logs[0].json()), ["valid"; 3]);
    assert_eq!(
        figure(&logs[0].json(), "cells.0.trials.0.service.clients"),
        64.0
    );
}

/// Starts one of three shards on a Redis store.
fn shard(workspace: &Workspace, redis: &Server, index: u32, flags: &str) -> Running {
    let patience = if flags.contains("--patience") {
        ""
    } else {
        "--patience 5s"
    };
    let id = format!("--run-id sale {patience} --json --only optimistic");
    workspace.start(&format!(
        "run w.toml {} --shard {index}/3 {id} {flags}",
        redis.flags()
    ))
}

#[track_caller]
fn assert_ends_unknown(shard: Running, words: &str) {
    let result = shard.finish().exits(3).says(words).json();
    assert_eq!(
        (&result["partial"], verdicts(&result)),
        (&true.into(), vec!["unknown"])
    );
}

#[test]
fn a_shard_that_never_arrives_ends_the_others() {
    let redis = Server::start("redis");
    let workspace = Workspace::with(SALE);
    for (present, absent) in [([0, 1], 2), ([1, 2], 0)] {
        for running in present.map(|index| {
            shard(
                &workspace,
                &redis,
                index,
                &format!("--out without-{absent}-{index}"),
            )
        }) {
            assert_ends_unknown(running, &format!("shard {absent} did not arrive"));
        }
        assert_eq!(redis.contents(), [""; 0]);
    }
    workspace.run("report without-2-0").exits(0);
}

#[test]
fn a_shard_that_dies_leaves_the_verdict_unknown_and_never_violated() {
    for victim in [2, 0] {
        let redis = Server::start("redis");
        let workspace = Workspace::with(SALE);
        let mut shards = Vec::from(
            [0, 1, 2].map(|index| shard(&workspace, &redis, index, "--set load.duration=4s")),
        );
        wait_until("all have written", || {
            redis.redis::<Option<u32>>("HGET lockbench:sale:1:data version:0") > Some(50)
        });
        drop(shards.remove(victim));
        shards.into_iter().for_each(|running| {
            assert_ends_unknown(running, &format!("shard {victim} has been silent"))
        });
        assert_eq!(redis.contents().is_empty(), victim != 0);
    }
}

#[test]
fn shards_that_disagree_or_are_doubled_put_no_load_on() {
    let redis = Server::start("redis");
    let workspace = Workspace::with(SALE);
    let first = [
        shard(&workspace, &redis, 0, "--patience 1m"),
        shard(&workspace, &redis, 1, "--patience 1m"),
    ];
    wait_until("shard 1 has joined", || {
        redis.redis("HEXISTS lockbench:sale:0:board hello:0:1")
    });
    shard(&workspace, &redis, 1, "")
        .finish()
        .exits(2)
        .says("shard 1 has joined the run sale already");
    shard(&workspace, &redis, 2, "--set load.rate=201")
        .finish()
        .exits(2)
        .says("not set for the same run");
    for running in first {
        running.finish().says("shard 2 and shard 0").hides("Saved");
    }
    assert_eq!(redis.contents(), [""; 0]);
}

#[test]
fn a_shard_with_a_lock_server_of_its_own_is_refused_before_a_lock_is_blamed() {
    let [store, one, other] = ["postgres", "redis", "redis"].map(Server::start);
    let workspace = Workspace::with(SALE);
    let shard = |index, lock: &Server| {
        let flags = format!("{} --redis {} --only redis-lock", store.flags(), lock.url());
        workspace.start(&format!(
            "run w.toml {flags} --shard {index}/2 --run-id sale"
        ))
    };
    for running in [shard(0, &one), shard(1, &other)] {
        running
            .finish()
            .says("give all shards the same servers")
            .hides("Saved");
    }
}

#[test]
fn processes_serve_a_run_a_sweep_and_a_search() {
    let workspace = Workspace::with(&format!("store.kind = 'redis'\n{SALE}"));
    let flags =
        format!("w.toml --processes 3 --json --only optimistic {BRIEFLY} --set load.arrivals=even");
    let sweep = workspace
        .run(&format!("sweep {flags} --vary load.rate=100,200"))
        .exits(0)
        .json();
    assert_eq!(
        [0, 1].map(|cell| figure(&sweep["cells"][cell], "outcomes.offered")),
        [30.0, 60.0]
    );
    let search = workspace
        .run(&format!(
            "capacity {flags} --set slo.p99=200ms --set load.deadline=300ms"
        ))
        .exits(0)
        .json();
    for probe in items(&search["cells"]) {
        assert!(
            (figure(probe, "outcomes.offered") - 0.3 * figure(probe, "terms.rate")).abs() <= 1.0
        );
    }
    assert_eq!(search["capacity"][0]["strategy"], "optimistic");
}

#[test]
fn an_interrupt_stops_every_process_and_the_audit_still_holds() {
    let redis = Server::start("redis");
    let workspace = Workspace::with(SALE);
    let running = workspace.start(&format!(
        "run w.toml {} --processes 3 --run-id sale --json --set load.duration=1h",
        redis.flags()
    ));
    wait_until("all have written", || {
        redis.redis::<Option<u32>>("HGET lockbench:sale:1:data version:0") > Some(100)
    });
    running.signal(nix::sys::signal::Signal::SIGINT);
    assert_eq!(verdicts(&running.finish().exits(130).json()), ["valid"]);
    assert_eq!(redis.contents(), [""; 0]);
}

#[test]
fn all_shards_take_the_rounds_that_a_budget_adds() {
    let result = Workspace::with(SALE)
        .run(
            "run w.toml --json --processes 2 --set store.kind=redis --set load.margin=0.1% \
             --set load.warmup=0s --set load.duration=200ms --set load.trials=2 \
             --set load.budget=1700ms",
        )
        .exits(0)
        .json();
    let trials = |label| items(&cell(&result, label)["trials"]).len();
    assert_eq!(["optimistic", "redis-lock", "none"].map(trials), [3, 3, 2]);
    items(&result["cells"])
        .iter()
        .for_each(assert_accounted_for);
}
