//! Printing. A closed pipe is no error: the reader has seen all that it wants.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write, stderr, stdout};
use std::sync::OnceLock;

use crate::model::{Error, redact, reveal};

static WRITE_FAILURE: OnceLock<io::Error> = OnceLock::new();

/// The answer, on standard output.
pub fn say(text: impl Display) {
    remember_failure(writeln!(stdout(), "{text}"));
}

pub fn remember_failure(written: io::Result<()>) {
    if let Err(error) = written
        && error.kind() != ErrorKind::BrokenPipe
    {
        WRITE_FAILURE.get_or_init(|| error);
    }
}

/// Why the answer did not reach standard output whole, if it did not.
pub fn write_failure() -> Option<Error> {
    let error = WRITE_FAILURE.get()?;
    Some(Error::Input(format!(
        "cannot write to standard output: {error}; send it somewhere else"
    )))
}

/// Anything else, on standard error.
pub fn note(text: impl AsRef<str>) {
    _ = writeln!(stderr(), "{}", redact(&reveal(text.as_ref())));
}

pub fn say_json(value: &impl serde::Serialize) {
    say(serde_json::to_string_pretty(value).expect("every key is a string"));
}
