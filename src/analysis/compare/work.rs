//! What became of the operations: all together, of each kind, and in each stage.

use indexmap::IndexMap;
use serde::Serialize;

use crate::metrics::Outcomes;
use crate::results::{Cell, Scope};

/// Some of the operations. The default is all of them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Part {
    /// The name of the operation; none for all operations together.
    pub operation: Option<String>,
    /// The name of the stage; none for the whole window.
    pub stage: Option<String>,
}

#[derive(Clone, Default)]
pub struct Work {
    pub overall: Outcomes,
    pub by_round: IndexMap<u32, Outcomes>,
}

/// The cell's parts. A lone operation or a lone stage is the whole, and a pause has nothing to test.
pub fn parts(cell: &Cell) -> Vec<(Part, Scope<'_>)> {
    let kinds = cell
        .each_operation()
        .filter(|_| cell.profile.operations.len() > 1);
    let whole: Vec<_> = [cell.all_operations()].into_iter().chain(kinds).collect();
    let mut scopes = whole.clone();
    for (place, stage) in cell.stages.iter().enumerate() {
        if cell.stages.len() > 1 && stage.rate > 0.0 {
            let is_kept = |scope: &&Scope<'_>| {
                scope
                    .operation
                    .is_none_or(|name| stage.tally.operations.contains_key(name))
            };
            scopes.extend(whole.iter().filter(is_kept).map(|scope| Scope {
                stage: Some(place),
                ..*scope
            }));
        }
    }
    let part = |scope: Scope<'_>| Part {
        operation: scope.operation.map(str::to_owned),
        stage: scope.stage.map(|place| cell.stages[place].name.clone()),
    };
    scopes
        .into_iter()
        .map(|scope| (part(scope), scope))
        .collect()
}

/// The work of these cells together, part by part.
pub fn of<'a>(cells: impl IntoIterator<Item = &'a Cell>) -> IndexMap<Part, Work> {
    let mut all = IndexMap::<Part, Work>::new();
    for (part, scope) in cells.into_iter().flat_map(parts) {
        let work = all.entry(part).or_default();
        work.overall += *scope.pooled().outcomes;
        for trial in scope.cell.samples() {
            if let Some(figures) = scope.in_trial(trial) {
                *work.by_round.entry(trial.round).or_default() += *figures.outcomes;
            }
        }
    }
    all
}
