//! All that was measured in one trial, by one worker or by many.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::statements::add_figures;
use super::{ClientCommits, Counts, Errors, Outcomes, Sampled, Spread, StatementFigures, Writes};
use crate::model::{Key, Nanos, SloStatus};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Tally {
    pub profile: Profile,
    pub metrics: TrialMetrics,
    /// Commits completed in each of the window's equal, short steps.
    pub commit_series: Vec<u32>,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.profile.add(&other.profile);
        self.metrics.add(&other.metrics);
        add_each(
            &mut self.commit_series,
            &other.commit_series,
            |mine, theirs| *mine += theirs,
        );
    }
}

pub(super) fn add_each<T: Clone>(mine: &mut Vec<T>, theirs: &[T], add: impl Fn(&mut T, &T)) {
    mine.iter_mut()
        .zip(theirs)
        .for_each(|(mine, theirs)| add(mine, theirs));
    mine.extend(theirs.iter().skip(mine.len()).cloned());
}

/// The part that a cell keeps summed over its trials.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub latency_us: Latencies,
    pub phases_us: Phases<Spread>,
    pub operations: IndexMap<String, OperationSummary>,
    pub schedule_lag_us: Spread,
    /// The time from a holder's crash until another held one of its keys.
    pub takeover_us: Spread,
    pub hottest_keys: Vec<KeyShare>,
    #[serde(default)]
    pub errors: Errors,
    #[serde(default)]
    pub statement_figures: Vec<StatementFigures>,
    /// By operation; only for scripts.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub writes: IndexMap<String, Writes>,
    #[serde(flatten)]
    pub sampled: Sampled,
}

impl Profile {
    /// Its statements, without the requests that they are part of.
    pub fn statements(&self) -> impl Iterator<Item = &StatementFigures> + Clone {
        self.statement_figures
            .iter()
            .filter(|figures| !figures.is_request)
    }

    /// The mean time of the few statements that took longest in all.
    pub fn slowest_statements(&self) -> IndexMap<String, f64> {
        let mut sums = IndexMap::<_, (f64, u64)>::new();
        for figures in self.statements() {
            let (total, count) = sums.entry(figures.statement.clone()).or_default();
            *total += figures.latency_us.total();
            *count += figures.count;
        }
        let slowest = sums.sorted_by(|_, a, _, b| b.0.total_cmp(&a.0)).take(5);
        slowest
            .map(|(statement, (total, count))| (statement, (total / count as f64).round()))
            .collect()
    }

    pub fn add(&mut self, other: &Self) {
        let mine = &mut self.latency_us;
        let theirs = &other.latency_us;
        mine.all.add(&theirs.all);
        mine.committed.add(&theirs.committed);
        mine.hot.add(&theirs.hot);
        mine.cold.add(&theirs.cold);
        for (mine, (_, theirs)) in self
            .phases_us
            .each_mut()
            .into_iter()
            .zip(other.phases_us.named())
        {
            mine.add(theirs);
        }
        for (name, theirs) in &other.operations {
            self.operations
                .entry(name.clone())
                .or_default()
                .tally
                .add(&theirs.tally);
        }
        other.errors.iter().for_each(|error| self.errors.add(error));
        for figures in &other.statement_figures {
            add_figures(&mut self.statement_figures, figures);
        }
        for (name, theirs) in &other.writes {
            self.writes.entry(name.clone()).or_default().add(theirs);
        }
        self.sampled.add(&other.sampled);
        self.schedule_lag_us.add(&other.schedule_lag_us);
        self.takeover_us.add(&other.takeover_us);
        add_each(
            &mut self.hottest_keys,
            &other.hottest_keys,
            |mine, theirs| {
                mine.operations += theirs.operations;
                mine.waiting_ns += theirs.waiting_ns;
                mine.held_ns += theirs.held_ns;
                mine.writes_offered += theirs.writes_offered;
                mine.writes += theirs.writes;
                mine.busy_ns += theirs.busy_ns;
            },
        );
    }
}

/// The time from the scheduled arrival to the end of the release, for several sets of operations.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Latencies {
    pub all: Spread,
    pub committed: Spread,
    pub hot: Spread,
    pub cold: Spread,
}

/// The parts of an operation's time, over all its attempts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Phases<T> {
    pub queue: T,
    pub acquire: T,
    pub work: T,
    pub commit: T,
    pub release: T,
    pub backoff: T,
}

