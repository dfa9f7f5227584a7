//! What the interpreters of one worker thread have in common.

use std::sync::Arc;

use super::program::{Scripts, Unlockable};
use crate::backend::Setup;
use crate::script::{Rows, Sql, Value};
use crate::strategy::draws::Draws;
use crate::workload::Compiled;

pub struct Shared {
    pub scripts: Arc<Scripts>,
    pub setup: Arc<Setup>,
    pub(super) unlockable: Arc<Unlockable>,
    pub(super) draws: Arc<Draws>,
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
            draws: Draws::of(setup),
            begin,
            commit,
        }
    }

    /// The row that a statement of the operation `class` returned. Only what its script uses may be saved.
    pub fn marked_row(&self, class: usize, sql: &Sql, rows: &Rows) -> Option<String> {
        let (script, names) = (&self.scripts.programs[class].script, &self.compiled().names);
        let marked = |(column, value): (&String, &Value)| {
            let shown = format!("{:.60}", value.to_string());
            self.setup
                .workload
                .marked(value, &shown, script.uses(sql, column, names))
        };
        let values = rows.columns.iter().zip(rows.kept.first()?).map(marked);
        Some(Vec::from_iter(values).join(", "))
    }

    pub fn compiled(&self) -> &Compiled {
        &self.setup.workload.compiled
    }
}
