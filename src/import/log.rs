//! The lines of a log that match a pattern, whose groups are the columns.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use regex::bytes::{CaptureLocations, Regex};

use super::{Column, RowReader};
use crate::model::Error;

/// The pattern sees only this much of a line, so that a huge statement takes no memory.
const LINE_BYTES: u64 = 64 << 10;

pub struct LogReader {
    name: String,
    file: BufReader<File>,
    pattern: Regex,
    /// The number and the name of each wanted group.
    groups: Vec<(usize, String)>,
    found: CaptureLocations,
    text: Vec<u8>,
    line: u64,
    passed_over: u64,
}

fn group(pattern: &Regex, column: &Column) -> Result<(usize, String), Error> {
    let (number, name) = match column {
        Column::Name(name) => {
            let is_it =
                |group: Option<&str>| group.is_some_and(|group| group.eq_ignore_ascii_case(name));
            (pattern.capture_names().position(is_it), name.clone())
        }
        Column::Number(number) => (Some(number.get().into()), number.to_string()),
    };
    match number.filter(|number| *number < pattern.captures_len()) {
        Some(number) => Ok((number, name)),
        None => Err(Error::Input(format!(
            "the pattern has no group `{name}`; name one like (?<key>\\d+), and give that name as the column"
        ))),
    }
}

impl LogReader {
    pub fn open(path: &Path, pattern: &str, columns: &[Column]) -> Result<Self, Error> {
        let name = path.display().to_string();
        let pattern = Regex::new(pattern).map_err(|error| {
            Error::Input(format!(
                "the pattern cannot be used; in single quotes, TOML keeps its backslashes\n{error}"
            ))
        })?;
        let mut file = File::open(path)
            .map(BufReader::new)
            .map_err(|error| unreadable(&name, &error))?;
        let mark = "\u{feff}".as_bytes();
        if file.fill_buf().is_ok_and(|start| start.starts_with(mark)) {
            file.consume(mark.len());
        }
        Ok(Self {
            groups: columns
                .iter()
                .map(|column| group(&pattern, column))
                .collect::<Result<_, _>>()?,
            found: pattern.capture_locations(),
            text: Vec::new(),
            line: 0,
            passed_over: 0,
            name,
            file,
            pattern,
        })
    }

    /// False at the end of the file.
    fn read_line(&mut self) -> std::io::Result<bool> {
        self.text.clear();
        self.line += 1;
        let length = self
            .file
            .by_ref()
            .take(LINE_BYTES)
            .read_until(b'\n', &mut self.text)?;
        if !self.text.ends_with(b"\n") {
            self.file.skip_until(b'\n')?;
        }
        Ok(length > 0)
    }
}

fn unreadable(name: &str, error: &std::io::Error) -> Error {
    Error::Input(format!("cannot read {name}: {error}"))
}

impl RowReader for LogReader {
    fn advance(&mut self) -> Result<bool, Error> {
        while self
            .read_line()
            .map_err(|error| unreadable(&self.name, &error))?
        {
            let text = self.text.trim_ascii_end();
            if self.pattern.captures_read(&mut self.found, text).is_some() {
                return Ok(true);
            }
            self.passed_over += u64::from(!text.is_empty());
        }
        Ok(false)
    }

    fn cell(&self, column: usize) -> &[u8] {
        let span = self.found.get(self.groups[column].0);
        span.map_or(&[], |(start, end)| self.text[start..end].trim_ascii())
    }

    fn heading(&self, column: usize) -> &str {
        &self.groups[column].1
    }

    fn complain(&self, message: &str) -> Error {
        Error::Input(format!("{}, line {}: {message}", self.name, self.line))
    }

    fn passed_over(&self) -> u64 {
        self.passed_over
    }
}
