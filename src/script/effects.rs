//! What a statement does, as far as its words tell. No other file classes SQL by its keywords.

use super::{Syntax, Token, TokenKind, tokens};

/// A statement's part in a transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Begin,
    Commit,
    Rollback,
    /// It changes how the session or the transaction works, and no data.
    Setting,
    /// It changes no data, unless it calls a routine that does, which only the server can tell.
    Read,
    /// Anything that may change data.
    Write,
}

/// By its first word.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum StatementKind {
    Insert,
    Update,
    Delete,
    Call,
    /// It makes, changes, empties or locks a whole table. MySQL commits before it.
    Definition,
    #[default]
    Other,
}

/// The names are in lower case.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Effects {
    pub kind: StatementKind,
    /// Whether it has `FOR UPDATE`, `FOR SHARE` or their like.
    pub locks_rows: bool,
    /// Whether that is `FOR UPDATE` itself, which also keeps out rows that refer to the locked one.
    pub locks_keys: bool,
    /// Whether it may pass over what is locked, and not wait.
    pub skips_locked: bool,
    pub takes_named_lock: bool,
    pub frees_named_lock: bool,
    /// Whether it takes a lock that no rollback frees.
    pub takes_session_lock: bool,
    /// Whether it is `SET TRANSACTION` or its like.
    pub sets_transaction: bool,
    /// Whether no other session could tell that it has run, as with a plain `BEGIN`.
    pub is_unnoticed: bool,
    pub tables_written: Vec<String>,
    /// The names that stand where a table that it reads may stand.
    pub tables_read: Vec<String>,
    /// Every word that may be a name.
    pub names: Vec<String>,
}

pub fn words(text: &str, syntax: Syntax) -> Vec<Token<'_>> {
    let is_word = |token: &Token<'_>| token.kind != TokenKind::Blank;
    tokens(text, syntax).filter(is_word).collect()
}

impl Effects {
    pub fn of(text: &str, syntax: Syntax) -> (Verb, Self) {
        let words = words(text, syntax);
        let verb = Verb::of_words(&words, syntax);
        let names = Vec::from_iter(words.iter().filter_map(Token::name));
        let has = |wanted: &[&str]| names.iter().any(|name| wanted.contains(&name.as_str()));
        let has_start = |start: &str| names.iter().any(|name| name.starts_with(start));
        let follows = |first: &str, second: &[&str]| {
            let mut pairs = words.windows(2);
            pairs.any(|pair| pair[0].is(first) && pair[1].is_any(second))
        };
        let kind = match names.first().map_or("", String::as_str) {
            "insert" | "replace" => StatementKind::Insert,
            "update" | "merge" => StatementKind::Update,
            "delete" => StatementKind::Delete,
            "call" => StatementKind::Call,
            "do" if syntax == Syntax::Postgres && text.to_lowercase().contains("commit") => {
                StatementKind::Call
            }
            "vacuum" => StatementKind::Definition,
            "create" | "alter" | "drop" | "truncate" | "rename" | "lock" | "analyze" => {
                StatementKind::Definition
            }
            _ => StatementKind::Other,
        };
        let takes_session_lock = has(&["get_lock"])
            || has_start("pg_advisory_lock")
            || has_start("pg_try_advisory_lock")
            || follows("LOCK", &["TABLES"]);
        let first_from = words.iter().position(|word| word.is("FROM"));
        let pairs = words[first_from.unwrap_or(words.len())..].windows(2);
        let read = pairs.filter(|pair| pair[0].is_any(&["FROM", "JOIN", "ONLY", ",", ".", "("]));
        let effects = Self {
            kind,
            locks_rows: follows("FOR", &["UPDATE", "SHARE", "NO", "KEY"])
                || follows("LOCK", &["IN"]),
            locks_keys: follows("FOR", &["UPDATE"]),
            skips_locked: follows("SKIP", &["LOCKED"])
                || has(&["get_lock"])
                || has_start("pg_try_advisory"),
            takes_named_lock: takes_session_lock
                || has_start("pg_advisory_xact")
                || has_start("pg_try_advisory"),
            frees_named_lock: has(&["release_lock", "release_all_locks"])
                || has_start("pg_advisory_unlock"),
            takes_session_lock,
            sets_transaction: verb == Verb::Setting && has(&["transaction"]),
            is_unnoticed: matches!(verb, Verb::Begin | Verb::Setting)
                && !has(&["snapshot", "lock", "unlock", "rollback", "select"]),
            tables_written: tables_written(&words),
            tables_read: read.filter_map(|pair| pair[1].name()).collect(),
            names,
        };
        (verb, effects)
    }

