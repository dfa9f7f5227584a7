//! Records as rows of a table.

use std::ops::Range;
use std::rc::Rc;

use async_trait::async_trait;

use super::dialect::Row;
use super::note_store::SqlNoteStore;
use super::queries::{Queries, Query};
use super::session::{Session, Sessions};
use super::statement::{Built, Parameter, Statement, bound, most_prepared, width};
use super::tables::create_records;
use super::{Admin, Dialect, own_sql};
use crate::backend::{
    Access, ClientGroup, Namespace, NoteStore, Setup, StoreKind, System, WriteMode,
};
use crate::clock::IO_GRACE;
use crate::model::{
    AnyStore, Decision, Error, Failure, Fence, Key, Kind, Nanos, Operation, Reason, Record,
    Retention, Store,
};
use crate::workload::{Problem, Span, Workload};

pub struct SqlStore {
    pub system: &'static dyn System,
    pub dialect: &'static dyn Dialect,
}

impl SqlStore {
    /// The clients, and their sessions for a lock to share.
    pub(super) async fn open_sessions(
        &self,
        group: &ClientGroup,
    ) -> Result<(Vec<Box<dyn AnyStore>>, Sessions), Error> {
        let setup = &group.setup;
        let dialect = self.dialect.at(&setup.store);
        let cache = Rc::new(StatementCache {
            queries: Queries::new(dialect, setup),
            built: Built::new(),
            deadline: setup.workload.load.deadline,
            trial: setup.names.number,
        });
        let settings = cache.queries.session_settings(setup);
        let sessions = Sessions::open(
            dialect,
            group,
            &setup.store,
            self.connections(setup),
            settings,
        )
        .await?;
        sessions
            .prepare(
                cache
                    .queries
                    .usual(setup)
                    .into_iter()
                    .map(|query| cache.get(query))
                    .collect(),
            )
            .await?;
        let client = |session: &Rc<Session>| {
            Box::new(Client {
                session: session.clone(),
                cache: cache.clone(),
                in_transaction: false,
            }) as _
        };
        Ok((sessions.each.iter().map(client).collect(), sessions))
    }
}

#[async_trait(?Send)]
impl StoreKind for SqlStore {
    fn name(&self) -> &'static str {
        self.system.name()
    }

    fn system(&self) -> Option<&'static dyn System> {
        Some(self.system)
    }

    fn supports(&self, _: Access) -> bool {
        true
    }

    fn data_name(&self, names: &Namespace) -> Option<String> {
        Some(names.table())
    }

    fn check(&self, workload: &Workload) -> Result<(), Problem> {
        own_sql::check(workload)
    }

    fn connections(&self, setup: &Setup) -> u32 {
        setup.pooled(setup.lock_beside_store)
    }

    fn statements(&self, setup: &Setup) -> Vec<String> {
        let queries = Queries::new(self.dialect.at(&setup.store), setup);
        let texts = queries
            .usual(setup)
            .into_iter()
            .map(|query| queries.text(query))
            .filter(|text| !text.is_empty());
        std::iter::once(queries.session_settings(setup) + " -- once per connection")
            .chain(texts)
            .collect()
    }

    fn prepared_statements(&self, setup: &Setup) -> u64 {
        let usual = Queries::new(self.dialect, setup).usual(setup);
        let is_bounded = |query: &&Query| matches!(query, Query::Select { millis: 1.., .. });
        let each = most_prepared(
            usual.len(),
            usual.iter().filter(is_bounded).count(),
            setup.workload.load.deadline,
        );
        u64::from(self.connections(setup)) * each
    }

    fn creates(&self, setup: &Setup) -> Vec<String> {
        let table = setup.names.table();
        let workload = &setup.workload;
        let insert = format!(
            "INSERT INTO {table} … -- {} rows, each with the value {}",
            workload.keys.count,
            workload.initial()
        );
        let own = &workload.store;
        let dropped = format!("DROP TABLE {table}");
        [
            vec![create_records(self.dialect, setup), insert],
            own.setup.on(&table),
            own.teardown.on(&table),
            vec![dropped],
        ]
        .concat()
    }

    async fn load(&self, setup: &Setup) -> Result<(), Error> {
        Admin::connect(self.dialect, setup.store.address.first())
            .await?
            .load(setup)
            .await
    }

    async fn run_script(&self, setup: &Setup, statements: &[String]) -> Result<(), Error> {
        if statements.is_empty() {
            return Ok(());
        }
        let mut admin = Admin::connect(self.dialect, setup.store.address.first()).await?;
        for statement in statements {
            admin
                .change(statement)
                .await
                .map_err(|cause| Error::Input(format!("{cause}, in: {statement}")))?;
        }
        Ok(())
    }

    async fn dry_run(&self, setup: &Setup) -> Result<(), Error> {
        own_sql::dry_run(self.dialect, setup).await
    }

    async fn note_store(&self, url: &str, run: &str) -> Result<Box<dyn NoteStore>, Error> {
        let admin = Admin::connect(self.dialect, url).await?;
        Ok(Box::new(SqlNoteStore {
            admin,
            dialect: self.dialect,
            names: Namespace::of_note_store(run),
        }))
    }

    async fn open(&self, group: &ClientGroup) -> Result<Vec<Box<dyn AnyStore>>, Error> {
        Ok(self.open_sessions(group).await?.0)
    }

    async fn read_back(
        &self,
        setup: &Setup,
        see: &mut dyn FnMut(Key, Record),
    ) -> Result<Retention, Error> {
        Admin::connect(self.dialect, setup.store.address.first())
            .await?
            .read_back(setup, see)
            .await?;
        Ok(Retention::Kept)
    }
}

