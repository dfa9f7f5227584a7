//! One strategy at one set of settings, over its trials.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::race::RaceStatus;
use super::stage::present;
use super::{Range, Sample, Stage, Warning};
use crate::audit::{Audit, AuditStatus};
use crate::metrics::{Counts, Outcomes, Profile, TrialMetrics, ratio};
use crate::model::{Drawbacks, Joined, SloStatus};
use crate::workload::{Load, Share, Slo, Span, plain_text};

/// The workload fields that a sweep or a search has set, by dotted path.
pub type Settings = IndexMap<String, Value>;

/// "load.clients=8, keys.hot=2"
pub fn describe(settings: &Settings) -> String {
    settings
        .iter()
        .map(|(field, value)| format!("{field}={}", plain_text(value)))
        .joined(", ")
}

/// A label, with its settings if it has any.
pub fn title(strategy: &str, settings: &Settings) -> String {
    if settings.is_empty() {
        strategy.into()
    } else {
        format!("{strategy} ({})", describe(settings))
    }
}

/// What the strategy is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StrategyInfo {
    /// Its name in the registry.
    #[serde(rename = "use")]
    pub name: String,
    #[serde(rename = "unsafe")]
    pub is_unsafe: bool,
    /// It fits only work that needs no read, so it is shown apart.
    pub ceiling: bool,
    pub caveats: Vec<String>,
    #[serde(default)]
    pub drawbacks: Drawbacks,
    /// How many writes of one hot key can be under way and all succeed; none if there is no limit.
    #[serde(default)]
    pub holders: Option<u32>,
    /// Whether several holders of one key can run the user's own SQL at once.
    #[serde(default)]
    pub shares_own_sql: bool,
    /// Whether it stands beside a service, and never writes the data by which that is judged.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub apart_from_service: bool,
    /// Saved so that [`Self::traits`] can be told from a result alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub runs_scripts: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sends_requests: bool,
    /// For `row-lock` over scripts: where it adds a lock, like "book.sql:4".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub locked_lines: Option<Vec<String>>,
    /// None if there was no search for races.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub race: Option<RaceStatus>,
    pub statements: Vec<String>,
    /// The servers that it used, and how many connections it had to each.
    pub connections: IndexMap<String, u32>,
}

/// What the figures of a subject can and cannot show.
pub struct SubjectTraits {
    /// The user's code decides what is rejected, for reasons that lockbench cannot see.
    pub has_own_rejections: bool,
    /// Some rejections are part of its job, and are no sign that its data ran out.
    pub rejects_by_design: bool,
    /// It draws values of its own, so its operations may meet though they have no keys.
    pub draws_own_values: bool,
    /// Only the user's checks and assertions judge its data.
    pub needs_checks: bool,
    pub can_be_searched_for_races: bool,
    /// Its phases and round trips are seen. Otherwise a request is timed whole, as its commit.
    pub has_phases: bool,
    /// An attempt is one request, which is sent again if the answer asks for that.
    pub resends_requests: bool,
    /// No strategy of lockbench's can guard its data, and every statement is the user's.
    pub guards_own_data: bool,
}

impl StrategyInfo {
    pub fn traits(&self) -> SubjectTraits {
        let (own_code, http) = (
            self.runs_scripts || self.sends_requests,
            self.name == "http",
        );
        SubjectTraits {
            has_own_rejections: own_code || http,
            rejects_by_design: own_code,
            draws_own_values: own_code,
            needs_checks: own_code,
            can_be_searched_for_races: own_code,
            has_phases: !http && !self.sends_requests,
            resends_requests: http || self.sends_requests,
            guards_own_data: http,
        }
    }

    pub fn is_control(&self) -> bool {
        self.name == "none"
    }
}

/// The load that a strategy was given, and its targets.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LoadSettings {
    pub clients: u32,
    /// The mean arrivals a second of all operations; none in a closed loop.
    pub rate: Option<f64>,
    /// With stages: the mix's rate in the busiest, over its mean.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_ratio: Option<f64>,
    pub think: Span,
    pub deadline: Span,
    pub slo: Option<Slo>,
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub operation_slos: IndexMap<String, Slo>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<Span>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub margin: Option<Share>,
}

impl LoadSettings {
    /// The difference that is too small to choose by, as a share.
    pub fn margin(&self) -> f64 {
        self.margin.unwrap_or(Load::DEFAULT_MARGIN).0
    }
}

/// How far each server's own counters rose, by server and name, warm-up and other users included.
pub type ServerCounters = IndexMap<String, IndexMap<String, u64>>;

