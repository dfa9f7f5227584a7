//! One client, and the attempt loop that every subject goes through.

use std::ops::ControlFlow;
use std::rc::Rc;

use super::attempt::{Attempt, SubjectClient};
use super::context::WorkerContext;
use super::feed::{Feed, Place};
use super::reporter::Event;
use crate::clock::{Meter, yield_now};
use crate::metrics::OperationStats;
use crate::model::{ErrorReply, Failure, Kind, Nanos, Outcome, Reason};

pub struct LoadClient<S: SubjectClient> {
    context: Rc<WorkerContext>,
    subject: S,
    meter: Rc<Meter>,
    place: Place,
    losses_in_a_row: u64,
    attempt: Attempt,
}

/// The pause before another attempt.
struct Backoff {
    delay: Nanos,
    /// The operation's outcome if no attempt may follow.
    if_last: Outcome,
}

impl<S: SubjectClient> LoadClient<S> {
    pub fn new(context: Rc<WorkerContext>, number: u32, subject: S, meter: Rc<Meter>) -> Self {
        let state = &context.state;
        Self {
            subject,
            meter,
            place: Place {
                client: number,
                taken: 0,
                began_in_warmup: false,
                is_past_window: false,
                free_since: state.start(),
            },
            losses_in_a_row: 0,
            attempt: Attempt::new(context.clone(), number),
            context,
        }
    }

    pub async fn run(mut self, feed: Rc<Feed>) -> Self {
        while let Some(turn) = feed
            .next(
                &self.context,
                &mut self.place,
                &mut self.attempt.progress.operation,
            )
            .await
        {
            if let Some(upcoming) = feed.upcoming() {
                self.context.state.ledger.prefetch(&upcoming);
                self.subject.prefetch(&upcoming);
            }
            self.attempt.progress.stats = OperationStats {
                scheduled: turn.scheduled,
                ..OperationStats::default()
            };
            self.attempt.progress.stats.phases.queue = turn.now.saturating_sub(turn.scheduled);
            self.attempt.progress.now = turn.now.max(turn.scheduled);
            self.attempt.if_cut_off = Some(Outcome::Dropped);
            self.attempt.report(Event::Taken);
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

    /// Makes attempts until one decides the operation, or no more are allowed.
    async fn perform(&mut self, deadline: Nanos) -> Outcome {
        self.meter.deadline.set(deadline);
        self.attempt.deadline = deadline;
        let progress = &self.attempt.progress;
        let is_measured = self
            .context
            .state
            .window()
            .contains(progress.stats.scheduled);
        self.meter
            .measured
            .set(is_measured.then_some(progress.operation.class));
        if self.attempt.progress.operation.before > 0 {
            self.attempt.if_cut_off = Some(Outcome::Failed);
            self.attempt
                .rest_until(self.attempt.progress.now + self.attempt.progress.operation.before)
                .await;
            self.attempt.progress.stats.phases.work += self.attempt.lap();
            if self.attempt.progress.now >= deadline {
                return Outcome::TimedOut;
            }
        }
        if !self.attempt.admit() {
            // In a closed loop, a client that never yields would starve the holder.
            yield_now().await;
            self.attempt.lap();
            return Outcome::Dropped;
        }
        self.attempt.report(Event::Began);
        loop {
            self.attempt.progress.stats.attempts += 1;
            self.attempt.if_cut_off = Some(Outcome::Failed);
            let result = self.subject.attempt(&mut self.attempt).await;
            let backoff = match self.after_attempt(result) {
                ControlFlow::Break(outcome) => return outcome,
                ControlFlow::Continue(backoff) => backoff,
            };
            self.attempt.set_waiting(true);
            let is_in_time = self.attempt.pause(backoff.delay).await;
            let is_needless = self.place.is_past_window && !self.context.state.is_measuring();
            if self.attempt.attempts_are_spent() || !is_in_time || is_needless {
                return backoff.if_last;
            }
        }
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
            Err(Failure::Unclear(reply)) => {
                self.attempt.progress.error = Some(*reply);
                Outcome::Unknown
            }
            Err(Failure::Failed(reply)) => {
                self.attempt.progress.error = Some(*reply);
                Outcome::Failed
            }
            Err(Failure::TimedOut) => Outcome::TimedOut,
            Err(Failure::Torn) => Outcome::Failed,
            Err(Failure::Unknown(cause)) => {
                self.attempt.progress.error = unanswered(cause);
                Outcome::Unknown
            }
            Err(Failure::Fatal(cause)) => {
                state.fatal.get_or_init(|| cause);
                state.stop(self.attempt.progress.now);
                Outcome::Failed
            }
            Err(Failure::Lost(cause)) => {
                self.attempt.progress.error = unanswered(cause);
                self.attempt.progress.stats.retries.connection += 1;
                self.losses_in_a_row = losses;
                return ControlFlow::Continue(Backoff {
                    delay: self.attempt.delays.after_losses(losses),
                    if_last: Outcome::Failed,
                });
            }
            Err(failure @ (Failure::Retry(_) | Failure::Resend)) => {
                let reason = if let Failure::Retry(reason) = failure {
                    reason
                } else {
                    Reason::Busy
                };
                self.attempt.progress.stats.retries.count(reason);
                if !self.attempt.attempts_are_spent() {
                    let delay = self
                        .attempt
                        .delays
                        .after(self.attempt.progress.stats.attempts);
                    return ControlFlow::Continue(Backoff {
                        delay,
                        if_last: Outcome::TimedOut,
                    });
                }
                if self.attempt.progress.operation.kind == Kind::Job {
                    Outcome::Skipped
                } else {
                    Outcome::GaveUp
                }
            }
        })
    }

    fn conclude(&mut self, outcome: Outcome) {
        self.attempt.set_waiting(false);
        let stats = &mut self.attempt.progress.stats;
        stats.ended = self.attempt.progress.now;
        stats.round_trips = self.meter.round_trips.take();
        stats.connection_wait = self.meter.connection_wait.take();
        self.attempt.report(Event::Ended(outcome));
        self.place.free_since = self.attempt.progress.now;
        self.attempt.if_cut_off = None;
    }
}

impl<S: SubjectClient> Drop for LoadClient<S> {
    fn drop(&mut self) {
        let Some(outcome) = self.attempt.if_cut_off else {
            return;
        };
        // An operation that a stop cuts off has not failed, and only its write can matter.
        if self.context.state.is_stopped()
            && !matches!(outcome, Outcome::Unknown | Outcome::Committed)
        {
            return;
        }
        if outcome == Outcome::Unknown {
            self.attempt.report(Event::CutOffInWrite);
        }
        self.attempt.lap();
        self.attempt.report(Event::LetGo);
        self.conclude(outcome);
    }
}
