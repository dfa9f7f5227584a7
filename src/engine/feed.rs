//! Where a worker's clients get their operations: a closed loop, an open loop, or a job's ticks.

use std::cell::{Cell, Ref, RefCell};
use std::iter::{Peekable, Skip, StepBy};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::Semaphore;

use super::context::WorkerContext;
use super::{Partition, TrialState};
use crate::clock::yield_now;
use crate::model::{Nanos, Operation};
use crate::workload::{Arrivals, Drawer};

type Schedule = Peekable<StepBy<Skip<Arrivals>>>;

/// A pacer that has fallen behind lets the clients run after this many arrivals.
const ARRIVALS_PER_TURN: usize = 256;

pub struct Feed {
    drawer: Drawer,
    pace: Pace,
    /// The operations that belong to the window, counted apart from their outcomes. So one that
    /// never gets an outcome shows as a gap.
    handed_out: Cell<u64>,
}

enum Pace {
    Closed {
        /// The next operation, drawn one turn early so that its data can be prefetched.
        next: RefCell<Operation>,
        step: u64,
        think: Nanos,
    },
    /// The queue is the stretch of the schedule between the pacer and `waiting`. It takes no
    /// memory, so overload never drops an arrival.
    Open {
        waiting: RefCell<Schedule>,
        arrived: Semaphore,
        /// The arrivals that the pacer has not counted yet.
        coming: RefCell<Schedule>,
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
    pub began_in_warmup: bool,
    /// Whether its operations now only keep the load on, and are not measured.
    pub is_past_window: bool,
}

pub struct Turn {
    pub scheduled: Nanos,
    pub now: Nanos,
    /// A job's next tick is due already.
    pub superseded: bool,
}

impl Feed {
    pub fn new(state: &TrialState, part: Partition) -> Self {
        let workload = &state.workload;
        let drawer = Drawer::new(workload, state.trial, state.order);
        let pace = match (workload.job_period(), Arrivals::new(workload, state.trial)) {
            (Some(every), _) => Pace::Ticks { every: every.0 },
            (None, Some(all)) => {
                let mine = all
                    .skip(part.index as usize)
                    .step_by(part.of as usize)
                    .peekable();
                Pace::Open {
                    coming: RefCell::new(mine.clone()),
                    waiting: RefCell::new(mine),
                    arrived: Semaphore::new(0),
                }
            }
            (None, None) => {
                let mut first = Operation::default();
                drawer.draw(part.index.into(), &mut first);
                Pace::Closed {
                    next: RefCell::new(first),
                    step: part.of.into(),
                    think: workload.load.think.unwrap_or_default().0,
                }
            }
        };
        Self {
            drawer,
            pace,
            handed_out: Cell::new(0),
        }
    }

    /// Announces an open loop's arrivals as they fall due, whatever the clients are doing.
    pub async fn pace(self: Rc<Self>, context: Rc<WorkerContext>, clients: usize) {
        let Pace::Open { arrived, .. } = &self.pace else {
            return;
        };
        for count in 0.. {
            let Some(due) = self.count_arrival(&context.state) else {
                break;
            };
            if context.await_due(due).await.is_none() {
                break;
            }
            arrived.add_permits(1);
            context.record_arrival();
            if count % ARRIVALS_PER_TURN == 0 {
                yield_now().await;
            }
        }
        // Each client needs one more turn, to find that nothing is left.
        arrived.add_permits(clients);
    }

    /// Counts an open loop's next arrival, and returns when it is due; none after the window.
    fn count_arrival(&self, state: &TrialState) -> Option<Nanos> {
        let Pace::Open { coming, .. } = &self.pace else {
            return None;
        };
        let window = state.window();
        let due = state.start()
            + coming
                .borrow_mut()
                .next_if(|arrival| state.start() + arrival.at < window.end)?
                .at;
        self.count_if(due >= window.start);
        Some(due)
    }

    fn count_if(&self, belongs_to_window: bool) {
        self.handed_out
            .update(|count| count + u64::from(belongs_to_window));
    }

