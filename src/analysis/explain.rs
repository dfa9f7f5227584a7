//! The verdict in words.

use super::ranking::{Lead, Measure, is_eligible, meets_slo, worst_success};
use super::statistics::Paired;
use crate::audit::AuditStatus;
use crate::model::SloStatus;
use crate::results::Cell;
use crate::results::figures::{listed, number, percent, time};

pub const NONE_IS_SAFE: &str =
    "No strategy can be recommended: each is unsafe, is a ceiling, or has no valid audit.";

/// `others` are the safe strategies behind the leader, best first.
pub fn reason(leader: &Cell, others: &[(&Cell, Lead)], all: &[&Cell], proven: bool) -> String {
    let tied: Vec<_> = others
        .iter()
        .filter(|(_, lead)| *lead == Lead::Tie)
        .map(|(other, _)| other.strategy.as_str())
        .collect();
    let beaten = others.iter().find(|(_, lead)| *lead != Lead::Tie);
    let name = &leader.strategy;
    let figure = headline(leader);
    let opening = match (&tied[..], others.is_empty()) {
        (_, true) => format!("{name} is the only safe choice here, with {figure}"),
        ([], _) if proven => format!("Take {name}: {figure}"),
        ([], _) => format!("{name} leads with {figure}"),
        _ => format!(
            "{name} leads with {figure}, but ties with {}: the gap is under 2%, or the trials do \
             not establish it",
            listed(&tied)
        ),
    };
    let standing = match beaten.map(|(other, lead)| margin(other, *lead)) {
        Some(margin) if tied.is_empty() => format!("{opening}, {margin}."),
        Some(margin) => format!("{opening}. It has {margin}."),
        None => format!("{opening}."),
    };
    let sentences = [
        Some(standing),
        (!proven).then(|| "One trial leaves this unproven.".into()),
        beaten
            .or(others.first())
            .and_then(|(other, _)| cause(leader, other)),
        slo(leader, all),
        ceiling(leader, all),
    ];
    sentences
        .into_iter()
        .flatten()
        .chain(caveats(leader))
        .collect::<Vec<_>>()
        .join(" ")
}

pub fn caveats(leader: &Cell) -> Option<String> {
    (!leader.info.caveats.is_empty()).then(|| {
        format!(
            "Caveat of {}: {}",
            leader.strategy,
            leader.info.caveats.join(" ")
        )
    })
}

fn headline(cell: &Cell) -> String {
    match cell.terms.rate {
        None => format!("{} commits a second", number(cell.throughput.estimate)),
        Some(_) => {
            let at_least = if cell.p99_is_floor() { "at least " } else { "" };
            format!(
                "a p99 of {at_least}{} and {} success",
                time(cell.p99_us.estimate),
                percent(worst_success(cell))
            ) + if cell.profile.operations.len() > 1 {
                " in its worst operation"
            } else {
                ""
            }
        }
    }
}

/// "25% more … (95%: 20% to 31%)", where `convert` turns a ratio into that share.
pub fn gap(paired: Paired, convert: fn(f64) -> f64, words: &str) -> String {
    let interval = paired.interval.map(|(low, high)| {
        format!(
            " (95%: {} to {})",
            percent(convert(low)),
            percent(convert(high))
        )
    });
    format!(
        "{} {words}{}",
        percent(convert(paired.ratio)),
        interval.unwrap_or_default()
    )
}

fn margin(other: &Cell, lead: Lead) -> String {
    let name = &other.strategy;
    match lead {
        Lead::By(Measure::Throughput, paired) => gap(
            paired,
            |ratio| ratio - 1.0,
            &format!("more throughput than {name}"),
        ),
        Lead::By(Measure::Success, paired) => gap(
            paired,
            |ratio| ratio - 1.0,
            &format!("more successes than {name}"),
        ),
        Lead::By(Measure::P99, paired) => gap(
            paired,
            |ratio| 1.0 - 1.0 / ratio,
            &format!("less at p99 than {name}"),
        ),
        Lead::Slo | Lead::Tie => format!(
            "the SLO met where {name} misses it, with {}",
            headline(other)
        ),
    }
}

/// The phase in which the other loses most. Queueing is left out, as it only follows from the rest.
fn cause(leader: &Cell, other: &Cell) -> Option<String> {
    let means = |cell: &Cell| {
        cell.profile
            .phases_us
            .map(|phase| phase.mean.unwrap_or(0.0))
    };
    let mine = means(leader);
    let theirs = means(other);
    let (doing, mine, theirs) = [
        ("taking its locks and reading", mine.acquire, theirs.acquire),
        ("on work that retries repeat", mine.work, theirs.work),
        ("committing", mine.commit, theirs.commit),
        ("releasing", mine.release, theirs.release),
        ("backing off", mine.backoff, theirs.backoff),
    ]
    .into_iter()
    .max_by(|a, b| (a.2 - a.1).total_cmp(&(b.2 - b.1)))
    .filter(|(_, mine, theirs)| theirs > mine)?;
    let retries = other.retries_per_commit.unwrap_or(0.0) >= 0.01;
    let doing = if doing.contains("retries") && !retries {
        "at work or waiting for its thread"
    } else {
        doing
    };
    let differing = [
        (
            "retries",
            other.retries_per_commit,
            leader.retries_per_commit,
        ),
        (
            "round trips",
            other.round_trips_per_commit,
            leader.round_trips_per_commit,
        ),
    ];
    let more = differing.iter().filter(|(_, theirs, mine)| {
        theirs
            .zip(*mine)
            .is_some_and(|(theirs, mine)| theirs - mine >= 0.05)
    });
    let counts = more.map(|(noun, theirs, mine)| {
        format!(
            "{} {noun} a commit against {}",
            number(*theirs),
            number(*mine)
        )
    });
    let counts = Some(listed(&counts.collect::<Vec<_>>()))
        .filter(|counts| !counts.is_empty())
        .map(|counts| format!(", with {counts}"));
    Some(format!(
        "{} spends {} an operation {doing}, against {}{}.",
        other.strategy,
        time(theirs),
        time(mine),
        counts.unwrap_or_default()
    ))
}

fn slo(leader: &Cell, all: &[&Cell]) -> Option<String> {
    let meeting: Vec<_> = all
        .iter()
        .filter(|cell| is_eligible(cell) && meets_slo(cell) == Some(true))
        .map(|cell| cell.strategy.as_str())
        .collect();
    Some(match meets_slo(leader)? {
        true if leader.worst_slo() == Some(SloStatus::Met) => {
            format!("{} meets the SLO.", leader.strategy)
        }
        true => format!(
            "The SLO is unproven for {}: its estimate is within it, but more trials must show \
             that it holds.",
            leader.strategy
        ),
        false if meeting.is_empty() => "No safe strategy meets the SLO.".into(),
        false => format!(
            "{} misses the SLO, unlike {}.",
            leader.strategy,
            listed(&meeting)
        ),
    })
}

fn ceiling(leader: &Cell, all: &[&Cell]) -> Option<String> {
    let ceiling = all
        .iter()
        .find(|cell| cell.info.ceiling && cell.audit.status == AuditStatus::Valid)?;
    let gain = match leader.terms.rate {
        None => format!(
            "{} times the throughput",
            number(Measure::Throughput.lead(ceiling, leader)?.ratio)
        ),
        Some(_) => headline(ceiling),
    };
    Some(format!(
        "If the work needed no read, {} would give {gain}.",
        ceiling.strategy
    ))
}
