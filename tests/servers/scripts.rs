//! The user's own transaction under each strategy, with their own checks.

use crate::common::*;
use crate::lab::Server;

pub const SHOP: &str = r#"
store.schema = "schema.sql"
variables.shows = 2
load = { clients = 6, warmup = "0s", duration = "400ms", trials = 1, deadline = "10s" }
operation.book = { script = "book.sql", locks = ["show:{show}"] }
check.seats-add-up = { total = "SELECT sum(seats_left) FROM shows", changes = { book = "-:wanted" } }
check.sold-once.empty = "SELECT show_id, seat FROM tickets GROUP BY show_id, seat HAVING count(*) > 1"
"#;

const SCHEMA: &str = "CREATE TABLE shows (id INT PRIMARY KEY, seats_left INT NOT NULL);
CREATE TABLE tickets (show_id INT, seat INT);
INSERT INTO shows VALUES (1, 1000000), (2, 1000000);";

const BOOK: &str = r"\set show random(1, :shows)
\set wanted random(1, 4)
BEGIN;
SELECT seats_left FROM shows WHERE id = :show \gset
\sleep 1 ms
UPDATE shows SET seats_left = :seats_left - :wanted WHERE id = :show;
INSERT INTO tickets VALUES (:show, :seats_left);
COMMIT;";

pub fn shop(strategies: &str) -> Workspace {
    let workspace = Workspace::with(&format!("{SHOP}[strategy]\n{strategies}"));
    workspace.write("schema.sql", SCHEMA);
    workspace.write("book.sql", BOOK);
    workspace
}

fn run(workspace: &Workspace, server: &Server, flags: &str) -> Ran {
    workspace.run(&format!("run w.toml {} {flags}", server.flags()))
}

#[test]
fn the_checks_catch_the_naive_script_and_pass_each_cure_in_two_processes() {
    for server in Server::shared_sql() {
        let named = match server.system() {
            "mysql" => "get-lock = {}",
            _ => "advisory-lock = {}\nxact = { use = 'advisory-lock', scope = 'transaction' }",
        };
        let workspace = shop(&format!(
            "as-written = {{}}\nrow-lock = {{}}\nserializable = {{}}\nfile-lock = {{}}\n{named}
            nowait = {{ use = 'row-lock', wait = 'nowait', lines = [4] }}
            conditional = {{ use = 'as-written', scripts.book = 'conditional.sql' }}"
        ));
        let condition = " AND seats_left = :seats_left;\n\\if :ROW_COUNT = 0\n\\retry\n\\endif";
        workspace.write(
            "conditional.sql",
            BOOK.replace(":show;", &format!(":show{condition}")),
        );
        let result = run(&workspace, &server, "--json --processes 2 --verbose")
            .exits(4)
            .says("the check `seats-add-up` found")
            .says("sold-once: show_id = ")
            .says("as-written has a race: it loses an update. To use ")
            .json();
        for cell in items(&result["cells"]) {
            let expected = if cell["strategy"] == "as-written" {
                "violated"
            } else {
                "valid"
            };
            for check in ["seats-add-up", "sold-once"] {
                assert_eq!(
                    cell["audit"]["checks"][check]["verdict"], expected,
                    "{}",
                    cell["strategy"]
                );
            }
            assert!(
                figure(cell, "outcomes.committed") > 0.0 && figure(cell, "outcomes.failed") == 0.0
            );
            assert_accounted_for(cell);
        }
        assert!(figure(cell(&result, "conditional"), "retries.conflict") > 0.0);
    }
}

#[test]
fn a_mistake_names_its_line_and_an_error_is_counted_unless_it_is_expected() {
    for server in Server::shared_sql() {
        let workspace = shop("row-lock = {}");
        workspace.write("book.sql", BOOK.replace("SET seats_left", "SET seats"));
        run(&workspace, &server, "")
            .exits(2)
            .says("book.sql, line 6")
            .says("seats");
        let broken = "--set check.sold-once.empty='SELECT id FROM shows'";
        workspace.write("book.sql", BOOK);
        run(&workspace, &server, broken)
            .exits(2)
            .says("check.sold-once: it fails before any load");

        workspace.write("schema.sql", SCHEMA.replace("seat INT", "seat INT UNIQUE"));
        workspace.write(
            "book.sql",
            BOOK.replace(":show, :seats_left", ":show, :wanted"),
        );
        let code = if server.system() == "mysql" {
            "1062"
        } else {
            "23505"
        };
        let result = run(&workspace, &server, "--json")
            .exits(0)
            .says("book.sql:7 failed")
            .json();
        let cell = &result["cells"][0];
        assert!(cell["errors"][0]["line"] == 7 && cell["errors"][0]["code"] == code);
        assert_eq!(cell["errors"][0]["count"], cell["outcomes"]["failed"]);
        assert!(cell["outcomes"]["committed"] == 4 && cell["audit"]["verdict"] == "valid");

        let expected = format!("--json --set operation.book.on_error.{code}=reject");
        let cell = &run(&workspace, &server, &expected).exits(0).json()["cells"][0];
        assert!(figure(cell, "outcomes.rejected") > 0.0 && cell["outcomes"]["failed"] == 0);
    }
}

