//! A lock that a SQL server keeps by name, for as long as the connection that took it lasts.

use std::rc::Rc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::session::{Session, Sessions};
use super::statement::{Built, Statement, bound, most_prepared, width, widths};
use super::{Dialect, SqlStore};
use crate::backend::{
    Address, ClientGroup, Clients, LockKind, LockTraits, Namespace, ServerEndpoint, Setup,
    StoreKind, System,
};
use crate::model::{AnyLock, Error, Failure, Fence, Kind, Lock, LockRequest, Reason};
use crate::workload::{Granularity, OptionSet, Span, StrategySpec, Workload};

/// Each statement selects 1 if it succeeded. The names are `:key1`, `:key2` and so on.
pub trait NamedLockSql: Sync {
    /// Takes the names in order. It waits up to `millis`, which may be 0.
    fn acquire(
        &self,
        dialect: &dyn Dialect,
        names: &Namespace,
        width: usize,
        shared: bool,
        millis: u64,
    ) -> String;

    /// The same lock, but freed by the end of the transaction; none if the server has no such lock.
    fn for_transaction(&self) -> Option<&'static dyn NamedLockSql> {
        None
    }

    fn release_one(&self, names: &Namespace, shared: bool) -> String;
    fn release_all(&self) -> String;
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Options {
    // The default depends on the store, so `validate` fills it in.
    #[serde(skip_serializing_if = "Option::is_none")]
    connection: Option<ConnectionUse>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scope: Option<Scope>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Scope {
    Session,
    Transaction,
}

fn is_transactional(spec: &StrategySpec) -> bool {
    spec.own.get::<Options>().scope == Some(Scope::Transaction)
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum ConnectionUse {
    Shared,
    Own,
    PerStatement,
}

fn connection_use(spec: &StrategySpec) -> Option<ConnectionUse> {
    spec.own.get::<Options>().connection
}

pub struct NamedLock {
    pub system: &'static dyn System,
    pub dialect: &'static dyn Dialect,
    pub sql: &'static dyn NamedLockSql,
    /// 2 spreads the clients over a source and its replica, which is a mistake.
    pub nodes: &'static [u32],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Query {
    Begin {
        millis: u64,
    },
    Acquire {
        width: usize,
        shared: bool,
        millis: u64,
    },
    ReleaseOne {
        shared: bool,
    },
    ReleaseAll,
}

struct StatementCache {
    sql: &'static dyn NamedLockSql,
    dialect: &'static dyn Dialect,
    names: Namespace,
    deadline: Span,
    is_transactional: bool,
    built: Built<Query>,
}

impl StatementCache {
    fn text(&self, query: Query) -> String {
        match query {
            Query::Acquire {
                width,
                shared,
                millis,
            } => self
                .sql
                .acquire(self.dialect, &self.names, width, shared, millis),
            Query::ReleaseOne { shared } => self.sql.release_one(&self.names, shared),
            Query::ReleaseAll => self.sql.release_all(),
            Query::Begin { millis } => self.dialect.begin_within(millis).unwrap_or("BEGIN".into()),
        }
    }

    fn get(&self, query: Query) -> Rc<Statement> {
        self.built.get(query, || match query {
            Query::Begin { .. } => Statement::text(&self.text(query)),
            _ => Statement::prepared(&self.text(query), self.dialect),
        })
    }

    /// What the workload's operations send when they have their whole deadline.
    fn usual(&self, setup: &Setup) -> impl Iterator<Item = Query> {
        let mut all = indexmap::IndexSet::new();
        for operation in setup
            .workload
            .operation
            .values()
            .filter(|operation| !operation.is_plain_read())
        {
            let shared = operation.kind() == Kind::Read;
            let millis = if operation.kind() == Kind::Job {
                0
            } else {
                self.deadline.whole_millis()
            };
            let [fewest, most] = match (
                setup.spec.granularity.unwrap_or_default(),
                setup.workload.keys_of(operation),
            ) {
                (Granularity::Key, bounds) => bounds,
                (Granularity::Stripes(stripes), [_, most]) => [1, most.min(stripes)],
                (Granularity::KeySet | Granularity::Global, _) => [1, 1],
            };
            all.extend(self.is_transactional.then_some(Query::Begin { millis }));
            all.extend(widths(fewest, most).map(|width| Query::Acquire {
                width,
                shared,
                millis,
            }));
            all.extend(
                (fewest == 1 && !self.is_transactional).then_some(Query::ReleaseOne { shared }),
            );
        }
        all.into_iter()
            .chain((!self.is_transactional).then_some(Query::ReleaseAll))
    }
}

impl NamedLock {
    /// Deals the clients out over the sessions of these `nodes`.
    async fn clients_on(
        &self,
        nodes: &[Sessions],
        group: &ClientGroup,
    ) -> Result<Vec<Box<dyn AnyLock>>, Error> {
        let cache = Rc::new(self.cache(&group.setup));
        for sessions in nodes {
            sessions
                .prepare(
                    cache
                        .usual(&group.setup)
                        .map(|query| cache.get(query))
                        .collect(),
                )
                .await?;
        }
        let per_statement = connection_use(&group.setup.spec) == Some(ConnectionUse::PerStatement);
        let client = |(place, number): (usize, &u32)| {
            let session = nodes[*number as usize % nodes.len()].each[place].clone();
            Box::new(Client {
                session,
                cache: cache.clone(),
                per_statement,
                release: None,
            }) as _
        };
        Ok(group.clients.iter().enumerate().map(client).collect())
    }

    fn cache(&self, setup: &Setup) -> StatementCache {
        let deadline = setup.workload.load.deadline;
        let is_transactional = is_transactional(&setup.spec);
        StatementCache {
            is_transactional,
            sql: self
                .sql
                .for_transaction()
                .filter(|_| is_transactional)
                .unwrap_or(self.sql),
            dialect: self.dialect.at(&setup.lock),
            names: setup.names.clone(),
            deadline,
            built: Built::new(),
        }
    }
}

#[async_trait(?Send)]
impl LockKind for NamedLock {
    fn traits(&self) -> LockTraits {
        LockTraits {
            options: OptionSet::of::<Options>(),
            nodes: self.nodes,
            asks_every_node: true,
            caveat: Some(
                "It lasts only as long as its connection, and only on the one server that granted \
                 it.",
            ),
            ..LockTraits::PLAIN
        }
    }

    fn system(&self, _: &Workload) -> Option<&'static dyn System> {
        Some(self.system)
    }

    fn validate(
        &self,
        spec: &mut StrategySpec,
        workload: &Workload,
    ) -> Result<(), (&'static str, String)> {
        let system = self.system.name();
        if spec.nodes > Some(1) {
            spec.server
                .get_or_insert_with(|| format!("{system}-replicated"));
        }
        let can_share = workload.store.kind == system
            && spec.server.as_ref().is_none_or(|server| server == system);
        let connection = match connection_use(spec) {
            Some(ConnectionUse::Shared) if !can_share => {
                let cure = format!(
                    "only a {system} store on the same server has a connection to share; write \
                     \"own\""
                );
                return Err(("connection", cure));
            }
            Some(chosen) => chosen,
            None if can_share => ConnectionUse::Shared,
            None => ConnectionUse::Own,
        };
        if is_transactional(spec) && self.sql.for_transaction().is_none() {
            return Err((
                "scope",
                format!("{system} has only locks that belong to a session; remove this"),
            ));
        }
        if is_transactional(spec)
            && (connection != ConnectionUse::Shared || !workload.store.transactions)
        {
            let cure = format!(
                "it is then part of the store's own transaction; set store.kind = \"{system}\", with transactions, and remove `connection` and `server`"
            );
            return Err(("scope", cure));
        }
        spec.own.set(&Options {
            connection: Some(connection),
            scope: None,
        });
        Ok(())
    }

    fn risk(&self, spec: &StrategySpec) -> Option<&'static str> {
        match connection_use(spec)? {
            ConnectionUse::Shared => None,
            ConnectionUse::Own => {
                Some("A holder that loses that connection can still write on the store's.")
            }
            ConnectionUse::PerStatement => {
                Some("Its connection goes back to the pool with the lock still held.")
            }
        }
    }

    fn ends_with_commit(&self, spec: &StrategySpec) -> bool {
        is_transactional(spec)
    }

    fn needs_session(&self, spec: &StrategySpec) -> bool {
        !is_transactional(spec)
    }

    fn shares_connections(&self, spec: &StrategySpec) -> bool {
        connection_use(spec) == Some(ConnectionUse::Shared)
    }

    fn connections(&self, setup: &Setup) -> u32 {
        if self.shares_connections(&setup.spec) {
            0
        } else {
            setup.pooled(setup.lock_beside_store)
        }
    }

    fn statements(&self, setup: &Setup) -> Vec<String> {
        let cache = self.cache(setup);
        cache
            .usual(setup)
            .map(|query| cache.text(query))
            .chain(
                cache
                    .is_transactional
                    .then(|| "COMMIT -- after the store's statements".into()),
            )
            .collect::<indexmap::IndexSet<_>>()
            .into_iter()
            .collect()
    }

    fn prepared_statements(&self, setup: &Setup) -> u64 {
        let cache = self.cache(setup);
        let bounded = cache
            .usual(setup)
            .filter(|query| matches!(query, Query::Acquire { millis: 1.., .. }))
            .count();
        let each = most_prepared(cache.usual(setup).count(), bounded, cache.deadline);
        u64::from(setup.pooled(setup.lock_beside_store)) * each
    }

    async fn open(&self, group: &ClientGroup) -> Result<Vec<Box<dyn AnyLock>>, Error> {
        let setup = &group.setup;
        let dialect = self.dialect.at(&setup.lock);
        let mut nodes = Vec::new();
        for url in setup
            .lock
            .address
            .0
            .iter()
            .take(setup.spec.nodes.unwrap_or(1) as usize)
        {
            let settings = dialect.session_settings(setup.workload.load.deadline, None, false);
            let endpoint = ServerEndpoint {
                address: Address(vec![url.clone()]),
                ..setup.lock.clone()
            };
            nodes.push(
                Sessions::open(dialect, group, &endpoint, self.connections(setup), settings)
                    .await?,
            );
        }
        self.clients_on(&nodes, group).await
    }

    async fn open_with_store(
        &self,
        store: &dyn StoreKind,
        group: &ClientGroup,
    ) -> Result<Clients, Error> {
        if !self.shares_connections(&group.setup.spec) {
            return Ok(Clients {
                stores: store.open(group).await?,
                locks: self.open(group).await?,
            });
        }
        // Only a store of this same system is allowed to share.
        let (stores, sessions) = SqlStore {
            system: self.system,
            dialect: self.dialect,
            options: OptionSet::NONE,
        }
        .open_sessions(group)
        .await?;
        Ok(Clients {
            stores,
            locks: self.clients_on(&[sessions], group).await?,
        })
    }
}

