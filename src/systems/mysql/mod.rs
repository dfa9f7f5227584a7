//! MySQL and MariaDB: the `mysql` store and `get-lock`.

mod copier;
mod databases;
mod dialect;
mod get_lock;
mod innodb;
mod launch;
mod reach;
mod sandbox;
mod sessions;
mod values;

use std::io;
use std::path::PathBuf;

use async_trait::async_trait;

pub use dialect::MYSQL;

use super::sql::{Admin, Dialect, NamedLock, OwnDatabases, SqlStore, Tables};
use crate::address::Address;
use crate::backend::{
    Counters, Launch, LockKind, Namespace, RunRegistry, ServerInfo, StoreKind, System,
};
use crate::clock::Traffic;
use crate::model::Error;
use crate::process::{Program, Recipe};
use crate::workload::OptionSet;

pub struct MySql;

static TABLES: Tables = Tables(&databases::MySqlCatalog);
pub static STORE: &dyn StoreKind = &SqlStore {
    system: &MySql,
    dialect: &MYSQL,
    databases: OwnDatabases(&databases::MySqlCatalog),
    options: OptionSet::NONE,
};
pub static GET_LOCK: &dyn LockKind = &NamedLock {
    system: &MySql,
    dialect: &MYSQL,
    sql: &get_lock::GetLock,
    nodes: &[1, 2],
};

/// An Aurora reader has only the last.
const READ_ONLY_SETTINGS: [&str; 4] = [
    "read_only",
    "transaction_read_only",
    "tx_read_only",
    "innodb_read_only",
];

/// A pasted address can ask for more checks than its user knows of.
fn with_tls_cure(error: Error) -> Error {
    match error {
        Error::Server(cause) if cause.contains("certificate") || cause.contains("TLS") => {
            Error::Server(format!(
                "{cause}; name the server's CA with ssl-ca=FILE, or ask for less with ssl-mode=required \
             or ssl-mode=disabled in a mysql:// URL"
            ))
        }
        other => other,
    }
}

#[async_trait(?Send)]
impl System for MySql {
    fn name(&self) -> &'static str {
        "mysql"
    }

    fn example_url(&self) -> &'static str {
        "mysql://user:password@host:3306/database"
    }

    fn program(&self) -> Result<PathBuf, Error> {
        let install = "`apt install mariadb-server`, `brew install mysql@8.4` or `conda install \
                       -c conda-forge mysql-server=8.4`";
        Program {
            names: &["mysqld", "mariadbd"],
            install,
        }
        .find([])
    }

    fn traffic(&self) -> Traffic {
        Traffic::OneAtATime
    }

    fn process_names(&self) -> &'static [&'static str] {
        &["mysqld", "mariadbd", "proxysql"]
    }

    fn recipes(&self, launch: &Launch<'_>) -> io::Result<Vec<Recipe>> {
        launch::recipes(launch)
    }

    fn check_url(&self, url: &str) -> Result<(), String> {
        dialect::options(url).map(drop)
    }

    async fn inspect(&self, url: &str) -> Result<ServerInfo, Error> {
        let mut admin = Admin::connect_at_default_level(&MYSQL, url)
            .await
            .map_err(with_tls_cure)?;
        let read_only = READ_ONLY_SETTINGS.join("', '");
        let variables = format!(
            "SHOW VARIABLES WHERE Variable_name IN ('{read_only}', 'version', \
             'version_comment', 'server_id', 'hostname', 'max_connections', \
             'max_user_connections', 'max_prepared_stmt_count')"
        );
        let all = admin
            .pairs(&format!(
                "{variables}; SHOW STATUS WHERE Variable_name IN ('Ssl_cipher', \
                 'Threads_connected', 'Prepared_stmt_count')"
            ))
            .await?;
        let text = |name: &str| all.get(name).cloned().unwrap_or_default();
        if (text("version") + &text("version_comment")).contains("TiDB") {
            return Err(Error::Server(
                "it is TiDB, which refuses START TRANSACTION READ ONLY and takes no lock for SKIP \
                 LOCKED, so its results would be wrong; give a MySQL or MariaDB server"
                    .into(),
            ));
        }
        let number = |name| text(name).parse::<u64>().ok().filter(|number| *number > 0);
        // Above a counter of 24 bits, that number holds the second at which the server started.
        let started = admin
            .ask("SELECT UUID_SHORT() >> 24")
            .await?
            .concat()
            .concat();
        let others = number("Threads_connected").unwrap_or(1) - 1;
        let limits = [
            number("max_connections").map(|most| (most.saturating_sub(others), "max_connections")),
            number("max_user_connections").map(|most| (most, "max_user_connections")),
        ];
        Ok(ServerInfo {
            version: text("version"),
            tls: !text("Ssl_cipher").is_empty(),
            room: limits.into_iter().flatten().min(),
            statement_room: text("max_prepared_stmt_count")
                .parse()
                .ok()
                .map(|most: u64| {
                    (
                        most.saturating_sub(number("Prepared_stmt_count").unwrap_or(0)),
                        "max_prepared_stmt_count",
                    )
                }),
            read_only: READ_ONLY_SETTINGS
                .into_iter()
                .find(|name| all.get(*name).is_some_and(|value| value != "OFF")),
            instance: Some(format!(
                "{} {} {started}",
                text("hostname"),
                text("server_id")
            )),
            settings: admin.pairs(MYSQL.recorded_settings()).await?,
            ..ServerInfo::default()
        })
    }

    async fn counters(&self, url: &str) -> Result<Counters, Error> {
        let names = [
            ("Innodb_row_lock_waits", "row_lock_waits"),
            ("Innodb_row_lock_time", "row_lock_wait_ms"),
            ("Innodb_deadlocks", "deadlocks"),
            ("lock_deadlocks", "deadlocks"),
            ("Questions", "commands"),
            // Of two with one name the later holds, and MariaDB has only the first.
            ("Handler_write", "rows_inserted"),
            ("Handler_update", "rows_updated"),
            ("Handler_delete", "rows_deleted"),
            ("Innodb_rows_inserted", "rows_inserted"),
        ];
        let mut admin = Admin::connect(&MYSQL, url).await?;
        let mut all = admin
            .pairs(&format!(
                "SHOW GLOBAL STATUS WHERE Variable_name IN ('{}')",
                names.map(|(name, _)| name).join("', '")
            ))
            .await?;
        // MySQL has its count of deadlocks only here, which takes the PROCESS privilege.
        all.extend(
            admin
                .pairs(
                    "SELECT name, count FROM information_schema.innodb_metrics WHERE name = \
                     'lock_deadlocks'",
                )
                .await
                .unwrap_or_default(),
        );
        Ok(names
            .into_iter()
            .filter_map(|(theirs, ours)| Some((ours.into(), all.get(theirs)?.parse().ok()?)))
            .collect())
    }

    fn run_registry(&self) -> Option<&'static dyn RunRegistry> {
        Some(&TABLES)
    }

    async fn clear(&self, address: &Address, names: &Namespace) -> Result<(), Error> {
        TABLES
            .drop_those(address.first(), |owner| owner == names)
            .await
    }
}
