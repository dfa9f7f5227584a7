//! Runs one attempt of a script: its statements, its transaction and its outside lock. The load, the
//! dry run and the search for races differ only in their [`Host`].

mod outside_lock;
mod state;

use std::pin::pin;
use std::rc::Rc;

use super::host::{Event, Host, Upcoming};
use super::program::Program;
use super::shared::Shared;
use crate::audit::BrokenAssertion;
use crate::backend::{QueryError, ScriptSession};
use crate::model::{ErrorReply, Failure, HolderFault, Nanos, Outcome, Reason};
use crate::script::{
    Capture, Dice, Expression, Machine, Mistake, Rows, Sql, StatementKind, Step, Syntax, Value,
    Verb,
};
use crate::strategy::guard::{Guard, renewing};
use crate::workload::ErrorAction;
use state::{Effect, OutsideLock, State, Writes};

/// The code of an error that the script itself raises, and not the server.
const SCRIPT_ERROR: &str = "script";
/// PostgreSQL's answer to `FOR UPDATE` on an aggregate, a union or an outer join.
const NOT_SUPPORTED: &str = "0A000";

/// Why a script does not go on.
enum Stop {
    Ended(Outcome),
    Failed(Failure),
    /// `\retry`, which starts at line 1 whatever was committed.
    Restart,
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<Mistake> for Stop {
    fn from(mistake: Mistake) -> Self {
        failed(SCRIPT_ERROR, &mistake.message, mistake.line)
    }
}

fn failed(code: &str, message: &str, line: u32) -> Stop {
    let (code, message) = (code.into(), message.into());
    Failure::Failed(Box::new(ErrorReply {
        code,
        message,
        line: Some(line),
    }))
    .into()
}

pub struct Interpreter {
    pub shared: Rc<Shared>,
    session: Box<dyn ScriptSession>,
    guard: Option<Guard>,
    client: u32,
    pub machine: Machine,
    values: Vec<Value>,
    rows: Rows,
    lock_names: Vec<u64>,
    state: State,
}

impl Interpreter {
    pub fn new(
        shared: Rc<Shared>,
        session: Box<dyn ScriptSession>,
        guard: Option<Guard>,
        client: u32,
    ) -> Self {
        Self {
            shared,
            session,
            guard,
            client,
            machine: Machine::default(),
            values: Vec::new(),
            rows: Rows::default(),
            lock_names: Vec::new(),
            state: State::default(),
        }
    }

    /// Whether some of the latest attempt's writes are lasting, whatever its outcome.
    pub fn has_committed_write(&self) -> bool {
        self.state.effect == Effect::CommittedWrite
    }

    pub async fn session_id(&self) -> Option<u64> {
        self.session.id().await
    }

    /// It holds nothing afterwards.
    pub async fn run(&mut self, dice: Dice, host: &mut impl Host) -> Result<Outcome, Failure> {
        let shared = self.shared.clone();
        let (operation, setup) = (host.operation(), &shared.setup);
        let program = &shared.scripts.programs[operation.class];
        shared.compiled().start(
            operation,
            self.client,
            setup.first_id,
            &setup.layout.tables,
            &mut self.machine.variables,
        );
        let drawn = shared.draws.make(
            operation.class,
            &dice,
            &shared.compiled().names,
            &mut self.machine.variables,
        );
        drawn.map_err(|why| {
            Failure::fatal(format!("operation.{}.draw: {why}", program.operation))
        })?;
        (self.machine.next, self.machine.dice) = (0, dice);
        self.state = State {
            enclosures: program.is_wrapped.into(),
            ..State::default()
        };
        let result = loop {
            let stop = self
                .proceed(&shared, program, host)
                .await
                .map_or_else(|it| it, Stop::Ended);
            if self.session.in_transaction() {
                _ = host
                    .before(Upcoming::RollBack, &self.machine.variables)
                    .await;
                self.session.roll_back().await;
            }
            let is_retried = matches!(stop, Stop::Restart | Stop::Failed(Failure::Retry(_)));
            for broken in self.state.broken.drain(..).filter(|_| !is_retried) {
                host.after(Event::Broke(broken));
            }
            match (stop, self.state.checkpoint.clone()) {
                (Stop::Ended(outcome), _) => break Ok(outcome),
                (Stop::Restart, _) => break Err(Failure::Retry(Reason::Conflict)),
                (Stop::Failed(Failure::Retry(reason)), Some(checkpoint)) => {
                    if let Err(outcome) = host.back_off(reason).await {
                        break Ok(outcome);
                    }
                    self.machine = checkpoint;
                    self.state.enclosures = 0;
                    self.state.end_transaction();
                }
                // Another attempt would repeat what is committed.
                (Stop::Failed(Failure::Lost(cause)), Some(_)) => {
                    break Err(Failure::Unknown(cause));
                }
                (Stop::Failed(failure), _) => break Err(failure),
            }
        };
        self.unlock(0, host).await;
        if program.takes_session_locks && result != Ok(Outcome::Committed) {
            self.session.free_locks().await;
        }
        self.session.finish().await;
        result
    }

