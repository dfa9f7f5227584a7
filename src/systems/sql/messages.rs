//! A server's error message, with whatever may quote the user's data marked as such.

use sqlx::error::DatabaseError;
use sqlx::mysql::MySqlDatabaseError;
use sqlx::postgres::PgDatabaseError;

use crate::model::private_message;

/// PostgreSQL's messages of these classes hold only names. It puts values in the detail.
const NAMING_CLASSES: [&str; 11] = [
    "08", "0A", "23", "25", "28", "3D", "40", "42", "53", "55", "57",
];
/// The same for MySQL's errors of logins, names, constraints, locks and limits.
const NAMING_NUMBERS: [u16; 26] = [
    1020, 1040, 1044, 1045, 1048, 1049, 1053, 1054, 1142, 1146, 1203, 1205, 1213, 1264, 1290, 1305,
    1317, 1406, 1451, 1452, 1461, 1969, 3024, 3572, 3819, 4025,
];

pub fn message(refusal: &dyn DatabaseError) -> String {
    let text = refusal.message();
    let has_only_names = match refusal.try_downcast_ref::<PgDatabaseError>() {
        // A function of the user's can raise any text under any code, and a syntax error quotes its place.
        Some(error) => {
            NAMING_CLASSES
                .iter()
                .any(|class| error.code().starts_with(class))
                && error.code() != "42601"
                && (error.r#where().is_none() || error.code().starts_with("40"))
        }
        None => (refusal.try_downcast_ref::<MySqlDatabaseError>())
            .is_some_and(|error| NAMING_NUMBERS.contains(&error.number())),
    };
    let duplicate = text
        .strip_prefix("Duplicate entry '")
        .and_then(|rest| rest.rsplit_once("' for key "));
    match duplicate {
        Some((entry, key)) => format!("Duplicate entry '{}' for key {key}", private_message(entry)),
        None if has_only_names => text.into(),
        None => private_message(text),
    }
}
