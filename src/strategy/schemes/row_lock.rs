//! `row-lock`: the read locks its rows until the commit.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Role, Scheme};
use crate::backend::{Access, ReadMode, WriteMode};
use crate::model::Exclusion;
use crate::workload::Workload;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RowLock {
    wait: Wait,
}

#[derive(Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Wait {
    #[default]
    Block,
    Nowait,
}

impl Scheme for RowLock {
    fn access(&self) -> Access {
        Access {
            read: ReadMode::Locking {
                waits: self.wait == Wait::Block,
            },
            write: WriteMode::Unconditional,
        }
    }

    fn exclusion(&self) -> Exclusion {
        Exclusion::UntilCommit
    }

    fn role(&self, _: &Workload) -> Role {
        Role::Choice
    }

    fn caveat(&self) -> Option<String> {
        None
    }

    fn takes_lock_in_front(&self) -> bool {
        true
    }
}
