//! The cures of a race: their words, their scripts, and the workload that ranks them.

use std::path::Path;
use std::{fs, io};

use serde::Serialize;
use serde_json::{Map, Value};
use similar::{ChangeTag, TextDiff};

use super::race::searches;
use crate::results::figures::{counted, listed};
use crate::results::race::{Change, Cure};
use crate::results::{CommandLine, RunResult, Safety};
use crate::workload::{SchemaEntry, ScriptSource};

const WORKLOAD: &str = "cures.toml";

#[derive(Serialize)]
pub struct CureView {
    pub text: String,
    /// Each changed script's file, and the lines that differ.
    pub lines: Vec<String>,
}

fn words(change: &Change) -> String {
    match change {
        Change::OneTransaction { from } => format!("make one transaction from {from} on"),
        Change::LockRead { at } => format!("add FOR UPDATE to {at}"),
        Change::LockParent { table, at } => format!("lock the row of {table} before {at}"),
        Change::NamedLock { table, values, at } if values.is_empty() => {
            format!("take one named lock for all of {table} before {at}")
        }
        Change::NamedLock { values, at, .. } => {
            format!("take a named lock on {} before {at}", listed(values))
        }
        Change::UniqueIndex { statement } => {
            format!("run {statement}, and start again if the insert meets a duplicate")
        }
        Change::Level(level) => format!(
            "run it at {}, and retry when the server refuses",
            level.sql()
        ),
        Change::LockReads {
            table,
            statement,
            comment,
        } => format!(
            "lock the rows of {table} when you read them in a transaction, with FOR UPDATE, as in `{}`{}",
            super::witness::shortened(statement),
            comment
                .as_ref()
                .map(|comment| format!(" {}", super::witness::one_line(comment)))
                .unwrap_or_default()
        ),
        Change::LockRequest { locks } if locks.is_empty() => {
            "take one lock for all, around the whole request".into()
        }
        Change::LockRequest { locks } => {
            format!("take a lock on {} around the whole request", listed(locks))
        }
        Change::Migration { statement } => format!("add the migration {statement}"),
        Change::WeakerLock { at } => format!("use FOR NO KEY UPDATE at {at}"),
        Change::LockFirst { table, operation } => {
            format!("lock the rows of {table} first in {operation}")
        }
    }
}

/// What to do, for a headline, like "add FOR UPDATE to book.sql:5".
pub fn action(cure: &Cure) -> String {
    match cure.changes[..] {
        // Results of earlier releases have only the words.
        [] => cure.text.clone(),
        [Change::LockReads { ref table, .. }] => {
            format!("add FOR UPDATE where a transaction reads {table}")
        }
        _ => Vec::from_iter(cure.changes.iter().map(words)).join("; "),
    }
}

/// Gives the cures of the entry at `place` their words, and the names of their files.
pub fn describe(result: &mut RunResult, place: usize) {
    let row = &mut result.safety[place];
    let is_for_race = row
        .search
        .as_ref()
        .is_some_and(|search| !search.races.is_empty());
    for cure in row
        .search
        .iter_mut()
        .flat_map(|search| &mut search.cures)
        .filter(|cure| !cure.changes.is_empty())
    {
        let mut changes = Vec::from_iter(cure.changes.iter().map(words)).join("; ");
        changes[..1].make_ascii_uppercase();
        let but = match (cure.can_deadlock, cure.can_fail) {
            (true, true) => ", but it can deadlock or fail with an error",
            (true, false) => ", but it can deadlock",
            (false, true) => ", but it can fail with an error",
            (false, false) => "",
        };
        let gone = if is_for_race {
            "no race"
        } else {
            "no deadlock and no race"
        };
        let schedules = counted(cure.schedules, "schedule");
        cure.text = format!("{changes}. Tried: {gone} in {schedules}{but}");
        let file = |(number, operation): (usize, &String)| {
            let is_plain = operation
                .chars()
                .all(|character| character.is_ascii_alphanumeric() || "_-".contains(character));
            let name = if is_plain {
                operation.clone()
            } else {
                number.to_string()
            };
            cure.script(operation)
                .map(|_| (operation.clone(), format!("{}-{name}.sql", cure.label)))
        };
        cure.scripts = result
            .workload
            .operation
            .keys()
            .enumerate()
            .filter_map(file)
            .collect();
    }
}

