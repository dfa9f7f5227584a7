//! One worker's live histograms and counters.

use hdrhistogram::Histogram;
use indexmap::IndexMap;

use super::by_operation::ByOperation;
use super::spread::{histogram, note};
use super::tally::{OperationSummary, OperationTally};
use super::timeline::Timeline;
use super::{
    ClientCommits, Counts, Errors, KeyShare, Latencies, Leases, Phases, Profile, Retries, Spread,
    StageTally, Tally, TrialMetrics, Writes,
};
use crate::model::{Kind, MILLISECOND, Nanos, Operation, Outcome};
use crate::workload::Workload;

const HOTTEST_KEYS: u32 = 20;
const COMMIT_STEPS: u64 = 5_000;
const LONGEST_COMMIT_STEP: Nanos = 100 * MILLISECOND;

/// The measured part of a trial.
#[derive(Debug, Clone, Copy)]
pub struct Window {
    pub start: Nanos,
    pub end: Nanos,
}

impl Window {
    pub fn contains(self, at: Nanos) -> bool {
        (self.start..self.end).contains(&at)
    }

    pub fn length(self) -> Nanos {
        self.end.saturating_sub(self.start)
    }
}

/// The times and counts of one operation.
#[derive(Debug, Clone, Copy, Default)]
pub struct OperationStats {
    pub scheduled: Nanos,
    pub ended: Nanos,
    pub phases: Phases<Nanos>,
    /// The time from read to acknowledged write, in the attempt that committed.
    pub held: Nanos,
    pub attempts: u64,
    pub retries: Retries,
    pub round_trips: u64,
    /// Whether it went for any key, and whether another operation was after one too.
    pub wanted_keys: bool,
    pub contended: bool,
    pub struck: bool,
    pub connection_wait: Nanos,
    pub leases: Leases,
}

impl OperationStats {
    fn count(&self, outcome: Outcome, counts: &mut Counts) {
        counts.outcomes.count(outcome);
        counts.attempts += self.attempts;
        counts.retries += self.retries;
        counts.round_trips += self.round_trips;
        counts.begun += u64::from(self.wanted_keys);
        counts.contended += u64::from(self.contended);
        counts.connection_wait_ns += self.connection_wait;
        counts.leases += self.leases;
    }

    /// Failing fast must not improve the tail, so a failure counts as at least the deadline.
    pub fn latency(&self, outcome: Outcome, deadline: Nanos) -> Nanos {
        (self.ended - self.scheduled).max(if outcome.is_success() { 0 } else { deadline })
    }
}

/// The figures of a lone kind of operation are those of all, and are not saved twice.
fn if_several(operations: IndexMap<String, OperationTally>) -> IndexMap<String, OperationTally> {
    Some(operations)
        .filter(|all| all.len() > 1)
        .unwrap_or_default()
}

struct LiveStage {
    /// From the start of the window.
    end: Nanos,
    completed: u64,
    operations: ByOperation,
}

impl LiveStage {
    fn tally(&self, names: &[String]) -> StageTally {
        StageTally {
            all: ByOperation::total(&[&self.operations]),
            completed: self.completed,
            operations: if_several(ByOperation::tallies(&[&self.operations], names)),
        }
    }
}

pub struct Recorder {
    names: Vec<String>,
    deadline: Nanos,
    is_closed_loop: bool,
    counts: Counts,
    after_window: Counts,
    /// By whether it was hot, and whether it committed. So each latency is recorded once.
    operations: [[ByOperation; 2]; 2],
    /// Without the zeros, which are many and follow from the count.
    phases: Phases<Histogram<u64>>,
    stages: Vec<LiveStage>,
    lag: Histogram<u64>,
    takeover: Histogram<u64>,
    hottest: Vec<KeyShare>,
    service: ClientCommits,
    timeline: Timeline,
    commit_step: Nanos,
    commit_series: Vec<u32>,
    pub errors: Errors,
    /// By the operation's place in the workload.
    pub writes: Vec<Writes>,
}

impl Recorder {
    pub fn new(workload: &Workload) -> Self {
        let duration = workload.load.duration.0;
        let operations = ByOperation::new(workload.operation.len());
        let stages = workload.load.stage.iter().scan(0, |end, stage| {
            *end += stage.duration.0;
            Some(LiveStage {
                end: *end,
                completed: 0,
                operations: operations.clone(),
            })
        });
        let commit_step = Self::commit_step(duration);
        Self {
            names: workload.operation.keys().cloned().collect(),
            deadline: workload.load.deadline.0,
            is_closed_loop: workload.is_closed_loop(),
            counts: Counts::default(),
            after_window: Counts::default(),
            phases: Phases::<()>::default().map(|()| histogram(3)),
            stages: stages.collect(),
            operations: [(); 2].map(|()| [(); 2].map(|()| operations.clone())),
            lag: histogram(3),
            takeover: histogram(3),
            hottest: (0..workload.hottest_table().1.count.min(HOTTEST_KEYS))
                .map(|key| KeyShare {
                    key,
                    ..KeyShare::default()
                })
                .collect(),
            service: ClientCommits::default(),
            timeline: Timeline::new(&workload.load),
            commit_step,
            errors: Errors::default(),
            writes: vec![Writes::default(); workload.operation.len()],
            commit_series: vec![0; duration.div_ceil(commit_step) as usize],
        }
    }

