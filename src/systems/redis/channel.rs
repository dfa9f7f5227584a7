//! One client's round trips over a shared connection.

use std::rc::Rc;

use futures_util::FutureExt;
use redis::{Cmd, FromRedisValue};
use tokio::task::unconstrained;

use super::dialer::Dialer;
use super::request::Request;
use crate::backend::{ClientGroup, ServerEndpoint};
use crate::clock::Link;
use crate::model::{Error, Failure};
use crate::systems::connections::SharedConnection;

#[derive(Clone)]
pub struct Channel {
    line: Rc<SharedConnection<Dialer>>,
    pub link: Link,
}

impl Channel {
    /// One for each of the group's clients, over its share of `total` connections to `url`.
    pub async fn open(
        group: &ClientGroup,
        endpoint: &ServerEndpoint,
        url: &str,
        total: u32,
    ) -> Result<Vec<Self>, Error> {
        super::Admin::connect(url).await?.load_scripts().await?;
        let lines = SharedConnection::open(Dialer::new(url)?, group.share_of(total)).await?;
        Ok(group
            .links(endpoint)
            .zip(lines)
            .map(|(link, line)| Self { line, link })
            .collect())
    }

    pub async fn ask<T: FromRedisValue>(&self, request: &impl Request) -> Result<T, Failure> {
        self.line
            .call(&self.link, false, async |connection| {
                connection.exchange(request).await
            })
            .await
    }

    pub async fn write<T: FromRedisValue>(&self, request: &impl Request) -> Result<T, Failure> {
        self.line
            .call(&self.link, true, async |connection| {
                connection.exchange(request).await
            })
            .await
    }

    /// Sends `command` if that can be done at once, and ignores its reply.
    pub fn send_unconfirmed(&self, command: &mut Cmd) {
        let Some(mut connection) = self
            .line
            .current()
            .and_then(|connection| connection.server_for(command))
        else {
            return;
        };
        self.link.meter.round_trips.update(|count| count + 1);

        unconstrained(connection.send_packed_command(command.set_no_response(true))).now_or_never();
    }

    pub fn is_connected(&self) -> bool {
        self.line.current().is_some()
    }

    pub fn sever(&self, silent: bool) {
        self.line.sever(silent);
    }
}

/// Builds names that are a number between two fixed texts, without allocating.
pub struct Name {
    bytes: Vec<u8>,
    prefix: usize,
    suffix: &'static str,
}

impl Name {
    pub fn new(prefix: String) -> Self {
        Self {
            prefix: prefix.len(),
            bytes: prefix.into(),
            suffix: "",
        }
    }

    /// In a Cluster, all names with the same number are then in one slot.
    pub fn tagged(prefix: String) -> Self {
        Self {
            suffix: "}",
            ..Self::new(prefix + "{")
        }
    }

    pub fn of(&mut self, number: u64) -> &[u8] {
        self.bytes.truncate(self.prefix);
        self.bytes
            .extend(itoa::Buffer::new().format(number).as_bytes());
        self.bytes.extend(self.suffix.as_bytes());
        &self.bytes
    }

    /// The name that was built last.
    pub fn current(&self) -> &[u8] {
        &self.bytes
    }
}
