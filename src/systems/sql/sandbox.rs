//! Finds the rows that a schedule changed, and puts them back, without loading the data again.
//!
//! A trigger on each table logs each row before and after it is written, whatever wrote it. So the cost
//! follows the change, and not the size of the data.

use async_trait::async_trait;

use super::Admin;
use crate::backend::Snapshot;
use crate::backend::sandbox::{Column, Diff, Row, Sandbox, TableShape};
use crate::model::{DataKind, Error};

/// Where the servers differ.
#[async_trait(?Send)]
pub trait ChangeLog {
    /// Selects each column of each table, in order: the table and the column as plain names and then for
    /// SQL, 1 if it is in the primary key, its kind, the table and the column that it refers to, the
    /// statement that sets its counter, and SQL for its value in `{row}` as text.
    fn columns(&self) -> &'static str;

    /// Starts to log the changes of all tables that `sql` can reach, or of all if that is not known.
    async fn install(
        &mut self,
        admin: &mut Admin,
        tables: &[WatchedTable],
        sql: Option<&[String]>,
    ) -> Result<(), Error>;

    async fn take(&mut self, admin: &mut Admin, tables: &[WatchedTable]) -> Result<Diff, Error>;

    /// Runs `statements`, which make the change `diff`, as one transaction, with no trigger or foreign key acting.
    async fn apply(
        &mut self,
        admin: &mut Admin,
        tables: &[WatchedTable],
        diff: &Diff,
        statements: &str,
    ) -> Result<(), Error>;

    fn literal(&self, value: &str, kind: DataKind) -> String;

    /// Deletes the row of which `condition` holds, or one of them.
    fn delete(&self, table: &WatchedTable, condition: &str) -> String;

    /// Stands before `VALUES`.
    fn insert_option(&self) -> &'static str {
        ""
    }

    /// Removes the deleted rows that the server would otherwise still lock.
    async fn purge(&self, _admin: &mut Admin, _table: &WatchedTable) -> Result<(), Error> {
        Ok(())
    }
}

#[derive(derive_more::Deref)]
pub struct WatchedTable {
    #[deref]
    pub shape: TableShape,
    /// For each column, SQL for its value in `{row}` as text.
    texts: Vec<String>,
}

impl WatchedTable {
    pub fn texts_of(&self, row: &str) -> impl Iterator<Item = String> {
        self.texts
            .iter()
            .map(move |text| text.replace("{row}", row))
    }
}

/// Adds the rows of a log: each a table's place, a count, and the values in hex with commas between.
pub fn add_logged(diff: &mut Diff, logged: Vec<Vec<String>>) {
    let value = |hex: &str| {
        let bytes = (0..hex.len() / 2)
            .map(|place| u8::from_str_radix(&hex[2 * place..][..2], 16).unwrap_or_default());
        (hex != "N").then(|| String::from_utf8_lossy(&Vec::from_iter(bytes)).into_owned())
    };
    for row in logged {
        if let (Ok(table), Ok(count)) = (row[0].parse(), row[1].parse()) {
            diff.add(table, row[2].split(',').map(value).collect(), count);
        }
    }
}

pub struct SqlSandbox {
    admin: Admin,
    log: Box<dyn ChangeLog>,
    shapes: Vec<TableShape>,
    tables: Vec<WatchedTable>,
    indirections: Vec<String>,
}

