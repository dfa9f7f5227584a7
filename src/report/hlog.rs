//! `latency.hlog`: an HdrHistogram interval log in nanoseconds, with a tag for each cell.

use std::io;
use std::time::{Duration, UNIX_EPOCH};

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::results::{Cell, RunResult, describe};

/// A tag cannot hold a space or a comma.
const NOT_IN_TAGS: &AsciiSet = &CONTROLS.add(b' ').add(b',').add(b'%');

fn tag(cell: &Cell) -> String {
    let settings = describe(&cell.settings).replace(", ", ";");
    let tag = format!("{};{settings}", cell.strategy);
    utf8_percent_encode(tag.trim_end_matches(';'), NOT_IN_TAGS).to_string()
}

pub fn interval_log(result: &RunResult) -> io::Result<Vec<u8>> {
    let mut intervals: Vec<_> = super::csv::intervals(result)
        .map(|(cell, trial, interval)| (trial.started_s + interval.start_s, interval, cell))
        .collect();
    intervals.sort_by(|a, b| a.0.total_cmp(&b.0));

    let mut bytes = Vec::new();
    let mut serializer = V2DeflateSerializer::new();
    let started = humantime::parse_rfc3339(&result.environment.started_at).unwrap_or(UNIX_EPOCH);
    let mut log = IntervalLogWriterBuilder::new()
        .with_start_time(started)
        .with_base_time(started)
        .with_max_value_divisor(1e6)
        .begin_log_with(&mut bytes, &mut serializer)?;
    let duration = |seconds| Duration::try_from_secs_f64(seconds).map_err(io::Error::other);
    for (start, interval, cell) in intervals {
        if let Some(histogram) = &interval.latency_us.histogram {
            let (start, length) = (duration(start)?, duration(interval.length_s)?);
            log.write_histogram(&histogram.unpack(), start, length, Tag::new(&tag(cell)))
                .map_err(io::Error::other)?;
        }
    }
    Ok(bytes)
}
