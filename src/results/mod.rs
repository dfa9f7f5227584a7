//! The saved format. Every other output is made from it alone.
//!
//! A field that is added needs a default, so that every earlier result still opens.

mod cell;
mod command_line;
pub mod figures;
mod findings;
mod merge;
mod plan;
pub mod race;
mod range;
mod safety;
mod saved;
mod scope;
mod stage;

pub use cell::{
    Cell, FaultEffect, FewerRows, LoadSettings, Savepoint, ServerCounters, Settings, Start,
    StrategyInfo, Trial, TrialResult, Usage, describe, title,
};
pub use command_line::{CommandLine, quoted};
pub use findings::{Capacity, Group, NextStep, Scalability, StrategyLine, Verdict, Warning};
pub use merge::merge;
pub use plan::{History, Plan, PlannedServer, PlannedStrategy};
pub use range::{Range, Sample};
pub use safety::{Safety, Survival};
pub use saved::{Environment, RunResult, ServerRecord, Shard, read_json};
pub use scope::{Figures, Scope};
pub use stage::Stage;
