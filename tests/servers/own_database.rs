//! The run's own databases: that its connections are really there, and what they have and see there.

use lockbench::unstable::Topology;
use serde_json::Value;

use crate::common::*;
use crate::lab::{Server, sql_at};

const STOCK: &str = "DROP TABLE IF EXISTS stock;
CREATE TABLE stock (id INT PRIMARY KEY, tenant INT, sold INT);
INSERT INTO stock VALUES (1, 1, 0), (2, 2, 0);";
const SELL: &str = "UPDATE stock SET sold = sold + 1 WHERE id = 1;";
const SELL_WITH_A_RACE: &str = "BEGIN;
SELECT sold FROM stock WHERE id = 1 \\gset
UPDATE stock SET sold = :sold + 1 WHERE id = 1;
COMMIT;";
const NO_SEARCH: &str = "verify.budget = '0s'\nstrategy.as-written = {}";

fn workspace(schema: &str, script: &str, rest: &str) -> Workspace {
    let workspace = Workspace::with(&format!(
        "store.schema = 'schema.sql'
        load = {{ clients = 2, warmup = '0s', duration = '150ms', trials = 1 }}
        operation.sell.script = 'sell.sql'
        {rest}"
    ));
    workspace.write("schema.sql", format!("{STOCK}\n{schema}"));
    workspace.write("sell.sql", script);
    workspace
}

fn in_database(url: &str, name: &str) -> String {
    let mut url = url::Url::parse(url).unwrap();
    url.set_path(name);
    url.into()
}

fn database_of(server: &Server) -> String {
    server.sql("SELECT current_database()").remove(0)
}

/// The flags for a new PostgreSQL user who may make databases, and no more.
fn ordinary_user(server: &Server) -> String {
    let name = format!("user_of_{}", database_of(server));
    server.sql(&format!("CREATE USER {name} CREATEDB PASSWORD 'secret'"));
    let url = server.url_as(&format!("{name}:secret"));
    format!("--set store.kind=postgres --postgres {url}")
}

/// A PgBouncer with these lines in place of its `*` line. `{server}` is the server.
fn pooler_with(lines: &str) -> Server {
    Server::deployed("postgres", Topology::Pooled, |folder, _| {
        let file = folder.join("pgbouncer.ini");
        let settings = std::fs::read_to_string(&file).unwrap();
        let line = settings.lines().nth(1).unwrap();
        let lines = lines.replace("{server}", line.strip_prefix("* = ").unwrap());
        std::fs::write(file, settings.replace(line, &lines)).unwrap();
    })
}

#[test]
fn a_pooler_that_leads_a_new_name_to_another_database_is_refused_before_any_write() {
    // Only the template of run `b` is reached, so that its copies are what goes astray.
    let server = pooler_with(
        "postgres = {server}\nlockbench_b_900000000001 = {server}\n* = {server} dbname=shop",
    );
    server.sql("CREATE DATABASE shop");
    let shop = in_database(server.url(), "shop");
    sql_at(&shop, "CREATE TABLE stock AS SELECT 1 AS id, 77 AS sold");
    let state = "SELECT stock::text FROM stock
        UNION ALL SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace
        UNION ALL SELECT setconfig::text FROM pg_db_role_setting
        UNION ALL SELECT datname FROM pg_database WHERE datname LIKE 'lockbench%'";
    let workspace = workspace("", SELL, "store.prepared = false\nstrategy.as-written = {}");
    for command in [
        "run w.toml --run-id a",
        "run w.toml --run-id b --set verify.budget=0s",
        "verify w.toml --run-id b --hazard race",
    ] {
        workspace
            .run(&format!(
                "{command} --set store.kind=postgres --postgres {shop}"
            ))
            .exits(3)
            .says("put the connection in the database `shop`")
            .says("Give the server's own URL");
        assert_eq!(sql_at(&shop, state), ["(1,77)", "stock"]);
    }
}

#[test]
fn a_database_of_the_right_name_on_another_server_is_refused() {
    let other = Server::shared("postgres");
    let name = "lockbench_twin_900000000001";
    other.sql(&format!("CREATE DATABASE {name}"));
    let url = url::Url::parse(other.url()).unwrap();
    let (port, password) = (url.port().unwrap(), url.password().unwrap());
    let server = pooler_with(&format!(
        "postgres = {{server}}\n* = host=127.0.0.1 port={port} user=postgres password={password}"
    ));
    let workspace = workspace("", SELL, NO_SEARCH);
    let flags = format!(
        "--run-id twin --set store.prepared=false {}",
        server.flags()
    );
    workspace
        .run(&format!("run w.toml {flags}"))
        .exits(3)
        .says("which this run did not make");
    let twin = in_database(other.url(), name);
    assert_eq!(sql_at(&twin, "SELECT to_regclass('stock')::text"), [""]);

    // As the URL's database, it is the user's, whatever its name looks like.
    workspace
        .run(&format!(
            "run w.toml --set store.kind=postgres --postgres {twin}"
        ))
        .exits(0);
    other.sql(&format!("DROP DATABASE {name} WITH (FORCE)"));
}

