//! `http`: a whole service of the user's, with its own tables. Each operation is one request.

mod check;
mod client;
mod instances;
mod options;
mod read_back;
mod request;
mod template;

use std::rc::Rc;

use async_trait::async_trait;

use self::client::{Caller, Client};
pub use self::instances::Instances;
pub use self::options::Options;
pub use self::read_back::{KeyValues, read_back};
use self::request::RequestTemplate;
use super::command;
use crate::backend::{Access, ClientGroup, Namespace, NoteStore, Setup, StoreKind, System};
use crate::model::{AnyStore, Error, Key, Record, Retention};

/// The service, in front of the workload's own store. That still gets the trial's table and
/// `store.setup`, for the service to use if it likes.
pub struct Service(pub &'static dyn StoreKind);

#[async_trait(?Send)]
impl StoreKind for Service {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn system(&self) -> Option<&'static dyn System> {
        self.0.system()
    }

    fn supports(&self, _: Access) -> bool {
        true
    }

    fn data_name(&self, names: &Namespace) -> Option<String> {
        self.0.data_name(names)
    }

    /// A guess at what the service opens, so that a throw-away server has room for it.
    fn connections(&self, setup: &Setup) -> u32 {
        let instances = if setup.spec.command.is_empty() {
            0
        } else {
            setup.spec.instances.unwrap_or(1)
        };
        instances.min(2) * setup.workload.load.clients
    }

    fn statements(&self, setup: &Setup) -> Vec<String> {
        let options: Options = setup.spec.own.get();
        let instances = setup.spec.instances.unwrap_or(1);
        let command = command::described(setup, instances, &["PORT", "LOCKBENCH_TABLE"]);
        let request = format!(
            "{} {} {}",
            options.method.to_uppercase(),
            options.url,
            options.body
        );
        let read_back = format!("{} -- before and after each trial", options.read_back);
        let command = Some(command).filter(|_| !setup.spec.command.is_empty());
        command
            .into_iter()
            .chain([request.trim_end().into(), read_back])
            .collect()
    }

    fn creates(&self, setup: &Setup) -> Vec<String> {
        self.0.creates(setup)
    }

    async fn load(&self, setup: &Setup) -> Result<(), Error> {
        self.0.load(setup).await
    }

    async fn run_script(&self, setup: &Setup, statements: &[String]) -> Result<(), Error> {
        self.0.run_script(setup, statements).await
    }

    async fn select(&self, setup: &Setup, query: &str) -> Result<Vec<Vec<String>>, Error> {
        self.0.select(setup, query).await
    }

    async fn note_store(&self, url: &str, run: &str) -> Result<Box<dyn NoteStore>, Error> {
        self.0.note_store(url, run).await
    }

    async fn open(&self, group: &ClientGroup) -> Result<Vec<Box<dyn AnyStore>>, Error> {
        let setup = &group.setup;
        let options: Options = setup.spec.own.get();
        let caller = Rc::new(Caller::new(
            setup,
            &options.url,
            RequestTemplate::of_operations(&options),
        )?);
        let client = |mut link: crate::clock::Link| {
            link.rtt = setup.workload.rtt("rtt", "rtt").0;
            Box::new(Client {
                caller: caller.clone(),
                instances: Instances::of(setup),
                statuses: options.status.clone(),
                link,
            }) as _
        };
        Ok(group.links(&setup.store).map(client).collect())
    }

    async fn read_back(
        &self,
        setup: &Setup,
        see: &mut dyn FnMut(Key, Record),
    ) -> Result<Retention, Error> {
        self.0.read_back(setup, see).await
    }
}
