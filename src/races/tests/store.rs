//! A store in memory, at READ COMMITTED with row locks, and an actor that runs small programs on it.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;

use super::super::*;
use crate::audit::{Audit, RuleLedger};
use crate::backend::Snapshot;
use crate::backend::sandbox::{Column, Diff, Sandbox, TableShape};
use crate::backend::sessions::{Look, SessionWatcher, Waiter};
use crate::model::{DataKind, Error, Outcome};
use crate::script::{Effects, Syntax, Value};
use crate::workload::{Source, Workload};

pub const FRESH: [(i64, i64); 2] = [(1, 10), (2, 10)];

/// Each works on the row with that id in the one table, `t (id, n)`.
#[derive(Debug, Clone, Copy)]
pub enum Op {
    Read(i64),
    /// Takes three seconds.
    ReadSlowly(i64),
    ReadForUpdate(i64),
    /// Writes what was read last, less 1.
    WriteBack(i64),
    Decrement(i64),
    /// Rolls back if what was read last is at most that.
    RejectAt(i64),
    /// Ends a transaction, and begins the next.
    Commit,
}

#[derive(Default)]
pub struct State {
    pub rows: BTreeMap<i64, i64>,
    /// The rows when their changes were last taken.
    taken: BTreeMap<i64, i64>,
    holders: BTreeMap<i64, usize>,
    /// The row that each client waits for.
    wanted: [Option<i64>; 2],
    cancelled: [bool; 2],
}

#[derive(Clone)]
pub struct Store {
    pub state: Rc<watch::Sender<State>>,
    tables: Vec<TableShape>,
}

fn column(name: &str) -> Column {
    Column {
        name: name.into(),
        sql_name: name.into(),
        kind: DataKind::Number,
        references: None,
        set_counter: None,
    }
}

pub fn lab(programs: &[&[Op]]) -> (Lab, Store) {
    let state = State {
        rows: FRESH.into(),
        taken: FRESH.into(),
        ..State::default()
    };
    let table = TableShape {
        name: "t".into(),
        sql_name: "t".into(),
        columns: ["id", "n"].map(column).into(),
        key: vec![0],
    };
    let store = Store {
        state: Rc::new(watch::Sender::new(state)),
        tables: vec![table],
    };
    let actor = |client| {
        let programs = programs.iter().map(|program| program.to_vec()).collect();
        Box::new(Fake {
            store: store.clone(),
            client,
            programs,
        }) as _
    };
    let lab = Lab {
        further_table: None,
        has_memory: false,
        actors: [0, 1].map(actor),
        operations: (0..programs.len())
            .map(|place| Outline {
                name: format!("o{place}"),
                ..Outline::default()
            })
            .collect(),
        effort: Effort {
            draws: 3,
            repeats: 4,
            walks: 1,
        },
        waits: Box::new(store.clone()),
        rules: Box::new(store.clone()),
        workload: Arc::new(Workload {
            seed: 1,
            ..Source::open("embedded").unwrap().load().unwrap()
        }),
        isolation: None,
    };
    (lab, store)
}

struct Fake {
    store: Store,
    client: usize,
    programs: Vec<Vec<Op>>,
}

impl Fake {
    /// False if the wait was cancelled.
    async fn lock(&self, id: i64) -> bool {
        let (state, me) = (&self.store.state, self.client);
        state.send_modify(|state| state.wanted[me] = Some(id));
        let is_free = |state: &State| state.holders.get(&id).is_none_or(|holder| *holder == me);
        _ = state
            .subscribe()
            .wait_for(|state| is_free(state) || state.cancelled[me])
            .await;
        let is_granted = is_free(&state.borrow());
        state.send_modify(|state| {
            (state.wanted[me], state.cancelled[me]) = (None, false);
            state.holders.extend(is_granted.then_some((id, me)));
        });
        is_granted
    }

    fn commit(&self, written: BTreeMap<i64, i64>) {
        self.store.state.send_modify(|state| {
            state.rows.extend(written);
            state.holders.retain(|_, holder| *holder != self.client);
        });
    }

