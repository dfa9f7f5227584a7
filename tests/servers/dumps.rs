//! Schema files in the shapes that other programs write, and with extensions that are missing.

use std::process::Command;

use crate::common::*;
use crate::lab::{Server, installed};

const BOOK: &str = "UPDATE shows SET seats = seats - 1 WHERE id = 1";
const SHOWS: &str = "CREATE TABLE shows (id int PRIMARY KEY, seats int, note text);
    INSERT INTO shows VALUES (1, 1000, ':scale');";
/// Finds the row unless its note is the six characters that the file has.
const CHANGED: &str = "SELECT 1 FROM shows HAVING max(length(note)) <> 6 OR count(*) = 0";

fn run(server: &Server, files: &[&str], script: &str) -> Ran {
    let names = Vec::from_iter((0..files.len()).map(|number| format!("{number}.sql")));
    let workspace = Workspace::with(&format!(
        "load = {{ clients = 1, warmup = '0s', duration = '50ms', trials = 1 }}
        store.schema = {names:?}
        operation.book.script = 'book.sql'
        check.kept.empty = '{CHANGED}'
        [strategy.as-written]"
    ));
    workspace.write("book.sql", script);
    for (name, text) in names.iter().zip(files) {
        workspace.write(name, text);
    }
    workspace.run(&format!("run w.toml {}", server.flags()))
}

fn output(program: &mut Command) -> String {
    let dumped = program.output().unwrap();
    let errors = String::from_utf8_lossy(&dumped.stderr);
    assert!(dumped.status.success(), "{errors}");
    String::from_utf8(dumped.stdout).unwrap()
}

fn pg_dump(server: &Server, options: &str) -> String {
    let program = installed("postgres")[0].canonicalize().unwrap();
    let mut command = Command::new(program.with_file_name("pg_dump"));
    output(command.args(options.split(' ')).arg(server.url()))
}

#[test]
fn pg_dump_loads_with_any_options_and_without_its_comments() {
    let server = Server::shared("postgres");
    server.sql(&format!(
        "{SHOWS}
        CREATE FUNCTION add(a int[], n int) RETURNS int[] RETURN a[:n];
        CREATE FUNCTION begin() RETURNS int LANGUAGE sql AS 'SELECT 1';
        CREATE TABLE rename (id serial, show_id int REFERENCES shows);
        CREATE VIEW grouped AS SELECT id, seats FROM shows GROUP BY id;
        SELECT lo_from_bytea(0, 'a')"
    ));
    let load = |files: &[&str]| run(&server, files, BOOK);
    let clean = pg_dump(&server, "-n public --clean --inserts");
    let clean = clean.replace("OWNER TO ", "OWNER TO absent_");
    // Rails takes the comments out of its structure.sql.
    let bare = Vec::from_iter(clean.lines().filter(|line| !line.starts_with("--")));
    load(&[&bare.join("\n")]).exits(0);
    load(&["CREATE EXTENSION citext", &clean]).exits(0);
    load(&[&pg_dump(&server, "-n public --clean --if-exists")]).exits(0);
    load(&[&pg_dump(&server, "--clean")]).exits(0);
    load(&[SHOWS, "DROP INDEX typo; CREATE INDEX ON shows (seats)"])
        .exits(2)
        .says("1.sql:1");
    load(&[SHOWS, "SELECT :typo"])
        .exits(2)
        .says("`typo` is not set");
}

#[test]
fn a_schema_can_ask_whether_a_variable_is_set() {
    let asking = format!(
        "\\if :{{?absent}}\nnot reached;\n\\elif :{{?scale}}\n{SHOWS}\n\\else\nnot reached;\n\\endif"
    );
    run(&Server::shared("postgres"), &[&asking], BOOK).exits(0);
}

