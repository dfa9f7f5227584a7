//! The JSON Schema of a workload: its types, and the registry's names.

use indexmap::{IndexMap, IndexSet};
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::registry::{STORES, STRATEGIES};
use crate::workload::Workload;

pub fn workload_schema() -> Value {
    // Draft 7 is the one that TOML editors know.
    let mut schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<Workload>().to_value();
    schema["required"] = json!(["operation", "strategy"]);
    let types = &mut schema["definitions"];
    types["StoreSpec"]["properties"]["kind"]["enum"] = STORES.iter().map(|store| store.name()).collect();

    let mut options = IndexMap::<_, (Vec<_>, IndexSet<_>)>::new();
    for (row, choice) in STRATEGIES.iter().flat_map(|row| row.choices().iter().map(move |choice| (row, choice))) {
        let (uses, values) = options.entry(choice.name).or_default();
        uses.push(format!("For {}: {}.", row.name, choice.values.join(" or ")));
        values.extend(choice.values);
    }
    let strategy = &mut types["StrategySpec"];
    strategy["additionalProperties"] = false.into();
    strategy["properties"]["use"]["enum"] = STRATEGIES.iter().map(|row| row.name).collect();
    for (name, (uses, values)) in options {
        strategy["properties"][name] = json!({"description": uses.join(" "), "enum": Vec::<&&str>::from_iter(values)});
    }
    let table = schema["properties"]["strategy"]["additionalProperties"].clone();
    let labels =
        STRATEGIES.iter().map(|row| (row.name.to_owned(), json!({"description": row.summary, "allOf": [table]})));
    schema["properties"]["strategy"]["properties"] = Value::Object(labels.collect());
    schema
}
