//! Which `SELECT`s write. Only the server knows which names are routines, and what those do.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use super::program::Scripts;
use crate::backend::{Routine, Setup, StoreKind};
use crate::model::Error;
use crate::script::{Action, Token, Verb};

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
    let writers = writers(&store.snapshot(setup).await?.routines().await?);
    let mut scripts = scripts.clone();
    for program in &mut scripts.programs {
        for (command, locked) in program.script.commands.iter_mut().zip(&mut program.locked) {
            if let Action::Sql(sql) = &mut command.action
                && sql.verb == Verb::Read
                && (sql.words().iter().filter_map(Token::name)).any(|name| writers.contains(&name))
            {
                sql.verb = Verb::Write;
                locked.iter_mut().for_each(|sql| sql.verb = Verb::Write);
            }
        }
    }
    Ok(known.get_or_init(|| Arc::new(scripts)).clone())
}

/// In lower case, the names of those that may write, themselves or through another.
fn writers(routines: &[Routine]) -> HashSet<String> {
    let mut writers = HashSet::new();
    let mut others = Vec::new();
    for Routine { name, source } in routines {
        // A string counts too, as it may be run as SQL.
        let source = source.as_deref().unwrap_or("execute").to_lowercase();
        let words =
            source.split(|character: char| !character.is_alphanumeric() && character != '_');
        let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
        let writes = |(place, word): (usize, &&str)| match *word {
            "update" => place == 0 || !["for", "key"].contains(&words[place - 1]),
            "replace" => words[place + 1..].starts_with(&["into"]),
            _ => ["insert", "delete", "merge", "truncate", "execute"].contains(word),
        };
        match words.iter().enumerate().any(writes) {
            true => _ = writers.insert(name.to_lowercase()),
            false => others.push((name.to_lowercase(), source.clone())),
        }
    }
    loop {
        let calls_writer = |(_, source): &mut (String, String)| {
            let mut words =
                source.split(|character: char| !character.is_alphanumeric() && character != '_');
            words.any(|word| writers.contains(word))
        };
        let callers = Vec::from_iter(others.extract_if(.., calls_writer));
        if callers.is_empty() {
            return writers;
        }
        writers.extend(callers.into_iter().map(|(name, _)| name));
    }
}
