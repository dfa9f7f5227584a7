//! The cures of a service's races. Each is a strategy, so it is tried before any code is changed.

use toml::{Table, Value};

use super::{Application, units};
use crate::backend::sandbox::TableShape;
use crate::races::Lead;
use crate::results::race::Change;
use crate::script::{Syntax, TokenKind, tokens};
use crate::strategy::StrategyConfig;
use crate::strategy::subject::{Candidate, Remedy};
use crate::workload::Isolation;

pub fn cure(
    application: &Application,
    strategy: &StrategyConfig,
    remedy: Remedy,
    faults: &[(Lead, usize)],
    tables: &[TableShape],
) -> Option<Candidate> {
    let (spec, workload) = (strategy.spec(), &strategy.workload);
    let (syntax, failures) = (
        workload.syntax(),
        faults.iter().map(|(_, failed)| *failed).max()?,
    );
    let own = Table::try_from(spec).ok()?;
    let mut fields = Table::from_iter(
        own.into_iter()
            .filter(|(name, _)| ["use", "service", "isolation", "setup"].contains(&name.as_str())),
    );
    let mut set = |name: &str, value: Value| fields.insert(name.into(), value);
    let mut changes = Vec::new();
    match remedy {
        Remedy::RowLock if failures == 0 => {
            let mut locked = Vec::new();
            for (lead, _) in faults {
                let written = application.rules.learnt().written.clone();
                let names = lead
                    .tables
                    .iter()
                    .filter_map(|table| Some(tables.get(*table)?.name.clone()));
                let own =
                    Vec::from_iter(names.filter(|name| written.contains(&name.to_lowercase())));
                (!own.is_empty() && lead.site.text.get(..6)?.eq_ignore_ascii_case("SELECT"))
                    .then_some(())?;
                for table in own
                    .into_iter()
                    .filter(|table| !locked.contains(table))
                    .collect::<Vec<_>>()
                {
                    let comment = tokens(&lead.statement, syntax).find(|token| {
                        token.kind == TokenKind::Blank && !token.text.trim().is_empty()
                    });
                    changes.push(Change::LockReads {
                        table: table.clone(),
                        statement: lead.site.text.to_string(),
                        comment: comment.map(|token| format!("{:.200}", token.text)),
                    });
                    locked.push(table);
                }
            }
            set("use", "row-lock".into());
            set("tables", locked.into());
        }
        Remedy::NamedLock => {
            let units = units(workload);
            let racing = faults
                .iter()
                .flat_map(|(lead, _)| [lead.operation, lead.rival])
                .map(|unit| &workload.operation[units[unit].0]);
            let named: Option<Vec<_>> = racing
                .map(|operation| Some(operation.locks.as_ref()?.all()))
                .collect();
            let mut locks = Vec::from_iter(indexmap::IndexSet::<_>::from_iter(
                named.unwrap_or_default().concat(),
            ));
            match failures + usize::from(locks.is_empty()) {
                0 => {}
                1 => {
                    set("granularity", "global".into());
                    locks.clear();
                }
                _ => return None,
            }
            set(
                "use",
                if syntax == Syntax::MySql {
                    "get-lock"
                } else {
                    "advisory-lock"
                }
                .into(),
            );
            changes.push(Change::LockRequest { locks });
        }
        Remedy::Level(level) if failures == 0 => {
            let usual = if syntax == Syntax::MySql {
                Isolation::RepeatableRead
            } else {
                Isolation::ReadCommitted
            };
            (application.rules.isolation.unwrap_or(usual) < level).then_some(())?;
            set("isolation", Value::try_from(level).ok()?);
            changes.push(Change::Level(level));
        }
        Remedy::UniqueIndex if failures == 0 => {
            let mut setup = spec.setup.to_vec();
            for (lead, _) in faults {
                let duplicate = lead.duplicate.as_ref()?;
                let table = tables.get(duplicate.table)?;
                // The read that found no row names the columns that must be unique.
                let condition = lead
                    .site
                    .text
                    .to_lowercase()
                    .rsplit_once("where")
                    .map(|(_, condition)| condition.to_owned())
                    .unwrap_or_default();
                let is_compared = |name: &str| {
                    tokens(&condition, syntax).any(|token| {
                        token
                            .name()
                            .is_some_and(|word| word.eq_ignore_ascii_case(name))
                    })
                };
                let is_wanted = |place: &usize| {
                    duplicate.column.map_or(
                        is_compared(&table.columns[*place].name) && !table.key.contains(place),
                        |column| column == *place,
                    )
                };
                let columns = Vec::from_iter(
                    (0..table.columns.len())
                        .filter(is_wanted)
                        .map(|place| table.columns[place].sql_name.as_str()),
                );
                (!columns.is_empty()).then_some(())?;
                let name = if syntax == Syntax::MySql {
                    format!("unique_{} ", setup.len() + 1)
                } else {
                    String::new()
                };
                let statement = format!(
                    "CREATE UNIQUE INDEX {name}ON {} ({})",
                    table.sql_name,
                    columns.join(", ")
                );
                setup.push(statement.clone());
                changes.push(Change::Migration { statement });
            }
            set("setup", setup.into());
        }
        _ => return None,
    }
    Some(Candidate {
        changes,
        strategy: fields,
    })
}
