//! The systems under test, one folder each. A back end sends what it is asked to, through the
//! [`Link`](crate::clock::Link) that it is handed; it never measures or retries.

pub mod adapter;
pub mod etcd;
pub mod file;
pub mod grpc;
pub mod memory;
pub mod mysql;
pub mod pasted;
pub mod postgres;
pub mod redis;
pub mod service;
pub mod sql;
pub mod trust;
pub mod zookeeper;

mod access;
mod address;
mod connections;
mod grpc_channel;
mod http;
mod kinds;
mod runs;
mod setup;
mod user_command;

pub use access::{Access, ExtraRow, Layout, ReadMode, WriteMode};
pub use address::Address;
pub use kinds::{
    Clients, Counters, Eviction, Launch, LockKind, LockTraits, Pooler, ServerInfo, StoreKind,
    System, Topology,
};
pub use runs::{NoteStore, Registration, RunRegistry, is_run_id};
pub use setup::{ClientGroup, Namespace, ServerEndpoint, Setup};

use std::time::Duration;

use crate::model::{Error, Failure};

/// The time limit for a request that is not measured, and that a healthy server answers at once.
const SHORT_TIMEOUT: Duration = Duration::from_secs(4);
/// The time limit for one step of making or removing data.
const LONG_TIMEOUT: Duration = Duration::from_secs(60);

async fn within<T>(
    limit: Duration,
    exchange: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Error> {
    let answer = tokio::time::timeout(limit, exchange).await;
    Ok(answer.map_err(|_| Error::Server(format!("no answer within {} s", limit.as_secs())))??)
}

/// Unguessable letters and digits, for a throw-away server's password or an owner token.
fn random_token() -> String {
    format!("{:016x}", rand::random::<u64>())
}

/// Checks that a cluster which elects its leader can lose a node.
fn check_majority(nodes: u32) -> Result<(), &'static str> {
    if nodes >= 3 {
        Ok(())
    } else {
        Err("one node leaves no majority; give the strategy nodes = 3")
    }
}
