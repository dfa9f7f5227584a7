//! What the search for races asks of the data: which rows have changed, and putting them back.

use async_trait::async_trait;

use super::Snapshot;
use crate::model::Error;

/// Each value is a SQL literal.
pub type Row = Vec<String>;

#[derive(Debug, Clone)]
pub struct TableShape {
    pub name: String,
    pub columns: Vec<String>,
    /// The places of its primary key's columns; empty if it has none.
    pub key: Vec<usize>,
    /// For each column, whether it holds numbers or times, and not text or bytes.
    pub is_numeric: Vec<bool>,
}

/// How a table differs from the fresh data. An update removes a row and adds one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct TableDiff {
    /// Both are sorted.
    pub removed: Vec<Row>,
    pub added: Vec<Row>,
}

/// One for each of the sandbox's tables.
pub type Diff = Vec<TableDiff>;

/// A database of the run's own, in which only the search's two clients work.
#[async_trait(?Send)]
pub trait Sandbox {
    /// Those that the scripts can change.
    fn tables(&self) -> &[TableShape];

    async fn diff(&mut self) -> Result<Diff, Error>;

    /// Takes the data from one state to another. No trigger or foreign key acts on that.
    async fn restore(&mut self, from: &Diff, to: &Diff) -> Result<(), Error>;

    /// Makes a row that was removed again as missing as it is from the fresh data, for locks too.
    async fn purge(&mut self, table: usize) -> Result<(), Error>;

    fn snapshot(&mut self) -> &mut dyn Snapshot;
}
