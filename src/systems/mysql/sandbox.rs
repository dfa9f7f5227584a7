//! MySQL's and MariaDB's part in the search for races.

use async_trait::async_trait;

use crate::model::Error;
use crate::script::{Syntax, TokenKind, tokens};
use crate::systems::sql::Admin;
use crate::systems::sql::sandbox::{SandboxSql, WatchedTable};

pub struct MySqlSandbox;

const TRIGGERS: &str = "SELECT REPLACE(trigger_name, '`', '``') FROM information_schema.triggers
    WHERE trigger_schema = DATABASE() ORDER BY action_order";

/// Splits a CREATE TRIGGER into what stands before its body, and the body.
fn head_and_body(create: &str) -> Option<(&str, &str)> {
    let words =
        Vec::from_iter(tokens(create, Syntax::MySql).filter(|token| token.kind == TokenKind::Word));
    let row = words
        .windows(2)
        .find(|pair| pair[0].is("EACH") && pair[1].is("ROW"))?[1];
    Some(create.split_at(row.start_in(create) + row.text.len()))
}

#[async_trait(?Send)]
impl SandboxSql for MySqlSandbox {
    fn syntax(&self) -> Syntax {
        Syntax::MySql
    }

    fn columns(&self) -> &'static str {
        "SELECT t, c, CONCAT('`', REPLACE(t, '`', '``'), '`'), q, k, REPLACE(CASE
                WHEN d REGEXP 'binary|blob|geom|point|linestring|polygon'
                    THEN 'IFNULL(CONCAT(''X'''''', HEX(?), ''''''''), ''NULL'')'
                WHEN d = 'bit' THEN 'IFNULL(CONCAT(? + 0, ''''), ''NULL'')'
                ELSE 'CONVERT(QUOTE(?) USING utf8mb4)' END, '?', CONCAT('{row}.', q)),
            IF(d REGEXP '^(tiny|small|medium|big)?int$|dec|float|double|bit|date|time|year', '1', '0')
        FROM (SELECT table_name t, column_name c, CONCAT('`', REPLACE(column_name, '`', '``'), '`') q,
                IF(column_key = 'PRI', '1', '0') k, CONVERT(data_type USING utf8mb4) d, ordinal_position p
            FROM information_schema.columns WHERE table_schema = DATABASE() AND IFNULL(generation_expression, '') = ''
                AND table_name IN (SELECT table_name FROM information_schema.tables
                    WHERE table_schema = DATABASE() AND table_type = 'BASE TABLE')) x
        ORDER BY t, p"
    }

    fn indirect_writes(&self) -> &'static str {
        "SELECT action_statement FROM information_schema.triggers WHERE trigger_schema = DATABASE();
        SELECT routine_definition FROM information_schema.routines WHERE routine_schema = DATABASE();
        SELECT view_definition FROM information_schema.views WHERE table_schema = DATABASE();
        SELECT table_name FROM information_schema.referential_constraints WHERE constraint_schema = DATABASE()
            AND CONCAT(update_rule, delete_rule) REGEXP 'CASCADE|SET'"
    }

    /// A trigger cannot be switched off, so each is made anew with a switch in it.
    async fn prepare(&self, admin: &mut Admin, _: &str) -> Result<Vec<[String; 3]>, Error> {
        for name in admin.ask(TRIGGERS).await?.concat() {
            // The body in information_schema has lost the escapes of its strings.
            let shown = admin
                .ask(&format!("SHOW CREATE TRIGGER `{name}`"))
                .await?
                .concat();
            let (head, body) = shown
                .get(2)
                .and_then(|create| head_and_body(create))
                .ok_or_else(|| {
                    Error::Server(format!("cannot find the body of the trigger `{name}`"))
                })?;
            let (mode, body) = (&shown[1], body.trim_end().trim_end_matches(';'));
            admin
                .change(&format!("DROP TRIGGER `{name}`; SET sql_mode = '{mode}'"))
                .await?;
            admin
                .change(&format!(
                    "{head} IF @lockbench_restores IS NULL THEN {body}\n; END IF"
                ))
                .await?;
        }
        let settings = "SET @lockbench_restores = 1, foreign_key_checks = 0, sql_mode = 'NO_AUTO_VALUE_ON_ZERO'";
        admin.change(settings).await.map(|()| Vec::new())
    }

    fn copy(&self, table: &WatchedTable) -> String {
        let (WatchedTable { name, copy, .. }, columns) = (table, table.columns.join(", "));
        format!(
            "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO'; CREATE TABLE {copy} LIKE {name}; \
             INSERT INTO {copy} ({columns}) SELECT {columns} FROM {name}"
        )
    }

    /// An invisible column without an index changes neither what a statement sees nor what it locks.
    async fn mark(&self, admin: &mut Admin, table: &WatchedTable) -> Result<String, Error> {
        let (name, column) = (&table.name, "lockbench_written TIMESTAMP NULL");
        let change = format!(
            "ALTER TABLE {name} ADD {column} INVISIBLE; ALTER TABLE {name} MODIFY {column} \
             DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP INVISIBLE"
        );
        admin
            .change(&change)
            .await
            .map(|()| "t.lockbench_written IS NOT NULL".into())
    }

    fn purge(&self, table: &str) -> Option<String> {
        Some(format!("ALTER TABLE {table} FORCE"))
    }

    fn transaction(&self) -> [&'static str; 2] {
        ["BEGIN", "COMMIT"]
    }

    fn delete_one(&self, table: &str, condition: &str) -> String {
        format!("DELETE FROM {table} WHERE {condition} LIMIT 1")
    }

    fn insert_option(&self) -> &'static str {
        ""
    }
}
