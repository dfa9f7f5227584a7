//! Statements without their values, each classed once.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::rewrite::Rules;
use crate::script::{Effects, Syntax, Verb, tokens, without_values};

/// A service may put its statements together anew each time, and memory must not grow with that.
const MOST_KEPT: usize = 2_000;
const MOST_LISTED: usize = 300;
const LONGEST_KEPT: usize = 8_000;
const OTHERS: &str = "(other statements)";

pub struct Shape {
    pub text: Arc<str>,
    pub verb: Verb,
    pub effects: Arc<Effects>,
    /// Whether the text holds several statements, which the server runs as one step.
    pub is_several: bool,
    is_listed: bool,
}

impl Shape {
    pub fn new(text: &str, verb: Verb, effects: Effects) -> Self {
        Self {
            text: text.into(),
            verb,
            effects: effects.into(),
            is_several: false,
            is_listed: true,
        }
    }

    pub fn of_sql(text: &str, syntax: Syntax) -> Self {
        let (mut verb, mut effects) = Effects::of(text, syntax);
        let is_several = tokens(text, syntax).any(|token| token.is(";"));
        if is_several && effects.tables().next().is_some() {
            verb = if effects.tables_written.is_empty() {
                Verb::Read
            } else {
                Verb::Write
            };
            effects.is_unnoticed = false;
        }
        Self {
            is_several,
            ..Self::new(text, verb, effects)
        }
    }

    /// The row that it has among the figures.
    pub fn row(&self) -> &str {
        if self.is_listed { &self.text } else { OTHERS }
    }
}

#[derive(Default)]
pub struct Shapes(FxHashMap<Arc<str>, Arc<Shape>>);

impl Shapes {
    pub fn get(&mut self, text: &str, make: impl FnOnce() -> Shape) -> Arc<Shape> {
        if let Some(known) = self.0.get(text) {
            return known.clone();
        }
        let is_short = text.len() <= LONGEST_KEPT;
        let shape = Arc::new(Shape {
            is_listed: is_short && self.0.len() < MOST_LISTED,
            ..make()
        });
        if is_short && self.0.len() < MOST_KEPT {
            self.0.insert(shape.text.clone(), shape.clone());
        }
        shape
    }

    pub fn of_sql(&mut self, sql: &str, syntax: Syntax, rules: &Rules) -> Arc<Shape> {
        let plain = without_values(sql, syntax);
        let mut text = plain.trim_end_matches([';', ' ']).to_owned();
        // An ORM numbers its savepoints.
        let last_word = text.rfind(' ').unwrap_or(0);
        if text.len() < 100
            && text[..last_word]
                .to_ascii_uppercase()
                .ends_with("SAVEPOINT")
        {
            text.replace_range(last_word.., " ?");
        }
        self.get(&text, || {
            let shape = Shape::of_sql(&text, syntax);
            rules.learn(&shape);
            shape
        })
    }

    #[cfg(test)]
    pub fn count(&self) -> usize {
        self.0.len()
    }
}
