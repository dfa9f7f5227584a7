use std::path::PathBuf;
use std::process::Command;

use lockbench::unstable::{Folder, Launch, Node, Topology};

use crate::common::*;
use crate::lab::{Server, block_on, installed, programs, system};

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
    for server in Server::shared_mysql() {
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
                    2.0 * sent(cell, "outcomes.committed")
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
    for program in installed("mysql") {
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

/// Only MariaDB takes another version's name, and makes its accounts while InnoDB is read-only.
fn each_mariadb() -> impl Iterator<Item = PathBuf> {
    programs("mysql").into_iter().filter(|program| {
        let version = Command::new(program).arg("--version").output().unwrap();
        String::from_utf8_lossy(&version.stdout).contains("MariaDB")
    })
}

#[test]
fn a_reader_with_only_innodb_read_only_is_refused() {
    for program in each_mariadb() {
        let server = Server::start_with("mysql", &program, 1, |_, recipes| {
            recipes[0].serve.arg("--innodb-read-only=ON");
        });
        Workspace::with(TRANSFERS)
            .run(&format!("run w.toml --mysql {}", server.url()))
            .exits(3)
            .says("read-only replica (innodb_read_only is set)");
    }
}

#[test]
fn tidb_is_refused_by_its_version() {
    for program in each_mariadb() {
        let folder = Folder::new().unwrap();
        let launch = Launch {
            topology: Topology::Single,
            program: &program,
            folder: folder.path(),
            nodes: 1,
            connections: 50,
            keys: 0,
            durable: false,
            fails_over: false,
        };
        let mut recipe = system("mysql").recipes(&launch).unwrap().remove(0);
        recipe.serve.arg("--version=8.0.11-TiDB-v8.5.0");
        let url = recipe.url.clone();
        let mut node = block_on(Node::start(recipe, folder.path().join("log"))).unwrap();
        let answers = async || match system("mysql").inspect(&url).await {
            Err(refusal) if refusal.to_string().contains("TiDB") => Ok(Default::default()),
            other => other,
        };
        block_on(node.await_ready(answers)).unwrap();
        let workspace = Workspace::with(TRANSFERS);
        workspace
            .run(&format!("run w.toml --mysql {url}"))
            .exits(3)
            .says("it is TiDB")
            .says("SKIP LOCKED");
        assert!(!workspace.path("results").exists());
    }
}
