//! One SQL statement of a script: its text, its variables, and what it does.

use super::lexer::name_length;
use super::{Names, Slot, Syntax, Token, TokenKind, Value, Variables, tokens};

/// These change no data, though they are called like a function that may.
const HARMLESS_CALLS: [&str; 24] = [
    "select",
    "exists",
    "in",
    "and",
    "or",
    "not",
    "coalesce",
    "cast",
    "now",
    "random",
    "rand",
    "floor",
    "uuid",
    "gen_random_uuid",
    "last_insert_id",
    "row_count",
    "sleep",
    "pg_sleep",
    "get_lock",
    "release_lock",
    "pg_advisory_lock",
    "pg_advisory_unlock",
    "pg_advisory_xact_lock",
    "hashtext",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Begin,
    Commit,
    Rollback,
    /// It changes how the session or the transaction works, and no data.
    Setting,
    Read,
    /// Anything that may change data.
    Write,
}

/// What becomes of a statement's rows.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Capture {
    #[default]
    Nothing,
    /// `\gset`, with the prefix of the variables.
    OneRow(String),
    /// `\aset`
    LastRow(String),
}

#[derive(Debug, Clone, PartialEq)]
struct Parameter {
    slot: Slot,
    /// The SQL between it and the next.
    then: String,
    is_text: bool,
    /// Whether it is written `':name'`, which is a plain string if there is no such variable.
    is_optional: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Sql {
    pub line: u32,
    /// As the user wrote it, without the comments around it.
    pub text: String,
    pub verb: Verb,
    pub capture: Capture,
    pub syntax: Syntax,
    /// The SQL before the first parameter.
    start: String,
    parameters: Vec<Parameter>,
}

impl Sql {
    pub fn new(text: &str, line: u32, syntax: Syntax, names: &mut Names) -> Self {
        let mut start = String::new();
        let mut parameters: Vec<Parameter> = Vec::new();
        for token in tokens(text, syntax) {
            let in_string = token
                .text
                .strip_prefix("':")
                .and_then(|it| it.strip_suffix('\''));
            let in_string =
                in_string.filter(|it| !it.is_empty() && name_length(it.as_bytes()) == it.len());
            if in_string.is_some()
                || matches!(token.kind, TokenKind::Variable | TokenKind::QuotedVariable)
            {
                parameters.push(Parameter {
                    slot: names.add(token.text.trim_matches([':', '\''])),
                    then: String::new(),
                    is_text: token.kind != TokenKind::Variable,
                    is_optional: in_string.is_some(),
                });
            } else {
                let last = parameters.last_mut().map_or(&mut start, |it| &mut it.then);
                last.push_str(token.text);
            }
        }
        let verb = Verb::of(text, syntax);
        Self {
            line,
            text: text.into(),
            verb,
            capture: Capture::Nothing,
            syntax,
            start,
            parameters,
        }
    }

    /// Text that is sent as it stands, and that has no line in a script.
    pub fn verbatim(text: impl Into<String>, syntax: Syntax) -> Self {
        let text = text.into();
        Self {
            line: 0,
            verb: Verb::of(&text, syntax),
            start: text.clone(),
            text,
            capture: Capture::Nothing,
            syntax,
            parameters: Vec::new(),
        }
    }

    /// The same with a clause at its end.
    pub fn with(&self, clause: &str) -> Self {
        let mut sql = self.clone();
        let end = sql
            .parameters
            .last_mut()
            .map_or(&mut sql.start, |it| &mut it.then);
        for text in [end, &mut sql.text] {
            text.extend([" ", clause]);
        }
        sql
    }

    /// The variables that it cannot do without.
    pub fn needs(&self) -> impl Iterator<Item = Slot> {
        let needed = self.parameters.iter().filter(|it| !it.is_optional);
        needed.map(|it| it.slot)
    }

    /// Puts the value of each parameter in `values`.
    pub fn bind(
        &self,
        variables: &Variables,
        names: &Names,
        values: &mut Vec<Value>,
    ) -> Result<(), String> {
        values.clear();
        for parameter in &self.parameters {
            values.push(match variables.get(parameter.slot) {
                Some(value @ (Value::Null | Value::Text(_) | Value::Bytes(_))) => value.clone(),
                Some(value) if parameter.is_text => Value::Text(value.to_string().into()),
                Some(value) => value.clone(),
                None if parameter.is_optional => {
                    Value::Text(format!(":{}", names.name(parameter.slot)).into())
                }
                None => return Err(names.unset(parameter.slot)),
            });
        }
        Ok(())
    }

    /// Its text, with what `stand_in` gives for the parameter at each place.
    fn render(&self, stand_in: impl Fn(usize) -> String) -> String {
        let mut text = self.start.clone();
        for (place, parameter) in self.parameters.iter().enumerate() {
            text.extend([&stand_in(place), &parameter.then].map(String::as_str));
        }
        text
    }

    /// The same, with the tag by which a sample of the server is tied to its line.
    pub fn to_send(&self, stand_in: impl Fn(usize) -> String) -> String {
        let mut text = self.render(stand_in);
        if self.line > 0 {
            text += &super::tag(self.line, &self.text);
        }
        text
    }

    pub fn with_literals(&self, values: &[Value]) -> String {
        self.render(|place| values[place].literal(self.syntax))
    }

    pub fn words(&self) -> Vec<Token<'_>> {
        words(&self.text, self.syntax)
    }

