//! What the shards of a run tell each other. Shard 0 leads; the others do as it says.
//!
//! ```text
//! once        charter from 0, and hello from each
//! each trial  order from 0, ready from each, start from 0, the load, report from each, ruling from 0
//! ```

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::guest::check_shared;
use super::meeting::{Meeting, NoNote};
use super::servers::Servers;
use super::trial::Measured;
use super::{Bench, Halt, Point, Study};
use crate::audit::{Audit, Extract, Ledger, Verdict};
use crate::metrics::Profile;
use crate::model::{Error, Nanos};
use crate::results::{RunResult, Savepoint, Start, Trial};
use crate::strategy::Contender;
use crate::workload::Override;

/// For every shard to learn of the start before it comes.
const NOTICE: Duration = Duration::from_millis(60);
const NOTICE_PER_SHARD: Duration = Duration::from_millis(2);

#[derive(Serialize, Deserialize)]
struct Charter {
    fingerprint: u64,
    /// Tells this run from another that was given the same id.
    token: String,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub changes: Vec<Override>,
    pub label: String,
    pub round: u32,
    /// How many rounds of this point were thrown away so far. When it rises, so was the current one.
    pub retaken: u32,
}

#[derive(Serialize, Deserialize)]
struct Report {
    trial: Trial,
    /// Only if shard 0 gathers.
    profile: Option<Profile>,
    pulse: Vec<u32>,
    ledger: Extract,
    host: String,
    halt: Option<Halt>,
}

#[derive(Serialize, Deserialize)]
struct Ruling {
    verdict: Verdict,
    cause: Option<String>,
    generators: Generators,
}

/// The cores that the shards used, by host. A shard beside another is no disturbance to it.
#[derive(Default, Serialize, Deserialize)]
pub struct Generators(HashMap<String, f64>);

impl Generators {
    fn excuse(&self, host: &str, trial: &mut Trial) {
        let beside = self.0.get(host).map_or(0.0, |all| all - trial.cpu.generator);
        trial.cpu.others = trial.cpu.others.map(|others| (others - beside).max(0.0));
    }
}

fn host() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into()
}

impl Study {
    /// Equal for shards that would offer the same load.
    fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (env!("CARGO_PKG_VERSION"), self.options.part().of, self.options.gathers()).hash(&mut hasher);
        for workload in self.points.iter().map(Point::workload) {
            serde_json::json!([**workload, workload.keys.trace.as_ref().map(|trace| &trace.record)])
                .to_string()
                .hash(&mut hasher);
        }
        hasher.finish()
    }
}

impl Meeting {
    /// Returns once all shards are there, or for a follower, once shard 0 is. `token` is set early.
    pub async fn convene(
        self: &std::rc::Rc<Self>,
        study: &Study,
        servers: &Servers,
        token: &mut Option<String>,
    ) -> Result<(), Halt> {
        let (fingerprint, since) = (study.fingerprint(), Instant::now());
        let foreign = |shard| {
            let cure = "give all shards the same workload, flags, count of shards and version of lockbench";
            Error::Input(format!("shard {shard} and shard 0 are not set for the same run; {cure}")).into()
        };
        if !study.options.leads() {
            let charter: Charter = self.hear("charter", 0, 0, since).await?;
            self.join().await?;
            // Shard 0 stays signed in at least until this shard's hello.
            let shared = if self.sharding.local { Ok(()) } else { check_shared(servers, &study.options.run_id).await };
            self.post("hello", 0, &fingerprint).await?;
            *token = Some(charter.token);
            return if charter.fingerprint == fingerprint {
                Ok(shared?)
            } else {
                Err(foreign(study.options.part().index))
            };
        }
        self.put_up_board().await.map_err(|error| error.context("cannot make the place where the shards meet"))?;
        let token = token.insert(format!("{:016x}", rand::random::<u64>())).clone();
        self.join().await?;
        self.post("charter", 0, &Charter { fingerprint, token }).await?;
        let mut hellos = Vec::new();
        // All are heard before one is refused, or the later ones would wait for a board that is gone.
        for shard in self.followers() {
            hellos.push((shard, self.hear::<u64>("hello", 0, shard, since).await?));
        }
        hellos.into_iter().find(|(_, theirs)| *theirs != fingerprint).map_or(Ok(()), |(shard, _)| Err(foreign(shard)))
    }

    /// Returns when this shard's clients are to start. They need `lead`, and then load for `length`.
    pub async fn agree_on_start(&self, trial: u64, lead: Nanos, length: Nanos) -> Result<(Instant, Start), Halt> {
        let (since, part) = (Instant::now(), self.sharding.part);
        let notice = NOTICE + NOTICE_PER_SHARD * part.of + Duration::from_nanos(lead);
        let (clock, start) = if part.index == 0 {
            for shard in self.followers() {
                self.hear::<()>("ready", trial, shard, since).await?;
            }
            let clock = self.read_clock().await?;
            // Telling the others takes a few round trips of each.
            let start = clock.micros + (notice + 40 * clock.doubt).as_micros() as u64;
            self.post("start", trial, &start).await?;
            (clock, start)
        } else {
            self.post("ready", trial, &()).await?;
            let start = self.hear("start", trial, 0, since).await?;
            (self.read_clock().await?, start)
        };
        let start = clock.instant(start);
        self.hush(start.duration_since(Instant::now()) + Duration::from_nanos(length)).await?;
        let (now, wall) = (Instant::now(), SystemTime::now());
        let wall = (wall + start.duration_since(now)).duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        let doubt_us = (clock.doubt + now.duration_since(start)).as_secs_f64() * 1e6;
        Ok((start, Start { earliest_unix_us: wall, latest_unix_us: wall, doubt_us }))
    }

