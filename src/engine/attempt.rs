//! The one trait through which the engine drives what is under test, and the means by which that
//! tells what happened.
#![expect(
    async_fn_in_trait,
    reason = "a client never leaves its thread, so no future needs Send"
)]

use std::rc::Rc;

use super::context::WorkerContext;
use super::reporter::{Event, Progress, Reporter};
use crate::clock::Clock;
use crate::model::{
    Decision, Exclusion, Failure, HolderFault, Nanos, Operation, Outcome, ReleaseOutcome,
};

/// One client's end of a subject. It never retries, and holds nothing between attempts.
pub trait SubjectClient {
    /// Tells it of an operation that is soon to come, so that its data may be in the cache by then.
    fn prefetch(&self, _operation: &Operation) {}

    async fn attempt(&mut self, attempt: &mut Attempt) -> Result<Outcome, Failure>;
}

/// The attempt under way. Each method that ends a phase adds the time since the last one to it.
pub struct Attempt {
    context: Rc<WorkerContext>,
    reporter: Reporter,
    pub deadline: Nanos,
    pub(super) progress: Progress,
    /// Whether the operation counts towards `max_waiters`.
    is_waiting: bool,
    /// The outcome that the operation has if the client is cut off now.
    pub(super) if_cut_off: Option<Outcome>,
}

impl Attempt {
    pub(super) fn new(context: Rc<WorkerContext>, client: u32) -> Self {
        Self {
            reporter: Reporter::new(context.clone(), client),
            context,
            deadline: 0,
            progress: Progress::default(),
            is_waiting: false,
            if_cut_off: None,
        }
    }

    pub fn operation(&self) -> &Operation {
        &self.progress.operation
    }

    pub fn clock(&self) -> &Clock {
        &self.context.clock
    }

    /// The fault that is to strike the operation. It strikes only once.
    pub fn take_fault(&mut self) -> Option<HolderFault> {
        let fault = self.progress.operation.fault.take();
        self.progress.stats.struck |= fault.is_some();
        fault
    }

    /// Ends a wait for locks, or a read.
    pub fn acquired(&mut self) {
        self.progress.stats.phases.acquire += self.lap();
    }

    /// The operation has its keys, and keeps others out of them in that way.
    pub fn entered(&mut self, exclusion: Exclusion) {
        self.report(Event::Entered { exclusion });
        // Where nothing is held, an operation competes for its keys until it ends.
        self.set_waiting(exclusion == Exclusion::Never);
    }

    pub fn worked(&mut self) {
        self.progress.stats.phases.work += self.lap();
    }

    /// A write is about to be sent.
    pub fn writing(&mut self) {
        self.report(Event::Writing);
        self.if_cut_off = Some(Outcome::Unknown);
    }

    /// Ends the write, and returns the outcome that it gives the attempt.
    pub fn wrote(&mut self, result: Result<Decision, Failure>) -> Result<Outcome, Failure> {
        let sent_at = self.progress.now;
        self.progress.stats.phases.commit += self.lap();
        self.report(Event::Wrote {
            result: &result,
            sent_at,
        });
        let is_committed = result == Ok(Decision::Committed);
        self.if_cut_off = Some(if is_committed {
            Outcome::Committed
        } else {
            Outcome::Failed
        });
        result.map(|_| {
            if is_committed {
                Outcome::Committed
            } else {
                Outcome::Rejected
            }
        })
    }

    /// The operation no longer claims its keys.
    pub fn let_go(&mut self) {
        self.report(Event::LetGo);
    }

    pub fn released(&mut self, left: ReleaseOutcome) {
        self.progress.stats.phases.release += self.lap();
        self.progress.stats.leases.expired += u64::from(left.lease_expired);
        self.progress.stats.leases.not_owned += u64::from(left.not_owner);
    }

    #[inline(always)]
    pub(super) fn report(&mut self, event: Event<'_>) {
        self.reporter.report(event, &mut self.progress);
    }

    /// Reads the clock, and returns the time since it last did.
    pub(super) fn lap(&mut self) -> Nanos {
        let now = self.context.clock.now().max(self.progress.now);
        now - std::mem::replace(&mut self.progress.now, now)
    }

    /// False if too many wait for one of the operation's keys already.
    pub(super) fn admit(&mut self) -> bool {
        let waiters = self.context.state.waiters.as_ref();
        let Some(waiters) = waiters.filter(|_| !self.progress.operation.is_plain_read) else {
            return true;
        };
        self.is_waiting = waiters.try_join(&self.progress.operation.keys);
        self.is_waiting
    }

    pub(super) fn set_waiting(&mut self, is_waiting: bool) {
        if let Some(waiters) = &self.context.state.waiters
            && self.is_waiting != is_waiting
            && !self.progress.operation.is_plain_read
        {
            self.is_waiting = is_waiting;
            if is_waiting {
                waiters.rejoin(&self.progress.operation.keys);
            } else {
                waiters.leave(&self.progress.operation.keys);
            }
        }
    }
}
