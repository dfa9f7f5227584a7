//! What the sessions of MySQL or MariaDB are doing.
//!
//! The locks come from InnoDB's status, which both servers have, and which alone tells of a deadlock.
//! `data_locks` goes through every row that a scan has locked, and holds up the server meanwhile. So
//! it is read only when somebody waits whom the status leaves out.

use std::time::Duration;

use async_trait::async_trait;

use super::innodb::{self, Transaction};
use crate::backend::sessions::{Look, SessionState, SessionWatcher, Waiter};
use crate::metrics::{Activity, LockMode, WaitKind};
use crate::model::Error;
use crate::script::{Syntax, Verb};
use crate::systems::sql::Admin;

const SESSIONS: &str = "SELECT CONCAT(id, ''), CONCAT(db <=> DATABASE(), ''), state, info
    FROM information_schema.processlist WHERE id <> CONNECTION_ID()";
const FLUSHES: &str =
    "SELECT CONCAT(@@innodb_flush_log_at_trx_commit = 1 OR (@@log_bin AND @@sync_binlog = 1), '')";
const CURRENT_WAITS: &str = "SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'";
/// That count may be of a stranger's wait. A statement that is only working gets this long to end.
const TIME_TO_END: Duration = Duration::from_millis(50);
const STATUS_GRANT: &str = "PROCESS ON *.*";
/// A queue of n has n² pairs.
const MOST_PAIRS: usize = 256;
/// Each selects the transaction that waits, the one that blocks it, and perhaps that one's session.
const MYSQL_BLOCKERS: &str = "SELECT CONCAT(requesting_engine_transaction_id, ''), CONCAT(blocking_engine_transaction_id, ''),
        CONCAT(processlist_id, '')
    FROM performance_schema.data_lock_waits LEFT JOIN performance_schema.threads ON thread_id = blocking_thread_id";
const MARIADB_BLOCKERS: &str =
    "SELECT CONCAT(requesting_trx_id, ''), CONCAT(blocking_trx_id, ''), ''
    FROM information_schema.innodb_lock_waits";
/// Each selects a transaction that waits, its session and statement, and the lock's table, index and mode.
const WAITERS: &str = "SELECT CONCAT(engine_transaction_id, ''), CONCAT(processlist_id, ''), processlist_info,
        object_name, index_name, REPLACE(lock_mode, 'REC_NOT_GAP', 'not gap')
    FROM performance_schema.data_locks JOIN performance_schema.threads USING (thread_id) WHERE lock_status = 'WAITING'";
const WAITERS_WITHOUT_LOCKS: &str =
    "SELECT CONCAT(trx_id, ''), CONCAT(trx_mysql_thread_id, ''), trx_query, '', '', ''
    FROM information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT'";
const BLOCKERS_GRANT: &str = "SELECT ON performance_schema.*";

pub struct MySqlWatcher {
    admin: Admin,
    is_mariadb: bool,
    flushes: bool,
    sees_status: bool,
    /// None if the account may not ask.
    blockers: Option<String>,
}

impl MySqlWatcher {
    pub async fn open(mut admin: Admin, is_mariadb: bool) -> Result<Self, Error> {
        let blockers = if is_mariadb {
            MARIADB_BLOCKERS
        } else {
            MYSQL_BLOCKERS
        };
        let blockers = format!("{blockers} LIMIT {MOST_PAIRS}");
        let sees_status = innodb::status(&mut admin).await.is_ok();
        Ok(Self {
            flushes: admin.confirms(FLUSHES).await?,
            blockers: (is_mariadb || admin.ask(&blockers).await.is_ok()).then_some(blockers),
            is_mariadb,
            sees_status,
            admin,
        })
    }

    /// Adds the transactions that MySQL's status leaves out, as far as they wait or block.
    async fn add_readers(
        &mut self,
        transactions: &mut Vec<Transaction>,
        pairs: &[Vec<String>],
    ) -> Result<(), Error> {
        let lacks = |all: &[Transaction], id: &String| all.iter().all(|known| known.id != *id);
        let may_lack_waiters =
            pairs.len() == MOST_PAIRS || pairs.iter().any(|pair| lacks(transactions, &pair[0]));
        let waiters = match self.blockers {
            Some(_) if may_lack_waiters => self.admin.ask(WAITERS).await?,
            Some(_) => Vec::new(),
            None => self.admin.ask(WAITERS_WITHOUT_LOCKS).await?,
        };
        let holders = pairs.iter().filter_map(|pair| {
            Some(Transaction {
                id: pair[1].clone(),
                session: pair[2].parse().ok()?,
                is_waiting: false,
                wait: None,
            })
        });
        for transaction in waiters.into_iter().filter_map(waiter).chain(holders) {
            if lacks(transactions, &transaction.id) {
                transactions.push(transaction);
            }
        }
        Ok(())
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

fn waiter(row: Vec<String>) -> Option<Transaction> {
    let [id, session, statement, table, index, lock] = row.try_into().ok()?;
    let [table, index] = [table, index].map(|name| Some(name).filter(|name| !name.is_empty()));
    let mode = table.as_ref().map_or(LockMode::Row, |table| {
        innodb::mode(&statement, table, index.as_deref(), &lock, false)
    });
    Some(Transaction {
        id,
        session: session.parse().ok()?,
        is_waiting: true,
        // Without a statement, its wait ended while the server was answering.
        wait: (!statement.is_empty()).then_some(Activity {
            kind: WaitKind::Lock,
            statement,
            table,
            index,
            mode: Some(mode),
        }),
    })
}

#[async_trait(?Send)]
impl SessionWatcher for MySqlWatcher {
    async fn waiting(&mut self) -> Result<Vec<Waiter>, Error> {
        let mut sessions = self.look().await?.sessions;
        sessions.retain(|session| session.is_in_database && session.is_busy);
        let is_known = |session: &SessionState| session.activity.kind == WaitKind::Lock;
        // Without the grants to see who waits, anybody may still read whether somebody does.
        let counts_waits = !(self.sees_status && self.blockers.is_some())
            && matches!(&sessions[..], [only] if !is_known(only))
            && self
                .admin
                .pairs(CURRENT_WAITS)
                .await?
                .values()
                .any(|count| count != "0");
        if counts_waits {
            tokio::time::sleep(TIME_TO_END).await;
        }
        sessions.retain(|session| is_known(session) || counts_waits);
        let waiter = |session: SessionState| Waiter {
            id: session.id,
            must_be_cancelled: matches!(session.activity.mode, Some(LockMode::Named)),
        };
        Ok(sessions.into_iter().map(waiter).collect())
    }

    async fn cancel(&mut self, session: u64) -> Result<(), Error> {
        self.admin.change(&format!("KILL QUERY {session}")).await
    }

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
        let status = innodb::status(&mut self.admin).await?;
        look.deadlock = innodb::latest_deadlock(&status);
        let mut transactions = innodb::transactions(&status);
        let may_wait = !self.is_mariadb
            || transactions
                .iter()
                .any(|transaction| transaction.is_waiting);
        let pairs = match &self.blockers {
            Some(query) if may_wait => self.admin.ask(query).await?,
            _ => Vec::new(),
        };
        if !self.is_mariadb {
            self.add_readers(&mut transactions, &pairs).await?;
        }
        // The answers are of different moments, so a cycle among them proves nothing.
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
