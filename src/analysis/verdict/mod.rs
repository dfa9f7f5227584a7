//! Which strategy to take, why, and what to do next.

mod causes;
mod findings;
mod next_steps;
mod ranked_point;
mod remedies;

pub use causes::Cause;
pub use findings::{
    Doubt, Findings, Gap, Headline, HotKey, Line, NoneEligible, Remedy, RemedyKind, RoundsNeeded,
    Standing, Suggestion, Why,
};

use findings::excluded_lines;

use super::ranking::Standings;
use super::slo;
use crate::results::{Cell, RunResult, Settings, Verdict};

/// `cells` are those of `result` that have these `settings`.
pub fn of<'a>(result: &'a RunResult, settings: &Settings, cells: &[&'a Cell]) -> Findings<'a> {
    let has_slo = cells.iter().any(|cell| slo::applies_to(cell));
    let mut verdict = Verdict {
        settings: settings.clone(),
        meets_slo: has_slo.then_some(false),
        ..Verdict::default()
    };
    let Some(standings) = Standings::of(cells) else {
        return Findings {
            verdict,
            headline: Headline::NoneEligible(NoneEligible::among(cells)),
            lines: excluded_lines(cells),
            hot_key: None,
            steps: next_steps::without_a_pick(cells),
        };
    };
    let mut pick = standings.pick();
    let has_run = |label: &&String| cells.iter().any(|cell| cell.strategy == **label);
    let is_cut_short =
        result.partial && !result.workload.strategy.keys().all(|label| has_run(&label));
    let meets_slo = slo::holds(standings.cells[0]);
    if !meets_slo {
        pick.place = 0;
    }
    let label = |place: usize| standings.cells[place].strategy.clone();
    let point = ranked_point::RankedPoint {
        result,
        cells,
        standings: &standings,
        pick,
        is_cut_short,
    };
    verdict.leader = Some(label(0));
    verdict.recommended = meets_slo.then(|| label(pick.place));
    verdict.decided = meets_slo && pick.is_decided && !is_cut_short;
    let is_tested = !meets_slo || slo::untested(standings.cells[0]).is_empty();
    verdict.meets_slo = (has_slo && is_tested).then_some(meets_slo);
    verdict.proven = standings
        .cells
        .iter()
        .all(|cell| cell.samples().count() > 1);
    let is_tied = |place: &usize| {
        let is_behind =
            standings.selection.is_behind(*place, pick.place) || standings.selection.is_out(*place);
        *place != pick.place
            && !is_behind
            && (verdict.proven || standings.selection.seems_good_enough(*place))
    };
    verdict.tied_with = standings
        .selection
        .rivals()
        .filter(is_tied)
        .map(label)
        .collect();
    Findings {
        verdict,
        headline: point.headline(),
        lines: point.lines(),
        hot_key: point.hot_key(),
        steps: next_steps::of(&point),
    }
}
