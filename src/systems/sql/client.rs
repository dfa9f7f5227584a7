//! One client of a SQL store: its reads, writes and transactions.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::dialect::Row;
use super::queries::{Queries, Query, Timing};
use super::session::Session;
use super::statement::{Built, Parameter, Statement, bound, width};
use super::{Dialect, own_sql};
use crate::backend::{Setup, WriteMode};
use crate::clock::IO_GRACE;
use crate::model::{Decision, Failure, Fence, Key, Kind, Nanos, Operation, Reason, Record, Store};

pub struct StatementCache {
    pub queries: Queries,
    built: Built<Query>,
    setup: Arc<Setup>,
}

impl StatementCache {
    pub fn new(dialect: &'static dyn Dialect, setup: Arc<Setup>) -> Self {
        Self {
            queries: Queries::new(dialect, &setup),
            built: Built::new(),
            setup,
        }
    }

    pub fn get(&self, query: Query) -> Rc<Statement> {
        self.built.get(query, || self.queries.statement(query))
    }
}

/// What a statement's parameters are taken from.
#[derive(Clone, Copy)]
struct Arguments<'a> {
    operation: &'a Operation,
    fence: Option<Fence>,
    writes: &'a [Record],
}

impl Arguments<'_> {
    fn get(self, parameter: Parameter, place: usize) -> i64 {
        let operation = self.operation;
        let write = self.writes.get(place).copied().unwrap_or_default();
        match parameter {
            Parameter::Key => operation.keys[place].into(),
            Parameter::Value => write.value,
            Parameter::Version => write.version,
            Parameter::VersionRead => operation.version_read(operation.keys[place], write),
            Parameter::Change => operation.change(operation.keys[place], 0),
            Parameter::Fence => self.fence.unwrap_or(0),
            Parameter::Amount | Parameter::Id => {
                unreachable!("only a workload's own statements have these")
            }
        }
    }
}

pub struct Client {
    session: Rc<Session>,
    cache: Rc<StatementCache>,

    /// Whether the open transaction has run its operations' `sql_before`.
    ran_sql_before: bool,
}

impl Client {
    pub fn new(session: Rc<Session>, cache: Rc<StatementCache>) -> Self {
        Self {
            session,
            cache,

            ran_sql_before: false,
        }
    }
    /// Runs `query` on the operation's keys at `places`; true if it matched a row for each.
    async fn run(
        &self,
        query: Query,
        arguments: Arguments<'_>,
        places: Range<usize>,
        commits: bool,
        on_row: &mut dyn FnMut(Row),
    ) -> Result<bool, Failure> {
        let argument = |parameter, place: usize| {
            arguments.get(parameter, (places.start + place).min(places.end - 1))
        };
        match self
            .session
            .run(&self.cache.get(query), argument, commits, on_row)
            .await
        {
            Ok(matched) => Ok(matched == places.len() as u64),
            // The servers report a wait that ran out as they report a refused NOWAIT.
            Err(Failure::Retry(Reason::Busy))
                if !matches!(query, Query::Select { millis: 0, .. }) =>
            {
                Err(Failure::TimedOut)
            }
            Err(failure) => Err(failure),
        }
    }

    async fn run_own(&self, operation: &Operation, timing: Timing) -> Result<(), Failure> {
        for member in operation.members() {
            let argument =
                |parameter, place| own_sql::argument(&self.cache.setup, member, parameter, place);
            for query in self.cache.queries.own_queries(member.class, timing) {
                let matched = self
                    .session
                    .run(&self.cache.get(query), argument, false, &mut |_| {})
                    .await?;
                if let Some(text) = self.cache.queries.own_update(query) {
                    let mut updates = self
                        .cache
                        .setup
                        .own_updates
                        .lock()
                        .expect("no holder panics");
                    *updates.entry(text.clone()).or_default() |= matched > 0;
                }
            }
        }
        Ok(())
    }

    fn millis_until(&self, deadline: Nanos) -> u64 {
        bound(
            deadline.saturating_sub(self.session.link.clock.now()),
            self.cache.setup.workload.load.deadline,
        )
    }

    /// Starts the transaction of a read, unless an earlier read has.
    async fn begin_for_read(
        &mut self,
        operation: &Operation,
        deadline: Nanos,
    ) -> Result<(), Failure> {
        if self.session.in_transaction() {
            return Ok(());
        }
        self.session.enter_transaction().await?;
        self.begin(Query::BeginWithin {
            millis: self.millis_until(deadline),
        })
        .await?;
        // A batch does not know its members until it has read.
        self.ran_sql_before = !operation.members().is_empty();
        self.run_own(operation, Timing::Before).await
    }

    async fn begin(&self, query: Query) -> Result<(), Failure> {
        let begin = self.cache.get(query);
        if begin.sql.as_str().is_empty() {
            Ok(())
        } else {
            self.session.command(&begin, false).await
        }
    }

