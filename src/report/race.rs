//! A search for races in words: how far it looked, its witness, and a file that replays it.

use serde::Serialize;

use super::layout::{WIDTH, hanging, lines, paragraph, sections};
use super::words::subject;
use crate::model::{Outcome, has_placeholder};
use crate::results::figures::{counted, grouped, listed, some_of};
use crate::results::race::{
    Anomaly, Change, Difference, Race, RaceSearch, Side, Tested, WitnessStep,
};
use crate::results::{RunResult, Safety, Survival, title};

const COLUMN: usize = (WIDTH - 4) / 2;
/// A space at which no line breaks.
const GLUE: &str = "\u{a0}";
const MOST_ROWS_LISTED: usize = 4;

/// A race or a deadlock, ready to be laid out.
#[derive(Serialize)]
pub struct RaceView {
    pub finding: String,
    pub is_race: bool,
    pub clients: [String; 2],
    pub steps: Vec<ShownStep>,
    pub endings: Vec<String>,
    pub cures: Vec<String>,
    /// Each with what it is for.
    pub commands: Vec<[String; 2]>,
}

#[derive(Serialize)]
pub struct ShownStep {
    pub side: usize,
    pub line: String,
    pub statement: String,
    pub result: String,
}

pub fn anomaly(name: Anomaly) -> &'static str {
    match name {
        Anomaly::LostUpdate => "a lost update",
        Anomaly::ReadSkew => "read skew",
        Anomaly::WriteSkew => "write skew",
        Anomaly::DoubleBooking => "a double booking",
        Anomaly::StaleSnapshot => "a snapshot older than its lock",
        Anomaly::EarlyUnlock => "a lock freed before the commit",
    }
}

/// "a race: a lost update"
pub fn named(name: Option<Anomaly>) -> String {
    name.map_or("a race".into(), |name| format!("a race: {}", anomaly(name)))
}

pub fn no_race_in(schedules: u64) -> String {
    format!(
        "no race in {} of two clients",
        counted(schedules, "schedule")
    )
}

/// Fills in the note and the command of each search's entry.
pub fn conclude(result: &mut RunResult) {
    for row in &mut result.safety {
        let Some(search) = &mut row.search else {
            continue;
        };
        for cure in &mut search.cures {
            cure.text = cure.tested.as_ref().map_or(cure.text.clone(), cure_text);
        }
        row.note = Some(match &search.race {
            Some(race) => named(race.name),
            None if search.schedules > 0 => how_far(search),
            None if search.complete => "no operation was committed with the lowest draws".into(),
            None => "the budget ended before one schedule did; raise verify.budget".into(),
        });
        let mut command = result
            .environment
            .command
            .with("verify")
            .only(&[&row.strategy])
            .without("processes");
        for (field, value) in &row.settings {
            command.set(field, &crate::workload::plain_text(value));
        }
        command.add("hazard", "race".into());
        row.command = command
            .step("")
            .command
            .filter(|_| row.verdict == Survival::Violated);
    }
}

fn cure_text(tested: &Tested) -> String {
    let change = match &tested.change {
        Change::LockLine(place) => format!("Add FOR UPDATE to {place}"),
        Change::LockAll => "Add FOR UPDATE to each SELECT of a table that the script writes".into(),
        Change::Level(level) => format!("Run it at {}, and retry", level.sql()),
        Change::NamedLock(lock) => format!("Take its `locks` around it, as {lock} does"),
    };
    let deadlocks = if tested.can_deadlock {
        ", but it can deadlock"
    } else {
        ""
    };
    format!(
        "{change}: no race in {}{deadlocks}",
        counted(tested.schedules, "schedule")
    )
}

fn how_far(search: &RaceSearch) -> String {
    let pairs = search.left_out.iter().map(|it| {
        let [a, b] = &it.operations;
        format!(
            "{} of {} cases of {a} with {b}",
            grouped(it.cases as f64),
            grouped(it.of as f64)
        )
    });
    let left_out = (!search.complete)
        .then(|| format!("; the budget ended before {}", some_of(pairs.collect())));
    no_race_in(search.schedules) + &left_out.unwrap_or_default()
}

/// What else the searches saw, a sentence each.
pub fn remarks(result: &RunResult) -> Vec<String> {
    let (mut all, mut unrepeatable) = (Vec::new(), indexmap::IndexSet::new());
    for (row, search) in searches(result) {
        unrepeatable.extend(search.unrepeatable.iter().cloned());
        for step in &search.harmless_errors {
            all.push(format!(
                "Under {}, {} can end with {}. That operation then changes nothing, so it is no race.",
                row.strategy,
                place(result, row, step),
                step.result.trim_end_matches('.')
            ));
        }
    }
    all.extend((!unrepeatable.is_empty()).then(|| {
        format!(
            "New values of {} were not compared, as they never repeat.",
            some_of(unrepeatable.into_iter().collect())
        )
    }));
    all
}

