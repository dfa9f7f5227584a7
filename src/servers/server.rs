//! The servers of a run: the user's own, and throw-away ones for the rest.

use std::fs;

use futures_util::FutureExt;
use futures_util::future::{pending, select_all, try_join_all};
use indexmap::IndexMap;

use super::settings::ClientSettings;
use crate::address::Address;
use crate::backend::{Launch, Namespace, ServerEndpoint, ServerInfo, Setup, Topology};
use crate::model::Error;
use crate::planner::{ServerRequirement, Study, requirements};
use crate::platform::allow_open_files;
use crate::process::{Folder, Node};
use crate::results::{ServerRecord, Warning};
use crate::strategy::{ServerRole, StrategyConfig};

/// Connections beside the clients': to register the run, and to make, audit and remove data.
const SPARE_CONNECTIONS: u32 = 3;
/// Open files beside the sockets: the standard streams, timers, logs, claims of ports and so on.
const SPARE_FILES: u64 = 80;
/// Another process may take a free port before the server binds it.
const LAUNCH_TRIES: u32 = 3;

pub struct Server {
    pub role: ServerRole,
    pub address: Address,
    pub info: ServerInfo,
    client_settings: ClientSettings,
    pub warnings: Vec<Warning>,
    /// A throw-away server's processes; none for the user's own. They end before their folder goes.
    pub nodes: Vec<Node>,
    _folder: Option<Folder>,
}

pub struct Servers(pub Vec<Server>);

impl Servers {
    /// For `studies` that run one after the other, and were given the same servers.
    pub async fn provide(studies: &[&Study]) -> Result<Self, Error> {
        let requirements = requirements(studies);
        let given = &studies[0].options.given;
        let (theirs, ours): (Vec<_>, Vec<_>) = requirements
            .iter()
            .partition(|need| given.contains_key(&need.role.name));
        for study in studies {
            check_open_files(&study.requirements(), study.options.part().of)?;
        }
        // What can fail at once comes before the slow starts.
        for strategy in studies.iter().flat_map(|study| study.strategies()) {
            let address = strategy
                .store_server()
                .and_then(|role| given.get(&role.name));
            if let Some((databases, address)) = strategy.store.databases().zip(address) {
                databases.check_confined(&strategy.workload, address)?;
            }
        }
        for need in &ours {
            need.role.system.program()?;
        }
        let mut servers = try_join_all(
            theirs
                .into_iter()
                .map(|need| Server::connect(need, &given[&need.role.name])),
        )
        .await?;
        Folder::abandoned()
            .into_iter()
            .for_each(|folder| _ = fs::remove_dir_all(folder));
        servers.extend(try_join_all(ours.into_iter().map(Server::launch)).await?);
        Ok(Self(servers))
    }

    /// The servers that the parent process has provided, in the order of the study's requirements.
    pub fn inherited(study: &Study, endpoints: Vec<ServerEndpoint>) -> Self {
        let server = |(need, endpoint): (ServerRequirement, ServerEndpoint)| Server {
            info: ServerInfo {
                version: endpoint.version,
                ..ServerInfo::default()
            },
            ..Server::at(&need, endpoint.address)
        };
        Self(
            study
                .requirements()
                .into_iter()
                .zip(endpoints)
                .map(server)
                .collect(),
        )
    }

    pub fn get(&self, role: &ServerRole) -> &Server {
        self.0
            .iter()
            .find(|server| server.role == *role)
            .expect("every role was provided for")
    }

    pub fn get_mut(&mut self, role: &ServerRole) -> &mut Server {
        self.0
            .iter_mut()
            .find(|server| server.role == *role)
            .expect("every role was provided for")
    }

    /// Returns the settings that a trial's clients had, and keeps them for the store's record.
    pub fn note_sessions(
        &mut self,
        strategy: &StrategyConfig,
        setup: &Setup,
    ) -> IndexMap<String, String> {
        let settings = setup.session_settings.get().cloned().unwrap_or_default();
        if let Some(role) = strategy.store_server() {
            self.get_mut(&role)
                .client_settings
                .add(&strategy.label, &settings);
        }
        settings
    }

    /// Removes what one trial made on a server. One that has failed over is replaced by a new one.
    pub async fn clear(
        &mut self,
        study: &Study,
        role: &ServerRole,
        names: &Namespace,
    ) -> Result<(), Error> {
        let server = self.get_mut(role);
        if !role.fails_over {
            let cleared = role.system.clear(&server.address, names).await;
            return cleared.map_err(|error| {
                error.context(format!("cannot remove the trial's data from {server}"))
            });
        }
        server.nodes.iter_mut().for_each(Node::kill);
        let need = study
            .requirements()
            .into_iter()
            .find(|need| need.role == *role)
            .expect("every role is needed");
        *server = Server::launch(&need).await?;
        Ok(())
    }

