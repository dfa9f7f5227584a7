//! An attempt at one of lockbench's own operations: read, work, write. Holder faults strike here.

use super::attempt::{Attempt, SubjectClient};
use crate::clock::yield_now;
use crate::model::{
    Exclusion, Failure, HolderFault, Kind, Nanos, Operation, Outcome, Read, Record, Steps,
};

pub struct Stepwise<S> {
    pub steps: S,
    writes: Vec<Record>,
}

impl<S: Steps> SubjectClient for Stepwise<S> {
    fn prefetch(&self, operation: &Operation) {
        self.steps.prefetch(operation);
    }

    async fn attempt(&mut self, attempt: &mut Attempt) -> Result<Outcome, Failure> {
        let progress = &mut attempt.progress;
        progress.records.clear();
        let entered = self
            .steps
            .enter(&progress.operation, attempt.deadline, &mut progress.records)
            .await;
        attempt.acquired();
        let result = match entered {
            Ok(_) if attempt.operation().already_ran(&attempt.progress.records) => {
                Ok(Outcome::Skipped)
            }
            Ok(read) => {
                attempt.progress.read = read;
                match self.hold(attempt).await {
                    Some(result) => result,
                    None => return Ok(Outcome::Failed),
                }
            }
            Err(failure) => Err(failure),
        };
        attempt.let_go();
        attempt.released(self.steps.leave().await);
        result
    }
}

impl<S: Steps> Stepwise<S> {
    pub fn new(steps: S) -> Self {
        Self {
            steps,
            writes: Vec::new(),
        }
    }

    /// Runs the attempt from its read to just before the release; none if the holder crashed.
    async fn hold(&mut self, attempt: &mut Attempt) -> Option<Result<Outcome, Failure>> {
        let exclusion = self.steps.exclusion();
        attempt.entered(if attempt.operation().is_plain_read {
            Exclusion::Never
        } else {
            exclusion
        });
        let fault = attempt.take_fault();
        if fault == Some(HolderFault::Disconnect) {
            self.steps.disconnect();
        }
        match attempt.operation().work {
            0 => yield_now().await,
            work => {
                let work = attempt.clock().sleep_until(attempt.progress.now + work);
                self.steps.hold(async { _ = work.await }).await;
            }
        }
        if let Some(HolderFault::PauseBeforeCommit(length)) = fault {
            self.stall(attempt, length).await;
        }
        attempt.worked();

        let is_granted = match attempt.progress.read {
            Read::Records => attempt
                .operation()
                .apply(&attempt.progress.records, &mut self.writes),
            Read::Deferred => {
                self.writes.clear();
                true
            }
        };
        if let Some(HolderFault::Crash { silent }) = fault {
            self.crash(attempt, is_granted, silent).await;
            return None;
        }
        let result = match attempt.operation().kind {
            Kind::Read => Ok(Outcome::Committed),
            _ if !is_granted => Ok(Outcome::Rejected),
            _ => {
                if exclusion == Exclusion::UntilCommit {
                    attempt.let_go();
                }
                attempt.writing();
                let written = self.steps.commit(attempt.operation(), &self.writes).await;
                attempt.wrote(written)
            }
        };
        if let Some(HolderFault::PauseBeforeRelease(length)) = fault {
            self.stall(attempt, length).await;
        }
        Some(result)
    }

    async fn stall(&mut self, attempt: &Attempt, length: Nanos) {
        let pause = attempt.clock().sleep(length);
        self.steps.stall(async { _ = pause.await }).await;
    }

    async fn crash(&mut self, attempt: &mut Attempt, is_granted: bool, silent: bool) {
        attempt.crashing();
        let operation = attempt.operation();
        let writes = if is_granted && operation.kind != Kind::Read {
            &self.writes[..]
        } else {
            &[]
        };
        let partial_write = self.steps.abandon(operation, writes, silent).await;
        attempt.crashed(partial_write);
    }
}
