//! Child processes: throw-away servers, and the programs that a workload names.

mod folder;
mod node;
mod ports;
mod programs;
mod reaper;
mod user_program;

pub use folder::Folder;
pub use node::{Node, Recipe};
pub use ports::free_port;
pub use programs::{Program, find_program};
pub use reaper::user_programs_cpu;
pub use user_program::{Invocation, UserProgram};
