//! Throw-away servers: finding their programs, and running them as child processes.

mod node;
mod programs;

pub use node::{Folder, Node, Recipe, free_port};
pub use programs::{Program, find_program};
