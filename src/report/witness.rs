//! The steps of a race, an error or a deadlock, side by side, with what came of them.

use indexmap::IndexSet;
use serde::Serialize;

use super::cures::{self, CureView};
use super::layout::{WIDTH, hanging, lines, sections};
use super::race::flaw;
use super::words::subject;
use super::{replay, time};
use crate::model::{Joined, Outcome, reveal};
use crate::results::figures::{counted, listed, some_of};
use crate::results::race::{Difference, Fault, Flaw, Race, Side, WitnessStep};
use crate::results::{RunResult, Safety, title};
use crate::script::{Effects, Verb, without_values};

/// On the terminal. The page has the rest.
const MOST_LINES: usize = 22;
const MOST_DIFFERENCES: usize = 2;
const LONG_LIST: usize = 30;
/// A space at which no line breaks.
const GLUE: &str = "\u{a0}";

#[derive(Default, Serialize)]
pub struct WitnessView {
    pub strategy: String,
    pub finding: String,
    /// Whether it breaks the data.
    pub is_race: bool,
    start: String,
    /// What heads the steps' lines; empty for a service, which has none.
    file: String,
    clients: [String; 2],
    steps: Vec<ShownStep>,
    endings: Vec<String>,
    /// Only the page has room for these.
    pub notes: Vec<String>,
    pub cures: Vec<CureView>,
    /// Each with what it is for.
    pub commands: Vec<[String; 2]>,
}

#[derive(Serialize)]
struct ShownStep {
    side: usize,
    line: String,
    statement: String,
    result: String,
    is_added: bool,
    role: Role,
}

/// Where room is short, the last of these go first.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Role {
    AtFault,
    Involved,
    Commit,
    Other,
}

pub fn one_line(text: &str) -> String {
    let words = text.split(|character: char| character.is_whitespace() || character.is_control());
    words.filter(|word| !word.is_empty()).joined(" ")
}

pub fn cut(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", text[..end].trim_end()),
        None => text.into(),
    }
}

pub fn outcome(step: &WitnessStep) -> String {
    match (step.waited, step.result.as_str()) {
        (true, "") => "waits".into(),
        (true, result) => format!("waits, then {}", one_line(result)),
        (false, result) => one_line(result),
    }
}

/// Like "book.sql:4"; none for a step that lockbench added.
pub fn place(result: &RunResult, row: &Safety, step: &WitnessStep) -> Option<String> {
    let workload = &result.workload;
    Some(workload.place_in_script(&row.strategy, &step.operation, step.line?))
}

