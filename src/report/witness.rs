//! The steps of a race, an error or a deadlock, side by side, with what came of them.

use serde::Serialize;

use super::cures::{self, CureView};
use super::layout::{WIDTH, hanging, lines, paragraph, sections};
use super::race::flaw;
use super::replay;
use super::words::subject;
use crate::model::Outcome;
use crate::results::figures::{counted, listed};
use crate::results::race::{Difference, Fault, Flaw, Race, RaceSearch, Side, WitnessStep};
use crate::results::{RunResult, Safety, title};
use crate::script::Effects;

const COLUMN: usize = (WIDTH - 4) / 2;
/// A space at which no line breaks.
const GLUE: &str = "\u{a0}";
const MOST_ROWS_LISTED: usize = 4;
/// Of a longer witness, the terminal shows only the steps that matter.
const MOST_STEPS_SHOWN: usize = 14;
const LONG_LIST: usize = 50;

#[derive(Default, Serialize)]
pub struct WitnessView {
    pub strategy: String,
    pub finding: String,
    /// Whether it breaks the data.
    pub is_race: bool,
    pub clients: [String; 2],
    pub steps: Vec<ShownStep>,
    pub endings: Vec<String>,
    pub cures: Vec<CureView>,
    /// Each with what it is for.
    pub commands: Vec<[String; 2]>,
}

#[derive(Serialize)]
pub struct ShownStep {
    pub side: usize,
    pub line: String,
    pub statement: String,
    pub result: String,
    pub is_at_fault: bool,
    pub matters: bool,
}

pub fn one_line(text: &str) -> String {
    let words = text.split(|character: char| character.is_whitespace() || character.is_control());
    Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ")
}

pub fn outcome(step: &WitnessStep) -> String {
    match (step.waited, step.result.as_str()) {
        (true, "") => "waits".into(),
        (true, result) => format!("waits, then {}", one_line(result)),
        (false, result) => one_line(result),
    }
}

pub fn place(result: &RunResult, row: &Safety, step: &WitnessStep) -> String {
    let line = step.line.map(|line| {
        result
            .workload
            .place_in_script(&row.strategy, &step.operation, line)
    });
    line.unwrap_or_else(|| format!("added to {}", step.operation))
}

