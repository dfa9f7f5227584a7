//! The sections of a workload file. Their doc comments are the descriptions in the JSON Schema.
//!
//! An `Option` that has a default depends on other fields; [`Workload::resolve`] fills it.

use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    CheckSpec, Compiled, DrawnWork, Fault, Keys, Load, OperationSpec, OwnOptions, Retry, Scalar,
    SchemaEntry, SchemaSpec, ServiceSpec, Share, Span, Statements, StrategySpec, VerifySpec, Work,
};
use crate::model::{Kind, Nanos};
use crate::script::Syntax;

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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<Keys>,
    /// In place of `[keys]`: several tables, each with keys of its own.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub table: IndexMap<String, Keys>,
    /// Values for the scripts, as pgbench's -D gives them.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub variables: IndexMap<String, Scalar>,
    /// What the clients do, by names of your choice.
    #[serde(default)]
    pub operation: IndexMap<String, OperationSpec>,
    /// Rules that your data must keep, by names of your choice.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub check: IndexMap<String, CheckSpec>,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<VerifySpec>,
    /// The strategies to compare, by label.
    #[serde(default)]
    pub strategy: IndexMap<String, StrategySpec>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fault: Vec<Fault>,
    /// The folder of the workload's file, in which its commands run.
    #[serde(skip)]
    pub folder: PathBuf,
    /// Its name among the bundled workloads, beside which its files lie.
    #[serde(skip)]
    pub bundled_as: Option<String>,
    /// Empty in a result that was opened.
    #[serde(skip)]
    pub compiled: Arc<Compiled>,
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
    /// If false, SQL statements go as plain text, as a pooler may need.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prepared: Option<bool>,
    /// Files of SQL, dumps or commands, loaded in order into a database of the run's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<SchemaSpec>,
    /// In place of a schema: the operations run on the tables that the URL's database has, and change them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub existing: Option<bool>,
    /// Whether a SQL server is sampled for its waits and deadlocks. By default it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample_waits: Option<bool>,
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

impl StoreSpec {
    pub fn schema(&self) -> &[SchemaEntry] {
        match &self.schema {
            None => &[],
            Some(SchemaSpec::One(only)) => std::slice::from_ref(only),
            Some(SchemaSpec::Many(all)) => all,
        }
    }

    /// Like "dump.sql, seed.sql".
    pub fn schema_in_words(&self) -> String {
        Vec::from_iter(self.schema().iter().map(SchemaEntry::to_string)).join(", ")
    }

    pub fn is_existing(&self) -> bool {
        self.existing == Some(true)
    }

    pub fn prepares(&self) -> bool {
        self.prepared != Some(false)
    }
}

impl Default for StoreSpec {
    fn default() -> Self {
        Self {
            kind: "memory".into(),
            durable: true,
            isolation: None,
            transactions: true,
            prepared: None,
            schema: None,
            existing: None,
            sample_waits: None,
            own: OwnOptions::default(),
            setup: Statements::default(),
            teardown: Statements::default(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Isolation {
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

impl Isolation {
    /// The statement that makes it a session's default.
    pub fn for_session(self, syntax: Syntax) -> String {
        match syntax {
            Syntax::Postgres => format!("SET default_transaction_isolation = '{}'", self.sql()),
            Syntax::MySql => format!("SET SESSION TRANSACTION ISOLATION LEVEL {}", self.sql()),
        }
    }

    pub fn sql(self) -> &'static str {
        match self {
            Self::ReadCommitted => "READ COMMITTED",
            Self::RepeatableRead => "REPEATABLE READ",
            Self::Serializable => "SERIALIZABLE",
        }
    }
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
        self.resolve_tables();
        self.retry = self.retry.resolved();
        self.operation.values_mut().for_each(OperationSpec::resolve);
        for (label, strategy) in &mut self.strategy {
            strategy.name.get_or_insert_with(|| label.clone());
        }
    }

    pub fn job_period(&self) -> Option<Span> {
        self.operation
            .values()
            .find(|operation| operation.kind == Some(Kind::Job))?
            .every
    }

    pub fn is_closed_loop(&self) -> bool {
        self.rate().is_none() && self.job_period().is_none()
    }

    /// Whether some operation has statements of the user's beside lockbench's own.
    pub fn runs_own_sql(&self) -> bool {
        self.own_sql().any(|(path, _)| path[0] == "operation")
    }

    pub fn leaves_sql_unchecked(&self) -> bool {
        self.runs_own_sql() && self.check.is_empty()
    }

    /// The work that every operation does between its read and its write.
    pub fn least_work(&self) -> Nanos {
        let least = |operation: &OperationSpec| match operation.work {
            Work::Fixed(length) => length.0,
            Work::Drawn(_) => 0,
        };
        self.operation.values().map(least).min().unwrap_or(0)
    }

    /// The most that one operation can take from a key.
    pub fn largest_amount(&self) -> i64 {
        let steps = self.operation.values().flat_map(OperationSpec::steps);
        let of_trace = self.trace().and_then(|trace| trace.amounts());
        let bounds = steps.map(|step| step.amount().bounds()).chain(of_trace);
        bounds.flatten().map(i64::abs).max().unwrap_or(0)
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
        let setups = self
            .strategy
            .iter()
            .map(|(label, spec)| (vec!["strategy", label, "setup"], &spec.setup));
        operations
            .chain(scripts)
            .chain(setups)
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
            .any(|operation| operation.kind() == Kind::Read && self.keys_of(operation)[1] > 1)
    }

    /// The most keys that one operation takes.
    pub fn widest(&self) -> u32 {
        self.operation
            .values()
            .map(|operation| self.keys_of(operation)[1])
            .max()
            .unwrap_or(1)
    }

    /// Whether some write has work between its read and its write.
    pub fn works_on_what_it_read(&self) -> bool {
        self.operation
            .values()
            .any(|operation| operation.kind() != Kind::Read && operation.work != Work::default())
    }

    pub fn has_plain_reads(&self) -> bool {
        self.operation.values().any(OperationSpec::is_plain_read)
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