impl SqlSandbox {
    /// `sql` is all that the clients can send, if that is known.
    pub async fn open(
        mut admin: Admin,
        mut log: Box<dyn ChangeLog>,
        sql: Option<&[String]>,
    ) -> Result<Self, Error> {
        if admin.own_database().is_none() {
            return Err(Error::Input(
                "it needs a database of the run's own; remove store.existing".into(),
            ));
        }
        admin.see_every_row().await?;
        let rows = admin.ask_at_length(log.columns()).await?;
        let groups = Vec::from_iter(rows.chunk_by(|a, b| a[2] == b[2]));
        let places = std::collections::HashMap::<_, _>::from_iter(
            groups
                .iter()
                .enumerate()
                .map(|(place, rows)| (&rows[0][2], place)),
        );
        let column = |row: &Vec<String>| Column {
            name: row[1].clone(),
            sql_name: row[3].clone(),
            kind: match row[5].as_str() {
                "number" => DataKind::Number,
                "time" => DataKind::Time,
                "bytes" => DataKind::Bytes,
                _ => DataKind::Text,
            },
            references: places.get(&row[6]).and_then(|&table| {
                Some((
                    table,
                    groups[table].iter().position(|other| other[1] == row[7])?,
                ))
            }),
            set_counter: Some(row[8].clone()).filter(|statement| !statement.is_empty()),
        };
        let table = |rows: &&[Vec<String>]| WatchedTable {
            shape: TableShape {
                name: rows[0][0].clone(),
                sql_name: rows[0][2].clone(),
                columns: rows.iter().map(column).collect(),
                key: (0..rows.len())
                    .filter(|place| rows[*place][4] == "1")
                    .collect(),
            },
            texts: rows.iter().map(|row| row[9].clone()).collect(),
        };
        let tables = Vec::from_iter(groups.iter().map(table));
        let indirections = admin
            .routines()
            .await?
            .into_iter()
            .map(|routine| routine.name.to_lowercase())
            .collect();
        log.install(&mut admin, &tables, sql).await?;
        Ok(Self {
            shapes: tables.iter().map(|table| table.shape.clone()).collect(),
            admin,
            log,
            tables,
            indirections,
        })
    }

    fn literal(&self, column: &Column, value: &Option<String>) -> String {
        value
            .as_ref()
            .map_or("NULL".into(), |value| self.log.literal(value, column.kind))
    }

    fn delete(&self, table: &WatchedTable, row: &Row) -> String {
        let by_key = |place: &usize| {
            let column = &table.columns[*place];
            format!(
                "{} = {}",
                column.sql_name,
                self.literal(column, &row[*place])
            )
        };
        // Not every type can be compared, but its text can.
        let by_text =
            |(text, value): (&String, &Option<String>)| match (text.replace("{row}.", ""), value) {
                (text, Some(value)) => {
                    format!("{text} = {}", self.log.literal(value, DataKind::Text))
                }
                (text, None) => format!("{text} IS NULL"),
            };
        let conditions: Vec<_> = match table.key[..] {
            [] => table.texts.iter().zip(row).map(by_text).collect(),
            _ => table.key.iter().map(by_key).collect(),
        };
        self.log.delete(table, &conditions.join(" AND "))
    }
}

#[async_trait(?Send)]
impl Sandbox for SqlSandbox {
    fn tables(&self) -> &[TableShape] {
        &self.shapes
    }

    fn indirections(&self) -> &[String] {
        &self.indirections
    }

    async fn take_changes(&mut self) -> Result<Diff, Error> {
        self.log.take(&mut self.admin, &self.tables).await
    }

    async fn apply(&mut self, diff: &Diff) -> Result<(), Error> {
        let mut statements = Vec::new();
        for place in diff.tables() {
            let table = &self.tables[place];
            statements.extend(diff.rows(place, -1).map(|row| self.delete(table, row)));
            let values = |row: &Row| {
                Vec::from_iter(
                    table
                        .columns
                        .iter()
                        .zip(row)
                        .map(|(column, value)| self.literal(column, value)),
                )
                .join(", ")
            };
            let rows = Vec::from_iter(diff.rows(place, 1).map(values));
            if !rows.is_empty() {
                let columns =
                    Vec::from_iter(table.columns.iter().map(|column| column.sql_name.as_str()))
                        .join(", ");
                let option = self.log.insert_option();
                statements.push(format!(
                    "INSERT INTO {} ({columns}) {option} VALUES ({})",
                    table.sql_name,
                    rows.join("), (")
                ));
            }
        }
        if statements.is_empty() {
            return Ok(());
        }
        let applied = self
            .log
            .apply(&mut self.admin, &self.tables, diff, &statements.join("; "))
            .await;
        applied.map_err(|error| error.context("cannot put the data back"))
    }

    async fn purge(&mut self, table: usize) -> Result<(), Error> {
        self.log.purge(&mut self.admin, &self.tables[table]).await
    }

    fn snapshot(&mut self) -> &mut dyn Snapshot {
        &mut self.admin
    }
}
