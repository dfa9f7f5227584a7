//! Which statements a read or a write takes, in their order. The client runs these sequences, and
//! the statements that are prepared or shown come from them too.

use std::ops::Range;

use indexmap::{IndexMap, IndexSet};
use smallvec::SmallVec;

use super::queries::{Queries, Query};
use super::statement::{bound, width, widths};
use crate::backend::{ReadMode, Setup, WriteMode};
use crate::model::{Kind, Operation, Request, RowId};

/// Each statement, with the places of its rows in the request. For `Own`, that of its operation.
pub type Sequence = SmallVec<[(Query, Range<usize>); 4]>;

/// How far a client's transaction has come.
#[derive(Clone, Copy, Default)]
pub struct Transaction {
    pub is_open: bool,
    /// Whether it has run its operations' `sql_before`.
    pub ran_sql_before: bool,
}

impl Queries {
    /// The places of the rows that each statement takes. They are of one table, as in an application.
    /// One statement locks its rows in ascending order, so the drawn order takes them `singly`.
    fn pieces<'a>(
        &'a self,
        rows: &'a [RowId],
        singly: bool,
    ) -> impl Iterator<Item = Range<usize>> + 'a {
        let table = |row: &RowId| self.layout.table_of_row(*row);
        let pieces = rows.chunk_by(move |one, next| !singly && table(one) == table(next));
        pieces.scan(0, |end, piece| {
            *end += piece.len();
            Some(*end - piece.len()..*end)
        })
    }

    /// Adds each operation's `sql_before`, or else its `sql`.
    fn add_own(&self, sequence: &mut Sequence, request: Request<'_>, is_before: bool) {
        for (member, &Operation { class, .. }) in request.operations.iter().enumerate() {
            let own = &self.own[class];
            let places = if is_before {
                0..own.before
            } else {
                own.before..own.all.len()
            };
            sequence.extend(places.map(|place| (Query::Own { class, place }, member..member + 1)));
        }
    }

    /// Starts the transaction of a read, unless an earlier read has.
    pub fn begin_read(
        &self,
        request: Request<'_>,
        transaction: &mut Transaction,
        millis: u64,
    ) -> Sequence {
        let mut sequence = Sequence::new();
        if !transaction.is_open {
            *transaction = Transaction {
                is_open: true,
                ran_sql_before: !request.operations.is_empty(),
            };
            sequence.push((Query::BeginWithin { millis }, 0..0));
            self.add_own(&mut sequence, request, true);
        }
        sequence
    }

    pub fn read(
        &self,
        request: Request<'_>,
        transaction: &mut Transaction,
        millis: u64,
    ) -> Sequence {
        let is_locking = self.access.reads_in_transaction() && !request.is_plain_read;
        let mut sequence = if is_locking || self.begins_implicitly {
            self.begin_read(request, transaction, millis)
        } else {
            Sequence::new()
        };
        let all = 0..request.rows.len();
        sequence.extend(request.fence.map(|_| {
            (
                Query::RaiseFence {
                    width: width(all.len()),
                },
                all.clone(),
            )
        }));
        let select =
            |places: Range<usize>| (self.select(request, width(places.len()), millis), places);
        // Outside a transaction, only a single statement sees one moment.
        if request.kind == Kind::Read && !is_locking {
            sequence.push(select(all));
        } else {
            sequence.extend(
                self.pieces(request.rows, self.drawn && is_locking)
                    .map(select),
            );
        }
        if request.kind == Kind::Read {
            self.add_own(&mut sequence, request, false);
        }
        sequence
    }

    fn select(&self, request: Request<'_>, width: usize, millis: u64) -> Query {
        let (waits, can_share) = match self.access.read {
            _ if request.is_plain_read => return Query::PlainSelect { width },
            ReadMode::Plain => (false, false),
            ReadMode::Locking { waits, .. } => (waits, true),
            ReadMode::SkipLocked => (true, true),
            ReadMode::Serializable => (true, false),
        };
        Query::Select {
            width,
            shared: can_share && request.kind == Kind::Read,
            // A job tries its lock once.
            millis: if waits && request.kind != Kind::Job {
                millis
            } else {
                0
            },
        }
    }

    pub fn write(&self, request: Request<'_>, transaction: Transaction) -> Sequence {
        // Under a lock the write cannot wait, so its order does not matter.
        let may_wait = self.access.read == ReadMode::Serializable
            || self.access.write != WriteMode::Unconditional;
        let pieces = || self.pieces(request.rows, self.drawn && may_wait);
        let is_conditional = self.fenced
            || match self.access.write {
                WriteMode::Unconditional => false,
                WriteMode::IfVersionUnchanged => true,
                WriteMode::Relative => request.kind.takes_away(),
            };
        let has_own = request
            .operations
            .iter()
            .any(|operation| !self.own[operation.class].all.is_empty());
        let may_be_left_half_done =
            has_own || (request.rows.len() > 1 && (is_conditional || pieces().count() > 1));
        let begins = may_be_left_half_done && !transaction.is_open;
        let mut sequence = Sequence::from_iter(begins.then_some((Query::Begin, 0..0)));
        if !transaction.ran_sql_before {
            self.add_own(&mut sequence, request, true);
        }
        sequence.extend(pieces().map(|places| {
            (
                Query::Update {
                    width: width(places.len()),
                },
                places,
            )
        }));
        self.add_own(&mut sequence, request, false);
        sequence.extend((begins || transaction.is_open).then_some((Query::Commit, 0..0)));
        sequence
    }

    /// What the workload's operations send when they have their whole deadline, in order.
    pub fn usual(&self, setup: &Setup) -> Vec<Query> {
        let workload = &setup.workload;
        let millis = bound(workload.load.deadline.0, workload.load.deadline);
        let mut all = IndexSet::new();
        for (class, spec) in workload.operation.values().enumerate() {
            let kind = spec.kind();
            let operation = Operation {
                class,
                kind,
                is_plain_read: spec.is_plain_read(),
                ..Operation::default()
            };
            for rows in samples(setup, class) {
                let is_fenced = self.fenced && kind != Kind::Read;
                let request = Request {
                    fence: is_fenced.then_some(1),
                    ..Request::new(&operation, &rows)
                };
                let mut transaction = Transaction::default();
                let read = self
                    .access
                    .reads_for(kind)
                    .then(|| self.read(request, &mut transaction, millis));
                let write = (kind != Kind::Read).then(|| self.write(request, transaction));
                all.extend(
                    read.into_iter()
                        .chain(write)
                        .flatten()
                        .map(|(query, _)| query),
                );
            }
            let slots = width(setup.layout.rows_of(0).count());
            if slots > 1 && kind != Kind::Read {
                all.extend(
                    (self.access.read == ReadMode::SkipLocked)
                        .then_some(Query::FirstFree { width: slots }),
                );
                all.extend(
                    kind.takes_away()
                        .then_some(Query::PlainSelect { width: slots }),
                );
            }
        }
        let begins = all
            .iter()
            .any(|query| matches!(query, Query::Begin | Query::BeginWithin { .. }));
        all.extend(begins.then_some(Query::Rollback));
        all.sort_by_key(|query| matches!(query, Query::Commit | Query::Rollback));
        all.into_iter().collect()
    }
}

