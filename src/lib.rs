//! lockbench measures lock strategies under contention, and audits the data afterwards.
//!
//! Its interface is the command line, the file formats and the gRPC API, which the README and
//! `docs/` describe. This library only starts the command.

mod address;
mod analysis;
mod audit;
mod backend;
mod cli;
mod clock;
mod engine;
mod external;
mod import;
mod lockd;
mod metrics;
mod model;
mod planner;
mod platform;
mod process;
mod races;
mod relay;
mod report;
mod results;
mod runner;
mod script;
mod servers;
mod shards;
mod strategy;
mod systems;
mod workload;

pub use cli::main;

/// For this repository's benchmarks and tests. Anything in it may change in any release.
#[doc(hidden)]
pub mod unstable {
    pub use crate::address::Address;
    pub use crate::audit::Audit;
    pub use crate::backend::{
        Access, ClientGroup, ExtraRow, Launch, Layout, Namespace, ServerEndpoint, StoreKind,
        System, Topology,
    };
    pub use crate::clock::{Clock, Meter, Traffic, tuned_runtime};
    pub use crate::engine::{Partition, TrialState, work};
    pub use crate::metrics::{OperationStats, Recorder, Window};
    pub use crate::model::{
        Decision, Exclusion, Failure, Kind, Operation, Outcome, Read, Record, Request, Steps, Store,
    };
    pub use crate::process::{Folder, Node, Recipe, find_program, free_port};
    pub use crate::strategy::{AnyClient, Role, Scheme, StrategyConfig, Subject, registry};
    pub use crate::workload::{Drawer, Order, Source, Workload, bundled, choices};

    pub mod lockd {
        pub use crate::lockd::*;
    }
}
