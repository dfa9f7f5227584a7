//! The manual's recipes for replaying a server's log, on logs that real servers wrote.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::json;
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, PgConnection};
use tokio::time::sleep;

use crate::common::*;
use crate::lab::{Server, block_on, programs};

/// Amounts and products.
const SALES: [(i32, i32); 3] = [(2, 17), (5, 4), (1, 17)];

/// Makes the sales as text on several lines, and again with bound parameters, among statements
/// that are no sale. One connection sends them all: the slow log is written after the reply, so
/// it keeps no order between connections.
fn sell(server: &Server) {
    macro_rules! sell_on {
        ($connection:ty, $sale:literal, $other:literal) => {
            block_on(async {
                let mut connection = <$connection>::connect(server.url()).await.unwrap();
                let create = "CREATE TABLE products (id INT, stock INT)".to_owned();
                let sales = SALES.map(|(amount, id)| {
                    format!("UPDATE products\n  SET stock = stock - {amount}\n  WHERE id = {id}")
                });
                for sql in [create].into_iter().chain(sales) {
                    connection.execute(AssertSqlSafe(sql)).await.unwrap();
                    // PostgreSQL logs milliseconds, and all the sales could fall within one.
                    sleep(Duration::from_millis(2)).await;
                }
                // A log of whole seconds needs two different times.
                sleep(Duration::from_millis(1_100)).await;
                for (amount, id) in SALES {
                    for (sql, id) in [($other, 99), ($sale, id)] {
                        let query = sqlx::query(sql).bind(amount).bind(id);
                        query.execute(&mut connection).await.unwrap();
                    }
                    sleep(Duration::from_millis(2)).await;
                }
                connection.execute("SELECT 'done'").await.unwrap();
                connection.close().await.unwrap();
            })
        };
    }
    if server.system() == "mysql" {
        sell_on!(
            MySqlConnection,
            "UPDATE products SET stock = stock - ? WHERE id = ?",
            "SELECT id FROM products WHERE stock = ? AND id = ?"
        );
    } else {
        sell_on!(
            PgConnection,
            "UPDATE products\nSET stock = stock - $1 WHERE id = $2",
            "SELECT id FROM products WHERE stock = $1 AND id = $2"
        );
    }
}

/// Asserts that the recipe which names `file` reads from `log` the same requests as `table` has.
fn assert_replays(file: &str, log: &str, table: &str) {
    let manual = std::fs::read_to_string(format!("{ROOT}/docs/reference/traces.md")).unwrap();
    let mut blocks = manual
        .split("```")
        .filter_map(|block| block.strip_prefix("toml"));
    let recipe = blocks
        .find(|block| block.contains(&format!("\"{file}\"")))
        .unwrap();
    let operation = if recipe.contains("[operation") {
        ""
    } else {
        "[operation.sale]\nkind = 'debit'"
    };
    let workspace = Workspace::with(&format!("{recipe}\n{operation}\n[strategy.optimistic]"));
    workspace.write(file, log);
    workspace.write("table.csv", table);
    let trace = |flags: &str| {
        let plan = workspace.run(&format!("plan w.toml --json {flags}"));
        plan.exits(0).json()["trace"].take()
    };
    let timed = trace("--set load.warmup=0s");
    assert_eq!(
        timed["operations"],
        json!(table.lines().count() - 1),
        "{log}"
    );
    assert!(figure(&timed, "passed_over") > 0.0);
    assert!(figure(&timed, "span_s") > 0.0 && figure(&timed, "span_s") < 600.0);

    let untimed = "--set keys.time_column=";
    let of_table = "--set keys.file=table.csv --set keys.pattern= --set keys.entry_start=";
    let [read, expected] = [untimed, &format!("{untimed} {of_table}")].map(trace);
    for field in ["digest", "hottest_keys"] {
        assert_eq!(read[field], expected[field], "{log}");
    }
}

/// The sales as a table, `times` over.
fn sales(times: usize) -> String {
    let rows = SALES.map(|(amount, id)| format!("{id},{amount}\n"));
    format!("key,amount\n{}", rows.concat().repeat(times))
}

#[test]
fn the_general_and_the_slow_log_of_mysql_and_mariadb_replay() {
    let settings = "SET GLOBAL general_log = ON;\nSET GLOBAL slow_query_log = ON;\nSET GLOBAL long_query_time = 0;";
    for server in Server::each_mysql(settings) {
        sell(&server);
        for (file, variable) in [
            ("general.log", "general_log_file"),
            ("slow.log", "slow_query_log_file"),
        ] {
            let path = server.sql(&format!(
                "SELECT IF(@@{variable} LIKE '/%', @@{variable}, CONCAT(@@datadir, @@{variable}))"
            ));
            let log = || String::from_utf8_lossy(&std::fs::read(&path[0]).unwrap()).into_owned();
            wait_until("the log is written", || log().contains("'done'"));
            assert_replays(file, &log(), &sales(2));
        }
    }
}

#[test]
fn postgresqls_statement_log_replays() {
    let server = Server::start_with("postgres", &programs("postgres")[0], 1, |_, recipes| {
        let settings = [
            "--logging_collector=on",
            "--log_statement=all",
            "--log_min_messages=warning",
        ];
        recipes[0].serve.args(settings);
    });
    sell(&server);
    let log = || {
        server
            .sql("SELECT pg_read_file(pg_current_logfile())")
            .remove(0)
    };
    wait_until("the log is written", || log().contains("done"));
    assert_replays("postgresql.log", &log(), &sales(1));
    // Newer versions begin that line with a capital.
    for (from, to) in [
        ("Parameters:", "parameters:"),
        ("parameters:", "Parameters:"),
    ] {
        assert_replays("bound.log", &log().replace(from, to), &sales(1));
    }
}

#[test]
fn redis_monitor_replays() {
    let server = Server::start("redis");
    let url = url::Url::parse(server.url()).unwrap();
    let mut monitor = TcpStream::connect(&url.socket_addrs(|| None).unwrap()[..]).unwrap();
    write!(monitor, "AUTH {}\r\nMONITOR\r\n", url.password().unwrap()).unwrap();
    let replies = BufReader::new(monitor).lines().skip(1);
    let mut lines = replies.map(|line| line.unwrap()[1..].to_owned() + "\n");
    let started = lines.next().unwrap();
    assert_eq!(started, "OK\n");
    for command in [
        "decrby stock:17 2",
        "GET stock:4",
        "SET other 5",
        "DECR stock:17",
        "DECRBY stock:4 -3",
        "ECHO done",
    ] {
        server.redis::<::redis::Value>(command);
    }
    let log = started + &String::from_iter(lines.take_while(|line| !line.contains("done")));
    let table =
        "key,command,amount\nstock:17,sale,2\nstock:4,look,\nstock:17,sale,1\nstock:4,sale,-3\n";
    assert_replays("monitor.log", &log, table);
}
