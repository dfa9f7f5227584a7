//! Checks a workload's strategy tables against the registry, and fills in their defaults.

use std::sync::Arc;

use super::application::Application;
use super::interpreter::Scripts;
use super::registry::{RegistryRow, STORES, STRATEGIES, SYSTEMS};
use super::schemes::ScriptChange;
use super::{Role, Subject};
use crate::backend::{Access, LockKind, LockTraits, StoreKind};
use crate::model::{Exclusion, Joined, redact};
use crate::workload::{Problem, Span, StrategySpec, Workload, ensure, suggestion};

const STORE_FIELDS: [&str; 10] = [
    "sample_waits",
    "schema",
    "existing",
    "kind",
    "prepared",
    "durable",
    "isolation",
    "transactions",
    "setup",
    "teardown",
];
const FIELDS_OF_ANY_STRATEGY: [&str; 6] =
    ["use", "unsafe", "accepts", "order", "retry", "max_waiters"];

/// What a strategy table stands for.
pub struct Parts {
    pub lock: Option<&'static dyn LockKind>,
    pub subject: Subject,
}

/// The store that the workload names. Every store's options are allowed, so that one workload can
/// be run on each.
pub fn store(workload: &mut Workload) -> Result<&'static dyn StoreKind, Problem> {
    let spec = &mut workload.store;
    let own = STORES
        .iter()
        .flat_map(|store| store.options().fields())
        .map(|(name, _)| name);
    let known: Vec<_> = own.chain(STORE_FIELDS.map(String::from)).collect();
    if let Some(name) = spec
        .own
        .names()
        .find(|name| !known.iter().any(|known| known == name))
    {
        return Err(Problem::at(
            &["store", name],
            format!("unknown field `{name}`; {}", suggestion(name, known)),
        ));
    }
    for store in STORES {
        store.options().resolve(&mut spec.own, &["store"])?;
    }
    STORES
        .iter()
        .copied()
        .find(|store| store.name() == spec.kind)
        .ok_or_else(|| {
            let hint = suggestion(&spec.kind, STORES.iter().map(|store| store.name()));
            Problem::at(
                &["store", "kind"],
                format!("unknown store `{}`; {hint}", spec.kind),
            )
        })
}

pub fn strategy(
    label: &str,
    spec: &mut StrategySpec,
    workload: &Workload,
    store: &'static dyn StoreKind,
) -> Result<Parts, Problem> {
    let field = |name| ["strategy", label, name];
    let row = find_row(label, spec.name())?;
    resolve_own_options(label, spec, row, workload)?;
    check_common_fields(label, spec, row, workload)?;
    check_command(label, spec, row)?;
    let (scheme_name, subject) = match &spec.then {
        Some(then) => (
            then.as_str(),
            scheme_behind_lock(then).map_err(|why| Problem::at(&field("then"), why))?,
        ),
        None => (row.name, row.subject(&spec.own)),
    };
    let mut parts = Parts {
        lock: row.lock,
        subject,
    };
    let change = workload
        .runs_own_code()
        .then(|| script_change(scheme_name, &parts.subject, workload));
    let change = change
        .transpose()
        .map_err(|why| Problem::at(&["strategy", label], why))?;
    check_store_serves(scheme_name, &parts, workload, store)
        .map_err(|why| Problem::at(&["strategy", label], why))?;
    parts
        .subject
        .validate(spec, workload, store)
        .map_err(|(name, message)| Problem::at(&field(name), message))?;
    ensure(
        !spec.is_fenced() || spec.then.is_none(),
        &field("fencing"),
        "the store's own scheme already guards the write; remove `fencing` or `then`",
    )?;
    if let Some(lock) = row.lock {
        lock.validate(spec, workload)
            .map_err(|(name, message)| Problem::at(&field(name), message))?;
        fill_lock_defaults(spec, &lock.traits());
    }
    spec.is_unsafe |=
        row.lock.is_none() && parts.subject.properties(workload).role == Role::Control;
    if let Some(change) = change.clone().filter(|_| workload.has_requests()) {
        let application = Application::new(change, row.lock, spec, workload);
        parts.subject = Subject::Application(Arc::new(
            application.map_err(|(name, message)| Problem::at(&field(name), message))?,
        ));
    } else if let Some(change) = change {
        let scripts = Scripts::new(change, row.lock, label, spec, workload);
        parts.subject = Subject::Script(Arc::new(
            scripts.map_err(|(name, message)| Problem::at(&field(name), message))?,
        ));
    }
    Ok(parts)
}

