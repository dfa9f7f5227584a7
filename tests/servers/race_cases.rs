//! Races that need a limit, a history or a rare branch; things that look like races; and searches that
//! cannot tell.

use serde_json::Value;

use crate::common::*;
use crate::lab::Server;

pub const C: &str = "CREATE TABLE c (id INT PRIMARY KEY, n INT); INSERT INTO c VALUES (1, 5000), (2, 5000), (3, 5000);";
pub const LOST_UPDATE: &str =
    "BEGIN;\nSELECT n FROM c WHERE id = 1 \\gset\nUPDATE c SET n = :n + 1 WHERE id = 1;\nCOMMIT;";

/// "(1), (2), …"
pub fn rows(count: u32, row: impl Fn(u32) -> String) -> String {
    Vec::from_iter((1..=count).map(|id| format!("({})", row(id)))).join(", ")
}

/// The operations are `o0`, `o1` and so on. `\reject if X` stands for an `\if` around a `\reject`.
pub fn workspace(server: &Server, schema: &str, scripts: &[&str], rest: &str) -> Workspace {
    let workspace = Workspace::new();
    let mut workload = format!(
        "seed = 7\nstore.schema = 'schema.sql'\nstore.kind = '{}'\nverify.budget = '300s'\n{rest}\n",
        server.system()
    );
    for (place, script) in scripts.iter().enumerate() {
        workload += &format!("operation.o{place}.script = '{place}.sql'\n");
        let line = |line: &str| match line.trim().strip_prefix("\\reject if ") {
            Some(condition) => format!("\\if {condition}\n  \\reject\n\\endif\n"),
            None => format!("{}\n", line.trim()),
        };
        workspace.write(
            &format!("{place}.sql"),
            String::from_iter(script.lines().map(line)),
        );
    }
    workspace.write("w.toml", workload + "strategy.as-written = {}");
    let serial = if server.system() == "mysql" {
        "INT AUTO_INCREMENT"
    } else {
        "SERIAL"
    };
    workspace.write("schema.sql", schema.replace("{serial}", serial));
    workspace
}

pub fn verify(workspace: &Workspace, server: &Server, hazard: &str) -> (Ran, Value) {
    let ran = workspace.run(&format!(
        "verify w.toml --hazard {hazard} --out r {}",
        server.flags()
    ));
    assert!(
        matches!(ran.code, Some(0 | 3 | 4)) && workspace.path("r").exists(),
        "{}",
        ran.stderr
    );
    let entry = workspace.result("r")["safety"][0].clone();
    (ran, entry)
}

/// `expected` is the number of races, "unknown", "error" or "alone".
#[track_caller]
fn assert_answer(
    server: &Server,
    schema: &str,
    scripts: &[&str],
    rest: &str,
    expected: &str,
) -> (Ran, Value) {
    let (ran, entry) = verify(&workspace(server, schema, scripts, rest), server, "race");
    let (found, code) = match (
        entry["verdict"].as_str().unwrap(),
        items(&entry["races"]).len(),
    ) {
        ("unknown", _) => ("unknown".into(), 3),
        ("violated", 0) => ("alone".into(), 4),
        ("violated", count) => (count.to_string(), 4),
        _ if items(&entry["error"]).is_empty() => ("0".into(), 0),
        _ => ("error".into(), 0),
    };
    assert_eq!(
        (&*found, ran.code),
        (expected, Some(code)),
        "{}\n{}",
        server.system(),
        ran.stdout
    );
    (ran, entry)
}

macro_rules! cases {
    ($($name:ident on $system:literal: $schema:expr, $scripts:expr => $expected:expr;)*) => {$(
        #[test]
        fn $name() {
            assert_answer(&Server::shared($system), &$schema, &$scripts, "", $expected);
        }
    )*};
}

