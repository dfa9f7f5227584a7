//! Cuts a schema's file into statements as psql and mysql do, holding only one at a time.

use std::io::{self, BufRead, Read};

use crate::script::{Mistake, Syntax};

/// Beyond this a statement more likely has a quote that never closes.
const LONGEST_STATEMENT: usize = 256 << 20;
const ROWS_AT_ONCE: usize = 256 << 10;

#[derive(Debug, PartialEq)]
pub enum Piece {
    Statement(Statement),
    /// A command for the client, from its backslash on.
    Command(String),
}

#[derive(Debug, Default, PartialEq)]
pub struct Statement {
    /// Without its comments and its delimiter.
    pub text: String,
    /// Whether a colon stands outside its strings.
    pub has_colon: bool,
    /// The `\gset` or `\aset` that ends it.
    pub capture: Option<String>,
}

pub struct Splitter<R> {
    reader: R,
    syntax: Syntax,
    /// The current line with its end, its number, and how much of it has been read.
    line: Vec<u8>,
    number: u32,
    place: usize,
    line_end: u8,
    /// The first line decides, as elsewhere a carriage return may be data.
    is_crlf: bool,
    delimiter: Vec<u8>,
    /// What `SET NAMES` has chosen, if that is not UTF-8.
    charset: Option<String>,
    pending: Pending,
}

