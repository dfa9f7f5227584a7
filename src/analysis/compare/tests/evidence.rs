//! A pass needs evidence, doing less is never faster, and blame needs evidence too.

use rand::RngExt;
use serde_json::json;

use super::*;
use crate::analysis::fixtures::unconcluded;
use crate::metrics::{OperationTally, Outcomes, StageTally};
use crate::results::{Capacity, Range, Safety, Stage, Survival};
use crate::workload::{Hazard, Stream, TraceRecord, stream};

fn of_results(baseline: &RunResult, candidate: &RunResult) -> Comparison {
    compare(baseline, candidate, &rules()).unwrap()
}

/// As two runs, which must agree with a pair in one run.
fn of_cells(baseline: Cell, candidate: Cell) -> Comparison {
    let other = Cell {
        strategy: "b".into(),
        ..candidate.clone()
    };
    let mut both = unconcluded(vec![baseline.clone(), other]);
    both.workload
        .strategy
        .insert("b".into(), Default::default());
    let paired = compare_pair(&both, &["a".into(), "b".into()], &rules()).unwrap();
    let comparison = of_results(&unconcluded(vec![baseline]), &unconcluded(vec![candidate]));
    assert_eq!(paired.status, comparison.status);
    comparison
}

fn figure(comparison: &Comparison, metric: Metric) -> &Change {
    comparison.cells[0]
        .metrics
        .iter()
        .find(|change| change.metric == metric)
        .unwrap()
}

fn shop(orders: u64, millis: f64) -> Cell {
    mixed(
        "a",
        vec![
            vec![
                Kind::new("read", 950, millis),
                Kind::new("order", orders, millis)
            ];
            3
        ],
    )
}

type Fate = fn(&mut Outcomes) -> &mut u64;

/// In each trial, `count` commits of that operation meet another fate.
fn undone(mut cell: Cell, name: &str, count: u64, fate: Fate) -> Cell {
    let turn = |outcomes: &mut Outcomes| {
        outcomes.committed -= count;
        *fate(outcomes) += count;
    };
    for trial in &mut cell.trials {
        turn(&mut trial.metrics.counts.outcomes);
        turn(&mut trial.metrics.operations[name].outcomes);
        turn(&mut cell.profile.operations[name].tally.outcomes);
    }
    cell.derive_figures();
    cell
}

/// Each of `stages` gives one stage its trials.
fn staged(stages: [Cell; 2]) -> Cell {
    let mut cell = shop(50, 500.0);
    for (name, stage) in ["calm", "spike"].into_iter().zip(stages) {
        cell.stages.push(Stage {
            name: name.into(),
            rate: 1000.0,
            length_s: 1.0,
            ..Stage::default()
        });
        for (trial, theirs) in cell.trials.iter_mut().zip(stage.trials) {
            let metrics = theirs.metrics;
            let all = OperationTally {
                outcomes: metrics.counts.outcomes,
                latency_us: metrics.latency_us,
            };
            trial.metrics.stages.push(StageTally {
                all,
                completed: 0,
                operations: metrics.operations,
            });
        }
    }
    cell.derive_figures();
    cell
}

#[test]
fn a_side_that_committed_nothing_never_passes() {
    let good = || closed("a", &[100.0; 3]);
    let unknown = || undone(good(), "add", 100, |outcomes| &mut outcomes.unknown);
    let rejected = || undone(good(), "add", 100, |outcomes| &mut outcomes.rejected);
    for empty in [unknown(), rejected(), closed("a", &[0.0; 3])] {
        assert_eq!(
            of_cells(empty.clone(), empty.clone()).status,
            Status::NotTested
        );
        assert_eq!(of_cells(empty.clone(), good()).status, Status::NotTested);
        assert_eq!(of_cells(good(), empty).status, Status::Regression);
    }
    assert_eq!(
        compared(vec![good()], vec![closed("b", &STEADY)], None).status,
        Status::NotTested
    );
}

#[test]
fn an_operation_or_a_stage_with_no_arrivals_is_not_tested() {
    for orders in [[0, 0], [0, 50], [50, 0]] {
        let comparison = of_cells(shop(orders[0], 5.0), shop(orders[1], 5.0));
        assert_eq!(comparison.status, Status::NotTested);
        assert_eq!(
            comparison.cells[0].gaps[0].part.operation.as_deref(),
            Some("order")
        );
    }
    let mut idle = staged([closed("a", &[0.0; 3]), shop(50, 5.0)]);
    assert_eq!(
        of_cells(idle.clone(), idle.clone()).status,
        Status::NotTested
    );
    idle.stages[0].rate = 0.0;
    assert_eq!(of_cells(idle.clone(), idle).status, Status::Same);
}