impl<T> Phases<T> {
    pub fn named(&self) -> [(&'static str, &T); 6] {
        [
            ("queue", &self.queue),
            ("acquire", &self.acquire),
            ("work", &self.work),
            ("commit", &self.commit),
            ("release", &self.release),
            ("backoff", &self.backoff),
        ]
    }

    pub fn each_mut(&mut self) -> [&mut T; 6] {
        let Self {
            queue,
            acquire,
            work,
            commit,
            release,
            backoff,
        } = self;
        [queue, acquire, work, commit, release, backoff]
    }

    pub fn map<U>(&self, convert: impl Fn(&T) -> U) -> Phases<U> {
        let [queue, acquire, work, commit, release, backoff] =
            self.named().map(|(_, phase)| convert(phase));
        Phases {
            queue,
            acquire,
            work,
            commit,
            release,
            backoff,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct OperationTally {
    pub outcomes: Outcomes,
    pub latency_us: Spread,
}

impl OperationTally {
    pub fn add(&mut self, other: &Self) {
        self.outcomes += other.outcomes;
        self.latency_us.add(&other.latency_us);
    }
}

/// The operations that were scheduled in one stage.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StageTally {
    #[serde(flatten)]
    pub all: OperationTally,
    /// Commits that finished in the stage, whenever they were scheduled.
    pub completed: u64,
    /// The figures of each kind of operation; empty if the workload has only one.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub operations: IndexMap<String, OperationTally>,
}

impl StageTally {
    pub fn add(&mut self, other: &Self) {
        self.all.add(&other.all);
        self.completed += other.completed;
        add_by_name(&mut self.operations, &other.operations);
    }
}

fn add_by_name(
    mine: &mut IndexMap<String, OperationTally>,
    theirs: &IndexMap<String, OperationTally>,
) {
    for (name, tally) in theirs {
        mine.entry(name.clone()).or_default().add(tally);
    }
}

/// One kind of operation over all of a cell's trials.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct OperationSummary {
    #[serde(flatten)]
    pub tally: OperationTally,
    /// The status of the operation's own SLO, if it has one.
    #[serde(default)]
    pub slo: Option<SloStatus>,
}

impl OperationSummary {
    pub fn of(tally: OperationTally) -> Self {
        Self { tally, slo: None }
    }
}

/// One of the first keys, which are the most drawn.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyShare {
    pub key: Key,
    /// The operations that took it.
    pub operations: u64,
    /// Their time in `acquire` and `backoff`, shared equally among each one's keys.
    pub waiting_ns: Nanos,
    /// The time from read to acknowledged write of the attempts that wrote it.
    pub held_ns: Nanos,
    /// The operations that were to write it.
    #[serde(default)]
    pub writes_offered: u64,
    /// For key 0: its writes that were acknowledged within the window, and the time for which they kept it busy.
    #[serde(default)]
    pub writes: u64,
    #[serde(default)]
    pub busy_ns: Nanos,
}

/// The part that is kept for each trial.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TrialMetrics {
    #[serde(flatten)]
    pub counts: Counts,
    /// The operations that only kept a closed loop's load on.
    #[serde(default)]
    pub after_window: Counts,
    pub latency_us: Spread,
    pub service: ClientCommits,
    pub timeline: Vec<Interval>,
    /// The figures of each kind of operation; empty if the workload has only one.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub operations: IndexMap<String, OperationTally>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageTally>,
}

impl TrialMetrics {
    pub fn add(&mut self, other: &Self) {
        self.counts += other.counts;
        self.after_window += other.after_window;
        self.latency_us.add(&other.latency_us);
        self.service.add(&other.service);
        add_by_name(&mut self.operations, &other.operations);
        add_each(&mut self.stages, &other.stages, StageTally::add);
        add_each(&mut self.timeline, &other.timeline, |mine, theirs| {
            mine.completed += theirs.completed;
            mine.unsuccessful += theirs.unsuccessful;
            mine.struck += theirs.struck;
            mine.ended += theirs.ended;
            mine.latency_us.add(&theirs.latency_us);
        });
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    /// From the start of the measured window.
    pub start_s: f64,
    pub length_s: f64,
    /// Commits that finished in it.
    pub completed: u64,
    /// The unsuccessful ones of the operations scheduled in the interval. The latency is of those
    /// too.
    pub unsuccessful: u64,
    /// The operations that a fault struck as they held their keys.
    #[serde(default)]
    pub struck: u64,
    /// The window's operations that ended in it, with any outcome.
    #[serde(default)]
    pub ended: u64,
    pub latency_us: Spread,
}

impl Interval {
    pub fn throughput(&self) -> f64 {
        self.completed as f64 / self.length_s
    }
}
