use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::{Operation, SECOND};

const SMALLEST: &str = "seed = 1\n[operation.add]\nkind = \"increment\"\n[strategy.optimistic]\n";

fn source(text: &str, overrides: &[&str]) -> Source {
    Source::new("shop.toml", text).with(
        &overrides
            .iter()
            .map(|text| text.parse().unwrap())
            .collect::<Vec<_>>(),
    )
}

fn drawn(overrides: &[&str], count: u64) -> Vec<Operation> {
    let drawer = Drawer::new(
        &source(SMALLEST, overrides).load().unwrap(),
        0,
        Order::Drawn,
    );
    let mut operation = Operation::default();
    (0..count)
        .map(|number| {
            drawer.draw(number, &mut operation);
            operation.clone()
        })
        .collect()
}

fn share(operations: &[Operation], wanted: impl Fn(&Operation) -> bool) -> f64 {
    operations
        .iter()
        .filter(|operation| wanted(operation))
        .count() as f64
        / operations.len() as f64
}

#[test]
fn defaults_are_written_out_and_survive_saving() {
    let workload = source(SMALLEST, &["operation.add.kind=debit"])
        .load()
        .unwrap();
    let saved = serde_json::to_value(&workload).unwrap();
    assert_eq!(saved["name"], "shop");
    assert_eq!(
        (&saved["keys"]["hot"], &saved["keys"]["initial"]),
        (&100.into(), &1_000_000_000_000_i64.into())
    );
    assert_eq!(
        saved["retry"],
        serde_json::json!({"backoff": "full-jitter", "base": "1ms", "max": "50ms"})
    );
    let opened = Workload {
        folder: workload.folder.clone(),
        compiled: workload.compiled.clone(),
        ..serde_json::from_value(saved).unwrap()
    };
    assert_eq!(opened, workload);
}

#[test]
fn a_file_from_windows_reads_the_same() {
    let windows = format!("\u{feff}{}", SMALLEST.replace('\n', "\r\n\r\n"));
    assert_eq!(
        source(&windows, &[]).load().unwrap(),
        source(SMALLEST, &[]).load().unwrap()
    );
}

#[test]
fn a_choice_may_have_any_letter_case_and_a_name_keeps_its_own() {
    let text =
        format!("name = 'Shop'\n{SMALLEST}[strategy.Mine]\nuse = 'redis-lock'\nwait = 'notify'");
    let typed = source(
        &text.replace("increment", "Increment"),
        &["store.kind=MySQL", "strategy.Mine.wait=NOTIFY"],
    );
    let typed = typed.load().unwrap();
    assert_eq!(typed, source(&text, &["store.kind=mysql"]).load().unwrap());
    assert!(typed.name == "Shop" && typed.strategy.contains_key("Mine"));
}

#[test]
fn a_mistake_is_shown_with_its_line_and_cure() {
    for (addition, expected) in [
        (
            "[load]\nclinets = 4",
            "line 6: load.clinets: unknown field `clinets`; did you mean `clients`?",
        ),
        (
            "[load]\nclients = 0",
            "line 6: load.clients: 0 is too little",
        ),
        ("[load]\nclients = 100_001", "at most 100000"),
        (
            "[load]\nduration = 5",
            "line 6: load.duration: 5 has no unit; write \"5ms\" or \"5s\"",
        ),
        ("[load]\nduration = 5s", "line 6"),
        ("[load]\nrate = nan", "line 6: load.rate"),
        ("[load]\nrate = 5\nthink = \"1ms\"", "line 7: load.think"),
        ("[keys]\ndistribution = \"Zipff\"", "did you mean `zipf`?"),
        ("[keys]\nhot_share = 0.5", "add distribution = \"hotspot\""),
        (
            "[keys]\ncount = 2\n[operation.b]\nkind = \"read\"\nkeys = [1, 3]",
            "line 9: operation.b.keys: it takes 3",
        ),
        (
            "[operation.b]\nkind = \"read\"\nwork = { distribution = \"exponential\", men = \"1ms\" }",
            "did you mean `mean`?",
        ),
        (
            "[[fault]]\nkind = \"crash\"\nshare = 0.1\nsilnt = true",
            "line 8: fault.0.silnt",
        ),
    ] {
        let error = source(&format!("{SMALLEST}{addition}"), &[])
            .load()
            .unwrap_err()
            .to_string();
        assert!(error.contains(expected), "{addition} gave: {error}");
    }
}

