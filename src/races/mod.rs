//! The search for races. It runs two operations a statement at a time on the real server, and holds
//! the outcome against that of the two serial orders.

mod cases;
mod explain;
mod oracle;
mod pair;
mod search;
mod stepper;

pub use search::Search;
