//! What of a dump is passed over, as it concerns the server and not the database.

use std::ops::Range;

use super::words::{Words, find, starts};
use crate::script::{Syntax, Token};

pub const DATABASES: &str = "what makes, changes, drops or chooses a database";
pub const FOREIGN: &str = "what reaches other servers or files";
const OWNERS: &str = "owners";
const GRANTS: &str = "users and grants";
const DEFINERS: &str = "definers";
const EVENTS: &str = "events";
const SETTINGS: &str = "global settings";

const ON_MYSQL: [(&str, &str); 12] = [
    ("USE", DATABASES),
    ("CREATE|ALTER|DROP OR? REPLACE? DATABASE|SCHEMA", DATABASES),
    ("GRANT|REVOKE", GRANTS),
    ("CREATE|ALTER|DROP|RENAME OR? REPLACE? USER|ROLE", GRANTS),
    ("SET DEFAULT? PASSWORD|ROLE", GRANTS),
    ("CREATE|ALTER|DROP OR? REPLACE? EVENT", EVENTS),
    (
        "FLUSH|RESET|PURGE|INSTALL|UNINSTALL|SHUTDOWN|RESTART|KILL|CLONE|BINLOG",
        SETTINGS,
    ),
    ("CHANGE MASTER|REPLICATION", SETTINGS),
    (
        "START|STOP ALL? SLAVE|SLAVES|REPLICA|REPLICAS|GROUP_REPLICATION",
        SETTINGS,
    ),
    (
        "CREATE|ALTER|DROP UNDO? TABLESPACE|LOGFILE|RESOURCE|INSTANCE",
        SETTINGS,
    ),
    ("CREATE|DROP OR? REPLACE? SPATIAL REFERENCE", SETTINGS),
    ("SET GLOBAL|PERSIST|PERSIST_ONLY", SETTINGS),
];

const ON_POSTGRES: [(&str, &str); 16] = [
    ("CREATE|ALTER|DROP DATABASE", DATABASES),
    ("COMMENT ON DATABASE", DATABASES),
    ("GRANT|REVOKE", GRANTS),
    ("ALTER DEFAULT PRIVILEGES", GRANTS),
    ("CREATE|ALTER|DROP USER|ROLE|GROUP", GRANTS),
    ("COMMENT ON ROLE", GRANTS),
    ("SECURITY LABEL", GRANTS),
    (
        "SET|RESET SESSION? LOCAL? SESSION? AUTHORIZATION|ROLE",
        OWNERS,
    ),
    ("REASSIGN|DROP OWNED", OWNERS),
    // Only the owner may comment on these.
    ("COMMENT ON EXTENSION|SCHEMA", OWNERS),
    ("CREATE|ALTER|DROP|COMMENT ON? EVENT TRIGGER", EVENTS),
    ("ALTER SYSTEM", SETTINGS),
    (
        "CREATE|ALTER|DROP|COMMENT ON? TABLESPACE|PUBLICATION",
        SETTINGS,
    ),
    ("SET default_tablespace = ''", ""),
    ("SET default_tablespace", SETTINGS),
    // A newer pg_dump writes it, and an older server does not know it.
    ("SET transaction_timeout", ""),
];

/// A statement without what reaches beyond its database.
#[derive(Debug, Default, PartialEq)]
pub struct Tamed {
    /// What is left to run.
    pub text: Option<String>,
    /// What was taken out, if that is worth a word.
    pub passed_over: Option<&'static str>,
}

