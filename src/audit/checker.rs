//! What judges a trial's data once the load has ended.

use async_trait::async_trait;

use super::{Audit, Ledger};
use crate::model::Error;

/// Making one notes what it needs of the data before the load. [`Audit::join`] joins their audits.
#[async_trait(?Send)]
pub trait Checker {
    /// Its audit says what it covered. An error means that the data could not be read, and it may
    /// be asked again. `ticks_due` is for a job.
    async fn check(&self, ledger: &Ledger, ticks_due: Option<u64>) -> Result<Audit, Error>;
}

/// Reports the reads that the ledger found impossible as they were made.
pub struct ReadCheck;

#[async_trait(?Send)]
impl Checker for ReadCheck {
    async fn check(&self, ledger: &Ledger, _: Option<u64>) -> Result<Audit, Error> {
        Ok(ledger.check_reads())
    }
}
