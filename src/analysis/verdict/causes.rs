//! The one measured cause that best explains why a strategy did worse than another.

use crate::analysis::time::{self, Spent};
use crate::metrics::ratio;
use crate::results::Cell;

/// With fewer retries a commit, retrying is not what holds a strategy back.
const MANY_RETRIES: f64 = 0.2;

pub enum Cause<'a> {
    Spent(&'a Cell, Spent<'a>),
    /// Operations met on their keys, and this share of their time went before they had them.
    Queueing {
        share: f64,
    },
    Polls {
        retries_per_commit: f64,
    },
    /// `reason` is a field of the cell's `retries`.
    Retries {
        reason: &'static str,
        share_of_attempts: f64,
    },
    RoundTrips {
        trips: f64,
        better: &'a Cell,
        fewer: f64,
    },
    Takeover {
        median_us: f64,
    },
}

pub fn observed(cell: &Cell) -> Option<Cause<'_>> {
    time::spent(cell).map(|spent| Cause::Spent(cell, spent))
}

/// For a lock that no SQL server sees.
pub fn queueing(cell: &Cell) -> Option<Cause<'_>> {
    let share = cell.profile.phases_us.acquire.total() / time::serving_us(cell);
    let is_met = cell.contention_rate >= Some(0.5) && cell.info.traits().has_phases;
    (is_met && share >= 0.5).then_some(Cause::Queueing { share })
}

pub fn cause<'a>(cell: &'a Cell, better: &'a Cell) -> Option<Cause<'a>> {
    let observed = observed(cell);
    if let Some(Cause::Spent(_, Spent::Connections { .. } | Spent::Deadlocks(_))) = observed {
        return observed;
    }
    let is_seen = cell.info.traits().has_phases && better.info.traits().has_phases;
    retries(cell, better)
        .or(observed)
        .or_else(|| round_trips(cell, better).filter(|_| is_seen))
}

/// For a job, which never retries.
pub fn missed_ticks(cell: &Cell) -> Option<Cause<'_>> {
    let median_us = cell.profile.takeover_us.p50?;
    Some(Cause::Takeover { median_us })
}

fn retries<'a>(cell: &Cell, better: &'a Cell) -> Option<Cause<'a>> {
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
    Some(match reason {
        "busy" if !cell.info.traits().resends_requests => Cause::Polls {
            retries_per_commit: per_commit,
        },
        _ => Cause::Retries {
            reason,
            share_of_attempts: ratio(count, cell.counts.attempts)?,
        },
    })
}

fn round_trips<'a>(cell: &Cell, better: &'a Cell) -> Option<Cause<'a>> {
    let (trips, fewer) = cell
        .round_trips_per_commit
        .zip(better.round_trips_per_commit)?;
    // Where operations fail, their round trips would be counted against the few commits.
    let is_comparable = [cell, better]
        .iter()
        .all(|cell| cell.counts.outcomes.committed * 10 >= cell.counts.outcomes.offered * 9);
    (is_comparable && trips >= fewer + 0.5).then_some(Cause::RoundTrips {
        trips,
        better,
        fewer,
    })
}
