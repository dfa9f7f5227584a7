//! Tables and files, made from a saved result alone.

mod answer;
mod checks;
pub mod comparison;
mod csv;
pub mod cures;
mod edits;
mod findings;
mod folder;
mod hlog;
mod junit;
pub mod layout;
mod page;
mod plan;
mod race;
mod replay;
mod safety;
pub mod table;
mod tables;
mod text;
mod time;
pub mod trackers;
mod values;
mod verdict;
mod warnings;
mod witness;
mod words;

pub use folder::{ResultFolder, write_comparison, write_derived, write_file};
pub use junit::junit;
pub use plan::plan;
pub use race::found as race_found;
pub use text::{fit, summary};
pub use values::with_values;
pub use verdict::safety::row as safety_row;
pub use verdict::{bring_up_to_date, conclude};
