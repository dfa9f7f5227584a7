//! `optimistic`: the write succeeds only if the version is still the one that was read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{REPEATS_WORK, Role, Scheme};
use crate::backend::Access;
use crate::model::Exclusion;
use crate::workload::Workload;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Optimistic {}

impl Scheme for Optimistic {
    fn access(&self) -> Access {
        Access::OPTIMISTIC
    }

    fn exclusion(&self) -> Exclusion {
        Exclusion::Never
    }

    fn role(&self, _: &Workload) -> Role {
        Role::Choice
    }

    fn caveat(&self) -> Option<String> {
        Some(REPEATS_WORK.into())
    }

    fn takes_lock_in_front(&self) -> bool {
        true
    }
}
