//! A table of loads and their throughputs, as `lockbench fit` takes it.

use std::path::Path;

use indexmap::IndexMap;

use super::{Column, Notation, RowReader, Selector, TableReader};
use crate::model::Error;

const MOST_POINTS: usize = 100_000;

/// Finds the load and the throughput by their headers, or else as the only two columns beside `by`.
fn open(path: &Path, by: Option<&Column>) -> Result<TableReader, Error> {
    let open = |figures: [Selector<'_>; 2]| {
        TableReader::open(
            path,
            &Vec::from_iter(figures.into_iter().chain(by.map(Column::selector))),
        )
    };
    let named = open([
        Selector::Names(vec!["load", "clients", "users", "threads", "concurrency"]),
        Selector::Names(vec!["throughput", "tps", "qps", "rps"]),
    ]);
    let places = match by.map(Column::selector) {
        Some(Selector::Names(_)) => return named,
        Some(Selector::Place(0)) => [1, 2],
        Some(Selector::Place(1)) => [0, 2],
        _ => [0, 1],
    };
    // A header with other names may have the two the other way round, so it is not passed over.
    let is_bare = |table: &TableReader| {
        table.width() == 2 + usize::from(by.is_some()) && !table.has_passed_a_header()
    };
    named.or_else(|error| {
        open(places.map(Selector::Place))
            .ok()
            .filter(is_bare)
            .ok_or(error)
    })
}

/// The points of each series, by its value in the column `by`. A point is a load and its throughput.
pub fn read_load_table(
    path: &Path,
    by: Option<&Column>,
) -> Result<IndexMap<String, Vec<[f64; 2]>>, Error> {
    let mut table = open(path, by)?;
    let mut rows = Vec::new();
    while table.advance()? {
        if rows.len() == MOST_POINTS {
            return Err(table.complain(&format!("the limit is {MOST_POINTS} rows")));
        }
        let text = |column| String::from_utf8_lossy(table.cell(column)).into_owned();
        rows.push((table.line(), [0, 1].map(text), by.map(|_| text(2))));
    }
    let numbers = rows
        .iter()
        .flat_map(|(_, cells, _)| cells)
        .map(String::as_str);
    let notation = Notation::of(numbers, table.hints_at_decimal_comma());
    let mut all = IndexMap::<_, Vec<_>>::new();
    for (line, [load, throughput], series) in rows {
        let read = |text| {
            notation
                .read(text)
                .map_err(|message| table.complain_of(line, &message))
        };
        let [load, throughput] = [read(&load)?, read(&throughput)?];
        if load <= 0.0 || throughput < 0.0 {
            return Err(table.complain_of(
                line,
                "a load must be more than zero, and a throughput not negative",
            ));
        }
        all.entry(series.unwrap_or_default())
            .or_default()
            .push([load, throughput]);
    }
    Ok(all)
}
