//! The `[strategy.*]` and `[retry]` tables. The registry checks what a strategy can honour.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Hazard, Isolation, OwnOptions, ScriptSource, ServiceSpec, Span, Statements};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StrategySpec {
    /// The strategy's name, if the label is something else.
    #[serde(rename = "use", skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// It may break the data: shown, never recommended, and no cause for exit 4.
    #[serde(rename = "unsafe")]
    pub is_unsafe: bool,
    pub order: Order,
    /// Overrides fields of the workload's `[retry]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<Retry>,
    /// An operation that finds this many of its process waiting for one of its keys is dropped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_waiters: Option<u32>,
    /// Gives the lock a server of its own: a throw-away one, or that of `--server NAME=URL`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// Puts the lock in front of the store's own scheme, such as "row-lock".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub then: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub granularity: Option<Granularity>,
    /// How long a lock outlives a holder that says nothing. The default is 30 s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<Span>,
    /// Extends the lease each time a third of it has passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renew: Option<bool>,
    /// Has the store refuse a holder whose lock has since been granted to another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fencing: Option<bool>,
    /// How many servers make up the lock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<u32>,
    /// For `adapter` and `http`: your program and its arguments. No shell reads it, and it runs in
    /// the workload's folder.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// The systems whose URLs the command gets, as LOCKBENCH_REDIS and so on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub servers: Vec<String>,
    /// How many processes of the command run: by default one for each client, or 1 for `http`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instances: Option<u32>,
    /// By operation: a script to run in place of its own.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub scripts: IndexMap<String, ScriptSource>,
    /// Fields that replace those of `[service]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceSpec>,
    /// For scripts or a service: it replaces the store's, and any that they set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub isolation: Option<Isolation>,
    /// Statements that run on this strategy's copy of the data, before each trial.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub setup: Statements,
    /// The hazards under which `lockbench verify` lets it break.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub accepts: Vec<Hazard>,
    /// The options that only this strategy has.
    #[serde(flatten)]
    #[schemars(skip)]
    pub own: OwnOptions,
}

impl StrategySpec {
    pub const MOST_INSTANCES: u32 = 1024;
    pub const DEFAULT_LEASE: Span = Span::millis(30_000);

    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    pub fn lease(&self) -> Span {
        self.lease.unwrap_or(Self::DEFAULT_LEASE)
    }

    pub fn is_global(&self) -> bool {
        self.granularity == Some(Granularity::Global)
    }

    pub fn is_fenced(&self) -> bool {
        self.fencing == Some(true)
    }
}

/// The order in which an operation's keys are locked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    #[default]
    Sorted,
    Drawn,
}

/// What one lock covers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(
    rename_all = "kebab-case",
    expecting = "write \"key\", \"key-set\", \"global\" or a number of stripes"
)]
pub enum Granularity {
    #[default]
    Key,
    /// One name for an operation's whole set of keys. Sets that only overlap do not meet.
    KeySet,
    Global,
    /// That many locks, which the keys share by their remainder.
    #[serde(untagged)]
    Stripes(u32),
}

/// What follows a conflict, a busy lock or a deadlock.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    /// The default is "full-jitter".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff: Option<Backoff>,
    /// The first delay. The default is 1 ms.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<Span>,
    /// The longest delay. The default is 50 ms.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<Span>,
    /// After this many attempts an operation gives up. By default it tries until its deadline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<u32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Backoff {
    None,
    Fixed,
    Exponential,
    #[default]
    FullJitter,
    Decorrelated,
}

impl Retry {
    /// These fields, and `fallback`'s where these are not given.
    pub fn over(&self, fallback: &Self) -> Self {
        Self {
            backoff: self.backoff.or(fallback.backoff),
            base: self.base.or(fallback.base),
            max: self.max.or(fallback.max),
            attempts: self.attempts.or(fallback.attempts),
        }
    }

    pub fn base(&self) -> Span {
        self.base
            .unwrap_or(Span::millis(1).min(self.max.unwrap_or(Span::millis(1))))
    }

    pub fn max(&self) -> Span {
        self.max.unwrap_or(Span::millis(50)).max(self.base())
    }

    pub(super) fn resolved(self) -> Self {
        Self {
            backoff: Some(self.backoff.unwrap_or_default()),
            base: Some(self.base()),
            max: Some(self.max()),
            attempts: self.attempts,
        }
    }
}
