//! All that is to be measured, checked before any server starts.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use crate::backend::{Address, Namespace, Setup, Site};
use crate::model::{Error, Nanos};
use crate::platform::cores;
use crate::results::Settings;
use crate::strategy::registry::SYSTEMS;
use crate::strategy::{Contender, ServerRole};
use crate::workload::{Outage, Override, Problem, Source, Workload, suggestion};

const MAX_CELLS: usize = 10_000;
/// More would rarely help, and each has its own histograms.
const MOST_THREADS_BY_DEFAULT: u32 = 8;

pub struct Options {
    /// The user's own servers, by name.
    pub given: IndexMap<String, Address>,
    pub threads: Option<u32>,
    pub keep_data: bool,
    pub run_id: String,
    pub command: String,
}

/// The strategies at one set of settings.
pub struct Point {
    pub settings: Settings,
    pub contenders: Vec<Contender>,
}

impl Point {
    pub fn new(source: &Source, changes: &[Override]) -> Result<Self, Error> {
        let source = source.with(changes);
        let contenders = Contender::all(source.load()?).map_err(|problem| source.explain(&problem))?;
        let value = |change: &Override| serde_json::to_value(&change.value).unwrap_or_default();
        Ok(Self { settings: changes.iter().map(|change| (change.field.clone(), value(change))).collect(), contenders })
    }

    pub fn workload(&self) -> &Arc<Workload> {
        &self.contenders[0].workload
    }
}

/// A server, and the most that any trial asks of it.
pub struct Need {
    pub role: ServerRole,
    pub connections: u32,
    pub keys: u32,
    pub holds_data: bool,
}

pub struct Study {
    pub source: Source,
    pub points: Vec<Point>,
    pub options: Options,
}

impl Study {
    /// There is a point for each combination of one override from each of the `axes`.
    pub fn new(source: Source, axes: &[Vec<Override>], options: Options) -> Result<Self, Error> {
        let first: Vec<_> = axes.iter().map(|axis| axis[0].clone()).collect();
        let strategies = Point::new(&source, &first)?.contenders.len();
        let cells = axes.iter().fold(strategies, |cells, axis| cells.saturating_mul(axis.len()));
        if cells > MAX_CELLS {
            return Err(Error::Input(format!(
                "that makes {cells} cells, past the limit of {MAX_CELLS}; take fewer values or strategies"
            )));
        }
        let combinations = axes.iter().fold(vec![Vec::new()], |so_far, axis| {
            so_far
                .iter()
                .flat_map(|earlier| axis.iter().map(move |value| [&earlier[..], std::slice::from_ref(value)].concat()))
                .collect()
        });
        let points = combinations.iter().map(|changes| Point::new(&source, changes)).collect::<Result<_, _>>()?;
        let study = Self { source, points, options };
        study.check_servers(&first)?;
        Ok(study)
    }