/// With no `race`, the steps at fault are those that waited or failed.
fn view(
    result: &RunResult,
    row: &Safety,
    steps: &[WitnessStep],
    race: Option<&Race>,
) -> WitnessView {
    let workload = &result.workload;
    let client = |side: Side| {
        let mut own = steps.iter().filter(|step| step.client == side);
        let operation = own.clone().next()?.operation.clone();
        let request = own.find_map(|step| workload.request(&step.operation, step.line?));
        let name = request.map_or(operation, |request| cut(&request.title(), 24));
        let status = race.and_then(|race| race.statuses[side as usize]);
        let status = status.map_or(String::new(), |status| format!(" → {status}"));
        Some(format!("client {side:?}: {name}{status}"))
    };
    let place = |step| place(result, row, step).filter(|_| !workload.has_requests());
    let file = |place: String| Some(place.rsplit_once(':')?.0.to_owned());
    let files = IndexSet::<_>::from_iter(steps.iter().filter_map(place).filter_map(file));
    let is_stuck = |step: &WitnessStep| step.waited || step.result.starts_with("error");
    let is_at_fault = |step: &WitnessStep| race.map_or(is_stuck(step), |_| step.fault.is_some());
    let shape = |step: &WitnessStep| without_values(&step.statement, workload.syntax());
    let faulty = Vec::from_iter(steps.iter().filter(|step| is_at_fault(step)).map(shape));
    let role = |step: &WitnessStep| {
        let (verb, effects) = Effects::of(&reveal(&step.statement), workload.syntax());
        // The rival's write is what made the read stale.
        let mut tables = race.iter().flat_map(|race| &race.tables);
        let is_rival = tables.any(|table| effects.tables_written.contains(&table.to_lowercase()));
        let is_lock = step.statement.starts_with('\\')
            || effects.takes_named_lock
            || effects.frees_named_lock;
        match verb {
            _ if is_at_fault(step) => Role::AtFault,
            _ if is_stuck(step) || is_lock || faulty.contains(&shape(step)) => Role::Involved,
            _ if is_rival => Role::Involved,
            Verb::Commit | Verb::Rollback => Role::Commit,
            _ => Role::Other,
        }
    };
    let shown = |step| ShownStep {
        role: role(step),
        side: step.client as usize,
        line: match (step.line, files.len()) {
            (Some(line), 1) => line.to_string(),
            _ => place(step).unwrap_or_default(),
        },
        statement: cut(
            &one_line(&step.statement.replacen("\\redis ", "redis: ", 1)),
            2000,
        ),
        result: outcome(step),
        is_added: step.line.is_none(),
    };
    WitnessView {
        strategy: row.strategy.clone(),
        is_race: race.is_some(),
        file: match files.len() {
            0 | 1 => files.iter().joined(""),
            _ => "line".into(),
        },
        clients: [Side::A, Side::B].map(|side| client(side).unwrap_or_default()),
        steps: steps.iter().map(shown).collect(),
        ..WitnessView::default()
    }
}

/// "it ends at 9. One after the other, it ends at 8."
fn contrast<T: PartialEq>(found: &T, [a, b]: &[T; 2], say: impl Fn(&T) -> String) -> String {
    let serial = match a == b {
        true => format!("One after the other, {}", say(a)),
        false => format!("If A runs first, {}. If B does, {}", say(a), say(b)),
    };
    format!("{}. {serial}.", say(found))
}

fn difference(difference: &Difference) -> String {
    let value = |value: &Option<String>| match value {
        Some(value) => format!("it ends at {value}"),
        None => "it is deleted".into(),
    };
    let rows = |rows: &Vec<String>| match rows.len() {
        0 => "it gains no row".into(),
        count => format!(
            "it gains {}: {}",
            counted(count as u64, "row"),
            some_of(rows.iter().map(|row| format!("({row})")).collect())
        ),
    };
    let both =
        |outcomes: &[Outcome; 2]| match outcomes.map(|each| format!("{each:?}").to_lowercase()) {
            [a, b] if a == b => format!("both are {a}"),
            [a, b] => format!("A is {a} and B is {b}"),
        };
    one_line(&match difference {
        Difference::Value {
            column,
            row,
            found,
            serial,
        } => contrast(found, serial, value).replacen("it", &format!("Where {row}, {column}"), 1),
        Difference::Inserted {
            table,
            columns,
            found,
            serial,
        } => contrast(found, serial, rows).replacen(
            "it",
            &format!("{table} ({})", columns.join(", ")),
            1,
        ),
        Difference::Outcomes { found, serial } => format!("Here {}", contrast(found, serial, both)),
    })
}

pub fn endings(race: &Race) -> Vec<String> {
    let flaws = super::checks::flaws(&race.audit);
    let broke = (!flaws.is_empty()).then(|| format!("Afterwards, {}.", flaws.join("; ")));
    race.differences
        .iter()
        .map(difference)
        .chain(broke)
        .collect()
}

