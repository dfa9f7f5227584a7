//! Ways of guarding data with the store alone, one file each. A lock stands in front of one too,
//! usually [`Unguarded`].

mod as_written;
mod atomic;
mod batch;
mod optimistic;
mod row_lock;
mod serializable;
mod split;
mod unguarded;

pub use as_written::AsWritten;
pub use atomic::Atomic;
pub use batch::Batch;
pub use optimistic::Optimistic;
pub use row_lock::{Lines, RowLock, Wait, row_lock_clause};
pub use serializable::Serializable;
pub use split::Split;
pub use unguarded::Unguarded;

use crate::backend::{Access, ClientGroup, Layout, WriteMode};
use crate::model::{Exclusion, Store};
use crate::workload::{Isolation, Refusal, StrategySpec, Workload};

/// What a strategy is in a comparison.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It may be recommended.
    Choice,
    /// It guards nothing, and shows that the audit can fail.
    Control,
    /// It skips part of the job, so it is never recommended, and only shows an upper limit.
    Ceiling,
}

/// What a scheme does to the user's own statements, in a script or from a service.
#[derive(Clone)]
pub enum ScriptChange {
    Nothing,
    RowLock(RowLock),
    Serializable,
}

impl ScriptChange {
    /// The isolation level that the strategy sets, if it sets one.
    pub fn level(&self, spec: &StrategySpec) -> Result<Option<Isolation>, Refusal> {
        match (self, spec.isolation) {
            (Self::Serializable, None | Some(Isolation::Serializable)) => {
                Ok(Some(Isolation::Serializable))
            }
            (Self::Serializable, Some(_)) => Err((
                "isolation",
                "serializable sets the level itself; remove this, or use `as-written`".into(),
            )),
            (_, level) => Ok(level),
        }
    }
}

/// A scheme is the struct of its own options, so it also derives `Default`, `Serialize`,
/// `Deserialize` and `JsonSchema`. Its fields' doc comments go into the workload's schema.
pub trait Scheme: Send + Sync {
    /// How it has the store read and write. A store that cannot is refused before the run.
    fn access(&self) -> Access;

    /// What it makes do with on a store that cannot give it that.
    fn fallback_access(&self) -> Option<Access> {
        None
    }

    /// Until when it keeps other operations out of its keys.
    fn exclusion(&self) -> Exclusion {
        Exclusion::Never
    }

    fn role(&self, _: &Workload) -> Role {
        Role::Choice
    }

    /// What an application that chooses it must accept.
    fn caveat(&self) -> Option<String> {
        None
    }

    /// How many writes of one hot key can be under way and all succeed; none if there is no limit.
    fn holders(&self, _: &Workload) -> Option<u32> {
        Some(1)
    }

    /// Whether a write can go without knowing its keys' versions.
    fn writes_blindly(&self) -> bool {
        self.exclusion() == Exclusion::Partial || self.access().write == WriteMode::Relative
    }

    /// Whether a lock may stand in front of it, by naming it in its option `then`.
    fn takes_lock_in_front(&self) -> bool {
        false
    }

    /// None if it cannot be applied to a script.
    fn over_script(&self) -> Option<ScriptChange> {
        None
    }

    /// The option that makes sense only over a script, and what to write instead.
    fn needs_script(&self) -> Option<(&'static str, &'static str)> {
        None
    }

    /// Refuses a bad option with its name, and a message that says what to write instead.
    fn validate(&self, _spec: &StrategySpec, _workload: &Workload) -> Result<(), Refusal> {
        Ok(())
    }

    /// The rows to load. The audit takes the sums of a key's rows as its value and its commits.
    fn layout(&self, workload: &Workload) -> Layout {
        Layout::one_row_per_key(workload)
    }

    /// Puts steps of its own around those of one client of the store, such as choosing a key's row.
    fn wrap(&self, store: Box<dyn Store>, _group: &ClientGroup, _client: u32) -> Box<dyn Store> {
        store
    }
}

/// For the `validate` of a scheme that writes several rows, or several operations, as one.
fn needs_transactions(workload: &Workload) -> Result<(), Refusal> {
    let cure = "it writes several rows as one, but store.transactions is false; use a lock";
    workload
        .store
        .transactions
        .then_some(())
        .ok_or(("use", cure.into()))
}

/// The caveat of a scheme that lets several operations work at once, and repeats the losers.
pub const REPEATS_WORK: &str =
    "A retry repeats the work, so the work must have no effect outside the store.";
