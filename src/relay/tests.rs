use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::mysql::packet;
use super::postgres::frame;
use super::protocol::{Action, Context, Expect, Progress, Protocol};
use super::rewrite::Dialect;
use super::shapes::Shapes;
use super::*;
use crate::script::{Syntax, Value};
use crate::workload::Isolation;

const WIRES: [Wire; 3] = [
    Wire::Sql(Syntax::Postgres),
    Wire::Sql(Syntax::MySql),
    Wire::Redis,
];

fn read_client(protocol: &mut dyn Protocol, frame: &[u8]) -> Action {
    let (shapes, rules) = (&mut Shapes::default(), &Rules::default());
    protocol.read_client(
        frame,
        &mut Context {
            shapes,
            rules,
            database: "own",
            in_transaction: false,
            is_stepped: true,
        },
    )
}

fn mysql_login(capabilities: u32, database: &str) -> Vec<u8> {
    packet(
        1,
        &[
            &(capabilities | 8).to_le_bytes(),
            &[0; 28],
            b"user\0\x02pw",
            database.as_bytes(),
            b"\0",
        ],
    )
}

fn greeted() -> Box<dyn Protocol> {
    let mut protocol = WIRES[1].protocol();
    let mut greeting = packet(
        0,
        &[
            b"\x0a8.4\0\x07\0\0\0saltsalt\0\xff\xff\x21\x02\0\xff\xff\x15",
            &[0xff; 10],
        ],
    );
    protocol.read_server(&mut greeting, None, &mut Answer::default());
    assert_eq!(
        (&greeting[22..24], &greeting[27..29], protocol.session()),
        (&b"\xdf\xf7"[..], &b"\xff\xf1"[..], Some(7))
    );
    protocol
}

fn logged_in(wire: Wire) -> Box<dyn Protocol> {
    let (mut protocol, login) = match wire {
        Wire::Sql(Syntax::Postgres) => (
            wire.protocol(),
            frame(b"", &[b"\0\x03\0\0user\0u\0database\0own\0\0"]),
        ),
        Wire::Sql(Syntax::MySql) => (greeted(), mysql_login(0, "own")),
        Wire::Redis => return wire.protocol(),
    };
    assert!(matches!(
        read_client(&mut *protocol, &login),
        Action::Send(_)
    ));
    protocol.read_server(&mut packet(2, &[&[0; 7]]), None, &mut Answer::default());
    protocol
}

/// An answer with one text column, as the server sends it.
fn answer_with(wire: Wire, values: &[String]) -> Vec<u8> {
    let count = values.len();
    let row = |value: &String| match wire {
        Wire::Sql(Syntax::Postgres) => frame(
            b"D",
            &[
                b"\0\x01",
                &(value.len() as u32).to_be_bytes(),
                value.as_bytes(),
            ],
        ),
        Wire::Sql(Syntax::MySql) => packet(4, &[&[value.len() as u8], value.as_bytes()]),
        Wire::Redis => format!("${}\r\n{value}\r\n", value.len()).into(),
    };
    let end_of_file = packet(3, &[b"\xfe\0\0\x02\0"]);
    let (head, tail) = match wire {
        Wire::Sql(Syntax::Postgres) => (
            Vec::new(),
            [
                frame(b"C", &[format!("SELECT {count}\0").as_bytes()]),
                frame(b"Z", &[b"I"]),
            ]
            .concat(),
        ),
        Wire::Sql(Syntax::MySql) => (
            [
                packet(1, &[b"\x01"]),
                packet(2, &[b"\x03def\0\0\0\x01a\0\x0c\0\0\0\0\0\0\xfd"]),
                end_of_file.clone(),
            ]
            .concat(),
            end_of_file,
        ),
        Wire::Redis => (format!(">1\r\n+unasked\r\n*{count}\r\n").into(), Vec::new()),
    };
    [head, values.iter().flat_map(row).collect(), tail].concat()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn answers_end_in_the_same_places_however_the_bytes_arrive(
        answers in prop::collection::vec(prop::collection::vec("z[a-z\r\n*$é]{0,20}", 0..5), 1..4),
        piece in 1..40_usize,
    ) {
        for wire in WIRES {
            let stream = Vec::from_iter(answers.iter().flat_map(|values| answer_with(wire, values)));
            let (mut protocol, mut buffer, mut found, mut answer) = (logged_in(wire), Vec::new(), Vec::new(), Answer::default());
            for bytes in stream.chunks(piece) {
                buffer.extend(bytes);
                while let Some(length) = protocol.server_frame(&buffer) {
                    answer.keeps_rows = true;
                    if protocol.read_server(&mut buffer[..length], Some(Expect::Query), &mut answer) == Progress::Done {
                        let Answer { count, rows, .. } = std::mem::take(&mut answer);
                        found.push((count, Vec::from_iter(rows.concat().iter().map(Value::to_string))));
                    }
                    buffer.drain(..length);
                }
            }
            prop_assert!(buffer.is_empty());
            prop_assert_eq!(found, Vec::from_iter(answers.iter().map(|values| (values.len() as u64, values.clone()))));
        }
    }

    #[test]
    fn no_frame_causes_a_panic_or_is_empty(
        frames in prop::collection::vec((prop::sample::select(&b"\0\x02\x03\x11\x16\x17\xfb\xfe\xffQPBECDTZ*$%"[..]), prop::collection::vec(prop_oneof![any::<u8>(), 0..3_u8, Just(b'\n')], 0..30), 0..12_usize), 0..20),
    ) {
        const AWAITED: [Expect; 6] = [Expect::Query, Expect::Execute, Expect::Sync, Expect::Prepare, Expect::Rows, Expect::OneFrame];
        for (wire, mut protocol) in WIRES.into_iter().flat_map(|wire| [(wire, wire.protocol()), (wire, logged_in(wire))]) {
            for (kind, body, side) in &frames {
                let mut bytes = match wire {
                    Wire::Sql(Syntax::Postgres) => frame(&[*kind], &[body]),
                    Wire::Sql(Syntax::MySql) => packet(0, &[&[*kind][..body.len().min(1)], body]),
                    Wire::Redis => [&[*kind], &body[..], b"\r\n"].concat(),
                };
                let awaited = AWAITED.get(*side).copied();
                let length = if awaited.is_some() { protocol.server_frame(&bytes) } else { protocol.client_frame(&bytes) };
                let Some(length) = length else { continue };
                prop_assert!((1..=bytes.len()).contains(&length));
                match awaited {
                    Some(_) => _ = protocol.read_server(&mut bytes[..length], awaited, &mut Answer { keeps_rows: true, ..Answer::default() }),
                    None => _ = read_client(&mut *protocol, &bytes[..length]),
                }
            }
        }
    }
}

