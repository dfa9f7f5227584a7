//! The usual name of a race, where one fits.

use std::collections::BTreeSet;

use super::stepper::{Sent, Trace};
use crate::results::race::{Anomaly, Difference};
use crate::script::{StatementKind, Syntax, Verb};
use crate::workload::Isolation;

/// One client's steps that succeeded, each with its place among all.
struct Steps<'a>(Vec<(usize, &'a Sent)>);

impl Steps<'_> {
    fn places(&self, wanted: impl Fn(&Sent) -> bool) -> impl Iterator<Item = usize> {
        self.0
            .iter()
            .filter(move |(_, step)| wanted(step))
            .map(|(place, _)| *place)
    }

    fn reads(&self) -> impl Iterator<Item = usize> {
        self.places(|step| step.effects.is_plain_read())
    }

    /// Whether it reads `table` without a lock, and then writes to it in that way.
    fn reads_then(&self, kind: StatementKind, table: &str) -> bool {
        let table = table.to_lowercase();
        let read = self
            .places(|step| {
                step.effects.is_plain_read() && step.effects.tables_read.contains(&table)
            })
            .next();
        let write = self
            .places(|step| {
                step.effects.kind == kind && step.effects.tables_written.contains(&table)
            })
            .last();
        read.is_some() && read < write
    }

    /// The table and the condition of each of its updates.
    fn updated_rows(&self) -> BTreeSet<(&[String], String)> {
        let updates = self
            .0
            .iter()
            .filter(|(_, step)| step.effects.kind == StatementKind::Update);
        let condition = |step: &Sent| {
            step.statement
                .to_uppercase()
                .rsplit_once("WHERE")
                .map(|(_, end)| end.into())
        };
        updates
            .map(|(_, step)| {
                (
                    &step.effects.tables_written[..],
                    condition(step).unwrap_or_default(),
                )
            })
            .collect()
    }

    fn last_commit(&self) -> Option<usize> {
        self.places(|step| matches!(step.verb, Verb::Commit | Verb::Write))
            .last()
    }

    fn unlocks_early(&self) -> bool {
        let unlock = self.places(|step| step.effects.frees_named_lock).next();
        unlock.is_some() && unlock < self.last_commit()
    }

    /// Whether its transaction has one snapshot, takes it, and only then takes a lock and reads on.
    fn reads_before_its_lock(&self, isolation: Option<Isolation>, syntax: Syntax) -> bool {
        let usual = (syntax == Syntax::MySql).then_some(Isolation::RepeatableRead);
        let repeats = isolation.or(usual) == Some(Isolation::RepeatableRead)
            || self
                .places(|step| step.effects.mentions("repeatable"))
                .next()
                .is_some();
        let begin = self.places(|step| step.verb == Verb::Begin).next();
        let lock = self
            .places(|step| step.effects.takes_named_lock || step.effects.locks_rows)
            .next();
        let Some((begin, lock)) = begin
            .zip(lock)
            .filter(|(begin, lock)| repeats && lock > begin)
        else {
            return false;
        };
        // PostgreSQL takes the snapshot at any statement, even the one that waits for the lock.
        let is_early =
            syntax == Syntax::Postgres || self.reads().any(|place| (begin..lock).contains(&place));
        is_early && self.reads().any(|place| place > lock)
    }
}

/// None unless the steps have the shape of a known kind. `read` is the step that was stale.
pub fn name(
    trace: &Trace,
    read: &Sent,
    differences: &[Difference],
    isolation: Option<Isolation>,
    syntax: Syntax,
) -> Option<Anomaly> {
    let succeeded = || {
        trace
            .steps
            .iter()
            .enumerate()
            .filter(|(_, step)| step.reply.refusal.is_none())
    };
    let clients = [0, 1].map(|client| {
        Steps(
            succeeded()
                .filter(|(_, step)| step.client == client)
                .collect(),
        )
    });
    let both = |kind, table: &str| clients.iter().all(|steps| steps.reads_then(kind, table));
    let was_read = |table: &&str| read.effects.mentions(&table.to_lowercase());
    let tables = |is_new: bool| {
        let each = differences
            .iter()
            .filter_map(move |difference| match difference {
                Difference::Value { column, .. } if !is_new => column.split('.').next(),
                Difference::Inserted {
                    table,
                    found,
                    serial,
                    ..
                } if is_new && serial.iter().all(|rows| rows.len() < found.len()) => {
                    Some(table.as_str())
                }
                _ => None,
            });
        each.filter(was_read)
    };
    let straddles = |client: usize| {
        let commit = clients[1 - client].last_commit().unwrap_or(0);
        clients[client].reads().any(|place| place < commit)
            && clients[client].reads().any(|place| place > commit)
    };
    let shared = Vec::from_iter(
        clients[0]
            .updated_rows()
            .intersection(&clients[1].updated_rows())
            .cloned(),
    );
    let is_shared_row = shared
        .iter()
        .any(|(tables, _)| tables.iter().any(|table| read.effects.mentions(table)));
    let outcomes_differ = differences
        .iter()
        .any(|difference| matches!(difference, Difference::Outcomes { .. }));
    let overwrites = |table| clients[read.client].reads_then(StatementKind::Update, table);
    if clients.iter().any(Steps::unlocks_early) {
        Some(Anomaly::EarlyUnlock)
    } else if clients
        .iter()
        .all(|steps| steps.reads_before_its_lock(isolation, syntax))
    {
        Some(Anomaly::StaleSnapshot)
    } else if is_shared_row && !outcomes_differ && tables(false).any(overwrites) {
        Some(Anomaly::LostUpdate)
    } else if tables(true).any(|table| both(StatementKind::Insert, table))
        || (is_shared_row && outcomes_differ)
    {
        Some(Anomaly::DoubleBooking)
    } else if !is_shared_row && tables(false).any(|table| both(StatementKind::Update, table)) {
        Some(Anomaly::WriteSkew)
    } else {
        // Only a client that wrote nothing between its reads has merely seen two moments.
        let only_reads = |client: usize| clients[client].updated_rows().is_empty();
        (0..2)
            .any(|client| straddles(client) && only_reads(client))
            .then_some(Anomaly::ReadSkew)
    }
}
