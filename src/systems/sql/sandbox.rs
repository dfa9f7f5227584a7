//! Finds the rows that a schedule touched, and puts them back, without loading the data again.
//!
//! Each table that the scripts can change gets a copy. A row that was written since bears a mark, and
//! only those rows are held against the copy. A count shows whether any was deleted.

use std::collections::BTreeSet;

use async_trait::async_trait;

use super::Admin;
use crate::backend::Snapshot;
use crate::backend::sandbox::{Diff, Row, Sandbox, TableDiff, TableShape};
use crate::model::Error;
use crate::script::{Syntax, Value};

/// A table of no more rows needs no mark: all of it is read.
const FEW_ROWS: u64 = 50;
/// A purge rebuilds the table.
const MOST_ROWS_PURGED: u64 = 10_000;

/// Where the servers differ.
#[async_trait(?Send)]
pub trait SandboxSql: Sync {
    fn syntax(&self) -> Syntax;

    /// Selects each column of each table, in order: the table and the column as plain names and then
    /// for SQL, 1 if it is in the primary key, and SQL for its value in `{row}` as a literal, and 1
    /// if it holds numbers or times.
    fn columns(&self) -> &'static str;

    /// Selects the source of each trigger, routine and view, and the tables that a foreign key changes.
    fn indirect_writes(&self) -> &'static str;

    /// Readies the run's `database` and the session. Returns the statements that go before and after
    /// the restoring of a table, behind that table's name for SQL.
    async fn prepare(&self, admin: &mut Admin, database: &str) -> Result<Vec<[String; 3]>, Error>;

    fn copy(&self, table: &WatchedTable) -> String;

    /// Returns a condition that holds for the rows of `t` that are written from now on.
    async fn mark(&self, admin: &mut Admin, table: &WatchedTable) -> Result<String, Error>;

    /// Removes the deleted rows that the server would otherwise still lock.
    fn purge(&self, _table: &str) -> Option<String> {
        None
    }

    /// The start and the end of a restoring.
    fn transaction(&self) -> [&'static str; 2];

    fn delete_one(&self, table: &str, condition: &str) -> String;

    /// Stands before `VALUES`.
    fn insert_option(&self) -> &'static str;
}

pub struct WatchedTable {
    /// The names are for SQL.
    pub name: String,
    pub copy: String,
    pub columns: Vec<String>,
    pub key: Vec<usize>,
    literals: Vec<String>,
    mark: String,
    rows: u64,
}

impl WatchedTable {
    fn literals_of(&self, row: &str) -> String {
        self.literals.join(", ").replace("{row}", row)
    }

    fn same_key(&self) -> String {
        let same = |place: &usize| format!("t.{0} = c.{0}", self.columns[*place]);
        Vec::from_iter(self.key.iter().map(same)).join(" AND ")
    }

    /// Each row starts with `place`. The first has the count, and each other a marked row and its copy.
    fn probe(&self, place: usize) -> String {
        let Self {
            name, copy, mark, ..
        } = self;
        let new = self.literals_of("t");
        let marked = match self.key[..] {
            [] => format!("SELECT '{place}', {new} FROM {name} t WHERE {mark}"),
            _ => format!(
                "SELECT '{place}', {new}, {} FROM {name} t LEFT JOIN {copy} c ON {} WHERE {mark}",
                self.literals_of("c"),
                self.same_key()
            ),
        };
        format!("SELECT '{place}', CONCAT(count(*), '') FROM {name}; {marked}")
    }

    fn deleted(&self) -> String {
        let Self {
            name, copy, mark, ..
        } = self;
        let old = format!("SELECT {} FROM {copy} c", self.literals_of("c"));
        match self.key[..] {
            [] if mark == "TRUE" => old,
            [] => format!(
                "{old} EXCEPT ALL SELECT {} FROM {name} t WHERE NOT ({mark})",
                self.literals_of("t")
            ),
            _ => format!(
                "{old} WHERE NOT EXISTS (SELECT 1 FROM {name} t WHERE {})",
                self.same_key()
            ),
        }
    }

