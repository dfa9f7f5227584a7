//! The tables that some SQL may change: by name, or through routines, views, triggers and foreign keys.
//!
//! It errs on one side only. A statement that writes counts for every table that it mentions.

use std::collections::BTreeSet;

use crate::backend::Snapshot;
use crate::model::{Error, regex};
use crate::script::{Effects, Syntax, Verb};
use crate::systems::sql::Admin;

const WRITES: [&str; 7] = [
    "insert", "update", "delete", "replace", "truncate", "alter", "drop",
];
const TRIGGERS: &str = "SELECT event_object_table, action_statement
    FROM information_schema.triggers WHERE trigger_schema = DATABASE()";
const CASCADES: &str = "SELECT k.referenced_table_name, k.referenced_column_name, k.table_name, k.column_name,
        IF(delete_rule REGEXP 'CASCADE|SET', '1', '0'), IF(update_rule REGEXP 'CASCADE|SET', '1', '0')
    FROM information_schema.referential_constraints r JOIN information_schema.key_column_usage k
        ON k.constraint_name = r.constraint_name AND k.table_name = r.table_name
    WHERE r.constraint_schema = DATABASE() AND k.constraint_schema = DATABASE() AND k.referenced_table_name IS NOT NULL";

/// What leads from one name to further SQL. All is in lower case.
#[derive(Default)]
pub struct Links {
    /// Each routine's or view's name, and its source.
    routines: Vec<[String; 2]>,
    /// Each trigger's table, and its body.
    triggers: Vec<[String; 2]>,
    cascades: Vec<Cascade>,
}

/// One column of a foreign key.
#[derive(Clone)]
struct Cascade {
    /// Each a table and a column.
    parent: [String; 2],
    child: [String; 2],
    on_delete: bool,
    on_update: bool,
}

pub struct Reach {
    /// The SQL that may write, in lower case. None if it may write anything.
    writes: Option<Vec<String>>,
    /// The parent and the child of each foreign key that may act.
    cascades: BTreeSet<[String; 2]>,
}

fn mentions(sql: &str, name: &str) -> bool {
    let is_in_name = |character: char| character.is_alphanumeric() || character == '_';
    let stands_alone = |(start, _)| {
        !sql[..start].ends_with(is_in_name) && !sql[start + name.len()..].starts_with(is_in_name)
    };
    // Within quotes, a name's own quotes are doubled.
    name.contains(['`', '"']) || sql.match_indices(name).any(stands_alone)
}

impl Cascade {
    fn acts_on(&self, sql: &str) -> bool {
        let [table, column] = &self.parent;
        let deletes = mentions(sql, "delete") || mentions(sql, "replace");
        let assignments = regex!(r"(?:\bset|\bupdate|,|\*/|\n)([^,=\n]+)=");
        let sets = assignments
            .captures_iter(sql)
            .any(|found| mentions(&found[1], column) && !mentions(&found[1], "where"));
        mentions(sql, table) && ((self.on_delete && deletes) || (self.on_update && sets))
    }
}

impl Links {
    pub async fn read(admin: &mut Admin) -> Result<Self, Error> {
        let pair = |row: &[String]| [row[0].to_lowercase(), row[1].to_lowercase()];
        // A routine whose source is hidden may do anything.
        let routines = admin.routines().await?.into_iter();
        let routines = routines
            .map(|routine| pair(&[routine.name, routine.source.unwrap_or("execute".into())]));
        let cascade = |row: &Vec<String>| Cascade {
            parent: pair(row),
            child: pair(&row[2..]),
            on_delete: row[4] == "1",
            on_update: row[5] == "1",
        };
        Ok(Self {
            routines: routines.collect(),
            triggers: admin
                .ask(TRIGGERS)
                .await?
                .iter()
                .map(|row| pair(row))
                .collect(),
            cascades: admin
                .ask_at_length(CASCADES)
                .await?
                .iter()
                .map(cascade)
                .collect(),
        })
    }

