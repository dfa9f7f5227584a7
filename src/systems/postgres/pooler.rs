//! Servers behind a pooler that lends a session for one transaction at a time, as PgBouncer does.
//! Nothing may be left on such a session: somebody else gets it next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use async_trait::async_trait;
use sqlx::postgres::{PgConnectOptions, PgConnection};
use sqlx::{ConnectOptions, Connection};

use super::POSTGRES;
use crate::backend::Pooler;
use crate::model::Locked;
use crate::script::{RowSink, Sql, Syntax, Value, Verb};
use crate::systems::sql::{Binding, Row, SqlConnection, Statement};

const PROBE: &str = "SELECT 'lockbench'";

/// What stands in front of the server at each URL.
static FOUND: Mutex<BTreeMap<String, Option<Pooler>>> = Mutex::new(BTreeMap::new());

pub fn found_at(url: &str) -> Option<Option<Pooler>> {
    FOUND.locked().get(url).copied()
}

/// A pooler does not say that it is there. But through one, two connections meet on one session, or
/// one connection on two. Where that cannot be tried, there may be one.
pub async fn may_stand_at(
    url: &str,
    options: &PgConnectOptions,
    first: &mut PgConnection,
) -> sqlx::Result<bool> {
    if let Some(found) = found_at(url) {
        return Ok(found.is_some());
    }
    let Ok(mut second) = options.connect().await else {
        return Ok(true);
    };
    let mut sessions = [BTreeSet::new(), BTreeSet::new()];
    // Taking turns would keep each on one session of a pooler that lends two in rotation.
    for turn in [0, 0, 1, 1, 0, 1, 0, 0, 0, 1] {
        let connection = if turn == 0 { &mut *first } else { &mut second };
        sessions[turn].insert(connection.texts("SELECT pg_backend_pid()").await?);
    }
    _ = Connection::close(second).await;
    let is_direct = sessions.iter().all(|met| met.len() == 1) && sessions[0] != sessions[1];
    let found = match is_direct {
        true => None,
        false => Some(Pooler {
            takes_prepared_statements: renames_statements(first).await?,
        }),
    };
    FOUND.locked().insert(url.into(), found);
    Ok(found.is_some())
}

/// A pooler that can carry prepared statements gives them names of its own.
async fn renames_statements(connection: &mut PgConnection) -> sqlx::Result<bool> {
    connection.texts("BEGIN").await?;
    let names = async {
        SqlConnection::prepare(connection, &Statement::prepared(PROBE, &POSTGRES)).await?;
        let query =
            format!("SELECT name FROM pg_prepared_statements WHERE statement = $${PROBE}$$");
        let names = connection.texts(&query).await?.concat();
        connection.clear_cached_statements().await.map(|()| names)
    };
    let names = names.await.unwrap_or_default();
    connection.texts("ROLLBACK").await?;
    Ok(names.first().is_some_and(|name| !name.starts_with("sqlx")))
}

/// Sends its settings at the start of each transaction, for that transaction only.
pub struct Pooled {
    connection: PgConnection,
    settings: String,
    in_transaction: bool,
}

impl Pooled {
    pub fn new(connection: PgConnection) -> Self {
        Self {
            connection,
            settings: String::new(),
            in_transaction: false,
        }
    }

    /// Statements that are sent together are one transaction, which a `BEGIN` among them keeps open.
    fn complete(&mut self, sql: &str) -> String {
        let settings = if self.in_transaction {
            ""
        } else {
            &self.settings
        };
        let whole = format!("{settings}{sql}");
        match Verb::of(sql, Syntax::Postgres) {
            Verb::Begin => self.in_transaction = true,
            Verb::Commit | Verb::Rollback => self.in_transaction = false,
            _ => {}
        }
        whole
    }
}

#[async_trait(?Send)]
impl SqlConnection for Pooled {
    fn is_pooled(&self) -> bool {
        true
    }

    async fn configure(&mut self, settings: &str) -> sqlx::Result<()> {
        for setting in settings
            .split("; ")
            .filter_map(|statement| statement.strip_prefix("SET "))
        {
            self.settings += &format!("SET LOCAL {}; ", setting.trim_start_matches("default_"));
        }
        Ok(())
    }

    /// Outside a transaction the search path does not hold, so each is prepared at its first use.
    async fn prepare(&mut self, _: &Statement) -> sqlx::Result<()> {
        Ok(())
    }

    async fn run(
        &mut self,
        statement: &Statement,
        arguments: &[i64],
        on_row: &mut dyn FnMut(Row),
    ) -> sqlx::Result<u64> {
        if self.in_transaction && statement.parameters.is_some() {
            return self.connection.run(statement, arguments, on_row).await;
        }
        // Only text can have the settings in front of it, and still take one round trip.
        let text = self.complete(&statement.with_literals(&POSTGRES, arguments));
        self.connection
            .run(&Statement::unmeasured(&text), &[], on_row)
            .await
    }

    async fn texts(&mut self, sql: &str) -> sqlx::Result<Vec<Vec<String>>> {
        let text = self.complete(sql);
        self.connection.texts(&text).await
    }

    async fn query(
        &mut self,
        sql: &Sql,
        binding: &Binding,
        values: &[Value],
        rows: Option<&mut dyn RowSink>,
    ) -> sqlx::Result<u64> {
        let text = self.complete(&binding.text(sql, values));
        let whole = Sql::verbatim(text, sql.syntax);
        self.connection
            .query(&whole, &Binding::TEXT, &[], rows)
            .await
    }

    async fn close(self: Box<Self>) {
        _ = Connection::close(self.connection).await;
    }
}
