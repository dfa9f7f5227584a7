//! One client, and the attempt loop that every strategy goes through.

use std::ops::ControlFlow;
use std::rc::Rc;

use super::backoff::Delays;
use super::context::WorkerContext;
use super::feed::{Feed, Place};
use super::reporter::{Event, Progress, Reporter};
use crate::clock::{Meter, yield_now};
use crate::metrics::OperationStats;
use crate::model::{
    Decision, ErrorReply, Exclusion, Failure, HolderFault, Kind, Nanos, Outcome, Reason, Record,
    Strategy,
};
use crate::workload::{Stream, stream};

pub struct Client<S: Strategy> {
    context: Rc<WorkerContext>,
    strategy: S,
    meter: Rc<Meter>,
    place: Place,
    delays: Delays,
    losses_in_a_row: u64,
    progress: Progress,
    writes: Vec<Record>,
    reporter: Reporter,
    /// Whether the operation counts towards `max_waiters`.
    is_waiting: bool,
    /// The outcome that the operation under way has if the client is cut off now.
    if_cut_off: Option<Outcome>,
}

/// The pause before another attempt.
struct Backoff {
    delay: Nanos,
    /// The operation's outcome if no attempt may follow.
    if_last: Outcome,
}

impl<S: Strategy> Client<S> {
    pub fn new(context: Rc<WorkerContext>, number: u32, strategy: S, meter: Rc<Meter>) -> Self {
        let state = &context.state;
        let jitter = stream(
            state.workload.seed,
            state.trial,
            Stream::Backoff,
            number.into(),
        );
        Self {
            strategy,
            meter,
            place: Place {
                client: number,
                taken: 0,
                began_in_warmup: false,
                is_past_window: false,
                free_since: state.start(),
            },
            delays: Delays::new(&state.retry, jitter),
            losses_in_a_row: 0,
            progress: Progress::default(),
            writes: Vec::new(),
            reporter: Reporter::new(context.clone(), number),
            is_waiting: false,
            if_cut_off: None,
            context,
        }
    }

    pub async fn run(mut self, feed: Rc<Feed>) -> Self {
        while let Some(turn) = feed
            .next(&self.context, &mut self.place, &mut self.progress.operation)
            .await
        {
            if let Some(upcoming) = feed.upcoming() {
                self.context.state.ledger.prefetch(&upcoming);
                self.strategy.prefetch(&upcoming);
            }
            self.progress.stats = OperationStats {
                scheduled: turn.scheduled,
                ..OperationStats::default()
            };
            self.progress.stats.phases.queue = turn.now.saturating_sub(turn.scheduled);
            self.progress.now = turn.now.max(turn.scheduled);
            self.if_cut_off = Some(Outcome::Dropped);
            self.report(Event::Taken);
            let deadline = turn.scheduled + self.context.state.workload.load.deadline.0;
            let outcome = if turn.superseded {
                Outcome::Skipped
            } else if turn.now >= deadline {
                Outcome::TimedOut
            } else {
                self.perform(deadline).await
            };
            self.conclude(outcome);
        }
        self
    }

    #[inline(always)]
    fn report(&mut self, event: Event<'_>) {
        self.reporter.report(event, &mut self.progress);
    }

    /// Makes attempts until one decides the operation, or no more are allowed.
    async fn perform(&mut self, deadline: Nanos) -> Outcome {
        self.meter.deadline.set(deadline);
        if self.progress.operation.before > 0 {
            self.if_cut_off = Some(Outcome::Failed);
            self.rest_until(self.progress.now + self.progress.operation.before)
                .await;
            self.progress.stats.phases.work += self.lap();
            if self.progress.now >= deadline {
                return Outcome::TimedOut;
            }
        }
        if !self.admit() {
            // In a closed loop, a client that never yields would starve the holder.
            yield_now().await;
            self.lap();
            return Outcome::Dropped;
        }
        self.report(Event::Began);
        loop {
            self.progress.stats.attempts += 1;
            self.if_cut_off = Some(Outcome::Failed);
            let result = self.attempt(deadline).await;
            let backoff = match self.after_attempt(result) {
                ControlFlow::Break(outcome) => return outcome,
                ControlFlow::Continue(backoff) => backoff,
            };
            self.set_waiting(true);
            self.rest_until((self.progress.now + backoff.delay).min(deadline))
                .await;
            self.progress.stats.phases.backoff += self.lap();
            let is_needless = self.place.is_past_window && !self.context.state.is_measuring();
            if self.attempts_are_spent() || self.progress.now >= deadline || is_needless {
                return backoff.if_last;
            }
        }
    }

