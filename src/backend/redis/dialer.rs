//! From a Redis URL to a connection.

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo,
    TlsCertificates,
};

use super::request::{classify, connect};
use super::sentinel::{self, Sentinel};
use crate::backend::connections::Dial;
use crate::backend::{System, address, trust};
use crate::model::{Error, Failure};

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

pub struct Dialer {
    /// With a Sentinel, the primary's settings at the Sentinel's address.
    client: Client,
    pub sentinel: Option<Sentinel>,
    pub tls: bool,
}

impl Dialer {
    pub fn new(text: &str) -> Result<Self, Error> {
        Self::parse(text).map_err(Error::Input)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let url = address::parse_as(text, &SCHEMES, super::Redis.example_url())?;
        let (url, service) =
            sentinel::split(&url)?.map_or((url, None), |(plain, service)| (plain, Some(service)));
        let tls = ["rediss", "valkeys"].contains(&url.scheme());
        address::allow_only(
            &url,
            if tls {
                &["ca", "protocol"]
            } else {
                &["db", "user", "pass", "protocol"]
            },
        )?;
        let root_cert = tls.then(|| trust::authorities(&url)).transpose()?;
        let open = |info: ConnectionInfo| {
            let opened = if root_cert.is_some() {
                Client::build_with_tls(
                    info,
                    TlsCertificates {
                        client_tls: None,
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
            client: with(login.clone())?,
            sentinel: sentinel.transpose()?,
            tls,
        })
    }
}

impl Dial for Dialer {
    type Connection = MultiplexedConnection;

    async fn dial(&self) -> Result<MultiplexedConnection, Failure> {
        let Some(sentinel) = &self.sentinel else {
            return connect(&self.client).await;
        };
        let info = self.client.get_connection_info();
        let mut primary = info.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut primary
        {
            let needed_no_confirmation = address::is_loopback_host(host);
            (*host, *port) = sentinel.primary().await?;
            if needed_no_confirmation && !address::is_loopback_host(host) {
                let cure = "give the primary's URL, or Sentinel's address on the network, and \
                            confirm the load";
                return Err(Failure::fatal(format!(
                    "Sentinel is on loopback, but its primary is on {host}; {cure}"
                )));
            }
        }
        connect(&Client::open(info.clone().set_addr(primary)).map_err(classify)?).await
    }
}
