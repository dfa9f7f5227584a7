//! Tries each operation on each instance, before anything is measured. That warms the service up, and shows
//! whether it answers, and whether it uses the run's database.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::timeout;

use super::Application;
use crate::backend::Setup;
use crate::external::service::{Deployment, Flow, OTHER_DATABASE, Requests, Response};
use crate::model::{Error, Locked, Operation};
use crate::script::Dice;
use crate::strategy::draws::Draws;
use crate::workload::{Drawer, Meaning, Origin};

const MOST_TRIES: u64 = 5;
const LONGEST_ANSWER: Duration = Duration::from_secs(15);
/// No operation under load gets so high a number, and it still fits a SQL integer.
const FIRST_NUMBER: u64 = 2_000_000_000;

struct DryRun<'a> {
    application: &'a Application,
    setup: &'a Setup,
    flow: Flow,
    tries: u64,
}

pub async fn dry_run(
    application: &Application,
    setup: &Setup,
    requests: &Rc<Requests>,
    deployments: &[&Deployment],
) -> Result<(), Error> {
    let mut run = DryRun {
        application,
        setup,
        flow: Flow::new(requests),
        tries: 0,
    };
    let knowledge = || {
        let learnt = application.rules.learnt();
        (learnt.written.len(), learnt.unlockable.len())
    };
    let before = knowledge();
    let tried = run.try_all(deployments).await;
    if !application.adds_row_locks() || knowledge() == before {
        return tried;
    }
    // A driver may have prepared a read before it was known whether to lock it.
    for deployment in deployments {
        deployment.instances.restart(setup).await?;
    }
    run.try_all(deployments).await
}

impl DryRun<'_> {
    async fn try_all(&mut self, deployments: &[&Deployment]) -> Result<(), Error> {
        for deployment in deployments {
            for instance in 0..deployment.count() {
                self.try_instance(deployment, instance)
                    .await
                    .map_err(|error| deployment.explain(error))?;
            }
        }
        Ok(())
    }

    async fn try_instance(
        &mut self,
        deployment: &Deployment,
        instance: usize,
    ) -> Result<(), Error> {
        let (workload, (_, tap)) = (&self.setup.workload, deployment.instance(instance));
        let (mut refusals, statements) = (Vec::new(), tap.sql_statements.load(Relaxed));
        for (class, name) in workload.operation.keys().enumerate() {
            let mut all = Vec::new();
            for _ in 0..MOST_TRIES {
                let refusal = self.try_once(class, deployment, instance).await?;
                let said = refusal
                    .as_ref()
                    .map(|(place, response)| self.said(class, *place, response));
                if tap.sql_statements.load(Relaxed) == statements {
                    let is_failure = refusal
                        .as_ref()
                        .is_some_and(|(_, response)| response.status >= 500);
                    let said = said.map(|said| {
                        if is_failure {
                            deployment
                                .instances
                                .fail(instance, &format!("failed: {said}"))
                                .to_string()
                        } else {
                            said
                        }
                    });
                    // If the relay turned it away, that is the cause.
                    let elsewhere = (tap.problem().is_none() || said.is_none())
                        .then(|| format!("{name} sent no SQL through the relay. {OTHER_DATABASE}"));
                    return Err(Error::Input(
                        Vec::from_iter(said.into_iter().chain(elsewhere)).join("\n"),
                    ));
                }
                let Some(((_, response), said)) = refusal.zip(said) else {
                    all.clear();
                    break;
                };
                all.push((response, said));
            }
            let is_never_let_in = all.iter().all(|(response, _)| {
                [401, 405].contains(&response.status) || response.lack.is_some()
            });
            if let Some((response, said)) = all.first().filter(|_| is_never_let_in) {
                let cure = if response.status == 401 {
                    "Give the request a login that is in your data"
                } else {
                    "Mend the request"
                };
                return Err(Error::Input(format!(
                    "{said}\n{cure}; it was tried {MOST_TRIES} times"
                )));
            }
            // Any other refusal may only mean that the operation needs another to go first.
            let is_wrong = |(response, _): &(Response, _)| {
                response.meaning == Meaning::Unknown
                    || [400, 403, 404, 415, 422].contains(&response.status)
            };
            refusals.push(all.iter().all(is_wrong).then(|| all.pop()).flatten());
        }
        // An earlier instance may have taken the last of something.
        let has_worked = self
            .application
            .writes
            .locked()
            .iter()
            .any(|requests| requests.iter().all(Option::is_some));
        match refusals
            .into_iter()
            .collect::<Option<Vec<_>>>()
            .as_deref()
            .filter(|_| !has_worked)
        {
            Some([(response, said), ..]) if response.meaning == Meaning::Unknown => Err(deployment
                .instances
                .fail(instance, &format!("failed every operation: {said}"))),
            Some([(_, said), ..]) => Err(Error::Input(format!(
                "the service refused every operation: {said}\nMend the request, or the data that it needs"
            ))),
            _ => Ok(()),
        }
    }

    fn said(&self, class: usize, place: usize, response: &Response) -> String {
        let lack = response.lack.as_ref().map(|lack| format!(", but {lack}"));
        format!(
            "{} was answered with {}{}: {}",
            self.flow.requests.all[class][place].title,
            response.status,
            lack.unwrap_or_default(),
            response.excerpt()
        )
    }

    /// The first answer that does not accept its request, with that request's place.
    async fn try_once(
        &mut self,
        class: usize,
        deployment: &Deployment,
        instance: usize,
    ) -> Result<Option<(usize, Response)>, Error> {
        let (setup, (port, tap), mut operation) = (
            self.setup,
            deployment.instance(instance),
            Operation::default(),
        );
        let (workload, number) = (&setup.workload, FIRST_NUMBER + self.tries);
        self.tries += 1;
        Drawer::new(workload, 0, setup.spec.order).draw_from(
            Origin::Own { class },
            number,
            &mut operation,
        );
        operation.number = number;
        self.flow.begin(&operation, 0);
        let dice = Dice {
            seed: workload.seed ^ number,
            ..Dice::default()
        };
        let drawn = Draws::of(setup).make(
            class,
            &dice,
            &workload.compiled.names,
            &mut self.flow.variables,
        );
        drawn.map_err(|why| {
            Error::Input(format!(
                "operation.{}.draw: {why}",
                workload.operation.keys()[class]
            ))
        })?;
        for place in 0..workload.operation[class].request.len() {
            let (before, title) = (
                tap.writing_transactions.load(Relaxed),
                workload.operation[class].request[place].title(),
            );
            let fail = |what: String| deployment.instances.fail(instance, &what);
            let response = match timeout(LONGEST_ANSWER, self.flow.send(place, port)).await {
                Err(_) => {
                    return Err(fail(format!(
                        "did not answer {title} within {} s",
                        LONGEST_ANSWER.as_secs()
                    )));
                }
                Ok(Err(crate::model::Failure::Fatal(cause))) => {
                    return Err(Error::Input(format!("{title}: {cause}")));
                }
                Ok(Err(failure)) => {
                    return Err(fail(format!(
                        "gave no answer to {title} ({})",
                        Error::from(failure)
                    )));
                }
                Ok(Ok(response)) => response,
            };
            if response.meaning != Meaning::Accepted {
                return Ok(Some((place, response)));
            }
            let known = &mut self.application.writes.locked()[class][place];
            *known = (*known).max(Some(tap.writing_transactions.load(Relaxed) - before));
        }
        Ok(None)
    }
}
