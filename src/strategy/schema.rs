//! The JSON Schema of a workload: its types, and the registry's names.

use indexmap::{IndexMap, IndexSet};
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::registry::{STORES, STRATEGIES};
use crate::workload::{Workload, choices};

/// The schema of each strategy's own options. Where several have one name, it takes the choices of
/// all.
fn own_options() -> IndexMap<String, Value> {
    let mut owners = IndexMap::<_, Vec<_>>::new();
    for row in STRATEGIES {
        for (name, field) in row.options().fields() {
            owners.entry(name).or_default().push((row.name, field));
        }
    }
    owners
        .into_iter()
        .map(|(name, fields)| (name, merged(&fields)))
        .collect()
}

fn merged(fields: &[(&str, Value)]) -> Value {
    let words: IndexSet<_> = fields
        .iter()
        .flat_map(|(_, field)| choices(field))
        .collect();
    if words.is_empty() {
        return fields[0].1.clone();
    }
    let describe = |(strategy, field): &(&str, Value)| {
        format!("For {strategy}: {}.", choices(field).join(" or "))
    };
    let uses: Vec<_> = fields.iter().map(describe).collect();
    json!({"description": uses.join(" "), "enum": Vec::from_iter(words)})
}

pub fn workload_schema() -> Value {
    // Draft 7 is the one that TOML editors know.
    let mut schema = SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<Workload>()
        .to_value();
    schema["required"] = json!(["operation", "strategy"]);
    let types = &mut schema["definitions"];
    types["StoreSpec"]["properties"]["kind"]["enum"] =
        STORES.iter().map(|store| store.name()).collect();

    types["StoreSpec"]["additionalProperties"] = false.into();
    for (name, field) in STORES.iter().flat_map(|store| store.options().fields()) {
        types["StoreSpec"]["properties"][name] = field;
    }
    let strategy = &mut types["StrategySpec"];
    strategy["additionalProperties"] = false.into();
    strategy["properties"]["use"]["enum"] = STRATEGIES.iter().map(|row| row.name).collect();
    for (name, field) in own_options() {
        strategy["properties"][name] = field;
    }
    let table = schema["properties"]["strategy"]["additionalProperties"].clone();
    let labels = STRATEGIES.iter().map(|row| {
        (
            row.name.to_owned(),
            json!({"description": row.summary, "allOf": [table]}),
        )
    });
    schema["properties"]["strategy"]["properties"] = Value::Object(labels.collect());
    schema
}
