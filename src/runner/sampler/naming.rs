//! From the text that a server shows of a statement, to the statement as it was written.

use crate::backend::Setup;
use crate::metrics::{Activity, StatementFigures};
use crate::script::{Sql, Syntax, tag, without_values};
use crate::strategy::StrategyConfig;
use crate::workload::Statements;

/// With less of a statement's start, another might be taken for it.
const TELLING_START: usize = 40;

pub struct Naming {
    syntax: Syntax,
    table: String,
    prefix: String,
    /// The tag and the text of each statement of the scripts.
    tagged: Vec<(String, String)>,
}

impl Naming {
    pub fn new(strategy: &StrategyConfig, setup: &Setup) -> Self {
        let statements = strategy.subject.known_statements();
        Self {
            syntax: setup.workload.syntax(),
            table: setup.names.table(),
            prefix: setup.names.prefix(),
            tagged: statements
                .into_iter()
                .map(|sql| (tag(sql.line, &sql.text), sql.text.clone()))
                .collect(),
        }
    }

    fn of_script(&self, shown: &str) -> Option<&String> {
        let found = self.tagged.iter().find(|(tag, _)| shown.ends_with(tag));
        found.map(|(_, text)| text)
    }

    pub fn names_trial(&self, shown: &str) -> bool {
        shown.contains(&self.table) || shown.contains(&self.prefix)
    }

    pub fn is_marked(&self, shown: &str) -> bool {
        self.names_trial(shown) || self.of_script(shown).is_some()
    }

    /// It has no values, and is the same in every trial.
    pub fn statement(&self, shown: &str) -> String {
        let plain = || without_values(shown, self.syntax).replace(&self.table, Statements::TABLE);
        self.of_script(shown).cloned().unwrap_or_else(plain)
    }

    pub fn activity(&self, seen: &Activity) -> Activity {
        let general = |name: &String| name.replace(&self.table, Statements::TABLE);
        Activity {
            statement: self.statement(&seen.statement),
            table: seen.table.as_ref().map(general),
            index: seen.index.as_ref().map(general),
            ..*seen
        }
    }

    /// The one of `figures` that has the same words, or else the only one that starts with them.
    pub fn as_written(&self, statement: &str, figures: &[StatementFigures]) -> String {
        let wanted = self.words(statement);
        let mut known = Vec::from_iter(figures.iter().map(|it| it.statement.as_str()));
        known.sort_unstable();
        known.dedup();
        let like = |fits: &dyn Fn(&str) -> bool| {
            let mut all = known.iter().filter(|it| fits(&self.words(it)));
            all.next().filter(|_| all.next().is_none()).copied()
        };
        let is_cut_from = |words: &str| wanted.len() >= TELLING_START && words.starts_with(&wanted);
        let found = like(&|words| words == wanted).or_else(|| like(&is_cut_from));
        found.unwrap_or(statement).into()
    }

    /// Leaves out what sending adds: casts, and MariaDB's bound on the wait.
    fn words(&self, statement: &str) -> String {
        const ADDED: [&str; 13] = [
            "set",
            "statement",
            "max_statement_time",
            "for",
            "cast",
            "as",
            "signed",
            "decimal",
            "double",
            "int4",
            "int8",
            "text",
            "numeric",
        ];
        let shape = without_values(statement, self.syntax).to_lowercase();
        let words = shape.split(|it: char| !it.is_alphanumeric() && it != '_');
        String::from_iter(words.filter(|word| !ADDED.contains(word)))
    }

    pub fn table_among(&self, statement: &str, tables: &[String]) -> Option<String> {
        let sql = Sql::verbatim(
            statement.replace(Statements::TABLE, &self.table),
            self.syntax,
        );
        let found = tables.iter().find(|table| {
            sql.effects
                .tables()
                .any(|named| *named == table.to_lowercase())
        });
        found.map(|it| it.replace(&self.table, Statements::TABLE))
    }
}
