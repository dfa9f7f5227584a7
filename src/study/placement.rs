//! Whether a study can be run on the servers that were given, and by that many processes.

use indexmap::IndexSet;

use super::{ServerRequirement, Study};
use crate::model::Error;
use crate::strategy::StrategyConfig;
use crate::strategy::registry::SYSTEMS;
use crate::workload::{Outage, Override, Problem, ensure, suggestion};

pub(super) fn check_servers(study: &Study, changes: &[Override]) -> Result<(), Error> {
    // A name stays known when --only leaves its strategy out.
    let mut whole = study.source.with(changes);
    whole.only.clear();
    let workload = whole.load()?;
    let given = &study.options.given;
    let further = workload
        .strategy
        .values()
        .chain(study.strategies().map(StrategyConfig::spec))
        .filter_map(|spec| spec.server.as_deref());
    let names: IndexSet<_> = SYSTEMS
        .iter()
        .map(|system| system.name())
        .chain(further)
        .collect();
    if let Some(name) = given.keys().find(|name| !names.contains(name.as_str())) {
        return Err(Error::Input(format!(
            "no strategy says server = \"{name}\", so --server {name}=… would go unused; {}",
            suggestion(name, names)
        )));
    }
    let refuse = |path: &[&str], message: String| Err(whole.explain(&Problem::at(path, message)));
    if let Some(name) = workload
        .network
        .keys()
        .find(|name| *name != "rtt" && !names.contains(name.as_str()))
    {
        return refuse(
            &["network", name],
            format!(
                "unknown field `{name}`; {}",
                suggestion(name, names.iter().chain(&["rtt"]))
            ),
        );
    }
    for point in &study.points {
        let roles: Vec<_> = point
            .strategies
            .iter()
            .flat_map(StrategyConfig::servers)
            .collect();
        for (place, fault) in point.workload().fault.iter().enumerate() {
            let Some((kind, Outage { server, .. })) = fault.in_server() else {
                continue;
            };
            let path = ["fault", &place.to_string(), "server"];
            let mut aimed_at = roles.iter().filter(|role| role.name == *server).peekable();
            if given.contains_key(server) {
                return refuse(
                    &path,
                    format!(
                        "a {kind} is done only to a throw-away server, and {server} was given by \
                         URL; leave the URL out"
                    ),
                );
            }
            if aimed_at.peek().is_none()
                && (study.source.only.is_empty() || !names.contains(server.as_str()))
            {
                return refuse(
                    &path,
                    format!(
                        "no strategy uses a server `{server}`; {}",
                        suggestion(
                            server,
                            IndexSet::<_>::from_iter(roles.iter().map(|role| &role.name))
                        )
                    ),
                );
            }
            if let Some(why) = aimed_at
                .filter(|role| role.fails_over)
                .find_map(|role| role.system.check_failover(role.nodes).err())
            {
                return refuse(&path, format!("{server} cannot fail over: {why}"));
            }
        }
    }
    for strategy in study.strategies().filter(|strategy| {
        strategy
            .lock
            .is_some_and(|lock| lock.traits().asks_every_node)
    }) {
        let Some(role) = strategy.lock_server().filter(|role| role.nodes > 1) else {
            continue;
        };
        if given.get(&role.name).is_some_and(|urls| {
            urls.0.len() != role.nodes as usize
                || IndexSet::<_>::from_iter(&urls.0).len() != urls.0.len()
        }) {
            let cure = format!(
                "give --server {}=URL for {} different servers, or change this",
                role.name, role.nodes
            );
            return refuse(&["strategy", &strategy.label, "nodes"], cure);
        }
    }
    for ServerRequirement { role, .. } in study.requirements() {
        for url in study
            .options
            .given
            .get(&role.name)
            .iter()
            .flat_map(|address| &address.0)
        {
            role.system.check_url(url).map_err(|cause| {
                Error::Input(format!("the URL of {} cannot be used: {cause}", role.name))
            })?;
        }
    }
    Ok(())
}

pub(super) fn check_sharding(study: &Study) -> Result<(), Error> {
    let Some(sharding) = &study.options.sharding else {
        return Ok(());
    };
    let check = |strategy: &StrategyConfig| {
        let workload = &strategy.workload;
        let count = sharding.part.of;
        let store = strategy.store_server().ok_or_else(|| {
            let why = "the memory store lies within one process, so no other could share its data";
            Problem::at(
                &["store", "kind"],
                format!("{why}; set it to redis, mysql or postgres"),
            )
        })?;
        for (field, given) in [
            ("clients", Some(workload.load.clients)),
            ("connections", workload.load.connections),
        ] {
            let cure = format!("each of the {count} processes needs at least one; raise it");
            ensure(
                given.is_none_or(|given| given >= count),
                &["load", field],
                cure,
            )?;
        }
        let upsets = |(_, outage, role): (_, &Outage, crate::strategy::ServerRole)| {
            role.fails_over || outage.server == store.name
        };
        let why = "several processes meet at the store and keep their addresses, so they bear \
                   only a freeze or restart of another server";
        ensure(!strategy.outages().any(upsets), &["fault"], why)
    };
    study
        .strategies()
        .try_for_each(check)
        .map_err(|problem| study.source.explain(&problem))?;
    let requirements = study.requirements();
    let unplaced = requirements
        .iter()
        .map(|need| &need.role)
        .find(|role| !study.options.given.contains_key(&role.name));
    match unplaced.filter(|_| !sharding.local) {
        None => Ok(()),
        Some(role) => Err(Error::Input(format!(
            "all shards must use the same {0}, so it needs a URL: give {1}{2}, or use --processes \
             on one machine",
            role.name,
            if role.name == role.system.name() {
                format!("--{} ", role.name)
            } else {
                format!("--server {}=", role.name)
            },
            role.system.example_url()
        ))),
    }
}
