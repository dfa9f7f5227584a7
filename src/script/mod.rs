//! pgbench's script language. It reads and evaluates, and leaves running the SQL to its caller.

mod effects;
mod expression;
mod functions;
mod lexer;
mod machine;
mod nesting;
mod parameter;
mod parse;
mod random;
mod shape;
mod sql;
#[cfg(test)]
mod tests;
mod value;
mod variables;

pub use effects::{Effects, StatementKind, Verb, with_isolation};
pub use expression::Expression;
pub use lexer::{Syntax, Token, TokenKind, string_value, tokens};
pub use machine::{Machine, Step};
pub use nesting::OpenIfs;
pub use parse::{Action, Script};
pub use random::{Bias, Dice, Draw, Narrowing, Steered, Steering};
pub use shape::{tag, without_values};
pub use sql::{Capture, Sql};
pub use value::{Exact, RowSink, Rows, Value};
pub use variables::{Names, Slot, Variables};

/// What is wrong with a script, at which of its lines.
#[derive(Debug, Clone, PartialEq)]
pub struct Mistake {
    pub line: u32,
    pub message: String,
}

impl Mistake {
    pub fn at(line: u32, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { line, message }
    }
}