#[test]
fn a_mysql_that_moves_each_session_to_another_database_is_refused_before_any_write() {
    let setup = r"CREATE USER app@'127.0.0.1' IDENTIFIED BY 'secret';
        GRANT ALL ON `lockbench\_%`.* TO app@'127.0.0.1';
        GRANT ALL ON lockbench.* TO app@'127.0.0.1';
        SET GLOBAL init_connect = 'USE lockbench';";
    for server in Server::each_mysql(setup) {
        server.sql("CREATE TABLE stock AS SELECT 1 AS id, '77' AS sold");
        let url = server.url_as("app:secret");
        workspace("", SELL, NO_SEARCH)
            .run(&format!("run w.toml --set store.kind=mysql --mysql {url}"))
            .exits(3)
            .says("put the connection in the database `lockbench`");
        let state = r"SELECT sold FROM stock; SHOW TABLES; SHOW DATABASES LIKE 'lockbench\_%'";
        assert_eq!(sql_at(&url, state), ["77", "stock"]);
    }
}

const POLICIES: &str = "CREATE VIEW sales AS SELECT * FROM stock;
ALTER TABLE stock ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY own ON stock USING (tenant::text = current_setting('app.tenant', true));
CREATE POLICY some_tenant ON stock AS RESTRICTIVE USING (current_setting('app.tenant', true) <> '');";
const NOTHING_SOLD: &str = "check.unsold.empty = 'SELECT id FROM sales WHERE sold > 0 -- any'";

/// The script as tenant 1, which fails if it sees another tenant's row.
fn as_tenant(script: &str) -> String {
    format!("SET app.tenant = '1';\nSELECT 1 / (count(*) = 1)::int FROM stock;\n{script}")
}

#[test]
fn checks_and_the_search_see_the_rows_that_policies_hide_from_the_scripts() {
    let server = Server::shared("postgres");
    let flags = ordinary_user(&server);
    let checked = workspace(
        POLICIES,
        &as_tenant(SELL),
        &format!("{NO_SEARCH}\n{NOTHING_SOLD}"),
    );
    let result = checked
        .run(&format!("run w.toml --json {flags}"))
        .exits(4)
        .json();
    let cell = &result["cells"][0];
    assert_eq!(cell["audit"]["checks"]["unsold"]["verdict"], "violated");
    assert_eq!(figure(cell, "outcomes.failed"), 0.0);

    let rest = "strategy.as-written = { use = 'row-lock', lines = [] }
        check.both.empty = 'SELECT 1 FROM sales HAVING count(*) <> 2 -- rows'";
    for (script, code) in [(SELL_WITH_A_RACE, 4), (SELL, 0)] {
        workspace(POLICIES, &as_tenant(script), rest)
            .run(&format!("verify w.toml --hazard race {flags}"))
            .exits(code);
    }
}

#[test]
fn a_check_beside_a_service_sees_every_row_too() {
    let server = Server::shared("postgres");
    let workspace = workspace(POLICIES, "", "");
    let workload = format!(
        "store.schema = 'schema.sql'
        operation.add.kind = 'increment'
        keys.count = 2
        load = {{ clients = 2, warmup = '0s', duration = '150ms', trials = 1 }}
        check.both.empty = 'SELECT 1 FROM sales HAVING count(*) <> 2'
        [strategy.http]
        command = ['python3', '{ROOT}/tests/programs/service.py', 'sound']
        url = 'http://127.0.0.1:{{port}}/add'
        body = '{{\"key\": {{key}}, \"id\": {{id}}}}'"
    );
    workspace.write("w.toml", workload);
    let command = format!("run w.toml --json {}", ordinary_user(&server));
    let result = workspace.run(&command).exits(0).json();
    assert_eq!(
        result["cells"][0]["audit"]["checks"]["both"]["verdict"],
        "valid"
    );
}

#[test]
fn a_check_that_a_policy_would_filter_in_existing_tables_is_refused_before_any_load() {
    let server = Server::shared("postgres");
    let flags = ordinary_user(&server);
    server.sql(&format!(
        "{STOCK}{POLICIES} GRANT ALL ON stock, sales TO PUBLIC"
    ));
    let rest = format!("{NO_SEARCH}\n{}", NOTHING_SOLD.replace("sales", "stock"));
    let workspace = workspace("", &as_tenant(SELL), &rest);
    let workload = workspace.read("w.toml");
    workspace.write(
        "w.toml",
        workload.replace("schema = 'schema.sql'", "existing = true"),
    );
    let owner = format!(
        "ALTER TABLE stock OWNER TO user_of_{}",
        database_of(&server)
    );
    for change in ["", &owner] {
        server.sql(change);
        workspace
            .run(&format!("run w.toml --yes {flags}"))
            .exits(2)
            .says("check.unsold")
            .says("BYPASSRLS");
        assert_eq!(server.sql("SELECT sum(sold)::text FROM stock"), ["0"]);
    }
}

