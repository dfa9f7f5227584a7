//! The user's application as the subject: requests go in at the front, and a relay sees what comes out at the back.

mod cures;
mod dry_run;
mod measured;
mod stepped;
mod steps;

use std::sync::{Arc, Mutex, OnceLock};

use async_trait::async_trait;

pub use self::measured::ApplicationClient;
use self::stepped::ServiceActor;
use super::draws::Draws;
use super::schemes::{REPEATS_WORK, ScriptChange};
use super::subject::{Candidate, Remedy, Steppable};
use super::{Checks, StrategyConfig};
use crate::backend::sandbox::{Sandbox, TableShape};
use crate::backend::{LockKind, LockStatements, Setup};
use crate::external::service::{Deployment, Flow, Instances, Requests};
use crate::metrics::{Profile, add_figures};
use crate::model::{Error, Locked};
use crate::races::{Effort, Lab, Lead, Outline};
use crate::relay::{self, Rules};
use crate::results::Trial;
use crate::systems::redis::Keys;
use crate::workload::{Isolation, Order, Refusal, ServiceSpec, StrategySpec, Workload};

/// A run of a service costs many times that of a script.
const EFFORT: Effort = Effort {
    draws: 60,
    repeats: 60,
    walks: 4,
};

pub struct Application {
    pub service: ServiceSpec,
    rules: Arc<Rules>,
    /// For each operation.
    takes_lock: Vec<bool>,
    /// For each request of each operation, as its dry runs have shown: the most transactions of it that wrote.
    writes: Mutex<Vec<Vec<Option<u64>>>>,
}

/// The service of one trial, once it is started.
#[derive(Default)]
struct Running(OnceLock<Deployment>);

impl Application {
    pub fn new(
        change: ScriptChange,
        lock: Option<&dyn LockKind>,
        spec: &StrategySpec,
        workload: &Workload,
    ) -> Result<Self, Refusal> {
        let refuse = |field, why: &str| Err((field, why.to_owned()));
        if spec.is_fenced() {
            return refuse("fencing", "a service's writes carry no token; remove this");
        }
        if lock.is_some_and(|lock| lock.ends_with_commit(spec) || lock.shares_connections(spec)) {
            return refuse(
                "use",
                "lockbench takes the lock around a request, so it cannot be part of the service's connection; remove `scope` and `connection`",
            );
        }
        let operations = workload.operation.values();
        if spec.max_waiters.is_some()
            && operations.clone().any(|operation| operation.keys.is_none())
        {
            return refuse(
                "max_waiters",
                "it counts the waiters of a key, and an operation has no {key}; remove this",
            );
        }
        let takes_lock = Vec::from_iter(
            operations
                .clone()
                .map(|operation| lock.is_some() && operation.takes_lock(spec)),
        );
        if lock.is_some() && !takes_lock.contains(&true) {
            return refuse(
                "use",
                "no operation says what to lock; add one like locks = [\"product:{product}\"], where `product` is one of its draws",
            );
        }
        let row_locks = match &change {
            ScriptChange::RowLock(options) => Some(options.over_service()?),
            _ => None,
        };
        Ok(Self {
            service: workload.service_of(spec).expect("requests have a service"),
            rules: Arc::new(Rules::new(
                change.level(spec)?.or(workload.store.isolation),
                row_locks,
            )),
            writes: Mutex::new(
                operations
                    .map(|operation| vec![None; operation.request.len()])
                    .collect(),
            ),
            takes_lock,
        })
    }

    pub fn caveat(&self) -> Option<String> {
        (self.rules.isolation > Some(Isolation::ReadCommitted))
            .then(|| format!("Your application must retry what the server refuses, as lockbench did for it. {REPEATS_WORK}"))
    }

    pub fn adds_row_locks(&self) -> bool {
        self.rules.row_locks.is_some()
    }

    /// Whether a 5xx of that request is sent again, if the server asked for a retry meanwhile.
    fn may_resend(&self, class: usize, place: usize) -> bool {
        self.rules.isolation.is_some()
            && self.writes.locked()[class][place].is_none_or(|count| count <= 1)
    }

    /// The names of the locks around a request. One that needs a value which is yet to be captured is left out.
    fn lock_names(&self, flow: &Flow, setup: &Setup) -> Option<Vec<u64>> {
        let (compiled, operation) = (&setup.workload.compiled, &flow.operation);
        let mut names: Vec<u64> = match &compiled.locks[operation.class] {
            None => operation.keys.iter().map(|key| u64::from(*key)).collect(),
            Some(names) => indexmap::IndexSet::<_>::from_iter(
                names
                    .iter()
                    .flat_map(|name| name.number(&flow.variables, &compiled.names)),
            )
            .into_iter()
            .collect(),
        };
        if setup.spec.order == Order::Sorted {
            names.sort_unstable();
        }
        (self.takes_lock[operation.class] && (!names.is_empty() || setup.spec.is_global()))
            .then_some(names)
    }

    /// What is started and sent, for people to read.
    pub fn statements(&self, workload: &Workload, lock: &LockStatements) -> Vec<String> {
        let command =
            shlex::try_join(self.service.command().iter().map(String::as_str)).unwrap_or_default();
        let mut all = vec![format!(
            "{command} -- your service, {} of it, behind the relay",
            self.service.instances()
        )];
        all.extend(
            self.rules
                .isolation
                .map(|level| format!("-- at {}", level.sql())),
        );
        all.extend(self.rules.row_locks.iter().map(|locks| {
            let tables = locks
                .tables
                .as_ref()
                .map(|tables| Vec::from_iter(tables.iter().cloned()).join(", "));
            format!(
                "-- with {} on each SELECT, within a transaction, of {}",
                locks.clause.concat(),
                tables.unwrap_or("a table that it writes".into())
            )
        }));
        for (operation, takes_lock) in workload.operation.values().zip(&self.takes_lock) {
            for request in &operation.request {
                all.extend(lock.take.iter().filter(|_| *takes_lock).cloned());
                all.push(
                    format!("{} {}", request.title(), request.body)
                        .trim_end()
                        .into(),
                );
                all.extend(lock.free.iter().filter(|_| *takes_lock).cloned());
            }
        }
        all
    }

