//! The page, in headless Chromium.

use std::fs;

use lockbench::unstable::find_program;

use crate::common::*;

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
        .chain(["partial", "compared", "inconclusive"].map(String::from))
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
