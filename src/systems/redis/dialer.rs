//! From a Redis URL to a connection.

use std::collections::BTreeMap;
use std::sync::Mutex;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, InfoDict, IntoConnectionInfo,
    RedisConnectionInfo, TlsCertificates,
};

use super::cluster::{Cluster, Layout};
use super::connection::Connection;
use super::request::{Node, connect, connect_at, exchange};
use super::sentinel::{self, Sentinel};
use crate::address;
use crate::address::trust;
use crate::backend::System;
use crate::model::{Error, Failure, Locked};
use crate::systems::connections::Dial;

const SCHEMES: [&str; 8] = [
    "redis",
    "rediss",
    "valkey",
    "valkeys",
    "redis+unix",
    "unix",
    "redis+sentinel",
    "rediss+sentinel",
];

/// By URL, the layout of its Cluster when last seen, so that any node may be lost; none for one server.
static CLUSTERS: Mutex<BTreeMap<String, Option<Layout>>> = Mutex::new(BTreeMap::new());

fn known_layout(url: &str) -> Option<Option<Layout>> {
    CLUSTERS.locked().get(url).cloned()
}

/// False too if nothing has connected to it yet.
pub fn is_cluster(url: &str) -> bool {
    known_layout(url).flatten().is_some()
}

pub struct Dialer {
    url: String,
    /// With a Sentinel, the primary's settings at the Sentinel's address.
    client: Client,
    pub sentinel: Option<Sentinel>,
    pub tls: bool,
}

impl Dialer {
    pub fn new(text: &str) -> Result<Self, Error> {
        Self::parse(text).map_err(Error::Input)
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let url = address::parse_as(text, &SCHEMES, super::Redis.example_url())?;
        let (url, service) =
            sentinel::split(&url)?.map_or((url, None), |(plain, service)| (plain, Some(service)));
        let tls = ["rediss", "valkeys"].contains(&url.scheme());
        address::allow_only(
            &url,
            if tls {
                &["ca", "cert", "key", "protocol"]
            } else {
                &["db", "user", "pass", "protocol"]
            },
        )?;
        let root_cert = tls.then(|| trust::authorities(&url)).transpose()?;
        let identity = trust::identity(&url)?.map(|own| ClientTlsConfig {
            client_cert: own.certificate,
            client_key: own.key,
        });
        let open = |info: ConnectionInfo| {
            let opened = if root_cert.is_some() {
                Client::build_with_tls(
                    info,
                    TlsCertificates {
                        client_tls: identity.clone(),
                        root_cert: root_cert.clone(),
                    },
                )
            } else {
                Client::open(info)
            };
            opened.map_err(|error| error.to_string())
        };
        // The driver leaves Nagle's algorithm on.
        let info = url
            .into_connection_info()
            .map_err(|error| error.to_string())?
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let with = |login: RedisConnectionInfo| {
            open(
                info.clone()
                    .set_redis_settings(login.set_skip_set_lib_name()),
            )
        };
        let login = info.redis_settings();
        let sentinel = service.map(|service| {
            Ok::<_, String>(Sentinel {
                clients: [
                    with(login.clone().set_db(0))?,
                    with(RedisConnectionInfo::default())?,
                ],
                service,
            })
        });
        Ok(Self {
            url: text.into(),
            client: with(login.clone())?,
            sentinel: sentinel.transpose()?,
            tls,
        })
    }

    /// The very node of the URL, even if that is part of a Cluster.
    pub async fn dial_node(&self) -> Result<MultiplexedConnection, Failure> {
        match &self.sentinel {
            Some(sentinel) => connect_at(&self.client, &sentinel.primary().await?, None).await,
            None => connect(&self.client).await,
        }
    }

    fn remember(&self, layout: Option<Layout>) {
        CLUSTERS.locked().insert(self.url.clone(), layout);
    }

    /// The Cluster's layout, by the first of its nodes that answers.
    async fn layout(&self, last: &Layout) -> Result<Layout, Failure> {
        let mut layout = Err(Failure::fatal("a Cluster needs a host and a port"));
        for node in self.own_node().into_iter().chain(last.nodes()) {
            let ask = async {
                let connection = connect_at(&self.client, &node, last.name_of(&node)).await?;
                Layout::ask(&connection, &node.0).await
            };
            layout = ask.await;
            if !matches!(layout, Err(Failure::Lost(_))) {
                break;
            }
        }
        layout
    }

    fn own_node(&self) -> Option<Node> {
        match self.client.get_connection_info().addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                Some((host.clone(), *port))
            }
            _ => None,
        }
    }
}

impl Dial for Dialer {
    type Connection = Connection;

    async fn dial(&self) -> Result<Connection, Failure> {
        let last = match known_layout(&self.url) {
            Some(Some(layout)) => layout,
            Some(None) => return self.dial_node().await.map(Connection::Single),
            None => {
                let server = self.dial_node().await?;
                let info =
                    match exchange::<InfoDict>(&server, redis::cmd("INFO").arg("cluster")).await {
                        Err(Failure::Lost(cause)) => return Err(Failure::Lost(cause)),
                        info => info.ok(),
                    };
                if info.and_then(|info| info.get("cluster_enabled")) != Some(1) {
                    self.remember(None);
                    return Ok(Connection::Single(server));
                }
                Layout::default()
            }
        };
        let layout = self.layout(&last).await?;
        self.remember(Some(layout.clone()));
        Ok(Connection::Cluster(
            Cluster::open(self.client.clone(), layout).await?.into(),
        ))
    }
}
