//! ZooKeeper: `zookeeper-lock`.

mod launch;
mod lock;

use std::io;
use std::path::PathBuf;

use async_trait::async_trait;
use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use zookeeper_client::{self as zk, Client};

pub use lock::ZooKeeperLock;

use super::check_majority;
use crate::address;
use crate::address::Address;
use crate::backend::{LONG_TIMEOUT, Launch, Namespace, SHORT_TIMEOUT, ServerInfo, System, within};
use crate::model::{Error, Failure};
use crate::process::Recipe;
use crate::workload::{StrategySpec, Workload};

pub struct ZooKeeper;

fn classify(error: zk::Error) -> Failure {
    use zk::Error::*;
    match error {
        NoAuth => Failure::fatal(
            "this user may not make nodes there; give a login and a node of your own, like user:password@host:2181/path",
        ),
        InvalidAcl | AuthFailed | QuotaExceeded | Unimplemented | BadArguments(_) => {
            Failure::fatal(error)
        }
        NoHosts => Failure::lost(
            "no server took the connection (a server takes maxClientCnxns from one machine, 60 by \
             default)",
        ),
        _ => Failure::lost(error),
    }
}

/// The node under which a trial's locks are.
fn root(names: &Namespace) -> String {
    format!("/{}locks", names.prefix())
}

/// It logs in with the `digest` scheme, if the address has a user.
fn connector(address: &Address) -> zk::Connector {
    let connector = Client::connector().with_fail_eagerly();
    let url = address::parse(address.first()).ok();
    match url
        .as_ref()
        .and_then(|url| Some((url.username(), url.password()?)))
    {
        Some((user, password)) => connector.with_auth(
            "digest",
            address::decoded(&format!("{user}:{password}")).as_bytes(),
        ),
        None => connector,
    }
}

async fn connect(address: &Address) -> Result<Client, Failure> {
    connector(address)
        .connect(&address.joined())
        .await
        .map_err(classify)
}

/// A field of the answer to `srvr`, which a server need not give.
async fn status(address: &str, field: &str) -> Option<String> {
    let url = address::parse(address).ok()?;
    let mut answer = String::new();
    let ask = async {
        let mut stream =
            TcpStream::connect((address::host(&url), url.port().unwrap_or_default())).await?;
        stream.write_all(b"srvr").await?;
        stream.read_to_string(&mut answer).await
    };
    tokio::time::timeout(SHORT_TIMEOUT / 4, ask)
        .await
        .ok()?
        .ok()?;
    answer.lines().find_map(|line| {
        Some(
            line.strip_prefix(field)?
                .split([',', '-'])
                .next()?
                .trim()
                .to_owned(),
        )
    })
}

#[async_trait(?Send)]
impl System for ZooKeeper {
    fn name(&self) -> &'static str {
        "zookeeper"
    }

    fn example_url(&self) -> &'static str {
        "host:2181"
    }

    fn program(&self) -> Result<PathBuf, Error> {
        launch::class_path()
    }

    fn process_names(&self) -> &'static [&'static str] {
        &["java"]
    }

    fn recipes(&self, launch: &Launch<'_>) -> io::Result<Vec<Recipe>> {
        launch::recipes(launch)
    }

    fn is_durable(&self, _: &Workload, _: Option<&StrategySpec>) -> bool {
        true
    }

    fn check_url(&self, text: &str) -> Result<(), String> {
        let url = address::parse_as(text, &["tcp"], self.example_url())?;
        let has_whole_login = url.username().is_empty() == url.password().is_none();
        if url.port().is_some() && has_whole_login && !text.contains("://") && !text.contains('?') {
            Ok(())
        } else {
            Err("write it like host:2181, or user:password@host:2181,host:2181/path".into())
        }
    }

    async fn inspect(&self, url: &str) -> Result<ServerInfo, Error> {
        let client = within(SHORT_TIMEOUT, connect(&Address::of(url))).await?;
        if within(SHORT_TIMEOUT, async {
            client.check_stat("/").await.map_err(classify)
        })
        .await?
        .is_none()
        {
            return Err(Error::Server(format!(
                "it has no node {}; make it, or give another path",
                client.path()
            )));
        }
        Ok(ServerInfo {
            version: status(url, "Zookeeper version:")
                .await
                .unwrap_or("unknown".into()),
            ..ServerInfo::default()
        })
    }

    fn check_failover(&self, nodes: u32) -> Result<(), &'static str> {
        check_majority(nodes)
    }

    async fn leader(&self, urls: &[String]) -> Option<usize> {
        join_all(urls.iter().map(|url| status(url, "Mode:")))
            .await
            .iter()
            .position(|mode| mode.as_deref() == Some("leader"))
    }

    async fn clear(&self, address: &Address, names: &Namespace) -> Result<(), Error> {
        let client = within(SHORT_TIMEOUT, connect(address)).await?;
        within(LONG_TIMEOUT, async {
            remove_tree(&client, root(names)).await.map_err(classify)
        })
        .await
    }
}

async fn remove_tree(client: &Client, path: String) -> Result<(), zk::Error> {
    let removal = async {
        // Most nodes have no children, which saves listing them.
        match client.delete(&path, None).await {
            Err(zk::Error::NotEmpty) => {}
            deleted => return deleted,
        }
        let children = client.list_children(&path).await?;
        let removals = children
            .iter()
            .map(|child| Box::pin(remove_tree(client, format!("{path}/{child}"))));
        join_all(removals)
            .await
            .into_iter()
            .collect::<Result<(), _>>()?;
        client.delete(&path, None).await
    };
    match removal.await {
        Err(zk::Error::NoNode) => Ok(()),
        removed => removed,
    }
}
