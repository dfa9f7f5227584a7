//! The budget, the hottest key's ceiling, and the steps that a verdict proposes.

use crate::COUNTER;
use crate::common::*;

/// Two equal locks, which no few rounds can show to be within so narrow a margin.
const TWINS: &str = "--set 'strategy.twin.use=local-mutex' --set load.margin=0.1% \
                     --set load.warmup=0s --set load.duration=50ms";

#[test]
fn a_budget_goes_to_the_rivals_and_is_not_overspent() {
    // Work of random length keeps the twins from tying exactly.
    let work = r#"'operation.add.work={distribution="exponential", mean="1ms"}'"#;
    let result = Workspace::with(COUNTER)
        .run(&format!(
            "run w.toml --json {TWINS} --set {work} --set load.trials=3 --set load.budget=680ms"
        ))
        .exits(0)
        .json();
    let trials = |label| items(&cell(&result, label)["trials"]).len();
    assert_eq!(["local-mutex", "twin", "none"].map(trials), [5, 5, 3]);
    let verdict = &result["verdicts"][0];
    assert_eq!(verdict["decided"], false);
    assert!(verdict["headline"].as_str().unwrap().starts_with("Take "));
}

#[test]
fn a_verdict_that_is_settled_spends_no_more() {
    let result = Workspace::with(COUNTER)
        .run("run w.toml --json --set load.budget=1h")
        .exits(0)
        .json();
    assert_eq!(items(&result["cells"][0]["trials"]).len(), 2);
}

#[test]
fn every_next_step_is_a_command_that_runs_as_typed() {
    let workspace = Workspace::new();
    workspace.write("my shop.toml", COUNTER);
    let short = "--set load.deadline=100ms --set slo.p99=60ms --set load.trials=1 \
                 --set strategy.twin.use=local-mutex --set load.duration=20ms";
    let ran = workspace.run(&format!("run 'my shop.toml' --json {short}"));
    assert!(matches!(ran.code, Some(0 | 1)), "{}", ran.stderr);
    let result = ran.json();
    let steps = items(&result["verdicts"][0]["next_steps"]);
    assert!(!steps.is_empty());
    for step in steps {
        let command = step["command"].as_str().unwrap();
        let ran = workspace.run(command.strip_prefix("lockbench ").unwrap());
        assert!(matches!(ran.code, Some(0 | 1)), "{command}: {}", ran.stderr);
    }
}

#[test]
fn a_load_past_the_hottest_keys_ceiling_is_named_with_both_figures() {
    let overload = "--set operation.add.work=5ms --set load.rate=1000 --set load.deadline=50ms \
                    --set slo.p99=40ms --only local-mutex";
    let ran = Workspace::with(COUNTER)
        .run(&format!("run w.toml --json {overload}"))
        .exits(1)
        .says("No choice among the locks that were run will help")
        .hides("Take ");
    let result = ran.json();
    assert!((1.0..=201.0).contains(&figure(&result, "cells.0.hot_key_ceiling")));
    assert!(result["verdicts"][0]["recommended"].is_null());
}

#[test]
fn atomic_is_a_choice_once_the_work_needs_no_read() {
    let moved = "--set operation.add.work=0s --set operation.add.before=1ms";
    let result = Workspace::with(&format!("{COUNTER}[strategy.atomic]"))
        .run(&format!("run w.toml --json --only atomic,none {moved}"))
        .exits(0)
        .json();
    assert_eq!(result["verdicts"][0]["recommended"], "atomic");
}
