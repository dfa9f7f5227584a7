//! `batch`: group commit. The writes of one process that wait for a key share one locking read,
//! one write and one commit.
//!
//! The first of them leads, on its own connection. Once it has read, it calls the others in, and
//! all work at the same time. It applies them in order of arrival, writes, and only then tells each
//! its outcome. On a store without row locks, the write checks the versions instead.

mod queues;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::queues::{Call, Member, Membership, Queues, Turn};
use super::{Scheme, needs_transactions};
use crate::backend::{Access, ClientGroup};
use crate::clock::Clock;
use crate::model::{
    Decision, Exclusion, Failure, Key, Kind, Nanos, Operation, Read, Record, Request, RowId, Store,
};
use crate::workload::{Refusal, Span, StrategySpec, Workload};

const LARGEST_SIZE: u32 = 10_000;
/// One statement names all the keys of a batch.
const MOST_KEYS: usize = 1024;

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Batch {
    /// For `batch`: the most operations in one transaction.
    size: u32,
    /// For `batch`: how long the first operation waits for others, unless the batch is full already.
    linger: Span,
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            size: 64,
            linger: Span(0),
        }
    }
}

impl Scheme for Batch {
    fn access(&self) -> Access {
        Access::ROW_LOCK
    }

    fn fallback_access(&self) -> Option<Access> {
        Some(Access::OPTIMISTIC)
    }

    fn exclusion(&self) -> Exclusion {
        Exclusion::Partial
    }

    fn caveat(&self) -> Option<String> {
        Some(
            "The members of a batch share one fate: the slowest delays all, and a lost commit \
             leaves all unknown. Their work overlaps and may be repeated. Only the operations of \
             one process can share."
                .into(),
        )
    }

    fn holders(&self, _: &Workload) -> Option<u32> {
        Some(self.size)
    }

    fn validate(&self, _: &StrategySpec, workload: &Workload) -> Result<(), Refusal> {
        needs_transactions(workload)?;
        let deadline = workload.load.deadline;
        if !(1..=LARGEST_SIZE).contains(&self.size) {
            Err(("size", format!("must be from 1 to {LARGEST_SIZE}")))
        } else if self.linger >= deadline {
            Err((
                "linger",
                format!("must be shorter than the deadline of {deadline}"),
            ))
        } else {
            Ok(())
        }
    }

    fn wrap(&self, store: Box<dyn Store>, group: &ClientGroup, _: u32) -> Box<dyn Store> {
        Box::new(BatchStore {
            store,
            options: *self,
            locks_rows: group.setup.access.reads_in_transaction(),
            queues: group.setup.shared(Queues::new),
            clock: group.clock.clone(),
            part: Part::Alone,
        })
    }
}

struct BatchStore {
    store: Box<dyn Store>,
    options: Batch,
    locks_rows: bool,
    queues: Arc<Queues>,
    clock: Clock,
    part: Part,
}

/// The client's part in a batch, from its read to its write.
#[derive(Default)]
enum Part {
    #[default]
    Alone,
    Member(Membership),
    Leader(OpenBatch),
}

struct OpenBatch {
    turn: Turn,
    /// The keys that were read, ascending, and their records.
    keys: Vec<Key>,
    records: Vec<Record>,
    members: Vec<Member>,
}

fn own_rows(keys: &[Key]) -> Vec<RowId> {
    keys.iter().copied().map(RowId::own_row_of).collect()
}

/// Applies one operation to the `records` of `keys`, unless a key has too little.
fn apply(operation: &Operation, keys: &[Key], records: &mut [Record]) -> Decision {
    let places = || {
        operation
            .keys
            .iter()
            .filter_map(|key| keys.binary_search(key).ok())
    };
    let view: Vec<_> = places().map(|place| records[place]).collect();
    let mut writes = Vec::new();
    if !operation.apply(&view, &mut writes) {
        return Decision::Rejected;
    }
    places()
        .zip(writes)
        .for_each(|(place, write)| records[place] = write);
    Decision::Committed
}

impl BatchStore {
    /// The keys of the leader and of those who wait behind it, and whether they fill a batch.
    fn wanted_keys(&self, leader: &Operation, turn: &Turn) -> (Vec<Key>, bool) {
        let mut keys = BTreeSet::from_iter(leader.keys.iter().copied());
        let mut room = self.options.size - 1;
        turn.peek(|waiter| {
            let fits = room > 0 && keys.len() + waiter.keys.len() <= MOST_KEYS;
            if fits {
                keys.extend(&waiter.keys);
                room -= 1;
            }
            fits
        });
        (keys.into_iter().collect(), room == 0)
    }