struct Client {
    session: Rc<Session>,
    cache: Rc<StatementCache>,
    /// A mistake: the connection goes back to the pool while it holds the lock.
    per_statement: bool,
    /// While the session is pinned: what is owed to the server.
    release: Option<Release>,
}

enum Release {
    Nothing,
    /// Behind a pooler, where freeing all would free other people's locks too.
    Each {
        names: Vec<u64>,
        shared: bool,
    },
    One {
        name: u64,
        shared: bool,
    },
    All,
    /// After a failure, which may have left some names taken, or a grant that met the time-out.
    Leftovers,
}

impl Client {
    async fn select(&self, query: Query, names: &[u64]) -> Result<bool, Failure> {
        let mut succeeded = false;
        let name = |_, place: usize| names[place.min(names.len() - 1)] as i64;
        self.session
            .run(&self.cache.get(query), name, false, &mut |row| {
                succeeded = row[0] == Some(1)
            })
            .await?;
        Ok(succeeded)
    }

    async fn release_each(&self, names: &[u64], shared: bool) -> Result<bool, Failure> {
        for name in names {
            self.select(Query::ReleaseOne { shared }, &[*name]).await?;
        }
        Ok(true)
    }
}

impl Lock for Client {
    async fn acquire(&mut self, request: LockRequest<'_>) -> Result<Fence, Failure> {
        // The store ends a transaction, on every path.
        if self.cache.is_transactional {
            self.session.enter_transaction().await?;
        } else {
            self.session.pin();
            self.release = Some(Release::Nothing);
            self.session.connect(0).await?;
        }
        let left = request
            .deadline
            .map(|deadline| deadline.saturating_sub(self.session.link.clock.now()));
        let millis = left.map_or(0, |left| bound(left, self.cache.deadline));
        if self.cache.is_transactional {
            self.session
                .command(&self.cache.get(Query::Begin { millis }), false)
                .await?;
        }
        let granted = self
            .select(
                Query::Acquire {
                    width: width(request.names.len()),
                    shared: request.shared,
                    millis,
                },
                request.names,
            )
            .await;
        self.release = self
            .release
            .take()
            .map(|_| match (&granted, request.names) {
                (Ok(true), &[name]) => Release::One {
                    name,
                    shared: request.shared,
                },
                (Ok(false), [_]) if millis == 0 => Release::Nothing,
                (_, names) if self.session.is_pooled() => Release::Each {
                    names: names.into(),
                    shared: request.shared,
                },
                (Ok(true), _) => Release::All,
                _ => Release::Leftovers,
            });
        match granted {
            Ok(true) => {
                if self.per_statement {
                    self.session.unpin();
                    self.session.pin();
                }
                Ok(0)
            }
            Ok(false) | Err(Failure::Retry(Reason::Busy)) => Err(if millis == 0 {
                Failure::Retry(Reason::Busy)
            } else {
                Failure::TimedOut
            }),
            Err(failure) => Err(failure),
        }
    }

    async fn release(&mut self) -> Result<bool, Failure> {
        let Some(release) = self.release.take() else {
            return Ok(true);
        };
        let owned = match (release, self.session.is_connected() || self.per_statement) {
            (Release::Nothing, _) | (Release::Leftovers | Release::Each { .. }, false) => Ok(true),
            (Release::Each { names, shared }, true) => self.release_each(&names, shared).await,
            (Release::One { .. } | Release::All, false) => Ok(false),
            (Release::One { name, shared }, true) => {
                self.select(Query::ReleaseOne { shared }, &[name]).await
            }
            (Release::All, true) => self.select(Query::ReleaseAll, &[]).await,
            (Release::Leftovers, true) => self.select(Query::ReleaseAll, &[]).await.map(|_| true),
        };
        if owned.is_err() {
            // Closing the connection is the only other way to free its locks.
            self.session.sever(false);
        }
        self.session.unpin();
        owned
    }

    fn disconnect(&mut self) {
        self.session.sever(false);
    }

    fn abandon(&mut self, silent: bool) {
        self.session.sever(silent);
        if self.release.take().is_some() {
            self.session.unpin();
        }
    }
}
