//! A search for races in a few words: what it found, and how far it looked.

use crate::results::figures::{counted, listed, some_of};
use crate::results::race::{Anomaly, Fault, Flaw, Gap, Race, RaceSearch};
use crate::results::{RunResult, Safety, Survival};

fn anomaly(name: Anomaly) -> &'static str {
    match name {
        Anomaly::LostUpdate => "a lost update",
        Anomaly::ReadSkew => "read skew",
        Anomaly::WriteSkew => "write skew",
        Anomaly::DoubleBooking => "a double booking",
        Anomaly::StaleSnapshot => "a snapshot older than its lock",
        Anomaly::EarlyUnlock => "a lock freed before the commit",
    }
}

/// What follows "has", like "a race: a lost update".
pub fn flaw(flaw: Flaw, name: Option<Anomaly>) -> String {
    match flaw {
        Flaw::Race => name.map_or("a race".into(), |name| format!("a race: {}", anomaly(name))),
        Flaw::BrokenAlone => "a fault that needs no rival".into(),
        Flaw::Error => "an error that only a rival causes".into(),
        Flaw::Deadlock => "a deadlock".into(),
    }
}

/// For the moment when it is found.
pub fn found(race: &Race) -> String {
    let read = race
        .witness
        .iter()
        .find(|step| step.fault == Some(Fault::StaleRead));
    let place = read.and_then(|step| match race.statuses {
        [None, None] => Some(format!(", at line {} of {}", step.line?, step.operation)),
        _ => Some(format!(", in {}", step.operation)),
    });
    format!(
        "{}{}.",
        flaw(Flaw::Race, race.name),
        place.unwrap_or_default()
    )
}

pub fn no_race_in(schedules: u64) -> String {
    match schedules {
        0 => "no two operations that could race".into(),
        _ => format!(
            "no race in {} of two clients",
            counted(schedules, "schedule")
        ),
    }
}

pub fn searches(result: &RunResult) -> impl Iterator<Item = (&Safety, &RaceSearch)> {
    result
        .safety
        .iter()
        .filter_map(|row| Some((row, row.search.as_ref()?)))
}

/// Fills in the note and the command of each entry that was stepped.
pub fn conclude(result: &mut RunResult) {
    for place in 0..result.safety.len() {
        let row = &mut result.safety[place];
        row.search.iter_mut().for_each(RaceSearch::align_first_race);
        super::cures::describe(result, place);
        let row = &result.safety[place];
        let note = match (&row.search, row.verdict) {
            (None, _) if row.cut_off.is_none() => continue,
            (None, _) => "an operation that is cut off between two commits breaks the data".into(),
            (Some(search), Survival::Violated) if search.races.len() > 1 => {
                counted(search.races.len() as u64, "race")
            }
            (Some(search), Survival::Violated) => flaw(
                search.flaw(true).unwrap_or_default(),
                search.races.first().and_then(|race| race.name),
            ),
            (Some(search), Survival::Survived) => no_race_in(search.schedules),
            (Some(search), _) => match search.gaps.first() {
                Some(first) => gap(result, row, search, first),
                None => continue,
            },
        };
        let mut command = result
            .environment
            .command
            .with("verify")
            .only(&[&row.strategy])
            .without("processes");
        for (field, value) in &row.settings {
            command.set(field, &crate::workload::plain_text(value));
        }
        command.add("hazard", row.hazard.to_string());
        let row = &mut result.safety[place];
        row.command = command
            .step("")
            .command
            .filter(|_| row.verdict == Survival::Violated);
        row.note = Some(note);
    }
}

