//! What the clients of one worker thread share.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::live_counts::LiveCounts;
use super::state::TrialState;
use crate::clock::Clock;
use crate::metrics::{ErrorCount, LiveRecorder, OperationStats, Recorder};
use crate::model::{ErrorReply, Locked, Nanos, Operation, Outcome, redact};

pub struct WorkerContext {
    pub state: Arc<TrialState>,
    pub clock: Clock,
    is_open_loop: bool,
    pub recorder: RefCell<Recorder>,
    /// The operations that have begun and not ended.
    pub under_way: Cell<u32>,
    /// The counts since they were last added to the trial's.
    live_counts: RefCell<LiveCounts>,
    live: RefCell<LiveRecorder>,
}

impl WorkerContext {
    pub fn new(state: Arc<TrialState>, clock: Clock) -> Self {
        let recorder = RefCell::new(Recorder::new(&state.workload));
        Self {
            is_open_loop: state.workload.rate().is_some(),
            live: RefCell::new(LiveRecorder::new(&state.workload)),
            state,
            clock,
            recorder,
            under_way: Cell::new(0),
            live_counts: RefCell::default(),
        }
    }

    /// Sleeps until something is due and records how late that was noticed; none if it is due
    /// after the window.
    pub async fn await_due(&self, due: Nanos) -> Option<Nanos> {
        if due >= self.state.window().end {
            return None;
        }
        let overdue = !self.is_open_loop && self.clock.now() >= due;
        let now = self.clock.sleep_until(due).await;
        let window = self.state.window();
        // A client that was still busy at its tick says nothing about the generator's punctuality.
        if window.contains(due) && !overdue {
            self.recorder.borrow_mut().record_lag(now - due);
        }
        (due < window.end).then_some(now)
    }

    /// An open loop's arrival is due.
    pub fn record_arrival(&self) {
        self.live.borrow_mut().offered += 1;
    }

    /// Hands in what has happened since the last time. Another thread does the adding up.
    pub fn publish(&self) {
        let state = &self.state;
        *state.live_counts.locked() += self.live_counts.take();
        let recent = self.live.replace(LiveRecorder::new(&state.workload));
        state.live_recorders.locked().push(recent);
    }

    pub fn record_error(&self, operation: &Operation, scheduled: Nanos, reply: ErrorReply) {
        let name = self.state.workload.operation.get_index(operation.class);
        if let Some((name, _)) = name.filter(|_| self.state.window().contains(scheduled)) {
            self.recorder.borrow_mut().errors.add(&ErrorCount {
                operation: name.clone(),
                line: reply.line,
                code: reply.code,
                message: redact(&reply.message),
                count: 1,
            });
        }
    }

    pub fn record(&self, operation: &Operation, outcome: Outcome, stats: &OperationStats) {
        self.recorder
            .borrow_mut()
            .record(self.state.window(), operation, outcome, stats);
        let live = &mut *self.live.borrow_mut();
        live.offered += u64::from(!self.is_open_loop);
        live.record(
            operation.class,
            outcome,
            stats.latency(outcome, self.state.workload.load.deadline.0),
            stats.retries,
        );
        let limit = self.state.workload.stop.and_then(|stop| stop.p99);
        *self.live_counts.borrow_mut() += LiveCounts {
            ended: 1,

            unsuccessful: (!outcome.is_success()).into(),
            slow: limit
                .is_some_and(|limit| stats.ended - stats.scheduled > limit.0)
                .into(),
        };
    }
}