/// How the data was made ready for it, a sentence each.
pub fn start(race: &Race) -> Vec<String> {
    let names = race.before.iter().map(|step| &step.operation);
    let names = IndexSet::<_>::from_iter(names.filter(|name| !name.is_empty()));
    let ran = (!names.is_empty()).then(|| {
        let runs = counted(race.operations_before.into(), "run");
        format!(
            "It starts after {runs} of {}.",
            listed(&Vec::from_iter(names))
        )
    });
    let moved = race.moved.iter().map(|moved| {
        let (column, to, row) = (&moved.column, &moved.to, &moved.row);
        let row = if row.is_empty() {
            String::new()
        } else {
            format!(" where {row}")
        };
        let runs = counted(moved.runs, "run");
        format!("It starts with {column} at {to}{row}, as it would be after {runs}.")
    });
    ran.into_iter().chain(moved).collect()
}

fn of_race(result: &RunResult, row: &Safety, race: &Race, file: &str) -> WitnessView {
    let mut view = view(result, row, &race.witness, Some(race));
    (view.start, view.endings) = (start(race).join(" "), endings(race));
    let further = race.differences.len().min(MOST_DIFFERENCES)..race.differences.len();
    view.notes = view.endings.drain(further).collect();
    view.notes.push(format!(
        "To replay it by hand, see {file} in the result's folder."
    ));
    let has = |fault| race.witness.iter().any(|step| step.fault == Some(fault));
    let marks = match (has(Fault::StaleRead), has(Fault::Write)) {
        (true, true) => {
            Some("! marks a read that went out of date, and the write that relied on it.")
        }
        (true, false) => Some("! marks the step that did not see the other client's change."),
        (false, _) => None,
    };
    let is_between = race.is_between_transactions && !race.differences.is_empty();
    let between =
        is_between.then_some("No transaction was split: the other client ran between two of them.");
    view.endings
        .extend(marks.into_iter().chain(between).map(String::from));
    if !race.ignore.is_empty() {
        let advice = "If that does no harm, add this under [verify]";
        view.endings
            .push(format!("{advice}: ignore = {:?}", race.ignore));
    }
    view
}

/// What one entry found: its error, its deadlock and its races. The last has the cures and the commands.
fn of_entry(result: &RunResult, place: usize, row: &Safety) -> Vec<WitnessView> {
    let name = title(subject(&row.strategy), &row.settings);
    let mut all = Vec::new();
    let mut add = |mut view: WitnessView, finding: &str| {
        view.finding = format!("{name} {finding}.");
        all.push(view);
    };
    if let Some(search) = row
        .search
        .as_ref()
        .filter(|search| !search.error.is_empty())
    {
        let mut view = view(result, row, &search.error, None);
        let finding = match &search.failure {
            Some(failure) => {
                let message = one_line(failure.message.trim_end_matches('.'));
                view.endings.push(format!(
                    "The data stays right, but {} fails: {message}.",
                    failure.operation
                ));
                "can fail because of a second client"
            }
            None => "can refuse both clients. One after the other, it accepts one",
        };
        add(view, finding);
    }
    if let Some(search) = row
        .search
        .as_ref()
        .filter(|search| !search.deadlock.is_empty())
    {
        let mut view = view(result, row, &search.deadlock, None);
        view.endings.push(
            "At ! each client waits for the other. One is rolled back, so the data stays right."
                .into(),
        );
        view.endings.extend(time::deadlocks_under_load(result, row));
        add(view, "can deadlock");
    }
    for (race, kind, file) in replay::races(place, row) {
        let finding = match kind {
            None => "breaks the data if its connection is cut after this commit".into(),
            Some(Flaw::Race) => flaw(Flaw::Race, race.name),
            Some(_) => "breaks the data with no rival, so no lock can fix it".into(),
        };
        add(of_race(result, row, race, &file), &finding);
    }
    let Some(last) = all.last_mut() else {
        return all;
    };
    // It adds a reminder if the command must leave out a URL that has a password.
    let purpose = |text| result.environment.command.step(text).text;
    let repeat = match result.is_verification() {
        true => "To repeat it",
        false => "To repeat it, and look for a fix",
    };
    last.commands.extend(
        row.command
            .clone()
            .map(|command| [purpose(repeat), command]),
    );
    let Some(search) = &row.search else {
        return all;
    };
    last.cures.extend(
        search
            .cures
            .iter()
            .map(|cure| cures::view(result, row, cure)),
    );
    if let Some(cure) = search.cures.first() {
        last.commands
            .push([purpose("To rank the fixes by speed"), cure.command.clone()]);
    }
    if search.cures_unfinished > 0 {
        let cures = counted(search.cures_unfinished, "possible change");
        last.endings.push(format!(
            "The budget ended before {cures} could be judged; raise verify.budget."
        ));
    } else if search.cures.is_empty() && search.cures_tried > 0 {
        let attempts = counted(search.cures_tried, "attempt");
        last.endings
            .push(format!("No fix was found in {attempts}."));
    }
    all
}

