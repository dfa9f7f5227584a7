//! One client of a SQL store: its reads, writes and transactions.

use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;

use super::dialect::Row;
use super::queries::{Queries, Query};
use super::sequence::{Sequence, Transaction};
use super::session::Session;
use super::statement::{Built, Parameter, Statement, bound, width};
use super::{Dialect, own_sql};
use crate::backend::{Setup, WriteMode};
use crate::clock::IO_GRACE;
use crate::model::{Decision, Failure, Locked, Nanos, Read, Reason, Record, Request, RowId, Store};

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

const ROW_IS_GONE: &str = "a row of the trial's table is gone";

fn argument(request: Request<'_>, writes: &[Record], parameter: Parameter, place: usize) -> i64 {
    let row = request.rows[place];
    let write = writes.get(place).copied().unwrap_or_default();
    match parameter {
        Parameter::Key => row.0.into(),
        Parameter::Value => write.value,
        Parameter::Version => write.version,
        Parameter::VersionRead => request.version_read(row, write),
        Parameter::Change => request.change(row),
        Parameter::Fence => request.fence.unwrap_or(0),
        Parameter::Amount | Parameter::Id => {
            unreachable!("only a workload's own statements have these")
        }
    }
}

pub struct SqlClient {
    session: Rc<Session>,
    cache: Rc<StatementCache>,
    ran_sql_before: bool,
}

impl SqlClient {
    pub fn new(session: Rc<Session>, cache: Rc<StatementCache>) -> Self {
        Self {
            session,
            cache,
            ran_sql_before: false,
        }
    }

    fn transaction(&self) -> Transaction {
        Transaction {
            is_open: self.session.in_transaction(),
            ran_sql_before: self.ran_sql_before,
        }
    }

    fn millis_until(&self, deadline: Nanos) -> u64 {
        bound(
            deadline.saturating_sub(self.session.link.clock.now()),
            self.cache.setup.workload.load.deadline,
        )
    }

