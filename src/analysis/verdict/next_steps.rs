//! What to measure next.

use super::findings::{Doubt, RoundsNeeded, Suggestion};
use super::ranked_point::RankedPoint;
use super::remedies;
use crate::analysis::ranking::{Exclusion, Measure, exclusion};
use crate::analysis::slo;
use crate::audit::AuditStatus;
use crate::model::{SloStatus, seconds};
use crate::results::Cell;
use crate::workload::{Distribution, Load};

pub fn of<'a>(point: &RankedPoint<'a, '_>) -> Vec<Suggestion<'a>> {
    let remedies = remedies::of(point).into_iter().map(Suggestion::Remedy);
    let mut steps = Vec::from_iter(
        remedies
            .chain(find_capacity(point))
            .chain(find_crossover(point)),
    );
    let is_checked = point.picked().audit.status == AuditStatus::Valid;
    steps.push(if is_checked {
        Suggestion::Verify(point.picked())
    } else {
        Suggestion::AddCheck
    });
    if let Some(step) = decide(point) {
        // Little rides on the order of strategies that are close.
        let can_wait =
            matches!(step, Suggestion::AddRounds { .. }) && point.picked().samples().count() > 1;
        steps.insert(usize::from(can_wait), step);
    }
    match point.doubt() {
        Some(Doubt::Rejects(_)) => steps.insert(0, Suggestion::StopRejections),
        Some(Doubt::MayRace) => steps.insert(0, Suggestion::SearchRaces(point.picked())),
        _ => {}
    }
    steps
}

pub fn without_a_pick<'a>(cells: &[&'a Cell]) -> Vec<Suggestion<'a>> {
    let with = |wanted: &[Exclusion]| {
        let is_wanted = |cell: &&Cell| exclusion(cell).is_some_and(|it| wanted.contains(&it));
        cells.iter().copied().find(is_wanted)
    };
    let mendable = [
        Exclusion::NoCommits,
        Exclusion::Refuses,
        Exclusion::FewerRows,
        Exclusion::NotAudited,
        Exclusion::StoreLostData,
    ];
    let guards_itself = |cell: &&Cell| cell.info.traits().guards_own_data;
    let own_guard = cells.iter().copied().find(guards_itself);
    let step = with(&[Exclusion::Race])
        .map(Suggestion::SearchRaces)
        .or(with(&mendable).or(own_guard).map(Suggestion::Mend));
    vec![step.unwrap_or(Suggestion::AddLock)]
}

/// More rounds, for a verdict that is undecided or an SLO that is unproven.
fn decide<'a>(point: &RankedPoint<'a, '_>) -> Option<Suggestion<'a>> {
    let selection = &point.standings.selection;
    let pick = point.picked();
    let rounds_so_far = pick.samples().count() as u32;
    if point.pick.is_decided || point.pick.with_room.is_some() || !slo::holds(pick) {
        let trials = (3 * rounds_so_far).clamp(5, Load::MAX_TRIALS);
        return (pick.worst_slo() == Some(SloStatus::Unproven))
            .then_some(Suggestion::TestSlo { pick, trials });
    }
    let competing = selection.rivals().filter(|place| !selection.is_out(*place));
    let among = Vec::from_iter(competing.map(|place| point.standings.cells[place]));
    let trial_s = seconds(point.result.workload.load.warmup.0) + pick.trials[0].measured_s;
    let would_decide = |rounds: &u32| {
        let later = selection.projected(*rounds);
        later.rivals().any(|place| later.is_good_enough(place))
    };
    let next = |rounds: &u32| Some(rounds + rounds.div_ceil(8));
    let mut counts = std::iter::successors(Some(rounds_so_far + 1), next)
        .take_while(|rounds| *rounds <= Load::MAX_TRIALS);
    let needed = match rounds_so_far {
        ..2 => RoundsNeeded::Unknown,
        _ => counts
            .find(would_decide)
            .map_or(RoundsNeeded::TooMany, RoundsNeeded::About),
    };
    Some(Suggestion::AddRounds {
        round_s: among.len() as f64 * trial_s,
        among,
        needed,
    })
}

/// The highest arrival rate within the SLO, or within about the p99 that was seen.
fn find_capacity<'a>(point: &RankedPoint<'a, '_>) -> Option<Suggestion<'a>> {
    let pick = point.picked();
    if point.standings.measure == Measure::Ticks || point.result.workload.replay_speed().is_some() {
        return None;
    }
    if slo::applies_to(pick) {
        return Some(Suggestion::FindCapacity { pick, p99_ms: None });
    }
    let seen_ms = pick.p99_us.estimate.filter(|_| !pick.p99_is_floor())? / 1e3;
    let mut targets = [1, 2, 5, 10, 20, 50, 100, 200, 500].into_iter();
    let p99_ms = Some(targets.find(|ms| f64::from(*ms) >= seen_ms)?);
    Some(Suggestion::FindCapacity { pick, p99_ms })
}

/// The pick may hold only at this share of hot traffic.
fn find_crossover<'a>(point: &RankedPoint<'a, '_>) -> Option<Suggestion<'a>> {
    let workload = &point.result.workload;
    let can_vary =
        workload.hottest_table().1.distribution == Distribution::Hotspot && workload.widest() == 1;
    let is_sweep = !point.picked().settings.is_empty();
    let cells = &point.standings.cells;
    (can_vary && !is_sweep && cells.len() > 1).then(|| Suggestion::VaryHotShare(cells.clone()))
}
