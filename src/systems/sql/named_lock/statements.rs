//! The statements of a named lock.

use std::rc::Rc;

use crate::backend::{Namespace, Setup};
use crate::model::Kind;
use crate::systems::sql::Dialect;
use crate::systems::sql::statement::{Built, Statement, widths};
use crate::workload::{Granularity, Span};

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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Query {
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

pub struct StatementCache {
    pub sql: &'static dyn NamedLockSql,
    pub dialect: &'static dyn Dialect,
    pub names: Namespace,
    pub deadline: Span,
    pub is_transactional: bool,
    pub built: Built<Query>,
}

impl StatementCache {
    pub fn text(&self, query: Query) -> String {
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

    pub fn get(&self, query: Query) -> Rc<Statement> {
        self.built.get(query, || match query {
            Query::Begin { .. } => Statement::text(&self.text(query)),
            _ => Statement::prepared(&self.text(query), self.dialect),
        })
    }

    /// What the workload's operations send when they have their whole deadline.
    pub fn usual(&self, setup: &Setup) -> impl Iterator<Item = Query> {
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
            // Two of a script's names may come out the same.
            let names = match &operation.locks {
                Some(names) => [1, names.all().len() as u32],
                None => setup.workload.keys_of(operation),
            };
            let [fewest, most] = match (
                setup.spec.granularity.unwrap_or_default(),
                names.map(|count| count.max(1)),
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
