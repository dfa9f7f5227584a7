//! The worker threads of one trial.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, timeout};

use crate::backend::{Crew, Setup};
use crate::clock::{Clock, tuned_runtime};
use crate::engine::{Part, Shift, Stage, work};
use crate::model::Error;
use crate::strategy::{Contender, open_clients};

/// How long a server may take over goodbyes.
const FAREWELL_LIMIT: Duration = Duration::from_millis(500);

/// Dropping it before `go` sends the workers home.
pub struct Crews {
    connected: Vec<oneshot::Receiver<Result<(), Error>>>,
    go: watch::Sender<bool>,
    threads: Vec<JoinHandle<Option<Shift>>>,
}

struct Assignment {
    contender: Contender,
    setup: Arc<Setup>,
    stage: Arc<Stage>,
    origin: Instant,
    part: Part,
}

impl Crews {
    /// Starts a thread for each of the `parts`; each connects its clients and waits.
    pub fn assemble(
        contender: &Contender,
        setup: &Arc<Setup>,
        stage: &Arc<Stage>,
        origin: Instant,
        parts: impl Iterator<Item = Part>,
    ) -> Self {
        let go = watch::Sender::new(false);
        let start = |part| {
            let assignment =
                Assignment { contender: contender.clone(), setup: setup.clone(), stage: stage.clone(), origin, part };
            let ((report, connected), go) = (oneshot::channel(), go.subscribe());
            (connected, spawn_blocking(move || assignment.carry_out(report, go)))
        };
        let (connected, threads) = parts.map(start).unzip();
        Self { connected, go, threads }
    }

    pub async fn connected(&mut self) -> Result<(), Error> {
        let reports = join_all(self.connected.drain(..)).await;
        reports
            .into_iter()
            .try_for_each(|report| report.unwrap_or_else(|_| Err(Error::Server("a worker thread ended early".into()))))
    }

    pub async fn go(self) -> Vec<Shift> {
        self.go.send_replace(true);
        Self::join(self.threads).await
    }

    /// Returns once their connections are closed.
    pub async fn dismiss(self) {
        drop(self.go);
        Self::join(self.threads).await;
    }

    async fn join(threads: Vec<JoinHandle<Option<Shift>>>) -> Vec<Shift> {
        let ended = join_all(threads).await.into_iter();
        ended
            .filter_map(|thread| thread.unwrap_or_else(|failure| std::panic::resume_unwind(failure.into_panic())))
            .collect()
    }
}

impl Assignment {
    fn carry_out(self, report: oneshot::Sender<Result<(), Error>>, mut go: watch::Receiver<bool>) -> Option<Shift> {
        let started =
            tuned_runtime().and_then(|runtime| Ok((runtime.block_on(async { Clock::new(self.origin) })?, runtime)));
        let (clock, runtime) = match started {
            Ok(started) => started,
            Err(error) => {
                _ = report.send(Err(Error::Server(format!("cannot start a worker thread: {error}"))));
                return None;
            }
        };
        runtime.block_on(async {
            let crew =
                Crew::new(self.setup, clock.clone(), self.part.among(self.stage.workload.load.clients).collect());
            let opened = tokio::select! {
                opened = open_clients(&self.contender, &crew) => opened,
                _ = go.changed() => return None,
            };
            _ = report.send(opened.as_ref().map(drop).map_err(Error::clone));
            let shift = match opened {
                Ok(clients) if go.changed().await.is_ok() => Some(work(self.stage, clock, self.part, clients).await),
                _ => None,
            };
            _ = timeout(FAREWELL_LIMIT, crew.leave()).await;
            shift
        })
    }
}
