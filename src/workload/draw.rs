//! Operation number *i* is a pure function of the seed, the trial and *i*, so that every strategy,
//! on any number of threads and processes, is offered the same operations.

use std::sync::Arc;

use rand::distr::weighted::WeightedIndex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::{Exp1, StandardNormal, Zipf};

use super::{Distribution, DrawnWork, OperationSpec, Order, Trace, Work, Workload};
use crate::model::{HolderFault, Key, Nanos, Operation, SECOND};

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
    /// The first key is that of the operation's own row; any further one is of a random row.
    Trace(Arc<Trace>),
}

pub struct Drawer {
    base: u64,
    classes: Vec<OperationSpec>,
    mix: WeightedIndex<f64>,
    law: KeyLaw,
    count: Key,
    hot: Key,
    order: Order,
    faults: Vec<(f64, HolderFault)>,
    /// The keys of the operation in hand, ascending.
    taken: Vec<Key>,
}

impl Drawer {
    pub fn new(workload: &Workload, trial: u32, order: Order) -> Self {
        let keys = &workload.keys;
        Self {
            base: stream_base(workload.seed, trial, Stream::Operations),
            classes: workload.operation.values().cloned().collect(),
            mix: WeightedIndex::new(workload.operation.values().map(|class| class.weight))
                .expect("weights were checked"),
            law: match keys.distribution {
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
            },
            count: keys.count,
            hot: keys.hot(),
            order,
            faults: workload.holder_faults().collect(),
            taken: Vec::new(),
        }
    }

    /// Overwrites `operation`, whose key buffer is reused.
    pub fn draw(&mut self, number: u64, operation: &mut Operation) {
        let mut random = generator(self.base, number);
        operation.number = number;
        operation.class = random.sample(&self.mix);
        let [fewest, most] = self.classes[operation.class].keys().bounds();

        operation.keys.clear();
        self.taken.clear();
        if let KeyLaw::Trace(trace) = &self.law {
            self.taken.push(trace.key(number));
            operation.keys.extend(&self.taken);
        }
        for _ in operation.keys.len() as u32..random.random_range(fewest..=most) {
            operation.keys.push(self.take_key(&mut random));
        }
        operation.source = operation.keys[0];
        operation.hot = self.taken[0] < self.hot;
        if self.order == Order::Sorted {
            operation.keys.copy_from_slice(&self.taken);
        }

        let class = &self.classes[operation.class];
        (operation.kind, operation.amount) = (class.kind, class.amount);
        operation.work = draw_work(class.work, &mut random);
        let mut chance: f64 = random.random();
        operation.fault = self.faults.iter().find_map(|&(share, fault)| {
            chance -= share;
            (chance < 0.0).then_some(fault)
        });
        operation.before = class.before.map_or(0, |work| draw_work(work, &mut random));
    }

    fn take_key(&mut self, random: &mut Xoshiro256PlusPlus) -> Key {
        let free = |key| {
            self.taken
                .binary_search(&key)
                .err()
                .map(|place| (place, key))
        };
        let drawn = (0..REDRAWS).find_map(|_| free(self.draw_key(random)));
        let (place, key) = drawn
            .or_else(|| (0..self.count).find_map(free))
            .expect("there are enough keys");
        self.taken.insert(place, key);
        key
    }

    fn draw_key(&self, random: &mut Xoshiro256PlusPlus) -> Key {
        match &self.law {
            KeyLaw::Uniform => random.random_range(0..self.count),
            KeyLaw::Hotspot { share } => {
                let range = if random.random_bool(*share) {
                    0..self.hot
                } else {
                    self.hot..self.count
                };
                random.random_range(range)
            }
            KeyLaw::Trace(trace) => trace.key(random.random()),
            KeyLaw::Zipf(ranks) => (random.sample(ranks) as Key).clamp(1, self.count) - 1,
        }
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
