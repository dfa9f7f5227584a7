//! Whether a study can be run on the servers that were given, and by that many processes.

use indexmap::IndexSet;

use super::{Point, Study};
use crate::address;
use crate::model::Error;
use crate::strategy::registry::SYSTEMS;
use crate::strategy::{ServerRole, StrategyConfig};
use crate::workload::{Override, Problem, Workload, ensure, suggestion};

/// `changes` are those of the study's first point.
pub(super) fn check_servers(study: &Study, changes: &[Override]) -> Result<(), Error> {
    // A name stays known when --only leaves its strategy out.
    let mut whole = study.source.with(changes);
    whole.only.clear();
    let workload = whole.load()?;
    let names = server_names(study, &workload);
    if let Some(name) = study
        .options
        .given
        .keys()
        .find(|name| !names.contains(name.as_str()))
    {
        let hint = suggestion(name, names);
        return Err(Error::Input(format!(
            "no strategy says server = \"{name}\", so --server {name}=… would go unused; {hint}"
        )));
    }
    let store = &workload.store;
    if store.is_existing() && !study.options.given.contains_key(&store.kind) {
        let cure = format!(
            "a throw-away server has no tables; give your database with --{} URL",
            store.kind
        );
        return Err(whole.explain(&Problem::at(&["store", "existing"], cure)));
    }
    check_network(&workload, &names)
        .and_then(|()| check_relayed(study, &workload))
        .and_then(|()| {
            study
                .points
                .iter()
                .try_for_each(|point| check_faults(study, point, &names))
        })
        .and_then(|()| {
            study
                .strategies()
                .try_for_each(|strategy| check_node_urls(study, strategy))
        })
        .map_err(|problem| whole.explain(&problem))?;
    study
        .requirements()
        .iter()
        .try_for_each(|need| check_urls(study, &need.role))
}

/// Refuses a server that no relay can stand in front of.
fn check_relayed(study: &Study, workload: &Workload) -> Result<(), Problem> {
    let given = |name: &str| {
        study
            .options
            .given
            .get(name)
            .and_then(|address| address::parse(address.first()).ok())
    };
    let needs_redis = study
        .strategies()
        .filter_map(|strategy| strategy.workload.service_of(strategy.spec()))
        .any(|service| service.needs_redis());
    let cure = "the Redis at --redis is yours, and the service would write keys there that lockbench cannot tell from your own; leave the URL out, and it gets a throw-away one";
    ensure(
        !needs_redis || given("redis").is_none(),
        &["service", "servers"],
        cure,
    )?;
    let has_command = workload
        .store
        .schema()
        .iter()
        .any(|entry| entry.file().is_none());
    let mode = given(&workload.store.kind)
        .and_then(|url| address::parameter(&url, &["sslmode", "ssl-mode"]))
        .unwrap_or_default()
        .to_lowercase();
    let needs_tls = mode.starts_with("require") || mode.starts_with("verify");
    let cure = format!(
        "the URL of {} asks for TLS, and the relay has none; give a server that allows plain connections, or leave the URL out",
        workload.store.kind
    );
    ensure(
        !needs_tls || !(workload.has_requests() || has_command),
        &["store"],
        cure,
    )
}

/// The systems' names, and those that strategies give to further servers.
fn server_names<'a>(study: &'a Study, workload: &'a Workload) -> IndexSet<&'a str> {
    let specs = workload
        .strategy
        .values()
        .chain(study.strategies().map(StrategyConfig::spec));
    let services = workload
        .strategy
        .iter()
        .filter(|(_, spec)| !spec.command.is_empty() || workload.service.is_some());
    let further = specs
        .filter_map(|spec| spec.server.as_deref())
        .chain(services.map(|(label, _)| label.as_str()));
    SYSTEMS
        .iter()
        .map(|system| system.name())
        .chain(further)
        .collect()
}

fn check_network(workload: &Workload, names: &IndexSet<&str>) -> Result<(), Problem> {
    for name in workload.network.keys().filter(|name| *name != "rtt") {
        let hint = suggestion(name, names.iter().chain(&["rtt"]));
        ensure(
            names.contains(name.as_str()),
            &["network", name],
            format!("unknown field `{name}`; {hint}"),
        )?;
    }
    Ok(())
}

