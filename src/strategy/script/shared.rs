//! What the interpreters of one worker thread have in common.

use std::sync::Arc;

use super::program::{Scripts, Unlockable};
use crate::backend::Setup;
use crate::script::Sql;
use crate::workload::Compiled;

pub struct Shared {
    pub scripts: Arc<Scripts>,
    pub setup: Arc<Setup>,
    pub(super) unlockable: Arc<Unlockable>,
    pub(super) begin: Sql,
    pub(super) commit: Sql,
}

impl Shared {
    pub fn new(scripts: &Arc<Scripts>, setup: &Arc<Setup>) -> Self {
        let [begin, commit] =
            ["BEGIN", "COMMIT"].map(|it| Sql::verbatim(it, setup.workload.syntax()));
        Self {
            scripts: scripts.clone(),
            setup: setup.clone(),
            unlockable: setup.shared(Unlockable::default),
            begin,
            commit,
        }
    }

    pub fn compiled(&self) -> &Compiled {
        &self.setup.workload.compiled
    }
}