#[test]
fn the_settings_and_the_encoding_of_the_urls_database_reach_the_clients() {
    let server = Server::shared("postgres");
    let (flags, first) = (ordinary_user(&server), database_of(&server));
    let home = format!("{first}_latin");
    server.sql(&format!(
        "CREATE DATABASE {home} TEMPLATE template0 ENCODING 'LATIN1'"
    ));
    server.sql(&format!(
        "ALTER DATABASE {home} SET default_transaction_isolation = 'repeatable read';
        ALTER DATABASE {home} SET search_path = 'a, b''s', public;
        ALTER DATABASE {home} SET deadlock_timeout = '3s';
        ALTER DATABASE {home} SET synchronous_commit = local;
        ALTER ROLE user_of_{first} IN DATABASE {home} SET synchronous_commit = off"
    ));
    let script = r#"SELECT 1 / (current_setting('search_path') = '"a, b''s", public'
        AND current_setting('server_encoding') = 'LATIN1')::int;"#;
    let ran = workspace("", script, NO_SEARCH)
        .run(&format!("run w.toml --json {flags}?dbname={home}"))
        .exits(0)
        .says("may not give to another (deadlock_timeout)");
    let result = ran.json();
    assert!(figure(&result, "cells.0.outcomes.committed") > 0.0);
    let recorded = &result["environment"]["servers"][0]["durability"];
    assert_eq!(
        *recorded,
        result["cells"][0]["trials"][0]["session_settings"]
    );
    assert_eq!(
        [
            "default_transaction_isolation",
            "synchronous_commit",
            "deadlock_timeout"
        ]
        .map(|name| &recorded[name]),
        ["repeatable read", "off", "1s"]
    );
}

fn level(settings: &Value) -> String {
    let mut all = settings.as_object().unwrap().iter();
    let (_, level) = all.find(|(name, _)| name.ends_with("_isolation")).unwrap();
    level.as_str().unwrap().to_lowercase().replace('-', " ")
}

#[test]
fn the_recorded_isolation_level_is_the_one_that_each_strategys_clients_had() {
    let rest = "verify.budget = '0s'\nstore.isolation = 'repeatable-read'\nstore.prepared = false
        strategy.a.use = 'as-written'
        strategy.b = { use = 'as-written', isolation = 'serializable' }";
    for server in Server::shared_sql().chain([pooler_with("* = {server}")]) {
        let command = format!("run w.toml --json {}", server.flags());
        let result = workspace("", SELL, rest).run(&command).exits(0).json();
        let had = |label| level(&cell(&result, label)["trials"][0]["session_settings"]);
        assert_eq!(["a", "b"].map(had), ["repeatable read", "serializable"]);
        assert_eq!(
            level(&result["environment"]["servers"][0]["durability"]),
            "repeatable read (a); serializable (b)"
        );
    }
}

/// The race is found, and the script without one is cleared, so the rows were put back each time.
fn assert_searched(server: &Server, schema: &str, first: &str, check: &str) {
    let rest = format!("strategy.as-written = {{ use = 'row-lock', lines = [] }}\n{check}");
    for (script, code) in [(SELL_WITH_A_RACE, 4), (SELL, 0)] {
        workspace(schema, &format!("{first}\n{script}"), &rest)
            .run(&format!("verify w.toml --hazard race {}", server.flags()))
            .exits(code);
    }
}

#[test]
fn no_rule_or_trigger_acts_when_the_search_puts_rows_back() {
    let schema = "CREATE TABLE log (note TEXT);
    CREATE RULE keep AS ON DELETE TO stock DO INSTEAD NOTHING;
    CREATE RULE tell AS ON INSERT TO stock DO ALSO INSERT INTO log VALUES ('rule');
    ALTER TABLE stock ENABLE ALWAYS RULE tell;
    CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$;
    CREATE TRIGGER always BEFORE INSERT ON stock FOR EACH ROW EXECUTE FUNCTION refuse();
    CREATE TRIGGER replica BEFORE UPDATE ON stock FOR EACH ROW EXECUTE FUNCTION refuse();
    ALTER TABLE stock ENABLE ALWAYS TRIGGER always, ENABLE REPLICA TRIGGER replica;";
    let check = "check.kept.empty = \"SELECT 1 FROM log UNION SELECT 1 FROM stock HAVING count(*) <> 2 \
        UNION SELECT 1 FROM pg_trigger WHERE tgname = 'always' AND tgenabled <> 'A'\"";
    assert_searched(
        &Server::shared("postgres"),
        schema,
        "DELETE FROM stock WHERE id = 2;",
        check,
    );
}

#[test]
fn a_mysql_trigger_keeps_the_escapes_of_its_strings_in_the_search() {
    let schema = r"CREATE TABLE log (note VARCHAR(20));
    CREATE TRIGGER `for each row` AFTER UPDATE ON stock FOR EACH ROW INSERT INTO log VALUES ('it''s \\n \'');
    CREATE TRIGGER earlier AFTER UPDATE ON stock FOR EACH ROW PRECEDES `for each row` SET @seen = 'a''b';";
    let check = r#"check.same.empty = "SELECT 1 FROM log WHERE HEX(note) <> '69742773205C6E2027'""#;
    for server in Server::shared_mysql() {
        assert_searched(&server, schema, "", check);
    }
}
