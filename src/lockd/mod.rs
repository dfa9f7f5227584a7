//! The gRPC lock server. `docs/reference/lock-server.md` describes its protocol.
//!
//! [`table`] decides who holds what, and knows no clock, task or socket. `hub` shares it between
//! calls and gives it the time; `service` and `stream` speak gRPC; `server` listens.
//! `state_file` is all that outlasts a restart.

mod auth;
mod busy_poller;
mod calls;
pub(crate) mod codec;
mod connection;
mod hub;
pub mod limits;
mod server;
mod service;
mod state_file;
mod stream;
pub mod table;
#[cfg(test)]
mod tests;

pub use server::{Options, ServeError, serve};
pub use state_file::{StateError, StateFile};

/// The response header of `Acquire` and `Stream` that names the server's version.
pub const VERSION_HEADER: &str = "lockbench-version";

/// The request header of `Stream` by which a run tells its throw-away server that a new trial begins.
pub const FORGET_HEADER: &str = "lockbench-forget";

/// The messages, client and server generated from `proto/lockbench/v1/lock.proto`.
pub mod proto {
    include!("../../proto/generated/lockbench.v1.rs");

    pub(super) const DESCRIPTOR: &[u8] =
        include_bytes!("../../proto/generated/lock_descriptor.bin");
}
