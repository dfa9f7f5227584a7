//! What the user's scripts and checks ask of a SQL store.

use async_trait::async_trait;

use crate::model::{Error, Failure};
use crate::script::{RowSink, Sql, Value};

#[derive(Debug, Clone)]
pub struct QueryError {
    /// What it would mean for a statement of lockbench's own.
    pub failure: Failure,
    /// None if the server did not answer.
    pub reply: Option<Box<ServerReply>>,
}

#[derive(Debug, Clone)]
pub struct ServerReply {
    /// MySQL's number, or else the SQLSTATE.
    pub code: String,
    pub sqlstate: String,
    pub message: String,
}

impl From<Failure> for QueryError {
    fn from(failure: Failure) -> Self {
        Self {
            failure,
            reply: None,
        }
    }
}

/// One client's session, with the server's own settings. It keeps its connection from the first
/// statement until `finish`.
#[async_trait(?Send)]
pub trait ScriptSession {
    /// Returns how many rows it returned or matched. A `sql` with a line must outlive the session.
    async fn query(
        &self,
        sql: &Sql,
        values: &[Value],
        rows: Option<&mut dyn RowSink>,
    ) -> Result<u64, QueryError>;

    /// The server's number for it; none if it cannot be asked.
    async fn id(&self) -> Option<u64>;

    fn in_transaction(&self) -> bool;

    /// Ends its transaction, if it has one.
    async fn roll_back(&self);

    /// Frees the named locks and table locks that a script took itself.
    async fn free_locks(&self);

    async fn finish(&self);

    /// Forgets the connection. It closes, unless `silent`.
    fn sever(&self, silent: bool);
}

/// A connection for checks. All that it reads is of one moment, and it cannot write.
#[async_trait(?Send)]
pub trait Snapshot {
    /// Returns how many rows there are. A query that the server refuses is an [`Error::Input`].
    async fn select(&mut self, query: &Sql, rows: &mut dyn RowSink) -> Result<u64, Error>;

    /// The database's own functions, procedures and views.
    async fn routines(&mut self) -> Result<Vec<Routine>, Error>;

    /// The columns of all its tables.
    async fn columns(&mut self) -> Result<Vec<TableColumn>, Error>;
}

pub struct Routine {
    pub name: String,
    /// None if the account may not read it.
    pub source: Option<String>,
}

/// The names are in lower case.
pub struct TableColumn {
    pub table: String,
    pub name: String,
    pub is_in_key: bool,
}
