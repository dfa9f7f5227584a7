//! What a strategy changes in a service's statements: the isolation level, and row locks.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard};

use super::shapes::Shape;
use crate::model::{Locked, regex};
use crate::script::{Syntax, Token, TokenKind, Verb, tokens, with_isolation};
use crate::workload::Isolation;

const MOST_NAMES: usize = 2_000;

#[derive(Clone, Copy)]
pub struct Dialect {
    pub syntax: Syntax,
    /// Whether it knows `FOR UPDATE OF`, which MariaDB does not.
    pub locks_by_name: bool,
}

/// Shared by the relays of one strategy.
#[derive(Default)]
pub struct Rules {
    pub isolation: Option<Isolation>,
    pub row_locks: Option<RowLocks>,
    learnt: Mutex<Learnt>,
}

pub struct RowLocks {
    /// Like "FOR UPDATE", and then like " NOWAIT".
    pub clause: [String; 2],
    /// In lower case. By default, those that the service writes.
    pub tables: Option<BTreeSet<String>>,
}

/// What the service has sent so far. The names of tables are in lower case.
#[derive(Default)]
pub struct Learnt {
    pub written: BTreeSet<String>,
    pub created: BTreeSet<String>,
    /// The tables to whose reads a lock was added.
    pub locked: BTreeSet<String>,
    /// The shapes of the reads that the server cannot lock.
    pub unlockable: BTreeSet<String>,
}

impl Rules {
    pub fn new(isolation: Option<Isolation>, row_locks: Option<RowLocks>) -> Self {
        Self {
            isolation,
            row_locks,
            learnt: Mutex::default(),
        }
    }

    pub fn learnt(&self) -> MutexGuard<'_, Learnt> {
        self.learnt.locked()
    }

    pub(super) fn learn(&self, shape: &Shape) {
        let mut learnt = self.learnt();
        if learnt.written.len() + learnt.created.len() < MOST_NAMES {
            learnt
                .written
                .extend(shape.effects.tables_written.iter().cloned());
            let created = regex!(r#"(?i)^CREATE TABLE (?:IF NOT EXISTS )?(?:\S+\.)?["`]?(\w+)"#)
                .captures(&shape.text);
            learnt
                .created
                .extend(created.map(|name| name[1].to_lowercase()));
        }
    }

    /// Takes note that the server would not lock a read of that shape, with its lock added.
    pub(super) fn note_refusal(&self, shape: &Shape) {
        let start = self
            .row_locks
            .as_ref()
            .and_then(|locks| shape.text.rfind(&format!(" {}", locks.clause[0])));
        if let Some(start) = start {
            self.learnt().add_unlockable(&shape.text[..start]);
        }
    }

    /// None if `text` stays as it is.
    pub(super) fn rewrite(
        &self,
        text: &str,
        shape: &Shape,
        may_lock: bool,
        dialect: Dialect,
    ) -> Option<String> {
        match shape.verb {
            Verb::Begin | Verb::Setting => at_level(text, self.isolation?, dialect.syntax),
            Verb::Read if may_lock && shape.effects.is_plain_read() => {
                self.with_lock(self.row_locks.as_ref()?, text, shape, dialect)
            }
            _ => None,
        }
    }

    fn with_lock(
        &self,
        locks: &RowLocks,
        text: &str,
        shape: &Shape,
        dialect: Dialect,
    ) -> Option<String> {
        let mut learnt = self.learnt();
        let tables = locks.tables.as_ref().unwrap_or(&learnt.written);
        let is_select = shape
            .effects
            .names
            .first()
            .is_some_and(|word| ["select", "with"].contains(&word.as_str()));
        if !is_select
            || !shape
                .effects
                .tables_read
                .iter()
                .any(|table| tables.contains(table))
            || learnt.unlockable.contains(&*shape.text)
        {
            return None;
        }
        let words = Vec::from_iter(
            tokens(text, dialect.syntax).filter(|token| token.kind != TokenKind::Blank),
        );
        let outer = outermost(&words);
        let sources = sources(&outer);
        let is_postgres = dialect.syntax == Syntax::Postgres;
        let is_wanted = |source: &&Source<'_>| {
            tables.contains(&source.table) && !(is_postgres && source.may_be_missing)
        };
        let wanted = Vec::from_iter(sources.iter().filter(is_wanted));
        if wanted.is_empty() || shape.is_several || (is_postgres && merges_rows(&outer)) {
            learnt.add_unlockable(&shape.text);
            return None;
        }
        let of = match sources.len() > 1 && dialect.locks_by_name {
            true => format!(
                " OF {}",
                Vec::from_iter(wanted.iter().map(|source| source.alias)).join(", ")
            ),
            false => String::new(),
        };
        learnt
            .locked
            .extend(wanted.iter().map(|source| source.table.clone()));
        let last = words.iter().rfind(|word| !word.is(";"))?;
        let (start, end) = text.split_at(last.start_in(text) + last.text.len());
        let [mode, wait] = &locks.clause;
        Some(format!("{start} {mode}{of}{wait}{end}"))
    }
}

