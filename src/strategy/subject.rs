//! What is under test. Only this file tells the kinds apart on the way from a workload to an audit.

use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;

use super::StrategyConfig;
use super::application::{Application, ApplicationClient};
use super::checks::{Assertions, Checks};
use super::draws::Draws;
use super::guarded::{self, Guarded};
use super::interpreter::{self, Interpreter, Scripts};
use super::reach::ReachedChecks;
use super::schemes::{Role, Scheme};
use super::table_check::TableCheck;
use crate::audit::{Checker, Ledger, ReadCheck};
use crate::backend::sandbox::{Sandbox, TableShape};
use crate::backend::{Access, ClientGroup, Layout, Setup, StoreKind};
use crate::clock::Meter;
use crate::engine::{Attempt, Stepwise, SubjectClient};
use crate::external::service::{self, Service};
use crate::metrics::Profile;
use crate::model::{Error, Exclusion, Failure, Operation, Outcome};
use crate::races::{Lab, Lead};
use crate::results::race::Change;
use crate::results::{StrategyInfo, Trial};
use crate::script::{Action, Sql, Verb};
use crate::workload::Isolation;
use crate::workload::{Refusal, StrategySpec, Workload};

#[derive(Clone)]
pub enum Subject {
    /// lockbench's own operations on its own table, under a scheme and perhaps a lock.
    Composed(Arc<dyn Scheme>),
    /// A service of the user's, which guards its own data.
    Service(Arc<Service>),
    /// The user's own scripts, on their own tables.
    Script(Arc<Scripts>),
    /// The user's application, behind a relay that a strategy may act through.
    Application(Arc<Application>),
}

/// What a subject is in a comparison, apart from any lock in front of it.
pub struct Properties {
    pub role: Role,
    pub exclusion: Exclusion,
    /// How many writes of one hot key can be under way and all succeed; none if there is no limit.
    pub holders: Option<u32>,
    pub caveat: Option<String>,
    /// Only a check of the user's can show that it broke the data.
    pub needs_checks: bool,
    /// It opens its own connections to the servers, and lockbench's clients only send it requests.
    pub connects_itself: bool,
    /// It runs outside lockbench, so a fault or a second process concerns its own processes.
    pub has_own_processes: bool,
    pub guards_own_data: bool,
}

/// A subject that the search for races can step.
#[async_trait(?Send)]
pub trait Steppable {
    /// Connects two clients to the fresh data of `setup`.
    async fn open_lab(
        &self,
        strategy: &StrategyConfig,
        setup: &Arc<Setup>,
        data: &mut dyn Sandbox,
    ) -> Result<Lab, Error>;

    /// Whether an operation may commit more than once.
    fn commits_in_parts(&self) -> bool;

    /// The strategy with `remedy` applied to each fault; none if that cannot be done. The number beside a
    /// fault says how many of the remedy's forms have failed on it.
    fn cure(
        &self,
        strategy: &StrategyConfig,
        remedy: Remedy,
        faults: &[(Lead, usize)],
        tables: &[TableShape],
    ) -> Option<Candidate>;
}

/// A kind of cure.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Remedy {
    /// Lock the row that is read, or else its parent, or else a name.
    RowLock,
    NamedLock,
    /// A unique index where one fits, and a lock elsewhere.
    UniqueIndex,
    Level(Isolation),
    /// These two are for a deadlock.
    WeakerLock,
    LockFirst,
}

pub struct Candidate {
    pub changes: Vec<Change>,
    /// The fields of the strategy.
    pub strategy: toml::Table,
}

impl Subject {
    pub fn steppable(&self) -> Option<&dyn Steppable> {
        match self {
            Self::Script(scripts) => Some(scripts),
            Self::Application(application) => Some(application),
            Self::Composed(_) | Self::Service(_) => None,
        }
    }

    pub fn validate(
        &self,
        spec: &StrategySpec,
        workload: &Workload,
        store: &dyn StoreKind,
    ) -> Result<(), Refusal> {
        match self {
            Self::Composed(scheme) => {
                scheme.validate(spec, workload)?;
                let refusal = scheme.needs_script().filter(|_| !workload.runs_own_code());
                refusal.map_or(Ok(()), |(option, cure)| Err((option, cure.into())))
            }
            Self::Service(service) => service.validate(spec, workload, store),
            Self::Script(_) | Self::Application(_) => Ok(()),
        }
    }

