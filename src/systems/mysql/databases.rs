//! A trial's database on MySQL, which has no way to copy one but object by object.

use std::io;

use async_trait::async_trait;
use sqlx::error::DatabaseError;

use super::MYSQL;
use crate::address::Address;
use crate::backend::{LONG_TIMEOUT, Namespace, SHORT_TIMEOUT, SIGNATURE, within};
use crate::model::{Error, Failure};
use crate::systems::random_token;
use crate::systems::sql::{
    Admin, Catalog, Defaults, Dialect, LoadSession, SqlConnection, namespace_of,
};

const GRANT: &str = "the user needs GRANT ALL ON `lockbench\\_%`.*";
/// A database has no comment, so it holds a table with this after its own name, which has one.
const SIGNED: &str = "_signed";
/// Takes every row as it is: a zero in an AUTO_INCREMENT column, a date that strict mode refuses.
const COPYING: &str = "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES', time_zone = \
                       '+00:00', foreign_key_checks = 0, sql_quote_show_create = 1";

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

struct Session(Box<dyn SqlConnection>);

impl Session {
    async fn connect(url: &str) -> Result<Self, Error> {
        within(SHORT_TIMEOUT, MYSQL.connect(url, Defaults::Neutral))
            .await
            .map(Self)
    }

    async fn ask(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Error> {
        let answer = self.0.texts(sql).await;
        answer.map_err(
            |error| match (MYSQL.classify(&error), error.as_database_error()) {
                (Failure::Fatal(_), Some(refusal)) => Error::Server(MySqlCatalog.explain(refusal)),
                (failure, _) => failure.into(),
            },
        )
    }

    /// The rows of a query for `N` columns.
    async fn rows<const N: usize>(&mut self, sql: &str) -> Result<Vec<[String; N]>, Error> {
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

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

struct Copy<'a> {
    /// It is in the new database.
    session: Session,
    template: &'a str,
    name: &'a str,
}

impl Copy<'_> {
    /// The columns of `SHOW CREATE`, made to name the new database wherever they name the template.
    async fn show(&mut self, kind: &str, object: &str) -> Result<Vec<String>, Error> {
        let query = format!("SHOW CREATE {kind} {}.{}", self.template, quoted(object));
        let mut shown = self.session.ask(&query).await?.concat();
        shown.resize(shown.len().max(3), String::new());
        let (old, new) = (quoted(self.template), quoted(self.name));
        Ok(shown.iter().map(|it| it.replace(&old, &new)).collect())
    }

    async fn table(&mut self, table: &str, columns: &[[String; 2]]) -> Result<(), Error> {
        // Unlike CREATE TABLE … LIKE, this has the foreign keys and the next AUTO_INCREMENT.
        let create = self.show("TABLE", table).await?.swap_remove(1);
        self.session.ask(&create).await?;
        let own = columns.iter().filter(|[owner, _]| owner == table);
        let columns = Vec::from_iter(own.map(|[_, column]| quoted(column))).join(", ");
        let (template, table) = (self.template, quoted(table));
        let insert =
            format!("INSERT INTO {table} ({columns}) SELECT {columns} FROM {template}.{table}");
        self.session.ask(&insert).await.map(drop)
    }

    /// A routine or trigger keeps the mode in which it was made.
    async fn program(&mut self, kind: &str, name: &str) -> Result<(), Error> {
        let shown = self.show(kind, name).await?;
        self.session
            .ask(&format!("SET sql_mode = '{}'", shown[1]))
            .await?;
        self.session.ask(&shown[2]).await?;
        self.session.ask(COPYING).await.map(drop)
    }

    /// One may be built on another, so those that fail are tried again after the rest.
    async fn views(&mut self, mut waiting: Vec<&str>) -> Result<(), Error> {
        while !waiting.is_empty() {
            let (mut failed, mut last_error) = (Vec::new(), None);
            for view in &waiting {
                let create = self.show("VIEW", view).await?.swap_remove(1);
                if let Err(error) = self.session.ask(&create).await {
                    failed.push(*view);
                    last_error = Some(error.context(format!("the view {view}")));
                }
            }
            if let Some(error) = last_error.filter(|_| failed.len() == waiting.len()) {
                return Err(error);
            }
            waiting = failed;
        }
        Ok(())
    }

    async fn all(&mut self) -> Result<(), Error> {
        let (template, session) = (self.template, &mut self.session);
        session.ask(COPYING).await?;
        // MariaDB's sequences come first, as a column's default may use one.
        let objects = format!(
            "SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = \
             '{template}' AND table_name <> '{template}{SIGNED}' ORDER BY table_type <> 'SEQUENCE', 1"
        );
        let columns = format!(
            "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = \
             '{template}' AND COALESCE(generation_expression, '') = '' ORDER BY ordinal_position"
        );
        let routines = format!(
            "SELECT routine_type, routine_name FROM information_schema.routines WHERE \
             routine_schema = '{template}' ORDER BY 1"
        );
        let triggers = format!(
            "SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = \
             '{template}' ORDER BY action_order"
        );
        let objects = session.rows::<2>(&objects).await?;
        let columns = session.rows(&columns).await?;
        let routines = session.rows::<2>(&routines).await?;
        let triggers = session.rows::<1>(&triggers).await?;
        let (views, tables): (Vec<_>, Vec<_>) =
            objects.iter().partition(|[_, kind]| kind == "VIEW");
        for [table, _] in &tables {
            let copied = self.table(table, &columns).await;
            copied.map_err(|error| error.context(format!("the table {table}")))?;
        }
        // Or the server would plan for empty tables, until it counts them during the trial.
        if !tables.is_empty() {
            let names = Vec::from_iter(tables.iter().map(|[table, _]| quoted(table)));
            self.session
                .ask(&format!("ANALYZE TABLE {}", names.join(", ")))
                .await?;
        }
        for [kind, name] in &routines {
            self.program(kind, name).await?;
        }
        self.views(views.iter().map(|[view, _]| view.as_str()).collect())
            .await?;
        // They come last, so that copying the rows fires none.
        for [name] in &triggers {
            self.program("TRIGGER", name).await?;
        }
        Ok(())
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

    async fn copy(&self, server: &Address, name: &str, template: &str) -> Result<(), Error> {
        let session = Session::connect(server.in_database(name).first()).await?;
        let mut copy = Copy {
            session,
            template,
            name,
        };
        let copied = copy.all().await;
        copy.session.0.close().await;
        copied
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
            // An open transaction there would keep the DROP waiting.
            let others = format!(
                "SELECT id FROM information_schema.processlist WHERE db = '{name}' AND id <> \
                 CONNECTION_ID()"
            );
            for [id] in session.rows(&others).await? {
                // It may have ended since.
                _ = session.ask(&format!("KILL {id}")).await;
            }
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