pub fn tame(text: &str, words: &Words<'_>, syntax: Syntax) -> Tamed {
    let all = &words.all;
    let cut = match syntax {
        Syntax::MySql => definer(all).map(|places| (places, DEFINERS)),
        Syntax::Postgres => roles(all),
    };
    let without;
    let left = match &cut {
        Some((places, _)) => {
            without = [&all[..places.start], &all[places.end..]].concat();
            &without
        }
        None => all,
    };
    if let Some(kind) = unwanted(left, syntax) {
        return Tamed {
            text: None,
            passed_over: Some(kind).filter(|it| !it.is_empty()),
        };
    }
    let mut text = text.to_owned();
    if let Some((places, _)) = &cut {
        text.replace_range(words.span(places.clone()), " ");
    }
    // A new database has `public`, and an earlier file or an extension may have made another.
    if syntax == Syntax::Postgres && starts(left, "CREATE SCHEMA") && left.len() == 3 {
        text.insert_str(words.span(2..3).start, " IF NOT EXISTS ");
    }
    Tamed {
        text: Some(text),
        passed_over: cut.map(|(_, kind)| kind),
    }
}

fn unwanted(words: &[Token<'_>], syntax: Syntax) -> Option<&'static str> {
    let rules = match syntax {
        Syntax::MySql => &ON_MYSQL[..],
        Syntax::Postgres => &ON_POSTGRES,
    };
    if let Some((_, kind)) = rules.iter().find(|(pattern, _)| starts(words, pattern)) {
        return Some(kind);
    }
    match syntax {
        Syntax::MySql => {
            // What is made without the binary log would be missing on the server's replicas.
            let is_global = || {
                find(words, "SET|, @? @? GLOBAL|PERSIST|PERSIST_ONLY")
                    .or(find(words, "sql_log_bin|gtid_next"))
                    .is_some()
            };
            (starts(words, "SET") && is_global()).then_some(SETTINGS)
        }
        Syntax::Postgres if starts(words, "ALTER") => owner(words).map(|_| OWNERS),
        // `pg_dump -n public --clean` drops it only to make it again, and not every user may.
        Syntax::Postgres => {
            let drops = starts(words, "DROP SCHEMA IF? EXISTS? public|\"public\"");
            (drops && find(words, ",|CASCADE").is_none()).then_some("")
        }
    }
}

/// The place of the `OWNER TO` in an `ALTER`. An object or a column may have any word as its name.
fn owner(words: &[Token<'_>]) -> Option<usize> {
    let place = find(words, "OWNER TO").filter(|place| place + 2 < words.len())?;
    let renames = |start: usize| {
        starts(
            &words[start..],
            "RENAME COLUMN|CONSTRAINT|ATTRIBUTE? OWNER TO",
        ) && !words[start - 1].is_any(&[".", "ONLY", "EXISTS", "TABLE", "VIEW"])
    };
    (!(3..place).any(renames)).then_some(place)
}

/// The places of `DEFINER = user@host`.
fn definer(words: &[Token<'_>]) -> Option<Range<usize>> {
    let head = &words[..words.len().min(8)];
    let start = find(head, "DEFINER =").filter(|_| starts(words, "CREATE|ALTER"))?;
    let object = "SQL|VIEW|TRIGGER|PROCEDURE|FUNCTION|AGGREGATE|EVENT|PACKAGE";
    let after_user = start + 3;
    Some(start..after_user + find(words.get(after_user..)?, object)?)
}

/// The places that name roles, which this server may not have.
fn roles(words: &[Token<'_>]) -> Option<(Range<usize>, &'static str)> {
    if starts(words, "CREATE SCHEMA") {
        let start = find(words, "AUTHORIZATION").filter(|it| *it > 2 && it + 2 == words.len())?;
        return Some((start..words.len(), OWNERS));
    }
    if starts(words, "ALTER POLICY") && find(words, "RENAME TO").is_some() {
        return None;
    }
    // One of several changes to a table.
    if starts(words, "ALTER TABLE") {
        let place = owner(words)?;
        return match words[place - 1].is(",") {
            true => Some((place - 1..place + 3, OWNERS)),
            false => (words.get(place + 3)?.is(",")).then_some((place..place + 4, OWNERS)),
        };
    }
    if !starts(words, "CREATE|ALTER POLICY") {
        return None;
    }
    let end = find(words, "USING|WITH").unwrap_or(words.len());
    Some((find(&words[..end], "TO")?..end, GRANTS))
}