/// The statement so far.
#[derive(Default)]
struct Pending {
    bytes: Vec<u8>,
    first_line: u32,
    has_colon: bool,
    words: u32,
    /// In PostgreSQL a semicolon ends nothing in parentheses, or in a routine's `BEGIN ATOMIC`.
    parentheses: u32,
    blocks: u32,
    is_routine: bool,
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

impl<R: BufRead> Splitter<R> {
    pub fn new(mut reader: R, syntax: Syntax) -> Result<Self, Mistake> {
        let start = reader.fill_buf().map_err(|it| unreadable(1, &it))?;
        let cure = match start {
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Some("it is UTF-16; save it as UTF-8"),
            [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [b'P', b'K', 3, 4, ..] => {
                Some("it is compressed; unpack it")
            }
            [b'P', b'G', b'D', b'M', b'P', ..] => Some(
                "it is in pg_dump's custom format; make plain text of it with `pg_restore --file`",
            ),
            _ => None,
        };
        if let Some(cure) = cure {
            return Err(Mistake::at(1, cure));
        }
        let has_only_returns = start.contains(&b'\r') && !start.contains(&b'\n');
        Ok(Self {
            reader,
            syntax,
            line: Vec::new(),
            number: 0,
            place: 0,
            line_end: if has_only_returns { b'\r' } else { b'\n' },
            is_crlf: false,
            delimiter: b";".into(),
            charset: None,
            pending: Pending::default(),
        })
    }

    /// False at the end of the file.
    fn read_line(&mut self) -> io::Result<bool> {
        self.line.clear();
        self.place = 0;
        let room = LONGEST_STATEMENT.saturating_sub(self.pending.bytes.len());
        let mut bounded = self.reader.by_ref().take(room as u64);
        if bounded.read_until(self.line_end, &mut self.line)? == room {
            return Err(io::Error::other(
                "the limit for a statement is 256 MiB; look for a quote that never closes",
            ));
        }
        self.number = self.number.saturating_add(1);
        if self.number == 1 {
            self.is_crlf = self.line.ends_with(b"\r\n");
            self.place = if self.line.starts_with(b"\xef\xbb\xbf") {
                3
            } else {
                0
            };
        }
        if self.is_crlf && self.line.ends_with(b"\r\n") {
            self.line.remove(self.line.len() - 2);
        } else if let Some(last) = self.line.last_mut().filter(|it| **it == self.line_end) {
            *last = b'\n';
        }
        Ok(!self.line.is_empty())
    }

    /// Whether there is more to read.
    fn refill(&mut self) -> Result<bool, Mistake> {
        while self.place >= self.line.len() {
            let line = match self.pending.bytes.is_empty() {
                true => self.number.saturating_add(1),
                false => self.pending.first_line,
            };
            if !self.read_line().map_err(|it| unreadable(line, &it))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn rest(&self) -> &[u8] {
        &self.line[self.place..]
    }

    fn keep(&mut self, length: usize) {
        if self.pending.bytes.is_empty() {
            self.pending.first_line = self.number;
        }
        let end = self.line.len().min(self.place + length);
        self.pending.bytes.extend(&self.line[self.place..end]);
        self.place = end;
    }

    fn keep_blank(&mut self, blank: u8) {
        if !self.pending.bytes.is_empty() {
            self.pending.bytes.push(blank);
        }
    }

    fn take_line(&mut self) -> String {
        let text = String::from_utf8_lossy(self.rest()).trim().to_owned();
        self.place = self.line.len();
        text
    }

    /// The next piece and the line on which it starts.
    pub fn next(&mut self) -> Result<Option<(Piece, u32)>, Mistake> {
        let is_mysql = self.syntax == Syntax::MySql;
        while self.refill()? {
            let pending = &self.pending;
            let is_fresh = pending.bytes.is_empty();
            let rest = self.rest();
            if rest.starts_with(&self.delimiter) && pending.parentheses + pending.blocks == 0 {
                self.place += self.delimiter.len();
                if is_fresh {
                    continue;
                }
                return self.finish(None);
            }
            match *rest {
                [blank, ..] if blank.is_ascii_whitespace() => {
                    self.place += 1;
                    self.keep_blank(blank);
                }
                [b'-', b'-', ref more @ ..]
                    if !is_mysql
                        || is_fresh
                        || more.first().is_none_or(u8::is_ascii_whitespace) =>
                {
                    self.skip_line_comment()
                }
                [b'#', ..] if is_mysql => self.skip_line_comment(),
                // MySQL reads these, except for MariaDB's line that turns on the client's sandbox.
                [b'/', b'*', b'!' | b'+', ref more @ ..]
                | [b'/', b'*', b'M', b'!', ref more @ ..]
                    if is_mysql && !more.starts_with(b"999999") =>
                {
                    self.keep(3)
                }
                [b'/', b'*', ..] => self.skip_comment()?,
                // The end of one of those, whose slash starts no comment and no delimiter.
                [b'*', b'/', next, ..] if is_mysql && next != b'*' => self.keep(2),
                [b'\'', ..] => self.keep_quoted(is_mysql)?,
                [b'"', ..] => self.keep_quoted(is_mysql)?,
                [b'`', ..] if is_mysql => self.keep_quoted(false)?,
                [b'e' | b'E', b'\'', ..] if !is_mysql => {
                    self.keep(1);
                    self.keep_quoted(true)?;
                }
                [b'$', ..] if !is_mysql => self.keep_dollar_quoted()?,
                [b'\\', b'N', ..] if is_mysql => self.keep(2),
                [b'\\', b';', ..]
                | [b'\\', b'g' | b'G']
                | [b'\\', b'g' | b'G', b'\n' | b' ', ..] => {
                    self.place += 2;
                    if !is_fresh {
                        return self.finish(None);
                    }
                }
                [b'\\', ..] if is_fresh => return self.command(),
                [b'\\', b'g' | b'a' | b'G' | b'A', ref more @ ..]
                    if more
                        .get(..3)
                        .is_some_and(|it| it.eq_ignore_ascii_case(b"set")) =>
                {
                    let capture = self.take_line();
                    return self.finish(Some(capture));
                }
                [b'\\', ..] => return self.finish(None),
                [first, ..] if is_in_word(first) => {
                    if let Some(piece) = self.word()? {
                        return Ok(Some(piece));
                    }
                }
                [symbol, ..] => {
                    let pending = &mut self.pending;
                    match symbol {
                        b':' => pending.has_colon = true,
                        b'(' if !is_mysql => pending.parentheses += 1,
                        b')' => pending.parentheses = pending.parentheses.saturating_sub(1),
                        _ => {}
                    }
                    self.keep(1);
                }
                [] => unreachable!("it was refilled"),
            }
        }
        match self.pending.bytes.is_empty() {
            true => Ok(None),
            false => self.finish(None),
        }
    }

    fn command(&mut self) -> Result<Option<(Piece, u32)>, Mistake> {
        let line = self.number;
        let mut text = self.take_line();
        while text.len() > 1 && text.ends_with('\\') && self.refill()? {
            text.pop();
            text = format!("{text} {}", self.take_line());
        }
        Ok(Some((Piece::Command(text), line)))
    }

    /// Reads a word. One that starts a command of the mysql client takes the rest of its line.
    fn word(&mut self) -> Result<Option<(Piece, u32)>, Mistake> {
        let is_mysql = self.syntax == Syntax::MySql;
        let rest = &self.line[self.place..];
        // In MySQL a dollar may start the delimiter, as in `END$$`.
        let belongs = |byte: &&u8| is_in_word(**byte) || (**byte == b'$' && !is_mysql);
        let length = rest.iter().take_while(belongs).count();
        let is = |word: &str| rest[..length].eq_ignore_ascii_case(word.as_bytes());
        let pending = &mut self.pending;
        if is_mysql && pending.bytes.is_empty() {
            let is_whole_line = || {
                !rest
                    .windows(self.delimiter.len())
                    .any(|it| it == self.delimiter)
            };
            if is("DELIMITER") {
                self.place += length;
                let line = self.take_line();
                let given = line.split_whitespace().next().ok_or_else(|| {
                    Mistake::at(
                        self.number,
                        "write what is to end a statement, like DELIMITER //",
                    )
                })?;
                self.delimiter = given.into();
                return Ok(None);
            } else if is("SOURCE") {
                return Ok(Some((
                    Piece::Command(format!("\\{}", self.take_line())),
                    self.number,
                )));
            } else if is("USE") && rest[length..].trim_ascii() != b"" && is_whole_line() {
                let text = self.take_line();
                let statement = Statement {
                    text,
                    ..Statement::default()
                };
                return Ok(Some((Piece::Statement(statement), self.number)));
            }
        } else if !is_mysql {
            pending.words = pending.words.saturating_add(1);
            let creates = || {
                pending
                    .bytes
                    .get(..6)
                    .is_some_and(|it| it.eq_ignore_ascii_case(b"CREATE"))
            };
            let is_name =
                pending.bytes.ends_with(b".") || (is("BEGIN") && rest.get(length) == Some(&b'('));
            if pending.words <= 4 && (is("FUNCTION") || is("PROCEDURE")) && creates() {
                pending.is_routine = true;
            } else if pending.is_routine && pending.parentheses == 0 && !is_name {
                if is("BEGIN") || (is("CASE") && pending.blocks > 0) {
                    pending.blocks += 1;
                } else if is("END") {
                    pending.blocks = pending.blocks.saturating_sub(1);
                }
            }
        }
        self.keep(length);
        Ok(None)
    }

    fn skip_line_comment(&mut self) {
        self.place = self.line.len();
        self.keep_blank(b'\n');
    }

    fn skip_comment(&mut self) -> Result<(), Mistake> {
        let (line, mut depth) = (self.number, 1);
        self.place += 2;
        while depth > 0 {
            if !self.refill()? {
                return Err(unclosed(line, "comment"));
            }
            let (step, change) = match self.rest() {
                [b'*', b'/', ..] => (2, -1),
                [b'/', b'*', ..] if self.syntax == Syntax::Postgres => (2, 1),
                _ => (1, 0),
            };
            self.place += step;
            depth += change;
        }
        self.keep_blank(b' ');
        Ok(())
    }

    fn keep_quoted(&mut self, has_escapes: bool) -> Result<(), Mistake> {
        let (line, start, quote) = (self.number, self.pending.bytes.len(), self.rest()[0]);
        self.keep(1);
        loop {
            if !self.refill()? {
                return Err(unclosed(line, "quote"));
            }
            let rest = self.rest();
            let is_special = |byte: &u8| *byte == quote || (has_escapes && *byte == b'\\');
            match rest.iter().position(is_special) {
                None => self.keep(rest.len()),
                Some(at) if rest[at] != quote || rest.get(at + 1) == Some(&quote) => {
                    self.keep(at + 2)
                }
                Some(at) => break self.keep(at + 1),
            }
        }
        let bytes = &mut self.pending.bytes;
        // mysqldump writes binary data as it is, and the driver sends only UTF-8.
        if self.syntax == Syntax::MySql
            && quote == b'\''
            && str::from_utf8(&bytes[start..]).is_err()
        {
            let literal = bytes.split_off(start);
            if let Some(charset) = &self.charset
                && !bytes.trim_ascii_end().ends_with(b"_binary")
            {
                bytes.extend(format!(" _{charset}").bytes());
            }
            push_in_hex(&literal[1..literal.len() - 1], bytes);
        }
        Ok(())
    }

    fn keep_dollar_quoted(&mut self) -> Result<(), Mistake> {
        let (line, rest) = (self.number, self.rest());
        let length = 1 + rest[1..].iter().take_while(|it| is_in_word(**it)).count();
        if rest.get(length) != Some(&b'$') || rest[1].is_ascii_digit() {
            self.keep(1);
            return Ok(());
        }
        let quote = rest[..=length].to_vec();
        self.keep(quote.len());
        while self.refill()? {
            let rest = self.rest();
            let end = rest.windows(quote.len()).position(|it| it == quote);
            self.keep(end.map_or(rest.len(), |end| end + quote.len()));
            if end.is_some() {
                return Ok(());
            }
        }
        Err(unclosed(line, "dollar quote"))
    }

    fn finish(&mut self, capture: Option<String>) -> Result<Option<(Piece, u32)>, Mistake> {
        let pending = std::mem::take(&mut self.pending);
        let line = pending.first_line;
        let mut text = String::from_utf8(pending.bytes)
            .map_err(|_| Mistake::at(line, "this is not UTF-8 text; save or dump it as UTF-8"))?;
        text.truncate(text.trim_ascii_end().len());
        let setting = text.strip_prefix("/*!40101 ").unwrap_or(&text);
        if let Some(chosen) = setting.strip_prefix("SET NAMES ") {
            let name = chosen
                .split(' ')
                .next()
                .map(|it| it.trim_matches('\'').to_owned());
            self.charset = name.filter(|it| !it.starts_with("utf8"));
        }
        let statement = Statement {
            text,
            has_colon: pending.has_colon,
            capture,
        };
        Ok(Some((Piece::Statement(statement), line)))
    }

    /// Some of the rows that follow a `COPY … FROM STDIN`, and whether they are the last.
    pub fn rows(&mut self) -> io::Result<(Vec<u8>, bool)> {
        let mut rows = Vec::new();
        while rows.len() < ROWS_AT_ONCE {
            if !self.read_line()? || matches!(&self.line[..], b"\\." | b"\\.\n" | b"\\.\r\n") {
                self.line.clear();
                return Ok((rows, true));
            }
            rows.extend(&self.line);
        }
        Ok((rows, false))
    }
}

/// Appends `X'…'` for what stands between the quotes of a MySQL string.
fn push_in_hex(escaped: &[u8], to: &mut Vec<u8>) {
    let digits = |byte: u8| [byte >> 4, byte & 15].map(|it| b"0123456789abcdef"[usize::from(it)]);
    to.extend(b" X'");
    let mut bytes = escaped.iter().copied();
    while let Some(byte) = bytes.next() {
        let byte = match byte {
            b'\'' => bytes.next().unwrap_or(byte),
            b'\\' => match bytes.next().unwrap_or(byte) {
                b'0' => 0,
                b'b' => 8,
                b'n' => b'\n',
                b'r' => b'\r',
                b't' => b'\t',
                b'Z' => 26,
                // These two keep their backslash, for patterns.
                wild @ (b'%' | b'_') => {
                    to.extend(digits(b'\\'));
                    wild
                }
                other => other,
            },
            _ => byte,
        };
        to.extend(digits(byte));
    }
    to.push(b'\'');
}

fn unreadable(line: u32, error: &io::Error) -> Mistake {
    Mistake::at(line, format!("cannot read on: {error}"))
}

fn unclosed(line: u32, what: &str) -> Mistake {
    Mistake::at(line, format!("the {what} that starts here never ends"))
}
