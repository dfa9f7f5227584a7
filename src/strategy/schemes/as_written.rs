//! `as-written`: the user's scripts, with nothing added.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Scheme, ScriptChange};
use crate::backend::Access;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct AsWritten {}

impl Scheme for AsWritten {
    /// Like a row lock, it needs a SQL store.
    fn access(&self) -> Access {
        Access::ROW_LOCK
    }

    fn over_script(&self) -> Option<ScriptChange> {
        Some(ScriptChange::Nothing)
    }

    fn needs_script(&self) -> Option<(&'static str, &'static str)> {
        let cure = "as-written runs your own code; give each operation a `script` or requests, or use `none`";
        Some(("use", cure))
    }
}
