//! The options of `http`.

use hyper::Method;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::workload::Refusal;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Service {
    /// For `http`: where each operation goes, with {key}, {key2}, {keys}, {amount}, {amounts}, {id},
    /// {operation} and {port}.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub url: String,
    /// For `http`: the request's method.
    pub method: String,
    /// For `http`: the request's body, with the same placeholders as `url`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub body: String,
    /// For `http`: further headers. ${NAME} here, in a URL or in the body is read from the environment, and not saved.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub headers: IndexMap<String, String>,
    /// For `http`: what each status means. Any other leaves the outcome unknown.
    pub status: Statuses,
    /// For `http`: a query for each key and its value, or a URL with {key} that answers with the value.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub read_back: String,
    /// For `http`: a PEM file of the authorities to trust, in place of the system's.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub ca: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Statuses {
    pub committed: Vec<u16>,
    pub rejected: Vec<u16>,
    /// Nothing was written, and the request is sent again. By default that is 429; a 503 is then
    /// sent again too, but the audit allows for its having been written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<Vec<u16>>,
}

impl Statuses {
    pub fn retry(&self) -> &[u16] {
        self.retry.as_deref().unwrap_or(&[429])
    }
}

impl Default for Statuses {
    fn default() -> Self {
        Self {
            committed: vec![200],
            rejected: vec![409],
            retry: None,
        }
    }
}

impl Default for Service {
    fn default() -> Self {
        Self {
            url: String::new(),
            method: "POST".into(),
            body: String::new(),
            headers: IndexMap::new(),
            status: Statuses::default(),
            read_back: String::new(),
            ca: String::new(),
        }
    }
}

impl Service {
    pub fn reads_back_by_url(&self) -> bool {
        self.read_back
            .trim_start()
            .to_lowercase()
            .starts_with("http")
    }

    pub fn method(&self) -> Result<Method, Refusal> {
        let method = self.method.to_uppercase().parse();
        method.map_err(|_| ("method", "write one like \"POST\"".into()))
    }
}
