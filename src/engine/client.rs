//! One client, and the attempt loop that every strategy goes through.

use std::rc::Rc;

use super::backoff::Delays;
use super::feed::{Place, Turn};
use super::worker::Worker;
use crate::audit::Holder;
use crate::clock::{Meter, yield_now};
use crate::metrics::Trip;
use crate::model::{
    Decision, Exclusion, Failure, HolderFault, Kind, Nanos, Operation, Outcome, Reason, Record, Remains, Strategy,
};
use crate::workload::{Stream, stream};

pub struct Client<S: Strategy> {
    worker: Rc<Worker>,
    strategy: S,
    meter: Rc<Meter>,
    place: Place,
    delays: Delays,
    commits: u64,
    losses_in_a_row: u64,
    watches_orphans: bool,

    operation: Operation,
    records: Vec<Record>,
    writes: Vec<Record>,
    /// For a read: the version that each key had reached when it began.
    least_versions: Vec<u64>,
    trip: Trip,
    /// The last reading of the clock, at which the current phase began.
    now: Nanos,
    inside: bool,
    /// The outcome that the operation under way has if the client is cut off now.
    if_cut_off: Option<Outcome>,
}

impl<S: Strategy> Client<S> {
    pub fn new(worker: Rc<Worker>, number: u32, strategy: S, meter: Rc<Meter>) -> Self {
        let stage = worker.stage.clone();
        Self {
            strategy,
            meter,
            place: Place { client: number, taken: 0, began_in_warmup: false, free_since: stage.start() },
            delays: Delays::new(&stage.retry, stream(stage.workload.seed, stage.trial, Stream::Backoff, number.into())),
            commits: 0,
            losses_in_a_row: 0,
            watches_orphans: stage
                .workload
                .holder_faults()
                .any(|(_, fault)| matches!(fault, HolderFault::Crash { .. })),
            operation: Operation::default(),
            records: Vec::new(),
            writes: Vec::new(),
            least_versions: Vec::new(),
            trip: Trip::default(),
            now: 0,
            inside: false,
            if_cut_off: None,
            worker,
        }
    }

    pub async fn run(mut self) {
        let worker = self.worker.clone();
        while let Some(Turn { scheduled, now, superseded }) =
            worker.feed.next(&worker, &mut self.place, &mut self.operation).await
        {
            self.trip = Trip { scheduled, ..Trip::default() };
            self.trip.phases.queue = now.saturating_sub(scheduled);
            self.now = now.max(scheduled);
            self.if_cut_off = Some(Outcome::Dropped);
            worker.under_way.update(|count| count + 1);

            let deadline = scheduled + worker.stage.workload.load.deadline.0;
            let outcome = match (superseded, now >= deadline) {
                (true, _) => Outcome::Skipped,
                (false, true) => Outcome::TimedOut,
                (false, false) => self.perform(deadline).await,
            };
            self.conclude(outcome);
        }
    }

    /// Makes attempts until one decides the operation, or no more are allowed.
    async fn perform(&mut self, deadline: Nanos) -> Outcome {
        self.meter.deadline.set(deadline);
        self.trip.contended = self.worker.stage.ledger.begin(&self.operation);
        if self.operation.kind == Kind::Read {
            self.worker.stage.ledger.note_least_versions(&self.operation, &mut self.least_versions);
        }
        loop {
            self.trip.attempts += 1;
            self.if_cut_off = Some(Outcome::Failed);
            let result = self.attempt(deadline).await;
            let stage = &self.worker.stage;
            let is_job = self.operation.kind == Kind::Job;
            let spent = is_job || stage.retry.attempts.is_some_and(|most| self.trip.attempts >= most.into());
            let losses = std::mem::take(&mut self.losses_in_a_row) + 1;
            let (delay, if_last) = match result {
                Ok(outcome) => return outcome,
                Err(Failure::TimedOut) => return Outcome::TimedOut,
                Err(Failure::Torn) => return Outcome::Failed,
                Err(Failure::Unknown(cause)) => {
                    stage.first_loss.get_or_init(|| cause);
                    return Outcome::Unknown;
                }
                Err(Failure::Fatal(cause)) => {
                    stage.fatal.get_or_init(|| cause);
                    stage.stop(self.now);
                    return Outcome::Failed;
                }
                Err(Failure::Lost(cause)) => {
                    stage.first_loss.get_or_init(|| cause);
                    self.trip.retries.connection += 1;
                    self.losses_in_a_row = losses;
                    (self.delays.after_losses(losses), Outcome::Failed)
                }
                Err(Failure::Retry(reason)) => {
                    self.trip.retries.count(reason);
                    if spent {
                        return if is_job { Outcome::Skipped } else { Outcome::GaveUp };
                    }
                    (self.delays.after(self.trip.attempts), Outcome::TimedOut)
                }
            };
            self.rest_until((self.now + delay).min(deadline)).await;
            self.trip.phases.backoff += self.lap();
            if spent || self.now >= deadline {
                return if_last;
            }
        }
    }

