//! Did the data stay right? Clients note what they were told in a [`Ledger`]; after the trial
//! each [`Checker`] holds the data against that.

mod checker;
mod evidence;
mod judge;
mod ledger;
mod pairs;
mod reads;
mod rules;
mod verdict;

pub use checker::{Checker, ReadCheck};
pub use evidence::Holder;
pub use judge::Auditor;
pub use ledger::{Ledger, LedgerSummary, PendingWrites, ReadStart};
pub use rules::{BrokenAssertion, CheckResult, RuleLedger, Total};
pub use verdict::{Audit, AuditStatus, Cause, Coverage, Ticks};
