use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};

use crate::COUNTER;
use crate::common::*;

#[test]
fn the_first_run_needs_no_server_and_fits_a_terminal() {
    let workspace = Workspace::new();
    let ran = workspace
        .run(&format!("run {BRIEFLY}"))
        .exits(0)
        .hides("hot p99")
        .says("The control with no lock broke the data");
    // A command is never wrapped, so that it can be copied.
    let fits = |line: &str| line.chars().count() <= 100 || line.starts_with("  lockbench ");
    assert!(ran.stdout.lines().all(fits), "{}", ran.stdout);
    assert!(ran.stdout.starts_with("Take ") && ran.stdout.lines().count() < 35);
    assert_eq!(ran.stdout.matches("\n  lockbench ").count(), 1);
    assert!(!ran.stderr.contains('\r'), "progress is for terminals only");

    let folder = std::fs::read_dir(workspace.path("results"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .file_name()
        .into_string()
        .unwrap();
    assert!(folder.starts_with("embedded-2"));
    for cell in items(&workspace.result(&format!("results/{folder}"))["cells"]) {
        assert_accounted_for(cell);
        assert_eq!(
            cell["audit"]["verdict"],
            if cell["strategy"] == "none" {
                "violated"
            } else {
                "valid"
            }
        );
    }
}

#[test]
fn the_files_agree_with_each_other() {
    let workspace = Workspace::with(COUNTER);
    let result = workspace
        .run("run w.toml --out r --json --threads 2 --only local-mutex")
        .exits(0)
        .json();
    assert_eq!(result, workspace.result("r"));
    let cell = cell(&result, "local-mutex");
    assert!(
        figure(cell, "throughput.estimate") <= 1005.0,
        "one key with 1 ms of work"
    );

    let column = |file: &str, name: &str| -> f64 {
        let mut reader = csv::Reader::from_path(workspace.path(file)).unwrap();
        let place = reader
            .headers()
            .unwrap()
            .iter()
            .position(|header| header == name)
            .unwrap();
        reader
            .records()
            .map(|row| row.unwrap()[place].parse::<f64>().unwrap())
            .sum()
    };
    assert_eq!(
        column("r/summary.csv", "throughput"),
        figure(cell, "throughput.estimate")
    );
    assert_eq!(
        column("r/timeline.csv", "offered"),
        figure(cell, "outcomes.offered")
    );
    assert!(
        (column("r/timeline.csv", "committed") / 0.4 - figure(cell, "throughput.estimate")).abs()
            < 1e-6
    );

    let log = workspace.read("r/latency.hlog");
    let mut logged = 0;
    for entry in IntervalLogIterator::new(log.as_bytes()) {
        if let LogEntry::Interval(interval) = entry.unwrap() {
            assert_eq!(interval.tag().unwrap().as_str(), "local-mutex");
            let bytes = base64::Engine::decode(
                &base64::prelude::BASE64_STANDARD,
                interval.encoded_histogram(),
            )
            .unwrap();
            logged += hdrhistogram::serialization::Deserializer::new()
                .deserialize::<u64, _>(&mut &bytes[..])
                .unwrap()
                .len();
        }
    }
    assert_eq!(logged as f64, figure(cell, "outcomes.offered"));
}

#[test]
fn the_control_is_caught_overselling() {
    let result = Workspace::with(COUNTER)
        .run("run w.toml --json --set operation.add.kind=debit --set keys.initial=10")
        .exits(0)
        .json();
    assert!(figure(cell(&result, "none"), "audit.oversold") > 0.0);
    assert_eq!(
        figure(cell(&result, "local-mutex"), "audit.acknowledged_writes"),
        20.0,
        "ten in each of two trials"
    );
}

#[test]
fn breaking_the_data_is_exit_4_unless_marked_unsafe() {
    let workspace = Workspace::with(&format!(
        "{COUNTER}[strategy.short]\nuse = 'grpc-lock'\nlease = '2ms'"
    ));
    let run = "run w.toml --only short --set operation.add.work=20ms";
    workspace
        .run(run)
        .exits(4)
        .says("short BROKE THE DATA")
        .says("two clients changed key 0:");
    workspace
        .run(&format!("{run} --set strategy.short.unsafe=true"))
        .exits(0)
        .says("short broke the data, as an unsafe strategy may");
}

#[test]
fn trials_are_interleaved_in_a_rotating_order() {
    let result = Workspace::with(COUNTER)
        .run("run w.toml --json")
        .exits(0)
        .json();
    let started = |label, trial: usize| figure(&cell(&result, label)["trials"][trial], "started_s");
    assert!(
        [
            started("local-mutex", 0),
            started("none", 0),
            started("none", 1),
            started("local-mutex", 1)
        ]
        .is_sorted()
    );
}

#[test]
fn a_seed_repeats_the_operations_on_any_number_of_threads() {
    let workspace = Workspace::with(COUNTER);
    let offered = |flags: &str| {
        let result = workspace
            .run(&format!(
                "run w.toml --json --only none --set load.rate=2000 --set keys.count=20 {flags}"
            ))
            .exits(0)
            .json();
        let keys: Vec<_> = items(&result["cells"][0]["hottest_keys"])
            .iter()
            .map(|key| figure(key, "operations"))
            .collect();
        (keys, result["workload"]["seed"].clone())
    };
    let (first, seed) = offered("--threads 1");
    assert_eq!(offered(&format!("--threads 3 --set seed={seed}")).0, first);
    assert_ne!(offered("").0, first);
}

#[test]
fn a_closed_pipe_is_no_error() {
    let mut running = Workspace::new().start("list");
    drop(running.0.as_mut().unwrap().stdout.take());
    running.finish().exits(0).hides("panicked");
}
