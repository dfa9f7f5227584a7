//! On MySQL, a table that nothing writes moves from trial to trial, and is never copied.

use crate::common::*;
use crate::lab::Server;

const CATALOG_ROWS: u64 = 100_000;

const SCHEMA: &str = "
CREATE TABLE digits (n INT);
INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
CREATE TABLE shows (id INT PRIMARY KEY, seats INT);
INSERT INTO shows VALUES (1, 100000);
CREATE TABLE catalog (id INT AUTO_INCREMENT PRIMARY KEY, show_id INT,
    FOREIGN KEY (show_id) REFERENCES shows (id) ON DELETE CASCADE ON UPDATE CASCADE);
INSERT INTO catalog (show_id) SELECT 1 FROM digits a, digits b, digits c, digits d, digits e;
CREATE TABLE tickets (id INT AUTO_INCREMENT PRIMARY KEY, item INT,
    FOREIGN KEY (item) REFERENCES catalog (id)) AUTO_INCREMENT 700;
CREATE TRIGGER sell AFTER INSERT ON tickets FOR EACH ROW UPDATE shows SET seats = seats - 1 WHERE id = 1;
CREATE VIEW items AS SELECT id FROM catalog;";

/// lockbench refuses a check that the fresh data breaks, so these hold before each trial too.
const WORKLOAD: &str = r#"
store = { kind = 'mysql', schema = ['schema.sql'] }
load = { clients = 1, warmup = '0s', duration = '100ms', trials = 3 }
operation.book.script.text = '''SELECT show_id FROM catalog WHERE id = 5;
    INSERT INTO tickets (item) VALUES (5);'''
check.seats = { total = 'SELECT sum(seats) FROM shows', changes.book = -1 }
check.whole.empty = 'SELECT 1 FROM items HAVING max(id) < 100000'
check.keys-stay-inside.empty = '''SELECT 1 FROM information_schema.referential_constraints
    WHERE constraint_schema = DATABASE() AND unique_constraint_schema = DATABASE() HAVING count(*) <> 2'''
[strategy.as-written]
"#;

fn rows_written(server: &Server) -> u64 {
    let status = server.sql("SELECT variable_value FROM /*!80000 performance_schema */ /*M! information_schema */ .global_status WHERE variable_name = 'Handler_write'");
    status.concat().parse().unwrap()
}

/// Returns how many rows the server wrote meanwhile.
fn run_on_fresh_data(server: &Server, flags: &str) -> u64 {
    let (workspace, before) = (Workspace::with(WORKLOAD), rows_written(server));
    workspace.write("schema.sql", SCHEMA);
    let command = format!("run w.toml --json {} {flags}", server.flags());
    let result = workspace.run(&command).exits(0).json();
    let trials = items(&result["cells"][0]["trials"]);
    assert_eq!(trials.len(), 3);
    for audit in trials.iter().map(|trial| &trial["audit"]) {
        let sold = figure(audit, "acknowledged_writes");
        assert_eq!(figure(audit, "checks.seats.found"), 100_000.0 - sold);
    }
    assert_eq!(server.sql(r"SHOW DATABASES LIKE 'lockbench\_%'"), [""; 0]);
    rows_written(server) - before
}

#[test]
fn only_what_is_written_is_copied_and_a_lost_table_is_loaded_again() {
    for server in Server::each_mysql("") {
        let written = run_on_fresh_data(&server, "");
        assert!(
            (CATALOG_ROWS..2 * CATALOG_ROWS).contains(&written),
            "{written}"
        );
        run_on_fresh_data(
            &server,
            &format!("{NO_SEARCH} --set 'store.teardown=DROP TABLE digits'"),
        );
    }
}

#[test]
fn verify_loads_the_schema_once_for_the_search_and_all_hazards() {
    let server = Server::start("mysql");
    // The hazards choose their own seeds, which this schema does not use.
    let workspace = Workspace::with(&format!("seed = 7\n{WORKLOAD}"));
    workspace.write("schema.sql", SCHEMA);
    let hazards = ["race", "contention", "two-processes"];
    let command = format!(
        "verify w.toml --json {} --hazard {}",
        server.flags(),
        hazards.join(",")
    );
    let before = rows_written(&server);
    let result = workspace.run(&command).exits(0).json();
    let written = rows_written(&server) - before;
    assert!(
        (CATALOG_ROWS..2 * CATALOG_ROWS).contains(&written),
        "{written}"
    );
    let verdicts = items(&result["safety"]).iter().map(|row| &row["verdict"]);
    assert_eq!(Vec::from_iter(verdicts), ["survived"; 3]);
    assert_eq!(server.sql(r"SHOW DATABASES LIKE 'lockbench\_%'"), [""; 0]);
}
