//! etcd: `etcd-lock`.

mod api;
mod lock;
mod quota;

use std::io;
use std::path::PathBuf;
use std::process::Command;

use async_trait::async_trait;

pub use lock::EtcdLock;

use super::check_majority;
use super::grpc_channel::Target;
use crate::address::Address;
use crate::backend::{Launch, Namespace, SHORT_TIMEOUT, ServerInfo, System, within};
use crate::model::{Error, Joined};
use crate::process::{Program, Recipe, free_port};
use crate::workload::{StrategySpec, Workload};
use api::Api;

pub struct Etcd;

async fn connect(url: &str) -> Result<Api, Error> {
    within(SHORT_TIMEOUT, Api::connect(&Target::new(url)?)).await
}

#[async_trait(?Send)]
impl System for Etcd {
    fn name(&self) -> &'static str {
        "etcd"
    }

    fn example_url(&self) -> &'static str {
        "http://host:2379"
    }

    fn program(&self) -> Result<PathBuf, Error> {
        Program {
            names: &["etcd"],
            install: "`apt install etcd-server`, `brew install etcd` or `conda install -c \
                      conda-forge etcd`",
        }
        .find([])
    }

    fn process_names(&self) -> &'static [&'static str] {
        &["etcd"]
    }

    fn recipes(&self, launch: &Launch<'_>) -> io::Result<Vec<Recipe>> {
        let url = || Ok::<_, io::Error>(format!("http://127.0.0.1:{}", free_port()?));
        let peers: Vec<_> = (0..launch.nodes).map(|_| url()).collect::<Result<_, _>>()?;
        let cluster = peers
            .iter()
            .enumerate()
            .map(|(node, peer)| format!("node{node}={peer}"))
            .joined(",");
        let recipe = |(node, peer): (usize, &String)| {
            let clients = url()?;
            let mut serve = Command::new(launch.program);
            serve.current_dir(launch.folder);
            for (flag, value) in [
                ("--name", &format!("node{node}")),
                ("--initial-cluster", &cluster),
                ("--listen-client-urls", &clients),
                ("--advertise-client-urls", &clients),
                ("--listen-peer-urls", peer),
                ("--initial-advertise-peer-urls", peer),
            ] {
                serve.arg(flag).arg(value);
            }
            // The shortest lease is one and a half election time-outs, rounded up to a second.
            serve.args([
                "--heartbeat-interval=50",
                "--election-timeout=500",
                "--auto-compaction-mode=revision",
                "--auto-compaction-retention=100000",
            ]);
            Ok(Recipe::new(clients, serve))
        };
        peers.iter().enumerate().map(recipe).collect()
    }

    fn is_durable(&self, _: &Workload, _: Option<&StrategySpec>) -> bool {
        true
    }

    fn check_url(&self, url: &str) -> Result<(), String> {
        Target::parse(url).map(drop)
    }

    async fn inspect(&self, url: &str) -> Result<ServerInfo, Error> {
        let api = connect(url).await?;
        // A read needs a leader, and the right to our keys.
        within(
            SHORT_TIMEOUT,
            api.transact(vec![api::find("lockbench:probe".into())]),
        )
        .await?;
        let status = within(SHORT_TIMEOUT, api.status()).await?;
        let is_watched = status.is_some() || quota::is_in_metrics(url).await;
        Ok(ServerInfo {
            version: status.map_or("unknown (the user may not ask)".into(), |status| status.version),
            unwatched_storage: (!is_watched).then_some(
                "tells this user neither its status nor its /metrics, so the run cannot stop before \
                 its history fills the quota. Watch the size of its database yourself",
            ),
            tls: Target::new(url)?.tls,
            ..ServerInfo::default()
        })
    }

    async fn check_storage(&self, address: &Address) -> Result<(), Error> {
        quota::check(address).await
    }

    async fn watch_storage(&self, address: &Address) -> Error {
        quota::watch(address).await
    }

    fn check_failover(&self, nodes: u32) -> Result<(), &'static str> {
        check_majority(nodes)
    }

    async fn leader(&self, urls: &[String]) -> Option<usize> {
        for (place, url) in urls.iter().enumerate() {
            let status = async { within(SHORT_TIMEOUT, connect(url).await?.status()).await }.await;
            if status.ok().flatten().is_some_and(|status| {
                status
                    .header
                    .is_some_and(|header| header.member_id == status.leader)
            }) {
                return Some(place);
            }
        }
        None
    }

    async fn clear(&self, address: &Address, names: &Namespace) -> Result<(), Error> {
        within(
            SHORT_TIMEOUT,
            connect(address.first())
                .await?
                .transact(vec![api::delete_under(&names.prefix())]),
        )
        .await
        .map(drop)
    }
}
