//! A trial's load: connecting the clients, starting them, and watching until they are done.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::control::Control;
use super::crews::Crews;
use super::observer::Observer;
use crate::backend::Setup;
use crate::engine::{Brake, Shift, Stage};
use crate::model::{Error, Halt, MILLISECOND, Nanos};
use crate::results::{ServerCounters, Start, Usage};
use crate::servers::usage::{Reading, counters, usage};
use crate::servers::{Servers, Strikes};
use crate::shards::ShardGroup;
use crate::strategy::Contender;
use crate::study::Study;

const PROGRESS_PERIOD: Duration = Duration::from_millis(250);

/// The parts of a run that a trial borrows.
pub struct Surroundings<'a> {
    pub study: &'a Study,
    pub servers: &'a mut Servers,
    pub shards: &'a ShardGroup,
    pub control: &'a mut Control,
    pub observer: &'a dyn Observer,
    /// All times of the run are counted from it.
    pub origin: Instant,
}

impl Surroundings<'_> {
    fn now(&self) -> Nanos {
        self.origin.elapsed().as_nanos() as Nanos
    }

    /// Only shard 0 reads the servers' counters.
    pub async fn counters(&self, contender: &Contender) -> ServerCounters {
        if self.study.options.leads() { counters(self.servers, contender).await } else { ServerCounters::new() }
    }
}

pub struct Load<'a, 'run> {
    pub run: &'a mut Surroundings<'run>,
    pub contender: &'a Contender,
    pub stage: &'a Arc<Stage>,
    pub strikes: &'a mut Strikes,
}

pub struct LoadReport {
    pub shifts: Vec<Shift>,
    pub cpu: Usage,
    pub start: Option<Start>,
    pub counters_before: ServerCounters,
}

impl Load<'_, '_> {
    pub async fn drive(mut self, setup: &Arc<Setup>) -> Result<LoadReport, Halt> {
        let study = self.run.study;
        let interrupt = self.run.control.interrupt.clone();
        let parts = study.options.part().split(study.threads(&self.contender.workload));
        let mut crews = Crews::assemble(self.contender, setup, self.stage, self.run.origin, parts);
        let opening = async {
            crews.connected().await?;
            let counted = self.run.counters(self.contender).await;
            self.strikes.deal(0, self.run.servers).await?;
            Ok((counted, self.set_start(setup.names.number).await?))
        };
        match interrupt.unless(opening).await.unwrap_or(Err(Halt::Interrupted)) {
            Ok((counters_before, start)) => {
                let mut readings = Vec::new();
                let shifts = self.watch(crews, &mut readings).await;
                Ok(LoadReport { cpu: usage(&readings, &shifts), shifts, start, counters_before })
            }
            Err(halt) => {
                crews.dismiss().await;
                Err(halt)
            }
        }
    }

    /// Sets when the warm-up starts, in agreement with any other shards.
    async fn set_start(&self, trial: u64) -> Result<Option<Start>, Halt> {
        let load = &self.stage.workload.load;
        // The workers need a moment to make their clients, so that none starts late.
        let lead = 5 * MILLISECOND + 2_000 * Nanos::from(load.clients);
        let Some(coordinator) = &self.run.shards.coordinator else {
            self.stage.open(self.run.now() + lead);
            return Ok(None);
        };
        let (instant, start) = coordinator.agree_on_start(trial, lead, load.warmup.0 + load.duration.0).await?;
        self.stage.open(instant.duration_since(self.run.origin).as_nanos() as Nanos);
        Ok(Some(start))
    }

    /// Starts the workers and waits for them. It adds a CPU reading at each end of the window.
    async fn watch(&mut self, crews: Crews, readings: &mut Vec<Reading>) -> Vec<Shift> {
        let stage = self.stage;
        let interrupt = self.run.control.interrupt.clone();
        let mut working = pin!(crews.go());
        let mut storage_is_full = pin!(self.run.servers.watch_storage(self.contender, self.run.study.options.leads()));
        let mut brake = Brake::new(stage.workload.stop);
        let shifts = loop {
            let window = stage.window();
            let next_reading = [window.start, window.end].get(readings.len()).copied();
            if next_reading.is_some_and(|due| self.run.now() >= due) {
                readings.push(Reading::take(self.run.servers));
                continue;
            }
            self.supervise(&mut brake).await;
            let next_fault = self.strikes.next().map(|at| stage.start() + at);
            let next_event = next_reading.into_iter().chain(next_fault).min();
            let wake_at = self.run.origin + Duration::from_nanos(next_event.unwrap_or(0));
            tokio::select! {
                biased;
                () = sleep_until(wake_at), if next_event.is_some() => {}
                shifts = &mut working => break shifts,
                () = interrupt.raised(), if !stage.is_stopped() => stage.stop(self.run.now()),
                error = &mut storage_is_full, if !stage.is_stopped() => self.stop_for(error),
                () = sleep(PROGRESS_PERIOD) => {}
            }
        };
        readings.extend((readings.len() == 1).then(|| Reading::take(self.run.servers)));
        if let Some(rule) = brake.check_rest(stage.vitals()) {
            self.run.control.halt_for(&self.contender.label, Error::Server(rule));
        }
        self.pass_on_stop();
        shifts
    }

    /// Injects the faults that are due, applies the stop rules and shows the progress.
    async fn supervise(&mut self, brake: &mut Brake) {
        let elapsed = self.run.now().saturating_sub(self.stage.start());
        let vitals = self.stage.vitals();
        let injected = self.strikes.deal(elapsed, self.run.servers).await;
        if let Some(error) = injected.err().or(brake.check(elapsed, vitals).map(Error::Server)) {
            self.stop_for(error);
        }
        self.pass_on_stop();
        self.run.observer.progressed(elapsed, vitals.committed);
    }

    fn stop_for(&mut self, error: Error) {
        self.run.control.halt_for(&self.contender.label, error);
        self.stage.stop(self.run.now());
    }

    fn pass_on_stop(&self) {
        if self.stage.is_stopped() {
            self.run.shards.children.interrupt();
        }
    }
}
