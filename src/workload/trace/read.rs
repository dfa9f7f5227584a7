//! From a file's text to the rows of a trace.

use std::convert::identity;
use std::hash::BuildHasher;
use std::path::PathBuf;

use hashbrown::DefaultHashBuilder;

use super::Trace;
use super::names::Names;
use super::rows::Rows;
use super::variables::Cells;
use crate::import::{Column, LogReader, Notation, RowReader, TableReader, Times};
use crate::model::Error;
use crate::workload::limits::{MAX_AMOUNT, MAX_KEYS};
use crate::workload::suggestion;

const MAX_ROWS: usize = 100_000_000;
const MAX_KEY_BYTES: usize = 1_024;
const MAX_COUNT: i64 = 1_000_000_000;

/// A value of the `operation_column`, and the operation that it picks.
#[derive(Debug, PartialEq)]
pub struct Choice {
    pub value: String,
    pub class: u8,
    pub is_read: bool,
}

#[derive(Debug, PartialEq)]
pub struct Wanted {
    pub path: PathBuf,
    pub pattern: Option<String>,
    pub entry_start: Option<String>,
    pub key: Column,
    pub time: Option<Column>,
    pub group: Option<Column>,
    pub amount: Option<Column>,
    pub count: Option<Column>,
    pub operation: Option<Column>,
    pub choices: Vec<Choice>,
    pub skip_unmatched: bool,
    /// In microseconds.
    pub resolution: Option<i64>,
    /// Each is read if the file has such a column.
    pub variables: Vec<String>,
}

pub fn read(wanted: &Wanted) -> Result<Trace, Error> {
    let read = |day_first| {
        let mut parser = Parser::open(wanted, day_first)?;
        let trace = parser.read_all();
        Ok::<_, Error>((trace, parser.times.is_some_and(|times| times.met_slashes)))
    };
    let (day_first, met_slashes) = read(true)?;
    if !met_slashes {
        return day_first;
    }
    match (day_first, read(false)?.0) {
        (Ok(one), Ok(other)) if one != other => Err(Error::Input(format!(
            "the dates in {} could be day/month or month/day; export them like 2026-03-31 14:05:09",
            wanted.path.display()
        ))),
        (one, other) => one.or(other),
    }
}

/// Each column but the keys' is given by its place among those that the reader was asked for.
struct Parser<'a> {
    wanted: &'a Wanted,
    reader: Box<dyn RowReader>,
    time: Option<usize>,
    group: Option<usize>,
    amount: Option<usize>,
    count: Option<usize>,
    operation: Option<usize>,
    variables: Vec<(&'a str, usize, Cells)>,
    times: Option<Times>,
    hasher: DefaultHashBuilder,
}

impl<'a> Parser<'a> {
    fn open(wanted: &'a Wanted, day_first: bool) -> Result<Self, Error> {
        let mut columns = vec![wanted.key.clone()];
        let optional = [
            &wanted.time,
            &wanted.group,
            &wanted.amount,
            &wanted.count,
            &wanted.operation,
        ];
        let [time, group, amount, count, operation] = optional.map(|column| {
            columns.push(column.clone()?);
            Some(columns.len() - 1)
        });
        let mut reader: Box<dyn RowReader> = match &wanted.pattern {
            Some(pattern) => Box::new(LogReader::open(
                &wanted.path,
                pattern,
                wanted.entry_start.as_deref(),
                &columns,
            )?),
            None => Box::new(TableReader::open_columns(&wanted.path, &columns)?),
        };
        let variable =
            |name: &'a String| Some((name.as_str(), reader.add_column(name)?, Cells::default()));
        Ok(Self {
            variables: wanted.variables.iter().filter_map(variable).collect(),
            times: time.map(|column| Times::new(reader.heading(column), day_first)),
            hasher: DefaultHashBuilder::default(),
            wanted,
            reader,
            time,
            group,
            amount,
            count,
            operation,
        })
    }

    fn read_all(&mut self) -> Result<Trace, Error> {
        let mut names = Names::default();
        let mut rows = Rows::default();
        let mut uncounted = 0;
        while self.reader.advance()? {
            let is_added = self
                .add_row(&mut rows, &mut names)
                .map_err(|why| self.reader.complain(&why))?;
            uncounted += u64::from(!is_added);
        }
        let passed_over = self.reader.passed_over() + uncounted;
        let path = self.wanted.path.display();
        if rows.keys.is_empty() {
            return Err(Error::Input(match self.wanted.pattern {
                _ if uncounted > 0 && self.wanted.skip_unmatched => format!(
                    "no row of {path} is a request of any operation; list the values of its operation_column in their `matches`"
                ),
                Some(_) if uncounted == 0 => format!(
                    "none of the {passed_over} lines of {path} matches the pattern; try it on one of them"
                ),
                _ if uncounted > 0 => format!("every row of {path} has a count of 0"),
                _ => format!("{path} has no row below its header"),
            }));
        }
        for (name, _, cells) in self.variables.drain(..) {
            let variable = cells.into_variable(name, self.reader.hints_at_decimal_comma());
            rows.variables.push(variable);
        }
        if !rows.variables.is_empty() {
            rows.places = (0..rows.keys.len() as u32).collect();
        }
        let mut trace = rows
            .into_trace(names.texts, self.wanted.resolution)
            .map_err(|why| Error::Input(format!("{path}: {why}")))?;
        trace.record.passed_over = passed_over;
        Ok(trace)
    }

