//! Runs two operations under one schedule. Each client stops before each move, until it is let go on.

use futures_util::future::join;
use tokio::sync::watch;

use super::cases::Schedule;
use crate::audit::BrokenAssertion;
use crate::backend::sandbox::Sandbox;
use crate::backend::{QueryError, ServerReply};
use crate::clock::Clock;
use crate::model::{Error, Failure, MILLISECOND, Nanos, Operation, Outcome, Reason, SECOND};
use crate::results::figures::counted;
use crate::results::race::{self, Step};
use crate::script::{Dice, Sql, Syntax, Variables, Verb};
use crate::strategy::interpreter::{Event, Host, Interpreter, Move, Shared};
use crate::workload::Changes;

/// An operation that backs off more often than this gives up.
pub const MOST_RETRIES: u32 = 30;
const LONGEST_STATEMENT: Nanos = 10 * SECOND;
/// How soon the server is asked whether a statement is blocked. It decides nothing.
const FIRST_LOOK: Nanos = 2 * MILLISECOND;
const LAST_LOOK: Nanos = 50 * MILLISECOND;

/// A step, with what the search needs to know of it.
#[derive(Clone)]
pub struct Traced {
    pub step: Step,
    pub action: Action,
    /// The rows that it returned or matched; none if it failed.
    pub count: Option<u64>,
    pub is_deadlock: bool,
}

#[derive(Clone)]
pub enum Action {
    Statement(Box<Sql>),
    Lock,
    Unlock,
    RollBack,
}

impl Action {
    pub fn mentions(&self, words: &[&str]) -> bool {
        matches!(self, Self::Statement(sql) if sql.words().iter().any(|it| it.is_any(words)))
    }

    pub fn is(&self, verb: Verb) -> bool {
        matches!(self, Self::Statement(sql) if sql.verb == verb)
    }
}

/// How one operation went.
#[derive(Clone)]
pub struct Ending {
    pub outcome: Outcome,
    pub moves: usize,
    /// The step whose error ended it.
    pub error: Option<Step>,
    pub changes: Changes,
    pub broken: Vec<BrokenAssertion>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Running,
    Ready,
    /// It has backed off, so the other goes first if it can.
    Yielding,
    Ended,
}

#[derive(Default)]
struct Board {
    states: [State; 2],
    trace: Vec<Traced>,
    /// The place in the trace of each client's latest step.
    latest: [usize; 2],
    /// Whether a statement is being cancelled to end a deadlock.
    is_cancelling: bool,
}

impl Board {
    fn running(&self) -> Vec<usize> {
        (0..2)
            .filter(|it| self.states[*it] == State::Running)
            .collect()
    }

    fn latest(&mut self, side: usize) -> &mut Traced {
        &mut self.trace[self.latest[side]]
    }
}

struct Gate<'a> {
    board: &'a watch::Sender<Board>,
    side: usize,
    operation: &'a Operation,
    name: String,
    shared: &'a Shared,
    ending: Ending,
    retries: u32,
    has_backed_off: bool,
    /// Whether the latest step was one that the other client cannot notice.
    goes_on: bool,
}

