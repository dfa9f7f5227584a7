//! The search for races. It first runs each operation alone, to learn its paths and its limits. It then
//! steps pairs of them through their schedules, and holds each outcome against the two serial orders.

mod actor;
mod blame;
mod case;
mod crash;
mod explain;
mod explore;
mod findings;
mod judge;
mod lab;
mod limits;
mod masks;
mod naming;
mod pairings;
mod paths;
mod search;
mod stepper;
#[cfg(test)]
mod tests;

pub use actor::{Actor, Branch, Call, Ending, Intent, Outline, Refusal, Reply, Rules, Site};
pub use findings::{Findings, Lead};
pub use lab::{Effort, Lab};
pub use search::{Aim, News, search};
pub use stepper::Gate;
