//! One trial: fresh data, the load, the audit, and tidying up.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::bench::{Bench, Halt};
use super::crews::Crews;
use super::strikes::Strikes;
use super::usage::{Reading, counters, rise, usage};
use crate::analysis::recovery::Pulse;
use crate::audit::{Audit, Auditor, Verdict};
use crate::backend::{Scheme, Setup};
use crate::engine::{Part, Shift, Stage};
use crate::metrics::{Profile, Recorder, Tally};
use crate::model::{Error, MILLISECOND, Nanos, redact, seconds};
use crate::results::{ServerCounters, Strike, Trial};
use crate::strategy::Contender;
use crate::workload::{Fault, Outage, Span};

const PROGRESS_PERIOD: Duration = Duration::from_millis(250);
/// How long a server that refuses connections after a trial is given to come back.
const RETURN_LIMIT: Duration = Duration::from_secs(3);

/// Tries `exchange` until it succeeds or the server has had its time.
async fn persistently<T>(exchange: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
    let began = Instant::now();
    loop {
        match exchange().await {
            Err(_) if began.elapsed() < RETURN_LIMIT => sleep(Duration::from_millis(100)).await,
            result => return result,
        }
    }
}

impl Bench<'_> {
    /// Returns what was measured, if anything, and sets `halt` if the run cannot go on.
    pub(super) async fn trial(&mut self, contender: &Contender, round: u32) -> Option<(Trial, Profile)> {
        self.trials_begun += 1;
        let setup = Arc::new(self.setup(contender, self.trials_begun));
        let stage = Arc::new(Stage::new(contender.workload.clone(), contender.spec(), round));
        let mut strikes = Strikes::against(contender);
        let driven = self.drive(contender, &setup, &stage, &mut strikes).await;
        if let Err(error) = strikes.relent(&mut self.servers).await {
            self.halt_for(contender, error.into());
        }
        let (shifts, readings, counted) = match driven {
            Ok(driven) => driven,
            Err(halt) => {
                self.halt_for(contender, halt);
                self.clear(contender, &setup).await;
                return None;
            }
        };
        let mut tally = Tally::default();
        shifts.iter().for_each(|shift| tally.add(&shift.tally));
        // A server that went away may have started counting anew, and may not answer.
        let server_counters = if stage.first_loss().is_some() {
            ServerCounters::new()
        } else {
            rise(&counted, counters(&self.servers, contender).await)
        };
        let audit = audit(contender, &setup, &stage).await;
        match self.aftermath(contender, &stage, &audit).await {
            Ok(()) => self.clear(contender, &setup).await,
            Err((error, reachable)) => {
                self.halt_for(contender, error.into());
                if reachable {
                    self.clear(contender, &setup).await;
                }
            }
        }

        let (window, names) = (stage.window(), &setup.names);
        let pulse = Pulse { commits: &tally.pulse, step: Recorder::pulse_step(contender.workload.load.duration.0) };
        let mut trial = Trial {
            longest_stall_s: pulse.longest_stall(0, window.length()),
            faults: aftershocks(contender, &pulse, window.length()),
            round,
            started_s: seconds(window.start),
            measured_s: seconds(window.length()),
            server_counters,
            granted_lease: setup.granted_lease.get().copied().map(Span),
            cut_short: window.length() < contender.workload.load.duration.0,
            audit,
            table: contender
                .store
                .system()
                .map(|_| if contender.store.is_sql() { names.table() } else { names.prefix() }),
            cpu: usage(&readings, &shifts),
            first_loss: stage.first_loss().map(redact),
            course: tally.course,
            ..Trial::default()
        };
        trial.derive_figures();
        // A sliver of a window shows nothing, but broken data always counts.
        let is_sliver = trial.cut_short && (window.length() < 100 * MILLISECOND || trial.course.counts.completed == 0);
        let worth_keeping = !is_sliver || trial.audit.verdict == Verdict::Violated;
        worth_keeping.then_some((trial, tally.profile))
    }

    async fn drive(
        &mut self,
        contender: &Contender,
        setup: &Arc<Setup>,
        stage: &Arc<Stage>,
        strikes: &mut Strikes,
    ) -> Result<(Vec<Shift>, Vec<Reading>, ServerCounters), Halt> {
        let interrupt = self.interrupt.clone();
        interrupt.unless(prepare(contender, setup)).await.ok_or(Halt::Interrupted)??;
        let mut crews = Crews::assemble(contender, setup, stage, self.origin, Part::WHOLE.split(setup.threads));
        let connected =
            interrupt.unless(crews.connected()).await.ok_or(Halt::Interrupted).and_then(|connected| Ok(connected?));
        if let Err(halt) = connected {
            crews.dismiss().await;
            return Err(halt);
        }

        let counted = counters(&self.servers, contender).await;
        strikes.deal(0, &mut self.servers).await?;
        // The workers need a moment to make their clients, so that none starts late.
        stage.open(self.now() + 5 * MILLISECOND + 2_000 * Nanos::from(contender.workload.load.clients));
        let (mut working, mut readings) = (pin!(crews.go()), Vec::new());
        loop {
            let (now, window) = (self.now(), stage.window());
            let edge = [window.start, window.end].get(readings.len()).copied();
            if edge.is_some_and(|edge| now >= edge) {
                readings.push(Reading::take(&self.servers));
                continue;
            }
            let elapsed = now.saturating_sub(stage.start());
            if let Err(error) = strikes.deal(elapsed, &mut self.servers).await {
                self.halt_for(contender, error.into());
                stage.stop(now);
            }
            self.observer.progressed(elapsed, stage.commits());
            let edge = edge.into_iter().chain(strikes.next().map(|at| stage.start() + at)).min();
            tokio::select! {
                biased;
                () = sleep_until(self.origin + Duration::from_nanos(edge.unwrap_or(0))), if edge.is_some() => {}
                shifts = &mut working => {
                    readings.extend((readings.len() == 1).then(|| Reading::take(&self.servers)));
                    return Ok((shifts, readings, counted));
                }
                () = interrupt.raised(), if !stage.is_stopped() => stage.stop(self.now()),
                () = sleep(PROGRESS_PERIOD) => {}
            }
        }
    }

    /// Why the run cannot go on after this trial, and whether its servers still answer.
    async fn aftermath(&self, contender: &Contender, stage: &Stage, audit: &Audit) -> Result<(), (Error, bool)> {
        if let Some(refusal) = stage.fatal() {
            return Err((Error::Server(format!("the server refused: {refusal}")), audit.verdict != Verdict::Unknown));
        }
        if let Some(cause) = &audit.cause {
            return Err((Error::Server(format!("the audit is unknown: {cause}")), false));
        }
        for role in contender.lock_server().filter(|role| stage.first_loss().is_some() && !role.fails_over).iter() {
            let server = self.servers.get(role);
            let answered = persistently(async || role.system.inspect(server.address.first()).await).await;
            answered.map_err(|error| (error.context(format!("{server} was lost")), true))?;
        }
        Ok(())
    }

    async fn clear(&mut self, contender: &Contender, setup: &Setup) {
        let kept = contender.store_server().filter(|_| self.study.options.keep_data);
        for role in contender.servers().filter(|role| kept.as_ref() != Some(role)) {
            let server = self.servers.get(&role);
            let cleared = match role
                .fails_over
                .then(|| self.study.needs().into_iter().find(|need| need.role == role))
                .flatten()
            {
                Some(need) => self.servers.replace(&need).await,
                None => role
                    .system
                    .clear(&server.address, &setup.names)
                    .await
                    .map_err(|error| error.context(format!("cannot remove the trial's data from {server}"))),
            };
            if let Err(error) = cleared {
                self.halt_for(contender, error.into());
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

async fn prepare(contender: &Contender, setup: &Setup) -> Result<(), Error> {
    contender.store.load(setup).await.map_err(|error| error.context("cannot make the trial's data"))?;
    match contender.lock {
        Some(lock) => lock.prepare(setup).await,
        None => Ok(()),
    }
}

async fn audit(contender: &Contender, setup: &Setup, stage: &Stage) -> Audit {
    let exclusive = contender.lock.is_some() || contender.scheme == Scheme::RowLock;
    let auditor = || Auditor::new(&stage.ledger, contender.workload.initial(), exclusive, stage.ticks_due());
    let judged = persistently(async || {
        let mut auditor = auditor();
        contender.store.read_back(setup, &mut |key, record| auditor.see(key, record)).await?;
        Ok(auditor.finish())
    });
    judged
        .await
        .unwrap_or_else(|error| auditor().give_up(redact(&format!("the store could not be read back: {error}"))))
}
