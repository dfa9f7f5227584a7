//! `lockbench list` and `lockbench init`.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use super::output::{note, say};
use crate::model::Error;
use crate::report::layout::{sections, table};
use crate::strategy::registry::{STORES, STRATEGIES, SYSTEMS};
use crate::workload::{bundled, choices, plain_text, suggestion};

/// An option with its choices, or else with its default.
fn shown_option(name: &str, field: &serde_json::Value) -> Option<String> {
    let values = match &choices(field)[..] {
        [] => plain_text(field.get("default")?),
        choices => choices.join("|"),
    };
    Some(format!("{name} = {values}"))
}

pub fn list() {
    let strategies = STRATEGIES.iter().map(|row| {
        let choices: Vec<_> = row
            .options()
            .fields()
            .iter()
            .filter_map(|(name, field)| shown_option(name, field))
            .collect();
        vec![row.name.into(), row.summary.into(), choices.join("\n")]
    });
    let stores = STORES.iter().map(|store| {
        let unserved: Vec<_> = STRATEGIES
            .iter()
            .filter(|row| row.default_subject().access_on(*store).is_none())
            .map(|row| row.name)
            .collect();
        vec![
            store.name().into(),
            if unserved.is_empty() {
                "all".into()
            } else {
                format!("all but {}", unserved.join(", "))
            },
        ]
    });
    let workloads =
        bundled::all().map(|(name, text)| vec![name.into(), bundled::summary(text).into()]);
    let programs = SYSTEMS.iter().map(|system| {
        vec![
            system.name().into(),
            system.program().map_or_else(
                |missing| missing.to_string(),
                |path| path.display().to_string(),
            ),
        ]
    });
    say(sections([
        table(&["STRATEGY", "", "OWN OPTIONS"], &[0, 1, 2], strategies),
        table(&["STORE", "STRATEGIES"], &[0, 1], stores),
        table(&["WORKLOAD", ""], &[0, 1], workloads),
        table(&["SERVER", "PROGRAM"], &[0, 1], programs),
    ]));
}

pub fn init(name: &str, out: Option<PathBuf>) -> Result<(), Error> {
    let unknown = || {
        Error::Input(format!(
            "there is no bundled workload `{name}`; {}",
            suggestion(name, bundled::all().map(|(name, _)| name))
        ))
    };
    let (name, text) = bundled::find(name).ok_or_else(unknown)?;
    let path =
        out.unwrap_or_else(|| format!("{}.toml", name.rsplit('/').next().unwrap_or(name)).into());
    let written = File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| {
        Error::Input(format!(
            "cannot write {}: {error}; name another file with --out",
            path.display()
        ))
    })?;
    note(format!(
        "Wrote {0}. Edit it, and then: lockbench run {0}",
        path.display()
    ));
    Ok(())
}
