//! `etcd-lock`: a key on the client's lease in each name's queue, served in order of revision. All
//! of a request's keys share one revision, so requests cannot deadlock. It has no shared mode.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;

use async_trait::async_trait;
use futures_util::future::{join_all, try_join_all};

use super::Etcd;
use super::api::proto::Transacted;
use super::api::{self, Api};
use crate::backend::{ClientGroup, LockKind, LockStatements, LockTraits, Setup, System};
use crate::clock::Link;
use crate::model::{Error, Failure, Fence, Lock, LockRequest, Nanos, Reason, SECOND};
use crate::systems::connections::{Dial, SharedConnection};
use crate::systems::grpc_channel::Target;
use crate::systems::random_token;
use crate::workload::{Granularity, Refusal, Span, StrategySpec, Workload};

/// A transaction may have 128 steps, and each key takes two.
const MOST_KEYS: u32 = 64;

pub struct EtcdLock;

#[async_trait(?Send)]
impl LockKind for EtcdLock {
    fn traits(&self) -> LockTraits {
        let caveat = Some(
            "Its lease is the client's, so a holder that does not renew is sure of two thirds of \
             it.",
        );
        LockTraits {
            expires: true,
            fences: true,
            nodes: &[1, 3],
            shortest_lease: Span::millis(1000),
            caveat,
            ..LockTraits::PLAIN
        }
    }

    fn system(&self, _: &Workload) -> Option<&'static dyn System> {
        Some(&Etcd)
    }

    fn validate(&self, spec: &mut StrategySpec, workload: &Workload) -> Result<(), Refusal> {
        let names = match spec.granularity.unwrap_or_default() {
            Granularity::Key => workload.widest(),
            Granularity::Stripes(stripes) => workload.widest().min(stripes),
            Granularity::KeySet | Granularity::Global => 1,
        };
        if names > MOST_KEYS {
            Err((
                "granularity",
                format!(
                    "etcd takes at most {MOST_KEYS} locks at once; use fewer keys, or that many \
                     stripes"
                ),
            ))
        } else {
            Ok(())
        }
    }

    fn connections(&self, setup: &Setup) -> u32 {
        setup.multiplexed(false)
    }

    fn statements(&self, setup: &Setup) -> LockStatements {
        let queue = setup.names.prefix() + "ID/";
        LockStatements::freed_by_last(vec![
            format!(
                "LeaseGrant {{TTL: {}}} -- once per client; LeaseKeepAlive when a third of it has \
                 passed",
                setup.spec.lease().0.div_ceil(SECOND)
            ),
            format!("Txn [Put {queue}TOKEN on the lease, Range {queue}* for the two newest]"),
            "Watch the predecessor, and Range again when it goes -- only if there is one".into(),
            format!("Txn [DeleteRange {queue}TOKEN]"),
        ])
    }

    /// Measured on etcd 3.4: a put and a delete, with their share of half-empty pages.
    fn history_bytes(&self) -> u64 {
        200
    }

    async fn open(&self, group: &ClientGroup) -> Result<Vec<Box<dyn Lock>>, Error> {
        let setup = &group.setup;
        let leases = Rc::<RefCell<HashSet<i64>>>::default();
        let targets = setup
            .lock
            .address
            .0
            .iter()
            .map(|url| Target::new(url))
            .collect::<Result<_, _>>()?;
        let lines = SharedConnection::open(
            Dialer {
                targets,
                turn: Cell::new(0),
            },
            group.share_of(self.connections(setup)),
        )
        .await?;
        let client = |(link, line)| EtcdClient {
            line,
            link,
            prefix: setup.names.prefix(),
            seconds: setup.spec.lease().0.div_ceil(SECOND) as i64,
            lease: None,
            tainted_lease: None,
            leases: leases.clone(),
            token: String::new(),
            queued: Vec::new(),
        };
        let mut clients: Vec<_> = group.links(&setup.lock).zip(lines).map(client).collect();
        let line = clients[0].line.clone();
        let link = Link {
            rtt: 0,
            ..clients[0].link.clone()
        };
        group.on_leaving(async move {
            let Ok(api) = line.connection(&link).await else {
                return;
            };
            join_all(leases.take().into_iter().map(|id| api.revoke(id))).await;
        });
        let granted = try_join_all(clients.iter_mut().map(EtcdClient::fresh_lease)).await?;
        setup.granted_lease.get_or_init(|| granted[0].length);
        Ok(clients
            .into_iter()
            .map(|client| Box::new(client) as _)
            .collect())
    }
}

/// Takes a cluster's nodes in turn, so that a lost one is left behind.
struct Dialer {
    targets: Vec<Target>,
    turn: Cell<usize>,
}

impl Dial for Dialer {
    type Connection = Api;

    async fn dial(&self) -> Result<Api, Failure> {
        Api::connect(&self.targets[self.turn.replace(self.turn.get() + 1) % self.targets.len()])
            .await
    }
}

#[derive(Clone, Copy)]
struct Lease {
    id: i64,
    length: Nanos,
    stale_at: Nanos,
}

struct EtcdClient {
    line: Rc<SharedConnection<Dialer>>,
    link: Link,
    prefix: String,
    seconds: i64,
    lease: Option<Lease>,
    /// A lease that may still have keys which could not be deleted.
    tainted_lease: Option<i64>,
    /// All that the worker's clients have been granted, to revoke at the end.
    leases: Rc<RefCell<HashSet<i64>>>,
    token: String,
    /// The names in whose queues it is, or may be.
    queued: Vec<u64>,
}

