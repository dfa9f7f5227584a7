//! Which keys are a run's own, and whether that run is still going.
//!
//! A confined user can neither list clients nor subscribe. So a run keeps a connection blocked on a
//! list of its own, and is going if an item that is pushed there vanishes.

use std::collections::BTreeMap;

use async_trait::async_trait;
use redis::cmd;
use tokio::task::{JoinHandle, spawn_local, yield_now};

use super::Admin;
use crate::backend::{Registration, RunRegistry, SIGNATURE, is_run_id};
use crate::model::Error;

/// The server holds these ready, so it answers probes even while the run's process is stopped.
const PROBES_AWAITED: usize = 100;

pub struct Keys;

fn liveness_list(run: &str) -> String {
    format!("lockbench:{run}:door")
}

fn signature(run: &str) -> String {
    format!("lockbench:{run}:signature")
}

async fn probe_liveness(admin: &Admin, run: &str) -> Result<bool, Error> {
    admin
        .ask::<()>(cmd("RPUSH").arg(liveness_list(run)).arg(1))
        .await?;
    Ok(admin
        .ask::<Option<u8>>(cmd("LPOP").arg(liveness_list(run)))
        .await?
        .is_none())
}

/// The pattern of the keys of all the run's trials.
fn of_trials(run: &str) -> String {
    format!("lockbench:{run}:[0-9]*")
}

#[async_trait(?Send)]
impl RunRegistry for Keys {
    async fn register(&self, url: &str, run: &str) -> Result<Box<dyn Registration>, Error> {
        let admin = Admin::connect(url).await?;
        let keeper = Admin::connect(url).await?;
        // A user who may not do these would fail under load, or could not tidy up.
        admin.load_scripts().await?;
        admin
            .ask::<()>(cmd("SCAN").arg(0).arg("MATCH").arg(liveness_list(run)))
            .await?;
        admin
            .ask::<()>(cmd("UNLINK").arg(liveness_list(run)))
            .await?;
        let mut answers = redis::pipe();
        (0..PROBES_AWAITED).for_each(|_| _ = answers.cmd("BLPOP").arg(liveness_list(run)).arg(0));
        let keeper = spawn_local(async move {
            loop {
                if let Err(error) = keeper.await_reply(&answers).await {
                    return error;
                }
            }
        });
        let mut registered = Registered {
            url: url.into(),
            run: run.into(),
            keeper,
        };
        while !probe_liveness(&admin, run).await? {
            if registered.keeper.is_finished() {
                return Err((&mut registered.keeper)
                    .await
                    .expect("it neither panics nor was aborted"));
            }
            yield_now().await;
        }
        admin
            .ask::<()>(
                cmd("SETNX")
                    .arg(signature(run))
                    .arg(format!("{SIGNATURE}{run}")),
            )
            .await?;
        Ok(Box::new(registered))
    }

    async fn is_running(&self, url: &str, run: &str) -> Result<bool, Error> {
        probe_liveness(&Admin::connect(url).await?, run).await
    }

    async fn leftovers_by_run(&self, url: &str) -> Result<BTreeMap<String, Vec<String>>, Error> {
        let admin = Admin::connect(url).await?;
        let mut runs = BTreeMap::new();
        for key in admin.keys(&signature("*")).await? {
            let Some(run) = key
                .split(':')
                .nth(1)
                .filter(|run| is_run_id(run) && key == signature(run))
            else {
                continue;
            };
            // Somebody else's key may be of any type.
            let text = admin.ask::<String>(cmd("GET").arg(&key)).await;
            if text.is_ok_and(|text| text.strip_prefix(SIGNATURE) == Some(run)) {
                let count = 1 + admin.keys(&of_trials(run)).await?.len();
                runs.insert(
                    run.into(),
                    vec![format!("keys under lockbench:{run}: ({count})")],
                );
            }
        }
        Ok(runs)
    }

    async fn remove_leftovers(&self, url: &str, run: &str) -> Result<(), Error> {
        let admin = Admin::connect(url).await?;
        admin.remove_keys(&of_trials(run)).await?;
        admin
            .ask::<()>(cmd("UNLINK").arg(liveness_list(run)))
            .await?;
        admin.ask(cmd("UNLINK").arg(signature(run))).await
    }
}

struct Registered {
    url: String,
    run: String,
    keeper: JoinHandle<Error>,
}

#[async_trait(?Send)]
impl Registration for Registered {
    async fn is_intact(&mut self) -> bool {
        !self.keeper.is_finished()
    }

    /// The signature stays for as long as there is something that it proves.
    async fn deregister(self: Box<Self>) -> Result<(), Error> {
        let admin = Admin::connect(&self.url).await?;
        if admin.keys(&of_trials(&self.run)).await?.is_empty() {
            admin
                .ask::<()>(cmd("UNLINK").arg(signature(&self.run)))
                .await?;
        }
        Ok(())
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        self.keeper.abort();
    }
}
