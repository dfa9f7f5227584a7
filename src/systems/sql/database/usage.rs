//! What statements depend on in a PostgreSQL database, directly or through other objects.
//!
//! Objects go by their names alone, so of two with one name, both count.

use std::collections::{HashMap, HashSet};

use super::words::{Name, Words, find, name_at, starts};
use crate::script::{Syntax, Token, TokenKind};
use crate::systems::sql::SqlConnection;

pub const SCHEMAS: &str = "SELECT lower(nspname) FROM pg_namespace";
const TABLES: &str = "SELECT lower(relname) FROM pg_class WHERE oid >= 16384";

/// Which name leads to which. A table's parts go by its name. `delete t` stands for deleting from
/// `t`, which reaches the tables that refer to it. The server's own objects have ids below 16384.
const LINKS: &str = "WITH part (class, id, owner) AS (
        SELECT tableoid, oid, oid FROM pg_class
        UNION ALL SELECT 'pg_class'::regclass::oid, indexrelid, indrelid FROM pg_index
        UNION ALL SELECT tableoid, oid, ev_class FROM pg_rewrite
        UNION ALL SELECT tableoid, oid, tgrelid FROM pg_trigger WHERE NOT tgisinternal
        UNION ALL SELECT tableoid, oid, adrelid FROM pg_attrdef
        UNION ALL SELECT tableoid, oid, conrelid FROM pg_constraint
        UNION ALL SELECT tableoid, oid, polrelid FROM pg_policy
    ), named (class, id, name) AS (
        SELECT class, id, relname FROM part JOIN pg_class c ON c.oid = owner
        UNION ALL SELECT tableoid, oid, proname FROM pg_proc
        UNION ALL SELECT tableoid, oid, typname FROM pg_type
        UNION ALL SELECT c.tableoid, c.oid, typname FROM pg_constraint c
            JOIN pg_type t ON t.oid = contypid
    ), link (source, target, passes_deletes) AS (
        SELECT a.name::text, b.name::text, classid = 'pg_rewrite'::regclass FROM pg_depend
            JOIN named a ON (a.class, a.id) = (classid, objid)
            JOIN named b ON (b.class, b.id) = (refclassid, refobjid) WHERE refobjid >= 16384
        UNION SELECT p.relname::text, c.relname::text, true FROM pg_inherits
            JOIN pg_class p ON p.oid = inhparent JOIN pg_class c ON c.oid = inhrelid
        UNION SELECT CASE WHEN confupdtype IN ('a', 'r') THEN 'delete ' ELSE '' END || p.relname,
            c.relname::text, false FROM pg_constraint
            JOIN pg_class p ON p.oid = confrelid JOIN pg_class c ON c.oid = conrelid
        UNION SELECT p.relname::text, c.relname::text, NULL FROM pg_constraint
            JOIN pg_class p ON p.oid = confrelid JOIN pg_class c ON c.oid = conrelid
            WHERE confdeltype = 'c'
    )
    SELECT lower(source), lower(target) FROM link WHERE passes_deletes IS NOT NULL
    UNION SELECT 'delete ' || lower(source), 'delete ' || lower(target) FROM link
        WHERE passes_deletes IS NOT false";

/// The catalogue does not know what a body in a string depends on.
const BODIES: &str = "SELECT lower(proname), prosrc, (lanname IN ('sql', 'plpgsql'))::text FROM \
    pg_proc p JOIN pg_language l ON l.oid = prolang WHERE p.oid >= 16384 AND lanname NOT IN ('c', \
    'internal')";

/// All that may stand before a parenthesis, with PL/pgSQL's own keywords.
const CALLABLE: &str = "SELECT lower(proname) FROM pg_proc UNION SELECT lower(typname) FROM pg_type \
    UNION SELECT word FROM pg_get_keywords() UNION SELECT unnest('{elsif,elseif,while,loop,perform,\
    assert,query,return,reverse}'::text[])";

pub struct Usage {
    pub names: HashSet<String>,
    /// Those that are called, and do not exist.
    pub absent_functions: Vec<Name>,
}

