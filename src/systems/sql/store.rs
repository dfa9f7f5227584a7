//! Records as rows of a table.

use std::rc::Rc;

use async_trait::async_trait;

use super::client::{SqlClient, StatementCache};
use super::note_store::SqlNoteStore;
use super::queries::{Queries, Query};
use super::sandbox::SqlSandbox;
use super::script_session::script_sessions;
use super::session::{Session, Sessions};
use super::statement::most_prepared;
use super::tables::create_records;
use super::{Admin, Defaults, Dialect, OwnDatabases, own_sql};
use crate::backend::sandbox::Sandbox;
use crate::backend::sessions::SessionWatcher;
use crate::backend::{
    Access, ClientGroup, Databases, Namespace, NoteStore, ScriptSession, Setup, Snapshot,
    StoreKind, System,
};
use crate::model::{Error, Record, Retention, RowId, Store};
use crate::workload::{Isolation, OptionSet, Problem, Workload};

pub struct SqlStore {
    pub system: &'static dyn System,
    pub dialect: &'static dyn Dialect,
    pub databases: OwnDatabases,
    pub options: OptionSet,
}

impl SqlStore {
    /// A lock may then share them.
    async fn open_sessions(
        &self,
        group: &ClientGroup,
        defaults: Defaults,
        settings: String,
    ) -> Result<Sessions, Error> {
        let setup = &group.setup;
        let (dialect, total) = (self.dialect.at(&setup.store), self.connections(setup));
        let sessions =
            Sessions::open(dialect, group, &setup.store, total, defaults, settings).await?;
        _ = group.store_connections.set(Box::new(sessions.clone()));
        Ok(sessions)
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

    fn options(&self) -> OptionSet {
        self.options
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
        std::iter::once(
            queries.session_settings(setup)
                + " -- once per connection; behind a pooler, in each transaction",
        )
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
        let inserts = setup.layout.tables.iter().map(|part| {
            format!(
                "INSERT INTO {table} … -- {}, each with the value {}",
                part.extent("rows"),
                part.initial
            )
        });
        let own = &workload.store;
        let mut made = Vec::new();
        if workload.has_own_database() {
            let contents = match own.schema() {
                [] => String::new(),
                _ => format!(
                    " -- a copy of one into which the run loads {}",
                    own.schema_in_words()
                ),
            };
            made.push(format!("CREATE DATABASE {table}{contents}"));
        }
        if workload.has_trial_table() {
            made.push(create_records(self.dialect, setup));
            made.extend(inserts);
        }
        made.extend([own.setup.on(&table), own.teardown.on(&table)].concat());
        if workload.has_own_database() {
            made.push(format!("DROP DATABASE {table}"));
        } else if workload.has_trial_table() {
            made.push(format!("DROP TABLE {table}"));
        }
        made
    }

    fn databases(&self) -> Option<&dyn Databases> {
        Some(&self.databases)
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

    async fn snapshot(&self, setup: &Setup) -> Result<Box<dyn Snapshot>, Error> {
        let admin = Admin::connect(self.dialect, setup.store.address.first()).await?;
        Ok(Box::new(admin.into_snapshot().await?))
    }

    async fn sandbox(
        &self,
        setup: &Setup,
        sql: Option<&[String]>,
    ) -> Result<Box<dyn Sandbox>, Error> {
        let admin = Admin::connect(self.dialect, setup.store.address.first()).await?;
        let opened = SqlSandbox::open(admin, self.dialect.change_log(), sql).await;
        Ok(Box::new(opened.map_err(|error| {
            error.context("cannot ready the data for the search for races")
        })?))
    }

    async fn open_scripts(
        &self,
        group: &ClientGroup,
        isolation: Option<Isolation>,
    ) -> Result<Vec<Box<dyn ScriptSession>>, Error> {
        let settings = isolation.map(|level| level.for_session(group.setup.workload.syntax()));
        let sessions = self.open_sessions(group, Defaults::Server, settings.unwrap_or_default());
        Ok(script_sessions(&sessions.await?))
    }

    async fn watch_sessions(&self, setup: &Setup) -> Result<Box<dyn SessionWatcher>, Error> {
        let admin = Admin::connect(self.dialect, setup.store.address.first()).await?;
        self.dialect.at(&setup.store).watcher(admin).await
    }

    fn takes_sql(&self) -> bool {
        true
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

    async fn open(&self, group: &ClientGroup) -> Result<Vec<Box<dyn Store>>, Error> {
        let setup = &group.setup;
        let cache = Rc::new(StatementCache::new(
            self.dialect.at(&setup.store),
            setup.clone(),
        ));
        let settings = cache.queries.session_settings(setup);
        let sessions = self
            .open_sessions(group, Defaults::Neutral, settings)
            .await?;
        let usual = cache.queries.usual(setup).into_iter();
        sessions
            .prepare(usual.map(|query| cache.get(query)).collect())
            .await?;
        let client =
            |session: &Rc<Session>| Box::new(SqlClient::new(session.clone(), cache.clone())) as _;
        Ok(sessions.each.iter().map(client).collect())
    }

    async fn read_back(
        &self,
        setup: &Setup,
        see: &mut dyn FnMut(RowId, Record),
    ) -> Result<Retention, Error> {
        Admin::connect(self.dialect, setup.store.address.first())
            .await?
            .read_back(setup, see)
            .await?;
        Ok(Retention::Kept)
    }
}
