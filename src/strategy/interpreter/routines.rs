//! Which `SELECT`s write. Only the server knows which names are routines, and what those do.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use super::program::Scripts;
use crate::backend::{Routine, Setup, StoreKind};
use crate::model::Error;
use crate::script::{Action, Effects, Syntax, Verb};

/// `scripts`, with each `SELECT` that calls a routine which may write classed as a write.
pub async fn resolve(
    store: &dyn StoreKind,
    scripts: &Scripts,
    setup: &Setup,
) -> Result<Arc<Scripts>, Error> {
    let known = setup.shared(OnceLock::<Arc<Scripts>>::new);
    if let Some(resolved) = known.get() {
        return Ok(resolved.clone());
    }
    let writers = writers(
        &store.snapshot(setup).await?.routines().await?,
        setup.workload.syntax(),
    );
    let mut scripts = scripts.clone();
    for program in &mut scripts.programs {
        for (command, locked) in program.script.commands.iter_mut().zip(&mut program.locked) {
            if let Action::Sql(sql) = &mut command.action
                && sql.verb == Verb::Read
                && sql.effects.names.iter().any(|name| writers.contains(name))
            {
                sql.verb = Verb::Write;
                locked.iter_mut().for_each(|sql| sql.verb = Verb::Write);
            }
        }
    }
    Ok(known.get_or_init(|| Arc::new(scripts)).clone())
}

/// The trial's scripts, once they have been resolved.
pub fn resolved(setup: &Setup) -> Option<Arc<Scripts>> {
    setup.shared(OnceLock::<Arc<Scripts>>::new).get().cloned()
}

/// In lower case, the names of those that may write, themselves or through another.
fn writers(routines: &[Routine], syntax: Syntax) -> HashSet<String> {
    let (mut writers, mut others) = (HashSet::new(), Vec::new());
    for Routine { name, source } in routines {
        let effects = source.as_ref().map(|source| Effects::of(source, syntax).1);
        match effects.filter(|effects| !effects.may_write_anywhere()) {
            Some(effects) => others.push((name.to_lowercase(), effects)),
            None => _ = writers.insert(name.to_lowercase()),
        }
    }
    loop {
        let calls_writer = |(_, effects): &mut (_, Effects)| {
            effects.names.iter().any(|name| writers.contains(name))
        };
        let callers = Vec::from_iter(others.extract_if(.., calls_writer));
        if callers.is_empty() {
            return writers;
        }
        writers.extend(callers.into_iter().map(|(name, _)| name));
    }
}
