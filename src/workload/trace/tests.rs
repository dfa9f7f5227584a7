use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::model::{Error, Operation};
use crate::workload::{Drawer, Order, Source, Workload};

const ORDERS: &str = "order,item,qty,kind,times,at
A1,tea,2,buy,1,2026-03-04 10:00:00
A1,cup,1,buy,1,2026-03-04 10:00:00
A2,tea,-1,buy,1,2026-03-04 10:00:01
A3,tea,1,view,40,2026-03-04 10:00:01
";
const BY_NAME: &str = "column='item', group_column='order', amount_column='qty', operation_column='kind', count_column='times', time_column='at'";
const BY_NUMBER: &str =
    "column=2, group_column=1, amount_column=3, operation_column=4, count_column=5, time_column=6";

pub(super) fn load(file: &str, columns: &str) -> Result<Workload, Error> {
    let trace = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&trace, file).unwrap();
    let matches = if columns.contains("operation_column") {
        "['VIEW']"
    } else {
        "[]"
    };
    let text = format!(
        "keys = {{ distribution = 'trace', file = {:?}, {columns} }}
        load.warmup = '0s'
        operation.buy.kind = 'debit'
        operation.look = {{ kind = 'read', matches = {matches} }}
        [strategy.optimistic]",
        trace.path()
    );
    Source::new("test", &text).load()
}

/// Each operation's class, and what it adds to each key.
pub(super) fn replayed(workload: &Workload) -> Vec<(usize, BTreeMap<String, i64>)> {
    let trace = workload.trace().unwrap();
    let drawer = Drawer::new(workload, 0, Order::Drawn);
    let mut operation = Operation::default();
    let each = (0..trace.record.operations).map(|number| {
        drawer.draw(number, &mut operation);
        assert_eq!(operation.keys.len(), operation.items.len());
        (
            operation.class,
            operation
                .items
                .iter()
                .map(|item| (trace.text(item.key).into(), item.change))
                .collect(),
        )
    });
    each.collect()
}

#[test]
fn four_rows_are_an_order_of_two_keys_a_return_and_forty_reads() {
    let workload = load(ORDERS, &format!("{BY_NAME}, resolution='0s'")).unwrap();
    let record = workload.trace_record().unwrap();
    assert_eq!(
        (
            record.operations,
            record.keys,
            record.hottest_share,
            record.span_s
        ),
        (42, 2, 1.0, Some(1.0))
    );
    let changes = |changes: &[(&str, i64)]| {
        changes
            .iter()
            .map(|(key, change)| (key.to_string(), *change))
            .collect()
    };
    let mut expected = vec![
        (0, changes(&[("tea", -2), ("cup", -1)])),
        (0, changes(&[("tea", 1)])),
    ];
    expected.extend(vec![(1, changes(&[("tea", 0)])); 40]);
    assert_eq!(replayed(&workload), expected);
    assert!(
        !workload.key_space()[0].only_drains(),
        "a return makes a value rise"
    );
}

#[test]
fn a_table_with_no_header_and_a_log_replay_the_same() {
    let digest = |file: &str, columns| {
        let record = load(file, columns).unwrap().trace_record().unwrap();
        (record.digest, record.passed_over)
    };
    let (clean, _) = digest(ORDERS, BY_NAME);
    let (_, bare) = ORDERS.split_once('\n').unwrap();
    let pattern = format!(
        r"{BY_NAME}, pattern = '^(?<order>A\d),(?<item>\w+),(?<qty>.*?),(?<kind>\w+),(?<times>\d+),(?<at>.*)$'"
    );
    for (file, columns, passed_over) in [
        (bare.to_owned(), BY_NUMBER, 0),
        (ORDERS.into(), BY_NUMBER, 1),
        (
            format!(
                "\u{feff}Sales, March\r\n\r\n{}",
                bare.replace(',', ";").replace('\n', "\r\n")
            ),
            BY_NUMBER,
            1,
        ),
        (
            ORDERS.replace(",1,view", ",,View").replace(",2,", ",2.00,"),
            BY_NAME,
            0,
        ),
        (
            format!("{ORDERS}A9,jam,1,buy,0,2026-03-04 10:00:09\n"),
            BY_NAME,
            1,
        ),
        (ORDERS.replace('\n', "\r\n# noise\n"), &pattern, 6),
    ] {
        assert_eq!(
            digest(&file, columns),
            (clean.clone(), passed_over),
            "{file}"
        );
    }
}