    async fn attempt(&mut self, deadline: Nanos) -> Result<Outcome, Failure> {
        self.records.clear();
        let entered = self.strategy.enter(&self.operation, deadline, &mut self.records).await;
        self.trip.phases.acquire += self.lap();
        let result = match entered {
            Ok(()) if self.operation.already_ran(&self.records) => Ok(Outcome::Skipped),
            Ok(()) => match self.hold().await {
                Some(result) => result,
                None => return Ok(Outcome::Failed),
            },
            Err(failure) => Err(failure),
        };
        self.step_out();
        let left = self.strategy.leave().await;
        self.trip.phases.release += self.lap();
        self.trip.leases.expired += u64::from(left.lease_expired);
        self.trip.leases.not_owned += u64::from(left.not_owner);
        result
    }

    /// From the read to just before the release; none if the holder crashed.
    async fn hold(&mut self) -> Option<Result<Outcome, Failure>> {
        let worker = self.worker.clone();
        let (clock, ledger, read_at) = (&worker.clock, &worker.stage.ledger, self.now);
        if self.strategy.exclusion() != Exclusion::Never {
            ledger.step_in(&self.operation);
            self.inside = true;
        }
        if self.operation.kind == Kind::Read {
            ledger.check_read(&self.operation, &self.records, &self.least_versions);
        }
        if self.watches_orphans {
            self.adopt_orphans();
        }
        let fault = self.operation.fault.take();
        self.trip.struck |= fault.is_some();
        if fault == Some(HolderFault::Disconnect) {
            self.strategy.disconnect();
        }
        match self.operation.work {
            0 => yield_now().await,
            work => self.strategy.hold(async { _ = clock.sleep_until(read_at + work).await }).await,
        }
        if let Some(HolderFault::PauseBeforeCommit(length)) = fault {
            self.strategy.stall(async { _ = clock.sleep(length).await }).await;
        }
        self.trip.phases.work += self.lap();

        let granted = self.operation.apply(&self.records, &mut self.writes);
        if let Some(HolderFault::Crash { silent }) = fault {
            self.crash(granted, silent).await;
            return None;
        }
        let result = match self.operation.kind {
            Kind::Read => Ok(Outcome::Committed),
            _ if !granted => Ok(Outcome::Rejected),
            _ => self.commit(read_at).await,
        };
        if let Some(HolderFault::PauseBeforeRelease(length)) = fault {
            self.strategy.stall(async { _ = clock.sleep(length).await }).await;
        }
        Some(result)
    }

