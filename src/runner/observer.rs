//! What a run tells whoever shows and saves it.

use crate::model::Nanos;
use crate::results::{Cell, RunResult, Warning};

/// Receives news of a run as it goes.
pub trait Observer {
    fn trial_begins(&self, cell: &Cell, round: u32, length: Nanos);
    /// `commits` are those of the current trial so far.
    fn progressed(&self, elapsed: Nanos, commits: u64);
    /// Reports a risk that is known before any load.
    fn warn(&self, warning: &Warning);
    /// `so_far` makes a partial result, which takes time in proportion to its size.
    fn trial_ended(&self, so_far: &dyn Fn() -> Option<RunResult>);
}
