//! What every strategy must do, with each of its options, on each store. The cases come from the
//! registry, so a new back end is tested by being registered.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use lockbench::unstable::registry::{STORES, STRATEGIES};
use lockbench::unstable::*;

use crate::common::*;
use crate::lab::{Server, block_on, programs};

const MILLISECOND: u64 = 1_000_000;
/// A deadline that only a bug reaches.
const AMPLE: u64 = 20_000 * MILLISECOND;
const SHORT: u64 = 100 * MILLISECOND;

/// Options that exist to be wrong; the pitfalls test them.
const MISTAKES: [&str; 3] = ["del", "get-then-set", "per-statement"];

/// The only reasons for which a variant goes untested: it does not apply, or needs the user's code.
const REFUSALS: [&str; 8] = [
    "needs a SQL store",
    "is the store's own scheme",
    "has no rising token",
    "adapter needs",
    "http needs one",
    "has a connection to share",
    "the store's own transaction",
    "only locks that belong to a session",
];

const MIX: &str = "
seed = 1
table.stock = { count = 12, hot = 4, initial = 30 }
table.wallets = { count = 6, initial = 50 }
load = { clients = 8, deadline = '5s', warmup = '0s', duration = '250ms', trials = 1 }
[operation]
add = { table = 'stock', kind = 'increment', keys = [1, 2], work = '200us' }
take = { table = 'stock', kind = 'debit', keys = [1, 10], amount = 9 }
move = { table = 'stock', kind = 'transfer', amount = 7, work = '200us' }
buy.steps = [{ table = 'wallets', kind = 'debit', amount = [1, 9] }, { table = 'stock', kind = 'debit' }]
look.steps = [{ table = 'stock', kind = 'read', keys = [1, 3] }, { table = 'wallets', kind = 'read' }]
browse = { table = 'stock', kind = 'read', keys = [1, 2], guarded = false }
[strategy]
";

/// Each strategy as it comes, and with each option changed by itself.
fn variants() -> Vec<(String, String)> {
    let mut all = Vec::new();
    // The tests of scripts cover what only they can use.
    for row in STRATEGIES.iter().filter(|row| row.name != "as-written") {
        let mut own = Vec::new();
        for (name, field) in row.options().fields() {
            let others = choices(&field).into_iter().skip(1).filter(|value| {
                !MISTAKES.contains(value) && !["skip-locked", "no-key-update"].contains(value)
            });
            own.extend(others.map(|value| format!("{name}='{value}'")));
        }
        let common = [
            "order='drawn'",
            "fencing=true",
            "then='row-lock'",
            "granularity=3",
        ]
        .map(String::from);
        for option in [String::new()].into_iter().chain(own).chain(common) {
            let label = format!("{} {option}", row.name).trim().replace('\'', "");
            all.push((
                label.clone(),
                format!("'{label}' = {{ use = '{}', {option} }}\n", row.name),
            ));
        }
    }
    all
}

fn strategy(store: &str, line: &str) -> Option<StrategyConfig> {
    let workload = Source::new("case", &format!("store.kind = '{store}'\n{MIX}{line}"))
        .load()
        .unwrap();
    match StrategyConfig::all(workload) {
        Ok(mut all) => all.pop(),
        Err(problem) => {
            let is_expected = REFUSALS.iter().any(|words| problem.message.contains(words));
            assert!(is_expected, "{store}: {line}{}", problem.message);
            None
        }
    }
}

/// The variants that `store` can serve, and that promise to keep the data right.
fn cases(store: &str) -> Vec<(String, StrategyConfig)> {
    // A lock's options have nothing to do with the store, so they are tried on one, and on its own.
    let repeats = |case: &StrategyConfig| {
        let is_own_option = case.lock.is_some()
            && case.label.contains('=')
            && !["redis-lock fencing=true", "local-mutex then=row-lock"]
                .contains(&case.label.as_str());
        is_own_option
            && store != "memory"
            && case.lock_server().is_none_or(|server| server.name != store)
    };
    let valid = variants()
        .into_iter()
        .filter_map(|(_, line)| Some((strategy(store, &line)?, line)));
    // Locks taken one by one in any order deadlock until their deadline, as they should.
    let can_hang = |case: &StrategyConfig| {
        case.lock.is_some()
            && case.spec().order == Order::Drawn
            && !["get-lock", "advisory-lock"].contains(&case.spec().name())
    };
    valid
        .filter(|(case, _)| case.spec().name() != "none" && !can_hang(case) && !repeats(case))
        .map(|(case, line)| (line, case))
        .collect()
}

