//! A result for the terminal.

use super::answer::{self, Answer, Row, group_name};
use super::findings::{audit_finding, evidence, flawed_cells};
use super::layout::{WIDTH, hanging, lines, paragraph, sections, table};
use super::witness;
use super::{incidents, race, safety, studies, time, words};
use crate::analysis::time::deadlocks;
use crate::metrics::ratio;
use crate::model::SloStatus;
use crate::results::figures::{grouped, number, percent};
use crate::results::{Cell, RunResult};

/// With fewer operations a p99.9 would only be the slowest one.
const FEWEST_FOR_P999: u64 = 1_000;
const NARROWEST_COLUMN: usize = 30;

pub fn summary(result: &RunResult) -> String {
    if result.is_verification() {
        return sections([heading(result), safety::text(result), findings(result)]);
    }
    let figures = if !result.capacity.is_empty() {
        studies::capacity(result)
    } else if !result.cells[0].settings.is_empty() {
        studies::sweep(result)
    } else {
        let cells = words::ranked(&Vec::from_iter(&result.cells));
        let parts = [words::operations_table(&cells), words::stages_table(&cells)];
        let parts = parts
            .into_iter()
            .flatten()
            .map(|(header, rows)| table(&header, &[0, 1], rows));
        sections(
            [strategies(&cells), heat(&cells)]
                .into_iter()
                .chain(parts)
                .chain(statements(result)),
        )
    };
    let incidents = incidents::tables(result)
        .into_iter()
        .map(|(header, rows)| table(&header, &[0], rows));
    sections(
        [heading(result), figures]
            .into_iter()
            .chain(incidents)
            .chain([findings(result)]),
    )
}

/// The audit's findings, the warnings and, last of all, the answer.
pub fn findings(result: &RunResult) -> String {
    let answer = answer::of(result);
    let standings = [answer.headline.clone(), standings(&answer)];
    let notes = lines(answer.notes.iter().map(|note| paragraph(note)));
    let ending = [notes, next_steps(&answer)];
    if result.is_verification() {
        return sections(standings.into_iter().chain(ending));
    }
    let warnings = super::warnings::lines(result);
    let warnings = lines(warnings.iter().map(|it| hanging("Warning: ", it)));
    let passages = sections(time::passages(result).iter().map(passage));
    sections(
        [
            [audits(result), warnings],
            standings,
            [passages, races(result)],
            ending,
        ]
        .concat(),
    )
}

/// Those of one strategy, if they are the user's own. The page has the rest.
fn statements(result: &RunResult) -> Option<String> {
    let is_own = !result.workload.has_trial_table() || result.workload.runs_own_sql();
    let cell =
        time::subject(result).filter(|it| is_own && !it.profile.statement_figures.is_empty())?;
    let title = format!("statement, under {}", cell.strategy);
    let mut header = time::STATEMENTS_HEADER.to_vec();
    header[0] = &title;
    Some(table(&header, &[0], time::statement_rows(cell)))
}

fn passage(passage: &time::Passage) -> String {
    let statements = passage.statements.iter().flat_map(|it| it.lines());
    let statements = statements.map(|line| format!("  {line}"));
    lines(
        [paragraph(&passage.text)]
            .into_iter()
            .chain(statements)
            .chain(passage.cure.map(paragraph)),
    )
}

/// A row for each strategy. Only its last column wraps, so that a sentence stays whole.
fn standings(answer: &Answer) -> String {
    let mut group = None;
    let mut row = |row: &Row| {
        let opens = std::mem::replace(&mut group, row.line.group) != row.line.group;
        let name = row.line.group.filter(|_| opens).map_or("", group_name);
        let words = [name, &row.line.strategy, &row.safety].map(String::from);
        ([&words[..], &row.figures].concat(), row.line.text.clone())
    };
    let header = ["", "strategy", "safe?"].iter().chain(&answer.columns);
    let header = (
        Vec::from_iter(header.map(|it| it.to_string())),
        "why".to_owned(),
    );
    let header = (!answer.columns.is_empty()).then_some(header);
    let rows = Vec::from_iter(header.into_iter().chain(answer.rows.iter().map(&mut row)));
    let width = |column: usize| {
        rows.iter()
            .map(|(cells, _)| cells[column].chars().count())
            .max()
    };
    let pad = |(column, cell): (usize, &String)| match (column, width(column).unwrap_or(0)) {
        (_, 0) => String::new(),
        (..3, width) => format!("{cell:width$}  "),
        (_, width) => format!("{cell:>width$}  "),
    };
    lines(rows.iter().map(|(cells, text)| {
        let lead = format!("  {}", String::from_iter(cells.iter().enumerate().map(pad)));
        match WIDTH.saturating_sub(lead.chars().count()) {
            ..NARROWEST_COLUMN => lines([lead.trim_end().into(), hanging("      ", text)]),
            _ => hanging(&lead, text),
        }
    }))
}

fn next_steps(answer: &Answer) -> String {
    let leads = ["Next: "].into_iter().chain(std::iter::repeat("Or: "));
    // A command is never wrapped, so that it can be copied.
    lines(
        answer
            .next_steps
            .iter()
            .zip(leads)
            .map(|(step, lead)| match &step.command {
                Some(command) => {
                    format!("{}\n  {command}", hanging(lead, &format!("{}:", step.text)))
                }
                None => hanging(lead, &format!("{}.", step.text)),
            }),
    )
}

fn heading(result: &RunResult) -> String {
    let conditions = format!("{}: {}", result.workload.name, words::conditions(result));
    let parts = [
        Some(conditions),
        words::servers(result),
        result.trace.as_ref().and_then(words::trace),
        words::partial(result),
    ];
    lines(parts.iter().flatten().map(|part| paragraph(part)))
}

