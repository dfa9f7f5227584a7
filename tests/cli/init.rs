use lockbench::unstable::bundled;

use crate::common::*;

const BOOK: &str = "\\set show random(1, :shows)
SELECT seats_left FROM shows WHERE id = :show \\gset
UPDATE shows SET seats_left = :seats_left - 1, buyer = :client_id WHERE id = :show;
";

fn shop() -> Workspace {
    let workspace = Workspace::new();
    std::fs::create_dir(workspace.path("my sql")).unwrap();
    workspace.write("book.sql", BOOK);
    workspace.write("my sql/book.sql", "DELETE FROM shows WHERE id = :key");
    workspace.write("plain.sql", "CREATE TABLE shows (id INT);");
    workspace.write("pg.sql", "--\n-- PostgreSQL database dump\n--\n");
    workspace.write("maria.sql", "-- MariaDB dump 10.19\n");
    workspace
}

fn written(workspace: &Workspace, name: &str) -> serde_json::Value {
    toml::from_str(&workspace.read(name)).unwrap()
}

#[test]
fn scripts_get_a_workload_that_is_valid_as_it_stands() {
    let workspace = shop();
    let init = "init --script book.sql --script 'my sql/book.sql@2' --schema plain.sql --store MySQL --out bench/shop.toml";
    workspace.run(init).exits(0).says("1 for now: shows.");
    let workload = written(&workspace, "bench/shop.toml");
    assert_eq!(workload["store"]["schema"][0], "../plain.sql");
    assert_eq!(workload["variables"], serde_json::json!({ "shows": 1 }));
    assert_eq!(
        workload["operation"]["book-2"],
        serde_json::json!({ "script": "../my sql/book.sql", "weight": 2 })
    );
    workspace
        .run("plan bench/shop.toml")
        .exits(0)
        .says("serializable");
    workspace.run(init).exits(2).says("is there already");
}

#[test]
fn the_store_is_told_from_the_dump_or_asked_for() {
    let workspace = shop();
    for (dump, store) in [("pg", "postgres"), ("maria", "mysql")] {
        let init = format!("init --script book.sql --schema {dump}.sql --out {dump}.toml");
        workspace.run(&init).exits(0);
        let workload = written(&workspace, &format!("{dump}.toml"));
        assert_eq!(workload["store"]["kind"], store);
    }
    workspace
        .run("init --script book.sql --schema plain.sql")
        .exits(2)
        .says("add --store");
}

#[test]
fn a_wrong_script_writes_nothing() {
    let workspace = shop();
    workspace.write("book.sql", "SELECT 1;\n\\shell ls\n");
    for (flags, expected) in [
        ("--script book.sql", "book.sql, line 2"),
        ("--script missing.sql", "cannot read missing.sql"),
        ("--script book.sql@0", "more than zero"),
    ] {
        let init = format!("init --schema pg.sql --out w.toml {flags}");
        workspace.run(&init).exits(2).says(expected);
        assert!(!workspace.path("w.toml").exists());
    }
}

#[test]
fn a_bundled_workload_comes_with_all_its_files() {
    let workspace = Workspace::new();
    let has_scripts = |(_, text): &(_, &str)| text.contains("\nscript = ");
    for (place, (name, _)) in bundled::all().filter(has_scripts).enumerate() {
        let file = format!("own/{place}.toml");
        workspace.run(&format!("init {name} --out {file}")).exits(0);
        workspace.run(&format!("plan {file}")).exits(0);
    }
    workspace.write("own/booking/book.sql", "SELECT 1");
    workspace
        .run("init booking --out own/again.toml")
        .exits(2)
        .says("book.sql is there already");
    assert!(!workspace.path("own/again.toml").exists());
}
