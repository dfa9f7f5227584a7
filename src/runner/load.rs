//! A trial's load: connecting the clients, starting them, and watching until they are done.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::control::Control;
use super::observer::Observer;
use super::sampler::Sampler;
use super::workers::WorkerThreads;
use crate::backend::Setup;
use crate::engine::{StopMonitor, TrialState, WorkerReport};
use crate::model::{Error, Halt, MILLISECOND, Nanos};
use crate::planner::Study;
use crate::results::{ServerCounters, Start, Usage};
use crate::servers::usage::{CpuSample, counters, usage};
use crate::servers::{FaultInjector, Servers};
use crate::shards::ShardGroup;
use crate::strategy::StrategyConfig;

const PROGRESS_PERIOD: Duration = Duration::from_millis(250);

/// The parts of a run that a trial borrows.
pub struct RunContext<'a> {
    pub study: &'a Study,
    pub servers: &'a mut Servers,
    pub shards: &'a ShardGroup,
    pub control: &'a mut Control,
    pub observer: &'a dyn Observer,
    /// All times of the run are counted from it.
    pub origin: Instant,
}

impl RunContext<'_> {
    fn now(&self) -> Nanos {
        self.origin.elapsed().as_nanos() as Nanos
    }

    /// Only shard 0 reads the servers' counters.
    pub async fn counters(&self, strategy: &StrategyConfig, setup: &Setup) -> ServerCounters {
        if self.study.options.leads() {
            counters(self.servers, strategy, setup).await
        } else {
            ServerCounters::new()
        }
    }
}

pub struct Load<'a, 'run> {
    pub run: &'a mut RunContext<'run>,
    pub strategy: &'a StrategyConfig,
    pub state: &'a Arc<TrialState>,
    pub faults: &'a mut FaultInjector,
}

pub struct LoadReport {
    pub reports: Vec<WorkerReport>,
    pub cpu: Usage,
    pub start: Option<Start>,
    pub counters_before: ServerCounters,
}

impl Load<'_, '_> {
    pub async fn drive(
        mut self,
        setup: &Arc<Setup>,
        mut sampler: Option<&mut Sampler>,
    ) -> Result<LoadReport, Halt> {
        let study = self.run.study;
        let interrupt = self.run.control.interrupt.clone();
        let parts = study
            .options
            .part()
            .split(study.threads(&self.strategy.workload));
        let mut workers =
            WorkerThreads::spawn(self.strategy, setup, self.state, self.run.origin, parts);
        let opening = async {
            workers.connected().await?;
            if let Some(sampler) = &mut sampler {
                sampler.connect().await;
            }
            let counted = self.run.counters(self.strategy, setup).await;
            self.faults.inject_due(0, self.run.servers).await?;
            Ok((counted, self.set_start(setup.names.number).await?))
        };
        match interrupt
            .unless(opening)
            .await
            .unwrap_or(Err(Halt::Interrupted))
        {
            Ok((counters_before, start)) => {
                let mut samples = Vec::new();
                let (state, origin) = (self.state, self.run.origin);
                let sampling = async {
                    if let Some(sampler) = sampler {
                        sampler.run(state, origin).await;
                    }
                    std::future::pending().await
                };
                let reports = tokio::select! {
                    reports = self.watch(workers, &mut samples) => reports,
                    never = sampling => never,
                };
                Ok(LoadReport {
                    cpu: usage(&samples, &reports),
                    reports,
                    start,
                    counters_before,
                })
            }
            Err(halt) => {
                workers.cancel().await;
                Err(halt)
            }
        }
    }

    /// Sets when the warm-up starts, in agreement with any other shards.
    async fn set_start(&self, trial: u64) -> Result<Option<Start>, Halt> {
        let load = &self.state.workload.load;
        // The workers need a moment to make their clients, so that none starts late.
        let lead = 5 * MILLISECOND + 2_000 * Nanos::from(load.clients);
        let Some(coordinator) = &self.run.shards.coordinator else {
            self.state.open(self.run.now() + lead);
            return Ok(None);
        };
        let (instant, start) = coordinator
            .agree_on_start(trial, lead, load.warmup.0 + load.duration.0)
            .await?;
        self.state
            .open(instant.duration_since(self.run.origin).as_nanos() as Nanos);
        Ok(Some(start))
    }

    /// Starts the workers and waits for them. It adds a CPU reading at each end of the window.
    async fn watch(
        &mut self,
        workers: WorkerThreads,
        samples: &mut Vec<CpuSample>,
    ) -> Vec<WorkerReport> {
        let state = self.state;
        let interrupt = self.run.control.interrupt.clone();
        let mut working = pin!(workers.start());
        let mut storage_is_full = pin!(
            self.run
                .servers
                .watch_storage(self.strategy, self.run.study.options.leads())
        );
        let mut stop_monitor = StopMonitor::new(state.workload.stop);
        let reports = loop {
            let window = state.window();
            let next_sample = [window.start, window.end].get(samples.len()).copied();
            if next_sample.is_some_and(|due| self.run.now() >= due) {
                samples.push(CpuSample::take(self.run.servers));
                continue;
            }
            self.supervise(&mut stop_monitor).await;
            let next_fault = self.faults.next().map(|at| state.start() + at);
            let next_event = next_sample.into_iter().chain(next_fault).min();
            let wake_at = self.run.origin + Duration::from_nanos(next_event.unwrap_or(0));
            tokio::select! {
                biased;
                () = sleep_until(wake_at), if next_event.is_some() => {}
                reports = &mut working => break reports,
                () = interrupt.raised(), if !state.is_stopped() => state.stop(self.run.now()),
                error = &mut storage_is_full, if !state.is_stopped() => self.stop_for(error),
                () = sleep(PROGRESS_PERIOD) => {}
            }
        };
        samples.extend((samples.len() == 1).then(|| CpuSample::take(self.run.servers)));
        if let Some(rule) = stop_monitor.check_rest(state.live_counts()) {
            self.run
                .control
                .halt_for(&self.strategy.label, Error::Server(rule));
        }
        self.pass_on_stop();
        self.show_progress();
        reports
    }

    /// Injects the faults that are due, applies the stop rules and shows the progress.
    async fn supervise(&mut self, stop_monitor: &mut StopMonitor) {
        let elapsed = self.run.now().saturating_sub(self.state.start());
        let live_counts = self.state.live_counts();
        let injected = self.faults.inject_due(elapsed, self.run.servers).await;
        if let Some(error) = injected
            .err()
            .or(stop_monitor.check(elapsed, live_counts).map(Error::Server))
        {
            self.stop_for(error);
        }
        // Waiting for its report will say why.
        if !self.state.is_stopped() && self.run.shards.children.any_died() {
            self.state.stop(self.run.now());
        }
        self.pass_on_stop();
        self.show_progress();
    }

    fn show_progress(&self) {
        let mut recent = self.run.shards.children.take_recent();
        recent.push(self.state.take_recent(&self.strategy.label));
        self.run
            .observer
            .progressed(self.run.now().saturating_sub(self.state.start()), &recent);
    }

    fn stop_for(&mut self, error: Error) {
        self.run.control.halt_for(&self.strategy.label, error);
        self.state.stop(self.run.now());
    }

    fn pass_on_stop(&self) {
        if self.state.is_stopped() {
            self.run.shards.children.interrupt();
        }
    }
}
