//! What the ranking and the gate make of the user's scripts: new races, and writes that miss.

use crate::common::*;
use crate::lab::Server;

const SCHEMA: &str = "CREATE TABLE shows (id INT PRIMARY KEY, seats INT NOT NULL);
CREATE TABLE tickets (seat INT);
CREATE TABLE locks (id INT PRIMARY KEY, taken INT);
INSERT INTO locks VALUES (1, 0);
INSERT INTO shows VALUES (1, 1000000);
";

const LOCKED: &str = r"BEGIN;
SELECT seats FROM shows WHERE id = 1 FOR UPDATE \gset
UPDATE shows SET seats = :seats - 1 WHERE id = 1;
INSERT INTO tickets VALUES (:seats);
COMMIT;";

const QUICK: &str = "--set load.warmup=0s --set load.duration=300ms --set load.trials=1 \
                     --set load.clients=2 --set store.durable=false";

/// What `init` writes, with a strategy for each further script.
fn shop(server: &Server, more_schema: &str, scripts: &[(&str, &str)]) -> Workspace {
    let workspace = Workspace::new();
    workspace.write("schema.sql", format!("{SCHEMA}{more_schema}"));
    workspace.write("book.sql", LOCKED);
    let init = "init --script book.sql --schema schema.sql --out w.toml --store";
    workspace
        .run(&format!("{init} {}", server.system()))
        .exits(0);
    let mut workload = workspace.read("w.toml");
    for (label, script) in scripts {
        workspace.write(&format!("{label}.sql"), script);
        workload +=
            &format!("[strategy.{label}]\nuse = 'as-written'\nscripts.book = '{label}.sql'\n");
    }
    workload += "[check.real-seats]\nempty = 'SELECT 1 FROM tickets WHERE seat < 0'\n";
    workspace.write("w.toml", workload);
    workspace
}

#[test]
fn a_new_race_fails_the_gate_even_if_unsafe_and_no_search_is_no_pass() {
    let server = Server::shared("postgres");
    let workspace = shop(&server, "", &[]);
    let measure = |command: &str, flags: &str| {
        let only = format!("--only as-written {QUICK} {}", server.flags());
        workspace.run(&format!("{command} w.toml {only} {flags}"))
    };
    let both = |side: &str| {
        let flags = "--set strategy.as-written.unsafe=true --out";
        measure("run", &format!("{flags} run-{side}")).exits(0);
        measure("verify", &format!("--hazard race {flags} verify-{side}")).exits(0);
    };
    both("old");
    let unsearched = "--set strategy.as-written.unsafe=true --set verify.budget=0s";
    measure("run", &format!("{unsearched} --out unsearched")).exits(0);
    workspace
        .run("compare run-old unsearched")
        .exits(5)
        .says("as-written was not searched for races");
    workspace.write("book.sql", LOCKED.replace(" FOR UPDATE", ""));
    measure("verify", "--hazard race").exits(4);
    both("new");
    for kind in ["run", "verify"] {
        workspace
            .run(&format!("compare {kind}-old {kind}-new --allow operation"))
            .exits(1)
            .says("has a race");
    }
    workspace.write("book.sql", "INSERT INTO tickets VALUES (1)");
    measure("run", "--set verify.budget=0s --out valid").exits(0);
    workspace.write("book.sql", "INSERT INTO tickets VALUES (-1)");
    measure("run", "--set verify.budget=0s --out broken").exits(4);
    workspace
        .run("compare valid broken --allow operation")
        .exits(1)
        .says("audit is violated (it fails real-seats)");
}

#[test]
fn a_write_that_misses_is_out_and_a_regression_but_a_lock_row_is_not() {
    let missing = LOCKED.replace("- 1 WHERE id = 1", "- 1 WHERE id = 2");
    // What a rollback undoes is not counted.
    let undone = format!(
        "BEGIN; SAVEPOINT a;\nUPDATE shows SET seats = 0;\nROLLBACK TO a; COMMIT;\n{missing}"
    );
    let lock_row = LOCKED.replace("BEGIN;", "BEGIN;\nUPDATE locks SET taken = taken + 1;");
    for server in Server::shared_sql() {
        let scripts = [
            ("missing", &*missing),
            ("undone", &undone),
            ("row", &lock_row),
        ];
        let workspace = shop(&server, "", &scripts);
        let flags = format!("{QUICK} --set verify.budget=0s {}", server.flags());
        let run = |more: &str| workspace.run(&format!("run w.toml {flags} {more}"));
        run("--only as-written,missing,undone,row --out r")
            .exits(0)
            .says("changes no row at missing.sql:3");
        let result = workspace.result("r");
        let writes = &cell(&result, "undone")["writes"]["book"];
        assert_eq!(writes["statements"][0]["rows"], 0);
        assert_eq!(writes["statements"][2]["rows"], writes["commits"]);
        for right in ["as-written", "row"] {
            assert!(cell(&result, right)["fewer_rows"].is_null());
        }
        let compare = |pair: &str| workspace.run(&format!("compare r --pair {pair}"));
        compare("as-written,missing").exits(1).says("missing.sql:3");
        compare("row,as-written").exits(0);
        workspace.write("book.sql", "UPDATE shows SET seats = 0 WHERE id = 2");
        run("--only as-written --out idle")
            .says("No strategy can be recommended")
            .says("changes no row at book.sql:1");
        workspace.run("compare idle idle").exits(5);
    }
}

#[test]
fn the_server_tells_what_a_function_changed() {
    let server = Server::shared("postgres");
    let function = "CREATE FUNCTION book(show INT) RETURNS void LANGUAGE sql AS $$
        WITH sold AS (UPDATE shows SET seats = seats - 1 WHERE id = show RETURNING seats)
        INSERT INTO tickets SELECT seats FROM sold $$;";
    let scripts = [("right", "SELECT book(1)"), ("wrong", "SELECT book(2)")];
    let workspace = shop(&server, function, &scripts);
    let flags = format!("{QUICK} --set verify.budget=0s {}", server.flags());
    let only = "--only as-written,right,wrong";
    workspace
        .run(&format!("run w.toml {flags} {only} --out r"))
        .exits(0)
        .says("changes no row at wrong.sql:1");
    assert!(cell(&workspace.result("r"), "right")["fewer_rows"].is_null());
    workspace.run("compare r --pair as-written,right").exits(0);
    workspace.run("compare r --pair right,wrong").exits(1);
}
