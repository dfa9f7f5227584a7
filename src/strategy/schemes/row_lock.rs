//! `row-lock`: the read locks its rows until the commit.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Scheme, ScriptChange};
use crate::backend::{Access, ReadMode, WriteMode};
use crate::model::Exclusion;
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
    /// What it adds to a script's `SELECT`.
    pub fn clause(&self) -> String {
        let mode = match self.mode {
            Some(Mode::NoKeyUpdate) => "FOR NO KEY UPDATE",
            _ => "FOR UPDATE",
        };
        match self.wait {
            Wait::Block => mode.into(),
            Wait::Nowait => format!("{mode} NOWAIT"),
            Wait::SkipLocked => format!("{mode} SKIP LOCKED"),
        }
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
        self.lines
            .is_some()
            .then_some(("lines", "they are lines of a script; remove this"))
    }

    fn takes_lock_in_front(&self) -> bool {
        true
    }
}