#[test]
fn no_way_leads_to_another_database() {
    let mysql = || logged_in(WIRES[1]);
    for (mut protocol, bytes) in [
        (
            WIRES[0].protocol(),
            frame(b"", &[b"\0\x03\0\0user\0u\0database\0shop\0\0"]),
        ),
        (
            WIRES[0].protocol(),
            frame(b"", &[b"\0\x03\0\0user\0shop\0\0"]),
        ),
        (
            WIRES[0].protocol(),
            frame(b"", &[b"\0\x03\0\0database\0own\0database\0shop\0\0"]),
        ),
        (greeted(), mysql_login(0, "shop")),
        (mysql(), packet(0, &[b"\x02shop"])),
        (mysql(), packet(0, &[b"\x03/* */ use `shop`"])),
        (mysql(), packet(0, &[b"\x03SELECT 1; USE shop"])),
        (mysql(), packet(0, &[b"\x11user\0\0shop\0"])),
    ] {
        assert!(
            matches!(read_client(&mut *protocol, &bytes), Action::Refuse(_, problem) if problem.contains("`shop`")),
            "{bytes:?}"
        );
    }
    for sql in ["USE own", "SELECT a FROM t USE INDEX (shop)"] {
        assert!(matches!(
            read_client(&mut *mysql(), &packet(0, &[b"\x03", sql.as_bytes()])),
            Action::Send(_)
        ));
    }
}

#[test]
fn a_strategy_changes_only_what_it_should() {
    let locks = RowLocks {
        clause: ["FOR UPDATE".into(), String::new()],
        tables: Some(["a".into()].into()),
    };
    let rules = Rules::new(Some(Isolation::Serializable), Some(locks));
    for (sql, changed) in [
        (
            "SELECT x FROM a LIMIT 1; -- app",
            Some("SELECT x FROM a LIMIT 1 FOR UPDATE; -- app"),
        ),
        (
            "SELECT 1 FROM b JOIN s.\"a\" ON (1) WHERE 2",
            Some("SELECT 1 FROM b JOIN s.\"a\" ON (1) WHERE 2 FOR UPDATE OF \"a\""),
        ),
        (
            "SELECT 1 FROM a AS t, b",
            Some("SELECT 1 FROM a AS t, b FOR UPDATE OF t"),
        ),
        ("SELECT 1 FROM b LEFT JOIN a ON true", None),
        ("SELECT count(*) FROM a", None),
        ("SELECT 1 FROM (SELECT 1 FROM a) t", None),
        ("SELECT 1 FROM a FOR SHARE", None),
        ("SELECT 'a' FROM b", None),
        (
            "BEGIN ISOLATION LEVEL READ COMMITTED",
            Some("BEGIN ISOLATION LEVEL SERIALIZABLE"),
        ),
        (
            "SET default_transaction_isolation TO 'read committed'",
            Some("SET default_transaction_isolation TO 'SERIALIZABLE'"),
        ),
    ] {
        let shape = Shapes::default().of_sql(sql, Syntax::Postgres, &rules);
        let dialect = Dialect {
            syntax: Syntax::Postgres,
            locks_by_name: true,
        };
        assert_eq!(
            rules.rewrite(sql, &shape, true, dialect).as_deref(),
            changed
        );
    }
    assert_eq!(rules.learnt().unlockable.len(), 3);
}

#[test]
fn distinct_statements_are_kept_only_up_to_a_limit() {
    let (mut shapes, rules) = (Shapes::default(), Rules::default());
    let mut row = |sql: String| {
        shapes
            .of_sql(&sql, Syntax::Postgres, &rules)
            .row()
            .to_owned()
    };
    assert_eq!(
        row("RELEASE SAVEPOINT \"s1_x2\"".into()),
        "RELEASE SAVEPOINT ?"
    );
    let rows = std::collections::BTreeSet::from_iter(
        (0..2_100).map(|number| row(format!("SELECT c{number}"))),
    );
    assert_eq!((rows.len(), shapes.count()), (300, 2_000));
}
