//! Services of the user's, over HTTP, and the gate on two builds of one.

use std::collections::HashSet;

use serde_json::Value;

use crate::common::*;

const TOKEN: &str = "s3cr3t-t0ken";

fn workspace(manner: &str) -> Workspace {
    Workspace::with(&format!(
        r#"keys.count = 3
        operation.add.kind = 'increment'
        load = {{ clients = 4, rate = 100, arrivals = 'even', deadline = '20s', warmup = '0s', duration = '400ms', trials = 1 }}
        [strategy.shop]
        use = 'http'
        command = ['python3', '{ROOT}/tests/programs/service.py', '{manner}']
        url = 'http://127.0.0.1:{{port}}/add'
        body = '{{"key": {{key}}, "id": {{id}}}}'
        headers.Authorization = 'Bearer ${{SHOP_TOKEN}}'
        read_back = 'http://127.0.0.1:{{port}}/{{key}}'"#
    ))
}

fn run(workspace: &Workspace, flags: &str) -> Ran {
    let mut command = workspace.command(&format!("run w.toml --json {flags}"));
    Running::start(command.env("SHOP_TOKEN", TOKEN))
        .finish()
        .hides(TOKEN)
}

fn counts<const N: usize>(result: &Value, paths: [&str; N]) -> [f64; N] {
    paths.map(|path| figure(&result["cells"][0], path))
}

#[test]
fn each_answer_has_its_outcome_and_only_a_refusal_is_sent_again() {
    for (manner, unknown, requests) in [
        ("sound", 0.0, 40),
        ("sheds", 0.0, 80),
        ("hangs-up", 20.0, 40),
        ("redirects", 20.0, 40),
    ] {
        let workspace = workspace(manner);
        let result = run(&workspace, "").exits(0).json();
        assert_eq!(
            counts(&result, ["outcomes.committed", "outcomes.unknown"]),
            [40.0 - unknown, unknown],
            "{manner}"
        );
        let log = workspace.read("requests");
        assert_eq!(log.matches(TOKEN).count(), requests, "{manner}");
        let connections: HashSet<_> = log.lines().collect();
        assert!(
            manner == "hangs-up" || connections.len() <= 8,
            "{manner}: {connections:?}"
        );
    }
}

#[test]
fn a_service_whose_every_answer_is_unlisted_has_passed_nothing() {
    let workspace = workspace("creates");
    let ran = run(&workspace, "--out r").exits(3);
    let result = ran
        .says("all 40 answers were 201; list it in `status.committed`")
        .json();
    assert_eq!(result["cells"][0]["audit"]["verdict"], "unchecked");
    workspace.run("compare r r").exits(5).hides("No regression");
}

#[test]
fn a_service_that_refuses_most_orders_with_stock_left_is_not_recommended() {
    let ran = run(&workspace("refuses"), "")
        .exits(0)
        .hides("stock ran out");
    assert!(
        ran.says("refuses 90% of its operations").json()["verdicts"][0]["recommended"].is_null()
    );
}

#[test]
fn a_503_may_have_written_unless_it_is_listed_as_safe() {
    run(&workspace("gateway"), "").exits(0);
    run(
        &workspace("gateway"),
        "--set strategy.shop.status.retry=[503]",
    )
    .exits(4)
    .says("40 writes more than were acknowledged");
}

#[test]
fn no_id_comes_again_in_a_later_run() {
    let workspace = workspace("sound");
    for _ in 0..2 {
        run(&workspace, "--set seed=1 --run-id same").exits(0);
    }
    assert_eq!(
        HashSet::<&str>::from_iter(workspace.read("ids").lines()).len(),
        80
    );
}

#[test]
fn a_request_that_cannot_say_the_operation_is_refused() {
    for (other, cure) in [
        ("kind='read'", "add {operation}"),
        ("kind='increment',amount=2", "add {amount}"),
    ] {
        run(
            &workspace("sound"),
            &format!("--set \"operation.other={{{other}}}\""),
        )
        .exits(2)
        .says(cure);
    }
}

#[test]
fn a_token_in_the_file_is_not_quoted_with_its_line() {
    let workspace = workspace("sound");
    workspace.write(
        "w.toml",
        workspace.read("w.toml") + "\nheaders.X-Auth-Token = 'hunter2'",
    );
    run(&workspace, "").exits(2).hides("hunter2");
}

#[test]
fn a_write_that_was_acknowledged_and_not_stored_is_a_violation() {
    let result = run(&workspace("forgets"), "").exits(4).json();
    assert_eq!(counts(&result, ["audit.lost_updates"]), [20.0]);
}

#[test]
fn a_traces_keys_reach_the_service_as_their_text() {
    let workspace = workspace("sound");
    workspace.write("t.csv", "sku\n\"a/b?\"\"c\"\ngrüner Tee\n");
    let trace = "--set \"keys={distribution='trace', file='t.csv', column='sku'}\"";
    let result = run(&workspace, trace).exits(0).json();
    assert_eq!(
        counts(&result, ["audit.acknowledged_writes", "audit.wrong_keys"]),
        [40.0, 0.0]
    );
}