    fn delete(&self, row: &Row, sql: &dyn SandboxSql) -> String {
        let equals = |place: &usize| format!("{} = {}", self.columns[*place], row[*place]);
        if !self.key.is_empty() {
            let condition = Vec::from_iter(self.key.iter().map(equals)).join(" AND ");
            return format!("DELETE FROM {} WHERE {condition}", self.name);
        }
        // Not every type can be compared, but its literal can.
        let reads = |(literal, value): (&String, &String)| {
            let value = Value::Text(value.as_str().into()).literal(sql.syntax());
            format!("{} = {value}", literal.replace("{row}.", ""))
        };
        let condition = Vec::from_iter(self.literals.iter().zip(row).map(reads)).join(" AND ");
        sql.delete_one(&self.name, &condition)
    }
}

/// The rows of `rows` that `others` lacks, counting repeats. Both are sorted.
fn without(rows: &[Row], others: &[Row]) -> Vec<Row> {
    let mut others = others.iter().peekable();
    let is_left = |row: &&Row| {
        while others.next_if(|other| other < row).is_some() {}
        others.next_if_eq(row).is_none()
    };
    rows.iter().filter(is_left).cloned().collect()
}

pub struct SqlSandbox {
    admin: Admin,
    sql: &'static dyn SandboxSql,
    shapes: Vec<TableShape>,
    tables: Vec<WatchedTable>,
    suspensions: Vec<[String; 3]>,
}

impl SqlSandbox {
    /// `written` has the names, in lower case, that the scripts write to.
    pub async fn open(
        mut admin: Admin,
        sql: &'static dyn SandboxSql,
        mut written: BTreeSet<String>,
    ) -> Result<Self, Error> {
        let database = admin.own_database().map(String::from).ok_or_else(|| {
            Error::Input("it needs a database of the run's own; remove store.existing".into())
        })?;
        admin.see_every_row().await?;
        for source in admin.ask(sql.indirect_writes()).await?.concat() {
            // Any word may be a table's name, even in a string that is run as SQL.
            let words = source.split(|it: char| !it.is_alphanumeric() && it != '_');
            written.extend(words.map(str::to_lowercase));
        }
        let (mut shapes, mut tables) = (Vec::new(), Vec::new());
        let columns = admin.ask(sql.columns()).await?;
        let wanted = columns
            .chunk_by(|a, b| a[2] == b[2])
            .filter(|it| written.contains(&it[0][0].to_lowercase()));
        for (place, columns) in wanted.enumerate() {
            let each = |field: usize| Vec::from_iter(columns.iter().map(|it| it[field].clone()));
            let key = Vec::from_iter((0..columns.len()).filter(|it| columns[*it][4] == "1"));
            shapes.push(TableShape {
                name: columns[0][0].clone(),
                columns: each(1),
                key: key.clone(),
                is_numeric: each(6).iter().map(|flag| flag == "1").collect(),
            });
            let mut table = WatchedTable {
                name: columns[0][2].clone(),
                copy: format!("lockbench_copy_{place}"),
                columns: each(3),
                key,
                literals: each(5),
                mark: "TRUE".into(),
                rows: 0,
            };
            admin.ask_of_every_row(&sql.copy(&table)).await?;
            let count = format!("SELECT CONCAT(count(*), '') FROM {}", table.copy);
            table.rows = admin
                .ask_at_length(&count)
                .await?
                .concat()
                .concat()
                .parse()
                .unwrap_or(0);
            if table.rows > FEW_ROWS {
                table.mark = sql.mark(&mut admin, &table).await?;
            }
            tables.push(table);
        }
        let suspensions = sql.prepare(&mut admin, &database).await?;
        Ok(Self {
            admin,
            sql,
            shapes,
            tables,
            suspensions,
        })
    }
}

#[async_trait(?Send)]
impl Sandbox for SqlSandbox {
    fn tables(&self) -> &[TableShape] {
        &self.shapes
    }

    async fn diff(&mut self) -> Result<Diff, Error> {
        let mut diff = Diff::new();
        if self.tables.is_empty() {
            return Ok(diff);
        }
        let probes = Vec::from_iter(
            self.tables
                .iter()
                .enumerate()
                .map(|(place, it)| it.probe(place)),
        );
        let answers = self.admin.ask_of_every_row(&probes.join("; ")).await?;
        for (table, rows) in self
            .tables
            .iter()
            .zip(answers.chunk_by(|a, b| a[0] == b[0]))
        {
            let (mut added, mut removed) = (Vec::new(), Vec::new());
            for row in &rows[1..] {
                let (new, old) = row[1..].split_at(table.columns.len());
                added.push(new.to_vec());
                let had_copy = table.key.first().is_some_and(|place| old[*place] != "NULL");
                removed.extend(had_copy.then(|| old.to_vec()));
            }
            let count = rows[0][1].parse().unwrap_or(0);
            if count + removed.len() as u64 != table.rows + added.len() as u64 {
                removed.extend(self.admin.ask_of_every_row(&table.deleted()).await?);
            }
            added.sort_unstable();
            removed.sort_unstable();
            diff.push(TableDiff {
                removed: without(&removed, &added),
                added: without(&added, &removed),
            });
        }
        Ok(diff)
    }

    async fn restore(&mut self, from: &Diff, to: &Diff) -> Result<(), Error> {
        let (mut before, mut statements, mut after) = (Vec::new(), Vec::new(), Vec::new());
        let states = self.tables.iter().zip(from.iter().zip(to));
        for (table, (from, to)) in states.filter(|(_, (from, to))| from != to) {
            let surplus = [
                without(&from.added, &to.added),
                without(&to.removed, &from.removed),
            ]
            .concat();
            let missing = [
                without(&to.added, &from.added),
                without(&from.removed, &to.removed),
            ]
            .concat();
            statements.extend(surplus.iter().map(|row| table.delete(row, self.sql)));
            if !missing.is_empty() {
                let values = Vec::from_iter(missing.iter().map(|row| row.join(", "))).join("), (");
                let (columns, option) = (table.columns.join(", "), self.sql.insert_option());
                statements.push(format!(
                    "INSERT INTO {} ({columns}) {option} VALUES ({values})",
                    table.name
                ));
            }
            for [_, suspend, resume] in self.suspensions.iter().filter(|it| it[0] == table.name) {
                before.push(suspend.clone());
                after.push(resume.clone());
            }
        }
        if statements.is_empty() {
            return Ok(());
        }
        let [start, end] = self.sql.transaction().map(|it| vec![it.to_owned()]);
        let all = [start, before, statements, after, end].concat().join("; ");
        self.admin.ask_of_every_row(&all).await.map(drop)
    }

    async fn purge(&mut self, table: usize) -> Result<(), Error> {
        let WatchedTable { name, rows, .. } = &self.tables[table];
        match self.sql.purge(name).filter(|_| *rows <= MOST_ROWS_PURGED) {
            Some(statement) => self.admin.change(&statement).await,
            None => Ok(()),
        }
    }

    fn snapshot(&mut self) -> &mut dyn Snapshot {
        &mut self.admin
    }
}
