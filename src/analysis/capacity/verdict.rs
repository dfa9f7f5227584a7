//! Which strategy carries the most, in words.

use crate::analysis::race::Race;
use crate::analysis::ranking::is_sound;
use crate::analysis::slo;
use crate::analysis::verdict::{caveats, headline_of, nothing_eligible};
use crate::results::figures::{listed, number, percent};
use crate::results::{Capacity, Cell, RunResult, StrategyLine, Verdict};

fn rate(capacity: &Capacity) -> f64 {
    capacity.rate.estimate.unwrap_or(0.0)
}

/// Whether the rounds agree well enough for the rate to be planned on.
fn is_steady(capacity: &Capacity) -> bool {
    capacity
        .rate
        .low
        .is_some_and(|low| low >= rate(capacity) / 2.0)
}

fn probes<'a>(result: &'a RunResult, capacity: &'a Capacity) -> impl Iterator<Item = &'a Cell> {
    result
        .cells
        .iter()
        .filter(|cell| cell.strategy == capacity.strategy)
}

/// "995 a second (95%: 857 to 1,133)"
fn described(capacity: &Capacity) -> String {
    let or_more = if capacity.is_floor { " or more" } else { "" };
    let interval = capacity
        .rate
        .low
        .map(|low| format!(" (95%: {} to {})", number(low), number(capacity.rate.high)));
    format!(
        "{} a second{or_more}{}",
        number(rate(capacity)),
        interval.unwrap_or_default()
    )
}

fn race_of(ranked: &[&Capacity], margin: f64) -> Race {
    let mut race = Race::new(margin, false, vec![true; ranked.len()]);
    for round in 0..ranked[0].limits.len() {
        let scores: Vec<_> = ranked
            .iter()
            .map(|capacity| Some(capacity.limits.get(round)?.max(0.5).ln()))
            .collect();
        race.add_round(&scores);
    }
    race
}

pub fn verdict(result: &RunResult) -> Verdict {
    let mut ranked: Vec<_> = result
        .capacity
        .iter()
        .filter(|capacity| probes(result, capacity).all(is_sound))
        .collect();
    ranked.sort_by(|a, b| rate(b).total_cmp(&rate(a)));
    let Some(leader) = ranked.first() else {
        let flawed: Vec<_> = result.cells.iter().filter(|cell| !is_sound(cell)).collect();
        return Verdict {
            headline: nothing_eligible(&flawed),
            ..Verdict::default()
        }
        .with_reason();
    };
    let cell = probes(result, leader).next().unwrap_or(&result.cells[0]);
    let mut verdict = Verdict {
        leader: Some(leader.strategy.clone()),
        meets_slo: Some(rate(leader) > 0.0),
        notes: vec![format!("The SLO is {}.", slo::describe(cell))],
        ..Verdict::default()
    };
    if rate(leader) == 0.0 {
        let floor = ranked.iter().find(|capacity| capacity.is_floor);
        verdict
            .notes
            .extend(floor.map(|floor| format!("{}: {}", floor.strategy, floor.evidence)));
        verdict.headline = match floor {
            Some(_) => "No limit was found: the lowest rate that was tried proves nothing.",
            None => "No safe strategy meets the SLO at any rate that was tried.",
        }
        .into();
        return verdict.with_reason();
    }

    let race = race_of(&ranked, cell.terms.margin());
    let is_searched = |label: &&String| {
        result
            .capacity
            .iter()
            .any(|capacity| capacity.strategy == **label)
    };
    let unfinished: Vec<_> = result
        .workload
        .strategy
        .keys()
        .filter(|label| !is_searched(label))
        .collect();
    verdict.recommended = verdict.leader.clone();
    verdict.proven = is_steady(leader) && unfinished.is_empty();
    // A floor may hide any higher limit.
    verdict.decided =
        verdict.proven && race.is_good_enough(0) && !ranked[1..].iter().any(|other| other.is_floor);
    let opening = if is_steady(leader) { "" } else { "Unproven: " };
    verdict.headline = headline_of(
        &format!("{opening}{} met the SLO", leader.strategy),
        &format!(" at {}", described(leader)),
    );
    for (place, capacity) in ranked.iter().enumerate() {
        let mut text = described(capacity);
        if place > 0 && !capacity.is_floor && race.is_behind(place, 0) {
            text += &format!(": {} less", percent(1.0 - rate(capacity) / rate(leader)));
        } else if place > 0 {
            text += &format!(": not shown to be less than {}", leader.strategy);
            verdict.tied_with.push(capacity.strategy.clone());
        }
        verdict.lines.push(StrategyLine {
            strategy: capacity.strategy.clone(),
            text,
        });
    }
    let headroom = leader.headroom.map(|times| {
        format!(
            "{} carries {} times the workload's own rate.",
            leader.strategy,
            number(times)
        )
    });
    let doubt = match leader.limits.len() {
        ..2 => Some("One trial leaves this unproven."),
        _ if !is_steady(leader) => Some(
            "Its rounds disagree too much to plan on that rate; raise load.trials or load.duration.",
        ),
        _ => None,
    };
    let cut_short = (!unfinished.is_empty()).then(|| {
        format!(
            "The search was cut short, and leaves out {}.",
            listed(&unfinished)
        )
    });
    verdict.notes.extend(
        [headroom, doubt.map(String::from), cut_short, caveats(cell)]
            .into_iter()
            .flatten(),
    );
    verdict.with_reason()
}
