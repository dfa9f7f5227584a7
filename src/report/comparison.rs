//! A comparison, for the terminal or for a pull request.

use super::layout::{hanging, lines, paragraph, sections, table};
use crate::analysis::compare::{CellChange, Change, Comparison, Metric, Status};
use crate::results::figures::{number, percent, some_of, time};

pub const HEADER: [&str; 7] = [
    "strategy",
    "figure",
    "baseline",
    "candidate",
    "change",
    "95%",
    "finding",
];

pub fn status_name(status: Status) -> &'static str {
    match status {
        Status::Same => "same",
        Status::Improved => "improved",
        Status::Inconclusive => "inconclusive",
        Status::Regression => "REGRESSION",
        Status::NotComparable => "not comparable",
    }
}

/// "p99", or for one operation, "p99 of order".
pub fn figure_name(change: &Change) -> String {
    let metric = match change.metric {
        Metric::Capacity => "capacity",
        Metric::Throughput => "throughput",
        Metric::P99 => "p99",
        Metric::Success => "success",
        Metric::Failures => "failures",
        Metric::RetriesPerCommit => "attempts",
        Metric::RoundTripsPerCommit => "round trips",
    };
    change
        .operation
        .as_ref()
        .map_or(metric.into(), |operation| {
            format!("{metric} of {operation}")
        })
}

/// A change of failures is in percentage points.
fn amount(metric: Metric, change: f64) -> String {
    if metric == Metric::Failures {
        signed(change).replace('%', "pt")
    } else {
        signed(change)
    }
}

fn described(cell: &CellChange, change: &Change) -> String {
    let is_collapse = change.status == Status::Regression
        && change.has_collapsed()
        && change.collapsed_trials < change.candidate_trials;
    let collapse = is_collapse.then(|| {
        format!(
            " ({} of {} trials collapsed)",
            change.collapsed_trials, change.candidate_trials
        )
    });
    format!(
        "{}'s {} {}{}",
        cell.title,
        figure_name(change),
        amount(change.metric, change.change),
        collapse.unwrap_or_default()
    )
}

fn signed(share: f64) -> String {
    if share.abs() < 0.0005 {
        "0%".into()
    } else {
        format!(
            "{}{}",
            if share < 0.0 { "-" } else { "+" },
            percent(share.abs().min(1e4))
        )
    }
}

fn row(comparison: &Comparison, cell: &CellChange, change: &Change) -> Vec<String> {
    let shown = |figure: f64| match change.metric {
        metric if metric.is_speed() && comparison.relative_to.is_some() => {
            format!("{}x", number(figure))
        }
        Metric::P99 => time(figure),
        Metric::Success | Metric::Failures => percent(figure),
        Metric::RetriesPerCommit => number(1.0 + figure),
        _ => number(figure),
    };
    let interval = change.interval.map_or("-".into(), |(low, high)| {
        format!(
            "{} to {}",
            amount(change.metric, low),
            amount(change.metric, high)
        )
    });
    vec![
        cell.title.clone(),
        figure_name(change),
        shown(change.baseline),
        shown(change.candidate),
        amount(change.metric, change.change),
        interval,
        status_name(change.status).into(),
    ]
}

/// The table's rows, each with its finding.
pub fn rows(comparison: &Comparison) -> Vec<(Status, Vec<String>)> {
    let of_cell = |cell: &CellChange| {
        let after = cell
            .candidate_audit
            .map_or("missing", |verdict| verdict.name());
        let audit = [
            &cell.title,
            "audit",
            cell.baseline_audit.name(),
            after,
            "",
            "",
            status_name(cell.audit_status()),
        ]
        .map(String::from);
        let figures = cell
            .metrics
            .iter()
            .map(|change| (change.status, row(comparison, cell, change)));
        figures
            .chain([(cell.audit_status(), audit.into())])
            .collect::<Vec<_>>()
    };
    comparison.cells.iter().flat_map(of_cell).collect()
}

