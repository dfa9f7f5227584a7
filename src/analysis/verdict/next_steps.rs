//! What to measure next, as commands that run as typed.

use super::explain::Story;
use super::remedies;
use crate::analysis::ranking::Measure;
use crate::analysis::slo;
use crate::model::{SloStatus, seconds};
use crate::results::figures::{counted, roughly};
use crate::results::{CommandLine, NextStep, Settings};
use crate::workload::{Distribution, Load, plain_text};

const MOST_STEPS: usize = 3;
/// An estimate from few rounds is rough, so the budget that is suggested has room to spare.
const BUDGET_HEADROOM: f64 = 1.5;
const LONGEST_BUDGET_S: f64 = 24.0 * 3600.0;

pub fn of(story: &Story<'_>, settings: &Settings) -> Vec<NextStep> {
    let mut command = CommandLine::parse(&story.result.environment.command);
    for (field, value) in settings {
        command.set(field, &plain_text(value));
    }
    decide(story, &command)
        .into_iter()
        .chain(remedies::steps(story, &command))
        .chain(find_capacity(story, &command))
        .chain(find_crossover(story, &command))
        .take(MOST_STEPS)
        .collect()
}

fn labels(story: &Story<'_>, places: impl Iterator<Item = usize>) -> Vec<String> {
    places
        .map(|place| story.standings.cells[place].strategy.clone())
        .collect()
}

/// More rounds, for a verdict that is undecided or an SLO that is unproven.
fn decide(story: &Story<'_>, command: &CommandLine) -> Option<NextStep> {
    let race = &story.standings.race;
    let picked = story.picked();
    let rounds_so_far = picked.samples().count() as u32;
    if story.pick.is_decided || !slo::holds(picked) {
        let trials = (3 * rounds_so_far).clamp(5, Load::MAX_TRIALS);
        let command = command
            .with("run")
            .only([picked.strategy.clone()])
            .setting("load.trials", &trials.to_string());
        return (picked.worst_slo() == Some(SloStatus::Unproven))
            .then(|| command.step("Test the SLO with more trials"));
    }
    let racing = labels(story, race.rivals().filter(|place| !race.is_out(*place)));
    let command = command.with("run").only(racing.clone());
    let trial_s = seconds(story.result.workload.load.warmup.0) + picked.trials[0].measured_s;
    let round_s = racing.len() as f64 * trial_s;
    let with_budget = |seconds: f64| {
        command.clone().setting(
            "load.budget",
            &format!("{}s", seconds.ceil().min(LONGEST_BUDGET_S)),
        )
    };
    if rounds_so_far < 2 {
        let command = with_budget(20.0 * round_s).setting("load.trials", "3");
        return Some(command.step("Add rounds until it is decided"));
    }
    let would_decide = |rounds: &u32| {
        let later = race.projected(*rounds);
        later.rivals().any(|place| later.is_good_enough(place))
    };
    let counts = std::iter::successors(Some(rounds_so_far + 1), |rounds| {
        Some(rounds + rounds.div_ceil(8))
    });
    Some(
        match counts
            .take_while(|rounds| *rounds <= Load::MAX_TRIALS)
            .find(would_decide)
        {
            Some(rounds) => {
                let needed_s = f64::from(rounds) * round_s;
                let text = format!(
                    "About {} would decide it, or {} under load",
                    counted(rounds.into(), "round"),
                    roughly(needed_s)
                );
                with_budget(BUDGET_HEADROOM * needed_s).step(&text)
            }
            None => {
                let wider = format!("{:.0}%", (300.0 * picked.terms.margin()).min(100.0));
                let text = "The trials differ too much for any allowed number to decide it; lengthen them, or accept a wider margin";
                with_budget(50.0 * round_s)
                    .setting("load.margin", &wider)
                    .step(text)
            }
        },
    )
}

/// The highest arrival rate within the SLO, or within about the p99 that was seen.
fn find_capacity(story: &Story<'_>, command: &CommandLine) -> Option<NextStep> {
    let picked = story.picked();
    let sets_own_pace =
        story.standings.measure == Measure::Ticks || story.result.workload.replay_speed().is_some();
    if sets_own_pace {
        return None;
    }
    let command = command.with("capacity").only([picked.strategy.clone()]);
    if slo::applies_to(picked) && story.result.workload.has_several_rates() {
        return Some(command.step(&format!(
            "Find how many times this traffic {} carries within the SLO",
            picked.strategy
        )));
    }
    if slo::applies_to(picked) {
        return Some(command.step(&format!(
            "Find the highest rate at which {} meets the SLO",
            picked.strategy
        )));
    }
    let p99_ms = picked.p99_us.estimate.filter(|_| !picked.p99_is_floor())? / 1e3;
    let target = format!(
        "{}ms",
        [1, 2, 5, 10, 20, 50, 100, 200, 500]
            .into_iter()
            .find(|ms| f64::from(*ms) >= p99_ms)?
    );
    let text = format!(
        "Find the highest arrival rate that {} serves within a p99 of {target}",
        picked.strategy
    );
    Some(command.setting("slo.p99", &target).step(&text))
}

/// The pick may hold only at this share of hot traffic.
fn find_crossover(story: &Story<'_>, command: &CommandLine) -> Option<NextStep> {
    let workload = &story.result.workload;
    let can_vary =
        workload.hottest_table().1.distribution == Distribution::Hotspot && workload.widest() == 1;
    let is_sweep = !story.picked().settings.is_empty();
    (can_vary && !is_sweep && story.standings.cells.len() > 1).then(|| {
        let command = command
            .with("sweep")
            .only(labels(story, 0..story.standings.cells.len()));
        command
            .varying(&format!(
                "{}=0.05,0.5,0.95",
                workload.hottest_table_field("hot_share")
            ))
            .step("See whether the answer changes with the share of hot traffic")
    })
}
