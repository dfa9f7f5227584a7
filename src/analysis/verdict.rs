//! Which strategy to take.

use super::explain;
use super::ranking::{Lead, lead, meets_slo, ranked};
use crate::results::figures::listed;
use crate::results::{Cell, RunResult, Settings, Verdict, describe};
use crate::workload::plain_text;

pub fn of(settings: &Settings, cells: &[&Cell]) -> Verdict {
    let ranked = ranked(cells);
    let Some((leader, others)) = ranked.split_first() else {
        let meets_slo = cells
            .iter()
            .any(|cell| cell.worst_slo().is_some())
            .then_some(false);
        return Verdict {
            settings: settings.clone(),
            reason: explain::NONE_IS_SAFE.into(),
            meets_slo,
            ..Verdict::default()
        };
    };
    let others: Vec<_> = others
        .iter()
        .map(|other| (*other, lead(leader, other)))
        .collect();
    let proven = ranked.iter().all(|cell| cell.samples().count() > 1);
    Verdict {
        settings: settings.clone(),
        recommended: Some(leader.strategy.clone()),
        tied_with: others
            .iter()
            .filter(|(_, lead)| *lead == Lead::Tie)
            .map(|(other, _)| other.strategy.clone())
            .collect(),
        reason: explain::reason(leader, &others, cells, proven),
        proven,
        meets_slo: meets_slo(leader),
    }
}

/// Where the winner changes along a sweep's first field: a sentence for each value of the second.
pub fn crossovers(result: &RunResult) -> Vec<String> {
    let mut lines: indexmap::IndexMap<String, Vec<(String, String)>> = indexmap::IndexMap::new();
    let mut field = "";
    for verdict in &result.verdicts {
        let Some((first, value)) = verdict.settings.first() else {
            continue;
        };
        field = first;
        let mut winners: Vec<_> = verdict
            .recommended
            .iter()
            .chain(&verdict.tied_with)
            .collect();
        winners.sort();
        let winner = match winners[..] {
            [] => "no safe strategy".into(),
            [only] => only.clone(),
            _ => format!("a tie of {}", listed(&winners)),
        };
        let rest: Settings = verdict.settings.clone().into_iter().skip(1).collect();
        lines
            .entry(describe(&rest))
            .or_default()
            .push((winner, plain_text(value)));
    }
    let sentence = |(rest, points): (String, Vec<(String, String)>)| {
        let stretches: Vec<_> = points.chunk_by(|a, b| a.0 == b.0).collect();
        let told = stretches.iter().map(|stretch| {
            let (winner, from) = &stretch[0];
            let (_, to) = &stretch[stretch.len() - 1];
            match stretch.len() {
                _ if stretches.len() == 1 => format!("{winner} throughout"),
                1 => format!("{winner} at {from}"),
                _ => format!("{winner} from {from} to {to}"),
            }
        });
        format!(
            "Over {field}{}: {}.",
            if rest.is_empty() {
                rest
            } else {
                format!(", with {rest}")
            },
            told.collect::<Vec<_>>().join(", then ")
        )
    };
    lines.into_iter().map(sentence).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::{Kind, closed, open, open_loop, result};
    use crate::audit::AuditStatus;

    fn verdict(cells: &[Cell]) -> Verdict {
        of(&Settings::new(), &cells.iter().collect::<Vec<_>>())
    }

    fn winners(cells: &[Cell]) -> Vec<String> {
        let verdict = verdict(cells);
        verdict
            .recommended
            .into_iter()
            .chain(verdict.tied_with)
            .collect()
    }

    #[test]
    fn a_closed_loop_ranks_by_throughput_and_small_or_shaky_gaps_are_ties() {
        let cells = [
            closed("slow", &[80.0, 161.0, 120.0]),
            closed("fast", &[100.0, 200.0, 150.0]),
            closed("close", &[99.0, 198.0, 148.5]),
            closed("shaky", &[40.0, 210.0, 150.0]),
        ];
        assert_eq!(winners(&cells), ["fast", "close", "shaky"]);
        assert!(
            verdict(&cells[..2]).reason.contains("25% more"),
            "{}",
            verdict(&cells[..2]).reason
        );
    }

    #[test]
    fn a_single_trial_gives_an_unproven_leader() {
        let verdict = verdict(&[closed("a", &[100.0]), closed("b", &[150.0])]);
        assert_eq!(
            (
                verdict.recommended.as_deref(),
                verdict.tied_with.len(),
                verdict.proven
            ),
            (Some("b"), 0, false)
        );
        assert!(verdict.reason.contains("unproven"));
    }

    #[test]
    fn what_is_unsafe_broken_or_a_ceiling_is_never_recommended() {
        let mut cells = [
            closed("unsafe", &[900.0; 2]),
            closed("broken", &[900.0; 2]),
            closed("atomic", &[300.0; 2]),
            closed("plain", &[100.0; 2]),
        ];
        cells[0].info.is_unsafe = true;
        cells[1].audit.status = AuditStatus::Violated;
        cells[2].info.ceiling = true;
        assert_eq!(winners(&cells), ["plain"]);
        assert!(
            verdict(&cells)
                .reason
                .contains("atomic would give 3.00 times")
        );
        assert_eq!(verdict(&cells[..3]).recommended, None);
    }

    #[test]
    fn an_open_loop_ranks_by_slo_then_success_then_p99() {
        assert_eq!(
            winners(&[open("quick but failing", 5.0, 5), open("meets", 40.0, 0)]),
            ["meets"]
        );
        assert_eq!(
            winners(&[open("worse", 1000.0, 300), open("better", 1000.0, 100)]),
            ["better"]
        );
        assert_eq!(
            winners(&[open("slower", 30.0, 0), open("quicker", 20.0, 1)]),
            ["quicker"]
        );
        assert_eq!(verdict(&[open("late", 60.0, 0)]).meets_slo, Some(false));
    }

    #[test]
    fn an_open_loop_ranks_by_its_worst_operation() {
        let cell = |label, reads, orders| {
            let kind = |name, done, of: u64| Kind::new(name, done, 5.0).timing_out(of - done);
            open_loop(
                label,
                vec![kind("browse", reads, 10_000), kind("order", orders, 1_000)],
            )
        };
        assert_eq!(
            winners(&[cell("starves orders", 10_000, 6), cell("even", 7_000, 700)]),
            ["even"]
        );
    }

    #[test]
    fn a_sweep_says_where_the_winner_changes() {
        let point = |share: f64, optimistic| {
            [
                closed("optimistic", &[optimistic; 2]),
                closed("row-lock", &[100.0; 2]),
            ]
            .map(|cell| Cell {
                settings: [("keys.hot_share".into(), share.into())].into(),
                ..cell
            })
        };
        let swept = result(
            [
                point(0.01, 130.0),
                point(0.05, 120.0),
                point(0.1, 100.0),
                point(0.5, 50.0),
            ]
            .concat(),
        );
        assert_eq!(
            crossovers(&swept),
            [
                "Over keys.hot_share: optimistic from 0.01 to 0.05, then a tie of optimistic and \
                 row-lock at 0.1, then row-lock at 0.5."
            ]
        );
    }
}
