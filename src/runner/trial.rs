//! One trial: fresh data, the load, the audit, and tidying up.

use std::sync::Arc;
use std::time::Duration;

use super::data::{self, OwnTables};
use super::load::{Load, LoadReport, RunContext};
use super::sampler::Sampler;
use super::writes;
use crate::analysis::recovery::CommitSeries;
use crate::audit::{Audit, AuditStatus, Checker};
use crate::backend::Setup;
use crate::engine::TrialState;
use crate::external::service::Instances;
use crate::metrics::{Recorder, Tally};
use crate::model::{Error, Halt, Locked, MILLISECOND, Nanos, redact, seconds};
use crate::planner::Point;
use crate::results::{FaultEffect, Trial, TrialResult};
use crate::servers::usage::rise;
use crate::servers::{FaultInjector, with_retries};
use crate::shards::TrialRequest;
use crate::strategy::{ServerRole, StrategyConfig};
use crate::workload::{Fault, Outage, Span};

pub struct TrialRun<'a> {
    run: RunContext<'a>,
    strategy: &'a StrategyConfig,
    setup: Arc<Setup>,
    state: Arc<TrialState>,
    faults: FaultInjector,
    /// Only shard 0 has any.
    checkers: Vec<Box<dyn Checker>>,
    /// A hazard's trial is not sampled.
    may_sample: bool,
    sampler: Option<Sampler>,
}

impl<'a> TrialRun<'a> {
    /// `number` counts all trials of the run, from 1.
    pub fn new(run: RunContext<'a>, point: &'a Point, number: u64, request: &TrialRequest) -> Self {
        let is_requested = |strategy: &&StrategyConfig| strategy.label == request.label;
        let strategy = point
            .strategies
            .iter()
            .find(is_requested)
            .expect("all shards have the same strategies");
        let setup = Arc::new(Setup {
            first_id: request.first_id,
            draws_alike: point.draws_alike,
            ..run
                .study
                .setup(strategy, number, |role| run.servers.endpoint(role))
        });
        let mut state = TrialState::new(strategy.workload.clone(), strategy.spec(), request.round);
        // A hazard's trial is timed to strike, and its latencies do not count.
        state.keeps_load_on &= point.hazard.is_none();
        strategy.fit_ledger(&mut state.ledger, run.study.options.part().of);
        Self {
            state: Arc::new(state),
            faults: if run.study.options.leads() {
                FaultInjector::against(strategy, &setup)
            } else {
                FaultInjector::default()
            },
            setup,
            checkers: Vec::new(),
            may_sample: point.hazard.is_none(),
            sampler: None,
            strategy,
            run,
        }
    }

    fn halt(&mut self, cause: impl Into<Halt>) {
        self.run.control.halt_for(&self.strategy.label, cause);
    }

    /// Returns what was measured, if anything, and halts the run if it cannot go on.
    pub async fn run(
        mut self,
        request: &TrialRequest,
        own_tables: &mut OwnTables,
    ) -> Option<TrialResult> {
        let leads = self.run.study.options.leads();
        let loaded = self.prepare_and_load(request, own_tables).await;
        if let Err(error) = self.faults.end_all(self.run.servers).await {
            self.halt(error);
        }
        let report = match loaded {
            Ok(report) => report,
            Err(halt) => {
                self.sampler = None;
                self.halt(halt);
                if leads {
                    self.clear(own_tables).await;
                }
                return None;
            }
        };
        if let Some(refusal) = self.state.fatal() {
            let runs_program = self.strategy.starts_program();
            let source = if runs_program {
                ""
            } else {
                "the server refused: "
            };
            self.halt(Error::Server(format!("{source}{refusal}")));
        } else if let Err(error) = Instances::of(&self.setup).check() {
            self.halt(error);
        }
        let mut measured = self.own_figures(&report);
        measured.trial.session_settings =
            self.run.servers.note_sessions(self.strategy, &self.setup);
        if let Some(sampler) = self.sampler.take() {
            let profile = &mut measured.profile;
            let (window, processes) = (
                self.state.window().length(),
                self.run.study.options.part().of,
            );
            let sampled = sampler
                .finish(&profile.statement_figures, window, processes)
                .await;
            profile.sampled.add(&sampled);
        }
        let own_writes = self.state.ledger.acknowledged_writes();
        if leads {
            self.judge(&report, &mut measured, own_tables).await;
        } else {
            self.submit(&mut measured).await;
        }
        if !(leads && self.run.study.options.gathers()) {
            measured.trial.audit.acknowledged_writes = own_writes;
        }
        self.complete(measured)
    }

