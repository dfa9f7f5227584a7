//! A trial's database on MySQL, which can copy one only row by row.
//!
//! So the tables move from each trial's database to the next, and the template keeps the fresh rows
//! only of those that a trial may change. If it may change all, they are simply copied.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;

use super::MYSQL;
use super::databases::{SIGNED, Session};
use super::reach::Links;
use crate::address::Address;
use crate::backend::{Copier, CopyOrder};
use crate::model::{Error, Joined};
use crate::systems::sql::Admin;

/// Takes every row as it is: a zero in an AUTO_INCREMENT column, a date that strict mode refuses.
const COPYING: &str = "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES', time_zone = \
                       '+00:00', foreign_key_checks = 0, sql_quote_show_create = 1";
/// MySQL would otherwise answer from a cache that is a day old.
const FRESH_TIMES: &str = "SET @lockbench = 0 /*!80003 , information_schema_stats_expiry = 0 */";

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// How to make each object of the template again.
#[derive(Default)]
struct Definitions {
    tables: Vec<Table>,
    /// Each with the mode in which it was made, and its CREATE.
    routines: Vec<[String; 2]>,
    triggers: Vec<[String; 2]>,
    /// Each with its name.
    views: Vec<[String; 2]>,
    links: Links,
}

struct Table {
    name: String,
    /// Unlike CREATE TABLE … LIKE, this has the foreign keys and the next AUTO_INCREMENT.
    create: String,
    columns: String,
    /// A sequence, or a part of a MERGE table, changes without being named.
    can_move: bool,
}

impl Definitions {
    async fn read(session: &mut Session, server: &Address, template: &str) -> Result<Self, Error> {
        // MariaDB's sequences come first, as a column's default may use one.
        let objects = format!(
            "SELECT table_name, table_type, IFNULL(engine, '') FROM information_schema.tables WHERE table_schema = \
             '{template}' AND table_name <> '{template}{SIGNED}' ORDER BY table_type <> 'SEQUENCE', 1"
        );
        let columns = format!(
            "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = \
             '{template}' AND COALESCE(generation_expression, '') = '' ORDER BY ordinal_position"
        );
        let routines = format!(
            "SELECT routine_type, routine_name FROM information_schema.routines WHERE \
             routine_schema = '{template}' ORDER BY 1"
        );
        let mut admin = Admin::connect(&MYSQL, server.in_database(template).first()).await?;
        let mut all = Self {
            links: Links::read(&mut admin).await?,
            ..Self::default()
        };
        let columns = session.rows::<2>(&columns).await?;
        let (objects, routines) = (
            session.rows(&objects).await?,
            session.rows(&routines).await?,
        );
        let triggers = triggers_in(session, template).await?;
        let mut show = async |kind: &str, name: &str| {
            let query = format!("SHOW CREATE {kind} {template}.{}", quoted(name));
            let mut shown = session.ask(&query).await?.concat().into_iter().skip(1);
            Ok::<_, Error>([(); 2].map(|()| shown.next().unwrap_or_default()))
        };
        for [name, kind, engine] in objects {
            let [create, _] = show(if kind == "VIEW" { "VIEW" } else { "TABLE" }, &name).await?;
            let own = columns.iter().filter(|[owner, _]| *owner == name);
            let columns = own.map(|[_, column]| quoted(column)).joined(", ");
            match kind.as_str() {
                "VIEW" => all.views.push([name, create]),
                _ => all.tables.push(Table {
                    name,
                    create,
                    columns,
                    can_move: kind == "BASE TABLE" && engine == "InnoDB",
                }),
            }
        }
        for [kind, name] in routines {
            all.routines.push(show(&kind, &name).await?);
        }
        for [name] in triggers {
            all.triggers.push(show("TRIGGER", &name).await?);
        }
        Ok(all)
    }
}

