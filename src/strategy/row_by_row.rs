//! A store that is atomic only per row.

use async_trait::async_trait;

use crate::model::{Decision, Failure, Nanos, Read, Record, Request, Store};

pub struct RowByRow(pub Box<dyn Store>);

#[async_trait(?Send)]
impl Store for RowByRow {
    async fn read(
        &mut self,
        request: Request<'_>,
        deadline: Nanos,
        records: &mut Vec<Record>,
    ) -> Result<Read, Failure> {
        let mut read = Read::Records;
        for rows in request.rows.chunks(1) {
            read = self
                .0
                .read(Request { rows, ..request }, deadline, records)
                .await?;
        }
        Ok(read)
    }

    async fn write(
        &mut self,
        request: Request<'_>,
        writes: &[Record],
    ) -> Result<Decision, Failure> {
        for (place, rows) in request.rows.chunks(1).enumerate() {
            let write = writes.get(place..=place).unwrap_or_default();
            match self.0.write(Request { rows, ..request }, write).await {
                Ok(Decision::Committed) => {}
                refused if place == 0 => return refused,
                // If the last row was written after all, the operation is whole. The audit tells.
                Err(unknown @ Failure::Unknown(_)) if place + 1 == request.rows.len() => {
                    return Err(unknown);
                }
                _ => return Err(Failure::Torn),
            }
        }
        Ok(Decision::Committed)
    }

    async fn finish(&mut self) {
        self.0.finish().await;
    }

    fn sever(&mut self, silent: bool) {
        self.0.sever(silent);
    }
}
