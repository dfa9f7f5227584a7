//! The cures of a race: their words, their scripts, and the workload that ranks them.

use std::path::Path;
use std::{fs, io};

use serde::Serialize;
use serde_json::{Map, Value, json};
use similar::{ChangeTag, TextDiff};

use super::race::searches;
use super::witness::{one_line, shortened};
use crate::model::Joined;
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
            shortened(statement),
            String::from_iter(comment.iter().map(|text| format!(" {}", one_line(text))))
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
        _ => cure.changes.iter().map(words).joined("; "),
    }
}

/// Gives the cures of the entry at `place` their words, and the names of their files.
pub fn describe(result: &mut RunResult, place: usize) {
    let Some(search) = &mut result.safety[place].search else {
        return;
    };
    let gone = match search.races[..] {
        [] => "no deadlock and no race",
        _ => "no race",
    };
    let cures = search.cures.iter_mut();
    for cure in cures.filter(|cure| !cure.changes.is_empty()) {
        let mut changes = cure.changes.iter().map(words).joined("; ");
        changes[..1].make_ascii_uppercase();
        let but = match (cure.can_deadlock, cure.can_fail) {
            (true, true) => ", but it can deadlock or fail with an error",
            (true, false) => ", but it can deadlock",
            (false, true) => ", but it can fail with an error",
            (false, false) => "",
        };
        let schedules = counted(cure.schedules, "schedule");
        cure.text = format!("{changes}. Tried: {gone} in {schedules}{but}");
        let file = |(number, operation): (usize, &String)| {
            cure.script(operation)?;
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
            let file = match operation.bytes().all(is_plain) {
                true => format!("{}-{operation}.sql", cure.label),
                false => format!("{}-{number}.sql", cure.label),
            };
            Some((operation.clone(), file))
        };
        let operations = result.workload.operation.keys().enumerate();
        cure.scripts = operations.filter_map(file).collect();
    }
}

pub fn view(result: &RunResult, row: &Safety, cure: &Cure) -> CureView {
    let mut lines = Vec::new();
    for (operation, file) in &cure.scripts {
        let old = result.workload.script_of(&row.strategy, operation);
        let old = format!("{}\n", old.map_or("", ScriptSource::text).trim_end());
        let diff = TextDiff::from_lines(old.as_str(), cure.script(operation).unwrap_or_default());
        let changes = diff.iter_all_changes();
        let changed = Vec::from_iter(changes.filter(|change| change.tag() != ChangeTag::Equal));
        if !changed.is_empty() {
            lines.push(format!("{file}:"));
        }
        for change in changed {
            let line = change.old_index().or(change.new_index()).unwrap_or(0) + 1;
            let (sign, text) = (change.tag(), change.value().trim_end());
            lines.push(format!("{line:>3} {sign} {text}"));
        }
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
    let scripts = all(result).flat_map(|cure| {
        let files = cure.scripts.iter();
        files.filter_map(|(operation, file)| Some((file.clone(), cure.script(operation)?.into())))
    });
    scripts.collect()
}

/// Gives each cure the command that ranks them, once the result is saved in `folder`.
pub fn name_command(result: &mut RunResult, folder: &Path) {
    let path = folder.join(WORKLOAD).display().to_string();
    let run = CommandLine::new("run", &path);
    let step = result.environment.command.on_same_servers(run).step("");
    let searches = result.safety.iter_mut().flat_map(|row| &mut row.search);
    for cure in searches.flat_map(|search| &mut search.cures) {
        cure.command = step.command.clone().unwrap_or_default();
    }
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
            let mut bundled = workload.open_file(file)?;
            io::copy(&mut bundled, &mut fs::File::create(folder.join(name))?)?;
            return Ok(name.to_string_lossy().into());
        }
        let path = workload.folder.join(file).canonicalize()?;
        let relative = pathdiff::diff_paths(&path, folder.canonicalize()?);
        Ok(relative.unwrap_or(path).to_string_lossy().into())
    };
    let mut fields = serde_json::to_value(workload)?;
    fields["name"] = format!("{}-cures", workload.name).into();
    let service = workload.service.as_ref();
    let usual_folder = service.and_then(|service| service.folder.as_deref());
    let usual_folder = usual_folder.unwrap_or(".");
    let schema = workload.store.schema().iter().map(|entry| match entry {
        SchemaEntry::File(file) => reach(file),
        SchemaEntry::Command { command, folder } => {
            let folder = reach(folder.as_deref().unwrap_or(usual_folder))?;
            Ok(json!({"command": command, "folder": folder}))
        }
    });
    fields["store"]["schema"] = schema.collect::<io::Result<_>>()?;
    if workload.service.is_some() {
        fields["service"]["folder"] = reach(usual_folder)?;
    }
    let tables = workload.table.keys();
    let traces = tables.map(|name| format!("/table/{name}/file"));
    for pointer in traces.chain(["/keys/file".into()]) {
        if let Some(file) = fields.pointer_mut(&pointer).filter(|file| file.is_string()) {
            *file = reach(file.as_str().unwrap_or_default())?;
        }
    }
    fields["strategy"] = Map::new().into();
    for cure in all(result) {
        let mut strategy = Value::from(cure.strategy.clone());
        if !cure.scripts.is_empty() {
            strategy["scripts"] = json!(cure.scripts);
        }
        if let Some(own) = strategy.pointer_mut("/service/folder") {
            *own = reach(own.as_str().unwrap_or("."))?;
        }
        fields["strategy"][&cure.label] = strategy;
    }
    remove_nulls(&mut fields);
    let text = toml::to_string(&fields).map_err(io::Error::other)?;
    let name = one_line(&workload.name);
    let heading = format!("# The cures that `lockbench verify` found for {name}.");
    let text = format!("{heading} Run this file to rank them.\n\n{text}");
    fs::write(folder.join(WORKLOAD), text)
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
