//! `http`: the user's own service guards its own data.

use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Role, Scheme};
use crate::backend::{Access, StoreKind};
use crate::model::Exclusion;
use crate::own_code::service::{Options, Service};
use crate::strategy::registry::STORES;
use crate::workload::{StrategySpec, Workload};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Http(Options);

impl Scheme for Http {
    fn access(&self) -> Access {
        Access::UNGUARDED
    }

    fn exclusion(&self) -> Exclusion {
        Exclusion::Never
    }

    fn role(&self, _: &Workload) -> Role {
        Role::Choice
    }

    fn caveat(&self) -> Option<String> {
        None
    }

    fn holders(&self, _: &Workload) -> Option<u32> {
        None
    }

    fn is_service(&self) -> bool {
        true
    }

    fn can_have_instances(&self) -> bool {
        self.0.url.contains("{port}")
    }

    fn remote_hosts(&self, workload: &Workload) -> Vec<String> {
        self.0.remote_origins(workload)
    }

    fn validate(
        &self,
        spec: &StrategySpec,
        workload: &Workload,
    ) -> Result<(), (&'static str, String)> {
        self.0.validate(spec, workload)?;
        let takes_sql =
            |store: &&dyn StoreKind| store.name() == workload.store.kind && store.takes_sql();
        if self.0.reads_back_by_url() || STORES.iter().any(takes_sql) {
            return Ok(());
        }
        let cure = "a query needs the service's database as the store; set store.kind = \"mysql\" or \"postgres\", or give a URL";
        Err(("read_back", cure.into()))
    }

    fn store(&self, named: &'static dyn StoreKind) -> &'static dyn StoreKind {
        static SERVICES: LazyLock<Vec<Service>> =
            LazyLock::new(|| STORES.iter().copied().map(Service).collect());
        let service = SERVICES
            .iter()
            .find(|service| service.name() == named.name());
        service.expect("every store is registered")
    }
}
