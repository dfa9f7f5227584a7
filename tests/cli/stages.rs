//! Several tables and rates, from the file to the verdict.

use crate::common::*;

const SALE: &str = "
table.events = { count = 1 }
table.wallets = { count = 50 }
operation.order = { work = '10ms', steps = [{ table = 'wallets', kind = 'debit' }, { table = 'events', kind = 'debit' }] }
operation.browse = { kind = 'read', table = 'events', guarded = false, rate = 50 }
slo.p99 = '400ms'
[load]
arrivals = 'even'
deadline = '30s'
warmup = '0s'
trials = 1
stage = [{ rate = 10, duration = '200ms' }, { name = 'rush', rate = 1000, duration = '100ms' }]
[strategy.local-mutex]
[strategy.none]
";

#[test]
fn each_stage_and_each_table_is_reported() {
    let workspace = Workspace::with(SALE);
    workspace
        .run("run w.toml --out r --threads 2 --verbose")
        .exits(1)
        .says("overloaded in stage rush, and the trial ends before it can recover")
        .says("changed key 0 of events:");
    let result = workspace.result("r");
    let mutex = cell(&result, "local-mutex");
    let offered = items(&mutex["stages"])
        .iter()
        .map(|stage| figure(stage, "outcomes.offered"));
    assert_eq!(Vec::from_iter(offered), [12.0, 105.0]);
    assert_eq!(
        (&mutex["stages"][0]["name"], &mutex["stages"][1]["slo"]),
        (&"1".into(), &"missed".into())
    );
    assert!(mutex.get("recovered_after_s").unwrap().is_null());
    assert_eq!(
        figure(mutex, "audit.tables.wallets.acknowledged_writes"),
        102.0
    );
    assert_eq!(
        cell(&result, "none")["audit"]["tables"]["events"]["verdict"],
        "violated"
    );
    workspace
        .run("report r")
        .exits(0)
        .says("before it can recover");
}

#[test]
fn capacity_scales_all_rates_together_at_each_varied_value() {
    let workspace = Workspace::with(SALE);
    let flags = "--only local-mutex --vary operation.order.work=5ms,20ms --set load.duration=60ms --set slo.p99=60ms --set load.deadline=70ms";
    workspace
        .run(&format!("capacity w.toml --out r {flags}"))
        .exits(0)
        .says("With operation.order.work=20ms:");
    let result = workspace.result("r");
    assert_eq!(
        result["capacity"][1]["settings"]["operation.order.work"],
        "20ms"
    );
    assert_eq!(items(&result["verdicts"]).len(), 2);
    for probe in items(&result["cells"]) {
        let scale = probe["settings"]["load.scale"].as_f64().unwrap();
        assert!((figure(&probe["stages"][1], "rate") / scale - 1050.0).abs() < 1e-6);
        assert!((figure(probe, "terms.rate") / scale - 390.0).abs() < 0.1);
    }
    workspace
        .run("capacity w.toml --vary load.scale=1,2")
        .exits(2)
        .says("sets the rate itself");
}

#[test]
fn fit_reads_bare_numbers_and_tells_series_apart() {
    let workspace = Workspace::new();
    let rows = |series: &str, gamma: f64| {
        [1.0, 2.0, 4.0, 8.0]
            .map(|load: f64| format!("{series}{load},{}\n", gamma * load / (0.9 + 0.1 * load)))
            .concat()
    };
    workspace.write("bare.csv", rows("", 100.0));
    let law = workspace
        .run("fit bare.csv --json")
        .exits(0)
        .hides("appears")
        .json();
    assert!((figure(&law, "gamma") - 100.0).abs() < 0.01);
    workspace.write(
        "two.csv",
        format!(
            "db,load,tps\n{}{}",
            rows("old,", 100.0),
            rows("new,", 300.0)
        ),
    );
    workspace
        .run("fit two.csv")
        .says("the load 1 appears 2 times")
        .says("--by COLUMN");
    let laws = workspace.run("fit two.csv --by DB --json").exits(0).json();
    assert!(laws[1]["strategy"] == "new" && (figure(&laws[1], "gamma") - 300.0).abs() < 0.01);
}