/// Rows for a request of each shape that the operation at `class` can make.
fn samples(setup: &Setup, class: usize) -> Vec<Vec<RowId>> {
    let workload = &setup.workload;
    let spec = &workload.operation[class];
    let mut by_table = IndexMap::<usize, [u32; 2]>::new();
    for (step, [fewest, most]) in workload.steps_of(spec) {
        let sum = by_table.entry(workload.table_of(&step).0).or_default();
        *sum = [sum[0] + fewest, sum[1] + most];
    }
    let rows_of = |table: usize, count| {
        std::iter::repeat_n(RowId(setup.layout.tables[table].keys.start), count)
    };
    if !workload.store.transactions {
        return vec![rows_of(0, 1).collect()];
    }
    let mut samples = Vec::new();
    for (&varied, &[fewest, most]) in &by_table {
        samples.extend(widths(fewest, most).map(|width| {
            let count = |table, usual: u32| {
                if table == varied {
                    width
                } else {
                    usual as usize
                }
            };
            by_table
                .iter()
                .flat_map(|(&table, [usual, _])| rows_of(table, count(table, *usual)))
                .collect()
        }));
    }
    let slots = setup.layout.rows_of(0).count();
    samples
        .extend((slots > 1 && spec.kind() != Kind::Increment).then(|| rows_of(0, slots).collect()));
    samples
}