#[test]
fn a_compact_dump_of_mysql_keeps_its_strings_and_foreign_keys() {
    for server in Server::shared_mysql() {
        let child = "CREATE TABLE bookings (id int, FOREIGN KEY (id) REFERENCES shows (id));";
        server.sql(&format!("{SHOWS} {child} INSERT INTO bookings VALUES (1)"));
        let url = url::Url::parse(server.url()).unwrap();
        let is_mariadb = server.endpoint.version.contains("MariaDB");
        let dump = output(
            Command::new(if is_mariadb {
                "mariadb-dump"
            } else {
                "mysqldump"
            })
            .args(["--no-defaults", "--compact", "-h127.0.0.1"])
            .arg(format!("-P{}", url.port().unwrap()))
            .arg(format!("-u{}", url.username()))
            .arg(format!("--password={}", url.password().unwrap_or("")))
            .arg(&url.path()[1..]),
        );
        run(&server, &[&dump], BOOK).exits(0);
        run(&server, &[child], BOOK).exits(2).says("0.sql:1");
    }
}

#[test]
fn a_file_may_name_its_own_database() {
    let file = r#"-- phpMyAdmin SQL Dump
SET SQL_MODE = "NO_AUTO_VALUE_ON_ZERO";
START TRANSACTION;
CREATE DATABASE IF NOT EXISTS `shows`;
USE `shows`;
CREATE TABLE `shows`.`shows` (id int PRIMARY KEY, seats int, note text);
CREATE TABLE shows.log (id int);
INSERT INTO shows.shows VALUES (1, 1000, ':scale'), (2, 1, 'a_:u');
CREATE VIEW stock AS SELECT shows.id, shows.shows.seats FROM shows.shows;
DELIMITER $$
CREATE TRIGGER shows.logs AFTER UPDATE ON shows.shows FOR EACH ROW INSERT INTO shows.log VALUES (NEW.id)
$$
DELIMITER ;
COMMIT;"#;
    for server in Server::shared_mysql() {
        run(&server, &[file], BOOK).exits(0);
        run(&server, &[file, "DELETE FROM other.log"], BOOK)
            .exits(2)
            .says("other.log names another database");
    }
}

/// In the shape of Supabase's and OpenStreetMap's. No server has these extensions.
const WITH_EXTENSIONS: &str = r#"SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
CREATE SCHEMA public;
CREATE EXTENSION IF NOT EXISTS "no_gis" WITH SCHEMA "public";
COMMENT ON EXTENSION no_gis IS 'maps';
CREATE EXTENSION IF NOT EXISTS "no_vault" WITH SCHEMA "vault";
CREATE EXTENSION IF NOT EXISTS "pgcrypto" WITH SCHEMA "extensions";
CREATE FUNCTION public.near(public.geometry) RETURNS int LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION public.count_zones() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM zones';
CREATE TABLE public.shows (id int PRIMARY KEY, seats int, note text,
    token bytea DEFAULT extensions.gen_random_bytes(4));
ALTER TABLE public.shows OWNER TO supabase_admin;
CREATE TABLE public.zones (id int NOT NULL, show_id int, area public.geometry(Polygon,4326));
COMMENT ON COLUMN public.zones.area IS 'where';
CREATE SEQUENCE public.zones_id_seq;
ALTER SEQUENCE public.zones_id_seq OWNED BY public.zones.id;
CREATE VIEW public.areas AS SELECT area FROM public.zones;
CREATE TABLE public.log (id int PRIMARY KEY);
ALTER TABLE ONLY public.log ALTER COLUMN id SET DEFAULT public.gis_id();
COPY public.spatial_ref_sys (srid) FROM stdin;
\.
COPY gis.note (id) FROM stdin;
\.
COPY vault.note (id) FROM stdin;
\.
COPY public.zones (id, show_id, area) FROM stdin;
1	1	it's private
\.
COPY public.shows (id, seats, note) FROM stdin;
1	1000	:scale
\.
SELECT pg_catalog.setval('vault.note_id_seq', 1, false);
CREATE INDEX by_note ON public.shows USING gist (note public.gis_ops);
ALTER TABLE ONLY public.zones ADD FOREIGN KEY (show_id) REFERENCES public.shows(id);
CREATE POLICY own ON public.shows TO authenticated USING (true);
ALTER PUBLICATION supabase_realtime ADD TABLE ONLY public.shows;
GRANT ALL ON TABLE public.zones TO anon;
"#;

