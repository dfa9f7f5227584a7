//! The entries of a log that match a pattern, whose groups are the columns.

use std::path::Path;

use regex::bytes::{CaptureLocations, Regex};

use super::entries::Entries;
use super::{Column, RowReader};
use crate::model::Error;

pub struct LogReader {
    name: String,
    entries: Entries,
    pattern: Regex,
    /// Each wanted group, with its name.
    groups: Vec<(Group, String)>,
    found: CaptureLocations,
    passed_over: u64,
}

/// A group by its number in one of the two expressions.
#[derive(Clone, Copy)]
enum Group {
    Pattern(usize),
    EntryStart(usize),
}

fn compile(what: &str, expression: &str) -> Result<Regex, Error> {
    Regex::new(expression).map_err(|error| {
        Error::Input(format!(
            "{what} cannot be used; in single quotes, TOML keeps its backslashes\n{error}"
        ))
    })
}

fn group(
    pattern: &Regex,
    entry_start: Option<&Regex>,
    column: &Column,
) -> Result<(Group, String), Error> {
    let (group, name) = match column {
        Column::Name(name) => {
            let is_it =
                |group: Option<&str>| group.is_some_and(|group| group.eq_ignore_ascii_case(name));
            let find = |regex: &Regex| regex.capture_names().position(is_it);
            let of_start = entry_start.and_then(find).map(Group::EntryStart);
            (find(pattern).map(Group::Pattern).or(of_start), name.clone())
        }
        Column::Number(number) => {
            let place = usize::from(number.get());
            let group = (place < pattern.captures_len()).then_some(Group::Pattern(place));
            (group, number.to_string())
        }
    };
    match group {
        Some(group) => Ok((group, name)),
        None => Err(Error::Input(format!(
            "the pattern has no group `{name}`; name one like (?<key>\\d+), and give that name as the column"
        ))),
    }
}

impl LogReader {
    /// Without `entry_start`, each line is an entry.
    pub fn open(
        path: &Path,
        pattern: &str,
        entry_start: Option<&str>,
        columns: &[Column],
    ) -> Result<Self, Error> {
        let name = path.display().to_string();
        let pattern = compile("the pattern", pattern)?;
        let entry_start = entry_start
            .map(|start| compile("entry_start", start))
            .transpose()?;
        Ok(Self {
            groups: columns
                .iter()
                .map(|column| group(&pattern, entry_start.as_ref(), column))
                .collect::<Result<_, _>>()?,
            entries: Entries::open(path, entry_start).map_err(|error| unreadable(&name, &error))?,
            found: pattern.capture_locations(),
            passed_over: 0,
            name,
            pattern,
        })
    }

    fn value(&self, group: Group) -> Option<&[u8]> {
        match group {
            Group::Pattern(number) => {
                let (start, end) = self.found.get(number)?;
                Some(&self.entries.text()[start..end])
            }
            Group::EntryStart(number) => self.entries.latest(number),
        }
    }

    /// A log that was cut may begin before the first line that gives a time.
    fn awaits_a_value(&self) -> bool {
        let mut groups = self.groups.iter().map(|(group, _)| *group);
        groups.any(|group| matches!(group, Group::EntryStart(_)) && self.value(group).is_none())
    }
}

fn unreadable(name: &str, error: &std::io::Error) -> Error {
    Error::Input(format!("cannot read {name}: {error}"))
}

impl RowReader for LogReader {
    fn advance(&mut self) -> Result<bool, Error> {
        while self
            .entries
            .advance()
            .map_err(|error| unreadable(&self.name, &error))?
        {
            let text = self.entries.text();
            if self.pattern.captures_read(&mut self.found, text).is_some() && !self.awaits_a_value()
            {
                return Ok(true);
            }
            self.passed_over += self.entries.filled_lines();
        }
        if self.entries.never_started() {
            return Err(Error::Input(format!(
                "no line of {} matches entry_start; try it on the first line of an entry",
                self.name
            )));
        }
        self.passed_over += self.entries.lines_before_the_first();
        Ok(false)
    }

    fn add_column(&mut self, name: &str) -> Option<usize> {
        let found = group(&self.pattern, None, &Column::Name(name.into()));
        self.groups.push(found.ok()?);
        Some(self.groups.len() - 1)
    }

    fn cell(&self, column: usize) -> &[u8] {
        let value = self.value(self.groups[column].0);
        value.unwrap_or_default().trim_ascii()
    }

    fn is_left_out(&self, column: usize) -> bool {
        self.value(self.groups[column].0).is_none()
    }

    fn heading(&self, column: usize) -> &str {
        &self.groups[column].1
    }

    fn complain(&self, message: &str) -> Error {
        let line = self.entries.first_line();
        Error::Input(format!("{}, line {line}: {message}", self.name))
    }

    fn passed_over(&self) -> u64 {
        self.passed_over
    }
}