/// By the name of the role that each plays.
type Servers<'a> = HashMap<String, &'a Server>;

/// One build of a store, and what is tried on it.
struct Target {
    store: &'static str,
    program: Option<PathBuf>,
    cases: Vec<(String, StrategyConfig)>,
}

impl Target {
    fn each_build(store: &dyn StoreKind) -> Vec<Self> {
        let builds = match store.system() {
            Some(system) => programs(system.name()).into_iter().map(Some).collect(),
            None => vec![None],
        };
        let store = store.name();
        let target = |(place, program)| {
            let mut cases = cases(store);
            // A lock on another server sends the store nothing that `local-mutex` does not.
            cases.retain(|(_, case)| {
                place == 0 || case.lock_server().is_none_or(|server| server.name == store)
            });
            Self {
                store,
                program,
                cases,
            }
        };
        builds.into_iter().enumerate().map(target).collect()
    }

    /// The role, system, program and number of nodes of each server that a case needs.
    fn needs(&self) -> impl Iterator<Item = (String, &'static str, PathBuf, u32)> {
        let roles = self.cases.iter().flat_map(|(_, case)| case.servers());
        roles.map(|role| {
            let system = role.system.name();
            let own = self.program.clone().filter(|_| system == self.store);
            let program = own.unwrap_or_else(|| programs(system).remove(0));
            (role.name.clone(), system, program, role.nodes)
        })
    }
}

struct Probe<S> {
    client: S,
    clock: Clock,
    meter: std::rc::Rc<Meter>,
    operation: Operation,
    records: Vec<Record>,
}

impl<S: Steps> Probe<S> {
    /// Enters, and tries again as the engine would, until `patience` is over.
    async fn enter(&mut self, kind: Kind, keys: &[u32], patience: u64) -> bool {
        self.operation = Operation::new(kind, 1, keys);
        let deadline = self.clock.now() + patience;
        self.meter.deadline.set(deadline);
        loop {
            self.records.clear();
            let Err(failure) = self
                .client
                .enter(&self.operation, deadline, &mut self.records)
                .await
            else {
                return true;
            };
            assert!(
                matches!(failure, Failure::Retry(_) | Failure::TimedOut),
                "{failure:?}"
            );
            self.client.leave().await;
            if self.clock.sleep(5 * MILLISECOND).await >= deadline {
                return false;
            }
        }
    }

    async fn commit(&mut self) -> bool {
        let mut writes = Vec::new();
        self.operation.apply(&self.records, &mut writes);
        let committed = self.client.commit(&self.operation, &writes).await.is_ok();
        self.leave().await;
        committed
    }

    async fn leave(&mut self) {
        assert_eq!(self.client.leave().await, Default::default());
    }
}

async fn locks_exclude_and_let_go<S: Steps>([a, b, c]: &mut [Probe<S>; 3]) {
    assert!(a.enter(Kind::Debit, &[1], AMPLE).await);
    // The machine may stall, but a wait that is rounded up to a second is late every time.
    let give_up_at = b.clock.now() + AMPLE;
    loop {
        let began = b.clock.now();
        assert!(
            !b.enter(Kind::Debit, &[0, 1], SHORT).await,
            "two holders at once"
        );
        if b.clock.now() - began < 9 * SHORT {
            break;
        }
        assert!(
            b.clock.now() < give_up_at,
            "every wait of 100 ms took a second"
        );
    }
    assert!(
        c.enter(Kind::Debit, &[0], AMPLE).await,
        "a failed attempt kept a key"
    );
    c.leave().await;

    let waiter = b.meter.clone();
    let asks_a_server = waiter.round_trips.take() > 0;
    let release_soon = async {
        while asks_a_server && waiter.round_trips.get() == 0 {
            a.clock.sleep(MILLISECOND).await;
        }
        a.commit().await
    };
    assert_eq!(
        tokio::join!(b.enter(Kind::Debit, &[1], AMPLE), release_soon),
        (true, true)
    );
    assert_eq!(
        b.records,
        [Record {
            value: 29,
            version: 1
        }],
        "the waiter must see its predecessor's write"
    );
    assert!(b.commit().await);

    assert!(a.enter(Kind::Read, &[1, 2], AMPLE).await);
    assert!(
        !b.enter(Kind::Debit, &[2], SHORT).await,
        "a writer got past a reader"
    );
    a.leave().await;
    assert!(c.enter(Kind::Debit, &[1, 2], AMPLE).await);
    c.leave().await;
}

