//! Two clients and their data: runs calls from a chosen start, and tells what they changed.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::Instant;

use super::stepper::{self, Schedule, Sent, Trace};
use super::{Actor, Call, Outline, Rules};
use crate::audit::{Audit, AuditStatus, RuleLedger};
use crate::backend::sandbox::{Diff, FurtherTable, Sandbox, TableShape};
use crate::backend::sessions::SessionWatcher;
use crate::model::{Error, Outcome};
use crate::workload::{Isolation, Workload};

/// All that a search works with, but for the data.
pub struct Lab {
    pub actors: [Box<dyn Actor>; 2],
    pub operations: Vec<Outline>,
    pub waits: Box<dyn SessionWatcher>,
    pub rules: Box<dyn Rules>,
    pub workload: Arc<Workload>,
    pub isolation: Option<Isolation>,
    pub effort: Effort,
    /// The actors' data on another server.
    pub further_table: Option<Box<dyn FurtherTable>>,
    /// Whether an actor may remember an earlier run, as a service does in a cache.
    pub has_memory: bool,
}

/// How many runs alone are spent on learning an operation. They are counts, and not times, so that a
/// search gives the same answer on every machine.
#[derive(Clone, Copy)]
pub struct Effort {
    pub draws: u64,
    pub repeats: u64,
    pub walks: u64,
}

impl Effort {
    pub const FULL: Self = Self {
        draws: 100,
        repeats: 200,
        walks: 8,
    };
}

/// Why a search does not go on.
pub enum Stop {
    OutOfTime,
    FoundEnough,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// The data that a run starts from, and how it came about.
#[derive(Default, Clone)]
pub struct Start {
    /// From the fresh data.
    pub diff: Diff,
    pub ledger: RuleLedger,
    pub history: Vec<Event>,
}

#[derive(Clone)]
pub enum Event {
    /// An operation ran alone.
    Ran(usize, Rc<Run>),
    /// Numbers were moved on as so many runs would have.
    Moved(Diff, i128),
}

impl Start {
    pub fn push(&mut self, event: Event) {
        match &event {
            Event::Ran(_, run) => {
                self.diff.merge(&run.diff, 1);
                run.add_to(&mut self.ledger);
            }
            Event::Moved(diff, _) => self.diff.merge(diff, 1),
        }
        self.history.push(event);
    }

    /// Whether whole operations made it, so that the checks must hold on it.
    pub fn is_real(&self) -> bool {
        self.history
            .iter()
            .all(|event| matches!(event, Event::Ran(_, run) if !run.is_partial()))
    }

    pub fn is_moved(&self) -> bool {
        self.history
            .iter()
            .any(|event| matches!(event, Event::Moved(..)))
    }
}

#[derive(derive_more::Deref)]
pub struct Run {
    #[deref]
    pub trace: Trace,
    /// From its start.
    pub diff: Diff,
    pub ended_at: Timestamp,
}

impl Run {
    pub fn is_partial(&self) -> bool {
        self.endings.iter().any(|ending| ending.is_partial)
    }

    /// An operation that failed may have committed a part, so its change is uncertain.
    fn add_to(&self, ledger: &mut RuleLedger) {
        for ending in &self.endings {
            match ending.outcome {
                _ if ending.is_partial => ledger.add(&ending.changes, false),
                Outcome::Committed => ledger.add(&ending.changes, true),
                Outcome::Rejected | Outcome::Skipped => {}
                _ => ledger.add(&ending.changes, false),
            }
        }
    }
}

pub struct Bench<'a> {
    pub lab: &'a mut Lab,
    pub data: &'a mut dyn Sandbox,
    /// Whether the actors must forget before each run.
    pub forgets: bool,
    until: Instant,
    /// How the data differs from the fresh data now.
    state: Diff,
    /// The tables in which a statement has locked, and found nothing.
    locked_gaps: BTreeSet<String>,
    /// The tables from which rows were removed since their last purge.
    unpurged: BTreeSet<usize>,
}

