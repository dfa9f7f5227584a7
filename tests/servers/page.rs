//! The page, in headless Chromium.

use std::fs;

use lockbench::unstable::find_program;
use sqlx::{AssertSqlSafe, Connection, MySqlConnection};

use crate::common::*;
use crate::lab::{Server, block_on};
use crate::race_cases::{C, LOST_UPDATE, verify, workspace};

const SHOP: &str = "
name = '</title><img src=x>'
keys = { count = 50, distribution = 'hotspot', hot = 2 }
operation.'<a href=x>' = { kind = 'debit', work = '1ms' }
load = { clients = 8, warmup = '0s', duration = '200ms', trials = 2 }
slo.p99 = '1s'
[strategy]
local-mutex = {}
'</script><img src=x>' = { use = 'optimistic' }
atomic = {}
none = {}
";

const LONG_LABEL: &str = "a-mutex-with-a-label-as-long-as-is-allowed-and-with-stripes";
const LEASED: &str = r#"strategy.leased={use="grpc-lock", lease="50ms"}"#;
const SPIKE: &str = r#"load.stage=[{rate=50, duration="200ms"}, {rate=4000, duration="200ms"}, {rate=50, duration="1s"}]"#;
const FREEZE: &str = r#"{kind="freeze", server="grpc", at="50ms", length="50ms"}"#;
const STAGES: &str = r#"load.stage=[{name="<img src=x>", rate=200, duration="100ms"}, {rate=900, duration="100ms"}]"#;
const PAUSE: &str = r#"{kind="pause", share=0.01, length="5ms"}"#;

