//! Makes, signs and drops a run's databases on MySQL.

use std::io;

use async_trait::async_trait;
use sqlx::error::DatabaseError;

use super::MYSQL;
use crate::address::Address;
use crate::backend::{Copier, LONG_TIMEOUT, Namespace, SHORT_TIMEOUT, SIGNATURE, within};
use crate::model::{Error, Failure};
use crate::systems::random_token;
use crate::systems::sql::{
    Admin, Catalog, Defaults, Dialect, LoadSession, SqlConnection, namespace_of,
};

const GRANT: &str = "the user needs GRANT ALL ON `lockbench\\_%`.*";
/// A database has no comment, so it holds a table with this after its own name, which has one.
pub const SIGNED: &str = "_signed";

pub struct MySqlCatalog;

/// A condition that holds if the database `name` has the signature of the run in its name.
pub fn is_signed(name: &str) -> String {
    let run = namespace_of(name)
        .map(|names| names.run)
        .unwrap_or_default();
    format!(
        "EXISTS (SELECT 1 FROM information_schema.tables WHERE table_schema = '{name}' AND table_name \
         = '{name}{SIGNED}' AND table_comment = '{SIGNATURE}{run}')"
    )
}

pub struct Session(pub Box<dyn SqlConnection>);

impl Session {
    pub async fn connect(url: &str) -> Result<Self, Error> {
        within(SHORT_TIMEOUT, MYSQL.connect(url, Defaults::Neutral))
            .await
            .map(Self)
    }

    pub async fn ask(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Error> {
        let answer = self.0.texts(sql).await;
        answer.map_err(
            |error| match (MYSQL.classify(&error), error.as_database_error()) {
                (Failure::Fatal(_), Some(refusal)) => Error::Server(MySqlCatalog.explain(refusal)),
                (failure, _) => failure.into(),
            },
        )
    }

    /// An open transaction there would keep a DROP or a RENAME waiting.
    pub async fn end_others_in(&mut self, database: &str) -> Result<(), Error> {
        let others = format!(
            "SELECT id FROM information_schema.processlist WHERE db = '{database}' AND id <> CONNECTION_ID()"
        );
        for [id] in self.rows(&others).await? {
            // It may have ended since.
            _ = self.ask(&format!("KILL {id}")).await;
        }
        Ok(())
    }

    /// The rows of a query for `N` columns.
    pub async fn rows<const N: usize>(&mut self, sql: &str) -> Result<Vec<[String; N]>, Error> {
        let rows = self.ask(sql).await?.into_iter();
        Ok(rows.filter_map(|row| row.try_into().ok()).collect())
    }
}

#[async_trait(?Send)]
impl LoadSession for Session {
    fn connection(&mut self) -> &mut dyn SqlConnection {
        &mut *self.0
    }

    async fn copy_in(
        &mut self,
        _: &str,
        _: &mut dyn FnMut() -> io::Result<Vec<u8>>,
    ) -> sqlx::Result<()> {
        Err(io::Error::other("MySQL has no COPY").into())
    }

    async fn close(self: Box<Self>) {
        self.0.close().await;
    }
}

#[async_trait(?Send)]
impl Catalog for MySqlCatalog {
    fn dialect(&self) -> &'static dyn Dialect {
        &MYSQL
    }

    async fn create(
        &self,
        server: &Address,
        names: &Namespace,
        _: Option<&str>,
    ) -> Result<(), Error> {
        let (name, run) = (names.table(), &names.run);
        let mut session = Session::connect(server.first()).await?;
        let collation = session
            .ask("SELECT @@collation_database")
            .await?
            .concat()
            .concat();
        // The first statement fails for a user who could not drop it again. They are sent together,
        // so that the server signs the database even if this process is killed.
        let probe = random_token();
        let statements = format!(
            "DROP DATABASE IF EXISTS lockbench_{probe}_probe; CREATE DATABASE {name} COLLATE {collation}; \
             CREATE TABLE {name}.{name}{SIGNED} (id INT PRIMARY KEY) COMMENT '{SIGNATURE}{run}'"
        );
        let made = session.ask(&statements).await;
        session.0.close().await;
        made.map(drop)
    }

    async fn enter(&self, server: &Address, name: &str) -> Result<Box<dyn LoadSession>, Error> {
        Ok(Box::new(
            Session::connect(server.in_database(name).first()).await?,
        ))
    }

    fn copier(&self, template: String) -> Box<dyn Copier> {
        Box::new(super::copier::MySqlCopier::new(template))
    }

    async fn signed(&self, admin: &mut Admin) -> Result<Vec<Namespace>, Error> {
        let query = format!(
            "SELECT table_schema, table_comment FROM information_schema.tables WHERE table_schema \
             LIKE 'lockbench%' AND table_name = CONCAT(table_schema, '{SIGNED}')"
        );
        let signed = |(name, comment): (String, String)| {
            namespace_of(&name).filter(|names| comment.strip_prefix(SIGNATURE) == Some(&names.run))
        };
        Ok(admin
            .pairs(&query)
            .await?
            .into_iter()
            .filter_map(signed)
            .collect())
    }

    async fn remove(&self, server: &str, name: &str) -> Result<(), Error> {
        let mut session = Session::connect(server).await?;
        let dropping = async {
            session.end_others_in(name).await?;
            session
                .ask(&format!("DROP DATABASE IF EXISTS {name}"))
                .await
        };
        // It waits until what was killed has rolled back.
        let dropped = within(10 * LONG_TIMEOUT, async { Ok(dropping.await) }).await?;
        session.0.close().await;
        dropped.map(drop)
    }

    fn explain(&self, refusal: &dyn DatabaseError) -> String {
        let code = MYSQL.error_code(refusal);
        let cure = match code.as_str() {
            "1044" | "1142" | "1370" if refusal.message().contains("lockbench_") => {
                format!("; {GRANT}")
            }
            "1044" | "1142" | "1370" => format!("; {GRANT}, and nothing may name another database"),
            "1418" | "1419" => "; with a binary log, a trigger or function needs the server's \
                                log_bin_trust_function_creators = ON"
                .into(),
            "1064" if refusal.message().contains("near ''") => {
                "; if it has semicolons inside, set another DELIMITER before it".into()
            }
            _ => String::new(),
        };
        format!(
            "{} (error {code}){cure}",
            crate::systems::sql::message(refusal)
        )
    }
}