#[test]
fn refusing_more_of_one_operation_is_a_regression_and_no_speed_is_improved() {
    let fates: [Fate; 3] = [
        |outcomes| &mut outcomes.rejected,
        |outcomes| &mut outcomes.skipped,
        |outcomes| &mut outcomes.dropped,
    ];
    for fate in fates {
        for count in [10, 50] {
            let comparison = of_cells(shop(50, 10.0), undone(shop(50, 2.0), "order", count, fate));
            assert_eq!(comparison.status, Status::Regression);
            assert_eq!(
                figure(&comparison, Metric::P99).reason,
                Some(Reason::DidLess)
            );
        }
        let [before, after] = [0, 10]
            .map(|count| staged([shop(50, 5.0), undone(shop(50, 5.0), "order", count, fate)]));
        assert_eq!(of_cells(before, after).status, Status::Regression);
    }
}

#[test]
fn a_calm_stage_that_slows_beside_a_spike_is_a_regression() {
    let [before, after] = [4.0, 69.0].map(|millis| staged([shop(50, millis), shop(50, 500.0)]));
    let comparison = of_cells(before, after);
    let failed = comparison.cells[0]
        .metrics
        .iter()
        .filter(|change| change.status == Status::Regression);
    let parts = failed.map(|change| {
        (
            change.part.operation.as_deref(),
            change.part.stage.as_deref(),
        )
    });
    assert_eq!(
        Vec::from_iter(parts),
        [None, Some("read"), Some("order")].map(|name| (name, Some("calm")))
    );
}

#[test]
fn success_shares_the_finding_of_failures() {
    let [before, after] = [20, 70].map(|count| {
        undone(closed("a", &[1000.0; 3]), "add", count, |outcomes| {
            &mut outcomes.failed
        })
    });
    let comparison = of_cells(before, after);
    let success = figure(&comparison, Metric::Success);
    assert_eq!(success.status, Status::Regression);
    assert!((success.change - (0.93 / 0.98 - 1.0)).abs() < 1e-9);
}

#[test]
fn an_open_loop_is_judged_by_the_share_of_its_arrivals_that_it_served() {
    let open = |arrivals: [f64; 3]| {
        let mut cell = closed("a", &arrivals);
        cell.terms.rate = Some(50.0);
        cell
    };
    let before = open([56.0, 57.0, 55.0]);
    assert_eq!(
        of_cells(before.clone(), open([45.0, 46.0, 45.0])).status,
        Status::Same
    );
    let mut behind = before.clone();
    behind
        .trials
        .iter_mut()
        .for_each(|trial| trial.metrics.counts.completed /= 2);
    assert_eq!(
        figure(&of_cells(before, behind), Metric::Throughput).status,
        Status::Regression
    );
}

#[test]
fn no_finding_contradicts_its_interval() {
    let mut random = stream(1, 0, Stream::Backoff, 0);
    for _ in 0..150 {
        let [before, after] = [(); 2].map(|()| {
            let level = random.random_range(1.0..3.0);
            let trials = (0..4).map(|_| {
                let stall = if random.random_bool(0.2) { 8.0 } else { 1.0 };
                let slowness: f64 = level * stall * random.random_range(1.0..1.2);
                vec![
                    Kind::new("add", (3000.0 / slowness) as u64, slowness)
                        .timing_out(random.random_range(0..4)),
                ]
            });
            unconcluded(vec![mixed("a", trials)])
        });
        for change in &of_results(&before, &after).cells[0].metrics {
            if matches!(change.status, Status::Regression | Status::Improved) {
                let agrees = |(low, high): (f64, f64)| {
                    low * change.change > 0.0 && high * change.change > 0.0
                };
                assert!(
                    change
                        .interval
                        .map_or(change.reason == Some(Reason::Collapsed), agrees),
                    "{change:?}"
                );
            } else if let Some((low, high)) = change.interval.filter(|_| change.metric.is_speed()) {
                let is_shown =
                    [low, high, change.change].map(|end| change.metric.harm() * end > 0.1);
                assert_ne!(is_shown, [true; 3], "{change:?}");
            }
        }
    }
}

#[test]
fn an_unsafe_strategy_that_breaks_the_data_on_one_side_had_bad_luck() {
    let mut lucky = closed("a", &STEADY);
    lucky.info.is_unsafe = true;
    let mut broken = lucky.clone();
    broken.audit.status = AuditStatus::Violated;
    assert_eq!(of_cells(lucky, broken.clone()).status, Status::Same);
    assert_eq!(
        of_cells(closed("a", &STEADY), broken).status,
        Status::Regression
    );
}