    async fn proceed(
        &mut self,
        shared: &Shared,
        program: &Program,
        host: &mut impl Host,
    ) -> Result<Outcome, Stop> {
        let mut last_line = 0;
        while let Some((step, line)) = self
            .machine
            .advance(&program.script, &shared.compiled().names)?
        {
            last_line = line;
            match step {
                Step::Sql(sql) => self.statement(shared, program, sql, host).await?,
                Step::Sleep(length) => renewing(&mut self.guard, pin!(host.sleep(length))).await,
                Step::Broken { condition, text } => {
                    self.note_broken(program, line, condition, text)
                }
                Step::Reject => return Ok(Outcome::Rejected),
                Step::Retry => return Err(Stop::Restart),
                Step::Lock => self.enter(program, line, host).await?,
                // The transaction that a strategy adds ends first, as it would inside a lock.
                Step::Unlock
                    if program.is_wrapped && self.machine.next == program.script.commands.len() => {
                }
                Step::Unlock => self.unlock(line, host).await,
                Step::Open => self.state.enclosures += 1,
                Step::Close => self.close(shared, program, line, host).await?,
            }
        }
        self.state.enclosures = 1;
        self.close(shared, program, last_line, host).await?;
        if self.session.in_transaction() {
            return Err(Mistake::at(
                last_line,
                "the script ends inside a transaction; add COMMIT",
            )
            .into());
        }
        Ok(match self.state.effect {
            Effect::RolledBack => Outcome::Rejected,
            Effect::Nothing | Effect::CommittedWrite => Outcome::Committed,
        })
    }

    async fn close(
        &mut self,
        shared: &Shared,
        program: &Program,
        line: u32,
        host: &mut impl Host,
    ) -> Result<(), Stop> {
        self.state.enclosures = self.state.enclosures.saturating_sub(1);
        if self.state.enclosures == 0 && self.state.is_implicit {
            self.send(program, &shared.commit, line, host).await?;
        }
        Ok(())
    }

    async fn statement(
        &mut self,
        shared: &Shared,
        program: &Program,
        written: &Sql,
        host: &mut impl Host,
    ) -> Result<(), Stop> {
        let (class, line) = (host.operation().class, written.line);
        if self.state.lock == OutsideLock::NotYetAsked
            && (!program.places_lock || !program.takes_lock)
        {
            self.enter(program, line, host).await?;
        }
        // A procedure may commit for itself.
        let is_held = host.holds_commits()
            && written.verb == Verb::Write
            && !self.session.in_transaction()
            && !matches!(
                written.effects.kind,
                StatementKind::Call | StatementKind::Definition
            );
        self.state.enclosures += u32::from(is_held);
        // MySQL takes the mode of a transaction only before that begins.
        let comes_first = written.effects.sets_transaction && written.syntax == Syntax::MySql;
        if self.state.enclosures > 0 && !self.session.in_transaction() && !comes_first {
            self.send(program, &shared.begin, line, host).await?;
            self.state.is_implicit = true;
        }
        // A lock that belongs to the transaction has begun it already.
        if written.verb == Verb::Begin
            && std::mem::take(&mut self.state.is_implicit)
            && written.effects.names.len() <= 2
        {
            return Ok(());
        }
        if written.verb == Verb::Write && self.state.writes == Writes::NoneYet {
            self.state.writes = Writes::Settled;
            self.before_first_write(host).await;
        }
        let locked = program.locked[self.machine.next - 1].as_ref();
        let locked = locked.filter(|_| !shared.unlockable.has(class, line));
        let sql = locked.unwrap_or(written);
        let count = match self.send(program, sql, line, host).await {
            Err(Stop::Failed(Failure::Failed(error)))
                if locked.is_some() && error.code == NOT_SUPPORTED =>
            {
                shared.unlockable.add(class, line);
                return Err(Failure::Retry(Reason::Conflict).into());
            }
            Ok(0)
                if locked.is_some()
                    && shared.scripts.polls_rows()
                    && matches!(sql.capture, Capture::OneRow(_)) =>
            {
                return Err(Failure::Retry(Reason::Busy).into());
            }
            count => count?,
        };
        if let Some(HolderFault::Crash { silent }) = self.state.fault {
            host.after(Event::Crashing);
            self.session.sever(silent);
            self.guard
                .iter_mut()
                .for_each(|guard| guard.abandon(silent));
            self.state.lock = OutsideLock::NotHeld;
            return Err(Stop::Ended(Outcome::Failed));
        }
        if is_held {
            let rows = self.rows.clone();
            self.close(shared, program, line, host).await?;
            self.rows = rows;
        }
        self.machine
            .answer(sql, count, &self.rows, &shared.compiled().names)?;
        let is_last = self.machine.next == program.script.commands.len();
        if self.has_committed_write()
            && matches!(sql.verb, Verb::Write | Verb::Commit)
            && !self.session.in_transaction()
            && !is_last
        {
            self.state.checkpoint = Some(self.machine.clone());
        }
        Ok(())
    }

