//! Advisory locks. A session's lock that times out may be held all the same, so every failed
//! attempt is followed by an unlock.

use crate::backend::Namespace;
use crate::systems::sql::{Dialect, NamedLockSql, list};

pub enum AdvisoryLock {
    Session,
    Transaction,
}

/// The names are numbers, so each trial has its own far-off range of them.
fn name(names: &Namespace, key: usize) -> String {
    format!("hashtextextended('{}', 0) # :key{key}", names.prefix())
}

fn mode(shared: bool) -> &'static str {
    if shared { "_shared" } else { "" }
}

impl NamedLockSql for AdvisoryLock {
    fn acquire(
        &self,
        _: &dyn Dialect,
        names: &Namespace,
        width: usize,
        shared: bool,
        millis: u64,
    ) -> String {
        let take = |key| {
            let scope = match self {
                Self::Session => "",
                Self::Transaction => "_xact",
            };
            let call = format!("advisory{scope}_lock{}({})", mode(shared), name(names, key));
            let left = match (millis, key) {
                (0, _) => return format!("WHEN NOT pg_try_{call} THEN 0"),
                (_, 1) => format!("'{millis}'"),
                _ => format!(
                    "greatest(1, {millis} - 1000 * extract(epoch FROM clock_timestamp() - \
                     statement_timestamp()))::int::text"
                ),
            };
            format!(
                "WHEN set_config('lock_timeout', {left}, true) IS NULL THEN 0 WHEN pg_{call} IS \
                 NULL THEN 0"
            )
        };
        // CASE is the one way to have calls made in order.
        format!("SELECT CASE {} ELSE 1 END", list(width, " ", take))
    }

    fn for_transaction(&self) -> Option<&'static dyn NamedLockSql> {
        Some(&Self::Transaction)
    }

    fn release_one(&self, names: &Namespace, shared: bool) -> String {
        format!(
            "SELECT pg_advisory_unlock{}({})::int",
            mode(shared),
            name(names, 1)
        )
    }

    fn release_all(&self) -> String {
        "SELECT 1 FROM pg_advisory_unlock_all()".into()
    }
}
