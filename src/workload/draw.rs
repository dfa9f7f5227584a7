//! Operation number *i* is a pure function of the seed, the trial and *i*, so that every strategy,
//! on any number of threads and processes, is offered the same operations.

use std::sync::Arc;

use rand::distr::uniform::SampleUniform;
use rand::distr::weighted::WeightedIndex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::{Exp1, StandardNormal, Zipf};

use super::{Distribution, DrawnWork, Keys, OperationSpec, Order, Origin, Trace, Work, Workload};
use crate::model::{HolderFault, Item, Key, Kind, Nanos, Operation, SECOND};

/// A heavy tail must not keep a trial from ending.
const LONGEST_DRAWN_WORK: Nanos = 3600 * SECOND;
/// How often a key that was already taken is drawn again, before the hottest free one is used.
const REDRAWS: usize = 64;

/// Each use of randomness has its own stream, so that one cannot shift another.
#[derive(Debug, Clone, Copy)]
pub enum Stream {
    Operations,
    Arrivals,
    Backoff,
    Slots,
    Scripts,
}

pub fn stream(seed: u64, trial: u32, purpose: Stream, index: u64) -> Xoshiro256PlusPlus {
    generator(stream_base(seed, trial, purpose), index)
}

fn stream_base(seed: u64, trial: u32, purpose: Stream) -> u64 {
    let mix = |state: u64, input: u64| generator(state, input).random::<u64>();
    mix(mix(mix(0, seed), trial.into()), purpose as u64)
}

fn generator(base: u64, index: u64) -> Xoshiro256PlusPlus {
    Xoshiro256PlusPlus::seed_from_u64(base.wrapping_add(index))
}

enum KeyLaw {
    Uniform,
    Hotspot {
        share: f64,
    },
    Zipf(Zipf<f64>),
    /// The key of a random one of the trace's operations.
    Trace(Arc<Trace>),
}

struct TableLaw {
    law: KeyLaw,
    first: Key,
    count: Key,
    hot: Key,
}

impl TableLaw {
    fn new(keys: &Keys, first: Key) -> Self {
        let law = match keys.distribution {
            Distribution::Hotspot if keys.hot() < keys.count => KeyLaw::Hotspot {
                share: keys.hot_share.0,
            },
            Distribution::Uniform | Distribution::Hotspot => KeyLaw::Uniform,
            Distribution::Trace => {
                KeyLaw::Trace(keys.trace.clone().expect("it was read with the workload"))
            }
            Distribution::Zipf => KeyLaw::Zipf(
                Zipf::new(keys.count.into(), keys.exponent).expect("keys were checked"),
            ),
        };
        Self {
            law,
            first,
            count: keys.count,
            hot: keys.hot(),
        }
    }

    fn draw(&self, random: &mut Xoshiro256PlusPlus) -> Key {
        let local = match &self.law {
            KeyLaw::Uniform => random.random_range(0..self.count),
            KeyLaw::Hotspot { share } => {
                let range = if random.random_bool(*share) {
                    0..self.hot
                } else {
                    self.hot..self.count
                };
                random.random_range(range)
            }
            KeyLaw::Trace(trace) => trace.any_key(random),
            KeyLaw::Zipf(ranks) => (random.sample(ranks) as Key).clamp(1, self.count) - 1,
        };
        self.first + local
    }

    /// A key that none of `items` has.
    fn draw_free(&self, items: &[Item], random: &mut Xoshiro256PlusPlus) -> Key {
        let is_free = |key: &Key| items.binary_search_by_key(key, |item| item.key).is_err();
        if items.is_empty() {
            return self.draw(random);
        }
        let drawn = (0..REDRAWS).map(|_| self.draw(random));
        drawn
            .chain(self.first..self.first + self.count)
            .find(is_free)
            .expect("there are enough keys")
    }
}

struct StepLaw {
    table: usize,
    kind: Kind,
    keys: [u32; 2],
    amount: [i64; 2],
    /// Whether it takes its first keys from the trace's rows.
    replays: bool,
}

struct Class {
    spec: OperationSpec,
    kind: Kind,
    steps: Vec<StepLaw>,
}

impl Class {
    fn new(spec: &OperationSpec, workload: &Workload) -> Self {
        let replaying = workload.replaying_step(spec);
        let steps = spec
            .steps()
            .into_iter()
            .enumerate()
            .map(|(place, step)| StepLaw {
                table: workload.table_of(&step).0,
                kind: step.kind,
                keys: step.keys().bounds(),
                amount: step.amount().bounds(),
                replays: replaying == Some(place),
            });
        Self {
            spec: spec.clone(),
            kind: spec.kind(),
            steps: steps.collect(),
        }
    }
}

pub struct Drawer {
    base: u64,
    classes: Vec<Class>,
    /// None if every operation has a rate of its own.
    mix: Option<WeightedIndex<f64>>,
    tables: Vec<TableLaw>,
    trace: Option<Arc<Trace>>,
    order: Order,
    faults: Vec<(f64, HolderFault)>,
}

