//! The fields for an application of the user's: its `[service]`, its requests, and the commands that make its tables.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{StrategySpec, Workload};
use crate::model::regex;

/// Your application. It reaches its servers through lockbench's relay.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ServiceSpec {
    /// Its program and arguments, with {port}. No shell reads it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Vec<String>>,
    /// Further variables, with {port}, {store} and {redis}, and with parts like {store.port}.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<IndexMap<String, String>>,
    /// ["redis"] if it needs one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub servers: Option<Vec<String>>,
    /// How many of it run under load. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instances: Option<u32>,
    /// Where it runs. The default is the workload's folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
}

impl ServiceSpec {
    pub fn command(&self) -> &[String] {
        self.command.as_deref().unwrap_or_default()
    }

    pub fn servers(&self) -> &[String] {
        self.servers.as_deref().unwrap_or_default()
    }

    pub fn instances(&self) -> u32 {
        self.instances.unwrap_or(1)
    }

    pub fn needs_redis(&self) -> bool {
        self.servers()
            .iter()
            .any(|name| name.eq_ignore_ascii_case("redis"))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RequestSpec {
    /// A path like "/baskets/{basket}/checkout".
    pub url: String,
    /// The default is POST if there is a body, and else GET.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// ${NAME} here, in the url or in the body is read from the environment, and not saved.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub headers: IndexMap<String, String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub body: String,
    /// Values of the answer, by the names that later requests use.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub capture: IndexMap<String, CaptureSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<StatusSpec>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CaptureSpec {
    /// A JSON pointer, like "/id".
    Json(String),
    Header(String),
    Cookie(String),
    /// Its first group in the body, or else the whole match.
    Regex(String),
}

/// Each list replaces its default. Any other status leaves the outcome unknown.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct StatusSpec {
    /// By default any 2xx or 3xx.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub committed: Option<Vec<u16>>,
    /// By default any 4xx but 429.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected: Option<Vec<u16>>,
    /// By default 429.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<Vec<u16>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    Accepted,
    Rejected,
    Retry,
    Unknown,
}

impl RequestSpec {
    pub fn method(&self) -> String {
        let usual = if self.body.is_empty() { "GET" } else { "POST" };
        self.method
            .as_deref()
            .unwrap_or(usual)
            .trim()
            .to_uppercase()
    }

    /// Like "POST /checkout".
    pub fn title(&self) -> String {
        format!("{} {}", self.method(), self.url)
    }

    /// Each field in which a placeholder may stand, by its name.
    pub fn texts(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let headers = self.headers.values().map(|value| ("headers", value));
        [("url", &self.url), ("body", &self.body)]
            .into_iter()
            .chain(headers)
    }

    pub fn meaning(&self, status: u16) -> Meaning {
        const USUAL: StatusSpec = StatusSpec {
            committed: None,
            rejected: None,
            retry: None,
        };
        let given = self.status.as_ref().unwrap_or(&USUAL);
        let classes = [
            (
                Meaning::Accepted,
                &given.committed,
                (200..400).contains(&status),
            ),
            (Meaning::Retry, &given.retry, status == 429),
            (
                Meaning::Rejected,
                &given.rejected,
                (400..500).contains(&status),
            ),
        ];
        let listed = classes
            .iter()
            .find(|(_, list, _)| list.as_ref().is_some_and(|list| list.contains(&status)));
        let usual = || {
            classes
                .iter()
                .find(|(_, list, is_usual)| list.is_none() && *is_usual)
        };
        listed
            .or_else(usual)
            .map_or(Meaning::Unknown, |(meaning, ..)| *meaning)
    }
}

/// The names in braces, like `buyer.token`. `${NAME}` is none of them.
pub fn placeholders(text: &str) -> impl Iterator<Item = &str> {
    let all = regex!(r"\\.|\$?\{(\w+(?:\.\w+)?)\}").captures_iter(text);
    all.filter(|found| found[0].starts_with('{'))
        .filter_map(|found| Some(found.get(1)?.as_str()))
}

/// One entry, or several.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "write a file's name in quotes, or { command = [\"…\"] }, or a list of those"
)]
pub enum SchemaSpec {
    Many(Vec<SchemaEntry>),
    One(SchemaEntry),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub enum SchemaEntry {
    File(String),
    Command {
        /// A program that makes tables or rows. It gets the service's variables.
        command: Vec<String>,
        /// Where it runs. The default is the service's folder.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        folder: Option<String>,
    },
}

impl SchemaEntry {
    pub fn file(&self) -> Option<&str> {
        match self {
            Self::File(file) => Some(file),
            Self::Command { .. } => None,
        }
    }
}

impl std::fmt::Display for SchemaEntry {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File(file) => file.fmt(formatter),
            Self::Command { command, .. } => {
                write!(formatter, "what `{}` makes", command.join(" "))
            }
        }
    }
}

impl Workload {
    /// Its operations all have requests, or none has.
    pub fn has_requests(&self) -> bool {
        self.operation
            .values()
            .any(|operation| !operation.request.is_empty())
    }

    /// `[service]`, with the fields that the strategy replaces.
    pub fn service_of(&self, spec: &StrategySpec) -> Option<ServiceSpec> {
        let (usual, own) = (
            self.service.clone()?,
            spec.service.clone().unwrap_or_default(),
        );
        Some(ServiceSpec {
            command: own.command.or(usual.command),
            env: own.env.or(usual.env),
            servers: own.servers.or(usual.servers),
            instances: own.instances.or(usual.instances),
            folder: own.folder.or(usual.folder),
        })
    }

    /// `number` counts from 1.
    pub fn request(&self, operation: &str, number: u32) -> Option<&RequestSpec> {
        self.operation
            .get(operation)?
            .request
            .get((number as usize).checked_sub(1)?)
    }

    /// Whether all requests of one operation are the same, but for `{id}`.
    pub fn has_only_equal_requests(&self) -> bool {
        let is_fixed = |operation: &super::OperationSpec| {
            operation.draw.is_empty() && operation.keys.is_none()
        };
        self.has_requests() && self.operation.values().all(is_fixed)
    }
}
