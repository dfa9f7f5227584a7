//! The audit of lockbench's own table.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;

use crate::audit::{Audit, Auditor, Checker, Ledger};
use crate::backend::{Setup, StoreKind};
use crate::model::{Error, Key, Record};

pub struct TableCheck {
    pub store: &'static dyn StoreKind,
    pub setup: Arc<Setup>,
    /// Whether a second holder inside a key is a fault.
    pub is_exclusive: bool,
}

#[async_trait(?Send)]
impl Checker for TableCheck {
    async fn check(&self, ledger: &Ledger, ticks_due: Option<u64>) -> Result<Audit, Error> {
        let mut auditor = Auditor::new(ledger, self.is_exclusive, ticks_due);
        let layout = &self.setup.layout;
        // A key's value and version are the sums over its rows. One that lacks a row counts as gone.
        let mut partial: HashMap<Key, (usize, Record)> = HashMap::new();
        let mut see = |row, record: Record| {
            let key = layout.row(row).key;
            let extra_rows = layout.extra_rows_of(key).len();
            if extra_rows == 0 {
                return auditor.see(key, record);
            }
            let (seen, sum) = partial.entry(key).or_default();
            *seen += 1;
            sum.value += record.value;
            sum.version += record.version;
            if *seen > extra_rows {
                auditor.see(key, *sum);
            }
        };
        let retention = self.store.read_back(&self.setup, &mut see).await?;
        Ok(auditor.finish(retention))
    }
}
