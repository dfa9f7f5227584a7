//! What the interpreters of one worker thread have in common.

use std::sync::Arc;

use super::program::{Scripts, Unlockable};
use crate::backend::Setup;
use crate::script::{Capture, Rows, Sql, Value};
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

    /// The row that a statement of the operation `class` returned. Only what its script uses may be saved.
    pub fn marked_row(&self, class: usize, sql: &Sql, rows: &Rows) -> Option<String> {
        let used = self.scripts.programs[class].script.variables();
        let is_used = |column: &str| match &sql.capture {
            Capture::Nothing => false,
            Capture::OneRow(prefix) | Capture::LastRow(prefix) => {
                let slot = self.compiled().names.of_column(prefix, column);
                slot.is_some_and(|slot| used.contains(&slot))
            }
        };
        let marked = |(column, value): (&String, &Value)| {
            let shown = format!("{:.60}", value.to_string());
            self.setup.workload.marked(value, &shown, is_used(column))
        };
        let values = rows.columns.iter().zip(rows.kept.first()?).map(marked);
        Some(Vec::from_iter(values).join(", "))
    }

    pub fn compiled(&self) -> &Compiled {
        &self.setup.workload.compiled
    }
}
