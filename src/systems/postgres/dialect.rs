//! Connecting to PostgreSQL, its errors, and where its SQL differs.

use async_trait::async_trait;
use sqlx::ConnectOptions;
use sqlx::error::DatabaseError;
use sqlx::postgres::{PgConnectOptions, PgConnection, PgDatabaseError, PgSslMode};
use url::Url;

use super::pooler::{self, Pooled};
use super::sessions::PostgresWatcher;
use super::values;
use crate::address;
use crate::address::trust;
use crate::backend::sessions::SessionWatcher;
use crate::backend::{ServerEndpoint, System};
use crate::model::{Error, Failure, Reason};
use crate::script::Syntax;
use crate::systems::sql::sandbox::ChangeLog;
use crate::systems::sql::{
    Admin, Defaults, Dialect, MOST_PREPARED, RowSecurity, SqlConnection, confirm_database,
    impl_sql_connection,
};
use crate::workload::{Isolation, Span};

pub struct PostgresDialect;

pub static POSTGRES: PostgresDialect = PostgresDialect;

impl_sql_connection!(sqlx::Postgres, PgConnection, values);

/// Turns off each time-out of a server that could end a load, a read-back or a waiting connection.
/// Only newer releases have the last two.
pub const NEUTRAL_SESSION: &str = "SET statement_timeout = 0; SET lock_timeout = 0; SET idle_in_transaction_session_timeout = \
     0; SET default_transaction_deferrable = off; SELECT set_config(name, '0', false) FROM \
     unnest(ARRAY['idle_session_timeout', 'transaction_timeout']) AS name WHERE \
     current_setting(name, true) IS NOT NULL";

/// The exemption waits for every open transaction that has used the table, and a service may leave
/// one open for good.
static ROW_SECURITY: RowSecurity = RowSecurity {
    never_filter: "SET row_security = off",
    exemptions: "SELECT format('SET LOCAL lock_timeout = 5000; ALTER TABLE ONLY %s NO FORCE ROW LEVEL SECURITY', oid::regclass),
            format('ALTER TABLE ONLY %s FORCE ROW LEVEL SECURITY', oid::regclass)
        FROM pg_class WHERE relforcerowsecurity AND row_security_active(oid) AND pg_has_role(relowner, 'USAGE')
        ORDER BY oid",
};

/// The statement that sets the URL's search path, if that is its only option. A pooler refuses a
/// login that asks for one.
pub fn search_path(url: &Url) -> Option<String> {
    let mut all = url.query_pairs().filter(|(name, _)| name == "options");
    let (_, options) = all.next().filter(|_| all.next().is_none())?;
    let setting = options
        .trim()
        .strip_prefix("-c")
        .or(options.strip_prefix("--"))?;
    let schemas = setting
        .trim()
        .strip_prefix("search_path=")
        .filter(|path| !path.contains([' ', ';']))?;
    let quoted = |schema: &str| {
        let name = if schema.starts_with('"') {
            schema.trim_matches('"').into()
        } else {
            schema.to_lowercase()
        };
        format!("\"{}\"", name.replace('"', "\"\""))
    };
    Some(format!(
        "SET search_path = {}; ",
        Vec::from_iter(schemas.split(',').map(quoted)).join(", ")
    ))
}

pub fn options(text: &str) -> Result<PgConnectOptions, String> {
    let url = address::parse_as(
        text,
        &["postgres", "postgresql"],
        super::Postgres.example_url(),
    )?;
    address::allow_only(
        &url,
        &[
            "sslmode",
            "sslrootcert",
            "sslcert",
            "sslkey",
            "host",
            "port",
            "user",
            "password",
            "dbname",
            "options",
        ],
    )?;
    // The driver obeys these over the URL, and offers no way to turn that off.
    if let Some(name) = ["PGHOSTADDR", "PGOPTIONS"]
        .into_iter()
        .find(|name| std::env::var_os(name).is_some())
    {
        return Err(format!(
            "the variable {name} would change the run unnoticed; unset it"
        ));
    }
    let mut at_login = url.clone();
    if search_path(&url).is_some() {
        let others = url.query_pairs().filter(|(name, _)| name != "options");
        at_login.query_pairs_mut().clear().extend_pairs(others);
    }
    let mut options = PgConnectOptions::from_url(&at_login).map_err(|error| error.to_string())?;
    let authority = trust::sql_authority(&url);
    let asked = address::parameter(&url, &["sslmode"]).or_else(|| std::env::var("PGSSLMODE").ok());
    let asked = asked
        .filter(|mode| !mode.is_empty())
        .map(|mode| mode.parse::<PgSslMode>())
        .transpose();
    let asked = asked.map_err(
        |_| "PGSSLMODE must be disable, allow, prefer, require, verify-ca or verify-full",
    )?;
    options = options.ssl_mode(match asked {
        Some(mode @ (PgSslMode::Disable | PgSslMode::VerifyCa)) => mode,
        // In the weaker modes the driver would ignore the CA.
        _ if authority.is_some() => PgSslMode::VerifyFull,
        Some(mode) => mode,
        None if address::is_loopback(&url) => PgSslMode::Disable,
        None => PgSslMode::Prefer,
    });
    if let Some(roots) = trust::hidden_system_roots().filter(|_| authority.is_none()) {
        options = options.ssl_root_cert_from_pem(roots);
    }
    if options.get_host().starts_with('[') {
        options = options.host(address::host(&url));
    }
    // PgBouncer refuses a connection that sets the digits of floats, which we do not read.
    Ok(options
        .extra_float_digits(None)
        .application_name("lockbench")
        .statement_cache_capacity(MOST_PREPARED)
        .disable_statement_logging())
}