fn script_change(
    name: &str,
    subject: &Subject,
    workload: &Workload,
) -> Result<ScriptChange, String> {
    if workload.has_requests() {
        let change = if let Subject::Composed(scheme) = subject {
            scheme.over_script()
        } else {
            None
        };
        return change.ok_or_else(|| format!("{name} cannot be added to a [service]; write that variant in your application, and start it with use = \"as-written\" and service = {{ command = [\"…\"] }}"));
    }
    let Subject::Composed(scheme) = subject else {
        return Err(
            "a service runs its own SQL; give its operations a `kind`, in a workload of its own"
                .into(),
        );
    };
    scheme.over_script().ok_or_else(|| {
        format!(
            "{name} cannot be added to a script; write that variant as a script, and name it with \
         use = \"as-written\" and scripts = {{ OPERATION = \"file\" }}"
        )
    })
}

fn find_row(label: &str, name: &str) -> Result<&'static RegistryRow, Problem> {
    STRATEGIES
        .iter()
        .find(|row| row.name == name)
        .ok_or_else(|| {
            let message = format!(
                "unknown strategy `{name}`; {}",
                suggestion(name, STRATEGIES.iter().map(|row| row.name))
            );
            if name == label {
                Problem::at(
                    &["strategy", label],
                    message + " (a label of your own needs use = \"NAME\")",
                )
            } else {
                Problem::at(&["strategy", label, "use"], message)
            }
        })
}

fn scheme_behind_lock(name: &str) -> Result<Subject, String> {
    let fits = |row: &&RegistryRow| {
        row.lock.is_none()
            && matches!(row.default_subject(), Subject::Composed(scheme) if scheme.takes_lock_in_front())
    };
    let row = STRATEGIES
        .iter()
        .filter(fits)
        .find(|row| row.name == name)
        .ok_or_else(|| {
            let hint = suggestion(name, STRATEGIES.iter().filter(fits).map(|row| row.name));
            format!("a lock cannot stand in front of `{name}`; {hint}")
        })?;
    Ok(row.default_subject())
}

fn fill_lock_defaults(spec: &mut StrategySpec, traits: &LockTraits) {
    spec.granularity.get_or_insert_default();
    spec.lease = traits.expires.then(|| spec.lease());
    spec.renew = traits.expires.then(|| spec.renew.unwrap_or(false));
    spec.fencing = traits.fences.then(|| spec.is_fenced());
    spec.nodes = spec.nodes.or(traits.nodes.first().copied());
}

fn resolve_own_options(
    label: &str,
    spec: &mut StrategySpec,
    row: &RegistryRow,
    workload: &Workload,
) -> Result<(), Problem> {
    let fields = row.options().fields();
    if let Some(name) = spec.own.names().find(|name| !fields.contains_key(*name)) {
        let of_locks = lock_fields(spec, row, workload).into_iter();
        let taken = of_locks.filter_map(|(name, _, honoured, _)| honoured.then_some(name));
        let with =
            |holds: bool, names: &'static [&str]| names.iter().copied().filter(move |_| holds);
        let taken = taken
            .chain(with(row.runs_command, &["command", "servers", "instances"]))
            .chain(with(
                workload.runs_scripts(),
                &["scripts", "isolation", "setup"],
            ))
            .chain(with(
                workload.has_requests(),
                &["service", "isolation", "setup"],
            ))
            .chain(FIELDS_OF_ANY_STRATEGY);
        let hint = suggestion(name, fields.keys().cloned().chain(taken.map(String::from)));
        return Err(Problem::at(
            &["strategy", label, name],
            format!("unknown field `{name}` for {}; {hint}", row.name),
        ));
    }
    row.options().resolve(&mut spec.own, &["strategy", label])
}

/// Each field that only some locks take: whether it is given, whether `row` takes it, and if not, why.
fn lock_fields(
    spec: &StrategySpec,
    row: &RegistryRow,
    workload: &Workload,
) -> [(&'static str, bool, bool, &'static str); 7] {
    let traits = row.lock.map_or(LockTraits::PLAIN, |lock| lock.traits());
    let is_lock = row.lock.is_some();
    let system = row.lock.and_then(|lock| lock.system(workload));
    [
        (
            "then",
            spec.then.is_some(),
            is_lock,
            "is the store's own scheme, not a lock in front of it",
        ),
        (
            "granularity",
            spec.granularity.is_some(),
            is_lock,
            "is the store's own scheme, which works by row",
        ),
        (
            "server",
            spec.server.is_some(),
            system.is_some(),
            "has no server of its own",
        ),
        (
            "lease",
            spec.lease.is_some(),
            traits.expires,
            "does not expire",
        ),
        (
            "renew",
            spec.renew == Some(true),
            traits.expires,
            "does not expire",
        ),
        (
            "fencing",
            spec.is_fenced(),
            traits.fences,
            "has no rising token",
        ),
        (
            "nodes",
            spec.nodes.is_some(),
            !traits.nodes.is_empty(),
            "is not a cluster",
        ),
    ]
}

