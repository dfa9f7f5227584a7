//! Connecting to MySQL and MariaDB, their errors, and where their SQL differs.

use async_trait::async_trait;
use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection, MySqlDatabaseError, MySqlSslMode};

use super::sessions::MySqlWatcher;
use super::values;
use crate::address;
use crate::address::trust;
use crate::backend::sessions::SessionWatcher;
use crate::backend::{ServerEndpoint, System};
use crate::model::{Error, Failure, Joined, Reason, SECOND};
use crate::script::Syntax;
use crate::systems::sql::sandbox::ChangeLog;
use crate::systems::sql::{
    Admin, Defaults, Dialect, MOST_PREPARED, SqlConnection, confirm_database, impl_sql_connection,
};
use crate::workload::{Isolation, Span};

#[derive(PartialEq)]
pub enum Flavour {
    MySql,
    MariaDb,
}

pub static MYSQL: Flavour = Flavour::MySql;
static MARIADB: Flavour = Flavour::MariaDb;

impl_sql_connection!(sqlx::MySql, MySqlConnection, values);

/// Overrides each default of a server that could leave a write uncommitted, cut an answer short,
/// refuse one of our statements, or close a connection that waits in a pool. Each flavour skips
/// the other's comment.
const NEUTRAL_SESSION: &str = "SET autocommit = 1, completion_type = 0, sql_select_limit = \
                               18446744073709551615, max_join_size = 18446744073709551615, \
                               sql_big_selects = 1, sql_safe_updates = 0, wait_timeout = 2000000 \
                               /*!50708 , max_execution_time = 0 */ /*M!100102 , \
                               max_statement_time = 0 */";

pub fn options(text: &str) -> Result<MySqlConnectOptions, String> {
    let mut url = address::parse_as(text, &["mysql", "mariadb"], super::MySql.example_url())?;
    address::allow_only(
        &url,
        &[
            "ssl-mode", "sslmode", "ssl-ca", "sslca", "ssl-cert", "sslcert", "ssl-key", "sslkey",
            "socket",
        ],
    )?;
    // The driver knows only `verify_ca`, where PostgreSQL and our manual write `verify-ca`.
    let query = url
        .query()
        .map(|query| query.split('&').map(respell_mode).joined("&"));
    url.set_query(query.as_deref());
    let authority = trust::sql_authority(&url);
    let mut options = MySqlConnectOptions::from_url(&url).map_err(|error| error.to_string())?;
    if options.get_database().is_none_or(str::is_empty) {
        return Err(
            "end it with the database in which lockbench may make its tables, like \
             …:3306/lockbench"
                .into(),
        );
    }
    let asked = address::parameter(&url, &["ssl-mode", "sslmode"]).map(|_| options.get_ssl_mode());
    options = options.ssl_mode(match asked {
        Some(mode @ (MySqlSslMode::Disabled | MySqlSslMode::VerifyCa)) => mode,
        // In the weaker modes the driver would ignore the CA.
        _ if authority.is_some() => MySqlSslMode::VerifyIdentity,
        Some(mode) => mode,
        // The driver would take TLS wherever it is offered.
        None if address::is_loopback(&url) => MySqlSslMode::Disabled,
        None => MySqlSslMode::Preferred,
    });
    if let Some(roots) = trust::hidden_system_roots().filter(|_| authority.is_none()) {
        options = options.ssl_ca_from_pem(roots);
    }
    // The driver would change how the user's SQL is read, and the time that it sees.
    Ok(options
        .pipes_as_concat(false)
        .no_engine_substitution(false)
        .timezone(None)
        .host(address::host(&url))
        .disable_statement_logging())
}

fn respell_mode(parameter: &str) -> String {
    match parameter.split_once('=') {
        Some((name @ ("ssl-mode" | "sslmode"), mode)) => {
            format!("{name}={}", mode.replace('-', "_"))
        }
        _ => parameter.into(),
    }
}