/// Makes every connection that may write. The outer error is the login's, and the inner one says
/// that the login led to the wrong database.
pub async fn log_in(
    options: &PgConnectOptions,
    url: &str,
) -> sqlx::Result<Result<PgConnection, Failure>> {
    let mut connection = options.connect().await?;
    let confirmed = confirm_database(&POSTGRES, &mut connection, url).await;
    Ok(confirmed.map(|()| connection))
}

#[async_trait(?Send)]
impl Dialect for PostgresDialect {
    async fn connect(
        &self,
        url: &str,
        defaults: Defaults,
    ) -> Result<Box<dyn SqlConnection>, Failure> {
        let options = options(url).map_err(Failure::fatal)?;
        let login = log_in(&options, url).await;
        let mut direct = login.map_err(|error| self.classify(&error))??;
        let opening = async {
            let mut connection: Box<dyn SqlConnection> =
                if pooler::may_stand_at(url, &options, &mut direct).await? {
                    Box::new(Pooled::new(direct))
                } else {
                    Box::new(direct)
                };
            let path = address::parse(url).ok().and_then(|url| search_path(&url));
            let mut settings = path.unwrap_or_default();
            settings.extend((defaults == Defaults::Neutral).then_some(NEUTRAL_SESSION));
            connection.configure(&settings).await.map(|()| connection)
        };
        opening.await.map_err(|error| self.classify(&error))
    }

    fn identify_database(&self, name: &str) -> String {
        format!(
            "SELECT datname, (datconnlimit = {})::int::text FROM pg_catalog.pg_database WHERE datname \
             = pg_catalog.current_database()",
            super::databases::signature(name)
        )
    }

