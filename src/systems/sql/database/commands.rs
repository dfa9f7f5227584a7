//! The variables and backslash commands of a schema's file.

use std::time::Duration;

use super::load::Loader;
use super::server_wide;
use crate::model::Error;
use crate::script::{Names, Script, Step, TokenKind, Value, tokens};

/// These only tell the client how to behave.
const CLIENT_COMMANDS: [&str; 9] = [
    "restrict",
    "unrestrict",
    "echo",
    "qecho",
    "timing",
    "pset",
    "encoding",
    "unset",
    "x",
];
const CLIENT_VARIABLES: [&str; 5] = [
    "ON_ERROR_STOP",
    "ON_ERROR_ROLLBACK",
    "ECHO",
    "QUIET",
    "VERBOSITY",
];

#[derive(Default)]
pub struct Branch {
    is_active: bool,
    /// Whether no later branch may run.
    is_settled: bool,
}

impl Loader<'_> {
    pub fn is_active(&self) -> bool {
        self.file
            .branches
            .0
            .iter()
            .all(|(_, branch)| branch.is_active)
    }

    /// Puts in the values as psql does: a string is data, and a name that is not set stays, as
    /// it may be SQL, like the slice `a[:n]`. Also returns the complaint about the first such name.
    pub fn substitute(&mut self, text: &str) -> (String, Option<String>) {
        let (mut filled, mut unset) = (String::new(), None);
        for token in tokens(text, self.syntax) {
            if !matches!(token.kind, TokenKind::Variable | TokenKind::QuotedVariable) {
                filled += token.text;
                continue;
            }
            let slot = self.names.add(token.text.trim_matches([':', '\'']));
            self.uses_seed |= slot == Names::DEFAULT_SEED;
            self.introduce_variables();
            match self.machine.variables.get(slot) {
                None => {
                    unset.get_or_insert_with(|| self.names.unset(slot));
                    filled += token.text;
                }
                Some(value)
                    if token.kind == TokenKind::Variable
                        || matches!(value, Value::Null | Value::Bytes(_)) =>
                {
                    filled += &value.literal(self.syntax)
                }
                Some(value) => {
                    filled += &Value::Text(value.to_string().into()).literal(self.syntax)
                }
            }
        }
        (filled, unset)
    }

    /// Gives each variable that has just been mentioned the value that it starts with.
    fn introduce_variables(&mut self) {
        let (given_names, given) = self.given;
        let variables = &mut self.machine.variables;
        for (slot, name) in self.names.iter() {
            if variables.get(slot).is_none() {
                // A server may have changed the letter case of a column's name.
                let mut alike = self
                    .names
                    .iter()
                    .filter(|it| it.1.eq_ignore_ascii_case(name));
                let captured = alike.find_map(|(other, _)| variables.get(other));
                let value = captured.or_else(|| given.get(given_names.find(name)?));
                if let Some(value) = value.cloned() {
                    variables.set(slot, value);
                }
            }
        }
    }

    pub fn parse(&mut self, text: &str) -> Result<Script, Error> {
        let script = Script::parse(text, self.syntax, &mut self.names);
        self.introduce_variables();
        script.map_err(|it| Error::Input(it.message))
    }

    /// The first step of a script that is made of one line of the file.
    fn evaluate<'a>(&mut self, script: &'a Script, line: u32) -> Result<Option<Step<'a>>, Error> {
        self.machine.next = 0;
        self.uses_seed = true;
        self.machine.dice.seed = self.seed.wrapping_add(line.into());
        match self.machine.advance(script, &self.names) {
            Ok(step) => Ok(step.map(|(step, _)| step)),
            Err(mistake) => Err(Error::Input(mistake.message)),
        }
    }

    pub async fn command(&mut self, text: &str, line: u32) -> Result<(), Error> {
        let end = text[1..].find(|it: char| !it.is_ascii_alphabetic());
        let (name, rest) = text[1..].split_at(end.unwrap_or(text.len() - 1));
        let (name, rest) = (name.to_ascii_lowercase(), rest.trim());
        let refuse = |cure: &str| Err(Error::Input(format!("\\{name} is not run; {cure}")));
        match name.as_str() {
            "if" | "elif" | "else" | "endif" => return self.branch(&name, rest, line),
            _ if !self.is_active() || CLIENT_COMMANDS.contains(&name.as_str()) => {}
            "set"
                if rest
                    .split(' ')
                    .next()
                    .is_some_and(|it| CLIENT_VARIABLES.contains(&it)) => {}
            "c" | "connect" => {
                self.passed_over.insert(server_wide::DATABASES);
                self.file.chosen = Some(rest.into());
            }
            "i" | "ir" | "include" | "source" => return refuse("list that file in store.schema"),
            "copy" => return refuse("put the rows after a COPY … FROM stdin, as pg_dump does"),
            _ => {
                let script = self.parse(text)?;
                match self.evaluate(&script, line)? {
                    None => {}
                    Some(Step::Sleep(nanos)) => {
                        tokio::time::sleep(Duration::from_nanos(nanos)).await
                    }
                    Some(Step::Broken { text, .. }) => {
                        return Err(Error::Input(format!("\\assert {text} is false")));
                    }
                    Some(_) => return refuse("it is for an operation's script, so remove it here"),
                }
            }
        }
        Ok(())
    }

    fn branch(&mut self, name: &str, condition: &str, line: u32) -> Result<(), Error> {
        let (first_line, mut branch) = self.file.branches.take(name, line).map_err(Error::Input)?;
        branch.is_active = match name {
            "endif" => return Ok(()),
            _ if branch.is_settled || !self.is_active() => false,
            "else" => true,
            _ => {
                let test = self.parse(&format!("\\if {condition}\n\\reject\n\\endif"))?;
                self.evaluate(&test, line)?.is_some()
            }
        };
        branch.is_settled |= branch.is_active;
        self.file.branches.0.push((first_line, branch));
        Ok(())
    }
}
