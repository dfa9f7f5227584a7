//! What a back end offers: a system to start and inspect, and kinds of store and lock on it.

use std::io;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use indexmap::IndexMap;

use super::sandbox::Sandbox;
use super::sessions::SessionWatcher;
use super::{
    Access, ClientGroup, Databases, Namespace, NoteStore, RunRegistry, ScriptSession, Setup,
    Snapshot,
};
use crate::address::Address;
use crate::clock::Traffic;
use crate::model::{Error, Lock, Record, Retention, RowId, Store};
use crate::process::Recipe;
use crate::workload::{Isolation, OptionSet, Problem, Span, StrategySpec, Workload};

/// How a server is deployed, where that changes what clients may ask of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Topology {
    #[default]
    Single,
    /// Behind a pooler that lends a connection for one transaction at a time.
    Pooled,
    /// Its keys are spread over several primaries.
    Cluster,
}

#[derive(Debug, Clone, Copy)]
pub struct Pooler {
    pub takes_prepared_statements: bool,
}

/// What a throw-away server must be able to do.
pub struct Launch<'a> {
    pub program: &'a Path,
    pub folder: &'a Path,
    pub nodes: u32,
    pub connections: u32,
    pub keys: u32,
    /// Whether each change goes to disk.
    pub durable: bool,
    /// Whether another node must stand by to take over.
    pub fails_over: bool,
    pub topology: Topology,
}

/// What a server says of itself.
#[derive(Debug, Clone, Default)]
pub struct ServerInfo {
    pub version: String,
    /// The settings that decide the server's durability or its locking.
    pub settings: IndexMap<String, String>,
    pub tls: bool,
    /// How many more connections it takes, and the setting that says so.
    pub room: Option<(u64, &'static str)>,
    /// The setting that makes it refuse writes.
    pub read_only: Option<&'static str>,
    /// How many more statements all its connections together may prepare, and the setting that says
    /// so.
    pub statement_room: Option<(u64, &'static str)>,
    /// Changes when the server restarts or another takes its place, as far as it tells.
    pub instance: Option<String>,
    pub eviction: Option<Eviction>,
    pub pooler: Option<Pooler>,
    pub is_cluster: bool,
    /// Why its storage cannot be watched, for a server whose storage our load fills.
    pub unwatched_storage: Option<&'static str>,
}

/// A policy by which a server may delete locks to free memory.
#[derive(Debug, Clone)]
pub struct Eviction {
    /// Whether it may delete the store's data too.
    pub includes_data: bool,
    /// The setting, when it acts, and the cure.
    pub description: String,
}

/// A server's own counts since it started, by name.
pub type Counters = IndexMap<String, u64>;

#[async_trait(?Send)]
pub trait System: Sync {
    /// The system's name, as in its flag and in `[network]`.
    fn name(&self) -> &'static str;

    fn example_url(&self) -> &'static str;

    fn program(&self) -> Result<PathBuf, Error>;

    /// What its processes are called, so that a local server given by URL is not taken for a
    /// neighbour.
    fn process_names(&self) -> &'static [&'static str];

    fn traffic(&self) -> Traffic {
        Traffic::Multiplexed
    }

    /// How to start each process of a throw-away server.
    fn recipes(&self, launch: &Launch<'_>) -> io::Result<Vec<Recipe>>;

    /// Whether the store's throw-away server, or else `strategy`'s own, puts each change on disk.
    fn is_durable(&self, workload: &Workload, _strategy: Option<&StrategySpec>) -> bool {
        workload.store.durable
    }

    /// The same for how that server is deployed.
    fn topology(&self, _workload: &Workload, _strategy: Option<&StrategySpec>) -> Topology {
        Topology::Single
    }

    /// Connects to nothing.
    fn check_url(&self, url: &str) -> Result<(), String>;

    /// Logs in to one node. It also tells whether the server is ready, or still there.
    async fn inspect(&self, url: &str) -> Result<ServerInfo, Error>;

    /// The server's counters of waiting and of work, as far as the user may read them.
    async fn counters(&self, _url: &str) -> Result<Counters, Error> {
        Ok(Counters::new())
    }

    /// For a server whose storage our load fills for good. Refuses if there is too little room
    /// left.
    async fn check_storage(&self, _address: &Address) -> Result<(), Error> {
        Ok(())
    }

    /// Returns only when the load must stop, so as not to fill that storage.
    async fn watch_storage(&self, _address: &Address) -> Error {
        std::future::pending().await
    }

    /// Whether a throw-away node has come up, with all that a fault needs.
    async fn ready(&self, url: &str) -> Result<ServerInfo, Error> {
        self.inspect(url).await
    }

    /// Whether a throw-away server is back within a second of being killed.
    fn restarts_quickly(&self) -> bool {
        false
    }

    /// Why a throw-away server with that many nodes cannot fail over.
    fn check_failover(&self, _nodes: u32) -> Result<(), &'static str> {
        Err("it has no node to fail over to; use a restart")
    }

    /// Which of a throw-away server's nodes a fault hits; none while they choose a leader.
    async fn leader(&self, _urls: &[String]) -> Option<usize> {
        Some(0)
    }

    /// Keeps a throw-away primary's changes from its replica, where it does not wait for that.
    async fn stop_replication(&self, _url: &str) -> Result<(), Error> {
        Ok(())
    }

    /// Where runs register; none if all that a killed run leaves here expires by itself.
    fn run_registry(&self) -> Option<&'static dyn RunRegistry> {
        None
    }

