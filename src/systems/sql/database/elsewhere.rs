//! Finds where a statement names another database or server. This catches a slip; the grants are
//! the real fence.

use std::collections::HashSet;

use super::words::{Words, find, starts};
use crate::address::{self, Address};
use crate::model::Error;
use crate::script::{Syntax, Token, TokenKind};
use crate::workload::Workload;

const FAR_ON_POSTGRES: [(&str, &str); 5] = [
    (
        "CREATE|ALTER|DROP|COMMENT ON? SUBSCRIPTION",
        "a subscription",
    ),
    (
        "CREATE|ALTER|DROP|COMMENT ON? FOREIGN TABLE",
        "a foreign table",
    ),
    ("IMPORT FOREIGN", "a foreign table"),
    ("CREATE|ALTER|DROP|COMMENT ON? SERVER", "a foreign server"),
    ("CREATE|ALTER|DROP USER MAPPING", "a foreign server"),
];

/// Before a dot, these are no database of the user's.
const NO_DATABASES: [&str; 3] = ["new", "old", "information_schema"];

/// What it names outside the server's databases.
pub fn beyond_the_server(words: &[Token<'_>], syntax: Syntax) -> Option<&'static str> {
    if syntax == Syntax::MySql {
        let is_remote = starts(words, "CREATE|ALTER|DROP OR? REPLACE? SERVER")
            || (starts(words, "CREATE|ALTER")
                && find(words, "ENGINE =? FEDERATED|CONNECT|SPIDER").is_some());
        let is_file = starts(words, "LOAD DATA|XML")
            || (!starts(words, "INSERT")
                && find(words, "INTO|DATA|INDEX OUTFILE|DUMPFILE|DIRECTORY")
                    .is_some_and(|at| is_path(&words[at + 2..])));
        return (is_remote.then_some("another server"))
            .or(is_file.then_some("a file on the server"));
    }
    let far = FAR_ON_POSTGRES
        .iter()
        .find(|(pattern, _)| starts(words, pattern));
    let links = |pair: &[Token<'_>]| {
        pair[1].is("(") && pair[0].name().is_some_and(|it| it.starts_with("dblink"))
    };
    let is_file = |pair: &[Token<'_>]| {
        pair[0].is_any(&["FROM", "TO"])
            && (pair[1].kind == TokenKind::Text || pair[1].is("PROGRAM"))
    };
    if starts(words, "COPY") && words.windows(2).any(is_file) {
        Some("a file or program on the server")
    } else if words.windows(2).any(links) {
        Some("another database, through dblink")
    } else {
        far.map(|(_, what)| *what)
    }
}

fn is_path(words: &[Token<'_>]) -> bool {
    let mut values = words.iter().filter(|word| !word.is("="));
    values
        .next()
        .is_some_and(|word| word.text.starts_with('\''))
}

/// Why a statement may not run on the user's server, where only the database `own` may be named.
pub fn objection(words: &[Token<'_>], syntax: Syntax, own: Option<&str>) -> Option<String> {
    const STAY: &str = "on a server given by URL, nothing may reach outside the run's database";
    if let Some(what) = beyond_the_server(words, syntax) {
        return Some(format!("this names {what}; {STAY}, so remove it"));
    }
    let of_databases = match syntax {
        Syntax::MySql => "CREATE|ALTER|DROP OR? REPLACE? DATABASE|SCHEMA",
        Syntax::Postgres => "CREATE|ALTER|DROP DATABASE",
    };
    let chooses = |part: &[Token<'_>]| starts(part, "USE");
    if find(words, of_databases).is_some() || words.split(|it| it.is(";")).any(chooses) {
        return Some(format!("this names another database; {STAY}, so remove it"));
    }
    if syntax != Syntax::MySql {
        return None;
    }
    let mut places = qualified_by_database(words).into_iter();
    let place = places.find(|place| own.is_none_or(|own| !names(&words[*place], own)))?;
    let (database, name) = (words[place].text, words[place + 2].text);
    Some(format!(
        "{database}.{name} names another database; {STAY}, so write {name} alone"
    ))
}

fn names(word: &Token<'_>, database: &str) -> bool {
    word.text.trim_matches(['"', '`']).to_lowercase() == database.to_lowercase()
}

/// A MySQL statement with `film` for each `sakila.film`, if it has any and `own` is `sakila`.
pub fn without_database(words: &Words<'_>, own: &str) -> Option<String> {
    let mut places = qualified_by_database(&words.all);
    places.retain(|place| names(&words.all[*place], own));
    (!places.is_empty()).then(|| {
        let mut text = words.text.to_owned();
        for place in places.into_iter().rev() {
            text.replace_range(words.span(place..place + 2), " ");
        }
        text
    })
}

/// What is known of the clause at one depth of parentheses.
#[derive(Default, Clone, Copy)]
struct Clause {
    /// Otherwise a `FROM` is a function's, as in `EXTRACT(YEAR FROM t.day)`.
    is_query: bool,
    lists_tables: bool,
}

/// The place of each `database` in MySQL's `database.name`. What stands before a dot is one if a table
/// is due there, or if the statement has no table or alias of that name.
fn qualified_by_database(words: &[Token<'_>]) -> Vec<usize> {
    let mut places = Vec::new();
    let name = |place: usize| {
        let word = words.get(place)?;
        let in_ansi_quotes = word
            .text
            .strip_prefix('"')
            .and_then(|it| it.strip_suffix('"'));
        let is_number = word.text.bytes().all(|it| it.is_ascii_digit());
        let name = (!is_number).then(|| word.name()).flatten();
        name.or(in_ansi_quotes.map(str::to_lowercase))
    };
    let is = |place: usize, text: &str| words.get(place).is_some_and(|it| it.is(text));
    let mut known: Option<HashSet<String>> = None;
    let (mut clause, mut outer) = (Clause::default(), Vec::new());
    let mut is_table_due = false;
    // The first `ON` of these is followed by a table.
    let mut awaits_on = starts(words, "CREATE|DROP")
        && find(&words[..words.len().min(12)], "TRIGGER|INDEX").is_some()
        && !starts(words, "CREATE TEMPORARY? TABLE");
    for (place, word) in words.iter().enumerate() {
        let follows = |these: &[&str]| place > 0 && words[place - 1].is_any(these);
        if is(place + 1, ".")
            && !follows(&[".", "@"])
            && let Some(first) = name(place)
            && name(place + 2).is_some()
            && !NO_DATABASES.contains(&first.as_str())
        {
            let unqualifying = (0..words.len()).filter(|it| !is(it + 1, "."));
            let known = known.get_or_insert_with(|| unqualifying.filter_map(name).collect());
            if is_table_due || is(place + 3, ".") || is(place + 3, "(") || !known.contains(&first) {
                places.push(place);
            }
        }
        is_table_due = match word.text {
            "(" => {
                outer.push(clause);
                clause = Clause {
                    is_query: false,
                    lists_tables: is_table_due,
                };
                is_table_due
            }
            ")" => {
                clause = outer.pop().unwrap_or_default();
                false
            }
            "," => clause.lists_tables,
            ";" => {
                clause = Clause::default();
                false
            }
            _ if word.kind != TokenKind::Word || word.text.as_bytes()[0].is_ascii_digit() => false,
            _ if follows(&["."]) => false,
            _ if word.is_any(&["SELECT", "DELETE", "SHOW"]) => {
                clause = Clause {
                    is_query: true,
                    lists_tables: false,
                };
                false
            }
            _ if word.is_any(&["IF", "NOT", "EXISTS", "IGNORE", "LOW_PRIORITY"]) => is_table_due,
            _ if word.is("ON") => std::mem::take(&mut awaits_on),
            _ if word.is("UPDATE") && follows(&["KEY", "FOR", "ON", "BEFORE", "AFTER"]) => {
                clause.lists_tables = false;
                false
            }
            _ if word.is_any(&["UPDATE", "TABLE", "TABLES", "JOIN", "VIEW"])
                || (word.is("FROM") && clause.is_query) =>
            {
                clause.lists_tables = true;
                true
            }
            _ if word.is_any(&[
                "WHERE", "SET", "GROUP", "ORDER", "HAVING", "LIMIT", "VALUES", "OF",
            ]) =>
            {
                clause.lists_tables = false;
                false
            }
            _ if word.is_any(&["INSERT", "REPLACE", "TRUNCATE"]) => !is(place + 1, "("),
            _ if word.is("LIKE") => starts(words, "CREATE TEMPORARY? TABLE") && place < 10,
            _ => word.is_any(&[
                "INTO",
                "REFERENCES",
                "CALL",
                "TO",
                "RENAME",
                "TRIGGER",
                "PROCEDURE",
                "FUNCTION",
            ]),
        };
    }
    places
}

/// Looks at all but the schema's files, which are looked at as they are loaded.
pub fn check_workload(workload: &Workload, server: &Address) -> Result<(), Error> {
    let syntax = workload.syntax();
    let url = address::parse(server.first()).ok();
    let own = url.as_ref().map(|url| url.path().trim_start_matches('/'));
    let own = own.filter(|_| !workload.has_own_database());
    let check =
        |text: &str, place: String| match objection(&Words::of(text, syntax).all, syntax, own) {
            Some(objection) => Err(Error::Input(format!("{place}: {objection}"))),
            None => Ok(()),
        };
    for label in workload.strategy.keys() {
        for operation in workload.operation.keys() {
            let source = workload.script_of(label, operation);
            let script = source.and_then(|it| workload.compiled.script(it));
            for sql in script.into_iter().flat_map(|it| it.statements()) {
                check(
                    &sql.text,
                    workload.place_in_script(label, operation, sql.line),
                )?;
            }
        }
    }
    for rule in &workload.compiled.checks {
        check(&rule.query.text, format!("check.{}", rule.name))?;
    }
    // Without a database of the run's own, these are free to name the user's other tables.
    if workload.has_own_database() {
        for (path, statements) in workload.own_sql() {
            for statement in statements.on("lockbench") {
                check(&statement, path.join("."))?;
            }
        }
    }
    Ok(())
}
