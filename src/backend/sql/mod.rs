//! What the SQL systems have in common. Each brings a [`Dialect`].

mod admin;
mod board;
mod dialect;
mod insert_lock;
mod named_lock;
mod own_sql;
mod queries;
mod session;
mod statement;
mod store;
mod tables;

pub(super) use admin::Admin;
pub(super) use dialect::{Dialect, Wire, impl_wire};
pub use insert_lock::InsertLock;
pub(super) use named_lock::{NamedLock, NamedLockSql};
pub(super) use statement::list;
pub(super) use store::SqlStore;
pub(super) use tables::Tables;
