//! Which strategy carries the most, in words.

use indexmap::IndexSet;

use crate::analysis::race::Race;
use crate::analysis::ranking::{is_eligible, is_sound};
use crate::analysis::slo;
use crate::analysis::verdict::{caveats, exclusions, headline_of, nothing_eligible, omissions};
use crate::results::figures::{listed, number, percent};
use crate::results::{Capacity, RunResult, StrategyLine, Verdict, describe};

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

/// One for each set of settings that `--vary` made, or else just one.
pub fn verdicts(result: &RunResult) -> Vec<Verdict> {
    let points = result
        .capacity
        .chunk_by(|one, next| one.settings == next.settings);
    points
        .map(|searches| Verdict {
            settings: searches[0].settings.clone(),
            ..verdict(result, searches)
        })
        .collect()
}

/// The headline and the notes of several verdicts together.
pub fn summary(result: &RunResult) -> (String, Vec<String>) {
    let fields: Vec<_> = result.verdicts[0].settings.keys().collect();
    let mut notes = IndexSet::new();
    for verdict in &result.verdicts {
        notes.insert(format!(
            "With {}: {}",
            describe(&verdict.settings),
            verdict.headline
        ));
    }
    let leaders = result.capacity.iter().filter(|search| {
        result.verdicts.iter().any(|verdict| {
            verdict.settings == search.settings
                && verdict.recommended.as_ref() == Some(&search.strategy)
        })
    });
    let rates: Vec<_> = leaders.clone().map(rate).collect();
    let probes = || {
        leaders
            .clone()
            .filter_map(|search| result.probes(search).next())
    };
    let targets: IndexSet<_> = probes().map(slo::describe).collect();
    notes.extend(
        targets
            .first()
            .filter(|_| targets.len() == 1)
            .map(|target| format!("The SLO is {target}.")),
    );
    notes.extend(probes().filter_map(caveats));
    let lowest = rates.iter().copied().reduce(f64::min).map(|lowest| {
        if rates.len() < result.verdicts.len() {
            0.0
        } else {
            lowest
        }
    });
    let headline = match lowest {
        None => "No strategy can be recommended at any point.".into(),
        // A run that was cut short may have finished only one point, which is no range.
        Some(only) if result.verdicts.len() == 1 => headline_of(
            &format!("The capacity is {} a second", number(only)),
            &format!(" with {}", describe(&result.verdicts[0].settings)),
        ),
        Some(lowest) => headline_of(
            &format!(
                "The capacity runs from {} to {} a second",
                number(lowest),
                number(rates.into_iter().reduce(f64::max))
            ),
            &format!(" over {}", listed(&fields)),
        ),
    };
    (headline, notes.into_iter().collect())
}

fn verdict(result: &RunResult, searches: &[Capacity]) -> Verdict {
    let mut ranked: Vec<_> = searches
        .iter()
        .filter(|capacity| {
            result.probes(capacity).all(is_sound) && result.probes(capacity).any(is_eligible)
        })
        .collect();
    ranked.sort_by(|a, b| rate(b).total_cmp(&rate(a)));
    let is_ranked =
        |search: &Capacity| ranked.iter().any(|other| other.strategy == search.strategy);
    let left_out = searches.iter().filter(|search| !is_ranked(search));
    let left_out: Vec<_> = left_out
        .filter_map(|search| result.probes(search).max_by_key(|cell| cell.audit.status))
        .collect();
    let Some(leader) = ranked.first() else {
        return Verdict {
            headline: nothing_eligible(&left_out),
            notes: exclusions(&left_out),
            ..Verdict::default()
        }
        .with_reason();
    };
    let at_limit = result
        .probes(leader)
        .find(|cell| cell.terms.rate == leader.rate.estimate);
    let cell = at_limit
        .or(result.probes(leader).next())
        .unwrap_or(&result.cells[0]);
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
    let is_searched =
        |label: &&String| searches.iter().any(|capacity| capacity.strategy == **label);
    let unfinished: Vec<_> = result
        .workload
        .strategy
        .keys()
        .filter(|label| !is_searched(label))
        .collect();
    verdict.recommended = verdict.leader.clone();
    let is_tested = slo::untested(cell).is_empty();
    verdict.proven = is_steady(leader) && unfinished.is_empty() && is_tested;
    // A floor may hide any higher limit.
    verdict.decided =
        verdict.proven && race.is_good_enough(0) && !ranked[1..].iter().any(|other| other.is_floor);
    let opening = if is_steady(leader) && is_tested {
        ""
    } else {
        "Unproven: "
    };
    // A mean of several rates says little, so the multiple of them all comes first.
    let times = leader
        .headroom
        .filter(|_| result.workload.has_several_rates());
    let described = |capacity: &Capacity| match capacity.headroom.filter(|_| times.is_some()) {
        Some(times) => format!(
            "{} times this traffic, a mean of {}",
            number(times),
            described(capacity)
        ),
        None => described(capacity),
    };
    let at = times.map_or(described(leader), |times| {
        format!(
            "{} times this traffic{}",
            number(times),
            if leader.is_floor { " or more" } else { "" }
        )
    });
    verdict.headline = headline_of(
        &format!("{opening}{} met the SLO", leader.strategy),
        &format!(" at {at}"),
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
    let headroom = leader.headroom.filter(|_| times.is_none()).map(|times| {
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
            .flatten()
            .chain(exclusions(&left_out))
            .chain(omissions(result, cell)),
    );
    verdict.with_reason()
}
