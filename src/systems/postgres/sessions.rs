//! What PostgreSQL's sessions are doing. It shows all of this to any session of the same role.

use async_trait::async_trait;
use indexmap::IndexMap;

use crate::backend::sessions::{Look, SessionState, SessionWatcher, Waiter};
use crate::metrics::{Activity, LockMode, WaitKind};
use crate::model::Error;
use crate::script::{Effects, StatementKind, Syntax};
use crate::systems::sql::Admin;

// The function is far cheaper to plan than the view `pg_stat_activity`.
const SESSIONS: &str = "SELECT pid::text, state, wait_event_type, wait_event, query, query_start::text,
    CASE WHEN wait_event_type = 'Lock' THEN array_to_string(pg_blocking_pids(pid), ' ') END
    FROM pg_stat_get_activity(NULL) WHERE pid <> pg_backend_pid() AND backend_type = 'client backend'
    AND datid = (SELECT oid FROM pg_database WHERE datname = current_database())";

/// Unlike a session's wait event, this ends at the moment when the lock is granted.
const WAITERS: &str = "SELECT pid::text FROM pg_stat_get_activity(NULL)
    WHERE datid = (SELECT oid FROM pg_database WHERE datname = current_database()) AND state = 'active'
        AND pg_blocking_pids(pid) || pg_safe_snapshot_blocking_pids(pid) <> '{}'";

const LOCKS: &str =
    "SELECT pid::text, locktype, mode, granted::text, relation::text FROM pg_lock_status()
    WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
    AND (locktype = 'tuple' OR NOT granted OR mode = 'RowExclusiveLock')";

const TABLES: &str = "SELECT oid::text, relname::text,
    (SELECT string_agg(confrelid::text, ' ') FROM pg_constraint WHERE conrelid = pg_class.oid AND contype = 'f')
    FROM pg_class WHERE relkind IN ('r', 'p') AND oid >= 16384";

const SCANS: &str =
    "SELECT relname::text, seq_scan::text, seq_tup_read::text FROM pg_stat_user_tables";

/// A small table is rightly scanned, and a check may scan any once.
const MANY_ROWS: u64 = 1_000;
const MANY_SCANS: u64 = 10;

struct Relation {
    name: String,
    parents: Vec<String>,
}

pub struct PostgresWatcher {
    admin: Admin,
    /// By their object ids.
    tables: IndexMap<String, Relation>,
    scans_before: IndexMap<String, [u64; 2]>,
}

impl PostgresWatcher {
    pub async fn open(mut admin: Admin) -> Result<Self, Error> {
        let table = |row: Vec<String>| {
            let [id, name, parents] = row.try_into().ok()?;
            let parents = parents.split_whitespace().map(String::from).collect();
            Some((id, Relation { name, parents }))
        };
        let tables = admin.ask(TABLES).await?.into_iter();
        Ok(Self {
            tables: tables.filter_map(table).collect(),
            scans_before: scans(&mut admin).await?,
            admin,
        })
    }

    /// `locks` are the waiter's own: each a type, a mode, whether it is granted, and a table's id.
    fn explain(&self, activity: &mut Activity, event: &str, locks: &[&[String]]) {
        let (_, effects) = Effects::of(&activity.statement, Syntax::Postgres);
        let wanted = locks.iter().find(|it| it[0] == "tuple" || it[2] == "false");
        // A waiter that holds part of the row, or follows it to a newer version, takes no tuple lock.
        let only_named = || {
            let is_named = |(_, table): &(_, &Relation)| {
                effects
                    .tables()
                    .any(|name| *name == table.name.to_lowercase())
            };
            let mut tables = self.tables.iter().filter(is_named);
            tables
                .next()
                .filter(|_| tables.next().is_none())
                .map(|(id, _)| id)
        };
        let id = wanted.map(|it| &it[3]).or_else(only_named);
        let locks_whole_row = effects.locks_keys || effects.kind == StatementKind::Delete;
        let has_written_child = locks.iter().any(|it| {
            let table = self
                .tables
                .get(&it[3])
                .filter(|_| it[1] == "RowExclusiveLock");
            table
                .zip(id)
                .is_some_and(|(table, id)| table.parents.contains(id))
        });
        activity.mode = match event {
            "advisory" => Some(LockMode::Named),
            "relation" => Some(LockMode::Table),
            "tuple" | "transactionid" | "spectoken" => Some(match wanted {
                // The mode of a tuple lock that stands for FOR KEY SHARE.
                Some(lock) if lock[1] == "AccessShareLock" => LockMode::ForeignKey,
                _ if locks_whole_row && has_written_child => LockMode::ForeignKey,
                None if effects.kind == StatementKind::Insert && !effects.mentions("update") => {
                    LockMode::Duplicate
                }
                _ => LockMode::Row,
            }),
            _ => None,
        };
        let table = id.and_then(|id| self.tables.get(id));
        activity.table = table
            .filter(|_| event != "advisory")
            .map(|it| it.name.clone());
    }
}

