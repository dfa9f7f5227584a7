//! The text of the statements that a SQL store sends.

use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;

use super::statement::{Statement, bound, list, width, widths};
use super::tables::row_column;
use super::{Dialect, own_sql};
use crate::backend::{Access, Layout, ReadMode, Setup, WriteMode};
use crate::model::Kind;
use crate::workload::{Isolation, Order, Statements};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Query {
    /// Starts the transaction that the read is part of.
    BeginWithin {
        millis: u64,
    },
    /// Starts a transaction for the write alone.
    Begin,
    RaiseFence {
        width: usize,
    },
    /// `millis` is 0 for a read that cannot wait.
    Select {
        width: usize,
        shared: bool,
        millis: u64,
    },
    /// A read that locks nothing, whatever the strategy.
    PlainSelect {
        width: usize,
    },
    /// Locks the first of that many rows that is free and has enough.
    FirstFree {
        width: usize,
    },
    Update {
        width: usize,
    },
    /// One of an operation table's own statements.
    Own {
        class: usize,
        place: usize,
    },
    Commit,
    Rollback,
}

pub struct Queries {
    dialect: &'static dyn Dialect,
    table: String,
    /// The column that holds a row's number.
    row_column: &'static str,
    pub access: Access,
    fenced: bool,
    drawn: bool,
    layout: Arc<Layout>,
    /// Whether any statement starts a transaction, which saves a `BEGIN`. A plain read would then
    /// need a `ROLLBACK`, so a workload that has those does without.
    pub begins_implicitly: bool,
    /// The workload's own statements, for each operation table.
    own: Vec<OwnStatements>,
}

/// An operation table's `sql_before`, and then its `sql`.
struct OwnStatements {
    all: Vec<String>,
    before: usize,
    /// For each that is an UPDATE, its text as the workload has it.
    updates: Vec<Option<String>>,
}

/// When an operation's own statements run, against the first statement that locks its rows.
#[derive(Clone, Copy)]
pub enum Timing {
    Before,
    After,
}

impl Queries {
    pub fn new(dialect: &'static dyn Dialect, setup: &Setup) -> Self {
        let spec = &setup.spec;
        Self {
            dialect,
            table: setup.names.table(),
            row_column: row_column(&setup.layout),
            access: setup.access,
            fenced: spec.is_fenced(),
            drawn: spec.order == Order::Drawn,
            layout: setup.layout.clone(),
            begins_implicitly: dialect.begin_within(0).is_none()
                && setup.access.reads_in_transaction()
                && !setup.workload.has_plain_reads(),
            own: setup
                .workload
                .operation
                .values()
                .map(|operation| OwnStatements {
                    all: operation.all_sql(&setup.names.table()),
                    before: operation.sql_before.iter().count(),
                    updates: operation
                        .all_sql(Statements::TABLE)
                        .into_iter()
                        .map(|text| (own_sql::verb(&text) == "UPDATE").then_some(text))
                        .collect(),
                })
                .collect(),
        }
    }

    pub fn session_settings(&self, setup: &Setup) -> String {
        let isolation = match self.access.read {
            ReadMode::Serializable => Some(Isolation::Serializable),
            ReadMode::Plain | ReadMode::Locking { .. } | ReadMode::SkipLocked => {
                setup.workload.store.isolation
            }
        };
        // The user's own statements must get the plans that they get in production.
        let planner = if setup.workload.runs_own_sql() {
            ""
        } else {
            self.dialect.index_settings()
        };
        planner.to_owned()
            + &self.dialect.session_settings(
                setup.workload.load.deadline,
                isolation,
                self.begins_implicitly,
            )
    }

