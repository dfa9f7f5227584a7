//! Which strategy carries the most, in words.

use crate::analysis::explain;
use crate::analysis::ranking::is_eligible;
use crate::analysis::statistics::Paired;
use crate::results::figures::{listed, number};
use crate::results::{Capacity, RunResult, Verdict};

/// Whether the rounds agree well enough for the rate to be planned on.
fn is_steady(capacity: &Capacity) -> bool {
    capacity
        .rate
        .low
        .zip(capacity.rate.estimate)
        .is_some_and(|(low, estimate)| low >= estimate / 2.0)
}

pub fn verdict(result: &RunResult) -> Verdict {
    let cells_of = |capacity: &Capacity| {
        result
            .cells
            .iter()
            .filter(|cell| cell.strategy == capacity.strategy)
            .collect::<Vec<_>>()
    };
    let rate = |capacity: &Capacity| capacity.rate.estimate.unwrap_or(0.0);
    let mut safe: Vec<_> = result
        .capacity
        .iter()
        .filter(|capacity| cells_of(capacity).into_iter().all(is_eligible))
        .collect();
    safe.sort_by(|a, b| rate(b).total_cmp(&rate(a)));
    let Some((leader, others)) = safe.split_first() else {
        return Verdict {
            reason: explain::NONE_IS_SAFE.into(),
            ..Verdict::default()
        };
    };
    let lead = |other: &Capacity| {
        Paired::of(
            leader
                .limits
                .iter()
                .zip(&other.limits)
                .map(|(mine, theirs)| (mine.max(0.5), theirs.max(0.5))),
        )
        .filter(Paired::is_lead)
    };
    // A floor may hide any higher limit.
    let (beaten, tied): (Vec<&Capacity>, Vec<_>) = others
        .iter()
        .partition(|other| !other.is_floor && lead(other).is_some());
    let tied_with: Vec<_> = tied.iter().map(|other| other.strategy.clone()).collect();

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
        .cloned()
        .collect();
    let name = &leader.strategy;
    let proven = is_steady(leader) && unfinished.is_empty();
    let margin = beaten.first().and_then(|other| {
        Some(format!(
            ", {}",
            explain::gap(
                lead(other)?,
                |ratio| ratio - 1.0,
                &format!("more than {}", other.strategy)
            )
        ))
    });
    let headroom = leader
        .headroom
        .map(|times| format!(" That is {} times the workload's own rate.", number(times)));
    let sentences = [
        Some(if rate(leader) > 0.0 {
            let or_more = if leader.is_floor { " or more" } else { "" };
            let interval = leader
                .rate
                .low
                .map(|low| format!(" (95%: {} to {})", number(low), number(leader.rate.high)));
            format!(
                "{name} met the SLO at {} arrivals a second{or_more}{}{}.{}",
                number(rate(leader)),
                interval.unwrap_or_default(),
                margin.unwrap_or_default(),
                headroom.unwrap_or_default()
            )
        } else {
            "No safe strategy met the SLO at any rate that was tried.".into()
        }),
        (!tied_with.is_empty() && rate(leader) > 0.0).then(|| {
            format!(
                "It ties with {}: the trials do not establish a gap.",
                listed(&tied_with)
            )
        }),
        (leader.limits.len() < 2).then(|| "One trial leaves this unproven.".into()),
        (leader.limits.len() >= 2 && !is_steady(leader)).then(|| {
            "Its rounds disagree too much to plan on that rate; raise load.trials or load.duration."
                .into()
        }),
        (!unfinished.is_empty()).then(|| {
            format!(
                "The search was cut short, and leaves out {}.",
                listed(&unfinished)
            )
        }),
        cells_of(leader)
            .first()
            .and_then(|cell| explain::caveats(cell)),
    ];
    let reason = sentences
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(" ");
    Verdict {
        recommended: Some(name.clone()),
        tied_with,
        reason,
        proven,
        meets_slo: Some(rate(leader) > 0.0),
        ..Verdict::default()
    }
}
