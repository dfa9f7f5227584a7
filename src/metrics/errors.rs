//! What came back for the operations that failed or whose outcome is unknown.

use serde::{Deserialize, Serialize};

/// Messages without a code may all differ, so their number needs a bound.
const MOST_KINDS: usize = 100;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ErrorCount {
    pub operation: String,
    /// Of its script.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// An HTTP status or a server's error code; empty if no answer came.
    pub code: String,
    /// The first of its kind.
    pub message: String,
    pub count: u64,
}

/// The commonest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, derive_more::Deref)]
pub struct Errors(Vec<ErrorCount>);

impl Errors {
    pub fn add(&mut self, new: &ErrorCount) {
        let is_alike = |known: &ErrorCount| {
            (&known.operation, known.line, &known.code) == (&new.operation, new.line, &new.code)
                && (!new.code.is_empty() || known.message == new.message)
        };
        match self.0.iter().position(is_alike) {
            Some(place) => self.0[place].count += new.count,
            None if self.0.len() < MOST_KINDS => self.0.push(new.clone()),
            None => {}
        }
        self.0.sort_by_key(|error| std::cmp::Reverse(error.count));
    }
}
