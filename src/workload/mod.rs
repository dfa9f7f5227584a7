//! Workload files: their types, reading and checking them, and drawing operations from them.

mod arrivals;
pub mod bundled;
mod check;
mod check_operation;
mod check_request;
mod check_script;
mod compiled;
mod draw;
mod fault;
mod given;
mod hazard;
mod keys;
mod limits;
mod load;
mod operation;
mod options;
mod problem;
mod request;
mod script;
mod source;
mod spec;
mod strategy;
#[cfg(test)]
mod tests;
mod trace;
mod values;

pub use arrivals::{Arrivals, Origin};
pub use compiled::{Changes, Check, Compiled, is_supplied};
pub use draw::{Drawer, Stream, stream};
pub use fault::{Fault, Outage, PausePoint};
pub use given::Drawn;
pub use hazard::Hazard;
pub use keys::{Distribution, Keys};
pub use load::{Load, Spacing};
pub use operation::{OperationSpec, OperationStep};
pub use options::{OptionSet, OwnOptions, choices};
pub use problem::{Problem, Refusal, ensure, suggestion};
pub use request::{CaptureSpec, Meaning, RequestSpec, SchemaEntry, SchemaSpec, ServiceSpec};
pub use script::{CheckSpec, ErrorAction, OneOrMany, Scalar, ScriptSource, VerifySpec};
pub use source::{Override, Source};
pub use spec::*;
pub use strategy::*;
pub use trace::{Trace, TraceRecord};
pub use values::*;