    /// The length of one step of [`Tally::commit_series`].
    pub fn commit_step(duration: Nanos) -> Nanos {
        duration
            .div_ceil(COMMIT_STEPS)
            .next_multiple_of(MILLISECOND)
            .min(LONGEST_COMMIT_STEP)
    }

    pub fn record(
        &mut self,
        window: Window,
        operation: &Operation,
        outcome: Outcome,
        stats: &OperationStats,
    ) {
        if outcome == Outcome::Committed && window.contains(stats.ended) {
            let offset = stats.ended - window.start;
            self.counts.completed += 1;
            self.timeline.at(offset).completed += 1;
            self.commit_series[(offset / self.commit_step) as usize] += 1;
            if let Some(stage) = self.stage_at(offset) {
                stage.completed += 1;
            }
        }
        // A closed loop's client that waits through the whole window would otherwise leave no
        // trace.
        let starved = self.is_closed_loop
            && stats.scheduled < window.start
            && stats.ended >= window.end
            && window.length() > 0;
        if stats.scheduled >= window.end {
            stats.count(outcome, &mut self.after_window);
        }
        if !window.contains(stats.scheduled) && !starved {
            return;
        }
        stats.count(outcome, &mut self.counts);

        let latency = stats.latency(outcome, self.deadline);
        self.operations[usize::from(operation.hot)][usize::from(outcome == Outcome::Committed)]
            .record(operation.class, outcome, latency);
        let offset = stats.scheduled.saturating_sub(window.start);
        if let Some(stage) = self.stage_at(offset) {
            stage.operations.record(operation.class, outcome, latency);
        }
        if window.contains(stats.ended) {
            self.timeline.at(stats.ended - window.start).ended += 1;
        }
        let interval = self.timeline.record(offset, latency);
        interval.unsuccessful += u64::from(!outcome.is_success());
        interval.struck += u64::from(stats.struck);

        for (histogram, (_, spent)) in self.phases.each_mut().into_iter().zip(stats.phases.named())
        {
            if *spent > 0 {
                note(histogram, *spent);
            }
        }
        for &key in &operation.keys {
            if let Some(share) = self.hottest.get_mut(key as usize) {
                share.operations += 1;
                share.writes_offered += u64::from(operation.kind != Kind::Read);
                share.waiting_ns +=
                    (stats.phases.acquire + stats.phases.backoff) / operation.keys.len() as u64;
                share.held_ns += if operation.kind == Kind::Read {
                    0
                } else {
                    stats.held
                };
            }
        }
    }

    fn stage_at(&mut self, offset: Nanos) -> Option<&mut LiveStage> {
        let place = self.stages.partition_point(|stage| stage.end <= offset);
        self.stages.get_mut(place)
    }

    /// Key 0 was written, and had been busy with that for `busy`.
    pub fn record_hottest_write(&mut self, busy: Nanos) {
        self.hottest[0].writes += 1;
        self.hottest[0].busy_ns += busy;
    }

    pub fn record_lag(&mut self, lag: Nanos) {
        note(&mut self.lag, lag);
    }

    pub fn record_takeover(&mut self, wait: Nanos) {
        note(&mut self.takeover, wait);
    }

    pub fn record_client(&mut self, commits: u64) {
        self.service.add(&ClientCommits::of_one_client(commits));
    }

    /// `window` may be shorter than planned, if the trial was cut short.
    pub fn tally(&self, window: Window) -> Tally {
        let [[cold_rest, cold_committed], [hot_rest, hot_committed]] = &self.operations;
        let latencies = |parts: &[&ByOperation]| ByOperation::total(parts).latency_us;
        let every = [cold_rest, cold_committed, hot_rest, hot_committed];
        let (all, operations) = (latencies(&every), ByOperation::tallies(&every, &self.names));
        let with_zeros = |phase: &Histogram<u64>| {
            let mut phase = phase.clone();
            phase
                .record_n(0, all.count - phase.len())
                .expect("it takes zeros");
            Spread::new(&phase)
        };
        let phases_us = self.phases.map(with_zeros);
        let summary = |(name, tally): (&String, &OperationTally)| {
            (name.clone(), OperationSummary::of(tally.clone()))
        };
        let summaries = operations.iter().map(summary).collect();
        let writes = self.names.iter().cloned().zip(self.writes.clone());
        let mut after_window = self.after_window;
        after_window.outcomes.offered = after_window.outcomes.ended();
        Tally {
            metrics: TrialMetrics {
                counts: self.counts,
                after_window,
                latency_us: all.clone(),
                service: self.service,
                timeline: self.timeline.intervals(window.length()),
                operations: if_several(operations),
                stages: self.stages.iter().map(|it| it.tally(&self.names)).collect(),
            },
            profile: Profile {
                latency_us: Latencies {
                    all,
                    committed: latencies(&[cold_committed, hot_committed]),
                    hot: latencies(&[hot_rest, hot_committed]),
                    cold: latencies(&[cold_rest, cold_committed]),
                },
                phases_us,
                operations: summaries,
                schedule_lag_us: Spread::new(&self.lag),
                takeover_us: Spread::new(&self.takeover),
                hottest_keys: self.hottest.clone(),
                errors: self.errors.clone(),
                writes: writes.filter(|(_, writes)| writes.commits > 0).collect(),
                ..Profile::default()
            },
            commit_series: self.commit_series
                [..window.length().div_ceil(self.commit_step) as usize]
                .to_vec(),
        }
    }
}
