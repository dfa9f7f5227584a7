//! Did the data stay right? Clients note what they were told in a [`Ledger`]; after the trial an
//! [`Auditor`] holds the store's final records against it.

mod evidence;
mod judge;
mod ledger;
mod reads;

pub use evidence::{Evidence, Holder};
#[cfg(test)]
pub use judge::Ticks;
pub use judge::{Audit, AuditStatus, Auditor};
pub use ledger::{Ledger, LedgerSummary};
