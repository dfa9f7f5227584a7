//! Each trial's own database, loaded from what the dump programs really write.

use std::process::Command;

use lockbench::unstable::Topology;
use nix::sys::signal::Signal;

use crate::common::*;
use crate::guest::documented_grants;
use crate::lab::{Server, installed, sql_at};

/// Both checks hold only if every trial starts from the dump's rows, and its trigger fires once.
const WORKLOAD: &str = r#"
load = { clients = 2, warmup = '0s', duration = '150ms', trials = 2 }
variables.extra = 2
store.schema = ['dump.sql', 'seed.sql']
store.setup = ['UPDATE shows SET seats = seats + :extra']
operation.book.script = { text = 'INSERT INTO tickets (show_id) VALUES (1)' }
check.seats = { total = 'SELECT sum(seats) FROM seats_left', changes = { book = '-1' } }
check.fresh.empty = '''SELECT 1 FROM shows WHERE id = 1
    AND seats + (SELECT count(*) FROM tickets) <> twice(500) + :extra'''
check.seeded.empty = 'SELECT 1 FROM shows HAVING max(id) <> 10 * :extra + 2'
[strategy.as-written]
"#;

const SEED: &str = "\u{feff}select count(*) as known from shows \\gset\r
\\set next :extra * 10 + :known\r
\\if :known > 2\r\nnot reached;\r\n\\else\r
insert into shows (id, seats) values (:next, 5)\r\n\\endif";

const ON_MYSQL: &str = r"
CREATE TABLE shows (id INT AUTO_INCREMENT PRIMARY KEY, seats INT, note TEXT, poster BLOB,
    half INT AS (seats DIV 2)) CHARSET utf8mb4;
CREATE TABLE tickets (id INT AUTO_INCREMENT PRIMARY KEY, show_id INT,
    FOREIGN KEY (show_id) REFERENCES shows (id)) AUTO_INCREMENT 700;
CREATE FUNCTION twice(n INT) RETURNS INT DETERMINISTIC BEGIN SET n = n * 2; RETURN n; END;
CREATE VIEW stock AS SELECT s.id, twice(s.seats) AS doubled FROM shows s;
CREATE VIEW seats_left AS SELECT doubled DIV 2 AS seats FROM stock;
CREATE TRIGGER sell AFTER INSERT ON tickets FOR EACH ROW BEGIN
    UPDATE shows SET seats = seats - 1 WHERE id = NEW.show_id; END;
CREATE EVENT nightly ON SCHEDULE EVERY 1 DAY DISABLE DO DELETE FROM tickets;
INSERT INTO shows (id, seats, note, poster) VALUES (1, 1000, ':extra', X'ff00275c0a0d1a3b22fe'),
    (2, 9, 'é😀;\n-- ''x', NULL);
UPDATE shows SET id = 0 WHERE id = 2;
INSERT INTO tickets (show_id) VALUES (1)";

const ON_POSTGRES: &str = r"
CREATE TABLE shows (id int PRIMARY KEY, seats int, note text, poster bytea,
    half int GENERATED ALWAYS AS (seats / 2) STORED);
CREATE TABLE tickets (id int GENERATED ALWAYS AS IDENTITY (START 700) PRIMARY KEY,
    show_id int REFERENCES shows);
CREATE FUNCTION twice(n int) RETURNS int BEGIN ATOMIC SELECT n * 2; END;
CREATE VIEW seats_left AS SELECT seats FROM shows;
CREATE FUNCTION sell() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    UPDATE shows SET seats = seats - 1 WHERE id = NEW.show_id; RETURN NEW; END $$;
CREATE TRIGGER sell AFTER INSERT ON tickets FOR EACH ROW EXECUTE FUNCTION sell();
INSERT INTO shows VALUES (1, 1000, ':extra', '\xff00275c0a'), (0, 9, E'é😀;\n\\.\n-- ''x', NULL);
INSERT INTO tickets (show_id) VALUES (1);
GRANT SELECT ON shows TO PUBLIC";

const ODD_VALUES: &str = "SELECT concat(id, note, md5(poster)) FROM shows WHERE id = 1 UNION ALL \
                          SELECT concat(id, note) FROM shows WHERE id = 0";

