use super::sweep;
use crate::analysis::capacity::finding;
use crate::analysis::fixtures::{Kind, closed, mixed, open, open_loop, result, unconcluded};
use crate::analysis::ranking::still_competing;
use crate::audit::{AuditStatus, Ticks};
use crate::results::{Cell, Group, Verdict};
use crate::workload::Span;

const STEADY: [f64; 4] = [1000.0, 1010.0, 990.0, 1005.0];

fn steady(label: &str, factor: f64) -> Cell {
    closed(label, &STEADY.map(|throughput| throughput * factor))
}

fn verdict(cells: &[Cell]) -> Verdict {
    let verdict = result(cells.into()).verdicts.remove(0);
    assert!(
        verdict.headline.chars().count() <= 100,
        "{}",
        verdict.headline
    );
    verdict
}

fn pick(cells: &[Cell]) -> String {
    verdict(cells).recommended.unwrap()
}

#[test]
fn a_clear_lead_is_decided() {
    let verdict = verdict(&[steady("slow", 0.8), steady("fast", 1.0)]);
    assert!(verdict.decided && verdict.tied_with.is_empty());
    assert_eq!(
        verdict.headline,
        "Take fast: it is the fastest that passed."
    );
}

#[test]
fn noisy_rounds_say_what_is_not_known_and_how_many_more_would_do() {
    let verdict = verdict(&[
        closed("a", &[900.0, 1200.0, 1000.0]),
        closed("b", &[1100.0, 950.0, 1000.0]),
    ]);
    assert!(!verdict.decided && verdict.tied_with == ["b"]);
    assert_eq!(
        verdict.headline,
        "Take a: it was the fastest that passed, but its lead may be noise."
    );
    assert!(
        verdict.next_steps[1]
            .text
            .starts_with("Prove the pick, in about"),
        "{verdict:?}"
    );
}

#[test]
fn a_single_trial_is_unproven_and_a_single_strategy_is_not_called_safe() {
    let one_trial = verdict(&[closed("a", &[100.0]), closed("b", &[150.0])]);
    assert!(!one_trial.proven && !one_trial.decided && one_trial.tied_with.is_empty());
    let alone = verdict(&[steady("a", 1.0)]);
    assert!(
        alone.headline.contains("passed the audit with no faults")
            && !alone.reason.contains("safe")
    );
}

#[test]
fn an_equal_throughput_is_not_called_more() {
    let verdict = verdict(&[closed("a", &[100.0]), closed("b", &[100.0])]);
    assert_eq!(verdict.lines[1].text, "as many commits");
    assert!(verdict.headline.ends_with("but in only one trial."));
}

#[test]
fn within_the_margin_each_preference_counts_in_its_turn() {
    let with = |label, factor, change: fn(&mut Cell)| {
        let mut cell = steady(label, factor);
        change(&mut cell);
        cell
    };
    let mut long_tail = mixed(
        "long tail",
        STEADY.map(|count| vec![Kind::new("add", count as u64, 30.0)]),
    );
    long_tail.info.caveats.clear();
    let mut cells = vec![
        long_tail,
        with("local", 0.99, |cell| cell.info.drawbacks.one_machine = true),
        with("remote", 0.98, |cell| {
            cell.info.drawbacks.further_server = true
        }),
        with("leased", 0.97, |cell| {
            cell.info.drawbacks.can_lose_lock = true
        }),
        steady("plain", 0.96),
    ];
    for reason in [
        "lower p99",
        "across machines",
        "no further server",
        "lose its lock",
    ] {
        let verdict = verdict(&cells);
        assert!(
            verdict.decided
                && verdict.headline.starts_with("Take plain")
                && verdict.headline.contains(reason),
            "{verdict:?}"
        );
        assert_eq!(verdict.leader, Some(cells.remove(0).strategy));
    }
}

#[test]
fn a_slower_strategy_with_a_much_shorter_tail_is_named_as_a_trade() {
    let quick = mixed(
        "fair",
        STEADY.map(|count| vec![Kind::new("add", count as u64 / 2, 2.0)]),
    );
    let verdict = verdict(&[steady("fast", 1.0), quick]);
    assert!(
        verdict.lines[1]
            .text
            .starts_with("50% fewer commits; but a much lower p99"),
        "{verdict:?}"
    );
}

