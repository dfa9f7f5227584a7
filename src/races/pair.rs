//! Two clients and their database: runs calls from a chosen start, and tells what they left.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use tokio::time::{Instant, timeout};

use super::cases::{Call, Schedule, Start};
use super::oracle::Seen;
use super::stepper::{self, Action, Part, Run, Traced};
use crate::audit::RuleLedger;
use crate::backend::sandbox::{Diff, Sandbox};
use crate::backend::{ClientGroup, LONG_TIMEOUT, SHORT_TIMEOUT, Setup};
use crate::clock::Clock;
use crate::model::{Error, Operation, Outcome};
use crate::results::race::Step;
use crate::script::{Dice, Narrowing, Pick, Sql, Verb};
use crate::strategy::StrategyConfig;
use crate::strategy::interpreter::{self, Interpreter, Scripts};
use crate::workload::{Drawer, Origin};

/// How often an operation is run in looking for its limit.
const MOST_RUNS_TO_A_LIMIT: u32 = 100;
/// With these a client passes over what the other has locked, and may then find nothing to do.
const WAYS_NOT_TO_WAIT: [&str; 4] = [
    "SKIP",
    "GET_LOCK",
    "pg_try_advisory_lock",
    "pg_try_advisory_xact_lock",
];

/// The data that a case starts from.
#[derive(Default)]
pub struct Prepared {
    pub diff: Diff,
    rules: RuleLedger,
    pub steps: Vec<Step>,
    pub operations: u32,
}

/// One run, and what it left.
pub struct Ran {
    pub run: Run,
    pub seen: Seen,
    pub rules: RuleLedger,
}

pub struct Pair {
    setup: Arc<Setup>,
    clock: Clock,
    groups: Vec<ClientGroup>,
    clients: [Interpreter; 2],
    pub sandbox: Box<dyn Sandbox>,
    drawer: Drawer,
    /// How the data differs from the fresh data now.
    state: Diff,
    /// The tables in which a statement has locked, and found nothing.
    locked_gaps: BTreeSet<String>,
    starts: HashMap<Start, Option<Rc<Prepared>>>,
}

impl Pair {
    pub async fn open(
        strategy: &StrategyConfig,
        scripts: &Arc<Scripts>,
        setup: Arc<Setup>,
    ) -> Result<Self, Error> {
        let statements = scripts
            .programs
            .iter()
            .flat_map(|it| it.script.statements());
        let written = BTreeSet::from_iter(statements.flat_map(Sql::tables_at_risk));
        let sandbox = strategy.store.sandbox(&setup, written).await?;
        let clock = Clock::new(Instant::now()).map_err(|error| Error::Server(error.to_string()))?;
        // Each has a group to itself, so that it never waits for a connection.
        let groups = Vec::from_iter(
            (0..2).map(|number| ClientGroup::new(setup.clone(), clock.clone(), vec![number])),
        );
        let open = async |side: usize| {
            Ok::<_, Error>(
                interpreter::open(strategy, scripts, &groups[side])
                    .await?
                    .remove(0),
            )
        };
        Ok(Self {
            clients: [open(0).await?, open(1).await?],
            state: vec![Default::default(); sandbox.tables().len()],
            drawer: Drawer::new(&setup.workload, 0, setup.spec.order),
            starts: HashMap::new(),
            locked_gaps: BTreeSet::new(),
            setup,
            clock,
            groups,
            sandbox,
        })
    }

    pub async fn leave(&self) {
        for group in &self.groups {
            _ = timeout(SHORT_TIMEOUT, group.leave()).await;
        }
    }

    fn draw(&self, call: &Call, number: u64) -> (Operation, Dice) {
        let mut operation = Operation::default();
        self.drawer
            .draw_from(Origin::Own { class: call.class }, call.seed, &mut operation);
        (operation.number, operation.work, operation.fault) = (number, 0, None);
        let pick = call.picks.last().filter(|_| !operation.keys.is_empty());
        if let Some(&pick) = pick.filter(|pick| **pick != Pick::Drawn) {
            self.setup
                .workload
                .narrow(&mut operation, pick, self.setup.spec.order);
        }
        (
            operation,
            Dice {
                seed: call.seed,
                narrowing: Narrowing::Picks(call.picks.clone()),
            },
        )
    }

    /// Runs the calls on the data as it is.
    async fn step_through(
        &mut self,
        calls: [Option<&Call>; 2],
        first_number: u64,
        schedule: &Schedule,
    ) -> Result<Run, Error> {
        let mut drawn = [0, 1]
            .map(|side| calls[side].map(|call| self.draw(call, first_number + side as u64)))
            .into_iter();
        let parts = self.clients.each_mut().map(|interpreter| {
            let (operation, dice) = drawn.next().flatten()?;
            Some(Part {
                interpreter,
                operation,
                dice,
            })
        });
        let deadline = self.clock.now() + LONG_TIMEOUT.as_nanos() as u64;
        self.groups
            .iter()
            .for_each(|group| group.meters[0].deadline.set(deadline));
        stepper::run(parts, schedule, &mut *self.sandbox, &self.clock).await
    }

    pub async fn execute(
        &mut self,
        start: &Prepared,
        calls: [Option<&Call>; 2],
        schedule: &Schedule,
    ) -> Result<Ran, Error> {
        self.sandbox.restore(&self.state, &start.diff).await?;
        for table in (0..self.state.len()).filter(|it| self.state[*it] != start.diff[*it]) {
            let name = self.sandbox.tables()[table].name.to_lowercase();
            if !schedule.turns.is_empty() && self.locked_gaps.contains(&name) {
                self.sandbox.purge(table).await?;
            }
        }
        let run = self.step_through(calls, 0, schedule).await?;
        for traced in run.trace.iter().filter(|it| it.count == Some(0)) {
            if let Action::Statement(sql) = &traced.action
                && !sql.is_plain_select()
            {
                self.locked_gaps
                    .extend([sql.tables_read(), sql.tables_written()].concat());
            }
        }
        self.state = self.sandbox.diff().await?;
        let mut rules = start.rules.clone();
        add_to_totals(&run, &mut rules);
        let declined = |side| {
            run.trace
                .iter()
                .any(|it| it.step.client as usize == side && it.action.mentions(&WAYS_NOT_TO_WAIT))
        };
        let outcomes = [0, 1].map(|side| match run.endings[side].outcome {
            Outcome::Committed => Outcome::Committed,
            Outcome::Rejected if run.endings[side].error.is_none() && !declined(side) => {
                Outcome::Rejected
            }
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
        self.sandbox.restore(&self.state, &fresh).await?;
        let (mut prepared, mut first) = (Prepared::default(), None);
        while prepared.operations < most {
            let run = self
                .step_through(
                    [Some(call), None],
                    2 + u64::from(prepared.operations),
                    &Schedule::serial(0),
                )
                .await?;
            let is_idle = |it: &Traced| it.action.is(Verb::Write) && it.count == Some(0);
            let shape = Vec::from_iter(run.trace.iter().map(|it| (it.step.line, is_idle(it))));
            if run.endings[0].outcome != Outcome::Committed
                || *first.get_or_insert(shape.clone()) != shape
            {
                break;
            }
            add_to_totals(&run, &mut prepared.rules);
            prepared
                .steps
                .extend(run.trace.into_iter().map(|it| it.step));
            prepared.operations += 1;
        }
        self.state = self.sandbox.diff().await?;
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

fn add_to_totals(run: &Run, rules: &mut RuleLedger) {
    for ending in run
        .endings
        .iter()
        .filter(|it| it.outcome == Outcome::Committed)
    {
        rules.add(&ending.changes, true);
    }
}
