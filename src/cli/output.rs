//! Printing. A closed pipe is no error: the reader has seen all that it wants.

use std::fmt::Display;
use std::io::{Write, stderr, stdout};

use crate::model::redact;

/// The answer, on standard output.
pub fn say(text: impl Display) {
    _ = writeln!(stdout(), "{text}");
}

/// Anything else, on standard error.
pub fn note(text: impl AsRef<str>) {
    _ = writeln!(stderr(), "{}", redact(text.as_ref()));
}

pub fn say_json(value: &impl serde::Serialize) {
    say(serde_json::to_string_pretty(value).expect("every key is a string"));
}
