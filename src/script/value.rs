//! The value of a variable or of a column.

use std::fmt::{self, Display, Write};
use std::sync::Arc;

use super::Syntax;
use crate::model::{DataKind, private};

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// A number with the digits that the server gave it.
    Decimal(Arc<str>),
    Text(Arc<str>),
    Bytes(Arc<[u8]>),
}

/// What a statement returned.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Rows {
    pub columns: Vec<String>,
    pub kept: Vec<Vec<Value>>,
    /// How many to keep. A further row takes the place of the last.
    pub most: usize,
}

impl Rows {
    pub fn keeping(most: usize) -> Self {
        Self {
            most,
            ..Self::default()
        }
    }
}

/// Takes a statement's rows as they arrive.
pub trait RowSink {
    fn name_columns(&mut self, _names: &mut dyn ExactSizeIterator<Item = &str>) {}

    fn push(&mut self, row: Vec<Value>);
}

impl RowSink for Rows {
    /// Keeps the buffers of the earlier names.
    fn name_columns(&mut self, names: &mut dyn ExactSizeIterator<Item = &str>) {
        self.columns.resize(names.len(), String::new());
        for (column, name) in self.columns.iter_mut().zip(names) {
            name.clone_into(column);
        }
    }

    fn push(&mut self, row: Vec<Value>) {
        self.kept.truncate(self.most.saturating_sub(1));
        self.kept.push(row);
    }
}

impl Value {
    /// From a server's text for a number with a point. `NaN` and the like stay text, as they need quotes.
    pub fn of_number(text: &str) -> Self {
        match text.parse::<f64>() {
            Ok(number) if number.is_finite() => Self::Decimal(text.into()),
            _ => Self::Text(text.into()),
        }
    }

    /// How many digits follow its point, if a SQL decimal can hold it.
    pub fn scale(&self) -> Option<usize> {
        let text = self.to_string();
        let scale = text
            .split_once('.')
            .map_or(0, |(_, fraction)| fraction.len());
        (scale <= 30 && text.len() <= 65 && !text.contains(['e', 'E', 'N', 'n'])).then_some(scale)
    }

    pub fn of_bytes(bytes: &[u8]) -> Self {
        str::from_utf8(bytes).map_or_else(
            |_| Self::Bytes(bytes.into()),
            |text| Self::Text(text.into()),
        )
    }

    /// The number that it spells, if it is text that spells one.
    pub(super) fn interpreted(self) -> Self {
        let (Self::Decimal(text) | Self::Text(text)) = &self else {
            return self;
        };
        match (text.trim().parse(), text.trim().parse()) {
            (Ok(whole), _) => Self::Int(whole),
            (_, Ok(number)) => Self::Float(number),
            _ => self,
        }
    }

    /// pgbench sends a number as its digits, so the server takes 4.0 for an integer, and uses an index.
    pub(super) fn as_sent(&self) -> Self {
        match self {
            Self::Float(number) if number.abs() >= 1e15 => self.clone(),
            Self::Float(_) | Self::Decimal(_) => self
                .to_string()
                .parse()
                .map_or_else(|_| self.clone(), Self::Int),
            _ => self.clone(),
        }
    }

    /// As in pgbench, any start of "yes", "no", "true" or "false" will do, and other text is an error.
    pub fn truth(&self) -> Result<bool, String> {
        Ok(match self.clone().interpreted() {
            Self::Null => false,
            Self::Bool(truth) => truth,
            Self::Int(whole) => whole != 0,
            Self::Float(number) => number != 0.0,
            other => match other.to_string().to_ascii_lowercase().as_str() {
                word if "no".starts_with(word) || "false".starts_with(word) => false,
                word if "yes".starts_with(word) || "true".starts_with(word) => true,
                "off" | "of" | "null" => false,
                "on" => true,
                _ => {
                    return Err(format!(
                        "`{}` is neither true nor false; compare it, as in :status = 'open'",
                        other.private()
                    ));
                }
            },
        })
    }

