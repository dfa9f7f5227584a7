//! The short workload of one hazard. It keeps the user's operations, and changes only which keys
//! they go for and how they are timed.

use std::collections::BTreeSet;

use crate::model::{Kind, Operation};
use crate::workload::{
    Count, Distribution, Drawer, Fault, Keys, Load, Order, Override, Retry, Share, Span, Work,
    Workload,
};

const JOB_PERIOD: Span = Span::millis(50);
const MOST_CLIENTS: u32 = 40;
const SEEDS_TRIED: u64 = 2_000;
/// The weight of an operation that is not to run. It stays in the workload, as checks name it.
const NEVER: f64 = 1e-12;

/// Times are in milliseconds.
#[derive(Clone)]
pub struct Scenario {
    pub clients: u32,
    pub work: u64,
    pub duration: u64,
    pub deadline: u64,
    /// How long a holder that is struck may keep its keys from the others.
    pub hold: u64,
    /// Whether the window is so short that each client makes one operation.
    pub is_once_each: bool,
    pub fault: Option<Fault>,
    /// The one operation that the clients make; with none, they make all.
    pub only: Option<String>,
}

impl Scenario {
    pub const CALM: Self = Self {
        clients: 8,
        work: 1,
        duration: 500,
        deadline: 8_000,
        hold: 0,
        is_once_each: false,
        fault: None,
        only: None,
    };

    pub fn once_each(clients: u32, work: u64, hold: u64, fault: Fault) -> Self {
        Self {
            clients,
            work,
            duration: 20,
            deadline: 20_000,
            hold,
            is_once_each: true,
            fault: Some(fault),
            only: None,
        }
    }

    /// `has_own_data` is for a service, whose keys and values lockbench does not make.
    pub fn apply(&self, user: &Workload, has_own_data: bool) -> Workload {
        let mut workload = user.clone();
        if self.is_once_each {
            // A read that is struck cannot lose an update.
            workload
                .operation
                .retain(|_, operation| operation.kind() != Kind::Read);
        }
        for (name, operation) in &mut workload.operation {
            operation.work = Work::Fixed(Span::millis(self.work));
            // A rare operation must be tested too.
            let is_wanted = self.only.as_ref().is_none_or(|only| only == name);
            operation.weight = if is_wanted { 1.0 } else { NEVER };
            (operation.before, operation.rate, operation.slo) = (None, None, None);
            operation.every = operation.every.map(|_| JOB_PERIOD);
        }
        let is_job = workload.job_period().is_some();
        let groups = if self.is_once_each && self.only.is_none() {
            workload.operation.len() as u32
        } else {
            1
        };
        workload.load = Load {
            clients: (self.clients * groups).min(MOST_CLIENTS),
            warmup: Span(0),
            // Only a later tick can meet a job's holder.
            duration: Span::millis(self.duration + if is_job { self.hold } else { 0 }),
            deadline: Span::millis(self.deadline),
            trials: 1,
            ..Load::default()
        };
        workload.fault = Vec::from_iter(self.fault.clone());
        workload.retry = Retry {
            max: Some(Span::millis(10)),
            ..Retry::default()
        };
        workload.store.durable = true;
        (workload.slo, workload.stop) = (None, None);
        for strategy in workload.strategy.values_mut() {
            (strategy.retry, strategy.max_waiters) = (None, None);
        }
        self.narrow_keys(&mut workload, has_own_data);
        workload.seed = if self.is_once_each && !is_job && self.only.is_none() {
            self.seed_that_collides(&workload)
        } else if matches!(self.fault, Some(Fault::Crash { .. })) && !is_job {
            seed_that_crashes_at_once(&workload)
        } else {
            1
        };
        workload
    }

