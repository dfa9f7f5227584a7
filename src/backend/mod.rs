//! What lockbench asks of a system: the traits that `systems` and `external` fill, and what they
//! are told of a trial.

mod access;
mod databases;
mod kinds;
mod runs;
pub mod sandbox;
mod scripts;
pub mod sessions;
mod setup;

pub use access::{Access, ExtraRow, Layout, ReadMode, WriteMode};
pub use databases::{Contents, Copier, CopyOrder, Databases, Filled, MissingExtensions};
pub use kinds::{
    Counters, Eviction, Launch, LockKind, LockStatements, LockTraits, Pooler, ServerInfo,
    StoreKind, System, Topology,
};
pub use runs::{NoteStore, Registration, RunRegistry, SIGNATURE, is_run_id};
pub use scripts::{QueryError, Routine, ScriptSession, ServerReply, Snapshot, TableColumn};
pub use setup::{ClientGroup, Namespace, ServerEndpoint, Setup};

use std::time::Duration;

use crate::model::{Error, Failure};

/// The time limit for a request that is not measured, and that a healthy server answers at once.
pub const SHORT_TIMEOUT: Duration = Duration::from_secs(4);
/// The time limit for one step of making or removing data.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn within<T>(
    limit: Duration,
    exchange: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Error> {
    let answer = tokio::time::timeout(limit, exchange).await;
    Ok(answer.map_err(|_| Error::Server(format!("no answer within {} s", limit.as_secs())))??)
}