pub fn view(result: &RunResult, row: &Safety, cure: &Cure) -> CureView {
    let mut lines = Vec::new();
    for (operation, file) in &cure.scripts {
        let old = result
            .workload
            .script_of(&row.strategy, operation)
            .map_or("", ScriptSource::text);
        let (old, new) = (
            format!("{}\n", old.trim_end()),
            cure.script(operation).unwrap_or_default(),
        );
        let diff = TextDiff::from_lines(old.as_str(), new);
        let changed = diff
            .iter_all_changes()
            .filter(|change| change.tag() != ChangeTag::Equal);
        let changed = Vec::from_iter(changed.map(|change| {
            let line = change.old_index().or(change.new_index()).unwrap_or(0) + 1;
            format!("{line:>3} {} {}", change.tag(), change.value().trim_end())
        }));
        lines.extend(
            (!changed.is_empty())
                .then(|| format!("{file}:"))
                .into_iter()
                .chain(changed),
        );
    }
    CureView {
        text: cure.text.clone(),
        lines,
    }
}

fn all(result: &RunResult) -> impl Iterator<Item = &Cure> {
    searches(result)
        .flat_map(|(_, search)| &search.cures)
        .filter(|cure| !cure.label.is_empty())
}

/// Each changed script, behind the name of its file.
pub fn scripts(result: &RunResult) -> Vec<(String, String)> {
    let own =
        |cure: &Cure| {
            Vec::from_iter(cure.scripts.iter().filter_map(|(operation, file)| {
                Some((file.clone(), cure.script(operation)?.into()))
            }))
        };
    all(result).flat_map(own).collect()
}

/// Gives each cure the command that ranks them, once the result is saved in `folder`.
pub fn name_command(result: &mut RunResult, folder: &Path) {
    let path = folder.join(WORKLOAD).display().to_string();
    let command = result
        .environment
        .command
        .on_same_servers(CommandLine::new("run", &path))
        .step("")
        .command;
    let cures = result
        .safety
        .iter_mut()
        .flat_map(|row| &mut row.search)
        .flat_map(|search| &mut search.cures);
    cures.for_each(|cure| cure.command = command.clone().unwrap_or_default());
}

/// Writes the workload with the cures as its strategies. It names the user's files where they are.
pub fn save_workload(result: &RunResult, folder: &Path) -> io::Result<()> {
    let workload = &result.workload;
    if all(result).next().is_none() {
        return Ok(());
    }
    let reach = |file: &str| -> io::Result<Value> {
        if workload.bundled_as.is_some() {
            let name = Path::new(file).file_name().unwrap_or_default();
            io::copy(
                &mut workload.open_file(file)?,
                &mut fs::File::create(folder.join(name))?,
            )?;
            return Ok(name.to_string_lossy().into());
        }
        let path = workload.folder.join(file).canonicalize()?;
        Ok(pathdiff::diff_paths(&path, folder.canonicalize()?)
            .unwrap_or(path)
            .to_string_lossy()
            .into())
    };
    let mut fields = serde_json::to_value(workload)?;
    fields["name"] = format!("{}-cures", workload.name).into();
    let usual_folder = workload
        .service
        .as_ref()
        .and_then(|service| service.folder.as_deref())
        .unwrap_or(".");
    let entry = |entry: &SchemaEntry| match entry {
        SchemaEntry::File(file) => reach(file),
        SchemaEntry::Command { command, folder } => Ok(
            serde_json::json!({"command": command, "folder": reach(folder.as_deref().unwrap_or(usual_folder))?}),
        ),
    };
    fields["store"]["schema"] = workload
        .store
        .schema()
        .iter()
        .map(entry)
        .collect::<io::Result<_>>()?;
    if workload.service.is_some() {
        fields["service"]["folder"] = reach(usual_folder)?;
    }
    let traces = workload
        .table
        .keys()
        .map(|name| format!("/table/{name}/file"))
        .chain(["/keys/file".into()]);
    for pointer in traces {
        if let Some(Value::String(file)) = fields.pointer(&pointer).cloned() {
            *fields.pointer_mut(&pointer).expect("it was just read") = reach(&file)?;
        }
    }
    let strategy = |cure: &Cure| {
        let mut fields = cure.strategy.clone();
        fields.extend(
            (!cure.scripts.is_empty()).then(|| ("scripts".into(), serde_json::json!(cure.scripts))),
        );
        (cure.label.clone(), fields.into())
    };
    fields["strategy"] = Map::from_iter(all(result).map(strategy)).into();
    for own in fields["strategy"]
        .as_object_mut()
        .into_iter()
        .flat_map(Map::values_mut)
        .filter_map(|strategy| strategy.pointer_mut("/service/folder"))
    {
        *own = reach(own.as_str().unwrap_or("."))?;
    }
    remove_nulls(&mut fields);
    let text = toml::to_string(&fields).map_err(io::Error::other)?;
    fs::write(
        folder.join(WORKLOAD),
        format!(
            "# The cures that `lockbench verify` found for {}. Run this file to rank them.\n\n{text}",
            super::witness::one_line(&workload.name)
        ),
    )
}

/// TOML has no null.
fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(remove_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}