async fn two_buyers_both_count<S: Steps>([a, b, _]: &mut [Probe<S>; 3]) {
    assert!(a.enter(Kind::Debit, &[1], AMPLE).await && b.enter(Kind::Debit, &[1], AMPLE).await);
    let committed = tokio::join!(a.commit(), b.commit());
    if committed != (true, true) {
        assert_ne!(committed, (false, false));
        assert!(b.enter(Kind::Debit, &[1], AMPLE).await && b.commit().await);
    }
}

async fn buyers_in_turn_both_count<S: Steps>([a, b, c]: &mut [Probe<S>; 3]) {
    assert!(a.enter(Kind::Debit, &[0, 1], AMPLE).await && a.commit().await);
    assert!(b.enter(Kind::Debit, &[0, 1], AMPLE).await && b.commit().await);
    assert!(c.enter(Kind::Read, &[0], AMPLE).await);
    assert_eq!(
        c.records,
        [Record {
            value: 28,
            version: 2
        }]
    );
    c.leave().await;
}

async fn step_by_step(case: &StrategyConfig, number: u64, servers: &Servers<'_>) {
    // The statements' bounds are tenths of the workload's deadline.
    let mut workload = (*case.workload).clone();
    workload.load.deadline.0 = 1000 * MILLISECOND;
    let case = &StrategyConfig {
        workload: Arc::new(workload),
        ..case.clone()
    };
    let setup = Arc::new(case.setup(
        Namespace {
            run: "probe".into(),
            number,
        },
        1,
        |role| servers[&role.name].endpoint.clone(),
    ));
    case.store.load(&setup).await.unwrap();
    if let Some(lock) = case.lock {
        lock.prepare(&setup).await.unwrap();
    }
    let clock = Clock::new(tokio::time::Instant::now()).unwrap();
    let group = ClientGroup::new(setup.clone(), clock.clone(), vec![0, 1, 2]);
    let mut clients = case.open(&group).await.unwrap().into_iter();
    let mut probes = std::array::from_fn(|_| {
        let Some((AnyClient::Composed(client), meter)) = clients.next() else {
            unreachable!()
        };
        Probe {
            client: client.steps,
            meter,
            clock: clock.clone(),
            operation: Operation::default(),
            records: Vec::new(),
        }
    });
    match probes[0].client.exclusion() {
        Exclusion::Never => two_buyers_both_count(&mut probes).await,
        Exclusion::Partial => buyers_in_turn_both_count(&mut probes).await,
        Exclusion::UntilCommit | Exclusion::UntilRelease => {
            locks_exclude_and_let_go(&mut probes).await
        }
    }
    let mut records = Vec::new();
    case.store
        .read_back(&setup, &mut |row, record| {
            records.extend((setup.layout.row(row).key == 1).then_some(record))
        })
        .await
        .unwrap();
    let sum = |field: fn(&Record) -> i64| records.iter().map(field).sum::<i64>();
    assert_eq!((sum(|row| row.value), sum(|row| row.version)), (28, 2));
    group.leave().await;
    for role in case.servers() {
        role.system
            .clear(&servers[&role.name].endpoint.address, &setup.names)
            .await
            .unwrap();
    }
}

