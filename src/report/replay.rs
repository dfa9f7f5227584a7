//! For each race, a file that replays it in two windows.

use super::layout::{lines, sections};
use super::race::flaw;
use super::witness::{endings, one_line, outcome, place, start};
use crate::model::has_placeholder;
use crate::results::race::{Flaw, Race, WitnessStep};
use crate::results::{RunResult, Safety};

/// What the entry at `place` has found, each with its kind, or none for a crash, and the name of its file.
pub fn races(place: usize, row: &Safety) -> Vec<(&Race, Option<Flaw>, String)> {
    let label = row.strategy.replace(
        |character: char| !character.is_alphanumeric() && character != '_',
        "-",
    );
    let is_plain = label == row.strategy && row.settings.is_empty();
    let label = if is_plain {
        label
    } else {
        format!("{label}-{}", place + 1)
    };
    let mut all = Vec::from_iter(
        row.cut_off
            .iter()
            .map(|race| (race, None, format!("crash-{label}.sql"))),
    );
    if let Some(search) = &row.search {
        all.extend(
            search
                .broken_alone
                .iter()
                .map(|race| (race, Some(Flaw::BrokenAlone), format!("alone-{label}.sql"))),
        );
        all.extend(search.races.iter().enumerate().map(|(number, race)| {
            let number = if number == 0 {
                String::new()
            } else {
                (number + 1).to_string()
            };
            (race, Some(Flaw::Race), format!("race{number}-{label}.sql"))
        }));
    }
    all
}

/// Each with its name.
pub fn files(result: &RunResult) -> Vec<(String, String)> {
    let rows = result.safety.iter().enumerate();
    let each = rows.flat_map(|(place, row)| {
        races(place, row)
            .into_iter()
            .map(move |(race, kind, name)| (name, replay(result, row, race, kind)))
    });
    each.collect()
}

fn replay(result: &RunResult, row: &Safety, race: &Race, kind: Option<Flaw>) -> String {
    let comment = |text: &String| format!("-- {}", one_line(text));
    let statement = |step: &WitnessStep| match step.statement.as_str() {
        "\\lock" => "-- It asks for the outside lock.".into(),
        "\\unlock" => "-- It frees the outside lock.".into(),
        other if other.starts_with('\\') => format!("-- {}", one_line(other)),
        sql => format!("{sql};"),
    };
    let step = |step: &WitnessStep| {
        let answer = Some(outcome(step))
            .filter(|answer| !answer.is_empty())
            .map(|answer| format!(": {answer}"));
        let heading = format!(
            "client {:?}, {}{}",
            step.client,
            place(result, row, step),
            answer.unwrap_or_default()
        );
        format!("{}\n{}", comment(&heading), statement(step))
    };
    let lacks_values = race
        .before
        .iter()
        .chain(&race.witness)
        .any(|step| has_placeholder(&step.statement));
    let mut opening = Vec::from_iter(lacks_values.then(|| {
        "This file will not run as it stands: values from your data were withheld, and placeholders \
         stand for them. Put them in, or run the search again with --save-values."
            .to_owned()
    }));
    let what = kind.map_or("an operation that a crash can cut in two".into(), |kind| {
        flaw(kind, race.name)
    });
    opening.extend([
        format!("{} has {what}.", row.strategy),
        format!("Load the schema ({}) into an empty database, and open two windows on it, A and B.", result.workload.store.schema_in_words()),
        "Paste each step into its client's window, in this order. If a step waits, go on with the next.".into(),
    ]);
    opening.extend(start(race));
    let session = race
        .session
        .iter()
        .map(|statement| format!("-- both clients\n{statement};"));
    let setup = result
        .workload
        .strategy
        .get(&row.strategy)
        .into_iter()
        .flat_map(|spec| spec.setup.iter());
    let own = |statement: &String| format!("{statement};");
    let before = Vec::from_iter(
        setup
            .map(own)
            .chain(race.before.iter().map(statement))
            .chain(race.counters.iter().map(own)),
    );
    let before = (!before.is_empty()).then(|| format!("-- client A, alone\n{}", lines(before)));
    let parts = [lines(opening.iter().map(comment))]
        .into_iter()
        .chain(session)
        .chain(before);
    sections(
        parts
            .chain(race.witness.iter().map(step))
            .chain([lines(endings(race).iter().map(comment))]),
    ) + "\n"
}