fn workspace(dump: &mut Command) -> Workspace {
    let dumped = dump.output().unwrap();
    assert!(
        dumped.status.success(),
        "{}",
        String::from_utf8_lossy(&dumped.stderr)
    );
    let workspace = Workspace::with(WORKLOAD);
    workspace.write("dump.sql", dumped.stdout);
    workspace.write("seed.sql", SEED);
    workspace
}

fn in_database(url: &str, name: &str) -> String {
    format!("{}/{name}", url.rsplit_once('/').unwrap().0)
}

fn flags(url: &str) -> String {
    let system = url.split(':').next().unwrap();
    format!("--set store.kind={system} --{system} {url}")
}

/// The databases that are named as a run's are.
fn databases(server: &Server) -> Vec<String> {
    server.sql(match server.system() {
        "mysql" => r"SHOW DATABASES LIKE 'lockbench\_%'",
        _ => r"SELECT datname FROM pg_database WHERE datname LIKE 'lockbench\_%' ORDER BY 1",
    })
}

/// `root` is in the database that was dumped, and `guest` has the documented grants.
fn stays_a_guest(server: &Server, workspace: &Workspace, root: &str, guest: &str) {
    let start = |url, more: &str| workspace.start(&format!("run w.toml {} {more}", flags(url)));
    let run = |url, more: &str| start(url, more).finish();
    let cleanup = || workspace.run(&format!("cleanup --{} {guest} --yes", server.system()));

    let ran = run(root, "--json --run-id a --keep-data").exits(0);
    assert_eq!(ran.stderr.matches("The schema is loaded").count(), 1);
    assert_eq!(ran.json()["cells"][0]["audit"]["verdict"], "valid");
    assert_eq!(sql_at(root, "SELECT concat(count(*)) FROM tickets"), ["1"]);
    assert_eq!(databases(server), ["lockbench_a_1", "lockbench_a_2"]);
    let kept = in_database(root, "lockbench_a_2");
    assert_eq!(sql_at(&kept, ODD_VALUES), sql_at(root, ODD_VALUES));
    let rules = "SELECT concat(count(*)) FROM information_schema.table_constraints WHERE \
                 constraint_type = 'FOREIGN KEY' AND table_schema IN ('public', 'lockbench_a_2')";
    assert_eq!(sql_at(&kept, rules), ["1"]);
    sql_at(root, "DROP DATABASE lockbench_a_1");
    sql_at(root, "DROP DATABASE lockbench_a_2");

    // A name alone is no proof.
    sql_at(guest, "CREATE DATABASE lockbench_b_1");
    run(guest, "--run-id b").exits(3).says("exists");
    let sweep = format!(
        "sweep w.toml {} --vary variables.extra=1,3 --set load.trials=1",
        flags(guest)
    );
    workspace.run(&sweep).exits(0);
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let running = start(guest, "--run-id c --set load.duration=60s");
        wait_until("a trial has begun", || {
            databases(server).contains(&"lockbench_c_1".into())
        });
        cleanup().exits(0).says("still going");
        running.signal(signal);
        running.finish();
        assert_eq!(
            databases(server).len(),
            if signal == Signal::SIGINT { 1 } else { 3 }
        );
    }
    wait_until("it is found", || {
        cleanup()
            .exits(0)
            .stdout
            .contains("removed database lockbench_c_1")
    });
    assert_eq!(databases(server), ["lockbench_b_1"]);

    let is_mysql = server.system() == "mysql";
    let (elsewhere, choose) = match is_mysql {
        true => ("DELETE FROM shop.tickets", "USE"),
        false => ("CREATE FOREIGN TABLE t (a int) SERVER s", "\\connect"),
    };
    let several = format!("{choose} a\nSELECT 1;\n{choose} b\nSELECT 2;");
    for (text, place, cause) in [
        (
            "SELECT 1;\n\nSELECT * FROM missing;",
            "bad.sql:3",
            "missing",
        ),
        (elsewhere, "bad.sql:1", "nothing may reach outside"),
        (&several, "bad.sql:4", "several databases"),
    ] {
        workspace.write("bad.sql", text);
        run(root, "--set store.schema=bad.sql")
            .exits(2)
            .says(place)
            .says(cause);
    }
    workspace.write("bad.sql", elsewhere);
    run(root, "--set operation.book.script=bad.sql")
        .exits(2)
        .says("bad.sql:1")
        .says("nothing may reach");
    assert_eq!(sql_at(root, "SELECT concat(count(*)) FROM tickets"), ["1"]);
    assert_eq!(databases(server), ["lockbench_b_1"]);
}