    /// False for a row that stands for no request.
    fn add_row(&mut self, rows: &mut Rows, names: &mut Names) -> Result<bool, String> {
        let choice = self.operation.and_then(|column| self.choice(column));
        if let (Some(column), None) = (self.operation, choice) {
            if self.wanted.skip_unmatched {
                return Ok(false);
            }
            return Err(self.why_unmatched(column));
        }
        let count = self
            .count
            .map(|column| self.whole_number(column, 0, MAX_COUNT))
            .transpose()?;
        if count == Some(0) {
            return Ok(false);
        }
        rows.counts.extend(count.map(|count| count as u32));
        rows.keys.push(names.number(self.key()?));
        if rows.keys.len() > MAX_ROWS || names.texts.count() > MAX_KEYS as usize {
            return Err(format!(
                "the limit is {MAX_ROWS} rows with {MAX_KEYS} keys; export fewer"
            ));
        }
        if let Some((times, column)) = self.times.as_mut().zip(self.time) {
            rows.micros
                .push(times.read(&String::from_utf8_lossy(self.reader.cell(column)))?);
        }
        rows.classes.extend(choice.map(|choice| choice.class));
        if let Some(column) = self.amount {
            let is_read = choice.is_some_and(|choice| choice.is_read);
            let amount = if is_read {
                0
            } else if self.reader.is_left_out(column) {
                1
            } else {
                self.whole_number(column, -MAX_AMOUNT, MAX_AMOUNT)?
            };
            rows.amounts.push(amount as i32);
        }
        if let Some(group) = self.group.map(|column| self.reader.cell(column)) {
            // A row with no group is an operation by itself.
            let own = group.is_empty().then_some(rows.keys.len());
            rows.groups.push(
                self.hasher
                    .hash_one((group, choice.map(|choice| choice.class), own)),
            );
        }
        for (_, column, cells) in &mut self.variables {
            cells.push(self.reader.cell(*column));
        }
        Ok(true)
    }

    fn filled(&self, column: usize) -> Result<&[u8], String> {
        Some(self.reader.cell(column))
            .filter(|cell| !cell.is_empty())
            .ok_or_else(|| {
                format!(
                    "the row has no `{}`; fill it in, or remove the row",
                    self.reader.heading(column)
                )
            })
    }

    fn key(&self) -> Result<&[u8], String> {
        Some(self.filled(0)?).filter(|key| key.len() <= MAX_KEY_BYTES && !key.contains(&b'\n')).ok_or_else(|| {
            format!("a key is one line of at most {MAX_KEY_BYTES} bytes; is a quote left open above?")
        })
    }

    fn whole_number(&self, column: usize, least: i64, most: i64) -> Result<i64, String> {
        let text = String::from_utf8_lossy(self.filled(column)?);
        let number = match text.parse::<i32>() {
            Ok(number) => number.into(),
            Err(_) => Notation::of([&*text], self.reader.hints_at_decimal_comma()).read(&text)?,
        };
        if number.fract() == 0.0 && (least as f64..=most as f64).contains(&number) {
            return Ok(number as i64);
        }
        Err(format!(
            "`{text:.40}` in `{}` must be a whole number from {least} to {most}; count in the smallest unit, such as cents",
            self.reader.heading(column)
        ))
    }

    fn choice(&self, column: usize) -> Option<&'a Choice> {
        let value = self.reader.cell(column);
        let mut choices = self.wanted.choices.iter();
        choices.find(|choice| choice.value.as_bytes().eq_ignore_ascii_case(value))
    }

    fn why_unmatched(&self, column: usize) -> String {
        let cause = self.filled(column).map_or_else(identity, |value| {
            let value = String::from_utf8_lossy(value);
            let known = self.wanted.choices.iter().map(|choice| &choice.value);
            let hint = suggestion(&value, known);
            format!("`{value:.40}` picks no operation; add it to one's `matches`, or {hint}")
        });
        let stop = if cause.ends_with('?') { "" } else { "." };
        format!("{cause}{stop} To pass over such rows, set skip_unmatched = true")
    }
}
