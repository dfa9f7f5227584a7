//! The sections of a workload file. Their doc comments are the descriptions in the JSON Schema.
//!
//! An `Option` that has a default depends on other fields; [`Workload::resolve`] fills it.

use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    DrawnWork, Fault, KeyCount, OwnOptions, Retry, Share, Span, Statements, StrategySpec, Trace,
    Work,
};
use crate::model::{Kind, Nanos};

/// A lockbench workload.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Workload {
    /// Names the result. The default is the file's name.
    #[serde(default)]
    pub name: String,
    /// Reproduces the operations. By default one is drawn, printed and saved.
    #[serde(default)]
    pub seed: u64,
    #[serde(default)]
    pub store: StoreSpec,
    #[serde(default)]
    pub keys: Keys,
    /// What the clients do, by names of your choice.
    #[serde(default)]
    pub operation: IndexMap<String, OperationSpec>,
    #[serde(default)]
    pub load: Load,
    #[serde(default)]
    pub retry: Retry,
    /// `rtt` is added to every round trip. A system's or server's name overrides it there.
    #[serde(default)]
    pub network: IndexMap<String, Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slo: Option<Slo>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<Stop>,
    /// The strategies to compare, by label.
    #[serde(default)]
    pub strategy: IndexMap<String, StrategySpec>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fault: Vec<Fault>,
    /// The folder of the workload's file, in which its commands run.
    #[serde(skip)]
    pub folder: PathBuf,
}

/// Where the guarded data lives; the same for every strategy.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StoreSpec {
    pub kind: String,
    /// Whether a throw-away SQL store flushes its logs at each commit.
    pub durable: bool,
    /// Of a SQL store's sessions. The default is the server's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub isolation: Option<Isolation>,
    /// If false, each row is read and written by itself.
    pub transactions: bool,
    /// SQL that makes the tables of your own statements, before a trial. `{table}` is the trial's
    /// table.
    #[serde(skip_serializing_if = "Statements::is_empty")]
    pub setup: Statements,
    /// SQL that drops them again, after the trial.
    #[serde(skip_serializing_if = "Statements::is_empty")]
    pub teardown: Statements,
    /// The options that only one kind of store has.
    #[serde(flatten)]
    #[schemars(skip)]
    pub own: OwnOptions,
}

