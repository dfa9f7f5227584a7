//! One strategy of one workload, checked and ready to run.

use std::sync::{Arc, Mutex, OnceLock};

use indexmap::IndexMap;

use super::registry::SYSTEMS;
use super::schemes::Role;
use super::subject::{Properties, Subject};
use super::validate::{self, Parts};
use crate::backend::{LockKind, Namespace, ServerEndpoint, Setup, StoreKind, System, Topology};
use crate::clock::Traffic;
use crate::model::{Drawbacks, Exclusion};
use crate::workload::{Fault, Granularity, Outage, Problem, StrategySpec, Workload, ensure};

#[derive(Clone)]
pub struct StrategyConfig {
    pub label: String,
    pub workload: Arc<Workload>,
    pub subject: Subject,
    pub store: &'static dyn StoreKind,
    pub lock: Option<&'static dyn LockKind>,
}

/// A server that a store or a lock needs.
#[derive(Clone)]
pub struct ServerRole {
    pub system: &'static dyn System,
    /// The server's name: its system's, unless a strategy asked for a further server.
    pub name: String,
    pub nodes: u32,
    pub durable: bool,
    pub fails_over: bool,
    pub topology: Topology,
}

impl PartialEq for ServerRole {
    fn eq(&self, other: &Self) -> bool {
        (
            &self.name,
            self.nodes,
            self.durable,
            self.fails_over,
            self.topology,
        ) == (
            &other.name,
            other.nodes,
            other.durable,
            other.fails_over,
            other.topology,
        )
    }
}

impl StrategyConfig {
    /// Checks and resolves each of the workload's strategies; there is at least one.
    pub fn all(mut workload: Workload) -> Result<Vec<Self>, Problem> {
        let store = validate::store(&mut workload)?;
        store.check(&workload)?;
        crate::external::service::check_requests(&workload).map_err(|(path, why)| {
            Problem::at(&Vec::from_iter(path.iter().map(String::as_str)), why)
        })?;
        let mut specs = workload.strategy.clone();
        let parts: Vec<_> = specs
            .iter_mut()
            .map(|(label, spec)| validate::strategy(label, spec, &workload, store))
            .collect::<Result<_, _>>()?;
        workload.strategy = specs;
        let workload = Arc::new(workload);
        let strategy = |(label, Parts { lock, subject }): (&String, _)| Self {
            label: label.clone(),
            workload: workload.clone(),
            store,
            subject,
            lock,
        };
        let all: Vec<_> = workload.strategy.keys().zip(parts).map(strategy).collect();

        let servers: Vec<_> = all.iter().flat_map(Self::servers).collect();
        for strategy in &all {
            let clashes = |own: ServerRole| {
                servers
                    .iter()
                    .any(|other| other.name == own.name && other.system.name() != own.system.name())
            };
            ensure(
                !strategy.lock_server().is_some_and(clashes),
                &["strategy", &strategy.label, "server"],
                "a strategy of another system uses this name too; choose another",
            )?;
        }
        Ok(all)
    }

    /// Whether the workload can take that strategy under its own name, and recommend it.
    pub fn can_be_added(workload: &Workload, name: &str) -> bool {
        let mut workload = workload.clone();
        let spec = StrategySpec {
            name: Some(name.into()),
            ..StrategySpec::default()
        };
        let earlier = workload.strategy.insert(name.into(), spec);
        let is_unchecked = |strategy: &Self| {
            strategy.label == name
                && (strategy.shares_own_sql() || strategy.is_apart_from_service())
        };
        earlier.is_none_or(|earlier| earlier.name() == name)
            && Self::all(workload).is_ok_and(|all| !all.iter().any(is_unchecked))
    }

    /// All that a search for its races depends on, so that a sweep of the load searches only once.
    pub fn search_key(&self) -> serde_json::Value {
        let workload = &self.workload;
        let operations = workload.operation.values();
        let scripts = Vec::from_iter(operations.map(|spec| {
            (
                &spec.script,
                &spec.request,
                &spec.draw,
                &spec.locks,
                &spec.on_error,
                spec.keys,
            )
        }));
        let rules = (&workload.check, &workload.verify);
        serde_json::json!([
            self.label,
            self.spec(),
            workload.store,
            workload.service,
            workload.variables,
            scripts,
            rules
        ])
    }

    /// Whether it can be cut off between two commits, on data that can be put back.
    pub fn can_crash_halfway(&self) -> bool {
        self.workload.has_own_database()
            && self
                .subject
                .steppable()
                .is_some_and(|subject| subject.commits_in_parts())
    }

    pub fn spec(&self) -> &StrategySpec {
        &self.workload.strategy[&self.label]
    }

    pub fn properties(&self) -> Properties {
        self.subject.properties(&self.workload)
    }

    pub fn role(&self) -> Role {
        if self.lock.is_some() {
            Role::Choice
        } else {
            self.properties().role
        }
    }