    /// How many operations the window was offered, once a trial has run its whole length.
    pub fn offered(&self, state: &TrialState) -> u64 {
        while self.count_arrival(state).is_some() {}
        self.handed_out.get()
    }

    /// Waits for the client's next operation and draws it; none once the window has closed.
    pub async fn next(
        &self,
        context: &WorkerContext,
        place: &mut Place,
        operation: &mut Operation,
    ) -> Option<Turn> {
        let state = &context.state;
        place.taken += 1;
        match &self.pace {
            Pace::Closed { next, step, think } => {
                // An operation of the warm-up belongs to the window only if it lasts through all of
                // it.
                if std::mem::take(&mut place.began_in_warmup)
                    && place.free_since < state.window().end
                {
                    self.handed_out.update(|count| count - 1);
                }
                let scheduled = place.free_since
                    + if place.taken == 1 {
                        self.stagger(state, place, *think)
                    } else {
                        *think
                    };
                let is_measured = scheduled < state.window().end;
                let now = match *think {
                    _ if !is_measured => Self::keep_load_on(context, place, scheduled).await?,
                    0 => scheduled,
                    _ => context.await_due(scheduled).await?,
                };
                place.began_in_warmup = scheduled < state.window().start;
                self.count_if(is_measured);
                let next = &mut *next.borrow_mut();
                std::mem::swap(operation, next);
                self.drawer.draw(operation.number + step, next);
                Some(Turn {
                    scheduled,
                    now,
                    superseded: false,
                })
            }
            Pace::Open { arrived, .. } => {
                arrived.acquire().await.ok()?.forget();
                let scheduled = self.take_queued(state, operation)?;
                Some(Turn {
                    scheduled,
                    now: context.clock.now(),
                    superseded: false,
                })
            }
            Pace::Ticks { every } => {
                let tick = place.taken - 1;
                let scheduled = state.start() + tick * every;
                let now = context.await_due(scheduled).await?;
                self.count_if(scheduled >= state.window().start);
                let number =
                    tick * u64::from(state.workload.load.clients) + u64::from(place.client);
                self.drawer.draw(number, operation);
                operation.items[0].amount = place.taken as i64;
                Some(Turn {
                    scheduled,
                    now,
                    superseded: now >= scheduled + every,
                })
            }
        }
    }

    /// After the window a closed loop goes on until its measured operations have ended, or the last
    /// of them would meet no competition. Returns the time once `due` has come; none to stop.
    async fn keep_load_on(context: &WorkerContext, place: &mut Place, due: Nanos) -> Option<Nanos> {
        let state = &context.state;
        if !std::mem::replace(&mut place.is_past_window, true) {
            state.measuring_clients.fetch_sub(1, Relaxed);
        }
        let last_deadline = state.window().end + state.workload.load.deadline.0;
        let is_needed = || state.keeps_load_on && state.is_measuring() && due < last_deadline;
        let now = if is_needed() {
            context.clock.sleep_until(due).await
        } else {
            due
        };
        is_needed().then_some(now)
    }

    /// The operation that some client takes next, if that is known already.
    pub fn upcoming(&self) -> Option<Ref<'_, Operation>> {
        match &self.pace {
            Pace::Closed { next, .. } => Some(next.borrow()),
            _ => None,
        }
    }

    /// Spreads the first operations over one think time, or the clients would march in step.
    fn stagger(&self, state: &TrialState, place: &Place, think: Nanos) -> Nanos {
        think / u64::from(state.workload.load.clients) * u64::from(place.client)
    }

    /// Draws an open loop's oldest arrival that no client has taken, and returns its time.
    pub fn take_queued(&self, state: &TrialState, operation: &mut Operation) -> Option<Nanos> {
        let Pace::Open { waiting, .. } = &self.pace else {
            return None;
        };
        let arrival = waiting
            .borrow_mut()
            .next_if(|arrival| state.start() + arrival.at < state.window().end)?;
        self.drawer
            .draw_from(arrival.origin, arrival.number, operation);
        Some(state.start() + arrival.at)
    }
}
