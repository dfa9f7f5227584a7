//! The text of the statements that a SQL store sends.

use super::Dialect;
use super::statement::{Statement, bound, list, widths};
use crate::backend::{Scheme, Setup};
use crate::model::Kind;
use crate::workload::{Isolation, Order};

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
    pub scheme: Scheme,
    pub nowait: bool,
    fenced: bool,
    drawn: bool,
    /// For each operation table.
    own: Vec<Vec<String>>,
}

impl Queries {
    pub fn new(dialect: &'static dyn Dialect, setup: &Setup) -> Self {
        let spec = &setup.spec;
        Self {
            dialect,
            table: setup.names.table(),
            scheme: setup.scheme,
            nowait: spec.chose("wait", "nowait"),
            fenced: spec.is_fenced(),
            drawn: spec.order == Order::Drawn,
            own: setup.workload.operation.values().map(|operation| operation.sql.on(&setup.names.table())).collect(),
        }
    }

    pub fn session_settings(&self, setup: &Setup) -> String {
        let isolation = if self.scheme == Scheme::Serializable {
            Some(Isolation::Serializable)
        } else {
            setup.workload.store.isolation
        };
        self.dialect.session_settings(setup.workload.load.deadline, isolation, self.reads_in_transaction())
    }

    pub fn reads_in_transaction(&self) -> bool {
        matches!(self.scheme, Scheme::RowLock | Scheme::Serializable)
    }

    /// One statement locks rows in ascending order, so the drawn order takes one for each key.
    pub fn keys_per_select(&self, keys: usize) -> usize {
        if self.drawn && self.reads_in_transaction() { 1 } else { keys }
    }

    pub fn keys_per_update(&self, keys: usize) -> usize {
        if self.drawn && !matches!(self.scheme, Scheme::Plain | Scheme::RowLock) { 1 } else { keys }
    }

    /// Whether the write could be left half done without a transaction.
    pub fn write_needs_transaction(&self, class: usize, kind: Kind, keys: usize) -> bool {
        let conditional =
            self.fenced || self.scheme == Scheme::Optimistic || (self.scheme == Scheme::Atomic && kind.takes_away());
        !self.own[class].is_empty() || (keys > 1 && (conditional || self.keys_per_update(keys) < keys))
    }

    pub fn own_queries(&self, class: usize) -> impl Iterator<Item = Query> + use<> {
        (0..self.own[class].len()).map(move |place| Query::Own { class, place })
    }

    /// A job tries its lock once.
    pub fn select(&self, width: usize, kind: Kind, millis: u64) -> Query {
        let waits = self.reads_in_transaction() && !self.nowait && kind != Kind::Job;
        Query::Select {
            width,
            shared: kind == Kind::Read && self.scheme == Scheme::RowLock,
            millis: if waits { millis } else { 0 },
        }
    }

    /// What the workload's operations send when they have their whole deadline, in order.
    pub fn usual(&self, setup: &Setup) -> Vec<Query> {
        let (workload, mut all) = (&setup.workload, indexmap::IndexSet::new());
        let millis = bound(workload.load.deadline.0, workload.load.deadline);
        for (class, operation) in workload.operation.values().enumerate() {
            let [fewest, most] = if workload.store.transactions { operation.keys().bounds() } else { [1, 1] };
            for width in widths(fewest, most) {
                let writes = operation.kind != Kind::Read;
                all.extend(self.reads_in_transaction().then_some(Query::BeginWithin { millis }));
                all.extend((self.fenced && writes).then_some(Query::RaiseFence { width }));
                all.extend(
                    (self.scheme != Scheme::Atomic || !writes)
                        .then(|| self.select(self.keys_per_select(width), operation.kind, millis)),
                );
                let begins = writes
                    && !self.reads_in_transaction()
                    && self.write_needs_transaction(class, operation.kind, width);
                all.extend(begins.then_some(Query::Begin));
                all.extend(writes.then(|| Query::Update { width: self.keys_per_update(width) }));
                all.extend(self.own_queries(class));
                if begins || self.reads_in_transaction() {
                    all.extend([Query::Commit, Query::Rollback]);
                }
            }
        }
        all.sort_by_key(|query| matches!(query, Query::Commit | Query::Rollback));
        all.into_iter().collect()
    }

    /// Empty if this server needs no such statement.
    pub fn text(&self, query: Query) -> String {
        let (table, hint) = (&self.table, self.dialect.index_hint());
        let rows = |width| match width {
            1 => format!("{table} WHERE id = :key1"),
            _ => format!("{table}{hint} WHERE id IN ({})", list(width, ", ", |key| format!(":key{key}"))),
        };
        let update = |width, assignments: String| {
            format!("UPDATE {}", rows(width).replacen(" WHERE", &format!(" SET {assignments} WHERE"), 1))
        };
        match query {
            Query::BeginWithin { millis } => self.dialect.begin_within(millis).unwrap_or_default(),
            Query::Begin => "BEGIN".into(),
            Query::Own { class, place } => self.own[class][place].clone(),
            Query::Commit => "COMMIT".into(),
            Query::Rollback => "ROLLBACK".into(),
            Query::RaiseFence { width } => update(width, "fence = :fence".into()) + " AND fence < :fence",
            Query::Select { width, shared, millis } => {
                let mut select = format!("SELECT id, value, version FROM {}", rows(width));
                if self.scheme == Scheme::RowLock {
                    select += if width > 1 { " ORDER BY id " } else { " " };
                    select += if shared { self.dialect.share_clause() } else { "FOR UPDATE" };
                    select += if millis == 0 { " NOWAIT" } else { "" };
                }
                if millis == 0 { select } else { self.dialect.select_within(&select, millis) }
            }
            Query::Update { width } => {
                let each = |name: &str| match width {
                    1 => format!(":{name}1"),
                    _ => format!("CASE id {} END", list(width, " ", |key| format!("WHEN :key{key} THEN :{name}{key}"))),
                };
                if self.scheme == Scheme::Atomic {
                    let value = format!("value + {}", each("change"));
                    return update(width, format!("value = {value}, version = version + 1"))
                        + &format!(" AND {value} >= 0");
                }
                let mut update = update(width, format!("value = {}, version = {}", each("value"), each("version")));
                if self.scheme == Scheme::Optimistic {
                    update += &format!(" AND version = {}", each("version_read"));
                }
                update + if self.fenced { " AND fence = :fence" } else { "" }
            }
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
