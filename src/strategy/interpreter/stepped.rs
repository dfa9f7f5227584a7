//! A script as an actor in the search for races.

use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::{Instant, timeout};

use super::{Event, Host, Interpreter, Scripts, Shared, Upcoming};
use crate::audit::BrokenAssertion;
use crate::backend::{ClientGroup, LONG_TIMEOUT, QueryError, SHORT_TIMEOUT, ServerReply, Setup};
use crate::clock::Clock;
use crate::model::{Error, Failure, Operation, Outcome, Reason};
use crate::races::{Actor, Call, Ending, Gate, Intent, Refusal, Reply, Site};
use crate::results::figures::counted;
use crate::script::{Dice, Effects, Narrowing, Rows, Sql, Steered, Syntax, Variables, Verb};
use crate::strategy::StrategyConfig;
use crate::strategy::draws::steered_operation;
use crate::workload::Drawer;

/// Enough to tell one answer from another.
const ROWS_COMPARED: usize = 20;

pub struct ScriptActor {
    interpreter: Interpreter,
    /// Its own, so that it never waits for a connection.
    group: ClientGroup,
    drawer: Drawer,
    session: Option<u64>,
}

impl ScriptActor {
    pub async fn open(
        strategy: &StrategyConfig,
        scripts: &Arc<Scripts>,
        setup: &Arc<Setup>,
        client: u32,
    ) -> Result<Box<dyn Actor>, Error> {
        let clock = Clock::new(Instant::now()).map_err(|error| Error::Server(error.to_string()))?;
        let group = ClientGroup::new(setup.clone(), clock, vec![client]);
        Ok(Box::new(Self {
            interpreter: super::open(strategy, scripts, &group).await?.remove(0),
            drawer: Drawer::new(&setup.workload, 0, setup.spec.order),
            session: None,
            group,
        }))
    }
}

#[async_trait(?Send)]
impl Actor for ScriptActor {
    async fn run(&mut self, call: &Call, number: u64, gate: &Gate) -> Result<Ending, Error> {
        let deadline = self.group.clock.now() + LONG_TIMEOUT.as_nanos() as u64;
        self.group.meters[0].deadline.set(deadline);
        if self.session.is_none() {
            self.session = self.interpreter.session_id().await;
        }
        gate.name_sessions(Vec::from_iter(self.session));
        let steered = Rc::new(Steered {
            steering: call.steering.clone(),
            ..Steered::default()
        });
        let operation = steered_operation(
            &self.drawer,
            &self.group.setup,
            call.operation,
            call,
            number,
            &steered,
        );
        let dice = Dice {
            seed: call.seed,
            narrowing: Narrowing::Steered(steered.clone()),
        };
        let shared = self.interpreter.shared.clone();
        let mut host = Stepped {
            gate,
            shared: &shared,
            operation,
            broken: Vec::new(),
        };
        let (outcome, error) = loop {
            match self.interpreter.run(dice.clone(), &mut host).await {
                Err(Failure::Retry(_)) => match gate.back_off() {
                    Ok(()) => {}
                    Err(outcome) => break (outcome, None),
                },
                Err(Failure::Failed(error)) => break (Outcome::Failed, Some(*error)),
                Err(Failure::TimedOut) => break (Outcome::Failed, None),
                ended => break (ended?, None),
            }
        };
        let expected = &shared.scripts.programs[call.operation].on_error;
        Ok(Ending {
            error: error.filter(|error| expected.iter().all(|(code, _)| *code != error.code)),
            changes: shared
                .compiled()
                .changes(call.operation, &self.interpreter.machine.variables),
            broken: host.broken,
            draws: steered.draws.take(),
            decisions: steered.decisions.take(),
            ..outcome.into()
        })
    }

    async fn close(&mut self) {
        _ = timeout(SHORT_TIMEOUT, self.group.leave()).await;
    }
}

struct Stepped<'a> {
    gate: &'a Gate,
    shared: &'a Shared,
    operation: Operation,
    broken: Vec<BrokenAssertion>,
}

impl Host for Stepped<'_> {
    fn operation(&self) -> &Operation {
        &self.operation
    }

    fn holds_commits(&self) -> bool {
        true
    }

    fn rows_wanted(&self) -> usize {
        ROWS_COMPARED
    }

    async fn before(&mut self, step: Upcoming<'_>, _: &Variables) -> Result<(), Failure> {
        let site = |line: u32, text: &str| Site {
            line: (line > 0).then_some(line),
            text: text.into(),
        };
        let other = |line, text: &str, verb, effects: Effects| Intent {
            site: site(line, text),
            statement: text.into(),
            verb,
            effects: effects.into(),
        };
        let none = Effects::default();
        let intent = match step {
            Upcoming::Statement { sql, values, .. } => Intent {
                site: site(sql.line, &sql.text),
                statement: sql.render(|place| {
                    let literal = values[place].literal(sql.syntax);
                    self.shared
                        .setup
                        .workload
                        .marked(&values[place], &literal, sql.touches_data())
                }),
                verb: sql.verb,
                effects: sql.effects.clone(),
            },
            Upcoming::Lock { line } => other(
                line,
                "\\lock",
                Verb::Setting,
                Effects {
                    takes_named_lock: true,
                    ..none
                },
            ),
            Upcoming::Unlock { line } => other(
                line,
                "\\unlock",
                Verb::Setting,
                Effects {
                    frees_named_lock: true,
                    ..none
                },
            ),
            Upcoming::RollBack => other(0, "ROLLBACK", Verb::Rollback, none),
        };
        // The interpreter then rolls back and frees its locks, as the server would for a lost connection.
        self.gate
            .before(intent)
            .await
            .map_err(|_| Failure::TimedOut)
    }

    fn after(&mut self, event: Event<'_>) {
        match event {
            Event::Answered { sql, answer, rows } => {
                if self.gate.is_victim() && answer.is_err() {
                    *answer = Err(deadlock(sql.syntax));
                }
                self.gate.after(self.reply(sql, answer, rows));
            }
            Event::LockWasBusy => self.gate.after(Reply {
                shown: "busy".into(),
                refusal: Some(Refusal::Busy),
                ..Reply::default()
            }),
            Event::Broke(assertion) => self.broken.push(assertion),
            _ => {}
        }
    }

    async fn back_off(&mut self, _: Reason) -> Result<(), Outcome> {
        self.gate.back_off()
    }
}

impl Stepped<'_> {
    fn reply(&self, sql: &Sql, answer: &Result<u64, QueryError>, rows: &Rows) -> Reply {
        let error = match answer {
            Err(error) => error,
            &Ok(count) => {
                let row = self.shared.marked_row(self.operation.class, sql, rows);
                let has_rows = matches!(sql.verb, Verb::Read | Verb::Write);
                let shown = row
                    .filter(|_| count == 1)
                    .or(has_rows.then(|| counted(count, "row")));
                return Reply {
                    count,
                    rows: rows.kept.clone(),
                    columns: rows.columns.clone(),
                    shown: shown.unwrap_or_default(),
                    refusal: None,
                };
            }
        };
        let (code, shown) = match &error.reply {
            Some(reply) => (
                reply.code.clone(),
                format!("error {}: {}", reply.code, reply.message),
            ),
            None => (
                String::new(),
                Error::from(error.failure.clone()).to_string(),
            ),
        };
        let refusal = Some(match error.failure {
            Failure::Retry(Reason::Deadlock) => Refusal::Deadlock,
            _ => Refusal::Error(code),
        });
        Reply {
            shown,
            refusal,
            ..Reply::default()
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