/// A fault needs a throw-away server that some strategy uses, and that can take it.
fn check_faults(study: &Study, point: &Point, names: &IndexSet<&str>) -> Result<(), Problem> {
    let roles: Vec<_> = point
        .strategies
        .iter()
        .flat_map(StrategyConfig::servers)
        .collect();
    for (place, fault) in point.workload().fault.iter().enumerate() {
        let Some((kind, outage)) = fault.in_server() else {
            continue;
        };
        let server = &outage.server;
        if point
            .strategies
            .iter()
            .any(|strategy| strategy.has_process_called(server))
        {
            continue;
        }
        let refuse = |why: String| Err(Problem::at(&["fault", &place.to_string(), "server"], why));
        if study.options.given.contains_key(server) {
            return refuse(format!(
                "a {kind} is done only to a throw-away server, and {server} was given by URL; \
                 leave the URL out"
            ));
        }
        let targets: Vec<_> = roles.iter().filter(|role| role.name == *server).collect();
        let is_left_out = !study.source.only.is_empty() && names.contains(server.as_str());
        if targets.is_empty() && !is_left_out {
            let used: IndexSet<_> = roles.iter().map(|role| &role.name).collect();
            return refuse(format!(
                "no strategy uses a server `{server}`; {}",
                suggestion(server, used)
            ));
        }
        for role in targets.iter().filter(|role| role.fails_over) {
            if let Err(why) = role.system.check_failover(role.nodes) {
                return refuse(format!("{server} cannot fail over: {why}"));
            }
        }
    }
    Ok(())
}

/// A lock that asks every node needs a different URL for each.
fn check_node_urls(study: &Study, strategy: &StrategyConfig) -> Result<(), Problem> {
    let asks_every_node = strategy
        .lock
        .is_some_and(|lock| lock.traits().asks_every_node);
    let Some(role) = strategy
        .lock_server()
        .filter(|role| asks_every_node && role.nodes > 1)
    else {
        return Ok(());
    };
    let Some(urls) = study.options.given.get(&role.name) else {
        return Ok(());
    };
    let distinct: IndexSet<_> = urls.0.iter().collect();
    ensure(
        urls.0.len() == role.nodes as usize && distinct.len() == urls.0.len(),
        &["strategy", &strategy.label, "nodes"],
        format!(
            "give --server {}=URL for {} different servers, or change this",
            role.name, role.nodes
        ),
    )
}

fn check_urls(study: &Study, role: &ServerRole) -> Result<(), Error> {
    let unusable =
        |cause| Error::Input(format!("the URL of {} cannot be used: {cause}", role.name));
    let mut urls = study
        .options
        .given
        .get(&role.name)
        .into_iter()
        .flat_map(|address| &address.0);
    urls.try_for_each(|url| role.system.check_url(url).map_err(unusable))
}

pub(super) fn check_sharding(study: &Study) -> Result<(), Error> {
    let Some(sharding) = &study.options.sharding else {
        return Ok(());
    };
    for strategy in study.strategies() {
        if strategy.workload.has_requests() {
            let cure = "its relay lies within one process; remove --processes and --shard, and raise service.instances";
            return Err(study.source.explain(&Problem::at(&["service"], cure)));
        }
        if !sharding.local && strategy.has_process_called(&strategy.label) {
            let cure = "shards on other machines cannot reach a service that shard 0 starts; give the url of a running one, or use --processes";
            return Err(study.source.explain(&Problem::at(
                &["strategy", &strategy.label, "command"],
                cure,
            )));
        }
        check_divisible(strategy, sharding.part.of)
            .map_err(|problem| study.source.explain(&problem))?;
    }
    let mut roles = study.requirements().into_iter().map(|need| need.role);
    let without_url = roles.find(|role| !study.options.given.contains_key(&role.name));
    let Some(ServerRole { name, system, .. }) = without_url.filter(|_| !sharding.local) else {
        return Ok(());
    };
    let flag = if name == system.name() {
        format!("--{name} ")
    } else {
        format!("--server {name}=")
    };
    Err(Error::Input(format!(
        "all shards must use the same {name}, so it needs a URL: give {flag}{}, or use \
         --processes on one machine",
        system.example_url()
    )))
}

/// Whether that many processes can share the strategy's load.
fn check_divisible(strategy: &StrategyConfig, processes: u32) -> Result<(), Problem> {
    let Some(store) = strategy.store_server() else {
        return Err(Problem::at(
            &["store", "kind"],
            "the memory store lies within one process, so no other could share its data; set it \
             to redis, mysql or postgres",
        ));
    };
    let load = &strategy.workload.load;
    for (field, count) in [
        ("clients", Some(load.clients)),
        ("connections", load.connections),
    ] {
        let cure = format!("each of the {processes} processes needs at least one; raise it");
        ensure(
            count.is_none_or(|count| count >= processes),
            &["load", field],
            cure,
        )?;
    }
    let mut struck = strategy.outages().filter_map(|(_, _, role)| role);
    ensure(
        !struck.any(|role| role.fails_over || role.name == store.name),
        &["fault"],
        "several processes meet at the store and keep their addresses, so they bear only a freeze \
         or restart of another server",
    )
}
