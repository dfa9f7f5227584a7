//! Splits a log into entries of one line or several.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use regex::bytes::{CaptureLocations, Regex};

/// Only this much of an entry is kept, so that a huge statement takes no memory.
const ENTRY_BYTES: usize = 64 << 10;

pub struct Entries {
    file: BufReader<File>,
    /// Matches the first line of an entry. Without it, every line is one.
    start: Option<(Regex, CaptureLocations)>,
    /// The last value that each group of `start` took, up to the current entry.
    latest: Vec<Option<Vec<u8>>>,
    /// The line that was read last, and its number.
    line: Vec<u8>,
    line_number: u64,
    text: Vec<u8>,
    first_line: u64,
    filled_lines: u64,
    lines_before_the_first: u64,
    /// Whether `line` begins the next entry.
    is_ahead: bool,
}

impl Entries {
    pub fn open(path: &Path, start: Option<Regex>) -> io::Result<Self> {
        let mut file = BufReader::new(File::open(path)?);
        let mark = "\u{feff}".as_bytes();
        if file.fill_buf()?.starts_with(mark) {
            file.consume(mark.len());
        }
        let mut entries = Self {
            file,
            latest: vec![None; start.as_ref().map_or(0, Regex::captures_len)],
            start: start.map(|start| {
                let found = start.capture_locations();
                (start, found)
            }),
            line: Vec::new(),
            line_number: 0,
            text: Vec::new(),
            first_line: 0,
            filled_lines: 0,
            lines_before_the_first: 0,
            is_ahead: false,
        };
        entries.read_up_to_a_start()?;
        entries.lines_before_the_first = entries.filled_lines;
        Ok(entries)
    }

    /// Moves to the next entry; false at the end.
    pub fn advance(&mut self) -> io::Result<bool> {
        if !self.is_ahead {
            return Ok(false);
        }
        if let Some((_, found)) = &self.start {
            for (group, latest) in self.latest.iter_mut().enumerate().skip(1) {
                if let Some((start, end)) = found.get(group).filter(|(start, end)| start < end) {
                    self.line[start..end].clone_into(latest.get_or_insert_default());
                }
            }
        }
        self.text.clear();
        (self.first_line, self.filled_lines) = (self.line_number, 0);
        self.keep_line();
        self.read_up_to_a_start()?;
        Ok(true)
    }

    /// The entry's lines, with a line feed between each two.
    pub fn text(&self) -> &[u8] {
        self.text.trim_ascii_end()
    }

    pub fn latest(&self, group: usize) -> Option<&[u8]> {
        self.latest[group].as_deref()
    }

    pub fn first_line(&self) -> u64 {
        self.first_line
    }

    /// How many of the entry's lines have text.
    pub fn filled_lines(&self) -> u64 {
        self.filled_lines
    }

    pub fn lines_before_the_first(&self) -> u64 {
        self.lines_before_the_first
    }

    /// Whether the file has text, but no line that begins an entry.
    pub fn never_started(&self) -> bool {
        self.first_line == 0 && !self.is_ahead && self.lines_before_the_first > 0
    }

    fn read_up_to_a_start(&mut self) -> io::Result<()> {
        self.is_ahead = false;
        while !self.is_ahead && self.read_line()? {
            self.is_ahead = self
                .start
                .as_mut()
                .is_none_or(|(start, found)| start.captures_read(found, &self.line).is_some());
            if !self.is_ahead {
                self.keep_line();
            }
        }
        Ok(())
    }

    fn keep_line(&mut self) {
        self.filled_lines += u64::from(!self.line.trim_ascii().is_empty());
        if self.text.len() < ENTRY_BYTES {
            self.text.extend(&self.line);
            self.text.push(b'\n');
            self.text.truncate(ENTRY_BYTES);
        }
    }

    /// False at the end of the file.
    fn read_line(&mut self) -> io::Result<bool> {
        self.line.clear();
        self.line_number += 1;
        let mut head = self.file.by_ref().take(ENTRY_BYTES as u64);
        let length = head.read_until(b'\n', &mut self.line)?;
        if self.line.pop_if(|last| *last == b'\n').is_none() {
            self.file.skip_until(b'\n')?;
        }
        self.line.pop_if(|last| *last == b'\r');
        Ok(length > 0)
    }
}
