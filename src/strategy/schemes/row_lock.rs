//! `row-lock`: the read locks its rows until the commit.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Scheme, ScriptChange};
use crate::backend::{Access, ReadMode, WriteMode};
use crate::model::Exclusion;
use crate::relay::RowLocks;
use crate::workload::{Refusal, StrategySpec, Workload};

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RowLock {
    pub wait: Wait,
    #[serde(skip_serializing_if = "Option::is_none")]
    mode: Option<Mode>,
    /// For scripts: the lines of the SELECTs to lock, or a list of them for each operation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<Lines>,
    /// For a service: the tables whose SELECTs to lock. By default, those that it writes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tables: Option<Vec<String>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Wait {
    #[default]
    Block,
    Nowait,
    SkipLocked,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Mode {
    Update,
    NoKeyUpdate,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "write a list of lines like [4], or { book = [4] }"
)]
pub enum Lines {
    InAny(Vec<u32>),
    ByOperation(IndexMap<String, Vec<u32>>),
}

impl RowLock {
    /// What it adds to a `SELECT`, before and after any `OF`.
    fn clause_parts(&self) -> [String; 2] {
        let mode = match self.mode {
            Some(Mode::NoKeyUpdate) => "FOR NO KEY UPDATE",
            _ => "FOR UPDATE",
        };
        let wait = match self.wait {
            Wait::Block => "",
            Wait::Nowait => " NOWAIT",
            Wait::SkipLocked => " SKIP LOCKED",
        };
        [mode.into(), wait.into()]
    }

    pub fn clause(&self) -> String {
        self.clause_parts().concat()
    }

    pub fn over_service(&self) -> Result<RowLocks, Refusal> {
        if self.lines.is_some() {
            return Err((
                "lines",
                "they are lines of a script; for a service, write tables = [\"products\"]".into(),
            ));
        }
        let plain = |name: &String| {
            name.rsplit('.')
                .next()
                .unwrap_or(name)
                .trim_matches(['"', '`'])
                .to_lowercase()
        };
        Ok(RowLocks {
            clause: self.clause_parts(),
            tables: self
                .tables
                .as_ref()
                .map(|tables| tables.iter().map(plain).collect()),
        })
    }
}

impl Scheme for RowLock {
    fn access(&self) -> Access {
        Access {
            read: ReadMode::Locking {
                waits: self.wait == Wait::Block,
                spares_key: self.mode == Some(Mode::NoKeyUpdate),
            },
            write: WriteMode::Unconditional,
        }
    }

    fn exclusion(&self) -> Exclusion {
        Exclusion::UntilCommit
    }

    fn over_script(&self) -> Option<ScriptChange> {
        Some(ScriptChange::RowLock(self.clone()))
    }

    fn validate(&self, _: &StrategySpec, workload: &Workload) -> Result<(), Refusal> {
        if self.mode == Some(Mode::NoKeyUpdate) && workload.store.kind != "postgres" {
            let cure = "only PostgreSQL has that mode; write \"update\"";
            return Err(("mode", cure.into()));
        }
        Ok(())
    }

    fn needs_script(&self) -> Option<(&'static str, &'static str)> {
        if self.wait == Wait::SkipLocked {
            let cure =
                "only a script can go on without a locked row; write \"nowait\", or use `split`";
            return Some(("wait", cure));
        }
        if self.tables.is_some() {
            return Some(("tables", "it is for a [service]; remove this"));
        }
        self.lines
            .is_some()
            .then_some(("lines", "they are lines of a script; remove this"))
    }

    fn takes_lock_in_front(&self) -> bool {
        true
    }
}

/// What a strategy adds to a `SELECT`; none if it is not `row-lock`.
pub fn row_lock_clause(spec: &StrategySpec) -> Option<String> {
    let options = spec.own.parse::<RowLock>().ok()?;
    (spec.name() == "row-lock").then(|| options.clause())
}
