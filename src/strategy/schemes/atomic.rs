//! `atomic`: one conditional statement, with no read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Role, Scheme};
use crate::backend::{Access, ReadMode, WriteMode};
use crate::workload::Workload;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Atomic {}

impl Scheme for Atomic {
    fn access(&self) -> Access {
        Access {
            read: ReadMode::Plain,
            write: WriteMode::Relative,
        }
    }

    fn role(&self, workload: &Workload) -> Role {
        if workload.works_on_what_it_read() {
            Role::Ceiling
        } else {
            Role::Choice
        }
    }

    fn holders(&self, _: &Workload) -> Option<u32> {
        None
    }

    fn caveat(&self) -> Option<String> {
        Some(
            "The whole rule must fit one statement: the application never sees the value first."
                .into(),
        )
    }
}
