//! Tables as spreadsheets and database clients save them: any usual separator, a title above the
//! header, empty rows, and headers in any letter case.

mod load_table;
mod numbers;
mod times;

use std::cmp::Reverse;
use std::fs::File;
use std::io::{Chain, Cursor, Read};
use std::path::Path;

use csv::{ByteRecord, Reader, ReaderBuilder};

pub use load_table::read_load_table;
use numbers::Notation;
pub use times::Times;

use crate::model::Error;

/// The header is looked for in this much of the file.
const HEAD_BYTES: u64 = 256 << 10;
const HEAD_LINES: usize = 100;
const SEPARATORS: [u8; 4] = *b",;\t|";
/// The separator of a file with one column, so that a comma in a value stays in it.
const NO_SEPARATOR: u8 = 0x1f;

pub struct TableReader {
    name: String,
    reader: Reader<Chain<Cursor<Vec<u8>>, File>>,
    header: Header,
    row: ByteRecord,
}

struct Header {
    line: u64,
    ends_with_line_feed: bool,
    separator: u8,
    /// Where each wanted column is.
    places: Vec<usize>,
    names: Vec<String>,
    /// Why it cannot be used.
    flaw: Option<String>,
}

fn reader<R: Read>(source: R, separator: u8) -> Reader<R> {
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
fn places_of(name: &str, names: &[String]) -> Vec<usize> {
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

impl Header {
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
    fn parse(text: &[u8], line: u64, wanted: &[&[&str]]) -> Option<Self> {
        let headers = SEPARATORS
            .into_iter()
            .filter_map(|separator| Self::split_by(separator, text, line, wanted));
        headers.max_by_key(|header| header.names.len())
    }

    fn split_by(separator: u8, text: &[u8], line: u64, wanted: &[&[&str]]) -> Option<Self> {
        let cells = reader(text, separator).into_byte_records().next()?.ok()?;
        let names: Vec<_> = cells
            .iter()
            .map(|cell| String::from_utf8_lossy(cell).trim().to_owned())
            .collect();
        let mut places = Vec::new();
        let mut flaw = None;
        for aliases in wanted {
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
            line,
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

impl TableReader {
    /// Each of `wanted` lists the names that one column may have.
    pub fn open(path: &Path, wanted: &[&[&str]]) -> Result<Self, Error> {
        let name = path.display().to_string();
        let unreadable = |error| Error::Input(format!("cannot read {name}: {error}"));
        let mut file = File::open(path).map_err(unreadable)?;
        let mut head = Vec::new();
        file.by_ref()
            .take(HEAD_BYTES)
            .read_to_end(&mut head)
            .map_err(unreadable)?;

        let mut offset = 0;
        let mut line = 1;
        let mut previous: &[u8] = b"";
        let headers = head
            .split_inclusive(|byte| b"\r\n".contains(byte))
            .take(2 * HEAD_LINES)
            .filter_map(|text| {
                let header =
                    Header::parse(text, line, wanted).map(|header| header.unless_data(previous));
                (offset, line) = (offset + text.len(), line + u64::from(text.ends_with(b"\n")));
                if !text.trim_ascii().is_empty() {
                    previous = text;
                }
                Some((header?, offset))
            });
        // A title may name a column too, but fills fewer cells.
        let fullest = headers.min_by_key(|(header, _)| {
            Reverse(header.names.iter().filter(|name| !name.is_empty()).count())
        });
        if let Some((header, offset)) = fullest {
            if let Some(flaw) = &header.flaw {
                return Err(Error::Input(format!("{name}, {flaw}")));
            }
            // The header's own line end is read again, so that the reader counts lines from there.
            let rest =
                Cursor::new(head[offset - usize::from(header.ends_with_line_feed)..].to_vec())
                    .chain(file);
            return Ok(Self {
                reader: reader(rest, header.separator),
                name,
                header,
                row: ByteRecord::new(),
            });
        }
        let names = wanted
            .iter()
            .map(|names| format!("`{}`", names[0]))
            .collect::<Vec<_>>()
            .join(" and ");
        let first: String = String::from_utf8_lossy(&head)
            .trim_start()
            .lines()
            .next()
            .unwrap_or_default()
            .chars()
            .filter(|character| !character.is_control())
            .take(100)
            .collect();
        Err(Error::Input(format!(
            "{name} has no header line with {names} (it begins \"{first}\"); name the columns so, \
             and save it as CSV in UTF-8"
        )))
    }

    /// Moves to the next row that holds data; false at the end.
    pub fn advance(&mut self) -> Result<bool, Error> {
        while self
            .reader
            .read_byte_record(&mut self.row)
            .map_err(|error| Error::Input(format!("cannot read {}: {error}", self.name)))?
        {
            if self.is_decoration() {
                continue;
            }
            if self
                .row
                .iter()
                .skip(self.header.names.len())
                .any(|cell| !cell.trim_ascii().is_empty())
            {
                return Err(self.complain(
                    "it has more columns than the header; put a value that holds the separator in \
                     quotes",
                ));
            }
            if let Some(rows) = self.swallowed_rows() {
                let cause = "a quote is left open, and takes in the rows below; close it, or \
                             write it as \"\" inside quotes";
                return Err(self.complain_of(self.line().saturating_sub(rows), cause));
            }
            return Ok(true);
        }
        Ok(false)
    }

    /// The further lines of the current row, if they look like rows themselves.
    fn swallowed_rows(&self) -> Option<u64> {
        let Header {
            separator, names, ..
        } = &self.header;
        let cell = self
            .row
            .as_slice()
            .contains(&b'\n')
            .then(|| self.row.iter().find(|cell| cell.contains(&b'\n')))??;
        let lines: Vec<_> = cell.split(|byte| *byte == b'\n').collect();
        let is_row = |line: &&[u8]| {
            line.split(|byte| byte == separator).count() == names.len()
                && !line.trim_ascii().ends_with(&[*separator])
        };
        // The first began after the quote, and the last may end at another.
        let whole = &lines[1..lines.len() - 1];
        let further = lines.len() - 1 - usize::from(cell.ends_with(b"\n"));
        (whole.len() > 1 && whole.iter().all(is_row)).then_some(further as u64)
    }

    /// Wanted column number `column`, as the file calls it.
    pub fn heading(&self, column: usize) -> &str {
        &self.header.names[self.header.places[column]]
    }

    /// An empty row, or a database client's rule or closing "(3 rows)".
    fn is_decoration(&self) -> bool {
        let text = self.row.as_slice().trim_ascii();
        let is_rule = text.len() >= 3 && text.iter().all(|byte| b"-+".contains(byte));
        let is_footer = || {
            self.row.len() == 1
                && text.starts_with(b"(")
                && (text.ends_with(b" rows)") || text.ends_with(b" row)"))
        };
        text.is_empty() || is_rule || is_footer()
    }

    /// The current row's value in wanted column number `column`.
    pub fn cell(&self, column: usize) -> &[u8] {
        self.row
            .get(self.header.places[column])
            .unwrap_or_default()
            .trim_ascii()
    }

    /// Where the current row is, for a complaint that has to wait.
    pub fn line(&self) -> u64 {
        // The reader is past the row, and past its line feed unless a carriage return came first.
        let after = self.reader.position().line() + self.header.line - 1;
        after - u64::from(self.header.ends_with_line_feed && !self.reader.is_done())
    }

    pub fn complain(&self, message: &str) -> Error {
        self.complain_of(self.line(), message)
    }

    pub fn complain_of(&self, line: u64, message: &str) -> Error {
        Error::Input(format!("{}, line {line}: {message}", self.name))
    }

    /// Semicolons are what a spreadsheet uses where the comma is the decimal mark.
    pub fn hints_at_decimal_comma(&self) -> bool {
        self.header.separator == b';'
    }
}