async fn triggers_in(session: &mut Session, database: &str) -> Result<Vec<[String; 1]>, Error> {
    let query = format!(
        "SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = '{database}' ORDER BY action_order"
    );
    session.rows(&query).await
}

/// When each table was last written, of those of which the server knows that.
async fn update_times(
    session: &mut Session,
    database: &str,
) -> Result<BTreeMap<String, String>, Error> {
    let query = format!(
        "{FRESH_TIMES}; SELECT table_name, CONCAT(update_time, '') FROM information_schema.tables \
         WHERE table_schema = '{database}' AND update_time IS NOT NULL"
    );
    let rows = session.rows::<2>(&query).await?.into_iter();
    Ok(rows.map(|[table, time]| (table, time)).collect())
}

/// The copy that has the template's tables.
struct Holder {
    database: String,
    may_have_changed: BTreeSet<String>,
    update_times: BTreeMap<String, String>,
}

pub struct MySqlCopier {
    template: String,
    definitions: Option<Definitions>,
    holder: Option<Holder>,
    /// Once the tables have moved: those whose fresh rows the template has.
    saved: BTreeSet<String>,
}

impl MySqlCopier {
    pub fn new(template: String) -> Self {
        let (definitions, holder, saved) = Default::default();
        Self {
            template,
            definitions,
            holder,
            saved,
        }
    }
}

/// The making of one copy.
struct Copy<'a> {
    /// It is in the new database.
    session: Session,
    template: &'a str,
    name: &'a str,
    definitions: &'a Definitions,
    order: &'a CopyOrder<'a>,
}

