//! A table of loads and their throughputs, as `lockbench fit` takes it.

use std::path::Path;

use super::{Notation, TableReader};
use crate::model::Error;

const MOST_POINTS: usize = 100_000;

/// Each point is a load and its throughput.
pub fn read_load_table(path: &Path) -> Result<Vec<[f64; 2]>, Error> {
    let mut table = TableReader::open(
        path,
        &[
            &["load", "clients", "users", "threads", "concurrency"],
            &["throughput", "tps", "qps", "rps"],
        ],
    )?;
    let mut rows = Vec::new();
    while table.advance()? {
        if rows.len() == MOST_POINTS {
            return Err(table.complain(&format!("the limit is {MOST_POINTS} rows")));
        }
        rows.push((
            table.line(),
            [0, 1].map(|column| String::from_utf8_lossy(table.cell(column)).into_owned()),
        ));
    }
    let notation = Notation::of(
        rows.iter().flat_map(|(_, cells)| cells).map(String::as_str),
        table.hints_at_decimal_comma(),
    );
    let point = |(line, [load, throughput]): &(u64, [String; 2])| {
        let read = |text| {
            notation
                .read(text)
                .map_err(|message| table.complain_of(*line, &message))
        };
        Some([read(load)?, read(throughput)?])
            .filter(|[load, throughput]| *load > 0.0 && *throughput >= 0.0)
            .ok_or_else(|| {
                table.complain_of(
                    *line,
                    "a load must be more than zero, and a throughput not negative",
                )
            })
    };
    rows.iter().map(point).collect()
}
