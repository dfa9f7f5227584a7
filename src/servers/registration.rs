//! Manners on servers that were given by URL: signing in and out, and finding what killed runs left.

use indexmap::IndexMap;

use super::retry::persistently;
use super::server::Servers;
use crate::backend::{Address, Guestbook, Presence, System};
use crate::model::Error;
use crate::study::Options;

struct Visit {
    book: &'static dyn Guestbook,
    presence: Box<dyn Presence>,
}

/// By the URL of each node.
#[derive(Default)]
pub struct Visits(IndexMap<String, Visit>);

impl Visits {
    pub async fn begin(servers: &Servers, options: &Options) -> Result<Self, Error> {
        let (run, mut hosts, mut visits) = (&options.run_id, IndexMap::new(), Self::default());
        for server in servers.0.iter().filter(|server| server.nodes.is_empty()) {
            let Some(book) = server.role.system.guestbook() else { continue };
            hosts.extend(server.address.0.iter().map(|url| (url, (book, server))));
        }
        for (url, (book, server)) in hosts.iter().filter(|_| options.id_is_chosen) {
            if book.is_going(url, run).await? {
                return Err(Error::Input(format!(
                    "a run with the id {run} is going on {server}; choose another --run-id"
                )));
            }
            if book.belongings(url).await?.contains_key(run) {
                let cure = "choose another --run-id, or remove it with `lockbench cleanup`";
                return Err(Error::Input(format!(
                    "an earlier run with the id {run} left its data on {server}; {cure}"
                )));
            }
        }
        for (url, (book, server)) in hosts {
            match book.attend(url, run).await {
                Ok(presence) => _ = visits.0.insert(url.clone(), Visit { book, presence }),
                Err(error) => {
                    visits.end().await;
                    return Err(error.context(format!("cannot use {server}")));
                }
            }
        }
        Ok(visits)
    }

    /// Signs in again where the connection was lost. A server that is away fails the trial anyway.
    pub async fn renew(&mut self, run: &str) {
        for (url, visit) in &mut self.0 {
            if !visit.presence.is_intact().await
                && let Ok(presence) = visit.book.attend(url, run).await
            {
                visit.presence = presence;
            }
        }
    }

    pub async fn end(self) {
        // What stays on a server that is away is found by `leftovers`.
        futures_util::future::join_all(self.0.into_values().map(|visit| visit.presence.depart())).await;
    }
}

/// A follower with a server of its own would get a lock blamed for updates that it lost.
pub async fn check_shared(servers: &Servers, run: &str) -> Result<(), Error> {
    for server in &servers.0 {
        let Some(book) = server.role.system.guestbook() else { continue };
        for url in &server.address.0 {
            // Many shards that ask at once can outrun the answers.
            let is_there = async || match book.is_going(url, run).await? {
                true => Ok(()),
                false => Err(Error::Input(format!(
                    "shard 0 does not use this shard's {server}; give all shards the same servers"
                ))),
            };
            persistently(is_there).await?;
        }
    }
    Ok(())
}

/// What one run has on one node.
pub struct Leftover {
    pub run: String,
    pub things: Vec<String>,
    pub is_going: bool,
}

/// With `remove`, removes those of the runs that are not going.
pub async fn leftovers(system: &dyn System, url: &str, remove: bool) -> Result<Vec<Leftover>, Error> {
    let survey = async {
        system.check_url(url).map_err(Error::Input)?;
        system.inspect(url).await?;
        let (Some(book), mut found) = (system.guestbook(), Vec::new()) else { return Ok(Vec::new()) };
        for (run, things) in book.belongings(url).await? {
            let is_going = book.is_going(url, &run).await?;
            if remove && !is_going {
                book.remove_belongings(url, &run).await?;
            }
            found.push(Leftover { run, things, is_going });
        }
        Ok(found)
    };
    survey.await.map_err(|error: Error| error.context(format!("cannot use {} at {}", system.name(), Address::of(url))))
}
