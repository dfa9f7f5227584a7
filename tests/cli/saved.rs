use serde_json::Value;

use crate::COUNTER;
use crate::common::*;

#[test]
fn report_rebuilds_the_table_and_every_file_from_result_json() {
    let desk = Desk::with(COUNTER);
    let table = desk.run("run w.toml --out r").exits(0).stdout;
    assert_eq!(desk.run("report r/result.json --out again").exits(0).stdout, table);
    let files: Vec<_> = std::fs::read_dir(desk.path("again"))
        .unwrap()
        .map(|file| file.unwrap().file_name().into_string().unwrap())
        .collect();
    assert!(files.len() >= 3);
    for file in files {
        assert!(desk.read(&format!("again/{file}")) == desk.read(&format!("r/{file}")), "{file} differs");
    }
}

#[test]
fn a_damaged_or_newer_result_is_refused_by_name() {
    let desk = Desk::with(COUNTER);
    let good = desk.run("run w.toml --json").exits(0).stdout;
    for (text, expected) in [
        (good[..good.len() / 2].to_owned(), "not a whole lockbench result"),
        (good.replacen("\"format\":1", "\"format\":2", 1), "upgrade lockbench"),
        (good.replacen("\"histogram\":\"HIST", "\"histogram\":\"AAAA", 1), "a histogram is damaged"),
        ("[]".into(), "not a whole lockbench result"),
    ] {
        desk.write("bad.json", text);
        desk.run("report bad.json").exits(2).says(expected);
    }
    desk.run("report nowhere").exits(2).says("give a result folder");
}

#[test]
fn a_label_stays_text_in_a_spreadsheet() {
    let desk = Desk::with(&format!("{COUNTER}[strategy.'=1+1, \"x\"']\nuse = 'optimistic'"));
    desk.run("run w.toml --out r").exits(0);
    for file in ["r/summary.csv", "r/timeline.csv"] {
        assert!(desk.read(file).contains("\n\"'=1+1, \"\"x\"\"\","), "{file}");
    }
}

/// Every number and text of `saved` is in `opened`, which may have more.
fn assert_kept(saved: &Value, opened: &Value, path: &str) {
    match saved {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| assert_kept(field, &opened[name], &format!("{path}.{name}")))
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(index, item)| assert_kept(item, &opened[index], &format!("{path}[{index}]"))),
        _ => assert_eq!(saved, opened, "{path}"),
    }
}

#[test]
fn a_result_of_every_format_version_opens_whole() {
    let current = Desk::with(COUNTER).run("run w.toml --json").exits(0).stdout;
    for format in 1..=serde_json::from_str::<Value>(&current).unwrap()["format"].as_u64().unwrap() {
        let saved =
            std::fs::read_to_string(format!("{}/tests/fixtures/format-{format}.json", env!("CARGO_MANIFEST_DIR")))
                .unwrap();
        let desk = Desk::new();
        desk.write("saved.json", &saved);
        desk.run("report saved.json --out again").exits(0);
        desk.run("compare saved.json again").exits(0);
        let mut saved: Value = serde_json::from_str(&saved).unwrap();
        saved["format"] = desk.result("again")["format"].clone();
        assert_kept(&saved, &desk.result("again"), "");
    }
}
