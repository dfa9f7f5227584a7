//! The vocabulary of the whole program: operations, outcomes, and the traits that back ends fill.

mod error;
mod key_space;
mod lock;
mod operation;
mod outcome;
mod private;
mod secrets;
mod shorthand;
mod steps;
mod store;

pub use error::{Error, Halt, redact};
pub use key_space::{KeySpace, KeyTable};
pub use lock::{Fence, Lock, LockRequest};
pub use operation::{HolderFault, Item, Key, Kind, Operation, Record, Retention};
pub use outcome::{ErrorReply, Failure, Outcome, Reason, SloStatus};
pub use private::{DataKind, has_placeholder, private, private_message, reveal, withhold};
pub use secrets::{holds_secret, mask_secrets, replace_secrets};
pub(crate) use shorthand::regex;
pub use shorthand::{Joined, Locked};
pub use steps::{Decision, Drawbacks, Exclusion, PartialWrite, ReleaseOutcome, Steps};
pub use store::{Read, Request, RowId, Store};

/// A length of time, or an instant counted from a trial's origin.
pub type Nanos = u64;

pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000_000_000;

pub fn seconds(nanos: Nanos) -> f64 {
    nanos as f64 / SECOND as f64
}
