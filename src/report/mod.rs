//! Tables and files, made from a saved result alone.

mod csv;
mod folder;
mod hlog;
pub mod layout;
mod text;
mod words;

pub use folder::{ResultFolder, write_derived};
pub use text::summary;
