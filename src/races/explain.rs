//! How a race's outcome differs from the serial ones, and its usual name.

use std::collections::BTreeSet;

use super::oracle::{ANY, Masks, Oracle, Seen};
use super::stepper::{Sent, Trace};
use crate::backend::sandbox::{Row, TableDiff, TableShape};
use crate::model::Outcome;
use crate::results::race::{Anomaly, Difference};
use crate::script::{StatementKind, Syntax, Value, Verb, string_value};
use crate::workload::{Isolation, Workload};

const MOST_DIFFERENCES: usize = 6;

/// What differs from both serial orders or, if each part is as in one of them, from either.
pub fn differences(
    seen: &Seen,
    oracle: &Oracle,
    masks: &Masks,
    tables: &[TableShape],
    workload: &Workload,
) -> Vec<Difference> {
    if oracle.allows(seen, masks) {
        return Vec::new();
    }
    let all = [seen, &oracle.serial[0][0], &oracle.serial[1][0]];
    let diffs = all.map(|it| oracle.masked(&it.diff, masks, true));
    let [found, serial @ ..] = all.map(|it| {
        it.outcomes.map(|outcome| match outcome {
            Outcome::Skipped => Outcome::Failed,
            other => other,
        })
    });
    let each = tables.iter().enumerate().flat_map(|(place, table)| {
        of_table(table, diffs.each_ref().map(|diff| &diff[place]), workload)
    });
    let candidates = Vec::from_iter(
        [Difference::Outcomes { found, serial }]
            .into_iter()
            .chain(each),
    );
    let differing = |least: usize| {
        Vec::from_iter(
            candidates
                .iter()
                .filter(|it| orders_unlike(it) >= least)
                .take(MOST_DIFFERENCES)
                .cloned(),
        )
    };
    let shows_data = |all: &Vec<Difference>| {
        all.iter()
            .any(|it| !matches!(it, Difference::Outcomes { .. }))
    };
    Some(differing(2))
        .filter(shows_data)
        .unwrap_or_else(|| differing(1))
}

fn orders_unlike(difference: &Difference) -> usize {
    fn count<T: PartialEq>(found: &T, serial: &[T; 2]) -> usize {
        serial.iter().filter(|it| *it != found).count()
    }
    match difference {
        Difference::Value { found, serial, .. } => count(found, serial),
        Difference::Inserted { found, serial, .. } => count(found, serial),
        Difference::Outcomes { found, serial } => count(found, serial),
    }
}

/// `diffs` are those of the race, and of the two serial orders.
fn of_table(table: &TableShape, diffs: [&TableDiff; 3], workload: &Workload) -> Vec<Difference> {
    let shown = |row: &Row, place: usize, is_written: bool| {
        let text = string_value(&row[place], workload.syntax());
        let value = match &text {
            None if row[place] == "NULL" || row[place] == ANY => return row[place].clone(),
            Some(text) if table.is_numeric[place] => Value::Decimal(text.as_str().into()),
            _ => Value::Text(text.as_ref().unwrap_or(&row[place]).as_str().into()),
        };
        let shown = text
            .filter(|_| table.is_numeric[place])
            .unwrap_or(row[place].clone());
        workload.marked(
            &value,
            &format!("{shown:.60}"),
            is_written || table.key.contains(&place),
        )
    };
    let key_of = |row: &Row| Vec::from_iter(table.key.iter().map(|place| row[*place].clone()));
    let is_keyed = |row: &&Row| !table.key.is_empty() && !key_of(row).iter().any(|it| it == ANY);
    let old = BTreeSet::from_iter(diffs.iter().flat_map(|it| &it.removed).filter(is_keyed));
    let mut all = Vec::new();
    for &original in &old {
        let key = key_of(original);
        let rows = diffs.map(|diff| {
            let new = diff.added.iter().find(|it| key_of(it) == key);
            new.or((!diff.removed.contains(original)).then_some(original))
        });
        let named = table.key.iter().map(|place| {
            format!(
                "{} = {}",
                table.columns[*place],
                shown(original, *place, false)
            )
        });
        let row = Vec::from_iter(named).join(" and ");
        // Of a row that one of them deleted, one column says all.
        let count = if rows.contains(&None) {
            1
        } else {
            table.columns.len()
        };
        for (place, column) in table.columns.iter().enumerate().take(count) {
            let [found, serial @ ..] =
                rows.map(|it| it.map(|row| shown(row, place, !rows.contains(&None))));
            all.push(Difference::Value {
                column: format!("{}.{column}", table.name),
                row: row.clone(),
                found,
                serial,
            });
        }
    }
    let [found, serial @ ..] = diffs.map(|diff| {
        let new = diff
            .added
            .iter()
            .filter(|row| !old.iter().any(|it| key_of(it) == key_of(row)));
        // In a table without a key, a row that was updated looks new.
        let is_written =
            |row: &Row, place: usize| diff.removed.iter().all(|old| old[place] != row[place]);
        let values = |row: &Row| {
            Vec::from_iter((0..row.len()).map(|place| shown(row, place, is_written(row, place))))
        };
        Vec::from_iter(new.map(|row| values(row).join(", ")))
    });
    all.push(Difference::Inserted {
        table: table.name.clone(),
        columns: table.columns.clone(),
        found,
        serial,
    });
    all
}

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

/// None unless the steps have the shape of a known kind.
pub fn name(
    trace: &Trace,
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
    let changed = || {
        differences.iter().filter_map(|it| match it {
            Difference::Value { column, .. } => column.split('.').next(),
            _ => None,
        })
    };
    let is_surplus = |it: &Difference| matches!(it, Difference::Inserted { table, .. } if both(StatementKind::Insert, table));
    let straddles = |side: usize| {
        let commit = clients[1 - side].last_commit().unwrap_or(0);
        clients[side].reads().any(|place| place < commit)
            && clients[side].reads().any(|place| place > commit)
    };
    let is_shared_row = !clients[0]
        .updated_rows()
        .is_disjoint(&clients[1].updated_rows());
    let is_overwritten = is_shared_row
        && changed().any(|table| {
            clients
                .iter()
                .any(|it| it.reads_then(StatementKind::Update, table))
        });
    let outcomes_differ = differences
        .iter()
        .any(|it| matches!(it, Difference::Outcomes { .. }));
    if clients.iter().any(Steps::unlocks_early) {
        Some(Anomaly::EarlyUnlock)
    } else if clients
        .iter()
        .all(|it| it.reads_before_its_lock(isolation, syntax))
    {
        Some(Anomaly::StaleSnapshot)
    } else if is_overwritten && !outcomes_differ {
        Some(Anomaly::LostUpdate)
    } else if differences.iter().any(is_surplus) || (is_shared_row && outcomes_differ) {
        Some(Anomaly::DoubleBooking)
    } else if !is_shared_row && changed().any(|table| both(StatementKind::Update, table)) {
        Some(Anomaly::WriteSkew)
    } else {
        (0..2).any(straddles).then_some(Anomaly::ReadSkew)
    }
}
