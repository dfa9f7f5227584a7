//! `GET_LOCK`. It has no shared mode.

use crate::backend::Namespace;
use crate::systems::sql::{Dialect, NamedLockSql, list};

pub struct GetLock;

fn name(names: &Namespace, key: usize) -> String {
    format!("CONCAT('{}', :key{key})", names.prefix())
}

impl NamedLockSql for GetLock {
    fn acquire(
        &self,
        dialect: &dyn Dialect,
        names: &Namespace,
        width: usize,
        _: bool,
        millis: u64,
    ) -> String {
        // MySQL rounds this time-out to whole seconds, so the statement's bound does the real work.
        let seconds = dialect.wait_seconds(millis);
        let get = |key| format!("GET_LOCK({}, {seconds})", name(names, key));
        let select = match width {
            1 => format!("SELECT {}", get(1)),
            // CASE takes the names in order and stops at the first that fails.
            _ => format!(
                "SELECT CASE {} ELSE 1 END",
                list(width, " ", |key| format!(
                    "WHEN {} IS NOT TRUE THEN 0",
                    get(key)
                ))
            ),
        };
        if millis == 0 {
            select
        } else {
            dialect.select_within(&select, millis)
        }
    }

    fn release_one(&self, names: &Namespace, _: bool) -> String {
        format!("SELECT RELEASE_LOCK({})", name(names, 1))
    }

    fn release_all(&self) -> String {
        "SELECT RELEASE_ALL_LOCKS() > 0".into()
    }
}
