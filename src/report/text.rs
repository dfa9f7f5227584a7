//! A result for the terminal: the answer, one table, the evidence for what matters most, and one
//! next step. `--verbose` adds the rest.

use super::findings::{self, Breakage};
use super::layout::{hanging, lines, paragraph, sections};
use super::table::Table;
use super::time::{self, Passage};
use super::witness::{self, WitnessView};
use super::{answer, safety, tables, warnings, words};
use crate::results::{Cell, NextStep, RunResult, Scalability};

/// Warnings and notes fill the screen up to so many lines: usually, in `verify`, and in a run with a race.
const MOST_LINES: [usize; 3] = [33, 48, 58];
const LONGEST_TABLE: usize = 14;
const MOST_LINES_OF_EVIDENCE: usize = 4;
const MOST_LINES_OF_A_FIX: usize = 7;

pub fn summary(result: &RunResult, is_verbose: bool) -> String {
    let answer::Answer { verdict, mut table } = answer::of(result);
    if !is_verbose && table.text().lines().count() > LONGEST_TABLE {
        // A row's cause follows its gap, and matters less.
        let reasons = table
            .rows
            .iter_mut()
            .skip(1)
            .flat_map(|row| row.cells.last_mut());
        reasons.for_each(|(text, _)| text.truncate(text.find("; ").unwrap_or(text.len())));
    }
    let shown = if is_verbose { usize::MAX } else { 1 };
    let mut evidence = evidence(result, is_verbose);
    evidence.truncate(shown);
    // The headline may have named the finding already.
    if let Some((finding, rest)) = evidence.first().and_then(|text| text.split_once("\n\n"))
        && verdict.headline.starts_with(finding)
    {
        evidence[0] = rest.into();
    }
    let top = [
        Some(verdict.headline),
        verdict.subhead,
        words::partial(result),
    ];
    let trace = result.trace.as_ref().and_then(words::trace);
    let caption = [
        safety::legend(result),
        Some(words::conditions(result)),
        trace,
    ];
    let details = String::from_iter(is_verbose.then(|| details(result)));
    let body = sections([
        paragraphs(top),
        table.text(),
        paragraphs(caption),
        details,
        sections(evidence),
    ]);

    let leads = ["Next: "].into_iter().chain(std::iter::repeat("Or: "));
    let steps = verdict.next_steps.iter().zip(leads).take(shown);
    let steps = lines(steps.map(|(step, lead)| next_step(lead, step)));
    let most = match result.is_verification() {
        _ if is_verbose => usize::MAX,
        true => MOST_LINES[1],
        false if result.cells.iter().any(Cell::has_race) => MOST_LINES[2],
        false => MOST_LINES[0],
    };
    let room = most.saturating_sub(body.lines().count() + steps.lines().count() + 3);
    sections([body, remarks(result, &verdict.notes, room), steps])
}

/// Warnings and notes in turn, while there is `room`. The first of each is always shown.
fn remarks(result: &RunResult, notes: &[String], mut room: usize) -> String {
    let warnings = warnings::lines(result).into_iter();
    let mut all = Vec::from_iter(warnings.map(|line| hanging("Warning: ", &line)).enumerate());
    all.extend(notes.iter().map(|note| hanging("Note: ", note)).enumerate());
    all.sort_by_key(|(place, _)| *place);
    let fits = |(place, text): &&(usize, String)| {
        let has_room = *place == 0 || text.lines().count() <= room;
        room = room.saturating_sub(text.lines().count());
        has_room
    };
    let mut shown = Vec::from_iter(all.iter().take_while(fits).map(|(_, text)| text.clone()));
    let left_out = all.len() - shown.len();
    shown.sort_by_key(|text| text.starts_with("Note"));
    shown.extend((left_out > 0).then(|| format!("--verbose shows {left_out} more.")));
    lines(shown)
}

pub fn fit(law: &Scalability) -> String {
    paragraph(&words::fit(law))
}

fn paragraphs<T: Into<Option<String>>>(texts: impl IntoIterator<Item = T>) -> String {
    let texts = texts.into_iter().filter_map(Into::into);
    lines(texts.map(|text| paragraph(&text)))
}

/// A command is never wrapped, so that it can be copied.
pub fn next_step(lead: &str, step: &NextStep) -> String {
    match &step.command {
        Some(command) => format!("{}\n  {command}", hanging(lead, &format!("{}:", step.text))),
        None => hanging(lead, &format!("{}.", step.text)),
    }
}

