//! Which tables and databases are a run's own, and whether that run is still going.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use indexmap::IndexSet;
use tokio::time::timeout;

use super::{Admin, Catalog, Dialect};
use crate::backend::{Layout, Namespace, Registration, RunRegistry, SIGNATURE, Setup, is_run_id};
use crate::model::{Error, regex};

const POOLER_PATIENCE: Duration = Duration::from_secs(2);
const RECORD_COLUMNS: &str =
    "value BIGINT NOT NULL, version BIGINT NOT NULL DEFAULT 0, fence BIGINT NOT NULL DEFAULT 0";

/// The column that holds a row's number. `id` is always the key, so it serves only while each key
/// has one row.
pub fn row_column(layout: &Layout) -> &'static str {
    if layout.extra_rows.is_empty() {
        "id"
    } else {
        "slot"
    }
}

/// The table's comment is its run's signature.
pub fn create_table(dialect: &dyn Dialect, name: &str, columns: &str, run: &str) -> String {
    dialect.create_table(name, columns, &format!("{SIGNATURE}{run}"))
}

/// Its comment goes on with the endings of the names that `store.setup` builds on its own.
pub fn create_records(dialect: &dyn Dialect, setup: &Setup) -> String {
    let companion_pattern = regex!(r"\{table\}(_\w+)");
    let found = setup
        .workload
        .store
        .setup
        .iter()
        .flat_map(|statement| companion_pattern.captures_iter(statement));
    let endings: IndexSet<_> = found.map(|name| format!(" {}", &name[1])).collect();
    let signed = format!("{}{}", setup.names.run, String::from_iter(endings));
    let key_column = if setup.layout.extra_rows.is_empty() {
        ""
    } else {
        "id BIGINT NOT NULL, "
    };
    let columns = format!(
        "{} BIGINT PRIMARY KEY, {key_column}{RECORD_COLUMNS}",
        row_column(&setup.layout)
    );
    create_table(dialect, &setup.names.table(), &columns, &signed)
}

/// The trial whose table this is, and the endings of its companions' names; none if it is not ours.
fn signed_by<'a>(table: &str, comment: &'a str) -> Option<(Namespace, Vec<&'a str>)> {
    let mut words = comment.strip_prefix(SIGNATURE)?.split(' ');
    let run = words.next().filter(|run| is_run_id(run))?;
    let stem = table.strip_suffix("_locks").unwrap_or(table);
    let names = Namespace {
        run: run.into(),
        number: stem.rsplit('_').next()?.parse().ok()?,
    };
    let is_plain = |ending: &&str| {
        ending
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    // A copy made with CREATE TABLE … LIKE has the comment too, under another name.
    (stem == names.table()).then(|| (names, words.filter(is_plain).collect()))
}

pub struct Tables(pub &'static dyn Catalog);

impl Tables {
    /// Each table that a trial made, in an order in which they can be dropped.
    async fn own(&self, admin: &mut Admin) -> Result<Vec<(Namespace, String)>, Error> {
        let all = admin.pairs(self.0.dialect().list_tables()).await?;
        let mut own = Vec::new();
        for (name, comment) in &all {
            let Some((names, endings)) = signed_by(name, comment) else {
                continue;
            };
            let exists = |table: &String| all.keys().any(|other| other.eq_ignore_ascii_case(table));
            let companions = endings
                .iter()
                .rev()
                .map(|ending| format!("{name}{ending}"))
                .filter(exists);
            own.extend(
                companions
                    .chain([name.clone()])
                    .map(|table| (names.clone(), table)),
            );
        }
        Ok(own)
    }

    pub async fn drop_those(
        &self,
        url: &str,
        of: impl Fn(&Namespace) -> bool,
    ) -> Result<(), Error> {
        let mut admin = Admin::connect(self.0.dialect(), url).await?;
        for (_, table) in self
            .own(&mut admin)
            .await?
            .iter()
            .filter(|(names, _)| of(names))
        {
            admin
                .change(&format!("DROP TABLE IF EXISTS {table}"))
                .await?;
        }
        for names in self.0.signed(&mut admin).await?.into_iter().filter(of) {
            self.0.remove(url, &names.table()).await?;
        }
        Ok(())
    }
}

/// A run holds this named lock while it goes.
fn liveness_lock(run: &str) -> String {
    Namespace::of_note_store(run).prefix() + "going"
}

#[async_trait(?Send)]
impl RunRegistry for Tables {
    async fn register(&self, url: &str, run: &str) -> Result<Box<dyn Registration>, Error> {
        let mut admin = Admin::connect(self.0.dialect(), url).await?;
        // If it is held, this run has reached the same server by another URL.
        let is_pooled = admin.is_pooled();
        admin
            .ask(&self.0.dialect().take_name(&liveness_lock(run), is_pooled))
            .await?;
        // Behind a pooler that keeps one of its connections. If it was the only one, the run needs it more.
        if is_pooled
            && timeout(POOLER_PATIENCE, self.is_running(url, run))
                .await
                .is_err()
        {
            admin.ask("ROLLBACK").await?;
        }
        Ok(Box::new(admin))
    }

    async fn is_running(&self, url: &str, run: &str) -> Result<bool, Error> {
        Admin::connect(self.0.dialect(), url)
            .await?
            .confirms(&self.0.dialect().is_name_taken(&liveness_lock(run)))
            .await
    }

    async fn leftovers_by_run(&self, url: &str) -> Result<BTreeMap<String, Vec<String>>, Error> {
        let mut runs = BTreeMap::<_, Vec<_>>::new();
        let mut admin = Admin::connect(self.0.dialect(), url).await?;
        for names in self.0.signed(&mut admin).await? {
            let database = format!("database {}", names.table());
            runs.entry(names.run).or_default().push(database);
        }
        for (names, table) in self.own(&mut admin).await? {
            runs.entry(names.run)
                .or_default()
                .push(format!("table {table}"));
        }
        Ok(runs)
    }

    async fn remove_leftovers(&self, url: &str, run: &str) -> Result<(), Error> {
        self.drop_those(url, |names| names.run == run).await
    }
}

#[async_trait(?Send)]
impl Registration for Admin {
    async fn is_intact(&mut self) -> bool {
        self.ask("SELECT 1").await.is_ok()
    }
}
