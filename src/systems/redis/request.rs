//! Connecting to one Redis server, sending it a request, and what its errors mean.

use std::net::{IpAddr, SocketAddr};

use indexmap::IndexSet;
use redis::aio::MultiplexedConnection;
use redis::io::AsyncDNSResolver;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, FromRedisValue, Pipeline, RedisError,
    RedisFuture, Value,
};

use super::scripts;
use crate::address::is_loopback_host;
use crate::model::Failure;

/// The driver's default of 50 would make clients queue for its channel.
const REQUESTS_BUFFERED: usize = 4096;

fn config() -> AsyncConnectionConfig {
    // The link applies the time-outs; the driver's own are half a second and one second.
    AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None)
        .set_pipeline_buffer_size(REQUESTS_BUFFERED)
}

pub async fn connect(client: &Client) -> Result<MultiplexedConnection, Failure> {
    client
        .get_multiplexed_async_connection_with_config(&config())
        .await
        .map_err(classify)
}

/// Leads every name to one address, so that a name serves only to check the certificate.
struct FixedAddress(IpAddr);

impl AsyncDNSResolver for FixedAddress {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        let only = std::iter::once(SocketAddr::new(self.0, port));
        Box::pin(async move { Ok(Box::new(only) as Box<dyn Iterator<Item = _> + Send>) })
    }
}

/// A host and a port.
pub type Node = (String, u16);

/// Connects with the settings of `given` to a node that it has told us of.
///
/// Nodes are mostly told of by IP address, which few certificates have. So the certificate may
/// instead have the name that the node has `announced`, or the host of the user's URL.
pub async fn connect_at(
    given: &Client,
    (host, port): &Node,
    announced: Option<&str>,
) -> Result<MultiplexedConnection, Failure> {
    let info = given.get_connection_info();
    let (given_host, is_tls) = match info.addr() {
        ConnectionAddr::Tcp(host, _) => (host, false),
        ConnectionAddr::TcpTls { host, .. } => (host, true),
        _ => {
            return Err(Failure::fatal(
                "it leads on to other nodes, so give its host and port",
            ));
        }
    };
    if is_loopback_host(given_host) && !is_loopback_host(host) {
        return Err(Failure::fatal(format!(
            "its address is on loopback, but it leads on to {host}; give its address on the network, and confirm the load"
        )));
    }
    let client_for = |name: &str| {
        let mut address = info.addr().clone();
        if let ConnectionAddr::Tcp(host, at) | ConnectionAddr::TcpTls { host, port: at, .. } =
            &mut address
        {
            (*host, *at) = (name.into(), *port);
        }
        Client::open(info.clone().set_addr(address)).map_err(classify)
    };
    let Some(address) = host.parse().ok().filter(|_| is_tls) else {
        return connect(&client_for(host)?).await;
    };
    let config = config().set_dns_resolver(FixedAddress(address));
    let mut refusal = String::new();
    for name in IndexSet::<&str>::from_iter(announced.into_iter().chain([&given_host[..], host])) {
        match client_for(name)?
            .get_multiplexed_async_connection_with_config(&config)
            .await
        {
            Err(error) if error.to_string().contains("not valid for name") => {
                refusal = error.to_string()
            }
            connection => return connection.map_err(classify),
        }
    }
    Err(Failure::fatal(format!(
        "it leads on to {host}:{port}: {refusal}; have the nodes announce the names in their \
         certificates, with cluster-announce-hostname or Sentinel's announce-hostnames"
    )))
}

pub fn classify(error: RedisError) -> Failure {
    match error.code() {
        // It is starting, or no longer the primary: a new connection may do better.
        Some("LOADING" | "READONLY" | "MASTERDOWN" | "BUSY" | "UNBLOCKED" | "CLUSTERDOWN") => {
            Failure::lost(error)
        }
        Some("NOPERM") => Failure::fatal(format!(
            "{error}; the user needs this command, and the keys ~lockbench:*"
        )),
        Some("NOAUTH") => Failure::fatal(format!(
            "{error}; give a password after a colon, like redis://:password@host"
        )),
        Some("MOVED" | "ASK") => {
            Failure::fatal("this is a Cluster, whose user needs +info, +cluster|slots and +asking")
        }
        Some("CROSSSLOT") => {
            Failure::fatal("this strategy needs single servers; on a Cluster, use redis-lock")
        }
        None if error.kind() != redis::ErrorKind::AuthenticationFailed => Failure::lost(error),
        _ => Failure::fatal(error),
    }
}

pub fn convert<T: FromRedisValue>(value: Value) -> Result<T, Failure> {
    T::from_redis_value(value.extract_error().map_err(classify)?).map_err(Failure::fatal)
}

pub trait Request {
    fn commands(&self) -> impl Iterator<Item = &Cmd>;

    /// Its reply, from those of its commands.
    fn reply(&self, replies: Vec<Value>) -> Value {
        Value::Array(replies)
    }
    async fn send(&self, connection: &mut MultiplexedConnection) -> Result<Value, RedisError>;
}

impl Request for Cmd {
    fn commands(&self) -> impl Iterator<Item = &Cmd> {
        std::iter::once(self)
    }

    fn reply(&self, mut replies: Vec<Value>) -> Value {
        replies.pop().unwrap_or(Value::Nil)
    }
    async fn send(&self, connection: &mut MultiplexedConnection) -> Result<Value, RedisError> {
        connection.send_packed_command(self).await?.extract_error()
    }
}

impl Request for Pipeline {
    fn commands(&self) -> impl Iterator<Item = &Cmd> {
        self.cmd_iter()
    }
    async fn send(&self, connection: &mut MultiplexedConnection) -> Result<Value, RedisError> {
        Value::Array(connection.send_packed_commands(self, 0, self.len()).await?).extract_error()
    }
}

/// Where `SCRIPT` is disabled, `EVAL` loads a script too. With no keys, each does nothing or fails.
pub async fn load_scripts(connection: &mut MultiplexedConnection) -> Result<(), RedisError> {
    let each = |words: &[&str], end: Option<u8>| {
        let mut all = Pipeline::new();
        scripts::sources()
            .for_each(|source| _ = all.add_command(Cmd::new()).arg(words).arg(source).arg(end));
        all
    };
    if each(&["SCRIPT", "LOAD"], None)
        .send(connection)
        .await
        .is_ok()
    {
        return Ok(());
    }
    redis::cmd("EVAL")
        .arg("return 0")
        .arg(0)
        .send(connection)
        .await?;
    let all = each(&["EVAL"], Some(0));
    connection
        .send_packed_commands(&all, 0, all.len())
        .await
        .map(drop)
}

/// Sends `request`; again, if the server has forgotten its scripts and so ran nothing.
pub async fn send(
    connection: &MultiplexedConnection,
    request: &impl Request,
) -> Result<Value, RedisError> {
    let mut connection = connection.clone();
    match request.send(&mut connection).await {
        Err(error) if error.code() == Some("NOSCRIPT") => {
            Box::pin(async {
                load_scripts(&mut connection).await?;
                request.send(&mut connection).await
            })
            .await
        }
        reply => reply,
    }
}

pub async fn exchange<T: FromRedisValue>(
    connection: &MultiplexedConnection,
    request: &impl Request,
) -> Result<T, Failure> {
    convert(send(connection, request).await.map_err(classify)?)
}