/// What breaks the data comes first.
pub fn views(result: &RunResult) -> Vec<WitnessView> {
    let rows = result.safety.iter().enumerate();
    let mut all = Vec::from_iter(rows.flat_map(|(place, row)| of_entry(result, place, row)));
    all.sort_by_key(|view| !view.is_race);
    all
}

/// An ORM names every column.
pub fn shortened(statement: &str) -> String {
    let mut text = statement.to_owned();
    for (start, end) in [
        ("SELECT ", " FROM "),
        (" (", ") VALUES"),
        (" SET ", " WHERE "),
    ] {
        if let Some(from) = text.find(start).map(|found| found + start.len())
            && let Some(length) = text[from..].find(end)
            && length > LONG_LIST
            && text.len() > 3 * LONG_LIST
        {
            text.replace_range(from..from + length, "…");
        }
    }
    cut(&text, 240)
}

/// The start, as many of the steps as fit, and the endings.
pub fn text(view: &WitnessView) -> String {
    let lengths = view.steps.iter().map(|step| step.line.chars().count());
    let gutter = lengths
        .fold(view.file.chars().count(), usize::max)
        .min(WIDTH / 4);
    // A row has only one step, so the two columns can overlap, and a statement seldom wraps.
    let indent = view.clients[0].chars().count().clamp(22, 44) + 2;
    let room = WIDTH - gutter - indent - 5;
    let shown = |step: &ShownStep| {
        let mark = if step.role == Role::AtFault { '!' } else { ' ' };
        let before = " ".repeat(step.side * indent);
        let lead = format!("  {:>gutter$} {before}{mark} ", step.line);
        let rest = " ".repeat(lead.chars().count() + 2);
        let mut text = cut(&shortened(&step.statement), 3 * room / 2);
        text.extend(step.is_added.then_some(" (added by lockbench)"));
        if !step.result.is_empty() {
            text += &format!(" →{GLUE}{}", cut(&step.result, room));
        }
        let options = textwrap::Options::new(rest.len() - 2 + room)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::fill(
            &text,
            options.initial_indent(&lead).subsequent_indent(&rest),
        )
        .replace(GLUE, " ")
    };
    let [a, b] = &view.clients;
    let header = format!("  {:>gutter$}   {a:indent$}{b}", view.file);
    let down_to = |role: Role| {
        let (kept, others): (Vec<_>, Vec<_>) =
            view.steps.iter().partition(|step| step.role <= role);
        let mut rows = vec![header.trim_end().to_owned()];
        rows.extend(kept.into_iter().map(shown));
        if !others.is_empty() {
            let others = counted(others.len() as u64, "other step");
            rows.push(format!("  {:gutter$}   (The report has {others}.)", ""));
        }
        let start = hanging("  ", &view.start).trim_end().to_owned();
        let endings = view.endings.iter().map(|ending| hanging("  ", ending));
        sections([start, lines(rows), lines(endings)])
    };
    let mut longer = [Role::Other, Role::Commit].map(down_to).into_iter();
    let fitting = longer.find(|text| text.lines().count() <= MOST_LINES);
    fitting.unwrap_or_else(|| down_to(Role::Involved))
}
