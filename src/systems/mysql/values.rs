//! A script's values, on their way to MySQL and back.

use std::sync::Arc;

use sqlx::mysql::{MySqlArguments, MySqlConnection, MySqlRow};
use sqlx::query::Query;
use sqlx::{
    AssertSqlSafe, Column, Executor, MySql, Row, SqlSafeStr, Statement, TypeInfo, ValueRef,
};

use crate::script::{Sql, Value};
use crate::systems::sql::Binding;

/// Without a cast the server would work out `? - ?` in floating point. `LIMIT ?` takes none. What
/// neither way can prepare goes as text.
pub async fn describe(
    connection: &mut MySqlConnection,
    sql: &Sql,
    values: &[Value],
    wants_rows: bool,
    _: bool,
) -> sqlx::Result<Binding> {
    for is_untyped in [false, true] {
        let text = sql.to_send(|place| match &values[place] {
            _ if is_untyped => " ? ".into(),
            Value::Int(_) | Value::Bool(_) => " CAST(? AS SIGNED) ".into(),
            number @ (Value::Float(_) | Value::Decimal(_)) => match number.scale() {
                Some(scale) => format!(" CAST(? AS DECIMAL(65, {scale})) "),
                None => " CAST(? AS DOUBLE) ".into(),
            },
            _ => " ? ".into(),
        });
        let text = AssertSqlSafe(Arc::<str>::from(text)).into_sql_str();
        let statement = match connection.prepare(text.clone()).await {
            Err(sqlx::Error::Database(_)) => continue,
            described => described?,
        };
        let columns = statement.columns();
        // Only as text do dates come in a form that can be sent back.
        let is_dated = |name: &str| {
            ["DATE", "TIME", "YEAR"]
                .iter()
                .any(|it| name.starts_with(it))
        };
        if wants_rows
            && (columns.is_empty() || columns.iter().any(|it| is_dated(it.type_info().name())))
        {
            break;
        }
        return Ok(Binding {
            prepared: Some(text),
            is_untyped,
        });
    }
    Ok(Binding::TEXT)
}

pub fn bind<'q>(
    query: Query<'q, MySql, MySqlArguments>,
    value: &Value,
    _: bool,
) -> Query<'q, MySql, MySqlArguments> {
    match value {
        Value::Null => query.bind(None::<&str>),
        Value::Bool(truth) => query.bind(i64::from(*truth)),
        Value::Int(whole) => query.bind(whole),
        Value::Float(_) => query.bind(value.to_string()),
        Value::Text(text) | Value::Decimal(text) => query.bind(&**text),
        Value::Bytes(bytes) => query.bind(&**bytes),
    }
}

pub fn decode(row: &MySqlRow, column: usize) -> sqlx::Result<Value> {
    if row.try_get_raw(column)?.is_null() {
        return Ok(Value::Null);
    }
    Ok(match row.column(column).type_info().name() {
        name if name.ends_with("INT") || name == "BOOLEAN" => {
            Value::Int(row.try_get_unchecked(column)?)
        }
        name if name.ends_with("INT UNSIGNED") => {
            let whole: u64 = row.try_get_unchecked(column)?;
            i64::try_from(whole)
                .map_or_else(|_| Value::Decimal(whole.to_string().into()), Value::Int)
        }
        "FLOAT" => Value::of_number(&row.try_get_unchecked::<f32, _>(column)?.to_string()),
        "DOUBLE" => Value::of_number(&row.try_get_unchecked::<f64, _>(column)?.to_string()),
        "DECIMAL" => Value::of_number(row.try_get_unchecked(column)?),
        "BIT" => Value::Int(
            row.try_get_unchecked::<&[u8], _>(column)?
                .iter()
                .fold(0, |bits, byte| bits << 8 | i64::from(*byte)),
        ),
        _ => Value::of_bytes(row.try_get_unchecked(column)?),
    })
}
