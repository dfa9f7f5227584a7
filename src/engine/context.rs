//! What the clients of one worker thread share.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::stage::Stage;
use super::vitals::Vitals;
use crate::clock::Clock;
use crate::metrics::{Recorder, Trip};
use crate::model::{Nanos, Operation, Outcome};

pub struct WorkerContext {
    pub stage: Arc<Stage>,
    pub clock: Clock,
    pub recorder: RefCell<Recorder>,
    /// The operations that have begun and not ended.
    pub under_way: Cell<u32>,
    /// The counts since they were last added to the trial's.
    pub vitals: RefCell<Vitals>,
}

impl WorkerContext {
    pub fn new(stage: Arc<Stage>, clock: Clock) -> Self {
        let recorder = RefCell::new(Recorder::new(&stage.workload));
        Self { stage, clock, recorder, under_way: Cell::new(0), vitals: RefCell::default() }
    }

    /// Sleeps until something is due and records how late that was noticed; none if it is due
    /// after the window.
    pub async fn await_due(&self, due: Nanos) -> Option<Nanos> {
        if due >= self.stage.window().end {
            return None;
        }
        let overdue = self.clock.now() >= due && self.stage.workload.load.rate.is_none();
        let now = self.clock.sleep_until(due).await;
        let window = self.stage.window();
        // A client that was still busy at its tick says nothing about the generator's punctuality.
        if window.contains(due) && !overdue {
            self.recorder.borrow_mut().record_lag(now - due);
        }
        (due < window.end).then_some(now)
    }

    pub fn record(&self, operation: &Operation, outcome: Outcome, trip: &Trip) {
        self.recorder.borrow_mut().record(self.stage.window(), operation, outcome, trip);
        let limit = self.stage.workload.stop.and_then(|stop| stop.p99);
        *self.vitals.borrow_mut() += Vitals {
            ended: 1,
            committed: (outcome == Outcome::Committed).into(),
            unsuccessful: (!outcome.is_success()).into(),
            slow: limit.is_some_and(|limit| trip.ended - trip.scheduled > limit.0).into(),
        };
    }
}