#[test]
fn a_dump_of_mysql_loads_and_leaves_its_source_alone() {
    let accounts = format!(
        "{}\nCREATE DATABASE shop;\nCREATE USER boss IDENTIFIED BY 'secret';\n\
         GRANT ALL ON *.* TO boss WITH GRANT OPTION;",
        documented_grants("MySQL and MariaDB")
    );
    for server in Server::each_mysql(&accounts) {
        let root = in_database(&server.url_as("boss:secret"), "shop");
        let guest = in_database(&server.url_as("bench:secret"), "bench");
        sql_at(&root, ON_MYSQL);
        let is_mariadb = server.endpoint.version.contains("MariaDB");
        let port = root.trim_end_matches("/shop").rsplit(':').next().unwrap();
        let workspace = workspace(
            Command::new(if is_mariadb {
                "mariadb-dump"
            } else {
                "mysqldump"
            })
            .args([
                "--no-defaults",
                "-h127.0.0.1",
                "-P",
                port,
                "-uboss",
                "-psecret",
            ])
            .args([
                "--databases",
                "--add-drop-database",
                "--routines",
                "--events",
                "shop",
            ]),
        );
        workspace
            .run(&format!("run w.toml {}", flags(&guest)))
            .exits(3)
            .says("GRANT ALL ON `lockbench\\_%`.*");
        sql_at(
            &root,
            documented_grants("For databases on MySQL and MariaDB"),
        );
        stays_a_guest(&server, &workspace, &root, &guest);
    }
}

fn pg_dump(url: &str, options: &[&str]) -> Workspace {
    let server = installed("postgres")[0].canonicalize().unwrap();
    workspace(
        Command::new(server.with_file_name("pg_dump"))
            .args(options)
            .arg(url),
    )
}

#[test]
fn a_dump_of_postgres_loads_and_leaves_its_source_alone() {
    let server = Server::start("postgres");
    server.sql(documented_grants("PostgreSQL"));
    server.sql("CREATE DATABASE shop");
    let (root, guest) = (
        in_database(server.url(), "shop"),
        server.url_as("bench:secret"),
    );
    sql_at(&root, ON_POSTGRES);
    let workspace = pg_dump(&root, &["--create", "--clean"]);
    let run = format!("run w.toml {}", flags(&guest));
    workspace.run(&run).exits(3).says("CREATEDB");
    server.sql(documented_grants("For databases on PostgreSQL"));
    stays_a_guest(&server, &workspace, &root, &guest);

    pg_dump(&root, &["--clean", "--inserts"]).run(&run).exits(0);
    workspace.write("dump.sql", workspace.read("dump.sql").replace('\n', "\r\n"));
    let pooled =
        "run w.toml --set store.kind=postgres --set store.pooler=true --set store.prepared=false";
    workspace.run(pooled).exits(0);

    // Without scripts, lockbench's own table goes into the database too.
    workspace.write(
        "w.toml",
        "load = { clients = 2, warmup = '0s', duration = '150ms', trials = 2 }
        store = { schema = 'dump.sql', setup = 'CREATE TABLE more AS SELECT * FROM {table}' }
        operation.add = { kind = 'increment', sql = 'INSERT INTO tickets (show_id) VALUES (1)' }
        keys.count = 4
        [strategy.row-lock]",
    );
    workspace.run(&run).exits(0).says("passed audit");
    assert_eq!(server.contents(), [""; 0]);
}

#[test]
fn a_pooler_that_knows_one_database_gets_advice() {
    let server = Server::deployed("postgres", Topology::Pooled, |folder, _| {
        let file = folder.join("pgbouncer.ini");
        let settings = std::fs::read_to_string(&file).unwrap();
        std::fs::write(file, settings.replace("* =", "postgres =")).unwrap();
    });
    let workspace = Workspace::with(WORKLOAD);
    workspace.write("dump.sql", ON_POSTGRES);
    workspace.write("seed.sql", SEED);
    let run = format!("run w.toml {} --set store.prepared=false", server.flags());
    workspace.run(&run).exits(2).says("store.existing");
    assert_eq!(databases(&server), [""; 0]);
}
