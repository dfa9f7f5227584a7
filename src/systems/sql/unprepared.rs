//! `store.prepared = false`: a connection that sends every statement as plain text.

use async_trait::async_trait;

use super::{Binding, Dialect, Row, SqlConnection, Statement};
use crate::script::{RowSink, Sql, Value};

pub struct Unprepared {
    pub dialect: &'static dyn Dialect,
    pub inner: Box<dyn SqlConnection>,
}

#[async_trait(?Send)]
impl SqlConnection for Unprepared {
    fn is_pooled(&self) -> bool {
        self.inner.is_pooled()
    }

    async fn configure(&mut self, settings: &str) -> sqlx::Result<()> {
        self.inner.configure(settings).await
    }

    async fn prepare(&mut self, _: &Statement) -> sqlx::Result<()> {
        Ok(())
    }

    async fn run(
        &mut self,
        statement: &Statement,
        arguments: &[i64],
        on_row: &mut dyn FnMut(Row),
    ) -> sqlx::Result<u64> {
        let text = statement.with_literals(self.dialect, arguments);
        self.inner
            .run(&Statement::unmeasured(&text), &[], on_row)
            .await
    }

    async fn texts(&mut self, sql: &str) -> sqlx::Result<Vec<Vec<String>>> {
        self.inner.texts(sql).await
    }

    async fn query(
        &mut self,
        sql: &Sql,
        binding: &Binding,
        values: &[Value],
        rows: Option<&mut dyn RowSink>,
    ) -> sqlx::Result<u64> {
        self.inner.query(sql, binding, values, rows).await
    }

    async fn close(self: Box<Self>) {
        self.inner.close().await;
    }
}
