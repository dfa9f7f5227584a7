//! Connecting to Redis, and one client's round trips over a shared connection.

use std::rc::Rc;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, Cmd, FromRedisValue, IntoConnectionInfo, Pipeline, RedisError, Value};

use super::scripts;
use crate::backend::connections::{Dial, Line};
use crate::backend::{Crew, Site, System, address};
use crate::clock::Link;
use crate::model::{Error, Failure};

/// The driver's default of 50 would make clients queue for its channel.
const REQUESTS_BUFFERED: usize = 4096;

pub struct Dialer {
    client: Client,
    pub tls: bool,
}

impl Dialer {
    pub fn new(text: &str) -> Result<Self, Error> {
        let schemes = ["redis", "rediss", "redis+unix", "unix", "valkey", "valkeys"];
        let url = address::parse_as(text, &schemes, super::Redis.example_url()).map_err(Error::Input)?;
        let tls = url.scheme() == "rediss" || url.scheme() == "valkeys";
        let unusable = |error: RedisError| Error::Input(error.to_string());
        // The driver leaves Nagle's algorithm on.
        let info =
            url.into_connection_info().map_err(unusable)?.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let settings = info.redis_settings().clone().set_skip_set_lib_name();
        Ok(Self { client: Client::open(info.set_redis_settings(settings)).map_err(unusable)?, tls })
    }
}

impl Dial for Dialer {
    type Connection = MultiplexedConnection;

    async fn dial(&self) -> Result<MultiplexedConnection, Failure> {
        // The link applies the time-outs; the driver's own are half a second and one second.
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_pipeline_buffer_size(REQUESTS_BUFFERED);
        self.client.get_multiplexed_async_connection_with_config(&config).await.map_err(classify)
    }
}

pub fn classify(error: RedisError) -> Failure {
    match error.code() {
        // It is starting, or no longer the primary: a new connection may do better.
        Some("LOADING" | "READONLY" | "MASTERDOWN" | "BUSY" | "UNBLOCKED") => Failure::lost(error),
        Some("NOPERM") => Failure::fatal(format!("{error}; the user needs this command, and the keys ~lockbench:*")),
        Some("MOVED" | "ASK" | "CLUSTERDOWN" | "CROSSSLOT") => Failure::fatal(NO_CLUSTER),
        None if error.kind() != redis::ErrorKind::AuthenticationFailed => Failure::lost(error),
        _ => Failure::fatal(error),
    }
}

pub const NO_CLUSTER: &str =
    "this is a Redis Cluster, where one script cannot lock several keys; give a single server or a Sentinel address";

pub fn convert<T: FromRedisValue>(value: Value) -> Result<T, Failure> {
    T::from_redis_value(value.extract_error().map_err(classify)?).map_err(Failure::fatal)
}

pub trait Request {
    async fn send(&self, connection: &mut MultiplexedConnection) -> Result<Value, RedisError>;
}

impl Request for Cmd {
    async fn send(&self, connection: &mut MultiplexedConnection) -> Result<Value, RedisError> {
        connection.send_packed_command(self).await?.extract_error()
    }
}

impl Request for Pipeline {
    async fn send(&self, connection: &mut MultiplexedConnection) -> Result<Value, RedisError> {
        Value::Array(connection.send_packed_commands(self, 0, self.len()).await?).extract_error()
    }
}

/// Sends `request`; again, if the server has forgotten its scripts and so ran nothing.
pub async fn exchange<T: FromRedisValue>(
    connection: &MultiplexedConnection,
    request: &impl Request,
) -> Result<T, Failure> {
    let mut connection = connection.clone();
    let mut reply = request.send(&mut connection).await;
    if reply.as_ref().is_err_and(|error| error.code() == Some("NOSCRIPT")) {
        reply = Box::pin(async {
            scripts::load_all().send(&mut connection).await?;
            request.send(&mut connection).await
        })
        .await;
    }
    convert(reply.map_err(classify)?)
}

#[derive(Clone)]
pub struct Channel {
    line: Rc<Line<Dialer>>,
    pub link: Link,
}

impl Channel {
    /// One for each of the crew's clients, over its share of `total` connections to `url`.
    pub async fn open(crew: &Crew, site: &Site, url: &str, total: u32) -> Result<Vec<Self>, Error> {
        super::Admin::connect(url).await?.ask::<()>(&scripts::load_all()).await?;
        let lines = Line::open(Dialer::new(url)?, crew.share_of(total)).await?;
        Ok(crew.links(site).zip(lines).map(|(link, line)| Self { line, link }).collect())
    }

    pub async fn ask<T: FromRedisValue>(&self, request: &impl Request) -> Result<T, Failure> {
        self.line.call(&self.link, false, async |connection| exchange(connection, request).await).await
    }

    pub async fn write<T: FromRedisValue>(&self, request: &impl Request) -> Result<T, Failure> {
        self.line.call(&self.link, true, async |connection| exchange(connection, request).await).await
    }

    pub fn sever(&self, silent: bool) {
        self.line.sever(silent);
    }
}

/// Builds names that are a fixed prefix and a number, without allocating.
pub struct Name {
    bytes: Vec<u8>,
    prefix: usize,
}

impl Name {
    pub fn new(prefix: String) -> Self {
        Self { prefix: prefix.len(), bytes: prefix.into() }
    }

    pub fn of(&mut self, number: u64) -> &[u8] {
        self.bytes.truncate(self.prefix);
        self.bytes.extend(itoa::Buffer::new().format(number).as_bytes());
        &self.bytes
    }

    /// The name that was built last.
    pub fn current(&self) -> &[u8] {
        &self.bytes
    }
}
