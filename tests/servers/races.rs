//! The search for races, against known answers on PostgreSQL, MySQL and MariaDB.

use serde_json::Value;
use sqlx::{Connection, Executor, MySqlConnection};

use crate::common::*;
use crate::lab::{Server, block_on};
use crate::scripts::shop;

const SCHEMA: &str = "
CREATE TABLE accounts (id INT PRIMARY KEY, balance INT NOT NULL);
INSERT INTO accounts VALUES (1, 100), (2, 100);
CREATE TABLE notes (id {serial} PRIMARY KEY, value INT, token VARCHAR(40), at TIMESTAMP DEFAULT CURRENT_TIMESTAMP);
CREATE TABLE doctors (id INT PRIMARY KEY, on_duty INT);
INSERT INTO doctors VALUES (1, 1), (2, 1);
CREATE TABLE slots (id INT PRIMARY KEY, used INT);
INSERT INTO slots VALUES (1, 0), (2, 0);
CREATE TABLE bookings (id {serial} PRIMARY KEY, slot INT, seat INT, FOREIGN KEY (slot) REFERENCES slots (id));
CREATE TABLE seats (slot INT, seat INT, UNIQUE (slot, seat));
CREATE TABLE jobs (id INT PRIMARY KEY, worker INT);
INSERT INTO jobs VALUES (1, NULL), (2, NULL), (3, NULL);";

const LEVELS: [&str; 3] = ["read-committed", "repeatable-read", "serializable"];
const TRANSFER: &str = "BEGIN; UPDATE accounts SET balance = balance - 10 WHERE id = 1;
    UPDATE accounts SET balance = balance + 10 WHERE id = 2; COMMIT;";

fn workspace(server: &Server, scripts: &[&str], rest: &str) -> Workspace {
    let is_mysql = server.system() == "mysql";
    let mut workload = format!(
        "seed = 7\nstore.schema = 'schema.sql'\nstore.kind = '{}'\n{rest}\n",
        server.system()
    );
    let workspace = Workspace::new();
    for (place, script) in scripts.iter().enumerate() {
        workload += &format!("operation.o{place}.script = '{place}.sql'\n");
        let script = script.replace(
            "{uuid}",
            if is_mysql {
                "uuid()"
            } else {
                "gen_random_uuid()"
            },
        );
        workspace.write(
            &format!("{place}.sql"),
            script.replace("{random}", if is_mysql { "rand()" } else { "random()" }),
        );
    }
    workspace.write("w.toml", workload);
    workspace.write(
        "schema.sql",
        SCHEMA.replace(
            "{serial}",
            if is_mysql {
                "INT AUTO_INCREMENT"
            } else {
                "SERIAL"
            },
        ),
    );
    workspace
}

fn verify(workspace: &Workspace, server: &Server, flags: &str) -> Ran {
    workspace.run(&format!(
        "verify w.toml --hazard race {} {flags}",
        server.flags()
    ))
}

fn answer(entry: &Value) -> &str {
    assert!(
        entry["complete"] == true && figure(entry, "schedules") > 0.0,
        "{entry}"
    );
    match entry["verdict"].as_str().unwrap() {
        "violated" => entry["race"]["name"].as_str().unwrap_or("race"),
        _ if items(&entry["deadlock"]).is_empty() => "clean",
        _ => "deadlock",
    }
}

/// The answers are PostgreSQL's and then MySQL's, at each level from the lowest. A dash is not run.
fn assert_answers(scripts: &[&str], rest: &str, answers: [&str; 2]) {
    for server in Server::shared_sql() {
        let wanted = answers[usize::from(server.system() == "mysql")].split(' ');
        let (levels, wanted): (Vec<_>, Vec<_>) = LEVELS
            .into_iter()
            .zip(wanted)
            .filter(|(_, it)| *it != "-")
            .unzip();
        // A row lock on no line changes nothing, and no cures are looked for.
        let strategy = |level| {
            format!(
                "strategy.{level} = {{ use = 'row-lock', lines = [], isolation = '{level}' }}\n"
            )
        };
        if !levels.is_empty() {
            let rest = String::from_iter(levels.iter().map(strategy)) + rest;
            let ran = verify(&workspace(&server, scripts, &rest), &server, "--json");
            assert!(matches!(ran.code, Some(0 | 4)), "{}", ran.stderr);
            let result = ran.json();
            let found = Vec::from_iter(items(&result["safety"]).iter().map(answer));
            assert_eq!(
                found,
                wanted,
                "{}\n{:.3000}",
                result["environment"]["servers"][0]["version"],
                result["safety"].to_string()
            );
        }
    }
}

