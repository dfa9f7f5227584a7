use serde_json::{Value, json};

use crate::common::*;

const REPLAY: &str = "
keys = { distribution = 'trace', file = 'orders.csv', column = 'sku', time_column = 'created_at' }
operation.buy.kind = 'increment'
load = { clients = 2, deadline = '30s', warmup = '0s', duration = '400ms', trials = 1 }
[strategy.local-mutex]
";

const CLEAN: &str = "sku,created_at
tea,2026-03-04T10:00:00.000Z
\"jam, red\",2026-03-04T10:00:00.010Z
\"jam, red\",2026-03-04T10:00:00.020Z
茶,2026-03-04T10:00:00.030Z
";

fn replay(file: &str, flags: &str) -> Ran {
    let workspace = Workspace::new();
    std::fs::create_dir(workspace.path("shop")).unwrap();
    workspace.write("shop/w.toml", REPLAY);
    workspace.write("shop/orders.csv", file);
    workspace.run(&format!("run shop/w.toml --json {flags}"))
}

fn operations_by_key(result: &Value) -> Vec<f64> {
    items(&result["cells"][0]["hottest_keys"])
        .iter()
        .map(|key| figure(key, "operations"))
        .collect()
}

#[test]
fn a_trace_loops_at_its_own_times_or_at_the_loads() {
    let result = replay(CLEAN, "").exits(0).json();
    assert_eq!(
        result["trace"]["hottest_keys"],
        json!(["jam, red", "tea", "茶"])
    );
    assert_eq!(
        (
            operations_by_key(&result),
            figure(&result, "workload.load.rate")
        ),
        (vec![20.0, 10.0, 10.0], 100.0)
    );
    assert_eq!(
        operations_by_key(
            &replay(CLEAN, "--set keys.speed=2 --threads 2")
                .exits(0)
                .json()
        ),
        [40.0, 20.0, 20.0]
    );
    let paced = "--set keys.time_column= --set load.rate=20 --set load.arrivals=even";
    assert_eq!(
        operations_by_key(&replay(CLEAN, paced).exits(0).json()),
        [4.0, 2.0, 2.0]
    );
    let both = replay(CLEAN, "--set operation.buy.keys=3").exits(0).json();
    assert_eq!(operations_by_key(&both), [40.0; 3]);
}

#[test]
fn an_export_as_people_save_it_replays_as_the_clean_one() {
    let clean = replay(CLEAN, "").exits(0).json();
    for file in [
        "\u{feff}Orders of March\r\n\r\n Created At ;SKU\r\n04.03.2026 10:00:00,000;tea\r\n;\r\n04.03.2026 10:00:00,010;jam, red\r\n04.03.2026 10:00:00,020; jam, red \r\n04.03.2026 10:00:00,030;茶\r\n",
        "sku,created_at\ntea,20260304100059990\n\"jam, red\",20260304100100000\n\"jam, red\",20260304100100010\n茶,20260304100100020\n",
        "sku,Created at (ms)\ntea,0\n\"jam, red\",10\n\"jam, red\",20\n茶,30\n",
        "id\tSku\tcreated_at\n4\t茶\t1772618400030\n3\tjam, red\t1772618400020\n2\tjam, red\t1772618400010\n1\ttea\t1772618400000",
        " sku | created_at\n-----+---\n tea | 03/04/2026 10:00:00\n jam, red | 03/04/2026 10:00:00.01\n jam, red | 03/04/2026 10:00:00.02\n 茶 | 03/04/2026 10:00:00.03\n(4 rows)\n",
    ] {
        let mut trace = replay(file, "").exits(0).json()["trace"].take();
        trace["passed_over"] = 0.into();
        assert_eq!(trace, clean["trace"], "{file}");
    }
}

#[test]
fn a_title_that_names_the_column_is_not_the_header() {
    let result = replay(
        "SKU (last week)\nsku,order\na,1\na,2\n",
        "--set keys.time_column=",
    )
    .exits(0)
    .json();
    assert_eq!(result["trace"]["hottest_keys"], json!(["a"]));
}

#[test]
fn a_flawed_export_is_refused_with_its_line_and_cause() {
    for (file, flags, words) in [
        (
            "sku,created_at\na,1\n\nb,soon\n",
            "",
            "line 4: `soon` is not a time",
        ),
        (
            "sku,created_at\na,1\n,2\n",
            "",
            "line 3: the row has no `sku`",
        ),
        ("created_at,sku\n1,\"a\n2,b\n", "", "is a quote left open"),
        (
            "sku,created_at,note\na,1,\"5 inch\nb,2,x\nc,3,y\n",
            "",
            "line 2: a quote is left open",
        ),
        (
            "7,1\n2,5\n",
            "--set keys.column='\"2\"' --set keys.time_column=",
            "line 2: it has `2`, but looks like data",
        ),
        (
            "sku,created_at\na,1772618400\nb,0\n",
            "",
            "line 3: `0` lies 56 years from the row before",
        ),
        ("item,created_at\na,1\n", "", "no header line with `sku`"),
        ("sku,created_at\n", "", "no row below its header"),
        ("sku,created_at\na,1\nb,1\n", "", "the same time"),
        (
            "sku,created_at\na,03/04/2026 10:00:00\nb,04/04/2026 10:00:00\n",
            "",
            "day/month or month/day",
        ),
        (
            CLEAN,
            "--set keys.file=none.csv",
            "cannot read shop/none.csv",
        ),
        (CLEAN, "--set load.rate=5", "scale them with keys.speed"),
        (CLEAN, "--set keys.speed=0", "more than zero"),
        (CLEAN, "--set operation.buy.keys=4", "only 3 can be drawn"),
    ] {
        replay(file, flags).exits(2).says(words);
    }
}

#[test]
fn the_plan_and_the_result_say_how_little_is_replayed() {
    let workspace = Workspace::with(REPLAY);
    let rows = (0..100).map(|second| format!("k{},{second}\n", second % 4));
    workspace.write(
        "orders.csv",
        format!("sku,created_at\n{}", String::from_iter(rows)),
    );
    for command in ["plan", "run"] {
        workspace
            .run(&format!("{command} w.toml"))
            .exits(0)
            .says("100 operations on 4 keys, over 99.0s")
            .says("only the first 1 operation")
            .says("set speed = 248");
    }
    let share = |flags: &str| {
        workspace.run(&format!("{flags} --json")).exits(0).json()["trace"]["replayed_share"].clone()
    };
    assert_eq!(share("plan w.toml --set keys.speed=248"), 1.0);
    assert_eq!(share("plan w.toml --set keys.time_column="), Value::Null);
    assert_eq!(share("run w.toml --set keys.time_column="), 1.0);
}
