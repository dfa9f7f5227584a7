//! Finds where a table's rows begin, what separates its columns, and which of them are wanted.

use std::cmp::Reverse;
use std::io::Read;

use csv::{ByteRecord, Reader, ReaderBuilder};

use super::Selector;

const HEAD_LINES: usize = 100;
const SEPARATORS: [u8; 4] = *b",;\t|";
/// The separator of a file with one column, so that a comma in a value stays in it.
const NO_SEPARATOR: u8 = 0x1f;

pub struct Header {
    /// Where in the file the reading of rows begins: its byte, and its line from 1.
    pub offset: usize,
    pub line: u64,
    /// The lines above it that have text.
    pub passed_over: u64,
    /// In a file that is read by number: whether one of those lines had a word for each column.
    pub follows_header: bool,
    pub ends_with_line_feed: bool,
    pub separator: u8,
    /// Where each wanted column is.
    pub places: Vec<usize>,
    pub names: Vec<String>,
    /// Why it cannot be used.
    pub flaw: Option<String>,
}

pub fn reader<R: Read>(source: R, separator: u8) -> Reader<R> {
    ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .from_reader(source)
}

/// Letters and digits only, in lower case, and without a unit in brackets.
fn normal(name: &str) -> String {
    let bare = name
        .split(['(', '['])
        .next()
        .filter(|bare| !bare.trim().is_empty())
        .unwrap_or(name);
    bare.chars()
        .filter(|character| character.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

/// The columns called exactly `name`, or else those that differ from it only in spelling.
pub fn places_of(name: &str, names: &[String]) -> Vec<usize> {
    let exact: Vec<_> = (0..names.len())
        .filter(|place| names[*place] == name)
        .collect();
    if !exact.is_empty() {
        return exact;
    }
    (0..names.len())
        .filter(|place| normal(&names[*place]) == normal(name))
        .collect()
}

/// A number, a date or a time.
fn is_figure(cell: &str) -> bool {
    let is_word = |character: char| character.is_alphabetic() && !"TZ".contains(character);
    cell.starts_with(|first: char| first.is_ascii_digit()) && !cell.contains(is_word)
}

fn cells(text: &[u8], separator: u8) -> Vec<String> {
    let row = reader(text, separator)
        .into_byte_records()
        .flatten()
        .next()
        .unwrap_or_default();
    row.iter()
        .map(|cell| String::from_utf8_lossy(cell).trim().to_owned())
        .collect()
}

/// One of the first lines of a file that have text.
struct Line<'a> {
    offset: usize,
    number: u64,
    text: &'a [u8],
}

fn first_lines(head: &[u8]) -> Vec<Line<'_>> {
    let all = head
        .split_inclusive(|byte| b"\r\n".contains(byte))
        .take(2 * HEAD_LINES);
    let all = all.scan((0, 1), |(offset, number), text| {
        let line = Line {
            offset: *offset,
            number: *number,
            text,
        };
        *offset += text.len();
        *number += u64::from(text.ends_with(b"\n"));
        Some(line)
    });
    let has_text = |line: &Line<'_>| {
        line.text
            .iter()
            .any(|byte| !byte.is_ascii_whitespace() && !SEPARATORS.contains(byte))
    };
    all.filter(has_text).collect()
}