/// Why no race is not the answer, and what to do.
fn gap(result: &RunResult, row: &Safety, search: &RaceSearch, gap: &Gap) -> String {
    let place = |operation: &str, line: &u32| {
        result
            .workload
            .place_in_script(&row.strategy, operation, *line)
    };
    match gap {
        Gap::OutOfTime => format!(
            "the budget ended after {}, before the search did; raise verify.budget",
            counted(search.schedules, "schedule")
        ),
        Gap::Unsteady { operation } => format!("{operation} is answered differently on the same data, even after a restart, so a race in it would not show; turn off what the service keeps in files or on other servers"),
Gap::LeaseTooShort => "holding its statements back made the service outlast the lease of its lock; give the lock a longer lease for the search".into(),
Gap::NeverCommitted { operation } => format!(
            "{operation} was never committed, so it was not raced; add rows on which it can commit to the schema, or an operation that makes them"
        ),
        Gap::LimitNotReached { operation, line } => format!(
            "the condition at {} always went the same way, and the read before it takes no lock; lock that read, or start from data that is nearer to its limit",
            place(operation, line)
        ),
        Gap::Unrepeatable { column } => format!(
            "{column} is read without a lock, and gets a value that never repeats, so a lost update of it would not show; draw that value with \\set, or lock the read"
        ),
        Gap::WholeCall { operation, line } => format!(
            "the procedure at {} may commit for itself, so it was run whole, and a race inside it would not show; call it between BEGIN and COMMIT, or put its statements in the script",
            place(operation, line)
        ),
        Gap::ChangesTable { operation, line } => format!(
            "{} changes a whole table, which the search cannot undo; move it to the schema",
            place(operation, line)
        ),
    }
}

/// For the headline: how few requests could meet, and the errors and deadlocks that are no violation.
pub fn beside_a_rival(result: &RunResult) -> String {
    let labels = |flaw: Flaw, has: fn(&RaceSearch) -> bool| {
        let is_said = |row: &Safety, search: &RaceSearch| {
            row.verdict == Survival::Violated && search.flaw(true) == Some(flaw)
        };
        Vec::from_iter(
            searches(result)
                .filter(|(row, search)| has(search) && !is_said(row, search))
                .map(|(row, _)| row.strategy.clone()),
        )
    };
    let parts = [
        (
            labels(Flaw::Error, |search| !search.error.is_empty()),
            "can fail with an error",
        ),
        (
            labels(Flaw::Deadlock, |search| !search.deadlock.is_empty()),
            "can deadlock",
        ),
    ];
    let parts = parts.into_iter().filter(|(labels, _)| !labels.is_empty());
    only_equal_requests(result).to_owned()
        + &match Vec::from_iter(parts.map(|(labels, what)| format!("{} {what}", listed(&labels))))[..]
        {
            [] => String::new(),
            ref parts => format!(" With a second client, {}.", parts.join(", and ")),
        }
}

/// What else the searches saw, a sentence each.
pub fn remarks(result: &RunResult) -> Vec<String> {
    let (mut unreached, mut unrepeatable) = (indexmap::IndexSet::new(), indexmap::IndexSet::new());
    for (row, search) in searches(result) {
        unrepeatable.extend(search.unrepeatable.iter().cloned());
        let lines = search
            .unreached
            .iter()
            .filter(|_| search.complete && search.races.len() < 5);
        unreached.extend(lines.map(|each| {
            result
                .workload
                .place_in_script(&row.strategy, &each.operation, each.line)
        }));
    }
    let unreached = (!unreached.is_empty()).then(|| {
        format!(
            "The search never reached the statement or branch at {}.",
            some_of(unreached.into_iter().collect())
        )
    });
    let unrepeatable = (!unrepeatable.is_empty()).then(|| {
        format!(
            "New values of {} were not compared, as they never repeat.",
            some_of(unrepeatable.into_iter().collect())
        )
    });
    unreached.into_iter().chain(unrepeatable).collect()
}

/// For a headline.
pub fn only_equal_requests(result: &RunResult) -> &'static str {
    match result.workload.has_only_equal_requests() {
        true => " With no `draw`, only equal requests met.",
        false => "",
    }
}
