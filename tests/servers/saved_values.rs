//! What of the user's data reaches the result's files.

use crate::common::*;
use crate::lab::Server;

const SCHEMA: &str = "
CREATE TABLE people (id INT PRIMARY KEY, email VARCHAR(40), phone VARCHAR(20), salary INT, born DATE, visits INT);
INSERT INTO people VALUES (1, 'ada@shop.test', '5550123499', 8675309, '1985-03-02', 4200);
CREATE TABLE log (email VARCHAR(40), state VARCHAR(9), visit INT);
CREATE TABLE once (email VARCHAR(40) PRIMARY KEY, n INT);";

const VISIT: &str = r"BEGIN;
SELECT salary AS visits, born FROM people \gset
\set unused :visits + 1
SELECT :born;
SELECT * FROM people WHERE id = 1 \gset
UPDATE people SET visits = :visits + 1 WHERE id = 1;
INSERT INTO log VALUES (:email, 'open', :visits);
COMMIT;";

const PRIVATE: [&str; 4] = ["ada@", "5550123499", "8675309", "1985-03"];

fn people(rest: &str) -> Workspace {
    let workspace = Workspace::with(&format!(
        "store.schema = 'schema.sql'\noperation.visit.script = 'visit.sql'\nstrategy.as-written = {{}}
        load = {{ clients = 2, warmup = '0s', duration = '200ms', trials = 1 }}\n{rest}"
    ));
    workspace.write("schema.sql", SCHEMA);
    workspace.write("visit.sql", VISIT);
    workspace
}

#[track_caller]
fn assert_withheld(workspace: &Workspace, folder: &str) {
    for file in std::fs::read_dir(workspace.path(folder)).unwrap() {
        let path = file.unwrap().path();
        let text = std::fs::read_to_string(&path).unwrap();
        for value in PRIVATE.into_iter().chain(["\u{fdd0}"]) {
            assert!(!text.contains(value), "{value} in {}", path.display());
        }
    }
}

#[test]
fn a_witness_is_shown_whole_and_saved_with_placeholders_unless_asked() {
    for server in Server::shared_sql() {
        let workspace = people("");
        let verify = |flags| {
            workspace.run(&format!(
                "verify w.toml --hazard race {} {flags}",
                server.flags()
            ))
        };
        verify("--out r")
            .exits(4)
            .says("ada@shop.test")
            .hides("\u{fdd0}");
        assert_withheld(&workspace, "r");
        let replay = workspace.read("r/race-as-written.sql");
        assert!(
            replay.starts_with("-- This file will not run as it stands"),
            "{replay}"
        );
        assert!(
            replay.contains("INSERT INTO log VALUES (<text 1>, 'open', 4200)"),
            "{replay}"
        );
        assert!(
            replay.contains("(<text 1>, 'open', 4200) and (<text 1>, 'open', 4201)"),
            "{replay}"
        );
        if server.system() == "postgres" {
            verify("--out all --save-values").exits(4);
            let replay = workspace.read("all/race-as-written.sql");
            assert!(replay.contains("VALUES ('ada@shop.test'") && !replay.contains("will not run"));
        }
    }
}

#[test]
fn checks_assertions_and_errors_save_only_keys_and_the_numbers_that_are_used() {
    for server in Server::shared_sql() {
        let workspace = people(
            "check.few.empty = 'SELECT * FROM people WHERE visits > 4200'\nverify.budget = '0s'
            operation.twice.script = 'twice.sql'\noperation.cast.script = 'cast.sql'",
        );
        let read = "SELECT * FROM people WHERE id = 1 \\gset\n";
        workspace.write(
            "twice.sql",
            format!("{read}\\assert :email = :phone\nINSERT INTO once VALUES (:email, 1);"),
        );
        workspace.write(
            "cast.sql",
            format!("{read}\\if :visits > 4200\nINSERT INTO once VALUES ('x', :email);\n\\endif"),
        );
        workspace
            .run(&format!("run w.toml --out r {}", server.flags()))
            .exits(4)
            .says("salary = 8675309")
            .says("email = ada@shop.test");
        assert_withheld(&workspace, "r");
        let result = workspace.result("r");
        let row = items(&result["cells"][0]["audit"]["checks"]["few"]["rows"][0]);
        let is_saved = Vec::from_iter(
            row.iter()
                .map(|value| !value.as_str().unwrap().starts_with('<')),
        );
        assert_eq!(is_saved, [true, false, false, false, false, true]);
        assert!(
            workspace
                .read("r/result.json")
                .contains(r#""operation":"cast","line":3"#)
        );
    }
}