#[async_trait(?Send)]
impl Dialect for Flavour {
    async fn connect(
        &self,
        url: &str,
        defaults: Defaults,
    ) -> Result<Box<dyn SqlConnection>, Failure> {
        let mut options = options(url).map_err(Failure::fatal)?;
        if defaults == Defaults::Server {
            options = options.statement_cache_capacity(MOST_PREPARED);
        }
        let mut connection = options.connect().await;
        // The driver cannot do caching_sha2_password's first login on a bare socket. One over TLS
        // fills the server's cache, and then it can.
        if options.get_socket().is_some()
            && matches!(connection, Err(sqlx::Error::Database(_)))
            && let Ok(primer) = options
                .clone()
                .ssl_mode(MySqlSslMode::Required)
                .connect()
                .await
        {
            _ = sqlx::Connection::close(primer).await;
            connection = options.connect().await;
        }
        let mut connection = connection.map_err(|error| self.classify(&error))?;
        let settings = match defaults {
            Defaults::Neutral => NEUTRAL_SESSION,
            // Drivers set this too. Without it, a script that has no COMMIT would write nothing.
            Defaults::Server => "SET autocommit = 1",
        };
        connection
            .texts(settings)
            .await
            .map_err(|error| self.classify(&error))?;
        confirm_database(self, &mut connection, url).await?;
        Ok(Box::new(connection))
    }

    fn identify_database(&self, name: &str) -> String {
        let is_signed = super::databases::is_signed(name);
        format!("SELECT DATABASE(), CONCAT({is_signed}, '') LIMIT 1")
    }

