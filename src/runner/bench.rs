//! A run in progress: its servers, and the interleaving of its trials.

use std::rc::Rc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::guest::Visits;
use super::meeting::Meeting;
use super::processes::Processes;
use super::servers::Servers;
use super::shards::Order;
use super::trial::Measured;
use super::{Interrupt, Point, Study};
use crate::audit::{Audit, Verdict};
use crate::backend::{Namespace, Scheme, Setup, Site};
use crate::metrics::Profile;
use crate::model::{Error, Nanos, redact};
use crate::platform::cores;
use crate::results::{Cell, Entry, Environment, RunResult, Shard, Terms, Trial, Warning};
use crate::strategy::Contender;

/// Other processes that take this much make a round worth running again.
const DISTURBING_CORES: f64 = 0.2;

/// Is told how the run is going.
pub trait Observer {
    fn trial_begins(&self, cell: &Cell, round: u32, length: Nanos);
    /// `commits` are those of the current trial so far.
    fn progressed(&self, elapsed: Nanos, commits: u64);
    /// Of something that is known before any load.
    fn warn(&self, warning: &Warning);
    /// `so_far` makes a partial result, which takes time in proportion to its size.
    fn trial_ended(&self, so_far: &dyn Fn() -> Option<RunResult>);
}

/// Why a run ended early.
#[derive(Debug, Clone, thiserror::Error, Serialize, Deserialize)]
pub enum Halt {
    #[error("interrupted")]
    Interrupted,
    /// A shard never came, or fell silent.
    #[error("{0}")]
    Missing(String),
    #[error(transparent)]
    Failed(#[from] Error),
}

pub struct Bench<'a> {
    pub(super) study: &'a Study,
    pub(super) processes: Processes,
    pub(super) servers: Servers,
    pub(super) visits: Visits,
    pub(super) meeting: Option<Rc<Meeting>>,
    /// Shard 0 draws it as it puts up the board.
    token: Option<String>,
    pub(super) observer: &'a dyn Observer,
    pub(super) interrupt: Interrupt,
    /// All times of the run are counted from it.
    pub(super) origin: Instant,
    started_at: SystemTime,
    pub(super) trials_begun: u64,
    /// The workload's own setup, from when it has run until its teardown does.
    pub(super) standing_setup: Option<Vec<String>>,
    pub(super) halt: Option<Halt>,
}

impl<'a> Bench<'a> {
    /// Starts or reaches the servers. Call it on a thread that lasts as long as they should.
    pub async fn open(study: &'a Study, observer: &'a dyn Observer, interrupt: Interrupt) -> Result<Self, Halt> {
        let servers = interrupt.unless(Servers::provide(study)).await.ok_or(Halt::Interrupted)??;
        servers.0.iter().flat_map(|server| &server.warnings).for_each(|warning| observer.warn(warning));
        let (mut processes, mut visits) = Default::default();
        if study.options.leads() {
            let failed = |error| Error::Server(format!("cannot start a further process: {error}"));
            processes = Processes::start(study, &servers).map_err(failed)?;
            visits = Visits::begin(&servers, &study.options).await?;
        }
        Ok(Self { processes, visits, ..Self::on(servers, study, observer, interrupt).await })
    }

    /// For a process that was started by `--processes`.
    pub async fn open_at(sites: Vec<Site>, study: &'a Study, observer: &'a dyn Observer, interrupt: Interrupt) -> Self {
        Self::on(Servers::lent(study, sites), study, observer, interrupt).await
    }

    /// Waits for the other shards, and is halted from the start if they do not come.
    async fn on(servers: Servers, study: &'a Study, observer: &'a dyn Observer, interrupt: Interrupt) -> Self {
        let (options, first) = (&study.options, &study.points[0].contenders[0]);
        let meeting = options.sharding.zip(first.store_server()).map(|(sharding, store)| {
            Meeting::new(sharding, first.store, servers.get(&store).address.first(), &options.run_id)
        });
        let (mut token, mut halt) = (None, None);
        if let Some(meeting) = &meeting {
            halt = interrupt
                .unless(meeting.convene(study, &servers, &mut token))
                .await
                .map_or(Some(Halt::Interrupted), Result::err);
        } else if let Some(store) = first.store_server().filter(|_| options.id_is_chosen) {
            // Of two runs that start together with one id, only one can put up the board.
            let url = servers.get(&store).address.first();
            match async { first.store.board(url, &options.run_id).await?.put_up().await }.await {
                Ok(()) => token = Some(String::new()),
                Err(error) => {
                    halt = Some(error.context("cannot claim the run id; choose another, or add --shard").into())
                }
            }
        }
        let (processes, visits, trials_begun, standing_setup) = Default::default();
        let (origin, started_at) = (Instant::now(), SystemTime::now());
        Self {
            study,
            processes,
            servers,
            visits,
            meeting,
            token,
            observer,
            interrupt,
            origin,
            started_at,
            trials_begun,
            standing_setup,
            halt,
        }
    }

