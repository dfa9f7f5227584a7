//! What the sessions on a SQL server were doing, as sampled from it.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WaitKind {
    Lock,
    /// Making a commit last: the log's flush, or a replica's answer.
    Flush,
    Work,
    Sleep,
    Disk,
    /// One of the server's own short locks.
    Latch,
    /// Work or a row's lock, where the account may not see which.
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LockMode {
    Row,
    Gap,
    /// The share of a parent's row that a foreign key takes.
    ForeignKey,
    /// A row of which the waiter, or the other side of a deadlock, holds a share.
    Share,
    /// Every row that a statement passes. With [`WaitKind::Work`], it reads them and locks none.
    Scan,
    /// A value of a unique index that another has written and not committed.
    Duplicate,
    Table,
    /// `GET_LOCK`, or an advisory lock.
    Named,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Activity {
    pub kind: WaitKind,
    /// As the user wrote it, or else without its values.
    pub statement: String,
    pub table: Option<String>,
    pub index: Option<String>,
    pub mode: Option<LockMode>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    #[serde(flatten)]
    pub activity: Activity,
    /// Of all the samples of busy sessions.
    pub share: f64,
    pub samples: u64,
    /// The time that the samples stand for, over all sessions.
    pub seconds: f64,
    /// The commonest of `holders`.
    pub blocked_by: Option<String>,
    /// The latest statement of the lock's holder, which need not be the one that took it, and in how many samples.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub holders: IndexMap<String, u64>,
}

/// A cycle of sessions, each of which waits for the next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Deadlock {
    pub statements: Vec<String>,
    pub tables: Vec<String>,
    /// How many were seen, which may be fewer than there were.
    pub count: u64,
    /// In how many looks at the server one stood unbroken.
    pub standing: u64,
    /// What each of the `statements` waits for.
    pub waits: Vec<Activity>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    /// How often the server was looked at, and how long that took in all.
    pub looks: u64,
    pub took_s: f64,
    /// What the account needs, so that the rest can be seen.
    pub missing_grants: Vec<String>,
    /// Why it ended early.
    pub error: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sampled {
    /// Most first.
    pub waits: Vec<Wait>,
    pub deadlocks: Vec<Deadlock>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampling: Option<Sampling>,
}

/// A service may put its statements together anew each time.
pub const MOST_WAITS: usize = 200;
/// Stands in `holders` for the statement of a stranger.
pub const ANOTHER_SESSION: &str = "(a session that is not the run's)";

impl Sampled {
    pub fn add(&mut self, other: &Self) {
        for theirs in &other.waits {
            match self
                .waits
                .iter_mut()
                .find(|it| it.activity == theirs.activity)
            {
                Some(mine) => {
                    mine.samples += theirs.samples;
                    mine.seconds += theirs.seconds;
                    for (holder, count) in &theirs.holders {
                        *mine.holders.entry(holder.clone()).or_default() += count;
                    }
                }
                None => self.waits.push(theirs.clone()),
            }
        }
        for theirs in &other.deadlocks {
            match self
                .deadlocks
                .iter_mut()
                .find(|it| it.waits == theirs.waits)
            {
                Some(mine) => {
                    mine.count += theirs.count;
                    mine.standing += theirs.standing;
                }
                None => self.deadlocks.push(theirs.clone()),
            }
        }
        if let Some(theirs) = &other.sampling {
            let mine = self.sampling.get_or_insert_default();
            mine.looks += theirs.looks;
            mine.took_s += theirs.took_s;
            mine.missing_grants
                .extend_from_slice(&theirs.missing_grants);
            mine.missing_grants.sort();
            mine.missing_grants.dedup();
            mine.error = mine.error.take().or_else(|| theirs.error.clone());
        }
        self.rank();
    }

    fn rank(&mut self) {
        let all: u64 = self.waits.iter().map(|wait| wait.samples).sum();
        for wait in &mut self.waits {
            wait.share = wait.samples as f64 / all as f64;
            let commonest = wait.holders.iter().max_by_key(|(_, count)| **count);
            wait.blocked_by = commonest.map(|(holder, _)| holder.clone());
        }
        self.waits.sort_by_key(|it| std::cmp::Reverse(it.samples));
        self.deadlocks.sort_by_key(|it| std::cmp::Reverse(it.count));
    }
}
