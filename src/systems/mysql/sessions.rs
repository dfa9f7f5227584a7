//! What the sessions of MySQL or MariaDB are doing.
//!
//! The locks come from InnoDB's status, which both servers have, and which alone tells of a deadlock.
//! `data_locks` would list every row that a scan has locked, and hold up the server meanwhile.

use std::sync::LazyLock;

use async_trait::async_trait;
use regex::Regex;

use crate::backend::sessions::{Look, SessionState, SessionWatcher};
use crate::metrics::{Activity, LockMode, WaitKind};
use crate::model::Error;
use crate::script::{Sql, Syntax, Verb};
use crate::systems::sql::Admin;

const SESSIONS: &str = "SELECT CONCAT(id, ''), CONCAT(db <=> DATABASE(), ''), state, info
    FROM information_schema.processlist WHERE id <> CONNECTION_ID()";
const FLUSHES: &str =
    "SELECT CONCAT(@@innodb_flush_log_at_trx_commit = 1 OR (@@log_bin AND @@sync_binlog = 1), '')";
const STATUS: &str = "SHOW ENGINE INNODB STATUS";
const STATUS_GRANT: &str = "PROCESS ON *.*";
// A queue of n has n² pairs.
const MYSQL_BLOCKERS: &str = "SELECT CONCAT(requesting_engine_transaction_id, ''), CONCAT(blocking_engine_transaction_id, '')
    FROM performance_schema.data_lock_waits LIMIT 256";
const MARIADB_BLOCKERS: &str = "SELECT CONCAT(requesting_trx_id, ''), CONCAT(blocking_trx_id, '')
    FROM information_schema.innodb_lock_waits LIMIT 256";
const BLOCKERS_GRANT: &str = "SELECT ON performance_schema.*";

pub struct MySqlWatcher {
    admin: Admin,
    flushes: bool,
    sees_status: bool,
    /// None if the account may not ask.
    blockers: Option<&'static str>,
}

impl MySqlWatcher {
    pub async fn open(mut admin: Admin, is_mariadb: bool) -> Result<Self, Error> {
        let blockers = if is_mariadb {
            MARIADB_BLOCKERS
        } else {
            MYSQL_BLOCKERS
        };
        let sees_status = admin.ask(STATUS).await.is_ok();
        Ok(Self {
            flushes: admin.confirms(FLUSHES).await?,
            blockers: (is_mariadb || admin.ask(blockers).await.is_ok()).then_some(blockers),
            sees_status,
            admin,
        })
    }

    fn session(&self, row: Vec<String>) -> Option<SessionState> {
        let [id, is_in_database, state, statement] = row.try_into().ok()?;
        let state = state.to_lowercase();
        let commits =
            state.contains("commit") || Verb::of(&statement, Syntax::MySql) == Verb::Commit;
        let (kind, mode) = match state.as_str() {
            "user lock" => (WaitKind::Lock, Some(LockMode::Named)),
            "user sleep" => (WaitKind::Sleep, None),
            _ if state.starts_with("waiting for") && state.ends_with(" lock") => {
                (WaitKind::Lock, Some(LockMode::Table))
            }
            _ if state.contains("semi-sync") || (commits && self.flushes) => {
                (WaitKind::Flush, None)
            }
            _ if commits || self.sees_status => (WaitKind::Work, None),
            _ => (WaitKind::Unknown, None),
        };
        Some(SessionState {
            id: id.parse().ok()?,
            is_in_database: is_in_database == "1",
            is_busy: !statement.is_empty(),
            activity: Activity {
                kind,
                statement,
                table: None,
                index: None,
                mode,
            },
            since: String::new(),
            blockers: Vec::new(),
        })
    }
}

/// One transaction of InnoDB's status.
struct Transaction {
    id: String,
    session: u64,
    /// None unless it waits.
    wait: Option<Activity>,
}

