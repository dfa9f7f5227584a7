//! What the SQL systems have in common. Each brings a [`Dialect`].

mod admin;
mod client;
mod database;
mod dialect;
mod insert_lock;
mod messages;
mod named_lock;
mod note_store;
mod own_database;
mod own_sql;
mod queries;
pub(super) mod sandbox;
mod script_session;
mod sequence;
mod session;
mod statement;
mod store;
mod tables;
mod unprepared;

pub(super) use admin::Admin;
pub(super) use database::{Catalog, LoadSession, OwnDatabases, namespace_of};
pub(super) use dialect::{
    Binding, Defaults, Dialect, MOST_PREPARED, Row, RowSecurity, SqlConnection, impl_sql_connection,
};
pub use insert_lock::InsertLock;
pub use messages::message;
pub(super) use named_lock::{NamedLock, NamedLockSql};
pub(super) use own_database::confirm_database;
pub(super) use statement::{Statement, list};
pub(super) use store::SqlStore;
pub(super) use tables::Tables;
