//! A run in progress, from starting its servers to its result.

use std::time::SystemTime;

use tokio::time::Instant;

use super::control::{Control, Interrupt};
use super::data::OwnTables;
use super::load::RunContext;
use super::observer::Observer;
use super::trial::TrialRun;
use crate::audit::{Audit, AuditStatus};
use crate::metrics::Profile;
use crate::model::{Halt, redact};
use crate::planner::{Point, Study};
use crate::platform::cores;
use crate::results::{
    Cell, Environment, LoadSettings, RunResult, Safety, Shard, Stage, StrategyInfo, Trial,
    TrialResult,
};
use crate::servers::{Registrations, Servers};
use crate::shards::{Inheritance, ShardGroup, TrialRequest};
use crate::strategy::{Role, StrategyConfig};

/// With these, the ids of 4,000 trials stay exact in a JSON reader that has only floating point.
const FIRST_IDS: u64 = 1 << 52;
const IDS_PER_TRIAL: u64 = 1_000_000_000_000;

pub struct Runner<'a> {
    /// The study that the result describes.
    first_study: &'a Study,
    pub(super) study: &'a Study,
    pub(super) control: Control,
    /// Dropped before the servers, so that no child process outlives them.
    shards: ShardGroup,
    pub(super) servers: Servers,
    registrations: Registrations,
    own_tables: OwnTables,
    pub(super) observer: &'a dyn Observer,
    /// All times of the run are counted from it.
    origin: Instant,
    started_at: SystemTime,
    trials_begun: u64,
    pub(super) searches_begun: u64,
    /// Each search for races, behind what it depends on.
    pub(super) races: Vec<(serde_json::Value, Safety)>,
    /// Drawn anew for each run, so that no id meets one that an earlier run left behind.
    first_id: u64,
}

/// How a run ended.
pub struct Ending {
    /// What was measured, if anything.
    pub result: Option<RunResult>,
    pub halt: Option<Halt>,
}

