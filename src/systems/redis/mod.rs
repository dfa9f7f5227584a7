//! Redis and Valkey: the `redis` store, `redis-lock` and `redlock`.

mod admin;
mod channel;
mod cluster;
mod cluster_holder;
mod connection;
mod dialer;
mod holder;
mod launch;
mod lock;
mod note_store;
mod options;
mod redlock;
mod request;
mod run_registry;
mod sandbox;
mod scripts;
mod sentinel;
mod store;

use std::io;
use std::path::PathBuf;

use async_trait::async_trait;

pub use lock::RedisLock;
pub use redlock::Redlock;
pub use sandbox::Keys;
pub use store::RedisStore;

use crate::address::Address;
use crate::backend::{
    Counters, Launch, Namespace, RunRegistry, SHORT_TIMEOUT, ServerInfo, System, Topology, within,
};
use crate::model::Error;
use crate::process::{Program, Recipe};
use crate::workload::{StrategySpec, Workload};
use admin::Admin;
use dialer::Dialer;
use options::{LockOptions, LockServerOptions, StoreOptions};

pub struct Redis;

#[async_trait(?Send)]
impl System for Redis {
    fn name(&self) -> &'static str {
        "redis"
    }

    fn restarts_quickly(&self) -> bool {
        true
    }

    fn example_url(&self) -> &'static str {
        "redis://user:password@host:6379"
    }

    fn program(&self) -> Result<PathBuf, Error> {
        let install = "`apt install redis-server`, `brew install redis` or `conda install -c \
                       conda-forge redis-server`";
        Program {
            names: &["redis-server", "valkey-server"],
            install,
        }
        .find([])
    }

    fn process_names(&self) -> &'static [&'static str] {
        &["redis-server", "valkey-server", "redis-sentinel"]
    }

    fn recipes(&self, launch: &Launch<'_>) -> io::Result<Vec<Recipe>> {
        launch::recipes(launch)
    }

    fn is_durable(&self, workload: &Workload, strategy: Option<&StrategySpec>) -> bool {
        match strategy {
            Some(strategy) => strategy.own.get::<LockServerOptions>().append_only == Some(true),
            None => workload.store.own.get::<StoreOptions>().append_only,
        }
    }

    fn topology(&self, _: &Workload, strategy: Option<&StrategySpec>) -> Topology {
        match strategy.and_then(|strategy| strategy.own.get::<LockOptions>().cluster) {
            Some(true) => Topology::Cluster,
            _ => Topology::Single,
        }
    }

    fn check_url(&self, url: &str) -> Result<(), String> {
        Dialer::parse(url).map(drop)
    }

    async fn inspect(&self, url: &str) -> Result<ServerInfo, Error> {
        Admin::connect(url).await?.server_info().await
    }

    async fn counters(&self, url: &str) -> Result<Counters, Error> {
        let each = Admin::connect(url)
            .await?
            .ask_each_primary::<redis::InfoDict>(&redis::cmd("INFO"))
            .await;
        let Ok(each) = each else {
            return Ok(Counters::default());
        };
        let may_evict = |info: &redis::InfoDict| {
            info.get::<String>("maxmemory_policy")
                .is_some_and(|policy| policy != "noeviction")
        };
        let evictions = each
            .iter()
            .any(may_evict)
            .then_some(("evicted_keys", "evicted_keys"));
        let sum = |name| {
            each.iter()
                .map(|info| info.get::<u64>(name))
                .sum::<Option<u64>>()
        };
        Ok([("total_commands_processed", "commands")]
            .into_iter()
            .chain(evictions)
            .filter_map(|(theirs, ours)| Some((ours.into(), sum(theirs)?)))
            .collect())
    }

    async fn ready(&self, url: &str) -> Result<ServerInfo, Error> {
        match Dialer::new(url)?.sentinel {
            Some(sentinel) if !within(SHORT_TIMEOUT, sentinel.has_standby()).await? => {
                Err(Error::Server("Sentinel has no replica yet".into()))
            }
            Some(_) => self.inspect(url).await,
            None => {
                let node = Admin::connect_to_node(url).await?;
                let state = node
                    .ask::<redis::InfoDict>(redis::cmd("CLUSTER").arg("INFO"))
                    .await;
                if let Ok(state) = state {
                    let link = node
                        .info()
                        .await
                        .and_then(|info| info.get::<String>("master_link_status"));
                    if state.get::<String>("cluster_state").as_deref() != Some("ok")
                        || link.as_deref() == Some("down")
                    {
                        return Err(Error::Server("the Cluster has not formed yet".into()));
                    }
                }
                self.inspect(url).await
            }
        }
    }

    fn check_failover(&self, nodes: u32) -> Result<(), &'static str> {
        if nodes == 1 {
            Ok(())
        } else {
            Err("independent servers do not take over from each other; use a restart")
        }
    }

    async fn leader(&self, urls: &[String]) -> Option<usize> {
        let url = urls.last()?;
        let (_, port) = match Dialer::new(url).ok()?.sentinel {
            Some(sentinel) => within(SHORT_TIMEOUT, sentinel.primary()).await.ok()?,
            // A fault hits the node that has the lock of the hottest key.
            None if urls.iter().any(|url| dialer::is_cluster(url)) => Admin::connect(url)
                .await
                .ok()?
                .layout()?
                .owner(cluster::slot(b"0"))
                .clone(),
            None => return Some(0),
        };
        urls.iter()
            .position(|url| url.ends_with(&format!(":{port}")))
    }

    async fn stop_replication(&self, url: &str) -> Result<(), Error> {
        Admin::connect_to_node(url)
            .await?
            .ask(redis::cmd("ACL").arg("DELUSER").arg(sentinel::REPLICA_USER))
            .await
    }

    fn run_registry(&self) -> Option<&'static dyn RunRegistry> {
        Some(&run_registry::Keys)
    }

    async fn clear(&self, address: &Address, names: &Namespace) -> Result<(), Error> {
        for url in &address.0 {
            Admin::connect(url)
                .await?
                .remove_keys(&(names.prefix() + "*"))
                .await?;
        }
        Ok(())
    }
}
