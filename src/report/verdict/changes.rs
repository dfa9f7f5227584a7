//! What a strategy changes in the user's own scripts or service, as something to do.

use crate::report::edits::edits;
use crate::results::figures::{listed, named};
use crate::results::{Cell, RunResult};
use crate::strategy::row_lock_clause;
use crate::workload::{Isolation, ScriptSource, StrategySpec};

const RETRY: &str = "and retry after a conflict";
const MOST_EDITS: usize = 3;

/// Like "add FOR UPDATE to book.sql:5". It is held against the user's own: the strategy that is
/// marked unsafe or has a race, or else the code as it is written.
pub fn of(result: &RunResult, label: &str) -> Option<String> {
    let workload = &result.workload;
    let spec = workload
        .strategy
        .get(label)
        .filter(|_| workload.can_be_stepped())?;
    let is_own = |(other, spec): &(&String, &StrategySpec)| {
        let mut rows = result.safety.iter().filter(|row| row.strategy == **other);
        *other != label
            && (spec.is_unsafe
                || rows.any(|row| {
                    row.race_status()
                        .is_some_and(|race| race.found_at.is_some())
                }))
    };
    let as_written = StrategySpec::default();
    let others = Vec::from_iter(workload.strategy.iter().filter(is_own));
    let (own_label, own) = others
        .first()
        .map_or(("", &as_written), |(label, spec)| (label.as_str(), *spec));
    let mut all = Vec::from_iter(workload.operation.keys().filter_map(|operation| {
        let [old, new] = [own_label, label].map(|label| workload.script_of(label, operation));
        edit(operation, old?, new?)
    }));
    let cell = result.cells.iter().find(|cell| cell.strategy == label);
    let places = cell.and_then(locked).map(|places| named(&places, "reads"));
    all.extend(match ([own, spec].map(row_lock_clause), places) {
        (_, Some(places)) if places.is_empty() => None,
        ([Some(old), Some(new)], places) if old != new => {
            let at = places
                .map(|places| format!(" at {places}"))
                .unwrap_or_default();
            Some(format!("replace {old} with {new}{at}"))
        }
        ([None, Some(new)], Some(places)) => Some(format!("add {new} to {places}")),
        ([None, Some(new)], None) => Some(format!("add {new} to the reads that {label} locks")),
        _ => None,
    });
    let level = |spec: &StrategySpec| {
        spec.isolation
            .or((spec.name() == "serializable").then_some(Isolation::Serializable))
    };
    let new_level = level(spec).filter(|new| Some(*new) != level(own));
    all.extend(new_level.map(|level| format!("run at {}, {RETRY}", level.sql())));
    let is_lock = !["as-written", "row-lock", "serializable", "none"].contains(&spec.name());
    all.extend(
        (is_lock && spec.name() != own.name())
            .then(|| format!("take each operation's `locks` with {}", spec.name())),
    );
    let setup = spec
        .setup
        .iter()
        .filter(|statement| !own.setup.contains(statement));
    // MySQL's own quotes are backticks.
    all.extend(setup.map(|statement| match statement.contains('`') {
        true => format!("run {statement} once"),
        false => format!("run `{statement}` once"),
    }));
    all.extend(
        (spec.service != own.service)
            .then(|| format!("run the service as strategy.{label}.service says")),
    );
    (!all.is_empty()).then(|| all.join("; "))
}

/// The sentence below a headline.
pub fn sentence(result: &RunResult, label: &str) -> Option<String> {
    let mut change = of(result, label)?;
    // A script can set a level too, and lockbench then retries for it.
    let cells = result.cells.iter().filter(|cell| cell.strategy == label);
    let retries = cells.map(|cell| cell.counts.retries.conflict + cell.counts.retries.deadlock);
    if retries.sum::<u64>() > 0 && !change.contains(RETRY) {
        change = format!("{change}, {RETRY}");
    }
    Some(format!("To use {label}, {change}."))
}

/// Where `row-lock` added a lock; none for another strategy.
pub fn locked(cell: &Cell) -> Option<Vec<String>> {
    let (lines, last) = (cell.info.locked_lines.as_ref()?, cell.trials.last()?);
    let lines = lines
        .iter()
        .filter(|line| !last.unlockable_lines.contains(line))
        .cloned();
    let reads = (!last.locked_tables.is_empty()).then(|| {
        format!(
            "each SELECT of {} within a transaction",
            listed(&last.locked_tables)
        )
    });
    Some(lines.chain(reads).collect())
}

/// A few edits are named. For more, the new script is.
fn edit(operation: &str, old: &ScriptSource, new: &ScriptSource) -> Option<String> {
    let (all, are_clear) = edits([old.text(), new.text()], |line| old.place(operation, line));
    let replaced = old.file().unwrap_or(operation);
    Some(match (all.len(), new.file()) {
        (0, _) => return None,
        (..=MOST_EDITS, _) if are_clear => all.join("; "),
        (_, Some(file)) => format!("replace {replaced} with {file}, from the workload's folder"),
        (_, None) => format!("run its own script for {operation}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(old: &str, new: &str) -> Option<String> {
        let [old, new] =
            [("old.sql", old), ("new.sql", new)].map(|(file, text)| ScriptSource::Text {
                file: Some(file.into()),
                text: text.replace(' ', "\n"),
            });
        edit("book", &old, &new)
    }

    #[test]
    fn up_to_three_edits_are_named_unless_one_has_no_clear_place() {
        let whole = "replace old.sql with new.sql, from the workload's folder";
        for (old, new, expected) in [
            ("a b c d", "a c d b", "move `b` from old.sql:2 to after `d`"),
            (
                "a b c d",
                "a B c",
                "change old.sql:2 to `B`; remove `d` from old.sql:4",
            ),
            ("a b", "x a b y", "add `x` at the start; add `y` after `b`"),
            (
                "a b c d e",
                "a d b c",
                "move `d` from old.sql:4 to after `a`; remove `e` from old.sql:5",
            ),
            ("a b c d", "A B C D", whole),
            ("a b a c", "a b a x c", whole),
        ] {
            assert_eq!(named(old, new).as_deref(), Some(expected));
        }
        assert_eq!(named("a b", "a --why b"), None);
    }
}
