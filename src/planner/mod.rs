//! All that is to be measured, checked before any server starts.

mod hazards;
mod placement;
mod plan;
mod scenario;

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use hazards::{Inapplicable, Verification};
pub use plan::plan;

use crate::address::Address;
use crate::backend::{Namespace, ServerEndpoint, Setup};
use crate::engine::Partition;
use crate::model::{Error, Nanos};
use crate::platform::cores;
use crate::results::{CommandLine, Settings};
use crate::strategy::{Role, ServerRole, StrategyConfig};
use crate::workload::{Hazard, Load, Override, Source, Span, Workload};

const MAX_CELLS: usize = 10_000;
/// More threads would rarely help, and each has its own histograms.
const MOST_THREADS_BY_DEFAULT: u32 = 8;

#[derive(Clone, Serialize, Deserialize)]
pub struct Options {
    /// The user's own servers, by name.
    pub given: IndexMap<String, Address>,
    pub threads: Option<u32>,
    pub keep_data: bool,
    pub run_id: String,
    /// Whether the user chose the id, so that another run may have it too.
    pub id_is_chosen: bool,
    pub sharding: Option<Sharding>,
    pub command: CommandLine,
    /// Whether the scripts' draws are narrowed, so that their operations meet.
    pub narrows_draws: bool,
    /// The hazards that `verify` is to step.
    pub stepped: Vec<Hazard>,
}

/// This process's place among the several of one run.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sharding {
    pub part: Partition,
    /// Whether shard 0's result is that of the whole run.
    pub gather: bool,
    /// Whether shard 0 starts the others, on this machine.
    pub local: bool,
    /// How long a shard may be silent.
    pub patience: Span,
}

impl Options {
    pub fn part(&self) -> Partition {
        self.sharding
            .map_or(Partition::WHOLE, |sharding| sharding.part)
    }

    /// Whether this process is the one that chooses the trials, makes the data and audits it.
    pub fn leads(&self) -> bool {
        self.part().index == 0
    }

    pub fn gathers(&self) -> bool {
        self.sharding.is_none_or(|sharding| sharding.gather)
    }
}

/// The strategies at one set of settings.
pub struct Point {
    pub changes: Vec<Override>,
    pub strategies: Vec<StrategyConfig>,
    /// The hazard that the changes bring about. It then stands for them in the result.
    pub hazard: Option<Hazard>,
    /// See [`Setup::draws_alike`].
    pub draws_alike: bool,
}

impl Point {
    pub fn new(source: &Source, changes: &[Override]) -> Result<Self, Error> {
        let source = source.with(changes);
        let strategies =
            StrategyConfig::all(source.load()?).map_err(|problem| source.explain(&problem))?;
        Ok(Self {
            changes: changes.into(),
            hazard: None,
            draws_alike: false,
            strategies,
        })
    }

    pub fn settings(&self) -> Settings {
        if let Some(hazard) = self.hazard {
            return [("hazard".into(), hazard.to_string().into())].into();
        }
        let setting = |change: &Override| {
            Some((
                change.field.clone(),
                serde_json::to_value(change.value.as_ref()?).ok()?,
            ))
        };
        self.changes.iter().filter_map(setting).collect()
    }

    pub fn least_trials(&self) -> u64 {
        self.strategies.len() as u64 * u64::from(self.workload().load.trials)
    }

    /// The trials that its budget has room for, if there is a choice to spend it on.
    pub fn most_trials(&self) -> u64 {
        let load = &self.workload().load;
        let is_choice = |strategy: &&StrategyConfig| {
            strategy.role() == Role::Choice && !strategy.spec().is_unsafe
        };
        let choices = self.strategies.iter().filter(is_choice).count() as u64;
        let budget = load.budget.filter(|_| choices > 1).unwrap_or_default();
        let allowed = self.least_trials() + choices * u64::from(Load::MAX_TRIALS - load.trials);
        (budget.0 / load.trial_length()).clamp(self.least_trials(), allowed)
    }

    pub fn workload(&self) -> &Arc<Workload> {
        &self.strategies[0].workload
    }
}

/// A server, and the most that any trial asks of it.
pub struct ServerRequirement {
    pub role: ServerRole,
    pub connections: u32,
    pub prepared_statements: u64,
    pub keys: u32,
    pub holds_data: bool,
    /// Whether a lock on it belongs to a session.
    pub needs_session: bool,
}

pub struct Study {
    pub source: Source,
    pub axes: Vec<Vec<Override>>,
    pub points: Vec<Point>,
    pub options: Options,
}