    /// Runs the statements in turn; false once an UPDATE of ours has not matched all its rows.
    async fn run(
        &mut self,
        sequence: Sequence,
        request: Request<'_>,
        writes: &[Record],
        on_row: &mut dyn FnMut(Row),
    ) -> Result<bool, Failure> {
        for (step, (mut query, places)) in sequence.into_iter().enumerate() {
            match &mut query {
                Query::Begin | Query::BeginWithin { .. } => {
                    self.begin(query).await?;
                    continue;
                }
                Query::Own { .. } => {
                    self.run_own(query, request, places.start).await?;
                    continue;
                }
                Query::Commit => return self.end(query).await.map(|()| true),
                // The earlier statements have used some of the time.
                Query::Select {
                    millis: millis @ 1..,
                    ..
                } if step > 0 => {
                    let deadline = self.session.link.meter.deadline.get();
                    if places.start > 0 && self.session.link.clock.now() >= deadline {
                        return Err(Failure::TimedOut);
                    }
                    *millis = self.millis_until(deadline);
                }
                _ => {}
            }
            let argument = |parameter, place: usize| {
                argument(
                    request,
                    writes,
                    parameter,
                    (places.start + place).min(places.end - 1),
                )
            };
            let is_update = matches!(query, Query::Update { .. } | Query::RaiseFence { .. });
            let commits = matches!(query, Query::Update { .. }) && !self.session.in_transaction();
            match self
                .session
                .run(&self.cache.get(query), argument, commits, on_row)
                .await
            {
                Ok(matched) if is_update && matched != places.len() as u64 => return Ok(false),
                Ok(_) => {}
                // The servers report a wait that ran out as they report a refused NOWAIT.
                Err(Failure::Retry(Reason::Busy))
                    if !matches!(query, Query::Select { millis: 0, .. }) =>
                {
                    return Err(Failure::TimedOut);
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(true)
    }

    async fn run_own(
        &self,
        query: Query,
        request: Request<'_>,
        member: usize,
    ) -> Result<(), Failure> {
        let setup = &self.cache.setup;
        let argument = |parameter, place| {
            own_sql::argument(setup, &request.operations[member], parameter, place)
        };
        let matched = self
            .session
            .run(&self.cache.get(query), argument, false, &mut |_| {})
            .await?;
        if let Some(text) = self.cache.queries.own_update(query) {
            let mut updates = setup.own_updates.locked();
            *updates.entry(text.clone()).or_default() |= matched > 0;
        }
        Ok(())
    }

    async fn begin(&self, query: Query) -> Result<(), Failure> {
        self.session.enter_transaction().await?;
        let begin = self.cache.get(query);
        if begin.sql.as_str().is_empty() {
            Ok(())
        } else {
            self.session.command(&begin, false).await
        }
    }

    async fn end(&mut self, query: Query) -> Result<(), Failure> {
        self.ran_sql_before = false;
        if !self.session.in_transaction() {
            return Ok(());
        }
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

fn record_of(row: Row) -> Option<(RowId, Record)> {
    Some((
        RowId(row[0]? as u32),
        Record {
            value: row[1]?,
            version: row[2]?,
        },
    ))
}

#[async_trait(?Send)]
impl Store for SqlClient {
    async fn read(
        &mut self,
        request: Request<'_>,
        deadline: Nanos,
        records: &mut Vec<Record>,
    ) -> Result<Read, Failure> {
        let queries = &self.cache.queries;
        if !queries.access.reads_for(request.kind) {
            return Ok(Read::Deferred);
        }
        let mut transaction = self.transaction();
        let sequence = queries.read(request, &mut transaction, self.millis_until(deadline));
        self.ran_sql_before = transaction.ran_sql_before;
        let rows = request.rows;
        let first = records.len();
        records.resize(first + rows.len(), Record::default());
        let mut found = 0;
        let mut on_row = |row| {
            if let Some((id, record)) = record_of(row)
                && let Some(place) = rows
                    .binary_search(&id)
                    .ok()
                    .or_else(|| rows.iter().position(|row| *row == id))
            {
                records[first + place] = record;
                found += 1;
            }
        };
        match self.run(sequence, request, &[], &mut on_row).await? {
            false => Err(Failure::Retry(Reason::Fenced)),
            true if found == rows.len() => Ok(Read::Records),
            true => Err(Failure::fatal(ROW_IS_GONE)),
        }
    }

    async fn read_first_free(
        &mut self,
        request: Request<'_>,
        least: i64,
        deadline: Nanos,
    ) -> Result<Option<(RowId, Record)>, Failure> {
        let mut transaction = self.transaction();
        let mut sequence =
            self.cache
                .queries
                .begin_read(request, &mut transaction, self.millis_until(deadline));
        self.ran_sql_before = transaction.ran_sql_before;
        let rows = request.rows.len();
        sequence.push((Query::FirstFree { width: width(rows) }, 0..rows));
        let mut found = None;
        let least = [Record {
            value: least,
            version: 0,
        }];
        self.run(sequence, request, &least, &mut |row| found = record_of(row))
            .await?;
        Ok(found)
    }

    async fn write(
        &mut self,
        request: Request<'_>,
        writes: &[Record],
    ) -> Result<Decision, Failure> {
        let sequence = self.cache.queries.write(request, self.transaction());
        // The work is done, so the deadline no longer stops the wait for a connection.
        self.session.pin();
        let matched = match self.session.connect(IO_GRACE).await {
            Ok(()) => self.run(sequence, request, writes, &mut |_| {}).await,
            Err(failure) => Err(failure),
        };
        self.session.unpin();
        match (matched?, self.cache.queries.access.write) {
            (true, _) => Ok(Decision::Committed),
            (false, WriteMode::Relative) => Ok(Decision::Rejected),
            (false, WriteMode::IfVersionUnchanged) => Err(Failure::Retry(Reason::Conflict)),
            (false, WriteMode::Unconditional) if request.fence.is_some() => {
                Err(Failure::Retry(Reason::Fenced))
            }
            (false, WriteMode::Unconditional) => Err(Failure::fatal(ROW_IS_GONE)),
        }
    }

    async fn finish(&mut self) {
        // If it fails, the connection is closed, which rolls back as well.
        _ = self.end(Query::Rollback).await;
    }

    fn sever(&mut self, silent: bool) {
        self.session.sever(silent);
    }
}
