//! Keeps a run from filling somebody's etcd. Each lock and release stays in its history until the
//! owner compacts it, and at its quota the whole cluster refuses writes.

use std::time::Duration;

use futures_util::future::{select_all, try_join_all};

use super::api::Api;
use super::connect;
use crate::address;
use crate::address::http::HttpClient;
use crate::address::{Address, trust};
use crate::backend::{SHORT_TIMEOUT, within};
use crate::model::Error;

/// The rest is left for the server's other users, and for writes that its size does not show yet.
const USABLE_SHARE: f64 = 0.5;
const DEFAULT_QUOTA_BYTES: f64 = 2.0 * 1024.0 * 1024.0 * 1024.0;
const QUOTA_METRIC: &str = "etcd_server_quota_backend_bytes ";
const SIZE_METRIC: &str = "etcd_mvcc_db_total_size_in_bytes ";
/// All the metrics cost the server much more than its status does.
const METRICS_PERIOD: Duration = Duration::from_secs(1);
const POLL_PERIOD: Duration = Duration::from_millis(100);

struct Gauge {
    api: Api,
    url: String,
    has_status: bool,
    /// The server's quota; none if it does not tell.
    quota_bytes: Option<f64>,
}

impl Gauge {
    async fn open(url: &str) -> Result<Self, Error> {
        let api = connect(url).await?;
        let status = within(SHORT_TIMEOUT, api.status()).await?;
        let has_status = status.is_some();
        let quota_bytes = match status.map(|status| status.quota_bytes) {
            Some(stated @ 1..) => Some(stated as f64),
            _ => metric(url, QUOTA_METRIC).await,
        };
        Ok(Self {
            api,
            url: url.into(),
            has_status,
            quota_bytes,
        })
    }

    /// Why no more may be written, if so.
    async fn refusal(&self) -> Result<Option<Error>, Error> {
        let used = match within(SHORT_TIMEOUT, self.api.status()).await? {
            Some(status) => status.database_bytes as f64,
            None => metric(&self.url, SIZE_METRIC).await.unwrap_or(0.0),
        };
        let quota = self.quota_bytes.unwrap_or(DEFAULT_QUOTA_BYTES);
        let which = if self.quota_bytes.is_some() {
            "its quota"
        } else {
            "the default quota"
        };
        Ok((used >= USABLE_SHARE * quota).then(|| {
            Error::Server(format!(
                "its database takes {:.1} MB, which is half or more of {which} of {:.1} MB. \
                 lockbench adds no more, as a full etcd refuses everybody's writes; have its \
                 owner compact and defragment it, or leave the URL out",
                used / 1e6,
                quota / 1e6
            ))
        }))
    }
}

pub async fn is_in_metrics(url: &str) -> bool {
    metric(url, SIZE_METRIC).await.is_some()
}

async fn metric(url: &str, name: &str) -> Option<f64> {
    let url = address::parse(url).ok()?;
    let client = HttpClient::new(&url, trust::identity(&url).ok()?).ok()?;
    let metrics = within(
        SHORT_TIMEOUT,
        client.get(&(url.origin().ascii_serialization() + "/metrics")),
    )
    .await
    .ok()?;
    metrics
        .lines()
        .find_map(|line| line.strip_prefix(name)?.parse().ok())
        .filter(|bytes| *bytes > 0.0)
}

pub async fn check(address: &Address) -> Result<(), Error> {
    let check_node =
        async |url: &String| Gauge::open(url).await?.refusal().await?.map_or(Ok(()), Err);
    try_join_all(address.0.iter().map(check_node))
        .await
        .map(drop)
}

/// Returns when any node is too full.
pub async fn watch(address: &Address) -> Error {
    select_all(address.0.iter().map(|url| Box::pin(watch_node(url))))
        .await
        .0
}

/// A node that does not answer is asked again, as it may be only restarting.
async fn watch_node(url: &str) -> Error {
    loop {
        if let Ok(gauge) = Gauge::open(url).await {
            while let Ok(refusal) = gauge.refusal().await {
                if let Some(refusal) = refusal {
                    return refusal;
                }
                tokio::time::sleep(if gauge.has_status {
                    POLL_PERIOD
                } else {
                    METRICS_PERIOD
                })
                .await;
            }
        }
        tokio::time::sleep(POLL_PERIOD).await;
    }
}
