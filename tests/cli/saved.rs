use crate::COUNTER;
use crate::common::*;

#[test]
fn report_rebuilds_the_table_and_every_file_from_result_json() {
    let workspace = Workspace::with(COUNTER);
    let table = workspace.run("run w.toml --out r").exits(0).stdout;
    assert_eq!(
        workspace
            .run("report r/result.json --out again")
            .exits(0)
            .stdout,
        table
    );
    let files: Vec<_> = std::fs::read_dir(workspace.path("again"))
        .unwrap()
        .map(|file| file.unwrap().file_name().into_string().unwrap())
        .collect();
    assert!(files.len() >= 3);
    for file in files {
        assert!(
            workspace.read(&format!("again/{file}")) == workspace.read(&format!("r/{file}")),
            "{file} differs"
        );
    }
}

#[test]
fn a_damaged_or_newer_result_is_refused_by_name() {
    let workspace = Workspace::with(COUNTER);
    let good = workspace.run("run w.toml --json").exits(0).stdout;
    for (text, expected) in [
        (
            good[..good.len() / 2].to_owned(),
            "not a whole lockbench result",
        ),
        (
            good.replacen("\"format\":1", "\"format\":2", 1),
            "upgrade lockbench",
        ),
        (
            good.replacen("\"histogram\":\"HIST", "\"histogram\":\"AAAA", 1),
            "a histogram is damaged",
        ),
        ("[]".into(), "not a whole lockbench result"),
    ] {
        workspace.write("bad.json", text);
        workspace.run("report bad.json").exits(2).says(expected);
    }
    workspace
        .run("report nowhere")
        .exits(2)
        .says("give a result folder");
}

#[test]
fn a_label_stays_text_in_a_spreadsheet() {
    let workspace = Workspace::with(&format!(
        "{COUNTER}[strategy.'=1+1, \"x\"']\nuse = 'local-mutex'"
    ));
    workspace.run("run w.toml --out r").exits(0);
    for file in ["r/summary.csv", "r/timeline.csv"] {
        assert!(
            workspace.read(file).contains("\n\"'=1+1, \"\"x\"\"\","),
            "{file}"
        );
    }
}

#[test]
fn a_result_of_the_first_format_can_be_reported_and_compared() {
    let workspace = Workspace::new();
    workspace.write("old.json", include_str!("../fixtures/format-1.json"));
    assert!(
        workspace
            .run("report old.json")
            .exits(0)
            .stdout
            .contains("1,478")
    );
    workspace.run("compare old.json old.json").exits(0);
    // It was saved with the mean of its trials' p99s.
    let old: serde_json::Value = serde_json::from_str(&workspace.read("old.json")).unwrap();
    let latency = workspace
        .run("report old.json --format github-latency")
        .exits(0)
        .json();
    assert_eq!(
        latency[0]["value"],
        old["cells"][0]["latency_us"]["all"]["p99"]
    );
}

#[test]
fn merge_keeps_the_method_and_refuses_a_mix() {
    let workspace = Workspace::with(COUNTER);
    let mut result = workspace
        .run("run w.toml --json --only local-mutex")
        .exits(0)
        .json();
    result["environment"]["processes"] = 2.into();
    for (name, index, method) in [("a", 0, 1), ("b", 1, 1), ("c", 1, 2)] {
        result["environment"]["shard"] = serde_json::json!({"index": index, "token": null});
        result["method"] = method.into();
        workspace.write(name, result.to_string());
    }
    assert_eq!(
        workspace.run("merge a b --json").exits(0).json()["method"],
        1
    );
    workspace.run("merge a c").exits(2).says("method 2, not 1");
}
