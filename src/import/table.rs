//! Tables as spreadsheets and database clients save them: any usual separator, a title above the
//! header, empty rows, and headers in any letter case.

use std::fs::File;
use std::io::{Chain, Cursor, Read};
use std::path::Path;

use csv::{ByteRecord, Reader};

use super::header::{Header, places_of, reader};
use super::{Column, RowReader, Selector};
use crate::model::Error;

/// The header is looked for in this much of the file.
const HEAD_BYTES: u64 = 256 << 10;

pub struct TableReader {
    name: String,
    reader: Reader<Chain<Cursor<Vec<u8>>, File>>,
    header: Header,
    row: ByteRecord,
}

impl TableReader {
    pub fn open_columns(path: &Path, columns: &[Column]) -> Result<Self, Error> {
        Self::open(path, &Vec::from_iter(columns.iter().map(Column::selector)))
    }

    /// If every column is wanted by its place, the file needs no header.
    pub(super) fn open(path: &Path, wanted: &[Selector<'_>]) -> Result<Self, Error> {
        let name = path.display().to_string();
        let unreadable = |error| Error::Input(format!("cannot read {name}: {error}"));
        let mut file = File::open(path).map_err(unreadable)?;
        let mut head = Vec::new();
        file.by_ref()
            .take(HEAD_BYTES)
            .read_to_end(&mut head)
            .map_err(unreadable)?;
        let place = |selector: &Selector<'_>| match selector {
            Selector::Place(place) => Some(*place),
            Selector::Names(_) => None,
        };
        let header = match wanted.iter().map(place).collect() {
            Some(places) => Header::absent(&head, places),
            None => Header::find(&head, wanted),
        };
        let header = header.ok_or_else(|| lacks_columns(&name, &head, wanted))?;
        if let Some(flaw) = &header.flaw {
            return Err(Error::Input(format!("{name}, {flaw}")));
        }
        let rest = Cursor::new(head.split_off(header.offset)).chain(file);
        Ok(Self {
            reader: reader(rest, header.separator),
            name,
            header,
            row: ByteRecord::new(),
        })
    }

    /// Whether a line above the rows had a word for each column.
    pub(super) fn has_passed_a_header(&self) -> bool {
        self.header.follows_header
    }

    pub(super) fn width(&self) -> usize {
        self.header.names.len()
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

    /// Where the current row is, for a complaint that has to wait.
    pub fn line(&self) -> u64 {
        // The reader is past the row, and past its line feed unless a carriage return came first.
        let after = self.reader.position().line() + self.header.line - 1;
        after - u64::from(self.header.ends_with_line_feed && !self.reader.is_done())
    }

    pub fn complain_of(&self, line: u64, message: &str) -> Error {
        Error::Input(format!("{}, line {line}: {message}", self.name))
    }
}

fn lacks_columns(file: &str, head: &[u8], wanted: &[Selector<'_>]) -> Error {
    let text = String::from_utf8_lossy(head);
    let first = text.trim_start().lines().next().unwrap_or_default();
    let first: String = first
        .chars()
        .filter(|character| !character.is_control())
        .take(100)
        .collect();
    let mut names = Vec::new();
    let mut width = 0;
    for selector in wanted {
        match selector {
            Selector::Names(aliases) => names.push(format!("`{}`", aliases[0])),
            Selector::Place(place) => width = width.max(place + 1),
        }
    }
    Error::Input(if names.is_empty() {
        format!(
            "the rows of {file} have no column {width} (it begins \"{first}\"); count from 1, and save it as CSV in UTF-8"
        )
    } else {
        format!(
            "{file} has no header line with {} (it begins \"{first}\"); name the columns so, and save it as CSV in UTF-8",
            names.join(" and ")
        )
    })
}

impl RowReader for TableReader {
    fn advance(&mut self) -> Result<bool, Error> {
        let unreadable = |name: &str, error| Error::Input(format!("cannot read {name}: {error}"));
        while self
            .reader
            .read_byte_record(&mut self.row)
            .map_err(|error| unreadable(&self.name, error))?
        {
            if self.is_decoration() {
                continue;
            }
            if self
                .row
                .iter()
                .skip(self.width())
                .any(|cell| !cell.trim_ascii().is_empty())
            {
                return Err(self.complain("it has more columns than the first row; put a value that holds the separator in quotes"));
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

    fn add_column(&mut self, name: &str) -> Option<usize> {
        let [place] = places_of(name, &self.header.names).try_into().ok()?;
        self.header.places.push(place);
        Some(self.header.places.len() - 1)
    }

    fn cell(&self, column: usize) -> &[u8] {
        self.row
            .get(self.header.places[column])
            .unwrap_or_default()
            .trim_ascii()
    }

    fn heading(&self, column: usize) -> &str {
        &self.header.names[self.header.places[column]]
    }

    fn complain(&self, message: &str) -> Error {
        self.complain_of(self.line(), message)
    }

    fn passed_over(&self) -> u64 {
        self.header.passed_over
    }

    /// Semicolons are what a spreadsheet uses where the comma is the decimal mark.
    fn hints_at_decimal_comma(&self) -> bool {
        self.header.separator == b';'
    }
}
