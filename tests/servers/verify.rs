//! `lockbench verify` must agree with theory.

use serde_json::Value;

use crate::common::*;

const LOCKS: &str = "
operation.add.kind = 'increment'
store.kind = 'mysql'
[strategy]
row-lock = {}
fenced = { use = 'redis-lock', fencing = true }
redis-lock = {}
del = { use = 'redis-lock', release = 'del' }
own = { use = 'get-lock', connection = 'own' }
local-mutex = {}
insert-lock = {}
";

fn with_verdict<'a>(result: &'a Value, label: &str, verdict: &str) -> Vec<&'a str> {
    let rows = items(&result["safety"])
        .iter()
        .filter(|row| row["strategy"] == label && row["verdict"] == verdict);
    rows.inspect(|row| assert!(verdict != "survived" || figure(row, "struck") > 0.0))
        .map(|row| row["hazard"].as_str().unwrap())
        .collect()
}

#[test]
fn holder_hazards_break_what_theory_says() {
    let hazards = "contention,two-processes,long-pause,late-release,crash,disconnect";
    let workspace = Workspace::with(LOCKS);
    let run = format!(
        "verify w.toml --out r --verbose --hazard {hazards} --only row-lock,fenced,redis-lock,del,own,local-mutex"
    );
    workspace
        .run(&run)
        .exits(4)
        .says("wrote v1: lost")
        .says("--only redis-lock --hazard long-pause");
    let result = workspace.result("r");
    for (label, broken, survived) in [
        ("row-lock", &[][..], 6),
        ("fenced", &[], 6),
        ("redis-lock", &["long-pause"], 5),
        ("del", &["long-pause", "late-release"], 4),
        ("own", &["disconnect"], 5),
        ("local-mutex", &["two-processes"], 4),
    ] {
        assert_eq!(with_verdict(&result, label, "violated"), broken, "{label}");
        assert_eq!(
            with_verdict(&result, label, "survived").len(),
            survived,
            "{label}: {}",
            result["safety"]
        );
    }
}

#[test]
fn a_restart_under_load_tests_a_strategy_that_makes_nobody_wait() {
    let workspace = Workspace::with(
        "store = { kind = 'postgres', setup = ['CREATE TABLE sales (id BIGINT)'] }
        operation.sell.script.text = 'BEGIN; INSERT INTO sales VALUES (:id); COMMIT;'
        check.sold = { total = 'SELECT count(*) FROM sales', changes.sell = 1 }
        [strategy.as-written]",
    );
    let run = workspace.run("verify w.toml --json --hazard restart");
    let result = run.exits(0).json();
    assert_eq!(with_verdict(&result, "as-written", "survived"), ["restart"]);
}

#[test]
fn a_lease_breaks_the_one_script_that_needs_it_among_harmless_ones() {
    let harmless = ["a", "b"].map(|name| {
        format!(
            "operation.{name} = {{ locks = ['w{{w}}'], script.text = '''\\set w random(1, 20)
            UPDATE wallets SET seen = seen + 1 WHERE id = :w;''' }}\n"
        )
    });
    let workspace = Workspace::with(&format!(
        "{}
        operation.spend = {{ locks = ['w{{w}}'], script.text = '''\\set w random(1, 20)
            \\set amount random(0, 9)
            SELECT balance FROM wallets WHERE id = :w \\gset
            UPDATE wallets SET balance = :balance - :amount WHERE id = :w;''' }}
        store.kind = 'postgres'
        store.setup = ['CREATE TABLE wallets AS SELECT generate_series(1, 20) id, 1000 balance, 0 seen']
        check.sum = {{ total = 'SELECT sum(balance) FROM wallets', changes.spend = '-:amount' }}
        [strategy.redis-lock]",
        harmless.concat()
    ));
    let run = workspace.run("verify w.toml --json --hazard long-pause,restart");
    let result = run.exits(4).json();
    assert_eq!(
        with_verdict(&result, "redis-lock", "violated"),
        ["long-pause", "restart"]
    );
    // The trial that mixes them was not needed.
    for cell in items(&result["cells"]) {
        assert_eq!(items(&cell["trials"]).len(), 3);
    }
}

#[test]
fn a_crash_strikes_although_each_operation_outlasts_the_window() {
    let workspace = Workspace::with(
        "operation.add.kind = 'increment'
        store.kind = 'postgres'
        network.rtt = '200ms'
        [strategy.row-lock]",
    );
    let run = workspace.run("verify w.toml --json --hazard crash");
    let result = run.exits(0).json();
    assert_eq!(with_verdict(&result, "row-lock", "survived"), ["crash"]);
}

#[test]
fn only_a_fence_survives_the_restart_and_the_failover_of_redis() {
    let result = Workspace::with(LOCKS)
        .run("verify w.toml --json --hazard restart,failover --only fenced,redis-lock --set store.kind=redis")
        .exits(4)
        .json();
    assert_eq!(
        with_verdict(&result, "redis-lock", "violated"),
        ["restart", "failover"]
    );
    assert_eq!(
        with_verdict(&result, "fenced", "survived"),
        ["restart", "failover"]
    );
}

#[test]
fn a_lock_that_outlives_its_holder_is_a_violation() {
    Workspace::with(LOCKS)
        .run("verify w.toml --hazard crash --only insert-lock --set store.kind=postgres")
        .exits(4)
        .says("nobody got the lock again");
}

#[test]
fn an_adapter_is_paused_and_killed_and_a_violation_repeats_and_can_be_accepted() {
    let workspace = Workspace::new();
    let verify = format!(
        "verify {ROOT}/examples/adapters/adapters.toml --only redis-py --hazard long-pause,crash --json"
    );
    let result = workspace.run(&verify).exits(4).json();
    assert_eq!(with_verdict(&result, "redis-py", "survived"), ["crash"]);
    let again = result["safety"][0]["command"]
        .as_str()
        .unwrap()
        .strip_prefix("lockbench ")
        .unwrap();
    workspace
        .run(&format!(
            "{again} --set \"strategy.redis-py.accepts=['long-pause']\""
        ))
        .exits(0)
        .says("Only redis-py broke, as the workload allows.");
}

#[test]
fn the_guides_adapter_outlives_a_restart_of_its_server() {
    let guide = include_str!("../../docs/guides/your-lock.md");
    let first = |language| {
        let mut blocks = guide.split("```");
        blocks
            .find_map(|block| block.strip_prefix(language))
            .unwrap()
    };
    let workspace = Workspace::with(first("toml"));
    workspace.write("my_lock.py", first("python"));
    workspace
        .run("verify w.toml --only mine --hazard restart")
        .exits(4)
        .says("broke under restart")
        .hides("PARTIAL");
}

#[test]
fn transfers_without_transactions_are_half_written_in_a_crash() {
    let workload = "store = { kind = 'redis', transactions = false }\noperation.pay.kind = 'transfer'\n[strategy.redis-lock]";
    Workspace::with(workload)
        .run("verify w.toml --hazard crash")
        .exits(4);
}

#[test]
fn a_job_is_verified_as_a_job() {
    let workload = "operation.tick = { kind = 'job', every = '1s' }\n[strategy.redis-lock]";
    let verify = "verify w.toml --json --hazard contention,long-pause,crash";
    let result = Workspace::with(workload).run(verify).exits(4).json();
    assert_eq!(
        with_verdict(&result, "redis-lock", "survived"),
        ["contention", "crash"]
    );
}
