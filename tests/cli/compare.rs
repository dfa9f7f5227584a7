//! These change a saved result's figures, so that no finding depends on the machine's speed.

use serde_json::Value;

use crate::COUNTER;
use crate::common::*;

/// Saves `base.json`, and `new.json` with its throughputs times `factor` and then `change` made.
fn results(factor: f64, change: fn(&mut Value)) -> Workspace {
    let workspace = Workspace::with(&format!("{COUNTER}[strategy.'a|<b>']\nuse = 'atomic'"));
    let mut result = workspace
        .run("run w.toml --json --set load.duration=20ms --set load.trials=4")
        .exits(0)
        .json();
    let mut save = |name, factor: f64, change: fn(&mut Value)| {
        for cell in result["cells"].as_array_mut().unwrap() {
            for (round, trial) in cell["trials"]
                .as_array_mut()
                .unwrap()
                .iter_mut()
                .enumerate()
            {
                (trial["throughput"], trial["p99_us"]) =
                    ((factor * (1000.0 + round as f64)).into(), 5000.into());
            }
        }
        change(&mut result);
        workspace.write(name, result.to_string());
    };
    save("base.json", 1.0, |_| {});
    save("new.json", factor, change);
    workspace
}

#[test]
fn a_slowdown_is_exit_1_unless_it_is_tolerated_or_shared_by_the_reference() {
    let workspace = results(0.75, |_| {});
    workspace
        .run("compare base.json base.json --strict")
        .exits(0)
        .says("No regression beyond 10%");
    workspace
        .run("compare base.json new.json")
        .exits(1)
        .says("local-mutex's throughput -25%");
    workspace
        .run("compare base.json new.json --tolerance 30%")
        .exits(0);
    workspace
        .run("compare base.json new.json --tolerance 30")
        .exits(2)
        .says("like 10%");
    workspace
        .run("compare base.json new.json --relative-to local-mutex")
        .exits(0);
    workspace
        .run("compare base.json new.json --relative-to local")
        .exits(2)
        .says("did you mean");
    workspace
        .run("compare base.json new.json --markdown")
        .exits(1)
        .says(r"| **a\|\<b\>** | **throughput** |");
    assert_eq!(
        workspace
            .run("compare base.json new.json --json")
            .exits(1)
            .json()["status"],
        "regression"
    );
}

#[test]
fn the_largest_regression_comes_first() {
    let workspace = results(0.75, |result| {
        let last = result["cells"].as_array_mut().unwrap().last_mut().unwrap();
        for trial in last["trials"].as_array_mut().unwrap() {
            trial["throughput"] = (figure(trial, "throughput") * 0.8).into();
        }
    });
    let ran = workspace
        .run("compare base.json new.json --out page")
        .exits(1);
    assert!(
        ran.stdout
            .starts_with("Regression: a|<b>'s throughput -40%.\nAlso worse: "),
        "{}",
        ran.stdout
    );
    let first_row = ran.stdout.lines().find(|line| line.contains("REGRESSION"));
    assert!(first_row.unwrap().starts_with("a|<b>"));
    assert!(
        workspace
            .read("page/report.html")
            .contains("throughput -40%.</h1>")
    );
}

#[test]
fn one_trial_is_inconclusive_which_only_strict_minds() {
    let workspace = results(0.5, |result| {
        result["cells"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|cell| cell["trials"].as_array_mut().unwrap().truncate(1))
    });
    workspace
        .run("compare base.json new.json")
        .exits(0)
        .says("Inconclusive")
        .says("load.trials=5");
    workspace
        .run("compare base.json new.json --strict")
        .exits(5);
}

#[test]
fn another_workload_or_a_partial_result_is_exit_5_unless_forced() {
    let workspace = results(1.0, |result| {
        (result["workload"]["load"]["clients"], result["partial"]) = (9.into(), true.into())
    });
    workspace
        .run("compare base.json new.json")
        .exits(5)
        .says("load.clients: 8 → 9")
        .says("the candidate is partial");
    workspace.run("compare base.json new.json --force").exits(0);
}

