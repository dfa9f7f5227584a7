//! A script's values, on their way to PostgreSQL and back.
//!
//! pgbench leaves every value's type to the server, and sends it as text. The driver sends only binary,
//! so a value is sent as text and cast to the type that the server would have chosen.

use sqlx::postgres::{PgArguments, PgConnection, PgRow, PgValueFormat};
use sqlx::query::Query;
use sqlx::{
    AssertSqlSafe, Column, Either, Executor, Postgres, Row, SqlSafeStr, Statement, ValueRef,
};

use crate::script::{Sql, Value};
use crate::systems::sql::{Binding, SqlConnection};

const BOOL: u32 = 16;
const INTEGERS: [u32; 3] = [20, 21, 23];
const TEXTS: [u32; 4] = [19, 25, 1042, 1043];
const FLOAT4: u32 = 700;
const FLOAT8: u32 = 701;
const NUMERIC: u32 = 1700;

/// The cast that gives a value the type of its literal.
fn own_cast(value: &Value) -> Option<&'static str> {
    match value {
        Value::Int(whole) if i32::try_from(*whole).is_ok() => Some("int4"),
        Value::Int(_) => Some("int8"),
        Value::Bool(_) => Some("bool"),
        Value::Float(_) | Value::Decimal(_) => Some("text::numeric"),
        Value::Null | Value::Text(_) | Value::Bytes(_) => None,
    }
}

/// Numbers are typed like literals first, which `:a - :b` needs, and then left to the server, which
/// `name = :number` needs. What neither way can prepare goes as text.
pub async fn describe(
    connection: &mut PgConnection,
    sql: &Sql,
    values: &[Value],
    wants_rows: bool,
    in_transaction: bool,
) -> sqlx::Result<Binding> {
    for is_untyped in [false, true] {
        let cast = |place: usize| own_cast(&values[place]).filter(|_| !is_untyped);
        let text = sql.to_send(|place| match cast(place) {
            Some(cast) => format!("(${}::{cast})", place + 1),
            None => format!(" ${} ", place + 1),
        });
        if in_transaction {
            connection.texts("SAVEPOINT lockbench").await?;
        }
        let described =
            Executor::prepare(&mut *connection, AssertSqlSafe(text).into_sql_str()).await;
        if in_transaction {
            let undo = described.as_ref().map_or("ROLLBACK TO lockbench; ", |_| "");
            connection
                .texts(&format!("{undo}RELEASE lockbench"))
                .await?;
        }
        let statement = match described {
            Err(sqlx::Error::Database(error))
                if error
                    .code()
                    .is_some_and(|it| ["42", "0A", "22"].contains(&&it[..2])) =>
            {
                continue;
            }
            described => described?,
        };
        let mut columns = statement
            .columns()
            .iter()
            .map(|it| it.type_info().oid().map_or(0, |it| it.0));
        let is_known = |oid| {
            INTEGERS.contains(&oid)
                || TEXTS.contains(&oid)
                || [BOOL, FLOAT4, FLOAT8, NUMERIC].contains(&oid)
        };
        let types = statement
            .parameters()
            .and_then(Either::left)
            .unwrap_or_default();
        if types.len() != values.len() || (wants_rows && !columns.all(is_known)) {
            return Ok(Binding {
                prepared: None,
                is_untyped,
            });
        }
        let mut casts = Vec::new();
        for (place, chosen) in types.iter().enumerate() {
            casts.push(match (cast(place), chosen.oid()) {
                (None, Some(oid)) => {
                    let name = connection
                        .texts(&format!("SELECT format_type({}, -1)", oid.0))
                        .await?;
                    format!("text::{}", name.concat().concat())
                }
                (cast, _) => cast.unwrap_or("text").into(),
            });
        }
        let text = sql.to_send(|place| format!("(${}::{})", place + 1, casts[place]));
        let prepared = Some(AssertSqlSafe(std::sync::Arc::<str>::from(text)).into_sql_str());
        return Ok(Binding {
            prepared,
            is_untyped,
        });
    }
    Ok(Binding::TEXT)
}

pub fn bind<'q>(
    query: Query<'q, Postgres, PgArguments>,
    value: &Value,
    is_untyped: bool,
) -> Query<'q, Postgres, PgArguments> {
    match value {
        Value::Int(whole) if !is_untyped => match i32::try_from(*whole) {
            Ok(small) => query.bind(small),
            Err(_) => query.bind(whole),
        },
        Value::Bool(truth) if !is_untyped => query.bind(truth),
        Value::Null => query.bind(None::<&str>),
        Value::Text(text) | Value::Decimal(text) => query.bind(&**text),
        other => query.bind(other.to_string()),
    }
}

pub fn decode(row: &PgRow, column: usize) -> sqlx::Result<Value> {
    let raw = row.try_get_raw(column)?;
    if raw.is_null() {
        return Ok(Value::Null);
    }
    let bytes = raw.as_bytes().map_err(sqlx::Error::Decode)?;
    let oid = row.column(column).type_info().oid().map_or(0, |it| it.0);
    Ok(match (oid, raw.format()) {
        (BOOL, _) => Value::Bool(row.try_get_unchecked(column)?),
        _ if INTEGERS.contains(&oid) => Value::Int(row.try_get_unchecked(column)?),
        (FLOAT4 | FLOAT8 | NUMERIC, PgValueFormat::Text) => {
            Value::of_number(&String::from_utf8_lossy(bytes))
        }
        (FLOAT4, _) => Value::of_number(&row.try_get_unchecked::<f32, _>(column)?.to_string()),
        (FLOAT8, _) => Value::of_number(&row.try_get_unchecked::<f64, _>(column)?.to_string()),
        (NUMERIC, _) => Value::of_number(&numeric(bytes).unwrap_or("NaN".into())),
        _ => Value::of_bytes(bytes),
    })
}

/// The binary form: a count, a weight, a sign and a scale, and then digits in base 10,000.
fn numeric(bytes: &[u8]) -> Option<String> {
    let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|it| i16::from_be_bytes(*it)));
    let ([_, weight, sign, scale], digits) = words.split_first_chunk()?;
    let digit = |place: i32| {
        usize::try_from(place)
            .ok()
            .and_then(|it| digits.get(it))
            .unwrap_or(&0)
    };
    let spell = |places: std::ops::Range<i32>| {
        String::from_iter(places.map(|it| format!("{:04}", digit(it))))
    };
    let sign = match *sign as u16 {
        0 => "",
        0x4000 => "-",
        0xD000 => return Some("Infinity".into()),
        0xF000 => return Some("-Infinity".into()),
        _ => return None,
    };
    let (point, scale) = (i32::from(*weight) + 1, *scale as usize);
    let whole = spell(0..point);
    let fraction = spell(point..point + scale.div_ceil(4) as i32);
    let point = if scale > 0 { "." } else { "" };
    Some(format!(
        "{sign}{:0>1}{point}{fraction:.scale$}",
        whole.trim_start_matches('0')
    ))
}
