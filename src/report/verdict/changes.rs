//! What a strategy changes in the user's own scripts or service, as something to do.

use similar::{DiffTag, TextDiff};

use crate::results::figures::{listed, named};
use crate::results::{Cell, RunResult};
use crate::strategy::row_lock_clause;
use crate::workload::{Isolation, ScriptSource, StrategySpec};

const RETRY: &str = "and retry after a conflict";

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

/// One line that moved, changed, came or went is named. For more, the new script is.
fn edit(operation: &str, old: &ScriptSource, new: &ScriptSource) -> Option<String> {
    let [before, after] =
        [old, new].map(|script| Vec::from_iter(script.text().lines().map(str::trim)));
    let diff = TextDiff::from_slices(&before, &after);
    let (mut removed, mut added) = (Vec::new(), Vec::new());
    let is_code = |line: &str| !line.is_empty() && !line.starts_with("--");
    for change in diff
        .ops()
        .iter()
        .filter(|change| change.tag() != DiffTag::Equal)
    {
        removed.extend(change.old_range().filter(|line| is_code(before[*line])));
        added.extend(change.new_range().filter(|line| is_code(after[*line])));
    }
    let place = |line: usize| old.place(operation, line as u32 + 1);
    let follows = |line: usize| match after[..line].iter().rfind(|text| is_code(text)) {
        Some(text) => format!("after `{}`", text.trim_end_matches(';')),
        None => "at the start".into(),
    };
    Some(match (&removed[..], &added[..]) {
        ([], []) => return None,
        (&[from], &[to]) if before[from] == after[to] => format!(
            "move `{}` from {} to {}",
            after[to],
            place(from),
            follows(to)
        ),
        (&[from], &[to]) if from == to => format!("change {} to `{}`", place(from), after[to]),
        (&[from], []) => format!("remove `{}` from {}", before[from], place(from)),
        ([], &[to]) => format!("add `{}` {}", after[to], follows(to)),
        _ => match new.file() {
            Some(file) => format!(
                "replace {} with {file}, from the workload's folder",
                old.file().unwrap_or(operation)
            ),
            None => format!("run its own script for {operation}"),
        },
    })
}
