//! Did the data stay right? Clients note what they were told in a [`Ledger`]; after the trial an
//! [`Auditor`] holds the store's final records against it.

mod evidence;
mod judge;
mod ledger;
mod pairs;
mod reads;
mod verdict;

pub use evidence::{Evidence, Holder};
pub use judge::Auditor;
pub use ledger::{Ledger, LedgerSummary, PendingWrites, ReadStart};
pub use verdict::{Audit, AuditStatus, Ticks};
