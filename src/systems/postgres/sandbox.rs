//! PostgreSQL's log of changed rows, for the search for races. It needs no right but owning the database.

use async_trait::async_trait;

use crate::backend::sandbox::Diff;
use crate::model::{DataKind, Error};
use crate::script::{Syntax, Value};
use crate::systems::sql::Admin;
use crate::systems::sql::sandbox::{ChangeLog, WatchedTable, add_logged};

const LOG: &str = "lockbench_search.log";
/// With these a value has one text, whatever the session that wrote it has set.
const FORMATS: [&str; 5] = [
    "datestyle = 'ISO'",
    "intervalstyle = 'postgres'",
    "timezone = 'UTC'",
    "extra_float_digits = 3",
    "bytea_output = 'hex'",
];
/// Dead rows of the log would slow each reading of it.
const READINGS_PER_VACUUM: u32 = 200;

/// Only a superuser may switch triggers, rules and keys off for a session. A key that is added as not valid
/// is enforced all the same, and is not checked against the rows that are there.
const SUSPENSIONS: &str = "
    SELECT coalesce(pg_partition_root(host), host)::text, format('ALTER TABLE %s DISABLE %s %I', host, kind, name),
        format('ALTER TABLE %s ENABLE %s %s %I', host,
            CASE state WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' END, kind, name)
    FROM (SELECT tgrelid::regclass, 'TRIGGER', tgname, tgenabled FROM pg_trigger WHERE NOT tgisinternal
        UNION ALL SELECT ev_class::regclass, 'RULE', rulename, ev_enabled FROM pg_rewrite WHERE ev_type <> '1'
    ) AS actions (host, kind, name, state) WHERE state <> 'D' AND (state <> 'O' OR current_setting('is_superuser') = 'off')
    UNION ALL
    SELECT coalesce(pg_partition_root(confrelid), confrelid::regclass)::text,
        format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
        format('ALTER TABLE %s ADD CONSTRAINT %I %s %s', conrelid::regclass, conname, pg_get_constraintdef(k.oid),
            CASE WHEN convalidated AND relkind = 'r' THEN 'NOT VALID' END)
    FROM pg_constraint k JOIN pg_class c ON c.oid = conrelid
    WHERE contype = 'f' AND conparentid = 0 AND current_setting('is_superuser') = 'off'";

#[derive(Default)]
pub struct PostgresLog {
    /// Each a table, and what goes before and after a change to it.
    suspensions: Vec<Vec<String>>,
    /// The tables that others inherit from, whose own rows alone are meant.
    parents: Vec<String>,
    is_superuser: bool,
    readings: u32,
}

fn triggers(place: usize, table: &WatchedTable) -> String {
    let values = |row: &str| {
        let hex = table
            .texts_of(row)
            .map(|text| format!("encode(convert_to({text}, 'UTF8'), 'hex')"));
        format!(
            "array_to_string(ARRAY[{}], ',', 'N')",
            Vec::from_iter(hex).join(", ")
        )
    };
    let (name, function, formats) = (
        &table.sql_name,
        format!("{LOG}_{place}()"),
        FORMATS.join(" SET "),
    );
    format!(
        "CREATE FUNCTION {function} RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET {formats} AS $lockbench$ BEGIN
            IF TG_OP = 'TRUNCATE' THEN INSERT INTO {LOG} SELECT {place}, -1, {all} FROM {name} lockbench_row; END IF;
            IF TG_OP IN ('UPDATE', 'DELETE') THEN INSERT INTO {LOG} VALUES ({place}, -1, {old}); END IF;
            IF TG_OP IN ('UPDATE', 'INSERT') THEN INSERT INTO {LOG} VALUES ({place}, 1, {new}); END IF;
            RETURN NULL;
        END $lockbench$;
        CREATE TRIGGER \"!lockbench\" AFTER INSERT OR UPDATE OR DELETE ON {name} FOR EACH ROW EXECUTE FUNCTION {function};
        CREATE TRIGGER \"!lockbench_truncate\" BEFORE TRUNCATE ON {name} EXECUTE FUNCTION {function}",
        all = values("lockbench_row"),
        old = values("OLD"),
        new = values("NEW"),
    )
}

#[async_trait(?Send)]
impl ChangeLog for PostgresLog {
    /// What the server itself defines has numbers below 16384.
    fn columns(&self) -> &'static str {
        "SELECT relname, attname, c.oid::regclass::text, quote_ident(attname), (attnum = ANY (indkey))::int::text,
            CASE WHEN typcategory = 'N' OR typcategory = 'B' THEN 'number' WHEN typcategory IN ('D', 'T') THEN 'time' END,
            parent, target,
            CASE WHEN attidentity <> '' OR atthasdef THEN
                'SELECT setval(' || quote_literal(pg_get_serial_sequence(c.oid::regclass::text, attname)) || ', {next}, false)' END,
            format('{row}.%I::text', attname)
        FROM pg_class c JOIN pg_attribute a ON attrelid = c.oid JOIN pg_type t ON t.oid = atttypid
            LEFT JOIN pg_index ON indrelid = c.oid AND indisprimary
            LEFT JOIN LATERAL (SELECT confrelid::regclass::text, p.attname::text FROM pg_constraint
                JOIN pg_attribute p ON p.attrelid = confrelid AND p.attnum = confkey[array_position(conkey, a.attnum)]
                WHERE conrelid = c.oid AND contype = 'f' AND conparentid = 0 LIMIT 1) AS key (parent, target) ON true
        WHERE relkind IN ('r', 'p') AND NOT relispartition AND c.oid >= 16384 AND relpersistence <> 't'
            AND pg_has_role(relowner, 'USAGE') AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
        ORDER BY c.oid, attnum"
    }

    async fn install(
        &mut self,
        admin: &mut Admin,
        tables: &[WatchedTable],
        _: Option<&[String]>,
    ) -> Result<(), Error> {
        self.suspensions = admin.ask(SUSPENSIONS).await?;
        self.parents = admin
            .ask("SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r' AND relhassubclass")
            .await?
            .concat();
        self.is_superuser = admin
            .confirms("SELECT current_setting('is_superuser')::bool::int::text")
            .await?;
        let database = admin.own_database().unwrap_or_default();
        let statements = format!(
            "ALTER DATABASE {database} SET synchronous_commit = off; CREATE SCHEMA lockbench_search;
            CREATE UNLOGGED TABLE {LOG} (place int, count int, row_values text) WITH (autovacuum_enabled = off)"
        );
        admin.change(&statements).await?;
        // One transaction can lock only so many tables.
        for chunk in Vec::from_iter(tables.iter().enumerate()).chunks(100) {
            let each = Vec::from_iter(chunk.iter().map(|(place, table)| triggers(*place, table)));
            admin.change(&each.join("; ")).await?;
        }
        Ok(())
    }

    async fn take(&mut self, admin: &mut Admin, _: &[WatchedTable]) -> Result<Diff, Error> {
        let mut diff = Diff::default();
        let query = format!(
            "SET LOCAL synchronous_commit = off; DELETE FROM {LOG} RETURNING place::text, count::text, row_values"
        );
        add_logged(&mut diff, admin.ask_at_length(&query).await?);
        self.readings += 1;
        // Behind a pooler each query is within a transaction, where no VACUUM can run.
        if self.readings.is_multiple_of(READINGS_PER_VACUUM) && !admin.is_pooled() {
            admin.change(&format!("VACUUM {LOG}")).await?;
        }
        Ok(diff)
    }

    /// Statements that are sent together are one transaction.
    async fn apply(
        &mut self,
        admin: &mut Admin,
        tables: &[WatchedTable],
        diff: &Diff,
        statements: &str,
    ) -> Result<(), Error> {
        let changed = Vec::from_iter(
            diff.tables()
                .into_iter()
                .map(|place| &tables[place].sql_name),
        );
        let suspended = |part: usize| {
            let own = self
                .suspensions
                .iter()
                .filter(|row| changed.contains(&&row[0]));
            String::from_iter(own.map(|row| format!("{}; ", row[part])))
        };
        let role = if self.is_superuser {
            "SET LOCAL session_replication_role = replica;"
        } else {
            ""
        };
        let all = format!(
            "SET LOCAL synchronous_commit = off; SET LOCAL {}; SET CONSTRAINTS ALL IMMEDIATE; {role} {}{statements}; {}DELETE FROM {LOG}",
            FORMATS.join("; SET LOCAL "),
            suspended(1),
            suspended(2)
        );
        admin.ask_of_every_row(&all).await.map(drop)
    }

    fn literal(&self, value: &str, _: DataKind) -> String {
        Value::Text(value.into()).literal(Syntax::Postgres)
    }

    fn delete(&self, table: &WatchedTable, condition: &str) -> String {
        let only = if self.parents.contains(&table.sql_name) {
            "ONLY "
        } else {
            ""
        };
        let name = format!("{only}{}", table.sql_name);
        match table.key[..] {
            [] => format!(
                "DELETE FROM {name} WHERE ctid = (SELECT max(ctid) FROM {name} WHERE {condition}) AND {condition}"
            ),
            _ => format!("DELETE FROM {name} WHERE {condition}"),
        }
    }

    fn insert_option(&self) -> &'static str {
        "OVERRIDING SYSTEM VALUE"
    }
}
