//! What a workload of scripts, or with checks, must satisfy.

use super::limits::{MAX_OPERATIONS, check_name};
use super::{Problem, Workload, ensure};

pub fn check_scripts(workload: &Workload) -> Result<(), Problem> {
    let (store, runs_scripts) = (&workload.store, workload.runs_scripts());
    let runs_own_code = workload.runs_own_code();
    let needs_sql = runs_own_code || !workload.check.is_empty() || !store.schema().is_empty();
    ensure(
        !needs_sql || ["mysql", "postgres"].contains(&store.kind.as_str()),
        &["store", "kind"],
        "scripts, a [service], checks and a schema need a SQL store; write \"mysql\" or \"postgres\"",
    )?;
    ensure(
        !store.is_existing() || store.schema().is_empty(),
        &["store", "existing"],
        "it stands in place of a schema; remove one of the two",
    )?;
    ensure(
        !store.is_existing() || runs_own_code,
        &["store", "existing"],
        "it is for scripts and requests; `http` or `sql` reaches the URL's database without it",
    )?;
    ensure(
        store.transactions || !runs_own_code,
        &["store", "transactions"],
        "your code has its own transactions, or none; remove this",
    )?;
    ensure(
        !workload.has_requests() || workload.holder_faults().next().is_none(),
        &["fault"],
        "lockbench cannot reach into a service; aim a freeze or a restart at the strategy's label, or at a server",
    )?;
    let too_many = format!("the limit is {MAX_OPERATIONS} checks");
    ensure(workload.check.len() <= MAX_OPERATIONS, &["check"], too_many)?;
    for name in workload.check.keys() {
        check_name(name, &["check", name])?;
    }
    for (name, operation) in &workload.operation {
        let field = |field| ["operation", name, field];
        ensure(
            operation.script.is_some() == runs_scripts,
            &["operation", name],
            "a workload's operations are all scripts, or none is; write this one as a script too",
        )?;
        for (name, is_given) in [
            ("kind", operation.kind.is_some()),
            ("steps", !operation.steps.is_empty()),
            ("guarded", operation.guarded.is_some()),
            ("sql", !operation.sql.is_empty()),
            ("sql_before", !operation.sql_before.is_empty()),
        ] {
            ensure(
                !is_given || !runs_own_code,
                &field(name),
                if runs_scripts {
                    "the script says what the operation does; remove this"
                } else {
                    "the requests say what the operation does; remove this"
                },
            )?;
        }
        for (name, is_given) in [
            ("locks", operation.locks.is_some()),
            ("draw", !operation.draw.is_empty()),
        ] {
            ensure(!is_given || runs_own_code, &field(name), ONLY_OWN_CODE)?;
        }
        ensure(
            operation.on_error.is_empty() || runs_scripts,
            &field("on_error"),
            ONLY_SCRIPTS,
        )?;
        for code in operation.on_error.keys() {
            let is_code =
                (4..=5).contains(&code.len()) && code.bytes().all(|it| it.is_ascii_alphanumeric());
            ensure(
                is_code,
                &["operation", name, "on_error", code],
                "write a SQLSTATE like 23505, or MySQL's number like 1062",
            )?;
        }
    }
    for (label, strategy) in &workload.strategy {
        ensure(
            strategy.setup.is_empty() || workload.has_own_database(),
            &["strategy", label, "setup"],
            "it runs on a copy of the data, and only store.schema makes one; give a schema, or remove this",
        )?;
        ensure(
            strategy.scripts.is_empty() || runs_scripts,
            &["strategy", label, "scripts"],
            ONLY_SCRIPTS,
        )?;
        ensure(
            strategy.isolation.is_none() || runs_own_code,
            &["strategy", label, "isolation"],
            ONLY_OWN_CODE,
        )?;
    }
    Ok(())
}

const ONLY_SCRIPTS: &str = "it is for operations that have a `script`; remove this";
const ONLY_OWN_CODE: &str = "it is for operations that have a `script` or requests; remove this";
