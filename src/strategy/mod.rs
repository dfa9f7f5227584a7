//! Puts a lock and a store together, and knows which of them exist.

mod contender;
mod guarded;
pub mod registry;
mod row_by_row;
mod schema;
mod schemes;
mod settle;

pub use contender::{Contender, ServerRole};
pub use guarded::open_clients;
pub use schema::workload_schema;
pub use schemes::{Role, Scheme};