impl Transaction {
    /// `text` starts at its id.
    fn parse(text: &str) -> Option<Self> {
        static SESSION: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?m)^(?:MySQL|MariaDB) thread id (\d+),.*\n")
                .expect("the pattern is fixed")
        });
        static LOCK: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?m)^(?:RECORD LOCKS .* index (.+) of|TABLE LOCK) table `[^`]*`\.`([^`]*)`.* lock[_ ]mode (.*) waiting$")
                .expect("the pattern is fixed")
        });
        let session = SESSION.captures(text)?;
        let rest = &text[session.get_match().end()..];
        let wait = LOCK.captures(rest).map(|lock| {
            let is_past = |line: &&str| {
                ["---", "*** ", "Trx read view"]
                    .iter()
                    .any(|it| line.starts_with(it))
            };
            let statement = Vec::from_iter(rest.lines().take_while(|it| !is_past(it))).join("\n");
            let index = lock.get(1).map(|it| it.as_str().trim_matches('`'));
            let table = lock[2].to_owned();
            let holds_share = rest.lines().any(|line| {
                line.contains(&format!("`{table}`"))
                    && line.ends_with("lock mode S locks rec but not gap")
            });
            Activity {
                kind: WaitKind::Lock,
                mode: Some(mode(&statement, &table, index, &lock[3], holds_share)),
                statement: statement.trim().into(),
                table: Some(table),
                index: index.map(String::from),
            }
        });
        Some(Self {
            id: text.split(',').next()?.trim().into(),
            session: session[1].parse().ok()?,
            wait,
        })
    }
}

fn mode(
    statement: &str,
    table: &str,
    index: Option<&str>,
    lock: &str,
    holds_share: bool,
) -> LockMode {
    let sql = Sql::verbatim(statement, Syntax::MySql);
    let words = sql.words();
    let names_table = words
        .iter()
        .any(|it| it.name() == Some(table.to_lowercase()));
    let inserts = words
        .first()
        .is_some_and(|it| it.is_any(&["INSERT", "REPLACE"]));
    match index {
        None => LockMode::Table,
        _ if lock.contains("insert intention") => LockMode::Gap,
        _ if lock.starts_with('S') && !names_table => LockMode::ForeignKey,
        _ if holds_share => LockMode::Share,
        _ if inserts && !words.iter().any(|it| it.is("SELECT")) => LockMode::Duplicate,
        // Only a scan locks a row of the table itself together with the gap before it.
        Some("PRIMARY" | "GEN_CLUST_INDEX") if !lock.contains("not gap") => LockMode::Scan,
        _ => LockMode::Row,
    }
}

fn latest_deadlock(status: &str) -> Vec<SessionState> {
    let section = status
        .split_once("\nLATEST DETECTED DEADLOCK\n")
        .map_or("", |it| it.1);
    let section = section
        .split("\n*** WE ROLL BACK")
        .next()
        .unwrap_or_default();
    let session = |text| {
        let transaction = Transaction::parse(text)?;
        Some(SessionState {
            id: transaction.session,
            is_in_database: true,
            is_busy: true,
            activity: transaction.wait?,
            since: transaction.id,
            blockers: Vec::new(),
        })
    };
    section
        .split(" TRANSACTION:\nTRANSACTION ")
        .skip(1)
        .filter_map(session)
        .collect()
}

#[async_trait(?Send)]
impl SessionWatcher for MySqlWatcher {
    async fn look(&mut self) -> Result<Look, Error> {
        let rows = self.admin.ask(SESSIONS).await?.into_iter();
        let mut look = Look {
            sessions: rows.filter_map(|row| self.session(row)).collect(),
            ..Look::default()
        };
        look.missing_grants
            .extend((!self.sees_status).then_some(STATUS_GRANT));
        look.missing_grants
            .extend(self.blockers.is_none().then_some(BLOCKERS_GRANT));
        if !self.sees_status {
            return Ok(look);
        }
        let status = self
            .admin
            .ask(STATUS)
            .await?
            .concat()
            .pop()
            .unwrap_or_default();
        look.deadlock = latest_deadlock(&status);
        let transactions = status.split("\n---TRANSACTION ").skip(1);
        let transactions = Vec::from_iter(transactions.filter_map(Transaction::parse));
        let any_waits = transactions.iter().any(|it| it.wait.is_some());
        let pairs = match self.blockers.filter(|_| any_waits) {
            Some(query) => self.admin.ask(query).await?,
            None => Vec::new(),
        };
        // The three answers are of different moments, so a cycle among them proves nothing.
        let holder = |id: &String| {
            transactions
                .iter()
                .find(|it| it.id == *id && it.wait.is_none())
        };
        for transaction in &transactions {
            let session = look
                .sessions
                .iter_mut()
                .find(|it| it.id == transaction.session);
            let Some((session, wait)) = session.zip(transaction.wait.clone()) else {
                continue;
            };
            // The status cuts a long statement short.
            let whole = std::mem::replace(&mut session.activity, wait).statement;
            if whole.starts_with(&session.activity.statement) {
                session.activity.statement = whole;
            }
            session.is_busy = true;
            let own = pairs.iter().filter(|pair| pair[0] == transaction.id);
            session.blockers = own
                .filter_map(|pair| Some(holder(&pair[1])?.session))
                .collect();
        }
        Ok(look)
    }
}
