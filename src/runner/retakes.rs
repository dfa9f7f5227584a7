//! When a trial may be thrown away and run again.

use crate::audit::AuditStatus;
use crate::results::{Cell, Trial};

/// Other processes that take this much make a round worth running again.
const DISTURBING_CORES: f64 = 0.2;

/// Only the machine's state decides this, never the trial's own figures.
pub fn is_disturbed(trial: &Trial) -> bool {
    trial.cpu.others >= Some(DISTURBING_CORES)
}

/// A trial that shows broken data is kept, unless that was expected.
pub fn may_discard(cell: &Cell, trial: &Trial) -> bool {
    trial.audit.status <= AuditStatus::Valid || cell.info.is_unsafe
}