type Column = (&'static str, fn(&Cell) -> String);

const COLUMNS: [Column; 12] = [
    ("\nstrategy", |cell| {
        format!(
            "{}{}",
            cell.strategy,
            if cell.info.ceiling { " *" } else { "" }
        )
    }),
    ("\ntrials", |cell| cell.trials.len().to_string()),
    ("commits/s\n(95% CI)", |cell| {
        words::with_margin(number(cell.throughput.estimate), &cell.throughput)
    }),
    ("\np50", |cell| {
        words::latency(cell, &cell.counts.outcomes, cell.profile.latency_us.all.p50)
    }),
    ("p99\n(95% CI)", |cell| {
        words::with_margin(words::p99(cell), &cell.p99_us)
    }),
    ("\np99.9", |cell| {
        let all = &cell.profile.latency_us.all;
        words::latency(
            cell,
            &cell.counts.outcomes,
            all.p999.filter(|_| all.count >= FEWEST_FOR_P999),
        )
    }),
    ("\ncontention", |cell| percent(cell.contention_rate)),
    ("\nconflicts", |cell| percent(cell.conflict_rate)),
    ("retries\na commit", |cell| number(cell.retries_per_commit)),
    ("\ndeadlocks", time::deadlock_count),
    ("\nSLO", |cell| {
        cell.worst_slo().map_or("-", SloStatus::name).into()
    }),
    ("\naudit", words::audit),
];

/// The columns that go, in this order, while the table is too wide.
const LEAST_NEEDED: [&str; 4] = ["contention", "p99.9", "conflicts", "p50"];

fn width(columns: &[Column], cells: &[&Cell]) -> usize {
    let of_column = |(header, figure): &Column| {
        let texts = header
            .lines()
            .map(String::from)
            .chain(cells.iter().map(|cell| figure(cell)));
        texts
            .map(|text| text.chars().count() + 2)
            .max()
            .unwrap_or(0)
    };
    columns.iter().map(of_column).sum::<usize>() - 2
}

fn strategies(cells: &[&Cell]) -> String {
    let mut columns = COLUMNS.to_vec();
    columns.retain(|(header, _)| match header.trim() {
        "trials" => cells
            .iter()
            .any(|cell| cell.trials.len() != cells[0].trials.len()),
        "contention" => cells.iter().any(|cell| cell.contention_rate.is_some()),
        "deadlocks" => cells.iter().any(|cell| deadlocks(cell).is_some()),
        "SLO" => cells[0].worst_slo().is_some(),
        _ => true,
    });
    for name in LEAST_NEEDED {
        if width(&columns, cells) > WIDTH {
            columns.retain(|(header, _)| header.trim() != name);
        }
    }
    let header: Vec<_> = columns.iter().map(|(header, _)| *header).collect();
    let rows = cells
        .iter()
        .map(|cell| columns.iter().map(|(_, figure)| figure(cell)).collect());
    let has_ceiling = cells.iter().any(|cell| cell.info.ceiling);
    let note = has_ceiling.then(|| "* A ceiling: it fits only work that needs no read.".into());
    lines(
        [table(&header, &[0], rows)]
            .into_iter()
            .chain(note)
            .chain(cells.iter().filter_map(|cell| other_outcomes(cell))),
    )
}

/// A line on the operations that were not committed, if there were any.
fn other_outcomes(cell: &Cell) -> Option<String> {
    let outcomes = &cell.counts.outcomes;
    let others = outcomes
        .named()
        .into_iter()
        .filter(|(name, count)| *count > 0 && *name != "committed");
    let parts: Vec<_> = others
        .map(|(name, count)| format!("{} {name}", grouped(count as f64)))
        .collect();
    let offered = grouped(outcomes.offered as f64);
    (!parts.is_empty()).then(|| {
        paragraph(&format!(
            "{}: of {offered} operations, {}.",
            cell.strategy,
            parts.join(", ")
        ))
    })
}

fn heat(cells: &[&Cell]) -> String {
    let has_both = |cell: &&Cell| {
        cell.profile.latency_us.hot.count > 0 && cell.profile.latency_us.cold.count > 0
    };
    if !cells.iter().any(has_both) {
        return String::new();
    }
    let row = |cell: &&Cell| {
        let latencies = &cell.profile.latency_us;
        let figures = [
            latencies.hot.p50,
            latencies.hot.p99,
            latencies.cold.p50,
            latencies.cold.p99,
        ];
        let mut row = vec![
            cell.strategy.clone(),
            percent(ratio(latencies.hot.count, latencies.all.count)),
        ];
        row.extend(figures.map(|micros| words::latency(cell, &cell.counts.outcomes, micros)));
        row
    };
    table(
        &[
            "strategy",
            "on hot keys",
            "hot p50",
            "hot p99",
            "cold p50",
            "cold p99",
        ],
        &[0],
        cells.iter().map(row),
    )
}

/// One race in full. The page and the saved files have the others.
fn races(result: &RunResult) -> String {
    let mut first = witness::views(result).into_iter().find(|it| it.is_race);
    // With nothing to take, the answer's own step is that command.
    if let Some(story) = first
        .as_mut()
        .filter(|_| result.verdicts.iter().all(|it| it.leader.is_none()))
    {
        story.commands.clear();
    }
    let remarks = lines(race::remarks(result).iter().map(|it| paragraph(it)));
    sections(first.iter().map(witness::text).chain([remarks]))
}

fn audits(result: &RunResult) -> String {
    let mut all = Vec::new();
    for cell in flawed_cells(result) {
        all.extend(audit_finding(cell).map(|finding| paragraph(&finding)));
        all.extend(
            evidence(result, cell)
                .iter()
                .map(|line| hanging("  ", line)),
        );
    }
    lines(all)
}
