//! Redis's errors, and one client's round trips over a shared connection.

use std::rc::Rc;

use futures_util::FutureExt;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, Pipeline, RedisError, Value};
use tokio::task::unconstrained;

use super::dialer::Dialer;
use super::scripts;
use crate::backend::connections::Line;
use crate::backend::{Crew, Site};
use crate::clock::Link;
use crate::model::{Error, Failure};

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

    /// Sends `command` if that can be done at once, and ignores its reply.
    pub fn send_unconfirmed(&self, command: &mut Cmd) {
        let Some(connection) = self.line.current() else { return };
        self.link.meter.round_trips.update(|count| count + 1);
        let mut connection = (*connection).clone();
        unconstrained(connection.send_packed_command(command.set_no_response(true))).now_or_never();
    }

    pub fn is_connected(&self) -> bool {
        self.line.current().is_some()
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