    async fn open(
        &mut self,
        leader: &Operation,
        turn: Turn,
        deadline: Nanos,
    ) -> Result<OpenBatch, Failure> {
        let (mut keys, is_full) = self.wanted_keys(leader, &turn);
        if self.options.linger.0 > 0 && !is_full {
            let until = self.clock.now() + self.options.linger.0;
            self.clock.sleep_until(until.min(deadline)).await;
            (keys, _) = self.wanted_keys(leader, &turn);
        }
        let mut records = Vec::new();
        // Its members are not known until it has read.
        let rows = own_rows(&keys);
        let request = Request {
            operations: &[],
            ..Request::new(leader, &rows)
        };
        self.store.read(request, deadline, &mut records).await?;
        // Those who came during the read join too, if it covered their keys.
        let was_read = |waiter: &Operation| {
            waiter
                .keys
                .iter()
                .all(|key| keys.binary_search(key).is_ok())
        };
        let members = turn.gather(self.options.size as usize - 1, self.clock.now(), was_read);
        Ok(OpenBatch {
            turn,
            keys,
            records,
            members,
        })
    }

    async fn commit(&mut self, leader: &Operation, batch: OpenBatch) -> Result<Decision, Failure> {
        let OpenBatch {
            turn,
            keys,
            mut records,
            members,
        } = batch;
        let mut granted = Vec::new();
        let mut decide = |operation: Operation| {
            let decision = apply(&operation, &keys, &mut records);
            granted.extend((decision == Decision::Committed).then_some(operation));
            decision
        };
        let own = decide(leader.clone());
        let mut decided = Vec::new();
        for member in members {
            if member.ready.await.is_ok() {
                decided.push((member.outcome, decide(member.operation)));
            }
        }
        // Without a lock, even rejections stand only if the versions are still those that were read.
        let written = if granted.is_empty() && self.locks_rows {
            Ok(())
        } else {
            let rows = own_rows(&keys);
            let request = Request {
                operations: &granted,
                ..Request::new(leader, &rows)
            };
            self.store.write(request, &records).await.map(drop)
        };
        for (outcome, decision) in decided {
            _ = outcome.send(written.clone().map(|()| decision));
        }
        drop(turn);
        written.map(|()| own)
    }
}

#[async_trait(?Send)]
impl Store for BatchStore {
    async fn read(
        &mut self,
        request: Request<'_>,
        deadline: Nanos,
        records: &mut Vec<Record>,
    ) -> Result<Read, Failure> {
        let operation = &request.operations[0];
        // Reads already share their lock, and a job must not queue.
        if matches!(operation.kind, Kind::Read | Kind::Job) {
            return self.store.read(request, deadline, records).await;
        }
        let call = match self.queues.enter(operation, deadline) {
            Ok(turn) => Call::Lead(turn),
            Err(called) => {
                let call = self
                    .clock
                    .before(deadline, called)
                    .await
                    .and_then(Result::ok);
                call.filter(|_| self.clock.now() < deadline)
                    .ok_or(Failure::TimedOut)?
            }
        };
        self.part = match call {
            Call::Join(membership) => Part::Member(membership),
            Call::Lead(turn) => Part::Leader(self.open(operation, turn, deadline).await?),
        };
        Ok(Read::Deferred)
    }

    async fn write(
        &mut self,
        request: Request<'_>,
        writes: &[Record],
    ) -> Result<Decision, Failure> {
        match std::mem::take(&mut self.part) {
            Part::Alone => self.store.write(request, writes).await,
            Part::Leader(batch) => self.commit(&request.operations[0], batch).await,
            Part::Member(membership) => {
                _ = membership.ready.send(());
                let cut_off = |_| Err(Failure::Unknown("the batch's commit had no answer".into()));
                membership.outcome.await.unwrap_or_else(cut_off)
            }
        }
    }

    async fn finish(&mut self) {
        if let Part::Leader(batch) = std::mem::take(&mut self.part) {
            for member in batch.members {
                _ = member.outcome.send(Err(Failure::lost(
                    "the batch's leader died before it wrote",
                )));
            }
        }
        self.store.finish().await;
    }

    fn sever(&mut self, silent: bool) {
        self.store.sever(silent);
    }
}

#[cfg(test)]
mod tests;
