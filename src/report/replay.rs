//! For each race, a file that replays it in two windows.

use super::layout::{lines, sections};
use super::race::flaw;
use super::witness::{endings, one_line, outcome, place, start};
use crate::model::has_placeholder;
use crate::results::race::{Flaw, Race, WitnessStep};
use crate::results::{RunResult, Safety};

const WITHHELD: &str = "This file will not run as it stands: values from your data were withheld, \
    and placeholders stand for them. Put them in, or run the search again with --save-values.";
const HOW: &str = "Paste each step into its client's window, in this order. \
    If a step waits, go on with the next.";

/// What the entry at `place` has found, each with its kind, or none for a crash, and the name of its file.
pub fn races(place: usize, row: &Safety) -> Vec<(&Race, Option<Flaw>, String)> {
    let is_odd = |character: char| !character.is_alphanumeric() && character != '_';
    let mut label = row.strategy.replace(is_odd, "-");
    if label != row.strategy || !row.settings.is_empty() {
        label += &format!("-{}", place + 1);
    }
    let mut all = Vec::new();
    let mut add = |race, kind, name: &str| all.push((race, kind, format!("{name}-{label}.sql")));
    row.cut_off.iter().for_each(|race| add(race, None, "crash"));
    if let Some(search) = &row.search {
        if let Some(race) = &search.broken_alone {
            add(race, Some(Flaw::BrokenAlone), "alone");
        }
        for (number, race) in (1..).zip(&search.races) {
            let name = if number == 1 {
                "race"
            } else {
                &format!("race{number}")
            };
            add(race, Some(Flaw::Race), name);
        }
    }
    all
}

/// Each with its name.
pub fn files(result: &RunResult) -> Vec<(String, String)> {
    let mut all = Vec::new();
    for (place, row) in result.safety.iter().enumerate() {
        for (race, kind, name) in races(place, row) {
            all.push((name, replay(result, row, race, kind)));
        }
    }
    all
}

fn statement(step: &WitnessStep) -> String {
    match step.statement.as_str() {
        "\\lock" => "-- It asks for the outside lock.".into(),
        "\\unlock" => "-- It frees the outside lock.".into(),
        other if other.starts_with('\\') => format!("-- {}", one_line(other)),
        sql => format!("{sql};"),
    }
}

fn replay(result: &RunResult, row: &Safety, race: &Race, kind: Option<Flaw>) -> String {
    let comment = |text: &String| format!("-- {}", one_line(text));
    let mut steps = race.before.iter().chain(&race.witness);
    let lacks_values = steps.any(|step| has_placeholder(&step.statement));
    let what = match kind {
        Some(kind) => flaw(kind, race.name),
        None => "an operation that a crash can cut in two".into(),
    };
    let schema = result.workload.store.schema_in_words();
    let mut opening = Vec::from_iter(lacks_values.then(|| WITHHELD.to_owned()));
    opening.extend([
        format!("{} has {what}.", row.strategy),
        format!("Load the schema ({schema}) into an empty database, and open two windows on it, A and B."),
        HOW.into(),
    ]);
    let mut parts = vec![lines(opening.iter().chain(&start(race)).map(comment))];
    parts.extend(
        race.session
            .iter()
            .map(|sql| format!("-- both clients\n{sql};")),
    );

    let spec = result.workload.strategy.get(&row.strategy);
    let setup = spec.into_iter().flat_map(|spec| spec.setup.iter());
    let mut before = Vec::from_iter(setup.map(|sql| format!("{sql};")));
    before.extend(race.before.iter().map(statement));
    before.extend(race.counters.iter().map(|sql| format!("{sql};")));
    parts.extend((!before.is_empty()).then(|| format!("-- client A, alone\n{}", lines(before))));
    for step in &race.witness {
        let place = place(result, row, step).unwrap_or("added by lockbench".into());
        let heading = format!("client {:?}, {place}: {}", step.client, outcome(step));
        parts.push(format!(
            "{}\n{}",
            comment(&heading).trim_end_matches(':'),
            statement(step)
        ));
    }
    parts.push(lines(endings(race).iter().map(comment)));
    sections(parts) + "\n"
}
