//! One instance of a service as an actor in the search for races. A call is one request, after the earlier
//! requests of its operation.

use std::collections::BTreeSet;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::steps::{Known, Steps, added};
use super::{Application, units};
use crate::backend::{ClientGroup, LONG_TIMEOUT, SHORT_TIMEOUT, Setup};
use crate::clock::Clock;
use crate::external::service::{Deployment, Flow, Requests, Response};
use crate::model::{Error, ErrorReply, Failure, Outcome, Reason};
use crate::races::{Actor, Call, Ending, Gate, Refusal, Reply};
use crate::relay::{Go, Order, Step};
use crate::script::{Dice, Effects, Narrowing, Steered, Verb};
use crate::strategy::StrategyConfig;
use crate::strategy::draws::{Draws, steered_operation};
use crate::strategy::guard::Guard;
use crate::workload::{Drawer, Meaning};

/// Some frameworks commit only after they have answered.
const LATEST_COMMIT: Duration = Duration::from_millis(500);

pub struct ServiceActor {
    application: Arc<Application>,
    deployment: Deployment,
    known: Rc<Known>,
    group: ClientGroup,
    guard: Option<Guard>,
    drawer: Drawer,
    flow: Flow,
    steered: Rc<Steered>,
    /// How the call has ended already, in one of its earlier requests.
    early_end: Option<Outcome>,
    /// The names in the writes that it has seen.
    written: BTreeSet<String>,
}

/// Why a request was not followed to its answer.
enum Abandoned {
    CutOff,
    PollsForEver,
}

impl ServiceActor {
    pub async fn open(
        strategy: &StrategyConfig,
        application: &Arc<Application>,
        setup: &Arc<Setup>,
        requests: &Rc<Requests>,
        known: &Rc<Known>,
        deployment: Deployment,
        client: u32,
    ) -> Result<Box<dyn Actor>, Error> {
        let clock = Clock::new(Instant::now()).map_err(|error| Error::Server(error.to_string()))?;
        let group = ClientGroup::new(setup.clone(), clock, vec![client]);
        Ok(Box::new(Self {
            application: application.clone(),
            known: known.clone(),
            guard: Guard::open(strategy.lock, &group).await?.pop(),
            drawer: Drawer::new(&setup.workload, 0, setup.spec.order),
            flow: Flow::new(requests),
            steered: Rc::default(),
            early_end: None,
            written: BTreeSet::new(),
            deployment,
            group,
        }))
    }

    /// Returns once it has the outside lock, if it needs one. An error is the operation's outcome.
    async fn lock(&mut self, gate: &Gate) -> Result<Result<bool, Outcome>, Error> {
        let names = self.application.lock_names(&self.flow, &self.group.setup);
        let (Some(names), Some(guard)) = (names, &mut self.guard) else {
            return Ok(Ok(false));
        };
        loop {
            if gate
                .before(added(
                    "\\lock",
                    Verb::Setting,
                    Effects {
                        takes_named_lock: true,
                        ..Effects::default()
                    },
                ))
                .await
                .is_err()
            {
                return Ok(Err(Outcome::Failed));
            }
            match guard.acquire_on(names.iter().copied(), false, None).await {
                Ok(_) => return Ok(Ok(true)),
                Err(Failure::Retry(Reason::Busy)) => _ = guard.release().await,
                Err(failure) => return Err(failure.into()),
            }
            gate.after(Reply {
                shown: "busy".into(),
                refusal: Some(Refusal::Busy),
                ..Reply::default()
            });
            if let Err(outcome) = gate.back_off() {
                return Ok(Err(outcome));
            }
        }
    }

    /// Sends the request, and takes each statement that it causes through the gate.
    async fn send(
        &mut self,
        place: usize,
        steps: &mut Steps<'_>,
        gate: &Gate,
    ) -> Result<Result<Response, Failure>, Abandoned> {
        let (port, tap) = self.deployment.instance(0);
        let (mut held, mut sending) = (tap.hold(), pin!(self.flow.send(place, port)));
        let response = loop {
            tokio::select! {
                biased;
                Some(step) = held.recv() => take_step(step, steps, &mut self.written, gate).await?,
                response = &mut sending => break response,
            }
        };
        loop {
            let step = match steps.holds_something() {
                true => timeout(LATEST_COMMIT, held.recv()).await.ok().flatten(),
                false => held.try_recv().ok(),
            };
            let Some(step) = step else {
                return Ok(response);
            };
            take_step(step, steps, &mut self.written, gate).await?;
        }
    }

