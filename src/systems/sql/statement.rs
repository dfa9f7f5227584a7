//! Statements are written with named parameters, such as `:key1`, and bound by number.

use std::cell::RefCell;
use std::hash::Hash;
use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use regex::Regex;
use rustc_hash::FxHashMap;
use sqlx::{AssertSqlSafe, SqlSafeStr, SqlStr};

use super::Dialect;
use crate::model::{Joined, MILLISECOND, Nanos, regex};
use crate::script::{Syntax, without_values};
use crate::workload::{Span, Statements};

/// A wait is bounded by a literal, so the time left is rounded up to a tenth of the deadline. Below
/// that it goes in halves, or a late arrival would get far more than it has left.
const BOUND_STEPS: u64 = 10;

// Quotes, comments and casts are matched only so that a colon within them is passed over.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"(?s)'(?:[^'\\]|\\.)*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?\*/|::|;|:([A-Za-z_]+)(\d*)\b"#,
    )
    .expect("the pattern is fixed")
});

/// The parameters of a statement as they are written, each with its colon.
pub fn parameter_names(template: &str) -> impl Iterator<Item = &str> {
    TOKEN
        .find_iter(template)
        .map(|token| token.as_str())
        .filter(|token| token.starts_with(':') && *token != "::")
}

/// Whether a further statement follows the first.
pub fn is_several(template: &str) -> bool {
    TOKEN.find_iter(template).any(|token| token.as_str() == ";")
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Parameter {
    Key,
    Value,
    Version,
    VersionRead,
    Change,
    Fence,
    Amount,
    Id,
}

pub struct Statement {
    pub sql: SqlStr,
    /// For people to read. It is the same in every trial, and whatever the time left.
    pub shown: String,
    /// Each with the place of its key, from 0. None for text that is not prepared.
    pub parameters: Option<Vec<(Parameter, usize)>>,
    /// Where the placeholder of each parameter stands in `sql`.
    pub(super) placeholders: Vec<Range<usize>>,
    /// Whether a duplicate key means that a lock is taken.
    pub duplicate_is_busy: bool,
}

fn shown(template: &str) -> String {
    let table_pattern = regex!(r"lockbench(?:_[a-z0-9]+_\d+|:[a-z0-9]+:\d+)");
    let bound_pattern = regex!(
        r"/\*\+ MAX_EXECUTION_TIME\(\d+\) \*/ |^SET STATEMENT \S+ = \S+ FOR |; SET LOCAL \w+ = \d+"
    );
    let general = table_pattern.replace_all(template, Statements::TABLE);
    // A named lock's statement is all lockbench's own, and has the time left among its values.
    if general.contains("{table}:") || general.contains("set_config('lock_timeout'") {
        return without_values(&general, Syntax::MySql);
    }
    bound_pattern.replace_all(&general, "").into()
}

impl Statement {
    /// A statement that cannot be prepared, such as `BEGIN`.
    pub fn text(sql: &str) -> Self {
        Self {
            shown: shown(sql),
            ..Self::unmeasured(sql)
        }
    }

    /// The same for one that is sent once, and has no figures of its own.
    pub fn unmeasured(sql: &str) -> Self {
        Self {
            sql: AssertSqlSafe(Arc::<str>::from(sql)).into_sql_str(),
            shown: String::new(),
            parameters: None,
            placeholders: Vec::new(),
            duplicate_is_busy: false,
        }
    }

    pub fn prepared(template: &str, dialect: &dyn Dialect) -> Self {
        let mut parameters = Vec::new();
        let mut placeholders = Vec::new();
        let mut sql = String::new();
        let mut copied = 0;
        for token in TOKEN.captures_iter(template) {
            let parameter = match token
                .get(1)
                .map(|name| name.as_str().to_lowercase())
                .as_deref()
            {
                Some("key") => Parameter::Key,
                Some("value") => Parameter::Value,
                Some("version") => Parameter::Version,
                Some("version_read") => Parameter::VersionRead,
                Some("change") => Parameter::Change,
                Some("fence") => Parameter::Fence,
                Some("amount") => Parameter::Amount,
                Some("id") => Parameter::Id,
                _ => continue,
            };
            parameters.push((
                parameter,
                token[2].parse::<usize>().unwrap_or(1).saturating_sub(1),
            ));
            let whole = token.get_match().range();
            sql += &template[std::mem::replace(&mut copied, whole.end)..whole.start];
            let start = sql.len();
            sql += &dialect.placeholder(parameters.len());
            placeholders.push(start..sql.len());
        }
        Self {
            shown: shown(template),
            parameters: Some(parameters),
            placeholders,
            ..Self::unmeasured(&(sql + &template[copied..]))
        }
    }

    /// Its text, with each of the `arguments` in place of its parameter. They are all whole numbers.
    pub fn with_literals(&self, dialect: &dyn Dialect, arguments: &[i64]) -> String {
        let sql = self.sql.as_str();
        let mut text = String::new();
        let mut copied = 0;
        for (placeholder, argument) in self.placeholders.iter().zip(arguments) {
            text += &sql[std::mem::replace(&mut copied, placeholder.end)..placeholder.start];
            text += &dialect.literal(*argument);
        }
        text + &sql[copied..]
    }
}

/// The number of keys that the statement for `keys` is written for. Past eight it goes in powers
/// of two, with the last key repeated, so that a connection prepares few statements.
pub fn width(keys: usize) -> usize {
    if keys <= 8 {
        keys
    } else {
        keys.next_power_of_two()
    }
}

/// Every width from that of `fewest` keys to that of `most`.
pub fn widths(fewest: u32, most: u32) -> impl Iterator<Item = usize> {
    (width(fewest as usize)..=width(most as usize)).filter(|keys| width(*keys) == *keys)
}

/// `each(1)` to `each(width)`, joined.
pub fn list(width: usize, separator: &str, each: impl Fn(usize) -> String) -> String {
    (1..=width).map(each).joined(separator)
}

/// The time that a statement may wait, in milliseconds, with `left` until the deadline.
pub fn bound(left: Nanos, deadline: Span) -> u64 {
    let steps = (left * BOUND_STEPS)
        .div_ceil(deadline.0)
        .clamp(1, BOUND_STEPS);
    let rounded = deadline.0 * steps / BOUND_STEPS;
    let halvings = (rounded / left.max(MILLISECOND / 2)).max(1).ilog2();
    Span(rounded >> halvings).whole_millis()
}

/// The most statements that one connection keeps prepared, if it starts with `usual` and `bounded`
/// of those come in a version for each [`bound`].
pub fn most_prepared(usual: usize, bounded: usize, deadline: Span) -> u64 {
    // The driver closes the oldest of 100 only after it has prepared the next.
    const CACHE_PEAK: u64 = 101;
    let halvings = u64::from((2 * deadline.whole_millis() / BOUND_STEPS).max(1).ilog2());
    (usual as u64 + bounded as u64 * (BOUND_STEPS - 1 + halvings)).min(CACHE_PEAK)
}

/// Statements that a worker has built, by their shape.
pub struct Built<Shape>(RefCell<FxHashMap<Shape, Rc<Statement>>>);

impl<Shape: Hash + Eq> Built<Shape> {
    pub fn new() -> Self {
        Self(RefCell::default())
    }

    pub fn get(&self, shape: Shape, build: impl FnOnce() -> Statement) -> Rc<Statement> {
        self.0
            .borrow_mut()
            .entry(shape)
            .or_insert_with(|| Rc::new(build()))
            .clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::systems::mysql::MYSQL;

    #[test]
    fn binds_names_but_not_within_quotes_comments_or_casts() {
        let statement = Statement::prepared(
            "SELECT :key2, ':key', 'it\\'s :id', x::id /* :id */, :ID, :other -- :key",
            &MYSQL,
        );
        assert_eq!(
            statement.sql.as_str(),
            "SELECT ?, ':key', 'it\\'s :id', x::id /* :id */, ?, :other -- :key"
        );
        assert_eq!(
            statement.parameters.unwrap(),
            [(Parameter::Key, 1), (Parameter::Id, 0)]
        );
    }

    #[test]
    fn as_plain_text_only_its_own_placeholders_change() {
        let statement = Statement::prepared("SELECT 'why? :key; é', 5-:amount, :key", &MYSQL);
        assert_eq!(
            statement.with_literals(&MYSQL, &[-3, 7]),
            "SELECT 'why? :key; é', 5-(-3), 7"
        );
        assert!(!is_several(statement.sql.as_str()) && is_several("SELECT 1; COMMIT"));
    }

    #[test]
    fn bounds_round_up_and_never_to_zero() {
        assert_eq!(
            [0, 4, 11, 95, 100].map(|left| bound(left * MILLISECOND, Span::millis(100))),
            [1, 5, 20, 100, 100]
        );
        assert_eq!(bound(0, Span::millis(1)), 1);
    }

    #[test]
    fn no_connection_prepares_more_than_was_reckoned() {
        for deadline in [1, 7, 100, 1_000, 30_000].map(Span::millis) {
            let lefts = (0..=deadline.0).step_by(100_000);
            let bounds: std::collections::HashSet<_> =
                lefts.map(|left| bound(left, deadline)).collect();
            assert!(
                bounds.len() as u64 <= most_prepared(1, 1, deadline),
                "{deadline}"
            );
        }
    }

    #[test]
    fn a_thousand_keys_need_few_statements() {
        assert_eq!(
            widths(7, 1000).collect::<Vec<_>>(),
            [7, 8, 16, 32, 64, 128, 256, 512, 1024]
        );
    }
}