    async fn prepare_and_load(
        &mut self,
        request: &TrialRequest,
        own_tables: &mut OwnTables,
    ) -> Result<LoadReport, Halt> {
        if self.run.study.options.leads() {
            own_tables
                .make(&self.run, self.strategy, &self.setup)
                .await?;
            if self.may_sample {
                self.sampler = Sampler::new(self.strategy, &self.setup).await;
            }
            self.run
                .observer
                .step("checking the fresh data, and starting the clients");
            let starting = self.strategy.start(&self.setup, &own_tables.pending_writes);
            self.checkers = self
                .run
                .control
                .interrupt
                .unless(starting)
                .await
                .ok_or(Halt::Interrupted)??;
            if let Some(coordinator) = &self.run.shards.coordinator {
                let ports = self.setup.ports.get().cloned().unwrap_or_default();
                coordinator
                    .request(
                        self.setup.names.number,
                        &TrialRequest {
                            ports,
                            ..request.clone()
                        },
                    )
                    .await?;
            }
        } else {
            self.setup.ports.get_or_init(|| request.ports.clone());
        }
        let load = Load {
            run: &mut self.run,
            strategy: self.strategy,
            state: &self.state,
            faults: &mut self.faults,
        };
        load.drive(&self.setup, self.sampler.as_mut()).await
    }

    fn own_figures(&self, report: &LoadReport) -> TrialResult {
        let mut tally = Tally::default();
        report
            .reports
            .iter()
            .for_each(|report| tally.add(&report.tally));
        let window = self.state.window();
        let mut trial = Trial {
            round: self.state.trial,
            started_s: seconds(window.start),
            measured_s: seconds(window.length()),
            cut_short: window.length() < self.strategy.workload.load.duration.0,
            start: report.start,
            granted_lease: self.setup.granted_lease.get().copied().map(Span),
            empty_call_us: self.setup.empty_call.get().map(|nanos| *nanos as f64 / 1e3),
            table: self.strategy.store.data_name(&self.setup.names),
            cpu: report.cpu.clone(),
            own_updates: self.setup.own_updates.locked().clone(),

            first_loss: self.state.first_loss().map(redact),

            metrics: tally.metrics,
            ..Trial::default()
        };
        self.strategy
            .subject
            .add_figures(&self.setup, &mut tally.profile, &mut trial);
        trial.statement_means_us = tally.profile.slowest_statements();
        writes::describe(&self.setup, &mut tally.profile, &mut trial);
        TrialResult {
            trial,
            profile: tally.profile,
            commit_series: tally.commit_series,
            other_shards: Vec::new(),
        }
    }

    /// Adds the figures that need every shard's commits. None if the trial is too short to keep.
    fn complete(&self, mut measured: TrialResult) -> Option<TrialResult> {
        let length = self.state.window().length();
        let duration = self.strategy.workload.load.duration.0;
        let commit_series = CommitSeries {
            commits: &measured.commit_series,
            step: Recorder::commit_step(duration),
        };
        let trial = &mut measured.trial;
        trial.longest_stall_s = commit_series.longest_stall(0, length);
        trial.faults = fault_effects(self.strategy, &commit_series, length);
        trial.derive_figures();
        // A sliver of a window shows nothing, but broken data always counts.
        let is_sliver = length < duration
            && (length < 100 * MILLISECOND || trial.metrics.counts.completed == 0);
        (!is_sliver || trial.audit.status == AuditStatus::Violated).then_some(measured)
    }

