//! `redlock`: the same lock on a majority of independent servers, taken within its validity time.

use async_trait::async_trait;
use futures_util::future::join_all;

use super::channel::Channel;
use super::holder::{Holder, Release};
use super::{Redis, RedisLock};
use crate::backend::{Crew, LockKind, LockTraits, Setup, System};
use crate::clock::Clock;
use crate::model::{AnyLock, Claim, Error, Failure, Fence, Lock, MILLISECOND, Nanos, Reason};
use crate::workload::{Span, StrategySpec, Workload};

pub struct Redlock;

/// The lease, less the allowance for the servers' clocks drifting apart.
fn validity(lease: Span) -> Nanos {
    lease.0.saturating_sub(lease.0 / 100 + 2 * MILLISECOND)
}

#[async_trait(?Send)]
impl LockKind for Redlock {
    fn traits(&self) -> LockTraits {
        let caveat =
            Some("It relies on the servers' clocks, and on a restarted server staying down for a whole lease.");
        LockTraits { expires: true, nodes: &[3, 5], asks_every_node: true, caveat, ..LockTraits::PLAIN }
    }

    fn system(&self, _: &Workload) -> Option<&'static dyn System> {
        Some(&Redis)
    }

    fn settle(&self, spec: &mut StrategySpec, _: &Workload) -> Result<(), (&'static str, String)> {
        if spec.server.get_or_insert_with(|| "redlock".into()) == Redis.name() {
            return Err(("server", "it needs servers of its own; choose another name".into()));
        }
        if validity(spec.lease()) == 0 {
            Err(("lease", "the allowance for clock drift uses it all up; give at least 3ms".into()))
        } else {
            Ok(())
        }
    }

    fn connections(&self, setup: &Setup) -> u32 {
        setup.multiplexed(false)
    }

    fn statements(&self, setup: &Setup) -> Vec<String> {
        ["-- to all servers at once:".into()].into_iter().chain(RedisLock.statements(setup)).collect()
    }

    async fn open(&self, crew: &Crew) -> Result<Vec<Box<dyn AnyLock>>, Error> {
        let (setup, lease) = (&crew.setup, crew.setup.spec.lease());
        // Small against the lease, so that a server that is down does not use it up.
        let patience = (lease.0 / 200).max(50 * MILLISECOND).min(validity(lease) / 2) + setup.lock.rtt;
        let mut clients: Vec<_> = crew
            .clients
            .iter()
            .map(|_| Client {
                nodes: Vec::new(),
                clock: crew.clock.clone(),
                patience,
                validity: validity(lease),
                holds: false,
            })
            .collect();
        for url in &setup.lock.address.0 {
            for (client, channel) in
                clients.iter_mut().zip(Channel::open(crew, &setup.lock, url, self.connections(setup)).await?)
            {
                client.nodes.push(Holder::new(setup, channel, Release::Script, None));
            }
        }
        Ok(clients.into_iter().map(|client| Box::new(client) as _).collect())
    }
}

struct Client {
    nodes: Vec<Holder>,
    clock: Clock,
    patience: Nanos,
    validity: Nanos,
    holds: bool,
}

impl Client {
    /// Asks all nodes at once; true if a majority said yes in time.
    async fn poll(&mut self, ask: impl AsyncFn(&mut Holder) -> Result<bool, Failure>) -> Result<bool, Failure> {
        let (began, majority) = (self.clock.now(), self.nodes.len() / 2 + 1);
        let answers =
            join_all(self.nodes.iter_mut().map(|node| self.clock.before(began + self.patience, ask(node)))).await;
        let count = |wanted| answers.iter().filter(|answer| **answer == Some(Ok(wanted))).count();
        let (yes, no) = (count(true), count(false));
        let failure = answers
            .into_iter()
            .filter_map(|answer| answer?.err())
            .max_by_key(|failure| matches!(failure, Failure::Fatal(_)));
        match failure {
            Some(refusal @ Failure::Fatal(_)) => Err(refusal),
            failure if yes + no < majority => {
                Err(failure.unwrap_or_else(|| Failure::lost("no majority of the servers answered in time")))
            }
            _ => Ok(yes >= majority && self.clock.now() - began < self.validity),
        }
    }
}

impl Lock for Client {
    async fn acquire(&mut self, claim: Claim<'_>) -> Result<Fence, Failure> {
        let take = async |node: &mut Holder| match Lock::acquire(node, claim).await {
            Err(Failure::Retry(_)) => Ok(false),
            taken => taken.map(|_| true),
        };
        self.holds = self.poll(take).await?;
        // The release that follows a failure frees the minority that was won.
        if self.holds { Ok(0) } else { Err(Failure::Retry(Reason::Busy)) }
    }

    async fn renew(&mut self) -> Result<bool, Failure> {
        self.poll(async |node| Ok(node.may_hold() && Lock::renew(node).await?)).await
    }

    async fn release(&mut self) -> Result<bool, Failure> {
        let held = std::mem::take(&mut self.holds);
        Ok(self.poll(async |node| Ok(node.may_hold() && Lock::release(node).await?)).await? || !held)
    }

    fn disconnect(&mut self) {
        self.nodes.iter_mut().for_each(Lock::disconnect);
    }

    fn abandon(&mut self, silent: bool) {
        self.holds = false;
        self.nodes.iter_mut().for_each(|node| Lock::abandon(node, silent));
    }
}
