//! The trials of `lockbench verify`: for each strategy and hazard, a short workload that is timed
//! so that the hazard strikes.

use super::scenario::{Scenario, overrides};
use super::{Options, Point, Sharding, Study};
use crate::backend::StoreKind;
use crate::engine::Partition;
use crate::external::service::Service;
use crate::model::{Error, Kind};
use crate::strategy::registry::STORES;
use crate::strategy::{ServerRole, StrategyConfig, Subject};
use crate::workload::{Fault, Hazard, Outage, PausePoint, Share, Span, StrategySpec};

/// Long enough that a stall of the machine is not taken for a holder's.
const SHORT_LEASE_MS: u64 = 400;
/// The length of a pause is counted in these where there is no lease to outlast.
const NOMINAL_LEASE_MS: u64 = 100;
/// The name of a lock's server that is set apart from the store's, so that a fault spares the data.
const OWN_SERVER: &str = "lock";

/// A hazard that cannot be done to a strategy, and why.
pub struct Inapplicable {
    pub label: String,
    pub hazard: Hazard,
    pub reason: String,
}

pub struct Verification {
    /// One for the hazards of one process, and one for those of two. Neither is empty.
    pub studies: Vec<Study>,
    /// The hazards that are searched for a step at a time.
    pub stepped: Vec<Hazard>,
    pub inapplicable: Vec<Inapplicable>,
}

/// The scenario, or why there is none. It changes `spec` to fit.
fn of_lock(
    strategy: &StrategyConfig,
    spec: &mut StrategySpec,
    hazard: Hazard,
    options: &Options,
) -> Result<Scenario, String> {
    let traits = strategy
        .lock
        .map(|lock| lock.traits())
        .filter(|traits| traits.expires);
    let short = traits.as_ref().map_or(NOMINAL_LEASE_MS, |traits| {
        traits.shortest_lease.whole_millis().max(SHORT_LEASE_MS)
    });
    let pause = |clients, work, length, before| {
        let fault = Fault::Pause {
            share: Share(1.0),
            length: Span::millis(length),
            before,
        };
        Scenario::once_each(clients, work, work + length, fault)
    };
    let (scenario, lease) = match hazard {
        Hazard::Race | Hazard::Contention | Hazard::TwoProcesses => return Ok(Scenario::CALM),
        Hazard::LongPause => (pause(3, 1, short * 5 / 2, PausePoint::Commit), short),
        // The first holder releases in the middle of the third one's work, while others wait.
        Hazard::LateRelease => {
            spec.renew = None;
            (
                pause(5, short / 2, short * 7 / 4, PausePoint::Release),
                short,
            )
        }
        Hazard::Crash => {
            let fault = Some(Fault::Crash {
                share: Share(0.5),
                silent: false,
            });
            (
                Scenario {
                    clients: 3,
                    hold: 3 * short,
                    fault,
                    ..Scenario::CALM
                },
                short,
            )
        }
        Hazard::Disconnect => {
            guarding_server(strategy).ok_or("it has no connection to lose")?;
            let fault = Fault::Disconnect { share: Share(1.0) };
            (Scenario::once_each(3, 200, 200, fault), short.max(1_000))
        }
        Hazard::Restart | Hazard::Failover => (outage(strategy, spec, hazard, options)?, 30_000),
    };
    // A pause or a crash takes a whole process, so each client gets its own.
    spec.instances = None;
    spec.lease = traits.map(|_| Span::millis(lease));
    Ok(scenario)
}

/// Scripts with no check and no assertion can show only that a lock outlives its holder.
fn cannot_fail(strategy: &StrategyConfig, hazard: Hazard) -> bool {
    let properties = strategy.properties();
    let has_no_rules = properties.needs_checks && strategy.workload.check.is_empty();
    has_no_rules
        && !(hazard == Hazard::Crash && strategy.lock.is_some() && !properties.has_own_processes)
}

/// The server that keeps a second holder out.
fn guarding_server(strategy: &StrategyConfig) -> Option<ServerRole> {
    if strategy.lock.is_some() {
        strategy.lock_server()
    } else {
        strategy.store_server()
    }
}