impl Study {
    /// There is a point for each combination of one override from each of the `axes`.
    pub fn new(source: Source, axes: &[Vec<Override>], options: Options) -> Result<Self, Error> {
        let first: Vec<_> = axes.iter().map(|axis| axis[0].clone()).collect();
        let strategies = Point::new(&source, &first)?.strategies.len();
        let cells = axes
            .iter()
            .fold(strategies, |cells, axis| cells.saturating_mul(axis.len()));
        if cells > MAX_CELLS {
            return Err(Error::Input(format!(
                "that makes {cells} cells, past the limit of {MAX_CELLS}; take fewer values or \
                 strategies"
            )));
        }
        let combinations = axes.iter().fold(vec![Vec::new()], |so_far, axis| {
            so_far
                .iter()
                .flat_map(|earlier| {
                    axis.iter()
                        .map(move |value| [&earlier[..], std::slice::from_ref(value)].concat())
                })
                .collect()
        });
        let points = combinations
            .iter()
            .map(|changes| Point::new(&source, changes))
            .collect::<Result<_, _>>()?;
        let study = Self {
            source,
            axes: axes.into(),
            points,
            options,
        };
        placement::check_servers(&study, &first)?;
        placement::check_sharding(&study)?;
        Ok(study)
    }

    pub fn strategies(&self) -> impl Iterator<Item = &StrategyConfig> {
        self.points.iter().flat_map(|point| &point.strategies)
    }

    /// The warm-ups and windows of all trials, if each point has that many `trials`.
    pub fn time_under_load(&self, trials: fn(&Point) -> u64) -> Nanos {
        let each = self.points.iter().map(|point| {
            point
                .workload()
                .load
                .trial_length()
                .saturating_mul(trials(point))
        });
        each.fold(0, Nanos::saturating_add)
    }

    /// This process's worker threads. By default they get half of the cores, and the servers the
    /// rest.
    pub fn threads(&self, workload: &Workload) -> u32 {
        let load = &workload.load;
        let processes = self.options.part().of;
        let neighbours = if self.options.sharding.is_some_and(|sharding| sharding.local) {
            processes
        } else {
            1
        };
        let wanted = self
            .options
            .threads
            .unwrap_or((cores() as u32 / 2 / neighbours).min(MOST_THREADS_BY_DEFAULT));
        // An adapter's process serves the clients of one thread.
        let adapters = workload
            .strategy
            .values()
            .filter(|spec| spec.name() == "adapter");
        let wanted = adapters
            .filter_map(|spec| Some(spec.instances? / processes))
            .fold(wanted, u32::min);
        // Connections belong to one thread, and a store and a lock may have to share the allowance.
        wanted
            .min(
                load.clients
                    .min(load.connections.map_or(u32::MAX, |all| all / 2))
                    / processes,
            )
            .max(1)
    }

    pub fn setup(
        &self,
        strategy: &StrategyConfig,
        number: u64,
        locate: impl Fn(&ServerRole) -> ServerEndpoint,
    ) -> Setup {
        let names = Namespace {
            run: self.options.run_id.clone(),
            number,
        };
        let threads = self.threads(&strategy.workload) * self.options.part().of;
        Setup {
            narrows_draws: self.options.narrows_draws,
            ..strategy.setup(names, threads, locate)
        }
    }

    /// The setup of a trial whose servers are not known yet.
    pub fn sketch(&self, strategy: &StrategyConfig) -> Setup {
        self.setup(strategy, 0, |_| ServerEndpoint::default())
    }

    pub fn requirements(&self) -> Vec<ServerRequirement> {
        requirements(&[self])
    }
}

/// What `studies` ask of their servers, if they run one after the other.
pub fn requirements(studies: &[&Study]) -> Vec<ServerRequirement> {
    let mut requirements: Vec<ServerRequirement> = Vec::new();
    for study in studies {
        for strategy in study.strategies() {
            let setup = study.sketch(strategy);
            for role in strategy.servers() {
                let connections = strategy.connections(&setup, &role);
                let holds_data = strategy.store_server().as_ref() == Some(&role);
                let meeting = study
                    .options
                    .sharding
                    .filter(|_| holds_data)
                    .map_or(0, |sharding| sharding.part.of);
                let connections = connections + meeting;
                let keys = if holds_data {
                    strategy.workload.key_count()
                } else {
                    0
                };
                let prepared_statements = strategy.prepared_statements(&setup, &role);
                let needs_session = strategy.lock_server().as_ref() == Some(&role)
                    && strategy
                        .lock
                        .is_some_and(|lock| lock.needs_session(strategy.spec()));
                match requirements.iter_mut().find(|need| need.role == role) {
                    None => requirements.push(ServerRequirement {
                        role,
                        connections,
                        prepared_statements,
                        keys,
                        holds_data,
                        needs_session,
                    }),
                    Some(need) => {
                        need.connections = need.connections.max(connections);
                        need.prepared_statements =
                            need.prepared_statements.max(prepared_statements);
                        need.keys = need.keys.max(keys);
                        need.holds_data |= holds_data;
                        need.needs_session |= needs_session;
                    }
                }
            }
        }
    }
    requirements
}
