//! The text of the statements that a SQL store sends.

use std::sync::Arc;

use super::statement::{Statement, list};
use super::tables::row_column;
use super::{Dialect, own_sql};
use crate::backend::{Access, Layout, ReadMode, Setup, WriteMode};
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
    pub fenced: bool,
    pub drawn: bool,
    pub layout: Arc<Layout>,
    /// Whether any statement starts a transaction, which saves a `BEGIN`. A plain read would then
    /// need a `ROLLBACK`, so a workload that has those does without.
    pub begins_implicitly: bool,
    /// The workload's own statements, for each operation table.
    pub own: Vec<OwnStatements>,
}

/// An operation table's `sql_before`, and then its `sql`.
pub struct OwnStatements {
    pub all: Vec<String>,
    pub before: usize,
    /// For each that is an UPDATE, its text as the workload has it.
    updates: Vec<Option<String>>,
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

    /// The text of `query` as the workload has it, if it is an UPDATE of the workload's own.
    pub fn own_update(&self, query: Query) -> Option<&String> {
        let Query::Own { class, place } = query else {
            return None;
        };
        self.own[class].updates[place].as_ref()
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
                } else if matches!(
                    self.access.read,
                    ReadMode::Locking {
                        spares_key: true,
                        ..
                    }
                ) {
                    "FOR NO KEY UPDATE"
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
