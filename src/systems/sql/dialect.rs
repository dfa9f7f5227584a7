//! Where SQL servers and their drivers differ.

use super::Statement;
use async_trait::async_trait;

use crate::backend::ServerEndpoint;
use crate::model::Failure;
use crate::workload::{Isolation, Span};

/// The first three columns of a row, where they are whole numbers.
pub type Row = [Option<i64>; 3];

#[async_trait(?Send)]
pub trait Dialect: Sync {
    async fn connect(&self, url: &str) -> Result<Box<dyn SqlConnection>, Failure>;

    /// The dialect that the server at `endpoint` really speaks.
    fn at(&self, endpoint: &ServerEndpoint) -> &'static dyn Dialect;

    fn classify(&self, error: &sqlx::Error) -> Failure;

    /// The placeholder of parameter `number`, from 1.
    fn placeholder(&self, number: usize) -> String;

    /// `value` as it stands in a statement that is not prepared.
    fn literal(&self, value: i64) -> String;

    /// Sets a session up. A wait for a row ends soon after `deadline` at the latest.
    fn session_settings(
        &self,
        deadline: Span,
        isolation: Option<Isolation>,
        always_in_transaction: bool,
    ) -> String;

    /// Makes a session find rows by their index, where no hint can. It ends with a separator.
    fn index_settings(&self) -> &'static str {
        ""
    }

    /// What starts a transaction and bounds its waits; none where each statement bounds its own.
    fn begin_within(&self, millis: u64) -> Option<String>;

    /// `select`, made to stop waiting after `millis`.
    fn select_within(&self, select: &str, millis: u64) -> String;

    /// The shortest time-out in seconds that the server takes, and that is not below `millis`.
    fn wait_seconds(&self, millis: u64) -> f64 {
        millis as f64 / 1e3
    }

    fn share_clause(&self) -> &'static str;

    /// Follows the table's name, so that a statement locks only the rows that it names.
    fn index_hint(&self) -> &'static str;

    /// Makes a table and its comment together.
    fn create_table(&self, name: &str, columns: &str, comment: &str) -> String;

    /// Selects the name and comment of each table whose name starts with `lockbench`.
    fn list_tables(&self) -> &'static str;

    /// Starts a transaction whose reads all see one moment.
    fn begin_snapshot(&self) -> &'static str;

    /// For a session that loads and reads back: an isolation level at which neither can be refused.
    fn admin_settings(&self) -> &'static str;

    /// Ends an `INSERT`, so that a duplicate adds no row and is no error. It may be empty.
    fn ignore_duplicates(&self) -> &'static str;

    /// Takes a named lock for as long as the connection lasts, unless it is taken.
    fn take_name(&self, name: &str, is_pooled: bool) -> String;

    /// Selects 1 if a session holds that lock.
    fn is_name_taken(&self, name: &str) -> String;

    /// Selects the server's time in microseconds.
    fn clock_micros(&self) -> &'static str;
}

/// One open connection.
#[async_trait(?Send)]
pub trait SqlConnection {
    /// Whether a pooler gives each of its transactions to any of the server's sessions.
    fn is_pooled(&self) -> bool {
        false
    }

    /// Makes `SET` statements hold for all that it sends from now on.
    async fn configure(&mut self, settings: &str) -> sqlx::Result<()> {
        self.texts(settings).await.map(drop)
    }

    async fn prepare(&mut self, statement: &Statement) -> sqlx::Result<()>;

    /// Returns the rows that it matched.
    async fn run(
        &mut self,
        statement: &Statement,
        arguments: &[i64],
        on_row: &mut dyn FnMut(Row),
    ) -> sqlx::Result<u64>;

    /// Runs plain text, and returns every column as text.
    async fn texts(&mut self, sql: &str) -> sqlx::Result<Vec<Vec<String>>>;

    async fn close(self: Box<Self>);
}

/// sqlx's types share no trait that is practical to be generic over.
macro_rules! impl_sql_connection {
    ($database:ty, $connection:ty) => {
        #[async_trait::async_trait(?Send)]
        impl $crate::systems::sql::SqlConnection for $connection {
            async fn prepare(
                &mut self,
                statement: &$crate::systems::sql::Statement,
            ) -> sqlx::Result<()> {
                let Some(parameters) = &statement.parameters else {
                    return Ok(());
                };
                let types = vec![<i64 as sqlx::Type<$database>>::type_info(); parameters.len()];
                sqlx::Executor::prepare_with(self, statement.sql.clone(), &types)
                    .await
                    .map(drop)
            }

            async fn run(
                &mut self,
                statement: &$crate::systems::sql::Statement,
                arguments: &[i64],
                on_row: &mut dyn FnMut([Option<i64>; 3]),
            ) -> sqlx::Result<u64> {
                use sqlx::{Executor, Row};
                let sql = statement.sql.clone();
                let mut replies = match statement.parameters {
                    Some(_) => self.fetch_many(
                        arguments
                            .iter()
                            .fold(sqlx::query(sql), |query, argument| query.bind(argument)),
                    ),
                    None => self.fetch_many(sqlx::raw_sql(sql)),
                };
                let mut matched = 0;
                while let Some(reply) = futures_util::TryStreamExt::try_next(&mut replies).await? {
                    match reply {
                        sqlx::Either::Left(done) => matched += done.rows_affected(),
                        sqlx::Either::Right(row) => on_row([0, 1, 2].map(|column| {
                            row.try_get_unchecked::<Option<i64>, _>(column)
                                .ok()
                                .flatten()
                        })),
                    }
                }
                Ok(matched)
            }

            async fn texts(&mut self, sql: &str) -> sqlx::Result<Vec<Vec<String>>> {
                use sqlx::{Executor, Row};
                let rows = self
                    .fetch_all(sqlx::raw_sql(sqlx::AssertSqlSafe(sql)))
                    .await?;
                let text = |row: &<$database as sqlx::Database>::Row, column| {
                    row.try_get_unchecked::<String, _>(column)
                        .unwrap_or_default()
                };
                Ok(rows
                    .iter()
                    .map(|row| (0..row.len()).map(|column| text(row, column)).collect())
                    .collect())
            }

            async fn close(self: Box<Self>) {
                // It is gone either way.
                _ = sqlx::Connection::close(*self).await;
            }
        }
    };
}
pub(crate) use impl_sql_connection;
