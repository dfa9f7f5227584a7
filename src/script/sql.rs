//! One SQL statement of a script: its text, its variables, and what it does.

use std::sync::Arc;

use super::parameter::Parameter;
use super::{Effects, Names, Slot, Syntax, Token, TokenKind, Value, Variables, Verb, tokens};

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
    pub effects: Arc<Effects>,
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
        let (verb, effects) = Effects::of(&text, syntax);
        Self {
            line: 0,
            verb,
            effects: effects.into(),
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
        sql.effects = Effects::of(&sql.text, sql.syntax).1.into();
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
        super::effects::words(&self.text, self.syntax)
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

    /// The variable that it sets from `column`.
    pub fn captures(&self, column: &str, names: &Names) -> Option<Slot> {
        match &self.capture {
            Capture::Nothing => None,
            Capture::OneRow(prefix) | Capture::LastRow(prefix) => names.of_column(prefix, column),
        }
    }

    /// Whether its values are written, or choose rows.
    pub fn touches_data(&self) -> bool {
        self.verb == Verb::Write || !self.effects.tables_read.is_empty()
    }

    pub fn is_plain_select(&self) -> bool {
        self.verb == Verb::Read && self.effects.is_plain_read()
    }
}
