//! Runs each script alone, and rolls it back, so that a mistake shows before any load.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::Instant;

use super::program::{Program, Scripts};
use super::{Host, Interpreter, Shared};
use crate::backend::{ClientGroup, LONG_TIMEOUT, QueryError, ScriptSession, Setup, StoreKind};
use crate::clock::Clock;
use crate::model::{Error, ErrorReply, Failure, Operation, Outcome, Reason};
use crate::script::{Dice, RowSink, Sql, StatementKind, Syntax, Value, Verb};
use crate::workload::{Drawer, Order, Origin};

/// One draw may meet a row that is taken, or missing. All of several do so only by a mistake.
const DRAWS: u64 = 5;
/// Keeps all of a script's transactions inside one of its own.
struct Uncommitted {
    session: Box<dyn ScriptSession>,
    syntax: Syntax,
    in_transaction: Cell<bool>,
}

#[async_trait(?Send)]
impl ScriptSession for Uncommitted {
    async fn query(
        &self,
        sql: &Sql,
        values: &[Value],
        rows: Option<&mut dyn RowSink>,
    ) -> Result<u64, QueryError> {
        let own = async |text: &str| {
            self.session
                .query(&Sql::verbatim(text, self.syntax), &[], None)
                .await
        };
        if !self.session.in_transaction() {
            own("BEGIN").await?;
            own("SAVEPOINT lockbench_dry_run").await?;
        }
        let commits_first = matches!(
            sql.effects.kind,
            StatementKind::Definition | StatementKind::Call
        );
        match sql.verb {
            Verb::Begin | Verb::Commit | Verb::Rollback => {
                self.in_transaction.set(sql.verb == Verb::Begin)
            }
            _ if self.syntax == Syntax::MySql && commits_first => {
                return Err(Failure::TimedOut.into());
            }
            _ if sql.effects.sets_transaction => {}
            _ => return self.session.query(sql, values, rows).await,
        }
        match sql.verb {
            Verb::Begin => own("SAVEPOINT lockbench_dry_run").await,
            Verb::Rollback => own("ROLLBACK TO SAVEPOINT lockbench_dry_run").await,
            _ => Ok(0),
        }
    }

    async fn id(&self) -> Option<u64> {
        self.session.id().await
    }

    fn in_transaction(&self) -> bool {
        self.in_transaction.get()
    }

    async fn roll_back(&self) {
        self.in_transaction.set(false);
        self.session.roll_back().await;
    }

    async fn free_locks(&self) {
        self.roll_back().await;
        self.session.free_locks().await;
    }

    async fn finish(&self) {
        self.roll_back().await;
        self.session.finish().await;
    }

    fn sever(&self, silent: bool) {
        self.session.sever(silent);
    }
}

struct Alone(Operation);

impl Host for Alone {
    fn operation(&self) -> &Operation {
        &self.0
    }

    async fn back_off(&mut self, _: Reason) -> Result<(), Outcome> {
        Err(Outcome::GaveUp)
    }
}

pub async fn dry_run(
    store: &dyn StoreKind,
    scripts: &Arc<Scripts>,
    setup: &Arc<Setup>,
) -> Result<(), Error> {
    let scripts = &super::routines::resolve(store, scripts, setup).await?;
    let clock = Clock::new(Instant::now()).map_err(|error| Error::Server(error.to_string()))?;
    let group = ClientGroup::new(setup.clone(), clock, vec![0]);
    group.meters[0].deadline.set(LONG_TIMEOUT.as_nanos() as u64);
    let session = Box::new(Uncommitted {
        session: store
            .open_scripts(&group, scripts.isolation)
            .await?
            .remove(0),
        syntax: setup.workload.syntax(),
        in_transaction: Cell::new(false),
    });
    let mut interpreter = Interpreter::new(Rc::new(Shared::new(scripts, setup)), session, None, 0);
    let mut tried = Ok(());
    for class in 0..scripts.programs.len() {
        if tried.is_ok() {
            tried = try_operation(&mut interpreter, class).await;
        }
    }
    group.leave().await;
    tried
}

async fn try_operation(interpreter: &mut Interpreter, class: usize) -> Result<(), Error> {
    let shared = interpreter.shared.clone();
    let program = &shared.scripts.programs[class];
    let drawer = Drawer::new(&shared.setup.workload, 0, Order::Sorted);
    let mut errors = Vec::new();
    // Each SELECT that the server cannot lock costs a try.
    for seed in 0..DRAWS + program.locked.iter().flatten().count() as u64 {
        let mut host = Alone(Operation::default());
        drawer.draw_from(Origin::Own { class }, seed, &mut host.0);
        match interpreter
            .run(
                Dice {
                    seed,
                    ..Dice::default()
                },
                &mut host,
            )
            .await
        {
            // These cannot run inside the dry run's transaction.
            Err(Failure::Failed(error)) if ["25001", "2D000"].contains(&error.code.as_str()) => {
                return Ok(());
            }
            Err(Failure::Failed(error)) => errors.push(*error),
            Err(failure @ (Failure::Lost(_) | Failure::Unknown(_))) => return Err(failure.into()),
            Ok(Outcome::Committed) => {
                let compiled = shared.compiled();
                let changes = compiled.changes(class, &interpreter.machine.variables);
                for (check, change) in compiled.checks.iter().zip(changes) {
                    change.map_err(|why| {
                        Error::Input(format!(
                            "check.{}.changes.{}: {why}",
                            check.name, program.operation
                        ))
                    })?;
                }
            }
            Ok(_) | Err(_) => {}
        }
    }
    let is_certain = |error: &&ErrorReply| errors.len() as u64 >= DRAWS || is_misspelt(&error.code);
    errors
        .iter()
        .find(is_certain)
        .map_or(Ok(()), |error| Err(explain(program, error)))
}

/// Whether no other values would cure it: a wrong word, table or column.
fn is_misspelt(code: &str) -> bool {
    (code.len() == 5 && code.starts_with("42"))
        || ["1054", "1064", "1146", "1305", "1142", "1044"].contains(&code)
}

fn explain(program: &Program, error: &ErrorReply) -> Error {
    let (line, code) = (error.line.unwrap_or(1), &error.code);
    let file = program
        .source
        .file()
        .map_or(format!("the script of {}", program.operation), String::from);
    let text = program
        .source
        .text()
        .lines()
        .nth(line as usize - 1)
        .unwrap_or_default();
    let cure = match code.as_str() {
        "script" => String::new(),
        _ if is_misspelt(code) => format!(" ({code})"),
        _ => format!("; if that is expected, add on_error = {{ {code} = \"reject\" }}"),
    };
    Error::Input(format!(
        "{file}, line {line}: {}{cure}\n  {line} | {:.120}",
        error.message,
        text.trim()
    ))
}
