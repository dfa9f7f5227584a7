//! Passes over an extension that PostgreSQL cannot create, and what needs it, unless the workload
//! would notice.

use indexmap::{IndexMap, IndexSet};

use super::usage::{self, Usage};
use super::words::{Name, find, name_at, starts};
use crate::backend::MissingExtensions;
use crate::script::Token;
use crate::systems::sql::SqlConnection;

/// That an extension is not installed (in new and in old versions), or not allowed to this user.
const UNAVAILABLE: [&str; 3] = ["0A000", "58P01", "42501"];
const NO_TABLE: &str = "42P01";
const NO_OBJECT: &str = "42704";
const NO_SCHEMA: &str = "3F000";
/// The third is for a function or operator.
const UNDEFINED: [&str; 4] = [NO_TABLE, NO_OBJECT, "42883", NO_SCHEMA];
/// That a table lacks a column, or a unique key.
const INCOMPLETE: [&str; 3] = ["42703", "42830", "42P10"];

#[derive(Default)]
pub struct Missing {
    extensions: IndexMap<String, Extension>,
    /// By the name of each object that is absent, or not as the schema says.
    losses: IndexMap<String, Loss>,
    /// What the statements that were passed over are about, for the note.
    objects: IndexSet<String>,
    statements: usize,
    /// Which name leads to which, where the catalogue will not know it.
    links: Vec<(String, String)>,
}

struct Extension {
    schema: Option<String>,
    refusal: String,
}

#[derive(Clone)]
struct Loss {
    /// The server cannot say what is in an extension that it lacks, so it is any of these.
    extensions: Vec<String>,
    /// The statement's place, and what the server said.
    evidence: String,
}

impl Missing {
    pub fn is_empty(&self) -> bool {
        self.extensions.is_empty()
    }

    pub fn summary(self) -> Option<MissingExtensions> {
        (!self.is_empty()).then(|| MissingExtensions {
            names: self.extensions.into_keys().collect(),
            statements: self.statements,
            objects: self.objects.into_iter().collect(),
        })
    }

