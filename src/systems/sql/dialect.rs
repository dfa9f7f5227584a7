//! Where SQL servers and their drivers differ.

use async_trait::async_trait;
use sqlx::SqlStr;
use sqlx::error::DatabaseError;

use super::sandbox::ChangeLog;
use super::{Admin, Statement};
use crate::backend::ServerEndpoint;
use crate::backend::sessions::SessionWatcher;
use crate::model::{Error, Failure};
use crate::script::{RowSink, Sql, Value};
use crate::workload::{Isolation, Span};

/// The first three columns of a row, where they are whole numbers.
pub type Row = [Option<i64>; 3];

/// How many statements of scripts one connection keeps prepared.
pub const MOST_PREPARED: usize = 1_000;

/// Which settings a session starts with.
#[derive(Clone, Copy, PartialEq)]
pub enum Defaults {
    /// None that could get in the way of lockbench's own statements.
    Neutral,
    /// The server's, as an application would have them.
    Server,
}

/// How a session gets to see the rows that a table's policies hide.
pub struct RowSecurity {
    /// Makes it an error to read a table whose policies apply.
    pub never_filter: &'static str,
    /// Selects, for each table whose policies bind its owner, the statement that exempts the owner
    /// and the one that undoes that.
    pub exemptions: &'static str,
}

/// How one statement of a script is sent.
pub struct Binding {
    /// None to send it as text, with literals.
    pub prepared: Option<SqlStr>,
    /// Whether the server chooses the type of every value, and not only of texts.
    pub is_untyped: bool,
}

impl Binding {
    pub const TEXT: Self = Self {
        prepared: None,
        is_untyped: false,
    };

    pub fn text(&self, sql: &Sql, values: &[Value]) -> String {
        sql.to_send(|place| match &values[place] {
            value @ (Value::Int(_) | Value::Float(_) | Value::Decimal(_) | Value::Bool(_))
                if self.is_untyped =>
            {
                format!("'{value}'")
            }
            value => value.literal(sql.syntax),
        })
    }
}

#[async_trait(?Send)]
pub trait Dialect: Sync {
    /// The connection has passed [`confirm_database`](super::confirm_database).
    async fn connect(
        &self,
        url: &str,
        defaults: Defaults,
    ) -> Result<Box<dyn SqlConnection>, Failure>;

    /// Selects the session's database, and 1 if that has the signature of the run's database `name`.
    fn identify_database(&self, name: &str) -> String;

    /// Selects the name and the value of each setting of the session that a result records.
    fn recorded_settings(&self) -> &'static str;

    /// None if the server cannot hide a table's rows from a user who may read the table.
    fn row_security(&self) -> Option<&'static RowSecurity> {
        None
    }

    /// The server's message for a query of the user's, with the cure if one is known.
    fn explain_query(&self, refusal: &dyn DatabaseError) -> String {
        super::message(refusal)
    }

    /// MySQL's number, or else the SQLSTATE.
    /// Selects the name and the source of each of the database's own routines and views. A source
    /// that the account may not read is empty.
    fn routines(&self) -> &'static str;

    /// Selects each column's table and name, and 1 if it is in the primary key.
    fn columns(&self) -> &'static str;

    fn error_code(&self, error: &dyn DatabaseError) -> String {
        error.code().unwrap_or_default().into()
    }

    fn change_log(&self) -> Box<dyn ChangeLog>;

    async fn watcher(&self, admin: Admin) -> Result<Box<dyn SessionWatcher>, Error>;

    /// Selects the server's number for the session, as text.
    fn session_id(&self) -> &'static str;

    /// Frees every lock that belongs to the session.
    fn free_locks(&self) -> &'static str;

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

    /// Starts a transaction whose reads all see one moment. It is read-only after `first`, which is
    /// empty or ends with a separator.
    fn begin_snapshot(&self, first: &str) -> String;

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

    /// Finds how `sql` is best sent with values of these kinds.
    async fn bind(
        &mut self,
        _sql: &Sql,
        _values: &[Value],
        _wants_rows: bool,
        _in_transaction: bool,
    ) -> sqlx::Result<Binding> {
        Ok(Binding::TEXT)
    }

    /// Returns how many rows it returned or matched.
    async fn query(
        &mut self,
        sql: &Sql,
        binding: &Binding,
        values: &[Value],
        rows: Option<&mut dyn RowSink>,
    ) -> sqlx::Result<u64>;

    async fn close(self: Box<Self>);
}

/// sqlx's types share no trait that is practical to be generic over. `$values` is a module with
/// `describe`, `bind` and `decode`.
macro_rules! impl_sql_connection {
    ($database:ty, $connection:ty, $values:ident) => {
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

            async fn bind(
                &mut self,
                sql: &$crate::script::Sql,
                values: &[$crate::script::Value],
                wants_rows: bool,
                in_transaction: bool,
            ) -> sqlx::Result<$crate::systems::sql::Binding> {
                $values::describe(self, sql, values, wants_rows, in_transaction).await
            }

            async fn query(
                &mut self,
                sql: &$crate::script::Sql,
                binding: &$crate::systems::sql::Binding,
                values: &[$crate::script::Value],
                mut rows: Option<&mut dyn $crate::script::RowSink>,
            ) -> sqlx::Result<u64> {
                use sqlx::{AssertSqlSafe, Column, Executor, Row};
                let bind = |query, value| $values::bind(query, value, binding.is_untyped);
                let mut replies = match binding.prepared.clone() {
                    Some(text) => self.fetch_many(values.iter().fold(sqlx::query(text), bind)),
                    None => self.fetch_many(AssertSqlSafe(binding.text(sql, values))),
                };
                let (mut returned, mut matched) = (0, 0);
                while let Some(reply) = futures_util::TryStreamExt::try_next(&mut replies).await? {
                    match (reply, &mut rows) {
                        (sqlx::Either::Left(done), _) => matched = done.rows_affected(),
                        (sqlx::Either::Right(_), None) => returned += 1,
                        (sqlx::Either::Right(row), Some(rows)) => {
                            if returned == 0 {
                                rows.name_columns(&mut row.columns().iter().map(Column::name));
                            }
                            returned += 1;
                            let decoded = (0..row.len()).map(|it| $values::decode(&row, it));
                            rows.push(decoded.collect::<sqlx::Result<_>>()?);
                        }
                    }
                }
                Ok(matched.max(returned))
            }

            async fn close(self: Box<Self>) {
                // It is gone either way.
                _ = sqlx::Connection::close(*self).await;
            }
        }
    };
}
pub(crate) use impl_sql_connection;
