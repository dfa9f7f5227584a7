//! What a back end is told about a trial, and about the worker that it opens clients for.

use std::any::Any;
use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, Mutex, OnceLock};

use futures_util::future::{LocalBoxFuture, join_all};

use indexmap::IndexMap;

use super::{Access, Layout};
use crate::address::Address;
use crate::clock::{Clock, Link, Meter};
use crate::metrics::StatementRecorder;
use crate::model::{Locked, Nanos};
use crate::workload::{StrategySpec, Workload};

/// More than one shared connection keeps both ends busy; many more only shrink the batches.
const MULTIPLEXED_PER_THREAD: u32 = 3;

/// The names that one trial may use on a server.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Namespace {
    /// The run's id. It has only `a-z0-9`, so it is safe in any statement.
    pub run: String,
    pub number: u64,
}

impl Namespace {
    /// Where the shards of `run` meet. Trials are numbered from 1.
    pub fn of_note_store(run: &str) -> Self {
        Self {
            run: run.into(),
            number: 0,
        }
    }

    pub fn table(&self) -> String {
        format!("lockbench_{}_{}", self.run, self.number)
    }

    /// The start of every key and lock name.
    pub fn prefix(&self) -> String {
        format!("lockbench:{}:{}:", self.run, self.number)
    }
}

#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct ServerEndpoint {
    pub address: Address,
    /// The version that the server states; empty in a plan.
    pub version: String,
    pub rtt: Nanos,
}

pub struct Setup {
    pub workload: Arc<Workload>,
    pub spec: StrategySpec,
    pub access: Access,
    pub layout: Arc<Layout>,
    pub names: Namespace,
    /// The id of operation number 0, as `:id` and `{id}` give it.
    pub first_id: u64,
    /// The number of worker threads, over all processes.
    pub threads: u32,
    /// In the trial's own database, if it has one.
    pub store: ServerEndpoint,
    /// The store as it was given or started.
    pub store_server: ServerEndpoint,
    /// Whether the scripts' draws are narrowed, so that their operations meet.
    pub narrows_draws: bool,
    /// Whether they all draw the same, as so few run that they would otherwise meet only by chance.
    pub draws_alike: bool,
    pub lock: ServerEndpoint,
    /// The servers that the strategy's command is told of, by name.
    pub program_servers: Vec<(String, ServerEndpoint)>,
    /// Whether the lock opens connections of its own to the store's server.
    pub lock_beside_store: bool,
    /// Set by a lock whose server does not simply give the lease that is asked.
    pub granted_lease: OnceLock<Nanos>,
    /// Set by an adapter: the time of a call that does nothing.
    pub empty_call: OnceLock<Nanos>,
    /// Set for a service: the port of each instance that the run has started.
    pub ports: OnceLock<Vec<u16>>,
    /// Set by a SQL store: the isolation level and durability that a client's session says it has.
    pub session_settings: OnceLock<IndexMap<String, String>>,
    /// Each of the workload's own UPDATEs that has run, and whether it has ever matched a row.
    pub own_updates: Mutex<IndexMap<String, bool>>,
    pub in_process: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

impl Setup {
    /// Works in the database that was made for `other`.
    pub fn share_database(&mut self, other: &Self) {
        for (_, endpoint) in self
            .program_servers
            .iter_mut()
            .filter(|(_, endpoint)| endpoint.address == self.store.address)
        {
            endpoint.address = other.store.address.clone();
        }
        self.store.address = other.store.address.clone();
    }

    /// The trial's one `T`, for state that all threads share.
    pub fn shared<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> Arc<T> {
        let mut all = self.in_process.locked();
        all.iter()
            .find_map(|item| item.clone().downcast().ok())
            .unwrap_or_else(|| {
                let made = Arc::new(make());
                all.push(made.clone());
                made
            })
    }

    /// The size of a set of connections that a wait blocks.
    pub fn pooled(&self, sharing_server: bool) -> u32 {
        self.allowance(sharing_server, self.workload.load.clients)
    }

    /// The size of a set of connections that carry many requests at once.
    pub fn multiplexed(&self, sharing_server: bool) -> u32 {
        let workload = &self.workload;
        self.allowance(
            sharing_server,
            if workload.cuts_connections() {
                workload.load.clients
            } else {
                MULTIPLEXED_PER_THREAD * self.threads
            },
        )
    }

    /// `load.connections` is per server, so a store and a lock on the same one get half each.
    fn allowance(&self, sharing_server: bool, by_default: u32) -> u32 {
        let load = &self.workload.load;
        let ways = if sharing_server && !self.workload.cuts_connections() {
            2
        } else {
            1
        };
        load.connections
            .map_or(by_default, |all| all / ways)
            .max(self.threads)
            .min(load.clients)
    }
}

/// One worker's clients.
pub struct ClientGroup {
    pub setup: Arc<Setup>,
    pub clock: Clock,
    /// The number of each client.
    pub clients: Vec<u32>,
    pub meters: Vec<Rc<Meter>>,
    pub statements: Rc<RefCell<StatementRecorder>>,
    /// What the store has opened, for a lock that shares its connections.
    pub store_connections: OnceCell<Box<dyn Any>>,
    goodbyes: RefCell<Vec<LocalBoxFuture<'static, ()>>>,
}

impl ClientGroup {
    pub fn new(setup: Arc<Setup>, clock: Clock, clients: Vec<u32>) -> Self {
        let statements = Rc::default();
        let meter = |_| Rc::new(Meter::new(Rc::clone(&statements)));
        let meters = clients.iter().map(meter).collect();
        Self {
            setup,
            clock,
            clients,
            meters,
            store_connections: OnceCell::new(),
            statements,
            goodbyes: RefCell::default(),
        }
    }

    /// Each client's link to `endpoint`.
    pub fn links(&self, endpoint: &ServerEndpoint) -> impl Iterator<Item = Link> {
        self.meters.iter().map(|meter| Link {
            clock: self.clock.clone(),
            meter: meter.clone(),
            rtt: endpoint.rtt,
        })
    }

    /// This group's part of `total` connections: one for each client that is numbered below it.
    pub fn share_of(&self, total: u32) -> usize {
        self.clients
            .iter()
            .filter(|client| **client < total)
            .count()
            .max(1)
    }

    /// Has `goodbye` run once the clients are done, so that a server sees an orderly goodbye.
    pub fn on_leaving(&self, goodbye: impl Future<Output = ()> + 'static) {
        self.goodbyes.borrow_mut().push(Box::pin(goodbye));
    }

    pub async fn leave(&self) {
        join_all(self.goodbyes.take()).await;
    }
}