    /// Removes what one trial made.
    async fn clear(&self, _address: &Address, _names: &Namespace) -> Result<(), Error> {
        Ok(())
    }
}

#[async_trait(?Send)]
pub trait StoreKind: Sync {
    fn name(&self) -> &'static str;

    /// The store's system; none if it lives in this process.
    fn system(&self) -> Option<&'static dyn System>;

    fn options(&self) -> OptionSet {
        OptionSet::NONE
    }

    /// Whether it can read and write in that way.
    fn supports(&self, access: Access) -> bool;

    /// Where a trial's rows are on the server: a table, or the start of its keys.
    fn data_name(&self, names: &Namespace) -> Option<String>;

    /// Refuses what the workload asks of the store and it cannot do.
    fn check(&self, workload: &Workload) -> Result<(), Problem> {
        let refuse = |(path, _): (Vec<&str>, _)| {
            Err(Problem::at(
                &path,
                "SQL needs a SQL store; set store.kind = \"mysql\" or \"postgres\"",
            ))
        };
        workload.own_sql().next().map_or(Ok(()), refuse)
    }

    /// How many connections all clients open together.
    fn connections(&self, setup: &Setup) -> u32;

    /// The statements or commands that the clients send, for people to read.
    fn statements(&self, setup: &Setup) -> Vec<String>;

    /// The most statements that all clients together keep prepared on the server.
    fn prepared_statements(&self, _setup: &Setup) -> u64 {
        0
    }

    /// What a trial makes on the server, and how it is removed.
    fn creates(&self, _setup: &Setup) -> Vec<String> {
        Vec::new()
    }

    /// How a trial gets a database to itself, if it can.
    fn databases(&self) -> Option<&dyn Databases> {
        None
    }

    /// Makes the rows of the trial's layout.
    async fn load(&self, setup: &Setup) -> Result<(), Error>;

    /// Runs the workload's own `setup` or `teardown`.
    async fn run_script(&self, _setup: &Setup, _statements: &[String]) -> Result<(), Error> {
        Ok(())
    }

    /// Connects to read the trial's data with queries of the user's.
    async fn snapshot(&self, _setup: &Setup) -> Result<Box<dyn Snapshot>, Error> {
        Err(Error::Input("only a SQL store takes a query".into()))
    }

    /// Readies the trial's database for the search for races. `sql` is all that the clients can
    /// send, if that is known.
    async fn sandbox(
        &self,
        _setup: &Setup,
        _sql: Option<&[String]>,
    ) -> Result<Box<dyn Sandbox>, Error> {
        Err(Error::Input(
            "only a SQL store can be searched for races".into(),
        ))
    }

    /// Connects each of the group's clients for the user's scripts.
    async fn open_scripts(
        &self,
        _group: &ClientGroup,
        _isolation: Option<Isolation>,
    ) -> Result<Vec<Box<dyn ScriptSession>>, Error> {
        Err(Error::Input("only a SQL store takes a script".into()))
    }

    /// Connects to see what the server's sessions are doing.
    async fn watch_sessions(&self, _setup: &Setup) -> Result<Box<dyn SessionWatcher>, Error> {
        Err(Error::Input("only a SQL store has sessions".into()))
    }

