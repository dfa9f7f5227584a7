//! Coordinates the processes of one run. Shard 0 chooses the trials, makes the data and audits it;
//! the others only add load.

mod children;
mod coordinator;
mod mailbox;

pub use children::{ChildConfig, Inheritance};
pub use coordinator::{ShardCoordinator, TrialRequest};

use std::rc::Rc;

use crate::backend::Namespace;
use crate::model::{Error, Halt};
use crate::planner::Study;
use crate::servers::Servers;
use children::ChildProcesses;
use mailbox::Mailbox;

/// This process's ties to the others of its run, of which there may be none.
#[derive(Default)]
pub struct ShardGroup {
    pub coordinator: Option<ShardCoordinator>,
    /// Shard 0 draws it once it has made the note store. It tells two runs with one id apart.
    pub token: Option<String>,
    pub children: Rc<ChildProcesses>,
}

impl ShardGroup {
    /// Starts the further processes, if they are this one's to start.
    pub fn start(study: &Study, servers: &Servers, trials_begun: u64) -> Result<Self, Error> {
        let failed = |error| Error::Server(format!("cannot start a further process: {error}"));
        Ok(Self {
            children: ChildProcesses::start(study, servers, trials_begun)
                .map_err(failed)?
                .into(),
            ..Self::default()
        })
    }

    /// Waits for the other shards. Call `leave` even if it fails.
    pub async fn join(&mut self, study: &Study, servers: &Servers) -> Result<(), Halt> {
        let options = &study.options;
        let first = &study.points[0].strategies[0];
        let Some(store) = first.store_server() else {
            return Ok(());
        };
        let url = servers.get(&store).address.first();
        if let Some(sharding) = options.sharding {
            let mailbox = Mailbox::new(
                sharding,
                first.store,
                url,
                &options.run_id,
                self.children.clone(),
            );
            return self
                .coordinator
                .insert(ShardCoordinator::new(mailbox))
                .join(study, servers, &mut self.token)
                .await;
        }
        if options.id_is_chosen {
            // Of two runs that start together with one id, only one can make the note store.
            let request = async {
                first
                    .store
                    .note_store(url, &options.run_id)
                    .await?
                    .create()
                    .await
            };
            request.await.map_err(|error| {
                error.context("cannot claim the run id; choose another, or add --shard")
            })?;
            self.token = Some(String::new());
        }
        Ok(())
    }

    /// Tells the others `why` this shard leaves early, if it does. Shard 0 then removes the note
    /// store.
    pub async fn leave(
        &self,
        study: &Study,
        servers: &Servers,
        why: Option<&Halt>,
    ) -> Result<(), Error> {
        if let Some(coordinator) = &self.coordinator {
            coordinator.leave(why).await;
        }
        // Without a token it never made the note store, and one that exists is another run's.
        let made_note_store = study.options.leads() && self.token.is_some();
        let Some(store) = study.points[0].strategies[0]
            .store_server()
            .filter(|_| made_note_store)
        else {
            return Ok(());
        };
        store
            .system
            .clear(
                &servers.get(&store).address,
                &Namespace::of_note_store(&study.options.run_id),
            )
            .await
    }
}
