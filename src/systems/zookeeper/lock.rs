//! `zookeeper-lock`: an ephemeral sequential node in each name's queue, and a watch on the last one
//! before it that conflicts. The session is the lease.
//!
//! Each client has its own session: the driver leaves Nagle's algorithm on, which would hold back
//! one client's request behind another's.

use std::rc::Rc;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use zookeeper_client::{self as zk, Acls, Client, CreateMode, CreateOptions, SessionInfo};

use super::{ZooKeeper, classify, connect, connector, root};
use crate::address::Address;
use crate::backend::{
    ClientGroup, LONG_TIMEOUT, LockKind, LockStatements, LockTraits, SHORT_TIMEOUT, Setup, System,
    within,
};
use crate::clock::Link;
use crate::model::{Error, Failure, Fence, Lock, LockRequest, Nanos, Reason};
use crate::systems::random_token;

use crate::workload::{Granularity, Refusal, Span, StrategySpec, Workload};

/// The server removes a container some time after its last child has gone.
const QUEUE: CreateOptions<'static> = CreateMode::Container.with_acls(Acls::anyone_all());
const TICKET: CreateOptions<'static> =
    CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());

/// Past this, listing the queues to remove them would near the server's limit on a reply.
const MOST_QUEUES_PREPARED: u32 = 50_000;
const QUEUES_PER_REQUEST: usize = 500;

pub struct ZooKeeperLock;

/// The names whose queues are made before the trial: the most drawn, if they are known.
fn prepared_names(setup: &Setup) -> u32 {
    let names = match setup.spec.granularity.unwrap_or_default() {
        Granularity::Key => setup.workload.key_count(),
        Granularity::Stripes(stripes) => stripes.min(setup.workload.key_count()),
        Granularity::Global => 1,
        Granularity::KeySet => 0,
    };
    names.min(MOST_QUEUES_PREPARED)
}

/// Each queue gets a child for a moment. The server never removes a container that has had none,
/// so a run that is killed would leave it for good.
async fn make_queues(client: &Client, root: &str, names: &[u32]) -> Result<(), Failure> {
    let mut request = client.new_multi_writer();
    for name in names {
        let child = format!("{root}/{name}/new");
        request
            .add_create(&format!("{root}/{name}"), &[], &QUEUE)
            .map_err(classify)?;
        request.add_create(&child, &[], &QUEUE).map_err(classify)?;
        request.add_delete(&child, None).map_err(classify)?;
    }
    request
        .commit()
        .await
        .map(drop)
        .map_err(|error| classify(error.into()))
}

#[async_trait(?Send)]
impl LockKind for ZooKeeperLock {
    fn traits(&self) -> LockTraits {
        LockTraits {
            expires: true,
            fences: true,
            nodes: &[1, 3],
            shortest_lease: Span::millis(1000),
            ..LockTraits::PLAIN
        }
    }

    fn system(&self, _: &Workload) -> Option<&'static dyn System> {
        Some(&ZooKeeper)
    }

    fn validate(&self, spec: &mut StrategySpec, workload: &Workload) -> Result<(), Refusal> {
        if !*spec.renew.get_or_insert(true) {
            return Err((
                "renew",
                "a ZooKeeper client always keeps its session alive; remove this".into(),
            ));
        }
        if workload
            .load
            .connections
            .is_some_and(|connections| connections < workload.load.clients)
        {
            return Err((
                "use",
                "each of its clients needs a session of its own; remove load.connections".into(),
            ));
        }
        Ok(())
    }

    fn connections(&self, setup: &Setup) -> u32 {
        setup.workload.load.clients
    }

    fn statements(&self, setup: &Setup) -> LockStatements {
        let queue = root(&setup.names) + "/ID";
        LockStatements::freed_by_last(vec![
            format!(
                "create -c {queue} -- before the trial, for the first {} names",
                prepared_names(setup)
            ),
            format!(
                "create -e -s {queue}/w-TOKEN-, and getChildren {queue}, sent together -- a read: \
                 r-TOKEN-"
            ),
            format!(
                "create -c {queue}, and those two again -- only if the queue does not exist yet"
            ),
            "getData with a watch on the predecessor, and getChildren when it goes -- only if \
             there is one"
                .into(),
            "delete the node".into(),
        ])
    }

    async fn prepare(&self, setup: &Setup) -> Result<(), Error> {
        let client = within(SHORT_TIMEOUT, connect(&setup.lock.address)).await?;
        let root = root(&setup.names);
        within(SHORT_TIMEOUT, async {
            client.mkdir(&root, &QUEUE).await.map_err(classify)
        })
        .await?;
        for names in Vec::from_iter(0..prepared_names(setup)).chunks(QUEUES_PER_REQUEST) {
            within(LONG_TIMEOUT, make_queues(&client, &root, names)).await?;
        }
        Ok(())
    }

    async fn open(&self, group: &ClientGroup) -> Result<Vec<Box<dyn Lock>>, Error> {
        let setup = &group.setup;
        let struck = setup.workload.holder_faults().next().is_some();
        let settings = Rc::new(SessionSettings {
            address: setup.lock.address.clone(),
            root: root(&setup.names),
            lease: setup.spec.lease(),
            struck,
        });
        let start = async |link| {
            let mut holder = Holder {
                settings: settings.clone(),
                link,
                session: None,
                suspended: None,
                token: String::new(),
                tickets: Vec::new(),
            };
            let granted = holder.session().await?.session_timeout();
            setup
                .granted_lease
                .get_or_init(|| granted.as_nanos() as Nanos);
            Ok::<_, Error>(Box::new(holder) as Box<dyn Lock>)
        };
        stream::iter(group.links(&setup.lock))
            .map(start)
            .buffered(16)
            .try_collect()
            .await
    }
}

