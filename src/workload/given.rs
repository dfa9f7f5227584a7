//! The variables that an operation is given by its `draw` and its `capture`, and those that its requests use.

use super::request::placeholders;
use super::{OperationSpec, Problem, Workload, ensure};
use crate::model::regex;
use crate::script::{Expression, Names, Script, Slot, Sql, Value, Verb};

#[derive(Debug, Clone, PartialEq)]
pub enum Drawn {
    Value(Expression),
    /// One of its rows. Each column is a variable, whose name is the draw's, `_` and the column's.
    Row(Sql),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Given {
    pub draws: Vec<(Slot, Drawn)>,
    captured: Vec<Slot>,
    /// What the requests and the draws read, but for what is captured.
    pub used: Vec<Slot>,
}

/// The variable behind a placeholder like `buyer.token`.
pub fn variable_name(placeholder: &str) -> String {
    placeholder.replace('.', "_")
}

impl Given {
    pub(super) fn of(
        name: &str,
        operation: &OperationSpec,
        workload: &Workload,
        names: &mut Names,
    ) -> Result<Self, Problem> {
        let name_pattern = regex!(r"^\w+$");
        let mut given = Self::default();
        for (target, text) in &operation.draw {
            let (path, text) = (
                ["operation", name, "draw", target],
                Value::from(text).to_string(),
            );
            ensure(
                name_pattern.is_match(target),
                &path,
                "a name has only letters, digits and _",
            )?;
            let drawn = Drawn::parse(&text, target, workload, names)
                .map_err(|why| Problem::at(&path, why))?;
            if let Drawn::Value(expression) = &drawn {
                given.used.extend(expression.variables());
            }
            given.draws.push((names.add(target), drawn));
        }
        for (place, request) in operation.request.iter().enumerate() {
            for (field, text) in request.texts() {
                for used in placeholders(text)
                    .filter(|used| !["keys", "amounts", "operation", "port"].contains(used))
                {
                    let slot = names.add(&variable_name(used));
                    let is_late = operation.request[place..]
                        .iter()
                        .any(|later| later.capture.contains_key(used))
                        && !given.sets(slot, names);
                    let path = ["operation", name, "request", &place.to_string(), field];
                    ensure(
                        !is_late,
                        &path,
                        format!(
                            "{{{used}}} is captured only by this request or a later one; capture it earlier"
                        ),
                    )?;
                    given.used.push(slot);
                }
            }
            given
                .captured
                .extend(request.capture.keys().map(|target| names.add(target)));
        }
        Ok(given)
    }

    pub fn is_captured(&self, slot: Slot) -> bool {
        self.captured.contains(&slot)
    }

    pub fn sets(&self, slot: Slot, names: &Names) -> bool {
        let is_column = |own: Slot| {
            names
                .name(slot)
                .strip_prefix(names.name(own))
                .is_some_and(|rest| rest.starts_with('_'))
        };
        let sets = |(own, drawn): &(Slot, Drawn)| {
            *own == slot || (matches!(drawn, Drawn::Row(_)) && is_column(*own))
        };
        self.is_captured(slot) || self.draws.iter().any(sets)
    }
}

impl Drawn {
    fn parse(
        text: &str,
        target: &str,
        workload: &Workload,
        names: &mut Names,
    ) -> Result<Self, String> {
        if !regex!(r"(?i)^[\s(]*(select|with|values|table)\b").is_match(text) {
            return Expression::drawing(text, target, names).map(Self::Value);
        }
        let script =
            Script::parse(text, workload.syntax(), names).map_err(|mistake| mistake.message)?;
        let query = script
            .statements()
            .find(|sql| script.commands.len() == 1 && sql.verb == Verb::Read);
        query
            .cloned()
            .map(Self::Row)
            .ok_or("it must be one SELECT".into())
    }
}
