//! The shards' note store as a table.

use async_trait::async_trait;

use super::tables::create_table;
use super::{Admin, Dialect};
use crate::backend::{Namespace, NoteStore};
use crate::model::Error;

const COLUMNS: &str =
    "name VARCHAR(60), parts_left INT, note TEXT NOT NULL, PRIMARY KEY (name, parts_left)";
/// MySQL's `TEXT` holds 65,535 bytes.
const PART_BYTES: usize = 60_000;

pub struct SqlNoteStore {
    pub admin: Admin,
    pub dialect: &'static dyn Dialect,
    pub names: Namespace,
}

#[async_trait(?Send)]
impl NoteStore for SqlNoteStore {
    async fn create(&mut self) -> Result<(), Error> {
        self.admin
            .create(&create_table(
                self.dialect,
                &self.names.table(),
                COLUMNS,
                &self.names.run,
            ))
            .await
    }

    async fn add(&mut self, name: &str, note: &str) -> Result<(), Error> {
        let table = self.names.table();
        let parts = note.as_bytes().chunks(PART_BYTES);
        for (left, part) in (0..parts.len())
            .rev()
            .zip(parts.map(String::from_utf8_lossy))
        {
            self.admin
                .change(&format!(
                    "INSERT INTO {table} VALUES ('{name}', {left}, '{part}')"
                ))
                .await?;
        }
        Ok(())
    }

    async fn replace(&mut self, name: &str, note: &str) -> Result<(), Error> {
        self.admin
            .change(&format!(
                "UPDATE {} SET note = '{note}' WHERE name = '{name}'",
                self.names.table()
            ))
            .await
    }

    async fn get(&mut self, name: &str) -> Result<Option<String>, Error> {
        let table = self.names.table();
        let rows = format!("FROM {table} WHERE name = '{name}'");
        // The last part is written last, and so tells that the note is whole.
        let whole = format!("EXISTS (SELECT 1 {rows} AND parts_left = 0)");
        let parts = self
            .admin
            .ask(&format!(
                "SELECT note {rows} AND {whole} ORDER BY parts_left DESC"
            ))
            .await?;
        Ok((!parts.is_empty()).then(|| parts.into_iter().flatten().collect()))
    }

    async fn clock(&mut self) -> Result<u64, Error> {
        let answer = self
            .admin
            .ask(self.dialect.clock_micros())
            .await?
            .concat()
            .concat();
        answer
            .parse()
            .map_err(|_| Error::Server(format!("the server's clock says `{answer}`")))
    }
}
