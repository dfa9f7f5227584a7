//! The manual's recipes for replaying a server's log, on logs that real servers wrote.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::common::*;
use crate::lab::{Server, programs};

/// Sells 2 and 1 of product 17, and 5 of product 4, around a statement that is no sale.
fn sell(server: &Server) {
    server.sql("CREATE TABLE products (id INT, stock INT)");
    for (amount, id) in [(2, 17), (5, 4), (1, 17)] {
        server.sql(&format!(
            "UPDATE products SET stock = stock - {amount} WHERE id = {id}"
        ));
    }
    server.sql("SELECT 'done'");
}

/// Replays `log` by the recipe that names `file`.
fn assert_replays(file: &str, log: &str, keys: [&str; 2]) {
    let manual = std::fs::read_to_string(format!("{ROOT}/docs/traffic.md")).unwrap();
    let mut blocks = manual
        .split("```")
        .filter_map(|block| block.strip_prefix("toml"));
    let recipe = blocks.find(|block| block.contains(file)).unwrap();
    let operation = if recipe.contains("[operation") {
        ""
    } else {
        "[operation.sale]\nkind = 'debit'"
    };
    let workspace = Workspace::with(&format!("{recipe}\n{operation}\n[strategy.optimistic]"));
    workspace.write(file, log);
    let trace = &workspace.run("plan w.toml --json").exits(0).json()["trace"];
    assert_eq!(
        (&trace["operations"], &trace["hottest_keys"]),
        (&json!(3), &json!(keys)),
        "{log}"
    );
    assert!(figure(trace, "passed_over") > 0.0 && figure(trace, "span_s") > 0.0);
}

#[test]
fn mysqls_general_log_replays() {
    let server = Server::each_mysql("SET GLOBAL general_log = ON;")
        .next()
        .unwrap();
    sell(&server);
    let log = std::fs::read_to_string(&server.sql("SELECT @@general_log_file")[0]);
    assert_replays("general.log", &log.unwrap(), ["17", "4"]);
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
    assert_replays("postgresql.log", &log(), ["17", "4"]);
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
        "GET stock:17",
        "ECHO done",
    ] {
        server.redis::<::redis::Value>(command);
    }
    let log = started + &String::from_iter(lines.take_while(|line| !line.contains("done")));
    assert_replays("monitor.log", &log, ["stock:17", "stock:4"]);
}