impl Learnt {
    fn add_unlockable(&mut self, shape: &str) {
        if self.unlockable.len() < MOST_NAMES {
            self.unlockable.insert(shape.into());
        }
    }
}

fn at_level(text: &str, level: Isolation, syntax: Syntax) -> Option<String> {
    let setting = regex!(r"(?i)((?:transaction|tx)_isolation\s*(?:=|TO)\s*)(?:'[^']*'|\w+)");
    let value = match syntax {
        Syntax::Postgres => level.sql().to_owned(),
        Syntax::MySql => level.sql().replace(' ', "-"),
    };
    with_isolation(text, level.sql(), syntax).or_else(|| {
        setting
            .is_match(text)
            .then(|| setting.replace_all(text, format!("${{1}}'{value}'")).into())
    })
}

/// The words that stand in no brackets. Each pair of brackets leaves its opening one.
fn outermost<'a>(words: &[Token<'a>]) -> Vec<Token<'a>> {
    let mut depth = 0_i32;
    let is_outermost = |word: &Token<'_>| {
        let before = depth;
        depth += i32::from(word.is("(")) - i32::from(word.is(")"));
        before == 0
    };
    words.iter().copied().filter(is_outermost).collect()
}

/// Whether PostgreSQL refuses to lock it. The server's own refusal teaches the rarer cases.
fn merges_rows(outer: &[Token<'_>]) -> bool {
    let is_aggregate = |pair: &[Token<'_>]| {
        pair[1].is("(") && pair[0].is_any(&["count", "sum", "min", "max", "avg"])
    };
    outer.windows(2).any(is_aggregate)
        || outer
            .iter()
            .any(|word| word.is_any(&["GROUP", "UNION", "INTERSECT", "EXCEPT", "OVER"]))
        || outer
            .windows(2)
            .any(|pair| pair[0].is("SELECT") && pair[1].is("DISTINCT"))
}

/// A table or a subquery after `FROM`.
struct Source<'a> {
    /// Empty for a subquery.
    table: String,
    alias: &'a str,
    /// Whether an outer join may fill it with nulls.
    may_be_missing: bool,
}

fn sources<'a>(outer: &[Token<'a>]) -> Vec<Source<'a>> {
    const ENDS: [&str; 9] = [
        "WHERE", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT", "OFFSET", "FETCH", "UNION",
    ];
    const NO_ALIASES: [&str; 13] = [
        "JOIN",
        "INNER",
        "LEFT",
        "RIGHT",
        "FULL",
        "CROSS",
        "NATURAL",
        "ON",
        "USING",
        "USE",
        "FORCE",
        "IGNORE",
        "STRAIGHT_JOIN",
    ];
    let list = &outer[outer
        .iter()
        .position(|word| word.is("FROM"))
        .unwrap_or(outer.len())..];
    let list = &list[..list
        .iter()
        .position(|word| word.is_any(&ENDS))
        .unwrap_or(list.len())];
    let mut all = Vec::new();
    for (place, _) in list
        .iter()
        .enumerate()
        .filter(|(_, word)| word.is_any(&["FROM", "JOIN", "STRAIGHT_JOIN", ","]))
    {
        let mut rest = &list[place + 1..];
        while let [first, more @ ..] = rest
            && (first.is_any(&["ONLY", "."]) || more.first().is_some_and(|next| next.is(".")))
        {
            rest = more;
        }
        let [table, after @ ..] = rest else { break };
        let alias = after
            .iter()
            .find(|word| !word.is("AS"))
            .filter(|word| word.name().is_some() && !word.is_any(&NO_ALIASES));
        all.push(Source {
            table: table.name().unwrap_or_default(),
            alias: alias.unwrap_or(table).text,
            may_be_missing: list[..place]
                .last()
                .is_some_and(|word| word.is_any(&["LEFT", "FULL", "OUTER"])),
        });
    }
    all
}