impl Host for Gate<'_> {
    fn operation(&self) -> &Operation {
        self.operation
    }

    fn rows_wanted(&self) -> usize {
        1
    }

    async fn before(&mut self, step: Move<'_>, _: &Variables) -> Result<(), Failure> {
        let (action, line, statement) = match step {
            Move::Statement { sql, values, .. } => (
                Action::Statement(sql.clone().into()),
                sql.line,
                sql.render(|place| {
                    let literal = values[place].literal(sql.syntax);
                    self.shared
                        .setup
                        .workload
                        .marked(&values[place], &literal, true)
                }),
            ),
            Move::Lock { line } => (Action::Lock, line, "\\lock".into()),
            Move::Unlock { line } => (Action::Unlock, line, "\\unlock".into()),
            Move::RollBack => (Action::RollBack, 0, "ROLLBACK".into()),
        };
        let is_unnoticed = (action.is(Verb::Begin) || action.is(Verb::Setting))
            && !action.mentions(&["SNAPSHOT", "LOCK", "UNLOCK", "ROLLBACK", "SELECT"]);
        if !std::mem::replace(&mut self.goes_on, is_unnoticed) {
            let state = if std::mem::take(&mut self.has_backed_off) {
                State::Yielding
            } else {
                State::Ready
            };
            self.board
                .send_modify(|board| board.states[self.side] = state);
            _ = self
                .board
                .subscribe()
                .wait_for(|board| board.states[self.side] == State::Running)
                .await;
            self.ending.moves += 1;
        }
        let step = Step {
            client: [race::Client::A, race::Client::B][self.side],
            operation: self.name.clone(),
            line: Some(line).filter(|line| *line > 0),
            statement,
            result: String::new(),
            waited: false,
        };
        self.board.send_modify(|board| {
            board.latest[self.side] = board.trace.len();
            board.trace.push(Traced {
                step,
                action,
                count: Some(0),
                is_deadlock: false,
            });
        });
        Ok(())
    }

    fn after(&mut self, event: Event<'_>) {
        match event {
            Event::Answered { sql, answer, rows } => self.board.send_modify(|board| {
                if answer.is_err() && std::mem::take(&mut board.is_cancelling) {
                    *answer = Err(deadlock(sql.syntax));
                }
                let traced = board.latest(self.side);
                traced.step.result = described(sql, answer, self.shared.marked_row(self.operation.class, sql, rows));
                traced.count = answer.as_ref().ok().copied();
                traced.is_deadlock = matches!(answer, Err(error) if error.failure == Failure::Retry(Reason::Deadlock));
                self.ending.error = answer.is_err().then(|| traced.step.clone());
            }),
            Event::LockWasBusy => self.board.send_modify(|board| {
                let traced = board.latest(self.side);
                (traced.step.result, traced.count) = ("busy".into(), None);
            }),
            Event::Broke(assertion) => self.ending.broken.push(assertion),
            _ => {}
        }
    }

    async fn back_off(&mut self, _: Reason) -> Result<(), Outcome> {
        (self.has_backed_off, self.goes_on, self.retries) = (true, false, self.retries + 1);
        if self.retries > MOST_RETRIES {
            Err(Outcome::GaveUp)
        } else {
            Ok(())
        }
    }
}

/// What the server would answer, once it had waited long enough to look for a deadlock.
fn deadlock(syntax: Syntax) -> QueryError {
    let [code, sqlstate, message] = match syntax {
        Syntax::Postgres => ["40P01", "40P01", "deadlock detected"],
        Syntax::MySql => ["1213", "40001", "deadlock found"],
    }
    .map(String::from);
    QueryError {
        failure: Failure::Retry(Reason::Deadlock),
        reply: Some(Box::new(ServerReply {
            code,
            sqlstate,
            message,
        })),
    }
}

fn described(sql: &Sql, answer: &Result<u64, QueryError>, row: Option<String>) -> String {
    match (answer, row) {
        (
            Err(QueryError {
                reply: Some(reply), ..
            }),
            _,
        ) => format!("error {}: {}", reply.code, reply.message),
        (Err(error), _) => Error::from(error.failure.clone()).to_string(),
        (Ok(1), Some(row)) => row,
        (Ok(count), _) if matches!(sql.verb, Verb::Read | Verb::Write) => counted(*count, "row"),
        _ => String::new(),
    }
}

/// One client's part in a schedule.
pub struct Part<'a> {
    pub interpreter: &'a mut Interpreter,
    pub operation: Operation,
    pub dice: Dice,
}

async fn perform(
    part: Option<Part<'_>>,
    side: usize,
    board: &watch::Sender<Board>,
) -> Result<Ending, Error> {
    let mut ending = Ending {
        outcome: Outcome::Skipped,
        moves: 0,
        error: None,
        changes: Changes::new(),
        broken: Vec::new(),
    };
    let mut result = Ok(Outcome::Skipped);
    if let Some(Part {
        interpreter,
        operation,
        dice,
    }) = part
    {
        let shared = interpreter.shared.clone();
        let name = shared.scripts.programs[operation.class].operation.clone();
        let mut gate = Gate {
            board,
            side,
            operation: &operation,
            name,
            shared: &shared,
            ending,
            retries: 0,
            has_backed_off: false,
            goes_on: false,
        };
        result = loop {
            match interpreter.run(dice.clone(), &mut gate).await {
                Err(Failure::Retry(reason)) => match gate.back_off(reason).await {
                    Ok(()) => {}
                    Err(outcome) => break Ok(outcome),
                },
                Err(Failure::Failed(_) | Failure::TimedOut) => break Ok(Outcome::Failed),
                result => break result.map_err(Error::from),
            }
        };
        ending = gate.ending;
        ending.changes = shared
            .compiled()
            .changes(operation.class, &interpreter.machine.variables);
    }
    board.send_modify(|board| board.states[side] = State::Ended);
    result.map(|outcome| Ending { outcome, ..ending })
}

pub struct Run {
    pub trace: Vec<Traced>,
    pub endings: [Ending; 2],
}

