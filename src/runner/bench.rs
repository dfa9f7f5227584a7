//! A run in progress: its servers, and the interleaving of its trials.

use std::time::SystemTime;

use tokio::time::Instant;

use super::servers::Servers;
use super::{Interrupt, Point, Study};
use crate::audit::Verdict;
use crate::backend::{Namespace, Scheme, Setup};
use crate::model::{Error, Nanos, redact};
use crate::platform::cores;
use crate::results::{Cell, Entry, Environment, RunResult, Terms};
use crate::strategy::Contender;

/// Other processes that take this much make a trial worth running again.
const DISTURBING_CORES: f64 = 0.2;

/// Is told how the run is going.
pub trait Observer {
    fn trial_begins(&self, cell: &Cell, round: u32, length: Nanos);
    /// `commits` are those of the current trial so far.
    fn progressed(&self, elapsed: Nanos, commits: u64);
}

/// Why a run ended early.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Halt {
    #[error("interrupted")]
    Interrupted,
    #[error(transparent)]
    Failed(#[from] Error),
}

pub struct Bench<'a> {
    pub(super) study: &'a Study,
    pub(super) servers: Servers,
    pub(super) observer: &'a dyn Observer,
    pub(super) interrupt: Interrupt,
    /// All times of the run are counted from it.
    pub(super) origin: Instant,
    started_at: SystemTime,
    pub(super) trials_begun: u64,
    halt: Option<Halt>,
}

impl<'a> Bench<'a> {
    /// Starts or reaches the servers. Call it on a thread that lasts as long as they should.
    pub async fn open(study: &'a Study, observer: &'a dyn Observer, interrupt: Interrupt) -> Result<Self, Halt> {
        let servers = interrupt
            .unless(Servers::provide(study.needs(), &study.options.given))
            .await
            .ok_or(Halt::Interrupted)??;
        Ok(Self {
            study,
            servers,
            observer,
            interrupt,
            origin: Instant::now(),
            started_at: SystemTime::now(),
            trials_begun: 0,
            halt: None,
        })
    }

    pub(super) fn now(&self) -> Nanos {
        self.origin.elapsed().as_nanos() as Nanos
    }

    pub(super) fn setup(&self, contender: &Contender, number: u64) -> Setup {
        let names = Namespace { run: self.study.options.run_id.clone(), number };
        contender.setup(names, self.study.threads(&contender.workload), |role| self.servers.site(role))
    }

    /// The first cause is the one to report.
    pub(super) fn halt_for(&mut self, contender: &Contender, halt: Halt) {
        self.halt.get_or_insert(match halt {
            Halt::Failed(error) => error.context(&contender.label).into(),
            Halt::Interrupted => halt,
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
            cells.extend(self.measure(point).await);
        }
        self.conclude(cells)
    }

    /// Runs the strategies in turn, in an order that rotates, so that drift hits all alike.
    async fn measure(&mut self, point: &Point) -> Vec<Cell> {
        let mut cells: Vec<_> = point.contenders.iter().map(|contender| self.empty_cell(point, contender)).collect();
        for round in 0..point.workload().load.trials {
            for place in (0..cells.len()).map(|turn| (turn + round as usize) % point.contenders.len()) {
                self.add_trial(&mut cells[place], &point.contenders[place], round).await;
            }
        }
        cells
    }

    /// Does nothing once the run is halted.
    pub(super) async fn add_trial(&mut self, cell: &mut Cell, contender: &Contender, round: u32) {
        let load = &contender.workload.load;
        while !self.is_halted() {
            self.observer.trial_begins(cell, round, load.warmup.0 + load.duration.0);
            let Some((trial, profile)) = self.trial(contender, round).await else { return };
            // Only the machine's state decides this, never the trial's own figures.
            let disturbed = trial.cpu.others >= Some(DISTURBING_CORES) && trial.audit.verdict == Verdict::Valid;
            if !disturbed || cell.retaken == load.retakes || self.is_halted() {
                return cell.add_trial(trial, &profile);
            }
            cell.retaken += 1;
        }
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
        };
        Cell { strategy: contender.label.clone(), settings: point.settings.clone(), entry, terms, ..Cell::default() }
    }

    /// Stops the servers. There is no result if nothing was measured.
    pub(super) fn conclude(mut self, mut cells: Vec<Cell>) -> (Option<RunResult>, Option<Halt>) {
        cells.retain(|cell| !cell.trials.is_empty());
        let (study, partial) = (self.study, self.is_halted());
        // A sweep's base may be no valid workload by itself.
        let base = Point::new(&study.source, &[]).ok();
        let workload = base.as_ref().unwrap_or(&study.points[0]).workload();
        let environment = Environment {
            lockbench: env!("CARGO_PKG_VERSION").into(),
            debug_build: cfg!(debug_assertions),
            os: format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
            cores: cores() as u32,
            threads: study.points.iter().map(|point| study.threads(point.workload())).max().unwrap_or(1),
            run_id: study.options.run_id.clone(),
            started_at: humantime::format_rfc3339_seconds(self.started_at).to_string(),
            command: study.options.command.clone(),
            servers: self.servers.0.iter().map(|server| server.record()).collect(),
        };
        let stopped_by = self.halt.as_ref().map(|halt| redact(&halt.to_string()));
        let result = RunResult { partial, stopped_by, ..RunResult::new((**workload).clone(), environment, cells) };
        (Some(result).filter(|result| !result.cells.is_empty()), self.halt)
    }
}