fn searches(result: &RunResult) -> impl Iterator<Item = (&Safety, &RaceSearch)> {
    result
        .safety
        .iter()
        .filter_map(|row| Some((row, row.search.as_ref()?)))
}

fn place(result: &RunResult, row: &Safety, step: &WitnessStep) -> String {
    let line = step.line.map(|line| {
        result
            .workload
            .place_in_script(&row.strategy, &step.operation, line)
    });
    line.unwrap_or_else(|| format!("the end of {}", step.operation))
}

fn one_line(text: &str) -> String {
    let words = text.split(|it: char| it.is_whitespace() || it.is_control());
    Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ")
}

fn outcome(step: &WitnessStep) -> String {
    match (step.waited, step.result.as_str()) {
        (true, "") => "waits".into(),
        (true, result) => format!("waits, then {}", one_line(result)),
        (false, result) => one_line(result),
    }
}

fn story(finding: String, steps: &[WitnessStep]) -> RaceView {
    let client = |client: Side| {
        let own = steps.iter().find(|step| step.client == client);
        format!(
            "client {client:?}: {}",
            own.map_or("", |step| &step.operation)
        )
    };
    let shown = |step: &WitnessStep| ShownStep {
        side: step.client as usize,
        line: step.line.map(|line| line.to_string()).unwrap_or_default(),
        statement: format!("{:.600}", one_line(&step.statement)),
        result: outcome(step),
    };
    RaceView {
        finding,
        is_race: false,
        clients: [Side::A, Side::B].map(client),
        steps: steps.iter().map(shown).collect(),
        endings: Vec::new(),
        cures: Vec::new(),
        commands: Vec::new(),
    }
}

/// "In either serial order it is 8."
fn serially<T: PartialEq>(serial: &[T; 2], say: impl Fn(&T) -> String) -> String {
    match serial {
        [a, b] if a == b => format!("In either serial order {}.", say(a)),
        [a, b] => format!("With A first {}, and with B first {}.", say(a), say(b)),
    }
}

fn difference(difference: &Difference) -> String {
    match difference {
        Difference::Value {
            column,
            row,
            found,
            serial,
        } => {
            let value = |it: &Option<String>| it.clone().unwrap_or("deleted".into());
            format!(
                "{column} is {} where {row}. {}",
                value(found),
                serially(serial, |it| format!("it is {}", value(it)))
            )
        }
        Difference::Inserted {
            table,
            columns,
            found,
            serial,
        } => {
            let rows = |rows: &Vec<String>| match rows.len() {
                0 => "no row".into(),
                1..=MOST_ROWS_LISTED => {
                    listed(&Vec::from_iter(rows.iter().map(|row| format!("({row})"))))
                }
                count => counted(count as u64, "row"),
            };
            format!(
                "{table} ({}) gains {}. {}",
                columns.join(", "),
                rows(found),
                serially(serial, |it| format!("it gains {}", rows(it)))
            )
        }
        Difference::Outcomes { found, serial } => {
            let both = |outcomes: &[Outcome; 2]| {
                let [a, b] = outcomes.map(|outcome| format!("{outcome:?}").to_lowercase());
                if a == b {
                    format!("both are {a}")
                } else {
                    format!("A is {a} and B {b}")
                }
            };
            format!("Here {}. {}", both(found), serially(serial, both))
        }
    }
}

fn endings(race: &Race) -> Vec<String> {
    let flaws = super::checks::flaws(&race.audit);
    let broke = (!flaws.is_empty()).then(|| format!("After it, {}.", flaws.join("; ")));
    race.differences
        .iter()
        .map(difference)
        .map(|it| one_line(&it))
        .chain(broke)
        .collect()
}

fn file_name(place: usize, row: &Safety) -> String {
    let label = row
        .strategy
        .replace(|it: char| !it.is_alphanumeric() && it != '_', "-");
    let is_plain = label == row.strategy && row.settings.is_empty();
    let number = (!is_plain).then(|| format!("-{}", place + 1));
    format!("race-{label}{}.sql", number.unwrap_or_default())
}