    /// False if too many wait for one of the operation's keys already.
    fn admit(&mut self) -> bool {
        let waiters = self.context.state.waiters.as_ref();
        let Some(waiters) = waiters.filter(|_| !self.progress.operation.is_plain_read) else {
            return true;
        };
        self.is_waiting = waiters.try_join(&self.progress.operation.keys);
        self.is_waiting
    }

    fn set_waiting(&mut self, is_waiting: bool) {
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

    fn attempts_are_spent(&self) -> bool {
        let most = self.context.state.retry.attempts;
        self.progress.operation.kind == Kind::Job
            || most.is_some_and(|most| self.progress.stats.attempts >= most.into())
    }

    /// The operation's outcome, or else the pause before its next attempt.
    fn after_attempt(&mut self, result: Result<Outcome, Failure>) -> ControlFlow<Outcome, Backoff> {
        let state = &self.context.state;
        let losses = std::mem::take(&mut self.losses_in_a_row) + 1;
        let unanswered = |cause: Box<str>| {
            state.first_loss.get_or_init(|| cause.clone());
            Some(ErrorReply {
                message: cause.into(),
                ..ErrorReply::default()
            })
        };
        ControlFlow::Break(match result {
            Ok(outcome) => outcome,
            Err(Failure::Rejected) => Outcome::Rejected,
            Err(Failure::Unclear(reply)) => {
                self.progress.error = Some(*reply);
                Outcome::Unknown
            }
            Err(Failure::TimedOut) => Outcome::TimedOut,
            Err(Failure::Torn) => Outcome::Failed,
            Err(Failure::Unknown(cause)) => {
                self.progress.error = unanswered(cause);
                Outcome::Unknown
            }
            Err(Failure::Fatal(cause)) => {
                state.fatal.get_or_init(|| cause);
                state.stop(self.progress.now);
                Outcome::Failed
            }
            Err(Failure::Lost(cause)) => {
                self.progress.error = unanswered(cause);
                self.progress.stats.retries.connection += 1;
                self.losses_in_a_row = losses;
                return ControlFlow::Continue(Backoff {
                    delay: self.delays.after_losses(losses),
                    if_last: Outcome::Failed,
                });
            }
            Err(failure @ (Failure::Retry(_) | Failure::Resend)) => {
                let reason = if let Failure::Retry(reason) = failure {
                    reason
                } else {
                    Reason::Busy
                };
                self.progress.stats.retries.count(reason);
                if !self.attempts_are_spent() {
                    let delay = self.delays.after(self.progress.stats.attempts);
                    return ControlFlow::Continue(Backoff {
                        delay,
                        if_last: Outcome::TimedOut,
                    });
                }
                if self.progress.operation.kind == Kind::Job {
                    Outcome::Skipped
                } else {
                    Outcome::GaveUp
                }
            }
        })
    }

    async fn attempt(&mut self, deadline: Nanos) -> Result<Outcome, Failure> {
        self.progress.records.clear();
        let entered = self
            .strategy
            .enter(
                &self.progress.operation,
                deadline,
                &mut self.progress.records,
            )
            .await;
        self.progress.stats.phases.acquire += self.lap();
        let result = match entered {
            Ok(()) if self.progress.operation.already_ran(&self.progress.records) => {
                Ok(Outcome::Skipped)
            }
            Ok(()) => match self.hold().await {
                Some(result) => result,
                None => return Ok(Outcome::Failed),
            },
            Err(failure) => Err(failure),
        };
        self.report(Event::LetGo);
        let left = self.strategy.leave().await;
        self.progress.stats.phases.release += self.lap();
        self.progress.stats.leases.expired += u64::from(left.lease_expired);
        self.progress.stats.leases.not_owned += u64::from(left.not_owner);
        result
    }

    /// Runs the attempt from its read to just before the release; none if the holder crashed.
    async fn hold(&mut self) -> Option<Result<Outcome, Failure>> {
        let exclusion = if self.progress.operation.is_plain_read {
            Exclusion::Never
        } else {
            self.strategy.exclusion()
        };
        self.report(Event::Entered { exclusion });
        // Where nothing is held, an operation competes for its keys until it ends.
        self.set_waiting(exclusion == Exclusion::Never);
        if self.strategy.is_service() {
            self.progress.operation.work = 0;
            self.progress.operation.fault = None;
        }
        let fault = self.progress.operation.fault.take();
        self.progress.stats.struck |= fault.is_some();
        if fault == Some(HolderFault::Disconnect) {
            self.strategy.disconnect();
        }
        match self.progress.operation.work {
            0 => yield_now().await,
            work => {
                let work = self.context.clock.sleep_until(self.progress.now + work);
                self.strategy.hold(async { _ = work.await }).await;
            }
        }
        if let Some(HolderFault::PauseBeforeCommit(length)) = fault {
            self.stall(length).await;
        }
        self.progress.stats.phases.work += self.lap();

        let granted = self
            .progress
            .operation
            .apply(&self.progress.records, &mut self.writes);
        if let Some(HolderFault::Crash { silent }) = fault {
            self.crash(granted, silent).await;
            return None;
        }
        let result = match self.progress.operation.kind {
            Kind::Read => Ok(Outcome::Committed),
            _ if !granted => Ok(Outcome::Rejected),
            _ => self.commit().await,
        };
        if let Some(HolderFault::PauseBeforeRelease(length)) = fault {
            self.stall(length).await;
        }
        Some(result)
    }

    async fn stall(&mut self, length: Nanos) {
        let pause = self.context.clock.sleep(length);
        self.strategy.stall(async { _ = pause.await }).await;
    }

    async fn commit(&mut self) -> Result<Outcome, Failure> {
        if self.strategy.exclusion() == Exclusion::UntilCommit {
            self.report(Event::LetGo);
        }
        let sent_at = self.progress.now;
        self.report(Event::Writing);
        self.if_cut_off = Some(Outcome::Unknown);
        let result = self
            .strategy
            .commit(&self.progress.operation, &self.writes)
            .await;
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

    async fn crash(&mut self, granted: bool, silent: bool) {
        self.report(Event::LetGo);
        self.report(Event::Crashing);
        let operation = &self.progress.operation;
        let writes = if granted && operation.kind != Kind::Read {
            &self.writes[..]
        } else {
            &[]
        };
        self.if_cut_off = Some(Outcome::Unknown);
        let partial_write = self.strategy.abandon(operation, writes, silent).await;
        self.report(Event::Crashed(partial_write));
        self.progress.stats.phases.commit += self.lap();
    }

    async fn rest_until(&self, until: Nanos) {
        if until > self.progress.now {
            self.context.clock.sleep_until(until).await;
        }
        // A delay may be over before it is slept, and a retry that never yields starves the holder.
        yield_now().await;
    }

    /// Reads the clock, and returns the time since it last did.
    fn lap(&mut self) -> Nanos {
        let now = self.context.clock.now().max(self.progress.now);
        now - std::mem::replace(&mut self.progress.now, now)
    }

    fn conclude(&mut self, outcome: Outcome) {
        self.set_waiting(false);
        let stats = &mut self.progress.stats;
        stats.ended = self.progress.now;
        stats.round_trips = self.meter.round_trips.take();
        stats.connection_wait = self.meter.connection_wait.take();
        self.report(Event::Ended(outcome));
        self.place.free_since = self.progress.now;
        self.if_cut_off = None;
    }
}

impl<S: Strategy> Drop for Client<S> {
    fn drop(&mut self) {
        let Some(outcome) = self.if_cut_off else {
            return;
        };
        // An operation that a stop cuts off has not failed, and only its write can matter.
        if self.context.state.is_stopped()
            && !matches!(outcome, Outcome::Unknown | Outcome::Committed)
        {
            return;
        }
        if outcome == Outcome::Unknown {
            self.report(Event::CutOffInWrite);
        }
        self.lap();
        self.report(Event::LetGo);
        self.conclude(outcome);
    }
}
