//! `summary.csv` and `timeline.csv`.

use std::io;

use csv::Writer;

use crate::metrics::Interval;
use crate::model::Joined;
use crate::results::{Cell, RunResult, Trial};
use crate::workload::plain_text;

type Row = Vec<(String, String)>;

/// A spreadsheet would run text that starts like a formula; a leading apostrophe keeps it text.
fn inert(text: &str) -> String {
    let is_formula =
        text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']);
    if is_formula {
        format!("'{text}")
    } else {
        text.into()
    }
}

/// The columns that name the cell, and then the `figures`, which are empty where there is none.
fn row<'a>(cell: &Cell, figures: impl IntoIterator<Item = (&'a str, Option<f64>)>) -> Row {
    let mut row = vec![("strategy".into(), inert(&cell.strategy))];
    for (field, value) in &cell.settings {
        row.push((inert(field), inert(&plain_text(value))));
    }
    for (name, figure) in figures {
        let text = figure.as_ref().map_or(String::new(), f64::to_string);
        row.push((name.into(), text));
    }
    row
}

fn render(rows: impl Iterator<Item = Row>) -> io::Result<Vec<u8>> {
    let mut writer = Writer::from_writer(Vec::new());
    for (index, row) in rows.enumerate() {
        if index == 0 {
            writer.write_record(row.iter().map(|(name, _)| name))?;
        }
        writer.write_record(row.iter().map(|(_, value)| value))?;
    }
    writer.into_inner().map_err(|error| error.into_error())
}

fn count(count: u64) -> Option<f64> {
    Some(count as f64)
}

pub fn summary(result: &RunResult) -> io::Result<Vec<u8>> {
    render(result.cells.iter().map(|cell| {
        let outcomes = &cell.counts.outcomes;
        let latency = &cell.profile.latency_us;
        let audit = &cell.audit;
        let oversold = audit.has_counted_keys().then_some(audit.oversold);
        let figures = [
            ("trials", count(cell.trials.len() as u64)),
            ("throughput", cell.throughput.estimate),
            ("throughput_low", cell.throughput.low),
            ("throughput_high", cell.throughput.high),
            ("p50_us", latency.all.p50),
            ("p99_us", cell.p99_us.estimate),
            ("p99_low_us", cell.p99_us.low),
            ("p99_high_us", cell.p99_us.high),
            ("p999_us", latency.all.p999),
            ("max_us", latency.all.max),
            ("hot_p99_us", latency.hot.p99),
            ("cold_p99_us", latency.cold.p99),
            ("offered", count(outcomes.offered)),
            ("committed", count(outcomes.committed)),
            ("rejected", count(outcomes.rejected)),
            ("skipped", count(outcomes.skipped)),
            ("timed_out", count(outcomes.timed_out)),
            ("gave_up", count(outcomes.gave_up)),
            ("dropped", count(outcomes.dropped)),
            ("failed", count(outcomes.failed)),
            ("unknown", count(outcomes.unknown)),
            ("attempts", count(cell.counts.attempts)),
            ("contention_rate", cell.contention_rate),
            ("conflict_rate", cell.conflict_rate),
            ("retries_per_commit", cell.retries_per_commit),
            ("round_trips_per_commit", cell.round_trips_per_commit),
            ("fairness", cell.fairness),
            ("lost_updates", audit.counted_lost_updates().and_then(count)),
            ("oversold", oversold.and_then(count)),
        ];
        let codes = cell.warnings.iter().map(|warning| &warning.code);
        let mut row = row(cell, figures);
        row.push(("audit".into(), audit.status.name().into()));
        row.push(("unsafe".into(), cell.info.is_unsafe.to_string()));
        row.push(("warnings".into(), inert(&codes.joined(" "))));
        row
    }))
}

pub fn timeline(result: &RunResult) -> io::Result<Vec<u8>> {
    render(intervals(result).map(|(cell, trial, interval)| {
        let figures = [
            ("trial", count(trial.round.into())),
            ("start_s", Some(interval.start_s)),
            ("length_s", Some(interval.length_s)),
            ("committed", count(interval.completed)),
            ("throughput", Some(interval.throughput())),
            ("offered", count(interval.latency_us.count)),
            ("unsuccessful", count(interval.unsuccessful)),
            ("p50_us", interval.latency_us.p50),
            ("p99_us", interval.latency_us.p99),
            ("max_us", interval.latency_us.max),
        ];
        row(cell, figures)
    }))
}

/// Every interval of every trial.
pub fn intervals(result: &RunResult) -> impl Iterator<Item = (&Cell, &Trial, &Interval)> {
    result.cells.iter().flat_map(|cell| {
        cell.trials.iter().flat_map(move |trial| {
            let timeline = trial.metrics.timeline.iter();
            timeline.map(move |interval| (cell, trial, interval))
        })
    })
}
