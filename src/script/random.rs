//! The random functions, and pgbench's hashes and permutation.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use indexmap::IndexSet;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::{StandardNormal, Zipf};

/// A uniform draw among more values than this is taken for a unique id, and is not narrowed.
const WIDEST_KEY_RANGE: u64 = 10_000_000;

/// Decides the draws of one operation.
#[derive(Debug, Clone, Default)]
pub struct Dice {
    pub seed: u64,
    pub narrowing: Narrowing,
}

/// Makes operations meet on the same rows.
#[derive(Debug, Clone, Default)]
pub enum Narrowing {
    #[default]
    None,
    /// Each draw takes its lowest value or the next.
    LowestTwo,
    /// Every operation draws the same. It holds the draws so far, with their ranges.
    Alike(RefCell<IndexSet<(u64, [i64; 2])>>),
    Steered(Rc<Steered>),
}

/// What the search for races makes each draw take.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Steering {
    /// By the draw's id. A value outside the draw's range is not used.
    pub pins: BTreeMap<u64, i64>,
    /// For the draws that are not pinned.
    pub bias: Bias,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Bias {
    /// As under load.
    #[default]
    None,
    /// So many above the lowest value.
    Lowest(u8),
    Highest,
    /// All draws from one range share that many values, unless the range is small. World 0 has the lowest.
    World {
        number: u64,
        values: u8,
    },
}

/// A draw that was made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Draw {
    pub id: u64,
    pub low: i64,
    pub high: i64,
    pub value: i64,
}

impl Draw {
    pub fn is_unique_id(&self) -> bool {
        self.high.abs_diff(self.low) >= WIDEST_KEY_RANGE
    }
}

/// A steering, and what one operation has drawn and decided under it.
#[derive(Debug, Default)]
pub struct Steered {
    pub steering: Steering,
    pub draws: RefCell<Vec<Draw>>,
    /// The place of each `\if`, and whether it held.
    pub decisions: RefCell<Vec<(usize, bool)>>,
}

impl Steered {
    /// The value that `drawn` is to take in place of its own.
    pub fn steer(&self, drawn: Draw) -> i64 {
        const SMALL_RANGE: u64 = 8;
        let (
            Draw {
                id,
                low,
                high,
                value,
            },
            span,
        ) = (drawn, drawn.high.abs_diff(drawn.low));
        let pinned = self
            .steering
            .pins
            .get(&id)
            .copied()
            .filter(|pin| (low..=high).contains(pin));
        let offset = match self.steering.bias {
            Bias::Lowest(above) if !drawn.is_unique_id() => above.into(),
            Bias::Highest if !drawn.is_unique_id() => span,
            Bias::World { number, values } if span >= SMALL_RANGE && !drawn.is_unique_id() => {
                let which = murmur2(value, id as i64) as u64 % u64::from(values);
                match number {
                    0 => which,
                    _ => murmur2(high, (2 * number + which) as i64) as u64 % (span + 1),
                }
            }
            _ => value.abs_diff(low),
        };
        let value = pinned.unwrap_or(low.wrapping_add_unsigned(offset.min(span)));
        let mut draws = self.draws.borrow_mut();
        draws.retain(|earlier| earlier.id != id);
        draws.push(Draw { value, ..drawn });
        value
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Law {
    Uniform,
    Exponential,
    Gaussian,
    Zipfian,
}

/// One call of a random function in a script.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Site {
    /// From the name of the variable that is set, so that two scripts draw it alike.
    pub salt: u64,
}

impl Dice {
    pub(super) fn draw(
        &self,
        site: Site,
        law: Law,
        [low, high]: [i64; 2],
        parameter: f64,
    ) -> Result<i64, String> {
        if low > high {
            return Err(format!("the range {low} to {high} is empty"));
        }
        let (allowed, bounds) = match law {
            Law::Uniform => (true, ""),
            Law::Exponential => (parameter > 0.0 && parameter.is_finite(), "more than 0"),
            Law::Gaussian => (parameter >= 2.0 && parameter.is_finite(), "at least 2"),
            Law::Zipfian => (
                parameter > 0.0 && parameter <= 1000.0,
                "more than 0, and at most 1000",
            ),
        };
        if !allowed {
            return Err(format!(
                "the third argument is {parameter}, but must be {bounds}"
            ));
        }
        let mut random = Xoshiro256PlusPlus::seed_from_u64(self.seed ^ site.salt);
        let span = high.abs_diff(low);
        let count = span as f64 + 1.0;
        let is_unique_id = law == Law::Uniform && span >= WIDEST_KEY_RANGE;
        let offset = match (&self.narrowing, law) {
            (Narrowing::LowestTwo, _) if !is_unique_id => random.random_range(0..2_u32).into(),
            (Narrowing::Alike(drawn), _) if !is_unique_id => {
                let mut drawn = drawn.borrow_mut();
                let (place, _) = drawn.insert_full((site.salt, [low, high]));
                // Two draws from one range differ, as the sides of a transfer do. None starts with
                // the lowest value, which may be an amount of zero.
                let alike = drawn[..=place].iter().filter(|it| it.1 == [low, high]);
                alike.count() as u64 % span.saturating_add(1)
            }
            (_, Law::Uniform) => random.random_range(0..=span),
            (_, Law::Exponential) => {
                let cut = (-parameter).exp();
                let share = -(1.0 - (1.0 - cut) * random.random::<f64>()).ln() / parameter;
                (count * share) as u64
            }
            (_, Law::Gaussian) => loop {
                let deviation: f64 = random.sample(StandardNormal);
                if deviation.abs() < parameter {
                    break (count * (deviation + parameter) / (2.0 * parameter)) as u64;
                }
            },
            (_, Law::Zipfian) => {
                let ranks = Zipf::new(count, parameter).map_err(|error| error.to_string())?;
                (random.sample(ranks) - 1.0) as u64
            }
        };
        let value = low.wrapping_add_unsigned(offset.min(span));
        Ok(match &self.narrowing {
            Narrowing::Steered(steered) => steered.steer(Draw {
                id: site.salt,
                low,
                high,
                value,
            }),
            _ => value,
        })
    }

