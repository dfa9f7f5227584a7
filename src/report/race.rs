//! A search for races in a few words: what it found, and how far it looked.

use crate::results::figures::{counted, some_of};
use crate::results::race::{Anomaly, Fault, Flaw, Gap, Race, RaceSearch, RaceStatus, WitnessStep};
use crate::results::{RunResult, Safety, Survival};

/// What follows a strategy's name, like "loses an update".
pub fn flaw(flaw: Flaw, name: Option<Anomaly>) -> String {
    let text = match (flaw, name) {
        (Flaw::Race, Some(Anomaly::LostUpdate)) => "loses an update",
        (Flaw::Race, Some(Anomaly::EarlyUnlock)) => "frees its lock before the commit",
        (Flaw::Race, Some(Anomaly::StaleSnapshot)) => "reads from a snapshot older than its lock",
        (Flaw::Race, Some(Anomaly::ReadSkew)) => "has a race: read skew",
        (Flaw::Race, Some(Anomaly::WriteSkew)) => "has a race: write skew",
        (Flaw::Race, Some(Anomaly::DoubleBooking)) => "has a race: a double booking",
        (Flaw::Race, None) => "has a race",
        (Flaw::BrokenAlone, _) => "breaks the data even with one client",
        (Flaw::Error, _) => "can fail with an error beside a second client",
        (Flaw::Deadlock, _) => "can deadlock",
    };
    text.into()
}

/// The same where no steps stand beside it, like "has a race: it loses an update".
pub fn status(search: RaceStatus) -> String {
    match flaw(search.flaw, search.name) {
        text if search.flaw == Flaw::Race && !text.starts_with("has") => {
            format!("has a race: it {text}")
        }
        text => text,
    }
}

/// The races after the first, like "a double booking at book.sql:6"; none if there are none.
pub fn further(result: &RunResult, strategy: &str) -> Option<String> {
    let (row, search) = searches(result).find(|(row, _)| row.strategy == strategy)?;
    let one = |race: &Race| {
        let name = match race.name {
            Some(Anomaly::LostUpdate) => "a lost update",
            Some(Anomaly::EarlyUnlock) => "an early unlock",
            Some(Anomaly::StaleSnapshot) => "a stale snapshot",
            Some(Anomaly::ReadSkew) => "read skew",
            Some(Anomaly::WriteSkew) => "write skew",
            Some(Anomaly::DoubleBooking) => "a double booking",
            None => "another race",
        };
        let place = stale_read(race).and_then(|step| match result.workload.has_requests() {
            true => Some(format!(" in {}", step.operation)),
            false => Some(format!(" at {}", super::witness::place(result, row, step)?)),
        });
        name.to_owned() + &place.unwrap_or_default()
    };
    let all = Vec::from_iter(search.races.iter().skip(1).map(one));
    (!all.is_empty() && search.flaw(true) == Some(Flaw::Race)).then(|| some_of(all))
}

fn stale_read(race: &Race) -> Option<&WitnessStep> {
    let mut steps = race.witness.iter();
    steps.find(|step| step.fault == Some(Fault::StaleRead))
}

/// For the moment when it is found.
pub fn found(race: &Race) -> String {
    let place = stale_read(race).and_then(|step| match race.statuses {
        [None, None] => Some(format!(" at line {} of {}", step.line?, step.operation)),
        _ => Some(format!(" in {}", step.operation)),
    });
    format!("a race{}", place.unwrap_or_default())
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

pub fn only_equal_requests(result: &RunResult) -> Option<String> {
    let holds = result.workload.has_only_equal_requests();
    holds.then(|| "Only identical requests were raced, as no operation has a `draw`.".into())
}
