//! Cures are tested as they are printed, and a witness replays as it is written.

use serde_json::Value;
use sqlx::{AssertSqlSafe, Connection};

use crate::common::*;
use crate::lab::{Server, block_on};
use crate::race_cases::{C, rows, verify, workspace};

fn labels(entry: &Value) -> String {
    let each = items(&entry["cures"])
        .iter()
        .map(|cure| cure["label"].as_str().unwrap().trim_start_matches("cure-"));
    Vec::from_iter(each).join(" ")
}

#[test]
fn three_races_in_one_checkout_are_each_found_and_cured_together() {
    let schema = format!(
        "CREATE TABLE buyers (id INT PRIMARY KEY, spent INT); INSERT INTO buyers VALUES {};
        CREATE TABLE products (id INT PRIMARY KEY, stock INT); INSERT INTO products VALUES {};
        CREATE TABLE vouchers (id INT PRIMARY KEY, used INT); INSERT INTO vouchers VALUES {};
        CREATE TABLE orders (id {{serial}} PRIMARY KEY, buyer INT REFERENCES buyers, invoice INT, voucher INT, at TIMESTAMP DEFAULT now());",
        rows(300, |id| format!("{id}, 0")),
        rows(200, |id| format!("{id}, 640")),
        rows(2000, |id| format!("{id}, {}", u32::from(id <= 600)))
    );
    let script = r"\set buyer random(1, 300)
        \set product random_zipfian(1, 200, 1.1)
        \set voucher CASE WHEN random(1, 10) = 5 THEN random(1, 2000) END
        BEGIN;
        SELECT stock FROM products WHERE id = :product \gset
        \reject if :stock < 1
        \if :voucher IS NOT NULL
        SELECT used FROM vouchers WHERE id = :voucher \gset
        \reject if :used = 1
        UPDATE vouchers SET used = 1 WHERE id = :voucher;
        \endif
        UPDATE buyers SET spent = spent + 5 WHERE id = :buyer;
        UPDATE products SET stock = stock - 1 WHERE id = :product;
        SELECT coalesce(max(invoice), 0) + 1 AS invoice FROM orders \gset
        INSERT INTO orders (buyer, invoice, voucher) VALUES (:buyer, :invoice, :voucher);
        COMMIT;";
    let server = Server::shared("postgres");
    let check = "check.once.empty = 'SELECT invoice FROM orders GROUP BY 1 HAVING count(*) > 1'";
    let workspace = workspace(&server, &schema, &[script], check);
    let (ran, entry) = verify(&workspace, &server, "race");
    let stale = |race: &Value| {
        figure(
            items(&race["witness"])
                .iter()
                .find(|step| step["fault"] == "stale-read")
                .unwrap(),
            "line",
        ) as u32
    };
    let mut lines = Vec::from_iter(items(&entry["races"]).iter().map(stale));
    lines.sort_unstable();
    assert_eq!(lines, [5, 10, 18], "{}", ran.stdout);
    assert_eq!(
        labels(&entry),
        "row-lock named-lock serializable unique-index"
    );
    let command = entry["cures"][0]["command"].as_str().unwrap();
    assert!(
        command.starts_with("lockbench run r/cures.toml"),
        "{command}"
    );
    let flags = format!(
        "{BRIEFLY} --set verify.budget=0s --set load.clients=4 --json {}",
        server.flags()
    );
    let ranked = workspace
        .run(&format!("run r/cures.toml {flags}"))
        .exits(0)
        .json();
    assert!(
        items(&ranked["cells"])
            .iter()
            .all(|cell| cell["audit"]["verdict"] == "valid")
    );
}

