//! One thread's share of a trial.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use tokio::task::{JoinSet, spawn_local};

use super::client::Client;
use super::feed::Feed;
use super::{Part, Stage, Vitals};
use crate::clock::{Clock, IO_GRACE, Meter};
use crate::metrics::{Recorder, Tally, Trip};
use crate::model::{MILLISECOND, Nanos, Operation, Outcome, SECOND, Strategy, seconds};
use crate::platform::thread_cpu;

const WATCH_PERIOD: Nanos = 50 * MILLISECOND;
/// How long operations under way may take to finish, once a trial is stopped.
const STOP_GRACE: Nanos = 2 * SECOND;

pub struct Worker {
    pub stage: Arc<Stage>,
    pub clock: Clock,
    pub feed: Feed,
    pub recorder: RefCell<Recorder>,
    pub under_way: Cell<u32>,
    /// Since they were last added to the stage's.
    vitals: RefCell<Vitals>,
}

/// What one worker did.
pub struct Shift {
    pub tally: Tally,
    /// The share of a core that its thread used during the window.
    pub cpu: f64,
}

/// Runs `clients`, which are `part` of the workload's, until the stage's window has closed and
/// every operation has its outcome.
pub async fn work<S: Strategy + 'static>(
    stage: Arc<Stage>,
    clock: Clock,
    part: Part,
    clients: Vec<(S, Rc<Meter>)>,
) -> Shift {
    let (feed, recorder) = (Feed::new(&stage, part), RefCell::new(Recorder::new(&stage.workload)));
    let worker = Rc::new(Worker { stage, clock, feed, recorder, under_way: Cell::new(0), vitals: RefCell::default() });
    let (stage, count) = (&worker.stage, clients.len());
    let numbered = part.among(stage.workload.load.clients).zip(clients);
    let clients: Vec<_> =
        numbered.map(|(number, (strategy, meter))| Client::new(worker.clone(), number, strategy, meter)).collect();

    worker.clock.sleep_until(stage.start()).await;
    let pacer = worker.clone();
    let pacer = spawn_local(async move { pacer.feed.pace(&pacer, count).await });
    let mut running = JoinSet::new();
    for client in clients {
        running.spawn_local(client.run());
    }
    let cpu = worker.watch(&mut running).await;
    pacer.abort();
    // A client that is cut off gives its operation an outcome as it is dropped.
    running.shutdown().await;

    let mut operation = Operation::default();
    // What a stop leaves queued says nothing about the strategy.
    while !stage.is_stopped()
        && let Some(scheduled) = worker.feed.take_queued(stage, &mut operation)
    {
        worker.record(&operation, Outcome::Dropped, &Trip { scheduled, ended: scheduled, ..Trip::default() });
    }
    let mut tally = worker.recorder.borrow().tally(stage.window());
    // What a stop cuts off has no outcome, and so does not count as offered.
    let outcomes = &mut tally.course.counts.outcomes;
    outcomes.offered = if stage.is_stopped() { outcomes.ended() } else { worker.feed.offered(stage) };
    Shift { tally, cpu }
}

impl Worker {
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

    /// Returns when the clients are done or out of time, with the thread's use of a core.
    async fn watch(&self, running: &mut JoinSet<()>) -> f64 {
        let workload = &self.stage.workload;
        let overtime = workload.load.deadline.0 + workload.longest_hold() + 2 * IO_GRACE;
        let (mut first, mut last) = (None, None);
        loop {
            let (now, window) = (self.clock.now(), self.stage.window());
            *self.stage.vitals.lock().expect("no holder panics") += self.vitals.take();
            if now >= window.start {
                first.get_or_insert_with(|| (now, thread_cpu()));
            }
            if now >= window.end {
                last.get_or_insert_with(|| (now, thread_cpu()));
                let stopped = self.stage.is_stopped() && (self.under_way.get() == 0 || now >= window.end + STOP_GRACE);
                if running.is_empty() || stopped || now >= window.end + overtime {
                    break;
                }
            }
            let wake =
                [window.start, window.end].into_iter().filter(|edge| *edge > now).fold(now + WATCH_PERIOD, Nanos::min);
            if running.is_empty() {
                self.clock.sleep_until(wake).await;
            } else if let Some(Some(Err(failure))) = self.clock.before(wake, running.join_next()).await {
                std::panic::resume_unwind(failure.into_panic());
            }
        }
        match first.zip(last) {
            Some(((from, used_before), (to, used))) if to > from => {
                (used - used_before).as_secs_f64() / seconds(to - from)
            }
            _ => 0.0,
        }
    }
}