async fn scans(admin: &mut Admin) -> Result<IndexMap<String, [u64; 2]>, Error> {
    let counts = |row: Vec<String>| {
        let [name, scans, rows] = row.try_into().ok()?;
        Some((name, [scans.parse().ok()?, rows.parse().ok()?]))
    };
    Ok(admin
        .ask(SCANS)
        .await?
        .into_iter()
        .filter_map(counts)
        .collect())
}

fn kind(event_type: &str, event: &str) -> WaitKind {
    let is_flush = ["WALWrite", "WALSync", "SyncRep"]
        .iter()
        .any(|it| it.eq_ignore_ascii_case(event));
    match event_type {
        _ if is_flush => WaitKind::Flush,
        "Lock" => WaitKind::Lock,
        "IO" => WaitKind::Disk,
        "LWLock" | "BufferPin" => WaitKind::Latch,
        "Timeout" if event == "PgSleep" => WaitKind::Sleep,
        _ => WaitKind::Work,
    }
}

#[async_trait(?Send)]
impl SessionWatcher for PostgresWatcher {
    async fn look(&mut self) -> Result<Look, Error> {
        let rows = self.admin.ask(SESSIONS).await?;
        let locks = match rows.iter().any(|row| row[2] == "Lock") {
            true => self.admin.ask(LOCKS).await?,
            false => Vec::new(),
        };
        let session = |row: Vec<String>| {
            let [pid, state, event_type, event, statement, since, blockers] =
                row.try_into().ok()?;
            let mut activity = Activity {
                kind: kind(&event_type, &event),
                statement,
                table: None,
                index: None,
                mode: None,
            };
            if activity.kind == WaitKind::Lock {
                let own = locks.iter().filter(|it| it[0] == pid).map(|it| &it[1..]);
                self.explain(&mut activity, &event, &Vec::from_iter(own));
            }
            Some(SessionState {
                id: pid.parse().ok()?,
                is_in_database: true,
                is_busy: state == "active" && event_type != "Client",
                activity,
                since,
                blockers: blockers
                    .split(' ')
                    .filter_map(|it| it.parse().ok())
                    .collect(),
            })
        };
        Ok(Look {
            sessions: rows.into_iter().filter_map(session).collect(),
            ..Look::default()
        })
    }

    async fn waiting(&mut self) -> Result<Vec<Waiter>, Error> {
        let waiter = |id: String| {
            Some(Waiter {
                id: id.parse().ok()?,
                must_be_cancelled: true,
            })
        };
        Ok(self
            .admin
            .ask(WAITERS)
            .await?
            .concat()
            .into_iter()
            .filter_map(waiter)
            .collect())
    }

    async fn cancel(&mut self, session: u64) -> Result<(), Error> {
        self.admin
            .change(&format!("SELECT pg_cancel_backend({session})"))
            .await
    }

    async fn scanned_tables(&mut self) -> Result<Vec<String>, Error> {
        let is_scanned = |(name, [scans, rows]): (String, [u64; 2])| {
            let [scans_before, rows_before] = *self.scans_before.get(&name)?;
            let scans = scans.saturating_sub(scans_before);
            let rows = rows.saturating_sub(rows_before);
            (scans >= MANY_SCANS && rows >= MANY_ROWS * scans).then_some(name)
        };
        let now = scans(&mut self.admin).await?;
        Ok(now.into_iter().filter_map(is_scanned).collect())
    }

    fn is_pooled(&mut self) -> bool {
        self.admin.is_pooled()
    }
}
