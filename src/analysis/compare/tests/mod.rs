use super::*;
use crate::analysis::fixtures::{Kind, closed, mixed, result};
use crate::audit::AuditStatus;
use crate::results::Cell;
use crate::workload::{Slo, Span};

mod evidence;

const STEADY: [f64; 5] = [1000.0, 1010.0, 990.0, 1005.0, 995.0];

fn times(factor: f64) -> Vec<f64> {
    STEADY.map(|throughput| throughput * factor).into()
}

fn rules() -> Rules {
    Rules {
        tolerance: 0.1,
        ..Rules::default()
    }
}

fn compared(baseline: Vec<Cell>, candidate: Vec<Cell>, relative_to: Option<&str>) -> Comparison {
    let mut rules = rules();
    rules.relative_to = relative_to.map(Into::into);
    compare(&result(baseline), &result(candidate), &rules).unwrap()
}

fn against_steady(candidate: &[f64]) -> Comparison {
    let [old, new] = [&STEADY, candidate].map(|trials| vec![closed("a", trials)]);
    compared(old, new, None)
}

#[test]
fn a_regression_is_significant_and_beyond_the_tolerance() {
    use Status::{Improved, Regression, Same};
    let statuses = [0.75, 0.95, 1.0, 1.3].map(|factor| against_steady(&times(factor)).status);
    assert_eq!(statuses, [Regression, Same, Same, Improved]);
}

#[test]
fn too_few_or_too_noisy_trials_say_how_many_would_do() {
    for candidate in [&[500.0][..], &[500.0, 1200.0, 700.0]] {
        let comparison = against_steady(candidate);
        assert_eq!(comparison.status, Status::Inconclusive);
        assert!(comparison.cells[0].metrics[0].trials_needed.unwrap() > candidate.len());
    }
}

#[test]
fn a_missing_strategy_or_a_new_violation_fails_even_with_one_trial() {
    let [a, b] = ["a", "b"].map(|label| closed(label, &[1000.0]));
    let mut broken = a.clone();
    broken.audit.status = AuditStatus::Violated;
    for candidate in [vec![broken, b.clone()], vec![b.clone()]] {
        let comparison = compared(vec![a.clone(), b.clone()], candidate, None);
        assert_eq!(comparison.status, Status::Regression);
    }
}

#[test]
fn a_slower_machine_cancels_out_against_a_reference() {
    let run = |reference, other| {
        vec![
            closed("reference", &times(reference)),
            closed("a", &times(other)),
        ]
    };
    assert_eq!(
        compared(run(1.0, 2.0), run(0.5, 1.0), Some("reference")).status,
        Status::Same
    );
    assert_eq!(
        compared(run(1.0, 2.0), run(0.5, 0.7), Some("reference")).status,
        Status::Regression
    );
}

#[test]
fn only_some_differences_of_workload_forbid_a_comparison() {
    let baseline = result(vec![closed("a", &STEADY)]);
    let mut candidate = result(vec![closed("a", &STEADY)]);
    let status = |candidate: &RunResult, force| {
        let rules = Rules { force, ..rules() };
        compare(&baseline, candidate, &rules).unwrap().status
    };
    (candidate.workload.seed, candidate.workload.load.trials) = (9, 9);
    assert_eq!(status(&candidate, false), Status::Same);
    candidate.workload.load.clients = 9;
    assert_eq!(
        [status(&candidate, false), status(&candidate, true)],
        [Status::NotComparable, Status::Same]
    );
}

#[test]
fn sweeps_over_other_values_are_other_workloads() {
    let at = |clients: u32| Cell {
        settings: [("load.clients".into(), clients.into())].into(),
        ..closed("a", &STEADY)
    };
    let comparison = compared(vec![at(8), at(16)], vec![at(8), at(32)], None);
    let field = Field {
        name: "varied.load.clients".into(),
        before: Some("16,8".into()),
        after: Some("32,8".into()),
    };
    assert_eq!(comparison.differences, [Difference::Field(field)]);
}

fn finding(baseline: Cell, candidate: Cell, metric: Metric, operation: Option<&str>) -> Change {
    let mut metrics = compared(vec![baseline], vec![candidate], None)
        .cells
        .remove(0)
        .metrics
        .into_iter();
    metrics
        .find(|change| change.metric == metric && change.part.operation.as_deref() == operation)
        .unwrap()
}

#[test]
fn one_operation_in_300_that_slows_is_a_regression_even_against_an_older_result() {
    let run = |millis: f64| {
        mixed(
            "a",
            [1.0, 1.3, 0.9, 1.1].map(|noise| {
                vec![
                    Kind::new("read", 2990, noise),
                    Kind::new("order", 10, noise * millis),
                ]
            }),
        )
    };
    let mut older = run(5.0);
    older
        .trials
        .iter_mut()
        .for_each(|trial| trial.metrics.operations.clear());
    for baseline in [run(5.0), older] {
        assert_eq!(
            finding(baseline.clone(), run(100.0), Metric::P99, None).status,
            Status::Inconclusive
        );
        assert_eq!(
            finding(baseline, run(100.0), Metric::P99, Some("order")).status,
            Status::Regression
        );
    }
}