struct SessionSettings {
    address: Address,
    root: String,
    lease: Span,
    /// Whether faults strike holders, whose sessions must then outlast their connections.
    struck: bool,
}

struct Holder {
    settings: Rc<SessionSettings>,
    link: Link,
    session: Option<Client>,
    /// A session that nothing keeps alive, to be taken up again if it has not expired.
    suspended: Option<SessionInfo>,
    token: String,
    /// Each queue that it is or may be in, with its node's name once that is known.
    tickets: Vec<(String, Option<String>)>,
}

/// The last node before `mine` that it must wait for.
fn predecessor<'a>(queue: &'a [String], mine: &str) -> Option<&'a String> {
    let number = |node: &str| node.rsplit('-').next()?.parse::<u64>().ok();
    let conflicts = |node: &&String| {
        number(node) < number(mine) && (node.starts_with('w') || mine.starts_with('w'))
    };
    queue
        .iter()
        .filter(conflicts)
        .max_by_key(|node| number(node))
}

impl Holder {
    async fn session(&mut self) -> Result<Client, Failure> {
        if let Some(session) = self
            .session
            .as_ref()
            .filter(|session| !session.state().is_terminated())
        {
            return Ok(session.clone());
        }
        let connect = async |earlier: Option<SessionInfo>| {
            let mut connector = connector(&self.settings.address)
                .with_session_timeout(self.settings.lease.duration());
            connector = if self.settings.struck {
                connector.with_detached()
            } else {
                connector
            };
            earlier
                .into_iter()
                .fold(connector, zk::Connector::with_session)
                .connect(&self.settings.address.joined())
                .await
        };
        let connecting = async {
            match connect(self.suspended.clone()).await {
                Err(zk::Error::SessionExpired) => connect(None).await,
                connected => connected,
            }
        };
        let session = self
            .link
            .bounded(async { connecting.await.map_err(classify) })
            .await?;
        self.suspended = None;
        Ok(self.session.insert(session).clone())
    }

    /// Returns its node's name, and the queue as it then was.
    async fn join(
        &self,
        session: &Client,
        queue: &str,
        shared: bool,
    ) -> Result<(String, (Vec<String>, zk::Stat)), Failure> {
        let stem = format!("{}-{}-", if shared { 'r' } else { 'w' }, self.token);
        let path = format!("{queue}/{stem}");
        for is_new in [false, true] {
            // Each request leaves as it is made, and the server keeps their order.
            let exchange = async {
                let _making = is_new.then(|| {
                    [
                        session.create(&self.settings.root, &[], &QUEUE),
                        session.create(queue, &[], &QUEUE),
                    ]
                });
                let creating = session.create(&path, &[], &TICKET);
                let listing = session.get_children(queue);
                match creating.await {
                    Err(zk::Error::NoNode) => Ok(None),
                    created => Ok(Some((
                        format!("{stem}{}", created.map_err(classify)?.1),
                        listing.await.map_err(classify)?,
                    ))),
                }
            };
            if let Some(joined) = self.link.call(exchange).await? {
                return Ok(joined);
            }
        }
        Err(Failure::fatal(format!(
            "cannot make {queue}; the user needs the right to make nodes under /"
        )))
    }

