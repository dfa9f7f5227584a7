//! A result for the terminal.

use super::findings::{self, Answer};
use super::layout::{WIDTH, hanging, lines, paragraph, sections, table};
use super::{incidents, race, safety, studies, time, words};
use crate::analysis::time::deadlocks;
use crate::metrics::ratio;
use crate::model::SloStatus;
use crate::results::figures::{grouped, number, percent};
use crate::results::{Cell, RunResult};

/// With fewer operations a p99.9 would only be the slowest one.
const FEWEST_FOR_P999: u64 = 1_000;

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
    if result.is_verification() {
        return answer(&findings::answer(result));
    }
    let warnings = super::warnings::lines(result)
        .into_iter()
        .map(|warning| hanging("Warning: ", &warning));
    sections([
        audits(result),
        races(result),
        sections(time::passages(result).iter().map(passage)),
        lines(warnings),
        answer(&findings::answer(result)),
    ])
}

/// Those of one strategy, if they are the user's own. The page has the rest.
fn statements(result: &RunResult) -> Option<String> {
    let is_own = result.workload.runs_scripts() || result.workload.runs_own_sql();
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

fn answer(answer: &Answer) -> String {
    let width = answer
        .lines
        .iter()
        .map(|line| line.strategy.chars().count())
        .max()
        .unwrap_or(0);
    let each = answer
        .lines
        .iter()
        .map(|line| hanging(&format!("  {:width$}  ", line.strategy), &line.text));
    // A command is never wrapped, so that it can be copied.
    let steps = answer.next_steps.iter().map(|step| match &step.command {
        Some(command) => format!(
            "{}\n  {command}",
            hanging("Next: ", &format!("{}:", step.text))
        ),
        None => hanging("Next: ", &format!("{}.", step.text)),
    });
    sections([
        answer.headline.clone(),
        lines(each),
        lines(answer.notes.iter().map(|note| paragraph(note))),
        lines(steps),
    ])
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
    ("\ndeadlocks", |cell| {
        deadlocks(cell).map_or("0".into(), |it| time::deadlock_count(&it))
    }),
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
    let first = race::stories(result).into_iter().find(|it| it.is_race);
    let remarks = lines(race::remarks(result).iter().map(|it| paragraph(it)));
    sections(first.iter().map(race::text).chain([remarks]))
}

fn audits(result: &RunResult) -> String {
    let mut all = Vec::new();
    for cell in findings::flawed_cells(result) {
        all.extend(findings::audit_finding(cell).map(|finding| paragraph(&finding)));
        all.extend(
            findings::evidence(result, cell)
                .iter()
                .map(|line| hanging("  ", line)),
        );
    }
    lines(all)
}
