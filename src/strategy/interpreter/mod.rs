//! The user's own scripts as the subject: what a strategy makes of them, and running them.

mod attempt;
mod dry_run;
mod host;
mod measured;
mod program;
mod routines;
mod shared;

use std::rc::Rc;
use std::sync::Arc;

use super::StrategyConfig;
use super::guard::Guard;
use crate::backend::{ClientGroup, Setup};
use crate::model::Error;
pub use attempt::Interpreter;
pub use dry_run::dry_run;
pub use host::{Event, Host, Move};
pub use program::{Scripts, Unlockable};
pub use shared::Shared;

/// Connects the group's clients.
pub async fn open(
    strategy: &StrategyConfig,
    scripts: &Arc<Scripts>,
    group: &ClientGroup,
) -> Result<Vec<Interpreter>, Error> {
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
pub fn unlockable_lines(strategy: &StrategyConfig, setup: &Setup) -> Vec<String> {
    let lines = setup.shared(Unlockable::default).all().into_iter();
    let place =
        |(class, line): (usize, u32)| Some(strategy.subject.scripts()?.programs[class].place(line));
    lines.filter_map(place).collect()
}