    pub(super) fn now(&self) -> Nanos {
        self.origin.elapsed().as_nanos() as Nanos
    }

    pub(super) fn setup(&self, contender: &Contender, number: u64) -> Setup {
        self.study.setup(contender, number, |role| self.servers.site(role))
    }

    /// The first cause is the one to report.
    pub(super) fn halt_for(&mut self, contender: &Contender, halt: Halt) {
        self.halt.get_or_insert(match halt {
            Halt::Failed(error) => error.context(&contender.label).into(),
            other => other,
        });
    }

    pub(super) fn is_halted(&mut self) -> bool {
        if self.interrupt.is_raised() {
            self.halt.get_or_insert(Halt::Interrupted);
        }
        self.halt.is_some()
    }

    /// Measures every point of the study.
    pub async fn measure_all(mut self) -> (Option<RunResult>, Option<Halt>) {
        let mut cells = Vec::new();
        for point in &self.study.points {
            self.measure(point, &mut cells).await;
        }
        self.conclude(cells).await
    }

    /// Adds the point's cells to `cells`.
    async fn measure(&mut self, point: &Point, cells: &mut Vec<Cell>) {
        let (first, load) = (cells.len(), &point.workload().load);
        cells.extend(point.contenders.iter().map(|contender| self.empty_cell(point, contender)));
        for round in 0..load.trials {
            let savepoints: Vec<_> = cells[first..].iter().map(Cell::savepoint).collect();
            while !self.run_round(point, round, cells).await {
                cells[first..].iter_mut().zip(&savepoints).for_each(|(cell, savepoint)| cell.retake_from(savepoint));
            }
        }
    }

    /// Runs the strategies in turn, in an order that rotates, so that drift hits all alike. Theirs
    /// are the last of `cells`. False if the round was disturbed, and is to be run again.
    async fn run_round(&mut self, point: &Point, round: u32, cells: &mut [Cell]) -> bool {
        let count = point.contenders.len();
        let first = cells.len() - count;
        let mut may_retake = cells[first].retaken < point.workload().load.retakes;
        for place in (0..count).map(|turn| (turn + round as usize) % count) {
            let cell = &mut cells[first + place];
            let Some(Measured { trial, profile, .. }) = self.run_trial(cell, point, place, round).await else { break };
            may_retake &= may_discard(cell, &trial);
            let is_disturbed = is_disturbed(&trial);
            cell.add_trial(trial, &profile);
            if may_retake && is_disturbed && !self.is_halted() {
                return false;
            }
            self.checkpoint(|| cells.to_vec());
        }
        true
    }

    pub(super) fn checkpoint(&self, cells: impl Fn() -> Vec<Cell>) {
        let cause = "it was killed, or is still going";
        self.observer.trial_ended(&|| self.result(cells(), Some(cause.into())));
    }

    /// Does nothing once the run is halted.
    pub(super) async fn run_trial(&mut self, cell: &Cell, point: &Point, place: usize, round: u32) -> Option<Measured> {
        if self.is_halted() {
            return None;
        }
        let contender = &point.contenders[place];
        let order =
            Order { changes: point.changes.clone(), label: contender.label.clone(), round, retaken: cell.retaken };
        let load = &contender.workload.load;
        self.observer.trial_begins(cell, round, load.warmup.0 + load.duration.0);
        self.trial(contender, &order).await
    }