/// One client holds the lock until well after its server is back, and another asks all the while.
/// With no lock beside the store, the load just goes on through the outage.
fn outage(
    strategy: &StrategyConfig,
    spec: &mut StrategySpec,
    hazard: Hazard,
    options: &Options,
) -> Result<Scenario, String> {
    let store = strategy.store_server();
    let server = guarding_server(strategy).ok_or("it has no server")?;
    if options.given.contains_key(&server.name) {
        return Err(format!(
            "{} was given by URL, and only a throw-away server is harmed",
            server.name
        ));
    }
    let is_program = !strategy.spec().command.is_empty();
    let holds_data = store.as_ref() == Some(&server);
    let moves = holds_data && strategy.lock.is_some() && !is_program && !strategy.store.takes_sql();
    if hazard == Hazard::Failover {
        server
            .system
            .check_failover(server.nodes)
            .map_err(|why| why.split(';').next().unwrap_or(why))?;
        if is_program || (holds_data && !moves) {
            return Err("its server is the store's, or is reached at one fixed address".into());
        }
    }
    if moves {
        spec.server = Some(OWN_SERVER.into());
    }
    let outage = Outage {
        server: if moves {
            OWN_SERVER.into()
        } else {
            server.name
        },
        at: Span::millis(300),
        length: None,
        lag: (hazard == Hazard::Failover).then_some(Span::millis(1_000)),
    };
    // A holder dies with its transaction, and one that worked for long could not try again in time.
    if strategy.lock.is_none() {
        return Ok(Scenario {
            fault: Some(Fault::Restart(outage)),
            ..Scenario::CALM
        });
    }
    let (work, fault) = match hazard {
        Hazard::Failover => (6_000, Fault::Failover(outage)),
        _ if server.system.restarts_quickly() => (1_700, Fault::Restart(outage)),
        _ => (4_000, Fault::Restart(outage)),
    };
    Ok(Scenario {
        duration: 400,
        deadline: work - 300,
        ..Scenario::once_each(2, work, work - 700, fault)
    })
}

/// Its lock is taken and freed whole around a request, so a hazard can strike only the service.
fn of_application(
    label: &str,
    spec: &mut StrategySpec,
    hazard: Hazard,
) -> Result<Scenario, String> {
    match hazard {
        Hazard::TwoProcesses => spec.service.get_or_insert_default().instances = Some(2),
        Hazard::Contention | Hazard::Crash => {}
        _ => {
            return Err(
                "lockbench cannot reach into a service; test its lock with an adapter".into(),
            );
        }
    }
    Ok(on_service(label, hazard))
}

fn on_service(label: &str, hazard: Hazard) -> Scenario {
    let outage = Outage {
        server: label.into(),
        at: Span::millis(500),
        length: None,
        lag: None,
    };
    Scenario {
        duration: 1_500,
        fault: (hazard == Hazard::Crash).then_some(Fault::Restart(outage)),
        ..Scenario::CALM
    }
}

fn of_service(
    service: &Service,
    label: &str,
    spec: &mut StrategySpec,
    hazard: Hazard,
) -> Result<Scenario, String> {
    match hazard {
        Hazard::TwoProcesses | Hazard::Crash if spec.command.is_empty() => {
            Err("without a command, its processes are out of reach".into())
        }
        Hazard::TwoProcesses if !service.url.contains("{port}") => {
            Err("its url has no {port}, so only one process can listen".into())
        }
        Hazard::TwoProcesses => {
            spec.instances = Some(2);
            Ok(on_service(label, hazard))
        }
        Hazard::Contention | Hazard::Crash => Ok(on_service(label, hazard)),
        _ => Err("a service's lock is out of reach; test it with an adapter".into()),
    }
}

impl Verification {
    /// `base` is the study of the workload as the user wrote it.
    pub fn new(base: &Study, hazards: &[Hazard]) -> Result<Self, Error> {
        let mut verification = Self {
            studies: Vec::new(),
            stepped: Vec::new(),
            inapplicable: Vec::new(),
        };
        let mut operations = base.points[0].workload().operation.values();
        if operations.all(|operation| operation.kind() == Kind::Read) {
            return Err(Error::Input(
                "the workload only reads, so no hazard could break its data; add the operations that write".into(),
            ));
        }
        let mut points = Vec::new();
        let mut in_two_processes = Vec::new();
        for strategy in base.strategies() {
            for &hazard in hazards {
                if hazard == Hazard::Race {
                    let workload = &strategy.workload;
                    let mut pass_over = |why| verification.pass_over(&strategy.label, hazard, why);
                    if !workload.can_be_stepped() {
                        pass_over("only scripts and a [service] are searched for races");
                    } else if workload.store.is_existing() {
                        pass_over("existing data cannot be reset between schedules");
                    } else {
                        verification.stepped.push(hazard);
                    }
                    continue;
                }
                if cannot_fail(strategy, hazard) {
                    let reason = "nothing checks the data; add a [check.NAME]";
                    verification.pass_over(&strategy.label, hazard, reason);
                    continue;
                }
                if hazard == Hazard::Crash && strategy.can_crash_halfway() {
                    verification.stepped.push(hazard);
                }
                if hazard == Hazard::TwoProcesses && !strategy.properties().has_own_processes {
                    in_two_processes.push(strategy.label.clone());
                    continue;
                }
                let mut spec = strategy.spec().clone();
                let scenario = match &strategy.subject {
                    Subject::Composed(_) | Subject::Script(_) => {
                        of_lock(strategy, &mut spec, hazard, &base.options)
                    }
                    Subject::Application(_) => of_application(&strategy.label, &mut spec, hazard),
                    Subject::Service(service) => {
                        of_service(service, &strategy.label, &mut spec, hazard)
                    }
                };
                match scenario {
                    Ok(scenario) => {
                        for scenario in trials_of(strategy, scenario) {
                            points.push(point(base, strategy, spec.clone(), &scenario, hazard)?);
                        }
                    }
                    Err(reason) => verification.pass_over(&strategy.label, hazard, &reason),
                }
            }
        }
        if !points.is_empty() {
            verification.studies.push(Study {
                source: base.source.clone(),
                axes: Vec::new(),
                points,
                options: Options {
                    sharding: None,
                    ..base.options.clone()
                },
            });
        }
        verification.add_two_processes(base, in_two_processes)?;
        Ok(verification)
    }

