//! From a workload's text and the command line's overrides to a checked [`Workload`].

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toml::de::{DeTable, DeValue};
use toml::{Table, Value};

use super::check_script::check_scripts;
use super::keys::field_of;
use super::trace::Traces;
use super::{Problem, Workload, bundled, check::check, ensure, suggestion};
use crate::model::{Error, mask_secrets};

const MAX_FILE_BYTES: u64 = 1 << 20;
const FREE_TEXT: &[&str] = &[
    "name",
    "folder",
    "json",
    "header",
    "cookie",
    "regex",
    "file",
    "column",
    "time_column",
    "group_column",
    "amount_column",
    "count_column",
    "operation_column",
    "pattern",
    "entry_start",
    "table",
    "server",
    "sql",
    "setup",
    "teardown",
    "sql_before",
    "url",
    "body",
    "read_back",
    "ca",
    "script",
    "text",
    "schema",
    "locks",
    "empty",
    "total",
];
/// Tables whose values are all the user's own text.
const FREE_TABLES: &[&str] = &["headers", "variables", "scripts", "changes", "env", "draw"];

/// `FIELD=VALUE` from the command line. An empty value removes the field.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Override {
    pub field: String,
    /// The value as it was typed.
    pub text: String,
    pub value: Option<Value>,
}

impl Override {
    /// Text that is not TOML is a string, so that `2ms` needs no quotes.
    pub fn new(field: &str, value: &str) -> Self {
        let text = value.trim();
        Self {
            field: field.trim().into(),
            text: text.into(),
            value: (!text.is_empty()).then(|| text.parse().unwrap_or_else(|_| text.into())),
        }
    }

    fn path(&self) -> Vec<String> {
        // A label with a dot in it is quoted, as in the file.
        let mut path = Vec::new();
        let mut rest = format!("{} = 0", self.field)
            .parse::<Table>()
            .ok()
            .map(Value::Table);
        while let Some((name, inner)) = rest
            .take()
            .and_then(|value| value.as_table()?.clone().into_iter().next())
        {
            path.push(name);
            rest = Some(inner);
        }
        path
    }

    fn apply(&self, root: &mut Value) -> Result<(), Error> {
        let refuse = |why: String| Error::Input(format!("cannot set {}: {why}", self.field));
        let mut path = self.path();
        let last = path
            .pop()
            .ok_or_else(|| refuse("write the field as a dotted path, like load.clients".into()))?;
        let mut place = root;
        for name in path {
            place = match place {
                Value::Table(table) => table.entry(name).or_insert_with(|| Table::new().into()),
                Value::Array(items) => {
                    let item = name
                        .parse()
                        .ok()
                        .and_then(|index: usize| items.get_mut(index));
                    item.ok_or_else(|| {
                        refuse(format!(
                            "the list has no item {name}; its items are numbered from 0"
                        ))
                    })?
                }
                _ => {
                    return Err(refuse(format!(
                        "what comes before `{name}` is a single value, not a table"
                    )));
                }
            };
        }
        let table = place
            .as_table_mut()
            .ok_or_else(|| refuse(format!("what comes before `{last}` is not a table")))?;
        match &self.value {
            Some(value) => drop(table.insert(last, value.clone())),
            None => drop(table.remove(&last)),
        }
        Ok(())
    }
}

