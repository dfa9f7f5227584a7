//! The fields for the user's own transactions and rules, and the files that they name.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Order, Problem, Span, Workload, bundled, ensure};
use crate::model::{DataKind, Operation, private};
use crate::script::{Draw, Script, Steered, Syntax, Value};

/// A script in pgbench's language. A result keeps its text, beside the name of its file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "write a file's name in quotes, or { text = \"…\" }"
)]
pub enum ScriptSource {
    File(String),
    Text {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        file: Option<String>,
        text: String,
    },
}

impl ScriptSource {
    /// Empty until the file is read.
    pub fn text(&self) -> &str {
        match self {
            Self::File(_) => "",
            Self::Text { text, .. } => text,
        }
    }

    pub fn file(&self) -> Option<&str> {
        match self {
            Self::File(file) => Some(file),
            Self::Text { file, .. } => file.as_deref(),
        }
    }

    /// "book.sql:4"
    pub fn place(&self, operation: &str, line: u32) -> String {
        format!("{}:{line}", self.file().unwrap_or(operation))
    }
}

/// What an error does to its operation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ErrorAction {
    Reject,
    Retry,
    Fail,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "write a number, true, false, or text in quotes")]
pub enum Scalar {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
}

/// A rule that the data must keep, checked after each trial.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckSpec {
    /// A query that must return no rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub empty: Option<String>,
    /// A query for one number, which only `changes` may change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<String>,
    /// By operation: what each commit adds to the total, as an expression like "-:wanted".
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub changes: IndexMap<String, Scalar>,
}

/// The search for races among scripts or requests.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct VerifySpec {
    /// Columns like "tickets.seat", or whole tables, that may come out differently.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignore: Vec<String>,
    /// The time for each strategy: by default 30 s, and in `run` 5 s. "0s" turns it off in `run`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Span>,
    /// Whether an error or a deadlock that only a rival causes is a violation too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub strict: bool,
}

/// One file, or several.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "write a name in quotes, or a list of them")]
pub enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl OneOrMany {
    pub fn all(&self) -> &[String] {
        match self {
            Self::One(only) => std::slice::from_ref(only),
            Self::Many(all) => all,
        }
    }
}

impl Workload {
    /// Its operations are all scripts, or none is.
    pub fn runs_scripts(&self) -> bool {
        self.operation.values().any(|it| it.script.is_some())
    }

    /// Whether its operations are scripts or requests.
    pub fn runs_own_code(&self) -> bool {
        self.runs_scripts() || self.has_requests()
    }

    /// Whether a trial has a table of lockbench's, with a row for each key. Without one, the
    /// operations work on the user's tables, and need not have keys.
    pub fn has_trial_table(&self) -> bool {
        !self.runs_own_code()
    }

    /// Whether its operations can be run a statement at a time, as a search for races does.
    pub fn can_be_stepped(&self) -> bool {
        self.runs_own_code()
    }

    /// Whether each trial has a database to itself.
    pub fn has_own_database(&self) -> bool {
        !self.store.is_existing() && (self.runs_own_code() || !self.store.schema().is_empty())
    }

    pub fn syntax(&self) -> Syntax {
        match self.store.kind.as_str() {
            "mysql" => Syntax::MySql,
            _ => Syntax::Postgres,
        }
    }

    /// The script that the strategy `label` runs for that operation.
    pub fn script_of(&self, label: &str, operation: &str) -> Option<&ScriptSource> {
        let replacement = self
            .strategy
            .get(label)
            .and_then(|it| it.scripts.get(operation));
        replacement.or(self.operation.get(operation)?.script.as_ref())
    }

    /// `shown`, which spells `value`, marked as the user's data unless a file may hold it. A number or
    /// a time `is_used` if it is a primary key, or if an operation wrote it or decided on it.
    pub fn marked(&self, value: &Value, shown: &str, is_used: bool) -> String {
        let text = value.to_string();
        let may_be_saved = match value.kind() {
            _ if *value == Value::Null => true,
            // These tables were there before the run, so even their keys are real.
            _ if self.store.is_existing() => false,
            DataKind::Number | DataKind::Time if is_used => true,
            DataKind::Number => false,
            _ => text.is_empty() || self.compiled.has_literal(&text),
        };
        match may_be_saved {
            true => shown.into(),
            false => private(value.kind(), &text, shown),
        }
    }

