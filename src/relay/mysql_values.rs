//! The values in MySQL's rows and parameters.

use super::protocol::{Fields, signed, value_of_text};
use crate::script::Value;

/// A number that says its own length.
pub fn number(fields: &mut Fields<'_>) -> u64 {
    match fields.little_endian(1) {
        0xfc => fields.little_endian(2),
        0xfd => fields.little_endian(3),
        0xfe => fields.little_endian(8),
        small => small,
    }
}

pub fn bytes<'a>(fields: &mut Fields<'a>) -> &'a [u8] {
    let length = number(fields);
    fields.take(length.try_into().unwrap_or(usize::MAX))
}

fn is_number(kind: u8) -> bool {
    matches!(kind, 0..=5 | 8 | 9 | 13 | 246)
}

pub fn text_row(mut fields: Fields<'_>, kinds: &[u8]) -> Vec<Value> {
    let value = |kind: &u8| match fields.0 {
        [0xfb, rest @ ..] => {
            fields.0 = rest;
            Value::Null
        }
        _ => value_of_text(bytes(&mut fields), is_number(*kind)),
    };
    kinds.iter().map(value).collect()
}

/// `nulls` has a bit for each value, from the bit `offset` on.
pub fn binary_values(
    fields: &mut Fields<'_>,
    kinds: &[u8],
    nulls: &[u8],
    offset: usize,
) -> Vec<Value> {
    let value = |(place, kind): (usize, &u8)| match nulls.get((place + offset) / 8) {
        Some(bits) if bits >> ((place + offset) % 8) & 1 == 1 => Value::Null,
        _ => binary_value(fields, *kind),
    };
    kinds.iter().enumerate().map(value).collect()
}

fn binary_value(fields: &mut Fields<'_>, kind: u8) -> Value {
    let mut whole = |length| Value::Int(signed(fields.little_endian(length), length));
    match kind {
        1 => whole(1),
        2 | 13 => whole(2),
        3 | 9 => whole(4),
        8 => whole(8),
        4 => Value::Float(f32::from_bits(fields.little_endian(4) as u32).into()),
        5 => Value::Float(f64::from_bits(fields.little_endian(8))),
        6 => Value::Null,
        7 | 10 | 12 => {
            let mut time = Fields(bytes(fields));
            let [year, month, day, hour, minute, second, micros] =
                [2, 1, 1, 1, 1, 1, 4].map(|length| time.little_endian(length));
            Value::Text(
                format!(
                    "{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{micros:06}"
                )
                .into(),
            )
        }
        _ => value_of_text(bytes(fields), is_number(kind)),
    }
}
