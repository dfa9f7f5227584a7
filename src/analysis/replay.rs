//! How much of a trace a trial replays.

use crate::model::seconds;
use crate::results::RunResult;

/// A closed loop sets its own pace, so its share is that of the slowest cell. The warm-up is taken
/// to have gone as fast as the window.
pub(super) fn measure_share(result: &mut RunResult) {
    let workload = &result.workload;
    let is_replayed = |operations| workload.rate().is_none() && operations > 0;
    let trace = result.trace.as_mut();
    let Some(trace) = trace.filter(|trace| is_replayed(trace.operations)) else {
        return;
    };
    let warmup_s = seconds(workload.load.warmup.0);
    let offered = result.cells.iter().filter_map(|cell| {
        cell.mean(|trial| {
            let offered = trial.metrics.counts.outcomes.offered as f64;
            (trial.measured_s > 0.0).then(|| offered * (1.0 + warmup_s / trial.measured_s))
        })
    });
    let fewest = offered.reduce(f64::min);
    trace.replayed_share = fewest.map(|offered| (offered / trace.operations as f64).min(1.0));
}