#[test]
fn without_a_check_it_ranks_speed_alone_and_an_assertion_is_one() {
    let server = Server::shared("postgres");
    let workspace = shop("row-lock = {}");
    let counts = "BEGIN;\nSELECT count(*) FROM tickets \\gset";
    workspace.write("book.sql", BOOK.replace("BEGIN;", counts));
    let result = run(&workspace, &server, "--json --verbose --set check=")
        .exits(0)
        .says("Nothing checked the data under load")
        .says("cannot lock the rows of book.sql:4")
        .hides("passed")
        .json();
    assert_eq!(result["cells"][0]["audit"]["verdict"], "unchecked");
    workspace.write(
        "book.sql",
        BOOK.replace("\\sleep 1 ms", "\\assert :seats_left > 999995"),
    );
    run(&workspace, &server, "--verbose --set check=")
        .exits(4)
        .says("each broke the data")
        .says("book.sql:5: \\assert :seats_left > 999995, with seats_left = 9999");
}

#[test]
fn a_deadlock_does_not_repeat_what_was_committed() {
    let workspace = shop("as-written = {}");
    workspace.write(
        "book.sql",
        r"\set show random(1, 2)
        \set wanted 2
        UPDATE shows SET seats_left = seats_left - 2 WHERE id = 1;
        BEGIN;
        UPDATE shows SET seats_left = seats_left - 1 WHERE id = :show;
        \sleep 2 ms
        UPDATE shows SET seats_left = seats_left + 1 WHERE id = 3 - :show;
        COMMIT;",
    );
    let result = run(&workspace, &Server::shared("mysql"), "--json")
        .exits(0)
        .json();
    let cell = &result["cells"][0];
    assert!(figure(cell, "retries.deadlock") > 0.0 && cell["audit"]["verdict"] == "valid");
}

#[test]
fn existing_tables_need_consent_and_their_values_are_not_saved() {
    for server in Server::shared_sql() {
        server.sql(&format!(
            "{SCHEMA} ALTER TABLE tickets ADD buyer VARCHAR(20) DEFAULT 'ada@shop.test'"
        ));
        let workspace = shop("as-written = {}");
        workspace.write(
            "book.sql",
            BOOK.replace("tickets", "tickets (show_id, seat)"),
        );
        let flags = "--out r --set store.schema= --set store.existing=true --set check.sold-once.empty=\
            'SELECT buyer FROM tickets GROUP BY buyer, show_id, seat HAVING count(*) > 1'";
        run(&workspace, &server, flags).exits(2).says("--yes");
        assert_eq!(server.sql("SELECT buyer FROM tickets"), [""; 0]);
        run(&workspace, &server, &format!("{flags} --yes"))
            .exits(4)
            .says("buyer = ada@shop.test");
        for file in ["result.json", "report.html", "summary.csv"] {
            assert!(!workspace.read(&format!("r/{file}")).contains("ada@"));
        }
        assert_eq!(server.contents(), ["shows", "tickets"]);
    }
}

#[test]
fn a_holder_that_outlasts_its_lease_breaks_a_script_and_a_crash_does_not() {
    let workspace = shop("redis-lock = {}\nrow-lock = {}");
    let flags = Server::shared("postgres").flags();
    let result = workspace
        .run(&format!(
            "verify w.toml {flags} --json --hazard contention,long-pause,crash"
        ))
        .exits(4)
        .json();
    let verdicts = items(&result["safety"]).iter().map(|row| &row["verdict"]);
    assert_eq!(
        Vec::from_iter(verdicts),
        [
            "survived", "violated", "survived", "survived", "survived", "survived"
        ]
    );
}