impl<'a> Bench<'a> {
    pub fn new(lab: &'a mut Lab, data: &'a mut dyn Sandbox, until: Instant) -> Self {
        let (state, locked_gaps, unpurged) = Default::default();
        Self {
            lab,
            data,
            forgets: false,
            until,
            state,
            locked_gaps,
            unpurged,
        }
    }

    pub fn tables(&self) -> &[TableShape] {
        self.data.tables()
    }

    pub async fn go_to(&mut self, target: &Diff) -> Result<(), Error> {
        let change = target.minus(&self.state);
        if !change.is_empty() {
            self.data.apply(&change).await?;
            let shrinks =
                |table: &usize| change.rows(*table, -1).count() > change.rows(*table, 1).count();
            self.unpurged
                .extend(change.tables().into_iter().filter(shrinks));
            self.state = target.clone();
        }
        Ok(())
    }

    /// Runs the calls on the data as it is, which is that of `start` unless they follow another run.
    pub async fn go_on(
        &mut self,
        start: &Start,
        calls: [Option<&Call>; 2],
        schedule: &Schedule,
    ) -> Result<Run, Stop> {
        if Instant::now() > self.until {
            return Err(Stop::OutOfTime);
        }
        let (lab, number) = (&mut *self.lab, 2 * start.history.len() as u64);
        let trace = stepper::run(&mut lab.actors, calls, number, schedule, &mut *lab.waits).await?;
        let is_miss = |step: &&Sent| step.reply.count == 0 && !step.effects.is_plain_read();
        let misses = trace.steps.iter().filter(is_miss);
        self.locked_gaps
            .extend(misses.flat_map(|step| step.effects.tables()).cloned());
        let diff = self.data.take_changes().await?;
        self.state.merge(&diff, 1);
        Ok(Run {
            trace,
            diff,
            ended_at: Timestamp::now(),
        })
    }

    pub async fn run(
        &mut self,
        start: &Start,
        calls: [Option<&Call>; 2],
        schedule: &Schedule,
    ) -> Result<Run, Stop> {
        self.go_to(&start.diff).await?;
        let forgetting = self
            .lab
            .actors
            .iter_mut()
            .zip(calls)
            .filter(|(_, call)| self.forgets && call.is_some());
        futures_util::future::try_join_all(forgetting.map(|(actor, _)| actor.forget())).await?;
        if !schedule.plan.is_empty() {
            for table in std::mem::take(&mut self.unpurged) {
                if self
                    .locked_gaps
                    .contains(&self.tables()[table].name.to_lowercase())
                {
                    self.data.purge(table).await?;
                }
            }
        }
        self.go_on(start, calls, schedule).await
    }

    pub async fn run_alone(&mut self, start: &Start, call: &Call) -> Result<Run, Stop> {
        self.run(start, [Some(call), None], &Schedule::serial(0))
            .await
    }

    /// The checks that the data breaks now, after `run` from `start`, and the assertions that `run` broke.
    pub async fn broken(&mut self, start: &Start, run: Option<&Run>) -> Result<Audit, Error> {
        let mut ledger = start.ledger.clone();
        run.iter().for_each(|run| run.add_to(&mut ledger));
        let mut audit = self.lab.rules.audit(self.data, &ledger).await?;
        audit
            .checks
            .retain(|_, check| check.verdict == AuditStatus::Violated);
        Ok(with_assertions(audit, run))
    }
}

pub fn with_assertions(mut audit: Audit, run: Option<&Run>) -> Audit {
    audit.assertions.clear();
    for assertion in run
        .iter()
        .flat_map(|run| &run.endings)
        .flat_map(|ending| &ending.broken)
    {
        assertion.add_to(&mut audit.assertions);
    }
    audit
}

/// What `audit` has broken and `known` has not; none if that is nothing.
pub fn newly_broken(mut audit: Audit, known: &Audit) -> Option<Audit> {
    audit
        .checks
        .retain(|name, _| !known.checks.contains_key(name));
    audit.assertions.retain(|new| {
        (known.assertions.iter())
            .all(|old| (&old.operation, old.line) != (&new.operation, new.line))
    });
    Some(audit).filter(|audit| !audit.checks.is_empty() || !audit.assertions.is_empty())
}
