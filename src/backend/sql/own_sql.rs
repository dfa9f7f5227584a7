//! The statements that a workload adds to its operations.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::statement::{Parameter, Statement, parameter_names};
use super::{Admin, Dialect};
use crate::backend::Setup;
use crate::model::{Error, Kind, Operation};
use crate::workload::{Drawer, Order, Problem, Workload, ensure, suggestion};

/// Any other could end the transaction, or outlast it.
const VERBS: [&str; 8] = [
    "SELECT", "WITH", "INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE", "CALL",
];

pub fn check(workload: &Workload) -> Result<(), Problem> {
    static VERB: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)^(?:[\s(]|--[^\n]*|/\*.*?\*/)*(\w*)").expect("the pattern is fixed")
    });
    for (name, operation) in &workload.operation {
        ensure(
            operation.kind != Kind::Read || operation.sql_before.is_empty(),
            &["operation", name, "sql_before"],
            "only a write has a transaction to share; put a read's statements in `sql`",
        )?;
        let [keys, _] = operation.keys().bounds();
        let verbs = if operation.kind == Kind::Read {
            &VERBS[..2]
        } else {
            &VERBS
        };
        let further_keys = (2..=keys).map(|key| format!(":key{key}"));
        let known: Vec<_> = [":key", ":amount", ":id"]
            .map(String::from)
            .into_iter()
            .chain(further_keys)
            .collect();
        for (field, statement) in
            operation
                .sql_fields()
                .into_iter()
                .flat_map(|(field, statements)| {
                    statements.iter().map(move |statement| (field, statement))
                })
        {
            let path = ["operation", name, field];
            ensure(
                workload.store.transactions,
                &path,
                "it shares the write's transaction, but store.transactions is false",
            )?;
            let verb = VERB
                .captures(statement)
                .map(|found| found[1].to_uppercase())
                .unwrap_or_default();
            let cure = format!(
                "`{verb}` cannot be part of this operation; start with one of {}",
                verbs.join(", ")
            );
            ensure(verbs.contains(&verb.as_str()), &path, cure)?;
            if let Some(unknown) =
                parameter_names(statement).find(|name| !known.contains(&name.to_lowercase()))
            {
                return Err(Problem::at(
                    &path,
                    format!(
                        "unknown parameter `{unknown}`; {}",
                        suggestion(unknown, &known)
                    ),
                ));
            }
        }
    }
    Ok(())
}

/// The first key is the one that was drawn first.
pub fn argument(operation: &Operation, trial: u64, parameter: Parameter, place: usize) -> i64 {
    match parameter {
        Parameter::Key => operation.keys_as_drawn().nth(place).map_or(0, i64::from),
        Parameter::Amount => operation.amount,
        _ => operation.id(trial) as i64,
    }
}

/// Runs each operation's statements once and rolls them back, so that a mistake shows before any
/// load.
pub async fn dry_run(dialect: &'static dyn Dialect, setup: &Setup) -> Result<(), Error> {
    for (name, spec) in setup
        .workload
        .operation
        .iter()
        .filter(|(_, spec)| !spec.sql.is_empty() || !spec.sql_before.is_empty())
    {
        let mut alone = (*setup.workload).clone();
        let mut operation = Operation::default();
        alone.operation.retain(|other, _| other == name);
        Drawer::new(&alone, 0, Order::Sorted).draw(0, &mut operation);
        let mut admin = Admin::connect(dialect, setup.store.address.first()).await?;
        admin.ask("BEGIN").await?;
        for text in spec.all_sql(&setup.names.table()) {
            let statement = Statement::prepared(&text, dialect);
            let bound = statement.parameters.iter().flatten();
            let arguments: Vec<_> = bound
                .map(|&(parameter, place)| {
                    argument(&operation, setup.names.number, parameter, place)
                })
                .collect();
            let tried = admin.execute(&statement, &arguments).await;
            tried.map_err(|cause| {
                Error::Input(format!("operation.{name}.sql: {cause}, in: {text}"))
            })?;
        }
        admin.ask("ROLLBACK").await?;
    }
    Ok(())
}