macro_rules! known_answers {
    ($($name:ident: $scripts:expr, $rest:expr => $postgres:expr, $mysql:expr;)*) => {$(
        #[test]
        fn $name() {
            assert_answers(&$scripts, $rest, [$postgres, $mysql]);
        }
    )*};
}

known_answers! {
    a_value_is_read_and_written_back: [r"BEGIN; SELECT balance FROM accounts WHERE id = 1 \gset
        UPDATE accounts SET balance = :balance - 1 WHERE id = 1; COMMIT;"], ""
        => "lost-update clean clean", "lost-update lost-update deadlock";
    two_rows_are_read_during_a_transfer: [TRANSFER, r"BEGIN; SELECT balance AS a FROM accounts WHERE id = 1 \gset
        SELECT balance AS b FROM accounts WHERE id = 2 \gset
        INSERT INTO notes (value) VALUES (:a + :b); COMMIT;"], ""
        => "read-skew clean", "read-skew clean";
    the_others_on_duty_are_counted: [r"\set me random(1, 2)
        BEGIN; SELECT count(*) AS others FROM doctors WHERE on_duty = 1 AND id <> :me \gset
        \if :others = 0
        \reject
        \endif
        UPDATE doctors SET on_duty = 0 WHERE id = :me; COMMIT;"], ""
        => "write-skew write-skew clean", "- write-skew deadlock";
    a_limit_of_three_is_counted: [r"BEGIN; SELECT count(*) AS n FROM bookings WHERE slot = 1 \gset
        \if :n >= 3
        \reject
        \endif
        INSERT INTO bookings (slot) VALUES (1); COMMIT;"], ""
        => "double-booking double-booking clean", "- double-booking";
    the_snapshot_comes_before_the_lock: [r"BEGIN; SELECT count(*) FROM jobs;
        SELECT id FROM slots WHERE id = 1 FOR UPDATE; SELECT count(*) AS n FROM bookings WHERE slot = 1 \gset
        INSERT INTO bookings (slot, seat) VALUES (1, :n); COMMIT;"], ""
        => "clean stale-snapshot", "clean stale-snapshot";
    two_rows_are_updated_in_opposite_orders: [r"\set a random(1, 2)
        BEGIN; UPDATE accounts SET balance = balance - 1 WHERE id = :a;
        UPDATE accounts SET balance = balance + 1 WHERE id = 3 - :a; COMMIT;"], ""
        => "deadlock", "- deadlock";
    a_missing_row_is_locked_and_inserted: [r"\set id random(7, 8)
        BEGIN; SELECT id FROM accounts WHERE id = :id FOR UPDATE;
        \if :ROW_COUNT = 0
        INSERT INTO accounts VALUES (:id, 0);
        \endif
        COMMIT;"], "" => "clean", "- deadlock";
    a_child_comes_before_its_parents_update: ["BEGIN; INSERT INTO bookings (slot) VALUES (1);
        UPDATE slots SET used = used + 1 WHERE id = 1; COMMIT;"], "" => "clean", "- deadlock";
    // Hermitage's G0, G1a, G1b and PMP. Its others are above.
    writes_do_not_interleave: ["BEGIN; UPDATE accounts SET balance = :client_id WHERE id = 1;
        UPDATE accounts SET balance = :client_id WHERE id = 2; COMMIT;"], "" => "clean", "clean";
    aborted_and_intermediate_values_are_not_read: [r"\set commits random(0, 1)
        BEGIN; UPDATE accounts SET balance = -1 WHERE id = 1;
        \if :commits = 0
        \reject
        \endif
        UPDATE accounts SET balance = 5 WHERE id = 1; COMMIT;", r"SELECT balance FROM accounts WHERE id = 1 \gset
        \assert :balance > 0"], "" => "clean", "clean";
    a_predicate_is_read_twice: ["INSERT INTO bookings (slot) VALUES (1)", r"BEGIN; SELECT count(*) AS a FROM bookings \gset
        SELECT count(*) AS b FROM bookings \gset
        \assert :a = :b
        COMMIT;"], "" => "read-skew clean", "read-skew clean";
    // Hermitage's G1c: neither sees the other's write, which no serial order gives.
    each_reads_what_the_other_writes: [r"\set me random(1, 2)
        BEGIN; UPDATE accounts SET balance = 0 WHERE id = :me; SELECT balance FROM accounts WHERE id = 3 - :me \gset
        INSERT INTO notes (value) VALUES (:balance); COMMIT;"], "" => "race - clean", "race - deadlock";

    a_conditional_update_retries: [r"BEGIN; SELECT balance FROM accounts WHERE id = 1 \gset
        UPDATE accounts SET balance = :balance - 1 WHERE id = 1 AND balance = :balance;
        \if :ROW_COUNT = 0
        \retry
        \endif
        COMMIT;"], "" => "clean", "- clean";
    a_unique_index_rejects: [r"BEGIN; SELECT count(*) AS n FROM seats \gset
        INSERT INTO seats VALUES (1, :n); COMMIT;"], "operation.o0.on_error = { 23505 = 'reject', 1062 = 'reject' }"
        => "clean", "- clean";
    a_queue_skips_locked_jobs: [r"BEGIN; SELECT id FROM jobs WHERE worker IS NULL ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED \aset
        \if :ROW_COUNT = 0
        \reject
        \endif
        UPDATE jobs SET worker = :client_id WHERE id = :id; COMMIT;"], "" => "clean", "- clean";
    ids_times_and_draws_never_repeat: [r"BEGIN; INSERT INTO notes (value, token) VALUES (floor(2 * {random}), {uuid});
        INSERT INTO notes (value) VALUES (floor(1000 * {random}));
        UPDATE accounts SET balance = balance + floor(3 * {random}) WHERE id = 1; COMMIT;"], "" => "clean", "- clean";
}

#[test]
fn a_race_is_shown_with_its_cures() {
    for server in ["postgres", "mysql"].map(Server::shared) {
        let workspace = shop("as-written = {}");
        verify(&workspace, &server, "--out r --set check=")
            .exits(4)
            .says("as-written loses an update. Add FOR UPDATE to book.sql:4.")
            .says("shows.seats_left ends at 999999. One after the other, it ends at 999998.")
            .says("Fix: Add FOR UPDATE to book.sql:4. Tried: no race in");
        let entry = &workspace.result("r")["safety"][0];
        let steps = items(&entry["witness"])
            .iter()
            .map(|it| format!("{}{}", it["client"].as_str().unwrap(), it["line"]));
        assert_eq!(
            Vec::from_iter(steps).join(" "),
            "A3 A4 B3 B4 B6 B7 B8 A6 A7 A8"
        );
        assert!(
            workspace
                .read("r/report.html")
                .contains("class=\"witness\"")
        );
    }
}

#[test]
fn an_outside_lock_holds_unless_it_is_freed_before_the_commit() {
    let server = Server::shared("postgres");
    let workspace = shop(
        "whole.use = 'local-mutex'\nearly = { use = 'advisory-lock', scripts.book = 'early.sql' }",
    );
    workspace.write(
        "early.sql",
        workspace
            .read("book.sql")
            .replace("COMMIT;", "\\unlock\nCOMMIT;"),
    );
    let result = verify(&workspace, &server, "--json").exits(4).json();
    assert_eq!(
        Vec::from_iter(items(&result["safety"]).iter().map(answer)),
        ["clean", "early-unlock"]
    );
}

#[test]
fn triggers_cascades_and_deletes_in_a_large_table_are_undone() {
    for server in Server::shared_sql() {
        let script = r"BEGIN; SELECT min(id) AS id FROM parents \gset
            DELETE FROM parents WHERE id = :id; COMMIT;";
        let workspace = workspace(
            &server,
            &[script],
            "strategy.serializable = {}\nstrategy.plain = { use = 'row-lock', lines = [] }",
        );
        let trigger = match server.system() {
            "mysql" => "CREATE TRIGGER gone AFTER DELETE ON parents FOR EACH ROW UPDATE counts SET n = n + 1;",
            _ => "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN UPDATE counts SET n = n + 1; RETURN NULL; END $$;
                CREATE TRIGGER gone AFTER DELETE ON parents FOR EACH ROW EXECUTE FUNCTION f();",
        };
        let rows = Vec::from_iter((1..=200).map(|id| format!("({id})"))).join(",");
        workspace.write("schema.sql", format!(
            "CREATE TABLE parents (id INT PRIMARY KEY); INSERT INTO parents VALUES {rows};
            CREATE TABLE children (parent INT, FOREIGN KEY (parent) REFERENCES parents (id) ON DELETE CASCADE);
            INSERT INTO children VALUES {rows}; CREATE TABLE counts (n INT); INSERT INTO counts VALUES (0); {trigger}"
        ));
        let result = verify(&workspace, &server, "--json")
            .exits(4)
            .says("plain has a race")
            .json();
        assert_eq!(result["safety"][0]["verdict"], "survived");
        assert_eq!(result["safety"][0]["unrepeatable"], Value::Null);
    }
}

#[test]
fn a_run_does_not_recommend_a_race_and_compare_fails_on_a_new_one() {
    let server = Server::shared("postgres");
    let workspace = shop("as-written = {}\nrow-lock = {}");
    // One client breaks no check, so only the search can tell.
    let run = |flags: &str| {
        workspace.run(&format!(
            "run w.toml {} --set load.clients=1 --set verify.budget=300s {flags}",
            server.flags()
        ))
    };
    run("--out r")
        .exits(4)
        .says("out as-written RACE - - has a race")
        .says("row-lock showed no race in");
    let result = workspace.result("r");
    assert_eq!(result["verdicts"][0]["recommended"], "row-lock");
    assert_eq!(cell(&result, "as-written")["audit"]["verdict"], "valid");
    workspace
        .run("compare r --pair row-lock,as-written")
        .exits(1)
        .says("as-written has a race");
    run("--only as-written --set 'strategy.as-written.accepts=[\"race\"]'")
        .exits(0)
        .says("each has a race");
    run("--only as-written --set verify.budget=0s")
        .exits(0)
        .says("no search for races");
}

#[test]
fn a_search_says_what_it_left_out_and_cuts_off_a_script_that_never_ends() {
    let server = Server::shared("postgres");
    let slow = "\\set a random(1, 9)\n\\set b random(1, 9)\nSELECT pg_sleep(0.05), :a, :b; UPDATE slots SET used = 1";
    verify(
        &workspace(
            &server,
            &[slow],
            "strategy.as-written = {}\nverify.budget = '1s'",
        ),
        &server,
        "",
    )
    .exits(3)
    .says("the budget ended after");
    let endless = workspace(&server, &["SELECT 1;\n\\retry"], "strategy.as-written = {}");
    verify(&endless, &server, "")
        .exits(2)
        .says("the script of o0 never ends");
}

#[test]
fn a_strangers_wait_for_a_lock_hides_no_race() {
    let server = Server::start("mysql");
    server.sql("CREATE TABLE theirs (id INT PRIMARY KEY); INSERT INTO theirs VALUES (1)");
    for url in [(); 2].map(|()| server.url().to_owned()) {
        let hold = "SET innodb_lock_wait_timeout = 1000; BEGIN;
            SELECT 1 FROM theirs FOR UPDATE; DO SLEEP(1000)";
        // They end with the server.
        std::thread::spawn(move || {
            block_on(async { MySqlConnection::connect(&url).await?.execute(hold).await }).is_ok()
        });
    }
    let waits =
        "SELECT variable_value FROM /*!80000 performance_schema */ /*M! information_schema */
        .global_status WHERE variable_name = 'Innodb_row_lock_current_waits'";
    wait_until("one of them waits", || server.sql(waits) == ["1"]);
    let script = r"BEGIN; SELECT count(*) AS n FROM bookings \gset
        SELECT BENCHMARK(5000, SHA2(id, 256)) FROM slots;
        INSERT INTO bookings (slot, seat) VALUES (1, :n); COMMIT;";
    let strategy = "strategy.plain = { use = 'row-lock', lines = [] }";
    let ran = verify(&workspace(&server, &[script], strategy), &server, "--json");
    let entry = &ran.exits(4).json()["safety"][0];
    assert_eq!(entry["unrepeatable"], serde_json::json!(["bookings.id"]));
}