#[test]
fn overrides_set_remove_and_take_the_blame() {
    let text = format!("{SMALLEST}[load]\nrate = 9\n[strategy.\"a.b\"]\n");
    let workload = source(
        &text,
        &[
            "load.rate=",
            "load.deadline=1.5s",
            "strategy.\"a.b\".unsafe=true",
        ],
    )
    .load()
    .unwrap();
    assert_eq!(
        (workload.load.rate, workload.load.deadline),
        (None, Span::millis(1500))
    );
    assert!(workload.strategy["a.b"].is_unsafe);
    let error = source(&text, &["load.rate=0"])
        .load()
        .unwrap_err()
        .to_string();
    assert!(error.contains("on the command line"), "{error}");
}

#[test]
fn the_hottest_of_a_thousand_zipf_keys_gets_its_known_share() {
    let operations = drawn(&["keys.count=1000", "keys.distribution=zipf"], 200_000);
    assert!((share(&operations, |operation| operation.keys[0] == 0) - 0.12938).abs() < 0.003);
}

#[test]
fn hot_keys_and_weights_get_their_shares() {
    let operations = drawn(
        &[
            "keys.distribution=hotspot",
            "keys.hot=10",
            "operation.b={kind='read', weight=3}",
        ],
        100_000,
    );
    assert!((share(&operations, |operation| operation.hot) - 0.8).abs() < 0.005);
    assert!((share(&operations, |operation| operation.class == 1) - 0.75).abs() < 0.005);
}

#[test]
fn drawn_work_has_the_stated_mean_median_and_tail() {
    let exponential = drawn(
        &["operation.add.work={distribution='exponential', mean='1ms'}"],
        100_000,
    );
    let mean = exponential
        .iter()
        .map(|operation| operation.work)
        .sum::<u64>()
        / 100_000;
    assert!(mean.abs_diff(1_000_000) < 10_000);
    let lognormal = drawn(
        &["operation.add.work={distribution='lognormal', median='1ms', p99='9ms'}"],
        100_000,
    );
    assert!((share(&lognormal, |operation| operation.work < 1_000_000) - 0.5).abs() < 0.005);
    assert!((share(&lognormal, |operation| operation.work < 9_000_000) - 0.99).abs() < 0.001);
}

#[test]
fn arrivals_keep_their_rate() {
    let within_ten_seconds = |spacing| {
        let workload = source(SMALLEST, &["load.rate=3000", spacing])
            .load()
            .unwrap();
        Arrivals::new(&workload, 0)
            .unwrap()
            .take_while(|arrival| arrival.at < 10 * SECOND)
            .count()
    };
    assert_eq!(within_ten_seconds("load.arrivals=even"), 30_000);
    assert!(within_ten_seconds("load.arrivals=poisson").abs_diff(30_000) < 600);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_operation_depends_only_on_seed_trial_and_number(count in 3..40_u32, exponent in 0.0..10.0, number: u64) {
        let settings = [format!("keys={{count={count}, distribution='zipf', exponent={exponent:?}}}"), format!("operation.add.keys=[3,{count}]")];
        let workload = source(SMALLEST, &[&settings[0], &settings[1]]).load().unwrap();
        let [mut sorted, mut unsorted] = [Operation::default(), Operation::default()];
        let used = Drawer::new(&workload, 3, Order::Sorted);
        used.draw(number ^ 1, &mut sorted);
        used.draw(number, &mut sorted);
        Drawer::new(&workload, 3, Order::Drawn).draw(number, &mut unsorted);
        prop_assert!(sorted.keys.is_sorted_by(|a, b| a < b) && sorted.keys.iter().all(|key| *key < count));
        unsorted.keys.sort_unstable();
        prop_assert_eq!(sorted, unsorted);
    }

    #[test]
    fn a_damaged_file_is_read_or_refused_by_name(place in 0..2000_usize, cut in 0..12_usize, noise in "[ -~é\n]{0,6}") {
        let mut text: Vec<char> = bundled::find("flash-sale").unwrap().1.chars().collect();
        let place = place % (text.len() - cut);
        text.splice(place..place + cut, noise.chars());
        match source(&String::from_iter(text), &[]).load() {
            Ok(workload) => Drawer::new(&workload, 0, Order::Sorted).draw(0, &mut Operation::default()),
            Err(error) => prop_assert!(error.to_string().starts_with("shop.toml")),
        }
    }

    #[test]
    fn a_duration_reads_back_as_written(nanos in 0..86_400 * SECOND) {
        prop_assert_eq!(Span::try_from(serde_json::Value::from(Span(nanos).to_string())), Ok(Span(nanos)));
    }
}

const ORDER: &str = "
table.wallets = { count = 1000 }
table.Events = { count = 10, distribution = 'hotspot', hot = 1, initial = 7 }
operation.order.steps = [
  { table = 'wallets', kind = 'debit', amount = 30 },
  { table = 'Events', kind = 'debit', amount = [1, 4] },
]
[strategy.optimistic]
";

