//! A workload's own statements.

use crate::common::*;
use crate::lab::Server;

const SHOP: &str = "
keys = { count = 2, initial = 40 }
load = { clients = 6, deadline = '10s', warmup = '0s', duration = '400ms', trials = 2 }
store.setup = 'CREATE TABLE {table}_orders (id BIGINT PRIMARY KEY, product BIGINT, quantity INT, note TEXT)'
store.teardown = 'DROP TABLE {table}_orders'
[operation.buy]
kind = 'debit'
amount = 2
work = '1ms'
sql = [\"INSERT INTO {table}_orders VALUES (:id, :key, :amount, 'at 10:30, :key')\"]
[operation.browse]
kind = 'read'
sql = 'SELECT note FROM {table}_orders WHERE product = :key'
[strategy]
row-lock = {}
optimistic = {}
serializable = {}
atomic = {}
split = { slots = 4 }
batch = {}
local-mutex = {}
";

#[test]
fn there_is_one_order_row_for_each_commit_however_many_retries_and_rejections() {
    for server in Server::shared_sql() {
        // The second statement shows that both kinds ran, and in their order.
        let in_two_steps = SHOP.replace("sql = [", "sql_before = [").replace(
            "'at 10:30, :key')\"]",
            "'new')\"]\nsql = \"UPDATE {table}_orders SET note = 'at 10:30, :key' WHERE id = :id\"",
        );
        let workspace = Workspace::with(&in_two_steps);
        // That each trial gets tables of its own is shown where they are quickest to make.
        let trials = if server.system() == "postgres" { 2 } else { 1 };
        let flags = format!("--set load.trials={trials} {}", server.flags());
        let result = workspace
            .run(&format!("run w.toml --json --keep-data {flags}"))
            .exits(0)
            .json();
        assert!(figure(cell(&result, "optimistic"), "retries.conflict") > 0.0);
        for trial in items(&result["cells"])
            .iter()
            .flat_map(|cell| items(&cell["trials"]))
        {
            let table = trial["table"].as_str().unwrap();
            let ordered = server.sql(&format!("SELECT SUM(quantity) FROM {table}_orders WHERE note = 'at 10:30, :key' GROUP BY product ORDER BY product"));
            assert_eq!(
                ordered,
                server.sql(&format!(
                    "SELECT 40 - SUM(value) FROM {table} GROUP BY id HAVING SUM(value) < 40 ORDER BY id"
                ))
            );
            assert!(!ordered.is_empty());
        }
        workspace
            .run(&format!(
                "cleanup --yes --{} {}",
                server.system(),
                server.url()
            ))
            .exits(0);
        workspace
            .run(&format!("run order-rows {BRIEFLY} {}", server.flags()))
            .exits(0);
        assert_eq!(server.contents(), [""; 0]);
    }
}

#[test]
fn a_wrong_statement_fails_before_any_load_and_harms_nothing() {
    for server in Server::shared_sql() {
        let run = |flags: &str| {
            Workspace::with(SHOP).run(&format!("run w.toml {} {flags}", server.flags()))
        };
        run("--set 'operation.buy.sql=INSERT INTO {table}_orders (nosuch) VALUES (1)'")
            .exits(2)
            .says("nosuch")
            .hides("Saved");
        run("--set 'operation.buy.sql=INSERT INTO {table}_orders (id) VALUES (NULL)'")
            .exits(2)
            .says("null")
            .hides("Saved");
        assert_eq!(server.contents(), [""; 0]);

        server.sql("CREATE TABLE orders (id BIGINT PRIMARY KEY)");
        let theirs = "--set 'store.setup=CREATE TABLE orders (id BIGINT PRIMARY KEY)' --set 'store.teardown=DROP TABLE orders' \
            --set 'operation.buy.sql=INSERT INTO orders VALUES (:id)' --set operation.browse= --only row-lock";
        run(theirs).exits(2).says("already exists");
        assert_eq!(server.contents(), ["orders"]);

        server.sql("DROP TABLE orders");
        let result = run(&format!("{theirs} --keep-data --json")).exits(0).json();
        assert_eq!(
            server.sql("SELECT COUNT(*) FROM orders"),
            [sent(&result["cells"][0], "outcomes.committed").to_string()]
        );
    }
}

#[test]
fn own_sql_meets_the_servers_settings_and_split_is_not_recommended_for_it() {
    let workspace = Workspace::with(
        r#"store.kind = 'postgres'
        keys.count = 1
        load = { clients = 8, warmup = '0s', duration = '300ms', trials = 1 }
        [operation.sell]
        kind = 'debit'
        work = '2ms'
        sql = ["SELECT 1 / (count(*) = 0)::int FROM pg_settings WHERE setting <> boot_val AND name IN ('enable_seqscan', 'enable_bitmapscan', 'jit', 'deadlock_timeout')"]
        [strategy.row-lock]
        [strategy.split]"#,
    );
    let ran = workspace
        .run("run w.toml --json")
        .exits(0)
        .hides("strategy.split.slots");
    let result = ran
        .says("lets several holders of a key run your SQL at once")
        .says("your tables was not checked")
        .json();
    assert_eq!(result["verdicts"][0]["recommended"], "row-lock");
}