impl std::str::FromStr for Override {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (field, value) = text
            .split_once('=')
            .ok_or("write FIELD=VALUE, like load.clients=128")?;
        Ok(Self::new(field, value))
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Source {
    /// The path or bundled name, as the user gave it.
    pub origin: String,
    text: String,
    /// The seed of a workload that names none.
    pub seed: u64,
    pub overrides: Vec<Override>,
    /// The strategy labels to keep; all if empty.
    pub only: Vec<String>,
    /// What paths are relative to.
    folder: PathBuf,
    is_bundled: bool,
    #[serde(skip)]
    traces: Traces,
}

impl Source {
    /// Opens the file at `given`, or else the bundled workload of that name.
    pub fn open(given: &str) -> Result<Self, Error> {
        let path = Path::new(given);
        if !path.exists() || path.is_dir() {
            let names = bundled::all().map(|(name, _)| name);
            let missing = || {
                Error::Input(format!(
                    "there is no file or bundled workload `{given}`; {}",
                    suggestion(given, names)
                ))
            };
            return bundled::find(given)
                .map(|(name, text)| Self::open_bundled(name, text))
                .ok_or_else(missing);
        }
        let unreadable = |error| Error::Input(format!("cannot read {given}: {error}"));
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(unreadable)?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(Error::Input(format!(
                "{given} is past the limit of 1 MiB for a workload file"
            )));
        }
        let text = String::from_utf8(bytes)
            .map_err(|_| Error::Input(format!("{given} is not UTF-8 text; save it as UTF-8")))?;
        Ok(Self {
            folder: path.with_file_name(""),
            ..Self::new(given, &text)
        })
    }

    /// Its files are the bundled ones too.
    pub fn open_bundled(name: &str, text: &str) -> Self {
        Self {
            is_bundled: true,
            ..Self::new(name, text)
        }
    }

    pub fn new(origin: &str, text: &str) -> Self {
        // 32 bits stay exact in every JSON reader, and are easy to type again.
        let seed = rand::random::<u32>().into();
        Self {
            origin: origin.into(),
            text: text.into(),
            seed,
            ..Self::default()
        }
    }

    pub fn with(&self, more: &[Override]) -> Self {
        Self {
            overrides: [&self.overrides, more].concat(),
            ..self.clone()
        }
    }

    pub fn load(&self) -> Result<Workload, Error> {
        let mut table: Table = self.text.parse().map_err(|error: toml::de::Error| {
            let hint = if error.message().contains("string") {
                " (text and durations go in quotes, like \"2ms\")"
            } else {
                ""
            };
            self.pointing_at(
                error.span().map(|span| span.start),
                &format!("{}{hint}", error.message()),
            )
        })?;
        let stem = Path::new(&self.origin)
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy();
        table
            .entry("name")
            .or_insert_with(|| stem.chars().take(64).collect::<String>().into());
        table.entry("seed").or_insert((self.seed as i64).into());
        let mut root = Value::Table(table);
        for change in &self.overrides {
            change.apply(&mut root)?;
        }
        lower_choices(&mut root);
        self.interpret(root)
            .map_err(|problem| self.explain(&problem))
    }

    fn interpret(&self, root: Value) -> Result<Workload, Problem> {
        refuse_idle_fields(&root)?;
        let has_duration = root
            .get("load")
            .is_some_and(|load| load.get("duration").is_some());
        let mut workload: Workload = serde_path_to_error::deserialize(root)
            .map_err(|error| Problem::of_type(error.path(), error.inner().message()))?;
        let sets_duration = self
            .overrides
            .iter()
            .any(|change| change.path() == ["load", "duration"]);
        workload
            .load
            .settle_stages(has_duration, has_duration && sets_duration)?;
        if workload.table.is_empty() {
            workload.keys.get_or_insert_default();
        }
        ensure(
            workload.keys.is_none() || workload.table.is_empty(),
            &["keys"],
            "this workload has [table.NAME] sections in its place; set the field in one of those",
        )?;
        for label in self
            .only
            .iter()
            .filter(|label| !workload.strategy.contains_key(*label))
        {
            let hint = suggestion(label, workload.strategy.keys());
            ensure(
                false,
                &[],
                format!("--only names `{label}`, which is not a strategy of this workload; {hint}"),
            )?;
        }
        workload
            .strategy
            .retain(|label, _| self.only.is_empty() || self.only.contains(label));
        workload.folder = Path::new(".").join(&self.folder);
        workload.bundled_as = self.is_bundled.then(|| self.origin.clone());
        super::check_request::check_requests(&workload)?;
        check_scripts(&workload)?;
        workload.read_scripts()?;
        workload.compile()?;
        self.traces.attach(&mut workload, &self.folder)?;
        check(&workload)?;
        workload.check_variables()?;
        workload.resolve();
        Ok(workload)
    }