#[test]
fn a_missing_extension_is_passed_over_with_what_needs_it() {
    let server = Server::shared("postgres");
    let script = format!(
        "WITH one (n) AS (SELECT max(g) FROM generate_series(1, 1) s(g)) {BOOK} AND id IN (TABLE one)"
    );
    for file in [WITH_EXTENSIONS, &format!("BEGIN;\n{WITH_EXTENSIONS}COMMIT")] {
        let ran = run(&server, &[file], &script).exits(0).hides("private");
        assert_eq!(ran.stderr.matches("could not create").count(), 1);
        ran.says("no_gis, no_vault").says("by_note");
    }
    for mistake in [
        "INSERT INTO typo VALUES (1)",
        "ALTER TABLE public.typo ADD a int",
        "CREATE INDEX ON shows (typo)",
        "CREATE TABLE t (a extensions.typo)",
        "CREATE TABLE typo (",
        "CREATE TABLE t (a int REFERENCES auth.users)",
    ] {
        let ran = run(&server, &[WITH_EXTENSIONS, mistake], BOOK);
        ran.exits(2).says("1.sql:1").hides("no_gis");
    }
}

#[test]
fn all_that_pg_dump_writes_of_a_table_is_passed_over_with_it() {
    let server = Server::shared("postgres");
    server.sql(&format!(
        "{SHOWS} CREATE EXTENSION ltree; CREATE DOMAIN route AS ltree;
        CREATE TABLE places (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n serial, at route[])
            PARTITION BY HASH (id);
        CREATE TABLE part PARTITION OF places FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        CREATE TABLE visits (place_id int REFERENCES places);
        CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM places;
        CREATE INDEX ON places (n); COMMENT ON INDEX places_n_idx IS 'x';
        INSERT INTO places (at) VALUES ('{{a.b}}')"
    ));
    let dump = pg_dump(&server, "--clean").replace("ltree", "no_tree");
    run(&server, &[&dump], BOOK).exits(0).says("no_tree");
    run(&server, &[&dump], "INSERT INTO visits VALUES (1)")
        .exits(2)
        .says("the extension no_tree");
}

#[test]
fn a_missing_extension_may_not_change_what_the_workload_uses() {
    let server = Server::shared("postgres");
    let trigger = |body: &str| {
        format!(
            "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$;
            CREATE TRIGGER g AFTER UPDATE ON shows FOR EACH ROW EXECUTE FUNCTION f()"
        )
    };
    for (more, script) in [
        ("", "SELECT * FROM areas"),
        ("", "SELECT count_zones()"),
        ("", "DELETE FROM shows WHERE id = 2"),
        ("CREATE VIEW v AS TABLE log", "SELECT * FROM v"),
        ("ALTER TABLE shows ADD log_id int REFERENCES log", BOOK),
        ("ALTER TABLE shows ADD CHECK (gis_valid(note))", BOOK),
        ("CREATE UNIQUE INDEX ON shows (gis_hash(note))", BOOK),
        ("CREATE POLICY p ON shows USING (gis_valid(note))", BOOK),
        (
            "CREATE TRIGGER g AFTER UPDATE ON shows EXECUTE FUNCTION gis_log()",
            BOOK,
        ),
        ("SELECT add_geometry_column('shows', 'place')", BOOK),
        ("UPDATE shows SET seats = gis_id()", BOOK),
        (&trigger("INSERT INTO log DEFAULT VALUES"), BOOK),
        (&trigger("PERFORM gis_notify(NEW.id)"), BOOK),
    ] {
        let ran = run(&server, &[WITH_EXTENSIONS, more], script);
        ran.exits(2).says("the extension no_gis");
    }
}

#[test]
fn an_extension_that_the_user_may_not_create_is_passed_over() {
    let server = Server::start("postgres");
    server.sql(crate::guest::documented_grants("PostgreSQL"));
    server.sql(crate::guest::documented_grants(
        "For databases on PostgreSQL",
    ));
    let mut endpoint = server.endpoint.clone();
    endpoint.address.0 = vec![server.url_as("bench:secret")];
    let file = format!("DROP EXTENSION plpgsql; CREATE EXTENSION pg_buffercache; {SHOWS}");
    let ran = run(&Server::at(endpoint), &[&file], BOOK);
    ran.exits(0).says("passed over: pg_buffercache");
}