#[test]
fn failures_are_judged_above_a_floor() {
    let run = |failures: [u64; 3]| {
        mixed(
            "a",
            failures.map(|failed| vec![Kind::new("add", 1000 - failed, 5.0).timing_out(failed)]),
        )
    };
    let status = |before, after| finding(run(before), run(after), Metric::Failures, None).status;
    assert_eq!(status([17, 20, 24], [80, 93, 98]), Status::Regression);
    assert_eq!(status([1; 3], [2; 3]), Status::Same);
    assert_eq!(status([0; 3], [0; 3]), Status::Same);
    assert_ne!(status([0, 1, 0], [1, 0, 1]), Status::Regression);
}

#[test]
fn a_collapse_in_half_of_the_trials_is_a_regression_and_its_change_is_that_of_the_columns() {
    let steady = closed("a", &[2032.0, 2000.0, 2064.0, 2032.0]);
    let change = finding(
        steady,
        closed("a", &[2232.0, 200.0, 2232.0, 200.0]),
        Metric::Throughput,
        None,
    );
    assert_eq!(
        (change.status, change.baseline, change.candidate),
        (Status::Regression, 2032.0, 1216.0)
    );
    assert_eq!(
        (change.reason, change.interval),
        (Some(Reason::Collapsed), None)
    );
    assert!((change.change - (1216.0 / 2032.0 - 1.0)).abs() < 1e-9);
}

/// A fall of 10% is 0.105 in logarithms, and not the 0.095 of a rise.
#[test]
fn the_trials_needed_for_a_fall_go_by_its_own_logarithm() {
    let noisy = closed("a", &[905.0, 1000.0, 1105.0]);
    let needed = finding(noisy.clone(), noisy, Metric::Throughput, None).trials_needed;
    assert_eq!(needed, Some(17));
}

#[test]
fn a_field_that_is_allowed_may_differ_and_no_other() {
    let baseline = result(vec![closed("a", &STEADY)]);
    let mut candidate = result(vec![closed("a", &STEADY)]);
    candidate.workload.load.clients = 9;
    for (field, status) in [
        ("load.clients", Status::Same),
        ("load", Status::Same),
        ("load.client", Status::NotComparable),
    ] {
        let mut rules = rules();
        rules.allowed.push(field.into());
        let comparison = compare(&baseline, &candidate, &rules).unwrap();
        assert_eq!(comparison.status, status, "{field}");
    }
}

#[test]
fn the_statement_under_a_lock_is_named_and_not_the_one_that_waited() {
    use crate::metrics::{Spread, StatementFigures};
    let run = |speed: f64, work_us: f64| {
        let mut cell = closed("a", &times(speed));
        let count = cell.counts.outcomes.offered;
        let spread = |micros| Spread::of_counts([(micros, count)]);
        let figures = |(statement, micros): (&str, f64)| StatementFigures {
            statement: statement.into(),
            latency_us: spread(micros),
            ..StatementFigures::default()
        };
        cell.terms.clients = 16;
        cell.profile.phases_us.acquire = spread(16.0 * work_us);
        cell.profile.statement_figures = [("lock", 15.0 * work_us), ("scan", work_us)]
            .map(figures)
            .into();
        let wait = serde_json::json!({
            "kind": "lock", "statement": "lock", "samples": 50, "seconds": 1, "share": 1, "blocked_by": null
        });
        cell.profile.sampled.waits = vec![serde_json::from_value(wait).unwrap()];
        vec![cell]
    };
    let mut comparison = compared(run(1.0, 600.0), run(0.2, 3300.0), None);
    assert_eq!(comparison.cells.remove(0).grew.unwrap().statement, "scan");
}

#[test]
fn a_newly_missed_slo_is_noted_even_within_the_tolerance() {
    let taking = |millis| {
        let mut cell = mixed("a", vec![vec![Kind::new("a", 500, millis)]; 3]);
        cell.terms.slo = Some(Slo {
            p99: Some(Span::millis(100)),
            ..Slo::default()
        });
        vec![cell]
    };
    let is_noted = |before, after| {
        let comparison = compared(taking(before), taking(after), None);
        assert_eq!(comparison.status, Status::Same);
        comparison
            .notes
            .contains(&Note::MissesSlo(vec!["a".into()]))
    };
    assert!(is_noted(98.0, 103.0));
    assert!(!is_noted(95.0, 98.0) && !is_noted(103.0, 105.0));

    let mut refusing = mixed("a", vec![vec![Kind::new("a", 0, 1.0).refusing(500)]; 3]);
    refusing.terms.slo = taking(1.0)[0].terms.slo;
    let notes = compared(vec![refusing], taking(103.0), None).notes;
    assert!(!notes.contains(&Note::MissesSlo(vec!["a".into()])));
}
