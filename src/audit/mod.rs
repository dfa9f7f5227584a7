//! Did the data stay right? Clients note what they were told in a [`Ledger`]; after the trial
//! each [`Checker`] holds the data against that.

mod checker;
mod evidence;
mod judge;
mod ledger;
mod pairs;
mod reads;
mod verdict;

pub use checker::{Checker, ReadCheck};
pub use evidence::{Evidence, Holder};
pub use judge::Auditor;
pub use ledger::{Ledger, LedgerSummary, PendingWrites, ReadStart};
pub use verdict::{Audit, AuditStatus, Cause, Ticks};
