//! `optimistic`: the write succeeds only if the version is still the one that was read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{REPEATS_WORK, Scheme};
use crate::backend::Access;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Optimistic {}

impl Scheme for Optimistic {
    fn access(&self) -> Access {
        Access::OPTIMISTIC
    }

    fn caveat(&self) -> Option<String> {
        Some(REPEATS_WORK.into())
    }

    fn takes_lock_in_front(&self) -> bool {
        true
    }
}