    fn narrow_keys(&self, workload: &mut Workload, has_own_data: bool) {
        let mut widest = vec![0; workload.tables().count()];
        for operation in workload.operation.values() {
            let mut own = vec![0; widest.len()];
            for (step, [_, most]) in workload.steps_of(operation) {
                own[workload.table_of(&step).0] += most;
            }
            widest
                .iter_mut()
                .zip(own)
                .for_each(|(most, own)| *most = own.max(*most));
        }
        if !has_own_data {
            stop_replaying(workload);
        }
        for (keys, widest) in workload.tables_mut().zip(widest) {
            // With no key to spare, all operations would take the same ones, and a lock on any would do.
            let spare = u32::from(widest > 1 && !self.is_once_each);
            let hot = (widest + spare).clamp(1, keys.count);
            *keys = match (has_own_data, &keys.trace) {
                (true, Some(_)) => Keys {
                    time_column: None,
                    speed: None,
                    ..keys.clone()
                },
                (true, None) => Keys {
                    distribution: Distribution::Hotspot,
                    hot: Some(hot),
                    hot_share: Share(1.0),
                    ..keys.clone()
                },
                // By default no key sells out, which would leave nothing to strike.
                (false, _) => Keys {
                    count: hot,
                    hot: Some(hot),
                    ..Keys::default()
                },
            };
        }
    }

    /// The seed under which the most kinds of operation are drawn, and meet enough others on a key.
    fn seed_that_collides(&self, workload: &Workload) -> u64 {
        let kinds_that_meet = |seed| {
            let drawn = first_operations(workload, seed);
            let is_crowded = |key: &_| {
                drawn
                    .iter()
                    .filter(|other| other.keys.contains(key))
                    .count()
                    >= self.clients as usize
            };
            // Scripts with no keys draw alike, so any two of one kind meet.
            let meets = |operation: &&Operation| match operation.keys.is_empty() {
                true => {
                    drawn
                        .iter()
                        .filter(|it| it.class == operation.class)
                        .count()
                        > 1
                }
                false => operation.keys.iter().any(is_crowded),
            };
            let crowded = drawn.iter().filter(meets);
            BTreeSet::from_iter(crowded.map(|operation| operation.class)).len()
        };
        let mut best = (0, 1);
        for seed in 1..=SEEDS_TRIED {
            let kinds = kinds_that_meet(seed);
            if kinds > best.0 {
                best = (kinds, seed);
            }
            if kinds == workload.operation.len() {
                break;
            }
        }
        best.1
    }
}

/// The one that each client starts with.
fn first_operations(workload: &Workload, seed: u64) -> Vec<Operation> {
    let workload = Workload {
        seed,
        ..workload.clone()
    };
    let drawer = Drawer::new(&workload, 0, Order::Sorted);
    let draw = |number: u32| {
        let mut operation = Operation::default();
        drawer.draw(number.into(), &mut operation);
        operation
    };
    (0..workload.load.clients).map(draw).collect()
}

/// If operations are slow, each client makes only its first. One must crash, and one go on.
fn seed_that_crashes_at_once(workload: &Workload) -> u64 {
    let suits = |seed: &u64| match &first_operations(workload, *seed)[..] {
        [first, .., last] => first.fault.is_some() && last.fault.is_none(),
        _ => true,
    };
    (1..=SEEDS_TRIED).find(suits).unwrap_or(1)
}

/// Gives each operation that replays a trace as many keys as the trace would.
fn stop_replaying(workload: &mut Workload) {
    let replaying = workload.clone();
    for operation in workload.operation.values_mut() {
        operation.matches.clear();
        let Some(place) = replaying.replaying_step(operation) else {
            continue;
        };
        let keys = Some(Count::Between(replaying.steps_of(operation)[place].1));
        match operation.steps.get_mut(place) {
            Some(step) => step.keys = keys,
            None => operation.keys = keys,
        }
    }
}

/// The overrides that turn the user's file into `workload`, so that other processes can make it too.
pub fn overrides(workload: &Workload) -> Vec<Override> {
    let mut sections = toml::Table::try_from(workload).expect("a workload is TOML");
    let names = [
        "seed",
        "store",
        "keys",
        "table",
        "operation",
        "load",
        "retry",
        "slo",
        "stop",
        "strategy",
        "fault",
    ];
    let each = names.map(|name| Override {
        field: name.into(),
        text: String::new(),
        value: sections.remove(name),
    });
    each.into()
}
