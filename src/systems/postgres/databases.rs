//! A trial's database on PostgreSQL, which the server copies from a template.

use std::hash::Hasher;
use std::io;

use async_trait::async_trait;
use sqlx::error::DatabaseError;
use sqlx::postgres::{PgConnection, PgDatabaseError};

use super::{POSTGRES, dialect, pooler};
use crate::address::{self, Address};
use crate::backend::{
    Copier, CopyOrder, LONG_TIMEOUT, Namespace, SHORT_TIMEOUT, SIGNATURE, within,
};
use crate::model::{Error, Failure};
use crate::systems::sql::{Admin, Catalog, Dialect, LoadSession, SqlConnection, namespace_of};

/// A run that was given another database of the server holds its name there, and is left out.
const LIST: &str = "SELECT datname, datconnlimit FROM pg_database WHERE datname LIKE 'lockbench%' \
    AND pg_has_role(datdba, 'USAGE') AND NOT EXISTS (SELECT 1 FROM pg_locks WHERE locktype = \
    'advisory' AND database <> (SELECT oid FROM pg_database WHERE datname = current_database()) AND \
    (classid::bigint << 32) | objid::bigint = \
    hashtextextended('lockbench:' || split_part(datname, '_', 2) || ':0:going', 0))";

/// Selects the options of CREATE DATABASE for this database's encoding and locale. Its row is read as
/// JSON, as the columns differ between releases.
const LOCALE: &str = "SELECT concat_ws(' ',
        format('ENCODING %L LC_COLLATE %L LC_CTYPE %L', pg_encoding_to_char(encoding), datcollate, datctype),
        CASE j ->> 'datlocprovider' WHEN 'c' THEN 'LOCALE_PROVIDER libc'
            WHEN 'i' THEN format('LOCALE_PROVIDER icu ICU_LOCALE %L', coalesce(j ->> 'datlocale', j ->> 'daticulocale'))
            WHEN 'b' THEN format('LOCALE_PROVIDER builtin BUILTIN_LOCALE %L', j ->> 'datlocale') END,
        'ICU_RULES ' || quote_literal(j ->> 'daticurules'))
    FROM pg_database d, to_jsonb(d) j WHERE datname = current_database()";

/// Selects each setting that this database has, for all users or for this one, and the SQL that gives
/// it to the database `{name}`. Only FROM CURRENT takes a list, such as a search path, as it stands.
const SETTINGS: &str = "SELECT name, format('SELECT set_config(%L, %L, true); ALTER %s DATABASE {name} SET %I FROM CURRENT',
        name, substr(setting, length(name) + 2), CASE WHEN setrole <> 0 THEN 'ROLE SESSION_USER IN' END, name)
    FROM pg_db_role_setting, unnest(setconfig) setting, split_part(setting, '=', 1) name
    WHERE setdatabase = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user))";

pub struct PostgresCatalog;

/// A database cannot be made together with its comment, but with a connection limit. So this
/// number, which is too high to limit anything, signs it however early a run is killed.
pub fn signature(name: &str) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(format!("{SIGNATURE}{name}").as_bytes());
    1_000_000_000 + hasher.finish() % 1_000_000_000
}

fn is_pooled(server: &str) -> bool {
    pooler::found_at(server).flatten().is_some()
}

/// It sends each statement alone, as these cannot run in a transaction.
struct Bare(PgConnection);

impl Bare {
    /// `advise` adds to the error of a login that fails.
    async fn log_in(url: &str, advise: impl Fn(Error) -> Error) -> Result<Self, Error> {
        let options = dialect::options(url).map_err(Error::Input)?;
        let opening = async {
            let login = dialect::log_in(&options, url).await;
            login.map_err(|error| POSTGRES.classify(&error))
        };
        Ok(Self(within(SHORT_TIMEOUT, opening).await.map_err(advise)??))
    }

    async fn inside(server: &Address, name: &str) -> Result<Self, Error> {
        let advise = |error: Error| match is_pooled(server.first()) {
            true => Error::Input(format!(
                "the pooler cannot reach a new database ({error}); set store.existing = true to run \
                 on the tables that the URL's database has, or give the server's own URL"
            )),
            false => error.context("cannot log in to a new database, which pg_hba.conf must allow"),
        };
        Self::log_in(server.in_database(name).first(), advise).await
    }