#[test]
fn the_usual_cures_are_found_and_their_files_end_the_race() {
    let children = "CREATE TABLE kids (parent INT, FOREIGN KEY (parent) REFERENCES c (id)); CREATE TABLE tags (name INT);";
    let scripts = [
        (
            "SELECT n FROM c WHERE id = 1 \\gset\nBEGIN;\nUPDATE c SET n = :n + 1 WHERE id = 1;\nCOMMIT;",
            "from 0.sql:1 on; add FOR UPDATE to 0.sql:1",
        ),
        (
            r"\set p random(1, 3)
            BEGIN; SELECT count(*) AS n FROM kids WHERE parent = :p \gset
            \reject if :n >= 3
            INSERT INTO kids VALUES (:p); COMMIT;",
            "Lock the row of c before 0.sql:2",
        ),
        (
            r"\set t random(1, 50)
            SELECT name FROM tags WHERE name = :t;
            \if :ROW_COUNT = 0
            INSERT INTO tags VALUES (:t);
            \endif",
            "Run CREATE UNIQUE INDEX",
        ),
    ];
    for server in ["postgres", "mysql"].map(Server::shared) {
        for (script, advice) in scripts {
            let workspace = workspace(&server, &format!("{C}{children}"), &[script], "");
            let (ran, entry) = verify(&workspace, &server, "race");
            ran.exits(4).says("Fix: ");
            workspace.run("report r --verbose").says(advice);
            let file = entry["cures"][0]["scripts"]["o0"].as_str().unwrap();
            workspace.write("0.sql", workspace.read(&format!("r/{file}")));
            if entry["cures"][0]["strategy"]["setup"].is_null() {
                workspace
                    .run(&format!("verify w.toml --hazard race {}", server.flags()))
                    .exits(0);
            }
        }
    }
}

#[test]
fn a_fix_that_locks_no_row_is_not_called_a_row_lock() {
    let server = Server::shared("postgres");
    let script = r"BEGIN; SELECT count(*) AS n FROM uses WHERE code = 1 \gset
        \reject if :n > 0
        INSERT INTO uses VALUES (1); COMMIT;";
    let workspace = workspace(&server, "CREATE TABLE uses (code INT);", &[script], "");
    let (ran, entry) = verify(&workspace, &server, "race");
    assert_eq!(labels(&entry), "named-lock serializable unique-index");
    ran.says("1 + BEGIN; SELECT pg_advisory_xact_lock");
}

#[test]
fn a_deadlock_is_cured_by_a_weaker_lock_or_by_locking_first() {
    let server = Server::shared("postgres");
    let schema = format!("{C} CREATE TABLE kids (parent INT REFERENCES c);");
    let script =
        "BEGIN;\nINSERT INTO kids VALUES (1);\nSELECT n FROM c WHERE id = 1 FOR UPDATE;\nCOMMIT;";
    let (ran, entry) = verify(&workspace(&server, &schema, &[script], ""), &server, "race");
    ran.exits(0)
        .says("as-written can deadlock")
        .says("Use FOR NO KEY UPDATE at 0.sql:3");
    assert_eq!(labels(&entry), "weaker-lock lock-first");
}

#[test]
fn the_replay_file_gives_the_race_in_two_sessions_from_its_moved_start() {
    let server = Server::shared("postgres");
    let schema =
        format!("{C} CREATE TABLE o (id SERIAL PRIMARY KEY); CREATE TABLE i (o INT REFERENCES o);");
    let script = r"BEGIN; SELECT n FROM c WHERE id = 1 \gset
        \reject if :n = 0
        UPDATE c SET n = n - 1 WHERE id = 1; INSERT INTO o DEFAULT VALUES RETURNING id \gset
        INSERT INTO i VALUES (:id); COMMIT;";
    let workspace = workspace(&server, &schema, &[script], "");
    verify(&workspace, &server, "race").0.exits(4);
    server.sql(&schema);
    let reads = block_on(async {
        let connect = async || sqlx::PgConnection::connect(server.url()).await.unwrap();
        let (mut sessions, mut reads) = ([connect().await, connect().await], Vec::new());
        for step in workspace
            .read("r/race-as-written.sql")
            .split("\n\n")
            .filter(|step| step.starts_with("-- client"))
        {
            let session = &mut sessions[usize::from(step.starts_with("-- client B"))];
            let rows = sqlx::raw_sql(AssertSqlSafe(step))
                .fetch_all(session)
                .await
                .unwrap();
            reads.extend(
                rows.iter()
                    .filter(|_| step.contains("SELECT n"))
                    .map(|row| sqlx::Row::get::<i32, _>(row, 0)),
            );
        }
        reads
    });
    assert_eq!(reads, [1, 1]);
    assert_eq!(server.sql("SELECT n::text FROM c WHERE id = 1"), ["-1"]);
}