    fn pass_over(&mut self, label: &str, hazard: Hazard, reason: &str) {
        self.inapplicable.push(Inapplicable {
            label: label.into(),
            hazard,
            reason: reason.into(),
        });
    }

    fn add_two_processes(&mut self, base: &Study, labels: Vec<String>) -> Result<(), Error> {
        let is_at_hand = |store: &&dyn StoreKind| {
            store.system().is_some_and(|system| {
                base.options.given.contains_key(system.name()) || system.program().is_ok()
            })
        };
        // In place of the memory store, any will do, and the last starts quickest.
        let own = base.points[0].strategies[0].store;
        let shared = Some(own)
            .filter(|store| store.system().is_some())
            .or_else(|| STORES.iter().copied().rfind(is_at_hand));
        let Some(store) = shared.filter(|_| !labels.is_empty()) else {
            let reason = "two processes need a store on a server, and none is installed";
            labels
                .iter()
                .for_each(|label| self.pass_over(label, Hazard::TwoProcesses, reason));
            return Ok(());
        };
        let mut workload = Scenario::CALM.apply(base.points[0].workload(), false);
        workload.store.kind = store.name().into();
        let mut source = base.source.with(&overrides(&workload));
        source.only = labels;
        let sharding = Sharding {
            part: Partition { index: 0, of: 2 },
            gather: true,
            local: true,
            patience: Span::millis(60_000),
        };
        let mut study = Study::new(
            source,
            &[],
            Options {
                sharding: Some(sharding),
                ..base.options.clone()
            },
        )?;
        study.points[0].hazard = Some(Hazard::TwoProcesses);
        self.studies.push(study);
        Ok(())
    }
}

/// A lock that fails lets in one more client, and whether that does harm depends on their scripts. So
/// each script meets itself in a trial of its own, before they all meet each other.
fn trials_of(strategy: &StrategyConfig, scenario: Scenario) -> Vec<Scenario> {
    let workload = &strategy.workload;
    let is_chance = scenario.is_once_each
        && strategy.lock.is_some()
        && workload.can_be_stepped()
        && workload.operation.len() > 1
        && workload.job_period().is_none();
    let alone = workload.operation.keys().map(|name| Scenario {
        only: Some(name.clone()),
        ..scenario.clone()
    });
    let mut all = Vec::from_iter(alone.filter(|_| is_chance));
    all.push(scenario);
    all
}

fn point(
    base: &Study,
    strategy: &StrategyConfig,
    spec: StrategySpec,
    scenario: &Scenario,
    hazard: Hazard,
) -> Result<Point, Error> {
    let mut workload = (*strategy.workload).clone();
    workload.strategy = [(strategy.label.clone(), spec)].into();
    let changes = overrides(&scenario.apply(&workload, strategy.properties().guards_own_data));
    let mut source = base.source.clone();
    source.only.clear();
    let point = Point::new(&source, &changes).map_err(|error| {
        error.context(format!("cannot take {} through {hazard}", strategy.label))
    })?;
    Ok(Point {
        hazard: Some(hazard),
        draws_alike: scenario.is_once_each,
        ..point
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::{Source, bundled};

    fn verification(source: Source) -> Verification {
        let options = Options {
            given: Default::default(),
            threads: None,
            keep_data: false,
            run_id: "test".into(),
            id_is_chosen: false,
            sharding: None,
            command: Default::default(),
            narrows_draws: false,
            stepped: Vec::new(),
        };
        let name = source.origin.clone();
        let base = Study::new(source, &[], options).unwrap();
        let in_one_process = Hazard::all()
            .iter()
            .copied()
            .filter(|hazard| ![Hazard::TwoProcesses, Hazard::Race].contains(hazard));
        Verification::new(&base, &Vec::from_iter(in_one_process))
            .unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    #[test]
    fn every_bundled_workload_keeps_its_writes_under_every_hazard() {
        for (name, _) in bundled::all() {
            let source = Source::open(name).unwrap();
            let user = source.load().unwrap();
            for point in &verification(source).studies[0].points {
                for (name, operation) in user
                    .operation
                    .iter()
                    .filter(|(_, it)| it.kind() != Kind::Read)
                {
                    assert_eq!(point.workload().operation[name].steps(), operation.steps());
                }
            }
        }
    }

    #[test]
    fn transfers_contend_for_three_keys_so_that_locking_only_the_first_fails() {
        let text = "operation.pay.kind = 'transfer'\n[strategy.local-mutex]";
        let verification = verification(Source::new("test", text));
        assert_eq!(verification.studies[0].points[0].workload().key_count(), 3);
        let passed_over = verification.inapplicable.iter().map(|case| case.hazard);
        assert_eq!(
            Vec::from_iter(passed_over),
            [Hazard::Disconnect, Hazard::Restart, Hazard::Failover]
        );
    }
}