    async fn commit(&mut self, read_at: Nanos) -> Result<Outcome, Failure> {
        if self.strategy.exclusion() == Exclusion::UntilCommit {
            self.step_out();
        }
        let sent_at = self.now;
        self.if_cut_off = Some(Outcome::Unknown);
        let decision = self.strategy.commit(&self.operation, &self.writes).await;
        self.if_cut_off = Some(Outcome::Failed);
        self.trip.phases.commit += self.lap();

        let (ledger, start) = (&self.worker.stage.ledger, self.worker.stage.start());
        match &decision {
            Ok(Decision::Committed) => {
                self.if_cut_off = Some(Outcome::Committed);
                self.trip.held = self.now - if self.records.is_empty() { sent_at } else { read_at };
                ledger.acknowledge(&self.operation, &self.records);
                for (&key, record) in self.operation.keys.iter().zip(&self.records) {
                    let [read_at_ns, write_sent_at_ns, acknowledged_at_ns] =
                        [read_at, sent_at, self.now].map(|time| time - start);
                    let holder = Holder {
                        client: self.place.client,
                        version_read: record.version,
                        read_at_ns,
                        write_sent_at_ns,
                        acknowledged_at_ns,
                    };
                    ledger.witness.saw(key, holder);
                }
            }
            Err(Failure::Unknown(_)) => ledger.doubt(&self.operation, &self.records),
            Err(Failure::Torn) => ledger.tear(&self.operation, &self.records),
            Err(Failure::Retry(Reason::Fenced)) => self.trip.leases.fenced_writes += 1,
            Ok(Decision::Rejected) | Err(_) => {}
        }
        decision.map(|decision| if decision == Decision::Committed { Outcome::Committed } else { Outcome::Rejected })
    }

    async fn crash(&mut self, granted: bool, silent: bool) {
        self.step_out();
        let stage = &self.worker.stage;
        stage.orphans.lock().expect("no holder panics").extend(self.operation.keys.iter().map(|&key| (key, self.now)));
        let writes = if granted && self.operation.kind != Kind::Read { &self.writes[..] } else { &[] };
        self.if_cut_off = Some(Outcome::Unknown);
        match self.strategy.abandon(&self.operation, writes, silent).await {
            Remains::Nothing => {}
            Remains::PerhapsPart => stage.ledger.doubt(&self.operation, &self.records),
            Remains::Part => stage.ledger.tear(&self.operation, &self.records),
        }
        self.trip.phases.commit += self.lap();
    }

    /// Records how long keys stood unused after their holder crashed.
    fn adopt_orphans(&self) {
        let mut orphans = self.worker.stage.orphans.lock().expect("no holder panics");
        let crashed_at = self.operation.keys.iter().filter_map(|key| orphans.remove(key)).min();
        if let Some(crashed_at) = crashed_at {
            self.worker.recorder.borrow_mut().record_takeover(self.now.saturating_sub(crashed_at));
        }
    }

    fn step_out(&mut self) {
        if std::mem::take(&mut self.inside) {
            self.worker.stage.ledger.step_out(&self.operation);
        }
    }

    async fn rest_until(&self, until: Nanos) {
        if until > self.now {
            self.worker.clock.sleep_until(until).await;
        }
        // A delay may be over before it is slept, and a retry that never yields starves the holder.
        yield_now().await;
    }

    /// The time since the last lap.
    fn lap(&mut self) -> Nanos {
        let now = self.worker.clock.now().max(self.now);
        now - std::mem::replace(&mut self.now, now)
    }

    fn conclude(&mut self, outcome: Outcome) {
        let worker = &self.worker;
        if self.trip.attempts > 0 {
            worker.stage.ledger.end(&self.operation);
        }
        self.trip.ended = self.now;
        self.trip.round_trips = self.meter.round_trips.take();
        self.trip.connection_wait = self.meter.connection_wait.take();
        worker.record(&self.operation, outcome, &self.trip);
        if outcome == Outcome::Committed {
            self.commits += u64::from(worker.stage.window().contains(self.now));
        }
        worker.under_way.update(|count| count - 1);
        self.place.free_since = self.now;
        self.if_cut_off = None;
    }
}

impl<S: Strategy> Drop for Client<S> {
    fn drop(&mut self) {
        // An operation that a stop cuts off has not failed, and only its write can matter.
        let stopped = self.worker.stage.is_stopped();
        if let Some(outcome) =
            self.if_cut_off.filter(|outcome| !stopped || matches!(outcome, Outcome::Unknown | Outcome::Committed))
        {
            if outcome == Outcome::Unknown {
                self.worker.stage.ledger.doubt(&self.operation, &self.records);
            }
            self.lap();
            self.step_out();
            self.conclude(outcome);
        }
        self.worker.recorder.borrow_mut().record_client(self.commits);
    }
}