    pub(super) fn empty_cell(&self, point: &Point, contender: &Contender) -> Cell {
        let (setup, spec, workload) = (self.setup(contender, 0), contender.spec(), &contender.workload);
        let entry = Entry {
            name: spec.name().into(),
            is_unsafe: spec.is_unsafe,
            ceiling: contender.scheme == Scheme::Atomic,
            caveats: contender.caveats(),
            statements: contender.statements(&setup),
            connections: contender.all_connections(&setup),
        };
        let terms = Terms {
            clients: workload.load.clients,
            rate: workload.load.rate,
            think: workload.load.think.unwrap_or_default(),
            deadline: workload.load.deadline,
            slo: workload.slo,
            operation_slos: workload.operation_slos(),
        };
        Cell { strategy: contender.label.clone(), settings: point.settings(), entry, terms, ..Cell::default() }
    }

    /// Leaves the other shards and the servers. There is no result if nothing was measured.
    pub(super) async fn conclude(mut self, mut cells: Vec<Cell>) -> (Option<RunResult>, Option<Halt>) {
        self.is_halted();
        let stopped_by = self.halt.as_ref().map(|halt| redact(&halt.to_string()));
        if let (Some(Halt::Missing(_)), Some(cause)) = (&self.halt, &stopped_by) {
            note_the_gap(&mut cells, cause);
        }
        self.leave_meeting().await;
        std::mem::take(&mut self.visits).end().await;

        (self.result(cells, stopped_by), self.halt)
    }

    fn result(&self, mut cells: Vec<Cell>, stopped_by: Option<String>) -> Option<RunResult> {
        let study = self.study;
        cells.retain(|cell| !cell.trials.is_empty());
        cells.iter_mut().for_each(Cell::derive_figures);
        // A sweep's base may be no valid workload by itself.
        let base = Point::new(&study.source, &[]).ok();
        let workload = base.as_ref().unwrap_or(&study.points[0]).workload();
        let result = RunResult {
            partial: stopped_by.is_some(),
            stopped_by,
            trace: workload.keys.trace.as_ref().map(|trace| trace.record.clone()),
            ..RunResult::new((**workload).clone(), self.environment(), cells)
        };
        Some(result).filter(|result| !result.cells.is_empty())
    }

    async fn leave_meeting(&mut self) {
        let options = &self.study.options;
        if let Some(meeting) = &self.meeting {
            meeting.leave(self.halt.as_ref()).await;
        }
        // Without a token it never put the board up, and one that stands is another run's.
        let put_it_up = options.leads() && self.token.is_some();
        if let Some(store) = self.study.points[0].contenders[0].store_server().filter(|_| put_it_up) {
            let cleared =
                store.system.clear(&self.servers.get(&store).address, &Namespace::of_board(&options.run_id)).await;
            self.halt = self.halt.take().or(cleared.err().map(Halt::from));
        }
    }

    fn environment(&self) -> Environment {
        let (study, options, part) = (self.study, &self.study.options, self.study.options.part());
        let threads = study.points.iter().map(|point| study.threads(point.workload())).max().unwrap_or(1);
        let is_whole = options.leads() && options.gathers();
        Environment {
            lockbench: env!("CARGO_PKG_VERSION").into(),
            debug_build: cfg!(debug_assertions),
            os: format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
            cores: cores() as u32,
            threads: if is_whole { threads * part.of } else { threads },
            processes: options.sharding.map(|_| part.of),
            shard: (!is_whole).then(|| Shard { index: part.index, token: self.token.clone() }),
            run_id: options.run_id.clone(),
            started_at: humantime::format_rfc3339_seconds(self.started_at).to_string(),
            command: options.command.clone(),
            servers: self.servers.0.iter().map(|server| server.record()).collect(),
        }
    }
}

/// Only the machine's state decides this, never the trial's own figures.
pub(super) fn is_disturbed(trial: &Trial) -> bool {
    trial.cpu.others >= Some(DISTURBING_CORES)
}

/// A trial that shows broken data is kept, unless that was expected.
pub(super) fn may_discard(cell: &Cell, trial: &Trial) -> bool {
    trial.audit.verdict == Verdict::Valid || cell.entry.is_unsafe
}

/// If a shard went missing between trials, the trial that was due stands as one that is unknown.
fn note_the_gap(cells: &mut [Cell], cause: &str) {
    if cells.iter().flat_map(|cell| &cell.trials).all(|trial| trial.audit.verdict != Verdict::Unknown)
        && let Some(cell) = cells.iter_mut().min_by_key(|cell| cell.trials.len())
    {
        let round = cell.trials.len() as u32;
        cell.add_trial(
            Trial { round, cut_short: true, audit: Audit::unknown(cause.into()), ..Trial::default() },
            &Profile::default(),
        );
    }
}
