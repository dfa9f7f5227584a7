//! Work outside the measured window: filling tables, and reading them back.

use std::time::Duration;

use async_trait::async_trait;
use indexmap::IndexMap;

use super::dialect::Row;
use super::statement::Statement;
use super::tables::{create_records, row_column};
use super::unprepared::Unprepared;
use super::{Binding, Defaults, Dialect, SqlConnection};
use crate::backend::{LONG_TIMEOUT, SHORT_TIMEOUT, Setup, Snapshot, within};
use crate::model::{Error, Failure, Key, Record, RowId};
use crate::script::{RowSink, Sql};
use crate::systems::random_token;

const ROWS_PER_STATEMENT: u32 = 20_000;

pub struct Admin {
    dialect: &'static dyn Dialect,
    connection: Option<Box<dyn SqlConnection>>,
}

impl Admin {
    pub async fn connect(dialect: &'static dyn Dialect, url: &str) -> Result<Self, Error> {
        let opening = async {
            let mut connection = dialect.connect(url, Defaults::Neutral).await?;
            let configured = connection.configure(dialect.admin_settings()).await;
            configured
                .map(|()| connection)
                .map_err(|error| dialect.classify(&error))
        };
        Ok(Self {
            dialect,
            connection: Some(within(SHORT_TIMEOUT, opening).await?),
        })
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
        let dialect = self.dialect;
        within(limit, async {
            self.connection()
                .texts(sql)
                .await
                .map_err(|error| dialect.classify(&error))
        })
        .await
    }

    pub async fn ask(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Error> {
        self.texts(SHORT_TIMEOUT, sql).await
    }

    pub async fn ask_at_length(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Error> {
        self.texts(LONG_TIMEOUT, sql).await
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
        let exchange = self.connection().run(statement, arguments, &mut ignore);
        within(LONG_TIMEOUT, async {
            exchange
                .await
                .map(drop)
                .map_err(|error| dialect.classify(&error))
        })
        .await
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
        self.ask(dialect.begin_snapshot()).await?;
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
            within(SHORT_TIMEOUT, async {
                rows.await.map_err(|error| dialect.classify(&error))
            })
            .await?;
        }
        self.ask("COMMIT").await.map(drop)
    }
}

#[async_trait(?Send)]
impl Snapshot for Admin {
    async fn select(&mut self, query: &Sql, rows: &mut dyn RowSink) -> Result<u64, Error> {
        let dialect = self.dialect;
        let selecting = async {
            Ok(self
                .connection()
                .query(query, &Binding::TEXT, &[], Some(rows))
                .await)
        };
        within(LONG_TIMEOUT, selecting).await?.map_err(|error| {
            match (dialect.classify(&error), error.as_database_error()) {
                (Failure::Fatal(_), Some(refusal)) => Error::Input(refusal.message().into()),
                (failure, _) => failure.into(),
            }
        })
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
