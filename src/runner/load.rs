//! A trial's load: connecting the clients, starting them, and watching until they are done.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, sleep_until};

use super::crews::Crews;
use super::strikes::Strikes;
use super::usage::{Reading, counters, rise, usage};
use super::{Bench, Halt};
use crate::backend::Setup;
use crate::engine::{Brake, Shift, Stage};
use crate::model::{Error, MILLISECOND, Nanos};
use crate::results::{ServerCounters, Start, Usage};
use crate::strategy::Contender;

const PROGRESS_PERIOD: Duration = Duration::from_millis(250);

pub struct Driven {
    pub shifts: Vec<Shift>,
    pub cpu: Usage,
    pub start: Option<Start>,
    counted_before: ServerCounters,
}

impl Bench<'_> {
    pub(super) async fn drive(
        &mut self,
        contender: &Contender,
        setup: &Arc<Setup>,
        stage: &Arc<Stage>,
        strikes: &mut Strikes,
    ) -> Result<Driven, Halt> {
        let (study, interrupt) = (self.study, self.interrupt.clone());
        let parts = study.options.part().split(study.threads(&contender.workload));
        let mut crews = Crews::assemble(contender, setup, stage, self.origin, parts);
        let opening = async {
            crews.connected().await?;
            let counted = self.counters(contender).await;
            strikes.deal(0, &mut self.servers).await?;
            Ok((counted, self.open_stage(stage).await?))
        };
        match interrupt.unless(opening).await.unwrap_or(Err(Halt::Interrupted)) {
            Ok((counted_before, start)) => {
                let (shifts, readings) = self.watch(contender, stage, strikes, crews).await;
                Ok(Driven { cpu: usage(&readings, &shifts), shifts, start, counted_before })
            }
            Err(halt) => {
                crews.dismiss().await;
                Err(halt)
            }
        }
    }

    async fn counters(&self, contender: &Contender) -> ServerCounters {
        if self.study.options.leads() { counters(&self.servers, contender).await } else { ServerCounters::new() }
    }

    pub(super) async fn counters_since(&self, driven: &Driven, contender: &Contender, stage: &Stage) -> ServerCounters {
        // A server that went away may have started counting anew, and may not answer.
        match stage.first_loss() {
            Some(_) => ServerCounters::new(),
            None => rise(&driven.counted_before, self.counters(contender).await),
        }
    }

    async fn open_stage(&self, stage: &Stage) -> Result<Option<Start>, Halt> {
        let load = &stage.workload.load;
        // The workers need a moment to make their clients, so that none starts late.
        let lead = 5 * MILLISECOND + 2_000 * Nanos::from(load.clients);
        let Some(meeting) = &self.meeting else {
            stage.open(self.now() + lead);
            return Ok(None);
        };
        let (instant, start) = meeting.agree_on_start(self.trials_begun, lead, load.warmup.0 + load.duration.0).await?;
        stage.open(instant.duration_since(self.origin).as_nanos() as Nanos);
        Ok(Some(start))
    }

    async fn watch(
        &mut self,
        contender: &Contender,
        stage: &Stage,
        strikes: &mut Strikes,
        crews: Crews,
    ) -> (Vec<Shift>, Vec<Reading>) {
        let (mut working, mut readings) = (pin!(crews.go()), Vec::new());
        let (interrupt, mut brake) = (self.interrupt.clone(), Brake::new(stage.workload.stop));
        let mut storage_is_full = pin!(self.servers.watch_storage(contender, self.study.options.leads()));
        loop {
            let (now, window) = (self.now(), stage.window());
            let edge = [window.start, window.end].get(readings.len()).copied();
            if edge.is_some_and(|edge| now >= edge) {
                readings.push(Reading::take(&self.servers));
                continue;
            }
            let (elapsed, vitals) = (now.saturating_sub(stage.start()), stage.vitals());
            let struck = strikes.deal(elapsed, &mut self.servers).await;
            if let Some(error) = struck.err().or(brake.check(elapsed, vitals).map(Error::Server)) {
                self.halt_for(contender, error.into());
                stage.stop(now);
            }
            if stage.is_stopped() {
                self.processes.interrupt();
            }
            self.observer.progressed(elapsed, vitals.committed);
            let edge = edge.into_iter().chain(strikes.next().map(|at| stage.start() + at)).min();
            tokio::select! {
                biased;
                () = sleep_until(self.origin + Duration::from_nanos(edge.unwrap_or(0))), if edge.is_some() => {}
                shifts = &mut working => {
                    readings.extend((readings.len() == 1).then(|| Reading::take(&self.servers)));
                    if let Some(rule) = brake.check_rest(stage.vitals()) {
                        self.halt_for(contender, Error::Server(rule).into());
                    }
                    if stage.is_stopped() {
                        self.processes.interrupt();
                    }
                    return (shifts, readings);
                }
                () = interrupt.raised(), if !stage.is_stopped() => stage.stop(self.now()),
                error = &mut storage_is_full, if !stage.is_stopped() => {
                    self.halt_for(contender, error.into());
                    stage.stop(self.now());
                }
                () = sleep(PROGRESS_PERIOD) => {}
            }
        }
    }
}
