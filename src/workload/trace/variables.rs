//! The columns of a trace that scripts read as variables.

use std::hash::Hasher;

use super::names::Names;
use crate::model::Key;
use crate::script::Value;

/// How exports write a missing value.
const NULLS: [&[u8]; 3] = [b"", b"NULL", b"\\N"];

/// A column as it is being read.
#[derive(Default)]
pub struct Cells {
    distinct: Names,
    rows: Vec<Key>,
}

#[derive(Debug, PartialEq)]
pub struct Variable {
    pub name: String,
    distinct: Vec<Value>,
    /// In the file's order.
    rows: Vec<Key>,
}

impl Cells {
    pub fn push(&mut self, cell: &[u8]) {
        self.rows.push(self.distinct.number(cell));
    }

    /// It holds numbers only if all of its values are such, so that a statement meets one type.
    pub fn into_variable(self, name: &str, has_decimal_comma: bool) -> Variable {
        let texts = &self.distinct.texts;
        let cells = || {
            let all = (0..texts.count() as Key).map(|place| texts.get(place));
            all.map(|cell| Some(cell).filter(|it| !NULLS.contains(it)))
        };
        let mark = if has_decimal_comma { ',' } else { '.' };
        let numbers: Option<Vec<_>> = cells()
            .map(|cell| cell.map_or(Some(Value::Null), |it| number(it, mark)))
            .collect();
        let as_text = || cells().map(|cell| cell.map_or(Value::Null, Value::of_bytes));
        Variable {
            name: name.into(),
            distinct: numbers.unwrap_or_else(|| as_text().collect()),
            rows: self.rows,
        }
    }
}

/// A code such as 007 is none, as it would lose its zeros.
fn number(cell: &[u8], mark: char) -> Option<Value> {
    let text = str::from_utf8(cell).ok()?.replace(mark, ".");
    let unsigned = text.strip_prefix('-').unwrap_or(&text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    let is_padded = whole.len() > 1 && whole.starts_with('0');
    (is_digits(whole) && is_digits(fraction) && !is_padded).then(|| {
        text.parse()
            .map_or_else(|_| Value::of_number(&text), Value::Int)
    })
}

impl Variable {
    pub fn at(&self, row: u32) -> &Value {
        &self.distinct[self.rows[row as usize] as usize]
    }

    /// Adds its values at `rows` to `digest`.
    pub fn hash(&self, rows: &[u32], digest: &mut impl Hasher) {
        let hash = |value: &Value| {
            let mut hasher = fnv::FnvHasher::default();
            hasher.write(value.to_string().as_bytes());
            hasher.finish().to_le_bytes()
        };
        let hashes = Vec::from_iter(self.distinct.iter().map(hash));
        for row in rows {
            digest.write(&hashes[self.rows[*row as usize] as usize]);
        }
    }
}