#[test]
fn every_kind_of_result_makes_a_sound_page() {
    let workspace = Workspace::with(SHOP);
    let eleven_more: String = (1..=11)
        .map(|stripes| {
            format!(
                "--set 'strategy.{LONG_LABEL}-{stripes}={{use=\"local-mutex\",granularity={stripes}}}' "
            )
        })
        .collect();
    let runs = [
        ("plain", "run w.toml".to_owned()),
        ("single", "run w.toml --only local-mutex --set load.trials=1 --set load.rate=500".into()),
        ("fifteen", format!("run w.toml --set load.trials=1 {eleven_more}")),
        ("verified", format!("verify w.toml --hazard contention,long-pause --set '{LEASED}' --only leased,atomic")),
        ("nothing-safe", "run w.toml --only none --set load.trials=1".into()),
        ("floor", "capacity w.toml --only local-mutex --set load.trials=1 --set keys.initial=30".into()),
        ("no-commits", "run w.toml --set keys.initial=0 --set load.trials=1".into()),
        ("faults", format!("run w.toml --set 'strategy.grpc-lock={{}}' --set load.trials=1 --set 'fault=[{FREEZE}, {PAUSE}]'")),
        ("staged", format!("run w.toml --set load.duration= --set load.trials=1 --set '{STAGES}'")),
        ("spike", format!("run w.toml --set load.duration= --set load.trials=1 --set '{SPIKE}'")),
        ("job", "run scheduled-job --only redis-lock,none --set load.trials=1 --set load.duration=1s --set load.budget=".into()),
        ("race", format!("run booking --only as-written,row-lock --set verify.budget=1s {BRIEFLY}")),
        ("varied", format!("capacity w.toml --only local-mutex --set load.trials=1 --set load.duration=60ms --set slo.p99=20ms --set load.deadline=30ms --set '{STAGES}' --vary keys.hot=1,2")),
        ("map", "sweep w.toml --set load.duration=30ms --only local-mutex,none --vary load.clients=1,2,4,8 --vary keys.hot=1,9".into()),
    ];
    for (folder, command) in &runs {
        let ran = workspace.run(&format!("{command} --out {folder}"));
        match *folder {
            "no-commits" => _ = ran.exits(3),
            "verified" => _ = ran.exits(4),
            _ => assert!(matches!(ran.code, Some(0 | 1)), "{}", ran.stderr),
        }
    }
    fs::create_dir(workspace.path("partial")).unwrap();
    workspace.write(
        "partial/result.json",
        workspace
            .read("single/result.json")
            .replace(r#""partial":false"#, r#""partial":true"#),
    );
    workspace.run("report partial").exits(0);
    assert!(workspace.read("partial/report.html").contains("PARTIAL"));
    let says = |folder: &str, words: &str| {
        let page = workspace.read(&format!("{folder}/report.html"));
        assert!(page.contains(words), "no `{words}` on the page of {folder}");
    };
    // One interval is far wider than every bar, so the chart has to cut it.
    let mut wide = workspace.result("plain");
    wide["cells"][0]["throughput"]["high"] = 123_456_789.into();
    fs::create_dir(workspace.path("wide")).unwrap();
    workspace.write("wide/result.json", wide.to_string());
    workspace.run("report wide").exits(0);
    says("wide", "123456789");
    says("faults", "grpc was frozen for 50ms");
    says("faults", "the longest time without a commit was");
    says("job", "ticks that were run");
    says("nothing-safe", "No strategy can be recommended");
    says("floor", "The highest rate that keeps");
    says("floor", "a second or more");
    workspace
        .run("compare single single --out inconclusive")
        .exits(0);
    says("inconclusive", "Inconclusive");
    says("inconclusive", "a tolerance of 10%");
    workspace
        .run("compare fifteen plain --out compared")
        .exits(1);

    let mut folders: Vec<String> = runs
        .iter()
        .map(|(folder, _)| folder.to_string())
        .chain(["partial", "wide", "compared", "inconclusive"].map(String::from))
        .collect();
    for reference in ["flash-sale", "hot-row"] {
        fs::create_dir(workspace.path(reference)).unwrap();
        fs::copy(
            format!("{ROOT}/results/reference/{reference}/result.json"),
            workspace.path(&format!("{reference}/result.json")),
        )
        .unwrap();
        workspace.run(&format!("report {reference}")).exits(0);
        assert!(workspace.read(&format!("{reference}/report.html")).len() < 2_000_000);
        folders.push(reference.into());
    }
    let chromium = find_program(&["chromium", "chromium-browser", "google-chrome"], [])
        .expect("Chromium is installed");
    let mut browse = workspace.command_of("node", "");
    Running::start(
        browse
            .arg(format!("{ROOT}/tests/page/browse.mjs"))
            .arg(chromium)
            .arg(PROGRAM)
            .args(folders),
    )
    .finish()
    .exits(0);
}

const KIDS: &str = "CREATE TABLE kids (parent INT REFERENCES c);";
const CHILD_FIRST: &str = "BEGIN;
INSERT INTO kids VALUES (1);
\\sleep 2 ms
SELECT n FROM c WHERE id = 1 FOR UPDATE;
COMMIT;";

/// What stands between each `start` and the next `end`.
fn between<'a>(text: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    let parts = text.split(start).skip(1);
    Vec::from_iter(parts.map(|part| part.split_once(end).unwrap().0))
}

