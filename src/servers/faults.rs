//! Faults in throw-away servers, on a trial's schedule.

use std::sync::Arc;

use super::server::{Server, Servers};
use crate::backend::Setup;
use crate::external::service::Instances;
use crate::model::{Error, MILLISECOND, Nanos};
use crate::strategy::{ServerRole, StrategyConfig};
use crate::workload::Fault;

#[derive(Debug, Clone, Copy, PartialEq)]
enum FaultAction {
    Freeze,
    Thaw,
    StopReplication,
    Kill,
    Revive,
    /// Revives a former leader, but not before another has taken over.
    Rejoin,
}

#[derive(Default)]
pub struct FaultInjector {
    /// The actions still due, latest first: the time since the warm-up began, and the fault's
    /// place.
    due: Vec<(Nanos, FaultAction, usize)>,
    /// What each fault aims at.
    targets: Vec<Target>,
    killed: Vec<ServerRole>,
}

enum Target {
    /// A server, and the node that the fault hit.
    Server(ServerRole, Option<usize>),
    /// The first instance of the trial's service.
    Service(Arc<Setup>),
}

fn strike_service(setup: &Setup, action: FaultAction) -> Result<(), Error> {
    let instances = Instances::of(setup);
    match action {
        FaultAction::Freeze => instances.freeze(),
        FaultAction::Thaw => instances.thaw(),
        FaultAction::Kill => instances.kill(),
        FaultAction::Revive | FaultAction::Rejoin => instances.revive(setup)?,
        FaultAction::StopReplication => {}
    }
    Ok(())
}

impl FaultInjector {
    /// The faults that aim at a server which `strategy` uses.
    pub fn against(strategy: &StrategyConfig, setup: &Arc<Setup>) -> Self {
        let workload = &strategy.workload;
        let mut faults = Self::default();
        for (fault, outage, role) in strategy.outages() {
            let at = workload.load.warmup.0 + outage.at.0;
            let end = at + outage.length.unwrap_or_default().0;
            let actions = match fault {
                Fault::Freeze(_) => vec![(at, FaultAction::Freeze), (end, FaultAction::Thaw)],
                Fault::Restart(_) => vec![(at, FaultAction::Kill), (end, FaultAction::Revive)],
                _ => [
                    (
                        at.saturating_sub(outage.lag().0),
                        FaultAction::StopReplication,
                    ),
                    (at, FaultAction::Kill),
                ]
                .into_iter()
                .chain(outage.length.map(|_| (end, FaultAction::Rejoin)))
                .collect(),
            };
            faults.due.extend(
                actions
                    .into_iter()
                    .map(|(at, action)| (at, action, faults.targets.len())),
            );
            faults.targets.push(match role {
                Some(role) => Target::Server(role, None),
                None => Target::Service(setup.clone()),
            });
        }
        faults.due.sort_by_key(|(at, ..)| *at);
        faults.due.reverse();
        faults
    }

    pub fn next(&self) -> Option<Nanos> {
        self.due.last().map(|(at, ..)| *at)
    }

    /// Carries out the actions that are due at `now`.
    pub async fn inject_due(&mut self, now: Nanos, servers: &mut Servers) -> Result<(), Error> {
        while let Some((_, action, fault)) = self.due.pop_if(|(at, ..)| *at <= now) {
            let (role, hit) = match &mut self.targets[fault] {
                Target::Server(role, hit) => (role, hit),
                Target::Service(setup) => {
                    strike_service(setup, action)?;
                    continue;
                }
            };
            let server = servers.get_mut(role);
            let place = match *hit {
                Some(place) => place,
                // A cluster that is between leaders loses its first node.
                None => *hit.insert(leader(server).await.unwrap_or(0)),
            };
            if action == FaultAction::Rejoin
                && leader(server).await.is_none_or(|leader| leader == place)
            {
                let later = now + 100 * MILLISECOND;
                self.due.insert(
                    self.due.partition_point(|(at, ..)| *at > later),
                    (later, action, fault),
                );
                continue;
            }
            let node = &mut server.nodes[place];
            match action {
                FaultAction::Freeze => node.freeze()?,
                FaultAction::Thaw => node.thaw(),
                // A server that is down at this moment replicates nothing either.
                FaultAction::StopReplication => _ = role.system.stop_replication(node.url()).await,
                FaultAction::Kill => {
                    node.kill();
                    self.killed.push(role.clone());
                }
                FaultAction::Revive | FaultAction::Rejoin => node.revive()?,
            }
        }
        Ok(())
    }

    /// Whether `server` was killed during the trial.
    pub fn has_killed(&self, server: &ServerRole) -> bool {
        self.killed.contains(server)
    }

    /// Ends the faults that outlasted the load, so that the data can be audited.
    pub async fn end_all(&self, servers: &mut Servers) -> Result<(), Error> {
        for target in &self.targets {
            if let Target::Server(role, Some(_)) = target {
                let server = servers.get_mut(role);
                server.nodes.iter_mut().for_each(|node| node.thaw());
                if !role.fails_over {
                    server.nodes.iter_mut().try_for_each(|node| node.revive())?;
                    server.await_ready().await?;
                }
            }
        }
        // A service may need its servers in order to start.
        for target in &self.targets {
            if let Target::Service(setup) = target {
                Instances::of(setup).recover(setup).await?;
            }
        }
        Ok(())
    }
}

async fn leader(server: &Server) -> Option<usize> {
    let urls: Vec<_> = server
        .nodes
        .iter()
        .map(|node| node.url().to_owned())
        .collect();
    server.role.system.leader(&urls).await
}
