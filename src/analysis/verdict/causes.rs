//! The one measured cause that best explains why a strategy did worse than another.

use crate::metrics::ratio;
use crate::results::Cell;
use crate::results::figures::{number, percent, time};

/// With fewer retries a commit, retrying is not what holds a strategy back.
const MANY_RETRIES: f64 = 0.2;

pub fn cause(cell: &Cell, better: &Cell) -> Option<String> {
    retries(cell, better)
        .or_else(|| round_trips(cell, better))
        .or_else(|| slowest_phase(cell, better))
}

/// For a job, which never retries.
pub fn missed_ticks(cell: &Cell) -> Option<String> {
    let takeover = cell.profile.takeover_us.p50?;
    Some(format!(
        "after a crash, another took over in {}",
        time(takeover)
    ))
}

fn retries(cell: &Cell, better: &Cell) -> Option<String> {
    let usual = better.retries_per_commit.unwrap_or(0.0);
    let per_commit = cell
        .retries_per_commit
        .filter(|retries| *retries >= usual + MANY_RETRIES)?;
    let (reason, count) = cell
        .counts
        .retries
        .named()
        .into_iter()
        .max_by_key(|(_, count)| *count)?;
    let share = percent(ratio(count, cell.counts.attempts));
    Some(match reason {
        "busy" => format!("it polls, with {} retries a commit", number(per_commit)),
        "conflict" => format!("{share} of its attempts conflict"),
        "deadlock" => format!("{share} of its attempts deadlock"),
        "fenced" => format!("{share} of its attempts are refused by the fence"),
        _ => format!("{share} of its attempts lose their connection"),
    })
}

fn round_trips(cell: &Cell, better: &Cell) -> Option<String> {
    let (trips, fewer) = cell
        .round_trips_per_commit
        .zip(better.round_trips_per_commit)?;
    // Where operations fail, their round trips would be counted against the few commits.
    let is_comparable = [cell, better]
        .iter()
        .all(|cell| cell.counts.outcomes.committed * 10 >= cell.counts.outcomes.offered * 9);
    (is_comparable && trips >= fewer + 0.5).then(|| {
        format!(
            "it makes {trips:.1} round trips a commit, and {} {fewer:.digits$}",
            better.strategy,
            digits = if fewer < 1.0 { 2 } else { 1 }
        )
    })
}

/// Queueing is left out, as it only follows from the rest.
fn slowest_phase(cell: &Cell, better: &Cell) -> Option<String> {
    let means = |cell: &Cell| {
        cell.profile
            .phases_us
            .map(|phase| phase.mean.unwrap_or(0.0))
    };
    let (mine, theirs) = (means(cell), means(better));
    let phases = [
        ("locking and reading", mine.acquire, theirs.acquire),
        ("committing", mine.commit, theirs.commit),
        ("releasing", mine.release, theirs.release),
        ("backing off", mine.backoff, theirs.backoff),
    ];
    let (doing, longer, shorter) = phases
        .into_iter()
        .max_by(|a, b| (a.1 - a.2).total_cmp(&(b.1 - b.2)))?;
    // A difference that is lost in the whole operation explains nothing.
    let whole = mine.acquire + mine.work + mine.commit + mine.release + mine.backoff;
    (longer - shorter > 0.05 * whole).then(|| {
        format!(
            "it spends {} {doing}, and {} {}",
            time(longer),
            better.strategy,
            time(shorter)
        )
    })
}
