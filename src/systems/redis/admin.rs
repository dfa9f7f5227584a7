//! Work outside the measured window.

use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, InfoDict, cmd};

use super::cluster::Layout;
use super::connection::Connection;
use super::dialer::Dialer;
use super::request::{Request, classify, exchange, load_scripts};
use crate::backend::{Eviction, SHORT_TIMEOUT, ServerInfo, within};
use crate::model::Error;
use crate::systems::connections::Dial;

pub struct Admin {
    connection: Connection,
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
        within(SHORT_TIMEOUT, self.connection.exchange(request)).await
    }

    /// Speaks only to the node at `url`, even if that is part of a Cluster.
    pub async fn connect_to_node(url: &str) -> Result<Self, Error> {
        let dialer = Dialer::new(url)?;
        Ok(Self {
            connection: Connection::Single(within(SHORT_TIMEOUT, dialer.dial_node()).await?),
            tls: dialer.tls,
        })
    }

    /// None for a single server.
    pub fn layout(&self) -> Option<Layout> {
        match &self.connection {
            Connection::Single(_) => None,
            Connection::Cluster(cluster) => Some(cluster.layout.borrow().clone()),
        }
    }

    async fn primaries(&self) -> Result<Vec<MultiplexedConnection>, Error> {
        within(SHORT_TIMEOUT, self.connection.primaries()).await
    }

    pub async fn ask_each_primary<T: FromRedisValue>(
        &self,
        request: &impl Request,
    ) -> Result<Vec<T>, Error> {
        let mut replies = Vec::new();
        for primary in self.primaries().await? {
            replies.push(within(SHORT_TIMEOUT, exchange(&primary, request)).await?);
        }
        Ok(replies)
    }

    pub async fn load_scripts(&self) -> Result<(), Error> {
        for mut primary in self.primaries().await? {
            within(SHORT_TIMEOUT, async {
                load_scripts(&mut primary).await.map_err(classify)
            })
            .await?;
        }
        Ok(())
    }

    /// Sends `request` and waits for its reply, with no time limit.
    pub async fn await_reply(&self, request: &impl Request) -> Result<(), Error> {
        Ok(self.connection.exchange(request).await?)
    }

    /// The reply to `INFO`; none if the user may not ask.
    pub async fn info(&self) -> Option<InfoDict> {
        self.ask(&cmd("INFO")).await.ok()
    }

    pub async fn server_info(&self) -> Result<ServerInfo, Error> {
        // It proves the login, the right to our keys, and that the server has finished loading.
        self.ask::<()>(cmd("GET").arg("lockbench:probe")).await?;
        let Some(info) = self.info().await else {
            let written = self.ask::<()>(cmd("DEL").arg("lockbench:probe")).await;
            let is_replica = written.is_err_and(|error| error.to_string().contains("read only"));
            return Ok(ServerInfo {
                read_only: is_replica.then_some("replicaof"),
                version: "unknown (the user may not run INFO)".into(),
                tls: self.tls,
                ..ServerInfo::default()
            });
        };
        let text = |name| info.get::<String>(name);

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
        let layout = self.layout();
        settings.extend(layout.iter().map(|layout| {
            (
                "cluster_primaries".into(),
                layout.primaries().len().to_string(),
            )
        }));
        Ok(ServerInfo {
            is_cluster: layout.is_some(),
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

            instance: text("run_id"),
            eviction: text("maxmemory_policy")
                .and_then(|policy| eviction(&policy, info.get("maxmemory"))),
            ..ServerInfo::default()
        })
    }

    /// `pattern` is as for `SCAN`.
    pub async fn keys(&self, pattern: &str) -> Result<Vec<String>, Error> {
        let mut keys = Vec::new();
        for primary in self.primaries().await? {
            keys.extend(scan(&primary, pattern).await?);
        }
        Ok(keys)
    }

    pub async fn remove_keys(&self, pattern: &str) -> Result<(), Error> {
        for primary in self.primaries().await? {
            for keys in scan(&primary, pattern).await?.chunks(1000) {
                // In a Cluster one command reaches one slot.
                let mut each = redis::pipe();
                keys.iter().for_each(|key| _ = each.cmd("UNLINK").arg(key));
                within(SHORT_TIMEOUT, exchange::<()>(&primary, &each)).await?;
            }
        }
        Ok(())
    }
}

async fn scan(server: &MultiplexedConnection, pattern: &str) -> Result<Vec<String>, Error> {
    let mut cursor = 0_u64;
    let mut keys = Vec::new();
    loop {
        let mut next = cmd("SCAN");
        next.arg(cursor)
            .arg("MATCH")
            .arg(pattern)
            .arg("COUNT")
            .arg(1000);
        let page: Vec<String>;
        (cursor, page) = within(SHORT_TIMEOUT, exchange(server, &next)).await?;
        keys.extend(page);
        if cursor == 0 {
            return Ok(keys);
        }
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
