//! A connection to a Redis, whether that is one server or a Cluster.

use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue};

use super::cluster::Cluster;
use super::request::{Request, convert, exchange};
use crate::model::Failure;

pub enum Connection {
    Single(MultiplexedConnection),
    Cluster(Box<Cluster>),
}

impl Connection {
    pub async fn exchange<T: FromRedisValue>(&self, request: &impl Request) -> Result<T, Failure> {
        match self {
            Self::Single(server) => exchange(server, request).await,
            Self::Cluster(cluster) => convert(Box::pin(cluster.exchange(request)).await?),
        }
    }

    /// The server that takes `command`, if its connection is open.
    pub fn server_for(&self, command: &Cmd) -> Option<MultiplexedConnection> {
        match self {
            Self::Single(server) => Some(server.clone()),
            Self::Cluster(cluster) => cluster.open_connection_for(command),
        }
    }

    /// Each server that has some of the keys.
    pub async fn primaries(&self) -> Result<Vec<MultiplexedConnection>, Failure> {
        match self {
            Self::Single(server) => Ok(vec![server.clone()]),
            Self::Cluster(cluster) => {
                let nodes = cluster.layout.borrow().primaries();
                futures_util::future::try_join_all(
                    nodes.iter().map(|node| cluster.connection_to(node)),
                )
                .await
            }
        }
    }
}