    /// For shard 0: audits the writes of all shards, and removes the data.
    async fn judge(
        &mut self,
        report: &LoadReport,
        measured: &mut TrialResult,
        own_tables: &mut OwnTables,
    ) {
        let coordinator = self.run.shards.coordinator.as_ref();
        let number = self.setup.names.number;
        let collected = match coordinator {
            Some(coordinator) => {
                coordinator
                    .collect(number, measured, &self.state.ledger)
                    .await
            }
            None => Ok(Default::default()),
        };
        let (generators, their_halt) = match collected {
            Ok(collected) => collected,
            Err(halt) => {
                self.leave_unjudged(&mut measured.trial, halt);
                measured.trial.audit.acknowledged_writes = self.state.ledger.acknowledged_writes();
                return self.clear(own_tables).await;
            }
        };
        if let Some(halt) = their_halt.filter(|_| !self.run.control.is_halted()) {
            self.run.control.halt(halt);
        }
        // A server that went away may have started counting anew, and may not answer.
        if self.state.first_loss().is_none() {
            self.read_counters(report, measured).await;
        }
        self.run.observer.step("auditing the data");
        let trial = &mut measured.trial;
        trial.audit = data::audit(&self.checkers, &self.state).await;
        if self.store_restarted().await {
            trial.audit.allow_for_store_restart();
        }
        let lock_counters = self
            .strategy
            .lock_server()
            .and_then(|role| trial.server_counters.get(&role.name));
        let evicted = lock_counters.and_then(|counters| counters.get("evicted_keys"));
        if trial.audit.status == AuditStatus::Violated && evicted > Some(&0) {
            trial.audit.blame_store();
        }
        if let Some(coordinator) = coordinator {
            // No process sees who is inside in another.
            trial.audit.overlaps = trial
                .audit
                .overlaps
                .filter(|_| !coordinator.has_followers());
            if let Err(error) = coordinator
                .send_audit(number, &trial.audit, generators)
                .await
            {
                self.halt(error);
            }
        }
        if let Err(error) = self.check_servers_remain(&trial.audit).await {
            self.halt(error);
        }
        if trial.audit.status != AuditStatus::Unknown {
            self.clear(own_tables).await;
        }
    }

    async fn read_counters(&self, report: &LoadReport, measured: &mut TrialResult) {
        let TrialResult { trial, profile, .. } = measured;
        let options = &self.run.study.options;
        // The rows must all be this trial's. Only PostgreSQL counts them for each database.
        let counts_own_rows = |role: &ServerRole| {
            let workload = &self.strategy.workload;
            let is_apart = workload.store.kind == "postgres" && workload.has_own_database();
            profile.writes.values().any(|writes| writes.commits > 0)
                && (options.part().of == 1 || options.gathers())
                && (is_apart || !self.run.servers.get(role).nodes.is_empty())
        };
        let store = self.strategy.store_server().filter(counts_own_rows);
        // The clients' sessions may still be handing in their counts.
        for pause_ms in [0, 20, 200] {
            if pause_ms > 0 {
                tokio::time::sleep(Duration::from_millis(pause_ms)).await;
            }
            let counters = self.run.counters(self.strategy, &self.setup).await;
            trial.server_counters = rise(&report.counters_before, counters);
            let Some(store) = &store else { break };
            trial.rows_per_commit = writes::by_server(&store.name, profile, trial);
            if trial.rows_per_commit.is_some() {
                break;
            }
        }
    }

