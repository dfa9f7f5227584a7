//! The limits that several parts of a workload share.

use super::{Problem, ensure};

pub const MAX_KEYS: u32 = 50_000_000;
pub const MAX_KEYS_PER_OPERATION: u32 = 1_000;
pub const MAX_OPERATIONS: usize = 100;
/// With the limit on a starting value, it keeps every value exact in a Redis script's floating point.
pub const MAX_AMOUNT: i64 = 1_000_000_000;
const MAX_NAME_CHARACTERS: usize = 64;

pub fn check_name(name: &str, path: &[&str]) -> Result<(), Problem> {
    let fits = (1..=MAX_NAME_CHARACTERS).contains(&name.chars().count());
    ensure(
        fits && !name.contains(char::is_control),
        path,
        format!("a name needs 1 to {MAX_NAME_CHARACTERS} printable characters"),
    )
}

pub fn within<T: PartialOrd + std::fmt::Display>(
    value: T,
    least: T,
    most: T,
    path: &[&str],
) -> Result<(), Problem> {
    ensure(
        value >= least,
        path,
        format!("{value} is too little; it must be at least {least}"),
    )?;
    ensure(
        value <= most,
        path,
        format!("{value} is past the limit; it can be at most {most}"),
    )
}