/// A client without a part does nothing.
pub async fn run(
    parts: [Option<Part<'_>>; 2],
    schedule: &Schedule,
    sandbox: &mut dyn Sandbox,
    clock: &Clock,
) -> Result<Run, Error> {
    let board = watch::Sender::new(Board::default());
    let [a, b] = parts;
    let mut scheduler = Scheduler {
        board: &board,
        sandbox,
        clock,
    };
    let clients = async { Ok(join(perform(a, 0, &board), perform(b, 1, &board)).await) };
    // The scheduler is never dropped in the middle of a query, which would spoil its connection.
    let ((a, b), ()) = tokio::try_join!(clients, scheduler.follow(schedule))?;
    Ok(Run {
        endings: [a?, b?],
        trace: board.send_replace(Board::default()).trace,
    })
}

struct Scheduler<'a> {
    board: &'a watch::Sender<Board>,
    sandbox: &'a mut dyn Sandbox,
    clock: &'a Clock,
}

impl Scheduler<'_> {
    fn state(&self, side: usize) -> State {
        self.board.borrow().states[side]
    }

    async fn follow(&mut self, schedule: &Schedule) -> Result<(), Error> {
        self.settle().await?;
        let mut side = schedule.first;
        for &moves in &schedule.turns {
            for _ in 0..moves {
                if self.state(side) == State::Ready {
                    self.step(side).await?;
                }
            }
            side = 1 - side;
        }
        loop {
            let in_state = |state| {
                [side, 1 - side]
                    .into_iter()
                    .find(|it| self.state(*it) == state)
            };
            side = match [State::Ready, State::Yielding, State::Running].map(in_state) {
                [Some(side), ..] => side,
                [None, None, None] => return Ok(()),
                // Each waits for the other: on the server, or one there and one for the outside lock.
                [None, other, Some(_)] if other.is_none_or(|other| self.polls_lock(other)) => {
                    self.end_deadlock(other.is_some()).await?;
                    continue;
                }
                // If both have backed off, they take turns.
                _ if self.state(1 - side) == State::Yielding => 1 - side,
                _ => side,
            };
            self.step(side).await?;
        }
    }

    fn polls_lock(&self, side: usize) -> bool {
        let board = self.board.borrow();
        let latest = &board.trace[board.latest[side]];
        matches!(latest.action, Action::Lock) && latest.count.is_none()
    }

    async fn step(&mut self, side: usize) -> Result<(), Error> {
        self.board
            .send_modify(|board| board.states[side] = State::Running);
        self.settle().await
    }

    /// Returns once each client is before a move, at its end, or blocked by the server's own word.
    async fn settle(&mut self) -> Result<(), Error> {
        let (mut changes, mut pause) = (self.board.subscribe(), FIRST_LOOK);
        let limit = self.clock.now() + LONGEST_STATEMENT;
        loop {
            let is_idle = changes.wait_for(|board| board.running().is_empty());
            if self
                .clock
                .before(self.clock.now() + pause, is_idle)
                .await
                .is_some()
            {
                return Ok(());
            }
            changes.mark_unchanged();
            // Alone, a statement can be blocked only by somebody who is no part of the search.
            let has_rival = !self.board.borrow().states.contains(&State::Ended);
            let blocked = if has_rival {
                self.sandbox.blocked().await?.len()
            } else {
                0
            };
            let sides = self.board.borrow().running();
            if sides.is_empty()
                || (blocked >= sides.len() && !changes.has_changed().unwrap_or(false))
            {
                self.board.send_modify(|board| {
                    sides
                        .iter()
                        .for_each(|side| board.latest(*side).step.waited = true)
                });
                return Ok(());
            }
            if self.clock.now() > limit {
                let board = self.board.borrow();
                let Step {
                    operation, line, ..
                } = &board.trace[board.latest[sides[0]]].step;
                return Err(Error::Input(format!(
                    "line {} of {operation} did not end within {} s, although the other client did not block it; shorten it",
                    line.unwrap_or(0),
                    LONGEST_STATEMENT / SECOND
                )));
            }
            pause = (2 * pause).min(LAST_LOOK);
        }
    }

    async fn end_deadlock(&mut self, is_partly_outside: bool) -> Result<(), Error> {
        let mut changes = self.board.subscribe();
        let blocked = self.sandbox.blocked().await?;
        let is_cycle = blocked.len() == if is_partly_outside { 1 } else { 2 };
        if is_cycle && !changes.has_changed().unwrap_or(false) {
            if is_partly_outside || blocked.iter().any(|it| !it.is_watched) {
                self.board.send_modify(|board| board.is_cancelling = true);
                changes.mark_unchanged();
                self.sandbox.cancel(&blocked[0]).await?;
            }
            _ = changes.changed().await;
        }
        self.settle().await
    }
}
