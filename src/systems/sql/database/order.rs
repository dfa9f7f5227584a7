//! Statements that fail only as they come before what they name, as dump programs write them.

use std::collections::HashSet;

use super::words::{find, starts};
use crate::script::{Mistake, Token};
use crate::systems::sql::SqlConnection;

/// That there is no such table, object, function or schema; then MySQL's table, routine and trigger.
const UNDEFINED: [&str; 7] = ["42P01", "42704", "42883", "3F000", "1051", "1305", "1360"];
const NOT_ALLOWED: &str = "42501";
/// That a foreign key cannot be made, in the builds of MySQL.
const NO_PARENT: [&str; 3] = ["1824", "1215", "1005"];
const ORPHANS: &str = "SELECT 1 FROM information_schema.key_column_usage k WHERE table_schema = \
    DATABASE() AND referenced_table_name IS NOT NULL AND NOT EXISTS (SELECT 1 FROM \
    information_schema.columns c WHERE c.table_schema = DATABASE() AND c.table_name = \
    k.referenced_table_name AND c.column_name = k.referenced_column_name)";

/// What is known of one file.
#[derive(Default)]
pub struct Order {
    /// Whether it has made nothing yet. `pg_dump --clean` begins by dropping all that it will make.
    is_at_start: bool,
    is_database_new: bool,
    /// The drops that found nothing, each with its names. They are mistakes unless the file goes
    /// on to make those.
    drops: Vec<(Vec<String>, Mistake)>,
    made: HashSet<String>,
    /// The first foreign key that came before its table.
    early_key: Option<Mistake>,
}

impl Order {
    pub fn of_file(is_database_new: bool) -> Self {
        Self {
            is_at_start: true,
            is_database_new,
            ..Self::default()
        }
    }

    /// Takes note of the next statement. Returns whether it only clears the way for the rest.
    pub fn note(&mut self, words: &[Token<'_>]) -> bool {
        let drops = starts(words, "DROP")
            || starts(words, "SELECT pg_catalog . lo_unlink")
            || starts(words, "ALTER") && find(words, "DROP").is_some();
        // pg_dump empties a view in this way where it cannot drop it yet.
        let empties = starts(words, "CREATE OR REPLACE VIEW")
            && find(words, "AS SELECT NULL ::").is_some()
            && find(words, "FROM").is_none();
        if self.is_at_start && (drops || empties) {
            return true;
        }
        self.is_at_start &= !starts(words, "CREATE");
        if !self.drops.is_empty() && starts(words, "CREATE|ALTER") {
            self.made.extend(words.iter().filter_map(Token::name));
        }
        false
    }

    pub fn excuses_cleaning(&mut self, words: &[Token<'_>], code: &str, error: &Mistake) -> bool {
        // What a new database has, such as PL/pgSQL, may belong to another user.
        if self.is_database_new && code == NOT_ALLOWED {
            return true;
        }
        let found_nothing = UNDEFINED.contains(&code);
        if found_nothing && !self.is_database_new && !starts(words, "CREATE") {
            let is_name = |word: &&Token<'_>| !word.is_any(&["DROP", "IF", "EXISTS", "CASCADE"]);
            let names = words.iter().filter(is_name).filter_map(Token::name);
            self.drops.push((names.collect(), error.clone()));
        }
        found_nothing
    }

    /// A statement after which the refused one is worth another try.
    pub fn help(&mut self, words: &[Token<'_>], code: &str, error: &Mistake) -> Option<String> {
        // Supabase leaves the schemas of its extensions out of a dump.
        if code == "3F000" && starts(words, "CREATE EXTENSION") {
            let schema = words.get(find(words, "SCHEMA")? + 1)?;
            return Some(format!("CREATE SCHEMA {}", schema.text));
        }
        // `mysqldump --compact` leaves this line out, and still sorts the tables by name.
        (NO_PARENT.contains(&code) && starts(words, "CREATE TABLE")).then(|| {
            self.early_key.get_or_insert_with(|| error.clone());
            "SET foreign_key_checks = 0".into()
        })
    }

    /// At the file's end: a refusal that the rest of the file has not explained.
    pub async fn mistake(&self, server: &mut dyn SqlConnection) -> sqlx::Result<Option<Mistake>> {
        if self.early_key.is_some() && !server.texts(ORPHANS).await?.is_empty() {
            return Ok(self.early_key.clone());
        }
        let is_made = |names: &[String]| names.iter().all(|name| self.made.contains(name));
        let unexplained = self.drops.iter().find(|(names, _)| !is_made(names));
        Ok(unexplained.map(|(_, mistake)| mistake.clone()))
    }
}