    /// Whether it takes SQL.
    fn takes_sql(&self) -> bool {
        false
    }

    /// Tries the operations' own statements, leaving no trace.
    async fn dry_run(&self, _setup: &Setup) -> Result<(), Error> {
        Ok(())
    }

    /// Connects to where the shards of `run` meet.
    async fn note_store(&self, _url: &str, _run: &str) -> Result<Box<dyn NoteStore>, Error> {
        Err(Error::Input("no other process can reach this store".into()))
    }

    /// Connects and prepares each of the group's clients.
    async fn open(&self, group: &ClientGroup) -> Result<Vec<Box<dyn Store>>, Error>;

    /// Shows `see` each row that is there.
    async fn read_back(
        &self,
        setup: &Setup,
        see: &mut dyn FnMut(RowId, Record),
    ) -> Result<Retention, Error>;
}

/// What a lock's clients send before the work that it guards, and after, for people to read.
#[derive(Default)]
pub struct LockStatements {
    pub take: Vec<String>,
    pub free: Vec<String>,
}

impl LockStatements {
    /// For a lock that the last of `all` frees.
    pub fn freed_by_last(mut all: Vec<String>) -> Self {
        let free = Vec::from_iter(all.pop());
        Self { take: all, free }
    }
}

pub struct LockTraits {
    /// The struct of its own options, which `setup.spec.own.get()` then gives.
    pub options: OptionSet,
    /// Whether it takes `lease` and `renew`.
    pub expires: bool,
    /// Whether each grant comes with a rising token.
    pub fences: bool,
    /// The values that `nodes` may have, the default first.
    pub nodes: &'static [u32],
    /// Whether it needs the URL of each node, as they do not act for each other.
    pub asks_every_node: bool,
    /// Whether it keeps out only the holders of one process or machine.
    pub one_machine: bool,
    /// The shortest lease that its throw-away server grants, and that its clients can keep.
    pub shortest_lease: Span,
    /// What someone who chooses it must know, beyond what a lease implies.
    pub caveat: Option<&'static str>,
}

impl LockTraits {
    pub const PLAIN: Self = Self {
        options: OptionSet::NONE,
        expires: false,
        fences: false,
        nodes: &[],
        asks_every_node: false,
        one_machine: false,
        shortest_lease: Span::millis(1),
        caveat: None,
    };
}

#[async_trait(?Send)]
pub trait LockKind: Sync {
    fn traits(&self) -> LockTraits;

    /// The lock's system; none if it needs no server.
    fn system(&self, workload: &Workload) -> Option<&'static dyn System>;

    /// Fills in options that depend on others, or names the one that cannot be honoured and why.
    fn validate(
        &self,
        _spec: &mut StrategySpec,
        _workload: &Workload,
    ) -> Result<(), (&'static str, String)> {
        Ok(())
    }

    /// How a holder can be without the lock and not know it, for these options. A lease is left out.
    fn risk(&self, _spec: &StrategySpec) -> Option<&'static str> {
        None
    }

    /// Whether the store's commit frees it, for these options.
    fn ends_with_commit(&self, _spec: &StrategySpec) -> bool {
        false
    }

    /// Whether it belongs to a session, and so cannot work behind a pooler.
    fn needs_session(&self, _spec: &StrategySpec) -> bool {
        false
    }

    /// Whether it uses the store's connections, and opens none of its own.
    fn shares_connections(&self, _spec: &StrategySpec) -> bool {
        false
    }

    /// How many connections all clients open together, to each node.
    fn connections(&self, setup: &Setup) -> u32;

    fn statements(&self, setup: &Setup) -> LockStatements;

    /// The most statements that all clients together keep prepared on the server.
    fn prepared_statements(&self, _setup: &Setup) -> u64 {
        0
    }

    /// About how many bytes of history each lock and release leaves on the server.
    fn history_bytes(&self) -> u64 {
        0
    }

    /// Makes what the trial's locks are kept in.
    async fn prepare(&self, _setup: &Setup) -> Result<(), Error> {
        Ok(())
    }

    /// Connects and prepares each of the group's clients. The store's are opened first.
    async fn open(&self, group: &ClientGroup) -> Result<Vec<Box<dyn Lock>>, Error>;
}
