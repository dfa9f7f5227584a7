//! `summary.csv` and `timeline.csv`.

use csv::Writer;

use crate::model::Joined;
use crate::results::{Cell, RunResult};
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
    let settings = cell
        .settings
        .iter()
        .map(|(field, value)| (inert(field), inert(&plain_text(value))));
    let figures = figures.into_iter().map(|(name, figure)| {
        (
            name.into(),
            figure.map(|figure| figure.to_string()).unwrap_or_default(),
        )
    });
    [("strategy".into(), inert(&cell.strategy))]
        .into_iter()
        .chain(settings)
        .chain(figures)
        .collect()
}

fn render(rows: impl Iterator<Item = Row>) -> csv::Result<Vec<u8>> {
    let mut writer = Writer::from_writer(Vec::new());
    for (index, row) in rows.enumerate() {
        if index == 0 {
            writer.write_record(row.iter().map(|(name, _)| name))?;
        }
        writer.write_record(row.iter().map(|(_, value)| value))?;
    }
    writer
        .into_inner()
        .map_err(|error| error.into_error().into())
}

fn count(count: u64) -> Option<f64> {
    Some(count as f64)
}

pub fn summary(result: &RunResult) -> csv::Result<Vec<u8>> {
    render(result.cells.iter().map(|cell| {
        let outcomes = &cell.counts.outcomes;
        let latency = &cell.profile.latency_us;
        let audit = &cell.audit;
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
            (
                "oversold",
                count(audit.oversold).filter(|_| audit.has_counted_keys()),
            ),
        ];
        let warnings = cell
            .warnings
            .iter()
            .map(|warning| warning.code.as_str())
            .joined(" ");
        let words = [
            ("audit", audit.status.name().into()),
            ("unsafe", cell.info.is_unsafe.to_string()),
            ("warnings", inert(&warnings)),
        ];
        row(cell, figures)
            .into_iter()
            .chain(words.map(|(name, word)| (name.into(), word)))
            .collect()
    }))
}

pub fn timeline(result: &RunResult) -> csv::Result<Vec<u8>> {
    let trials = result
        .cells
        .iter()
        .flat_map(|cell| cell.trials.iter().map(move |trial| (cell, trial)));
    render(trials.flat_map(|(cell, trial)| {
        trial.metrics.timeline.iter().map(|interval| {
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
        })
    }))
}