    /// Sends the request as often as its answers ask for.
    async fn request(
        &mut self,
        (class, place): (usize, usize),
        gate: &Gate,
    ) -> Result<Ending, Error> {
        let (setup, known) = (self.group.setup.clone(), self.known.clone());
        loop {
            let (mut steps, conflicts) = (
                Steps::new(&known, &setup.workload, place as u32 + 1),
                self.deployment.instance(0).1.conflicts.load(Relaxed),
            );
            let response = match self.send(place, &mut steps, gate).await {
                Ok(Ok(response)) => response,
                Ok(Err(failure)) => {
                    self.deployment.instances.check_running()?;
                    let error = ErrorReply {
                        message: format!("no answer came: {}", Error::from(failure)),
                        line: Some(place as u32 + 1),
                        ..ErrorReply::default()
                    };
                    return Ok(Ending {
                        error: Some(error),
                        ..Outcome::Failed.into()
                    });
                }
                Err(cause) => {
                    // The server rolls back what a dead process has begun.
                    self.deployment.instances.restart(&setup).await?;
                    return Ok(if matches!(cause, Abandoned::CutOff) {
                        Outcome::Failed
                    } else {
                        Outcome::GaveUp
                    }
                    .into());
                }
            };
            let has_conflict = response.status >= 500
                && self.deployment.instance(0).1.conflicts.load(Relaxed) > conflicts;
            let outcome = match response.meaning {
                Meaning::Accepted => Outcome::Committed,
                Meaning::Rejected => Outcome::Rejected,
                Meaning::Unknown
                    if !(has_conflict && self.application.may_resend(class, place)) =>
                {
                    Outcome::Failed
                }
                Meaning::Unknown | Meaning::Retry => match gate.back_off() {
                    Ok(()) => continue,
                    Err(outcome) => outcome,
                },
            };
            let mut error = response.error(place);
            error
                .message
                .extend(steps.latest_error.map(|cause| format!(", after {cause}")));
            return Ok(Ending {
                error: (outcome == Outcome::Failed).then_some(error),
                status: Some(response.status),
                has_outlasted_lease: steps.has_outlasted_lease,
                ..outcome.into()
            });
        }
    }
}

async fn take_step(
    mut step: Step,
    steps: &mut Steps<'_>,
    written: &mut BTreeSet<String>,
    gate: &Gate,
) -> Result<(), Abandoned> {
    if !steps.is_step(&step) {
        return Ok(());
    }
    if let Some(reply) = steps.polled(&step) {
        gate.after(reply);
        gate.back_off().map_err(|_| Abandoned::PollsForEver)?;
    }
    let (intent, order) = (
        steps.intent(&step),
        std::mem::replace(&mut step.order, oneshot::channel().0),
    );
    for intent in steps
        .implied_begin(&step)
        .into_iter()
        .chain([intent.clone()])
    {
        if gate.before(intent).await.is_err() {
            _ = order.send(Order::CutOff);
            return Err(Abandoned::CutOff);
        }
    }
    if intent.verb == Verb::Write {
        written.extend(intent.effects.names.iter().cloned());
    }
    gate.name_sessions(Vec::from_iter(step.session));
    let (answer, answered) = oneshot::channel();
    _ = order.send(Order::Go(Go {
        holds_commit: steps.commits_itself(&step),
        answer,
    }));
    let answered = answered.await;
    gate.name_sessions(Vec::new());
    // If there is no answer, the service has closed its connection.
    if let Ok((answer, verdict)) = answered {
        let is_victim = gate.is_victim() && answer.error.is_some();
        gate.after(steps.reply(&step, &intent, answer, is_victim, |column| {
            written.contains(&column.to_lowercase())
        }));
        _ = verdict.send(is_victim);
    }
    Ok(())
}

#[async_trait(?Send)]
impl Actor for ServiceActor {
    async fn prepare(&mut self, call: &Call, number: u64) -> Result<(), Error> {
        let setup = self.group.setup.clone();
        let (class, place) = units(&setup.workload)[call.operation];
        self.steered = Rc::new(Steered {
            steering: call.steering.clone(),
            ..Steered::default()
        });
        self.flow.begin(
            &steered_operation(&self.drawer, &setup, class, call, number, &self.steered),
            self.group.clients[0],
        );
        let dice = Dice {
            seed: call.seed,
            narrowing: Narrowing::Steered(self.steered.clone()),
        };
        Draws::of(&setup)
            .make(
                class,
                &dice,
                &setup.workload.compiled.names,
                &mut self.flow.variables,
            )
            .map_err(Error::Input)?;
        self.early_end = None;
        for earlier in 0..place {
            let sent = timeout(
                LONG_TIMEOUT,
                self.flow.send(earlier, self.deployment.instance(0).0),
            )
            .await;
            if !matches!(
                sent,
                Ok(Ok(Response {
                    meaning: Meaning::Accepted,
                    ..
                }))
            ) {
                self.early_end = Some(Outcome::Rejected);
                return self.deployment.instances.check_running();
            }
        }
        Ok(())
    }

    async fn run(&mut self, call: &Call, _: u64, gate: &Gate) -> Result<Ending, Error> {
        let setup = self.group.setup.clone();
        let (class, place) = units(&setup.workload)[call.operation];
        self.group.meters[0]
            .deadline
            .set(self.group.clock.now() + LONG_TIMEOUT.as_nanos() as u64);
        let locked = match self.early_end {
            Some(outcome) => Err(outcome),
            None => self.lock(gate).await?,
        };
        let ending = match locked {
            Ok(_) => self.request((class, place), gate).await?,
            Err(outcome) => outcome.into(),
        };
        if let Some(guard) = self.guard.as_mut().filter(|_| locked == Ok(true)) {
            _ = gate
                .before(added(
                    "\\unlock",
                    Verb::Setting,
                    Effects {
                        frees_named_lock: true,
                        ..Effects::default()
                    },
                ))
                .await;
            guard.release().await;
        }
        let is_committed = ending.outcome == Outcome::Committed;
        Ok(Ending {
            changes: setup.workload.compiled.changes(class, &self.flow.variables),
            draws: self.steered.draws.take(),
            is_partial: if is_committed {
                place + 1 < self.flow.requests.all[class].len()
            } else {
                place > 0
            },
            ..ending
        })
    }

    async fn forget(&mut self) -> Result<(), Error> {
        self.deployment.instances.restart(&self.group.setup).await
    }

    async fn close(&mut self) {
        self.deployment.instances.stop();
        _ = timeout(SHORT_TIMEOUT, self.group.leave()).await;
    }
}
