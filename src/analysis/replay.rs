//! How much of a trace a trial replays.

use super::warnings::Warning;
use crate::model::seconds;
use crate::results::RunResult;
use crate::workload::{TraceRecord, Workload};

/// With less, the start of the file stands for all of it.
const ENOUGH: f64 = 0.25;

/// A closed loop sets its own pace, so its share is that of the slowest cell. The warm-up is taken
/// to have gone as fast as the window.
pub(super) fn measure_share(result: &mut RunResult) {
    let workload = &result.workload;
    let Some(trace) = result
        .trace
        .as_mut()
        .filter(|trace| workload.rate().is_none() && trace.operations > 0)
    else {
        return;
    };
    let warmup_s = seconds(workload.load.warmup.0);
    let offered = result.cells.iter().filter_map(|cell| {
        cell.mean(|trial| {
            let offered = trial.metrics.counts.outcomes.offered as f64;
            (trial.measured_s > 0.0).then(|| offered * (1.0 + warmup_s / trial.measured_s))
        })
    });
    trace.replayed_share = offered
        .reduce(f64::min)
        .map(|offered| (offered / trace.operations as f64).min(1.0));
}

pub fn warning(trace: &TraceRecord, workload: &Workload) -> Option<Warning<'static>> {
    let share = trace.replayed_share.filter(|share| *share < ENOUGH)?;
    let trial_s = seconds(workload.load.trial_length());
    Some(Warning::LittleReplayed {
        share,
        operations: (share * trace.operations as f64).round() as u64,
        speed_for_all: trace.span_s.map(|span_s| (span_s / trial_s).floor() + 1.0),
    })
}