    /// Until when it claims to keep other operations out of its keys.
    pub fn exclusion(&self) -> Exclusion {
        match self.properties().exclusion {
            Exclusion::Never
                if self
                    .lock
                    .is_some_and(|lock| lock.ends_with_commit(self.spec())) =>
            {
                Exclusion::UntilCommit
            }
            Exclusion::Never if self.lock.is_some() => Exclusion::UntilRelease,
            of_scheme => of_scheme,
        }
    }

    pub fn store_server(&self) -> Option<ServerRole> {
        let system = self.store.system()?;
        // One strategy's wish for a server that it shares with the store holds for all alike.
        let sharers = self
            .workload
            .strategy
            .values()
            .filter(|spec| spec.server.is_none());
        let durable = sharers
            .map(Some)
            .chain([None])
            .any(|spec| system.is_durable(&self.workload, spec));
        Some(ServerRole {
            system,
            name: system.name().into(),
            nodes: 1,
            durable,
            fails_over: self.workload.fails_over(system.name()),
            topology: system.topology(&self.workload, None),
        })
    }

    /// For a program of the user's, the first of its `servers`.
    pub fn lock_server(&self) -> Option<ServerRole> {
        let Some(system) = self.lock?.system(&self.workload) else {
            return self.named_servers().next();
        };
        Some(self.server_of(system, Some(self.spec())))
    }

    /// `spec` is the strategy whose options are about that server, if any is.
    fn server_of(&self, system: &'static dyn System, spec: Option<&StrategySpec>) -> ServerRole {
        let name = spec
            .and_then(|spec| spec.server.clone())
            .unwrap_or_else(|| system.name().into());
        let own = || ServerRole {
            system,
            name: name.clone(),
            fails_over: self.workload.fails_over(&name),
            nodes: spec.and_then(|spec| spec.nodes).unwrap_or(1),
            durable: system.is_durable(&self.workload, spec),
            topology: system.topology(&self.workload, spec),
        };
        self.store_server()
            .filter(|store| store.name == name)
            .unwrap_or_else(own)
    }

    /// Those that its `servers` lists, or its service's.
    fn named_servers(&self) -> impl Iterator<Item = ServerRole> {
        let needs_redis = self
            .workload
            .service_of(self.spec())
            .is_some_and(|service| service.needs_redis());
        let own = self
            .spec()
            .servers
            .iter()
            .map(|name| (name.as_str(), Some(self.spec())));
        own.chain(needs_redis.then_some(("redis", None)))
            .filter_map(|(name, spec)| {
                Some(self.server_of(*SYSTEMS.iter().find(|system| system.name() == name)?, spec))
            })
    }

    /// Those whose URLs its command gets.
    fn program_servers(&self) -> Vec<ServerRole> {
        if self.properties().connects_itself {
            self.servers().collect()
        } else {
            self.named_servers().collect()
        }
    }

    pub fn servers(&self) -> impl Iterator<Item = ServerRole> + use<> {
        let mut all = Vec::new();
        for role in self
            .store_server()
            .into_iter()
            .chain(self.lock_server())
            .chain(self.named_servers())
        {
            if !all.contains(&role) {
                all.push(role);
            }
        }
        all.into_iter()
    }

    /// Multiplexed only if all its connections are.
    pub fn traffic(&self) -> Traffic {
        let mut reached = self.store_server().into_iter().chain(self.lock_server());
        if !self.properties().connects_itself
            && reached.all(|server| server.system.traffic() == Traffic::Multiplexed)
        {
            Traffic::Multiplexed
        } else {
            Traffic::OneAtATime
        }
    }

    pub fn starts_program(&self) -> bool {
        !self.spec().command.is_empty() || self.workload.service.is_some()
    }

    /// Whether a fault's `server` names an instance of its service.
    pub fn has_process_called(&self, name: &str) -> bool {
        self.properties().has_own_processes && self.starts_program() && self.label == name
    }

    /// The faults that aim at one of its servers or, where there is no role, at its service.
    pub fn outages(&self) -> impl Iterator<Item = (&Fault, &Outage, Option<ServerRole>)> {
        self.workload.fault.iter().filter_map(|fault| {
            let (_, outage) = fault.in_server()?;
            let role = self.servers().find(|role| role.name == outage.server);
            (role.is_some() || self.has_process_called(&outage.server))
                .then_some((fault, outage, role))
        })
    }