#[test]
fn steps_lock_the_hottest_table_first_unless_the_order_is_drawn() {
    let workload = source(ORDER, &[]).load().unwrap();
    let tables: Vec<_> = workload
        .key_space()
        .iter()
        .map(|table| (table.keys.clone(), table.hot, table.initial))
        .collect();
    assert_eq!(tables, [(0..10, 1, 7), (10..1010, 0, 1_000_000_000_000)]);
    let mut tickets = std::collections::BTreeSet::new();
    for (order, event_place) in [(Order::Sorted, 0), (Order::Drawn, 1)] {
        let drawer = Drawer::new(&workload, 0, order);
        let mut operation = Operation::default();
        for number in 0..200 {
            drawer.draw(number, &mut operation);
            let [event, wallet] = [event_place, 1 - event_place].map(|place| operation.keys[place]);
            assert!(event < 10 && operation.hot == (event == 0));
            assert_eq!(operation.change(wallet, 0), -30);
            tickets.insert(-operation.change(event, 0));
        }
    }
    assert_eq!(Vec::from_iter(tickets), [1, 2, 3, 4]);
}

#[test]
fn a_mistake_in_tables_steps_or_stages_names_its_cure() {
    let stage = "load.stage=[{rate=1,duration='1s'}]";
    for (overrides, cure) in [
        (
            &["operation.order.steps.0.table=walets"][..],
            "did you mean `wallets`",
        ),
        (&["operation.look.kind=read"], "add the table"),
        (&["operation.order.amount=2"], "each step has its own"),
        (&["operation.order.steps.1.amount=[4,1]"], "write [1, 4]"),
        (
            &["operation.order.steps.1.keys=11"],
            "give [table.Events] more",
        ),
        (&["operation.order.guarded=false"], "only a read"),
        (&["keys.count=5"], "[table.NAME] sections in its place"),
        (&["table.wallets.exponent=2"], "add distribution = \"zipf\""),
        (
            &["operation.look={kind='read',table='Events',rate=5}"],
            "set load.rate",
        ),
        (&[stage, "load.rate=5"], "the stages set the rate"),
        (&[stage, "load.stage.0.ramp=2s"], "lasts only 1s"),
        (&[stage, "load.stage.0.rate=0"], "no stage has any arrivals"),
        (&["load.scale=2"], "no rate to multiply"),
    ] {
        let error = source(ORDER, overrides).load().unwrap_err().to_string();
        assert!(error.contains(cure), "{error}");
    }
}

#[test]
fn a_ramp_and_an_own_rate_offer_the_area_under_them() {
    let settings = [
        "load={arrivals='even',warmup='1s',scale=2,stage=[{rate=50,duration='1s'},{rate=250,duration='2s',ramp='1s'}]}",
        "operation.look={kind='read',rate=10}",
    ];
    let workload = source(SMALLEST, &settings).load().unwrap();
    let mut counts = [[0; 8]; 2];
    for arrival in Arrivals::new(&workload, 0)
        .unwrap()
        .take_while(|arrival| arrival.at < 4 * SECOND)
    {
        counts[usize::from(arrival.origin == Origin::Own { class: 1 })]
            [(2 * arrival.at / SECOND) as usize] += 1;
    }
    assert_eq!(counts, [[50, 50, 50, 50, 100, 200, 250, 250], [10; 8]]);
    assert_eq!(
        (workload.rate(), workload.peak_rate()),
        (Some(320.0), Some(520.0))
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..ProptestConfig::default() })]
    #[test]
    fn any_stages_give_rising_times_and_their_own_number_of_arrivals(stages in prop::collection::vec((0_u32..900, 1_u32..500, 0_u32..500), 1..6)) {
        let stages = stages.iter().map(|(rate, rest, ramp)| format!("{{rate={rate},duration='{}ms',ramp='{ramp}ms'}},", rest + ramp));
        let load = format!("load={{arrivals='even',warmup='0s',stage=[{}{{rate=1,duration='1ms'}}]}}", String::from_iter(stages));
        let workload = source(SMALLEST, &[&load]).load().unwrap();
        let end = workload.load.duration.0;
        let times: Vec<_> = Arrivals::new(&workload, 0).unwrap().map(|arrival| arrival.at).take_while(|at| *at < end).collect();
        prop_assert!(times.is_sorted());
        prop_assert!((times.len() as f64 - workload.rate().unwrap() * end as f64 / 1e9).abs() <= 1.001);
    }
}
