//! `redlock`: the same lock on a majority of independent servers, taken within its validity time.

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::channel::Channel;
use super::holder::{Holder, Release};
use super::options::LockServerOptions;
use super::{Redis, RedisLock};
use crate::backend::{ClientGroup, LockKind, LockStatements, LockTraits, Setup, System};
use crate::clock::Clock;
use crate::model::{Error, Failure, Fence, Lock, LockRequest, MILLISECOND, Nanos, Reason};
use crate::workload::{OptionSet, Refusal, Span, StrategySpec, Workload};

pub struct Redlock;

/// The lease, less the allowance for the servers' clocks drifting apart.
fn validity(lease: Span) -> Nanos {
    lease.0.saturating_sub(lease.0 / 100 + 2 * MILLISECOND)
}

#[async_trait(?Send)]
impl LockKind for Redlock {
    fn traits(&self) -> LockTraits {
        let caveat = Some(
            "It relies on the servers' clocks, and on a restarted server staying down for a whole \
             lease.",
        );
        LockTraits {
            options: OptionSet::of::<LockServerOptions>(),
            expires: true,
            nodes: &[3, 5],
            asks_every_node: true,
            caveat,
            ..LockTraits::PLAIN
        }
    }

    fn system(&self, _: &Workload) -> Option<&'static dyn System> {
        Some(&Redis)
    }

    fn validate(&self, spec: &mut StrategySpec, _: &Workload) -> Result<(), Refusal> {
        if spec.server.get_or_insert_with(|| "redlock".into()) == Redis.name() {
            return Err((
                "server",
                "it needs servers of its own; choose another name".into(),
            ));
        }
        if validity(spec.lease()) == 0 {
            Err((
                "lease",
                "the allowance for clock drift uses it all up; give at least 3ms".into(),
            ))
        } else {
            Ok(())
        }
    }

    fn connections(&self, setup: &Setup) -> u32 {
        setup.multiplexed(false)
    }

    fn statements(&self, setup: &Setup) -> LockStatements {
        let mut statements = RedisLock.statements(setup);
        statements
            .take
            .insert(0, "-- to all servers at once:".into());
        statements
    }

    async fn open(&self, group: &ClientGroup) -> Result<Vec<Box<dyn Lock>>, Error> {
        let setup = &group.setup;
        let lease = group.setup.spec.lease();
        // Small against the lease, so that a server that is down does not use it up.
        let patience = (lease.0 / 200)
            .max(50 * MILLISECOND)
            .min(validity(lease) / 2)
            + setup.lock.rtt;
        let mut clients: Vec<_> = group
            .clients
            .iter()
            .map(|_| RedlockClient {
                nodes: Vec::new(),
                clock: group.clock.clone(),
                patience,
                validity: validity(lease),
                holds: false,
            })
            .collect();
        for url in &setup.lock.address.0 {
            for (client, channel) in clients
                .iter_mut()
                .zip(Channel::open(group, &setup.lock, url, self.connections(setup)).await?)
            {
                client.nodes.push(Node {
                    holder: Holder::new(setup, channel, Release::Script, None),
                    is_silent: false,
                });
            }
        }
        Ok(clients
            .into_iter()
            .map(|client| Box::new(client) as _)
            .collect())
    }
}

struct Node {
    holder: Holder,
    /// Whether the node had not answered the last request when the others decided it.
    is_silent: bool,
}

/// The answers to one request so far.
#[derive(Default)]
struct Votes {
    yes: usize,
    no: usize,
    failure: Option<Failure>,
}

struct RedlockClient {
    nodes: Vec<Node>,
    clock: Clock,
    patience: Nanos,
    validity: Nanos,
    holds: bool,
}

impl RedlockClient {
    fn majority(&self) -> usize {
        self.nodes.len() / 2 + 1
    }

    /// Asks all nodes at once, and stops listening when `enough` have said yes, or as many no.
    async fn ask_all(
        &mut self,
        enough: usize,
        ask: impl AsyncFn(&mut Holder) -> Result<bool, Failure>,
    ) -> Votes {
        let give_up_at = self.clock.now() + self.patience;
        // A node that must be dialled is heard out, or it would never be connected again.
        let enough = if self.nodes.iter().all(|node| node.holder.is_connected()) {
            enough
        } else {
            usize::MAX
        };
        let ask_node = async |node: &mut Node| {
            node.is_silent = true;
            let answer = ask(&mut node.holder).await;
            node.is_silent = false;
            answer
        };
        let mut answers: FuturesUnordered<_> = self.nodes.iter_mut().map(ask_node).collect();
        let mut votes = Votes::default();
        while votes.yes.max(votes.no) < enough
            && let Some(Some(answer)) = self.clock.before(give_up_at, answers.next()).await
        {
            match answer {
                Ok(true) => votes.yes += 1,
                Ok(false) => votes.no += 1,
                Err(_) if matches!(votes.failure, Some(Failure::Fatal(_))) => {}
                Err(failure) => votes.failure = Some(failure),
            }
        }
        votes
    }

    /// True if a majority said yes within the lease's validity.
    async fn poll(
        &mut self,
        ask: impl AsyncFn(&mut Holder) -> Result<bool, Failure>,
    ) -> Result<bool, Failure> {
        let began = self.clock.now();
        let majority = self.majority();
        let votes = self.ask_all(majority, ask).await;
        match votes.failure {
            Some(refusal @ Failure::Fatal(_)) => Err(refusal),
            failure if votes.yes + votes.no < majority => Err(failure
                .unwrap_or_else(|| Failure::lost("no majority of the servers answered in time"))),
            _ => Ok(votes.yes >= majority && self.clock.now() - began < self.validity),
        }
    }
}

#[async_trait(?Send)]
impl Lock for RedlockClient {
    async fn acquire(&mut self, request: LockRequest<'_>) -> Result<Fence, Failure> {
        let take = async |node: &mut Holder| match Lock::acquire(node, request).await {
            Err(Failure::Retry(_)) => Ok(false),
            taken => taken.map(|_| true),
        };
        self.holds = self.poll(take).await?;
        // The release that follows a failure frees the minority that was won.
        if self.holds {
            Ok(0)
        } else {
            Err(Failure::Retry(Reason::Busy))
        }
    }

    async fn renew(&mut self) -> Result<bool, Failure> {
        self.poll(async |node| Ok(node.may_hold() && Lock::renew(node).await?))
            .await
    }

    async fn release(&mut self) -> Result<bool, Failure> {
        let held = std::mem::take(&mut self.holds);
        let mut unconfirmed = 0;
        for node in self
            .nodes
            .iter_mut()
            .filter(|node| node.is_silent && node.holder.may_hold())
        {
            node.holder.release_unconfirmed();
            unconfirmed += 1;
        }
        let votes = self
            .ask_all(usize::MAX, async |node| {
                Ok(node.may_hold() && Lock::release(node).await?)
            })
            .await;
        // The lock was lost only if a majority is known to have been without it.
        Ok(!held || votes.no.saturating_sub(unconfirmed) < self.majority())
    }

    fn disconnect(&mut self) {
        self.nodes
            .iter_mut()
            .for_each(|node| Lock::disconnect(&mut node.holder));
    }

    fn abandon(&mut self, silent: bool) {
        self.holds = false;
        self.nodes
            .iter_mut()
            .for_each(|node| Lock::abandon(&mut node.holder, silent));
    }
}