    /// Whether `name`, in lower case, is one of its words.
    pub fn mentions(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name)
    }

    pub fn tables(&self) -> impl Iterator<Item = &String> {
        self.tables_written.iter().chain(&self.tables_read)
    }

    /// For a routine's body, in which a write can follow any word, or be run from a string.
    pub fn may_write_anywhere(&self) -> bool {
        let writes = |pair: &[String]| match [pair[0].as_str(), pair[1].as_str()] {
            [before, "update"] => !["for", "key"].contains(&before),
            [word, next] => [word, next] == ["replace", "into"],
        };
        !self.tables_written.is_empty()
            || self.names.windows(2).any(writes)
            || ["insert", "delete", "merge", "truncate", "execute"]
                .iter()
                .any(|word| self.mentions(word))
    }

    /// Whether its count of rows is the count of those that it wrote.
    pub fn counts_its_writes(&self) -> bool {
        use StatementKind::*;
        matches!(self.kind, Insert | Update | Delete)
    }

    /// Whether it reads a table, and neither locks nor writes a row.
    pub fn is_plain_read(&self) -> bool {
        !self.tables_read.is_empty() && self.tables_written.is_empty() && !self.locks_rows
    }
}

fn tables_written(words: &[Token<'_>]) -> Vec<String> {
    const FILLERS: [&str; 7] = [
        "INTO",
        "FROM",
        "ONLY",
        "IGNORE",
        "LOW_PRIORITY",
        "HIGH_PRIORITY",
        "QUICK",
    ];
    let target = |(place, word): (usize, &Token<'_>)| {
        let is_clause =
            place > 0 && words[place - 1].is_any(&["FOR", "DO", "KEY", "ON", "THEN", "OR"]);
        if is_clause || !word.is_any(&["INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE"]) {
            return None;
        }
        let rest = &words[place + 1..];
        // The functions `insert(…)` and `replace(…)`.
        rest.first().filter(|next| !next.is("("))?;
        let is_name = |word: &Token<'_>| word.kind != TokenKind::Text && !word.is_any(&FILLERS);
        match &rest[rest.iter().position(is_name)?..] {
            [_, dot, table, ..] if dot.is(".") => table.name(),
            rest => rest.first()?.name(),
        }
    };
    words.iter().enumerate().filter_map(target).collect()
}

impl Verb {
    pub fn of(text: &str, syntax: Syntax) -> Self {
        Self::of_words(&words(text, syntax), syntax)
    }

    fn of_words(words: &[Token<'_>], syntax: Syntax) -> Self {
        let first = words.iter().find(|word| word.kind == TokenKind::Word);
        let has = |wanted: &str| words.iter().any(|word| word.is(wanted));
        match first.and_then(Token::name).unwrap_or_default().as_str() {
            "begin" | "start" => Self::Begin,
            "set" if has("autocommit") && (has("0") || has("OFF")) => Self::Begin,
            "commit" | "end" => Self::Commit,
            "rollback" | "abort" if !has("TO") => Self::Rollback,
            "set" | "reset" | "savepoint" | "release" | "rollback" | "lock" | "unlock" => {
                Self::Setting
            }
            "" | "use" | "deallocate" | "discard" | "close" | "listen" | "unlisten"
                if !words.iter().any(|word| word.text.starts_with("/*")) =>
            {
                Self::Setting
            }
            _ if !tables_written(words).is_empty() => Self::Write,
            "select" | "with" | "table" | "values" | "show" | "explain" | "declare" | "fetch"
            | "describe" => Self::Read,
            "do" if syntax == Syntax::MySql => Self::Read,
            _ => Self::Write,
        }
    }
}

/// `text` with `level` in place of the isolation level that it names; none if it names none.
pub fn with_isolation(text: &str, level: &str, syntax: Syntax) -> Option<String> {
    let words = words(text, syntax);
    let start =
        (words.windows(3)).position(|three| three[0].is("ISOLATION") && three[1].is("LEVEL"))? + 2;
    let last = words.get(start + usize::from(!words[start].is("SERIALIZABLE")))?;
    let (before, after) = (
        &text[..words[start].start_in(text)],
        &text[last.start_in(text) + last.text.len()..],
    );
    Some(format!("{before}{level}{after}"))
}
