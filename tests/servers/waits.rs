//! Where the time goes: each planted cause is named first, on PostgreSQL, MySQL and MariaDB.

use serde_json::Value;

use crate::common::*;
use crate::lab::Server;

const SCHEMA: &str = "
CREATE TABLE digits (n INT);
INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
CREATE TABLE shows (id INT PRIMARY KEY, sold INT);
INSERT INTO shows SELECT a.n + 10 * b.n + 100 * c.n, 0 FROM digits a, digits b, digits c;
CREATE TABLE tickets (show_id INT, FOREIGN KEY (show_id) REFERENCES shows (id));
CREATE TABLE carts (id INT PRIMARY KEY);";

const SEATS: &str = "CREATE TABLE seats (id INT PRIMARY KEY, code INT, taken INT);
INSERT INTO seats SELECT id + 1000 * (a.n + 10 * b.n), id + 1000 * (a.n + 10 * b.n), 0
FROM shows, digits a, digits b;";

const HOT_ROW: &str = "BEGIN;
SELECT sold FROM shows WHERE id = 1 FOR UPDATE;
\\sleep 5 ms
COMMIT;";

fn workspace(script: &str) -> Workspace {
    let workspace = Workspace::with(
        "store = { schema = ['schema.sql'], durable = false }
        verify.budget = '0s'
        load = { clients = 8, warmup = '0s', duration = '1500ms', trials = 1, deadline = '900ms' }
        operation.buy.script = 'buy.sql'
        strategy.as-written = {}",
    );
    let seats = if script.contains("seats") { SEATS } else { "" };
    workspace.write("schema.sql", format!("{SCHEMA}{seats}"));
    workspace.write("buy.sql", script);
    workspace
}

fn run(server: &Server, script: &str, flags: &str) -> (Ran, Value) {
    let ran = workspace(script).run(&format!(
        "run w.toml --json --verbose {} {flags}",
        server.flags()
    ));
    println!("{}", ran.stderr);
    let cell = ran.json()["cells"][0].take();
    (ran, cell)
}

/// What the verdict says of the only strategy.
#[track_caller]
fn assert_cause(ran: &Ran, words: &str) {
    let result = ran.json();
    let line = result["verdicts"][0]["lines"][0]["text"].to_string();
    assert!(line.contains(words), "no `{words}` in {line}");
}

#[test]
fn a_hot_row_is_named_with_its_line_and_its_table() {
    for server in Server::shared_sql() {
        let (ran, cell) = run(&server, HOT_ROW, "");
        assert_cause(&ran, "waiting for a row of `shows`, at buy.sql:2");
        let select = "SELECT sold FROM shows WHERE id = 1 FOR UPDATE";
        let wait = &cell["waits"][0];
        assert_eq!(
            [&wait["kind"], &wait["table"], &wait["statement"]],
            ["lock", "shows", select]
        );
        let figures = items(&cell["statement_figures"]);
        let lines = Vec::from_iter(figures.iter().map(|it| figure(it, "line")));
        assert_eq!(lines, [1.0, 2.0, 4.0]);
        assert_eq!(figures[2]["count"], cell["outcomes"]["committed"]);
        assert!(items(&cell["deadlocks"]).is_empty());
        ran.exits(0).says(&format!("buy.sql:2 {select}"));
    }
}

#[test]
fn a_holder_is_named_by_its_operation_only_where_that_is_known() {
    let server = Server::shared("postgres");
    // The lock is held at a statement that took none.
    let hold = "BEGIN;\nSELECT sold FROM shows WHERE id = 1 FOR UPDATE;\nSELECT 7;\n\\sleep 30 ms\nCOMMIT;";
    let workspace = workspace(hold);
    let command = format!("run w.toml {}", server.flags());
    let page = |flags: &str, folder: &str| {
        workspace
            .run(&format!("{command} {flags} --out {folder}"))
            .exits(0);
        workspace.read(&format!("{folder}/report.html"))
    };
    let alone = page("", "alone");
    let (_, holder) = alone.split_once("Most often, another client").unwrap();
    let (holder, _) = holder.split_once("holds the lock").unwrap();
    assert!(
        holder.contains("buy") && !holder.contains("buy.sql"),
        "{holder}"
    );

    // Now either of two operations may have sent that statement.
    let twins = page("--set operation.twin.script=buy.sql", "twins");
    assert!(twins.contains("of the time waiting") && !twins.contains("holds the lock"));
}

