//! A trial's database on PostgreSQL, which the server copies from a template.

use std::hash::Hasher;
use std::io;

use async_trait::async_trait;
use sqlx::ConnectOptions;
use sqlx::error::DatabaseError;
use sqlx::postgres::{PgConnection, PgDatabaseError};

use super::{POSTGRES, dialect, pooler};
use crate::address::{self, Address};
use crate::backend::{LONG_TIMEOUT, Namespace, SHORT_TIMEOUT, SIGNATURE, within};
use crate::model::Error;
use crate::systems::sql::{Admin, Catalog, Dialect, LoadSession, SqlConnection, namespace_of};

/// A run that was given another database of the server holds its name there, and is left out.
const LIST: &str = "SELECT datname, datconnlimit FROM pg_database WHERE datname LIKE 'lockbench%' \
    AND pg_has_role(datdba, 'USAGE') AND NOT EXISTS (SELECT 1 FROM pg_locks WHERE locktype = \
    'advisory' AND database <> (SELECT oid FROM pg_database WHERE datname = current_database()) AND \
    (classid::bigint << 32) | objid::bigint = \
    hashtextextended('lockbench:' || split_part(datname, '_', 2) || ':0:going', 0))";

pub struct PostgresCatalog;

/// A database cannot be made together with its comment, but with a connection limit. So this
/// number, which is too high to limit anything, signs it however early a run is killed.
fn signature(name: &str) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(format!("{SIGNATURE}{name}").as_bytes());
    1_000_000_000 + hasher.finish() % 1_000_000_000
}

fn is_pooled(home: &str) -> bool {
    pooler::found_at(home).flatten().is_some()
}

/// It sends each statement alone, as these cannot run in a transaction.
struct Bare(PgConnection);

impl Bare {
    async fn connect(url: &str) -> Result<Self, Error> {
        let options = dialect::options(url).map_err(Error::Input)?;
        let opening = async { options.connect().await.map_err(|it| POSTGRES.classify(&it)) };
        within(SHORT_TIMEOUT, opening).await.map(Self)
    }

    async fn at_home(home: &str) -> Result<Self, Error> {
        let mut bare = Self::connect(home).await?;
        // Behind a pooler, a setting would stay on somebody else's session.
        if !is_pooled(home) {
            bare.run(dialect::NEUTRAL_SESSION).await?;
        }
        Ok(bare)
    }

    async fn run(&mut self, sql: &str) -> Result<(), Error> {
        let ran = self.0.texts(sql).await;
        ran.map(drop).map_err(|error| match error.as_database_error() {
            Some(refusal) if refusal.code().as_deref() == Some("42501") => Error::Server(format!(
                "{}; the user needs CREATEDB (ALTER USER … CREATEDB), or set store.existing = true to \
                 run on the tables that the URL's database has",
                refusal.message()
            )),
            _ => POSTGRES.classify(&error).into(),
        })
    }

    async fn end_sessions_in(&mut self, name: &str) -> Result<(), Error> {
        self.run(&format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}' AND \
             usename = session_user"
        ))
        .await
    }

    async fn leave(self) {
        // It is gone either way.
        _ = sqlx::Connection::close(self.0).await;
    }
}

#[async_trait(?Send)]
impl LoadSession for Bare {
    fn connection(&mut self) -> &mut dyn SqlConnection {
        &mut self.0
    }

    async fn copy_in(
        &mut self,
        statement: &str,
        rows: &mut dyn FnMut() -> io::Result<Vec<u8>>,
    ) -> sqlx::Result<()> {
        let mut copy = self.0.copy_in_raw(statement).await?;
        loop {
            match rows()? {
                none if none.is_empty() => return copy.finish().await.map(drop),
                some => _ = copy.send(some).await?,
            }
        }
    }

    async fn close(self: Box<Self>) {
        self.leave().await;
    }
}

