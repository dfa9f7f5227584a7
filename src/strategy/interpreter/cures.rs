//! The lightest changes that may end a race in a script that runs as it is written.

use indexmap::IndexSet;
use toml::{Table, Value, toml};

use super::Scripts;
use crate::results::race::{Change, RaceSearch};
use crate::strategy::subject::Candidate;
use crate::strategy::{ScriptChange, StrategyConfig};
use crate::workload::{Isolation, Override, ScriptSource};

/// None unless the strategy adds nothing to its scripts.
pub fn candidates(
    scripts: &Scripts,
    strategy: &StrategyConfig,
    search: &RaceSearch,
) -> Vec<Candidate> {
    if !matches!(scripts.change, ScriptChange::Nothing) || strategy.lock.is_some() {
        return Vec::new();
    }
    let (spec, workload) = (strategy.spec(), &strategy.workload);
    let candidate = |name: &str, change, mut table: Table| {
        let file = |(name, it): (&String, &ScriptSource)| {
            (
                name.clone(),
                it.file()
                    .map_or_else(|| Value::try_from(it).expect("it is TOML"), Value::from),
            )
        };
        if !spec.scripts.is_empty() {
            table.insert(
                "scripts".into(),
                Table::from_iter(spec.scripts.iter().map(file)).into(),
            );
        }
        if let Some(level) = spec
            .isolation
            .filter(|_| !matches!(change, Change::Level(_)))
        {
            table.insert(
                "isolation".into(),
                Value::try_from(level).expect("it is TOML"),
            );
        }
        let label = format!("cure-{name}");
        let added = Override::new(
            &format!("strategy.{label}"),
            &Value::from(table).to_string(),
        );
        Candidate {
            label,
            change,
            added,
        }
    };
    let lines = IndexSet::<_>::from_iter(
        search
            .witness
            .iter()
            .filter_map(|it| Some((&it.operation, it.line?))),
    );
    let mut all = Vec::new();
    for (class, program) in scripts.programs.iter().enumerate() {
        let selects = program
            .script
            .statements()
            .filter(|sql| sql.is_plain_select());
        for line in selects
            .map(|sql| sql.line)
            .filter(|line| lines.contains(&(&program.operation, *line)))
        {
            let mut table = toml! { use = "row-lock" };
            let name = match scripts.programs.len() {
                1 => format!("lock-{line}"),
                _ => format!("lock-{}-{line}", class + 1),
            };
            table.insert(
                "lines".into(),
                Table::from_iter([(program.operation.clone(), vec![line].into())]).into(),
            );
            all.push(candidate(
                &name,
                Change::LockLine(program.place(line)),
                table,
            ));
        }
    }
    if all.len() > 1 {
        all.push(candidate(
            "row-lock",
            Change::LockAll,
            toml! { use = "row-lock" },
        ));
    }
    let is_mysql = workload.store.kind == "mysql";
    if scripts
        .isolation
        .map_or(!is_mysql, |it| it == Isolation::ReadCommitted)
    {
        let table = toml! { use = "as-written" isolation = "repeatable-read" };
        all.push(candidate(
            "repeatable-read",
            Change::Level(Isolation::RepeatableRead),
            table,
        ));
    }
    all.push(candidate(
        "serializable",
        Change::Level(Isolation::Serializable),
        toml! { use = "serializable" },
    ));
    let lock = if is_mysql {
        "get-lock"
    } else {
        "advisory-lock"
    };
    let mut table = toml! { use = lock };
    // A lock of the session cannot work behind a pooler.
    if !workload.store.prepares() && !is_mysql {
        table.insert("scope".into(), "transaction".into());
    }
    all.push(candidate(lock, Change::NamedLock(lock.into()), table));
    all
}
