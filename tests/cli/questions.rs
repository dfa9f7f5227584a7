//! Verdicts, sweeps, plans, capacity and fits.

use crate::COUNTER;
use crate::common::*;

const SDM91: &str =
    "load,throughput\n1,64.9\n18,995.9\n36,1652.4\n72,1853.2\n108,1828.9\n144,1775.0\n216,1702.2\n";

#[test]
fn the_verdict_passes_over_the_control_and_the_ceiling_and_states_its_caveat() {
    let ran = Workspace::with(&format!("{COUNTER}[strategy.atomic]"))
        .run("run w.toml --json")
        .exits(0)
        .says("Warning: few-samples");
    let verdict = &ran.json()["verdicts"][0];
    assert_eq!(verdict["recommended"], "local-mutex");
    let reason = verdict["reason"].as_str().unwrap();
    assert!(
        reason.contains("one process") && reason.contains("atomic would give"),
        "{reason}"
    );
}

#[test]
fn a_missed_slo_is_exit_1() {
    let workspace = Workspace::with(COUNTER);
    workspace
        .run("run w.toml --set slo.p99=500us")
        .exits(1)
        .says("No safe strategy meets the SLO");
    workspace
        .run("run w.toml --set slo.p99=1h")
        .exits(0)
        .says("meets the SLO");
    workspace
        .run("run w.toml --set slo.p99=1h --set load.trials=1")
        .exits(0)
        .says("more trials must prove");
    let own = workspace
        .run("run w.toml --json --set slo.p99=1h --set operation.add.slo.p99=500us")
        .exits(1)
        .json();
    assert_eq!(
        [
            &own["cells"][0]["slo"],
            &own["cells"][0]["operations"]["add"]["slo"]
        ],
        ["met", "missed"]
    );
}

#[test]
fn a_delay_is_added_to_each_round_trip_of_the_server_that_it_names() {
    let workspace = Workspace::with(&format!("{COUNTER}[strategy.grpc-lock]"));
    let result = workspace
        .run("run w.toml --json --set load.clients=1 --set network.rtt=1h --set network.grpc=10ms --only grpc-lock")
        .exits(0)
        .json();
    assert_eq!(figure(&result, "cells.0.round_trips_per_commit"), 2.0);
    assert!(figure(&result, "cells.0.latency_us.all.min") >= 20_900.0);
}

#[test]
fn a_sweep_has_a_cell_and_a_verdict_for_each_point_and_fits_the_clients() {
    let sweep = "sweep w.toml --out r --only local-mutex --set load.trials=1 --set keys.count=9 --vary load.clients=1,2,3,4 --vary operation.add.keys=1,[1,2]";
    let workspace = Workspace::with(COUNTER);
    workspace
        .run(sweep)
        .exits(0)
        .says("About 8 trials")
        .says("Over load.clients, with operation.add.keys=[1,2]: local-mutex throughout");
    let result = workspace.result("r");
    assert_eq!(
        ["cells", "verdicts", "scalability"].map(|list| items(&result[list]).len()),
        [8, 8, 2]
    );
    assert_eq!(
        result["cells"][3]["settings"],
        serde_json::json!({"load.clients": 2, "operation.add.keys": [1, 2]})
    );
}

#[test]
fn a_bad_point_or_too_many_stop_a_sweep_before_it_starts() {
    let workspace = Workspace::with(COUNTER);
    let many = (1..=101)
        .map(|number| number.to_string())
        .collect::<Vec<_>>()
        .join(",");
    workspace
        .run("sweep w.toml --vary load.clients=4,0")
        .exits(2)
        .says("load.clients: 0 is too little");
    workspace
        .run("sweep w.toml --vary load.clinets=4")
        .exits(2)
        .says("did you mean `clients`?");
    workspace
        .run(&format!(
            "sweep w.toml --vary load.clients={many} --vary keys.count={many}"
        ))
        .exits(2)
        .says("limit of 10000");
}

#[test]
fn a_plan_connects_to_nothing_and_writes_nothing() {
    let workspace = Workspace::new();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let plan = format!(
        "plan flash-sale --mysql mysql://u:hunter2@{}/d",
        listener.local_addr().unwrap()
    );
    workspace
        .run(&plan)
        .exits(0)
        .says("FOR UPDATE")
        .says("CREATE TABLE lockbench_")
        .says("64 connections to mysql")
        .hides("hunter2");
    let planned = workspace.run(&format!("{plan} --json")).exits(0).json();
    assert!((figure(&planned, "seconds_under_load") - 7.0 * 3.0 * 0.7).abs() < 1e-9);
    assert!((figure(&planned, "most_seconds_under_load") - 42.0 * 0.7).abs() < 1e-9);
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err() && !workspace.path("results").exists());
}

