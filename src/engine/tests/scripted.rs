//! A scripted strategy, and a trial of it on a paused clock.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::audit::{Audit, Auditor};
use crate::clock::Clock;
use crate::engine::*;
use crate::metrics::{Counts, Tally};
use crate::model::*;
use crate::workload::{Source, Workload};

/// One record behind one first-come, first-served lock, and ways to misbehave.
#[derive(Default)]
pub struct Script {
    pub unguarded: bool,
    /// A busy lock is a retry, so whoever asks at the right moment gets it.
    pub polls: bool,
    /// The server answers nothing between these times.
    pub stall: std::ops::Range<Nanos>,
    pub refusal: Option<Failure>,
    pub commit_hangs: bool,
    pub lock: Arc<Mutex<()>>,
    pub record: Cell<Record>,
    pub entered: RefCell<Vec<Operation>>,
}

struct Scripted {
    script: Rc<Script>,
    clock: Clock,
    guard: Option<OwnedMutexGuard<()>>,
}

impl Steps for Scripted {
    fn exclusion(&self) -> Exclusion {
        Exclusion::UntilRelease
    }

    async fn enter(
        &mut self,
        operation: &Operation,
        deadline: Nanos,
        records: &mut Vec<Record>,
    ) -> Result<Read, Failure> {
        let script = &self.script;
        script.entered.borrow_mut().push(operation.clone());
        if script.stall.contains(&self.clock.now()) {
            self.clock.sleep_until(script.stall.end).await;
        }
        script.refusal.clone().map_or(Ok(()), Err)?;
        self.guard = match (
            script.unguarded,
            script.polls || operation.kind == Kind::Job,
        ) {
            (true, _) => None,
            (false, true) => Some(
                script
                    .lock
                    .clone()
                    .try_lock_owned()
                    .map_err(|_| Failure::Retry(Reason::Busy))?,
            ),
            (false, false) => Some(
                self.clock
                    .before(deadline, script.lock.clone().lock_owned())
                    .await
                    .ok_or(Failure::TimedOut)?,
            ),
        };
        records.push(script.record.get());
        Ok(Read::Records)
    }

    async fn commit(&mut self, _: &Operation, writes: &[Record]) -> Result<Decision, Failure> {
        self.script.record.set(writes[0]);
        if self.script.commit_hangs {
            std::future::pending::<()>().await;
        }
        Ok(Decision::Committed)
    }

    async fn leave(&mut self) -> ReleaseOutcome {
        self.guard = None;
        ReleaseOutcome::default()
    }

    async fn abandon(&mut self, _: &Operation, _: &[Record], _: bool) -> PartialWrite {
        self.guard = None;
        PartialWrite::Nothing
    }

    fn disconnect(&mut self) {}
}

pub struct Run {
    pub workload: Arc<Workload>,
    pub tally: Tally,
    pub counts: Counts,
    pub audit: Audit,
    pub script: Rc<Script>,
    pub took: Nanos,
}

/// `settings` are overrides, apart by spaces.
pub async fn run_on(workers: u32, script: Script, settings: &str) -> Run {
    let text = "seed = 7\nkeys.count = 1\nload.warmup = '0s'\noperation.op.kind = 'increment'\n[strategy.scripted]";
    let overrides: Vec<_> = settings
        .split_whitespace()
        .map(|setting| setting.parse().unwrap())
        .collect();
    let workload = Arc::new(Source::new("test", text).with(&overrides).load().unwrap());
    let state = Arc::new(TrialState::new(workload.clone(), &workload.strategy[0], 0));
    let script = Rc::new(script);
    let clock = Clock::paused();
    script.record.set(Record {
        value: workload.key_space()[0].initial,
        version: 0,
    });
    state.open(0);
    let reports = join_all(Partition::WHOLE.split(workers).map(|part| {
        let client = |_| {
            (
                Stepwise::new(Scripted {
                    script: script.clone(),
                    clock: clock.clone(),
                    guard: None,
                }),
                Rc::default(),
            )
        };
        work(
            state.clone(),
            clock.clone(),
            part,
            part.among(workload.load.clients).map(client).collect(),
        )
    }));
    let mut tally = Tally::default();
    reports
        .await
        .iter()
        .for_each(|report| tally.add(&report.tally));
    let mut auditor = Auditor::new(&state.ledger, true, state.ticks_due());
    auditor.see(0, script.record.get());
    let counts = tally.metrics.counts;
    assert_eq!(tally.profile.latency_us.all.count, counts.outcomes.offered);
    assert_eq!(counts.outcomes.ended(), counts.outcomes.offered);
    Run {
        workload,
        tally,
        counts,
        audit: Audit::join([auditor.finish(Retention::Kept), state.ledger.check_reads()]),
        script,
        took: clock.now(),
    }
}

pub async fn run(script: Script, settings: &str) -> Run {
    run_on(1, script, settings).await
}
