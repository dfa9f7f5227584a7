//! Completes a trial's figures of the rows that its scripts changed.

use crate::backend::Setup;
use crate::metrics::Profile;
use crate::results::Trial;
use crate::script::{StatementKind, Verb};
use crate::strategy::interpreter;

/// Gives each write its place and its table, also those that never ran.
pub fn describe(setup: &Setup, profile: &mut Profile, trial: &mut Trial) {
    for program in interpreter::resolved(setup)
        .iter()
        .flat_map(|scripts| &scripts.programs)
    {
        let writes = profile.writes.entry(program.operation.clone()).or_default();
        let statements = program.script.statements();
        for (place, sql) in statements.filter(|sql| sql.verb == Verb::Write).enumerate() {
            let write = writes.at(place);
            write.place = program.place(sql.line);
            write.table = sql
                .effects
                .tables_written
                .first()
                .filter(|_| sql.effects.counts_its_writes())
                .cloned();
            if write.runs > 0 && sql.effects.kind == StatementKind::Update {
                *trial.own_updates.entry(sql.text.clone()).or_default() |= write.matched > 0;
            }
        }
    }
}

/// The rows per commit by the counters of `server`; none if it has none, or they are behind.
pub fn by_server(server: &str, profile: &Profile, trial: &Trial) -> Option<f64> {
    let counters = trial.server_counters.get(server)?;
    let commits: u64 = profile.writes.values().map(|writes| writes.commits).sum();
    // PostgreSQL's sessions hand in their counts late, those of rows and transactions together.
    let is_behind = counters
        .get("transactions")
        .is_some_and(|count| *count < commits);
    let rows: Option<u64> = ["rows_inserted", "rows_updated", "rows_deleted"]
        .into_iter()
        .map(|name| counters.get(name))
        .sum();
    (commits > 0 && !is_behind).then_some(rows? as f64 / commits as f64)
}