    /// `statements` are all that will run, if that is known.
    pub fn reach(&self, statements: Option<&[String]>) -> Reach {
        let (mut called, mut triggers) = (BTreeSet::new(), self.triggers.clone());
        let (mut idle, mut acting) = (self.cascades.clone(), Vec::new());
        let classed = |sql: &String| {
            (
                sql.to_lowercase(),
                Effects::of(sql, Syntax::MySql).0 == Verb::Write,
            )
        };
        let mut waiting = Vec::from_iter(statements.unwrap_or_default().iter().map(classed));
        let (mut writes, mut is_known) = (Vec::new(), statements.is_some());
        while let Some((sql, may_write)) = waiting.pop() {
            // SQL that is built from strings can name any table.
            is_known &= !mentions(&sql, "execute");
            let is_named = |[name, _]: &mut [String; 2]| mentions(&sql, name);
            // A write through a view may delete or set whatever the statement does.
            let mut through_views = Vec::new();
            for [name, source] in self
                .routines
                .iter()
                .filter(|[name, _]| mentions(&sql, name))
            {
                let is_written_view = may_write && source.starts_with("select");
                let writes = is_written_view || WRITES.iter().any(|word| mentions(source, word));
                through_views.extend(is_written_view.then(|| format!("{sql}\n{source}")));
                waiting.extend(
                    called
                        .insert((name, writes))
                        .then(|| (source.clone(), writes)),
                );
            }
            if !may_write {
                continue;
            }
            waiting.extend(
                triggers
                    .extract_if(.., is_named)
                    .map(|[_, body]| (body, true)),
            );
            let acts = |cascade: &mut Cascade| {
                cascade.acts_on(&sql) || through_views.iter().any(|sql| cascade.acts_on(sql))
            };
            for cascade in idle.extract_if(.., acts) {
                let [table, column] = &cascade.child;
                waiting.push((format!("delete from {table} set {column} ="), true));
                acting.push(cascade);
            }
            writes.push(sql);
        }
        let unknown = idle
            .into_iter()
            .filter(|cascade| !is_known && (cascade.on_delete || cascade.on_update));
        let tables = |cascade: Cascade| [cascade.parent, cascade.child].map(|[table, _]| table);
        Reach {
            writes: is_known.then_some(writes),
            cascades: acting.into_iter().chain(unknown).map(tables).collect(),
        }
    }
}

impl Reach {
    pub fn may_change(&self, table: &str) -> bool {
        let name = table.to_lowercase();
        self.writes
            .as_ref()
            .is_none_or(|all| all.iter().any(|sql| mentions(sql, &name)))
    }

    /// Whether a foreign key may act on a change of this table, and whether one may change it.
    pub fn cascades(&self, table: &str) -> [bool; 2] {
        let name = table.to_lowercase();
        [0, 1].map(|side| self.cascades.iter().any(|tables| tables[side] == name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_reaches_what_it_can_change_and_no_further() {
        let pair = |pair: [&str; 2]| pair.map(String::from);
        let cascade = |parent, child| Cascade {
            parent: pair(parent),
            child: pair(child),
            on_delete: true,
            on_update: true,
        };
        let links = Links {
            routines: vec![
                pair(["pay", "update wallets set n = 1"]),
                pair(["people", "select * from users"]),
                pair(["any", "execute s"]),
            ],
            triggers: vec![pair(["stock", "insert into log values (1)"])],
            cascades: vec![
                cascade(["users", "id"], ["orders", "user_id"]),
                cascade(["orders", "id"], ["items", "order_id"]),
            ],
        };
        let all = "items log orders stock stock2 users wallets";
        for (script, expected) in [
            ("SELECT * FROM users FOR UPDATE; SELECT 1 FROM people", ""),
            ("SELECT pay(1) FROM orders", "wallets"),
            ("UPDATE Stock SET n = 1", "log stock"),
            (
                "UPDATE users SET name = 'a' WHERE id = 1; DELETE FROM stock2",
                "stock2 users",
            ),
            (
                "UPDATE users u SET name = 'a', u.`id` = 2",
                "items orders users",
            ),
            ("DELETE FROM orders WHERE id = 1", "items orders"),
            (
                "SELECT 1 FROM people; DELETE FROM people; SELECT 2 FROM people",
                "items orders users",
            ),
            ("CALL any()", all),
        ] {
            let reach = links.reach(Some(&Vec::from_iter(script.split("; ").map(String::from))));
            let changed = Vec::from_iter(all.split(' ').filter(|table| reach.may_change(table)));
            assert_eq!(changed.join(" "), expected, "{script}");
        }
    }
}