#[test]
fn capacity_keeps_every_probe_and_confirms_a_rate_that_met_the_slo() {
    let workspace = Workspace::with(COUNTER);
    workspace
        .run("capacity w.toml")
        .exits(2)
        .says("--set slo.p99=50ms");
    let flags = "--only local-mutex --set slo.p99=300ms --set load.rate=500 --set load.deadline=400ms --set load.trials=1";
    workspace
        .run(&format!("capacity w.toml --out r {flags}"))
        .exits(0)
        .says("bottleneck");
    let result = workspace.result("r");
    let rate = figure(&result, "capacity.0.rate.estimate");
    assert!(
        rate >= 90.0,
        "even 20 arrivals in a trial missed a target of 300 ms"
    );
    assert!(
        rate < 2500.0,
        "at a millisecond each, 220 ms of arrivals would leave too long a queue"
    );
    assert_eq!(figure(&result, "capacity.0.headroom"), rate / 500.0);
    let probes = items(&result["cells"]);
    assert!(
        probes
            .iter()
            .any(|cell| cell["settings"]["load.rate"].as_f64() > Some(rate))
    );
    assert!(
        probes
            .iter()
            .filter(|cell| cell["settings"]["load.rate"] == rate)
            .all(|cell| figure(cell, "p99_us.estimate") <= 300_000.0)
    );
}

#[test]
fn capacity_searches_only_once_for_what_cannot_be_taken() {
    let flags = "--set slo.p99=20s --set load.trials=2 --set operation.add.kind=debit --set keys.initial=40";
    let command = format!("capacity w.toml --json {flags}");
    let result = Workspace::with(COUNTER).run(&command).exits(0).json();
    let searches = items(&result["capacity"]).iter();
    let searches = searches.map(|found| {
        (
            found["strategy"].as_str().unwrap(),
            items(&found["limits"]).len(),
        )
    });
    assert_eq!(Vec::from_iter(searches), [("local-mutex", 2), ("none", 1)]);
}

#[test]
fn a_probe_that_sold_out_proves_nothing() {
    let flags = "--only local-mutex --set slo.p99=20s --set load.trials=1 --set operation.add.kind=debit --set keys.initial=40";
    let result = Workspace::with(COUNTER)
        .run(&format!("capacity w.toml --json {flags}"))
        .exits(0)
        .json();
    assert_eq!(
        (
            &result["capacity"][0]["bottleneck"],
            &result["capacity"][0]["is_floor"]
        ),
        (&"sold-out".into(), &true.into())
    );
    assert!((90.0..400.0).contains(&figure(&result, "capacity.0.rate.estimate")));
}

#[test]
fn fit_reads_a_table_however_it_was_saved() {
    let workspace = Workspace::new();
    let fit = |text: &str| {
        workspace.write("t.csv", text);
        workspace.run("fit t.csv --json")
    };
    let clean = fit(SDM91).exits(0).json();
    assert!((figure(&clean, "peak_load") - 96.5).abs() < 0.05);
    let german = SDM91
        .replace(',', ";")
        .replace('.', ",")
        .replace("1652", "1.652");
    let titled = format!(
        "\u{feff}Results, May\r\n\r\n{}",
        SDM91
            .replace("load,throughput", " Load , Throughput (ops/s)")
            .replace('\n', "\r\n,\r\n")
    );
    let psql = SDM91
        .replace(',', " | ")
        .replacen('\n', "\n-----+------\n", 1)
        + "(7 rows)\n";
    let bare = SDM91.split_once('\n').unwrap().1.replace('\n', ",\n");
    for text in [german, titled, psql, bare, SDM91.replace(',', "\t")] {
        assert_eq!(fit(&text).exits(0).json(), clean, "{text}");
    }
    for ending in ["\n", "\r\n"] {
        fit(&format!("title\n{}", SDM91.replace("36,1652.4", "\n36,n/a")).replace('\n', ending))
            .exits(2)
            .says("line 6: `n/a` is not a number");
    }
    fit(&SDM91.replace("64.9", "64,9"))
        .exits(2)
        .says("line 2: it has more columns");
    fit("load,throughput\n1,5\n2,9\n")
        .exits(2)
        .says("at least 4");
    fit("a,b\n1,5\n")
        .exits(2)
        .says("no header line with `load` and `throughput`");
}
