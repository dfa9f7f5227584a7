//! One SQL statement of a script: its text, its variables, and what it does.

use super::parameter::Parameter;
use super::{Names, Slot, Syntax, Token, TokenKind, Value, Variables, tokens};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Begin,
    Commit,
    Rollback,
    /// It changes how the session or the transaction works, and no data.
    Setting,
    /// It changes no data, unless it calls a routine that does, which only the server can tell.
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
pub struct Sql {
    pub line: u32,
    /// As the user wrote it, without the comments around it.
    pub text: String,
    pub verb: Verb,
    pub capture: Capture,
    pub syntax: Syntax,
    /// The SQL before the first parameter.
    start: String,
    /// Each with the SQL between it and the next.
    parameters: Vec<(Parameter, String)>,
}

impl Sql {
    pub fn new(text: &str, line: u32, syntax: Syntax, names: &mut Names) -> Self {
        let mut sql = Self {
            line,
            start: String::new(),
            ..Self::verbatim(text, syntax)
        };
        let is_block = sql.words().first().is_some_and(|word| word.is("DO"));
        for token in tokens(text, syntax) {
            // The body of PostgreSQL's DO is code, in which a variable stands as in any statement.
            let body = super::string_value(token.text, syntax);
            match body.filter(|_| is_block && token.text.starts_with('$')) {
                Some(body) => {
                    let quote = &token.text[..(token.text.len() - body.len()) / 2];
                    sql.end().push_str(quote);
                    tokens(&body, syntax).for_each(|token| sql.push(token, names));
                    sql.end().push_str(quote);
                }
                None => sql.push(token, names),
            }
        }
        sql
    }

    fn push(&mut self, token: Token<'_>, names: &mut Names) {
        match Parameter::of(token, self.syntax, names) {
            Some(parameter) => self.parameters.push((parameter, String::new())),
            None => self.end().push_str(token.text),
        }
    }

    /// The SQL after the last parameter.
    fn end(&mut self) -> &mut String {
        let last = self.parameters.last_mut();
        last.map_or(&mut self.start, |(_, then)| then)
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
        sql.end().extend([" ", clause]);
        sql.text.extend([" ", clause]);
        sql
    }

    /// Each variable that it reads, and whether that must be set.
    pub fn variables(&self) -> impl Iterator<Item = (Slot, bool)> {
        self.parameters
            .iter()
            .flat_map(|(parameter, _)| parameter.variables())
    }

    /// The variables that it cannot do without.
    pub fn needs(&self) -> impl Iterator<Item = Slot> {
        self.variables()
            .filter_map(|(slot, is_needed)| is_needed.then_some(slot))
    }

    /// Puts the value of each parameter in `values`.
    pub fn bind(
        &self,
        variables: &Variables,
        names: &Names,
        values: &mut Vec<Value>,
    ) -> Result<(), String> {
        values.clear();
        for (parameter, _) in &self.parameters {
            values.push(parameter.value(variables, names)?);
        }
        Ok(())
    }

    /// Its text, with what `stand_in` gives for the parameter at each place.
    pub fn render(&self, stand_in: impl Fn(usize) -> String) -> String {
        let mut text = self.start.clone();
        for (place, (_, then)) in self.parameters.iter().enumerate() {
            text.extend([&stand_in(place), then].map(String::as_str));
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

    /// Whether `name`, in lower case, is one of its words.
    pub fn names(&self, name: &str) -> bool {
        self.words()
            .iter()
            .any(|word| word.name().as_deref() == Some(name))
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

    /// Whether its count of rows is the count of those that it wrote.
    pub fn counts_its_writes(&self) -> bool {
        let first = tokens(&self.text, self.syntax).next();
        first.is_some_and(|word| word.is_any(&["INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE"]))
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
        // The functions `insert(…)` and `replace(…)`.
        rest.first().filter(|next| !next.is("("))?;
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
        } else if (starts(&["SELECT", "WITH", "TABLE", "VALUES", "SHOW", "EXPLAIN"])
            || (syntax == Syntax::MySql && starts(&["DO"])))
            && tables_written(&words).is_empty()
        {
            Self::Read
        } else {
            Self::Write
        }
    }
}
