//! A trial's data: making it, auditing it and removing it.

use super::load::RunContext;
use super::templates::{Templates, setup_in_template};
use crate::audit::{Audit, Checker};
use crate::backend::Setup;
use crate::engine::TrialState;
use crate::external::service::Pending;
use crate::model::{Error, Halt, redact};
use crate::servers::with_retries;
use crate::strategy::StrategyConfig;

/// The user's own data, which may outlast a trial.
#[derive(Default)]
pub struct OwnTables {
    /// The setup that has run, until its teardown does.
    standing: Option<Vec<String>>,
    pub pending_writes: Pending,
    pub templates: Templates,
}

impl OwnTables {
    /// Makes all of a trial's data: its database, lockbench's table, and what `store.setup` makes.
    /// [`Self::remove`] must follow, even if this fails.
    pub async fn make(
        &mut self,
        run: &RunContext<'_>,
        strategy: &StrategyConfig,
        setup: &Setup,
    ) -> Result<(), Halt> {
        if strategy.workload.has_own_database() {
            self.templates.copy_for(run, strategy, setup).await?;
            let in_template = setup_in_template(&strategy.workload);
            self.standing = (!in_template.is_empty()).then(|| in_template.into());
        }
        run.observer.step("making the data");
        let loading = run.control.interrupt.unless(load(strategy, setup));
        loading.await.ok_or(Halt::Interrupted)??;
        self.set_up(strategy, setup).await?;
        let own = strategy.spec().setup.on(&setup.names.table());
        let set_up = strategy.store.run_script(setup, &own).await;
        Ok(set_up.map_err(|error| error.context(format!("strategy.{}.setup", strategy.label)))?)
    }

    /// Removes what a trial made on its servers; with `keeps_store`, only on the others. It goes on
    /// after an error, and returns the first.
    pub async fn remove(
        &mut self,
        run: &mut RunContext<'_>,
        strategy: &StrategyConfig,
        setup: &Setup,
        keeps_store: bool,
    ) -> Result<(), Error> {
        let kept = strategy.store_server().filter(|_| keeps_store);
        run.observer.step("tidying up");
        let mut removed = match kept {
            None => self.tear_down(strategy, setup).await,
            Some(_) => Ok(()),
        };
        let kept = kept.or(strategy
            .store_server()
            .filter(|_| self.templates.needs(&setup.names)));
        for role in strategy
            .servers()
            .filter(|role| kept.as_ref() != Some(role))
        {
            removed = removed.and(run.servers.clear(run.study, &role, &setup.names).await);
        }
        removed
    }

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

    async fn tear_down(&mut self, strategy: &StrategyConfig, setup: &Setup) -> Result<(), Error> {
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

async fn load(strategy: &StrategyConfig, setup: &Setup) -> Result<(), Error> {
    if !strategy.workload.has_trial_table() {
        return Ok(());
    }
    strategy
        .store
        .load(setup)
        .await
        .map_err(|error| error.context("cannot make the trial's data"))
}

pub async fn audit(checkers: &[Box<dyn Checker>], state: &TrialState) -> Audit {
    let mut parts = Vec::new();
    for checker in checkers {
        let checked =
            with_retries(async || checker.check(&state.ledger, state.ticks_due()).await).await;
        parts.push(checked.unwrap_or_else(|error| {
            Audit::unknown(redact(&format!(
                "the store could not be read back: {error}"
            )))
        }));
    }
    Audit {
        acknowledged_writes: state.ledger.acknowledged_writes(),
        ..Audit::join(parts)
    }
}