fn check_common_fields(
    label: &str,
    spec: &StrategySpec,
    row: &RegistryRow,
    workload: &Workload,
) -> Result<(), Problem> {
    let traits = row.lock.map_or(LockTraits::PLAIN, |lock| lock.traits());
    let system = row.lock.and_then(|lock| lock.system(workload));
    for (name, given, honoured, because) in lock_fields(spec, row, workload) {
        ensure(
            !given || honoured,
            &["strategy", label, name],
            format!("{} {because}; remove this", row.name),
        )?;
    }
    ensure(
        spec.lease() >= Span::millis(1),
        &["strategy", label, "lease"],
        "must be at least 1ms",
    )?;
    let sizes = traits.nodes.iter().map(u32::to_string).joined(" or ");
    ensure(
        spec.nodes.is_none_or(|nodes| traits.nodes.contains(&nodes)),
        &["strategy", label, "nodes"],
        format!("must be {sizes}"),
    )?;
    if let Some((server, own)) = spec.server.as_ref().zip(system) {
        let is_plain = !server.is_empty()
            && server
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let is_taken = server == "rtt"
            || SYSTEMS
                .iter()
                .any(|system| system.name() == server && server != own.name());
        ensure(
            is_plain && !is_taken,
            &["strategy", label, "server"],
            "give a name of letters, digits and dashes that is no other system's; its URL goes in \
             --server NAME=URL",
        )?;
    }
    Ok(())
}

fn check_command(label: &str, spec: &mut StrategySpec, row: &RegistryRow) -> Result<(), Problem> {
    let field = |name| ["strategy", label, name];
    let has_command = !spec.command.is_empty();
    let foreign = format!("{} starts no program; only adapter and http do", row.name);
    ensure(!has_command || row.runs_command, &field("command"), foreign)?;
    for (name, given) in [
        ("servers", !spec.servers.is_empty()),
        ("instances", spec.instances.is_some()),
    ] {
        ensure(
            !given || has_command,
            &field(name),
            "it is for a `command`; add one, or remove this",
        )?;
    }
    ensure(
        spec.command.iter().all(|word| redact(word) == *word),
        &field("command"),
        "a password in it would be saved with the result; let the program read it from the environment",
    )?;
    let most = StrategySpec::MOST_INSTANCES;
    ensure(
        spec.instances
            .is_none_or(|count| (1..=most).contains(&count)),
        &field("instances"),
        format!("must be from 1 to {most}"),
    )?;
    let known: Vec<_> = SYSTEMS.iter().map(|system| system.name()).collect();
    for server in &mut spec.servers {
        server.make_ascii_lowercase();
        let hint = suggestion(server, &known);
        ensure(
            known.contains(&server.as_str()),
            &field("servers"),
            format!("unknown server `{server}`; {hint}"),
        )?;
    }
    Ok(())
}

fn check_store_serves(
    name: &str,
    parts: &Parts,
    workload: &Workload,
    store: &'static dyn StoreKind,
) -> Result<(), String> {
    let properties = parts.subject.properties(workload);
    let kind = &workload.store.kind;
    let Some(access) = parts.subject.access_on(store) else {
        return Err(format!(
            "{name} needs a SQL store, not `{kind}`, which holds no rows for a transaction; set \
         store.kind = \"mysql\", or leave it out with --only"
        ));
    };
    let locks_rows = properties.exclusion != Exclusion::Never && access.reads_in_transaction();
    let keeps_out = parts.lock.is_some() || locks_rows;
    if workload.job_period().is_some() && !keeps_out && properties.role != Role::Control {
        return Err(format!(
            "{name} lets every client do the work before one wins, so it cannot guard a job; use \
             a lock"
        ));
    }
    if !workload.store.transactions && access != Access::UNGUARDED && workload.widest() > 1 {
        return Err(format!(
            "{name} needs a transaction for several keys, but store.transactions is false; use a \
             lock"
        ));
    }
    Ok(())
}