impl Drawer {
    pub fn new(workload: &Workload, trial: u32, order: Order) -> Self {
        let specs = || workload.operation.values();
        let weights = specs().map(|spec| {
            if spec.rate.is_some() {
                0.0
            } else {
                spec.weight
            }
        });
        let space = workload.key_space();
        let tables = workload.tables().zip(space.iter());
        Self {
            base: stream_base(workload.seed, trial, Stream::Operations),
            classes: specs().map(|spec| Class::new(spec, workload)).collect(),
            mix: WeightedIndex::new(weights).ok(),
            tables: tables
                .map(|((_, keys), table)| TableLaw::new(keys, table.keys.start))
                .collect(),
            trace: workload.trace().cloned(),
            order,
            faults: workload.holder_faults().collect(),
        }
    }

    /// Draws from the mix, as a closed loop does.
    pub fn draw(&self, number: u64, operation: &mut Operation) {
        self.draw_from(Origin::Mix { place: number }, number, operation);
    }

    /// Overwrites `operation`, whose buffers are reused.
    pub fn draw_from(&self, origin: Origin, number: u64, operation: &mut Operation) {
        let mut random = generator(self.base, number);
        let (class, entry) = match origin {
            // A script that is tried alone needs a row for its variables.
            Origin::Own { class } => {
                let replays = self.classes[class].steps.iter().any(|step| step.replays);
                let trace = self.trace.as_ref();
                let trace = trace.filter(|it| replays && it.variables().next().is_some());
                (class, trace.map(|it| it.any_entry(class, &mut random)))
            }
            Origin::Mix { place } => {
                let entry = self.trace.as_ref().map(|trace| trace.entry(place));
                let mix = self.mix.as_ref().expect("something is in the mix");
                let named = entry.and_then(|entry| entry.class());
                (named.unwrap_or_else(|| random.sample(mix)), entry)
            }
        };
        let Class { spec, kind, steps } = &self.classes[class];
        (operation.number, operation.class, operation.hot) = (number, class, false);
        operation.trace_entry = entry.map(|entry| entry.place as u32);
        operation.keys.clear();
        operation.items.clear();
        for step in steps {
            let rows = entry
                .filter(|_| step.replays)
                .into_iter()
                .flat_map(|entry| entry.rows());
            self.draw_step(step, rows, operation, &mut random);
        }
        if self.order == Order::Sorted {
            operation.keys.sort_unstable();
        }
        // A trace's negative amount turns an increment round.
        let is_turned = *kind == Kind::Increment && operation.needs().next().is_some();
        operation.kind = if is_turned { Kind::Debit } else { *kind };
        operation.is_plain_read = spec.is_plain_read();
        operation.work = draw_work(spec.work, &mut random);
        let mut chance: f64 = random.random();
        let fault = self.faults.iter().find_map(|&(share, fault)| {
            chance -= share;
            (chance < 0.0).then_some(fault)
        });
        operation.fault = fault.filter(|_| !operation.is_plain_read);
        operation.before = spec.before.map_or(0, |work| draw_work(work, &mut random));
    }

    /// Adds the keys of a trace's `rows`, and then drawn ones until the step has enough.
    fn draw_step(
        &self,
        step: &StepLaw,
        mut rows: impl Iterator<Item = (Key, Option<i64>)>,
        operation: &mut Operation,
        random: &mut Xoshiro256PlusPlus,
    ) {
        let table = &self.tables[step.table];
        let wanted = between(step.keys, random) as usize;
        let mut amount = between(step.amount, random);
        for place in 0.. {
            let key = match rows.next() {
                Some((key, of_row)) => {
                    amount = of_row.unwrap_or(amount);
                    table.first + key
                }
                None if place < wanted => table.draw_free(&operation.items, random),
                None => break,
            };
            let item = Item {
                key,
                place: operation.keys.len() as u32,
                amount,
                change: step.kind.change(amount, place),
            };
            let index = operation.items.partition_point(|other| other.key < key);
            match index == operation.items.len() {
                true => operation.items.push(item),
                false => operation.items.insert(index, item),
            }
            operation.keys.push(key);
            operation.hot |= key - table.first < table.hot;
        }
    }
}

fn between<T: SampleUniform + PartialOrd>(
    [low, high]: [T; 2],
    random: &mut Xoshiro256PlusPlus,
) -> T {
    if low == high {
        low
    } else {
        random.random_range(low..=high)
    }
}

fn draw_work(work: Work, random: &mut Xoshiro256PlusPlus) -> Nanos {
    let drawn = match work {
        Work::Fixed(length) => return length.0,
        Work::Drawn(DrawnWork::Exponential { mean }) => {
            mean.0 as f64 * random.sample::<f64, _>(Exp1)
        }
        Work::Drawn(DrawnWork::Lognormal { median, p99 }) => {
            let sigma = Work::sigma(median, p99);
            median.0 as f64 * (sigma * random.sample::<f64, _>(StandardNormal)).exp()
        }
    };
    (drawn as Nanos).min(LONGEST_DRAWN_WORK)
}