impl Copy<'_> {
    /// Runs a definition, with the new database wherever it names the template.
    async fn define(&mut self, create: &str) -> Result<(), Error> {
        let create = create.replace(&quoted(self.template), &quoted(self.name));
        self.session.ask(&create).await.map(drop)
    }

    async fn take_tables(&mut self, from: &str) -> Result<(), Error> {
        (self.order.tell)("moving the tables to a new database");
        self.session.end_others_in(from).await?;
        // A table with a trigger cannot leave its database.
        for [trigger] in triggers_in(&mut self.session, from).await? {
            self.session
                .ask(&format!("DROP TRIGGER {from}.{}", quoted(&trigger)))
                .await?;
        }
        let names = self
            .definitions
            .tables
            .iter()
            .map(|table| quoted(&table.name));
        let moves = names
            .map(|table| format!("{from}.{table} TO {table}"))
            .joined(", ");
        let rename = format!("SET foreign_key_checks = 1; RENAME TABLE {moves}; {COPYING}");
        self.session.ask(&rename).await.map(drop)
    }

    /// Gives the tables that are `wanted` their fresh rows; or with `saves`, gives their rows to the template.
    async fn copy_tables(&mut self, wanted: &BTreeSet<String>, saves: bool) -> Result<(), Error> {
        let tables = self
            .definitions
            .tables
            .iter()
            .filter(|table| wanted.contains(&table.name));
        for (place, table) in tables.enumerate() {
            (self.order.tell)(&format!("copying table {} of {}", place + 1, wanted.len()));
            let copied = self.copy_table(table, saves).await;
            copied.map_err(|error| error.context(format!("the table {}", table.name)))?;
        }
        Ok(())
    }

    async fn copy_table(&mut self, table: &Table, saves: bool) -> Result<(), Error> {
        let (own, columns) = (quoted(&table.name), &table.columns);
        let fresh = format!("{}.{own}", self.template);
        let (from, to) = if saves {
            (&own, &fresh)
        } else {
            (&fresh, &own)
        };
        if saves {
            self.session
                .ask(&format!("CREATE TABLE {fresh} LIKE {own}"))
                .await?;
        } else {
            self.session
                .ask(&format!("DROP TABLE IF EXISTS {own}"))
                .await?;
            self.define(&table.create).await?;
        }
        let insert = format!("INSERT INTO {to} ({columns}) SELECT {columns} FROM {from}");
        self.session.ask(&insert).await.map(drop)
    }

    /// Or the server would plan for empty tables, until it counts them during the trial.
    async fn analyze(&mut self, tables: &BTreeSet<String>) -> Result<(), Error> {
        if !tables.is_empty() {
            let names = tables.iter().map(|table| quoted(table)).joined(", ");
            self.session.ask(&format!("ANALYZE TABLE {names}")).await?;
        }
        Ok(())
    }

    /// A routine or trigger keeps the mode in which it was made.
    async fn programs(&mut self, all: &[[String; 2]]) -> Result<(), Error> {
        for [mode, create] in all {
            self.session
                .ask(&format!("SET sql_mode = '{mode}'"))
                .await?;
            self.define(create).await?;
        }
        self.session.ask(COPYING).await.map(drop)
    }

    /// One may be built on another, so those that fail are tried again after the rest.
    async fn views(&mut self) -> Result<(), Error> {
        let mut waiting = Vec::from_iter(&self.definitions.views);
        while !waiting.is_empty() {
            let (mut failed, mut last_error) = (Vec::new(), None);
            for view @ [name, create] in waiting.iter().copied() {
                if let Err(error) = self.define(create).await {
                    failed.push(view);
                    last_error = Some(error.context(format!("the view {name}")));
                }
            }
            if let Some(error) = last_error.filter(|_| failed.len() == waiting.len()) {
                return Err(error);
            }
            waiting = failed;
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Copier for MySqlCopier {
    async fn copy(
        &mut self,
        server: &Address,
        name: &str,
        order: &CopyOrder<'_>,
    ) -> Result<bool, Error> {
        let mut session = Session::connect(server.in_database(name).first()).await?;
        session.ask(COPYING).await?;
        let template = &self.template;
        let definitions = match &mut self.definitions {
            Some(known) => known,
            unread => unread.insert(Definitions::read(&mut session, server, template).await?),
        };
        let all = BTreeSet::from_iter(definitions.tables.iter().map(|table| table.name.clone()));
        let reach = definitions.links.reach(order.sql);
        let may_change =
            BTreeSet::from_iter(all.iter().filter(|table| reach.may_change(table)).cloned());
        let can_move = definitions.tables.iter().all(|table| table.can_move);
        let moves = self.holder.is_some() || (can_move && may_change != all);
        let mut copy = Copy {
            session,
            template,
            name,
            definitions,
            order,
        };
        let new = match self.holder.take() {
            Some(holder) => {
                let times = update_times(&mut copy.session, &holder.database).await?;
                let mut unchanged = all.difference(&holder.may_have_changed);
                let has_changed = |table: &&String| {
                    times
                        .get(*table)
                        .is_some_and(|time| holder.update_times.get(*table) != Some(time))
                };
                if let Some(table) = unchanged.find(has_changed) {
                    return Err(Error::Server(format!(
                        "the last trial changed {table}, which its SQL does not name"
                    )));
                }
                copy.take_tables(&holder.database).await?;
                copy.copy_tables(&holder.may_have_changed, false).await?;
                holder.may_have_changed
            }
            None if moves => copy.take_tables(template).await.map(|()| all)?,
            None => copy.copy_tables(&all, false).await.map(|()| all)?,
        };
        if moves {
            copy.copy_tables(&(&may_change - &self.saved), true).await?;
            self.saved.extend(may_change.clone());
        }
        copy.analyze(&new).await?;
        copy.programs(&copy.definitions.routines).await?;
        copy.views().await?;
        // They come last, so that copying the rows fires none.
        copy.programs(&copy.definitions.triggers).await?;
        if moves {
            self.holder = Some(Holder {
                database: name.into(),
                may_have_changed: may_change,
                update_times: update_times(&mut copy.session, name).await?,
            });
        }
        copy.session.0.close().await;
        Ok(moves)
    }
}
