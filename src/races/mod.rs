//! The search for races. It runs two operations a step at a time on the real server, and holds the
//! outcome against that of the two serial orders.

mod actor;
mod cases;
mod explain;
mod oracle;
mod pair;
mod search;
mod stepper;
#[cfg(test)]
mod tests;

pub use actor::{Actor, Call, Ending, Intent, Outline, Refusal, Reply, Rules, Site};
pub use pair::Lab;
pub use search::Search;
pub use stepper::Gate;
