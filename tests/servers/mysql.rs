use crate::common::*;
use crate::lab::{Server, programs};

const TRANSFERS: &str = "
store.kind = 'mysql'
keys.count = 2
operation.move = { kind = 'transfer', work = '1ms' }
load = { clients = 6, deadline = '10s', warmup = '0s', duration = '700ms', trials = 1 }
[strategy]
row-lock = {}
drawn = { use = 'row-lock', order = 'drawn' }
optimistic = {}
get-lock = {}
";

const USERS: &str = "CREATE USER reader@'127.0.0.1' IDENTIFIED BY 'hunter2';\nGRANT SELECT ON lockbench.* TO reader@'127.0.0.1';";

#[test]
fn the_figures_agree_with_the_servers_own() {
    for server in Server::each_mysql("") {
        let result = Workspace::with(TRANSFERS)
            .run(&format!(
                "run w.toml --json --keep-data --mysql {}",
                server.url()
            ))
            .exits(0)
            .json();
        for cell in items(&result["cells"]) {
            let table = cell["trials"][0]["table"].as_str().unwrap();
            let versions: f64 = server.sql(&format!("SELECT SUM(version) FROM {table}"))[0]
                .parse()
                .unwrap();
            assert_eq!(
                [
                    figure(cell, "audit.acknowledged_writes"),
                    2.0 * figure(cell, "outcomes.committed")
                ],
                [versions; 2]
            );
        }
        let sorted = cell(&result, "row-lock");
        let drawn = cell(&result, "drawn");
        assert_eq!(
            [
                figure(sorted, "round_trips_per_commit"),
                figure(sorted, "conflict_rate")
            ],
            [3.0, 0.0]
        );
        assert_eq!(
            figure(cell(&result, "get-lock"), "round_trips_per_commit"),
            4.0
        );
        assert!(
            figure(drawn, "retries.deadlock") > 0.0
                && figure(cell(&result, "optimistic"), "retries.conflict") > 0.0
        );
    }
}

#[test]
fn a_wrong_password_a_missing_privilege_or_too_many_clients_is_exit_3() {
    for server in Server::each_mysql(USERS) {
        let workspace = Workspace::with(TRANSFERS);
        workspace
            .run(&format!(
                "run w.toml --mysql {}",
                server.url_as("lockbench:hunter2")
            ))
            .exits(3)
            .says("Access denied")
            .hides("hunter2");
        workspace
            .run(&format!(
                "run w.toml --mysql {}",
                server.url_as("reader:hunter2")
            ))
            .exits(3)
            .says("the user needs CREATE")
            .hides("hunter2");
        workspace
            .run(&format!(
                "run w.toml --set load.clients=500 --mysql {}",
                server.url()
            ))
            .exits(3)
            .says("raise max_connections");
        assert!(!workspace.path("results").exists());
    }
}

#[test]
fn flash_sale_runs_on_throw_away_servers_of_either_flavour() {
    for program in programs("mysql") {
        let workspace = Workspace::new();
        std::os::unix::fs::symlink(&program, workspace.path("mysqld")).unwrap();
        let path = format!(
            "{}:{}",
            workspace.path("").display(),
            std::env::var("PATH").unwrap()
        );
        let result = Running::start(
            workspace
                .command(&format!("run flash-sale --json {BRIEFLY}"))
                .env("PATH", path),
        )
        .finish()
        .exits(0)
        .json();
        for cell in items(&result["cells"]) {
            assert_eq!(
                cell["audit"]["verdict"],
                if cell["strategy"] == "none" {
                    "violated"
                } else {
                    "valid"
                }
            );
        }
        let durability = &result["environment"]["servers"][0]["durability"];
        assert_eq!(
            [
                &durability["innodb_flush_log_at_trx_commit"],
                &durability["sync_binlog"],
                &durability["log_bin"]
            ],
            ["1", "1", "ON"]
        );
    }
}
