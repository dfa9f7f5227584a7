//! The trials of `lockbench verify`: for each strategy and hazard, a short workload that is timed
//! so that the hazard strikes.

use super::{Options, Point, Sharding, Study};
use crate::backend::StoreKind;
use crate::engine::Partition;
use crate::model::Error;
use crate::strategy::StrategyConfig;
use crate::strategy::registry::STORES;
use crate::workload::{Hazard, Override, Span, Workload};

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
    pub inapplicable: Vec<Inapplicable>,
}

/// One trial. Times are in milliseconds, and the fault is TOML.
struct Scenario {
    clients: u32,
    work: u64,
    duration: u64,
    deadline: u64,
    fault: String,
    /// Fields of the strategy, and their values.
    options: Vec<(&'static str, String)>,
}

impl Scenario {
    fn calm() -> Self {
        Self {
            clients: 8,
            work: 1,
            duration: 500,
            deadline: 8_000,
            fault: String::new(),
            options: Vec::new(),
        }
    }

    /// Each client makes one operation.
    fn once_each(clients: u32, work: u64, fault: String) -> Self {
        Self {
            clients,
            work,
            duration: 20,
            deadline: 20_000,
            fault,
            ..Self::calm()
        }
    }

    fn with(mut self, option: &'static str, value: impl ToString) -> Self {
        self.options.push((option, value.to_string()));
        self
    }

