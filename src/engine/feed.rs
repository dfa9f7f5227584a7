//! Where a worker's clients get their operations: a closed loop, an open loop, or a job's ticks.

use std::cell::{Cell, RefCell};
use std::iter::{Peekable, Skip, StepBy};

use tokio::sync::Semaphore;

use super::worker::Worker;
use super::{Part, Stage};
use crate::clock::yield_now;
use crate::model::{Nanos, Operation};
use crate::workload::{Arrivals, Drawer};

type Schedule = Peekable<StepBy<Skip<Arrivals>>>;

/// A pacer that has fallen behind lets the clients run after this many arrivals.
const ARRIVALS_PER_TURN: usize = 256;

pub struct Feed {
    drawer: RefCell<Drawer>,
    pace: Pace,
}

enum Pace {
    Closed {
        next: Cell<u64>,
        step: u64,
        think: Nanos,
    },
    /// The queue is the stretch of the schedule between the pacer and `waiting`. It takes no
    /// memory, so overload never drops an arrival.
    Open {
        waiting: RefCell<Schedule>,
        arrived: Semaphore,
    },
    Ticks {
        every: Nanos,
    },
}

/// One client's place in the feed.
pub struct Place {
    pub client: u32,
    pub taken: u64,
    pub free_since: Nanos,
}

pub struct Turn {
    pub scheduled: Nanos,
    pub now: Nanos,
    /// A job's next tick is due already.
    pub superseded: bool,
}

impl Feed {
    pub fn new(stage: &Stage, part: Part) -> Self {
        let workload = &stage.workload;
        let pace = match (workload.job_period(), Arrivals::new(workload, stage.trial)) {
            (Some(every), _) => Pace::Ticks { every: every.0 },
            (None, Some(all)) => {
                let mine = all.skip(part.index as usize).step_by(part.of as usize).peekable();
                Pace::Open { waiting: RefCell::new(mine), arrived: Semaphore::new(0) }
            }
            (None, None) => Pace::Closed {
                next: Cell::new(part.index.into()),
                step: part.of.into(),
                think: workload.load.think.unwrap_or_default().0,
            },
        };
        Self { drawer: RefCell::new(Drawer::new(workload, stage.trial, stage.order)), pace }
    }

    /// Announces an open loop's arrivals as they fall due, whatever the clients are doing.
    pub async fn pace(&self, worker: &Worker, clients: usize) {
        let Pace::Open { waiting, arrived } = &self.pace else { return };
        let schedule = waiting.borrow().clone();
        for (count, arrival) in schedule.enumerate() {
            if worker.await_due(worker.stage.start() + arrival.at).await.is_none() {
                break;
            }
            arrived.add_permits(1);
            if count % ARRIVALS_PER_TURN == 0 {
                yield_now().await;
            }
        }
        // Each client needs one more turn, to find that nothing is left.
        arrived.add_permits(clients);
    }

    /// Waits for the client's next operation and draws it; none once the window has closed.
    pub async fn next(&self, worker: &Worker, place: &mut Place, operation: &mut Operation) -> Option<Turn> {
        let stage = &worker.stage;
        place.taken += 1;
        match &self.pace {
            Pace::Closed { next, step, think } => {
                let scheduled =
                    place.free_since + if place.taken == 1 { self.stagger(stage, place, *think) } else { *think };
                let now = if *think == 0 {
                    (scheduled < stage.window().end).then_some(scheduled)?
                } else {
                    worker.await_due(scheduled).await?
                };
                self.drawer.borrow_mut().draw(next.replace(next.get() + step), operation);
                Some(Turn { scheduled, now, superseded: false })
            }
            Pace::Open { arrived, .. } => {
                arrived.acquire().await.ok()?.forget();
                let scheduled = self.take_queued(stage, operation)?;
                Some(Turn { scheduled, now: worker.clock.now(), superseded: false })
            }
            Pace::Ticks { every } => {
                let tick = place.taken - 1;
                let scheduled = stage.start() + tick * every;
                let now = worker.await_due(scheduled).await?;
                let number = tick * u64::from(stage.workload.load.clients) + u64::from(place.client);
                self.drawer.borrow_mut().draw(number, operation);
                operation.amount = place.taken as i64;
                Some(Turn { scheduled, now, superseded: now >= scheduled + every })
            }
        }
    }

    /// Spreads the first operations over one think time, or the clients would march in step.
    fn stagger(&self, stage: &Stage, place: &Place, think: Nanos) -> Nanos {
        think / u64::from(stage.workload.load.clients) * u64::from(place.client)
    }

    /// Draws an open loop's oldest arrival that no client has taken, and returns its time.
    pub fn take_queued(&self, stage: &Stage, operation: &mut Operation) -> Option<Nanos> {
        let Pace::Open { waiting, .. } = &self.pace else { return None };
        let arrival = waiting.borrow_mut().next_if(|arrival| stage.start() + arrival.at < stage.window().end)?;
        self.drawer.borrow_mut().draw(arrival.number, operation);
        Some(stage.start() + arrival.at)
    }
}