#[test]
fn what_is_unsafe_broken_a_ceiling_or_idle_is_never_recommended() {
    let mut cells = [
        steady("unsafe", 9.0),
        steady("broken", 9.0),
        steady("atomic", 3.0),
        steady("idle", 0.0),
        steady("plain", 1.0),
    ];
    cells[0].info.is_unsafe = true;
    cells[1].audit.status = AuditStatus::Violated;
    cells[2].info.ceiling = true;
    assert_eq!(pick(&cells), "plain");
    assert!(
        verdict(&cells)
            .reason
            .contains("atomic would give 3.00 times")
    );
    let nothing = verdict(&cells[..4]);
    assert_eq!(
        nothing.headline,
        "No strategy can be recommended: each is out, for the reason in its row."
    );
}

#[test]
fn an_open_loop_ranks_by_slo_then_by_its_worst_operations_success_then_by_p99() {
    assert_eq!(
        pick(&[open("quick but failing", 5.0, 5), open("meets", 40.0, 0)]),
        "meets"
    );
    assert_eq!(
        pick(&[open("slower", 30.0, 0), open("quicker", 20.0, 1)]),
        "quicker"
    );
    let cell = |label, reads, orders| {
        let kind = |name, done, of: u64| Kind::new(name, done, 5.0).timing_out(of - done);
        open_loop(
            label,
            vec![kind("browse", reads, 10_000), kind("order", orders, 1_000)],
        )
    };
    let overloaded = verdict(&[cell("starves orders", 10_000, 6), cell("even", 7_000, 700)]);
    assert_eq!(
        overloaded.headline,
        "No safe strategy meets the SLO; even comes closest."
    );
    assert!(overloaded.recommended.is_none() && !overloaded.reason.contains("Take"));
}

#[test]
fn a_job_is_ranked_and_explained_by_its_ticks() {
    let job = |label, missed| {
        let mut cell = steady(label, 1.0);
        cell.trials.iter_mut().for_each(|trial| {
            trial.audit.ticks = Some(Ticks {
                due: 25,
                missed,
                run_twice: 0,
            })
        });
        cell.derive_figures();
        cell
    };
    assert_eq!(
        verdict(&[job("leased", 6), job("connected", 1)]).lines[1].text,
        "missed 24 of 100 ticks"
    );
}

#[test]
fn further_rounds_go_only_to_those_that_may_still_win() {
    let mut cells = vec![
        closed("a", &[900.0, 1200.0, 1000.0, 1100.0]),
        closed("out", &[90.0, 120.0, 101.0, 110.0]),
        closed("control", &[900.0, 1200.0, 1000.0, 1100.0]),
        closed("b", &[1100.0, 950.0, 1000.0, 1150.0]),
    ];
    cells[2].info.is_unsafe = true;
    cells
        .iter_mut()
        .for_each(|cell| cell.terms.budget = Some(Span::millis(60_000)));
    assert_eq!(still_competing(&cells), [0, 3]);
    assert_eq!(still_competing(&cells[..3]), [0; 0]);
}

#[test]
fn a_sweep_says_where_the_pick_changes_and_where_the_slo_holds() {
    let point = |share: f64, p99| {
        [
            open("optimistic", p99, 0),
            open("row-lock", 400.0 * share + 10.0, 0),
        ]
        .map(|cell| Cell {
            settings: [("keys.hot_share".into(), share.into())].into(),
            ..cell
        })
    };
    let swept = result(
        [
            point(0.01, 5.0),
            point(0.02, 9.0),
            point(0.05, 60.0),
            point(0.5, 900.0),
        ]
        .concat(),
    );
    let summary = sweep::summary(&swept);
    assert_eq!(
        summary.headline,
        "It depends on keys.hot_share: take optimistic, then row-lock."
    );
    assert_eq!(
        [summary.subhead.unwrap(), summary.notes.join(" ")],
        [
            "Over keys.hot_share: optimistic from 0.01 to 0.02, then row-lock at 0.05, then nothing within the SLO at 0.5.",
            "The SLO holds, over keys.hot_share: optimistic from 0.01 to 0.02; row-lock from 0.01 to 0.05.",
        ]
    );
}

#[test]
fn a_sweep_says_why_it_takes_a_slower_strategy() {
    let point = |clients: u32, factor| {
        let mut cells = [steady("remote", factor), steady("plain", 1.0)];
        cells[0].info.drawbacks.further_server = true;
        cells.map(|cell| Cell {
            settings: [("load.clients".into(), clients.into())].into(),
            ..cell
        })
    };
    let swept = result([point(4, 1.02), point(8, 1.03), point(16, 2.0)].concat());
    assert_eq!(
        sweep::summary(&swept).notes,
        [
            "With load.clients=4 and load.clients=8, take plain: no other is over 10% faster, and it needs no further server."
        ]
    );
}

