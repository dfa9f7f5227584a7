//! The user's own scripts as the subject: what a strategy makes of them, and running them.

mod attempt;
mod cures;
mod dry_run;
mod editor;
mod host;
mod measured;
mod outline;
mod program;
mod routines;
mod shared;
mod stepped;

use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;

use super::draws::Draws;
use super::guard::Guard;
use super::subject::{Candidate, Remedy, Steppable};
use super::{Checks, ScriptChange, StrategyConfig};
use crate::backend::sandbox::{Sandbox, TableShape};
use crate::backend::{ClientGroup, Setup};
use crate::model::Error;
use crate::races::{Effort, Lab, Lead};
use crate::script::Verb;
pub use attempt::Interpreter;
pub use dry_run::dry_run;
pub use host::{Event, Host, Upcoming};
pub use program::{Scripts, Unlockable};
pub use routines::resolved;
use shared::Shared;
use stepped::ScriptActor;

/// Connects the group's clients.
pub async fn open(
    strategy: &StrategyConfig,
    scripts: &Arc<Scripts>,
    group: &ClientGroup,
) -> Result<Vec<Interpreter>, Error> {
    Draws::load(strategy.store, &group.setup).await?;
    let scripts = &routines::resolve(strategy.store, scripts, &group.setup).await?;
    let sessions = strategy
        .store
        .open_scripts(group, scripts.isolation)
        .await?;
    let mut guards = Guard::open(strategy.lock, group).await?.into_iter();
    let shared = Rc::new(Shared::new(scripts, &group.setup));
    let client = |(session, number): (_, &u32)| {
        Interpreter::new(shared.clone(), session, guards.next(), *number)
    };
    Ok(sessions
        .into_iter()
        .zip(&group.clients)
        .map(client)
        .collect())
}

/// The `SELECT`s that the server has refused to lock in this trial, like "book.sql:4".
pub fn unlockable_lines(setup: &Setup) -> Vec<String> {
    let lines = setup.shared(Unlockable::default).all().into_iter();
    let place =
        |(operation, line): (usize, u32)| Some(resolved(setup)?.programs[operation].place(line));
    lines.filter_map(place).collect()
}

#[async_trait(?Send)]
impl Steppable for Arc<Scripts> {
    async fn open_lab(
        &self,
        strategy: &StrategyConfig,
        setup: &Arc<Setup>,
        _: &mut dyn Sandbox,
    ) -> Result<Lab, Error> {
        Draws::load(strategy.store, setup).await?;
        if let Some(lock) = strategy.lock {
            lock.prepare(setup).await?;
        }
        dry_run(strategy.store, self, setup).await?;
        let open = async |client| ScriptActor::open(strategy, self, setup, client).await;
        let outline = |program| outline::outline(program, &setup.workload.compiled);
        Ok(Lab {
            rules: Box::new(Checks::new(strategy.store, setup).await?),
            waits: strategy.store.watch_sessions(setup).await?,
            actors: [open(0).await?, open(1).await?],
            operations: self.programs.iter().map(outline).collect(),
            workload: setup.workload.clone(),
            isolation: self.isolation,
            effort: Effort::FULL,
            further_table: None,
            has_memory: false,
        })
    }

    fn commits_in_parts(&self) -> bool {
        self.programs
            .iter()
            .filter(|program| !program.is_wrapped)
            .any(|program| {
                let (mut is_open, mut parts) = (false, 0);
                for sql in program.script.statements() {
                    is_open = sql.verb == Verb::Begin || (is_open && sql.verb != Verb::Commit);
                    parts +=
                        u32::from(sql.verb == Verb::Begin || (sql.verb == Verb::Write && !is_open));
                }
                parts > 1
            })
    }

    fn cure(
        &self,
        strategy: &StrategyConfig,
        remedy: Remedy,
        faults: &[(Lead, usize)],
        tables: &[TableShape],
    ) -> Option<Candidate> {
        let adds_nothing = matches!(self.change, ScriptChange::Nothing) && strategy.lock.is_none();
        adds_nothing.then(|| cures::cure(self, strategy, remedy, faults, tables))?
    }
}