    /// True if its node was still there.
    async fn leave_queue(
        &self,
        session: &Client,
        queue: &str,
        node: Option<String>,
    ) -> Result<bool, zk::Error> {
        let node = match node {
            None => session
                .list_children(queue)
                .await?
                .into_iter()
                .find(|node| node.contains(&self.token)),
            known => known,
        };
        let Some(node) = node else { return Ok(true) };
        session
            .delete(&format!("{queue}/{node}"), None)
            .await
            .map(|()| true)
    }
}

#[async_trait(?Send)]
impl Lock for Holder {
    async fn acquire(&mut self, lock_request: LockRequest<'_>) -> Result<Fence, Failure> {
        // A release that could not reconnect has left its nodes, which the session would keep
        // alive.
        Lock::release(self).await?;
        let session = self.session().await?;
        let mut fence = 0;
        self.token = random_token();
        for (place, name) in lock_request.names.iter().enumerate() {
            let queue = format!("{}/{name}", self.settings.root);
            self.tickets.push((queue.clone(), None));
            let (mine, (mut nodes, mut stat)) =
                self.join(&session, &queue, lock_request.shared).await?;
            self.tickets[place].1 = Some(mine.clone());
            while let Some(blocker) = predecessor(&nodes, &mine) {
                let deadline = lock_request.deadline.ok_or(Failure::Retry(Reason::Busy))?;
                let blocker = format!("{queue}/{blocker}");
                let wait_for = async {
                    match session.get_and_watch_data(&blocker).await {
                        Ok((.., watcher)) => self
                            .link
                            .clock
                            .before(deadline, watcher.changed())
                            .await
                            .map(drop)
                            .ok_or(Failure::TimedOut),
                        Err(zk::Error::NoNode) => Ok(()),
                        Err(error) => Err(classify(error)),
                    }
                };
                self.link.call(wait_for).await?;
                (nodes, stat) = self
                    .link
                    .call(async { session.get_children(&queue).await.map_err(classify) })
                    .await?;
            }
            if !nodes.contains(&mine) {
                return Err(Failure::lost("the session expired during the wait"));
            }
            // The zxid of the change that made its node the first, and so above every earlier
            // holder's.
            fence = stat.pzxid;
        }
        Ok(fence)
    }

    /// The driver's pings do the renewing; this only takes a suspended session up again.
    async fn renew(&mut self) -> Result<bool, Failure> {
        let earlier = self
            .session
            .as_ref()
            .map(Client::session_id)
            .or(self.suspended.as_ref().map(SessionInfo::id));
        Ok(earlier == Some(self.session().await?.session_id()))
    }

    async fn release(&mut self) -> Result<bool, Failure> {
        if self.tickets.is_empty() {
            return Ok(true);
        }
        let session = self.session().await?;
        let tickets = std::mem::take(&mut self.tickets);
        let leave = async |(queue, node): &(String, Option<String>)| loop {
            // The session, and with it the node, outlives a change of leader.
            match self.leave_queue(&session, queue, node.clone()).await {
                Err(zk::Error::ConnectionLoss) => {}
                Err(zk::Error::NoNode | zk::Error::SessionExpired) => return Ok(node.is_none()),
                left => return left.map_err(classify),
            }
        };
        let left = self
            .link
            .call(futures_util::future::try_join_all(
                tickets.iter().map(leave),
            ))
            .await;
        // A session that is kept alive would keep the nodes for good.
        Ok(left
            .inspect_err(|_| self.session = None)?
            .into_iter()
            .all(|owned| owned))
    }

    fn stall(&mut self) {
        self.suspended = self
            .session
            .take()
            .map(Client::into_session)
            .or(self.suspended.take());
    }

    fn disconnect(&mut self) {
        Lock::stall(self);
    }

    /// The server waits for the session to expire, whether or not the connection closes.
    fn abandon(&mut self, _: bool) {
        (self.session, self.suspended, self.tickets) = Default::default();
    }
}

#[cfg(test)]
mod tests {
    use super::predecessor;

    #[test]
    fn a_reader_waits_for_the_last_writer_and_a_writer_for_the_last_of_all() {
        let queue = [
            "r-d-0000000004",
            "w-a-0000000001",
            "r-b-0000000002",
            "w-c-0000000003",
            "r-e-0000000005",
            "r-f-0000000000",
        ]
        .map(String::from);
        let waits_for = |mine: usize| predecessor(&queue, &queue[mine]).map(|node| &node[..3]);
        assert_eq!(
            [4, 3, 2, 5].map(waits_for),
            [Some("w-c"), Some("r-b"), Some("w-a"), None]
        );
    }
}