    pub fn tables_written(&self) -> Vec<String> {
        tables_written(&self.words())
    }

    /// The same, and in a statement that joins tables, any that it may write as well.
    pub fn tables_at_risk(&self) -> Vec<String> {
        let words = self.words();
        let start = words.iter().take_while(|it| !it.is_any(&["SET", "WHERE"]));
        let joins = start
            .into_iter()
            .any(|it| it.is_any(&["JOIN", "USING", "TRUNCATE", ","]));
        match self.verb == Verb::Write && joins && !words[0].is_any(&["INSERT", "SELECT"]) {
            true => words.iter().filter_map(Token::name).collect(),
            false => tables_written(&words),
        }
    }

    /// The names that stand where a table that it reads may stand.
    pub fn tables_read(&self) -> Vec<String> {
        let words = self.words();
        let first_from = words.iter().position(|word| word.is("FROM"));
        let pairs = words[first_from.unwrap_or(words.len())..].windows(2);
        let named = pairs.filter(|pair| pair[0].is_any(&["FROM", "JOIN", "ONLY", ",", ".", "("]));
        named.filter_map(|pair| pair[1].name()).collect()
    }

    /// Whether it sets the mode of a transaction, which MySQL takes only before that begins.
    pub fn sets_transaction(&self) -> bool {
        self.verb == Verb::Setting
            && self.syntax == Syntax::MySql
            && self.words().iter().any(|it| it.is("TRANSACTION"))
    }

    /// In lower case, the names that its columns may have; none if it does not spell them out.
    pub fn possible_columns(&self) -> Option<Vec<String>> {
        let words = self.words();
        let is_all = |pair: &[Token<'_>]| {
            pair[1].is("*") && pair[0].is_any(&["SELECT", "RETURNING", "DISTINCT", ",", "."])
        };
        let is_vague =
            words.windows(2).any(is_all) || words[0].is_any(&["CALL", "TABLE", "SHOW", "EXECUTE"]);
        let name = |word: &Token<'_>| word.text.trim_matches(['"', '`', '\'']).to_lowercase();
        let spelt = words.iter().filter(|word| word.kind != TokenKind::Variable);
        (!is_vague).then(|| spelt.map(name).collect())
    }

    /// Whether it is a `SELECT` of a table that takes no row locks.
    pub fn is_plain_select(&self) -> bool {
        let words = self.words();
        let is_lock = |pair: &[Token<'_>]| {
            (pair[0].is("FOR") && pair[1].is_any(&["UPDATE", "SHARE", "NO", "KEY"]))
                || (pair[0].is("LOCK") && pair[1].is("IN"))
        };
        self.verb == Verb::Read
            && words.iter().any(|word| word.is("FROM"))
            && !words.windows(2).any(is_lock)
    }
}

fn words(text: &str, syntax: Syntax) -> Vec<Token<'_>> {
    tokens(text, syntax)
        .filter(|token| token.kind != TokenKind::Blank)
        .collect()
}

fn tables_written(words: &[Token<'_>]) -> Vec<String> {
    const FILLERS: [&str; 7] = [
        "INTO",
        "FROM",
        "ONLY",
        "IGNORE",
        "LOW_PRIORITY",
        "HIGH_PRIORITY",
        "QUICK",
    ];
    let target = |(place, word): (usize, &Token<'_>)| {
        let is_clause =
            place > 0 && words[place - 1].is_any(&["FOR", "DO", "KEY", "ON", "THEN", "OR"]);
        if is_clause || !word.is_any(&["INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE"]) {
            return None;
        }
        let rest = &words[place + 1..];
        let start = rest
            .iter()
            .position(|word| word.kind != TokenKind::Text && !word.is_any(&FILLERS))?;
        match &rest[start..] {
            [_, dot, table, ..] if dot.is(".") => table.name(),
            rest => rest.first()?.name(),
        }
    };
    words.iter().enumerate().filter_map(target).collect()
}

impl Verb {
    pub fn of(text: &str, syntax: Syntax) -> Self {
        let words = words(text, syntax);
        let first = words.iter().find(|word| word.kind == TokenKind::Word);
        let starts = |verbs: &[&str]| first.is_some_and(|word| word.is_any(verbs));
        let has = |wanted: &str| words.iter().any(|word| word.is(wanted));
        // `SELECT book(1)` and `SELECT * FROM book(1)` call the user's own code.
        let is_call = |three: &[Token<'_>]| {
            three[2].is("(")
                && three[1].name().is_some()
                && !three[1].is_any(&HARMLESS_CALLS)
                && (three[0].is_any(&["FROM", "."]) || !has("FROM"))
        };
        let ends_autocommit = starts(&["SET"]) && has("autocommit") && (has("0") || has("OFF"));
        if starts(&["BEGIN", "START"]) || ends_autocommit {
            Self::Begin
        } else if starts(&["COMMIT", "END"]) {
            Self::Commit
        } else if starts(&["ROLLBACK", "ABORT"]) && !has("TO") {
            Self::Rollback
        } else if starts(&[
            "SET",
            "RESET",
            "SAVEPOINT",
            "RELEASE",
            "ROLLBACK",
            "LOCK",
            "UNLOCK",
        ]) {
            Self::Setting
        } else if starts(&["SELECT", "WITH", "TABLE", "VALUES", "SHOW"])
            && tables_written(&words).is_empty()
            && !words.windows(3).any(is_call)
        {
            Self::Read
        } else {
            Self::Write
        }
    }
}