    /// Resolves when the load has filled one of the user's own servers as far as it may.
    pub fn watch_storage(
        &self,
        strategy: &StrategyConfig,
        is_watcher: bool,
    ) -> impl Future<Output = Error> + use<> {
        let given = strategy
            .servers()
            .map(|role| self.get(&role))
            .filter(|server| is_watcher && server.nodes.is_empty());
        let watch = |server: &Server| {
            let system = server.role.system;
            let address = server.address.clone();
            let name = server.to_string();
            async move {
                system
                    .watch_storage(&address)
                    .await
                    .context(format!("the load on {name} was stopped"))
            }
            .boxed_local()
        };
        select_all(given.map(watch).chain([pending().boxed_local()])).map(|(error, ..)| error)
    }

    /// Adds the log of a throw-away server that has crashed, which is the likely cause of `error`.
    pub fn explain(&mut self, error: Error) -> Error {
        let crash = self.0.iter_mut().find_map(|server| {
            let crash = server.nodes.iter_mut().find_map(Node::crash)?;
            Some(crash.context(&server))
        });
        match (error, crash) {
            (Error::Server(cause), Some(crash)) => Error::Server(format!("{cause}\n{crash}")),
            (error, _) => error,
        }
    }

    pub fn endpoint(&self, role: &ServerRole) -> ServerEndpoint {
        let server = self.get(role);
        ServerEndpoint {
            address: server.address.clone(),
            version: server.info.version.clone(),
            rtt: 0,
        }
    }
}

fn check_open_files(requirements: &[ServerRequirement], processes: u32) -> Result<(), Error> {
    let sockets = |need: &ServerRequirement| {
        u64::from(need.connections.div_ceil(processes)) * u64::from(need.role.nodes)
    };
    // A trial uses two servers at most: its store's and its lock's.
    let most = |holds_data| {
        requirements
            .iter()
            .filter(|need| need.holds_data == holds_data)
            .map(sockets)
            .max()
            .unwrap_or(0)
    };
    let wanted = most(true) + most(false) + SPARE_FILES;
    // A server wants several files for each of its connections.
    let limit = allow_open_files(wanted * u64::from(processes) * 10 + 10_000);
    if limit < wanted {
        let cure =
            format!("raise it (ulimit -n {wanted}), or lower load.connections or load.clients");
        return Err(Error::Server(format!(
            "the run needs {wanted} open files, but the open-file limit is {limit}; {cure}"
        )));
    }
    Ok(())
}

impl Server {
    fn at(need: &ServerRequirement, address: Address) -> Self {
        Self {
            role: need.role.clone(),
            address,
            info: ServerInfo::default(),
            client_settings: ClientSettings::default(),
            warnings: Vec::new(),
            nodes: Vec::new(),
            _folder: None,
        }
    }

    async fn connect(need: &ServerRequirement, address: &Address) -> Result<Self, Error> {
        let mut server = Self::at(need, address.clone());
        // The first node is the one that counts, and so comes last.
        for url in address.0.iter().rev() {
            server.info = need
                .role
                .system
                .inspect(url)
                .await
                .map_err(|error| error.context(format!("cannot use {server}")))?;
            let warnings = server.warnings_for(need);
            if server.warnings.is_empty() {
                server.warnings = warnings;
            }
        }
        need.role
            .system
            .check_storage(address)
            .await
            .map_err(|error| error.context(format!("cannot use {server}")))?;
        server.check_capacity(need).map(|()| server)
    }

    /// What can spoil the run, or outlast it, on a server of the user's.
    fn warnings_for(&self, need: &ServerRequirement) -> Vec<Warning> {
        let info = &self.info;
        let eviction = info.eviction.as_ref().map(|eviction| {
            let victims = if eviction.includes_data && need.holds_data {
                "locks and data"
            } else {
                "locks"
            };
            format!("{self} may evict {victims} {}.", eviction.description)
        });
        let unwatched = info.unwatched_storage.map(|why| format!("{self} {why}."));
        let all = [("eviction", eviction), ("storage-unwatched", unwatched)];
        all.into_iter()
            .filter_map(|(code, message)| {
                Some(Warning {
                    code: code.into(),
                    message: message?,
                })
            })
            .collect()
    }

