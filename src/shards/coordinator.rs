//! What the shards of a run tell each other. Shard 0 leads; the others do as it says.
//!
//! ```text
//! once        run info from 0, and hello from each
//! each trial  request from 0, ready from each, start from 0, the load, report from each, audit from 0
//! ```

use std::collections::HashMap;
use std::hash::Hasher;
use std::rc::Rc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::mailbox::{Mailbox, MissingNote};
use crate::audit::{Audit, AuditStatus, Cause, Ledger, LedgerSummary};
use crate::metrics::Profile;
use crate::model::{Error, Halt, Nanos};
use crate::planner::{Point, Study};
use crate::results::{Start, Trial, TrialResult};
use crate::servers::{Servers, check_shared};
use crate::workload::Override;

/// How far ahead a start is set, so that every shard learns of it before it comes.
const NOTICE: Duration = Duration::from_millis(60);
const NOTICE_PER_SHARD: Duration = Duration::from_millis(2);

#[derive(Serialize, Deserialize)]
struct RunInfo {
    fingerprint: u64,
    /// Tells this run from another that was given the same id.
    token: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct TrialRequest {
    pub changes: Vec<Override>,
    pub label: String,
    pub round: u32,
    /// How many rounds of this point were thrown away so far. When it rises, so was the current
    /// one.
    pub retaken: u32,
    /// The ports of the service that shard 0 has started, if any.
    pub ports: Vec<u16>,
    /// The id of operation number 0.
    pub first_id: u64,
}

#[derive(Serialize, Deserialize)]
struct Report {
    trial: Trial,
    /// The shard's histograms, sent only if shard 0 gathers them or decides on further rounds.
    profile: Option<Profile>,
    commit_series: Vec<u32>,
    ledger: LedgerSummary,
    host: String,
    halt: Option<Halt>,
}

#[derive(Serialize, Deserialize)]
struct AuditReply {
    status: AuditStatus,
    cause: Option<Cause>,
    generators: Generators,
}

/// The cores that the shards used, by host. A shard beside another is no disturbance to it.
#[derive(Default, Serialize, Deserialize)]
pub struct Generators(HashMap<String, f64>);

impl Generators {
    fn discount(&self, host: &str, trial: &mut Trial) {
        let beside = self
            .0
            .get(host)
            .map_or(0.0, |all| all - trial.cpu.generator);
        trial.cpu.others = trial.cpu.others.map(|others| (others - beside).max(0.0));
    }
}

fn host() -> String {
    nix::unistd::gethostname()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

/// Equal for shards that would offer the same load. Its hash is the same in every build.
fn fingerprint(study: &Study) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    let run = serde_json::json!([
        env!("CARGO_PKG_VERSION"),
        study.options.part().of,
        study.options.gathers()
    ]);
    hasher.write(run.to_string().as_bytes());
    for workload in study.points.iter().map(Point::workload) {
        let trace = workload.trace_record();
        hasher.write(
            serde_json::json!([**workload, trace])
                .to_string()
                .as_bytes(),
        );
    }
    hasher.finish()
}

pub struct ShardCoordinator(Rc<Mailbox>);

impl ShardCoordinator {
    pub(super) fn new(mailbox: Rc<Mailbox>) -> Self {
        Self(mailbox)
    }

    pub fn has_followers(&self) -> bool {
        !self.0.followers().is_empty()
    }

    pub(super) async fn leave(&self, why: Option<&Halt>) {
        self.0.leave(why).await;
    }

    /// Asks the followers to run trial number `trial`.
    pub async fn request(&self, trial: u64, request: &TrialRequest) -> Result<(), Error> {
        self.0.post("order", trial, request).await
    }

    /// Waits for shard 0's request for trial number `trial`; none if the run has ended.
    pub async fn next_request(&self, trial: u64) -> Result<Option<TrialRequest>, Halt> {
        match self.0.receive("order", trial, 0, Instant::now()).await {
            Ok(request) => Ok(Some(request)),
            Err(MissingNote::Left(_, None)) => Ok(None),
            Err(missing) => Err(missing.into()),
        }
    }

    /// Returns once all shards are there, or for a follower, once shard 0 is. `token` is set early.
    pub async fn join(
        &self,
        study: &Study,
        servers: &Servers,
        token: &mut Option<String>,
    ) -> Result<(), Halt> {
        let fingerprint = fingerprint(study);
        let since = Instant::now();
        let foreign = |shard| {
            let cure = "give all shards the same workload, flags, count of shards and version of \
                        lockbench";
            Error::Input(format!(
                "shard {shard} and shard 0 are not set for the same run; {cure}"
            ))
            .into()
        };
        if !study.options.leads() {
            let run_info: RunInfo = self.0.receive("charter", 0, 0, since).await?;
            self.0.join().await?;
            // Shard 0 stays signed in at least until this shard's hello.
            let shared = if self.0.sharding.local {
                Ok(())
            } else {
                check_shared(servers, &study.options.run_id).await
            };
            self.0.post("hello", 0, &fingerprint).await?;
            *token = Some(run_info.token);
            return if run_info.fingerprint == fingerprint {
                Ok(shared?)
            } else {
                Err(foreign(study.options.part().index))
            };
        }
        self.0
            .create_note_store()
            .await
            .map_err(|error| error.context("cannot make the place where the shards meet"))?;
        let token = token
            .insert(format!("{:016x}", rand::random::<u64>()))
            .clone();
        self.0.join().await?;
        self.0
            .post("charter", 0, &RunInfo { fingerprint, token })
            .await?;
        let mut hellos = Vec::new();
        // All are heard before one is refused, or the later ones would wait for a note store that
        // is gone.
        for shard in self.0.followers() {
            hellos.push((
                shard,
                self.0.receive::<u64>("hello", 0, shard, since).await?,
            ));
        }
        hellos
            .into_iter()
            .find(|(_, theirs)| *theirs != fingerprint)
            .map_or(Ok(()), |(shard, _)| Err(foreign(shard)))
    }

