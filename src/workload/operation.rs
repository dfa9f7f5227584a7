//! The `[operation.*]` sections.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Count, ErrorAction, OneOrMany, RequestSpec, Scalar, ScriptSource, Slo, Span, Statements,
    StrategySpec, Work, Workload,
};
use crate::model::Kind;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("anyOf" = [{"required": ["kind"]}, {"required": ["steps"]}, {"required": ["script"]}, {"required": ["request"]}]))]
pub struct OperationSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
    /// In place of `kind`: your own transaction, in pgbench's language.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<ScriptSource>,
    /// In place of `kind`: requests to your `[service]`, sent in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub request: Vec<RequestSpec>,
    /// For requests or a script: values by name, each an expression like "random(1, 200)", or a SELECT of whose rows one is drawn.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub draw: IndexMap<String, Scalar>,
    /// For requests or a script: what an outside lock is taken on, like "show:{show}". By default, its keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locks: Option<OneOrMany>,
    /// For a script: what an error does, by its SQLSTATE or MySQL's number.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub on_error: IndexMap<String, ErrorAction>,
    /// The table that it draws from, if there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// The default is 1, and 2 for a transfer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<Count<u32>>,
    /// The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<Count<i64>>,
    /// In place of those four fields: several steps, which are all or nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<OperationStep>,
    /// For a read: if false it is a plain read, whatever the strategy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guarded: Option<bool>,
    /// Work that needs no read. It is done once, before anything is taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Work>,
    /// Work between the read and the write.
    #[serde(default)]
    pub work: Work,
    /// Its part of the mix, against the other operations' weights.
    #[serde(default = "one")]
    pub weight: f64,
    /// Arrivals a second of its own, outside the mix and the stages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<f64>,
    /// The values of a trace's `operation_column` that pick it, beside its name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub matches: Vec<String>,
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

fn one() -> f64 {
    1.0
}

/// What an operation does in one table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Step")]
#[serde(expecting = "struct Step")]
pub struct OperationStep {
    /// The table that it draws from, if there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    pub kind: Kind,
    /// The default is 1, and 2 for a transfer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<Count<u32>>,
    /// The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<Count<i64>>,
}

impl OperationStep {
    pub fn keys(&self) -> Count<u32> {
        let usual = if self.kind == Kind::Transfer { 2 } else { 1 };
        self.keys.unwrap_or(Count::Exactly(usual))
    }

    pub fn amount(&self) -> Count<i64> {
        self.amount.unwrap_or(Count::Exactly(1))
    }
}

impl OperationSpec {
    /// Whether the user's own code says what it does.
    pub fn is_own_code(&self) -> bool {
        self.script.is_some() || !self.request.is_empty()
    }

    /// For the user's own code: whether the outside lock of that strategy is taken around it.
    pub fn takes_lock(&self, strategy: &StrategySpec) -> bool {
        match &self.locks {
            Some(locks) => !locks.all().is_empty(),
            None => !self.steps().is_empty() || strategy.is_global(),
        }
    }

    /// Its fields that hold SQL, in the order in which they run.
    pub fn sql_fields(&self) -> [(&'static str, &Statements); 2] {
        [("sql_before", &self.sql_before), ("sql", &self.sql)]
    }

    pub fn all_sql(&self, table: &str) -> Vec<String> {
        self.sql_fields()
            .map(|(_, statements)| statements.on(table))
            .concat()
    }
    /// Its `steps`, or the one that its own fields make.
    pub fn steps(&self) -> Vec<OperationStep> {
        let has_keys = self.table.is_some() || self.keys.is_some() || self.amount.is_some();
        let of_script = (self.is_own_code() && has_keys).then_some(Kind::Increment);
        let own = self.kind.or(of_script).map(|kind| OperationStep {
            table: self.table.clone(),
            kind,
            keys: self.keys,
            amount: self.amount,
        });
        own.into_iter().chain(self.steps.clone()).collect()
    }

    /// Of several steps: a read if all are, else a debit if any takes away, else an increment.
    pub fn kind(&self) -> Kind {
        let kinds = || self.steps.iter().map(|step| step.kind);
        match self.kind {
            Some(kind) => kind,
            None if self.is_own_code() => Kind::Increment,
            None if kinds().all(|kind| kind == Kind::Read) => Kind::Read,
            None if kinds().any(Kind::takes_away) => Kind::Debit,
            None => Kind::Increment,
        }
    }

    pub fn is_plain_read(&self) -> bool {
        self.guarded == Some(false)
    }

    pub(super) fn resolve(&mut self) {
        if let Some(own) = self.steps().first().filter(|_| self.steps.is_empty()) {
            (self.keys, self.amount) = (Some(own.keys()), Some(own.amount()));
        }
        for step in &mut self.steps {
            (step.keys, step.amount) = (Some(step.keys()), Some(step.amount()));
        }
    }
}

impl Workload {
    /// The place of the step that takes its keys from the trace's rows, in their order.
    pub fn replaying_step(&self, operation: &OperationSpec) -> Option<usize> {
        let replays = |step: &OperationStep| self.table_of(step).1.trace.is_some();
        operation
            .steps()
            .iter()
            .position(replays)
            .filter(|_| operation.rate.is_none())
    }

    /// Each of the operation's steps, with the fewest and the most keys that it takes.
    pub fn steps_of(&self, operation: &OperationSpec) -> Vec<(OperationStep, [u32; 2])> {
        let replaying = self.replaying_step(operation);
        let with_keys = |(place, step): (usize, OperationStep)| {
            let [fewest, most] = step.keys().bounds();
            let trace = self.trace().filter(|_| replaying == Some(place));
            (
                step,
                [fewest, most.max(trace.map_or(0, |trace| trace.widest))],
            )
        };
        operation
            .steps()
            .into_iter()
            .enumerate()
            .map(with_keys)
            .collect()
    }

    /// The fewest and the most keys that the operation takes in all.
    pub fn keys_of(&self, operation: &OperationSpec) -> [u32; 2] {
        let steps = self.steps_of(operation);
        [0, 1].map(|end| {
            steps
                .iter()
                .map(|(_, keys)| keys[end])
                .fold(0, u32::saturating_add)
        })
    }
}
