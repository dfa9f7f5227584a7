//! `lockbench list`.

use super::output::say;
use crate::report::layout::{sections, table};
use crate::strategy::registry::{STORES, STRATEGIES, SYSTEMS};
use crate::workload::{bundled, choices, plain_text};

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
