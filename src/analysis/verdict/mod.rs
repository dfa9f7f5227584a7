//! Which strategy to take, why, and what to do next.

mod causes;
mod explain;
mod next_steps;
mod remedies;
pub mod sweep;
#[cfg(test)]
mod tests;

pub use explain::{caveats, exclusions, headline_of, nothing_eligible, omissions};

use super::ranking::Standings;
use super::slo;
use crate::results::{Cell, RunResult, Settings, Verdict};

/// `cells` are those of `result` that have these `settings`.
pub fn of(result: &RunResult, settings: &Settings, cells: &[&Cell]) -> Verdict {
    let has_slo = cells.iter().any(|cell| slo::applies_to(cell));
    let mut verdict = Verdict {
        settings: settings.clone(),
        meets_slo: has_slo.then_some(false),
        ..Verdict::default()
    };
    let Some(standings) = Standings::of(cells) else {
        verdict.headline = nothing_eligible(cells);
        verdict.notes = exclusions(cells);
        return verdict.with_reason();
    };
    let mut pick = standings.pick();
    let has_run = |label: &&String| cells.iter().any(|cell| cell.strategy == **label);
    let not_run: Vec<_> = result
        .workload
        .strategy
        .keys()
        .filter(|label| result.partial && !has_run(label))
        .collect();
    let meets_slo = slo::holds(standings.cells[0]);
    if !meets_slo {
        pick.place = 0;
    }
    let label = |place: usize| standings.cells[place].strategy.clone();
    let story = explain::Story {
        result,
        cells,
        standings: &standings,
        pick,
        not_run: &not_run,
    };
    verdict.leader = Some(label(0));
    verdict.recommended = meets_slo.then(|| label(pick.place));
    verdict.decided = meets_slo && pick.is_decided && not_run.is_empty();
    let is_tested = !meets_slo || slo::untested(standings.cells[0]).is_empty();
    verdict.meets_slo = (has_slo && is_tested).then_some(meets_slo);
    verdict.proven = standings
        .cells
        .iter()
        .all(|cell| cell.samples().count() > 1);
    let is_tied = |place: &usize| {
        let is_behind =
            standings.race.is_behind(*place, pick.place) || standings.race.is_out(*place);
        *place != pick.place
            && !is_behind
            && (verdict.proven || standings.race.seems_good_enough(*place))
    };
    verdict.tied_with = standings.race.rivals().filter(is_tied).map(label).collect();
    verdict.headline = story.headline();
    verdict.lines = story.lines();
    verdict.notes = story.notes();
    verdict.next_steps = next_steps::of(&story, settings);
    verdict.with_reason()
}
