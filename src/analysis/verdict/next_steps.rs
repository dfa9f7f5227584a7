//! What to measure next.

use super::remedies::{self, Remedy};
use super::story::Story;
use crate::analysis::ranking::{Exclusion, Measure, exclusion};
use crate::analysis::slo;
use crate::audit::AuditStatus;
use crate::model::{SloStatus, seconds};
use crate::results::Cell;
use crate::workload::{Distribution, Load};

pub enum Step<'a> {
    TestSlo {
        pick: &'a Cell,
        trials: u32,
    },
    /// More rounds, of `round_s` each, among those that may still win.
    AddRounds {
        among: Vec<&'a Cell>,
        round_s: f64,
        needed: RoundsNeeded,
    },
    Remedy(Remedy<'a>),
    /// Within the SLO or, if there is none, within this p99.
    FindCapacity {
        pick: &'a Cell,
        p99_ms: Option<u32>,
    },
    VaryHotShare(Vec<&'a Cell>),
    Verify(&'a Cell),
    AddCheck,
    FindCure(&'a Cell),
    /// Nothing that was run is safe.
    AddLock,
    /// What its line says must be put right first.
    Mend(&'a Cell),
}

pub enum RoundsNeeded {
    Unknown,
    About(u32),
    TooMany,
}

pub fn of<'a>(story: &Story<'a, '_>) -> Vec<Step<'a>> {
    let remedies = remedies::of(story).into_iter().map(Step::Remedy);
    let mut steps = Vec::from_iter(
        remedies
            .chain(find_capacity(story))
            .chain(find_crossover(story)),
    );
    let is_checked = story.picked().audit.status == AuditStatus::Valid;
    steps.push(if is_checked {
        Step::Verify(story.picked())
    } else {
        Step::AddCheck
    });
    if let Some(step) = decide(story) {
        // Little rides on the order of strategies that are close.
        let can_wait =
            matches!(step, Step::AddRounds { .. }) && story.picked().samples().count() > 1;
        steps.insert(usize::from(can_wait), step);
    }
    steps
}

pub fn without_a_pick<'a>(cells: &[&'a Cell]) -> Vec<Step<'a>> {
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
    // No strategy of lockbench's can guard a service's data.
    let service = cells.iter().copied().find(|cell| cell.info.is_service());
    let step = with(&[Exclusion::Race])
        .map(Step::FindCure)
        .or(with(&mendable).or(service).map(Step::Mend));
    vec![step.unwrap_or(Step::AddLock)]
}

/// More rounds, for a verdict that is undecided or an SLO that is unproven.
fn decide<'a>(story: &Story<'a, '_>) -> Option<Step<'a>> {
    let selection = &story.standings.selection;
    let pick = story.picked();
    let rounds_so_far = pick.samples().count() as u32;
    if story.pick.is_decided || story.pick.with_room.is_some() || !slo::holds(pick) {
        let trials = (3 * rounds_so_far).clamp(5, Load::MAX_TRIALS);
        return (pick.worst_slo() == Some(SloStatus::Unproven))
            .then_some(Step::TestSlo { pick, trials });
    }
    let competing = selection.rivals().filter(|place| !selection.is_out(*place));
    let among = Vec::from_iter(competing.map(|place| story.standings.cells[place]));
    let trial_s = seconds(story.result.workload.load.warmup.0) + pick.trials[0].measured_s;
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
    Some(Step::AddRounds {
        round_s: among.len() as f64 * trial_s,
        among,
        needed,
    })
}

/// The highest arrival rate within the SLO, or within about the p99 that was seen.
fn find_capacity<'a>(story: &Story<'a, '_>) -> Option<Step<'a>> {
    let pick = story.picked();
    if story.standings.measure == Measure::Ticks || story.result.workload.replay_speed().is_some() {
        return None;
    }
    if slo::applies_to(pick) {
        return Some(Step::FindCapacity { pick, p99_ms: None });
    }
    let seen_ms = pick.p99_us.estimate.filter(|_| !pick.p99_is_floor())? / 1e3;
    let mut targets = [1, 2, 5, 10, 20, 50, 100, 200, 500].into_iter();
    let p99_ms = Some(targets.find(|ms| f64::from(*ms) >= seen_ms)?);
    Some(Step::FindCapacity { pick, p99_ms })
}

/// The pick may hold only at this share of hot traffic.
fn find_crossover<'a>(story: &Story<'a, '_>) -> Option<Step<'a>> {
    let workload = &story.result.workload;
    let can_vary =
        workload.hottest_table().1.distribution == Distribution::Hotspot && workload.widest() == 1;
    let is_sweep = !story.picked().settings.is_empty();
    let cells = &story.standings.cells;
    (can_vary && !is_sweep && cells.len() > 1).then(|| Step::VaryHotShare(cells.clone()))
}
