//! The calls to etcd that a lock needs.

use futures_util::{StreamExt, stream};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};

use crate::backend::grpc_channel::{self, Credential, Target};
use crate::model::Failure;
use proto::step::Action;
use proto::*;

pub mod proto {
    tonic::include_proto!("etcdserverpb");
}

pub struct Api(InterceptedService<Channel, Credential>);

fn classify(status: Status) -> Failure {
    // The lease ran out; a new attempt gets another.
    if status.code() == Code::NotFound {
        Failure::lost(status.message())
    } else {
        grpc_channel::classify(status)
    }
}

impl Api {
    pub async fn connect(target: &Target) -> Result<Self, Failure> {
        let channel = target.connect().await?;
        let token = match target.password.clone() {
            Some(password) => Some(
                auth_client::AuthClient::new(channel.clone())
                    .authenticate(Login {
                        name: target.user.clone(),
                        password,
                    })
                    .await
                    .map_err(classify)?
                    .into_inner()
                    .token,
            ),
            None => None,
        };
        Ok(Self(InterceptedService::new(
            channel,
            Credential::new("token", token)?,
        )))
    }

    pub async fn status(&self) -> Result<MemberStatus, Failure> {
        Ok(maintenance_client::MaintenanceClient::new(self.0.clone())
            .status(Nothing {})
            .await
            .map_err(classify)?
            .into_inner())
    }

    pub async fn transact(&self, actions: Vec<Action>) -> Result<Transacted, Failure> {
        let steps = actions
            .into_iter()
            .map(|action| Step {
                action: Some(action),
            })
            .collect();
        Ok(kv_client::KvClient::new(self.0.clone())
            .txn(Transaction { steps })
            .await
            .map_err(classify)?
            .into_inner())
    }

    pub async fn grant(&self, seconds: i64) -> Result<LeaseState, Failure> {
        Ok(lease_client::LeaseClient::new(self.0.clone())
            .lease_grant(LeaseWish { seconds })
            .await
            .map_err(classify)?
            .into_inner())
    }

    /// False if the lease has run out.
    pub async fn keep_alive(&self, id: i64) -> Result<bool, Failure> {
        let replies = lease_client::LeaseClient::new(self.0.clone())
            .lease_keep_alive(stream::iter([LeaseName { id }]))
            .await;
        let state = replies
            .map_err(classify)?
            .into_inner()
            .message()
            .await
            .map_err(classify)?;
        Ok(state
            .ok_or_else(|| Failure::lost("etcd ended the stream"))?
            .seconds
            > 0)
    }

    pub async fn revoke(&self, id: i64) -> Result<(), Failure> {
        match lease_client::LeaseClient::new(self.0.clone())
            .lease_revoke(LeaseName { id })
            .await
        {
            Err(status) if status.code() != Code::NotFound => Err(classify(status)),
            _ => Ok(()),
        }
    }

    /// Watches from now on, and returns the revision that now is. A watch from an earlier revision
    /// would be served only every 100 ms.
    pub async fn watch(&self, key: Vec<u8>) -> Result<(i64, Streaming<WatchNews>), Failure> {
        let calls = stream::iter([WatchCall {
            start: Some(WatchStart { key }),
        }])
        .chain(stream::pending());
        let mut news = watch_client::WatchClient::new(self.0.clone())
            .watch(calls)
            .await
            .map_err(classify)?
            .into_inner();
        let started = news
            .message()
            .await
            .map_err(classify)?
            .and_then(|first| first.header);
        Ok((
            started
                .ok_or_else(|| Failure::lost("etcd ended the watch"))?
                .revision,
            news,
        ))
    }
}

/// The first key that does not start with `prefix`, which ends in a punctuation mark.
fn past(prefix: &str) -> Vec<u8> {
    let mut end = Vec::from(prefix);
    end.last_mut().into_iter().for_each(|last| *last += 1);
    end
}

pub fn put(key: String, lease: i64) -> Action {
    Action::Put(Put {
        key: key.into(),
        lease,
    })
}

pub fn find(key: String) -> Action {
    Action::Find(Find {
        key: key.into(),
        ..Find::default()
    })
}

/// The two newest keys under `prefix` that were made up to `revision`, or with 0, at any time.
pub fn newest_two(prefix: String, revision: i64) -> Action {
    Action::Find(Find {
        range_end: past(&prefix),
        key: prefix.into(),
        limit: 2,
        sort_order: 2,
        sort_target: 2,
        max_create_revision: revision,
    })
}

pub fn delete(key: String) -> Action {
    Action::Delete(Delete {
        key: key.into(),
        range_end: Vec::new(),
    })
}

pub fn delete_under(prefix: &str) -> Action {
    Action::Delete(Delete {
        key: prefix.into(),
        range_end: past(prefix),
    })
}
