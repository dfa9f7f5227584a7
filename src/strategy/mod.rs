//! Puts a lock and a store together, and knows which of them exist.

mod application;
mod checks;
mod config;
mod draws;
mod guard;
mod guarded;
pub mod interpreter;
mod reach;
pub mod registry;
mod row_by_row;
mod schema;
mod schemes;
mod subject;
mod table_check;
mod validate;

pub use checks::Checks;
pub use config::{ServerRole, StrategyConfig};
pub use schema::workload_schema;
pub use schemes::{Role, Scheme, ScriptChange, row_lock_clause};
pub use subject::Remedy;
pub use subject::{AnyClient, Subject};