cases! {
    a_balance_goes_below_zero on "mysql": C, [r"\set price random(1, 30)
        BEGIN; SELECT n FROM c WHERE id = 1 \gset
        \reject if :n < :price
        UPDATE c SET n = n - :price WHERE id = 1; COMMIT;"] => "1";
    a_limit_in_another_column_hides_behind_a_nearer_one on "postgres":
        "CREATE TABLE s (id INT PRIMARY KEY, taken INT, most INT); INSERT INTO s VALUES (1, 0, 777);".to_owned() + C,
        [r"BEGIN; SELECT taken, most FROM s WHERE id = 1 \gset
        \reject if :taken = :most
        UPDATE c SET n = n - 100 WHERE id = 1 AND n >= 100;
        \reject if :ROW_COUNT = 0
        UPDATE s SET taken = taken + 1 WHERE id = 1; COMMIT;"] => "1";
    only_one_kind_of_row_loses_updates on "postgres":
        format!("CREATE TABLE k (id INT PRIMARY KEY, kind INT, n INT); INSERT INTO k VALUES {};", rows(200, |id| format!("{id}, {}, 0", u32::from(id % 10 == 7)))),
        [r"\set id random(1, 200)
        BEGIN; SELECT kind, n FROM k WHERE id = :id \gset
        \if :kind = 1
        UPDATE k SET n = :n + 1 WHERE id = :id;
        \else
        UPDATE k SET n = n + 1 WHERE id = :id;
        \endif
        COMMIT;"] => "1";
    a_refund_needs_a_payment_and_a_shipment_first on "postgres":
        format!("CREATE TABLE o (id INT PRIMARY KEY, state INT, refunds INT); INSERT INTO o VALUES {};", rows(500, |id| format!("{id}, 0, 0"))),
        ["\\set o random(1, 500)\nUPDATE o SET state = 1 WHERE id = :o AND state = 0",
         "\\set o random(1, 500)\nUPDATE o SET state = 2 WHERE id = :o AND state = 1",
         r"\set o random(1, 500)
        BEGIN; SELECT state FROM o WHERE id = :o \gset
        \reject if :state <> 2
        UPDATE o SET state = 3, refunds = refunds + 1 WHERE id = :o; COMMIT;"] => "1";
    the_last_two_parts_leave_the_job_open on "postgres":
        "CREATE TABLE part (id INT PRIMARY KEY, done BOOL); INSERT INTO part VALUES (1, false), (2, false), (3, false), (4, false);
        CREATE TABLE job (done BOOL); INSERT INTO job VALUES (false);",
        [r"\set p random(1, 4)
        BEGIN; UPDATE part SET done = true WHERE id = :p;
        UPDATE job SET done = true WHERE NOT EXISTS (SELECT 1 FROM part WHERE NOT done); COMMIT;"] => "1";
    a_lone_statement_inserts_twice on "postgres": "CREATE TABLE t (a INT);",
        ["INSERT INTO t SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM t);"] => "1";
    a_function_loses_an_update on "postgres": C.to_owned() + "CREATE FUNCTION pay(i INT) RETURNS void LANGUAGE plpgsql AS $$
        DECLARE v INT; BEGIN SELECT n INTO v FROM c WHERE id = i; UPDATE c SET n = v + 1 WHERE id = i; END $$;",
        ["SELECT pay(1);"] => "1";
    thirty_days_are_lost on "postgres": "CREATE TABLE s (id INT PRIMARY KEY, until TIMESTAMPTZ); INSERT INTO s VALUES (1, '2020-01-01');",
        [r"BEGIN; SELECT greatest(until, now()) AS t FROM s WHERE id = 1 \gset
        UPDATE s SET until = :'t'::timestamptz + interval '30 days' WHERE id = 1; COMMIT;"] => "1";
    an_entry_with_the_time_is_lost on "postgres": "CREATE TABLE s (id INT PRIMARY KEY, log JSONB); INSERT INTO s VALUES (1, '[]');",
        [r"BEGIN; SELECT log FROM s WHERE id = 1 \gset
        UPDATE s SET log = :'log'::jsonb || jsonb_build_object('at', now()) WHERE id = 1; COMMIT;"] => "1";
    a_tip_from_the_servers_dice_hides_a_lost_update on "postgres": C,
        [r"BEGIN; SELECT n, floor(random() * 1000)::int AS tip FROM c WHERE id = 1 \gset
        UPDATE c SET n = :n + :tip WHERE id = 1; COMMIT;"] => "unknown";
    a_partition_is_watched on "postgres": "CREATE TABLE p (id INT PRIMARY KEY, n INT) PARTITION BY RANGE (id);
        CREATE TABLE c PARTITION OF p FOR VALUES FROM (0) TO (9); INSERT INTO p VALUES (1, 0);", [LOST_UPDATE] => "1";
    a_table_behind_a_view_is_watched on "mysql": "CREATE TABLE `stock-level` (id INT PRIMARY KEY, n FLOAT);
        INSERT INTO `stock-level` VALUES (1, 1234567); CREATE VIEW c AS SELECT * FROM `stock-level`;", [LOST_UPDATE] => "1";
    a_foreign_key_frees_the_seats on "mysql": format!("CREATE TABLE hold (id INT PRIMARY KEY); INSERT INTO hold VALUES (1);
        CREATE TABLE seat (id INT PRIMARY KEY, hold INT, FOREIGN KEY (hold) REFERENCES hold (id) ON DELETE SET NULL);
        INSERT INTO seat VALUES {}; CREATE TABLE refund (seats INT);", rows(60, |id| format!("{id}, 1"))),
        [r"BEGIN; SELECT count(*) AS n FROM seat WHERE hold = 1 \gset
        \reject if :n = 0
        DELETE FROM hold WHERE id = 1; INSERT INTO refund VALUES (:n); COMMIT;"] => "1";
    an_item_goes_to_the_wrong_order on "postgres": "CREATE TABLE o (id {serial} PRIMARY KEY); CREATE TABLE i (o INT REFERENCES o);",
        [r"INSERT INTO o DEFAULT VALUES; SELECT max(id) AS o FROM o \gset
        INSERT INTO i VALUES (:o);"] => "1";
    a_get_or_create_can_return_no_row on "postgres": "CREATE TABLE t (k INT PRIMARY KEY);", [r"\set k random(1, 99)
        WITH i AS (INSERT INTO t VALUES (:k) ON CONFLICT DO NOTHING RETURNING k) SELECT k FROM i UNION ALL SELECT k FROM t WHERE k = :k \gset"] => "error";
    a_limit_of_rows_that_is_too_far_is_unknown on "postgres": "CREATE TABLE t (a INT);", [r"BEGIN; SELECT count(*) AS n FROM t \gset
        \reject if :n >= 1000000
        INSERT INTO t VALUES (1); COMMIT;"] => "unknown";
    a_procedure_is_not_vouched_for on "postgres": C.to_owned() + "CREATE PROCEDURE p() LANGUAGE sql AS 'UPDATE c SET n = n + 1';",
        ["CALL p();"] => "unknown";

    the_loser_of_a_version_check_wrote_nothing on "mysql": C, [r"SELECT n FROM c WHERE id = 1 \gset
        UPDATE c SET n = :n + 1 WHERE id = 1 AND n = :n;
        \reject if :ROW_COUNT = 0"] => "0";
    another_free_row_is_no_race on "postgres": format!("CREATE TABLE s (id INT PRIMARY KEY, n INT); INSERT INTO s VALUES {};", rows(16, |id| format!("{id}, 50"))),
        [r"BEGIN; SELECT id FROM s WHERE n > 0 ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED \gset
        UPDATE s SET n = n - 1 WHERE id = :id; COMMIT;"] => "0";
    the_servers_dice_are_no_race on "postgres": "CREATE TABLE lines (n INT);",
        ["INSERT INTO lines SELECT generate_series(1, 1 + floor(random() * 10)::int)"] => "0";
}

#[test]
fn mariadbs_versioned_table_is_watched() {
    for server in
        Server::shared_mysql().filter(|server| server.endpoint.version.contains("MariaDB"))
    {
        assert_answer(
            &server,
            &C.replace("n INT)", "n INT) WITH SYSTEM VERSIONING"),
            &[LOST_UPDATE],
            "",
            "1",
        );
    }
}

#[test]
fn the_last_of_many_seats_is_sold_twice_and_the_witness_says_where_it_starts() {
    let script = r"BEGIN; SELECT n FROM c WHERE id = 1 \gset
        \reject if :n = 0
        UPDATE c SET n = n - 1 WHERE id = 1; COMMIT;";
    let check = "check.sum = { total = 'SELECT sum(n) FROM c', changes = { o0 = -1 } }";
    let (ran, entry) = assert_answer(&Server::shared("postgres"), C, &[script], check, "1");
    ran.says("It starts with c.n at 1 where id = 1, as it would be after 4,999 runs")
        .hides("the check `sum`");
    let faults = items(&entry["witness"])
        .iter()
        .filter(|step| step["fault"].is_string());
    assert_eq!(
        Vec::from_iter(faults.map(|step| figure(step, "line"))),
        [1.0, 5.0]
    );
}

#[test]
fn a_check_that_breaks_with_no_rival_has_no_lock_as_its_cure() {
    for stock in ["1", "640"] {
        let check = "check.stock.empty = 'SELECT id FROM c WHERE n < 0'";
        let script = "UPDATE c SET n = n - 1 WHERE id = 1";
        let (ran, entry) = assert_answer(
            &Server::shared("postgres"),
            &C.replace("5000", stock),
            &[script],
            check,
            "alone",
        );
        ran.says("breaks the data with no rival");
        assert!(items(&entry["cures"]).is_empty());
    }
}

#[test]
fn a_difference_between_whole_transactions_is_shown_with_the_line_that_accepts_it() {
    let (server, schema) = (
        Server::shared("postgres"),
        C.to_owned() + "CREATE TABLE log (n INT);",
    );
    let part = |change: i32| {
        format!(
            "BEGIN; UPDATE c SET n = n + {change} WHERE id = 1; INSERT INTO log SELECT n FROM c WHERE id = 1; COMMIT;\n"
        )
    };
    let script = part(1) + &part(10);
    let (ran, _) = assert_answer(&server, &schema, &[&script], "", "1");
    ran.says("No transaction was split")
        .says(r#"ignore = ["log.n"]"#);
    assert_answer(
        &server,
        &schema,
        &[&script],
        "verify.ignore = ['log.n']",
        "0",
    );
    let [up, down] = ["+ 1", "- 1"].map(|change| LOST_UPDATE.replace("+ 1", change));
    assert_answer(&server, C, &[&up, &down], "verify.ignore = ['c.n']", "0");
}

#[test]
fn strict_makes_an_error_a_violation() {
    let server = Server::shared("mysql");
    let script =
        "BEGIN; SELECT max(id) + 1 AS next FROM c \\gset\nINSERT INTO c VALUES (:next, 0); COMMIT;";
    assert_answer(&server, C, &[script], "", "error")
        .0
        .says("as-written can fail with an error");
    let (ran, _) = verify(
        &workspace(&server, C, &[script], "verify.strict = true"),
        &server,
        "race",
    );
    ran.exits(4)
        .says("can fail with an error beside a second client");
}

#[test]
fn a_crash_is_stepped_after_each_commit() {
    let server = Server::shared("postgres");
    let script = r"\set k random(1, 1000)
        INSERT INTO a VALUES (:k) ON CONFLICT DO NOTHING;
        \reject if :ROW_COUNT = 0
        INSERT INTO b VALUES (:k);";
    let schema = "CREATE TABLE a (k INT PRIMARY KEY); CREATE TABLE b (k INT);";
    let check = "check.paired.empty = 'SELECT k FROM a EXCEPT SELECT k FROM b'";
    let (ran, entry) = verify(
        &workspace(&server, schema, &[script], check),
        &server,
        "crash",
    );
    ran.exits(4)
        .says("if its connection is cut after this commit");
    assert_eq!(items(&entry["cut_off"]["witness"]).len(), 3);
}

#[test]
fn a_guest_of_mysql_with_no_view_of_its_locks_gets_the_usual_answers() {
    let server = Server::start_with(
        "mysql",
        &crate::lab::programs("mysql")[0],
        1,
        |folder, recipes| {
            recipes[0].serve.args([
                "--performance-schema=OFF",
                "--log-bin",
                "--log-bin-trust-function-creators=0",
            ]);
            crate::lab::append(
                &folder.join("accounts.sql"),
                "REVOKE PROCESS ON *.* FROM lockbench@'127.0.0.1';",
            );
        },
    );
    let (_, entry) = assert_answer(&server, C, &[LOST_UPDATE], "", "1");
    assert_eq!(entry["cures"][0]["label"], "cure-row-lock");
}

#[test]
fn a_rare_path_or_a_function_hides_no_limit() {
    let server = Server::shared("postgres");
    let schema = format!(
        "{C} CREATE TABLE v (id INT PRIMARY KEY, used BOOL); INSERT INTO v SELECT generate_series(1, 500), false;
        CREATE FUNCTION take() RETURNS BOOL LANGUAGE plpgsql AS $$ BEGIN IF (SELECT n FROM c WHERE id = 1) < 5 THEN RETURN false; END IF;
        UPDATE c SET n = n - 5 WHERE id = 1; RETURN true; END $$;"
    );
    let rare = r"\set v random(1, 500)
        \set dice random(1, 1000)
        BEGIN;
        SELECT n FROM c WHERE id = 1 \gset
        \reject if :n < 1
        UPDATE c SET n = n - 1 WHERE id = 1;
        \if :dice = 1
        UPDATE v SET used = true WHERE id = :v AND NOT used;
        \reject if :ROW_COUNT = 0
        \endif
        COMMIT;";
    for script in [rare, "BEGIN;\nSELECT take();\nCOMMIT;"] {
        let workspace = workspace(&server, &schema, &[script], "");
        workspace
            .run(&format!(
                "run w.toml {BRIEFLY} --set load.clients=1 {}",
                server.flags()
            ))
            .exits(4)
            .says("has a race");
    }
}
