//! The random functions, and pgbench's hashes and permutation.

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
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Narrowing {
    #[default]
    None,
    /// Each draw takes its lowest value or the next.
    LowestTwo,
    /// What each of the script's draws takes, in the order in which they are written.
    Picks(Vec<Pick>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Pick {
    /// So many above the lowest value.
    Low(u32),
    Highest,
    /// As under load.
    Drawn,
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
    pub place: usize,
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
        let pick = match &self.narrowing {
            Narrowing::LowestTwo if law != Law::Uniform || span < WIDEST_KEY_RANGE => {
                Pick::Low(random.random_range(0..2))
            }
            Narrowing::Picks(picks) => picks.get(site.place).copied().unwrap_or(Pick::Low(0)),
            _ => Pick::Drawn,
        };
        let offset = match (pick, law) {
            (Pick::Low(above), _) => above.into(),
            (Pick::Highest, _) => span,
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
        Ok(low.wrapping_add_unsigned(offset.min(span)))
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