#[test]
fn a_field_may_be_allowed_to_differ_and_junit_has_a_case_for_each_finding() {
    let workspace = results(0.75, |result| {
        result["workload"]["load"]["clients"] = 9.into()
    });
    workspace
        .run("compare base.json new.json --junit x/refused.xml")
        .exits(5)
        .says("Next: Run the same workload on both sides, or add --allow load.clients");
    assert!(
        workspace
            .read("x/refused.xml")
            .contains(r#"tests="1" failures="0" errors="1""#)
    );
    workspace
        .run("compare base.json new.json --allow load.clients --junit found.xml")
        .exits(1)
        .says("Note: load.clients");
    let junit = workspace.read("found.xml");
    assert!(
        junit.contains(r#"classname="a|&lt;b&gt;" name="throughput"><failure message="#),
        "{junit}"
    );
    assert_eq!(
        [
            junit.matches("<testcase ").count(),
            junit.matches("<failure ").count()
        ],
        [18, 3]
    );
    assert!(junit.contains(r#"">REGRESSION: 1,00"#), "{junit}");
}

#[test]
fn report_exports_what_the_trackers_read() {
    let workspace = results(1.0, |_| {});
    let saved: Value = serde_json::from_str(&workspace.read("base.json")).unwrap();
    let github = workspace
        .run("report base.json --format github-throughput")
        .exits(0)
        .json();
    assert_eq!(
        (&github[0]["name"], &github[0]["value"]),
        (
            &"w/local-mutex".into(),
            &saved["cells"][0]["throughput"]["estimate"]
        )
    );
    let entries = workspace
        .run("report base.json --format bencher-v1")
        .exits(0)
        .json();
    assert_eq!(
        entries["w/local-mutex"][0]["measures"]["throughput"]["value"],
        github[0]["value"]
    );
    let bencher = workspace
        .run("report base.json --format bencher")
        .exits(0)
        .json();
    assert_eq!(
        figure(&bencher["w/local-mutex"], "latency.value"),
        1000.0 * figure(&saved, "cells.0.p99_us.estimate")
    );
}

#[test]
fn a_side_that_committed_nothing_is_exit_5_or_as_the_candidate_exit_1() {
    let workspace = results(1.0, |result| {
        let outcomes = &mut result["cells"][0]["outcomes"];
        (outcomes["unknown"], outcomes["committed"]) = (4714.into(), 0.into());
    });
    workspace
        .run("compare new.json new.json --junit j.xml")
        .exits(5)
        .says("Not tested: local-mutex had no commits")
        .says("4,714 unknown")
        .hides("No regression");
    assert!(workspace.read("j.xml").contains(r#"errors="1""#));
    workspace.run("compare base.json new.json").exits(1);
}

#[test]
fn a_result_without_a_method_is_of_the_first() {
    let workspace = results(1.0, |result| {
        assert_eq!(result.as_object_mut().unwrap().remove("method").unwrap(), 2);
    });
    workspace
        .run("compare new.json base.json --strict --out page")
        .exits(0)
        .says("not judged (another method)");
    let compared = workspace.run("compare new.json base.json --json").json();
    assert_eq!(compared["notes"][0], "method: 1 → 2");
    assert_eq!(compared["cells"][0]["metrics"][2]["metric"], "success");
}

#[test]
fn a_regression_ends_with_a_command_that_runs_and_a_pass_with_none() {
    let workspace = results(0.75, |_| {});
    let command = "report new.json --verbose";
    workspace
        .run("compare base.json new.json")
        .exits(1)
        .says(&format!(
            "Next: See where the candidate's time goes: lockbench {command}"
        ));
    workspace.run(command).exits(0);
    let passed = workspace.run("compare base.json base.json").exits(0);
    assert!(!passed.stdout.contains("Next:"));
}

#[test]
fn a_text_of_many_lines_differs_by_its_changed_lines() {
    let workspace = results(1.0, |_| {});
    for (file, text) in [("base.json", "a\nb\nc"), ("new.json", "a\nc\nd")] {
        let mut result: Value = serde_json::from_str(&workspace.read(file)).unwrap();
        result["workload"]["name"] = text.into();
        workspace.write(file, result.to_string());
    }
    workspace
        .run("compare base.json new.json")
        .says("Note: name. To get the candidate's, add `d` after `c` and remove `b` from line 2");
}

#[test]
fn a_mended_audit_is_an_improvement() {
    let workspace = results(1.0, |result| {
        result["cells"][0]["trials"][0]["audit"]["verdict"] = "violated".into();
        result["cells"][0]["audit"]["verdict"] = "violated".into();
    });
    workspace
        .run("compare new.json base.json")
        .exits(0)
        .says("'s audit is valid");
}