pub fn conclusion(comparison: &Comparison) -> String {
    let tolerance = percent(comparison.tolerance);
    let with_status = |status| {
        let named = comparison.cells.iter().flat_map(|cell| {
            let audit = (cell.audit_status() == status).then(|| {
                cell.candidate_audit
                    .map_or(format!("{} is missing", cell.title), |verdict| {
                        format!("{}'s audit is {}", cell.title, verdict.name())
                    })
            });
            let figures = cell
                .metrics
                .iter()
                .filter(move |change| change.status == status);
            audit
                .into_iter()
                .chain(figures.map(|change| described(cell, change)))
        });
        some_of(named.collect())
    };
    match comparison.status {
        Status::NotComparable if comparison.pair.is_some() => {
            "The run was cut short, so it is not judged. Run it again, or pass --force.".into()
        }
        Status::NotComparable => "The results are not comparable. Run the same workload on both \
                                  sides, or name each field that may differ with --allow."
            .into(),
        Status::Regression => format!("Regression: {}.", with_status(Status::Regression)),
        Status::Improved => format!(
            "No regression beyond {tolerance}. Improved: {}.",
            with_status(Status::Improved)
        ),
        Status::Same => format!("No regression beyond {tolerance}."),
        Status::Inconclusive => {
            let unsettled = comparison
                .cells
                .iter()
                .flat_map(|cell| &cell.metrics)
                .filter(|change| change.status == Status::Inconclusive);
            let cure = match unsettled
                .map(|change| change.trials_needed)
                .collect::<Option<Vec<_>>>()
                .map(|needed| needed.into_iter().max())
            {
                Some(Some(trials)) => format!(
                    " About {trials} trials on each side would do (--set load.trials={trials}), \
                     or longer ones."
                ),
                Some(None) => String::new(),
                None => " No allowed number of trials would do; lengthen them, or raise \
                         --tolerance."
                    .into(),
            };
            format!(
                "Inconclusive: no regression is shown, but one beyond {tolerance} is not ruled \
                 out for {}.{cure}",
                with_status(Status::Inconclusive)
            )
        }
    }
}

pub fn remarks(comparison: &Comparison) -> Vec<String> {
    let relative = comparison.relative_to.iter().map(|label| {
        format!(
            "Note: speeds are ratios to {label} in the same round, so its own speed is not judged"
        )
    });
    let differences = comparison
        .differences
        .iter()
        .map(|line| format!("Differs: {line}"));
    differences
        .chain(comparison.notes.iter().map(|line| format!("Note: {line}")))
        .chain(relative)
        .collect()
}

pub fn text(comparison: &Comparison) -> String {
    let rows = rows(comparison);
    let table = if rows.is_empty() {
        String::new()
    } else {
        table(&HEADER, &[0, 1, 6], rows.into_iter().map(|(_, row)| row))
    };
    sections([
        table,
        lines(remarks(comparison).iter().map(|remark| hanging("", remark))),
        paragraph(&conclusion(comparison)),
    ])
}

/// A label must not become a link, a mention, a tag or a new column.
fn inert(text: &str) -> String {
    let escaped = |character: char| match character {
        '@' | '#' => format!("{character}\u{200b}"),
        ':' => "&#58;".into(),
        _ if "\\`*_[]<>|~&!$".contains(character) => format!("\\{character}"),
        _ if character.is_control() => " ".into(),
        _ => character.into(),
    };
    text.split(": ")
        .map(|part| part.chars().map(escaped).collect::<String>())
        .collect::<Vec<_>>()
        .join(": ")
}

pub fn markdown(comparison: &Comparison) -> String {
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let body = rows(comparison).into_iter().map(|(status, row)| {
        let shown = |cell: &String| {
            if status == Status::Regression && !cell.is_empty() {
                format!("**{}**", inert(cell))
            } else {
                inert(cell)
            }
        };
        line(row.iter().map(shown).collect())
    });
    let table = lines(
        [
            line(HEADER.map(String::from).into()),
            "|---|---|--:|--:|--:|--:|---|".into(),
        ]
        .into_iter()
        .chain(body),
    );
    sections([
        format!("### lockbench: {}", status_name(comparison.status)),
        inert(&conclusion(comparison)),
        if comparison.cells.is_empty() {
            String::new()
        } else {
            table
        },
        lines(
            remarks(comparison)
                .iter()
                .map(|remark| format!("- {}", inert(remark))),
        ),
    ])
}
