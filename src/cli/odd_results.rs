//! Seeded odd results, held against two rules: a pass needs evidence, and doing less is never faster.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Exit;
use super::measure::exit_for;
use super::verify::exit_of_verify;
use crate::analysis::capacity;
use crate::analysis::compare::{Rules, Status, compare};
use crate::analysis::fixtures::{Kind, mixed, result, unconcluded};
use crate::audit::AuditStatus;
use crate::metrics::StageTally;
use crate::model::SloStatus;
use crate::report;
use crate::results::{Cell, RunResult, Stage, Survival};
use crate::workload::{Hazard, Slo, Span};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Manner {
    Sound,
    Idle,
    AllUnknown,
    AllRejected,
    RefusesTheRareKind,
    FailsHalf,
}

#[derive(Debug, Clone, Copy)]
struct Terms {
    is_open: bool,
    has_slo: bool,
    has_stage: bool,
}

/// Whatever does less is quicker, and in a closed loop commits more.
fn cell(label: &str, manner: Manner, rounds: usize, terms: Terms) -> Cell {
    let done = if terms.is_open { 1 } else { 3 };
    let [usual, rare] = match manner {
        Manner::Sound => [Kind::new("buy", 950, 9.0), Kind::new("refund", 50, 9.0)],
        Manner::Idle => ["buy", "refund"].map(|name| Kind::new(name, 0, 1.0)),
        Manner::AllUnknown => ["buy", "refund"].map(|name| Kind::new(name, 0, 1.0).timing_out(500)),
        Manner::AllRejected => ["buy", "refund"].map(|name| Kind::new(name, 0, 1.0).refusing(500)),
        Manner::RefusesTheRareKind => [
            Kind::new("buy", 950 * done, 1.0),
            Kind::new("refund", 0, 1.0).refusing(50 * done),
        ],
        Manner::FailsHalf => [("buy", 475), ("refund", 25)]
            .map(|(name, half)| Kind::new(name, half * done, 1.0).timing_out(half * done)),
    };
    let mut cell = mixed(label, vec![vec![usual, rare]; rounds]);
    for metrics in cell.trials.iter_mut().map(|trial| &mut trial.metrics) {
        let outcomes = &mut metrics.counts.outcomes;
        if manner == Manner::AllUnknown {
            outcomes.unknown = std::mem::take(&mut outcomes.timed_out);
        }
        if terms.has_stage {
            let mut stage = StageTally {
                operations: metrics.operations.clone(),
                completed: outcomes.committed,
                ..StageTally::default()
            };
            metrics
                .operations
                .values()
                .for_each(|tally| stage.all.add(tally));
            metrics.stages.push(stage);
        }
    }
    cell.stages.extend(terms.has_stage.then(|| Stage {
        name: "only".into(),
        length_s: 1.0,
        ..Stage::default()
    }));
    cell.terms.rate = terms.is_open.then_some(1000.0);
    cell.terms.slo = terms.has_slo.then(|| Slo {
        p99: Some(Span::millis(50)),
        ..Slo::default()
    });
    cell.derive_figures();
    cell
}

fn manner() -> impl Strategy<Value = (Manner, usize)> {
    use Manner::*;
    (
        proptest::sample::select(
            &[
                Sound,
                Idle,
                AllUnknown,
                AllRejected,
                RefusesTheRareKind,
                FailsHalf,
            ][..],
        ),
        1..5_usize,
    )
}

fn commits(cell: &Cell) -> u64 {
    cell.counts.outcomes.committed
}

fn assert_needs_evidence(run: &RunResult, is_gate: bool) {
    let text = report::summary(run, true);
    for cell in run.cells.iter().filter(|cell| commits(cell) == 0) {
        assert!(
            cell.audit.status == AuditStatus::Unchecked && cell.worst_slo() != Some(SloStatus::Met)
        );
        assert!(
            run.verdicts
                .iter()
                .all(|verdict| verdict.recommended.as_ref() != Some(&cell.strategy))
        );
    }
    if run.cells.iter().all(|cell| commits(cell) == 0) {
        assert_eq!(
            exit_for(&run.cells, None, is_gate),
            Exit::ServerTrouble,
            "{text}"
        );
        assert!(
            ["passed", "meets", "met the", "valid"]
                .iter()
                .all(|word| !text.contains(word)),
            "{text}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]
    #[test]
    fn no_command_passes_without_evidence_or_rewards_doing_less(a in manner(), b in manner(), is_open: bool, has_slo: bool, has_stage: bool) {
        let terms = Terms { is_open, has_slo, has_stage: has_stage && is_open };
        let cells = vec![cell("a", a.0, a.1, terms), cell("b", b.0, b.1, terms)];
        let is_a_better = a.0 == Manner::Sound && b.0 != Manner::Sound;

        let run = result(cells.clone());
        assert_needs_evidence(&run, true);
        prop_assert!(!is_a_better || run.verdicts[0].recommended.as_deref() == Some("a"));

        let at_a_point = |cell: &Cell| Cell { settings: [("load.clients".into(), 8.into())].into(), ..cell.clone() };
        assert_needs_evidence(&result(cells.iter().map(at_a_point).collect()), false);

        if is_open && has_slo {
            let mut search = unconcluded(cells.clone());
            search.capacity = Vec::from_iter(cells.iter().map(|cell| {
                let rate = if capacity::passes(cell) { 1000.0 } else { 0.0 };
                capacity::finding(&cell.strategy, vec![rate; cell.trials.len()], rate, &[cell], None)
            }));
            report::conclude(&mut search);
            assert_needs_evidence(&search, false);
            prop_assert_eq!(search.verdicts[0].recommended.is_some(), [a.0, b.0].contains(&Manner::Sound));
        }

        let mut verified = unconcluded(vec![Cell { settings: [("hazard".into(), "contention".into())].into(), ..cells[0].clone() }]);
        verified.cells[0].counts.contended = 1;
        verified.safety = vec![report::safety_row(&verified, "a", Hazard::Contention, None)];
        let was_tested = commits(&cells[0]) > 0;
        prop_assert_eq!(verified.safety[0].verdict == Survival::Survived, was_tested);
        prop_assert_eq!(exit_of_verify(&verified) == Exit::Done, was_tested);

        let [before, after] = [a, b].map(|(manner, rounds)| result(vec![cell("a", manner, rounds, terms)]));
        let compared = compare(&before, &after, &Rules { tolerance: 0.1, ..Rules::default() }).unwrap();
        if is_a_better || cells.iter().any(|cell| commits(cell) == 0) {
            prop_assert!(![Status::Same, Status::Improved].contains(&compared.status), "{compared:?}");
        }
    }
}