#[test]
fn a_wait_has_one_share_in_words_and_in_its_chart_and_none_from_a_few_samples() {
    let server = Server::shared("postgres");
    // Time outside the server sets the share of the time apart from that of the samples.
    let workspace = workspace(&format!("{HOT_ROW}\n\\sleep 15 ms"));
    let charted = |flags: &str, folder: &str| {
        let command = format!("run w.toml {} {flags} --out {folder}", server.flags());
        let ran = workspace.run(&command).exits(0);
        let page = workspace.read(&format!("{folder}/report.html"));
        let data = page
            .lines()
            .find_map(|line| line.split_once(r#"id="data">"#));
        let data = data.unwrap().1.trim_end_matches("</script>");
        let mut data: Value = serde_json::from_str(data).unwrap();
        (ran, data["views"][0]["cells"][0]["waits"].take())
    };
    let (ran, waits) = charted("", "long");
    let percent = waits[0][2].as_str().unwrap();
    ran.says(&format!("{percent} of the time waiting for a row"));
    let stated: f64 = percent.trim_end_matches('%').parse().unwrap();
    assert!((100.0 * waits[0][1].as_f64().unwrap() - stated).abs() <= 1.0);

    let (ran, waits) = charted("--set load.duration=200ms", "short");
    ran.hides("of the time waiting for a row");
    assert!(items(&waits).is_empty(), "{waits}");
}

#[test]
fn a_wait_for_a_shared_lock_is_a_wait_though_its_transaction_has_not_written() {
    for server in Server::shared_sql() {
        let share = match server.system() {
            "mysql" => "LOCK IN SHARE MODE",
            _ => "FOR SHARE",
        };
        // Client 0 holds the row nearly all the time, and the others only read it.
        let script = format!(
            "\\if :client_id = 0\nBEGIN;\nUPDATE shows SET sold = sold + 1 WHERE id = 1;\n\\sleep 450 ms
            COMMIT;\n\\else\nBEGIN;\nSELECT sold FROM shows WHERE id = 1 {share};\nCOMMIT;\n\\endif"
        );
        let (_, cell) = run(&server, &script, "");
        let wait = &cell["waits"][0];
        assert_eq!([&wait["kind"], &wait["table"]], ["lock", "shows"]);
        assert!(
            wait["statement"].as_str().unwrap().contains(share),
            "{wait}"
        );

        if server.system() == "mysql" && !server.endpoint.version.contains("MariaDB") {
            server.sql(
                r"CREATE USER watcher@'127.0.0.1' IDENTIFIED BY 'pw';
                GRANT ALL ON `lockbench\_%`.* TO watcher@'127.0.0.1';
                GRANT ALL ON `test%`.* TO watcher@'127.0.0.1';
                GRANT PROCESS ON *.* TO watcher@'127.0.0.1'",
            );
            let url = server.url_as("watcher:pw");
            let command =
                format!("run w.toml --json --verbose --set store.kind=mysql --mysql {url}");
            assert_cause(
                &workspace(&script).run(&command),
                "waiting for a row of some table, at buy.sql:8",
            );
        }
    }
}

#[test]
fn a_missing_index_is_named_as_a_scan() {
    // Hashing each row makes the scan outweigh the rest, even if the client has to wait for the CPU.
    let script = "\\set code random(0, 49999)\nBEGIN;
        UPDATE seats SET taken = taken + 1 WHERE MD5(CONCAT(code)) = MD5(CONCAT(:code));\nCOMMIT;";
    for server in Server::shared_sql() {
        let (ran, cell) = run(
            &server,
            script,
            "--set load.deadline=20s --set load.duration=3s",
        );
        assert_cause(&ran, "`seats`");
        assert_eq!(cell["waits"][0]["mode"], "scan");
        ran.says("at buy.sql:3").says("add an index");
    }
}

#[test]
fn each_kind_of_deadlock_is_counted_and_given_its_cure() {
    let orders = "\\set a random(1, 2)\nBEGIN;
        UPDATE shows SET sold = sold + 1 WHERE id = :a;\n\\sleep 2 ms
        UPDATE shows SET sold = sold - 1 WHERE id = 3 - :a;\nCOMMIT;";
    let child_first = "BEGIN;\nINSERT INTO tickets VALUES (1);\n\\sleep 2 ms
        SELECT sold FROM shows WHERE id = 1 FOR UPDATE;\nCOMMIT;";
    let gap = "\\set id random(1, 1000000)\nBEGIN;
        SELECT id FROM carts WHERE id = :id FOR UPDATE;\n\\sleep 2 ms
        INSERT INTO carts VALUES (:id);\nDELETE FROM carts WHERE id = :id;\nCOMMIT;";
    let cases = [
        (orders, "shows", "Take the locks in one order"),
        (child_first, "shows", "Lock the row before that INSERT"),
        (gap, "carts", "locks its gap"),
    ];
    for server in Server::shared_sql() {
        // PostgreSQL locks no gaps.
        let count = if server.system() == "mysql" { 3 } else { 2 };
        for (script, table, cure) in &cases[..count] {
            let (ran, cell) = run(&server, script, "");
            assert_eq!(cell["deadlocks"][0]["tables"][0], *table);
            ran.says("client waits at buy.sql:").says(cure);
        }
    }
}

#[test]
fn a_slow_statement_and_too_few_connections_are_no_lock() {
    let slow = "SELECT 1;\nSELECT sum(a.sold + b.id) FROM shows a, shows b WHERE b.id < 200;";
    for server in Server::shared_sql() {
        let (ran, _) = run(&server, slow, "--set load.deadline=20s");
        assert_cause(&ran, "at buy.sql:2");
        ran.hides("waiting for a");
        let (ran, _) = run(
            &server,
            "BEGIN;\n\\sleep 5 ms\nCOMMIT;",
            "--set load.connections=1",
        );
        assert_cause(&ran, "waiting for a connection");
    }
}

#[test]
fn a_healthy_run_is_given_no_cause_and_another_run_is_not_sampled() {
    let healthy = "\\set id random(2, 999)\nSELECT sold FROM shows WHERE id = :id;\n\\sleep 20 ms";
    for server in Server::shared_sql() {
        let neighbour = workspace(HOT_ROW);
        let other = neighbour.start(&format!("run w.toml {}", server.flags()));
        let (ran, _) = run(&server, healthy, "");
        other.finish().exits(0);
        ran.hides("of the time")
            .hides("FOR UPDATE")
            .hides("deadlocks,");
    }
}

#[test]
fn a_services_statements_are_seen_without_a_change_to_it() {
    let server = Server::shared("postgres");
    let command = format!(
        "run {ROOT}/examples/shop/gate.toml --only old --json --set load.trials=1 \
         --set load.duration=1500ms --set keys.hot=1 {}",
        server.flags()
    );
    let ran = Workspace::new().run(&command).exits(0);
    let select = "SELECT stock FROM products WHERE id = ? FOR UPDATE";
    assert_eq!(ran.json()["cells"][0]["waits"][0]["statement"], select);
    assert_cause(&ran, "waiting for a row of `products`");
}

#[test]
fn with_too_few_grants_it_shows_the_statement_and_names_the_grant() {
    let account = r"CREATE USER few@'127.0.0.1' IDENTIFIED BY 'pw';
        GRANT ALL ON `lockbench\_%`.* TO few@'127.0.0.1';
        GRANT ALL ON lockbench.* TO few@'127.0.0.1';";
    for server in Server::each_mysql(account) {
        let url = server.url_as("few:pw");
        let command = format!("run w.toml --json --verbose --set store.kind=mysql --mysql {url}");
        let ran = workspace(HOT_ROW).run(&command).exits(0);
        assert_cause(&ran, "working or waiting for a row, at buy.sql:2");
        ran.says("grant PROCESS ON *.*");
    }
}

#[test]
fn compare_names_the_statement_that_grew_and_capacity_says_what_next() {
    let server = Server::shared("postgres");
    let flags = format!("{} --set load.clients=4", server.flags());
    let workspace = workspace("SELECT 1;\nSELECT pg_sleep(:pause / 1000.0);");
    for (folder, pause) in [("old", 2), ("new", 40)] {
        let brief = "--set load.trials=5 --set load.duration=200ms";
        let command = format!("run w.toml {flags} {brief} --set variables.pause={pause}");
        workspace.run(&format!("{command} --out {folder}")).exits(0);
    }
    let compared = workspace
        .run("compare old new --allow variables.pause")
        .exits(1);
    compared.says("grew most at buy.sql:2");

    workspace.write("buy.sql", HOT_ROW.replace("5 ms", "100 ms"));
    // Only a long queue misses so wide a target, and no stall of the machine.
    let slo = "--set slo.p99=2s --set load.deadline=10s --set load.duration=2s --set load.rate=20 \
               --set load.clients=48";
    let ran = workspace.run(&format!("capacity w.toml --json {flags} {slo}"));
    assert_eq!(ran.json()["capacity"][0]["bottleneck"], "lock");
    ran.says("Next: Do less between buy.sql:2 and the commit");
}
