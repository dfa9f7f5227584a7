//! The options of the Redis store and locks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StoreOptions {
    /// Whether a throw-away Redis store writes each change to disk.
    pub append_only: bool,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct LockServerOptions {
    /// Whether the lock's throw-away Redis writes each change to disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub append_only: Option<bool>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LockOptions {
    pub wait: Wait,
    pub release: ReleaseBy,
    pub acquire: Acquire,
    /// Whether the lock's Redis is a Cluster. A throw-away one has three primaries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<bool>,
    #[serde(flatten)]
    pub server: LockServerOptions,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Wait {
    #[default]
    Poll,
    Notify,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ReleaseBy {
    #[default]
    Script,
    Native,
    Del,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Acquire {
    #[default]
    SetNx,
    GetThenSet,
}
