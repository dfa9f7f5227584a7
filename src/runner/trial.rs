//! One trial: fresh data, the load, the audit, and tidying up.

use std::sync::Arc;

use super::data::{self, OwnTables};
use super::load::{Load, LoadReport, Surroundings};
use crate::analysis::recovery::Pulse;
use crate::audit::{Audit, Verdict};
use crate::backend::Setup;
use crate::engine::Stage;
use crate::metrics::{Recorder, Tally};
use crate::model::{Error, Halt, MILLISECOND, Nanos, redact, seconds};
use crate::results::{Measured, Strike, Trial};
use crate::servers::usage::rise;
use crate::servers::{Strikes, persistently};
use crate::shards::TrialRequest;
use crate::strategy::{Contender, ServerRole};
use crate::workload::{Fault, Outage, Span};

pub struct TrialRun<'a> {
    run: Surroundings<'a>,
    contender: &'a Contender,
    setup: Arc<Setup>,
    stage: Arc<Stage>,
    strikes: Strikes,
}

impl<'a> TrialRun<'a> {
    /// `number` counts all trials of the run, from 1.
    pub fn new(run: Surroundings<'a>, contender: &'a Contender, number: u64, round: u32) -> Self {
        Self {
            setup: Arc::new(run.study.setup(contender, number, |role| run.servers.site(role))),
            stage: Arc::new(Stage::new(contender.workload.clone(), contender.spec(), round)),
            strikes: if run.study.options.leads() { Strikes::against(contender) } else { Strikes::default() },
            contender,
            run,
        }
    }

    fn halt(&mut self, cause: impl Into<Halt>) {
        self.run.control.halt_for(&self.contender.label, cause);
    }