    fn changes(&self, strategy: Option<&StrategyConfig>) -> Vec<Override> {
        let Self {
            clients,
            work,
            duration,
            deadline,
            fault,
            ..
        } = self;
        let load = format!(
            "{{clients = {clients}, warmup = '0s', duration = '{duration}ms', deadline = '{deadline}ms', trials = 1}}"
        );
        let mut fields: Vec<(&str, String)> = vec![
            ("seed", "1".into()),
            ("load", load),
            ("fault", format!("[{fault}]")),
            ("retry", "{max = '10ms'}".into()),
            ("store.durable", "true".into()),
            ("slo", String::new()),
            ("stop", String::new()),
        ];
        let mut of_service = Vec::new();
        match strategy.filter(|strategy| strategy.scheme.is_service()) {
            Some(service) => of_service = concentrate(&service.workload),
            None => fields.extend([
                ("table", String::new()),
                ("keys", "{count = 1}".into()),
                (
                    "operation",
                    format!("{{write = {{kind = 'increment', work = '{work}ms'}}}}"),
                ),
            ]),
        }
        let general = fields
            .iter()
            .map(|(field, value)| Override::new(field, value));
        let own = strategy.into_iter().flat_map(|strategy| {
            let label = quoted(&strategy.label);
            let removed = ["retry", "max_waiters"].map(|option| (option, String::new()));
            let options = removed.into_iter().chain(self.options.clone());
            options.map(move |(option, value)| {
                Override::new(&format!("strategy.{label}.{option}"), &value)
            })
        });
        general.chain(of_service).chain(own).collect()
    }
}

/// A service keeps its own operations and tables, but all clients go for the first keys, in a
/// closed loop.
fn concentrate(workload: &Workload) -> Vec<Override> {
    let mut changes = Vec::new();
    for (name, keys) in workload.tables() {
        let table = if name.is_empty() {
            "keys".into()
        } else {
            format!("table.{}", quoted(name))
        };
        let hot = workload.widest().min(keys.count).to_string();
        let fields: &[_] = match keys.trace {
            Some(_) => &[("time_column", ""), ("speed", "")],
            None => &[
                ("distribution", "hotspot"),
                ("hot", &hot),
                ("hot_share", "1"),
            ],
        };
        changes.extend(
            fields
                .iter()
                .map(|(field, value)| Override::new(&format!("{table}.{field}"), value)),
        );
    }
    let rates = workload
        .operation
        .keys()
        .map(|name| format!("operation.{}.rate", quoted(name)));
    changes.extend(rates.map(|field| Override::new(&field, "")));
    changes
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn of_lock(
    strategy: &StrategyConfig,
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
    let pause = |length: u64, before| {
        format!("{{kind = 'pause', share = 1, length = '{length}ms', before = '{before}'}}")
    };
    let (scenario, lease) = match hazard {
        Hazard::Contention | Hazard::TwoProcesses => return Ok(Scenario::calm()),
        Hazard::LongPause => (
            Scenario::once_each(3, 1, pause(short * 5 / 2, "commit")),
            short,
        ),
        // The first holder releases in the middle of the third one's work, while others wait.
        Hazard::LateRelease => {
            let scenario = Scenario::once_each(5, short / 2, pause(short * 7 / 4, "release"));
            (scenario.with("renew", ""), short)
        }
        Hazard::Crash => {
            let fault = "{kind = 'crash', share = 0.3}".into();
            (
                Scenario {
                    clients: 3,
                    fault,
                    ..Scenario::calm()
                },
                short,
            )
        }
        Hazard::Disconnect => {
            let server = if strategy.lock.is_some() {
                strategy.lock_server()
            } else {
                strategy.store_server()
            };
            server.ok_or("it has no connection to lose")?;
            (
                Scenario::once_each(3, 200, "{kind = 'disconnect', share = 1}".into()),
                short.max(1_000),
            )
        }
        Hazard::Restart | Hazard::Failover => (outage(strategy, hazard, options)?, 30_000),
    };
    // A pause or a crash takes a whole process, so each client gets its own.
    let scenario = scenario.with("instances", "");
    Ok(if traits.is_some() {
        scenario.with("lease", Span::millis(lease))
    } else {
        scenario
    })
}

/// One client holds the lock until well after its server is back, and another asks all the while.
fn outage(
    strategy: &StrategyConfig,
    hazard: Hazard,
    options: &Options,
) -> Result<Scenario, String> {
    let store = strategy.store_server();
    let server = if strategy.lock.is_some() {
        strategy.lock_server()
    } else {
        store.clone()
    };
    let server = server.ok_or("it has no server")?;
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
    let name = quoted(if moves { OWN_SERVER } else { &server.name });
    let (work, lag) = if hazard == Hazard::Failover {
        (6_000, ", lag = '1s'")
    } else {
        (4_000, "")
    };
    let scenario = Scenario {
        clients: 2,
        work,
        duration: 400,
        deadline: work - 300,
        fault: format!("{{kind = '{hazard}', server = {name}, at = '300ms'{lag}}}"),
        options: Vec::new(),
    };
    Ok(if moves {
        scenario.with("server", name)
    } else {
        scenario
    })
}

fn of_service(strategy: &StrategyConfig, hazard: Hazard) -> Result<Scenario, String> {
    let calm = Scenario {
        duration: 1_500,
        ..Scenario::calm()
    };
    match hazard {
        Hazard::Contention => Ok(calm),
        Hazard::TwoProcesses | Hazard::Crash if strategy.spec().command.is_empty() => {
            Err("without a command, its processes are out of reach".into())
        }
        Hazard::TwoProcesses => Ok(calm.with("instances", 2)),
        Hazard::Crash => {
            let fault = format!(
                "{{kind = 'restart', server = {}, at = '500ms'}}",
                quoted(&strategy.label)
            );
            Ok(Scenario { fault, ..calm })
        }
        _ => Err("a service's lock is out of reach; test it with an adapter".into()),
    }
}

impl Verification {
    /// `base` is the study of the workload as the user wrote it.
    pub fn new(base: &Study, hazards: &[Hazard]) -> Result<Self, Error> {
        let mut verification = Self {
            studies: Vec::new(),
            inapplicable: Vec::new(),
        };
        let mut points = Vec::new();
        let mut in_two_processes = Vec::new();
        for strategy in base.strategies() {
            for &hazard in hazards {
                if hazard == Hazard::TwoProcesses && !strategy.scheme.is_service() {
                    in_two_processes.push(strategy.label.clone());
                    continue;
                }
                match point(base, strategy, hazard) {
                    Ok(point) => points.push(point),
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
        let mut changes = Scenario::calm().changes(None);
        changes.push(Override::new("store.kind", store.name()));
        let mut source = base.source.with(&changes);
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

fn point(base: &Study, strategy: &StrategyConfig, hazard: Hazard) -> Result<Point, String> {
    let scenario = if strategy.scheme.is_service() {
        of_service(strategy, hazard)
    } else {
        of_lock(strategy, hazard, &base.options)
    }?;
    let mut source = base.source.clone();
    source.only = vec![strategy.label.clone()];
    let point = Point::new(&source, &scenario.changes(Some(strategy)))
        .map_err(|refusal| refusal.to_string())?;
    Ok(Point {
        hazard: Some(hazard),
        ..point
    })
}
