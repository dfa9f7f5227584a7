//! A statement's words, as the server reads them.

use std::ops::Range;

use crate::script::{Syntax, Token, TokenKind, tokens};

pub struct Words<'a> {
    pub text: &'a str,
    pub all: Vec<Token<'a>>,
}

impl<'a> Words<'a> {
    /// What stands in one of MySQL's versioned comments counts like the rest.
    pub fn of(text: &'a str, syntax: Syntax) -> Self {
        let (mut rest, mut all, mut is_versioned) = (text, Vec::new(), false);
        loop {
            let opened = rest.strip_prefix("/*!").or(rest.strip_prefix("/*M!"));
            if let Some(inside) = opened.filter(|_| syntax == Syntax::MySql) {
                rest = inside.trim_start_matches(|it: char| it.is_ascii_digit());
                is_versioned = true;
            } else if let Some(after) = rest.strip_prefix("*/").filter(|_| is_versioned) {
                (rest, is_versioned) = (after, false);
            } else if let Some(after) = rest.strip_prefix('\\') {
                rest = after;
            } else if let Some(token) = tokens(rest, syntax).next() {
                rest = &rest[token.text.len()..];
                all.extend(Some(token).filter(|it| it.kind != TokenKind::Blank));
            } else {
                return Self { text, all };
            }
        }
    }

    /// Where the words at those places stand in the text.
    pub fn span(&self, places: Range<usize>) -> Range<usize> {
        let start = |word: &Token<'_>| word.text.as_ptr().addr() - self.text.as_ptr().addr();
        let last = &self.all[places.end - 1];
        start(&self.all[places.start])..start(last) + last.text.len()
    }
}

/// Whether `words` begin so. In the pattern, `|` parts choices, and a `?` ends what may be missing.
pub fn starts(words: &[Token<'_>], pattern: &str) -> bool {
    let mut words = words.iter().peekable();
    pattern.split(' ').all(|part| {
        let mut choices = part.trim_end_matches('?').split('|');
        let found = words.next_if(|word| choices.any(|it| word.is(it)));
        found.is_some() || part.ends_with('?')
    })
}

/// The first place at which `words` go on so.
pub fn find(words: &[Token<'_>], pattern: &str) -> Option<usize> {
    (0..words.len()).find(|place| starts(&words[*place..], pattern))
}

/// An object's name, in lower case.
#[derive(PartialEq)]
pub struct Name {
    pub schema: Option<String>,
    pub name: String,
}

impl Name {
    pub fn qualified(&self) -> String {
        match &self.schema {
            Some(schema) => format!("{schema}.{}", self.name),
            None => self.name.clone(),
        }
    }
}

/// The name at that place, after any `IF NOT EXISTS` and its like.
pub fn name_at(words: &[Token<'_>], place: usize) -> Option<Name> {
    let rest = words.get(place..)?;
    let fillers = ["IF", "NOT", "EXISTS", "ONLY", "CONCURRENTLY"];
    let start = rest.iter().position(|word| !word.is_any(&fillers))?;
    let (schema, name) = match &rest[start..] {
        [schema, dot, name, ..] if dot.is(".") => (schema.name(), name.name()?),
        rest => (None, rest[0].name()?),
    };
    Some(Name { schema, name })
}
