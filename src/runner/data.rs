//! A trial's data: making it, auditing it and removing it.

use std::sync::Arc;

use crate::audit::{Audit, Auditor, PendingWrites};
use crate::backend::Setup;
use crate::engine::TrialState;
use crate::model::{Error, redact};
use crate::own_code::service::{self, Instances, KeyValues};
use crate::servers::with_retries;
use crate::strategy::StrategyConfig;

/// The user's own data, which may outlast a trial.
#[derive(Default)]
pub struct OwnTables {
    /// The setup that has run, until its teardown does.
    standing: Option<Vec<String>>,
    pub pending_writes: PendingWrites,
}

impl OwnTables {
    async fn set_up(&mut self, strategy: &StrategyConfig, setup: &Setup) -> Result<(), Error> {
        let script = strategy.workload.store.setup.on(&setup.names.table());
        if self.standing.as_ref() != Some(&script) {
            // If it fails, no teardown follows: the table that was in its way is somebody else's.
            self.standing = None;
            strategy
                .store
                .run_script(setup, &script)
                .await
                .map_err(|error| error.context("store.setup"))?;
            self.standing = Some(script);
        }
        Ok(())
    }

    pub async fn tear_down(
        &mut self,
        strategy: &StrategyConfig,
        setup: &Setup,
    ) -> Result<(), Error> {
        let store = &strategy.workload.store;
        let table = setup.names.table();
        if store.teardown.is_empty() || self.standing != Some(store.setup.on(&table)) {
            return Ok(());
        }
        self.standing = None;
        strategy
            .store
            .run_script(setup, &store.teardown.on(&table))
            .await
            .map_err(|error| error.context("store.teardown"))
    }
}

pub async fn load(strategy: &StrategyConfig, setup: &Setup) -> Result<(), Error> {
    strategy
        .store
        .load(setup)
        .await
        .map_err(|error| error.context("cannot make the trial's data"))
}

/// Makes what the loaded data needs beside it: the workload's own tables, and a place for the
/// locks.
pub async fn prepare(
    strategy: &StrategyConfig,
    setup: &Setup,
    own_tables: &mut OwnTables,
) -> Result<(), Error> {
    own_tables.set_up(strategy, setup).await?;
    strategy.store.dry_run(setup).await?;
    match strategy.lock {
        Some(lock) => lock.prepare(setup).await,
        None => Ok(()),
    }
}

/// Starts the strategy's service, if it is one, and returns the values that it begins with.
pub async fn start_service(
    strategy: &StrategyConfig,
    setup: &Arc<Setup>,
) -> Result<Option<KeyValues>, Error> {
    if !strategy.scheme.is_service() {
        return Ok(None);
    }
    let instances = Instances::of(setup);
    instances.start(setup).await?;
    let values = service::read_back(setup, strategy.store).await;
    instances.check_running()?;
    values.map(Some)
}

/// `before` is what a service's data was before the trial.
pub async fn audit(
    strategy: &StrategyConfig,
    setup: &Arc<Setup>,
    state: &TrialState,
    before: Option<&KeyValues>,
    pending: &mut PendingWrites,
) -> Audit {
    let exclusive = strategy.exclusion().is_exclusive();
    let auditor = || Auditor::new(&state.ledger, exclusive, state.ticks_due());
    let judged = match before {
        Some(before) => {
            let after =
                with_retries(async || service::read_back(setup, strategy.store).await).await;
            after.map(|after| {
                // A service that the trial started ends with it, and so can write nothing later.
                let lasts = strategy.spec().command.is_empty();
                let mut auditor = auditor();
                if lasts {
                    auditor.allow_for(pending);
                }
                let (audit, left) =
                    auditor.judge_service([before, &after], strategy.workload.largest_amount());
                if lasts {
                    *pending = left;
                }
                audit
            })
        }
        None => {
            with_retries(async || {
                let mut auditor = auditor();
                let retention = strategy
                    .read_back(setup, &mut |key, record| auditor.see(key, record))
                    .await?;
                Ok(auditor.finish(retention))
            })
            .await
        }
    };
    judged.unwrap_or_else(|error| {
        auditor().give_up(redact(&format!(
            "the store could not be read back: {error}"
        )))
    })
}