    /// `locate` says where a server is; in a plan, nowhere.
    pub fn setup(
        &self,
        names: Namespace,
        threads: u32,
        locate: impl Fn(&ServerRole) -> ServerEndpoint,
    ) -> Setup {
        let store = self.store_server();
        let lock = self.lock_server();
        let endpoint = |role: &ServerRole| ServerEndpoint {
            rtt: self.workload.rtt(&role.name, role.system.name()).0,
            ..locate(role)
        };
        let in_trial = |role: &ServerRole| {
            let mut endpoint = endpoint(role);
            if self.workload.has_own_database() && store.as_ref() == Some(role) {
                endpoint.address = endpoint.address.in_database(&names.table());
            }
            endpoint
        };
        Setup {
            workload: self.workload.clone(),
            spec: self.spec().clone(),
            access: self
                .subject
                .access_on(self.store)
                .expect("it was validated"),
            layout: Arc::new(self.subject.layout(&self.workload)),
            names: names.clone(),
            first_id: 0,
            threads,
            lock_beside_store: store.is_some()
                && store == lock
                && !self
                    .lock
                    .is_some_and(|lock| lock.shares_connections(self.spec())),
            store: store.as_ref().map(in_trial).unwrap_or_default(),
            store_server: store.as_ref().map(endpoint).unwrap_or_default(),
            narrows_draws: false,
            draws_alike: false,
            lock: lock.as_ref().map(endpoint).unwrap_or_default(),
            program_servers: self
                .program_servers()
                .iter()
                .map(|role| (role.name.clone(), in_trial(role)))
                .collect(),
            granted_lease: OnceLock::new(),
            empty_call: OnceLock::new(),
            ports: OnceLock::new(),
            session_settings: OnceLock::new(),
            own_updates: Mutex::default(),
            in_process: Mutex::default(),
        }
    }

    /// How many connections its clients open to each node of `server`.
    pub fn connections(&self, setup: &Setup, server: &ServerRole) -> u32 {
        let store =
            (self.store_server().as_ref() == Some(server)).then(|| self.store_connections(setup));
        let lock = self
            .lock
            .filter(|_| self.lock_server().as_ref() == Some(server))
            .map(|lock| lock.connections(setup));
        // What a program of the user's opens is not known, so it is taken to be one a client.
        let program = self
            .named_servers()
            .any(|role| role == *server)
            .then_some(self.workload.load.clients);
        store.unwrap_or(0) + lock.or(program).unwrap_or(0)
    }

    /// The most statements that its clients keep prepared on each node of `server`.
    pub fn prepared_statements(&self, setup: &Setup, server: &ServerRole) -> u64 {
        if !self.workload.store.prepares() {
            return 0;
        }
        let store =
            (self.store_server().as_ref() == Some(server)).then(|| self.prepared_on_store(setup));
        let lock = self
            .lock
            .filter(|_| self.lock_server().as_ref() == Some(server));
        store.unwrap_or(0) + lock.map_or(0, |lock| lock.prepared_statements(setup))
    }

    pub fn all_connections(&self, setup: &Setup) -> IndexMap<String, u32> {
        self.servers()
            .map(|role| (role.name.clone(), self.connections(setup, &role)))
            .collect()
    }

    /// How many writes of one hot key can be under way and all succeed; none if there is no limit.
    pub fn holders(&self) -> Option<u32> {
        self.properties()
            .holders
            .filter(|_| self.role() != Role::Control)
    }

    /// Whether several holders of one key can run the user's own SQL at once, with nothing to check
    /// the outcome. Otherwise the key's one row stays locked from its write until the commit.
    pub fn shares_own_sql(&self) -> bool {
        self.workload.leaves_sql_unchecked()
            && !self.subject.layout(&self.workload).extra_rows.is_empty()
    }

    pub fn drawbacks(&self) -> Drawbacks {
        let Some(lock) = self.lock else {
            return Drawbacks::default();
        };
        let spec = self.spec();
        // A fence, or the store's own scheme, stops a holder that has lost its lock.
        let relies_on_lock = spec.then.is_none() && !spec.is_fenced();
        let can_be_lost = lock.traits().expires
            || lock.risk(spec).is_some()
            || spec.granularity == Some(Granularity::KeySet);
        Drawbacks {
            one_machine: relies_on_lock && lock.traits().one_machine,
            further_server: self
                .lock_server()
                .is_some_and(|server| Some(server) != self.store_server()),
            can_lose_lock: relies_on_lock && can_be_lost,
        }
    }

    /// What someone who chooses it must know.
    pub fn caveats(&self) -> Vec<String> {
        let shedding = self.spec().max_waiters.map(|most| {
            format!("An operation that finds {most} waiting for its key is turned away at once.")
        });
        let held_long = (self.lock.is_some() && self.workload.has_requests()).then(|| "Its lock is held around the whole request. One inside your application would be held for less time, and may be faster.".into());
        self.guard_caveats()
            .into_iter()
            .chain(shedding)
            .chain(held_long)
            .collect()
    }

    fn guard_caveats(&self) -> Vec<String> {
        let spec = self.spec();
        let Some(lock) = self.lock.filter(|_| spec.then.is_none()) else {
            return Vec::from_iter(self.properties().caveat);
        };
        let lease = spec.lease.filter(|_| !spec.is_fenced());
        [
            lease.map(|lease| {
                format!(
                    "Its lease has no fencing: a holder that stalls for over {lease} can write \
                     over its successor."
                )
            }),
            (spec.granularity == Some(Granularity::KeySet)).then(|| {
                "Key sets that overlap without being equal do not exclude each other.".into()
            }),
            lock.traits().caveat.map(str::to_owned),
            lock.risk(spec).map(str::to_owned),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}
