//! The words for the notes below a verdict.

use super::phrases::{describe_slo, excluded, figures};
use crate::analysis::ranking::Measure;
use crate::analysis::slo;
use crate::analysis::verdict::{HotKey, Note};
use crate::model::SloStatus;
use crate::report::race;
use crate::results::Cell;
use crate::results::figures::{listed, named, number, percent, some_of, time};

pub fn note(note: &Note<'_>) -> String {
    match note {
        Note::NotRun(labels) => format!("There is no trial of {}.", named(labels, "strategies")),
        Note::OneTrial => "One trial leaves this unproven: any figure or gap may be noise.".into(),
        Note::Unproven(pick) => format!(
            "The pick is not proven: {} rounds do not show that {} is within {} of the best.",
            pick.samples().count(),
            pick.strategy,
            percent(pick.terms.margin()),
        ),
        Note::Swing(swing) => crate::report::time::swing(swing),
        Note::Slo(pick, status) => slo_status(pick, *status),
        Note::HotKey {
            key,
            locks,
            are_all,
        } => hot_key(key, locks, *are_all),
        Note::Ceiling { ceiling, pick } => without_a_read(ceiling, pick),
        Note::Piped(cells) => {
            let cost = |cell: &&Cell| format!("{} to {}", time(cell.empty_call_us), cell.strategy);
            format!(
                "An empty call through the pipe takes {}. Each acquire and each release includes that, \
                 and it is not the library's.",
                some_of(cells.iter().map(cost).collect())
            )
        }
        Note::Caveats(cell) => format!(
            "Caveat of {}: {}",
            cell.strategy,
            cell.info.caveats.join(" ")
        ),
        Note::Excluded(cell, reason) => {
            format!(
                "{} is not recommended: it {}.",
                cell.strategy,
                excluded(cell, *reason)
            )
        }
        Note::NoArrivals(names) => format!(
            "No arrival was of {}, so that was not tested; raise its rate or weight, or load.duration.",
            some_of(names.iter().map(|name| format!("`{name}`")).collect())
        ),
        Note::NoRaceFound(cell, search) if !search.has_answer() => format!(
            "{} was not searched for races far enough to tell; `lockbench verify` looks further.",
            cell.strategy
        ),
        Note::NoRaceFound(cell, search) => {
            let further = (!search.complete).then_some("; `lockbench verify` looks further");
            let found = race::no_race_in(search.schedules);
            format!("{} showed {found}{}.", cell.strategy, further.unwrap_or(""))
        }
        Note::RacesNotSearched { is_existing } => {
            let why = if *is_existing {
                "existing data cannot be reset"
            } else {
                "verify.budget is 0s"
            };
            format!("There was no search for races, as {why}.")
        }
        Note::SpeedAlone => {
            "Nothing checked the data under load, as there is no [check.NAME] and no \\assert."
                .into()
        }
        Note::CheckSkipped { name, why } => {
            format!(
                "The check {name} was not judged, as an operation's change is not known: {why}."
            )
        }
        Note::ChecksNotReached(cell, names) => format!(
            "{} writes only lockbench's own table, so it was not tested by {}.",
            cell.strategy,
            some_of(names.iter().map(|name| format!("check.{name}")).collect())
        ),
        Note::RowLocks {
            cell,
            locked,
            unlockable,
        } if cell.info.sends_requests => relayed_row_locks(&cell.strategy, locked, unlockable),
        Note::RowLocks {
            cell,
            locked,
            unlockable,
        } => row_locks(&cell.strategy, locked, unlockable),
        Note::OwnTablesUnchecked => "The audit covered only lockbench's own table. \
             What your SQL did to your tables was not checked."
            .into(),
    }
}

fn hot_key(key: &HotKey, locks: &[&Cell], are_all: bool) -> String {
    let under = match locks {
        [only] => &only.strategy,
        _ if are_all => "any of these strategies",
        _ => "any of those that admit one writer at a time",
    };
    let overload = key.is_overloaded.then(|| {
        format!(
            ", and the load asks {} of it{}. No choice among the locks that were run will help",
            number(key.demand),
            locks[0].terms.peak_ratio.map_or("", |_| " at its peak")
        )
    });
    format!(
        "The hottest key carries at most about {} writes a second under {under}{}.",
        number(key.ceiling),
        overload.unwrap_or_default()
    )
}

fn without_a_read(ceiling: &Cell, pick: &Cell) -> String {
    let [most, picked] = [ceiling, pick].map(|cell| cell.throughput.estimate.unwrap_or(0.0));
    let gain = match most / picked {
        times if Measure::of(pick) != Measure::Throughput || !times.is_finite() => figures(ceiling),
        ..1.0 => format!("{}/s, which is less than {}", number(most), pick.strategy),
        times => format!("{} times the throughput", number(times)),
    };
    format!(
        "If the work needed no read, and moved to `before`, {} would give {gain}.",
        ceiling.strategy
    )
}

fn relayed_row_locks(name: &str, tables: &[&String], unlockable: &[&String]) -> String {
    let added = match tables {
        [] => format!(
            "{name} adds no lock, as it could lock no SELECT of those tables within a transaction."
        ),
        _ => format!(
            "{name} locks the rows of {} where a transaction reads them.",
            listed(tables)
        ),
    };
    match unlockable {
        [] => added,
        [first, more @ ..] => format!(
            "{added} The server cannot lock `{}`, so that stays as it is{}.",
            crate::report::witness::shortened(first),
            if more.is_empty() {
                String::new()
            } else {
                format!(", as do {} more", more.len())
            }
        ),
    }
}

fn row_locks(name: &str, locked: &[&String], unlockable: &[&String]) -> String {
    let added = match locked {
        [] if unlockable.is_empty() => format!(
            "{name} adds no lock, as no plain SELECT reads a table that its script writes; \
             name one with lines = [N]."
        ),
        [] => format!("{name} adds no lock."),
        _ => format!("{name} locks the rows of {}.", named(locked, "lines")),
    };
    match unlockable {
        [] => added,
        _ => format!(
            "{added} The server cannot lock those of {}, which stays as it is.",
            listed(unlockable)
        ),
    }
}

fn slo_status(pick: &Cell, status: SloStatus) -> String {
    let (name, target) = (&pick.strategy, describe_slo(pick));
    let untested = slo::untested(pick);
    match status {
        SloStatus::Unproven if !untested.is_empty() => format!(
            "The SLO of {} was not tested, as none was committed.",
            listed(&untested)
        ),
        SloStatus::Unproven if pick.audit.refused > 0 => format!(
            "The SLO of {target} is unproven: {name} refuses some of the work, and refusing is quick."
        ),
        SloStatus::Unproven => format!(
            "The SLO of {target} is unproven: the estimate of {name} is within it, but more trials must show that it holds."
        ),
        SloStatus::Met => format!("{name} meets the SLO of {target}."),
        SloStatus::Missed => format!("The SLO is {target}."),
    }
}
