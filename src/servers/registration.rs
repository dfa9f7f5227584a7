//! Manners on servers that were given by URL: signing in and out, and finding what killed runs
//! left.

use indexmap::IndexMap;

use super::retry::with_retries;
use super::server::Servers;
use crate::address::Address;
use crate::backend::{Registration, RunRegistry, System};
use crate::model::Error;
use crate::planner::Options;

struct Registered {
    registry: &'static dyn RunRegistry,
    registration: Box<dyn Registration>,
}

/// This run's registrations on the user's own servers, by the URL of each node.
#[derive(Default)]
pub struct Registrations(IndexMap<String, Registered>);

impl Registrations {
    pub async fn begin(servers: &Servers, options: &Options) -> Result<Self, Error> {
        let run = &options.run_id;
        let mut hosts = IndexMap::new();
        let mut registrations = Self::default();
        for server in servers.0.iter().filter(|server| server.nodes.is_empty()) {
            let Some(registry) = server.role.system.run_registry() else {
                continue;
            };
            hosts.extend(server.address.0.iter().map(|url| (url, (registry, server))));
        }
        for (url, (registry, server)) in hosts.iter().filter(|_| options.id_is_chosen) {
            if registry.is_running(url, run).await? {
                return Err(Error::Input(format!(
                    "a run with the id {run} is going on {server}; choose another --run-id"
                )));
            }
            if registry.leftovers_by_run(url).await?.contains_key(run) {
                let cure = "choose another --run-id, or remove it with `lockbench cleanup`";
                return Err(Error::Input(format!(
                    "an earlier run with the id {run} left its data on {server}; {cure}"
                )));
            }
        }
        for (url, (registry, server)) in hosts {
            match registry.register(url, run).await {
                Ok(registration) => {
                    _ = registrations.0.insert(
                        url.clone(),
                        Registered {
                            registry,
                            registration,
                        },
                    )
                }
                Err(error) => {
                    registrations.end().await;
                    return Err(error.context(format!("cannot use {server}")));
                }
            }
        }
        Ok(registrations)
    }

    /// Signs in again where the connection was lost. A server that is away fails the trial anyway.
    pub async fn renew(&mut self, run: &str) {
        for (url, registered) in &mut self.0 {
            if !registered.registration.is_intact().await
                && let Ok(registration) = registered.registry.register(url, run).await
            {
                registered.registration = registration;
            }
        }
    }

    pub async fn end(self) {
        // What stays on a server that is away is found by `leftovers`.
        futures_util::future::join_all(
            self.0
                .into_values()
                .map(|registered| registered.registration.deregister()),
        )
        .await;
    }
}

/// A follower with a server of its own would get a lock blamed for updates that it lost.
pub async fn check_shared(servers: &Servers, run: &str) -> Result<(), Error> {
    for server in &servers.0 {
        let Some(registry) = server.role.system.run_registry() else {
            continue;
        };
        for url in &server.address.0 {
            // Many shards that ask at once can outrun the answers.
            let is_there = async || match registry.is_running(url, run).await? {
                true => Ok(()),
                false => Err(Error::Input(format!(
                    "shard 0 does not use this shard's {server}; give all shards the same servers"
                ))),
            };
            with_retries(is_there).await?;
        }
    }
    Ok(())
}

/// What one run has on one node.
pub struct Leftover {
    pub run: String,
    pub things: Vec<String>,
    pub is_running: bool,
}

/// Lists what runs have left at `url`. With `remove`, it removes that of the runs that have ended.
pub async fn leftovers(
    system: &dyn System,
    url: &str,
    remove: bool,
) -> Result<Vec<Leftover>, Error> {
    system.check_url(url).map_err(|cause| {
        Error::Input(format!(
            "the URL of {} cannot be used: {cause}",
            system.name()
        ))
    })?;
    let survey = async {
        system.inspect(url).await?;
        let (Some(registry), mut found) = (system.run_registry(), Vec::new()) else {
            return Ok(Vec::new());
        };
        for (run, things) in registry.leftovers_by_run(url).await? {
            let is_running = registry.is_running(url, &run).await?;
            if remove && !is_running {
                registry.remove_leftovers(url, &run).await?;
            }
            found.push(Leftover {
                run,
                things,
                is_running,
            });
        }
        Ok(found)
    };
    survey.await.map_err(|error: Error| {
        error.context(format!(
            "cannot use {} at {}",
            system.name(),
            Address::of(url)
        ))
    })
}
