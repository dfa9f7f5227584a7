//! What the search for races can know of a script before it runs: its statements, and its conditions.

use super::program::Program;
use crate::races::{Branch, Outline, Site};
use crate::script::{Action, Names, Slot, Sql, Verb};
use crate::workload::Compiled;

pub fn site(sql: &Sql) -> Site {
    Site {
        line: (sql.line > 0).then_some(sql.line),
        text: sql.text.as_str().into(),
    }
}

pub fn outline(program: &Program, compiled: &Compiled) -> Outline {
    let script = &program.script;
    let mut outline = Outline {
        name: program.operation.clone(),
        ..Outline::default()
    };
    let used = script.variables();
    let given = compiled
        .names
        .iter()
        .filter(|(slot, _)| used.contains(slot));
    outline
        .constants
        .extend(given.filter_map(|(slot, _)| compiled.initial.get(slot)?.float().ok()));
    for (id, command) in script.commands.iter().enumerate() {
        match &command.action {
            // A lock that belongs to the transaction sends the BEGIN itself.
            Action::Sql(sql) if sql.verb == Verb::Begin => {}
            Action::Sql(sql) => {
                outline.statements.push(site(sql));
                outline.constants.extend(
                    sql.effects
                        .names
                        .iter()
                        .filter_map(|word| word.parse::<f64>().ok()),
                );
            }
            Action::Jump {
                unless: Some(condition),
                ..
            } => {
                let inputs = inputs(program, id, condition.variables(), &compiled.names);
                outline.branches.push(Branch {
                    id,
                    line: command.line,
                    inputs,
                });
                outline.constants.extend(condition.constants());
            }
            _ => {}
        }
    }
    outline
}

/// Each statement before the command at `place`, and its column, from which one of `wanted` may come.
fn inputs(
    program: &Program,
    place: usize,
    mut wanted: Vec<Slot>,
    names: &Names,
) -> Vec<(Site, String)> {
    let mut inputs = Vec::new();
    for command in program.script.commands[..place].iter().rev() {
        match &command.action {
            Action::Set(target, expression) if wanted.contains(target) => {
                wanted.extend(expression.variables())
            }
            Action::Sql(sql) => {
                let counts = wanted
                    .extract_if(.., |slot| *slot == Names::ROW_COUNT)
                    .count()
                    > 0;
                inputs.extend(counts.then(|| (site(sql), String::new())));
                for slot in &wanted {
                    let name = names.name(*slot).to_lowercase();
                    let mut ends = name.char_indices().map(|(start, _)| &name[start..]);
                    let column = ends.find(|column| sql.captures(column, names) == Some(*slot));
                    inputs.extend(column.map(|column| (site(sql), column.to_owned())));
                }
            }
            _ => {}
        }
    }
    inputs
}
