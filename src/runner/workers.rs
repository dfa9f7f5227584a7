//! The worker threads of one trial.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, timeout};

use crate::backend::{ClientGroup, Setup};
use crate::clock::{Clock, tuned_runtime};
use crate::engine::{Partition, TrialState, WorkerReport, work};
use crate::model::Error;
use crate::strategy::StrategyConfig;

/// How long a server may take over goodbyes.
const GOODBYE_LIMIT: Duration = Duration::from_millis(500);

/// A trial's worker threads. Dropping this before `start` ends them.
pub struct WorkerThreads {
    connected: Vec<oneshot::Receiver<Result<(), Error>>>,
    start: watch::Sender<bool>,
    threads: Vec<JoinHandle<Option<WorkerReport>>>,
}

struct Assignment {
    strategy: StrategyConfig,
    setup: Arc<Setup>,
    state: Arc<TrialState>,
    origin: Instant,
    part: Partition,
}

impl WorkerThreads {
    /// Starts a thread for each of the `parts`; each connects its clients and waits.
    pub fn spawn(
        strategy: &StrategyConfig,
        setup: &Arc<Setup>,
        state: &Arc<TrialState>,
        origin: Instant,
        parts: impl Iterator<Item = Partition>,
    ) -> Self {
        let start = watch::Sender::new(false);
        let spawn_one = |part| {
            let assignment = Assignment {
                strategy: strategy.clone(),
                setup: setup.clone(),
                state: state.clone(),
                origin,
                part,
            };
            let (report, connected) = oneshot::channel();
            let start = start.subscribe();
            (
                connected,
                spawn_blocking(move || assignment.execute(report, start)),
            )
        };
        let (connected, threads) = parts.map(spawn_one).unzip();
        Self {
            connected,
            start,
            threads,
        }
    }

    pub async fn connected(&mut self) -> Result<(), Error> {
        let reports = join_all(self.connected.drain(..)).await;
        reports.into_iter().try_for_each(|report| {
            report.unwrap_or_else(|_| Err(Error::Server("a worker thread ended early".into())))
        })
    }

    pub async fn start(self) -> Vec<WorkerReport> {
        self.start.send_replace(true);
        Self::join(self.threads).await
    }

    /// Returns once their connections are closed.
    pub async fn cancel(self) {
        drop(self.start);
        Self::join(self.threads).await;
    }

    async fn join(threads: Vec<JoinHandle<Option<WorkerReport>>>) -> Vec<WorkerReport> {
        let ended = join_all(threads).await.into_iter();
        ended
            .filter_map(|thread| {
                thread.unwrap_or_else(|failure| std::panic::resume_unwind(failure.into_panic()))
            })
            .collect()
    }
}

impl Assignment {
    fn execute(
        self,
        report: oneshot::Sender<Result<(), Error>>,
        mut start: watch::Receiver<bool>,
    ) -> Option<WorkerReport> {
        let started = tuned_runtime(self.strategy.traffic()).and_then(|runtime| {
            Ok((
                runtime.block_on(async { Clock::new(self.origin) })?,
                runtime,
            ))
        });
        let (clock, runtime) = match started {
            Ok(started) => started,
            Err(error) => {
                _ = report.send(Err(Error::Server(format!(
                    "cannot start a worker thread: {error}"
                ))));
                return None;
            }
        };
        runtime.block_on(async {
            let group = ClientGroup::new(
                self.setup,
                clock.clone(),
                self.part.among(self.state.workload.load.clients).collect(),
            );
            let opened = tokio::select! {
                opened = self.strategy.open(&group) => opened,
                _ = start.changed() => return None,
            };
            _ = report.send(opened.as_ref().map(drop).map_err(Error::clone));
            let worker_report = match opened {
                Ok(clients) if start.changed().await.is_ok() => {
                    let mut report = work(self.state, clock, self.part, clients).await;
                    let StrategyConfig {
                        workload, label, ..
                    } = &self.strategy;
                    report.tally.profile.statement_figures =
                        group.statements.borrow().figures(workload, label);
                    Some(report)
                }
                _ => None,
            };
            _ = timeout(GOODBYE_LIMIT, group.leave()).await;
            worker_report
        })
    }
}
