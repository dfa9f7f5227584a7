//! `none`: a plain read and a plain write. It is also what a lock guards.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Role, Scheme, ScriptChange};
use crate::backend::Access;
use crate::workload::Workload;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Unguarded {}

impl Scheme for Unguarded {
    fn access(&self) -> Access {
        Access::UNGUARDED
    }

    fn role(&self, _: &Workload) -> Role {
        Role::Control
    }

    fn over_script(&self) -> Option<ScriptChange> {
        Some(ScriptChange::Nothing)
    }
}
