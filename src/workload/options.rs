//! Options that only one strategy or store has. The workload keeps them as they were written, and
//! their owner reads them as a type of its own.

use indexmap::IndexMap;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Problem, ensure, plain_text, suggestion};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct OwnOptions(IndexMap<String, Value>);

impl OwnOptions {
    /// Call it only after an [`OptionSet`] of `T` has resolved them.
    pub fn get<T: DeserializeOwned>(&self) -> T {
        self.parse().expect("the options were checked")
    }

    /// Writes each field of `options` over the one of that name.
    pub fn set(&mut self, options: &impl Serialize) {
        if let Value::Object(fields) = serde_json::json!(options) {
            self.0.extend(fields);
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        serde_path_to_error::deserialize(serde_json::json!(self.0))
            .map_err(|error| Problem::of_type(error.path(), &error.inner().to_string()))
    }
}

/// For a strategy or store that has no options of its own.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct NoOptions {}

/// A struct of options, with its type erased so that it fits the registry.
#[derive(Clone, Copy)]
pub struct OptionSet {
    schema: fn() -> Value,
    fill_defaults: fn(&mut OwnOptions) -> Result<(), Problem>,
}

impl OptionSet {
    pub const NONE: Self = Self::of::<NoOptions>();

    pub const fn of<T: Serialize + DeserializeOwned + JsonSchema>() -> Self {
        Self {
            schema: || {
                let settings =
                    SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
                settings
                    .into_generator()
                    .into_root_schema_for::<T>()
                    .to_value()
            },
            fill_defaults: |options| options.parse::<T>().map(|parsed| options.set(&parsed)),
        }
    }

    /// The JSON Schema of each option, by name.
    pub fn fields(&self) -> Map<String, Value> {
        (self.schema)()["properties"]
            .as_object()
            .cloned()
            .unwrap_or_default()
    }

    /// Checks the options that it knows, and writes out their defaults. `table` is where they
    /// stand.
    pub fn resolve(&self, options: &mut OwnOptions, table: &[&str]) -> Result<(), Problem> {
        for (name, schema) in self.fields() {
            let choices = choices(&schema);
            if let Some(value) = options
                .0
                .get(&name)
                .filter(|_| !choices.is_empty())
                .map(plain_text)
            {
                let message = format!("unknown value `{value}`; {}", suggestion(&value, &choices));
                ensure(
                    choices.contains(&value.as_str()),
                    &[table, &[&name]].concat(),
                    message,
                )?;
            }
        }
        (self.fill_defaults)(options).map_err(|problem| problem.within(table))
    }
}

/// The words that an option may be, the default first; none if it is not such an option.
pub fn choices(schema: &Value) -> Vec<&str> {
    schema["enum"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .collect()
}
