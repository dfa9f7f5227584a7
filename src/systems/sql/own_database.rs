//! A pooler or a proxy can lead a new database's name to another database, such as production's. So
//! each connection to a database of the run's own first asks the server where it is.

use super::{Dialect, SqlConnection};
use crate::address;
use crate::model::Failure;

/// Refuses a new connection whose URL names a database of the run's own, unless the server says that
/// it is there and that the database bears the run's signature. It writes nothing.
pub async fn confirm_database(
    dialect: &dyn Dialect,
    connection: &mut dyn SqlConnection,
    url: &str,
) -> Result<(), Failure> {
    let Some(wanted) = address::own_database(url) else {
        return Ok(());
    };
    let answer = connection.texts(&dialect.identify_database(&wanted)).await;
    let found = match &answer.map_err(|error| dialect.classify(&error))?.concat()[..] {
        [name, is_signed] if *name == wanted && is_signed == "1" => return Ok(()),
        [name, _] if *name == wanted => {
            "a database of that name which this run did not make".into()
        }
        [name, _] if !name.is_empty() => format!("the database `{name}`"),
        _ => "no database".to_owned(),
    };
    Err(Failure::fatal(format!(
        "lockbench connected to its own database {wanted}, but the server put the connection in \
         {found}. Nothing was written on that connection. A pooler or a proxy can do this, such as \
         PgBouncer with dbname= on its * line, and so can MySQL's init_connect. Give the server's \
         own URL, or change that setting"
    )))
}