    fn redis<'a>(&self, setup: &'a Setup) -> Option<&'a str> {
        let found = setup
            .program_servers
            .iter()
            .find(|(name, _)| name == "redis" && self.service.needs_redis());
        found.map(|(_, endpoint)| endpoint.address.first())
    }

    /// Does all that comes before the service starts.
    async fn prepare(
        &self,
        strategy: &StrategyConfig,
        setup: &Arc<Setup>,
    ) -> Result<std::rc::Rc<Requests>, Error> {
        let requests = Requests::new(setup)?;
        Draws::load(strategy.store, setup).await?;
        if let Some(url) = self.redis(setup) {
            Keys::remove_all(url).await?;
        }
        Ok(requests)
    }

    /// Starts the service for a trial, and tries each operation on each instance.
    pub async fn start(&self, strategy: &StrategyConfig, setup: &Arc<Setup>) -> Result<(), Error> {
        let requests = self.prepare(strategy, setup).await?;
        let deployment = Deployment::launch(
            setup,
            &self.service,
            &self.rules,
            Instances::of(setup),
            self.service.instances(),
        )?;
        deployment.ready(setup).await?;
        dry_run::dry_run(self, setup, &requests, &[&deployment]).await?;
        setup.shared(Running::default).0.get_or_init(|| deployment);
        Ok(())
    }

    /// Adds what the relays saw in a trial.
    pub fn add_figures(&self, setup: &Setup, profile: &mut Profile, trial: &mut Trial) {
        let running = setup.shared(Running::default);
        for tap in running.0.get().into_iter().flat_map(Deployment::taps) {
            let figures = tap.figures.locked().figures(&setup.workload, "");
            figures
                .iter()
                .for_each(|figures| add_figures(&mut profile.statement_figures, figures));
        }
        let learnt = self.rules.learnt();
        trial.locked_tables = learnt.locked.iter().cloned().collect();
        trial.unlockable_lines = learnt.unlockable.iter().take(20).cloned().collect();
    }
}

/// What the search races: each request, by the place of its operation and its own place in that.
fn units(workload: &Workload) -> Vec<(usize, usize)> {
    let operations = workload.operation.values().enumerate();
    operations
        .flat_map(|(class, operation)| {
            (0..operation.request.len()).map(move |place| (class, place))
        })
        .collect()
}

#[async_trait(?Send)]
impl Steppable for Arc<Application> {
    async fn open_lab(
        &self,
        strategy: &StrategyConfig,
        setup: &Arc<Setup>,
        data: &mut dyn Sandbox,
    ) -> Result<Lab, Error> {
        if let Some(lock) = strategy.lock {
            lock.prepare(setup).await?;
        }
        let requests = self.prepare(strategy, setup).await?;
        // With an instance each, every statement has its owner, and a lock within one process guards nothing.
        let launch = || Deployment::launch(setup, &self.service, &self.rules, Arc::default(), 1);
        let (a, b) = (launch()?, launch()?);
        a.ready(setup).await?;
        b.ready(setup).await?;
        // What it writes as it starts is part of the fresh data.
        data.take_changes().await?;
        let keys = match self.redis(setup) {
            Some(url) => Some(Box::new(Keys::open(url, relay::KEYS).await?) as _),
            None => None,
        };
        let rules = Checks::new(strategy.store, setup).await;
        let tried = dry_run::dry_run(self, setup, &requests, &[&a, &b]).await;
        let is_unwatched = |name: &&String| {
            data.tables()
                .iter()
                .all(|table| !table.name.eq_ignore_ascii_case(name))
        };
        if let Some(table) = self.rules.learnt().created.iter().find(is_unwatched) {
            return Err(Error::Input(format!(
                "the service makes the table {table} itself, so the search cannot watch it; make it in store.schema, with a dump or with {{ command = [\"…\"] }}"
            )));
        }
        tried?;
        let names = data
            .tables()
            .iter()
            .map(|table| table.name.to_lowercase())
            .collect();
        let known = std::rc::Rc::new(steps::Known {
            tables: names,
            routines: data.indirections().iter().cloned().collect(),
        });
        let open = async |deployment, client| {
            ServiceActor::open(strategy, self, setup, &requests, &known, deployment, client).await
        };
        let outline = |(class, _): (usize, usize)| Outline {
            name: setup.workload.operation.keys()[class].clone(),
            ..Outline::default()
        };
        Ok(Lab {
            rules: Box::new(rules?),
            waits: strategy.store.watch_sessions(setup).await?,
            actors: [open(a, 0).await?, open(b, 1).await?],
            operations: units(&setup.workload).into_iter().map(outline).collect(),
            workload: setup.workload.clone(),
            isolation: self.rules.isolation,
            effort: EFFORT,
            further_table: keys,
            has_memory: true,
        })
    }

    fn commits_in_parts(&self) -> bool {
        false
    }

    fn cure(
        &self,
        strategy: &StrategyConfig,
        remedy: Remedy,
        faults: &[(Lead, usize)],
        tables: &[TableShape],
    ) -> Option<Candidate> {
        (strategy.spec().name() == "as-written")
            .then(|| cures::cure(self, strategy, remedy, faults, tables))?
    }
}