/// Each race, and for a strategy without one its deadlock.
pub fn stories(result: &RunResult) -> Vec<RaceView> {
    let mut all = Vec::new();
    for (place, (row, search)) in searches(result).enumerate() {
        let name = title(subject(&row.strategy), &row.settings);
        let Some(race) = &search.race else {
            let finding = format!(
                "{name} can deadlock. The loser is rolled back, so that is no race, but it costs time."
            );
            all.extend((!search.deadlock.is_empty()).then(|| story(finding, &search.deadlock)));
            continue;
        };
        let before = race.before.first().map(|step| {
            format!(
                " First, {} runs {} alone.",
                step.operation,
                counted(race.operations_before.into(), "time")
            )
        });
        let finding = format!(
            "{name} has {}.{}",
            named(race.name),
            before.unwrap_or_default()
        );
        let mut story = RaceView {
            is_race: true,
            endings: endings(race),
            ..story(finding, &search.witness)
        };
        story.endings.push(format!(
            "To replay it by hand, see {} in the result's folder.",
            file_name(place, row)
        ));
        story.cures = search.cures.iter().map(|cure| cure.text.clone()).collect();
        if search.cures.is_empty() && race.cures_tried > 0 {
            story.endings.push(format!(
                "None of the {} that were tried ends it.",
                counted(race.cures_tried, "change")
            ));
        }
        let purpose = if result.is_verification() {
            "To repeat it"
        } else {
            "To repeat it, and look for a cure"
        };
        story
            .commands
            .extend(row.command.clone().map(|it| [purpose.into(), it]));
        story.commands.extend(
            search
                .cures
                .first()
                .map(|it| ["To rank the cures by speed".into(), it.command.clone()]),
        );
        all.push(story);
    }
    all.sort_by_key(|story| story.is_race);
    all
}

pub fn text(story: &RaceView) -> String {
    let [a, b] = &story.clients;
    let steps = story.steps.iter().map(|step| {
        let indent = " ".repeat(2 + step.side * (COLUMN + 2));
        let (first, rest) = (
            format!("{indent}{:>2} ", step.line),
            format!("{indent}     "),
        );
        let options = textwrap::Options::new(indent.len() + COLUMN)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        // A short result stays in one piece.
        let result = match step.result.chars().count() {
            0 => String::new(),
            1..16 => format!(" → {}", step.result)
                .replace(' ', GLUE)
                .replacen(GLUE, " ", 1),
            _ => format!(" → {}", step.result),
        };
        let options = options.initial_indent(&first).subsequent_indent(&rest);
        textwrap::fill(&format!("{}{result}", step.statement), options).replace(GLUE, " ")
    });
    let cures = story
        .cures
        .iter()
        .map(|cure| hanging("Cure: ", &format!("{cure}.")));
    let commands = story
        .commands
        .iter()
        .map(|[purpose, command]| format!("{purpose}:\n  {command}"));
    sections([
        paragraph(&story.finding),
        lines([format!("  {a:COLUMN$}  {b}")].into_iter().chain(steps)),
        lines(story.endings.iter().map(|it| hanging("  ", it))),
        lines(cures.chain(commands)),
    ])
}

/// The name and the text of a file for each race.
pub fn replays(result: &RunResult) -> Vec<(String, String)> {
    let mut files = Vec::new();
    for (place, (row, search)) in searches(result).enumerate() {
        if let Some(race) = &search.race {
            files.push((
                file_name(place, row),
                replay(result, row, race, &search.witness),
            ));
        }
    }
    files
}

fn replay(result: &RunResult, row: &Safety, race: &Race, witness: &[WitnessStep]) -> String {
    let comment = |text: &str| format!("-- {}", one_line(text));
    let statement = |step: &WitnessStep| match step.statement.as_str() {
        "\\lock" => "-- It asks for the outside lock.".into(),
        "\\unlock" => "-- It frees the outside lock.".into(),
        sql => format!("{sql};"),
    };
    let step = |step: &WitnessStep| {
        let answer = Some(outcome(step))
            .filter(|it| !it.is_empty())
            .map(|it| format!(": {it}"));
        let heading = format!(
            "client {:?}, {}{}",
            step.client,
            place(result, row, step),
            answer.unwrap_or_default()
        );
        format!("{}\n{}", comment(&heading), statement(step))
    };
    let schema = result.workload.store.schema().join(", ");
    let opening = [
        format!("{} has {}.", row.strategy, named(race.name)),
        format!("Load the schema ({schema}) into an empty database, and open two windows on it, A and B."),
        "Paste each step into its client's window, in this order. If a step waits, go on with the next.".into(),
    ];
    let sent = race.before.iter().chain(witness);
    let lacks_values = sent.into_iter().any(|step| has_placeholder(&step.statement)).then(|| {
        "This file will not run as it stands: values from your data were withheld, and placeholders \
         stand for them. Put them in, or run the search again with --save-values."
            .to_owned()
    });
    let opening = Vec::from_iter(lacks_values.into_iter().chain(opening));
    let session = race
        .session
        .iter()
        .map(|it| format!("-- both clients\n{it};"));
    let before = (!race.before.is_empty()).then(|| {
        format!(
            "-- client A, alone\n{}",
            lines(race.before.iter().map(statement))
        )
    });
    let parts = [lines(opening.iter().map(|it| comment(it)))]
        .into_iter()
        .chain(session)
        .chain(before);
    let ending = lines(endings(race).iter().map(|it| comment(it)));
    sections(parts.chain(witness.iter().map(step)).chain([ending])) + "\n"
}