fn under_load(store: &str, cases: &[(String, StrategyConfig)], servers: &Servers<'_>, flags: &str) {
    let lines: String = cases.iter().map(|(line, _)| line.as_str()).collect();
    let workspace = Workspace::with(&format!("store.kind = '{store}'\n{MIX}{lines}none = {{}}"));
    let used = |name: &String| {
        cases
            .iter()
            .flat_map(|(_, case)| case.servers())
            .any(|role| role.name == *name)
    };
    let urls = servers
        .iter()
        .filter(|(name, _)| used(name))
        .flat_map(|(name, server)| {
            server
                .endpoint
                .address
                .0
                .iter()
                .map(move |url| format!("--server {name}={url} "))
        });
    let result = workspace
        .run(&format!(
            "run w.toml --json {flags} {}",
            String::from_iter(urls)
        ))
        .exits(0)
        .json();
    for (_, case) in cases {
        let cell = cell(&result, &case.label);
        assert_accounted_for(cell);
        let audit = &cell["audit"];
        assert!(
            audit["verdict"] == "valid" && figure(audit, "acknowledged_writes") > 0.0,
            "{}: {audit}",
            case.label
        );
        assert!(
            audit["overlaps"].is_null() || audit["overlaps"] == 0,
            "{}: {audit}",
            case.label
        );
        assert_eq!(
            figure(cell, "outcomes.failed")
                + figure(cell, "outcomes.unknown")
                + figure(cell, "leases.not_owned"),
            0.0,
            "{}",
            case.label
        );
    }
    assert_eq!(cell(&result, "none")["audit"]["verdict"], "violated");
}

/// The cases are numbered from `first`, which keeps their names apart from other targets'.
fn conform(target: &Target, first: u64, servers: &Servers<'_>) {
    let Target { store, cases, .. } = target;
    for (number, (_, case)) in (first..).zip(cases) {
        println!("{store} {:?}: {}", target.program, case.label);
        block_on(step_by_step(case, number, servers));
    }
    under_load(store, cases, servers, "--threads 2");
    let can_pool = |case: &StrategyConfig| {
        let mut workload = (*case.workload).clone();
        workload.load.connections = Some(3);
        StrategyConfig::all(workload).is_ok()
    };
    let plain: Vec<_> = cases
        .iter()
        .filter(|(_, case)| {
            (!case.label.contains('=') || case.label.contains("notify")) && can_pool(case)
        })
        .cloned()
        .collect();
    under_load(store, &plain, servers, "--set load.connections=3");
}

fn assert_nothing_is_left(server: &Server) {
    match server.url().split(':').next().unwrap() {
            "redis" => assert_eq!(server.redis::<Vec<String>>("KEYS *"), [""; 0]),
            "127.0.0.1" => assert_eq!(
                block_on(async { zookeeper_client::Client::connect(server.url()).await?.list_children("/").await })
                    .unwrap(),
                ["zookeeper"]
            ),
            "mysql" | "postgres" => assert_eq!(
                server.sql("SELECT table_name FROM information_schema.tables WHERE table_name LIKE 'lockbench%'"),
                [""; 0]
            ),
            _ => {}
        }
}

/// The stores are tried side by side, as each mostly waits, and they share their servers.
fn conform_on(wanted: fn(&dyn StoreKind) -> bool) {
    let stores = STORES.iter().filter(|store| wanted(**store));
    let targets: Vec<_> = stores
        .flat_map(|store| Target::each_build(*store))
        .collect();
    let mut started = HashMap::new();
    for need in targets.iter().flat_map(Target::needs) {
        started
            .entry(need)
            .or_insert_with_key(|(_, system, program, nodes)| {
                Server::start_with(system, program, *nodes, |_, _| {})
            });
    }
    std::thread::scope(|scope| {
        for (first, target) in (0..).step_by(1000).zip(&targets) {
            let servers = target
                .needs()
                .map(|need| (need.0.clone(), &started[&need]))
                .collect();
            std::thread::Builder::new()
                .name(format!("{} {:?}", target.store, target.program))
                .spawn_scoped(scope, move || conform(target, first, &servers))
                .unwrap();
        }
    });
    started.values().for_each(assert_nothing_is_left);
}

#[test]
fn every_strategy_conforms_on_the_sql_stores() {
    conform_on(has_transactions);
}

#[test]
fn every_strategy_conforms_on_the_other_stores() {
    conform_on(|store| !has_transactions(store));
}

fn has_transactions(store: &dyn StoreKind) -> bool {
    STRATEGIES
        .iter()
        .all(|row| row.default_subject().access_on(store).is_some())
}
