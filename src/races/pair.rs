//! Two clients and their database: runs calls from a chosen start, and tells what they left.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use super::cases::Start;
use super::oracle::Seen;
use super::stepper::{self, Schedule, Sent, Trace};
use super::{Actor, Call, Outline, Rules};
use crate::audit::RuleLedger;
use crate::backend::sandbox::{Diff, Sandbox};
use crate::backend::sessions::SessionWatcher;
use crate::model::{Error, Outcome};
use crate::script::Verb;
use crate::workload::{Isolation, Workload};

/// How often an operation is run in looking for its limit.
const MOST_RUNS_TO_A_LIMIT: u32 = 100;

/// All that a search works on. `data` is fresh.
pub struct Lab {
    pub actors: [Box<dyn Actor>; 2],
    pub operations: Vec<Outline>,
    pub data: Box<dyn Sandbox>,
    pub waits: Box<dyn SessionWatcher>,
    pub rules: Box<dyn Rules>,
    pub workload: Arc<Workload>,
    pub isolation: Option<Isolation>,
}

/// The data that a case starts from.
#[derive(Default)]
pub struct Prepared {
    pub diff: Diff,
    rules: RuleLedger,
    pub steps: Vec<Sent>,
    pub operations: u32,
}

/// One run, and what it left.
pub struct Ran {
    pub run: Trace,
    pub seen: Seen,
    pub rules: RuleLedger,
}

pub struct Pair {
    pub lab: Lab,
    /// How the data differs from the fresh data now.
    state: Diff,
    /// The tables in which a statement has locked, and found nothing.
    locked_gaps: BTreeSet<String>,
    starts: HashMap<Start, Option<Rc<Prepared>>>,
}

impl Pair {
    pub fn new(lab: Lab) -> Self {
        Self {
            state: vec![Default::default(); lab.data.tables().len()],
            starts: HashMap::new(),
            locked_gaps: BTreeSet::new(),
            lab,
        }
    }

    /// Runs the calls on the data as it is.
    async fn step_through(
        &mut self,
        calls: [Option<&Call>; 2],
        number: u64,
        schedule: &Schedule,
    ) -> Result<Trace, Error> {
        stepper::run(
            &mut self.lab.actors,
            calls,
            number,
            schedule,
            &mut *self.lab.waits,
        )
        .await
    }

    pub async fn execute(
        &mut self,
        start: &Prepared,
        calls: [Option<&Call>; 2],
        schedule: &Schedule,
    ) -> Result<Ran, Error> {
        self.lab.data.restore(&self.state, &start.diff).await?;
        for table in (0..self.state.len()).filter(|it| self.state[*it] != start.diff[*it]) {
            let name = self.lab.data.tables()[table].name.to_lowercase();
            if !schedule.plan.is_empty() && self.locked_gaps.contains(&name) {
                self.lab.data.purge(table).await?;
            }
        }
        let run = self.step_through(calls, 0, schedule).await?;
        let misses = run
            .steps
            .iter()
            .filter(|step| step.reply.count == 0 && !step.effects.is_plain_read());
        self.locked_gaps
            .extend(misses.flat_map(|step| step.effects.tables()).cloned());
        self.state = self.lab.data.diff().await?;
        let mut rules = start.rules.clone();
        add_to_totals(&run, &mut rules);
        let declined = |side| {
            run.of(side)
                .any(|step| step.effects.skips_locked || step.reply.refusal.is_some())
        };
        let outcomes = [0, 1].map(|side| match run.endings[side].outcome {
            Outcome::Committed => Outcome::Committed,
            Outcome::Rejected if !declined(side) => Outcome::Rejected,
            _ => Outcome::Skipped,
        });
        Ok(Ran {
            seen: Seen {
                outcomes,
                diff: self.state.clone(),
            },
            run,
            rules,
        })
    }

    fn fresh(&self) -> Diff {
        vec![Default::default(); self.state.len()]
    }

    /// Runs `call` on the fresh data, `most` times or until one run goes otherwise than the first.
    async fn repeat(&mut self, call: &Call, most: u32) -> Result<Prepared, Error> {
        let fresh = self.fresh();
        self.lab.data.restore(&self.state, &fresh).await?;
        let (mut prepared, mut first) = (Prepared::default(), None);
        while prepared.operations < most {
            let run = self
                .step_through(
                    [Some(call), None],
                    2 + u64::from(prepared.operations),
                    &Schedule::serial(0),
                )
                .await?;
            let is_idle = |step: &Sent| step.verb == Verb::Write && step.reply.count == 0;
            let shape =
                Vec::from_iter(run.steps.iter().map(|step| (step.site.line, is_idle(step))));
            if run.endings[0].outcome != Outcome::Committed
                || *first.get_or_insert(shape.clone()) != shape
            {
                break;
            }
            add_to_totals(&run, &mut prepared.rules);
            prepared.steps.extend(run.steps);
            prepared.operations += 1;
        }
        self.state = self.lab.data.diff().await?;
        Ok(Prepared {
            diff: self.state.clone(),
            ..prepared
        })
    }

    /// None if it would be the same as the fresh data, or there is no limit to be near.
    pub async fn prepare(&mut self, start: &Start) -> Result<Option<Rc<Prepared>>, Error> {
        if let Some(known) = self.starts.get(start) {
            return Ok(known.clone());
        }
        let prepared = match start {
            Start::Fresh => Some(Prepared {
                diff: self.fresh(),
                ..Prepared::default()
            }),
            Start::AfterOne(call) => {
                Some(self.repeat(call, 1).await?).filter(|it| it.operations > 0)
            }
            Start::NearLimit(call) => match self
                .repeat(call, MOST_RUNS_TO_A_LIMIT + 1)
                .await?
                .operations
            {
                limit @ 2..=MOST_RUNS_TO_A_LIMIT => Some(self.repeat(call, limit - 1).await?),
                _ => None,
            },
        };
        Ok(self
            .starts
            .entry(start.clone())
            .or_insert(prepared.map(Rc::new))
            .clone())
    }
}

fn add_to_totals(run: &Trace, rules: &mut RuleLedger) {
    for ending in run
        .endings
        .iter()
        .filter(|it| it.outcome == Outcome::Committed)
    {
        rules.add(&ending.changes, true);
    }
}