#[async_trait(?Send)]
impl Catalog for PostgresCatalog {
    fn dialect(&self) -> &'static dyn Dialect {
        &POSTGRES
    }

    async fn create(
        &self,
        home: &Address,
        names: &Namespace,
        template: Option<&str>,
    ) -> Result<(), Error> {
        let (name, run) = (names.table(), &names.run);
        let mut bare = Bare::at_home(home.first()).await?;
        // Unlike template1, it has no sessions, and nothing that a dump would make again.
        let template = template.unwrap_or("template0");
        let limit = signature(&name);
        bare.run(&format!(
            "CREATE DATABASE {name} TEMPLATE {template} CONNECTION LIMIT {limit}"
        ))
        .await?;
        bare.run(&format!("COMMENT ON DATABASE {name} IS '{SIGNATURE}{run}'"))
            .await?;
        bare.leave().await;
        Ok(())
    }

    async fn enter(&self, home: &Address, name: &str) -> Result<Box<dyn LoadSession>, Error> {
        let inside = home.in_database(name);
        let entering = async {
            let mut bare = Bare::connect(inside.first()).await?;
            // A pooler lends us the last file's session, as nobody else is in this database.
            bare.run("RESET ALL").await.map(|()| bare)
        };
        let mut bare = entering.await.map_err(|error| match is_pooled(home.first()) {
            true => Error::Input(format!(
                "the pooler cannot reach a new database ({error}); set store.existing = true to run \
                 on the tables that the URL's database has, or give the server's own URL"
            )),
            false => error.context("cannot log in to a new database, which pg_hba.conf must allow"),
        })?;
        let url = address::parse(home.first()).ok();
        let path = url
            .and_then(|url| dialect::search_path(&url))
            .unwrap_or_default();
        let neutral = dialect::NEUTRAL_SESSION;
        bare.run(&format!("{path}SET synchronous_commit = off; {neutral}"))
            .await?;
        Ok(Box::new(bare))
    }

    async fn seal(&self, home: &Address, name: &str) -> Result<(), Error> {
        let mut inside = Bare::connect(home.in_database(name).first()).await?;
        // The commit of this makes the earlier ones durable, so that all rows can be frozen.
        inside
            .run("RESET ALL; SET statement_timeout = 0; ANALYZE")
            .await?;
        inside.run("VACUUM (FREEZE)").await?;
        inside.leave().await;
        // Only a database without sessions can be copied, and a pooler keeps its own.
        let mut bare = Bare::at_home(home.first()).await?;
        bare.run(&format!("ALTER DATABASE {name} ALLOW_CONNECTIONS false"))
            .await?;
        bare.end_sessions_in(name).await?;
        bare.leave().await;
        Ok(())
    }

    async fn signed(&self, admin: &mut Admin) -> Result<Vec<Namespace>, Error> {
        let all = admin.pairs(LIST).await?.into_iter();
        let signed = all.filter(|(name, limit)| *limit == signature(name).to_string());
        Ok(signed.filter_map(|(name, _)| namespace_of(&name)).collect())
    }

    async fn remove(&self, home: &str, name: &str) -> Result<(), Error> {
        let mut bare = Bare::at_home(home).await?;
        let drop = format!("DROP DATABASE IF EXISTS {name}");
        let dropping = async {
            // Only a superuser may force out autovacuum, which makes way for a plain DROP.
            if bare.run(&format!("{drop} WITH (FORCE)")).await.is_err() {
                bare.end_sessions_in(name).await?;
                bare.run(&drop).await?;
            }
            Ok(())
        };
        // It waits for a checkpoint.
        let dropped = within(10 * LONG_TIMEOUT, async { Ok(dropping.await) }).await?;
        bare.leave().await;
        dropped
    }

    fn explain(&self, refusal: &dyn DatabaseError) -> String {
        let more = refusal.try_downcast_ref::<PgDatabaseError>();
        let parts = more
            .into_iter()
            .flat_map(|it| [it.detail(), it.r#where(), it.hint()]);
        let parts: String = parts.flatten().map(|it| format!("; {it:.200}")).collect();
        format!(
            "{} (SQLSTATE {}){parts}",
            refusal.message(),
            POSTGRES.error_code(refusal)
        )
    }
}