struct StatementCache {
    queries: Queries,
    built: Built<Query>,
    deadline: Span,
    trial: u64,
}

impl StatementCache {
    fn get(&self, query: Query) -> Rc<Statement> {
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
            Parameter::VersionRead => write.version - 1,
            Parameter::Change => operation.change(operation.keys[place], 0),
            Parameter::Fence => self.fence.unwrap_or(0),
            Parameter::Amount | Parameter::Id => {
                unreachable!("only a workload's own statements have these")
            }
        }
    }
}

struct Client {
    session: Rc<Session>,
    cache: Rc<StatementCache>,
    in_transaction: bool,
}

fn pieces(keys: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..keys)
        .step_by(size)
        .map(move |start| start..start + size)
}

impl Client {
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

    async fn run_own(&self, operation: &Operation) -> Result<(), Failure> {
        let argument =
            |parameter, place| own_sql::argument(operation, self.cache.trial, parameter, place);
        for query in self.cache.queries.own_queries(operation.class) {
            self.session
                .run(&self.cache.get(query), argument, false, &mut |_| {})
                .await?;
        }
        Ok(())
    }

    async fn begin(&mut self, query: impl Fn() -> Query) -> Result<(), Failure> {
        self.session.pin();
        self.in_transaction = true;
        self.session.connect(0).await?;
        let begin = self.cache.get(query());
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
        if !self.in_transaction
            && cache
                .queries
                .write_needs_transaction(operation.class, operation.kind, keys)
        {
            self.begin(|| Query::Begin).await?;
        }
        for places in pieces(keys, cache.queries.keys_per_update(keys)) {
            if !self
                .run(
                    Query::Update {
                        width: width(places.len()),
                    },
                    arguments,
                    places,
                    !self.in_transaction,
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
        self.run_own(operation).await?;
        self.end(Query::Commit).await.map(|()| Decision::Committed)
    }

    async fn end(&mut self, query: Query) -> Result<(), Failure> {
        if !std::mem::take(&mut self.in_transaction) {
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
        self.session.unpin();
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
        let millis = || bound(deadline.saturating_sub(clock.now()), cache.deadline);
        if queries.access.reads_in_transaction() {
            self.begin(|| Query::BeginWithin { millis: millis() })
                .await?;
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
        for places in pieces(keys.len(), queries.keys_per_select(keys.len())) {
            if places.start > 0 && clock.now() >= deadline {
                return Err(Failure::TimedOut);
            }
            self.run(
                queries.select(width(places.len()), operation.kind, millis()),
                arguments,
                places,
                false,
                &mut on_row,
            )
            .await?;
        }
        if operation.kind == Kind::Read {
            self.run_own(operation).await?;
        }
        if found == keys.len() {
            Ok(())
        } else {
            Err(Failure::fatal("a row of the trial's table is gone"))
        }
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
