//! Work outside the measured window: filling tables, and reading them back.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryFutureExt;
use indexmap::IndexMap;

use super::dialect::Row;
use super::statement::Statement;
use super::tables::{create_records, row_column};
use super::unprepared::Unprepared;
use super::{Binding, Defaults, Dialect, SqlConnection};
use crate::address;
use crate::backend::{LONG_TIMEOUT, Routine, SHORT_TIMEOUT, Setup, Snapshot, TableColumn, within};
use crate::model::{Error, Failure, Key, Record, RowId};
use crate::script::{RowSink, Sql};
use crate::systems::random_token;

const ROWS_PER_STATEMENT: u32 = 20_000;

pub fn pairs_of(rows: Vec<Vec<String>>) -> IndexMap<String, String> {
    let pair = |row| <[String; 2]>::try_from(row).ok().map(Into::into);
    rows.into_iter().filter_map(pair).collect()
}

/// Waits that long for the driver, whose errors the dialect tells apart.
async fn exchange<T>(
    dialect: &dyn Dialect,
    limit: Duration,
    reply: impl Future<Output = sqlx::Result<T>>,
) -> Result<T, Error> {
    within(limit, reply.map_err(|error| dialect.classify(&error))).await
}

pub struct Admin {
    dialect: &'static dyn Dialect,
    connection: Option<Box<dyn SqlConnection>>,
    own_database: Option<String>,
    /// What goes before and after SQL that must see every row. Both are empty unless policies bind
    /// the user.
    exemption: [String; 2],
}

impl Admin {
    pub async fn connect(dialect: &'static dyn Dialect, url: &str) -> Result<Self, Error> {
        let mut admin = Self::connect_at_default_level(dialect, url).await?;
        admin.configure(dialect.admin_settings()).await?;
        Ok(admin)
    }

    /// Keeps the isolation level that the server gives a new session.
    pub async fn connect_at_default_level(
        dialect: &'static dyn Dialect,
        url: &str,
    ) -> Result<Self, Error> {
        let opening = dialect.connect(url, Defaults::Neutral);
        Ok(Self {
            dialect,
            connection: Some(within(SHORT_TIMEOUT, opening).await?),
            own_database: address::own_database(url),
            exemption: Default::default(),
        })
    }

    async fn configure(&mut self, settings: &str) -> Result<(), Error> {
        let dialect = self.dialect;
        exchange(
            dialect,
            SHORT_TIMEOUT,
            self.connection().configure(settings),
        )
        .await
    }

    /// The database that it is in, if the run has made that.
    pub fn own_database(&self) -> Option<&str> {
        self.own_database.as_deref()
    }

    /// From now on no read silently misses a row that a policy hides: it fails. In the run's own
    /// database, `select` and `ask_of_every_row` see such rows instead. They exempt the tables' owner
    /// inside their transaction, so no other session ever runs without the policies. That locks those
    /// tables, so use them only while no client is in a transaction.
    pub async fn see_every_row(&mut self) -> Result<(), Error> {
        let Some(security) = self.dialect.row_security() else {
            return Ok(());
        };
        self.configure(security.never_filter).await?;
        if self.own_database.is_some() {
            let tables = self.ask(security.exemptions).await?;
            self.exemption = [
                tables.iter().map(|row| format!("{}; ", row[0])).collect(),
                // The SQL before it may end in a comment.
                tables.iter().map(|row| format!("\n; {}", row[1])).collect(),
            ];
        }
        Ok(())
    }

    /// Statements that are sent together are one transaction.
    fn exempted(&self, sql: &str) -> String {
        let [before, after] = &self.exemption;
        format!("{before}{sql}{after}")
    }

