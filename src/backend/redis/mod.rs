//! Redis and Valkey: the `redis` store and `redis-lock`.

mod admin;
mod channel;
mod launch;
mod lock;
mod scripts;
mod store;

use std::io;
use std::path::PathBuf;

use async_trait::async_trait;

pub use lock::RedisLock;
pub use store::RedisStore;

use super::{Address, Facts, Launch, Namespace, System};
use crate::model::Error;
use crate::testbed::{Program, Recipe};
use crate::workload::{StrategySpec, Workload};
use admin::Admin;

pub struct Redis;

#[async_trait(?Send)]
impl System for Redis {
    fn name(&self) -> &'static str {
        "redis"
    }

    fn example_url(&self) -> &'static str {
        "redis://user:password@host:6379"
    }

    fn program(&self) -> Result<PathBuf, Error> {
        let install = "`apt install redis-server`, `brew install redis` or `conda install -c conda-forge redis-server`";
        Program { names: &["redis-server", "valkey-server"], install }.find([])
    }

    fn recipes(&self, launch: &Launch<'_>) -> io::Result<Vec<Recipe>> {
        launch::recipes(launch)
    }

    fn is_durable(&self, workload: &Workload, strategy: Option<&StrategySpec>) -> bool {
        strategy.map_or(workload.store.append_only, |strategy| strategy.append_only == Some(true))
    }

    fn check_url(&self, url: &str) -> Result<(), String> {
        channel::Dialer::new(url).map(drop).map_err(|error| error.to_string())
    }

    async fn inspect(&self, url: &str) -> Result<Facts, Error> {
        Admin::connect(url).await?.facts().await
    }

    async fn clear(&self, address: &Address, names: &Namespace) -> Result<(), Error> {
        for url in &address.0 {
            Admin::connect(url).await?.remove_keys(&names.prefix()).await?;
        }
        Ok(())
    }
}