#[test]
fn a_service_is_reached_over_tls_and_only_with_its_authority() {
    let workspace = workspace("tls");
    crate::certificates::write_to(&workspace.path(""));
    let secure = workspace
        .read("w.toml")
        .replace("http://127.0.0.1", "https://localhost")
        .replace("'tls'", "'tls', 'server.pem', 'server.key'");
    workspace.write("w.toml", secure);
    run(&workspace, "").exits(3).says("certificate");
    let result = run(&workspace, "--set strategy.shop.ca=ca.pem")
        .exits(0)
        .json();
    assert_eq!(counts(&result, ["outcomes.committed"]), [40.0]);
}

#[test]
fn a_service_that_misbehaves_ends_the_run_with_the_cause() {
    run(&workspace("exits"), "")
        .exits(3)
        .says("The end of its stderr: bad token Bearer ***");
    run(&workspace("hangs"), "--set load.deadline=100ms")
        .exits(3)
        .says("answered no request");
    workspace("sound")
        .run("run w.toml")
        .exits(2)
        .says("SHOP_TOKEN is not set");
}

#[test]
fn what_could_leak_or_go_astray_is_refused_before_anything_starts() {
    for (setting, words) in [
        (
            "url=http://shop.invalid/{key}",
            "not on loopback; confirm the load with --yes",
        ),
        ("read_back=http://shop.invalid/{key}", "not on loopback"),
        ("url=http://h{key}.invalid/", "its host must be fixed"),
        ("url=http://me:hunter2@127.0.0.1/{key}", "would be saved"),
        (
            "headers.Authorization=hunter2",
            "take it from the environment",
        ),
        (
            "headers.X-Auth-Token=hunter2",
            "take it from the environment",
        ),
        (
            "url=http://127.0.0.1/{key}?api_key=hunter2",
            "take it from the environment",
        ),
        ("body={amont}", "did you mean `amount`?"),
        ("body=x", "does not name all keys"),
        ("status.committed=[200,409]", "409 has two meanings"),
    ] {
        let ran = run(
            &workspace("sound"),
            &format!("--set 'strategy.shop.{setting}'"),
        );
        ran.exits(2).says(words).hides("hunter2");
    }
}

/// The example's gate, in which `new` is the shop with one text replaced.
fn gate(old: &str, new: &str) -> Workspace {
    let example = |name| std::fs::read_to_string(format!("{ROOT}/examples/shop/{name}")).unwrap();
    let workspace = Workspace::with(&example("gate.toml"));
    assert!(example("shop.py").contains(old));
    workspace.write("shop.py", example("shop.py"));
    workspace.write("new.py", example("shop.py").replace(old, new));
    workspace
}

const GATE: &str = "run w.toml --out r --set \"strategy.new.command=['python3', 'new.py']\" --set load.duration=400ms";

#[test]
fn the_gate_fails_for_a_shop_that_was_made_slower() {
    let workspace = gate("0.002", "0.2");
    workspace
        .run(&format!("{GATE} --set load.trials=4"))
        .exits(0);
    workspace
        .run("compare r --pair old,new --junit j.xml --out page")
        .exits(1)
        .says("new's throughput -");
    assert!(
        workspace.read("j.xml").contains("<failure")
            && workspace.read("page/report.html").contains("old in r")
    );
    workspace
        .run("compare r --pair old,nwe")
        .exits(2)
        .says("no strategy `nwe`");
}

#[test]
fn the_gate_fails_for_a_shop_that_lost_its_for_update() {
    let workspace = gate(" FOR UPDATE", "");
    workspace
        .run(&format!("{GATE} --set load.trials=1"))
        .exits(4);
    workspace
        .run("compare r --pair old,new --markdown")
        .exits(1)
        .says("new's audit is violated");
}

#[test]
fn requests_of_two_processes_go_round_the_instances_through_a_freeze_and_a_restart() {
    let faults = "fault=[{kind='freeze', server='old', at='100ms', length='100ms'}, {kind='restart', server='old', at='400ms', length='1h'}]";
    let flags = format!(
        "--only old --processes 2 --set strategy.old.instances=2 --set load.trials=1 --set \"{faults}\" --set load.duration=1500ms"
    );
    let result = gate("0.002", "0.002")
        .run(&format!("run w.toml --json {flags}"))
        .exits(0)
        .json();
    let cell = &result["cells"][0];
    assert_eq!(items(&cell["trials"][0]["faults"]).len(), 2);
    assert!(
        figure(cell, "retries.connection") > 0.0,
        "the instance was not killed"
    );
    let last = items(&cell["trials"][0]["timeline"]).iter().rev().take(5);
    assert!(
        last.map(|interval| figure(interval, "completed"))
            .sum::<f64>()
            > 0.0,
        "the other served nothing"
    );
}