    pub async fn ask_of_every_row(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Error> {
        self.ask_at_length(&self.exempted(sql)).await
    }

    /// From now on it sees every row as of this moment, and cannot write. It must never commit.
    pub async fn into_snapshot(mut self) -> Result<Self, Error> {
        self.see_every_row().await?;
        let [exempt, _] = std::mem::take(&mut self.exemption);
        match self.change(&self.dialect.begin_snapshot(&exempt)).await {
            Err(error) if !exempt.is_empty() => Err(Error::Server(format!(
                "cannot lock the tables that have FORCE ROW LEVEL SECURITY, to read all their rows \
                 ({error}); let the service end its transactions, or connect as a user with BYPASSRLS"
            ))),
            begun => begun.map(|()| self),
        }
    }

    pub fn is_pooled(&mut self) -> bool {
        self.connection().is_pooled()
    }

    pub fn send_as_text(&mut self) {
        let dialect = self.dialect;
        self.connection = self
            .connection
            .take()
            .map(|inner| Box::new(Unprepared { dialect, inner }) as _);
    }

    fn connection(&mut self) -> &mut dyn SqlConnection {
        self.connection
            .as_deref_mut()
            .expect("only dropping takes it")
    }

    async fn texts(&mut self, limit: Duration, sql: &str) -> Result<Vec<Vec<String>>, Error> {
        exchange(self.dialect, limit, self.connection().texts(sql)).await
    }

    pub async fn ask(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Error> {
        self.texts(SHORT_TIMEOUT, sql).await
    }

    pub async fn ask_at_length(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Error> {
        self.texts(LONG_TIMEOUT, sql).await
    }

    /// The rows of a query for names and their values.
    pub async fn pairs(&mut self, sql: &str) -> Result<IndexMap<String, String>, Error> {
        self.ask(sql).await.map(pairs_of)
    }

    pub async fn change(&mut self, sql: &str) -> Result<(), Error> {
        self.texts(LONG_TIMEOUT, sql).await.map(drop)
    }

    /// Whether the query selects 1.
    pub async fn confirms(&mut self, sql: &str) -> Result<bool, Error> {
        Ok(self.ask(sql).await?.concat() == ["1"])
    }

    /// Runs a prepared statement for its effect.
    pub async fn execute(&mut self, statement: &Statement, arguments: &[i64]) -> Result<(), Error> {
        let dialect = self.dialect;
        let mut ignore = |_| {};
        let running = self.connection().run(statement, arguments, &mut ignore);
        exchange(dialect, LONG_TIMEOUT, running).await.map(drop)
    }

    /// Runs a `CREATE TABLE`, unless the user could not drop the table again.
    pub async fn create(&mut self, statement: &str) -> Result<(), Error> {
        self.change(&format!(
            "DROP TABLE IF EXISTS lockbench_{}_probe",
            random_token()
        ))
        .await?;
        self.change(statement).await
    }

    pub async fn load(&mut self, setup: &Setup) -> Result<(), Error> {
        self.create(&create_records(self.dialect, setup)).await?;
        let table = setup.names.table();
        let layout = &setup.layout;
        if layout.extra_rows.is_empty() {
            for part in layout.tables.iter() {
                self.insert_equal_rows(&table, part.keys.clone(), part.initial)
                    .await?;
            }
            return Ok(());
        }
        for start in (0..layout.row_count()).step_by(ROWS_PER_STATEMENT as usize) {
            let rows = (start..layout.row_count().min(start + ROWS_PER_STATEMENT))
                .map(|id| (id, layout.row(RowId(id))));
            let rows: Vec<_> = rows
                .map(|(id, row)| format!("({id},{},{})", row.key, row.value))
                .collect();
            self.change(&format!(
                "INSERT INTO {table} (slot, id, value) VALUES {}",
                rows.join(",")
            ))
            .await?;
        }
        Ok(())
    }

    async fn insert_equal_rows(
        &mut self,
        table: &str,
        ids: std::ops::Range<Key>,
        initial: i64,
    ) -> Result<(), Error> {
        let (lowest, count) = (ids.start, ids.len() as u32);
        let first = count.min(ROWS_PER_STATEMENT);
        let rows: Vec<_> = (lowest..lowest + first)
            .map(|id| format!("({id},{initial})"))
            .collect();
        self.change(&format!(
            "INSERT INTO {table} (id, value) VALUES {}",
            rows.join(",")
        ))
        .await?;
        // The server copies the rest from the first rows, faster than it could parse them.
        for start in (first..count).step_by(first as usize) {
            let end = lowest + first.min(count - start);
            self.change(&format!(
                "INSERT INTO {table} (id, value) SELECT id + {start}, value FROM {table} WHERE id \
                 >= {lowest} AND id < {end}"
            ))
            .await?;
        }
        Ok(())
    }

    pub async fn read_back(
        &mut self,
        setup: &Setup,
        see: &mut dyn FnMut(RowId, Record),
    ) -> Result<(), Error> {
        let dialect = self.dialect;
        let table = setup.names.table();
        self.ask(&dialect.begin_snapshot("")).await?;
        let row = row_column(&setup.layout);
        for start in (0..setup.layout.row_count()).step_by(ROWS_PER_STATEMENT as usize) {
            let page = format!(
                "SELECT {row}, value, version FROM {table} WHERE {row} >= {start} AND {row} < {}",
                setup.layout.row_count().min(start + ROWS_PER_STATEMENT)
            );
            let mut on_row = |row: Row| {
                if let [Some(id), Some(value), Some(version)] = row {
                    see(RowId(id as u32), Record { value, version });
                }
            };
            let page = Statement::unmeasured(&page);
            let rows = self.connection().run(&page, &[], &mut on_row);
            exchange(dialect, SHORT_TIMEOUT, rows).await?;
        }
        self.ask("COMMIT").await.map(drop)
    }
}

#[async_trait(?Send)]
impl Snapshot for Admin {
    async fn select(&mut self, query: &Sql, rows: &mut dyn RowSink) -> Result<u64, Error> {
        let dialect = self.dialect;
        let query = Sql::verbatim(self.exempted(&Binding::TEXT.text(query, &[])), query.syntax);
        let selecting = async {
            Ok(self
                .connection()
                .query(&query, &Binding::TEXT, &[], Some(rows))
                .await)
        };
        within(LONG_TIMEOUT, selecting).await?.map_err(|error| {
            match (dialect.classify(&error), error.as_database_error()) {
                (Failure::Fatal(_), Some(refusal)) => Error::Input(dialect.explain_query(refusal)),
                (failure, _) => failure.into(),
            }
        })
    }

    async fn routines(&mut self) -> Result<Vec<Routine>, Error> {
        let routine = |row: Vec<String>| Routine {
            name: row[0].clone(),
            source: Some(row[1].clone()).filter(|source| !source.is_empty()),
        };
        let rows = self.ask_at_length(self.dialect.routines()).await?;
        Ok(rows.into_iter().map(routine).collect())
    }

    async fn columns(&mut self) -> Result<Vec<TableColumn>, Error> {
        let column = |row: Vec<String>| TableColumn {
            table: row[0].to_lowercase(),
            name: row[1].to_lowercase(),
            is_in_key: row[2] == "1",
        };
        let rows = self.ask_at_length(self.dialect.columns()).await?;
        Ok(rows.into_iter().map(column).collect())
    }
}

impl Drop for Admin {
    /// Says goodbye, or the server logs an aborted connection.
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            // Sending the goodbye is the first thing that closing does; the rest need not be
            // awaited.
            futures_util::FutureExt::now_or_never(connection.close());
        }
    }
}
