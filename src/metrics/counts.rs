//! Plain counters.

use derive_more::AddAssign;
use serde::{Deserialize, Serialize};

use crate::model::{Outcome, Reason};

/// `part` over `whole`; none if there is nothing to divide by.
pub fn ratio(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, AddAssign)]
pub struct Outcomes {
    pub offered: u64,
    pub committed: u64,
    pub rejected: u64,
    pub skipped: u64,
    pub timed_out: u64,
    pub gave_up: u64,
    pub dropped: u64,
    pub failed: u64,
    pub unknown: u64,
}

impl Outcomes {
    /// Leaves `offered` alone, which is counted as operations arrive.
    pub fn count(&mut self, outcome: Outcome) {
        *match outcome {
            Outcome::Committed => &mut self.committed,
            Outcome::Rejected => &mut self.rejected,
            Outcome::Skipped => &mut self.skipped,
            Outcome::TimedOut => &mut self.timed_out,
            Outcome::GaveUp => &mut self.gave_up,
            Outcome::Dropped => &mut self.dropped,
            Outcome::Failed => &mut self.failed,
            Outcome::Unknown => &mut self.unknown,
        } += 1;
    }

    pub fn named(&self) -> [(&'static str, u64); 8] {
        [
            ("committed", self.committed),
            ("rejected", self.rejected),
            ("skipped", self.skipped),
            ("timed out", self.timed_out),
            ("gave up", self.gave_up),
            ("dropped", self.dropped),
            ("failed", self.failed),
            ("unknown", self.unknown),
        ]
    }

    /// The operations that have an outcome.
    pub fn ended(&self) -> u64 {
        self.named().iter().map(|(_, count)| count).sum()
    }

    pub fn unsuccessful(&self) -> u64 {
        self.timed_out + self.gave_up + self.dropped + self.failed + self.unknown
    }

    /// The share that was committed, rejected or skipped.
    pub fn success(&self) -> Option<f64> {
        ratio(self.committed + self.rejected + self.skipped, self.offered)
    }
}

/// Attempts that ended for each reason, whether or not another followed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, AddAssign)]
pub struct Retries {
    pub conflict: u64,
    pub busy: u64,
    pub deadlock: u64,
    pub fenced: u64,
    pub connection: u64,
}

impl Retries {
    pub fn count(&mut self, reason: Reason) {
        *match reason {
            Reason::Conflict => &mut self.conflict,
            Reason::Busy => &mut self.busy,
            Reason::Deadlock => &mut self.deadlock,
            Reason::Fenced => &mut self.fenced,
        } += 1;
    }

    pub fn named(&self) -> [(&'static str, u64); 5] {
        [
            ("conflict", self.conflict),
            ("busy", self.busy),
            ("deadlock", self.deadlock),
            ("fenced", self.fenced),
            ("connection", self.connection),
        ]
    }

    /// The retries that another client caused by being in the way.
    pub fn collisions(&self) -> u64 {
        self.conflict + self.busy + self.deadlock
    }

    pub fn total(&self) -> u64 {
        self.collisions() + self.fenced + self.connection
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, AddAssign)]
pub struct Leases {
    /// Leases that ran out before their holder left.
    pub expired: u64,
    /// Releases of a lock that was no longer the holder's.
    pub not_owned: u64,
    /// Writes that the store refused for their fence.
    pub fenced_writes: u64,
}

/// Counts of the operations scheduled in the measured window, but for `completed`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, AddAssign)]
pub struct Counts {
    pub outcomes: Outcomes,
    pub attempts: u64,
    pub retries: Retries,
    pub round_trips: u64,
    /// Commits that finished inside the window, whenever they were scheduled.
    pub completed: u64,
    /// Operations that made an attempt.
    pub begun: u64,
    /// Operations that began while another was after one of their keys.
    pub contended: u64,
    pub connection_wait_ns: u64,
    pub leases: Leases,
}

/// How the commits were shared among the clients.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct ClientCommits {
    pub clients: u64,
    pub commits: u64,
    pub sum_of_squares: f64,
    pub fewest: u64,
    pub most: u64,
}

impl ClientCommits {
    pub fn of_one_client(commits: u64) -> Self {
        Self {
            clients: 1,
            commits,
            sum_of_squares: (commits as f64).powi(2),
            fewest: commits,
            most: commits,
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.fewest = [*self, *other]
            .iter()
            .filter(|side| side.clients > 0)
            .map(|side| side.fewest)
            .min()
            .unwrap_or(0);
        self.most = self.most.max(other.most);
        self.clients += other.clients;
        self.commits += other.commits;
        self.sum_of_squares += other.sum_of_squares;
    }

    /// Jain's index: 1 if all were served alike, 1/n if one got everything.
    pub fn fairness(&self) -> Option<f64> {
        (self.commits > 0).then(|| {
            ((self.commits as f64).powi(2) / (self.clients as f64 * self.sum_of_squares)).min(1.0)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::ClientCommits;

    #[test]
    fn fairness_runs_from_one_over_n_to_one() {
        let fairness = |commits: [u64; 4]| {
            let mut all = ClientCommits::default();
            commits
                .iter()
                .for_each(|commits| all.add(&ClientCommits::of_one_client(*commits)));
            all.fairness()
        };
        assert_eq!(
            [fairness([5; 4]), fairness([0, 9, 0, 0]), fairness([0; 4])],
            [Some(1.0), Some(0.25), None]
        );
    }
}