    /// None after a deadlock.
    async fn attempt(&self, program: &[Op], gate: &Gate) -> Option<Outcome> {
        let (mut written, mut read) = (BTreeMap::new(), 0);
        let send = async |line: usize, statement: String| {
            let (verb, effects) = Effects::of(&statement, Syntax::Postgres);
            let site = Site {
                line: Some(line as u32 + 1),
                text: "".into(),
            };
            gate.before(Intent {
                site,
                statement,
                verb,
                effects: effects.into(),
            })
            .await
            .is_ok()
        };
        for (line, op) in program.iter().enumerate() {
            let (id, statement) = match *op {
                Op::RejectAt(least) if read <= least => return Some(Outcome::Rejected),
                Op::RejectAt(_) => continue,
                Op::Commit => {
                    if !send(line, "COMMIT".into()).await {
                        return Some(Outcome::Failed);
                    }
                    self.commit(std::mem::take(&mut written));
                    continue;
                }
                Op::Read(id) | Op::ReadSlowly(id) => {
                    (id, format!("SELECT n FROM t WHERE id = {id}"))
                }
                Op::ReadForUpdate(id) => {
                    (id, format!("SELECT n FROM t WHERE id = {id} FOR UPDATE"))
                }
                Op::WriteBack(id) => (id, format!("UPDATE t SET n = {read} - 1 WHERE id = {id}")),
                Op::Decrement(id) => (id, format!("UPDATE t SET n = n - 1 WHERE id = {id}")),
            };
            if !send(line, statement).await {
                return Some(Outcome::Failed);
            }
            let mut reply = Reply {
                count: 1,
                columns: vec!["n".into()],
                ..Reply::default()
            };
            if matches!(op, Op::ReadSlowly(_)) {
                tokio::time::sleep(std::time::Duration::from_secs(3)).await;
            }
            if !matches!(op, Op::Read(_) | Op::ReadSlowly(_))
                && !self.lock(id).await
                && gate.is_victim()
            {
                gate.after(Reply {
                    refusal: Some(Refusal::Deadlock),
                    ..reply
                });
                return None;
            }
            let now = written
                .get(&id)
                .copied()
                .unwrap_or(self.store.state.borrow().rows[&id]);
            match op {
                Op::WriteBack(_) => _ = written.insert(id, read - 1),
                Op::Decrement(_) => _ = written.insert(id, now - 1),
                _ => (read, reply.rows) = (now, vec![vec![Value::Int(now)]]),
            }
            gate.after(reply);
        }
        if !send(program.len(), "COMMIT".into()).await {
            return Some(Outcome::Failed);
        }
        self.commit(written);
        Some(Outcome::Committed)
    }
}

#[async_trait(?Send)]
impl Actor for Fake {
    async fn run(&mut self, call: &Call, _: u64, gate: &Gate) -> Result<Ending, Error> {
        gate.name_sessions(vec![self.client as u64]);
        loop {
            let outcome = self.attempt(&self.programs[call.operation], gate).await;
            self.commit(BTreeMap::new());
            if let Some(outcome) = outcome.or_else(|| gate.back_off().err()) {
                return Ok(outcome.into());
            }
        }
    }
}

#[async_trait(?Send)]
impl SessionWatcher for Store {
    async fn look(&mut self) -> Result<Look, Error> {
        Ok(Look::default())
    }

    async fn waiting(&mut self) -> Result<Vec<Waiter>, Error> {
        let waiting = (0..2).filter(|client| self.state.borrow().wanted[*client].is_some());
        Ok(waiting
            .map(|client| Waiter {
                id: client as u64,
                must_be_cancelled: true,
            })
            .collect())
    }

    async fn cancel(&mut self, session: u64) -> Result<(), Error> {
        self.state
            .send_modify(|state| state.cancelled[session as usize] = true);
        Ok(())
    }
}

#[async_trait(?Send)]
impl Rules for Store {
    async fn audit(&self, _: &mut dyn Sandbox, _: &RuleLedger) -> Result<Audit, Error> {
        Ok(Audit::default())
    }
}

#[async_trait(?Send)]
impl Sandbox for Store {
    fn tables(&self) -> &[TableShape] {
        &self.tables
    }

    async fn take_changes(&mut self) -> Result<Diff, Error> {
        let mut diff = Diff::default();
        self.state.send_modify(|state| {
            for (rows, count) in [(&state.taken, -1), (&state.rows, 1)] {
                for (id, n) in rows {
                    diff.add(0, vec![Some(id.to_string()), Some(n.to_string())], count);
                }
            }
            state.taken.clone_from(&state.rows);
        });
        Ok(diff)
    }

    async fn apply(&mut self, diff: &Diff) -> Result<(), Error> {
        let number = |value: &Option<String>| value.as_ref().unwrap().parse::<i64>().unwrap();
        self.state.send_modify(|state| {
            state.rows.extend(
                diff.rows(0, 1)
                    .map(|row| (number(&row[0]), number(&row[1]))),
            );
            state.taken.clone_from(&state.rows);
        });
        Ok(())
    }

    fn snapshot(&mut self) -> &mut dyn Snapshot {
        unreachable!("these rules ask nothing")
    }
}
