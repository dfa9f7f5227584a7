//! A database for each trial, copied from a template that holds the user's schema.

use async_trait::async_trait;
use indexmap::IndexSet;

use super::Namespace;
use crate::address::Address;
use crate::model::Error;
use crate::workload::Workload;

/// What goes into a template.
pub struct Contents<'a> {
    pub workload: &'a Workload,
    /// The statements that follow the schema's files.
    pub setup: &'a [String],
    /// Whether the server is the user's.
    pub is_users_server: bool,
    pub run_command: &'a RunCommand<'a>,
    /// Hears how far the loading has got.
    pub tell: &'a dyn Fn(&str),
}

/// Runs a command of the schema on the template, perhaps in a folder of its own.
pub type RunCommand<'a> = dyn Fn(Vec<String>, Option<String>) -> futures_util::future::LocalBoxFuture<'a, Result<(), Error>>
    + 'a;

impl Contents<'_> {
    /// The statements of the operations, under any strategy, and of the checks.
    pub fn sql_of(workload: &Workload) -> Vec<String> {
        let mut texts = IndexSet::new();
        for label in workload.strategy.keys() {
            for operation in workload.operation.keys() {
                let source = workload.script_of(label, operation);
                let script = source.and_then(|source| workload.compiled.script(source));
                let statements = script.into_iter().flat_map(|script| script.statements());
                texts.extend(statements.map(|sql| sql.text.clone()));
            }
        }
        let checks = workload.compiled.checks.iter();
        texts.extend(checks.map(|check| check.query.text.clone()));
        for (_, statements) in workload.own_sql().filter(|(path, _)| path[0] != "store") {
            texts.extend(statements.on("lockbench"));
        }
        texts.into_iter().collect()
    }
}

/// Extensions that the server could not create, and what was passed over with them.
pub struct MissingExtensions {
    pub names: Vec<String>,
    pub statements: usize,
    /// The tables, indexes and functions that those statements are about.
    pub objects: Vec<String>,
}

/// What loading a template has shown.
#[derive(Default)]
pub struct Filled {
    /// The kinds of statement that were not run, as they reach outside the database.
    pub passed_over: IndexSet<&'static str>,
    pub missing: Option<MissingExtensions>,
    /// Every variable that the data may depend on.
    pub variables: Vec<String>,
    /// Whether the data may depend on the seed: by its name, or by an expression that could draw.
    pub uses_seed: bool,
}

/// `server` is the server as it was given or started. [`System::clear`] drops these databases.
///
/// [`System::clear`]: super::System::clear
#[async_trait(?Send)]
pub trait Databases: Sync {
    /// Refuses a workload that names another database or server than the user's at `server`. It
    /// connects to nothing.
    fn check_confined(&self, workload: &Workload, server: &Address) -> Result<(), Error>;

    /// Makes a database and signs it. The server goes on with that if nobody waits, so wait.
    async fn create(
        &self,
        server: &Address,
        names: &Namespace,
        template: Option<&Namespace>,
    ) -> Result<(), Error>;

    /// Loads a new, empty database, and makes it fit to be a template.
    async fn fill(
        &self,
        server: &Address,
        template: &Namespace,
        contents: &Contents<'_>,
    ) -> Result<Filled, Error>;

    /// For a template that has been filled.
    fn copier(&self, template: &Namespace) -> Box<dyn Copier>;
}

/// Completes the copies of one template, one after the other.
#[async_trait(?Send)]
pub trait Copier {
    /// Brings over whatever of the template `create` has not. It connects to the copy: a service is
    /// given that URL next, and does not confirm where it leads.
    ///
    /// Returns whether the copy has taken tables that the next will need. It must then stay until that
    /// is made. After an error, the template may be spoilt.
    async fn copy(
        &mut self,
        server: &Address,
        name: &str,
        order: &CopyOrder<'_>,
    ) -> Result<bool, Error>;
}

pub struct CopyOrder<'a> {
    /// All that will run on the copy. With none, every table is copied.
    pub sql: Option<&'a [String]>,
    /// Hears how far it has got.
    pub tell: &'a dyn Fn(&str),
}
