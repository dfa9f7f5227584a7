//! Work outside the measured window.

use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, InfoDict, cmd};

use super::dialer::Dialer;
use super::request::{NO_CLUSTER, Request, exchange};
use crate::backend::connections::Dial;
use crate::backend::{Eviction, SHORT_TIMEOUT, ServerInfo, within};
use crate::model::Error;

pub struct Admin {
    connection: MultiplexedConnection,
    tls: bool,
}

impl Admin {
    pub async fn connect(url: &str) -> Result<Self, Error> {
        let dialer = Dialer::new(url)?;
        Ok(Self {
            connection: within(SHORT_TIMEOUT, dialer.dial()).await?,
            tls: dialer.tls,
        })
    }

    pub async fn ask<T: FromRedisValue>(&self, request: &impl Request) -> Result<T, Error> {
        within(SHORT_TIMEOUT, exchange(&self.connection, request)).await
    }

    /// Sends `request` and waits for its reply, with no time limit.
    pub async fn await_reply(&self, request: &impl Request) -> Result<(), Error> {
        Ok(exchange(&self.connection, request).await?)
    }

    /// The reply to `INFO`; none if the user may not ask.
    pub async fn info(&self) -> Option<InfoDict> {
        self.ask(&cmd("INFO")).await.ok()
    }

    pub async fn server_info(&self) -> Result<ServerInfo, Error> {
        // It proves the login, the right to our keys, and that the server has finished loading.
        self.ask::<()>(cmd("GET").arg("lockbench:probe")).await?;
        let Some(info) = self.info().await else {
            return Ok(ServerInfo {
                version: "unknown (the user may not run INFO)".into(),
                tls: self.tls,
                ..ServerInfo::default()
            });
        };
        let text = |name| info.get::<String>(name);
        if text("cluster_enabled").as_deref() == Some("1") {
            return Err(Error::Server(NO_CLUSTER.into()));
        }
        let room = info
            .get::<u64>("maxclients")
            .zip(info.get::<u64>("connected_clients"));
        let mut settings: indexmap::IndexMap<String, String> =
            ["aof_enabled", "connected_slaves", "maxmemory_policy", "hz"]
                .iter()
                .filter_map(|name| Some((name.to_string(), text(name)?)))
                .collect();
        if text("aof_enabled").as_deref() == Some("1") {
            settings.extend(
                self.ask::<Vec<(String, String)>>(cmd("CONFIG").arg("GET").arg("appendfsync"))
                    .await
                    .unwrap_or_default(),
            );
        }
        Ok(ServerInfo {
            // Valkey also states the last Redis version that it matches.
            version: text("valkey_version")
                .map(|version| format!("Valkey {version}"))
                .or_else(|| text("redis_version"))
                .unwrap_or_default(),
            settings,
            tls: self.tls,
            room: room
                .map(|(most, connected)| ((most + 1).saturating_sub(connected), "maxclients")),
            read_only: (text("role").as_deref() == Some("slave")).then_some("replicaof"),
            statement_room: None,
            instance: text("run_id"),
            eviction: text("maxmemory_policy")
                .and_then(|policy| eviction(&policy, info.get("maxmemory"))),
        })
    }

    /// `pattern` is as for `SCAN`.
    pub async fn keys(&self, pattern: &str) -> Result<Vec<String>, Error> {
        let mut cursor = 0_u64;
        let mut keys = Vec::new();
        loop {
            let page: Vec<String>;
            (cursor, page) = self
                .ask(
                    cmd("SCAN")
                        .arg(cursor)
                        .arg("MATCH")
                        .arg(pattern)
                        .arg("COUNT")
                        .arg(1000),
                )
                .await?;
            keys.extend(page);
            if cursor == 0 {
                return Ok(keys);
            }
        }
    }

    pub async fn remove_keys(&self, pattern: &str) -> Result<(), Error> {
        for keys in self.keys(pattern).await?.chunks(1000) {
            self.ask::<()>(cmd("UNLINK").arg(keys)).await?;
        }
        Ok(())
    }
}

/// A lock expires, so the `volatile` policies may evict it; the others may evict any key.
fn eviction(policy: &str, limit_bytes: Option<u64>) -> Option<Eviction> {
    let when = match limit_bytes {
        Some(bytes @ 1..) => format!(
            "when it reaches its maxmemory of {} MiB",
            bytes.div_ceil(1 << 20)
        ),
        _ => "once a maxmemory is set and reached".into(),
    };
    (policy != "noeviction").then(|| Eviction {
        includes_data: policy.starts_with("allkeys"),
        description: format!(
            "{when}, as its maxmemory-policy is {policy}. Only noeviction is safe"
        ),
    })
}
