//! Databases of a run's own: loading the user's schema into one, and staying inside it.

mod commands;
mod elsewhere;
mod extensions;
mod load;
mod order;
mod server_wide;
mod split;
#[cfg(test)]
mod tests;
mod usage;
mod words;

use async_trait::async_trait;

use super::{Admin, Dialect, SqlConnection};
use crate::address::Address;
use crate::backend::{Contents, Copier, Databases, Filled, Namespace, is_run_id};
use crate::model::Error;
use crate::workload::Workload;

/// Where servers differ in making, copying and dropping a database. Only connecting has a time
/// limit, as the rest takes as long as the user's data is large.
#[async_trait(?Send)]
pub trait Catalog: Sync {
    fn dialect(&self) -> &'static dyn Dialect;

    async fn create(
        &self,
        server: &Address,
        names: &Namespace,
        template: Option<&str>,
    ) -> Result<(), Error>;

    /// Gives a new database the settings that the URL's database has. Returns the names of those
    /// that the server refused.
    async fn copy_settings(&self, _server: &Address, _name: &str) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    /// A new session in a database that is still to be loaded.
    async fn enter(&self, server: &Address, name: &str) -> Result<Box<dyn LoadSession>, Error>;

    /// Readies a loaded database to be copied.
    async fn seal(&self, _server: &Address, _name: &str) -> Result<(), Error> {
        Ok(())
    }

    fn copier(&self, template: String) -> Box<dyn Copier>;

    /// The databases that runs have provably made.
    async fn signed(&self, admin: &mut Admin) -> Result<Vec<Namespace>, Error>;

    /// Ends the sessions in a database, and drops it.
    async fn remove(&self, server: &str, name: &str) -> Result<(), Error>;

    /// The server's message, with the cure if one is known.
    fn explain(&self, refusal: &dyn sqlx::error::DatabaseError) -> String;
}

#[async_trait(?Send)]
pub trait LoadSession {
    fn connection(&mut self) -> &mut dyn SqlConnection;

    /// Runs a `COPY … FROM STDIN` with what `rows` gives, until that is empty.
    async fn copy_in(
        &mut self,
        statement: &str,
        rows: &mut dyn FnMut() -> std::io::Result<Vec<u8>>,
    ) -> sqlx::Result<()>;

    async fn close(self: Box<Self>);
}

/// Whose a database of that name would be.
pub fn namespace_of(database: &str) -> Option<Namespace> {
    let (run, number) = database.strip_prefix("lockbench_")?.split_once('_')?;
    let names = Namespace {
        run: run.into(),
        number: number.parse().ok()?,
    };
    (is_run_id(run) && names.table() == database).then_some(names)
}

pub struct OwnDatabases(pub &'static dyn Catalog);

#[async_trait(?Send)]
impl Databases for OwnDatabases {
    fn check_confined(&self, workload: &Workload, server: &Address) -> Result<(), Error> {
        elsewhere::check_workload(workload, server)
    }

    async fn create(
        &self,
        server: &Address,
        names: &Namespace,
        template: Option<&Namespace>,
    ) -> Result<(), Error> {
        let template = template.map(Namespace::table);
        self.0.create(server, names, template.as_deref()).await?;
        if template.is_some() {
            self.0.copy_settings(server, &names.table()).await?;
        }
        Ok(())
    }

    async fn fill(
        &self,
        server: &Address,
        template: &Namespace,
        contents: &Contents<'_>,
    ) -> Result<Filled, Error> {
        let name = template.table();
        let refused = self.0.copy_settings(server, &name).await?.join(", ");
        let mut filled = load::load(self.0, server, &name, contents).await?;
        if !refused.is_empty() {
            let kind = format!(
                "settings of the URL's database that this user may not give to another ({refused})"
            );
            filled.passed_over.insert(kind.leak());
        }
        (contents.tell)("gathering statistics on the loaded data");
        self.0.seal(server, &name).await.map(|()| filled)
    }

    fn copier(&self, template: &Namespace) -> Box<dyn Copier> {
        self.0.copier(template.table())
    }
}