/// CPU use during a trial's window, in cores.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub generator: f64,
    pub busiest_thread: f64,
    /// The cores that each server on this machine used, by name.
    pub servers: IndexMap<String, f64>,
    /// Everything else on the machine, where the system tells.
    pub others: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// Trials of the same round are offered the same operations.
    pub round: u32,
    pub throughput: f64,
    pub p99_us: Option<f64>,
    /// When its window opened, from the start of the run.
    pub started_s: f64,
    pub measured_s: f64,
    /// Whether the trial was stopped early. It then stays out of the ranges, unless there is no
    /// other.
    pub cut_short: bool,
    /// How closely the processes started, if there were several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start: Option<Start>,
    pub audit: Audit,
    /// Its table in a SQL store, or the start of its keys in Redis.
    pub table: Option<String>,
    pub cpu: Usage,
    /// The longest time in its window without a commit.
    #[serde(default)]
    pub longest_stall_s: f64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<FaultEffect>,
    /// Where the server gave another lease than was asked, or might have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub granted_lease: Option<Span>,
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub server_counters: ServerCounters,
    /// The isolation level and durability that its clients' SQL sessions had.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub session_settings: IndexMap<String, String>,
    /// For an adapter: the time of a call that does nothing, which is the pipe's and not the library's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub empty_call_us: Option<f64>,
    /// Each of the workload's own UPDATEs that ran, and whether it ever matched a row.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub own_updates: IndexMap<String, bool>,
    /// For scripts: the rows changed per commit by the server's own count, where that is of this
    /// trial alone. It includes what functions and triggers wrote, and what was rolled back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows_per_commit: Option<f64>,
    /// For `row-lock` over a service: the tables to whose reads the relay added a lock.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub locked_tables: Vec<String>,
    /// Those of its strategy's `locked_lines`, or of a service's reads, that the server cannot lock.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unlockable_lines: Vec<String>,
    /// The mean time of its slowest statements, to tell why rounds differ.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub statement_means_us: IndexMap<String, f64>,
    /// The first lost connection's cause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_loss: Option<String>,
    #[serde(flatten)]
    pub metrics: TrialMetrics,
}

/// A trial, with the parts that its cell keeps only as a sum.
pub struct TrialResult {
    pub trial: Trial,
    pub profile: Profile,
    /// Commits in each short step of the window.
    pub commit_series: Vec<u32>,
    /// In shard 0 of a run with a budget whose shards keep their own results: the other shards' shares.
    pub other_shards: Vec<(Trial, Profile)>,
}

/// How closely a trial's processes started.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Start {
    /// The first and the last start, by the machines' own clocks, which need not agree.
    pub earliest_unix_us: u64,
    pub latest_unix_us: u64,
    /// The most by which one of them can have missed the agreed moment.
    pub doubt_us: f64,
}

/// A fault in a server, and what it did to the commits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FaultEffect {
    pub kind: String,
    pub server: String,
    pub at_s: f64,
    pub length_s: Option<f64>,
    pub without_progress_s: f64,
    /// The time from the fault until throughput was back to 80% of what it had been, if it ever
    /// was. Absent if nothing was committed before the fault.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "present"
    )]
    pub recovered_after_s: Option<Option<f64>>,
}

impl Trial {
    /// Adds what another process measured in the same trial. What concerns the whole run is shard
    /// 0's alone.
    pub fn add_shard(&mut self, other: &Self) {
        self.metrics.add(&other.metrics);
        self.audit.add(&other.audit);
        self.measured_s = self.measured_s.max(other.measured_s);
        self.cut_short |= other.cut_short;
        for (statement, has_matched) in &other.own_updates {
            *self.own_updates.entry(statement.clone()).or_default() |= has_matched;
        }
        self.unlockable_lines
            .extend(other.unlockable_lines.iter().cloned());
        self.first_loss = self.first_loss.take().or_else(|| other.first_loss.clone());
        self.cpu.generator += other.cpu.generator;
        self.cpu.busiest_thread = self.cpu.busiest_thread.max(other.cpu.busiest_thread);
        self.cpu.others = self
            .cpu
            .others
            .into_iter()
            .chain(other.cpu.others)
            .reduce(f64::max);
        self.start = self.start.zip(other.start).map(|(mine, theirs)| Start {
            earliest_unix_us: mine.earliest_unix_us.min(theirs.earliest_unix_us),
            latest_unix_us: mine.latest_unix_us.max(theirs.latest_unix_us),
            doubt_us: mine.doubt_us.max(theirs.doubt_us),
        });
        self.derive_figures();
    }

    pub fn derive_figures(&mut self) {
        self.throughput = if self.measured_s > 0.0 {
            self.metrics.counts.completed as f64 / self.measured_s
        } else {
            0.0
        };
        self.p99_us = self.metrics.latency_us.p99;
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    pub strategy: String,
    pub settings: Settings,
    pub throughput: Range,
    /// The p99 of all its trials' operations together.
    pub p99_us: Range,
    /// The status of `[slo]`, if there is one: the worst of the whole window and of each stage.
    #[serde(default)]
    pub slo: Option<SloStatus>,
    #[serde(flatten)]
    pub counts: Counts,
    pub conflict_rate: Option<f64>,
    pub contention_rate: Option<f64>,
    pub retries_per_commit: Option<f64>,
    pub round_trips_per_commit: Option<f64>,
    pub fairness: Option<f64>,
    /// The writes a second that the hottest key can carry; none if no key was hot.
    #[serde(default)]
    pub hot_key_ceiling: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fewer_rows: Option<FewerRows>,
    pub audit: Audit,
    pub warnings: Vec<Warning>,
    #[serde(flatten)]
    pub info: StrategyInfo,
    pub terms: LoadSettings,
    #[serde(flatten)]
    pub profile: Profile,
    /// Rounds that were thrown away and run again, as something else took the CPU.
    #[serde(default)]
    pub retaken: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub granted_lease: Option<Span>,
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub server_counters: ServerCounters,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub empty_call_us: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<Stage>,
    /// Only if a stage overloaded it: the worst of its stages' recoveries.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "present"
    )]
    pub recovered_after_s: Option<Option<f64>>,
    pub trials: Vec<Trial>,
}

