//! `insert-lock`: a row in a unique index is the lock. Nothing but its owner's `DELETE` frees it.

use std::rc::Rc;

use async_trait::async_trait;

use super::session::{Session, Sessions};
use super::statement::{Built, Parameter, Statement, list, most_prepared};
use super::tables::create_table;
use super::{Admin, Dialect};
use crate::backend::{ClientGroup, LockKind, LockStatements, LockTraits, Setup, System};
use crate::clock::IO_GRACE;
use crate::model::{Error, Failure, Fence, Lock, LockRequest, Reason};
use crate::workload::Workload;

/// Wider statements are prepared when they are first needed.
const WIDEST_PREPARED: u32 = 16;

/// It lives on the store's server if that is one of these, and else on the first.
pub struct InsertLock(pub &'static [(&'static dyn System, &'static dyn Dialect)]);

impl InsertLock {
    fn host(&self, workload: &Workload) -> (&'static dyn System, &'static dyn Dialect) {
        *self
            .0
            .iter()
            .find(|(system, _)| system.name() == workload.store.kind)
            .unwrap_or(&self.0[0])
    }

    fn cache(&self, setup: &Setup) -> StatementCache {
        StatementCache {
            dialect: self.host(&setup.workload).1.at(&setup.lock),
            table: setup.names.table() + "_locks",
            built: Built::new(),
        }
    }
}

struct StatementCache {
    dialect: &'static dyn Dialect,
    table: String,
    /// The statements so far, by whether they insert and by their number of names.
    built: Built<(bool, usize)>,
}

impl StatementCache {
    fn text(&self, inserts: bool, names: usize) -> String {
        match inserts {
            true => format!(
                "INSERT INTO {} (name, owner) VALUES {}{}",
                self.table,
                list(names, ", ", |key| format!("(:key{key}, :id)")),
                self.dialect.ignore_duplicates()
            ),
            false => format!(
                "DELETE FROM {} WHERE name IN ({}) AND owner = :id",
                self.table,
                list(names, ", ", |key| format!(":key{key}"))
            ),
        }
    }

    fn get(&self, inserts: bool, names: usize) -> Rc<Statement> {
        self.built.get((inserts, names), || Statement {
            duplicate_is_busy: true,
            ..Statement::prepared(&self.text(inserts, names), self.dialect)
        })
    }
}

fn usual(setup: &Setup) -> impl Iterator<Item = (bool, usize)> + use<> {
    (1..=setup.workload.widest().min(WIDEST_PREPARED) as usize)
        .flat_map(|names| [(true, names), (false, names)])
}

#[async_trait(?Send)]
impl LockKind for InsertLock {
    fn traits(&self) -> LockTraits {
        LockTraits {
            caveat: Some(
                "It never expires: a holder that dies keeps its lock until someone deletes the \
                 row.",
            ),
            ..LockTraits::PLAIN
        }
    }

    fn system(&self, workload: &Workload) -> Option<&'static dyn System> {
        Some(self.host(workload).0)
    }

    fn connections(&self, setup: &Setup) -> u32 {
        setup.pooled(setup.lock_beside_store)
    }

    fn statements(&self, setup: &Setup) -> LockStatements {
        let cache = self.cache(setup);
        let create = format!(
            "CREATE TABLE {} ({COLUMNS}) -- before the trial, and dropped after it",
            cache.table
        );
        let texts = |inserts: bool| {
            let wanted = usual(setup).filter(move |(each, _)| *each == inserts);
            wanted.map(|(inserts, names)| cache.text(inserts, names))
        };
        LockStatements {
            take: [create].into_iter().chain(texts(true)).collect(),
            free: texts(false).collect(),
        }
    }

    fn prepared_statements(&self, setup: &Setup) -> u64 {
        let each = most_prepared(
            2 * setup.workload.widest() as usize,
            0,
            setup.workload.load.deadline,
        );
        u64::from(self.connections(setup)) * each
    }

    async fn prepare(&self, setup: &Setup) -> Result<(), Error> {
        let StatementCache { dialect, table, .. } = self.cache(setup);
        Admin::connect(dialect, setup.lock.address.first())
            .await?
            .create(&create_table(dialect, &table, COLUMNS, &setup.names.run))
            .await
    }

    async fn open(&self, group: &ClientGroup) -> Result<Vec<Box<dyn Lock>>, Error> {
        let setup = &group.setup;
        let cache = Rc::new(self.cache(&group.setup));
        let settings = cache
            .dialect
            .session_settings(setup.workload.load.deadline, None, false);
        let sessions = Sessions::open(
            cache.dialect,
            group,
            &setup.lock,
            self.connections(setup),
            super::Defaults::Neutral,
            settings,
        )
        .await?;
        sessions
            .prepare(
                usual(setup)
                    .map(|(inserts, names)| cache.get(inserts, names))
                    .collect(),
            )
            .await?;
        let client = |session| {
            Box::new(InsertLockClient {
                session,
                cache: cache.clone(),
                owner: rand::random(),
                held: Vec::new(),
            }) as _
        };
        Ok(sessions.each.into_iter().map(client).collect())
    }
}

const COLUMNS: &str = "name BIGINT PRIMARY KEY, owner BIGINT NOT NULL";

struct InsertLockClient {
    session: Rc<Session>,
    cache: Rc<StatementCache>,
    owner: i64,
    /// The names that are held or, after a statement with no answer, may be.
    held: Vec<u64>,
}

impl InsertLockClient {
    async fn run(&self, inserts: bool) -> Result<u64, Failure> {
        let argument = |parameter, place: usize| {
            if parameter == Parameter::Id {
                self.owner
            } else {
                self.held[place] as i64
            }
        };
        self.session
            .run(
                &self.cache.get(inserts, self.held.len()),
                argument,
                false,
                &mut |_| {},
            )
            .await
    }

    async fn delete(&self) -> Result<u64, Failure> {
        self.session.connect(IO_GRACE).await?;
        loop {
            match self.run(false).await {
                Err(Failure::Retry(_))
                    if self.session.link.clock.now()
                        < self.session.link.meter.deadline.get() + IO_GRACE => {}
                deleted => return deleted,
            }
        }
    }
}

#[async_trait(?Send)]
impl Lock for InsertLockClient {
    async fn acquire(&mut self, request: LockRequest<'_>) -> Result<Fence, Failure> {
        // Rows that an earlier release could not delete would block everyone for good.
        Lock::release(self).await?;
        self.held.extend(request.names);
        let failure = match self.run(true).await {
            Ok(inserted) if inserted == self.held.len() as u64 => return Ok(0),
            Ok(0) => Failure::Retry(Reason::Busy),
            // Some names were free, and must be given back.
            Ok(_) => {
                return Lock::release(self)
                    .await
                    .and(Err(Failure::Retry(Reason::Busy)));
            }
            Err(lost @ Failure::Lost(_)) => return Err(lost),
            Err(failure) => failure,
        };
        self.held.clear();
        Err(failure)
    }

    async fn release(&mut self) -> Result<bool, Failure> {
        if self.held.is_empty() {
            return Ok(true);
        }
        self.session.pin();
        let deleted = self.delete().await;
        self.session.unpin();
        Ok(deleted? == self.held.drain(..).len() as u64)
    }

    /// The row does not depend on a connection.
    fn disconnect(&mut self) {}

    fn abandon(&mut self, _: bool) {
        self.held.clear();
        self.owner = rand::random();
    }
}