#[test]
fn a_search_needs_a_rate_and_may_not_gain_by_refusing() {
    let search = |rate: f64, rejected| {
        let mut probe = undone(shop(50, 5.0), "order", rejected, |outcomes| {
            &mut outcomes.rejected
        });
        probe.terms.rate = Some(1000.0);
        let mut result = unconcluded(vec![probe]);
        result.capacity.push(Capacity {
            strategy: "a".into(),
            rate: Range::of([rate]),
            limits: vec![rate; 3],
            ..Capacity::default()
        });
        result
    };
    for (before, after, rejected, status) in [
        (1000.0, 2000.0, 0, Status::Improved),
        (1000.0, 2000.0, 8, Status::Regression),
        (1000.0, 0.0, 0, Status::Regression),
        (0.0, 0.0, 0, Status::NotTested),
    ] {
        assert_eq!(
            of_results(&search(before, 0), &search(after, rejected)).status,
            status
        );
    }
}

#[test]
fn results_of_verify_are_compared_hazard_by_hazard() {
    use Survival::{NotApplicable, Survived, Violated};
    let verified = |verdicts: [Survival; 2]| {
        let mut result = unconcluded(vec![closed("a", &[100.0])]);
        result.cells[0].settings = [("hazard".into(), "contention".into())].into();
        let row = |(hazard, verdict)| Safety {
            strategy: "a".into(),
            hazard,
            verdict,
            struck: 1,
            accepted: false,
            note: None,
            search: None,
            cut_off: None,
            settings: Default::default(),
            command: None,
        };
        result.safety = [Hazard::Contention, Hazard::Crash]
            .into_iter()
            .zip(verdicts)
            .map(row)
            .collect();
        result
    };
    for (before, after, status) in [
        ([Survived; 2], [Survived; 2], Status::Same),
        ([Survived; 2], [Survived, Violated], Status::Regression),
        (
            [Survived, NotApplicable],
            [Survived, Violated],
            Status::Regression,
        ),
        (
            [Survived; 2],
            [Survived, NotApplicable],
            Status::Inconclusive,
        ),
        ([Survived; 2], [NotApplicable; 2], Status::NotTested),
        ([NotApplicable; 2], [NotApplicable; 2], Status::NotTested),
    ] {
        assert_eq!(
            of_results(&verified(before), &verified(after)).status,
            status
        );
    }
}

#[test]
fn figures_that_the_method_changed_are_not_judged() {
    let across = |candidate: Cell, change: fn(&mut RunResult)| {
        let mut sides = [shop(50, 5.0), candidate].map(|cell| unconcluded(vec![cell]));
        sides.iter_mut().for_each(change);
        sides[0].method = 1;
        of_results(&sides[0], &sides[1])
    };
    let slower = across(shop(50, 50.0), |_| {});
    assert_eq!(
        (slower.status, figure(&slower, Metric::P99).status),
        (Status::Same, Status::NotJudged)
    );
    assert!(
        slower
            .notes
            .contains(&Note::Method(MethodChange::ClosedLoop))
    );
    let halved = || {
        mixed(
            "a",
            vec![vec![Kind::new("read", 475, 5.0), Kind::new("order", 25, 5.0)]; 3],
        )
    };
    assert_eq!(across(halved(), |_| {}).status, Status::Regression);
    let changes: [fn(&mut RunResult); 3] = [
        |result| {
            result.trace = Some(TraceRecord {
                resolution_s: Some(1.0),
                ..TraceRecord::default()
            })
        },
        |result| {
            result.workload.store.kind = "postgres".into();
            result.workload.strategy[0].name = Some("http".into());
        },
        |result| {
            result.workload.store.kind = "postgres".into();
            result.cells[0].counts.retries.deadlock = 1;
        },
    ];
    for change in changes {
        assert_eq!(across(halved(), change).status, Status::NotTested);
        let mut broken = halved();
        broken.audit.status = AuditStatus::Violated;
        assert_eq!(across(broken, change).status, Status::Regression);
    }
}

#[test]
fn the_default_statuses_to_retry_may_differ_only_across_methods() {
    let service = |method, retry: &[u16]| {
        let mut result = unconcluded(vec![closed("a", &STEADY)]);
        let spec = json!({"use": "http", "status": if retry.is_empty() { json!({"committed": [200]}) } else { json!({"committed": [200], "retry": retry}) }});
        result.workload.strategy[0] = serde_json::from_value(spec).unwrap();
        RunResult { method, ..result }
    };
    for (method, retry, status) in [
        (1, [429, 503], Status::Same),
        (1, [429, 502], Status::NotComparable),
        (2, [429, 503], Status::NotComparable),
    ] {
        assert_eq!(
            of_results(&service(method, &retry), &service(2, &[])).status,
            status
        );
    }
}
