//! Faults in throw-away servers, on a trial's schedule.

use super::server::{Server, Servers};
use crate::model::{Error, MILLISECOND, Nanos};
use crate::strategy::{Contender, ServerRole};
use crate::workload::Fault;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Blow {
    Freeze,
    Thaw,
    StopReplication,
    Kill,
    Revive,
    /// Revives a former leader, but not before another has taken over.
    Rejoin,
}

#[derive(Default)]
pub struct Strikes {
    /// Latest first, from the start of the warm-up. Each has the place of its fault.
    due: Vec<(Nanos, Blow, usize)>,
    /// For each fault: its server, and the node that it hit.
    targets: Vec<(ServerRole, Option<usize>)>,
    killed: Vec<ServerRole>,
}

impl Strikes {
    /// Those that aim at a server which `contender` uses.
    pub fn against(contender: &Contender) -> Self {
        let (workload, mut strikes) = (&contender.workload, Self::default());
        for (fault, outage, role) in contender.outages() {
            let at = workload.load.warmup.0 + outage.at.0;
            let end = at + outage.length.unwrap_or_default().0;
            let blows = match fault {
                Fault::Freeze(_) => vec![(at, Blow::Freeze), (end, Blow::Thaw)],
                Fault::Restart(_) => vec![(at, Blow::Kill), (end, Blow::Revive)],
                _ => [(at.saturating_sub(outage.lag().0), Blow::StopReplication), (at, Blow::Kill)]
                    .into_iter()
                    .chain(outage.length.map(|_| (end, Blow::Rejoin)))
                    .collect(),
            };
            strikes.due.extend(blows.into_iter().map(|(at, blow)| (at, blow, strikes.targets.len())));
            strikes.targets.push((role, None));
        }
        strikes.due.sort_by_key(|(at, ..)| *at);
        strikes.due.reverse();
        strikes
    }

    pub fn next(&self) -> Option<Nanos> {
        self.due.last().map(|(at, ..)| *at)
    }

    /// Deals the blows that are due at `now`.
    pub async fn deal(&mut self, now: Nanos, servers: &mut Servers) -> Result<(), Error> {
        while let Some((_, blow, fault)) = self.due.pop_if(|(at, ..)| *at <= now) {
            let (role, hit) = &mut self.targets[fault];
            let server = servers.get_mut(role);
            let place = match *hit {
                Some(place) => place,
                // A cluster that is between leaders loses its first node.
                None => *hit.insert(leader(server).await.unwrap_or(0)),
            };
            if blow == Blow::Rejoin && leader(server).await.is_none_or(|leader| leader == place) {
                let later = now + 100 * MILLISECOND;
                self.due.insert(self.due.partition_point(|(at, ..)| *at > later), (later, blow, fault));
                continue;
            }
            let node = &mut server.nodes[place];
            match blow {
                Blow::Freeze => node.freeze()?,
                Blow::Thaw => node.thaw(),
                // A server that is down at this moment replicates nothing either.
                Blow::StopReplication => _ = role.system.stop_replication(node.url()).await,
                Blow::Kill => {
                    node.kill();
                    self.killed.push(role.clone());
                }
                Blow::Revive | Blow::Rejoin => node.revive()?,
            }
        }
        Ok(())
    }

    /// Whether `server` was killed during the trial.
    pub fn has_killed(&self, server: &ServerRole) -> bool {
        self.killed.contains(server)
    }

    /// Ends the faults that outlasted the load, so that the data can be audited.
    pub async fn relent(&self, servers: &mut Servers) -> Result<(), Error> {
        for (role, _) in self.targets.iter().filter(|(_, hit)| hit.is_some()) {
            let server = servers.get_mut(role);
            server.nodes.iter_mut().for_each(|node| node.thaw());
            if !role.fails_over {
                server.nodes.iter_mut().try_for_each(|node| node.revive())?;
                server.await_ready().await?;
            }
        }
        Ok(())
    }
}

async fn leader(server: &Server) -> Option<usize> {
    let urls: Vec<_> = server.nodes.iter().map(|node| node.url().to_owned()).collect();
    server.role.system.leader(&urls).await
}
