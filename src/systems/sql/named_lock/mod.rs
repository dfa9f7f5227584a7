//! A lock that a SQL server keeps by name, for as long as the session or transaction that took it lasts.

mod client;
mod statements;

use std::rc::Rc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use statements::NamedLockSql;

use super::session::Sessions;
use super::statement::{Built, most_prepared};
use super::{Defaults, Dialect};
use crate::address::Address;
use crate::backend::{
    ClientGroup, LockKind, LockStatements, LockTraits, ServerEndpoint, Setup, System,
};
use crate::model::{Error, Lock};
use crate::workload::{OptionSet, Refusal, StrategySpec, Workload};
use client::NamedLockClient;
use statements::{Query, StatementCache};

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

impl NamedLock {
    /// Deals the clients out over the sessions of these `nodes`.
    async fn clients_on(
        &self,
        nodes: &[Sessions],
        group: &ClientGroup,
    ) -> Result<Vec<Box<dyn Lock>>, Error> {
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
            Box::new(NamedLockClient {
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

    fn validate(&self, spec: &mut StrategySpec, workload: &Workload) -> Result<(), Refusal> {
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
            // A service has connections of its own.
            None if can_share && !workload.has_requests() => ConnectionUse::Shared,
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

    fn statements(&self, setup: &Setup) -> LockStatements {
        let cache = self.cache(setup);
        let texts = |takes: bool| {
            let is_wanted = |query: &Query| {
                matches!(query, Query::Begin { .. } | Query::Acquire { .. }) == takes
            };
            let texts = cache
                .usual(setup)
                .filter(is_wanted)
                .map(|query| cache.text(query));
            Vec::from_iter(indexmap::IndexSet::<_>::from_iter(texts))
        };
        let mut free = texts(false);
        free.extend(
            cache
                .is_transactional
                .then(|| "-- the commit frees it".into()),
        );
        LockStatements {
            take: texts(true),
            free,
        }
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

    async fn open(&self, group: &ClientGroup) -> Result<Vec<Box<dyn Lock>>, Error> {
        let setup = &group.setup;
        let of_store = group
            .store_connections
            .get()
            .and_then(|it| it.downcast_ref::<Sessions>());
        if let Some(sessions) = of_store.filter(|_| self.shares_connections(&setup.spec)) {
            return self.clients_on(std::slice::from_ref(sessions), group).await;
        }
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
                Sessions::open(
                    dialect,
                    group,
                    &endpoint,
                    self.connections(setup),
                    Defaults::Neutral,
                    settings,
                )
                .await?,
            );
        }
        self.clients_on(&nodes, group).await
    }
}