    /// The places of the `rows` that each statement takes: at most `most`, and of one table only, as
    /// in an application.
    pub fn pieces<'a>(
        &'a self,
        rows: &'a [u32],
        most: usize,
    ) -> impl Iterator<Item = Range<usize>> + 'a {
        let table = |row: &u32| self.layout.table_of_row(*row);
        let pieces = rows
            .chunk_by(move |one, next| table(one) == table(next))
            .flat_map(move |rows| rows.chunks(most));
        pieces.scan(0, |end, piece| {
            *end += piece.len();
            Some(*end - piece.len()..*end)
        })
    }

    /// The text of `query` as the workload has it, if it is an UPDATE of the workload's own.
    pub fn own_update(&self, query: Query) -> Option<&String> {
        let Query::Own { class, place } = query else {
            return None;
        };
        self.own[class].updates[place].as_ref()
    }

    /// One statement locks rows in ascending order, so the drawn order takes one for each key.
    pub fn keys_per_select(&self, keys: usize) -> usize {
        if self.drawn && self.access.reads_in_transaction() {
            1
        } else {
            keys
        }
    }

    pub fn keys_per_update(&self, keys: usize) -> usize {
        // Under a lock the write cannot wait, so its order does not matter.
        let may_wait = match (self.access.read, self.access.write) {
            (
                ReadMode::Plain | ReadMode::Locking { .. } | ReadMode::SkipLocked,
                WriteMode::Unconditional,
            ) => false,
            (ReadMode::Serializable, _)
            | (_, WriteMode::IfVersionUnchanged | WriteMode::Relative) => true,
        };
        if self.drawn && may_wait { 1 } else { keys }
    }

    /// Whether the write could be left half done without a transaction.
    pub fn write_needs_transaction(
        &self,
        class: usize,
        kind: Kind,
        keys: usize,
        statements: usize,
    ) -> bool {
        let conditional = self.fenced
            || match self.access.write {
                WriteMode::Unconditional => false,
                WriteMode::IfVersionUnchanged => true,
                WriteMode::Relative => kind.takes_away(),
            };
        !self.own[class].all.is_empty() || statements > 1 || (keys > 1 && conditional)
    }

    pub fn own_queries(&self, class: usize, timing: Timing) -> impl Iterator<Item = Query> + use<> {
        let own = &self.own[class];
        let places = match timing {
            Timing::Before => 0..own.before,
            Timing::After => own.before..own.all.len(),
        };
        places.map(move |place| Query::Own { class, place })
    }

    /// A job tries its lock once.
    pub fn select(&self, width: usize, kind: Kind, millis: u64) -> Query {
        let (waits, can_share) = match self.access.read {
            ReadMode::Plain => (false, false),
            ReadMode::Locking { waits } => (waits, true),
            ReadMode::SkipLocked => (true, true),
            ReadMode::Serializable => (true, false),
        };
        Query::Select {
            width,
            shared: can_share && kind == Kind::Read,
            millis: if waits && kind != Kind::Job {
                millis
            } else {
                0
            },
        }
    }

    /// What the workload's operations send when they have their whole deadline, in order.
    pub fn usual(&self, setup: &Setup) -> Vec<Query> {
        let workload = &setup.workload;
        let mut all = indexmap::IndexSet::new();
        let millis = bound(workload.load.deadline.0, workload.load.deadline);
        for (class, operation) in workload.operation.values().enumerate() {
            let mut sequence = |kind, width, tables| {
                all.extend(if operation.is_plain_read() {
                    let own = self.own_queries(class, Timing::After);
                    [Query::PlainSelect { width }]
                        .into_iter()
                        .chain(own)
                        .collect()
                } else {
                    self.sequence(class, kind, width, tables, millis)
                });
            };
            let kind = operation.kind();
            let mut by_table = IndexMap::<usize, [u32; 2]>::new();
            for (step, [fewest, most]) in workload.steps_of(operation) {
                let sum = by_table.entry(workload.table_of(&step).0).or_default();
                *sum = if workload.store.transactions {
                    [sum[0] + fewest, sum[1] + most]
                } else {
                    [1, 1]
                };
            }
            let tables = if workload.store.transactions {
                by_table.len()
            } else {
                1
            };
            for [fewest, most] in by_table.into_values() {
                widths(fewest, most).for_each(|width| sequence(kind, width, tables));
            }
            let slots = width(setup.layout.rows_of(0).count());
            if slots > 1 && kind != Kind::Increment {
                sequence(kind, slots, tables);
            }
            if slots > 1 && kind != Kind::Read {
                let searches = self.access.read == ReadMode::SkipLocked;
                all.extend(searches.then_some(Query::FirstFree { width: slots }));
                all.extend(
                    kind.takes_away()
                        .then_some(Query::PlainSelect { width: slots }),
                );
            }
        }
        all.sort_by_key(|query| matches!(query, Query::Commit | Query::Rollback));
        all.into_iter().collect()
    }

    /// What an operation on that many `tables` sends for the `width` keys of one.
    fn sequence(
        &self,
        class: usize,
        kind: Kind,
        width: usize,
        tables: usize,
        millis: u64,
    ) -> Vec<Query> {
        let writes = kind != Kind::Read;
        let reads_in_transaction = self.access.reads_in_transaction();
        let begins_for_write = writes
            && !reads_in_transaction
            && self.write_needs_transaction(
                class,
                kind,
                width,
                tables * width / self.keys_per_update(width),
            );
        let mut queries = Vec::new();
        if reads_in_transaction {
            queries.push(Query::BeginWithin { millis });
            queries.extend(self.own_queries(class, Timing::Before));
        }
        queries.extend((self.fenced && writes).then_some(Query::RaiseFence { width }));
        queries.extend(
            self.access
                .reads_for(kind)
                .then(|| self.select(self.keys_per_select(width), kind, millis)),
        );
        if begins_for_write {
            queries.push(Query::Begin);
            queries.extend(self.own_queries(class, Timing::Before));
        }
        queries.extend(writes.then(|| Query::Update {
            width: self.keys_per_update(width),
        }));
        queries.extend(self.own_queries(class, Timing::After));
        if begins_for_write || reads_in_transaction {
            queries.extend([Query::Commit, Query::Rollback]);
        }
        queries
    }

    /// The text of `query`; empty if this server needs no such statement.
    pub fn text(&self, query: Query) -> String {
        match query {
            Query::BeginWithin { .. } if self.begins_implicitly => String::new(),
            Query::BeginWithin { millis } => {
                self.dialect.begin_within(millis).unwrap_or("BEGIN".into())
            }
            Query::PlainSelect { width } => self.plain_select(width),
            Query::Begin => "BEGIN".into(),
            Query::Own { class, place } => self.own[class].all[place].clone(),
            Query::Commit => "COMMIT".into(),
            Query::Rollback => "ROLLBACK".into(),
            Query::RaiseFence { width } => {
                self.update_of(width, "fence = :fence") + " AND fence < :fence"
            }
            Query::Select {
                width,
                shared,
                millis,
            } => self.select_text(width, shared, millis),
            Query::FirstFree { width } => format!(
                "{} AND value >= :value1 LIMIT 1 FOR UPDATE SKIP LOCKED",
                self.plain_select(width)
            ),
            Query::Update { width } => self.update_text(width),
        }
    }

    fn table_for(&self, width: usize) -> String {
        format!(
            "{}{}",
            self.table,
            if width > 1 {
                self.dialect.index_hint()
            } else {
                ""
            }
        )
    }

    /// Matches that many rows by number.
    fn condition(&self, width: usize) -> String {
        match width {
            1 => format!("{} = :key1", self.row_column),
            _ => format!(
                "{} IN ({})",
                self.row_column,
                list(width, ", ", |key| format!(":key{key}"))
            ),
        }
    }

    /// The parameter `name` that belongs to the row in hand.
    fn per_row(&self, width: usize, name: &str) -> String {
        let case = |key| format!("WHEN :key{key} THEN :{name}{key}");
        match width {
            1 => format!(":{name}1"),
            _ => format!("CASE {} {} END", self.row_column, list(width, " ", case)),
        }
    }

    fn update_of(&self, width: usize, assignments: &str) -> String {
        format!(
            "UPDATE {} SET {assignments} WHERE {}",
            self.table_for(width),
            self.condition(width)
        )
    }

    fn plain_select(&self, width: usize) -> String {
        format!(
            "SELECT {}, value, version FROM {} WHERE {}",
            self.row_column,
            self.table_for(width),
            self.condition(width)
        )
    }

    fn select_text(&self, width: usize, shared: bool, millis: u64) -> String {
        let row = self.row_column;
        let mut select = self.plain_select(width);
        match self.access.read {
            ReadMode::Plain | ReadMode::Serializable => {}
            ReadMode::Locking { .. } | ReadMode::SkipLocked => {
                if width > 1 {
                    select += &format!(" ORDER BY {row}");
                }
                select += " ";
                select += if shared {
                    self.dialect.share_clause()
                } else {
                    "FOR UPDATE"
                };
                select += if millis == 0 { " NOWAIT" } else { "" };
            }
        }
        if millis == 0 {
            select
        } else {
            self.dialect.select_within(&select, millis)
        }
    }

    fn update_text(&self, width: usize) -> String {
        let each = |name| self.per_row(width, name);
        let set = || {
            self.update_of(
                width,
                &format!("value = {}, version = {}", each("value"), each("version")),
            )
        };
        let update = match self.access.write {
            WriteMode::Unconditional => set(),
            WriteMode::IfVersionUnchanged => {
                format!("{} AND version = {}", set(), each("version_read"))
            }
            WriteMode::Relative => {
                let value = format!("value + {}", each("change"));
                let add = self.update_of(width, &format!("value = {value}, version = version + 1"));
                format!("{add} AND {value} >= 0")
            }
        };
        update
            + if self.fenced {
                " AND fence = :fence"
            } else {
                ""
            }
    }

    pub fn statement(&self, query: Query) -> Statement {
        match query {
            Query::BeginWithin { .. } | Query::Begin | Query::Commit | Query::Rollback => {
                Statement::text(&self.text(query))
            }
            _ => Statement::prepared(&self.text(query), self.dialect),
        }
    }
}