    /// For a follower: leaves the audit to shard 0.
    async fn submit(&mut self, measured: &mut TrialResult) {
        let coordinator = self
            .run
            .shards
            .coordinator
            .as_ref()
            .expect("a follower has a coordinator");
        let halt = self.run.control.cause().cloned();
        if let Err(halt) = coordinator
            .report(
                self.setup.names.number,
                self.strategy.workload.load.budget.is_some(),
                measured,
                &self.state.ledger,
                halt,
            )
            .await
        {
            self.leave_unjudged(&mut measured.trial, halt);
        }
    }

    /// Without some shard's writes, the data would look broken when it is not.
    fn leave_unjudged(&mut self, trial: &mut Trial, halt: Halt) {
        trial.audit = Audit::unknown(redact(&halt.to_string()));
        trial.cut_short = true;
        self.halt(halt);
    }

    /// Whether the store may have lost writes: a fault killed it while it did not flush them, or it
    /// is no longer the instance that the run began with.
    async fn store_restarted(&self) -> bool {
        let Some(role) = self.strategy.store_server() else {
            return false;
        };
        let server = self.run.servers.get(&role);
        let is_another = async || {
            let info = role.system.inspect(server.address.first()).await;
            info.is_ok_and(|info| info.instance != server.info.instance)
        };
        if self.faults.has_killed(&role) {
            return role.fails_over || !role.durable;
        }
        self.state.first_loss().is_some() && is_another().await
    }

    /// Fails if the store or the lock's server is gone, so that the run cannot go on.
    async fn check_servers_remain(&self, audit: &Audit) -> Result<(), Error> {
        if let Some(cause) = audit.obstacle() {
            let stays = self
                .strategy
                .store_server()
                .is_some_and(|role| self.run.servers.get(&role).nodes.is_empty());
            let cure = if stays {
                "; the trial's data stays, and `lockbench cleanup` removes it"
            } else {
                ""
            };
            return Err(Error::Server(format!(
                "the audit is unknown: {cause}{cure}"
            )));
        }
        let may_be_gone = |role: &ServerRole| self.state.first_loss().is_some() && !role.fails_over;
        let Some(role) = self.strategy.lock_server().filter(may_be_gone) else {
            return Ok(());
        };
        let server = self.run.servers.get(&role);
        let answered =
            with_retries(async || role.system.inspect(server.address.first()).await).await;
        answered
            .map(drop)
            .map_err(|error| error.context(format!("{server} was lost")))
    }

    /// Removes what the trial made, but for what `--keep-data` keeps.
    async fn clear(&mut self, own_tables: &mut OwnTables) {
        // Its open transactions would keep the tables from being dropped.
        Instances::of(&self.setup).stop();
        let keeps_store = self.run.study.options.keep_data;
        let removing = own_tables.remove(&mut self.run, self.strategy, &self.setup, keeps_store);
        if let Err(error) = removing.await {
            self.halt(error);
        }
    }
}

/// What each server fault did to the commits, up to the next fault.
fn fault_effects(
    strategy: &StrategyConfig,
    commit_series: &CommitSeries<'_>,
    end: Nanos,
) -> Vec<FaultEffect> {
    let strike = |(fault, outage, _): (&Fault, &Outage, _)| {
        let next = strategy
            .outages()
            .map(|(_, other, _)| other.at.0)
            .filter(|at| *at > outage.at.0)
            .fold(end, Nanos::min);
        Some(FaultEffect {
            kind: fault.in_server()?.0.into(),
            server: outage.server.clone(),
            at_s: seconds(outage.at.0),
            length_s: outage.length.map(|length| seconds(length.0)),
            without_progress_s: commit_series.longest_stall(outage.at.0, next),
            recovered_after_s: commit_series
                .has_commits_before(outage.at.0)
                .then(|| commit_series.recovery(outage.at.0, next)),
        })
    };
    strategy
        .outages()
        .filter(|(_, outage, _)| outage.at.0 < end)
        .filter_map(strike)
        .collect()
}