    fn recorded_settings(&self) -> &'static str {
        "SHOW VARIABLES WHERE Variable_name IN ('innodb_flush_log_at_trx_commit', 'log_bin', \
         'sync_binlog', 'transaction_isolation', 'tx_isolation', 'innodb_deadlock_detect')"
    }

    fn error_code(&self, error: &dyn sqlx::error::DatabaseError) -> String {
        let error = error.try_downcast_ref::<MySqlDatabaseError>();
        error.map(|it| it.number().to_string()).unwrap_or_default()
    }

    fn change_log(&self) -> Box<dyn ChangeLog> {
        Box::<super::sandbox::MySqlLog>::default()
    }

    async fn watcher(&self, admin: Admin) -> Result<Box<dyn SessionWatcher>, Error> {
        Ok(Box::new(
            MySqlWatcher::open(admin, *self == Self::MariaDb).await?,
        ))
    }

    fn session_id(&self) -> &'static str {
        "SELECT CONCAT(CONNECTION_ID(), '')"
    }

    fn free_locks(&self) -> &'static str {
        "DO RELEASE_ALL_LOCKS(); UNLOCK TABLES"
    }

    fn at(&self, endpoint: &ServerEndpoint) -> &'static dyn Dialect {
        if endpoint.version.contains("MariaDB") {
            &MARIADB
        } else {
            &MYSQL
        }
    }

    fn classify(&self, error: &sqlx::Error) -> Failure {
        let Some(refusal) = error
            .as_database_error()
            .and_then(|error| error.try_downcast_ref::<MySqlDatabaseError>())
        else {
            return Failure::lost(error);
        };
        let described = || {
            format!(
                "{} (error {})",
                crate::systems::sql::message(refusal),
                refusal.number()
            )
        };
        match refusal.number() {
            // Of rows, and of named locks.
            1213 | 3058 => Failure::Retry(Reason::Deadlock),
            // A lock wait that ran out, or NOWAIT.
            1205 | 3572 => Failure::Retry(Reason::Busy),
            // MariaDB's snapshot isolation, and Group Replication's certification.
            // Each has rolled the transaction back. Galera reports its own as a deadlock.
            1020 | 3101 => Failure::Retry(Reason::Conflict),
            // The statement's own bound, on MySQL and on MariaDB.
            3024 | 1969 => Failure::TimedOut,
            // Full, shutting down, a network error, killed, turned read-only by a failover, or a
            // Galera node that is not ready.
            1040
            | 1047
            | 1203
            | 1053
            | 1152..=1161
            | 1184
            | 1317
            | 1927
            | 3169
            | 4031
            | 1290
            | 1836 => Failure::lost(described()),
            1044 | 1142 => Failure::fatal(
                described()
                    + "; the user needs CREATE, DROP, SELECT, INSERT, UPDATE and DELETE on the \
                       database",
            ),
            1461 => Failure::fatal(described() + "; raise it, or lower load.connections"),
            3159 => Failure::fatal(described() + "; add ?ssl-mode=required to the URL"),
            _ => Failure::fatal(described()),
        }
    }

    fn routines(&self) -> &'static str {
        "SELECT routine_name, COALESCE(routine_definition, IF(sql_data_access REGEXP 'READS|NO', 'SELECT', ''))
        FROM information_schema.routines WHERE routine_schema = DATABASE();
        SELECT table_name, CONCAT('SELECT ', view_definition) FROM information_schema.views WHERE table_schema = DATABASE()"
    }

    fn columns(&self) -> &'static str {
        "SELECT table_name, column_name, IF(column_key = 'PRI', '1', '0') FROM information_schema.columns
        WHERE table_schema = DATABASE()"
    }

    fn placeholder(&self, _: usize) -> String {
        "?".into()
    }

    /// After a minus, another would start a comment.
    fn literal(&self, value: i64) -> String {
        if value < 0 {
            format!("({value})")
        } else {
            value.to_string()
        }
    }

    fn session_settings(
        &self,
        deadline: Span,
        isolation: Option<Isolation>,
        always_in_transaction: bool,
    ) -> String {
        // Without autocommit a transaction needs no BEGIN, which saves a round trip.
        let autocommit = u8::from(!always_in_transaction);
        let seconds = deadline.0.div_ceil(SECOND);
        let level = isolation.map(|level| format!("; {}", level.for_session(Syntax::MySql)));
        format!(
            "SET autocommit = {autocommit}, innodb_lock_wait_timeout = {seconds}{}",
            level.unwrap_or_default()
        )
    }

    fn begin_within(&self, _: u64) -> Option<String> {
        None
    }

    fn select_within(&self, select: &str, millis: u64) -> String {
        match self {
            Self::MySql => select.replacen(
                "SELECT",
                &format!("SELECT /*+ MAX_EXECUTION_TIME({millis}) */"),
                1,
            ),
            // It ignores the hint.
            Self::MariaDb => format!(
                "SET STATEMENT max_statement_time = {} FOR {select}",
                millis as f64 / 1e3
            ),
        }
    }

    fn wait_seconds(&self, millis: u64) -> f64 {
        if *self == Self::MySql {
            millis.div_ceil(1000) as f64
        } else {
            millis as f64 / 1e3
        }
    }

    fn share_clause(&self) -> &'static str {
        if *self == Self::MySql {
            "FOR SHARE"
        } else {
            "LOCK IN SHARE MODE"
        }
    }

    fn index_hint(&self) -> &'static str {
        " FORCE INDEX (PRIMARY)"
    }

    fn create_table(&self, name: &str, columns: &str, comment: &str) -> String {
        format!("CREATE TABLE {name} ({columns}) ENGINE = InnoDB COMMENT '{comment}'")
    }

    fn list_tables(&self) -> &'static str {
        "SELECT table_name, table_comment FROM information_schema.tables WHERE table_schema = \
         DATABASE() AND table_name LIKE 'lockbench%'"
    }

    fn begin_snapshot(&self, first: &str) -> String {
        format!(
            "{first}SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION READ ONLY"
        )
    }

    fn admin_settings(&self) -> &'static str {
        "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ"
    }

    fn ignore_duplicates(&self) -> &'static str {
        // INSERT IGNORE would hide other errors too, and the server logs no duplicate.
        ""
    }

    fn take_name(&self, name: &str, _: bool) -> String {
        format!("SELECT GET_LOCK('{name}', 0)")
    }

    fn is_name_taken(&self, name: &str) -> String {
        format!("SELECT IS_USED_LOCK('{name}') IS NOT NULL")
    }

    fn clock_micros(&self) -> &'static str {
        "SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"
    }
}
