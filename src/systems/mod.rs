//! The systems under test, one folder each. A back end sends what it is asked to, through the
//! [`Link`](crate::clock::Link) that it is handed; it never measures or retries.

pub mod etcd;
pub mod file;
pub mod grpc;
pub mod memory;
pub mod mysql;
pub mod postgres;
pub mod redis;
pub mod sql;
pub mod zookeeper;

mod connections;
mod grpc_channel;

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