fn revision(reply: &Transacted) -> i64 {
    reply.header.map_or(0, |header| header.revision)
}

impl EtcdClient {
    async fn call<T>(
        &self,
        exchange: impl AsyncFnOnce(&Api) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.line.call(&self.link, false, exchange).await
    }

    fn queue(&self, name: u64) -> String {
        format!("{}{name}/", self.prefix)
    }

    async fn fresh_lease(&mut self) -> Result<Lease, Failure> {
        if self
            .lease
            .is_some_and(|lease| self.link.clock.now() >= lease.stale_at)
        {
            Lock::renew(self).await?;
        }
        if let Some(lease) = self.lease {
            return Ok(lease);
        }
        let granted = self.call(async |api| api.grant(self.seconds).await).await?;
        self.leases.borrow_mut().insert(granted.id);
        let length = granted.seconds as Nanos * SECOND;
        Ok(*self.lease.insert(Lease {
            id: granted.id,
            length,
            stale_at: self.link.clock.now() + length / 3,
        }))
    }

    /// A key that stands before ours in some queue, from a reply to `newest_two`.
    fn predecessor(&self, reply: &Transacted) -> Result<Option<Vec<u8>>, Failure> {
        let queues = || {
            reply
                .results
                .iter()
                .filter_map(|result| result.found.as_ref())
        };
        if !queues().all(|queue| {
            queue
                .entries
                .first()
                .is_some_and(|entry| entry.key.ends_with(self.token.as_bytes()))
        }) {
            return Err(Failure::lost("the lease ran out during the wait"));
        }
        Ok(queues().find_map(|queue| Some(queue.entries.get(1)?.key.clone())))
    }

    async fn look_again(&self, joined: i64) -> Result<Transacted, Failure> {
        let finds = self
            .queued
            .iter()
            .map(|name| api::newest_two(self.queue(*name), joined))
            .collect();
        self.call(async |api| api.transact(finds).await).await
    }

    /// Waits for `blocker` to go, keeping the lease alive, and returns the queues as they then are.
    async fn wait_for(
        &mut self,
        blocker: Vec<u8>,
        joined: i64,
        seen: i64,
        deadline: Nanos,
    ) -> Result<Transacted, Failure> {
        let (watching_from, mut news) = self
            .call(async |api| api.watch(blocker.clone()).await)
            .await?;
        if watching_from > seen {
            let reply = self.look_again(joined).await?;
            if self.predecessor(&reply)? != Some(blocker) {
                return Ok(reply);
            }
        }
        while let Some(lease) = self.lease {
            if self
                .link
                .clock
                .before(deadline.min(lease.stale_at), news.message())
                .await
                .is_some()
            {
                self.link.travel_back().await;
                break;
            }
            if self.link.clock.now() >= deadline {
                return Err(Failure::TimedOut);
            }
            Lock::renew(self).await?;
        }
        self.look_again(joined).await
    }
}

#[async_trait(?Send)]
impl Lock for EtcdClient {
    async fn acquire(&mut self, request: LockRequest<'_>) -> Result<Fence, Failure> {
        if let Some(id) = self.tainted_lease {
            self.call(async |api| api.revoke(id).await).await?;
            self.tainted_lease = None;
        }
        let lease = self.fresh_lease().await?;
        (self.token, self.queued) = (random_token(), request.names.into());
        let join = |name: &u64| {
            [
                api::put(self.queue(*name) + &self.token, lease.id),
                api::newest_two(self.queue(*name), 0),
            ]
        };
        let steps = request.names.iter().flat_map(join).collect();
        let mut reply = self
            .call(async |api| api.transact(steps).await)
            .await
            .inspect_err(|_| {
                // The keys may yet be made, after a release has found none.
                self.tainted_lease = self.lease.take().map(|lease| lease.id);
            })?;
        let joined = revision(&reply);
        while let Some(blocker) = self.predecessor(&reply)? {
            let deadline = request.deadline.ok_or(Failure::Retry(Reason::Busy))?;
            reply = self
                .wait_for(blocker, joined, revision(&reply), deadline)
                .await?;
        }
        Ok(joined)
    }

    async fn renew(&mut self) -> Result<bool, Failure> {
        let Some(lease) = self.lease else {
            return Ok(false);
        };
        let alive = self
            .call(async |api| api.keep_alive(lease.id).await)
            .await?;
        self.lease = alive.then(|| Lease {
            stale_at: self.link.clock.now() + lease.length / 3,
            ..lease
        });
        Ok(alive)
    }

    async fn release(&mut self) -> Result<bool, Failure> {
        let deletes: Vec<_> = std::mem::take(&mut self.queued)
            .into_iter()
            .map(|name| api::delete(self.queue(name) + &self.token))
            .collect();
        if deletes.is_empty() || self.tainted_lease.is_some() {
            return Ok(true);
        }
        let reply = self
            .call(async |api| api.transact(deletes).await)
            .await
            .inspect_err(|_| self.tainted_lease = self.lease.take().map(|lease| lease.id))?;
        Ok(reply
            .results
            .iter()
            .all(|result| result.deleted.is_some_and(|deleted| deleted.count == 1)))
    }

    fn disconnect(&mut self) {
        self.line.sever(false);
    }

    fn abandon(&mut self, silent: bool) {
        (self.lease, self.queued) = Default::default();
        self.line.sever(silent);
    }
}