impl<'a> Runner<'a> {
    /// Starts or reaches the servers of all `studies`, and begins the first. Call it on a thread
    /// that lasts as long as the servers should.
    pub async fn open(
        studies: &[&'a Study],
        observer: &'a dyn Observer,
        interrupt: Interrupt,
    ) -> Result<Self, Halt> {
        let servers = interrupt
            .unless(Servers::provide(studies))
            .await
            .ok_or(Halt::Interrupted)??;
        for warning in servers.0.iter().flat_map(|server| &server.warnings) {
            observer.warn(warning);
        }
        let study = studies[0];
        let mut runner = Self::new(study, servers, observer, interrupt);
        if study.options.leads() {
            runner.shards = ShardGroup::start(study, &runner.servers, 0)?;
            runner.registrations = Registrations::begin(&runner.servers, &study.options).await?;
        }
        runner.join_shards().await;
        Ok(runner)
    }

    /// Opens the run of a process that `--processes` started, on its parent's servers.
    pub async fn open_at(
        parent: Inheritance,
        study: &'a Study,
        observer: &'a dyn Observer,
        interrupt: Interrupt,
    ) -> Self {
        let servers = Servers::inherited(study, parent.endpoints);
        let mut runner = Self::new(study, servers, observer, interrupt);
        runner.trials_begun = parent.trials_begun;
        runner.join_shards().await;
        runner
    }

    /// Goes on to another of the studies that it was opened with. The servers and the templates
    /// stay, so no schema is loaded again.
    pub(super) async fn turn_to(&mut self, study: &'a Study) {
        self.leave_shards().await;
        (self.study, self.shards) = (study, ShardGroup::default());
        match ShardGroup::start(study, &self.servers, self.trials_begun) {
            Ok(shards) => {
                self.shards = shards;
                self.join_shards().await;
            }
            Err(error) => self.control.halt(error),
        }
    }

    fn new(
        study: &'a Study,
        servers: Servers,
        observer: &'a dyn Observer,
        interrupt: Interrupt,
    ) -> Self {
        Self {
            first_study: study,
            study,
            control: Control::new(interrupt),
            shards: ShardGroup::default(),
            servers,
            registrations: Registrations::default(),
            own_tables: OwnTables::default(),
            observer,
            origin: Instant::now(),
            started_at: SystemTime::now(),
            trials_begun: 0,
            searches_begun: 0,
            races: Vec::new(),
            first_id: rand::random_range(0..FIRST_IDS),
        }
    }

    /// The run is halted from the start if the other shards do not come.
    async fn join_shards(&mut self) {
        let joined = self
            .control
            .interrupt
            .unless(self.shards.join(self.study, &self.servers))
            .await;
        if let Err(halt) = joined.unwrap_or(Err(Halt::Interrupted)) {
            self.control.halt(halt);
        }
    }

    async fn leave_shards(&mut self) {
        let why = self.control.cause().cloned();
        if let Err(error) = self
            .shards
            .leave(self.study, &self.servers, why.as_ref())
            .await
        {
            self.control.halt(error);
        }
    }

    /// Runs the strategy at `place` for one round. It does nothing once the run is halted.
    pub(super) async fn run_trial(
        &mut self,
        cell: &Cell,
        point: &Point,
        place: usize,
        round: u32,
    ) -> Option<TrialResult> {
        if self.control.is_halted() {
            return None;
        }
        let load = &point.workload().load;
        self.observer
            .trial_begins(cell, round, load.warmup.0 + load.duration.0);
        self.registrations.renew(&self.study.options.run_id).await;
        let label = point.strategies[place].label.clone();
        self.execute(
            point,
            &TrialRequest {
                changes: point.changes.clone(),
                label,
                round,
                retaken: cell.retaken,
                ports: Vec::new(),
                first_id: self.first_id + (self.trials_begun + 1) * IDS_PER_TRIAL,
            },
        )
        .await
    }

    /// Waits for shard 0 to ask for the next trial; none once the run has ended.
    pub(super) async fn next_request(&mut self) -> Option<TrialRequest> {
        if self.control.is_halted() {
            return None;
        }
        let next = self
            .shards
            .coordinator
            .as_ref()?
            .next_request(self.trials_begun + 1);
        let heard = self.control.interrupt.unless(next).await?;
        heard.map_err(|halt| self.control.halt(halt)).ok()?
    }

    pub(super) async fn execute(
        &mut self,
        point: &Point,
        request: &TrialRequest,
    ) -> Option<TrialResult> {
        self.trials_begun += 1;
        let number = self.trials_begun;
        let (context, own_tables) = self.context();
        TrialRun::new(context, point, number, request)
            .run(request, own_tables)
            .await
    }

    pub(super) fn context(&mut self) -> (RunContext<'_>, &mut OwnTables) {
        let context = RunContext {
            study: self.study,
            servers: &mut self.servers,
            shards: &self.shards,
            control: &mut self.control,
            observer: self.observer,
            origin: self.origin,
        };
        (context, &mut self.own_tables)
    }

    pub(super) fn checkpoint(&self, cells: impl Fn() -> Vec<Cell>) {
        let cause = "it was killed, or is still going";
        self.observer
            .trial_ended(&|| self.result(cells(), Some(cause.into())));
    }

    pub(super) fn empty_cell(&self, point: &Point, strategy: &StrategyConfig) -> Cell {
        let setup = self
            .study
            .setup(strategy, 0, |role| self.servers.endpoint(role));
        let spec = strategy.spec();
        let workload = &strategy.workload;
        let subject = strategy.search_key();
        // A hazard's trial is judged alone.
        let search =
            (self.races.iter()).find(|(known, _)| *known == subject && point.hazard.is_none());
        let mut info = StrategyInfo {
            race: search.and_then(|(_, entry)| entry.race_status()),
            name: spec.name().into(),
            is_unsafe: spec.is_unsafe,
            ceiling: strategy.role() == Role::Ceiling,
            caveats: strategy.caveats(),
            drawbacks: strategy.drawbacks(),
            holders: strategy.holders(),
            shares_own_sql: strategy.shares_own_sql(),
            apart_from_service: strategy.is_apart_from_service(),

            statements: strategy.statements(&setup),
            connections: strategy.all_connections(&setup),
            ..StrategyInfo::default()
        };
        strategy.subject.describe(&mut info);
        let terms = LoadSettings {
            clients: workload.load.clients,
            rate: workload.rate(),
            peak_ratio: workload
                .load
                .peak_mix_rate()
                .zip(workload.load.mix_rate())
                .map(|(peak, mean)| peak / mean)
                .filter(|ratio| *ratio > 1.0),
            think: workload.load.think.unwrap_or_default(),
            deadline: workload.load.deadline,
            slo: workload.slo,
            operation_slos: workload.operation_slos(),
            budget: workload.load.budget,
            margin: workload.load.margin,
        };
        Cell {
            strategy: strategy.label.clone(),
            settings: point.settings(),
            info,
            terms,
            stages: Stage::all_of(workload),
            ..Cell::default()
        }
    }

    /// Leaves the other shards and the servers.
    pub(super) async fn finish(mut self, mut cells: Vec<Cell>) -> Ending {
        let halt = self.control.cause().cloned();
        let stopped_by = halt.as_ref().map(|halt| redact(&halt.to_string()));
        if let (Some(Halt::Missing(_)), Some(cause)) = (&halt, &stopped_by) {
            note_the_gap(&mut cells, cause);
        }
        self.leave_shards().await;
        self.observer.step("tidying up");
        let templates = &mut self.own_tables.templates;
        if let Err(error) = templates.remove(self.study, &mut self.servers).await {
            self.control.halt(error);
        }
        std::mem::take(&mut self.registrations).end().await;
        let result = self.result(cells, stopped_by);
        // A server's log can hold the user's data, so it stays out of the result.
        let halt = self.control.into_cause().map(|halt| match halt {
            Halt::Failed(error) => self.servers.explain(error).into(),
            other => other,
        });
        Ending { result, halt }
    }

    fn result(&self, mut cells: Vec<Cell>, stopped_by: Option<String>) -> Option<RunResult> {
        cells.retain(|cell| !cell.trials.is_empty());
        cells.iter_mut().for_each(Cell::derive_figures);
        // A sweep's base may be no valid workload by itself.
        let base = Point::new(&self.first_study.source, &[]).ok();
        let workload = base
            .as_ref()
            .unwrap_or(&self.first_study.points[0])
            .workload();
        let result = RunResult {
            partial: stopped_by.is_some(),
            stopped_by,
            trace: workload.trace_record(),
            safety: self.races.iter().map(|(_, entry)| entry.clone()).collect(),
            ..RunResult::new((**workload).clone(), self.environment(), cells)
        };
        // Searches alone are a result only for `verify`, which narrows the draws.
        let is_search = self.study.options.narrows_draws && !self.races.is_empty();
        Some(result).filter(|result| !result.cells.is_empty() || is_search)
    }

    fn environment(&self) -> Environment {
        let study = self.first_study;
        let options = &study.options;
        let part = options.part();
        let threads = study
            .points
            .iter()
            .map(|point| study.threads(point.workload()))
            .max()
            .unwrap_or(1);
        let is_whole = options.leads() && options.gathers();
        Environment {
            lockbench: env!("CARGO_PKG_VERSION").into(),
            debug_build: cfg!(debug_assertions),
            os: format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
            cores: cores() as u32,
            threads: if is_whole { threads * part.of } else { threads },
            processes: options.sharding.map(|_| part.of),
            shard: (!is_whole).then(|| Shard {
                index: part.index,
                token: self.shards.token.clone(),
            }),
            run_id: options.run_id.clone(),
            started_at: humantime::format_rfc3339_seconds(self.started_at).to_string(),
            command: options.command.clone(),
            servers: self
                .servers
                .0
                .iter()
                .map(|server| server.record())
                .collect(),
        }
    }
}

/// If a shard went missing between trials, the trial that was due stands as one that is unknown.
fn note_the_gap(cells: &mut [Cell], cause: &str) {
    if cells
        .iter()
        .flat_map(|cell| &cell.trials)
        .all(|trial| trial.audit.status != AuditStatus::Unknown)
        && let Some(cell) = cells.iter_mut().min_by_key(|cell| cell.trials.len())
    {
        let round = cell.trials.len() as u32;
        cell.add_trial(
            Trial {
                round,
                cut_short: true,
                audit: Audit::unknown(cause.into()),
                ..Trial::default()
            },
            &Profile::default(),
        );
    }
}
