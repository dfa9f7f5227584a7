//! A trial's data: making it, auditing it and removing it.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Bench, Halt};
use crate::audit::{Audit, Auditor, Verdict};
use crate::backend::{Scheme, Setup};
use crate::engine::Stage;
use crate::model::{Error, redact};
use crate::strategy::Contender;

/// How long a server that refuses connections after a trial is given to come back.
const RETURN_LIMIT: Duration = Duration::from_secs(3);

/// Tries `exchange` until it succeeds or the server has had its time.
pub async fn persistently<T>(exchange: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
    let began = Instant::now();
    loop {
        match exchange().await {
            Err(_) if began.elapsed() < RETURN_LIMIT => sleep(Duration::from_millis(100)).await,
            result => return result,
        }
    }
}

impl Bench<'_> {
    pub(super) async fn prepare(&mut self, contender: &Contender, setup: &Setup) -> Result<(), Halt> {
        self.visits.renew(&setup.names.run).await;
        let loaded = self.interrupt.unless(contender.store.load(setup)).await.ok_or(Halt::Interrupted)?;
        loaded.map_err(|error| error.context("cannot make the trial's data"))?;
        let script = contender.workload.store.setup.on(&setup.names.table());
        if self.standing_setup.as_ref() != Some(&script) {
            // If it fails, no teardown follows: the table that was in its way is somebody else's.
            self.standing_setup = None;
            contender.store.run_script(setup, &script).await.map_err(|error| error.context("store.setup"))?;
            self.standing_setup = Some(script);
        }
        contender.store.rehearse(setup).await?;
        if let Some(lock) = contender.lock {
            lock.prepare(setup).await?;
        }
        Ok(())
    }

    async fn tear_down(&mut self, contender: &Contender, setup: &Setup) {
        let (store, table) = (&contender.workload.store, setup.names.table());
        let is_due = |standing: &mut Vec<String>| !store.teardown.is_empty() && *standing == store.setup.on(&table);
        if self.standing_setup.take_if(is_due).is_some()
            && let Err(error) = contender.store.run_script(setup, &store.teardown.on(&table)).await
        {
            self.halt_for(contender, error.context("store.teardown").into());
        }
    }

    /// Whether a store that was given by URL is no longer the one that the run began with.
    pub(super) async fn store_was_replaced(&self, contender: &Contender) -> bool {
        let Some(server) = contender.store_server().map(|role| self.servers.get(&role)) else { return false };
        let facts = server.role.system.inspect(server.address.first()).await;
        facts.is_ok_and(|facts| facts.instance != server.facts.instance)
    }

    /// Why the run cannot go on after this trial.
    pub(super) async fn aftermath(&self, contender: &Contender, stage: &Stage, audit: &Audit) -> Result<(), Error> {
        if let Some(cause) = audit.cause.as_ref().filter(|_| audit.verdict == Verdict::Unknown) {
            let stays = contender.store_server().is_some_and(|role| self.servers.get(&role).nodes.is_empty());
            let cure = if stays { "; the trial's data stays, and `lockbench cleanup` removes it" } else { "" };
            return Err(Error::Server(format!("the audit is unknown: {cause}{cure}")));
        }
        for role in contender.lock_server().filter(|role| stage.first_loss().is_some() && !role.fails_over).iter() {
            let server = self.servers.get(role);
            let answered = persistently(async || role.system.inspect(server.address.first()).await).await;
            answered.map_err(|error| error.context(format!("{server} was lost")))?;
        }
        Ok(())
    }

    pub(super) async fn clear(&mut self, contender: &Contender, setup: &Setup) {
        let kept = contender.store_server().filter(|_| self.study.options.keep_data);
        if kept.is_none() {
            self.tear_down(contender, setup).await;
        }
        for role in contender.servers().filter(|role| kept.as_ref() != Some(role)) {
            let server = self.servers.get(&role);
            let cleared = match role
                .fails_over
                .then(|| self.study.needs().into_iter().find(|need| need.role == role))
                .flatten()
            {
                Some(need) => self.servers.replace(&need).await,
                None => role
                    .system
                    .clear(&server.address, &setup.names)
                    .await
                    .map_err(|error| error.context(format!("cannot remove the trial's data from {server}"))),
            };
            if let Err(error) = cleared {
                self.halt_for(contender, error.into());
            }
        }
    }
}

pub async fn audit(contender: &Contender, setup: &Setup, stage: &Stage) -> Audit {
    let exclusive = contender.lock.is_some() || contender.scheme == Scheme::RowLock;
    let auditor = || Auditor::new(&stage.ledger, contender.workload.initial(), exclusive, stage.ticks_due());
    let judged = persistently(async || {
        let mut auditor = auditor();
        let retention = contender.store.read_back(setup, &mut |key, record| auditor.see(key, record)).await?;
        Ok(auditor.finish(retention))
    });
    judged
        .await
        .unwrap_or_else(|error| auditor().give_up(redact(&format!("the store could not be read back: {error}"))))
}