#[test]
fn scripts_run_behind_the_pooler_and_checks_stand_beside_sql() {
    shop("row-lock = {}\nserializable = {}")
        .run("run w.toml --set store.kind=postgres --set store.pooler=true --set store.prepared=false")
        .exits(0)
        .hides("failed");
    let workload = "store.setup = 'CREATE TABLE {table}_sales (units INT)'
        operation.buy = { kind = 'debit', amount = [1, 5], sql = 'INSERT INTO {table}_sales VALUES (:amount)' }
        check.sales = { total = 'SELECT sum(units) FROM {table}_sales', changes.buy = ':amount' }
        load.clients = 4
        strategy.row-lock = {}";
    let (workspace, server) = (Workspace::with(workload), Server::shared("mysql"));
    run(&workspace, &server, BRIEFLY)
        .exits(0)
        .hides("was not checked");
    run(
        &workspace,
        &server,
        &format!("{BRIEFLY} --set check.sales.changes.buy=1"),
    )
    .exits(4)
    .says("the check `sales` found");
}

#[test]
fn what_cannot_work_is_refused_before_any_server_starts() {
    for (strategy, flags, words) in [
        ("optimistic = {}", "", "write that variant as a script"),
        ("redis-lock.fencing = true", "", "no token"),
        (
            "redis-lock = {}",
            "--set operation.book.locks=",
            "no operation says what to lock",
        ),
        ("row-lock.lines = [6]", "", "line 6 holds no SELECT"),
        ("row-lock.mode = 'no-key-update'", "", "only PostgreSQL"),
        (
            "row-lock = {}",
            "--set variables=",
            "book.sql, line 1: the variable `shows` is not set",
        ),
        (
            "row-lock = {}",
            "--set operation.add.kind=increment",
            "all scripts, or none",
        ),
        (
            "row-lock = {}",
            "--set store.kind=redis",
            "need a SQL store",
        ),
    ] {
        shop(strategy)
            .run(&format!("plan w.toml --set store.kind=mysql {flags}"))
            .exits(2)
            .says(words);
    }
}

#[test]
fn a_rollback_is_a_rejection_unless_a_routine_wrote_before_it() {
    for server in Server::shared_sql() {
        let function = |name: &str, body: &str| match server.system() {
            "mysql" => format!(
                "DELIMITER //\nCREATE FUNCTION {name}() RETURNS INT DETERMINISTIC BEGIN {body} END//\nDELIMITER ;\n"
            ),
            _ => format!(
                "CREATE FUNCTION {name}() RETURNS INT LANGUAGE plpgsql AS $$ BEGIN {body} END $$;\n"
            ),
        };
        let workspace = shop("as-written = {}");
        let functions = [
            function(
                "peek",
                "/* no update here */ RETURN (SELECT count(*) FROM shows);",
            ),
            function("note", "INSERT INTO tickets VALUES (0, 0); RETURN 1;"),
            function("pass_on", "RETURN note();"),
        ];
        workspace.write("schema.sql", format!("{SCHEMA}\n{}", functions.concat()));
        for (first, outcome) in [
            (
                "SELECT least(2, 4), md5('a'), peek(); UPDATE shows SET id = 9 WHERE id = 0;",
                "rejected",
            ),
            ("SELECT pass_on() FROM shows WHERE id = 1;", "committed"),
        ] {
            workspace.write(
                "book.sql",
                format!("{first}\n{}", BOOK.replace("COMMIT", "ROLLBACK")),
            );
            let result = run(
                &workspace,
                &server,
                "--json --set check= --set verify.budget=0s",
            )
            .json();
            let count = |name: &str| figure(&result["cells"][0]["outcomes"], name);
            assert!(
                count(outcome) > 0.0 && count(outcome) == count("offered"),
                "{first}"
            );
        }
    }
}

#[test]
fn what_is_sent_is_listed_with_the_unlock_where_the_script_has_it() {
    let workspace = shop(
        "whole.use = 'advisory-lock'\nearly = { use = 'advisory-lock', scripts.book = 'early.sql' }",
    );
    workspace.write("early.sql", BOOK.replace("COMMIT;", "\\unlock\nCOMMIT;"));
    let plan = workspace
        .run("plan w.toml --json --set store.kind=postgres")
        .exits(0)
        .json();
    let order = |place: usize| {
        let statements = items(&plan["strategies"][place]["statements"]).iter();
        let word = |text: &serde_json::Value| {
            ["unlock", "_lock", "BEGIN", "COMMIT"]
                .into_iter()
                .find(|word| text.as_str().unwrap().contains(word))
        };
        let mut words = Vec::from_iter(statements.filter_map(word));
        words.dedup();
        words.join(" ")
    };
    assert_eq!(
        [order(0), order(1)],
        ["_lock BEGIN COMMIT unlock", "_lock BEGIN unlock COMMIT"]
    );
}
