//! One trial: fresh data, the load, the audit, and tidying up.

use std::sync::Arc;

use super::data::audit;
use super::load::Driven;
use super::shards::Order;
use super::strikes::Strikes;
use super::{Bench, Halt};
use crate::analysis::recovery::Pulse;
use crate::audit::{Audit, Verdict};
use crate::backend::Setup;
use crate::engine::Stage;
use crate::metrics::{Profile, Recorder, Tally};
use crate::model::{Error, MILLISECOND, Nanos, redact, seconds};
use crate::results::{Strike, Trial};
use crate::strategy::Contender;
use crate::workload::{Fault, Outage, Span};

pub struct Measured {
    pub trial: Trial,
    pub profile: Profile,
    /// Commits in each short step of the window.
    pub pulse: Vec<u32>,
}

impl Bench<'_> {
    /// Returns what was measured, if anything, and sets `halt` if the run cannot go on.
    pub(super) async fn trial(&mut self, contender: &Contender, order: &Order) -> Option<Measured> {
        self.trials_begun += 1;
        let (setup, leads) = (Arc::new(self.setup(contender, self.trials_begun)), self.study.options.leads());
        let stage = Arc::new(Stage::new(contender.workload.clone(), contender.spec(), order.round));
        let mut strikes = if leads { Strikes::against(contender) } else { Strikes::default() };
        let driven = async {
            if leads {
                self.prepare(contender, &setup).await?;
            }
            if let Some(meeting) = self.meeting.as_ref().filter(|_| leads) {
                meeting.post("order", self.trials_begun, order).await?;
            }
            self.drive(contender, &setup, &stage, &mut strikes).await
        }
        .await;
        if let Err(error) = strikes.relent(&mut self.servers).await {
            self.halt_for(contender, error.into());
        }
        let driven = match driven {
            Ok(driven) => driven,
            Err(halt) => {
                self.halt_for(contender, halt);
                if leads {
                    self.clear(contender, &setup).await;
                }
                return None;
            }
        };
        if let Some(refusal) = stage.fatal() {
            self.halt_for(contender, Error::Server(format!("the server refused: {refusal}")).into());
        }

        let (mut measured, own_writes) =
            (own_figures(contender, &setup, &stage, &driven), stage.ledger.acknowledged_writes());
        match leads {
            true => {
                let killed_store = contender.store_server().is_some_and(|store| strikes.has_killed(&store));
                self.judge(contender, &setup, &stage, &driven, &mut measured, killed_store).await;
            }
            false => self.submit(contender, &stage, &mut measured).await,
        }
        let (trial, length) = (&mut measured.trial, stage.window().length());
        if !(leads && self.study.options.gathers()) {
            trial.audit.acknowledged_writes = own_writes;
        }
        let pulse = Pulse { commits: &measured.pulse, step: Recorder::pulse_step(contender.workload.load.duration.0) };
        (trial.longest_stall_s, trial.faults) =
            (pulse.longest_stall(0, length), aftershocks(contender, &pulse, length));
        trial.derive_figures();
        // A sliver of a window shows nothing, but broken data always counts.
        let is_sliver = length < contender.workload.load.duration.0
            && (length < 100 * MILLISECOND || trial.course.counts.completed == 0);
        (!is_sliver || trial.audit.verdict == Verdict::Violated).then_some(measured)
    }

    /// Audits the writes of all shards, and removes the data.
    async fn judge(
        &mut self,
        contender: &Contender,
        setup: &Setup,
        stage: &Stage,
        driven: &Driven,
        measured: &mut Measured,
        killed_store: bool,
    ) {
        let (meeting, mut generators) = (self.meeting.clone(), Default::default());
        if let Some(meeting) = &meeting {
            match meeting.collect(self.trials_begun, measured, &stage.ledger).await {
                Ok((all, halt)) => {
                    generators = all;
                    if !self.is_halted() {
                        self.halt = halt;
                    }
                }
                Err(halt) => {
                    self.leave_unjudged(contender, &mut measured.trial, halt);
                    measured.trial.audit.acknowledged_writes = stage.ledger.acknowledged_writes();
                    return self.clear(contender, setup).await;
                }
            }
        }
        let trial = &mut measured.trial;
        trial.server_counters = self.counters_since(driven, contender, stage).await;
        trial.audit = audit(contender, setup, stage).await;
        if killed_store || (stage.first_loss().is_some() && self.store_was_replaced(contender).await) {
            trial.audit.allow_for_store_restart();
        }
        if let Some(meeting) = meeting {
            // No process sees who is inside in another.
            trial.audit.overlaps = trial.audit.overlaps.filter(|_| meeting.followers().is_empty());
            if let Err(error) = meeting.rule(self.trials_begun, &trial.audit, generators).await {
                self.halt_for(contender, error.into());
            }
        }
        if let Err(error) = self.aftermath(contender, stage, &trial.audit).await {
            self.halt_for(contender, error.into());
        }
        if trial.audit.verdict != Verdict::Unknown {
            self.clear(contender, setup).await;
        }
    }

    /// Leaves the audit to shard 0.
    async fn submit(&mut self, contender: &Contender, stage: &Stage, measured: &mut Measured) {
        let meeting = self.meeting.clone().expect("a follower has a meeting");
        let halt = self.is_halted().then(|| self.halt.clone()).flatten();
        if let Err(halt) = meeting.report(self.trials_begun, measured, &stage.ledger, halt).await {
            self.leave_unjudged(contender, &mut measured.trial, halt);
        }
    }

    /// Without some shard's writes, the data would look broken when it is not.
    fn leave_unjudged(&mut self, contender: &Contender, trial: &mut Trial, halt: Halt) {
        (trial.audit, trial.cut_short) = (Audit::unknown(redact(&halt.to_string())), true);
        self.halt_for(contender, halt);
    }
}

fn own_figures(contender: &Contender, setup: &Setup, stage: &Stage, driven: &Driven) -> Measured {
    let (mut tally, window, names) = (Tally::default(), stage.window(), &setup.names);
    driven.shifts.iter().for_each(|shift| tally.add(&shift.tally));
    let trial = Trial {
        round: stage.trial,
        started_s: seconds(window.start),
        measured_s: seconds(window.length()),
        cut_short: window.length() < contender.workload.load.duration.0,
        start: driven.start,
        granted_lease: setup.granted_lease.get().copied().map(Span),
        table: contender.store.system().map(|_| if contender.store.is_sql() { names.table() } else { names.prefix() }),
        cpu: driven.cpu.clone(),
        first_loss: stage.first_loss().map(redact),
        course: tally.course,
        ..Trial::default()
    };
    Measured { trial, profile: tally.profile, pulse: tally.pulse }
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