    pub fn properties(&self, workload: &Workload) -> Properties {
        let plain = Properties {
            role: Role::Choice,
            exclusion: Exclusion::Never,
            holders: None,
            caveat: None,
            needs_checks: false,
            connects_itself: false,
            has_own_processes: false,
            guards_own_data: false,
        };
        let asserts = |action: &Action| matches!(action, Action::Assert { .. });
        match self {
            Self::Composed(scheme) => Properties {
                role: scheme.role(workload),
                exclusion: scheme.exclusion(),
                holders: scheme.holders(workload),
                caveat: scheme.caveat(),
                ..plain
            },
            Self::Script(scripts) => Properties {
                caveat: scripts.caveat(),
                needs_checks: !scripts
                    .programs
                    .iter()
                    .any(|program| program.script.has(asserts)),
                ..plain
            },
            Self::Application(application) => Properties {
                caveat: application.caveat(),
                needs_checks: true,
                connects_itself: true,
                has_own_processes: true,
                ..plain
            },
            Self::Service(_) => Properties {
                connects_itself: true,
                has_own_processes: true,
                guards_own_data: true,
                ..plain
            },
        }
    }

    /// How the store is to read and write; none if it cannot serve the subject.
    pub fn access_on(&self, store: &dyn StoreKind) -> Option<Access> {
        match self {
            Self::Composed(scheme) => {
                let mut ways = [scheme.access()]
                    .into_iter()
                    .chain(scheme.fallback_access());
                ways.find(|access| store.supports(*access))
            }
            Self::Service(_) | Self::Script(_) | Self::Application(_) => Some(Access::UNGUARDED),
        }
    }

    pub fn layout(&self, workload: &Workload) -> Layout {
        match self {
            Self::Composed(scheme) => scheme.layout(workload),
            // A service may use the trial's table, if it likes.
            Self::Service(_) | Self::Script(_) | Self::Application(_) => {
                Layout::one_row_per_key(workload)
            }
        }
    }

    /// The hosts that get its requests and are not on loopback.
    pub fn remote_origins(&self, workload: &Workload) -> Vec<String> {
        match self {
            Self::Service(service) => service.remote_origins(workload),
            Self::Composed(_) | Self::Script(_) | Self::Application(_) => Vec::new(),
        }
    }

    /// The statements of the user's that are known before it runs.
    pub fn known_statements(&self) -> Vec<&Sql> {
        match self {
            Self::Script(scripts) => scripts
                .programs
                .iter()
                .flat_map(|program| program.script.statements())
                .collect(),
            Self::Composed(_) | Self::Service(_) | Self::Application(_) => Vec::new(),
        }
    }

    /// Adds what a result keeps of its kind.
    pub fn describe(&self, info: &mut StrategyInfo) {
        match self {
            Self::Script(scripts) => {
                (info.runs_scripts, info.locked_lines) = (true, scripts.locked_lines())
            }
            Self::Application(application) => {
                (info.sends_requests, info.locked_lines) =
                    (true, application.adds_row_locks().then(Vec::new))
            }
            Self::Composed(_) | Self::Service(_) => {}
        }
    }

    /// Adds what only it has seen in a trial.
    pub fn add_figures(&self, setup: &Setup, profile: &mut Profile, trial: &mut Trial) {
        match self {
            Self::Script(_) => trial.unlockable_lines = interpreter::unlockable_lines(setup),
            Self::Application(application) => application.add_figures(setup, profile, trial),
            Self::Composed(_) | Self::Service(_) => {}
        }
    }
}

impl StrategyConfig {
    /// Whether it sends nothing but lockbench's own statements, on lockbench's own table.
    pub(super) fn keeps_to_own_table(&self) -> bool {
        matches!(self.subject, Subject::Composed(_)) && !self.workload.runs_own_sql()
    }

    /// How many connections all its clients open to the store.
    pub(super) fn store_connections(&self, setup: &Setup) -> u32 {
        match &self.subject {
            Subject::Composed(_) | Subject::Script(_) => self.store.connections(setup),
            Subject::Service(_) => service::likely_connections(setup),
            // A guess, with room for pools that are filled in advance.
            Subject::Application(application) => {
                application.service.instances() * 20
                    + application.service.instances().min(2) * setup.workload.load.clients
            }
        }
    }

    pub(super) fn prepared_on_store(&self, setup: &Setup) -> u64 {
        match &self.subject {
            Subject::Composed(_) => self.store.prepared_statements(setup),
            Subject::Service(_) | Subject::Application(_) => 0,
            Subject::Script(_) => {
                let prepared = self
                    .subject
                    .known_statements()
                    .into_iter()
                    .filter(|sql| matches!(sql.verb, Verb::Read | Verb::Write));
                prepared.count() as u64 * u64::from(self.store.connections(setup))
            }
        }
    }