fn view(result: &RunResult, finding: String, steps: &[WitnessStep]) -> WitnessView {
    let client = |side: Side| {
        let mut own = steps.iter().filter(|step| step.client == side);
        let request = own
            .clone()
            .find_map(|step| result.workload.request(&step.operation, step.line?));
        let name = request
            .map(|request| format!("{:.30}", request.title()))
            .or_else(|| Some(own.next()?.operation.clone()));
        name.map(|name| format!("client {side:?}: {name}"))
            .unwrap_or_default()
    };
    let pattern = |step: &WitnessStep| {
        (
            step.line,
            crate::script::without_values(&step.statement, Default::default()),
        )
    };
    let telling = Vec::from_iter(
        steps
            .iter()
            .filter(|step| step.fault.is_some() || step.waited || step.result.starts_with("error"))
            .map(pattern),
    );
    let shown = |step: &WitnessStep| ShownStep {
        side: step.client as usize,
        line: step
            .line
            .filter(|_| !result.workload.has_requests())
            .map(|line| line.to_string())
            .unwrap_or_default(),
        statement: format!(
            "{:.2000}",
            one_line(&step.statement.replacen("\\redis ", "redis: ", 1))
        ),
        result: outcome(step),
        is_at_fault: step.fault.is_some(),
        matters: steps.len() <= MOST_STEPS_SHOWN
            || step.result.is_empty()
            || step.statement.starts_with('\\')
            || telling.contains(&pattern(step)),
    };
    WitnessView {
        finding,
        clients: [Side::A, Side::B].map(client),
        steps: steps.iter().map(shown).collect(),
        ..WitnessView::default()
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

pub fn endings(race: &Race) -> Vec<String> {
    let flaws = super::checks::flaws(&race.audit);
    let broke = (!flaws.is_empty()).then(|| format!("After it, {}.", flaws.join("; ")));
    race.differences
        .iter()
        .map(|each| one_line(&difference(each)))
        .chain(broke)
        .collect()
}

/// How the data was made ready for it, a sentence each.
pub fn start(race: &Race) -> Vec<String> {
    let operations = indexmap::IndexSet::<_>::from_iter(
        race.before
            .iter()
            .map(|step| step.operation.clone())
            .filter(|name| !name.is_empty()),
    );
    let ran = match (operations.len(), u64::from(race.operations_before)) {
        (0, _) => None,
        (1, 1) => Some(format!("First, {} runs once alone.", operations[0])),
        (1, times) => Some(format!(
            "First, {} runs {} alone.",
            operations[0],
            counted(times, "time")
        )),
        (_, times) => Some(format!(
            "First, {times} operations run alone: {}.",
            listed(&Vec::from_iter(operations))
        )),
    };
    let moved = race.moved.iter().map(|moved| {
        let row = Some(&moved.row)
            .filter(|row| !row.is_empty())
            .map(|row| format!(" where {row}"));
        let runs = counted(moved.runs, "run");
        format!(
            "It starts with {} at {}{}, moved on from {} as {runs} would move it.",
            moved.column,
            moved.to,
            row.unwrap_or_default(),
            moved.from
        )
    });
    ran.into_iter().chain(moved).collect()
}

fn of_race(
    result: &RunResult,
    row: &Safety,
    race: &Race,
    finding: String,
    file: &str,
) -> WitnessView {
    let mut view = view(
        result,
        [vec![finding], start(race)].concat().join(" "),
        &race.witness,
    );
    (view.is_race, view.endings) = (true, endings(race));
    // The rival's write is what made the read stale.
    for shown in view.steps.iter_mut().filter(|shown| !shown.matters) {
        let (_, effects) = Effects::of(
            &crate::model::reveal(&shown.statement),
            result.workload.syntax(),
        );
        shown.matters = effects.tables_written.iter().any(|written| {
            race.tables
                .iter()
                .any(|table| table.eq_ignore_ascii_case(written))
        });
    }
    for (client, status) in view.clients.iter_mut().zip(race.statuses) {
        client.extend(status.map(|status| format!(" → {status}")));
    }
    let at = |fault| {
        race.witness
            .iter()
            .find(|step| step.fault == Some(fault))
            .map(|step| (step.client, place(result, row, step)))
    };
    view.endings.extend(match (at(Fault::StaleRead), at(Fault::Write)) {
        _ if race.is_between_transactions && !race.differences.is_empty() => {
            Some("No transaction was split: the other client ran between two of them. ! marks the stale read, and any write that relied on it.".into())
        }
        (Some((client, _)), Some(_)) if result.workload.has_requests() => Some(format!("! marks {client:?}'s stale read, and the write that relied on it.")),
(Some((client, read)), Some((_, write))) => Some(format!("! marks {client:?}'s stale read, at {read}, and the write that relied on it, at {write}.")),
        (Some((client, read)), None) => Some(format!("! marks the step of {client:?} that did not see the other's change, at {read}.")),
        _ => None,
    });
    view.endings.push(format!(
        "To replay it by hand, see {file} in the result's folder."
    ));
    if !race.ignore.is_empty() {
        view.endings.push(format!(
            "If that difference does no harm, add this under [verify]: ignore = {:?}",
            race.ignore
        ));
    }
    view
}

fn of_error(result: &RunResult, row: &Safety, search: &RaceSearch, name: &str) -> WitnessView {
    let finding = match &search.failure {
        Some(failure) => {
            let place = failure.line.map_or(failure.operation.clone(), |line| {
                result
                    .workload
                    .place_in_script(&row.strategy, &failure.operation, line)
            });
            let message = one_line(&failure.message);
            format!(
                "{name} can fail because of a second client, at {place}: {}. The data stays right, but its user gets an error.",
                message.trim_end_matches('.')
            )
        }
        None => {
            format!("{name} can refuse both clients, though one after the other it accepts one.")
        }
    };
    view(result, finding, &search.error)
}

/// For each strategy: its races, or else its error and its deadlock. What breaks the data comes last.
pub fn views(result: &RunResult) -> Vec<WitnessView> {
    let mut all = Vec::new();
    for (place, row) in result.safety.iter().enumerate() {
        let name = title(subject(&row.strategy), &row.settings);
        let mut own = Vec::new();
        for (race, kind, file) in replay::races(place, row) {
            let finding = match kind {
                None => {
                    format!("{name} breaks the data if its connection is cut after this commit.")
                }
                Some(Flaw::Race) => format!("{name} {}.", flaw(Flaw::Race, race.name)),
                Some(_) => format!("{name} breaks the data with no rival, so no lock can cure it."),
            };
            own.push(of_race(result, row, race, finding, &file));
        }
        if let Some(search) = &row.search {
            if own.is_empty() {
                own.extend(
                    (!search.error.is_empty()).then(|| of_error(result, row, search, &name)),
                );
                let finding = format!(
                    "{name} can deadlock. The loser is rolled back, so that is no race, but it costs time."
                );
                own.extend(
                    (!search.deadlock.is_empty()).then(|| view(result, finding, &search.deadlock)),
                );
            }
            if let Some(last) = own.last_mut() {
                last.cures = search
                    .cures
                    .iter()
                    .map(|cure| cures::view(result, row, cure))
                    .collect();
                if search.cures_unfinished > 0 {
                    last.endings.push(format!(
                        "The budget ended before {} could be judged; raise verify.budget.",
                        counted(search.cures_unfinished, "possible cure")
                    ));
                } else if search.cures.is_empty() && search.cures_tried > 0 {
                    last.endings.push(format!(
                        "No cure was found in {}.",
                        counted(search.cures_tried, "attempt")
                    ));
                }
            }
        }
        if let Some(last) = own.last_mut() {
            let purpose = if result.is_verification() {
                "To repeat it"
            } else {
                "To repeat it, and look for a cure"
            };
            last.commands
                .extend(row.command.clone().map(|command| [purpose.into(), command]));
            let cure = row.search.iter().flat_map(|search| &search.cures).next();
            last.commands.extend(
                cure.map(|cure| ["To rank the cures by speed".into(), cure.command.clone()]),
            );
        }
        own.iter_mut()
            .for_each(|view| view.strategy.clone_from(&row.strategy));
        all.extend(own);
    }
    all.sort_by_key(|view| view.is_race);
    all
}

/// An ORM names every column.
pub fn shortened(statement: &str) -> String {
    let cut = |text: &str, start: &str, end: &str| {
        let from = text.find(start)? + start.len();
        let length = text[from..]
            .find(end)
            .filter(|length| *length > LONG_LIST)?;
        Some(format!("{}…{}", &text[..from], &text[from + length..]))
    };
    let lists = [
        ("SELECT ", " FROM "),
        (" (", ") VALUES"),
        (" SET ", " WHERE "),
    ];
    let text = lists
        .iter()
        .fold(statement.to_owned(), |text, (start, end)| {
            cut(&text, start, end)
                .filter(|_| text.len() > 2 * LONG_LIST)
                .unwrap_or(text)
        });
    match text.chars().count() {
        ..=240 => text,
        _ => format!("{text:.240}…"),
    }
}

pub fn text(view: &WitnessView) -> String {
    let [a, b] = &view.clients;
    let steps = view.steps.iter().filter(|step| step.matters).map(|step| {
        let indent = " ".repeat(step.side * (COLUMN + 2));
        let mark = if step.is_at_fault { '!' } else { ' ' };
        let (first, rest) = (
            format!("{indent}{mark} {:>2} ", step.line),
            format!("{indent}       "),
        );
        let options = textwrap::Options::new(indent.len() + 2 + COLUMN)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        // A short result stays in one piece.
        let result = match step.result.chars().count() {
            0 => String::new(),
            1..16 => format!(" → {}", step.result)
                .replace(' ', GLUE)
                .replacen(GLUE, " ", 1),
            16..120 => format!(" → {}", step.result),
            _ => format!(" → {:.120}…", step.result),
        };
        let options = options.initial_indent(&first).subsequent_indent(&rest);
        textwrap::fill(&format!("{}{result}", shortened(&step.statement)), options)
            .replace(GLUE, " ")
    });
    let left_out = view.steps.iter().filter(|step| !step.matters).count() as u64;
    let left_out =
        (left_out > 0).then(|| format!("  (The page has {}.)", counted(left_out, "other step")));
    let cures = view.cures.iter().map(|cure| {
        lines(
            [hanging("Cure: ", &format!("{}.", cure.text))]
                .into_iter()
                .chain(cure.lines.iter().map(|line| format!("      {line}"))),
        )
    });
    let commands = view
        .commands
        .iter()
        .map(|[purpose, command]| format!("{purpose}:\n  {command}"));
    sections([
        paragraph(&view.finding),
        lines(
            [format!("  {a:COLUMN$}  {b}").trim_end().into()]
                .into_iter()
                .chain(steps)
                .chain(left_out),
        ),
        lines(view.endings.iter().map(|ending| hanging("  ", ending))),
        lines(cures.chain(commands)),
    ])
}
