//! Splitting files, and keeping to one database.

use std::io::BufReader;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::elsewhere::{objection, without_database};
use super::server_wide::tame;
use super::split::{Piece, Splitter};
use super::words::Words;
use crate::script::Mistake;
use crate::script::Syntax::{self, MySql, Postgres};

fn split(bytes: &[u8], syntax: Syntax) -> Result<Vec<(String, u32)>, Mistake> {
    let mut splitter = Splitter::new(BufReader::with_capacity(256, bytes), syntax)?;
    let mut pieces = Vec::new();
    while let Some((piece, line)) = splitter.next()? {
        let text = match piece {
            Piece::Statement(statement) => statement.text,
            Piece::Command(text) => text,
        };
        pieces.push((text, line));
    }
    Ok(pieces)
}

fn pick<'a>(dice: &mut Xoshiro256PlusPlus, choices: &[&'a str]) -> &'a str {
    choices[dice.random_range(0..choices.len())]
}

#[test]
fn statements_come_back_with_their_lines_however_they_are_saved() {
    let in_both = [
        "a1",
        "'x;y'",
        "'it''s;'",
        "'two\nlines;'",
        "\"q;\"",
        "'-- /* é'",
        "(1,\n2)",
        "1 - -2",
    ];
    let on_mysql = [
        "`b;'`",
        r"'\';'",
        r"'\\'",
        "/*!50003 x*/",
        r"\N",
        "1--2",
        "'$$ //'",
    ];
    let on_postgres = [
        "$$;'\n$$",
        "$f$ $$; $f$",
        r"E'\';'",
        r"'\'",
        "(a; b)",
        "$1",
        "a$b$",
        "x::int",
    ];
    let gaps = [" ", "\n", "\n\n", " -- it's; so\n", "/* ';\n */", "\t"];
    for seed in 0..2_000 {
        let dice = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        let (syntax, own) = [(MySql, &on_mysql[..]), (Postgres, &on_postgres)][seed as usize % 2];
        let parts = [&in_both, own].concat();
        let mut file = String::from(pick(dice, &["\n", "\u{feff}-- saved\n"]));
        let (mut expected, mut delimiter) = (Vec::new(), ";");
        for left in (0..dice.random_range(1..6)).rev() {
            if syntax == MySql && dice.random_bool(0.3) {
                delimiter = pick(dice, &[";", ";;", "$$", "//"]);
                file += &format!(
                    "\n{} {delimiter}\n",
                    pick(dice, &["DELIMITER", "delimiter"])
                );
            }
            file += pick(dice, &gaps);
            let mut text = String::from(if delimiter == ";" {
                "SELECT"
            } else {
                "BEGIN; END"
            });
            for _ in 0..dice.random_range(0..6) {
                text += &format!(" {}", pick(dice, &parts));
            }
            file += &text;
            let line = file.matches('\n').count() - text.matches('\n').count() + 1;
            if text.ends_with('/') || dice.random() {
                file += pick(dice, &gaps);
            }
            file.extend((left > 0 || dice.random()).then_some(delimiter));
            expected.push((text, line as u32));
        }
        let file = file.replace('\n', pick(dice, &["\n", "\r\n", "\r"]));
        assert_eq!(split(file.as_bytes(), syntax), Ok(expected), "{file:?}");
    }
}

#[test]
fn no_text_makes_it_panic() {
    let parts = "'|\"|`|\\|$|$$|/*|/*!|*/|--|#|;|(|)|.|,|\n|\r| | | |é|e|g|set|DELIMITER|USE|CREATE|\
                 OWNER TO|TABLE|SCHEMA|RENAME|DEFINER|=|POLICY|TO|VIEW|INTO|OUTFILE|FROM|ALTER|FUNCTION|BEGIN|:|@";
    let parts = Vec::from_iter(parts.split('|'));
    for seed in 0..5_000 {
        let dice = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        let file: String = (0..seed % 24).map(|_| pick(dice, &parts)).collect();
        for syntax in [MySql, Postgres] {
            for (text, _) in split(file.as_bytes(), syntax).unwrap_or_default() {
                let words = Words::of(&text, syntax);
                tame(&text, &words, syntax);
                objection(&words.all, syntax, None);
                without_database(&words, "e");
            }
        }
    }
}

#[test]
fn bytes_that_are_no_text_are_sent_in_hex() {
    let file = b"/*M!999999\\- enable the sandbox mode */ \nINSERT t VALUES (_binary '\xff\\0\\'''\\\\','ok');
        /*!40101 SET NAMES latin1 */; INSERT t VALUES ('\xe9')";
    let pieces = split(file, MySql).unwrap();
    assert_eq!(
        pieces[0],
        ("INSERT t VALUES (_binary  X'ff0027275c','ok')".into(), 2)
    );
    assert_eq!(pieces[2].0, "INSERT t VALUES ( _latin1 X'e9')");
}

#[test]
fn a_routine_in_standard_sql_is_one_statement() {
    let routine =
        "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; END";
    let pieces = split(format!("BEGIN; {routine}; END").as_bytes(), Postgres).unwrap();
    assert_eq!(
        Vec::from_iter(pieces.iter().map(|it| &it.0)),
        ["BEGIN", routine, "END"]
    );
}