    pub fn kind(&self) -> DataKind {
        // "2026-12-31", perhaps with a time of day.
        let is_time = |text: &str| {
            let is_in_time =
                |character: char| character.is_ascii_digit() || "-:.+ TZ".contains(character);
            text.chars().all(is_in_time)
                && text
                    .get(..10)
                    .is_some_and(|day| day.parse::<jiff::civil::Date>().is_ok())
        };
        match self {
            Self::Text(text) if is_time(text) => DataKind::Time,
            Self::Text(_) => DataKind::Text,
            Self::Bytes(_) => DataKind::Bytes,
            _ => DataKind::Number,
        }
    }

    /// For an error's message.
    fn private(&self) -> String {
        let text = self.to_string();
        private(self.kind(), &text, &format!("{text:.60}"))
    }

    pub fn float(&self) -> Result<f64, String> {
        match self.clone().interpreted() {
            Self::Int(whole) => Ok(whole as f64),
            Self::Float(number) => Ok(number),
            other => Err(format!("`{}` is not a number", other.private())),
        }
    }

    pub fn int(&self) -> Result<i64, String> {
        if let Self::Int(whole) = self.clone().interpreted() {
            return Ok(whole);
        }
        let rounded = self.float()?.round_ties_even();
        let fits = (i64::MIN as f64..i64::MAX as f64).contains(&rounded);
        fits.then_some(rounded as i64)
            .ok_or_else(|| format!("{self} is too large for a whole number"))
    }

    /// As SQL that means this value under any setting of the server.
    pub fn literal(&self, syntax: Syntax) -> String {
        let text = self.to_string();
        match (self, syntax) {
            (Self::Float(number), _) if !number.is_finite() => format!("'{text}'"),
            // After a minus, another would start a comment.
            (Self::Int(_) | Self::Float(_) | Self::Decimal(_), _) if text.starts_with('-') => {
                format!("({text})")
            }
            (Self::Bytes(bytes), Syntax::MySql) => format!("X'{}'", hex(bytes)),
            (Self::Text(_), Syntax::MySql) if text.contains(['\\', '\0']) => {
                format!("_utf8mb4 X'{}'", hex(text.as_bytes()))
            }
            // Two dollar signs could end the body of a DO that the value stands in.
            (Self::Text(_) | Self::Bytes(_), Syntax::Postgres)
                if text.contains('\\') || text.matches('$').count() > 1 =>
            {
                let escaped = text.replace('\\', "\\\\").replace('\'', "''");
                format!("E'{}'", escaped.replace('$', "\\044"))
            }
            (Self::Text(_), _) => format!("'{}'", text.replace('\'', "''")),
            _ => text,
        }
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        _ = write!(text, "{byte:02x}");
        text
    })
}

impl Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => formatter.write_str("NULL"),
            Self::Bool(truth) => truth.fmt(formatter),
            Self::Int(whole) => whole.fmt(formatter),
            // Like pgbench it keeps 15 digits, so that 100.10 - 0.01 is 100.09.
            Self::Float(number) => format!("{number:.14e}")
                .parse()
                .unwrap_or(*number)
                .fmt(formatter),
            Self::Decimal(text) | Self::Text(text) => text.fmt(formatter),
            Self::Bytes(bytes) => write!(formatter, "\\x{}", hex(bytes)),
        }
    }
}

/// A number in billionths, so that sums of money are exact.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
    derive_more::Add,
    derive_more::AddAssign,
)]
pub struct Exact(i128);

impl Exact {
    const DIGITS: usize = 9;
    /// Far more than any column holds, and far less than would overflow a sum.
    const LARGEST: i128 = 10_i128.pow(30);

    pub fn of(value: &Value) -> Option<Self> {
        let mut text = value.to_string();
        if text.contains(['e', 'E']) {
            text = value.float().ok()?.to_string();
        }
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        let digits = format!("{whole}{fraction:0<0$.0$}", Self::DIGITS);
        let number = digits.parse().ok()?;
        (-Self::LARGEST..Self::LARGEST)
            .contains(&number)
            .then_some(Self(number))
    }

    pub fn to_json(self) -> serde_json::Value {
        let one = 10_i128.pow(Self::DIGITS as u32);
        match i64::try_from(self.0 / one) {
            Ok(whole) if self.0 % one == 0 => whole.into(),
            _ => (self.0 as f64 / one as f64).into(),
        }
    }
}