impl Usage {
    /// `more` are links that the catalogue does not have.
    pub async fn of(
        server: &mut dyn SqlConnection,
        statements: &[String],
        more: &[(String, String)],
    ) -> sqlx::Result<Self> {
        let (catalogue, bodies) = (server.texts(LINKS).await?, server.texts(BODIES).await?);
        let callable = HashSet::<String>::from_iter(server.texts(CALLABLE).await?.concat());
        let mut links = HashMap::<&str, Vec<String>>::new();
        let known = catalogue.iter().map(|row| (&row[0], &row[1]));
        for (source, target) in known.chain(more.iter().map(|link| (&link.0, &link.1))) {
            links.entry(source).or_default().push(target.clone());
        }
        let (mut waiting, mut called) = (Vec::new(), Vec::new());
        for statement in statements {
            let words = Words::of(statement, Syntax::Postgres).all;
            waiting.extend(mentions(&words, starts(&words, "DO")));
            called.extend(calls(&words));
        }
        let mut names = HashSet::new();
        while let Some(name) = waiting.pop() {
            if !names.insert(name.clone()) {
                continue;
            }
            waiting.extend(links.remove(name.as_str()).unwrap_or_default());
            for body in bodies.iter().filter(|row| row[0] == name) {
                let words = Words::of(&body[1], Syntax::Postgres).all;
                waiting.extend(mentions(&words, true));
                if body[2] == "true" {
                    called.extend(calls(&words));
                }
            }
        }
        called.retain(|function| !callable.contains(&function.name));
        Ok(Self {
            names,
            absent_functions: called,
        })
    }
}

/// The links that the foreign keys in a statement about `table` would have made.
pub fn foreign_keys(table: &str, words: &[Token<'_>]) -> Vec<(String, String)> {
    let follows_updates = find(words, "ON UPDATE CASCADE|SET").is_some();
    let cause = if follows_updates { "" } else { "delete " };
    let places = (0..words.len()).filter(|place| words[*place].is("REFERENCES"));
    let parents = places.filter_map(|place| name_at(words, place + 1));
    let link = |parent: Name| (format!("{cause}{}", parent.name), table.to_owned());
    parents.map(link).collect()
}

/// The tables that a statement names, in its strings too.
pub async fn tables_among(
    server: &mut dyn SqlConnection,
    words: &[Token<'_>],
) -> sqlx::Result<Vec<String>> {
    let mut tables = server.texts(TABLES).await?.concat();
    let named = mentions(words, true);
    tables.retain(|table| named.contains(table));
    Ok(tables)
}

/// Every name, alone and with its schema. Strings count where they may be SQL.
fn mentions(words: &[Token<'_>], with_strings: bool) -> Vec<String> {
    let mut names = Vec::new();
    for (place, word) in words.iter().enumerate() {
        if word.kind == TokenKind::Text && with_strings {
            let inside = word.text.replace(['\'', '$'], " ");
            names.extend(mentions(&Words::of(&inside, Syntax::Postgres).all, false));
        }
        names.extend(word.name());
        names.extend(name_at(words, place).map(|name| name.qualified()));
        if starts(&words[place..], "DELETE|MERGE|TRUNCATE") {
            let skips = starts(&words[place + 1..], "FROM|INTO|TABLE");
            let table = name_at(words, place + 1 + usize::from(skips));
            names.extend(table.map(|table| format!("delete {}", table.name)));
        }
    }
    names
}

/// The names before a parenthesis, but not those of tables, aliases and cursors.
fn calls(words: &[Token<'_>]) -> Vec<Name> {
    let opens = |place: usize| words.get(place + 1).is_some_and(|next| next.is("("));
    let others = (0..words.len()).filter(|place| !opens(*place));
    let others = HashSet::<String>::from_iter(others.filter_map(|place| words[place].name()));
    let call = |place: usize| {
        let is_qualified = place >= 2 && words[place - 1].is(".");
        let start = if is_qualified { place - 2 } else { place };
        let name = name_at(words, start)?;
        let is_alias = |before: &Token<'_>| {
            before.is_any(&[
                ")",
                "AS",
                "WITH",
                "RECURSIVE",
                "TABLE",
                "INTO",
                "EXISTS",
                "EXECUTE",
            ])
        };
        let is_other = words[..start].last().is_some_and(is_alias)
            || (!is_qualified && others.contains(&name.name));
        (!is_other).then_some(name)
    };
    let places = (0..words.len()).filter(|place| opens(*place) && words[*place].name().is_some());
    places.filter_map(call).collect()
}