#[test]
fn what_cannot_be_meant_is_refused_with_its_line() {
    for (from, to, cause) in [
        ("view", "veiw", "line 5: `veiw` picks no operation"),
        (
            ",2,",
            ",2.5,",
            "line 2: `2.5` in `qty` must be a whole number",
        ),
        (",2,", ",\"1,000\",", "could be 1000 or 1"),
        (",2,", ",,", "line 2: the row has no `qty`"),
        (",40,", ",-3,", "from 0 to"),
        ("cup,1,buy,1", "cup,1,buy,2", "different counts"),
    ] {
        let error = load(&ORDERS.replace(from, to), BY_NAME)
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
    for (columns, cause) in [
        ("column=7", "no column 7"),
        ("column='k', pattern='(?<key>x)'", "no group `k`"),
        ("column=1, pattern='(zz)'", "none of the 5 lines"),
    ] {
        let error = load(ORDERS, columns).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn rows_that_pick_no_operation_can_be_passed_over() {
    let record =
        |file: &str, columns: &str| load(file, columns).map(|loaded| loaded.trace_record());
    let clean = record(ORDERS, BY_NAME).unwrap().unwrap();
    let noisy = format!("{ORDERS}A4,,x,ping,,soon\nA5,jam,1,,1,2026-03-04 10:00:09\n");
    let skipping = format!("{BY_NAME}, skip_unmatched=true");
    let skipped = record(&noisy, &skipping).unwrap().unwrap();
    assert_eq!((skipped.digest, skipped.passed_over), (clean.digest, 2));
    let others = ORDERS.replace("buy", "put").replace("view", "head");
    for (file, columns, cause) in [
        (&noisy, BY_NAME, "set skip_unmatched = true"),
        (&others, &skipping, "is a request of any operation"),
        (&noisy, "column=2, skip_unmatched=true", "add that"),
    ] {
        let error = record(file, columns).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_pattern_sees_one_whole_entry_and_the_latest_time() {
    let log = "n=9\n> buy\nk=cut\n>3 ping\n> buy\r\n\r\nk=a n=2\n> buy\n>5 ping\nk=z\n> buy\nk=b";
    let columns = |start: &str| {
        format!(
            r"column='k', amount_column='n', time_column='t', entry_start='{start}', pattern='buy\n+k=(?<k>\w+)(?: n=(?<n>\S+))?'"
        )
    };
    let start = r"^>(?<t>\d*)";
    let workload = load(
        log,
        &format!(
            "{}, operation_column='o'",
            columns(start).replace("buy", "(?<o>buy)")
        ),
    )
    .unwrap();
    let record = workload.trace_record().unwrap();
    assert_eq!((record.span_s, record.passed_over), (Some(2.0), 7));
    let sale = |key: &str, change| (0, BTreeMap::from([(key.to_owned(), change)]));
    assert_eq!(replayed(&workload), [sale("a", -2), sale("b", -1)]);
    for (log, columns, cause) in [
        (&*log.replace("n=2", "n=x"), columns(start), "line 5: `x`"),
        (log, columns("(?<t>zz)"), "matches entry_start"),
        (log, columns("("), "entry_start cannot be used"),
        (log, "column=1, entry_start='>'".into(), "add pattern"),
    ] {
        let error = load(log, &columns).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..ProptestConfig::default() })]
    #[test]
    fn scattered_rows_of_a_group_add_up_at_its_earliest_time(rows in prop::collection::vec((0..6_u8, 0..4_u8, -5..9_i64, 1..9_u8), 1..30)) {
        let mut file = "g,k,n,kind,at\nfirst,0,1,buy,0\n".to_owned();
        let mut groups = indexmap::IndexMap::<u8, (u8, BTreeMap<String, i64>)>::new();
        for (group, key, amount, time) in rows {
            file += &format!("{group},{key},{amount},buy,{time}\n");
            let (earliest, changes) = groups.entry(group).or_insert((time, BTreeMap::new()));
            *earliest = time.min(*earliest);
            *changes.entry(key.to_string()).or_default() -= amount;
        }
        groups.sort_by(|_, one, _, other| one.0.cmp(&other.0));
        let workload = load(&file, "column='k', group_column='g', amount_column='n', operation_column='kind', time_column='at', speed=9").unwrap();
        let expected: Vec<_> = groups.into_values().map(|(_, changes)| (0, changes)).collect();
        prop_assert_eq!(&replayed(&workload)[1..], expected);
    }
}
