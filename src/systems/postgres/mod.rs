//! PostgreSQL: the `postgres` store and `advisory-lock`.

mod advisory_lock;
mod databases;
mod dialect;
mod launch;
mod pooler;
mod sandbox;
mod sessions;
mod values;

use std::io;
use std::path::PathBuf;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgSslMode;

pub use dialect::POSTGRES;

use super::sql::{Admin, Dialect, NamedLock, OwnDatabases, SqlStore, Tables};
use crate::address::Address;
use crate::backend::{
    Counters, Launch, LockKind, Namespace, RunRegistry, ServerInfo, StoreKind, System, Topology,
};
use crate::clock::Traffic;
use crate::model::Error;
use crate::process::{Program, Recipe};
use crate::workload::{OptionSet, StrategySpec, Workload};

pub struct Postgres;

static TABLES: Tables = Tables(&databases::PostgresCatalog);
pub static STORE: &dyn StoreKind = &SqlStore {
    system: &Postgres,
    dialect: &POSTGRES,
    databases: OwnDatabases(&databases::PostgresCatalog),
    options: OptionSet::of::<StoreOptions>(),
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct StoreOptions {
    /// Whether a throw-away PostgreSQL stands behind PgBouncer, in transaction mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pooler: Option<bool>,
}
pub static ADVISORY_LOCK: &dyn LockKind = &NamedLock {
    system: &Postgres,
    dialect: &POSTGRES,
    sql: &advisory_lock::AdvisoryLock::Session,
    nodes: &[],
};

const STATE: &str = "SELECT 'version', current_setting('server_version')
    UNION ALL SELECT 'tls', ssl::text FROM pg_stat_ssl WHERE pid = pg_backend_pid()
    UNION ALL SELECT 'started', pg_postmaster_start_time()::text
    UNION ALL SELECT 'standby', pg_is_in_recovery()::text
    UNION ALL SELECT 'read_only', current_setting('default_transaction_read_only')
    UNION ALL SELECT 'role_limit', rolconnlimit::text FROM pg_roles WHERE rolname = current_user
    UNION ALL SELECT 'room', (current_setting('max_connections')::int - \
                     current_setting('superuser_reserved_connections')::int
        - (SELECT sum(numbackends) - 1 FROM pg_stat_database))::text";

#[async_trait(?Send)]
impl System for Postgres {
    fn name(&self) -> &'static str {
        "postgres"
    }

    fn restarts_quickly(&self) -> bool {
        true
    }

    fn example_url(&self) -> &'static str {
        "postgres://user:password@host:5432/database"
    }

    fn program(&self) -> Result<PathBuf, Error> {
        let versions = std::fs::read_dir("/usr/lib/postgresql")
            .into_iter()
            .flatten()
            .flatten()
            .map(|version| version.path().join("bin"));
        let install = "`apt install postgresql`, `brew install postgresql` or `conda install -c \
                       conda-forge postgresql`";
        Program {
            names: &["postgres"],
            install,
        }
        .find(versions)
    }

    fn traffic(&self) -> Traffic {
        Traffic::OneAtATime
    }

    fn process_names(&self) -> &'static [&'static str] {
        &["postgres", "postmaster", "pgbouncer"]
    }

    fn recipes(&self, launch: &Launch<'_>) -> io::Result<Vec<Recipe>> {
        launch::recipes(launch)
    }

    fn topology(&self, workload: &Workload, _: Option<&StrategySpec>) -> Topology {
        match workload.store.own.get::<StoreOptions>().pooler {
            Some(true) => Topology::Pooled,
            _ => Topology::Single,
        }
    }

    fn check_url(&self, url: &str) -> Result<(), String> {
        dialect::options(url).map(drop)
    }

    async fn inspect(&self, url: &str) -> Result<ServerInfo, Error> {
        let mut admin = Admin::connect_at_default_level(&POSTGRES, url).await?;
        let state = admin.pairs(STATE).await?;
        let is = |name: &str, value| state.get(name).is_some_and(|actual| actual == value);
        let limit = |name: &str, setting| Some((state.get(name)?.parse().ok()?, setting));
        let found = pooler::found_at(url);
        let pooler = found.flatten();
        // It is not known only if a second connection was refused.
        let lone = found
            .is_none()
            .then_some((1, "max_connections, or a pooler's max_client_conn"));
        let mut settings = admin.pairs(POSTGRES.recorded_settings()).await?;
        settings.extend(pooler.map(|_| ("pooler".into(), "by transaction".into())));
        // Behind a pooler, what the server says of its connections is not about ours.
        let asks_for_tls = dialect::options(url).is_ok_and(|options| {
            matches!(
                options.get_ssl_mode(),
                PgSslMode::Require | PgSslMode::VerifyCa | PgSslMode::VerifyFull
            )
        });
        Ok(ServerInfo {
            version: state.get("version").cloned().unwrap_or_default(),
            settings,
            pooler,
            tls: pooler.map_or(is("tls", "true"), |_| asks_for_tls),
            room: [
                limit("room", "max_connections"),
                lone,
                limit("role_limit", "the role's CONNECTION LIMIT"),
            ]
            .into_iter()
            .flatten()
            .min()
            .filter(|_| pooler.is_none()),
            read_only: is("standby", "true")
                .then_some("hot_standby")
                .or(is("read_only", "on").then_some("default_transaction_read_only")),
            instance: state.get("started").cloned(),
            ..ServerInfo::default()
        })
    }

    async fn counters(&self, url: &str) -> Result<Counters, Error> {
        let query = "SELECT name, count FROM pg_stat_database, (SELECT sum(n_tup_ins)::bigint, \
                     sum(n_tup_upd)::bigint, sum(n_tup_del)::bigint FROM pg_stat_user_tables) \
                     AS changed (inserted, updated, deleted), LATERAL (VALUES ('deadlocks', \
                     deadlocks), ('transactions', xact_commit + xact_rollback), \
                     ('rows_inserted', inserted), ('rows_updated', updated), \
                     ('rows_deleted', deleted)) AS counters \
                     (name, count) WHERE datname = current_database()";
        let counters = Admin::connect(&POSTGRES, url).await?.pairs(query).await?;
        Ok(counters
            .into_iter()
            .filter_map(|(name, count)| Some((name, count.parse().ok()?)))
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
