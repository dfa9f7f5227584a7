//! The statements that a workload adds to its operations.

use super::statement::{Parameter, Statement, is_several, parameter_names};
use super::{Admin, Dialect};
use crate::backend::Setup;
use crate::model::{Error, Kind, Operation, regex};
use crate::workload::{Drawer, Order, Origin, Problem, Workload, ensure, suggestion};

/// Any other could end the transaction, or outlast it.
const VERBS: [&str; 8] = [
    "SELECT", "WITH", "INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE", "CALL",
];

/// A statement's first word, in capitals.
pub fn verb(statement: &str) -> String {
    let verb_pattern = regex!(r"(?s)^(?:[\s(]|--[^\n]*|/\*.*?\*/)*(\w*)");
    verb_pattern
        .captures(statement)
        .map(|found| found[1].to_uppercase())
        .unwrap_or_default()
}

pub fn check(workload: &Workload) -> Result<(), Problem> {
    for (name, operation) in &workload.operation {
        ensure(
            operation.kind() != Kind::Read || operation.sql_before.is_empty(),
            &["operation", name, "sql_before"],
            "only a write has a transaction to share; put a read's statements in `sql`",
        )?;
        let [keys, _] = workload.keys_of(operation);
        let verbs = if operation.kind() == Kind::Read {
            &VERBS[..2]
        } else {
            &VERBS
        };
        let further_keys =
            (2..=keys).flat_map(|key| [format!(":key{key}"), format!(":amount{key}")]);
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
            let verb = verb(statement);
            let cure = format!(
                "`{verb}` cannot be part of this operation; start with one of {}",
                verbs.join(", ")
            );
            ensure(verbs.contains(&verb.as_str()), &path, cure)?;
            // A server refuses to prepare several, but would run them as text.
            ensure(
                workload.store.prepares() || !is_several(statement),
                &path,
                "it holds several statements; write them as a list",
            )?;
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

/// `place` counts the operation's keys as they were drawn. A key is its number in its own table.
pub fn argument(setup: &Setup, operation: &Operation, parameter: Parameter, place: usize) -> i64 {
    let item = || operation.items_as_drawn()[place];
    match parameter {
        Parameter::Key => setup.layout.tables.local(item().key).into(),
        Parameter::Amount => item().amount,
        _ => (setup.first_id + operation.number) as i64,
    }
}

/// Runs each operation's statements once and rolls them back, so that a mistake shows before any
/// load.
pub async fn dry_run(dialect: &'static dyn Dialect, setup: &Setup) -> Result<(), Error> {
    for (class, (name, spec)) in setup.workload.operation.iter().enumerate() {
        if spec.sql.is_empty() && spec.sql_before.is_empty() {
            continue;
        }
        let mut operation = Operation::default();
        Drawer::new(&setup.workload, 0, Order::Sorted).draw_from(
            Origin::Own { class },
            0,
            &mut operation,
        );
        let mut admin = Admin::connect(dialect, setup.store.address.first()).await?;
        if !setup.workload.store.prepares() {
            admin.send_as_text();
        }
        admin.ask("BEGIN").await?;
        for text in spec.all_sql(&setup.names.table()) {
            let statement = Statement::prepared(&text, dialect);
            let bound = statement.parameters.iter().flatten();
            let arguments: Vec<_> = bound
                .map(|&(parameter, place)| argument(setup, &operation, parameter, place))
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
