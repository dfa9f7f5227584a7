//! Checks a workload's strategy tables against the registry, and fills in their defaults.

use super::registry::{Row, STORES, STRATEGIES, SYSTEMS};
use crate::backend::{LockKind, LockTraits, Scheme, StoreKind};
use crate::workload::{Problem, Span, StrategySpec, Workload, ensure, plain_text, suggestion};

const COMMON_FIELDS: [&str; 12] = [
    "use",
    "unsafe",
    "order",
    "retry",
    "server",
    "then",
    "granularity",
    "lease",
    "renew",
    "fencing",
    "nodes",
    "append_only",
];

pub fn store(workload: &Workload) -> Result<&'static dyn StoreKind, Problem> {
    let kind = &workload.store.kind;
    let unknown = || {
        Problem::at(
            &["store", "kind"],
            format!("unknown store `{kind}`; {}", suggestion(kind, STORES.iter().map(|store| store.name()))),
        )
    };
    STORES.iter().copied().find(|store| store.name() == kind).ok_or_else(unknown)
}

/// The lock and the store's scheme that `spec` stands for.
pub fn strategy(
    label: &str,
    spec: &mut StrategySpec,
    workload: &Workload,
) -> Result<(Option<&'static dyn LockKind>, Scheme), Problem> {
    let field = |name| ["strategy", label, name];
    let Some(row) = STRATEGIES.iter().find(|row| row.name == spec.name()) else {
        let (name, hint) = (spec.name(), suggestion(spec.name(), STRATEGIES.iter().map(|row| row.name)));
        return Err(if name == label {
            Problem::at(
                &["strategy", label],
                format!("unknown strategy `{name}`; {hint} (a label of your own needs use = \"NAME\")"),
            )
        } else {
            Problem::at(&field("use"), format!("unknown strategy `{name}`; {hint}"))
        });
    };
    check_choices(label, spec, row)?;
    check_common_fields(label, spec, row, workload)?;

    let guard = match &spec.then {
        None => row,
        Some(then) => {
            let schemes = || {
                STRATEGIES
                    .iter()
                    .filter(|row| matches!(row.scheme, Scheme::RowLock | Scheme::Optimistic | Scheme::Serializable))
            };
            let unknown = || {
                Problem::at(
                    &field("then"),
                    format!(
                        "a lock cannot stand in front of `{then}`; {}",
                        suggestion(then, schemes().map(|row| row.name))
                    ),
                )
            };
            schemes().find(|row| row.name == then).ok_or_else(unknown)?
        }
    };
    check_store_serves(label, guard, row.lock.is_some(), workload)?;
    ensure(
        !spec.is_fenced() || spec.then.is_none(),
        &field("fencing"),
        "the store's own scheme already guards the write; remove `fencing` or `then`",
    )?;

    if let Some(lock) = row.lock {
        lock.settle(spec, workload).map_err(|(name, message)| Problem::at(&field(name), message))?;
        let traits = lock.traits();
        spec.granularity.get_or_insert_default();
        spec.lease = traits.expires.then(|| spec.lease());
        spec.renew = traits.expires.then(|| spec.renew.unwrap_or(false));
        spec.fencing = traits.fences.then(|| spec.is_fenced());
        spec.nodes = spec.nodes.or(traits.nodes.first().copied());
    }
    for choice in row.choices() {
        spec.own.entry(choice.name.into()).or_insert(choice.values[0].into());
    }
    spec.is_unsafe |= row.lock.is_none() && row.scheme == Scheme::Plain;
    Ok((row.lock, guard.scheme))
}

fn check_choices(label: &str, spec: &StrategySpec, row: &Row) -> Result<(), Problem> {
    for (name, value) in &spec.own {
        let path = ["strategy", label, name];
        let Some(choice) = row.choices().iter().find(|choice| choice.name == name) else {
            let known = row.choices().iter().map(|choice| choice.name).chain(COMMON_FIELDS);
            return Err(Problem::at(
                &path,
                format!("unknown field `{name}` for {}; {}", row.name, suggestion(name, known)),
            ));
        };
        let value = plain_text(value);
        ensure(
            choice.values.contains(&value.as_str()),
            &path,
            format!("unknown value `{value}`; {}", suggestion(&value, choice.values)),
        )?;
    }
    Ok(())
}

fn check_common_fields(label: &str, spec: &StrategySpec, row: &Row, workload: &Workload) -> Result<(), Problem> {
    let traits = row.lock.map_or(LockTraits::PLAIN, |lock| lock.traits());
    let (is_lock, system) = (row.lock.is_some(), row.lock.and_then(|lock| lock.system(workload)));
    for (name, given, honoured, because) in [
        ("then", spec.then.is_some(), is_lock, "is the store's own scheme, not a lock in front of it"),
        ("granularity", spec.granularity.is_some(), is_lock, "is the store's own scheme, which works by row"),
        ("server", spec.server.is_some(), system.is_some(), "has no server of its own"),
        ("lease", spec.lease.is_some(), traits.expires, "does not expire"),
        ("renew", spec.renew == Some(true), traits.expires, "does not expire"),
        ("fencing", spec.is_fenced(), traits.fences, "has no rising token"),
        ("nodes", spec.nodes.is_some(), !traits.nodes.is_empty(), "is not a cluster"),
        (
            "append_only",
            spec.append_only.is_some(),
            system.is_some_and(|system| system.name() == "redis"),
            "has no Redis server of its own",
        ),
    ] {
        ensure(!given || honoured, &["strategy", label, name], format!("{} {because}; remove this", row.name))?;
    }
    ensure(spec.lease() >= Span::millis(1), &["strategy", label, "lease"], "must be at least 1ms")?;
    let sizes = traits.nodes.iter().map(u32::to_string).collect::<Vec<_>>().join(" or ");
    ensure(
        spec.nodes.is_none_or(|nodes| traits.nodes.contains(&nodes)),
        &["strategy", label, "nodes"],
        format!("must be {sizes}"),
    )?;
    if let Some((server, own)) = spec.server.as_ref().zip(system) {
        let is_plain =
            !server.is_empty() && server.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let is_taken = server == "rtt" || SYSTEMS.iter().any(|system| system.name() == server && server != own.name());
        ensure(
            is_plain && !is_taken,
            &["strategy", label, "server"],
            "give a name of letters, digits and dashes that is no other system's; its URL goes in --server NAME=URL",
        )?;
    }
    Ok(())
}

fn check_store_serves(label: &str, guard: &Row, behind_lock: bool, workload: &Workload) -> Result<(), Problem> {
    let (path, name, kind) = (["strategy", label], guard.name, &workload.store.kind);
    ensure(
        !guard.needs_sql() || store(workload)?.is_sql(),
        &path,
        format!("{name} needs a SQL store, not `{kind}`; set store.kind = \"mysql\", or leave it out with --only"),
    )?;
    let keeps_out = behind_lock || matches!(guard.scheme, Scheme::Plain | Scheme::RowLock);
    ensure(
        workload.job_period().is_none() || keeps_out,
        &path,
        format!("{name} lets every client do the work before one wins, so it cannot guard a job; use a lock"),
    )?;
    let needs_transaction = guard.scheme != Scheme::Plain && workload.widest() > 1;
    ensure(
        workload.store.transactions || !needs_transaction,
        &path,
        format!("{name} needs a transaction for several keys, but store.transactions is false; use a lock"),
    )
}