    /// Rows that are made from an incomplete table are incomplete too.
    pub fn note_success(&mut self, words: &[Token<'_>]) {
        if !self.losses.is_empty()
            && find(words, "SELECT|FROM").is_some()
            && let Some(target) = subject(words)
        {
            let names = words.iter().filter_map(Token::name);
            let sources = names.filter(|name| self.losses.contains_key(name));
            (self.links).extend(sources.map(|source| (target.name.clone(), source)));
        }
    }

    /// Whether a statement was refused for want of an extension. If so, what it would have done
    /// is remembered.
    pub async fn excuses(
        &mut self,
        server: &mut dyn SqlConnection,
        words: &[Token<'_>],
        code: &str,
        message: &str,
        place: String,
    ) -> sqlx::Result<bool> {
        if starts(words, "CREATE EXTENSION") {
            return Ok(self.excuses_extension(words, code, message));
        }
        if self.is_empty() || starts(words, "SET") {
            return Ok(false);
        }
        let absent = match code {
            NO_SCHEMA => absent_name(message).map(|schema| first_in(schema.name, words)),
            _ => absent_name(message),
        };
        let earlier = match INCOMPLETE.contains(&code) {
            true => (words.iter()).find_map(|word| self.losses.get(&word.name()?)),
            false if !UNDEFINED.contains(&code) => None,
            false => absent
                .as_ref()
                .and_then(|absent| self.losses.get(&absent.name)),
        };
        let is_known = earlier.is_some();
        let extensions = match earlier {
            Some(loss) => loss.extensions.clone(),
            None if UNDEFINED.contains(&code) => {
                self.suspects(server, words, code, absent.as_ref()).await?
            }
            None => Vec::new(),
        };
        if extensions.is_empty() {
            return Ok(false);
        }
        let subject = subject(words);
        let mut changed = Vec::new();
        match &subject {
            // It is the extension's own table, whose name may be as common as `job` or `key`.
            Some(table)
                if [NO_TABLE, NO_SCHEMA].contains(&code) && !is_known && subject == absent =>
            {
                changed.push(match table.schema.as_deref() {
                    Some("public") => table.name.clone(),
                    _ => table.qualified(),
                })
            }
            Some(object) => {
                changed.push(object.name.clone());
                self.objects.insert(object.name.clone());
                changed.extend(parents(words));
                changed.extend(parts(words));
                self.links.extend(usage::foreign_keys(&object.name, words));
            }
            None if starts(words, "CREATE INDEX") => {
                changed = parts(words);
                self.objects.extend(changed.clone());
            }
            None if starts(words, "COMMENT|ANALYZE|VACUUM") => {}
            // As `SELECT create_hypertable('t', …)` does, it may change any table that it names.
            None => changed = usage::tables_among(server, words).await?,
        }
        let loss = Loss {
            extensions,
            evidence: format!("{place} fails: {message}"),
        };
        for name in changed {
            self.losses.entry(name).or_insert_with(|| loss.clone());
        }
        self.statements += 1;
        Ok(true)
    }

    fn excuses_extension(&mut self, words: &[Token<'_>], code: &str, message: &str) -> bool {
        let needs_another = code == NO_OBJECT
            && absent_name(message).is_some_and(|other| self.extensions.contains_key(&other.name));
        let name = name_at(words, 2).filter(|_| UNAVAILABLE.contains(&code) || needs_another);
        let Some(Name { name, .. }) = name else {
            return false;
        };
        let extension = Extension {
            schema: find(words, "SCHEMA").and_then(|place| words.get(place + 1)?.name()),
            refusal: message.into(),
        };
        self.extensions.insert(name, extension);
        true
    }

    /// The missing extensions that could have brought what is absent.
    async fn suspects(
        &self,
        server: &mut dyn SqlConnection,
        words: &[Token<'_>],
        code: &str,
        absent: Option<&Name>,
    ) -> sqlx::Result<Vec<String>> {
        let schema = absent.and_then(|name| name.schema.as_deref());
        // Among the user's own tables, one that is absent is a mistake. But pg_dump writes a COPY
        // for an extension's table.
        if code == NO_TABLE && schema.is_none_or(|name| name == "public" && !starts(words, "COPY"))
        {
            return Ok(Vec::new());
        }
        let schemas = server.texts(usage::SCHEMAS).await?.concat();
        Ok(self.in_schema(schema, &schemas))
    }

    /// The extensions that may have had objects in a schema, or all if none is named.
    fn in_schema(&self, schema: Option<&str>, existing: &[String]) -> Vec<String> {
        let fits = |(name, extension): &(&String, &Extension)| {
            let Some(schema) = schema else { return true };
            // An extension may also make schemas of its own, as pg_cron makes `cron`.
            let is_shared = |word: &str| word != "pg" && schema.split('_').any(|part| part == word);
            extension.schema.as_deref().unwrap_or("public") == schema
                || (!existing.iter().any(|other| other == schema) && name.split('_').any(is_shared))
        };
        let fitting = self.extensions.iter().filter(fits);
        fitting.map(|(name, _)| name.clone()).collect()
    }

    /// Why the loaded database is not fit for the statements `used`, if it is not.
    pub async fn harm(
        &self,
        server: &mut dyn SqlConnection,
        used: &[String],
    ) -> sqlx::Result<Option<String>> {
        let usage = Usage::of(server, used, &self.links).await?;
        let mut losses = self.losses.iter();
        if let Some((name, loss)) = losses.find(|(name, _)| usage.names.contains(*name)) {
            return Ok(Some(self.complaint(name, loss)));
        }
        // The server looks into a function's body only when it runs.
        let schemas = server.texts(usage::SCHEMAS).await?.concat();
        Ok(usage.absent_functions.iter().find_map(|function| {
            let loss = Loss {
                extensions: self.in_schema(function.schema.as_deref(), &schemas),
                evidence: "There is no such function".into(),
            };
            (!loss.extensions.is_empty()).then(|| self.complaint(&function.qualified(), &loss))
        }))
    }

    fn complaint(&self, object: &str, loss: &Loss) -> String {
        let refusals = (loss.extensions.iter()).map(|name| self.extensions[name].refusal.as_str());
        format!(
            "the operations or checks depend on {object}, which seems to need the extension {}. {}. \
             Install the extension on the server, and use a user that may create it. The server \
             says: {}",
            loss.extensions.join(" or "),
            loss.evidence,
            Vec::from_iter(refusals).join("; ")
        )
    }
}

/// What the server says it lacks: the first name in quotes, or else that of a function.
fn absent_name(message: &str) -> Option<Name> {
    let is_call =
        |(before, _): &(&str, &str)| !before.ends_with(' ') && before.matches('"').count() % 2 == 0;
    let text = match message.split_once('(').filter(is_call) {
        Some((before, _)) => before.rsplit(' ').next()?,
        None => message.split(['"', '«', '»']).nth(1)?,
    };
    let text = text
        .trim()
        .trim_end_matches("[]")
        .replace('"', "")
        .to_lowercase();
    let mut parts = text.rsplit('.').map(String::from);
    Some(Name {
        name: parts.next()?,
        schema: parts.next(),
    })
}

/// The first object that a statement names in `schema`. It has no name if it stands in a string.
fn first_in(schema: String, words: &[Token<'_>]) -> Name {
    let schema = Some(schema);
    let mut names = (0..words.len()).filter_map(|place| name_at(words, place));
    names.find(|name| name.schema == schema).unwrap_or(Name {
        schema,
        name: String::new(),
    })
}

/// The table, or other object, that a statement makes or changes. An index that is not unique
/// changes no table.
fn subject(words: &[Token<'_>]) -> Option<Name> {
    let after = |pattern| name_at(words, find(words, pattern)? + 1);
    let kinds = "TABLE|VIEW|SEQUENCE|FUNCTION|PROCEDURE|AGGREGATE|TYPE|DOMAIN";
    let of_object = format!(
        "CREATE|ALTER|DROP|REFRESH OR? REPLACE? UNLOGGED? MATERIALIZED? RECURSIVE? {kinds}"
    );
    if starts(words, "CREATE UNIQUE INDEX")
        || starts(
            words,
            "CREATE|ALTER|DROP OR? REPLACE? CONSTRAINT? TRIGGER|POLICY",
        )
    {
        after("ON")
    } else if starts(words, "CREATE OR? REPLACE? RULE") {
        after("TO")
    } else if starts(words, &of_object) {
        after(kinds)
    } else if starts(words, "INSERT|MERGE|DELETE") {
        after("INTO|FROM")
    } else if starts(words, "COPY|UPDATE") {
        name_at(words, 1)
    } else {
        None
    }
}

/// The indexes and sequences that a statement makes, which later ones may name.
fn parts(words: &[Token<'_>]) -> Vec<String> {
    let names_one = |place: &usize| {
        let rest = &words[*place..];
        [
            "CREATE INDEX",
            "UNIQUE INDEX",
            "ADD CONSTRAINT",
            "SEQUENCE NAME",
        ]
        .iter()
        .any(|pattern| starts(rest, pattern) && !starts(&rest[2..], "CONCURRENTLY? ON"))
    };
    let places = (0..words.len()).filter(names_one);
    places
        .filter_map(|place| Some(name_at(words, place + 2)?.name))
        .collect()
}

/// The tables that would show the rows of the one that a statement makes.
fn parents(words: &[Token<'_>]) -> Vec<String> {
    if let Some(place) = find(words, "INHERITS (") {
        let listed = words[place + 2..].split(|word| word.is(")")).take(1);
        let each = listed.flat_map(|list| list.split(|word| word.is(",")));
        return each.filter_map(|parent| parent.last()?.name()).collect();
    }
    let parent = find(words, "PARTITION OF").and_then(|place| name_at(words, place + 2));
    Vec::from_iter(parent.map(|parent| parent.name))
}
