//! Looking at what a SQL server's sessions are doing.

use std::collections::BTreeSet;
use std::sync::Mutex;

use async_trait::async_trait;

use crate::metrics::Activity;
use crate::model::Error;

/// The server's numbers for the sessions that this process has opened for a trial's clients.
#[derive(Default)]
pub struct OwnSessions(pub Mutex<BTreeSet<u64>>);

#[derive(Debug, Clone, PartialEq)]
pub struct SessionState {
    pub id: u64,
    /// Whether it is in the database of the one who looks.
    pub is_in_database: bool,
    /// Whether it is in a statement.
    pub is_busy: bool,
    /// Its statement is the server's text, which may have values, and may be cut short.
    pub activity: Activity,
    /// When its statement began, in any form.
    pub since: String,
    pub blockers: Vec<u64>,
}

#[derive(Debug, Default)]
pub struct Look {
    pub sessions: Vec<SessionState>,
    /// The sessions of the latest deadlock that the server has broken, as they were then.
    pub deadlock: Vec<SessionState>,
    pub missing_grants: Vec<&'static str>,
}

/// A session that waits for a lock.
pub struct Waiter {
    pub id: u64,
    /// Whether the server would be slow to end a deadlock that this wait is part of, or never would.
    pub must_be_cancelled: bool,
}

#[async_trait(?Send)]
pub trait SessionWatcher {
    /// Shows all sessions that the account may see, but for its own.
    async fn look(&mut self) -> Result<Look, Error>;

    /// The sessions in its database that wait for a lock now.
    async fn waiting(&mut self) -> Result<Vec<Waiter>, Error>;

    /// Ends that session's statement with an error.
    async fn cancel(&mut self, session: u64) -> Result<(), Error>;

    /// The large tables that were read whole, again and again, since the first look.
    async fn scanned_tables(&mut self) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    /// Whether a pooler stands between, so that a session's number says nothing of its client.
    fn is_pooled(&mut self) -> bool {
        false
    }
}