    async fn launch(need: &ServerRequirement) -> Result<Self, Error> {
        let mut tries = 1;
        loop {
            match Self::launch_once(need).await {
                Err(error)
                    if tries < LAUNCH_TRIES
                        && error.to_string().to_lowercase().contains("already in use") =>
                {
                    tries += 1
                }
                Err(error) => {
                    return Err(
                        error.context(format!("cannot start a throw-away {}", need.role.name))
                    );
                }
                Ok(server) => return server.check_capacity(need).map(|()| server),
            }
        }
    }

    async fn launch_once(need: &ServerRequirement) -> Result<Self, Error> {
        let role = &need.role;
        let failed = |error: std::io::Error| Error::Server(error.to_string());
        let program = role.system.program()?;
        let folder = Folder::new().map_err(failed)?;
        // The last trial's connections may still be closing when the next one's open.
        let connections = 2 * need.connections + 50;
        let launch = Launch {
            program: &program,
            folder: folder.path(),
            nodes: role.nodes,
            connections,
            keys: need.keys,
            durable: role.durable,
            fails_over: role.fails_over,
            topology: role.topology,
        };
        let mut nodes = Vec::new();
        for recipe in role.system.recipes(&launch).map_err(failed)? {
            nodes.push(
                Node::start(recipe, folder.path().join(format!("{}.log", nodes.len()))).await?,
            );
        }
        let address = Address(
            nodes
                .iter()
                .filter(|node| node.is_for_clients())
                .map(|node| node.url().to_owned())
                .collect(),
        );
        let mut server = Self {
            nodes,
            _folder: Some(folder),
            ..Self::at(need, address)
        };
        server.await_ready().await?;
        Ok(server)
    }

    pub async fn await_ready(&mut self) -> Result<(), Error> {
        for node in self.nodes.iter_mut().rev() {
            let url = node.url().to_owned();
            let info = node
                .await_ready(async || self.role.system.ready(&url).await)
                .await?;
            if node.is_for_clients() {
                self.info = info;
            }
        }
        Ok(())
    }

    /// Whether it can take the run.
    fn check_capacity(&self, need: &ServerRequirement) -> Result<(), Error> {
        let wanted = u64::from(need.connections + SPARE_CONNECTIONS);
        if let Some((room, setting)) = self.info.room.filter(|(room, _)| *room < wanted) {
            let cure = format!("raise {setting}, or lower load.connections or load.clients");
            return Err(Error::Server(format!(
                "{self} has room for {room} more connections, but the run needs {wanted}; {cure}"
            )));
        }
        if let Some((room, setting)) = self
            .info
            .statement_room
            .filter(|(room, _)| *room < need.prepared_statements)
        {
            return Err(Error::Server(format!(
                "{self} has room for {room} more prepared statements, for all its users together, \
                 but the run may need {}; raise {setting}, or lower load.connections or \
                 load.clients",
                need.prepared_statements
            )));
        }
        if self.info.pooler.is_some() && need.needs_session && self.nodes.is_empty() {
            return Err(Error::Server(format!(
                "{self} is behind a pooler that lends its connections for one transaction at a time. A \
                 session's lock would guard nothing there, and would stay on the server for good; write \
                 scope = \"transaction\", or give the server's own URL"
            )));
        }
        if need.prepared_statements > 0
            && self
                .info
                .pooler
                .is_some_and(|pooler| !pooler.takes_prepared_statements)
        {
            return Err(Error::Server(format!(
                "{self} is behind a pooler, such as PgBouncer in transaction mode, that cannot carry \
                 prepared statements; add --set store.prepared=false"
            )));
        }
        if need.role.topology == Topology::Cluster && !self.info.is_cluster {
            return Err(Error::Server(format!(
                "{self} is no Cluster, but a strategy says cluster = true; give the URL of a Cluster's node, or none"
            )));
        }
        if let Some(setting) = self.info.read_only {
            return Err(Error::Server(format!(
                "{self} is a read-only replica ({setting} is set); give the primary's URL"
            )));
        }
        Ok(())
    }

    pub fn record(&self) -> ServerRecord {
        ServerRecord {
            name: self.role.name.clone(),
            system: self.role.system.name().into(),
            version: self.info.version.clone(),
            address: self.nodes.is_empty().then(|| self.address.to_string()),
            on_this_machine: self.address.is_loopback(),
            nodes: self.address.0.len() as u32,
            tls: self.info.tls,
            durability: self.client_settings.over(&self.info.settings),
            warnings: self.warnings.clone(),
        }
    }
}

impl std::fmt::Display for Server {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.nodes.is_empty() {
            true => write!(formatter, "{} at {}", self.role.name, self.address),
            false => write!(formatter, "the throw-away {}", self.role.name),
        }
    }
}
