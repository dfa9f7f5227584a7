//! Nothing is said of data that a strategy never touched, or of what nobody counted.

use serde_json::Value;

use crate::common::*;
use crate::lab::Server;

const PRODUCTS: &str = "
keys.count = 1
operation.order = { kind = 'debit', work = '1ms' }
load = { clients = 4, warmup = '0s', duration = '400ms', trials = 1 }
store.setup = ['CREATE TABLE products (id INT, stock INT)', 'INSERT INTO products VALUES (0, 1000000)']
store.teardown = 'DROP TABLE products'
check.adds-up = { total = 'SELECT sum(stock) FROM products', changes.order = '-1' }
check.in-stock.empty = 'SELECT id FROM products WHERE stock < 0'
";

const SERVICE: &str = "
[strategy.shop]
use = 'http'
command = ['python3', 'shop.py']
url = 'http://127.0.0.1:{port}/buy/{key}?n={amount}'
";

/// The example's shop with one text replaced, which only checks judge.
fn shop(old: &str, new: &str) -> Workspace {
    let program = std::fs::read_to_string(format!("{ROOT}/examples/shop/shop.py")).unwrap();
    assert!(program.contains(old));
    let workspace = Workspace::with(&format!("{PRODUCTS}{SERVICE}"));
    workspace.write("shop.py", program.replace(old, new));
    workspace
}

fn on_postgres(workspace: &Workspace, command: &str) -> Ran {
    workspace.run(&format!("{command} {}", Server::shared("postgres").flags()))
}

fn in_summary(workspace: &Workspace, column: &str) -> String {
    let summary = workspace.read("r/summary.csv");
    let mut rows = summary.lines().map(|line| line.split(','));
    let mut fields = rows.next().unwrap().zip(rows.next().unwrap());
    fields.find(|(name, _)| *name == column).unwrap().1.into()
}

#[test]
fn a_strategy_on_lockbenchs_table_is_no_cure_for_a_service() {
    let workspace = shop(" FOR UPDATE", "");
    on_postgres(&workspace, "run w.toml")
        .exits(4)
        .hides("row-lock");
    let result = on_postgres(&workspace, "run w.toml --json --set strategy.row-lock={}")
        .exits(4)
        .says("not on your service's data")
        .hides("passed")
        .json();
    assert_eq!(result["verdicts"][0]["recommended"], Value::Null);
    let audit = &cell(&result, "row-lock")["audit"];
    assert_eq!(audit["verdict"], "valid");
    for check in ["adds-up", "in-stock"] {
        assert_eq!(audit["checks"][check]["verdict"], "unchecked");
    }
}

#[test]
fn only_a_check_that_reads_what_a_strategy_writes_counts_for_it() {
    let workspace = Workspace::with(
        &format!(
            "{PRODUCTS}check.own.empty = 'SELECT id FROM {{table}} WHERE value < 0'
        check.viewed = {{ total = 'SELECT sum(value) FROM viewed', changes.order = '-1' }}
        strategy.row-lock = {{}}"
        )
        .replace(
            "1000000)']",
            "1000000)', 'CREATE VIEW viewed AS SELECT value FROM {table}']",
        )
        .replace(
            "'DROP TABLE products'",
            "['DROP VIEW viewed', 'DROP TABLE products']",
        ),
    );
    let untested = "not tested by check.adds-up and check.in-stock.";
    on_postgres(&workspace, "run w.toml")
        .exits(0)
        .says("passed 2 checks")
        .says(untested);
    on_postgres(&workspace, "verify w.toml --hazard contention")
        .exits(0)
        .says(untested);
}

#[test]
fn a_service_that_rejects_for_its_own_reasons_has_not_sold_out() {
    let workspace = shop("row[0] < count", "row[0] < 999990");
    on_postgres(&workspace, "run w.toml --out r")
        .exits(0)
        .says("were rejected")
        .hides("stock ran out")
        .hides("sold-out");
    assert_eq!(in_summary(&workspace, "oversold"), "");
}

#[test]
fn a_value_that_goes_both_ways_does_not_tell_how_many_writes_were_lost() {
    let workspace = shop("row[0] - count", "row[0] - 1000");
    let flags = "--set check= --set operation.refund.kind=increment \
        --set 'strategy.shop.read_back=SELECT id, stock FROM products' \
        --set 'strategy.shop.url=http://127.0.0.1:{port}/buy/{key}?n={amount}&is={operation}'";
    on_postgres(&workspace, &format!("run w.toml --out r {flags}"))
        .exits(4)
        .says("1 key wrong");
    assert_eq!(in_summary(&workspace, "lost_updates"), "");
}

#[test]
fn what_is_not_counted_for_a_script_is_not_zero() {
    let workspace = crate::scripts::shop("as-written = {}");
    on_postgres(&workspace, "run w.toml --out r --set verify.budget=0s").exits(4);
    for column in ["lost_updates", "oversold", "cold_p99_us"] {
        assert_eq!(in_summary(&workspace, column), "", "{column}");
    }
    let result = workspace.result("r");
    assert_eq!(
        result["cells"][0]["audit"].get("lost_updates"),
        Some(&Value::Null)
    );
    assert!(
        workspace
            .read("r/report.html")
            .contains(r#""scripts":true"#)
    );
    workspace.run("report r").says("BROKE THE DATA");
}

#[test]
fn a_window_without_a_commit_is_one_long_gap() {
    let workspace = Workspace::with(
        "operation.add = { kind = 'increment', work = '400ms' }
        load = { clients = 1, warmup = '0s', duration = '200ms', trials = 1 }
        fault = [{ kind = 'pause', share = 1, length = '1ms' }]
        strategy.local-mutex = {}",
    );
    workspace.run("run w.toml --out r").exits(0);
    assert!(
        workspace
            .read("r/report.html")
            .contains("without a commit was 200ms")
    );
}