    /// A follower's end of a trial: it reports, and takes over shard 0's verdict.
    pub async fn report(
        &self,
        trial: u64,
        own: &mut Measured,
        ledger: &Ledger,
        halt: Option<Halt>,
    ) -> Result<(), Halt> {
        let report = Report {
            trial: own.trial.clone(),
            profile: self.sharding.gather.then(|| own.profile.clone()),
            pulse: own.pulse.clone(),
            ledger: ledger.extract(),
            host: host(),
            halt,
        };
        self.post("report", trial, &report).await?;
        let Ruling { verdict, cause, generators } = self.hear("ruling", trial, 0, Instant::now()).await?;
        generators.excuse(&report.host, &mut own.trial);
        own.trial.audit = Audit { verdict, cause, ..Audit::default() };
        Ok(())
    }

    /// Adds the followers' writes to `ledger` and their pulse to `own`; if it gathers, all their figures.
    /// Also returns why the first of them that halted did.
    pub async fn collect(
        &self,
        trial: u64,
        own: &mut Measured,
        ledger: &Ledger,
    ) -> Result<(Generators, Option<Halt>), Halt> {
        let (since, mut others, mut halt) = (Instant::now(), Vec::new(), None);
        let mut generators = Generators([(host(), own.trial.cpu.generator)].into());
        let heard = async {
            for shard in self.followers() {
                let report: Report = self.hear("report", trial, shard, since).await?;
                ledger.absorb(report.ledger);
                own.pulse.resize(own.pulse.len().max(report.pulse.len()), 0);
                own.pulse.iter_mut().zip(report.pulse).for_each(|(mine, theirs)| *mine += theirs);
                *generators.0.entry(report.host.clone()).or_default() += report.trial.cpu.generator;
                halt = halt.take().or(report.halt.map(|why| NoNote::Left(shard, Some(why)).into()));
                if let Some(profile) = report.profile {
                    own.profile.add(&profile);
                    others.push((report.host, report.trial));
                }
            }
            Ok(())
        }
        .await;
        generators.excuse(&host(), &mut own.trial);
        for (host, mut other) in others {
            generators.excuse(&host, &mut other);
            // Only shard 0 can tell the throw-away servers from strangers.
            other.cpu.others = other.cpu.others.filter(|_| !self.sharding.local);
            own.trial.add_shard(&other);
        }
        heard.map(|()| (generators, halt))
    }

    pub async fn rule(&self, trial: u64, audit: &Audit, generators: Generators) -> Result<(), Error> {
        self.post("ruling", trial, &Ruling { verdict: audit.verdict, cause: audit.cause.clone(), generators }).await
    }
}

impl Bench<'_> {
    /// Runs this shard's part of each trial that shard 0 orders.
    pub async fn follow(mut self) -> (Option<RunResult>, Option<Halt>) {
        let (study, meeting) = (self.study, self.meeting.clone().expect("a follower has a meeting"));
        let all =
            study.points.iter().flat_map(|point| point.contenders.iter().map(move |contender| (point, contender)));
        let mut cells: Vec<_> = all.map(|(point, contender)| self.empty_cell(point, contender)).collect();
        let mut last: Option<Order> = None;
        // The place of each cell of the current point, and its state before the current round.
        let mut savepoints: Vec<(usize, Savepoint)> = Vec::new();
        while let Some(order) = self.next_order(&meeting).await {
            let point = Point::new(&study.source, &order.changes).expect("shard 0 has the same workload");
            let is_ordered = |contender: &&Contender| contender.label == order.label;
            let contender = point.contenders.iter().find(is_ordered).expect("shard 0 has the same strategies");
            let settings = point.settings();
            match last.filter(|last| (&last.changes, last.round) == (&order.changes, order.round)) {
                Some(last) if last.retaken == order.retaken => {}
                Some(_) => savepoints.iter().for_each(|(place, savepoint)| cells[*place].retake_from(savepoint)),
                None => {
                    let of_point = cells.iter().enumerate().filter(|(_, cell)| cell.settings == settings);
                    savepoints = of_point.map(|(place, cell)| (place, cell.savepoint())).collect();
                }
            }
            let measured = self.trial(contender, &order).await;
            // The probes of a search have no cell here: shard 0 gathers them.
            let cell = cells.iter_mut().find(|cell| cell.strategy == order.label && cell.settings == settings);
            if let Some((cell, measured)) = cell.zip(measured) {
                cell.add_trial(measured.trial, &measured.profile);
                self.checkpoint(|| cells.clone());
            }
            last = Some(order);
        }
        self.conclude(cells).await
    }

    async fn next_order(&mut self, meeting: &Meeting) -> Option<Order> {
        if self.is_halted() {
            return None;
        }
        let heard = self.interrupt.unless(meeting.hear("order", self.trials_begun + 1, 0, Instant::now())).await?;
        match heard {
            Ok(order) => return Some(order),
            Err(NoNote::Left(_, None)) => {}
            Err(lack) => self.halt = Some(lack.into()),
        }
        None
    }
}