fn details(result: &RunResult) -> String {
    let tables = tables::of(result);
    let mut all = vec![paragraphs(words::servers(result))];
    // A sweep's figures are its answer.
    let is_sweep = result.cells.iter().any(|cell| !cell.settings.is_empty());
    all.extend((!is_sweep).then(|| tables.figures.text()));
    all.push(tables.latency.text());
    all.extend(tables.further.iter().chain(&tables.time).map(Table::text));
    sections(all)
}

/// What matters most comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Gravity {
    Race,
    BrokenData,
    Limit,
    AllowedRace,
    AllowedBreakage,
    Trouble,
    Control,
    Wait,
    /// A harmless deadlock or error in a strategy that is not the one to take.
    TroubleOfAnother,
}

fn evidence(result: &RunResult, is_verbose: bool) -> Vec<String> {
    let bottlenecks = result.capacity.iter().map(words::capacity_evidence);
    let mut all = vec![
        (Gravity::Limit, paragraphs(bottlenecks)),
        (Gravity::Limit, lines(result.scalability.iter().map(fit))),
        (Gravity::Trouble, paragraphs(findings::faults(result))),
    ];
    let mut views = witness::views(result);
    let fails = |view: &WitnessView| {
        let mut rows = result.safety.iter().filter(|row| row.search.is_some());
        rows.any(|row| row.strategy == view.strategy && row.fails_the_gate())
    };
    views.sort_by_key(|view| !fails(view));
    let pick = result
        .verdicts
        .first()
        .and_then(|it| it.recommended.as_ref());
    for view in &views {
        let gravity = match view.is_race {
            // The headline of `verify` names a race, even one that the workload allows.
            true if fails(view) || result.is_verification() => Gravity::Race,
            true => Gravity::AllowedRace,
            false if pick.is_some_and(|pick| *pick != view.strategy) => Gravity::TroubleOfAnother,
            false => Gravity::Trouble,
        };
        all.push((gravity, steps(view, &views, is_verbose)));
    }
    for each in findings::breakages(result) {
        let gravity = match each.is_expected {
            _ if each.is_control => Gravity::Control,
            true => Gravity::AllowedBreakage,
            false => Gravity::BrokenData,
        };
        all.push((gravity, breakage(each, is_verbose)));
    }
    for each in time::passages(result) {
        let gravity = each
            .cure
            .as_ref()
            .map_or(Gravity::Wait, |_| Gravity::Trouble);
        all.push((gravity, passage(&each)));
    }
    all.retain(|(_, text)| !text.is_empty());
    all.sort_by(|one, other| one.0.cmp(&other.0));
    all.into_iter().map(|(_, text)| text).collect()
}

fn breakage(mut breakage: Breakage, is_verbose: bool) -> String {
    if !is_verbose {
        breakage.evidence.truncate(MOST_LINES_OF_EVIDENCE);
        breakage.command = None;
    }
    let mut all = vec![paragraph(&breakage.text)];
    all.extend(breakage.evidence.iter().map(|line| hanging("  ", line)));
    all.extend(breakage.command.map(|command| format!("  {command}")));
    lines(all)
}

fn passage(passage: &Passage) -> String {
    let statements = passage
        .statements
        .iter()
        .flat_map(|statement| statement.lines());
    let statements = statements.map(|line| format!("  {line}"));
    lines(
        [paragraph(&passage.text)]
            .into_iter()
            .chain(statements)
            .chain(passage.cure.map(paragraph)),
    )
}

/// A view's steps, and the first fix of its strategy.
fn steps(view: &WitnessView, all: &[WitnessView], is_verbose: bool) -> String {
    let own = all.iter().filter(|other| other.strategy == view.strategy);
    let cures = match is_verbose {
        true => Vec::from_iter(&view.cures),
        false => own.flat_map(|other| &other.cures).take(1).collect(),
    };
    let mut fixes = Vec::new();
    for cure in cures {
        fixes.push(hanging("Fix: ", &format!("{}.", cure.text)));
        if is_verbose || cure.lines.len() <= MOST_LINES_OF_A_FIX {
            fixes.extend(cure.lines.iter().map(|line| format!("     {line}")));
        }
    }
    fixes.extend(
        view.notes
            .iter()
            .filter(|_| is_verbose)
            .map(|note| paragraph(note)),
    );
    for [purpose, command] in view.commands.iter().filter(|_| is_verbose) {
        fixes.push(format!("{purpose}:\n  {command}"));
    }
    sections([paragraph(&view.finding), witness::text(view), lines(fixes)])
}
