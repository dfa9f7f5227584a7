//! Throw-away servers: finding their programs, and running them as child processes.

mod folder;
mod node;
mod programs;

pub use folder::Folder;
pub use node::{Node, Recipe, free_port};
pub use programs::{Program, find_program};
