//! A store in memory, at READ COMMITTED with row locks, and an actor that runs small programs on it.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;

use super::super::*;
use crate::audit::{Audit, RuleLedger};
use crate::backend::Snapshot;
use crate::backend::sandbox::{Diff, Sandbox, TableDiff, TableShape};
use crate::backend::sessions::{Look, SessionWatcher, Waiter};
use crate::model::{Error, Outcome};
use crate::script::{Effects, Syntax, Value};
use crate::workload::Source;

pub const FRESH: [(i64, i64); 2] = [(1, 10), (2, 10)];

/// Each works on the row with that id in the one table, `t (id, n)`. A program is one transaction.
#[derive(Debug, Clone, Copy)]
pub enum Op {
    Read(i64),
    ReadForUpdate(i64),
    /// Writes what was read last, less 1.
    WriteBack(i64),
    Decrement(i64),
    /// Rolls back if what was read last is at most that.
    RejectAt(i64),
}

#[derive(Default)]
pub struct State {
    pub rows: BTreeMap<i64, i64>,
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

pub fn lab(programs: &[&[Op]]) -> (Lab, Store) {
    let state = State {
        rows: FRESH.into(),
        ..State::default()
    };
    let table = TableShape {
        name: "t".into(),
        columns: vec!["id".into(), "n".into()],
        key: vec![0],
        is_numeric: vec![true; 2],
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
        actors: [0, 1].map(actor),
        operations: (0..programs.len())
            .map(|place| Outline {
                name: format!("o{place}"),
                draws: 0,
            })
            .collect(),
        data: Box::new(store.clone()),
        waits: Box::new(store.clone()),
        rules: Box::new(store.clone()),
        workload: Arc::new(Source::open("embedded").unwrap().load().unwrap()),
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
                Op::Read(id) => (id, format!("SELECT n FROM t WHERE id = {id}")),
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
            if !matches!(op, Op::Read(_)) && !self.lock(id).await && gate.is_victim() {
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
        self.store
            .state
            .send_modify(|state| state.rows.extend(written));
        Some(Outcome::Committed)
    }
}

#[async_trait(?Send)]
impl Actor for Fake {
    async fn run(&mut self, call: &Call, _: u64, gate: &Gate) -> Result<Ending, Error> {
        gate.name_sessions(vec![self.client as u64]);
        loop {
            let outcome = self.attempt(&self.programs[call.operation], gate).await;
            self.store
                .state
                .send_modify(|state| state.holders.retain(|_, holder| *holder != self.client));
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

    async fn diff(&mut self) -> Result<Diff, Error> {
        let (rows, mut diff) = (&self.state.borrow().rows, TableDiff::default());
        for (id, fresh) in FRESH.into_iter().filter(|(id, fresh)| rows[id] != *fresh) {
            diff.removed
                .push(vec![format!("'{id}'"), format!("'{fresh}'")]);
            diff.added
                .push(vec![format!("'{id}'"), format!("'{}'", rows[&id])]);
        }
        Ok(vec![diff])
    }

    async fn restore(&mut self, _: &Diff, to: &Diff) -> Result<(), Error> {
        let number = |literal: &String| literal.trim_matches('\'').parse::<i64>().unwrap();
        let changed = to[0]
            .added
            .iter()
            .map(|row| (number(&row[0]), number(&row[1])));
        self.state
            .send_modify(|state| state.rows = FRESH.into_iter().chain(changed).collect());
        Ok(())
    }

    async fn purge(&mut self, _: usize) -> Result<(), Error> {
        Ok(())
    }

    fn snapshot(&mut self) -> &mut dyn Snapshot {
        unreachable!("these rules ask nothing")
    }
}