    fn check_servers(&self, changes: &[Override]) -> Result<(), Error> {
        // A name stays known when --only leaves its strategy out.
        let mut whole = self.source.with(changes);
        whole.only.clear();
        let (workload, given) = (whole.load()?, &self.options.given);
        let further = workload
            .strategy
            .values()
            .chain(self.contenders().map(Contender::spec))
            .filter_map(|spec| spec.server.as_deref());
        let names: IndexSet<_> = SYSTEMS.iter().map(|system| system.name()).chain(further).collect();
        if let Some(name) = given.keys().find(|name| !names.contains(name.as_str())) {
            return Err(Error::Input(format!(
                "no strategy says server = \"{name}\", so --server {name}=… would go unused; {}",
                suggestion(name, names)
            )));
        }
        let refuse = |path: &[&str], message: String| Err(whole.explain(&Problem::at(path, message)));
        if let Some(name) = workload.network.keys().find(|name| *name != "rtt" && !names.contains(name.as_str())) {
            return refuse(
                &["network", name],
                format!("unknown field `{name}`; {}", suggestion(name, names.iter().chain(&["rtt"]))),
            );
        }
        for point in &self.points {
            let roles: Vec<_> = point.contenders.iter().flat_map(Contender::servers).collect();
            for (place, fault) in point.workload().fault.iter().enumerate() {
                let Some((kind, Outage { server, .. })) = fault.in_server() else { continue };
                let (path, mut aimed_at) = (
                    ["fault", &place.to_string(), "server"],
                    roles.iter().filter(|role| role.name == *server).peekable(),
                );
                if given.contains_key(server) {
                    return refuse(
                        &path,
                        format!(
                            "a {kind} is done only to a throw-away server, and {server} was given by URL; leave the URL out"
                        ),
                    );
                }
                if aimed_at.peek().is_none() && (self.source.only.is_empty() || !names.contains(server.as_str())) {
                    return refuse(
                        &path,
                        format!(
                            "no strategy uses a server `{server}`; {}",
                            suggestion(server, IndexSet::<_>::from_iter(roles.iter().map(|role| &role.name)))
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
        for contender in
            self.contenders().filter(|contender| contender.lock.is_some_and(|lock| lock.traits().asks_every_node))
        {
            let Some(role) = contender.lock_server().filter(|role| role.nodes > 1) else { continue };
            if given.get(&role.name).is_some_and(|urls| {
                urls.0.len() != role.nodes as usize || IndexSet::<_>::from_iter(&urls.0).len() != urls.0.len()
            }) {
                let cure =
                    format!("give --server {}=URL for {} different servers, or change this", role.name, role.nodes);
                return refuse(&["strategy", &contender.label, "nodes"], cure);
            }
        }
        for Need { role, .. } in self.needs() {
            for url in self.options.given.get(&role.name).iter().flat_map(|address| &address.0) {
                role.system
                    .check_url(url)
                    .map_err(|cause| Error::Input(format!("the URL of {} cannot be used: {cause}", role.name)))?;
            }
        }
        Ok(())
    }

    pub fn contenders(&self) -> impl Iterator<Item = &Contender> {
        self.points.iter().flat_map(|point| &point.contenders)
    }

    /// The warm-ups and windows of all trials.
    pub fn time_under_load(&self) -> Nanos {
        let loads = self.contenders().map(|contender| &contender.workload.load);
        loads
            .map(|load| (load.warmup.0 + load.duration.0).saturating_mul(load.trials.into()))
            .fold(0, Nanos::saturating_add)
    }

    /// By default half of the cores, which leaves the rest to the servers.
    pub fn threads(&self, workload: &Workload) -> u32 {
        let wanted = self.options.threads.unwrap_or((cores() as u32 / 2).clamp(1, MOST_THREADS_BY_DEFAULT));
        // Connections belong to one thread, and a store and a lock may have to share the allowance.
        wanted.min(workload.load.clients).min(workload.load.connections.map_or(u32::MAX, |all| (all / 2).max(1)))
    }

    /// The setup of a trial whose servers are not known yet.
    pub fn sketch(&self, contender: &Contender) -> Setup {
        contender.setup(
            Namespace { run: self.options.run_id.clone(), number: 0 },
            self.threads(&contender.workload),
            |_| Site::default(),
        )
    }

    pub fn needs(&self) -> Vec<Need> {
        let mut needs: Vec<Need> = Vec::new();
        for contender in self.contenders() {
            let setup = self.sketch(contender);
            for role in contender.servers() {
                let (connections, holds_data) =
                    (contender.connections(&setup, &role), contender.store_server().as_ref() == Some(&role));
                let keys = if holds_data { contender.workload.keys.count } else { 0 };
                match needs.iter_mut().find(|need| need.role == role) {
                    None => needs.push(Need { role, connections, keys, holds_data }),
                    Some(need) => {
                        *need = Need {
                            role,
                            connections: need.connections.max(connections),
                            keys: need.keys.max(keys),
                            holds_data: need.holds_data || holds_data,
                        }
                    }
                }
            }
        }
        needs
    }
}
