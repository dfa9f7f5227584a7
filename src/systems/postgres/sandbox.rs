//! PostgreSQL's part in the search for races. It needs no right but owning the database.

use async_trait::async_trait;

use crate::model::Error;
use crate::script::Syntax;
use crate::systems::sql::Admin;
use crate::systems::sql::sandbox::{SandboxSql, WatchedTable};

pub struct PostgresSandbox;

/// Only a superuser may switch triggers and rules off for a session. A key that is added as not valid
/// is enforced all the same, and is not checked against the rows that are there.
const SUSPENSIONS: &str = "
    SELECT coalesce(pg_partition_root(host), host)::text, format('ALTER TABLE %s DISABLE %s %I', host, kind, name),
        format('ALTER TABLE %s ENABLE %s %s %I', host,
            CASE state WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' END, kind, name)
    FROM (SELECT tgrelid::regclass, 'TRIGGER', tgname, tgenabled FROM pg_trigger WHERE NOT tgisinternal
        UNION ALL SELECT ev_class::regclass, 'RULE', rulename, ev_enabled FROM pg_rewrite WHERE ev_type <> '1'
    ) AS actions (host, kind, name, state) WHERE state <> 'D'
    UNION ALL
    SELECT confrelid::regclass::text, format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
        format('ALTER TABLE %s ADD CONSTRAINT %I %s %s', conrelid::regclass, conname, pg_get_constraintdef(k.oid),
            CASE WHEN convalidated AND relkind = 'r' THEN 'NOT VALID' END)
    FROM pg_constraint k JOIN pg_class c ON c.oid = conrelid WHERE contype = 'f' AND conparentid = 0";

#[async_trait(?Send)]
impl SandboxSql for PostgresSandbox {
    fn syntax(&self) -> Syntax {
        Syntax::Postgres
    }

    /// What the server itself defines has numbers below 16384.
    fn columns(&self) -> &'static str {
        "SELECT relname, attname, c.oid::regclass::text, quote_ident(attname), (attnum = ANY (indkey))::int::text,
            format('quote_nullable({row}.%I)', attname),
            (SELECT (typcategory IN ('N', 'B', 'D', 'T'))::int::text FROM pg_type WHERE oid = atttypid)
        FROM pg_class c JOIN pg_attribute ON attrelid = c.oid LEFT JOIN pg_index ON indrelid = c.oid AND indisprimary
        WHERE relkind IN ('r', 'p') AND NOT relispartition AND c.oid >= 16384 AND relpersistence <> 't'
            AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
        ORDER BY c.oid, attnum"
    }

    fn indirect_writes(&self) -> &'static str {
        "SELECT CASE prosrc WHEN '' THEN pg_get_functiondef(oid) ELSE prosrc END FROM pg_proc WHERE oid >= 16384
        UNION ALL SELECT pg_get_ruledef(oid) FROM pg_rewrite WHERE oid >= 16384
        UNION ALL SELECT conrelid::regclass::text FROM pg_constraint
            WHERE confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd')"
    }

    async fn prepare(&self, admin: &mut Admin, database: &str) -> Result<Vec<[String; 3]>, Error> {
        admin
            .change(&format!(
                "ALTER DATABASE {database} SET synchronous_commit = off"
            ))
            .await?;
        let rows = admin.ask(SUSPENSIONS).await?.into_iter();
        Ok(rows.filter_map(|row| row.try_into().ok()).collect())
    }

    fn copy(&self, table: &WatchedTable) -> String {
        let WatchedTable {
            name,
            copy,
            columns,
            key,
            ..
        } = table;
        let key = Vec::from_iter(key.iter().map(|place| columns[*place].as_str())).join(", ");
        let index = (!key.is_empty()).then(|| format!("CREATE INDEX ON {copy} ({key}); "));
        let (columns, index) = (columns.join(", "), index.unwrap_or_default());
        format!(
            "CREATE UNLOGGED TABLE {copy} AS SELECT {columns} FROM {name}; {index}ANALYZE {copy}"
        )
    }

    /// Of an equation the planner expects few rows, and so looks each up in the copy.
    async fn mark(&self, admin: &mut Admin, _: &WatchedTable) -> Result<String, Error> {
        let now = admin
            .ask("SELECT (txid_current() % 4294967296)::text")
            .await?
            .concat()
            .concat();
        Ok(format!(
            "sign(age(t.xmin) - (SELECT age('{now}'::xid))) = -1"
        ))
    }

    /// Statements that are sent together are one transaction.
    fn transaction(&self) -> [&'static str; 2] {
        [
            "SET LOCAL synchronous_commit = off; SET CONSTRAINTS ALL IMMEDIATE",
            "",
        ]
    }

    fn delete_one(&self, table: &str, condition: &str) -> String {
        format!(
            "DELETE FROM {table} WHERE ctid = (SELECT max(ctid) FROM {table} WHERE {condition}) AND {condition}"
        )
    }

    fn insert_option(&self) -> &'static str {
        "OVERRIDING SYSTEM VALUE"
    }
}
