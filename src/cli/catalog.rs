//! `lockbench list`.

use super::output::say;
use crate::model::Joined;
use crate::report::layout::sections;
use crate::report::table::Table;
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
    let strategies = Table::of(STRATEGIES)
        .words("STRATEGY", |row| row.name.into())
        .words("", |row| row.summary.into())
        .words("OWN OPTIONS", |row| {
            let fields = row.options().fields();
            fields
                .iter()
                .filter_map(|(name, field)| shown_option(name, field))
                .joined("\n")
        });
    let stores = Table::of(STORES.iter().copied())
        .words("STORE", |store| store.name().into())
        .words("STRATEGIES", |store| {
            let unserved = STRATEGIES
                .iter()
                .filter(|row| row.default_subject().access_on(*store).is_none());
            match Vec::from_iter(unserved.map(|row| row.name))[..] {
                [] => "all".into(),
                ref names => format!("all but {}", names.join(", ")),
            }
        });
    let workloads = Table::of(bundled::all())
        .words("WORKLOAD", |(name, _)| name.to_string())
        .words("", |(_, text)| bundled::summary(text).into());
    let programs = Table::of(SYSTEMS)
        .words("SERVER", |system| system.name().into())
        .words("PROGRAM", |system| match system.program() {
            Ok(path) => path.display().to_string(),
            Err(missing) => missing.to_string(),
        });
    let tables = [
        strategies.build(),
        stores.build(),
        workloads.build(),
        programs.build(),
    ];
    say(sections(tables.iter().map(Table::text)));
}