    /// What its clients send, for people to read.
    pub fn statements(&self, setup: &Setup) -> Vec<String> {
        let lock = self
            .lock
            .map(|lock| lock.statements(setup))
            .unwrap_or_default();
        match &self.subject {
            Subject::Composed(_) => [lock.take, self.store.statements(setup), lock.free].concat(),
            Subject::Service(service) => service.statements(setup),
            Subject::Script(scripts) => scripts.statements(&lock),
            Subject::Application(application) => application.statements(&self.workload, &lock),
        }
    }

    /// Fits the ledger to what the clients will be able to tell it.
    pub fn fit_ledger(&self, ledger: &mut Ledger, processes: u32) {
        match &self.subject {
            Subject::Composed(scheme) if scheme.writes_blindly() && processes == 1 => {
                ledger.count_pairs()
            }
            Subject::Composed(_) | Subject::Script(_) | Subject::Application(_) => {}
            Subject::Service(_) => ledger.knows_values = false,
        }
    }

    /// Readies the subject for the load, once the data is there, and returns what will judge it.
    pub async fn start(
        &self,
        setup: &Arc<Setup>,
        pending: &service::Pending,
    ) -> Result<Vec<Box<dyn Checker>>, Error> {
        if let Some(lock) = self.lock {
            lock.prepare(setup).await?;
        }
        let mut checkers: Vec<Box<dyn Checker>> = match &self.subject {
            Subject::Composed(_) => {
                self.store.dry_run(setup).await?;
                vec![
                    Box::new(TableCheck {
                        store: self.store,
                        setup: setup.clone(),
                        is_exclusive: self.exclusion().is_exclusive(),
                    }),
                    Box::new(ReadCheck),
                ]
            }
            Subject::Service(service) => {
                let read_back = service.start(setup, self.store, pending).await?;
                Vec::from_iter(read_back.map(|it| Box::new(it) as _))
            }
            Subject::Application(application) => {
                application.start(self, setup).await?;
                Vec::new()
            }
            Subject::Script(scripts) => {
                Draws::load(self.store, setup).await?;
                interpreter::dry_run(self.store, scripts, setup).await?;
                vec![Box::new(Assertions)]
            }
        };
        if !self.workload.check.is_empty() {
            let checks = Checks::new(self.store, setup).await?;
            checkers.push(match self.keeps_to_own_table() {
                true => Box::new(ReachedChecks::new(checks, self)),
                false => Box::new(checks),
            });
        }
        Ok(checkers)
    }

    /// Connects the group's clients.
    pub async fn open(&self, group: &ClientGroup) -> Result<Vec<(AnyClient, Rc<Meter>)>, Error> {
        let clients: Vec<_> = match &self.subject {
            Subject::Composed(scheme) => {
                let each = guarded::open(self, &**scheme, group).await?.into_iter();
                each.map(|steps| AnyClient::Composed(Stepwise::new(steps)))
                    .collect()
            }
            Subject::Script(scripts) => {
                let each = interpreter::open(self, scripts, group).await?.into_iter();
                each.map(|it| AnyClient::Script(Box::new(it))).collect()
            }
            Subject::Application(application) => {
                let each = ApplicationClient::open(self, application, group)
                    .await?
                    .into_iter();
                each.map(|client| AnyClient::Application(Box::new(client)))
                    .collect()
            }
            Subject::Service(service) => service
                .open(group)?
                .into_iter()
                .map(AnyClient::Service)
                .collect(),
        };
        Ok(clients
            .into_iter()
            .zip(group.meters.iter().cloned())
            .collect())
    }
}

pub enum AnyClient {
    Composed(Stepwise<Guarded>),
    Service(service::ServiceClient),
    Script(Box<Interpreter>),
    Application(Box<ApplicationClient>),
}

impl SubjectClient for AnyClient {
    fn prefetch(&self, operation: &Operation) {
        if let Self::Composed(client) = self {
            client.prefetch(operation);
        }
    }

    async fn attempt(&mut self, attempt: &mut Attempt) -> Result<Outcome, Failure> {
        match self {
            Self::Composed(client) => client.attempt(attempt).await,
            Self::Service(client) => client.attempt(attempt).await,
            // Their futures are large, and would otherwise weigh on every other client.
            Self::Script(client) => Box::pin(client.attempt(attempt)).await,
            Self::Application(client) => Box::pin(client.attempt(attempt)).await,
        }
    }
}
