//! What pgbench's operators and functions give.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use super::Value::{self, Bool, Float, Int, Null};
use super::random::{fnv1a, murmur2, permute};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Function {
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
    BitAnd,
    BitOr,
    BitXor,
    ShiftLeft,
    ShiftRight,
    Equal,
    Less,
    AtMost,
    Is,
    Not,
    Abs,
    Debug,
    Double,
    Exp,
    Greatest,
    Least,
    Int,
    Ln,
    Pi,
    Power,
    Sqrt,
    Fnv1a,
    Murmur2,
    Permute,
}

/// Each with how many arguments it takes. A seed that is left out is `:default_seed`.
pub const NAMED: [(&str, Function, RangeInclusive<usize>); 17] = [
    ("abs", Function::Abs, 1..=1),
    ("debug", Function::Debug, 1..=1),
    ("double", Function::Double, 1..=1),
    ("exp", Function::Exp, 1..=1),
    ("greatest", Function::Greatest, 1..=16),
    ("hash", Function::Murmur2, 1..=2),
    ("hash_fnv1a", Function::Fnv1a, 1..=2),
    ("hash_murmur2", Function::Murmur2, 1..=2),
    ("int", Function::Int, 1..=1),
    ("least", Function::Least, 1..=16),
    ("ln", Function::Ln, 1..=1),
    ("mod", Function::Modulo, 2..=2),
    ("permute", Function::Permute, 2..=3),
    ("pi", Function::Pi, 0..=0),
    ("pow", Function::Power, 2..=2),
    ("power", Function::Power, 2..=2),
    ("sqrt", Function::Sqrt, 1..=1),
];

const OUT_OF_RANGE: &str = "the result is too large for a whole number";

impl Function {
    pub fn takes_seed(self) -> bool {
        matches!(self, Self::Fnv1a | Self::Murmur2 | Self::Permute)
    }

    pub fn call(self, arguments: &[Value]) -> Result<Value, String> {
        let int = |place: usize| arguments[place].int();
        let float = |place: usize| arguments[place].float();
        let are_whole = arguments.iter().all(|value| matches!(value, Int(_)));
        let arithmetic = |whole: fn(i64, i64) -> Option<i64>,
                          real: fn(f64, f64) -> f64|
         -> Result<Value, String> {
            Ok(match are_whole {
                true => Int(whole(int(0)?, int(1)?).ok_or(OUT_OF_RANGE)?),
                false => Float(real(float(0)?, float(1)?)),
            })
        };
        let order = || compare(&arguments[0], &arguments[1]);
        Ok(match self {
            Self::Is if arguments.contains(&Null) => Bool(arguments[0] == arguments[1]),
            Self::Is => Bool(order() == Some(Ordering::Equal)),
            _ if arguments.contains(&Null) => Null,
            Self::Add => arithmetic(i64::checked_add, |a, b| a + b)?,
            Self::Subtract => arithmetic(i64::checked_sub, |a, b| a - b)?,
            Self::Multiply => arithmetic(i64::checked_mul, |a, b| a * b)?,
            Self::Divide if are_whole && int(1)? == 0 => return Err("division by zero".into()),
            Self::Divide => arithmetic(i64::checked_div, |a, b| a / b)?,
            Self::Modulo if int(1)? == 0 => return Err("division by zero".into()),
            Self::Modulo => Int(int(0)?.wrapping_rem(int(1)?)),
            Self::BitAnd => Int(int(0)? & int(1)?),
            Self::BitOr => Int(int(0)? | int(1)?),
            Self::BitXor => Int(int(0)? ^ int(1)?),
            Self::ShiftLeft => Int(int(0)?.wrapping_shl(int(1)? as u32)),
            Self::ShiftRight => Int(int(0)?.wrapping_shr(int(1)? as u32)),
            Self::Equal => Bool(order() == Some(Ordering::Equal)),
            Self::Less => Bool(order() == Some(Ordering::Less)),
            Self::AtMost => Bool(order().is_some_and(Ordering::is_le)),
            Self::Not => Bool(!arguments[0].truth()?),
            Self::Abs if are_whole => Int(int(0)?.checked_abs().ok_or(OUT_OF_RANGE)?),
            Self::Abs => Float(float(0)?.abs()),
            Self::Debug => arguments[0].clone(),
            Self::Double => Float(float(0)?),
            Self::Exp => Float(float(0)?.exp()),
            Self::Int => Int(int(0)?),
            Self::Ln => Float(float(0)?.ln()),
            Self::Pi => Float(std::f64::consts::PI),
            Self::Power => Float(float(0)?.powf(float(1)?)),
            Self::Sqrt => Float(float(0)?.sqrt()),
            Self::Greatest | Self::Least => {
                let beaten = if self == Self::Least {
                    Ordering::Greater
                } else {
                    Ordering::Less
                };
                let better = |best, next| {
                    if compare(best, next) == Some(beaten) {
                        next
                    } else {
                        best
                    }
                };
                let best = arguments.iter().fold(&arguments[0], better);
                if are_whole {
                    best.clone()
                } else {
                    Float(best.float()?)
                }
            }
            Self::Fnv1a => Int(fnv1a(int(0)?, int(1)?)),
            Self::Murmur2 => Int(murmur2(int(0)?, int(1)?)),
            Self::Permute if int(1)? <= 0 => {
                return Err("the size of a permutation must be more than 0".into());
            }
            Self::Permute => Int(permute(int(0)?, int(1)? as u64, int(2)?)),
        })
    }
}

/// Numbers by their size, and anything else by its text. MySQL's 1 and 0, and 'Y' and 'N', equal true and false.
fn compare(one: &Value, other: &Value) -> Option<Ordering> {
    match (one, other, one.float(), other.float()) {
        (Int(a), Int(b), ..) => Some(a.cmp(b)),
        (.., Ok(a), Ok(b)) => a.partial_cmp(&b),
        (Bool(_), ..) | (_, Bool(_), ..) => Some(one.truth().ok()?.cmp(&other.truth().ok()?)),
        _ => Some(one.to_string().cmp(&other.to_string())),
    }
}
