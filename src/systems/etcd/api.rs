//! The calls to etcd that a lock needs.

use std::cell::RefCell;

use futures_util::{StreamExt, stream};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};

use crate::model::Failure;
use crate::systems::grpc_channel::{self, Credential, Target};
use proto::step::Action;
use proto::*;

pub mod proto {
    include!("../../../proto/generated/etcdserverpb.rs");
}

/// For one call. More than one, as a very short-lived token can expire on its way.
const MOST_LOGINS: u32 = 3;

type Service = InterceptedService<Channel, Credential>;

pub struct Api {
    channel: Channel,
    login: Option<Login>,
    token: RefCell<Credential>,
    /// A login costs the server a slow hash, so the clients of a connection share one.
    logging_in: tokio::sync::Mutex<()>,
}

/// Whether etcd did nothing because the token has expired, or the users' rights have changed since.
fn needs_login(status: &Status) -> bool {
    status.code() == Code::Unauthenticated
        || status.message().contains("revision of auth store is old")
}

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
        let login = target.password.clone().map(|password| Login {
            name: target.user.clone(),
            password,
        });
        let api = Self {
            channel: target.connect().await?,
            login,
            token: Credential::new("token", None)?.into(),
            logging_in: ().into(),
        };
        api.log_in().await.map(|()| api)
    }

    async fn log_in(&self) -> Result<(), Failure> {
        if let Some(login) = self.login.clone() {
            let reply = auth_client::AuthClient::new(self.channel.clone())
                .authenticate(login)
                .await;
            self.token.replace(Credential::new(
                "token",
                Some(reply.map_err(classify)?.into_inner().token),
            )?);
        }
        Ok(())
    }

    /// Makes a call; again with a new token, if etcd no longer takes the old one.
    async fn call<T>(
        &self,
        call: impl AsyncFn(Service) -> Result<T, Status>,
    ) -> Result<T, Failure> {
        let service = |token| InterceptedService::new(self.channel.clone(), token);
        let mut logins = 0;
        loop {
            let token = self.token.borrow().clone();
            match call(service(token.clone())).await {
                Err(status)
                    if self.login.is_some() && needs_login(&status) && logins < MOST_LOGINS =>
                {
                    logins += 1
                }
                reply => return reply.map_err(classify),
            }
            let _turn = self.logging_in.lock().await;
            if *self.token.borrow() == token {
                Box::pin(self.log_in()).await?;
            }
        }
    }

    /// None if the user may not ask; some releases keep this for root.
    pub async fn status(&self) -> Result<Option<MemberStatus>, Failure> {
        self.call(async |service| {
            match maintenance_client::MaintenanceClient::new(service)
                .status(Nothing {})
                .await
            {
                Err(status) if status.message().contains("permission denied") => Ok(None),
                reply => Ok(Some(reply?.into_inner())),
            }
        })
        .await
    }

    pub async fn transact(&self, actions: Vec<Action>) -> Result<Transacted, Failure> {
        self.call(async |service| {
            let steps = actions
                .iter()
                .map(|action| Step {
                    action: Some(action.clone()),
                })
                .collect();
            Ok(kv_client::KvClient::new(service)
                .txn(Transaction { steps })
                .await?
                .into_inner())
        })
        .await
    }

    pub async fn grant(&self, seconds: i64) -> Result<LeaseState, Failure> {
        self.call(async |service| {
            Ok(lease_client::LeaseClient::new(service)
                .lease_grant(LeaseWish { seconds })
                .await?
                .into_inner())
        })
        .await
    }

    /// False if the lease has run out.
    pub async fn keep_alive(&self, id: i64) -> Result<bool, Failure> {
        self.call(async |service| {
            let replies = lease_client::LeaseClient::new(service)
                .lease_keep_alive(stream::iter([LeaseName { id }]))
                .await?;
            let state = replies.into_inner().message().await?;
            Ok(state
                .ok_or_else(|| Status::unavailable("etcd ended the stream"))?
                .seconds
                > 0)
        })
        .await
    }

    pub async fn revoke(&self, id: i64) -> Result<(), Failure> {
        self.call(async |service| {
            match lease_client::LeaseClient::new(service)
                .lease_revoke(LeaseName { id })
                .await
            {
                Err(status) if status.code() != Code::NotFound => Err(status),
                _ => Ok(()),
            }
        })
        .await
    }

    /// Watches from now on, and returns the revision that now is. A watch from an earlier revision
    /// would be served only every 100 ms.
    pub async fn watch(&self, key: Vec<u8>) -> Result<(i64, Streaming<WatchNews>), Failure> {
        self.call(async |service| {
            let start = Some(WatchStart { key: key.clone() });
            let calls = stream::iter([WatchCall { start }]).chain(stream::pending());
            let mut news = watch_client::WatchClient::new(service)
                .watch(calls)
                .await?
                .into_inner();
            match news.message().await? {
                // It gives no status for a bad token, and older releases not even the true reason.
                Some(first) if first.canceled => Err(Status::unauthenticated(first.cancel_reason)),
                Some(WatchNews {
                    header: Some(header),
                    ..
                }) => Ok((header.revision, news)),
                _ => Err(Status::unavailable("etcd ended the watch")),
            }
        })
        .await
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
