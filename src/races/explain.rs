//! Turns a run into what is saved of it: its steps, its start, and how it differs from the serial orders.

use std::collections::BTreeSet;

use super::case::Case;
use super::findings::{Duplicate, Lead};
use super::lab::{Event, Lab, Run, Start};
use super::masks::HIDDEN;
use super::stepper::Sent;
use super::{blame, naming};
use crate::audit::Audit;
use crate::backend::sandbox::{Diff, Row, TableShape};
use crate::model::{DataKind, Outcome};
use crate::results::race::{Difference, Failed, Fault, Moved, Race, Side, WitnessStep};
use crate::script::Value;

const MOST_DIFFERENCES: usize = 6;

pub struct Explainer<'a> {
    pub lab: &'a Lab,
    pub tables: &'a [TableShape],
    /// Of A and of B.
    pub operations: [usize; 2],
}

impl Explainer<'_> {
    pub fn steps(&self, steps: &[Sent]) -> Vec<WitnessStep> {
        let shown = |step: &Sent| WitnessStep {
            client: [Side::A, Side::B][step.client],
            operation: self.lab.operations[self.operations[step.client]]
                .name
                .clone(),
            line: step.site.line,
            statement: step.statement.clone(),
            result: step.reply.shown.clone(),
            waited: step.waited,
            fault: None,
        };
        steps.iter().map(shown).collect()
    }

    /// A run that broke `audit`, with how its start came about.
    pub fn race(&self, start: &Start, run: &Run, audit: Audit) -> Race {
        let mut race = Race {
            witness: self.steps(&run.steps),
            session: self
                .lab
                .isolation
                .map(|level| level.for_session(self.lab.workload.syntax())),
            counters: self.counters(run),
            statuses: run.endings.each_ref().map(|ending| ending.status),
            audit,
            ..Race::default()
        };
        let own = |operation: &str, statement: String| WitnessStep {
            client: Side::A,
            operation: operation.into(),
            line: None,
            statement,
            result: String::new(),
            waited: false,
            fault: None,
        };
        for event in &start.history {
            match event {
                Event::Ran(operation, earlier) => {
                    let explainer = Explainer {
                        operations: [*operation; 2],
                        ..*self
                    };
                    let name = &self.lab.operations[*operation].name;
                    // The rows of the history may be meant later, by their ids.
                    let counters = self.counters_of(earlier, |_| true).into_iter();
                    race.before
                        .extend(counters.map(|statement| own(name, statement)));
                    race.before.extend(explainer.steps(&earlier.steps));
                    race.operations_before += 1;
                }
                Event::Moved(diff, runs) => {
                    for (moved, statement) in self.moves(diff, *runs) {
                        race.before.push(own("", statement));
                        race.moved.push(moved);
                    }
                }
            }
        }
        race
    }

    /// `read` is the step of `run` that was stale.
    pub fn race_of_case(&self, case: &Case, run: &Run, read: &Sent, audit: Audit) -> Race {
        let differing = case.differing(run, self.tables);
        let is_allowed = case.allows(run, &case.masks, self.tables);
        let tables = BTreeSet::from_iter(
            differing
                .iter()
                .map(|(table, _)| self.tables[*table].name.clone()),
        );
        let has_broken = !audit.checks.is_empty() || !audit.assertions.is_empty();
        let mut race = self.race(&case.start, run, audit);
        race.tables = tables.into_iter().collect();
        race.differences = if is_allowed {
            Vec::new()
        } else {
            self.differences(case, run, read)
        };
        race.name = naming::name(
            run,
            read,
            &race.differences,
            self.lab.isolation,
            self.lab.workload.syntax(),
        );
        race.is_between_transactions = !blame::splits_a_transaction(run);
        let names = Vec::from_iter(race.tables.iter().map(|table| table.to_lowercase()));
        let write = blame::relying_write(run, read, &names);
        for (shown, step) in race.witness.iter_mut().zip(&run.steps) {
            let is = |other: &Sent| std::ptr::eq(other, step);
            shown.fault = (is(read).then_some(Fault::StaleRead))
                .or(write.is_some_and(is).then_some(Fault::Write));
        }
        self.show_stale_columns(&mut race, case, run, read);
        let mut masks = case.masks.clone();
        differing
            .iter()
            .for_each(|(table, column)| masks.ignore(*table, *column));
        if !has_broken && case.allows(run, &masks, self.tables) {
            let name =
                |(table, column): &(usize, Option<usize>)| match (&self.tables[*table], column) {
                    (table, Some(column)) => {
                        format!("{}.{}", table.name, table.columns[*column].name)
                    }
                    (table, None) => table.name.clone(),
                };
            race.ignore = differing.iter().map(name).collect();
        }
        race
    }

    /// An ORM reads whole rows, of which only the count is shown. The columns that were stale tell more.
    fn show_stale_columns(&self, race: &mut Race, case: &Case, run: &Run, read: &Sent) {
        let stale = blame::stale_reads(case, run, read.client)
            .into_iter()
            .find(|stale| std::ptr::eq(stale.step, read));
        let Some(stale) = stale.filter(|_| read.reply.shown == "1 row") else {
            return;
        };
        for (shown, step) in race
            .witness
            .iter_mut()
            .zip(&run.steps)
            .filter(|(_, step)| step.site == read.site && step.reply.count == 1)
        {
            let values = step
                .reply
                .columns
                .iter()
                .zip(step.reply.rows.iter().flatten())
                .filter(|(column, _)| stale.columns.contains(&column.to_lowercase()));
            let values = Vec::from_iter(values.take(3).map(|(column, value)| {
                format!(
                    "{column} = {}",
                    self.lab
                        .workload
                        .marked(value, &format!("{:.40}", value.to_string()), true)
                )
            }));
            if !values.is_empty() {
                shown.result = values.join(", ");
            }
        }
    }

    /// The steps of a run in which the client `failed` met an error, or else both were refused.
    pub fn error(&self, run: &Run, failed: Option<usize>) -> (Vec<WitnessStep>, Option<Failed>) {
        let failure = failed.and_then(|client| {
            let error = run.endings[client].error.as_ref()?;
            let operation = self.lab.operations[self.operations[client]].name.clone();
            Some(Failed {
                operation,
                line: error.line,
                code: error.code.clone(),
                message: error.message.clone(),
            })
        });
        (self.steps(&run.steps), failure)
    }

    pub fn lead(&self, case: &Case, run: &Run, step: &Sent) -> Lead {
        let is_named = |table: &usize| {
            step.effects
                .mentions(&self.tables[*table].name.to_lowercase())
        };
        let tables = Vec::from_iter((0..self.tables.len()).filter(is_named));
        let duplicate = |&table: &usize| {
            let [ours, serial] =
                [run, case.nearest(run, self.tables)].map(|run| self.new_rows(&run.diff, table));
            let is_same = |rows: &[&Row], column: usize| rows[0][column] == rows[1][column];
            let mut columns = 0..self.tables[table].columns.len();
            let column = match (ours.len(), serial.len()) {
                (2, 1) => None,
                (2, 2) => Some(
                    columns.find(|column| is_same(&ours, *column) && !is_same(&serial, *column))?,
                ),
                _ => return None,
            };
            Some(Duplicate { table, column })
        };
        Lead {
            operation: self.operations[step.client],
            site: step.site.clone(),
            statement: step.statement.clone(),
            rival: self.operations[1 - step.client],
            duplicate: tables.iter().find_map(duplicate),
            pairing: case.pairing.clone(),
            tables,
        }
    }

    fn new_rows<'d>(&self, diff: &'d Diff, table: usize) -> Vec<&'d Row> {
        let shape = &self.tables[table];
        let old = BTreeSet::from_iter(diff.rows(table, -1).filter_map(|row| shape.key_of(row)));
        diff.rows(table, 1)
            .filter(|row| shape.key_of(row).is_none_or(|key| !old.contains(&key)))
            .collect()
    }

    /// The statements that make a fresh database give the ids that `run` read.
    fn counters(&self, run: &Run) -> Vec<String> {
        let values = run.steps.iter().flat_map(|step| &step.reply.rows).flatten();
        let values = Vec::from_iter(values);
        self.counters_of(run, |id| values.contains(&&Value::Int(id)))
    }

    fn counters_of(&self, run: &Run, is_wanted: impl Fn(i64) -> bool) -> Vec<String> {
        let mut all = Vec::new();
        for table in run.diff.tables() {
            for (place, column) in self.tables[table].columns.iter().enumerate() {
                let rows = self.new_rows(&run.diff, table);
                let ids = Vec::from_iter(
                    rows.iter()
                        .filter_map(|row| row[place].as_ref()?.parse::<i64>().ok()),
                );
                let first = ids
                    .iter()
                    .min()
                    .filter(|_| ids.iter().any(|id| is_wanted(*id)));
                let both = column.set_counter.as_ref().zip(first);
                all.extend(
                    both.map(|(statement, first)| statement.replace("{next}", &first.to_string())),
                );
            }
        }
        all
    }

    fn value(&self, table: usize, row: &Row, column: usize, is_written: bool) -> String {
        let shape = &self.tables[table];
        let Some(text) = &row[column] else {
            return "NULL".into();
        };
        let value = match shape.columns[column].kind {
            _ if text.contains(HIDDEN) => return "?".into(),
            DataKind::Number | DataKind::Time => Value::Decimal(text.as_str().into()),
            DataKind::Text | DataKind::Bytes => Value::Text(text.as_str().into()),
        };
        let shown = match shape.columns[column].kind {
            DataKind::Number => format!("{text:.60}"),
            _ => Value::Text(format!("{text:.60}").into()).literal(self.lab.workload.syntax()),
        };
        self.lab
            .workload
            .marked(&value, &shown, is_written || shape.key.contains(&column))
    }

    /// Like "id = 7".
    fn condition(&self, table: usize, row: &Row) -> String {
        let shape = &self.tables[table];
        let equals = |column: &usize| {
            format!(
                "{} = {}",
                shape.columns[*column].sql_name,
                self.value(table, row, *column, false)
            )
        };
        Vec::from_iter(shape.key.iter().map(equals)).join(" and ")
    }

    fn moves(&self, diff: &Diff, runs: i128) -> Vec<(Moved, String)> {
        let mut all = Vec::new();
        for table in diff.tables() {
            let shape = &self.tables[table];
            for [old, new] in diff.updates(table, shape) {
                for (place, column) in shape
                    .columns
                    .iter()
                    .enumerate()
                    .filter(|(place, _)| old[*place] != new[*place])
                {
                    let [from, to] = [old, new].map(|row| self.value(table, row, place, true));
                    let row = self.condition(table, old);
                    let condition = if row.is_empty() {
                        format!("{} = {from}", column.sql_name)
                    } else {
                        row.clone()
                    };
                    let statement = format!(
                        "UPDATE {} SET {} = {to} WHERE {condition}",
                        shape.sql_name, column.sql_name
                    );
                    let column = format!("{}.{}", shape.name, column.name);
                    all.push((
                        Moved {
                            column,
                            row: row.replace('`', ""),
                            from,
                            to,
                            runs: runs as u64,
                        },
                        statement,
                    ));
                }
            }
        }
        all
    }

    /// What differs from both serial orders or, if each part is as in one of them, from either. The table
    /// of the stale `read` comes first.
    fn differences(&self, case: &Case, run: &Run, read: &Sent) -> Vec<Difference> {
        let [a_first, b_first] = case
            .serial
            .each_ref()
            .map(|runs| runs.last().expect("both orders have run"));
        let runs = [run, a_first, b_first];
        let [found, serial @ ..] = runs.map(|run| {
            run.endings.each_ref().map(|ending| match ending.outcome {
                Outcome::Committed | Outcome::Rejected => ending.outcome,
                _ => Outcome::Failed,
            })
        });
        let mut all = vec![Difference::Outcomes { found, serial }];
        let masked = runs.map(|run| case.masks.apply(run, self.tables));
        let mut tables = Vec::from_iter(BTreeSet::from_iter(
            masked[1..]
                .iter()
                .flat_map(|serial| serial.minus(&masked[0]).tables()),
        ));
        tables.sort_by_key(|table| {
            !read
                .effects
                .mentions(&self.tables[*table].name.to_lowercase())
        });
        for table in tables {
            all.extend(self.of_table(table, runs.map(|run| &run.diff), masked.each_ref()));
        }
        let differing = |least: usize| {
            Vec::from_iter(
                all.iter()
                    .filter(|difference| difference.orders_unlike() >= least)
                    .take(MOST_DIFFERENCES)
                    .cloned(),
            )
        };
        let shows_data = |all: &Vec<Difference>| {
            all.iter()
                .any(|difference| !matches!(difference, Difference::Outcomes { .. }))
        };
        Some(differing(2))
            .filter(shows_data)
            .unwrap_or_else(|| differing(1))
    }

    /// The diffs are those of the race and of the two serial orders, as they are and as they are compared.
    fn of_table(&self, table: usize, raw: [&Diff; 3], masked: [&Diff; 3]) -> Vec<Difference> {
        let shape = &self.tables[table];
        let now = |diff: &'_ Diff, original: &Row| {
            let is_it = |row: &&Row| shape.key_of(row) == shape.key_of(original);
            let is_removed = diff.rows(table, -1).any(|row| is_it(&row));
            diff.rows(table, 1)
                .find(is_it)
                .or((!is_removed).then_some(original))
                .cloned()
        };
        let old = masked
            .iter()
            .flat_map(|diff| diff.rows(table, -1))
            .filter(|_| !shape.key.is_empty());
        let old = std::collections::BTreeMap::from_iter(old.map(|row| (shape.key_of(row), row)));
        let mut all = Vec::new();
        for original in old.into_values() {
            let [compared, real] = [masked, raw].map(|diffs| diffs.map(|diff| now(diff, original)));
            let is_deleted = compared.contains(&None);
            // Of a row that one of them deleted, one column says all.
            let differs = |column: &usize| match is_deleted {
                true => *column == shape.key[0],
                false => compared.iter().flatten().any(|row| {
                    Some(&row[*column]) != compared[0].as_ref().map(|ours| &ours[*column])
                }),
            };
            for column in (0..shape.columns.len()).filter(differs) {
                let [found, serial @ ..] = real
                    .each_ref()
                    .map(|row| row.as_ref().map(|row| self.value(table, row, column, true)));
                let (column, row) = (
                    format!("{}.{}", shape.name, shape.columns[column].name),
                    self.condition(table, original),
                );
                all.push(Difference::Value {
                    column,
                    row: row.replace('`', ""),
                    found,
                    serial,
                });
            }
        }
        let [found, serial @ ..] = masked.map(|diff| {
            // In a table without a key, a row that was updated looks new.
            let is_written = |row: &Row, column: usize| {
                !shape.key.is_empty() || diff.rows(table, -1).all(|old| old[column] != row[column])
            };
            let values = |row: &Row| {
                Vec::from_iter(
                    (0..row.len())
                        .map(|column| self.value(table, row, column, is_written(row, column))),
                )
            };
            let mut rows = Vec::from_iter(
                self.new_rows(diff, table)
                    .into_iter()
                    .map(|row| values(row).join(", ")),
            );
            rows.sort_by_cached_key(|row| crate::model::reveal(row).into_owned());
            rows
        });
        let columns = shape
            .columns
            .iter()
            .map(|column| column.name.clone())
            .collect();
        all.push(Difference::Inserted {
            table: shape.name.clone(),
            columns,
            found,
            serial,
        });
        all
    }
}
