//! An operation's requests under load.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Application, Running};
use crate::backend::{ClientGroup, Setup};
use crate::clock::Link;
use crate::engine::{Attempt, SubjectClient};
use crate::external::service::{Deployment, Flow, Requests};
use crate::model::{Decision, Error, Exclusion, Failure, Locked, Outcome, Reason};
use crate::strategy::StrategyConfig;
use crate::strategy::draws::{Draws, dice};
use crate::strategy::guard::{Guard, renewing};
use crate::workload::Meaning;

pub struct ApplicationClient {
    application: Arc<Application>,
    setup: Arc<Setup>,
    running: Arc<Running>,
    draws: Arc<Draws>,
    flow: Flow,
    guard: Option<Guard>,
    link: Link,
    client: u32,
    /// How many operations it has begun. They go to the instances in turn.
    begun: usize,
    /// Whether a request of this attempt may have written.
    has_written: bool,
}

impl ApplicationClient {
    pub async fn open(
        strategy: &StrategyConfig,
        application: &Arc<Application>,
        group: &ClientGroup,
    ) -> Result<Vec<Self>, Error> {
        let (setup, requests) = (&group.setup, Requests::new(&group.setup)?);
        let mut guards = Guard::open(strategy.lock, group).await?.into_iter();
        let client = |(link, &client): (Link, &u32)| Self {
            application: application.clone(),
            setup: setup.clone(),
            running: setup.shared(Running::default),
            draws: Draws::of(setup),
            flow: Flow::new(&requests),
            guard: guards.next(),
            // The delay lies between the service and its servers.
            link: Link { rtt: 0, ..link },
            begun: client as usize,
            has_written: false,
            client,
        };
        Ok(group
            .links(&setup.store)
            .zip(&group.clients)
            .map(client)
            .collect())
    }

    fn note_changes(&self, attempt: &mut Attempt) {
        let compiled = &self.setup.workload.compiled;
        if compiled.has_totals() {
            attempt.adds(compiled.changes(self.flow.operation.class, &self.flow.variables));
        }
    }

    async fn send_all(
        &mut self,
        deployment: &Deployment,
        attempt: &mut Attempt,
    ) -> Result<Outcome, Failure> {
        let (class, requests) = (self.flow.operation.class, self.flow.requests.clone());
        for (place, request) in requests.all[class].iter().enumerate() {
            loop {
                match self.send_locked(place, deployment, attempt).await {
                    Ok(Decision::Committed) => break,
                    Ok(Decision::Rejected) => return Ok(Outcome::Rejected),
                    Err(Failure::Retry(reason)) => {
                        if let Err(outcome) = attempt.back_off(reason).await {
                            return Ok(outcome);
                        }
                    }
                    // Another attempt would repeat what is written.
                    Err(Failure::Lost(cause)) if self.has_written => {
                        return Err(Failure::Unknown(cause));
                    }
                    Err(failure) => return Err(failure),
                }
            }
            self.has_written |= request.spec.method() != "GET"
                || self.application.writes.locked()[class][place] != Some(0);
        }
        Ok(Outcome::Committed)
    }

    async fn send_locked(
        &mut self,
        place: usize,
        deployment: &Deployment,
        attempt: &mut Attempt,
    ) -> Result<Decision, Failure> {
        let names = self.application.lock_names(&self.flow, &self.setup);
        let (Some(names), Some(guard)) = (names, &mut self.guard) else {
            attempt.entered(Exclusion::Never);
            return self.send(place, deployment, attempt).await;
        };
        let acquired = guard
            .acquire_on(names.iter().copied(), false, Some(attempt.deadline))
            .await;
        attempt.acquired();
        let result = match acquired {
            Ok(_) => {
                attempt.holds(&names);
                attempt.entered(Exclusion::UntilRelease);
                self.send(place, deployment, attempt).await
            }
            Err(failure) => Err(failure),
        };
        attempt.let_go();
        if let Some(guard) = &mut self.guard {
            attempt.released(guard.release().await);
        }
        result
    }

    async fn send(
        &mut self,
        place: usize,
        deployment: &Deployment,
        attempt: &mut Attempt,
    ) -> Result<Decision, Failure> {
        let (class, requests) = (self.flow.operation.class, self.flow.requests.clone());
        let (port, tap) = deployment.instance(self.begun % deployment.count());
        tap.is_measuring
            .store(self.link.meter.measured.get().is_some(), Relaxed);
        self.note_changes(attempt);
        let (conflicts, mut is_unsent) = (tap.conflicts.load(Relaxed), false);
        let exchange = async {
            let response = self
                .flow
                .send(place, port)
                .await
                .inspect_err(|failure| is_unsent = matches!(failure, Failure::Lost(_)))?;
            deployment.instances.has_answered.store(true, Relaxed);
            match response.meaning {
                Meaning::Accepted => Ok(Decision::Committed),
                Meaning::Rejected => Ok(Decision::Rejected),
                Meaning::Retry => Err(Failure::Retry(Reason::Busy)),
                Meaning::Unknown
                    if response.status >= 500
                        && self.application.may_resend(class, place)
                        && tap.spend_conflict(conflicts) =>
                {
                    Err(Failure::Retry(Reason::Conflict))
                }
                Meaning::Unknown => Err(Failure::Unclear(Box::new(response.error(place)))),
            }
        };
        let result = renewing(
            &mut self.guard,
            pin!(self.link.call_statement(
                (place as u32 + 1, &requests.all[class][place].title),
                exchange
            )),
        )
        .await;
        attempt.wrote_part();
        match result {
            Err(Failure::Lost(_)) if is_unsent => deployment
                .instances
                .check_running()
                .map_err(Failure::fatal)
                .and(result),
            Err(silence @ Failure::Lost(_)) => {
                deployment.instances.was_silent.store(true, Relaxed);
                Err(silence.during_write())
            }
            other => other,
        }
    }
}

impl SubjectClient for ApplicationClient {
    async fn attempt(&mut self, attempt: &mut Attempt) -> Result<Outcome, Failure> {
        let (running, setup) = (self.running.clone(), self.setup.clone());
        let (deployment, compiled) = (
            running.0.get().expect("it was started"),
            &setup.workload.compiled,
        );
        (self.begun, self.has_written) = (self.begun + 1, false);
        self.flow.begin(attempt.operation(), self.client);
        self.draws
            .make(
                self.flow.operation.class,
                &dice(&setup, attempt),
                &compiled.names,
                &mut self.flow.variables,
            )
            .map_err(Failure::fatal)?;
        attempt.writing();
        let result = self.send_all(deployment, attempt).await;
        self.note_changes(attempt);
        let written = match &result {
            Ok(Outcome::Committed) => Ok(Decision::Committed),
            // An operation that stopped halfway may have made its change, or not.
            _ if self.has_written => Err(Failure::Resend),
            Ok(Outcome::Rejected) => Ok(Decision::Rejected),
            Ok(_) => Err(Failure::TimedOut),
            Err(failure) => Err(failure.clone()),
        };
        if compiled.has_totals() {
            attempt
                .rules()
                .count_flow(written.as_ref().is_err_and(Failure::may_have_written));
        }
        _ = attempt.wrote(written);
        result
    }
}