    async fn on_server(server: &str) -> Result<Self, Error> {
        let mut bare = Self::log_in(server, |error| error).await?;
        // Behind a pooler, a setting would stay on somebody else's session.
        if !is_pooled(server) {
            bare.run(dialect::NEUTRAL_SESSION).await?;
        }
        Ok(bare)
    }

    async fn run(&mut self, sql: &str) -> Result<(), Error> {
        self.ask(sql).await.map(drop)
    }

    async fn ask(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Error> {
        let answer = self.0.texts(sql).await;
        answer.map_err(|error| match error.as_database_error() {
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

/// The server has copied the template's files already.
#[async_trait(?Send)]
impl Copier for PostgresCatalog {
    async fn copy(
        &mut self,
        server: &Address,
        name: &str,
        _: &CopyOrder<'_>,
    ) -> Result<bool, Error> {
        Bare::inside(server, name).await?.leave().await;
        Ok(false)
    }
}

#[async_trait(?Send)]
impl Catalog for PostgresCatalog {
    fn dialect(&self) -> &'static dyn Dialect {
        &POSTGRES
    }

    async fn create(
        &self,
        server: &Address,
        names: &Namespace,
        template: Option<&str>,
    ) -> Result<(), Error> {
        let (name, run) = (names.table(), &names.run);
        let mut bare = Bare::on_server(server.first()).await?;
        let source = match template {
            Some(template) => template.into(),
            // Unlike template1, it has no sessions, and nothing that a dump would make again.
            None => format!("template0 {}", bare.ask(LOCALE).await?.concat().concat()),
        };
        let limit = signature(&name);
        bare.run(&format!(
            "CREATE DATABASE {name} TEMPLATE {source} CONNECTION LIMIT {limit}"
        ))
        .await?;
        bare.run(&format!("COMMENT ON DATABASE {name} IS '{SIGNATURE}{run}'"))
            .await?;
        bare.leave().await;
        Ok(())
    }

    async fn copy_settings(&self, server: &Address, name: &str) -> Result<Vec<String>, Error> {
        let mut bare = Bare::on_server(server.first()).await?;
        let mut refused = Vec::new();
        for row in bare.ask(&SETTINGS.replace("{name}", name)).await? {
            let copied = bare.0.texts(&row[1]).await;
            match copied.map_err(|error| POSTGRES.classify(&error)) {
                Ok(_) => {}
                Err(Failure::Fatal(_)) => refused.push(row[0].clone()),
                Err(failure) => return Err(failure.into()),
            }
        }
        bare.leave().await;
        Ok(refused)
    }

    fn copier(&self, _: String) -> Box<dyn Copier> {
        Box::new(Self)
    }

    async fn enter(&self, server: &Address, name: &str) -> Result<Box<dyn LoadSession>, Error> {
        let mut bare = Bare::inside(server, name).await?;
        // A pooler lends us the last file's session, as nobody else is in this database.
        bare.run("RESET ALL").await?;
        let url = address::parse(server.first()).ok();
        let path = url
            .and_then(|url| dialect::search_path(&url))
            .unwrap_or_default();
        let neutral = dialect::NEUTRAL_SESSION;
        bare.run(&format!("{path}SET synchronous_commit = off; {neutral}"))
            .await?;
        Ok(Box::new(bare))
    }

    async fn seal(&self, server: &Address, name: &str) -> Result<(), Error> {
        let mut inside = Bare::inside(server, name).await?;
        // The commit of this makes the earlier ones durable, so that all rows can be frozen.
        inside
            .run("RESET ALL; SET statement_timeout = 0; SET synchronous_commit = local; ANALYZE")
            .await?;
        inside.run("VACUUM (FREEZE)").await?;
        inside.leave().await;
        // Only a database without sessions can be copied, and a pooler keeps its own.
        let mut bare = Bare::on_server(server.first()).await?;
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

    async fn remove(&self, server: &str, name: &str) -> Result<(), Error> {
        let mut bare = Bare::on_server(server).await?;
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
            "{} (SQLSTATE {}){}",
            crate::systems::sql::message(refusal),
            POSTGRES.error_code(refusal),
            crate::model::private_message(&parts)
        )
    }
}