    /// The error for `problem`, pointing at the override or the line that it came from.
    pub fn explain(&self, problem: &Problem) -> Error {
        let field = problem.path.join(".");
        let message = if field.is_empty() {
            problem.message.clone()
        } else {
            format!("{field}: {}", problem.message)
        };
        let (offset, found) = self.locate(&problem.path);
        let blamed = self.overrides.iter().rev().find(|change| {
            let path = change.path();
            problem.path.starts_with(&path) || (!found && path.starts_with(&problem.path))
        });
        match blamed {
            Some(change) => Error::Input(format!(
                "{message} (from {} on the command line)",
                change.field
            )),
            None => self.pointing_at(offset, &message),
        }
    }

    /// Where the field is written, or else its closest section; and whether it was the field.
    fn locate(&self, path: &[String]) -> (Option<usize>, bool) {
        let Ok(root) = DeTable::parse(&self.text) else {
            return (None, false);
        };
        let root = DeValue::Table(root.into_inner());
        let mut place = &root;
        let mut offset = None;
        for name in path {
            let next = match place {
                DeValue::Array(items) => {
                    name.parse().ok().and_then(|index: usize| items.get(index))
                }
                table => table.get(name.as_str()),
            };
            let Some(next) = next else {
                return (offset, false);
            };
            (place, offset) = (next.get_ref(), Some(next.span().start));
        }
        (offset, true)
    }

    fn pointing_at(&self, offset: Option<usize>, message: &str) -> Error {
        let Some(offset) = offset else {
            return Error::Input(format!("{}: {message}", self.origin));
        };
        let number = self
            .text
            .bytes()
            .take(offset)
            .filter(|byte| *byte == b'\n')
            .count()
            + 1;
        let line = self.text.lines().nth(number - 1).unwrap_or_default();
        let line: String = mask_secrets(line)
            .chars()
            .filter(|character| !character.is_control())
            .take(120)
            .collect();
        Error::Input(format!(
            "{}, line {number}: {message}\n  {number} | {line}",
            self.origin
        ))
    }
}

/// A field of another distribution would do nothing in a table that names none.
fn refuse_idle_fields(root: &Value) -> Result<(), Problem> {
    let named = root
        .get("table")
        .and_then(Value::as_table)
        .into_iter()
        .flatten();
    let tables = named
        .map(|(name, keys)| (name.as_str(), keys))
        .chain(root.get("keys").map(|keys| ("", keys)));
    for (name, keys) in tables.filter(|(_, keys)| keys.get("distribution").is_none()) {
        for field in keys.as_table().into_iter().flat_map(Table::keys) {
            let distribution = match field.as_str() {
                "hot_share" => "hotspot",
                "exponent" => "zipf",
                "file" | "pattern" | "column" | "time_column" | "group_column"
                | "amount_column" | "count_column" | "operation_column" | "entry_start"
                | "skip_unmatched" | "resolution" => "trace",
                _ => continue,
            };
            let message =
                format!("it does nothing to uniform keys; add distribution = \"{distribution}\"");
            return Err(Problem::at(&field_of(name, field), message));
        }
    }
    Ok(())
}

/// Reads `"MySQL"` as `"mysql"`, in every field but those that hold the user's own text or a unit.
fn lower_choices(value: &mut Value) {
    match value {
        Value::Table(table) => {
            for (field, value) in table {
                match value {
                    Value::String(word)
                        if !FREE_TEXT.contains(&field.as_str()) && is_word(word) =>
                    {
                        word.make_ascii_lowercase();
                    }
                    Value::Table(inner)
                        if FREE_TABLES.contains(&field.as_str())
                            && !inner.values().any(Value::is_table) => {}
                    _ => lower_choices(value),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(lower_choices),
        _ => {}
    }
}

fn is_word(text: &str) -> bool {
    text.bytes()
        .all(|byte| byte.is_ascii_alphabetic() || byte == b'-')
}
