//! Users' own figures and traffic, from tables and logs.

pub mod curl;
mod entries;
mod header;
mod load_table;
mod log;
mod numbers;
mod table;
mod times;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use load_table::read_load_table;
pub use log::LogReader;
pub use numbers::Notation;
pub use table::TableReader;
pub use times::Times;

use crate::model::Error;

/// A column by its header, or by its number from 1.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "write a column's header in quotes, or its number from 1"
)]
pub enum Column {
    Name(String),
    Number(std::num::NonZeroU16),
}

impl From<String> for Column {
    fn from(text: String) -> Self {
        text.trim().parse().map_or(Self::Name(text), Self::Number)
    }
}

impl Column {
    fn selector(&self) -> Selector<'_> {
        match self {
            Self::Name(name) => Selector::Names(vec![name]),
            Self::Number(number) => Selector::Place(usize::from(number.get()) - 1),
        }
    }
}

/// A wanted column: by any of several names, or by its place from 0.
enum Selector<'a> {
    Names(Vec<&'a str>),
    Place(usize),
}

/// The rows of a file. A `column` is a place among those that the reader was opened for.
pub trait RowReader {
    /// Moves to the next row that holds data; false at the end.
    fn advance(&mut self) -> Result<bool, Error>;

    /// Asks for one more column; none unless exactly one has that name.
    fn add_column(&mut self, name: &str) -> Option<usize>;

    fn cell(&self, column: usize) -> &[u8];

    /// Whether the column is a group of a pattern, and took no part in the match.
    fn is_left_out(&self, _column: usize) -> bool {
        false
    }

    /// The column, as the file calls it.
    fn heading(&self, column: usize) -> &str;

    /// An error that points at the current row.
    fn complain(&self, message: &str) -> Error;

    /// How many lines so far had text, but neither data nor the header.
    fn passed_over(&self) -> u64;

    fn hints_at_decimal_comma(&self) -> bool {
        false
    }
}