    /// Behind a pooler the level is set for each transaction, and the session's default is not.
    fn recorded_settings(&self) -> &'static str {
        "SELECT name, current_setting(replace(name, 'default_', '')) FROM unnest(ARRAY['deadlock_timeout', \
         'default_transaction_isolation', 'fsync', 'synchronous_commit']) AS name"
    }

    fn row_security(&self) -> Option<&'static RowSecurity> {
        Some(&ROW_SECURITY)
    }

    fn explain_query(&self, refusal: &dyn DatabaseError) -> String {
        let details = refusal.try_downcast_ref::<PgDatabaseError>();
        let cure = match details.and_then(PgDatabaseError::routine) {
            Some("check_enable_rls") => {
                "; a check must see every row, so connect as a user with BYPASSRLS, or have the run \
                 make its own database from store.schema"
            }
            _ => "",
        };
        format!("{}{cure}", crate::systems::sql::message(refusal))
    }

    fn change_log(&self) -> Box<dyn ChangeLog> {
        Box::<super::sandbox::PostgresLog>::default()
    }

    async fn watcher(&self, admin: Admin) -> Result<Box<dyn SessionWatcher>, Error> {
        Ok(Box::new(PostgresWatcher::open(admin).await?))
    }

    fn session_id(&self) -> &'static str {
        "SELECT pg_backend_pid()::text"
    }

    fn free_locks(&self) -> &'static str {
        "SELECT pg_advisory_unlock_all()"
    }

    fn at(&self, _: &ServerEndpoint) -> &'static dyn Dialect {
        &POSTGRES
    }

    fn classify(&self, error: &sqlx::Error) -> Failure {
        let Some(refusal) = error.as_database_error() else {
            return Failure::lost(error);
        };
        let code = refusal.code().unwrap_or_default();
        let described = || {
            format!(
                "{} (SQLSTATE {code})",
                crate::systems::sql::message(refusal)
            )
        };
        match &*code {
            "40P01" => Failure::Retry(Reason::Deadlock),
            "40001" => Failure::Retry(Reason::Conflict),
            // lock_timeout, or NOWAIT.
            "55P03" => Failure::Retry(Reason::Busy),
            "57014" => Failure::TimedOut,
            "42P05" | "26000" => Failure::fatal(
                described()
                    + "; a pooler, such as PgBouncer in transaction mode, needs --set store.prepared=false",
            ),
            "42501" => Failure::fatal(
                described() + "; the user needs CREATE and USAGE on a schema in its search path",
            ),
            // Full, or turned read-only by a failover; starting or shutting down; a broken
            // connection.
            "53300" | "25006" => Failure::lost(described()),
            _ if code.starts_with("57P") || code.starts_with("08") => Failure::lost(described()),
            _ => Failure::fatal(described()),
        }
    }

    /// What the server itself defines has numbers below 16384.
    fn routines(&self) -> &'static str {
        "SELECT proname::text, CASE prosrc WHEN '' THEN pg_get_functiondef(p.oid) ELSE prosrc END
        FROM pg_proc p JOIN pg_language l ON l.oid = prolang WHERE p.oid >= 16384 AND lanname NOT IN ('c', 'internal')
        UNION ALL SELECT relname::text, pg_get_viewdef(oid) FROM pg_class WHERE oid >= 16384 AND relkind = 'v'"
    }

    fn columns(&self) -> &'static str {
        "SELECT relname::text, attname::text, (attnum = ANY (indkey))::int::text
        FROM pg_class c JOIN pg_attribute ON attrelid = c.oid LEFT JOIN pg_index ON indrelid = c.oid AND indisprimary
        WHERE relkind IN ('r', 'p', 'v') AND c.oid >= 16384 AND attnum > 0"
    }

    fn placeholder(&self, number: usize) -> String {
        format!("${number}")
    }

    fn literal(&self, value: i64) -> String {
        format!("'{value}'::bigint")
    }

    fn session_settings(&self, deadline: Span, isolation: Option<Isolation>, _: bool) -> String {
        let level = isolation.map(|level| format!("; {}", level.for_session(Syntax::Postgres)));
        format!(
            "SET lock_timeout = {}{}",
            deadline.whole_millis(),
            level.unwrap_or_default()
        )
    }

    /// On a small table the planner would scan, and then lock rows in no fixed order. A scan that
    /// cannot be avoided then looks so dear that it would be compiled each time.
    fn index_settings(&self) -> &'static str {
        "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off; "
    }

    /// `lock_timeout` would start anew each time the row changes hands.
    fn begin_within(&self, millis: u64) -> Option<String> {
        Some(format!("BEGIN; SET LOCAL statement_timeout = {millis}"))
    }

    fn select_within(&self, select: &str, _: u64) -> String {
        select.into()
    }

    fn share_clause(&self) -> &'static str {
        "FOR SHARE"
    }

    fn index_hint(&self) -> &'static str {
        ""
    }

    /// Room on each page lets an update leave the index alone.
    fn create_table(&self, name: &str, columns: &str, comment: &str) -> String {
        format!(
            "CREATE TABLE {name} ({columns}) WITH (fillfactor = 70); COMMENT ON TABLE {name} IS \
             '{comment}'"
        )
    }

    fn list_tables(&self) -> &'static str {
        "SELECT relname, obj_description(oid, 'pg_class') FROM pg_class WHERE relkind = 'r' AND \
         relname LIKE 'lockbench%' AND pg_table_is_visible(oid)"
    }

    fn begin_snapshot(&self, first: &str) -> String {
        format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ; {first}SET LOCAL transaction_read_only = on"
        )
    }

    fn admin_settings(&self) -> &'static str {
        "SET default_transaction_isolation = 'read committed'"
    }

    /// A duplicate would otherwise abort the statement, leave a dead row and fill the server's log.
    fn ignore_duplicates(&self) -> &'static str {
        " ON CONFLICT DO NOTHING"
    }

    fn take_name(&self, name: &str, is_pooled: bool) -> String {
        let (begin, scope) = if is_pooled {
            ("BEGIN; ", "_xact")
        } else {
            ("", "")
        };
        format!("{begin}SELECT pg_try_advisory{scope}_lock(hashtextextended('{name}', 0))")
    }

    fn is_name_taken(&self, name: &str) -> String {
        format!("SELECT (NOT pg_try_advisory_xact_lock_shared(hashtextextended('{name}', 0)))::int")
    }

    fn clock_micros(&self) -> &'static str {
        "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
    }
}
