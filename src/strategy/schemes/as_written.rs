//! `as-written`: the user's scripts, with nothing added.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Role, Scheme, ScriptChange};
use crate::backend::Access;
use crate::model::Exclusion;
use crate::workload::{Refusal, StrategySpec, Workload};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct AsWritten {}

impl Scheme for AsWritten {
    /// Like a row lock, it needs a SQL store.
    fn access(&self) -> Access {
        Access::ROW_LOCK
    }

    fn exclusion(&self) -> Exclusion {
        Exclusion::Never
    }

    fn role(&self, _: &Workload) -> Role {
        Role::Choice
    }

    fn caveat(&self) -> Option<String> {
        None
    }

    fn over_script(&self) -> Option<ScriptChange> {
        Some(ScriptChange::Nothing)
    }

    fn validate(&self, _: &StrategySpec, workload: &Workload) -> Result<(), Refusal> {
        let cure = "as-written runs your scripts; give each operation a `script`, or use `none`";
        workload
            .runs_scripts()
            .then_some(())
            .ok_or(("use", cure.into()))
    }
}
