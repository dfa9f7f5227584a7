//! Work outside the measured window: making, reading back and dropping tables.

use std::time::Duration;

use indexmap::IndexMap;
use sqlx::{AssertSqlSafe, SqlSafeStr};

use super::dialect::Row;
use super::{Dialect, Wire};
use crate::backend::{Address, Namespace, PATIENTLY, PROMPTLY, Setup, within};
use crate::model::{Error, Key, Record};

const MARK: &str = "made by lockbench run ";
const ROWS_PER_STATEMENT: u32 = 20_000;

pub const RECORD_COLUMNS: &str =
    "id BIGINT PRIMARY KEY, value BIGINT NOT NULL, version BIGINT NOT NULL DEFAULT 0, fence BIGINT NOT NULL DEFAULT 0";

/// The comment on a table is the proof that a run made it; a name alone is none.
pub fn create_table(dialect: &dyn Dialect, name: &str, columns: &str, run: &str) -> String {
    dialect.create_table(name, columns, &format!("{MARK}{run}"))
}

pub struct Admin {
    dialect: &'static dyn Dialect,
    wire: Option<Box<dyn Wire>>,
}

impl Admin {
    pub async fn connect(dialect: &'static dyn Dialect, url: &str) -> Result<Self, Error> {
        Ok(Self { dialect, wire: Some(within(PROMPTLY, dialect.connect(url)).await?) })
    }

    fn wire(&mut self) -> &mut dyn Wire {
        self.wire.as_deref_mut().expect("only dropping takes it")
    }

    async fn texts(&mut self, limit: Duration, sql: &str) -> Result<Vec<Vec<String>>, Error> {
        let dialect = self.dialect;
        within(limit, async { self.wire().texts(sql).await.map_err(|error| dialect.classify(&error)) }).await
    }

    pub async fn ask(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Error> {
        self.texts(PROMPTLY, sql).await
    }

    /// The rows of a query for names and their values.
    pub async fn pairs(&mut self, sql: &str) -> Result<IndexMap<String, String>, Error> {
        Ok(self
            .ask(sql)
            .await?
            .into_iter()
            .filter_map(|row| <[String; 2]>::try_from(row).ok().map(Into::into))
            .collect())
    }

    pub async fn change(&mut self, sql: &str) -> Result<(), Error> {
        self.texts(PATIENTLY, sql).await.map(drop)
    }

    /// Each table that a run made, with that run's id.
    pub async fn own_tables(&mut self) -> Result<Vec<(String, String)>, Error> {
        let own = |row: Vec<String>| {
            let [name, comment] = <[String; 2]>::try_from(row).ok()?;
            let run = comment.strip_prefix(MARK)?;
            // A copy made with CREATE TABLE … LIKE has the comment too, under another name.
            let suffix = name.strip_prefix(&format!("lockbench_{run}_"))?;
            let suffix = suffix.strip_suffix("_locks").unwrap_or(suffix);
            let plain = |text: &str, allowed: fn(&u8) -> bool| text.bytes().all(|byte| allowed(&byte));
            (plain(run, u8::is_ascii_alphanumeric) && plain(suffix, u8::is_ascii_digit))
                .then(|| (name.clone(), run.to_owned()))
        };
        Ok(self.ask(self.dialect.list_tables()).await?.into_iter().filter_map(own).collect())
    }

    pub async fn load(&mut self, setup: &Setup) -> Result<(), Error> {
        let (table, initial, count) = (setup.names.table(), setup.workload.initial(), setup.workload.keys.count);
        self.change(&create_table(self.dialect, &table, RECORD_COLUMNS, &setup.names.run)).await?;
        let first = count.min(ROWS_PER_STATEMENT);
        let rows: Vec<_> = (0..first).map(|id| format!("({id},{initial})")).collect();
        self.change(&format!("INSERT INTO {table} (id, value) VALUES {}", rows.join(","))).await?;
        // The server copies the rest from the first rows, faster than it could parse them.
        for start in (first..count).step_by(first as usize) {
            let rows = first.min(count - start);
            self.change(&format!(
                "INSERT INTO {table} (id, value) SELECT id + {start}, value FROM {table} WHERE id < {rows}"
            ))
            .await?;
        }
        Ok(())
    }

    pub async fn read_back(&mut self, setup: &Setup, see: &mut dyn FnMut(Key, Record)) -> Result<(), Error> {
        let (dialect, table) = (self.dialect, setup.names.table());
        self.ask(dialect.begin_snapshot()).await?;
        for start in (0..setup.workload.keys.count).step_by(ROWS_PER_STATEMENT as usize) {
            let page = format!(
                "SELECT id, value, version FROM {table} WHERE id >= {start} AND id < {}",
                start + ROWS_PER_STATEMENT
            );
            let mut on_row = |row: Row| {
                if let [Some(id), Some(value), Some(version)] = row {
                    see(id as Key, Record { value, version });
                }
            };
            let rows = self.wire().run(AssertSqlSafe(page).into_sql_str(), None, &mut on_row);
            within(PROMPTLY, async { rows.await.map_err(|error| dialect.classify(&error)) }).await?;
        }
        self.ask("COMMIT").await.map(drop)
    }
}

impl Drop for Admin {
    /// Says goodbye, or the server logs an aborted connection.
    fn drop(&mut self) {
        if let Some(wire) = self.wire.take() {
            // Sending the goodbye is the first thing that closing does; the rest need not be awaited.
            futures_util::FutureExt::now_or_never(wire.close());
        }
    }
}

pub async fn drop_trial_tables(
    dialect: &'static dyn Dialect,
    address: &Address,
    names: &Namespace,
) -> Result<(), Error> {
    let mut admin = Admin::connect(dialect, address.first()).await?;
    for (table, _) in admin.own_tables().await? {
        if table.strip_suffix("_locks").unwrap_or(&table) == names.table() {
            admin.change(&format!("DROP TABLE {table}")).await?;
        }
    }
    Ok(())
}
