//! Reads InnoDB's status. MySQL's leaves out every transaction that has not written, even one that
//! holds or waits for a shared lock. MariaDB's has them all.

use std::sync::LazyLock;

use regex::Regex;

use crate::backend::sessions::SessionState;
use crate::metrics::{Activity, LockMode, WaitKind};
use crate::model::Error;
use crate::script::{Effects, StatementKind, Syntax};
use crate::systems::sql::Admin;

pub async fn status(admin: &mut Admin) -> Result<String, Error> {
    let mut columns = admin.ask("SHOW ENGINE INNODB STATUS").await?.concat();
    Ok(columns.pop().unwrap_or_default())
}

pub fn transactions(status: &str) -> Vec<Transaction> {
    let texts = status.split("\n---TRANSACTION ").skip(1);
    texts.filter_map(Transaction::parse).collect()
}

/// One transaction of InnoDB's status.
pub struct Transaction {
    pub id: String,
    pub session: u64,
    pub is_waiting: bool,
    /// What it waits for, if that is told.
    pub wait: Option<Activity>,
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
            is_waiting: text.contains("\nLOCK WAIT "),
            wait,
        })
    }
}

/// `lock` is worded as in the status.
pub fn mode(
    statement: &str,
    table: &str,
    index: Option<&str>,
    lock: &str,
    holds_share: bool,
) -> LockMode {
    let (_, effects) = Effects::of(statement, Syntax::MySql);
    let names_table = effects.mentions(&table.to_lowercase());
    match index {
        None => LockMode::Table,
        _ if lock.contains("insert intention") => LockMode::Gap,
        _ if lock.starts_with('S') && !names_table => LockMode::ForeignKey,
        _ if holds_share => LockMode::Share,
        _ if effects.kind == StatementKind::Insert && effects.tables_read.is_empty() => {
            LockMode::Duplicate
        }
        // Only a scan locks a row of the table itself together with the gap before it.
        Some("PRIMARY" | "GEN_CLUST_INDEX") if !lock.contains("not gap") => LockMode::Scan,
        _ => LockMode::Row,
    }
}

pub fn latest_deadlock(status: &str) -> Vec<SessionState> {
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