/// The separator that gives the most lines the same number of cells, and that number, which must be
/// over `least`.
fn layout(lines: &[Line<'_>], least: usize) -> Option<(u8, usize)> {
    let of = |separator: u8| {
        let mut widths: Vec<_> = lines
            .iter()
            .map(|line| cells(line.text, separator).len())
            .collect();
        widths.sort_unstable();
        let usual = widths.chunk_by(usize::eq).max_by_key(|same| same.len())?;
        (usual[0] > least.max(1)).then_some((usual.len(), usual[0], separator))
    };
    // In a tie the comma loses, as it may be the decimal mark.
    let best = SEPARATORS
        .into_iter()
        .filter_map(of)
        .max_by_key(|(lines, _, separator)| (*lines, *separator != b','));
    let single = (least == 0).then_some((NO_SEPARATOR, 1));
    best.map(|(_, width, separator)| (separator, width))
        .or(single)
        .or_else(|| of(b' ').map(|(_, width, _)| (b' ', width)))
}

impl Header {
    /// The line of `head` that names the `wanted` columns.
    pub fn find(head: &[u8], wanted: &[Selector<'_>]) -> Option<Self> {
        let lines = first_lines(head);
        let headers = lines.iter().enumerate().filter_map(|(place, line)| {
            let previous = place
                .checked_sub(1)
                .map_or(&[][..], |previous| lines[previous].text);
            let header = Self::parse(line.text, line.number, wanted)?.unless_data(previous);
            // Its own line end is read again, so that the reader counts lines from there.
            let offset = line.offset + line.text.len() - usize::from(header.ends_with_line_feed);
            Some(Self {
                offset,
                passed_over: place as u64,
                ..header
            })
        });
        // A title may name a column too, but fills fewer cells.
        headers.min_by_key(|header| {
            Reverse(header.names.iter().filter(|name| !name.is_empty()).count())
        })
    }

    /// What stands in for the header of a file whose columns are wanted by their `places`. Its first
    /// lines are passed over while they have words where all the later ones have figures.
    pub fn absent(head: &[u8], places: Vec<usize>) -> Option<Self> {
        let lines = first_lines(head);
        let (separator, width) = layout(&lines, *places.iter().max()?)?;
        let rows: Vec<_> = lines
            .iter()
            .map(|line| cells(line.text, separator))
            .collect();
        // A separator at the end of each line adds no column.
        let is_used = |column: usize| {
            rows.iter()
                .any(|row| row.get(column).is_some_and(|cell| !cell.is_empty()))
        };
        let width = if is_used(width - 1) || places.contains(&(width - 1)) {
            width
        } else {
            width - 1
        };
        let has_figure = |row: &Vec<String>, column: usize| {
            row.get(column)
                .is_some_and(|cell| is_figure(cell.trim_start_matches('-')))
        };
        let figures: Vec<_> = (0..width)
            .filter(|column| {
                rows[rows.len().min(4) - 1..]
                    .iter()
                    .all(|row| has_figure(row, *column))
            })
            .collect();
        let is_data = |row: &Vec<String>| {
            let is_filled = row.iter().skip(1).any(|cell| !cell.is_empty()) || width == 1;
            is_filled
                && (figures.is_empty() || figures.iter().any(|column| has_figure(row, *column)))
        };
        let first = rows.iter().position(is_data)?;
        Some(Self {
            offset: lines[first].offset,
            line: lines[first].number,
            passed_over: first as u64,
            follows_header: rows[..first]
                .iter()
                .any(|row| row.iter().filter(|cell| !cell.is_empty()).count() == width),
            ends_with_line_feed: lines[first].text.ends_with(b"\n"),
            names: (1..=width)
                .map(|number| format!("column {number}"))
                .collect(),
            flaw: None,
            separator,
            places,
        })
    }

    /// Marks it as flawed if it is a row of data in which a wanted name merely occurs.
    fn unless_data(mut self, previous_line: &[u8]) -> Self {
        let previous = reader(previous_line, self.separator)
            .into_byte_records()
            .next()
            .and_then(Result::ok);
        let has_figure = |row: &ByteRecord| {
            row.iter()
                .any(|cell| is_figure(String::from_utf8_lossy(cell).trim()))
        };
        let follows_data =
            previous.is_some_and(|row| row.len() == self.names.len() && has_figure(&row));
        let wanted_figure = self
            .places
            .iter()
            .map(|place| &self.names[*place])
            .find(|name| is_figure(name));
        if wanted_figure.is_some()
            || (follows_data && self.names.iter().any(|name| is_figure(name)))
        {
            let name = wanted_figure.unwrap_or(&self.names[self.places[0]]);
            self.flaw = Some(format!(
                "line {}: it has `{name}`, but looks like data and not like a header; put a line \
                 above the data that names each column with a word",
                self.line
            ));
        }
        self
    }

    /// Reads a line as a header that has the `wanted` columns, by the separator that gives most cells.
    fn parse(text: &[u8], line: u64, wanted: &[Selector<'_>]) -> Option<Self> {
        let headers = SEPARATORS
            .into_iter()
            .filter_map(|separator| Self::split_by(separator, text, line, wanted));
        headers.max_by_key(|header| header.names.len())
    }

    fn split_by(separator: u8, text: &[u8], line: u64, wanted: &[Selector<'_>]) -> Option<Self> {
        let names = cells(text, separator);
        let mut places = Vec::new();
        let mut flaw = None;
        for selector in wanted {
            let aliases = match selector {
                Selector::Names(aliases) => aliases,
                Selector::Place(place) => {
                    places.push(Some(*place).filter(|place| *place < names.len())?);
                    continue;
                }
            };
            let mut matches = aliases
                .iter()
                .map(|alias| (alias, places_of(alias, &names)));
            let (alias, found) = matches.find(|(_, found)| !found.is_empty())?;
            if found.len() > 1 {
                flaw = Some(format!(
                    "line {line}: several columns are called `{alias}`; rename all but one"
                ));
            }
            places.push(found[0]);
        }
        Some(Self {
            offset: 0,
            line,
            passed_over: 0,
            follows_header: false,
            ends_with_line_feed: text.ends_with(b"\n"),
            separator: if names.len() == 1 {
                NO_SEPARATOR
            } else {
                separator
            },
            places,
            names,
            flaw,
        })
    }
}