    async fn update(&mut self, arguments: Arguments<'_>) -> Result<Decision, Failure> {
        let Arguments {
            operation, fence, ..
        } = arguments;
        let cache = self.cache.clone();
        let keys = operation.keys.len();
        let pieces = || {
            cache
                .queries
                .pieces(&operation.keys, cache.queries.keys_per_update(keys))
        };
        if !self.session.in_transaction()
            && cache.queries.write_needs_transaction(
                operation.class,
                operation.kind,
                keys,
                pieces().count(),
            )
        {
            self.session.enter_transaction().await?;
            self.begin(Query::Begin).await?;
        }
        if self.session.in_transaction() && !self.ran_sql_before {
            self.run_own(operation, Timing::Before).await?;
        }
        for places in pieces() {
            if !self
                .run(
                    Query::Update {
                        width: width(places.len()),
                    },
                    arguments,
                    places,
                    !self.session.in_transaction(),
                    &mut |_| {},
                )
                .await?
            {
                return match cache.queries.access.write {
                    WriteMode::Relative => Ok(Decision::Rejected),
                    WriteMode::IfVersionUnchanged => Err(Failure::Retry(Reason::Conflict)),
                    WriteMode::Unconditional if fence.is_some() => {
                        Err(Failure::Retry(Reason::Fenced))
                    }
                    WriteMode::Unconditional => {
                        Err(Failure::fatal("a row of the trial's table is gone"))
                    }
                };
            }
        }
        self.run_own(operation, Timing::After).await?;
        self.end(Query::Commit).await.map(|()| Decision::Committed)
    }

    async fn end(&mut self, query: Query) -> Result<(), Failure> {
        if !self.session.in_transaction() {
            return Ok(());
        }
        self.ran_sql_before = false;
        let commits = query == Query::Commit;
        let ended = if commits || self.session.is_connected() {
            self.session.command(&self.cache.get(query), commits).await
        } else {
            Ok(())
        };
        if ended.is_err() && !commits {
            // Closing the connection is the only other way to end the transaction.
            self.session.sever(false);
        }
        self.session.leave_transaction();
        ended
    }
}

impl Store for Client {
    async fn read(
        &mut self,
        operation: &Operation,
        fence: Option<Fence>,
        deadline: Nanos,
        records: &mut Vec<Record>,
    ) -> Result<(), Failure> {
        let cache = self.cache.clone();
        let keys = &operation.keys;
        let queries = &cache.queries;
        let clock = self.session.link.clock.clone();
        if !queries.access.reads_for(operation.kind) {
            return Ok(());
        }
        let is_locking = queries.access.reads_in_transaction() && !operation.is_plain_read;
        if is_locking || queries.begins_implicitly {
            self.begin_for_read(operation, deadline).await?;
        }
        let arguments = Arguments {
            operation,
            fence,
            writes: &[],
        };
        if fence.is_some()
            && !self
                .run(
                    Query::RaiseFence {
                        width: width(keys.len()),
                    },
                    arguments,
                    0..keys.len(),
                    false,
                    &mut |_| {},
                )
                .await?
        {
            return Err(Failure::Retry(Reason::Fenced));
        }
        records.resize(keys.len(), Record::default());
        let mut found = 0;
        let mut on_row = |row: Row| {
            if let [Some(id), Some(value), Some(version)] = row
                && let Some(place) = keys
                    .binary_search(&(id as Key))
                    .ok()
                    .or_else(|| keys.iter().position(|key| i64::from(*key) == id))
            {
                records[place] = Record { value, version };
                found += 1;
            }
        };
        // Outside a transaction, only a single statement sees one moment.
        let is_whole = operation.kind == Kind::Read && !is_locking;
        let pieces = queries
            .pieces(keys, queries.keys_per_select(keys.len()))
            .filter(|_| !is_whole);
        for places in pieces.chain(is_whole.then_some(0..keys.len())) {
            if places.start > 0 && clock.now() >= deadline {
                return Err(Failure::TimedOut);
            }
            let width = width(places.len());
            let select = if operation.is_plain_read {
                Query::PlainSelect { width }
            } else {
                queries.select(width, operation.kind, self.millis_until(deadline))
            };
            self.run(select, arguments, places, false, &mut on_row)
                .await?;
        }
        if operation.kind == Kind::Read {
            self.run_own(operation, Timing::After).await?;
        }
        if found == keys.len() {
            Ok(())
        } else {
            Err(Failure::fatal("a row of the trial's table is gone"))
        }
    }

    async fn read_first_free(
        &mut self,
        operation: &Operation,
        least: i64,
        deadline: Nanos,
    ) -> Result<Option<(Key, Record)>, Failure> {
        self.begin_for_read(operation, deadline).await?;
        let arguments = Arguments {
            operation,
            fence: None,
            writes: &[Record {
                value: least,
                version: 0,
            }],
        };
        let rows = operation.keys.len();
        let mut found = None;
        let mut on_row = |row: Row| {
            if let [Some(number), Some(value), Some(version)] = row {
                found = Some((number as Key, Record { value, version }));
            }
        };
        self.run(
            Query::FirstFree { width: width(rows) },
            arguments,
            0..rows,
            false,
            &mut on_row,
        )
        .await?;
        Ok(found)
    }

    async fn write(
        &mut self,
        operation: &Operation,
        fence: Option<Fence>,
        writes: &[Record],
    ) -> Result<Decision, Failure> {
        // The work is done, so the deadline no longer stops the wait for a connection.
        self.session.pin();
        let written = match self.session.connect(IO_GRACE).await {
            Ok(()) => {
                self.update(Arguments {
                    operation,
                    fence,
                    writes,
                })
                .await
            }
            Err(failure) => Err(failure),
        };
        self.session.unpin();
        written
    }

    async fn finish(&mut self) {
        // If it fails, the connection is closed, which rolls back as well.
        _ = self.end(Query::Rollback).await;
    }

    fn sever(&mut self, silent: bool) {
        self.session.sever(silent);
    }
}
