//! The one trait through which the engine drives what is under test, and the means by which that
//! tells what happened.
#![expect(
    async_fn_in_trait,
    reason = "a client never leaves its thread, so no future needs Send"
)]

use std::rc::Rc;

use super::backoff::Delays;
use super::context::WorkerContext;
use super::reporter::{Event, Progress, Reporter};
use crate::audit::RuleLedger;
use crate::clock::{Clock, yield_now};
use crate::model::{
    Decision, Exclusion, Failure, HolderFault, Kind, Nanos, Operation, Outcome, PartialWrite,
    Reason, ReleaseOutcome,
};
use crate::workload::{Changes, Stream, stream};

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
    pub(super) delays: Delays,
    pub deadline: Nanos,
    pub(super) progress: Progress,
    /// Whether the operation counts towards `max_waiters`.
    is_waiting: bool,
    /// The outcome that the operation has if the client is cut off now.
    pub(super) if_cut_off: Option<Outcome>,
    /// A script's writes in this attempt: the place of each among them all, and the rows it matched.
    pub writes: Vec<(usize, u64)>,
}

impl Attempt {
    pub(super) fn new(context: Rc<WorkerContext>, client: u32) -> Self {
        let state = &context.state;
        let jitter = stream(
            state.workload.seed,
            state.trial,
            Stream::Backoff,
            client.into(),
        );
        Self {
            delays: Delays::new(&state.retry, jitter),
            reporter: Reporter::new(context.clone(), client),
            context,
            deadline: 0,
            progress: Progress::default(),
            is_waiting: false,
            if_cut_off: None,
            writes: Vec::new(),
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

    /// The latest clock reading.
    pub fn now(&self) -> Nanos {
        self.progress.now
    }

    pub fn trial(&self) -> u32 {
        self.context.state.trial
    }

    /// Ends a statement that writes, in an operation that goes on.
    pub fn wrote_part(&mut self) {
        self.progress.stats.phases.commit += self.lap();
    }

    /// Says what the operation adds to the checks' totals, where its draws alone do not.
    pub fn adds(&mut self, changes: Changes) {
        self.progress.changes = Some(changes);
    }

    /// Counts its `writes` as those of a committed operation.
    pub fn record_writes(&self) {
        self.context.recorder.borrow_mut().writes[self.operation().class].record(&self.writes);
    }

    /// Names the locks that it holds, where those are not its keys.
    pub fn holds(&mut self, names: &[u64]) {
        names.clone_into(&mut self.progress.lock_names);
    }

    pub fn rules(&self) -> std::sync::MutexGuard<'_, RuleLedger> {
        self.context.state.ledger.rules()
    }

    /// The client is about to die as it holds its keys.
    pub fn crashing(&mut self) {
        self.let_go();
        self.report(Event::Crashing);
        self.if_cut_off = Some(Outcome::Unknown);
    }

    pub fn crashed(&mut self, written: PartialWrite) {
        self.report(Event::Crashed(written));
        self.wrote_part();
    }

    /// Backs off like a retry, for a subject that must go on from where it is. An error is the
    /// outcome of an operation that may not try again.
    pub async fn back_off(&mut self, reason: Reason) -> Result<(), Outcome> {
        self.progress.stats.retries.count(reason);
        if self.attempts_are_spent() {
            return Err(Outcome::GaveUp);
        }
        let delay = self.delays.after(self.progress.stats.attempts);
        if !self.pause(delay).await {
            return Err(Outcome::TimedOut);
        }
        self.progress.stats.attempts += 1;
        Ok(())
    }

    /// The pause between two attempts; false if the deadline came first.
    pub(super) async fn pause(&mut self, delay: Nanos) -> bool {
        self.rest_until((self.progress.now + delay).min(self.deadline))
            .await;
        self.progress.stats.phases.backoff += self.lap();
        self.progress.now < self.deadline
    }

    pub(super) fn attempts_are_spent(&self) -> bool {
        let most = self.context.state.retry.attempts;
        self.progress.operation.kind == Kind::Job
            || most.is_some_and(|most| self.progress.stats.attempts >= most.into())
    }

    pub(super) async fn rest_until(&self, until: Nanos) {
        if until > self.progress.now {
            self.context.clock.sleep_until(until).await;
        }
        // A delay may be over before it is slept, and a retry that never yields starves the holder.
        yield_now().await;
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