fn stories(page: &str) -> Vec<&str> {
    between(page, r#"<section class="race">"#, "</section>")
}

#[test]
fn the_commands_on_the_page_run_as_written() {
    let server = Server::shared("postgres");
    let rest = "verify.strict = true
        load = { clients = 2, warmup = '0s', duration = '100ms', trials = 1 }";
    // Of all findings with a cure, a deadlock takes the fewest schedules.
    let workspace = workspace(&server, &format!("{C}{KIDS}"), &[CHILD_FIRST], rest);
    let run = |command: &str| {
        let mut shell = workspace.command_of("sh", "-c");
        shell.args([&command.replacen("lockbench", "\"$0\"", 1), PROGRAM]);
        // No command shows a password.
        Running::start(shell.env("LOCKBENCH_POSTGRES", server.url())).finish()
    };
    run("lockbench verify w.toml --hazard race --set 'name=\"a b\"' --out 'my r'").exits(4);
    let page = workspace.read("my r/report.html");
    assert!(stories(&page)[0].contains("URLs as before"));
    let mut purposes = Vec::new();
    for command in between(&page, r#"<pre class="command">"#, "</pre>") {
        let marks = [
            ("<span>", ""),
            ("</span>", ""),
            ("&#x2f;", "/"),
            ("&#x27;", "'"),
            ("&quot;", "\""),
            ("&amp;", "&"),
        ];
        let command = marks
            .iter()
            .fold(command.to_owned(), |text, (mark, plain)| {
                text.replace(mark, plain)
            });
        let is_ranking = command.starts_with("lockbench run");
        run(&command).exits(if is_ranking { 0 } else { 4 });
        purposes.push(is_ranking);
    }
    assert!(purposes.contains(&true) && purposes.contains(&false));
}

#[test]
fn the_whole_replay_file_runs_in_two_mysql_windows() {
    let server = Server::shared("mysql");
    let workspace = workspace(
        &server,
        C,
        &[LOST_UPDATE],
        "store.isolation = 'read-committed'",
    );
    verify(&workspace, &server, "race").0.exits(4);
    server.sql(C);
    block_on(async {
        let connect = async || MySqlConnection::connect(server.url()).await.unwrap();
        let mut windows = [connect().await, connect().await];
        for part in workspace.read("r/race-as-written.sql").split("\n\n") {
            let whose = match part {
                _ if part.starts_with("-- both") => 0..2,
                _ if part.starts_with("-- client B") => 1..2,
                _ => 0..1,
            };
            for window in &mut windows[whose] {
                sqlx::raw_sql(AssertSqlSafe(part))
                    .execute(window)
                    .await
                    .unwrap();
            }
        }
    });
    assert_eq!(
        server.sql("SELECT CONCAT(n, '') FROM c WHERE id = 1"),
        ["5001"]
    );
}

#[test]
fn a_long_race_is_cut_on_the_terminal_and_whole_on_the_page_beside_its_error() {
    let server = Server::shared("postgres");
    let schema = format!("{C} CREATE TABLE once (n INT PRIMARY KEY);");
    let long = LOST_UPDATE.replace("COMMIT;", &format!("{}COMMIT;", "SELECT 1;\n".repeat(10)));
    let clash = "SELECT count(*) AS n FROM once \\gset\nINSERT INTO once VALUES (:n);";
    let workspace = workspace(&server, &schema, &[&long, clash], "");
    let flags = format!("--hazard race --out r {}", server.flags());
    let ran = workspace.run(&format!("verify w.toml {flags}")).exits(4);
    let steps = between(&ran.stdout, "0.sql   client A", "! marks")[0];
    assert!(
        steps.lines().count() <= 22 && steps.contains("COMMIT"),
        "{steps}"
    );
    ran.says("The report has 22 other steps");

    let page = workspace.read("r/report.html");
    let [race, error] = stories(&page)[..] else {
        panic!("{:?}", stories(&page))
    };
    assert_eq!(race.matches("SELECT 1").count(), 20);
    assert_eq!(between(race, r#"class="line">"#, "<")[0], "0.sql");
    assert_eq!(
        between(race, r#"<tr class="at-fault"><td class="line">"#, "<"),
        ["2", "3"]
    );
    assert!(error.contains("can fail because of a second client") && error.contains("at-fault"));
}

#[test]
fn a_deadlock_has_its_steps_its_cycle_and_its_cure_in_one_place() {
    let server = Server::shared("postgres");
    let load =
        "load = { clients = 8, warmup = '0s', duration = '1s', trials = 1, deadline = '900ms' }";
    let workspace = workspace(&server, &format!("{C}{KIDS}"), &[CHILD_FIRST], load);
    workspace.run(&format!("run w.toml --out r {}", server.flags()));
    let page = workspace.read("r/report.html");
    for words in ["at-fault", "client waits at 0.sql:4", "before that INSERT"] {
        assert!(
            stories(&page)[0].contains(words),
            "no `{words}` in {:?}",
            stories(&page)
        );
    }
    assert_eq!(page.matches("client waits at").count(), 1);
}
