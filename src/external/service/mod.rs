//! A whole service of the user's, with its own tables. Under `http` each operation is one request. A `[service]`
//! gets a `Flow` of requests, and runs as a `Deployment` behind relays.

mod check;
mod client;
mod flow;
mod instances;
mod options;
mod read_back;
mod relayed;
mod request;
mod template;

use std::rc::Rc;
use std::sync::Arc;

use self::client::Caller;
pub use self::client::ServiceClient;
pub use self::flow::{Flow, Requests, Response, check_requests};
pub use self::instances::Instances;
pub use self::options::Service;
pub use self::read_back::Pending;
use self::read_back::ReadBack;
pub use self::relayed::{Deployment, OTHER_DATABASE, run_schema_command};
use self::request::RequestTemplate;
use super::command;
use crate::backend::{ClientGroup, Setup, StoreKind};
use crate::clock::Link;
use crate::model::Error;

/// A guess at what the service opens to the store, so that a throw-away server has room for it.
pub fn likely_connections(setup: &Setup) -> u32 {
    let instances = if setup.spec.command.is_empty() {
        0
    } else {
        setup.spec.instances.unwrap_or(1)
    };
    instances.min(2) * setup.workload.load.clients
}

impl Service {
    pub fn statements(&self, setup: &Setup) -> Vec<String> {
        let instances = setup.spec.instances.unwrap_or(1);
        let command = command::described(setup, instances, &["PORT", "LOCKBENCH_TABLE"]);
        let request = format!("{} {} {}", self.method.to_uppercase(), self.url, self.body);
        let read_back = format!("{} -- before and after each trial", self.read_back);
        let command = Some(command).filter(|_| !setup.spec.command.is_empty());
        command
            .into_iter()
            .chain([request.trim_end().into()])
            .chain((!self.read_back.is_empty()).then_some(read_back))
            .collect()
    }

    /// Starts its command, if it has one, and notes the values that it begins with.
    pub async fn start(
        &self,
        setup: &Arc<Setup>,
        store: &'static dyn StoreKind,
        pending: &Pending,
    ) -> Result<Option<ReadBack>, Error> {
        let instances = Instances::of(setup);
        instances.start(setup).await?;
        // A service that the trial started ends with it, and so can write nothing later.
        let pending = if setup.spec.command.is_empty() {
            pending.clone()
        } else {
            Pending::default()
        };
        let read_back = match self.read_back.is_empty() {
            true => Ok(None),
            false => ReadBack::new(setup, store, pending).await.map(Some),
        };
        instances.check_running()?;
        read_back
    }

    pub fn open(&self, group: &ClientGroup) -> Result<Vec<ServiceClient>, Error> {
        let setup = &group.setup;
        let caller = Rc::new(Caller::new(
            setup,
            &self.url,
            RequestTemplate::of_operations(self),
        )?);
        let client = |link| ServiceClient {
            caller: caller.clone(),
            instances: Instances::of(setup),
            statuses: self.status.clone(),
            link: Link {
                rtt: setup.workload.rtt("rtt", "rtt").0,
                ..link
            },
        };
        Ok(group.links(&setup.store).map(client).collect())
    }
}