    /// The operation's `work` and its holder's faults come between its reads and its writes.
    async fn before_first_write(&mut self, host: &mut impl Host) {
        self.state.fault = host.take_fault();
        match (self.state.fault, &mut self.guard) {
            (Some(HolderFault::Disconnect), Some(guard)) => guard.lock.disconnect(),
            (Some(HolderFault::Disconnect), None) => self.session.sever(false),
            _ => {}
        }
        let work = host.operation().work;
        if work > 0 {
            renewing(&mut self.guard, pin!(host.sleep(work))).await;
        }
        if let Some(HolderFault::PauseBeforeCommit(length)) = self.state.fault {
            self.stall(length, host).await;
        }
    }

    async fn stall(&mut self, length: Nanos, host: &mut impl Host) {
        self.guard.iter_mut().for_each(|guard| guard.lock.stall());
        host.sleep(length).await;
    }

    async fn send(
        &mut self,
        program: &Program,
        sql: &Sql,
        line: u32,
        host: &mut impl Host,
    ) -> Result<u64, Stop> {
        let bound = sql.bind(
            &self.machine.variables,
            &self.shared.compiled().names,
            &mut self.values,
        );
        bound.map_err(|why| Mistake::at(line, why))?;
        let commits = match sql.verb {
            Verb::Commit => self.state.writes == Writes::Uncommitted,
            verb => verb == Verb::Write && !self.session.in_transaction(),
        };
        let values = &self.values;
        host.before(
            Upcoming::Statement {
                sql,
                values,
                commits,
            },
            &self.machine.variables,
        )
        .await?;
        self.rows.kept.clear();
        self.rows.most = host
            .rows_wanted()
            .max((sql.capture != Capture::Nothing).into());
        let rows = (self.rows.most > 0).then_some(&mut self.rows as _);
        let mut answer = renewing(&mut self.guard, self.session.query(sql, values, rows)).await;
        host.after(Event::Answered {
            sql,
            answer: &mut answer,
            rows: &self.rows,
        });
        let count = answer.map_err(|error| self.meaning(error, program, line))?;
        let state = &mut self.state;
        let is_idle = count == 0 && sql.effects.counts_its_writes();
        if commits && !is_idle {
            state.effect = Effect::CommittedWrite;
        }
        match sql.verb {
            Verb::Write if !is_idle && !commits => state.writes = Writes::Uncommitted,
            Verb::Commit | Verb::Rollback => {
                state.end_transaction();
                if sql.verb == Verb::Rollback {
                    state.effect = state.effect.max(Effect::RolledBack);
                }
                state
                    .broken
                    .drain(..)
                    .for_each(|it| host.after(Event::Broke(it)));
            }
            _ => {}
        }
        Ok(count)
    }

    fn meaning(&self, error: QueryError, program: &Program, line: u32) -> Stop {
        let Some(reply) = error.reply else {
            return error.failure.into();
        };
        let by_code = |wanted: &String| program.on_error.iter().find(|(code, _)| code == wanted);
        let action = by_code(&reply.code)
            .or(by_code(&reply.sqlstate))
            .map(|it| it.1);
        match (action, error.failure) {
            (Some(ErrorAction::Reject), _) => Stop::Ended(Outcome::Rejected),
            (Some(ErrorAction::Retry), Failure::Retry(reason)) => Failure::Retry(reason).into(),
            (Some(ErrorAction::Retry), _) => Failure::Retry(Reason::Conflict).into(),
            (None, Failure::Retry(Reason::Busy)) if !self.shared.scripts.polls_rows() => {
                failed(&reply.code, &reply.message, line)
            }
            (Some(ErrorAction::Fail), _) | (None, Failure::Fatal(_)) => {
                failed(&reply.code, &reply.message, line)
            }
            (None, failure) => failure.into(),
        }
    }

    fn note_broken(&mut self, program: &Program, line: u32, condition: &Expression, text: &str) {
        let names = &self.shared.compiled().names;
        let value = |slot| {
            let value = self.machine.variables.get(slot)?;
            let shown = format!("{:.200}", value.to_string());
            let marked = self.shared.setup.workload.marked(value, &shown, true);
            Some((names.name(slot).into(), marked))
        };
        self.state.broken.push(BrokenAssertion {
            operation: program.operation.clone(),
            line,
            expression: text.into(),
            values: condition
                .variables()
                .into_iter()
                .filter_map(value)
                .collect(),
            count: 1,
        });
    }
}