    /// "book.sql:4", or for a request's number "POST /checkout".
    pub fn place_in_script(&self, label: &str, operation: &str, line: u32) -> String {
        if let Some(request) = self.request(operation, line) {
            return request.title();
        }
        let script = self.script_of(label, operation);
        script.map_or(format!("{operation}:{line}"), |it| {
            it.place(operation, line)
        })
    }

    /// Lets the search for races choose the keys of an operation that draws them.
    pub fn steer_keys(&self, operation: &mut Operation, steered: &Steered, order: Order) {
        let step = &self.operation[operation.class].steps()[0];
        let keys = &self.key_space()[self.table_of(step).0].keys;
        let (low, high) = (i64::from(keys.start), i64::from(keys.end) - 1);
        let mut items = operation.items.clone();
        items.sort_by_key(|item| item.place);
        let mut drawn = Vec::new();
        for item in &items {
            let mut key = steered.steer(Draw {
                id: item.place.into(),
                low,
                high,
                value: item.key.into(),
            });
            // An operation's keys are distinct.
            while drawn.contains(&(key as u32)) {
                key = if key == high { low } else { key + 1 };
            }
            steered
                .draws
                .borrow_mut()
                .last_mut()
                .into_iter()
                .for_each(|draw| draw.value = key);
            drawn.push(key as u32);
        }
        let narrowed = Operation::new(step.kind, items[0].amount, &drawn);
        (operation.keys, operation.items) = (narrowed.keys, narrowed.items);
        if order == Order::Sorted {
            operation.keys.sort_unstable();
        }
    }

    /// Opens a file by a path that is relative to the workload.
    pub fn open_file(&self, path: &str) -> io::Result<Box<dyn Read>> {
        let beside = |name| bundled::file(&Path::new(name).with_file_name(path));
        match self.bundled_as.as_ref().and_then(beside) {
            Some(bytes) => Ok(Box::new(bytes)),
            None => Ok(Box::new(File::open(self.folder.join(path))?)),
        }
    }

    /// Reads each script's text, and sees that the schema's files are there.
    pub(super) fn read_scripts(&mut self) -> Result<(), Problem> {
        let (mut operations, mut strategies) = (self.operation.clone(), self.strategy.clone());
        for (name, operation) in &mut operations {
            if let Some(script) = &mut operation.script {
                self.read_script(script, &["operation", name, "script"])?;
            }
        }
        for (label, strategy) in &mut strategies {
            for (name, script) in &mut strategy.scripts {
                self.read_script(script, &["strategy", label, "scripts", name])?;
            }
        }
        (self.operation, self.strategy) = (operations, strategies);
        for file in self
            .store
            .schema()
            .iter()
            .filter_map(super::SchemaEntry::file)
        {
            let opened = self.open_file(file).and_then(|mut it| it.read(&mut [0]));
            opened.map_err(|error| Problem::at(&["store", "schema"], unreadable(file, &error)))?;
        }
        Ok(())
    }

    fn read_script(&self, script: &mut ScriptSource, path: &[&str]) -> Result<(), Problem> {
        if let ScriptSource::File(file) = script {
            let mut bytes = Vec::new();
            let read = self
                .open_file(file)
                .and_then(|it| it.take(Script::MOST_BYTES + 1).read_to_end(&mut bytes));
            let length = read.map_err(|error| Problem::at(path, unreadable(file, &error)))?;
            ensure(
                length as u64 <= Script::MOST_BYTES,
                path,
                format!("{file} is past the limit of 1 MiB for a script"),
            )?;
            let text = String::from_utf8(bytes).map_err(|_| {
                Problem::at(path, format!("{file} is not UTF-8 text; save it as UTF-8"))
            })?;
            // So that a result compares with one from a checkout with other line ends.
            let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
            *script = ScriptSource::Text {
                file: Some(file.clone()),
                text,
            };
        }
        Ok(())
    }
}

fn unreadable(file: &str, error: &io::Error) -> String {
    let cure = match file.trim().contains([' ', '\n']) {
        true => "for SQL in place of a file's name, write { text = \"…\" }",
        false => "a path is relative to the workload's file",
    };
    format!("cannot read {file:.80}: {error}; {cure}")
}