#[test]
fn what_cannot_be_read_is_named_with_its_line() {
    for (file, line, words) in [
        (&b"SELECT 1;\nSELECT\n'a;\nb"[..], 3, "never ends"),
        (b"\n/* a", 2, "never ends"),
        (b"\nSELECT '\xe9'", 2, "UTF-8"),
        (b"\xff\xfeS\0", 1, "UTF-16"),
        (b"PGDMP", 1, "pg_restore"),
    ] {
        let mistake = split(file, Postgres).unwrap_err();
        assert!(
            mistake.line == line && mistake.message.contains(words),
            "{mistake:?}"
        );
    }
}

#[test]
fn what_concerns_the_server_is_taken_out() {
    let left = |text, syntax| tame(text, &Words::of(text, syntax), syntax).text;
    for (syntax, text) in [
        (MySql, "/*!40000 DROP DATABASE IF EXISTS `shop`*/"),
        (MySql, "drop/**/schema shop"),
        (MySql, "SET @@GLOBAL.GTID_PURGED=/*!80000 '+'*/ 'a:1'"),
        (MySql, "SET a = 1, GLOBAL b = 2"),
        (MySql, "SET @@SESSION.SQL_LOG_BIN= 0"),
        (
            MySql,
            "/*!50106 CREATE*/ /*!50117 DEFINER=`a`@`%`*/ /*!50106 EVENT e DO x */",
        ),
        (Postgres, "ALTER FUNCTION f(a int) OWNER TO \"App\""),
        (
            Postgres,
            "ALTER FUNCTION public.add(rename int) OWNER TO app",
        ),
        (Postgres, "ALTER TABLE public.rename OWNER TO app"),
        (Postgres, "ALTER SCHEMA rename OWNER TO app"),
        (Postgres, "SET SESSION AUTHORIZATION 'app'"),
        (Postgres, "alter system set fsync = off"),
    ] {
        assert_eq!(left(text, syntax), None, "{text}");
    }
    for (syntax, text, kept) in [
        (
            MySql,
            "CREATE DEFINER=a@127.0.0.1 VIEW v",
            "CREATE   VIEW v",
        ),
        (
            Postgres,
            "ALTER TABLE t ADD a int, OWNER TO o",
            "ALTER TABLE t ADD a int ",
        ),
        (
            Postgres,
            "ALTER TABLE t OWNER TO o, ADD a int",
            "ALTER TABLE t   ADD a int",
        ),
        (MySql, "SET @a = @@global.b", "SET @a = @@global.b"),
        (
            MySql,
            "CREATE TABLE event (user INT)",
            "CREATE TABLE event (user INT)",
        ),
        (
            Postgres,
            "CREATE POLICY p ON t TO a, b USING (x)",
            "CREATE POLICY p ON t   USING (x)",
        ),
        (
            Postgres,
            "ALTER TABLE t RENAME owner TO o",
            "ALTER TABLE t RENAME owner TO o",
        ),
    ] {
        assert_eq!(left(text, syntax).as_deref(), Some(kept));
    }
}

#[test]
fn another_database_is_told_from_a_table_or_an_alias() {
    let objects = |text, syntax| objection(&Words::of(text, syntax).all, syntax, None).is_some();
    for text in [
        "SELECT * FROM shop.orders",
        "SELECT shop.id FROM shop, `shop` . `orders`",
        "SELECT 1 FROM a JOIN b ON a.x = b.x, shop.orders shop",
        "UPDATE shop.orders SET shop = 1",
        "INSERT shop.orders (shop) VALUES (1)",
        "DROP TABLE IF EXISTS shop, shop.orders",
        "/*!40000 ALTER TABLE shop.shop DISABLE KEYS */",
        "CREATE TABLE shop (a INT REFERENCES shop.orders (id))",
        "CREATE TRIGGER shop BEFORE INSERT ON shop.orders FOR EACH ROW SET NEW.a = 1",
        "SELECT shop.f(1) FROM shop",
        "SELECT 1; USE shop",
        "SELECT 1; DROP DATABASE shop",
        "CREATE TABLE t (a INT) ENGINE=FEDERATED",
    ] {
        assert!(objects(text, MySql), "{text}");
    }
    for text in [
        "SELECT o.id, 1.5, o.*, EXTRACT(YEAR FROM o.day) FROM orders o USE INDEX (i) ORDER BY o.a, o.b",
        "UPDATE a JOIN b ON a.x = b.x SET a.y = 1, b.y = 'shop.orders'",
        "INSERT INTO t VALUES (1) AS n ON DUPLICATE KEY UPDATE t.a = n.a, t.b = n.b",
        "SELECT @@session.sql_mode, @a.b FROM information_schema.tables",
        "CREATE TRIGGER g AFTER UPDATE ON t FOR EACH ROW INSERT INTO log VALUES (OLD.a, NEW.a)",
        "select `a`.`x` AS `x` from (`a` join `b` on((`a`.`x` = `b`.`x`))) group by `a`.`x`,`b`.`x`",
        "SELECT 1 FROM a JOIN b ON NOT a.x AND IF(a.x, b.x, a.y) WHERE a.y LIKE b.y",
        "SELECT IF(a.x, a.y, a.z), NOT a.x FROM a",
    ] {
        assert!(!objects(text, MySql), "{text}");
    }
    assert!(!objects("SELECT * FROM shop.orders", Postgres));
    assert!(objects(
        "CREATE SUBSCRIPTION s CONNECTION 'x' PUBLICATION p",
        Postgres
    ));
    assert!(objects("SELECT public.dblink_exec('a', 'b')", Postgres));
}