impl Default for StoreSpec {
    fn default() -> Self {
        Self {
            kind: "memory".into(),
            durable: true,
            isolation: None,
            transactions: true,
            own: OwnOptions::default(),
            setup: Statements::default(),
            teardown: Statements::default(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Isolation {
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

impl Isolation {
    pub fn sql(self) -> &'static str {
        match self {
            Self::ReadCommitted => "READ COMMITTED",
            Self::RepeatableRead => "REPEATABLE READ",
            Self::Serializable => "SERIALIZABLE",
        }
    }
}

/// The keys, and how often each is drawn.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Keys {
    pub count: u32,
    pub distribution: Distribution,
    /// How many of the first keys are hot. The default is 1%, and at least 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hot: Option<u32>,
    /// For `hotspot`: the share of draws that go to the hot keys.
    pub hot_share: Share,
    /// For `zipf`: the larger, the more skewed.
    pub exponent: f64,
    /// Each key's starting value. The default is 0, or 10^12 if an operation takes any away.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initial: Option<i64>,
    /// For `trace`: a CSV export, relative to the workload file. It sets `count`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// For `trace`: the header of the column of keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<String>,
    /// For `trace`: the header of a column of ISO or epoch times, at which the rows then arrive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_column: Option<String>,
    /// With `time_column`: 2 replays the trace twice as fast. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speed: Option<f64>,
    #[serde(skip)]
    pub trace: Option<Arc<Trace>>,
}

impl Default for Keys {
    fn default() -> Self {
        Self {
            count: 10_000,
            distribution: Distribution::Uniform,
            hot: None,
            hot_share: Share(0.8),
            exponent: 0.99,
            initial: None,
            file: None,
            column: None,
            time_column: None,
            speed: None,
            trace: None,
        }
    }
}

impl Keys {
    pub fn hot(&self) -> u32 {
        self.hot.unwrap_or((self.count / 100).max(1))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Distribution {
    Uniform,
    Hotspot,
    Zipf,
    Trace,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OperationSpec {
    pub kind: Kind,
    /// The default is 1, and 2 for a transfer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<KeyCount>,
    #[serde(default = "one::<i64>")]
    pub amount: i64,
    /// Work that needs no read. It is done once, before anything is taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Work>,
    /// Work between the read and the write.
    #[serde(default)]
    pub work: Work,
    /// Its part of the mix, against the other operations' weights.
    #[serde(default = "one::<f64>")]
    pub weight: f64,
    /// For a job: the time between ticks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every: Option<Span>,
    /// Further statements, in the transaction of the write. `:key`, `:amount` and `:id` are bound.
    #[serde(default, skip_serializing_if = "Statements::is_empty")]
    pub sql: Statements,
    /// Like `sql`, but first in the transaction, before the keys' rows are locked.
    #[serde(default, skip_serializing_if = "Statements::is_empty")]
    pub sql_before: Statements,
    /// A target for this operation alone. `[slo]` still covers all operations together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slo: Option<Slo>,
}

fn one<T: From<u8>>() -> T {
    1.into()
}

impl OperationSpec {
    /// Its fields that hold SQL, in the order in which they run.
    pub fn sql_fields(&self) -> [(&'static str, &Statements); 2] {
        [("sql_before", &self.sql_before), ("sql", &self.sql)]
    }

    pub fn all_sql(&self, table: &str) -> Vec<String> {
        self.sql_fields()
            .map(|(_, statements)| statements.on(table))
            .concat()
    }
    pub fn keys(&self) -> KeyCount {
        self.keys
            .unwrap_or(KeyCount::Exactly(if self.kind == Kind::Transfer {
                2
            } else {
                1
            }))
    }
}

/// How much is asked, and for how long.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Load {
    pub clients: u32,
    /// Arrivals a second, in an open loop. Leave it out for a closed loop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<f64>,
    pub arrivals: Spacing,
    /// In a closed loop: a client's rest between operations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub think: Option<Span>,
    /// Per server. The default is one per client where a wait blocks it, else three per thread.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<u32>,
    /// Counted from arrival; no new wait or attempt starts after it.
    pub deadline: Span,
    pub warmup: Span,
    /// The measured part of each trial.
    pub duration: Span,
    /// The number of rounds; with a `budget`, the least number.
    pub trials: u32,
    /// Adds rounds until the verdict is decided, or this much time under load is spent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Span>,
    /// A difference that is too small to choose by. The default is 10%.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub margin: Option<Share>,
    /// How many rounds may be run again because other processes took the CPU.
    pub retakes: u32,
}

impl Load {
    pub const MAX_TRIALS: u32 = 1_000;
    pub const DEFAULT_MARGIN: Share = Share(0.1);

    /// The time under load of one trial.
    pub fn trial_length(&self) -> Nanos {
        self.warmup.0 + self.duration.0
    }
}

impl Default for Load {
    fn default() -> Self {
        Self {
            clients: 64,
            rate: None,
            arrivals: Spacing::Poisson,
            think: None,
            connections: None,
            deadline: Span::millis(1000),
            warmup: Span::millis(1000),
            duration: Span::millis(5000),
            trials: 5,
            budget: None,
            margin: None,
            retakes: 0,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Spacing {
    Poisson,
    Even,
}

/// The service level that a strategy must meet.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Slo {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p99: Option<Span>,
    /// The least share of operations that are committed, rejected or skipped.
    pub success: Share,
}

impl Default for Slo {
    fn default() -> Self {
        Self {
            p99: None,
            success: Share(0.999),
        }
    }
}

/// Ends a run that is hurting its servers. Each rule is held against about a second of operations.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Stop {
    /// The highest share of operations that time out, give up, fail or get no answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_share: Option<Share>,
    /// The highest p99.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p99: Option<Span>,
}

impl Workload {
    /// Writes out every default, so that a saved result does not depend on a later release's.
    pub(super) fn resolve(&mut self) {
        if self.job_period().is_some() {
            (self.keys.count, self.keys.hot) = (1, None);
        }
        self.keys.hot = Some(self.keys.hot());
        self.keys.initial = Some(self.initial());
        self.retry = self.retry.resolved();
        for operation in self.operation.values_mut() {
            operation.keys = Some(operation.keys());
        }
        for (label, strategy) in &mut self.strategy {
            strategy.name.get_or_insert_with(|| label.clone());
        }
    }

    pub fn initial(&self) -> i64 {
        let drains = self
            .operation
            .values()
            .any(|operation| operation.kind.takes_away());
        self.keys
            .initial
            .unwrap_or(if drains { 1_000_000_000_000 } else { 0 })
    }

    pub fn job_period(&self) -> Option<Span> {
        self.operation
            .values()
            .find(|operation| operation.kind == Kind::Job)?
            .every
    }

    /// Each field that holds SQL, by its path.
    pub fn own_sql(&self) -> impl Iterator<Item = (Vec<&str>, &Statements)> {
        let scripts = [
            (vec!["store", "setup"], &self.store.setup),
            (vec!["store", "teardown"], &self.store.teardown),
        ];
        let operations = self.operation.iter().flat_map(|(name, operation)| {
            operation
                .sql_fields()
                .map(|(field, statements)| (vec!["operation", name, field], statements))
        });
        operations
            .chain(scripts)
            .filter(|(_, statements)| !statements.is_empty())
    }

    /// The operations that have an SLO of their own.
    pub fn operation_slos(&self) -> IndexMap<String, Slo> {
        self.operation
            .iter()
            .filter_map(|(name, operation)| Some((name.clone(), operation.slo?)))
            .collect()
    }

    pub fn has_slo(&self) -> bool {
        self.slo.is_some() || !self.operation_slos().is_empty()
    }

    /// Whether some read takes several keys.
    pub fn has_wide_reads(&self) -> bool {
        self.operation
            .values()
            .any(|operation| operation.kind == Kind::Read && operation.keys().bounds()[1] > 1)
    }

    /// The most keys that one operation takes.
    pub fn widest(&self) -> u32 {
        self.operation
            .values()
            .map(|operation| operation.keys().bounds()[1])
            .max()
            .unwrap_or(1)
    }

    /// Whether some write has work between its read and its write.
    pub fn works_on_what_it_read(&self) -> bool {
        self.operation
            .values()
            .any(|operation| operation.kind != Kind::Read && operation.work != Work::default())
    }

    /// The largest change that one write makes, if all writes go the same way.
    pub fn step(&self) -> Option<i64> {
        let writes = || {
            self.operation
                .values()
                .filter(|operation| operation.kind != Kind::Read)
        };
        let largest = writes().map(|operation| operation.amount).max()?;
        let all_are = |kind| writes().all(|operation| operation.kind == kind);
        all_are(Kind::Increment)
            .then_some(largest)
            .or(all_are(Kind::Debit).then_some(-largest))
    }

    /// Whether no value can ever rise.
    pub fn only_drains(&self) -> bool {
        self.operation
            .values()
            .all(|operation| matches!(operation.kind, Kind::Debit | Kind::Read))
    }

    /// A time that hardly any operation's work and pause together exceed.
    pub fn longest_hold(&self) -> Nanos {
        let longest = |work| match work {
            Work::Fixed(length) => length.0,
            Work::Drawn(DrawnWork::Exponential { mean }) => 20 * mean.0,
            Work::Drawn(DrawnWork::Lognormal { p99, .. }) => 10 * p99.0,
        };
        let work = self
            .operation
            .values()
            .map(|operation| longest(operation.work) + operation.before.map_or(0, longest));
        let pauses = self.fault.iter().map(|fault| {
            if let Fault::Pause { length, .. } = fault {
                length.0
            } else {
                0
            }
        });
        work.max().unwrap_or(0) + pauses.max().unwrap_or(0)
    }

    /// The delay to the server called `server`, which belongs to `system`.
    pub fn rtt(&self, server: &str, system: &str) -> Span {
        [server, system, "rtt"]
            .into_iter()
            .find_map(|name| self.network.get(name).copied())
            .unwrap_or_default()
    }
}
