//! MySQL's and MariaDB's log of changed rows, for the search for races.
//!
//! A trigger misses what a foreign key changes, and what a rollback leaves in a table without transactions.
//! A server with a binary log may also refuse to make one. Such a table is compared whole with a copy.

use std::collections::BTreeSet;

use async_trait::async_trait;

use super::reach::Links;
use crate::backend::sandbox::Diff;
use crate::model::{DataKind, Error};
use crate::script::{Syntax, TokenKind, Value, tokens};
use crate::systems::sql::Admin;
use crate::systems::sql::sandbox::{ChangeLog, WatchedTable, add_logged};

const LOG: &str = "lockbench_log";
const SETTINGS: &str = "SET @lockbench_restores = 1, foreign_key_checks = 0, time_zone = '+00:00', \
    sql_mode = 'NO_AUTO_VALUE_ON_ZERO,STRICT_ALL_TABLES,ALLOW_INVALID_DATES'";
const TRIGGERS: &str = "SELECT REPLACE(trigger_name, '`', '``'), event_object_table
    FROM information_schema.triggers WHERE trigger_schema = DATABASE() ORDER BY action_order";
const WITHOUT_TRANSACTIONS: &str = "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE() AND engine <> 'InnoDB'";
/// A purge rebuilds the table.
const MOST_ROWS_PURGED: u64 = 10_000;

#[derive(Default)]
pub struct MySqlLog {
    /// The tables that are compared after each run.
    untriggered: Vec<usize>,
    /// Those that are compared after a run in which a foreign key may have changed them, and their parents.
    children: Vec<usize>,
    parents: BTreeSet<usize>,
    /// How those tables are known to differ from their copies.
    state: Diff,
}

/// Splits a CREATE TRIGGER into what stands before its body, and the body.
fn head_and_body(create: &str) -> Option<(&str, &str)> {
    let words =
        Vec::from_iter(tokens(create, Syntax::MySql).filter(|token| token.kind == TokenKind::Word));
    let row = words
        .windows(2)
        .find(|pair| pair[0].is("EACH") && pair[1].is("ROW"))?[1];
    Some(create.split_at(row.start_in(create) + row.text.len()))
}

/// A trigger cannot be switched off, so it is made anew with a switch in it.
async fn add_switch(admin: &mut Admin, name: &str) -> Result<(), Error> {
    // The body in information_schema has lost the escapes of its strings.
    let shown = admin
        .ask(&format!("SHOW CREATE TRIGGER `{name}`"))
        .await?
        .concat();
    let (head, body) = (shown.get(2).and_then(|create| head_and_body(create)))
        .ok_or_else(|| Error::Server(format!("cannot find the body of the trigger `{name}`")))?;
    let (mode, body) = (&shown[1], body.trim_end().trim_end_matches(';'));
    admin
        .change(&format!("DROP TRIGGER `{name}`; SET sql_mode = '{mode}'"))
        .await?;
    admin
        .change(&format!(
            "{head} IF @lockbench_restores IS NULL THEN {body}\n; END IF"
        ))
        .await
}

fn values(table: &WatchedTable, row: &str) -> String {
    let hex = table
        .texts_of(row)
        .map(|text| format!("IFNULL(HEX({text}), 'N')"));
    format!("CONCAT_WS(',', {})", Vec::from_iter(hex).join(", "))
}

fn triggers(place: usize, table: &WatchedTable) -> [String; 3] {
    let [old, new] = [(-1, "OLD"), (1, "NEW")]
        .map(|(count, row)| format!("(UUID_SHORT(), {place}, {count}, {})", values(table, row)));
    [
        ("INSERT", new.clone()),
        ("UPDATE", format!("{old}, {new}")),
        ("DELETE", old),
    ]
    .map(|(event, rows)| {
        format!(
            "CREATE TRIGGER lockbench_{place}_{event} AFTER {event} ON {} FOR EACH ROW
                IF @lockbench_restores IS NULL THEN INSERT INTO {LOG} VALUES {rows}; END IF",
            table.sql_name
        )
    })
}

