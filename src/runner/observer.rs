//! What a run tells whoever shows and saves it.

use crate::metrics::LiveFigures;
use crate::model::Nanos;
use crate::races::News;
use crate::results::{Cell, RunResult, Warning};

/// Receives news of a run as it goes.
pub trait Observer {
    /// Says what it is doing now, other than sending load.
    fn step(&self, what: &str);
    fn searched(&self, strategy: &str, news: News<'_>);
    fn trial_begins(&self, cell: &Cell, round: u32, length: Nanos);
    /// `recent` is what has happened since the last call, in this process and in its children.
    fn progressed(&self, elapsed: Nanos, recent: &[LiveFigures]);
    /// Reports a risk that is known before any load.
    fn warn(&self, warning: &Warning);
    /// `so_far` makes a partial result, which takes time in proportion to its size.
    fn trial_ended(&self, so_far: &dyn Fn() -> Option<RunResult>);
}
