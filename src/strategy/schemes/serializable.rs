//! `serializable`: the store refuses a transaction that overlapped another.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{REPEATS_WORK, Scheme, ScriptChange};
use crate::backend::{Access, ReadMode, WriteMode};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Serializable {}

impl Scheme for Serializable {
    fn access(&self) -> Access {
        Access {
            read: ReadMode::Serializable,
            write: WriteMode::Unconditional,
        }
    }

    fn over_script(&self) -> Option<ScriptChange> {
        Some(ScriptChange::Serializable)
    }

    fn caveat(&self) -> Option<String> {
        Some(REPEATS_WORK.into())
    }

    fn takes_lock_in_front(&self) -> bool {
        true
    }
}