/// A script changes far fewer rows than a rival does, or none at all.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FewerRows {
    /// The write that misses, like "book.sql:4"; none if the script has no write.
    pub place: Option<String>,
    /// What it changes there, per commit.
    pub rows: f64,
    pub rival: Option<String>,
}

/// A cell's state between two rounds, to go back to.
pub struct Savepoint {
    trials: usize,
    profile: Profile,
}

impl Cell {
    /// Call `derive_figures` before reading any of the cell's own.
    pub fn add_trial(&mut self, trial: Trial, profile: &Profile) {
        self.trials.push(trial);
        self.profile.add(profile);
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint {
            trials: self.trials.len(),
            profile: self.profile.clone(),
        }
    }

    /// Throws away the trials since `savepoint`, as their round is to be run again.
    pub fn retake_from(&mut self, savepoint: &Savepoint) {
        self.trials.truncate(savepoint.trials);
        self.profile.clone_from(&savepoint.profile);
        self.retaken += 1;
    }

    pub fn derive_figures(&mut self) {
        (self.counts, self.audit, self.server_counters) = Default::default();
        for trial in &self.trials {
            self.counts += trial.metrics.counts;
            self.audit.add(&trial.audit);
            self.granted_lease = trial.granted_lease;
            for (server, counters) in &trial.server_counters {
                let sums = self.server_counters.entry(server.clone()).or_default();
                counters
                    .iter()
                    .for_each(|(name, count)| *sums.entry(name.clone()).or_default() += count);
            }
        }
        for (place, stage) in self.stages.iter_mut().enumerate() {
            stage.derive_figures(place, &self.trials);
        }
        self.empty_call_us = self.mean(|trial| trial.empty_call_us);
        let counts = &self.counts;
        self.throughput = Range::of(self.samples().map(|trial| trial.throughput));
        // Its interval takes long, and is left to the analysis.
        self.p99_us = Range {
            estimate: self.profile.latency_us.all.p99,
            ..Range::default()
        };
        self.conflict_rate = ratio(counts.retries.collisions(), counts.attempts);
        self.contention_rate = ratio(counts.contended, counts.begun);
        self.retries_per_commit = ratio(counts.retries.total(), counts.outcomes.committed);
        self.round_trips_per_commit = ratio(counts.round_trips, counts.outcomes.committed);
        self.fairness = self
            .mean(|trial| trial.metrics.service.fairness())
            .filter(|_| self.terms.rate.is_none());
    }

    /// The trials that count as evidence.
    pub fn samples(&self) -> impl Iterator<Item = &Trial> {
        let any_whole = self.trials.iter().any(|trial| !trial.cut_short);
        self.trials
            .iter()
            .filter(move |trial| !(trial.cut_short && (any_whole || trial.measured_s == 0.0)))
    }

    /// The mean of a figure, over the trials that have it.
    pub fn mean(&self, figure: impl Fn(&Trial) -> Option<f64>) -> Option<f64> {
        Sample::of(self.trials.iter().filter_map(figure)).map(|sample| sample.mean)
    }

    /// Its label, with its settings if it has any.
    pub fn title(&self) -> String {
        title(&self.strategy, &self.settings)
    }

    pub fn has_race(&self) -> bool {
        self.info.race.is_some_and(|race| race.found_at.is_some())
    }

    pub fn broke_its_promise(&self) -> bool {
        (self.audit.status == AuditStatus::Violated && !self.info.is_unsafe)
            || (self.has_race() && self.info.race.is_some_and(|race| !race.accepted))
    }

    /// Whether a latency of these operations reaches those that had no answer, and so is a floor.
    pub fn is_floor(&self, outcomes: &Outcomes, micros: f64) -> bool {
        outcomes.unsuccessful() > 0 && micros >= self.terms.deadline.micros()
    }

    pub fn p99_is_floor(&self) -> bool {
        self.p99_us
            .estimate
            .is_some_and(|p99| self.is_floor(&self.counts.outcomes, p99))
    }

    /// The worst of `[slo]` and the operations' own; none if it has no SLO at all.
    pub fn worst_slo(&self) -> Option<SloStatus> {
        self.profile
            .operations
            .values()
            .filter_map(|operation| operation.slo)
            .chain(self.slo)
            .max()
    }
}
