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

#[test]
fn a_result_of_the_first_format_can_be_reported_and_compared() {
    let desk = Desk::new();
    desk.write("old.json", include_str!("../fixtures/format-1.json"));
    assert!(desk.run("report old.json").exits(0).stdout.contains("1,478"));
    desk.run("compare old.json old.json").exits(0);
    // It was saved with the mean of its trials' p99s.
    let old: serde_json::Value = serde_json::from_str(&desk.read("old.json")).unwrap();
    let latency = desk.run("report old.json --format github-latency").exits(0).json();
    assert_eq!(latency[0]["value"], old["cells"][0]["latency_us"]["all"]["p99"]);
}
