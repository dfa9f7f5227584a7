//! What the search for races asks of the data: which rows have changed, and putting them back.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;

use super::Snapshot;
use crate::model::{DataKind, Error};

/// Each value as text; none for NULL.
pub type Row = Vec<Option<String>>;

#[derive(Debug, Clone, Default)]
pub struct TableShape {
    pub name: String,
    /// As SQL must spell it.
    pub sql_name: String,
    pub columns: Vec<Column>,
    /// The places of its primary key's columns; empty if it has none.
    pub key: Vec<usize>,
}

#[derive(Debug, Clone)]
pub struct Column {
    pub name: String,
    pub sql_name: String,
    pub kind: DataKind,
    /// The places of the table and the column that it is a foreign key to.
    pub references: Option<(usize, usize)>,
    /// If the server numbers it: the statement that makes `{next}` its next number.
    pub set_counter: Option<String>,
}

impl TableShape {
    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns
            .iter()
            .position(|column| column.name.eq_ignore_ascii_case(name))
    }

    /// None if it has no primary key.
    pub fn key_of<'a>(&self, row: &'a Row) -> Option<Vec<&'a Option<String>>> {
        (!self.key.is_empty()).then(|| self.key.iter().map(|place| &row[*place]).collect())
    }
}

/// How one state of the data differs from another: how often each row of each table was added, or with
/// a count below zero removed. An update removes a row and adds one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Diff(BTreeMap<(usize, Row), i64>);

impl Diff {
    pub fn add(&mut self, table: usize, row: Row, count: i64) {
        use std::collections::btree_map::Entry;
        match self.0.entry((table, row)) {
            Entry::Occupied(entry) if *entry.get() == -count => _ = entry.remove(),
            entry if count != 0 => *entry.or_default() += count,
            _ => {}
        }
    }

    /// With `times` -1, it takes `other` back.
    pub fn merge(&mut self, other: &Self, times: i64) {
        for (table, row, count) in other.iter() {
            self.add(table, row.clone(), count * times);
        }
    }

    pub fn minus(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        rest.merge(other, -1);
        rest
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &Row, i64)> {
        self.0
            .iter()
            .map(|((table, row), count)| (*table, row, *count))
    }

    pub fn tables(&self) -> BTreeSet<usize> {
        self.0.keys().map(|(table, _)| *table).collect()
    }

    /// The rows that a table gained, with `sign` 1, or lost, with -1.
    pub fn rows(&self, table: usize, sign: i64) -> impl Iterator<Item = &Row> {
        let own = self.0.range((table, Row::new())..(table + 1, Row::new()));
        own.flat_map(move |((_, row), count)| {
            std::iter::repeat_n(row, (count * sign).max(0) as usize)
        })
    }

    /// Each row of a table that was updated, before and after.
    pub fn updates(&self, table: usize, shape: &TableShape) -> Vec<[&Row; 2]> {
        let [old, new] = [-1, 1].map(|sign| Vec::from_iter(self.rows(table, sign)));
        if shape.key.is_empty() {
            // Without a key, only a lone row can be known again.
            return Vec::from_iter((old.len() == 1 && new.len() == 1).then(|| [old[0], new[0]]));
        }
        let by_key = BTreeMap::from_iter(new.into_iter().map(|row| (shape.key_of(row), row)));
        let paired = old
            .into_iter()
            .filter_map(|row| Some([row, *by_key.get(&shape.key_of(row))?]));
        paired.collect()
    }
}

/// Data of the run's own, on which only the search's two clients work. Use it only while they are idle.
#[async_trait(?Send)]
pub trait Sandbox {
    fn tables(&self) -> &[TableShape];

    /// The names, in lower case, through which a statement may reach tables that it does not name.
    fn indirections(&self) -> &[String] {
        &[]
    }

    /// What the clients have changed since the last call.
    async fn take_changes(&mut self) -> Result<Diff, Error>;

    /// Changes all of those rows or none. No trigger or foreign key acts on that.
    async fn apply(&mut self, diff: &Diff) -> Result<(), Error>;

    /// Makes a row that was removed again as missing as it is from the fresh data, for locks too.
    async fn purge(&mut self, _table: usize) -> Result<(), Error> {
        Ok(())
    }

    fn snapshot(&mut self) -> &mut dyn Snapshot;
}

/// Data on another server, seen as one more table. `place` is that table's.
#[async_trait(?Send)]
pub trait FurtherTable {
    fn shape(&self) -> TableShape;

    async fn take_changes(&mut self, place: usize, diff: &mut Diff) -> Result<(), Error>;

    async fn apply(&mut self, place: usize, diff: &Diff) -> Result<(), Error>;
}

/// A sandbox with a further table after its own.
pub struct Joined<'a> {
    own: &'a mut dyn Sandbox,
    further: Box<dyn FurtherTable>,
    tables: Vec<TableShape>,
}

impl<'a> Joined<'a> {
    pub fn new(own: &'a mut dyn Sandbox, further: Box<dyn FurtherTable>) -> Self {
        Self {
            tables: [own.tables(), &[further.shape()]].concat(),
            own,
            further,
        }
    }
}

#[async_trait(?Send)]
impl Sandbox for Joined<'_> {
    fn tables(&self) -> &[TableShape] {
        &self.tables
    }

    fn indirections(&self) -> &[String] {
        self.own.indirections()
    }

    async fn take_changes(&mut self) -> Result<Diff, Error> {
        let mut diff = self.own.take_changes().await?;
        self.further
            .take_changes(self.tables.len() - 1, &mut diff)
            .await?;
        Ok(diff)
    }

    async fn apply(&mut self, diff: &Diff) -> Result<(), Error> {
        let (place, mut own) = (self.tables.len() - 1, diff.clone());
        own.0.retain(|(table, _), _| *table != place);
        self.own.apply(&own).await?;
        self.further.apply(place, diff).await
    }

    async fn purge(&mut self, table: usize) -> Result<(), Error> {
        match table < self.own.tables().len() {
            true => self.own.purge(table).await,
            false => Ok(()),
        }
    }

    fn snapshot(&mut self) -> &mut dyn Snapshot {
        self.own.snapshot()
    }
}