#[test]
fn a_sweep_claims_nothing_of_all_points_that_holds_for_one() {
    let at = |lease: u32, status| {
        let mut cell = steady("a", 1.0);
        cell.settings = [("lease".into(), lease.into())].into();
        (cell.info.is_unsafe, cell.audit.status) = (true, status);
        cell
    };
    let cells = vec![at(1, AuditStatus::Violated), at(9, AuditStatus::Valid)];
    let summary = sweep::summary(&result(cells));
    assert_eq!(
        [&summary.headline, &summary.notes[0]],
        [
            "No strategy can be recommended at any point; each row says why.",
            "a (lease=1) is not recommended: it broke the data."
        ]
    );
}

#[test]
fn a_sweep_has_its_doubt_in_its_headline() {
    let point = |clients: u32| {
        let (a, b) = ([900.0, 1200.0, 1000.0], [1100.0, 950.0, 1000.0]);
        [closed("a", &a), closed("b", &b)].map(|cell| Cell {
            settings: [("load.clients".into(), clients.into())].into(),
            ..cell
        })
    };
    assert_eq!(
        sweep::summary(&result([point(4), point(8)].concat())).headline,
        "Take a at every point, but the gaps may be noise."
    );
}

fn three(label: &str, trial: Vec<Kind>) -> Cell {
    mixed(label, vec![trial; 3])
}

#[test]
fn a_strategy_that_leaves_work_undone_is_not_taken_for_its_speed() {
    let whole = || {
        three(
            "whole",
            vec![Kind::new("buy", 950, 9.0), Kind::new("refund", 50, 9.0)],
        )
    };
    let sheds = three(
        "sheds",
        vec![
            Kind::new("buy", 1900, 1.0).timing_out(7000),
            Kind::new("refund", 100, 1.0),
        ],
    );
    let verdict_of_shed = verdict(&[whole(), sheds]);
    assert_eq!(
        verdict_of_shed.headline,
        "Take whole: the others leave more of the work undone."
    );
    assert!(
        verdict_of_shed.lines[1]
            .text
            .starts_with("times out on 79% of `buy`")
    );

    let picky = three(
        "picky",
        vec![
            Kind::new("buy", 1900, 1.0),
            Kind::new("refund", 0, 1.0).refusing(100),
        ],
    );
    assert_eq!(pick(&[whole(), picky.clone()]), "whole");
    let alone = verdict(&[picky]);
    assert!(alone.recommended.is_none() && alone.reason.contains("refuses 100% of `refund`"));
}

#[test]
fn seven_failures_in_a_hundred_do_not_tie_with_two() {
    let verdict = verdict(
        &[open("seven", 5.0, 70), open("two", 5.0, 20)].map(|mut cell| {
            cell.terms.slo = None;
            cell
        }),
    );
    assert_eq!(verdict.recommended.as_deref(), Some("two"));
    assert!(verdict.decided && verdict.tied_with.is_empty());
}

#[test]
fn gaps_are_those_of_the_shared_rounds_and_a_dropped_strategy_does_not_lead() {
    let verdict = verdict(&[
        closed("dropped", &[1300.0, 1300.0, 1300.0]),
        closed("kept", &[2000.0, 2000.0, 2000.0, 500.0, 500.0, 500.0]),
    ]);
    assert_eq!(verdict.leader.as_deref(), Some("kept"));
    assert!(
        verdict.lines[1]
            .text
            .starts_with("35% fewer commits in the 3 trials that both ran")
    );
}

#[test]
fn an_slo_without_arrivals_is_not_tested() {
    let mut cell = three(
        "a",
        vec![Kind::new("buy", 1000, 1.0), Kind::new("refund", 0, 1.0)],
    );
    cell.terms
        .operation_slos
        .insert("refund".into(), Default::default());
    let verdict = verdict(&[cell]);
    assert_eq!(verdict.meets_slo, None);
    assert!(
        verdict.reason.contains("The SLO of refund was not tested")
            && !verdict.reason.contains("within it")
    );
}

#[test]
fn a_rate_on_which_the_rounds_disagree_is_not_stated_plainly() {
    let mut result = unconcluded(vec![open("a", 10.0, 0)]);
    result.capacity = vec![finding("a", vec![0.0, 400.0, 420.0], 284.0, &[], None)];
    super::conclude(&mut result);
    let verdict = result.verdicts.remove(0);
    assert!(
        !verdict.proven
            && verdict.reason.contains("(95%: 0 to")
            && verdict.reason.contains("disagree")
    );
}