    /// Returns when this shard's clients are to start. They need `lead`, and then load for
    /// `length`.
    pub async fn agree_on_start(
        &self,
        trial: u64,
        lead: Nanos,
        length: Nanos,
    ) -> Result<(Instant, Start), Halt> {
        let since = Instant::now();
        let part = self.0.sharding.part;
        let notice = NOTICE + NOTICE_PER_SHARD * part.of + Duration::from_nanos(lead);
        let (clock, start) = if part.index == 0 {
            for shard in self.0.followers() {
                self.0.receive::<()>("ready", trial, shard, since).await?;
            }
            let clock = self.0.read_clock().await?;
            // Telling the others takes a few round trips of each.
            let start = clock.micros + (notice + 40 * clock.uncertainty).as_micros() as u64;
            self.0.post("start", trial, &start).await?;
            (clock, start)
        } else {
            self.0.post("ready", trial, &()).await?;
            let start = self.0.receive("start", trial, 0, since).await?;
            (self.0.read_clock().await?, start)
        };
        let start = clock.instant(start);
        self.0
            .suspend(start.duration_since(Instant::now()) + Duration::from_nanos(length))
            .await?;
        let (now, wall) = (Instant::now(), SystemTime::now());
        let wall = (wall + start.duration_since(now))
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_micros() as u64;
        let doubt_us = (clock.uncertainty + now.duration_since(start)).as_secs_f64() * 1e6;
        Ok((
            start,
            Start {
                earliest_unix_us: wall,
                latest_unix_us: wall,
                doubt_us,
            },
        ))
    }

    /// A follower's end of a trial: it reports, and takes over shard 0's verdict.
    pub async fn report(
        &self,
        trial: u64,
        has_budget: bool,
        own: &mut TrialResult,
        ledger: &Ledger,
        halt: Option<Halt>,
    ) -> Result<(), Halt> {
        let report = Report {
            trial: own.trial.clone(),
            profile: (self.0.sharding.gather || has_budget).then(|| own.profile.clone()),
            commit_series: own.commit_series.clone(),
            ledger: ledger.summary(),
            host: host(),
            halt,
        };
        self.0.post("report", trial, &report).await?;
        let AuditReply {
            status,
            cause,
            generators,
        } = self.0.receive("ruling", trial, 0, Instant::now()).await?;
        generators.discount(&report.host, &mut own.trial);
        own.trial.audit = Audit {
            status,
            cause,
            ..Audit::default()
        };
        Ok(())
    }

    /// Adds the followers' writes to `ledger` and their commit series to `own`; if it gathers, all
    /// their figures. Also returns why the first of them that halted did.
    pub async fn collect(
        &self,
        trial: u64,
        own: &mut TrialResult,
        ledger: &Ledger,
    ) -> Result<(Generators, Option<Halt>), Halt> {
        let since = Instant::now();
        let mut others = Vec::new();
        let mut halt = None;
        let mut generators = Generators([(host(), own.trial.cpu.generator)].into());
        let heard = async {
            for shard in self.0.followers() {
                let report: Report = self.0.receive("report", trial, shard, since).await?;
                ledger.merge(report.ledger);
                own.commit_series
                    .resize(own.commit_series.len().max(report.commit_series.len()), 0);
                own.commit_series
                    .iter_mut()
                    .zip(report.commit_series)
                    .for_each(|(mine, theirs)| *mine += theirs);
                *generators.0.entry(report.host.clone()).or_default() += report.trial.cpu.generator;
                halt = halt.take().or(report
                    .halt
                    .map(|why| MissingNote::Left(shard, Some(why)).into()));
                match report.profile {
                    Some(profile) if self.0.sharding.gather => {
                        own.profile.add(&profile);
                        others.push((report.host, report.trial));
                    }
                    Some(profile) => own.other_shards.push((report.trial, profile)),
                    None => {}
                }
            }
            Ok(())
        }
        .await;
        generators.discount(&host(), &mut own.trial);
        for (host, mut other) in others {
            generators.discount(&host, &mut other);
            // Only shard 0 can tell the throw-away servers from strangers.
            other.cpu.others = other.cpu.others.filter(|_| !self.0.sharding.local);
            own.trial.add_shard(&other);
        }
        heard.map(|()| (generators, halt))
    }

    pub async fn send_audit(
        &self,
        trial: u64,
        audit: &Audit,
        generators: Generators,
    ) -> Result<(), Error> {
        self.0
            .post(
                "ruling",
                trial,
                &AuditReply {
                    status: audit.status,
                    cause: audit.cause.clone(),
                    generators,
                },
            )
            .await
    }
}