    pub(super) fn note_decision(&self, place: usize, holds: bool) {
        if let Narrowing::Steered(steered) = &self.narrowing {
            let mut decisions = steered.decisions.borrow_mut();
            decisions.retain(|(earlier, _)| *earlier != place);
            decisions.push((place, holds));
        }
    }
}

/// MurmurHash64A of the value's eight bytes.
pub fn murmur2(value: i64, seed: i64) -> i64 {
    const FACTOR: u64 = 0xc6a4_a793_5bd1_e995;
    let fold = |bits: u64| bits ^ (bits >> 47);
    let block = fold((value as u64).wrapping_mul(FACTOR)).wrapping_mul(FACTOR);
    let state = (seed as u64 ^ FACTOR.wrapping_mul(8) ^ block).wrapping_mul(FACTOR);
    fold(fold(state).wrapping_mul(FACTOR)) as i64
}

pub fn fnv1a(value: i64, seed: i64) -> i64 {
    use std::hash::Hasher;
    let mut hasher = fnv::FnvHasher::with_key(0xcbf2_9ce4_8422_2325 ^ seed as u64);
    hasher.write(&value.to_le_bytes());
    hasher.finish() as i64
}

/// The same permutation of `0..size` as pgbench 15 and later give.
pub fn permute(value: i64, size: u64, seed: i64) -> i64 {
    use rand::Rng;
    if size < 2 {
        return 0;
    }
    let mut random = rand_xoshiro::Xoroshiro128StarStar::seed_from_u64(seed as u64);
    let bits = size.ilog2();
    let mask = (1 << bits) - 1;
    let mut place = value as u64 % size;
    for _ in 0..6 {
        // Scrambles the lower places, then the upper ones, which overlap them.
        for _ in 0..2 {
            let [factor, flip] = [(); 2].map(|()| random.next_u64() & mask);
            if place <= mask {
                let mixed = (place.wrapping_mul(factor | 1) ^ flip) & mask;
                place = ((mixed << 1) & mask) | (mixed >> (bits - 1));
            }
            place = size - 1 - place;
        }
        let mut shifts = std::iter::repeat_with(|| random.next_u64() >> (size - 1).leading_zeros());
        place = (place + shifts.find(|shift| *shift < size).unwrap_or(0)) % size;
    }
    place as i64
}
