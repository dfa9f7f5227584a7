//! Finding the primary through Redis Sentinel.

use std::collections::HashMap;

use redis::{Client, cmd};
use url::Url;

use super::request::{connect, exchange};
use crate::model::Failure;

/// The throw-away replica logs in as this user, so that removing it stops replication.
pub const REPLICA_USER: &str = "replica";

pub struct Sentinel {
    /// One client with the primary's login, and one without, for a Sentinel that has none.
    pub clients: [Client; 2],
    pub service: String,
}

/// Splits `redis+sentinel://…/SERVICE[/DB]` into an ordinary URL of the Sentinel with that
/// database, and the service.
pub fn split(url: &Url) -> Result<Option<(Url, String)>, String> {
    let Some(scheme) = url.scheme().strip_suffix("+sentinel") else {
        return Ok(None);
    };
    let mut parts = url.path_segments().into_iter().flatten();
    let service = parts
        .next()
        .filter(|name| !name.is_empty())
        .ok_or("end it with the name of Sentinel's service, like …:26379/mymaster")?;
    let mut plain = url.clone();
    plain.set_path(parts.next().unwrap_or_default());
    plain
        .set_scheme(scheme)
        .map_err(|()| "its scheme is unknown")?;
    Ok(Some((plain, crate::address::decoded(service))))
}

impl Sentinel {
    async fn ask<T: redis::FromRedisValue>(&self, question: &str) -> Result<T, Failure> {
        let connection = match connect(&self.clients[0]).await {
            Err(Failure::Fatal(refusal)) => connect(&self.clients[1])
                .await
                .map_err(|_| Failure::Fatal(refusal))?,
            connection => connection?,
        };
        exchange(
            &connection,
            cmd("SENTINEL").arg(question).arg(&self.service),
        )
        .await
    }

    /// Asks for the primary's host and port.
    pub async fn primary(&self) -> Result<(String, u16), Failure> {
        let primary: Option<_> = self.ask("GET-MASTER-ADDR-BY-NAME").await?;
        primary
            .ok_or_else(|| Failure::fatal(format!("Sentinel knows no service `{}`", self.service)))
    }

    /// Whether it knows a replica that could take over.
    pub async fn has_standby(&self) -> Result<bool, Failure> {
        let replicas: Vec<HashMap<String, String>> = self.ask("REPLICAS").await?;
        let is = |replica: &HashMap<String, String>, field: &str, value| {
            replica.get(field).is_some_and(|actual| actual == value)
        };
        Ok(replicas.iter().any(|replica| {
            is(replica, "flags", "slave") && is(replica, "master-link-status", "ok")
        }))
    }
}