    /// Returns what was measured, if anything, and halts the run if it cannot go on.
    pub async fn run(mut self, request: &TrialRequest, own_tables: &mut OwnTables) -> Option<Measured> {
        let leads = self.run.study.options.leads();
        let loaded = self.prepare_and_load(request, own_tables).await;
        if let Err(error) = self.strikes.relent(self.run.servers).await {
            self.halt(error);
        }
        let report = match loaded {
            Ok(report) => report,
            Err(halt) => {
                self.halt(halt);
                if leads {
                    self.clear(own_tables).await;
                }
                return None;
            }
        };
        if let Some(refusal) = self.stage.fatal() {
            self.halt(Error::Server(format!("the server refused: {refusal}")));
        }
        let mut measured = self.own_figures(&report);
        let own_writes = self.stage.ledger.acknowledged_writes();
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
            let loading = data::load(self.contender, &self.setup);
            self.run.control.interrupt.unless(loading).await.ok_or(Halt::Interrupted)??;
            data::prepare(self.contender, &self.setup, own_tables).await?;
            if let Some(coordinator) = &self.run.shards.coordinator {
                coordinator.request(self.setup.names.number, request).await?;
            }
        }
        let load =
            Load { run: &mut self.run, contender: self.contender, stage: &self.stage, strikes: &mut self.strikes };
        load.drive(&self.setup).await
    }

    fn own_figures(&self, report: &LoadReport) -> Measured {
        let mut tally = Tally::default();
        report.shifts.iter().for_each(|shift| tally.add(&shift.tally));
        let window = self.stage.window();
        let trial = Trial {
            round: self.stage.trial,
            started_s: seconds(window.start),
            measured_s: seconds(window.length()),
            cut_short: window.length() < self.contender.workload.load.duration.0,
            start: report.start,
            granted_lease: self.setup.granted_lease.get().copied().map(Span),
            table: self.contender.store.data_name(&self.setup.names),
            cpu: report.cpu.clone(),
            first_loss: self.stage.first_loss().map(redact),
            course: tally.course,
            ..Trial::default()
        };
        Measured { trial, profile: tally.profile, pulse: tally.pulse }
    }

    /// Adds the figures that need every shard's commits. None if the trial is too short to keep.
    fn complete(&self, mut measured: Measured) -> Option<Measured> {
        let length = self.stage.window().length();
        let duration = self.contender.workload.load.duration.0;
        let pulse = Pulse { commits: &measured.pulse, step: Recorder::pulse_step(duration) };
        let trial = &mut measured.trial;
        trial.longest_stall_s = pulse.longest_stall(0, length);
        trial.faults = aftershocks(self.contender, &pulse, length);
        trial.derive_figures();
        // A sliver of a window shows nothing, but broken data always counts.
        let is_sliver = length < duration && (length < 100 * MILLISECOND || trial.course.counts.completed == 0);
        (!is_sliver || trial.audit.verdict == Verdict::Violated).then_some(measured)
    }

    /// For shard 0: audits the writes of all shards, and removes the data.
    async fn judge(&mut self, report: &LoadReport, measured: &mut Measured, own_tables: &mut OwnTables) {
        let coordinator = self.run.shards.coordinator.as_ref();
        let number = self.setup.names.number;
        let collected = match coordinator {
            Some(coordinator) => coordinator.collect(number, measured, &self.stage.ledger).await,
            None => Ok(Default::default()),
        };
        let (generators, their_halt) = match collected {
            Ok(collected) => collected,
            Err(halt) => {
                self.leave_unjudged(&mut measured.trial, halt);
                measured.trial.audit.acknowledged_writes = self.stage.ledger.acknowledged_writes();
                return self.clear(own_tables).await;
            }
        };
        if let Some(halt) = their_halt.filter(|_| !self.run.control.is_halted()) {
            self.run.control.halt(halt);
        }
        let trial = &mut measured.trial;
        // A server that went away may have started counting anew, and may not answer.
        if self.stage.first_loss().is_none() {
            trial.server_counters = rise(&report.counters_before, self.run.counters(self.contender).await);
        }
        trial.audit = data::audit(self.contender, &self.setup, &self.stage).await;
        if self.store_restarted().await {
            trial.audit.allow_for_store_restart();
        }
        if let Some(coordinator) = coordinator {
            // No process sees who is inside in another.
            trial.audit.overlaps = trial.audit.overlaps.filter(|_| !coordinator.has_followers());
            if let Err(error) = coordinator.rule(number, &trial.audit, generators).await {
                self.halt(error);
            }
        }
        if let Err(error) = self.check_servers_remain(&trial.audit).await {
            self.halt(error);
        }
        if trial.audit.verdict != Verdict::Unknown {
            self.clear(own_tables).await;
        }
    }

    /// For a follower: leaves the audit to shard 0.
    async fn submit(&mut self, measured: &mut Measured) {
        let coordinator = self.run.shards.coordinator.as_ref().expect("a follower has a coordinator");
        let halt = self.run.control.cause().cloned();
        if let Err(halt) = coordinator.report(self.setup.names.number, measured, &self.stage.ledger, halt).await {
            self.leave_unjudged(&mut measured.trial, halt);
        }
    }

    /// Without some shard's writes, the data would look broken when it is not.
    fn leave_unjudged(&mut self, trial: &mut Trial, halt: Halt) {
        trial.audit = Audit::unknown(redact(&halt.to_string()));
        trial.cut_short = true;
        self.halt(halt);
    }

    /// Whether a fault killed the store, or it is no longer the instance that the run began with.
    async fn store_restarted(&self) -> bool {
        let Some(role) = self.contender.store_server() else { return false };
        let server = self.run.servers.get(&role);
        let is_another = async || {
            let facts = role.system.inspect(server.address.first()).await;
            facts.is_ok_and(|facts| facts.instance != server.facts.instance)
        };
        self.strikes.has_killed(&role) || (self.stage.first_loss().is_some() && is_another().await)
    }

    /// Fails if the store or the lock's server is gone, so that the run cannot go on.
    async fn check_servers_remain(&self, audit: &Audit) -> Result<(), Error> {
        if let Some(cause) = audit.cause.as_ref().filter(|_| audit.verdict == Verdict::Unknown) {
            let stays = self.contender.store_server().is_some_and(|role| self.run.servers.get(&role).nodes.is_empty());
            let cure = if stays { "; the trial's data stays, and `lockbench cleanup` removes it" } else { "" };
            return Err(Error::Server(format!("the audit is unknown: {cause}{cure}")));
        }
        let may_be_gone = |role: &ServerRole| self.stage.first_loss().is_some() && !role.fails_over;
        let Some(role) = self.contender.lock_server().filter(may_be_gone) else { return Ok(()) };
        let server = self.run.servers.get(&role);
        let answered = persistently(async || role.system.inspect(server.address.first()).await).await;
        answered.map(drop).map_err(|error| error.context(format!("{server} was lost")))
    }

    /// Removes what the trial made, but for what `--keep-data` keeps.
    async fn clear(&mut self, own_tables: &mut OwnTables) {
        let kept = self.contender.store_server().filter(|_| self.run.study.options.keep_data);
        if kept.is_none()
            && let Err(error) = own_tables.tear_down(self.contender, &self.setup).await
        {
            self.halt(error);
        }
        for role in self.contender.servers().filter(|role| kept.as_ref() != Some(role)) {
            if let Err(error) = self.run.servers.clear(self.run.study, &role, &self.setup.names).await {
                self.halt(error);
            }
        }
    }
}

/// Each server fault is followed until the next one strikes.
fn aftershocks(contender: &Contender, pulse: &Pulse<'_>, end: Nanos) -> Vec<Strike> {
    let strike = |(fault, outage, _): (&Fault, &Outage, _)| {
        let next =
            contender.outages().map(|(_, other, _)| other.at.0).filter(|at| *at > outage.at.0).fold(end, Nanos::min);
        Some(Strike {
            kind: fault.in_server()?.0.into(),
            server: outage.server.clone(),
            at_s: seconds(outage.at.0),
            length_s: outage.length.map(|length| seconds(length.0)),
            without_progress_s: pulse.longest_stall(outage.at.0, next),
            recovered_after_s: pulse.recovery(outage.at.0, next),
        })
    };
    contender.outages().filter(|(_, outage, _)| outage.at.0 < end).filter_map(strike).collect()
}