#[test]
fn one_finished_point_is_not_called_a_range() {
    let mut result = unconcluded(vec![open("a", 10.0, 0)]);
    result.capacity = vec![finding("a", vec![400.0, 400.0, 420.0], 400.0, &[], None)];
    super::conclude(&mut result);
    let headline = super::capacity::summary(&result).headline;
    assert!(
        headline.starts_with("The capacity is 400 a second"),
        "{headline}"
    );
}

#[test]
fn each_strategy_has_one_row_in_its_group() {
    let mut control = steady("none", 9.0);
    (control.info.name, control.info.is_unsafe) = ("none".into(), true);
    let verdict = verdict(&[
        control,
        closed("far", &[30.0, 5.0, 50.0, 1.0]),
        closed("erratic", &[300.0, 900.0, 500.0, 800.0]),
        closed("near", &[1100.0, 850.0, 1000.0, 900.0]),
        steady("best", 1.0),
    ]);
    let rows = Vec::from_iter(
        verdict
            .lines
            .iter()
            .map(|it| (&it.strategy[..], it.group.unwrap())),
    );
    let groups = [
        ("best", Group::Take),
        ("near", Group::Close),
        ("erratic", Group::Behind),
        ("far", Group::Out),
        ("none", Group::Out),
    ];
    assert_eq!(rows, groups);
    assert_eq!(
        verdict.lines[2].text,
        "38% fewer commits, which may be noise"
    );
    assert!(!verdict.decided && (1..=3).contains(&verdict.next_steps.len()));
}

#[test]
fn room_to_spare_is_an_answer_and_needs_no_more_rounds() {
    let cell = |label, p99s: [f64; 3]| {
        let mut cell = mixed(label, p99s.map(|p99| vec![Kind::new("add", 1000, p99)]));
        cell.terms = open(label, 1.0, 0).terms;
        cell.terms.budget = Some(Span::millis(60_000));
        cell
    };
    let mut cells = [
        cell("remote", [3.0, 5.0, 4.0]),
        cell("plain", [6.0, 4.0, 5.0]),
    ];
    cells[0].info.drawbacks.further_server = true;
    let verdict = verdict(&cells);
    assert_eq!(
        verdict.headline,
        "Take plain: one of 2 that meet the SLO with room to spare, and it needs no further server."
    );
    assert!(!verdict.decided && !verdict.reason.contains("not proven"));
    assert_eq!(still_competing(&cells), [0; 0]);
}

#[test]
fn what_broke_is_counted_within_one_trial() {
    let mut cell = steady("none", 1.0);
    (cell.info.name, cell.info.is_unsafe) = ("none".into(), true);
    for audit in cell.trials.iter_mut().map(|trial| &mut trial.audit) {
        (audit.status, audit.wrong_keys) = (AuditStatus::Violated, 1);
        (audit.acknowledged_writes, audit.lost_updates) = (8000, 6000);
    }
    cell.derive_figures();
    assert_eq!(
        crate::report::findings::audit_finding(&cell).unwrap(),
        "The control with no lock broke the data, as expected: in its worst trial, 75% of the \
         acknowledged writes lost and 1 key wrong."
    );
    let verdict = verdict(&[cell]);
    assert!(
        verdict
            .headline
            .ends_with("only the control with no lock was run.")
    );
    assert_eq!(verdict.next_steps.len(), 1);
}

#[test]
fn a_script_that_rejects_most_of_its_work_says_so_in_the_headline() {
    let mut cell = three("a", vec![Kind::new("buy", 100, 1.0).refusing(900)]);
    cell.info.runs_scripts = true;
    cell.trials.iter_mut().for_each(|it| it.audit.refused = 0);
    cell.derive_figures();
    let expected = "Take a for now: it rejects 90% of its operations, so its figures say little.";
    assert_eq!(verdict(&[cell]).headline, expected);
}

#[test]
fn a_pick_whose_search_gave_no_answer_may_have_a_race() {
    let mut cell = steady("a", 1.0);
    let search = r#"{"schedules": 3, "complete": false, "is_unknown": true, "accepted": false}"#;
    cell.info.race = serde_json::from_str(search).unwrap();
    let verdict = verdict(&[cell]);
    assert!(verdict.headline.contains("for now: it may have a race"));
    assert_eq!(
        verdict.next_steps[0].text,
        "Finish the search for races in a"
    );
}