impl MySqlLog {
    fn compared(&self) -> impl Iterator<Item = usize> {
        self.untriggered.iter().chain(&self.children).copied()
    }

    fn note(&mut self, diff: &Diff) {
        for (table, row, count) in diff.iter() {
            if self.compared().any(|compared| compared == table) {
                self.state.add(table, row.clone(), count);
            }
        }
    }
}

#[async_trait(?Send)]
impl ChangeLog for MySqlLog {
    /// The text of a FLOAT has fewer digits than the number, and that of a TIMESTAMP depends on the session.
    fn columns(&self) -> &'static str {
        "SELECT t, c, qt, q, k,
            CASE WHEN d REGEXP 'binary|blob|geom|point|linestring|polygon' THEN 'bytes'
                WHEN d REGEXP 'int$|dec|float|double|bit' THEN 'number' WHEN d REGEXP 'date|time|year' THEN 'time' END,
            CONCAT('`', REPLACE(parent, '`', '``'), '`'), target,
            IF(e REGEXP 'auto_increment', CONCAT('ALTER TABLE ', qt, ' AUTO_INCREMENT = {next}'), ''),
            REPLACE(CONCAT('CONVERT(', CASE WHEN d REGEXP 'binary|blob|geom|point|linestring|polygon' THEN 'HEX(?)'
                WHEN d = 'bit' THEN '? + 0' WHEN d = 'float' THEN '? + 0e0'
                WHEN d = 'timestamp' THEN 'IFNULL(CONVERT_TZ(?, @@session.time_zone, ''+00:00''), ?)'
                ELSE '?' END, ' USING utf8mb4)'), '?', CONCAT('{row}.', q))
        FROM (SELECT table_name t, CONCAT('`', REPLACE(table_name, '`', '``'), '`') qt, column_name c,
                CONCAT('`', REPLACE(column_name, '`', '``'), '`') q, IF(column_key = 'PRI', '1', '0') k,
                CONVERT(data_type USING utf8mb4) d, CONVERT(extra USING utf8mb4) e, ordinal_position p
            FROM information_schema.columns WHERE table_schema = DATABASE() AND IFNULL(generation_expression, '') = ''
                AND table_name <> CONCAT(DATABASE(), '_signed') AND table_name IN (SELECT table_name
                    FROM information_schema.tables WHERE table_schema = DATABASE() AND table_type NOT IN ('VIEW', 'SEQUENCE'))) x
        LEFT JOIN (SELECT table_name kt, column_name kc, MIN(referenced_table_name) parent, MIN(referenced_column_name) target
            FROM information_schema.key_column_usage WHERE table_schema = DATABASE() AND referenced_table_name IS NOT NULL
            GROUP BY 1, 2) y ON kt = t AND kc = c
        ORDER BY t, p"
    }

    async fn install(
        &mut self,
        admin: &mut Admin,
        tables: &[WatchedTable],
        sql: Option<&[String]>,
    ) -> Result<(), Error> {
        let reach = Links::read(admin).await?.reach(sql);
        let own_triggers = admin.ask(TRIGGERS).await?;
        for row in own_triggers.iter().filter(|row| reach.may_change(&row[1])) {
            add_switch(admin, &row[0]).await?;
        }
        let log = format!(
            "CREATE TABLE {LOG} (id BIGINT UNSIGNED PRIMARY KEY, place INT, count INT, row_values LONGTEXT CHARSET ascii) ENGINE InnoDB"
        );
        admin.change(&format!("{SETTINGS}; {log}")).await?;
        let without_transactions = admin.ask(WITHOUT_TRANSACTIONS).await?.concat();
        for (place, table) in tables
            .iter()
            .enumerate()
            .filter(|(_, table)| reach.may_change(&table.name))
        {
            let mut is_triggered = !without_transactions.contains(&table.name);
            for trigger in triggers(place, table) {
                is_triggered = is_triggered && admin.change(&trigger).await.is_ok();
            }
            let [is_parent, is_child] = reach.cascades(&table.name);
            self.parents.extend(is_parent.then_some(place));
            match is_triggered {
                false => self.untriggered.push(place),
                true if is_child => self.children.push(place),
                true => continue,
            }
            let copy = format!(
                "CREATE TEMPORARY TABLE lockbench_copy_{place} SELECT {} AS r FROM {} t",
                values(table, "t"),
                table.sql_name
            );
            admin.change(&copy).await?;
        }
        Ok(())
    }

    async fn take(&mut self, admin: &mut Admin, tables: &[WatchedTable]) -> Result<Diff, Error> {
        let mut diff = Diff::default();
        let query = format!(
            "SELECT CONCAT(place, ''), CONCAT(count, ''), row_values FROM {LOG}; DELETE FROM {LOG}"
        );
        add_logged(&mut diff, admin.ask_at_length(&query).await?);
        let has_lost_row = |parent: &usize| {
            let is_referred_to = |column: &usize| {
                tables
                    .iter()
                    .flat_map(|table| &table.columns)
                    .any(|other| other.references == Some((*parent, *column)))
            };
            let updates = diff.updates(*parent, &tables[*parent]);
            let keeps_key = |[old, new]: &&[&Vec<_>; 2]| {
                !(0..old.len())
                    .filter(|column| old[*column] != new[*column])
                    .any(|column| is_referred_to(&column))
            };
            self.untriggered.contains(parent)
                || updates.iter().filter(keeps_key).count() < diff.rows(*parent, -1).count()
        };
        let children = self
            .children
            .iter()
            .filter(|_| self.parents.iter().any(has_lost_row));
        for place in Vec::from_iter(self.untriggered.iter().chain(children).copied()) {
            let (table, mut own) = (&tables[place], Diff::default());
            let query = format!(
                "SELECT '{place}', CONCAT(SUM(n), ''), MIN(r) FROM (SELECT {} AS r, 1 AS n FROM {} t
                    UNION ALL SELECT r, -1 FROM lockbench_copy_{place}) x GROUP BY SHA2(r, 256) HAVING SUM(n) <> 0",
                values(table, "t"),
                table.sql_name
            );
            add_logged(&mut own, admin.ask_at_length(&query).await?);
            for (_, row, count) in diff
                .iter()
                .chain(self.state.iter())
                .filter(|(table, ..)| *table == place)
            {
                own.add(place, row.clone(), -count);
            }
            diff.merge(&own, 1);
        }
        self.note(&diff);
        Ok(diff)
    }

    async fn apply(
        &mut self,
        admin: &mut Admin,
        _: &[WatchedTable],
        diff: &Diff,
        statements: &str,
    ) -> Result<(), Error> {
        match admin.change(&format!("BEGIN; {statements}; COMMIT")).await {
            Ok(()) => self.note(diff),
            Err(error) => return admin.change("ROLLBACK").await.and(Err(error)),
        }
        Ok(())
    }

    fn literal(&self, value: &str, kind: DataKind) -> String {
        match kind {
            DataKind::Bytes => format!("X'{value}'"),
            DataKind::Number => value.into(),
            DataKind::Text | DataKind::Time => Value::Text(value.into()).literal(Syntax::MySql),
        }
    }

    /// Text would otherwise be compared in any letter case.
    fn delete(&self, table: &WatchedTable, condition: &str) -> String {
        let condition = condition.replace(" USING utf8mb4) = ", " USING utf8mb4) = BINARY ");
        format!("DELETE FROM {} WHERE {condition} LIMIT 1", table.sql_name)
    }

    async fn purge(&self, admin: &mut Admin, table: &WatchedTable) -> Result<(), Error> {
        let name = &table.sql_name;
        let is_small = format!(
            "SELECT CONCAT(count(*) < {MOST_ROWS_PURGED}, '') FROM (SELECT 1 FROM {name} LIMIT {MOST_ROWS_PURGED}) x"
        );
        // A table with system versioning refuses, and keeps its deleted rows anyway.
        if admin.confirms(&is_small).await? {
            _ = admin.change(&format!("ALTER TABLE {name} FORCE")).await;
        }
        Ok(())
    }
}
