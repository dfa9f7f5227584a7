use crate::model::{Error, Operation};
use crate::script::{Value, Variables};
use crate::workload::{Drawer, Order, Origin, Source, Workload};

const ORDERS: &str = "sku,Customer ID,price,zip,kind,order,at,unused
cup,8,0.10,12345,buy,B,2026-03-04 10:00:02.5,x
tea,7,12.50,00501,buy,A,2026-03-04 10:00:00.1,y
jam,9,1,99999,buy,A,2026-03-04 10:00:00.1,y
tea,,3,10001,view,C,2026-03-04 10:00:03.7,z
";
const COLUMNS: &str = "column='sku', group_column='order', time_column='at', operation_column='kind', resolution='0s'";
const USED: [&str; 4] = ["sku", "customer_id", "price", "zip"];

fn load(file: &str, columns: &str, used: &[&str]) -> Result<Workload, Error> {
    let trace = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&trace, file).unwrap();
    let text = format!(
        "store.kind = 'postgres'
        keys = {{ distribution = 'trace', file = {:?}, {columns} }}
        load.warmup = '0s'
        operation.buy.script.text = 'SELECT :{}'
        operation.view.script.text = 'SELECT 1'
        [strategy.as-written]",
        trace.path(),
        used.join(", :")
    );
    Source::new("test", &text).load()
}

fn values(workload: &Workload, origin: Origin, used: &[&str]) -> Vec<Value> {
    let (mut operation, mut variables) = (Operation::default(), Variables::default());
    Drawer::new(workload, 0, Order::Drawn).draw_from(origin, 0, &mut operation);
    let compiled = &workload.compiled;
    compiled.start(&operation, 0, 0, &workload.key_space(), &mut variables);
    let value = |name: &&str| variables.get(compiled.names.find(name).unwrap()).cloned();
    used.iter().map(|name| value(name).unwrap()).collect()
}

fn text(text: &str) -> Value {
    Value::Text(text.into())
}

#[test]
fn a_script_gets_the_columns_of_its_first_row_through_sorting_and_grouping() {
    let workload = load(ORDERS, COLUMNS, &USED).unwrap();
    let at = |place| values(&workload, Origin::Mix { place }, &USED);
    let price = Value::of_number;
    let view = [text("tea"), Value::Null, Value::Int(3), text("10001")];
    assert_eq!(
        at(0),
        [text("tea"), Value::Int(7), price("12.50"), text("00501")]
    );
    assert_eq!(
        at(1),
        [text("cup"), Value::Int(8), price("0.10"), text("12345")]
    );
    assert_eq!((at(2), at(3)), (view.to_vec(), at(0)));
    assert_eq!(values(&workload, Origin::Own { class: 1 }, &USED), view);
}

#[test]
fn only_the_columns_that_are_used_count_in_the_digest() {
    let digest = |file: &str| {
        let workload = load(file, COLUMNS, &USED).unwrap();
        workload.trace_record().unwrap().digest
    };
    assert_eq!(digest(ORDERS), digest(&ORDERS.replace(",x", ",w")));
    assert_ne!(digest(ORDERS), digest(&ORDERS.replace("0.10", "0.20")));
}

#[test]
fn a_decimal_comma_and_the_groups_of_a_pattern_are_read() {
    let log = r"column='sku', pattern='buy (?<sku>\w+) at (?<price>\S+)'";
    for (file, columns) in [
        ("sku;price\ntea;12,50\n", "column='sku'"),
        ("buy tea at 12.50\n", log),
    ] {
        let workload = load(file, columns, &["price"]).unwrap();
        assert_eq!(
            values(&workload, Origin::Mix { place: 0 }, &["price"]),
            [Value::of_number("12.50")]
        );
    }
}

#[test]
fn a_column_wins_over_a_supplied_variable_but_for_the_key() {
    let used = ["key", "id", "amount"];
    let workload = load("key,id,amount\n50,60,70\n", "column='key'", &used).unwrap();
    assert_eq!(
        values(&workload, Origin::Mix { place: 0 }, &used),
        [0, 60, 70].map(Value::Int)
    );
}

#[test]
fn a_variable_that_is_no_column_is_refused() {
    let error = load(ORDERS, COLUMNS, &["colour"]).unwrap_err().to_string();
    assert!(error.contains("`colour` is not set"), "{error}");
    assert!(error.contains("a column of the trace"), "{error}");
}
