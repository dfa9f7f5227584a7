//! Field types with a spelling of their own.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{MILLISECOND, Nanos, SECOND};

/// A length of time with its unit, such as "500us", "2ms" or "1.5s".
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "Value", into = "String")]
#[schemars(with = "String")]
pub struct Span(pub Nanos);

impl Span {
    pub const LONGEST: Self = Self(24 * 3600 * SECOND);

    pub const fn millis(count: u64) -> Self {
        Self(count * MILLISECOND)
    }

    /// Rounded up, as a server that counts milliseconds must not stop early.
    pub fn whole_millis(self) -> u64 {
        self.0.div_ceil(MILLISECOND)
    }

    pub fn micros(self) -> f64 {
        self.0 as f64 / 1e3
    }

    pub fn duration(self) -> Duration {
        Duration::from_nanos(self.0)
    }
}

impl TryFrom<Value> for Span {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let text = plain_text(&value).trim().to_lowercase();
        match text.parse::<f64>() {
            Ok(0.0) => return Ok(Self(0)),
            Ok(number) if number > 0.0 => {
                return Err(format!(
                    "{text} has no unit; write \"{text}ms\" or \"{text}s\""
                ));
            }
            _ => {}
        }
        match humantime::parse_duration(&text) {
            Ok(length) if length <= Self::LONGEST.duration() => {
                Ok(Self(length.as_nanos() as Nanos))
            }
            Ok(_) => Err(format!("{value} is past the limit of 24h")),
            Err(_) => Err(format!(
                "{value} is not a duration; write one like \"500us\", \"2ms\" or \"1.5s\""
            )),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(SECOND, "s"), (MILLISECOND, "ms"), (1_000, "us")];
        let (size, unit) = units
            .into_iter()
            .find(|(size, _)| self.0.is_multiple_of(*size))
            .unwrap_or((1, "ns"));
        write!(formatter, "{}{unit}", self.0 / size)
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        span.to_string()
    }
}

/// A value as a person would type it: a string without its quotes.
pub fn plain_text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// A part of the whole, as 0.8 or "80%".
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "Value", extend("type" = ["number", "string"], "minimum" = 0, "maximum" = 1))]
pub struct Share(pub f64);

impl TryFrom<Value> for Share {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let text = plain_text(&value);
        let number = match text.trim().strip_suffix('%') {
            Some(percent) => format!("{}e-2", percent.trim()).parse(),
            None => text.trim().parse(),
        };
        let share = number.ok().filter(|share| (0.0..=1.0).contains(share));
        share.map(Self).ok_or_else(|| {
            format!("{value} is not a share; write one from 0 to 1, like 0.8, or like \"80%\"")
        })
    }
}

/// A whole number, or a range such as [1, 3] from which each operation draws one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "write a whole number, such as 2, or a range, such as [1, 3]"
)]
pub enum Count<T> {
    Exactly(T),
    Between([T; 2]),
}

impl<T: Copy> Count<T> {
    pub fn bounds(self) -> [T; 2] {
        match self {
            Self::Exactly(count) => [count, count],
            Self::Between(bounds) => bounds,
        }
    }
}

/// The time between an operation's read and its write.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, try_from = "Value")]
#[schemars(!try_from)]
pub enum Work {
    Fixed(Span),
    Drawn(DrawnWork),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "distribution", rename_all = "kebab-case", deny_unknown_fields)]
pub enum DrawnWork {
    Exponential { mean: Span },
    Lognormal { median: Span, p99: Span },
}

impl Work {
    /// The 99th percentile of the standard normal distribution.
    const Z_99: f64 = 2.326_347_874_040_841;

    /// The standard deviation of the logarithm of a lognormal time.
    pub fn sigma(median: Span, p99: Span) -> f64 {
        (p99.0 as f64 / median.0 as f64).ln() / Self::Z_99
    }

    pub fn mean(self) -> Nanos {
        match self {
            Self::Fixed(mean) | Self::Drawn(DrawnWork::Exponential { mean }) => mean.0,
            Self::Drawn(DrawnWork::Lognormal { median, p99 }) => {
                (median.0 as f64 * (Self::sigma(median, p99).powi(2) / 2.0).exp()) as Nanos
            }
        }
    }
}

impl Default for Work {
    fn default() -> Self {
        Self::Fixed(Span(0))
    }
}

// An untagged enum would hide why its variants did not match.
impl TryFrom<Value> for Work {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        if value.is_object() {
            serde_json::from_value(value)
                .map(Self::Drawn)
                .map_err(|error| error.to_string())
        } else {
            value.try_into().map(Self::Fixed)
        }
    }
}

/// One SQL statement, or a list of them.
#[derive(
    Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, derive_more::Deref,
)]
#[serde(from = "OneOrMore")]
pub struct Statements(Vec<String>);

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "write a statement in quotes, or a list of them")]
enum OneOrMore {
    One(String),
    More(Vec<String>),
}

impl From<OneOrMore> for Statements {
    fn from(given: OneOrMore) -> Self {
        let all = match given {
            OneOrMore::One(statement) => vec![statement],
            OneOrMore::More(statements) => statements,
        };
        let bare = all
            .iter()
            .map(|statement| statement.trim().trim_end_matches(';'));
        Self(
            bare.filter(|statement| !statement.is_empty())
                .map(str::to_owned)
                .collect(),
        )
    }
}

impl Statements {
    pub const TABLE: &str = "{table}";

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The statements, with the name of the trial's table filled in.
    pub fn on(&self, table: &str) -> Vec<String> {
        self.iter()
            .map(|statement| statement.replace(Self::TABLE, table))
            .collect()
    }
}
