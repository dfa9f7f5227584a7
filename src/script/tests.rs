use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

fn evaluated(text: &str, seed: u64) -> Result<Value, String> {
    let mut names = Names::default();
    let script = Script::parse(&format!("\\set x {text}"), Syntax::Postgres, &mut names)
        .map_err(|it| it.message)?;
    let mut machine = Machine::default();
    machine.dice.seed = seed;
    machine.advance(&script, &names).map_err(|it| it.message)?;
    Ok(machine.variables.get(names.add("x")).unwrap().clone())
}

/// The statements that it sends, with their lines.
fn sent(text: &str, syntax: Syntax) -> Result<Vec<String>, Mistake> {
    let mut names = Names::default();
    let script = Script::parse(text, syntax, &mut names)?;
    let (mut machine, mut values, mut sent) = (Machine::default(), Vec::new(), Vec::new());
    while let Some((step, line)) = machine.advance(&script, &names)? {
        if let Step::Sql(sql) = step {
            sql.bind(&machine.variables, &names, &mut values)
                .map_err(|why| Mistake::at(line, why))?;
            sent.push(format!("{line} {}", sql.with_literals(&values)));
        }
    }
    Ok(sent)
}

#[test]
fn expressions_give_what_pgbenchs_manual_says() {
    let table = "5 or 0 => true; 3 and 0 => false; not false => true; 1 is null => false; \
        1 notnull => true; 5 <> 4 => true; 5 >= 4 => true; 1 | 2 => 3; 1 # 3 => 2; 1 & 3 => 1; ~ 1 => -2; \
        1 << 2 => 4; 8 >> 2 => 2; 5 / 3 => 1; 3 % 2 => 1; - 2.0 => -2; 1 + 2 * 3 => 7; 7 - 2 - 1 => 4; \
        abs(-17) => 17; double(5432) => 5432; exp(1.0) => 2.71828182845905; greatest(5, 4, 3, 2) => 5; \
        hash(10, 5432) => -5817877081768721676; hash_fnv1a(10, 5432) => -7793829335365542153; \
        int(5.4 + 3.8) => 9; least(5, 4, 3, 2.1) => 2.1; mod(54, 32) => 22; pow(2.0, 10) => 1024; \
        null + 1 => NULL; case when 0 then 1 when 2 then 3 end => 3; 100.10 - 0.01 => 100.09; \
        -9223372036854775808 => -9223372036854775808; true or 1 / 0 => true; 'a''b' = 'a''b' => true";
    for (text, expected) in table.split("; ").filter_map(|row| row.split_once(" => ")) {
        assert_eq!(evaluated(text, 0).unwrap().to_string(), expected, "{text}");
    }
    for wrong in [
        "1 / 0",
        "9223372036854775807 + 1",
        "random(2, 1)",
        "random_gaussian(1, 9, 1)",
        "f(1)",
        "1 +",
        "x",
    ] {
        assert!(evaluated(wrong, 0).is_err(), "{wrong}");
    }
}

#[test]
fn the_random_functions_follow_their_laws() {
    let share = |text: &str, within: std::ops::RangeInclusive<i64>| {
        let mut names = Names::default();
        let call = Expression::parse_for(text, "x", &mut names, &mut Vec::new()).unwrap();
        let draw = |seed| {
            let dice = Dice {
                seed,
                ..Dice::default()
            };
            call.evaluate(&Variables::default(), &names, &dice)
                .unwrap()
                .int()
                .unwrap()
        };
        (0..20_000)
            .map(draw)
            .filter(|it| within.contains(it))
            .count() as f64
            / 20_000.0
    };
    for (text, within, expected) in [
        ("random(1, 10)", 10..=10, 0.1),
        // (1 - e^-0.5) / (1 - e^-5)
        ("random_exponential(1, 10, 5)", 1..=1, 0.3961),
        // One standard deviation to each side.
        ("random_gaussian(1, 100, 5)", 41..=60, 0.6827),
        // 1 / (1 + 1/4 + 1/9)
        ("random_zipfian(1, 3, 2)", 1..=1, 0.7347),
    ] {
        assert!((share(text, within) - expected).abs() < 0.012, "{text}");
    }
}

#[test]
fn a_variable_is_drawn_alike_wherever_it_stands() {
    let drawn = |before: &str| {
        sent(
            &format!("{before}\n\\set a random(1, 1000000)\nSELECT :a"),
            Syntax::Postgres,
        )
    };
    assert_eq!(drawn(""), drawn("\\set b random(1, 1000000)"));
}

#[test]
fn only_variables_are_replaced_and_values_stay_values() {
    let script = "\u{feff}-- :a;\r\n\\SET a -1\r\n\\set t 'it''s'\r\nSELECT 1-:a::int, ':a', :'a', :t, ' :a;', \
        x[1:a], ':b' /* :a; /* ; */ */, $f$ :a; $f$\r\n  FROM t -- end\r\n;\r\n\\if :a > 0\r\nno;\r\n\\elif true\r\nyes\r\n\\else\r\nno\r\n\\endif";
    let first = "4 SELECT 1-(-1)::int, '-1', '-1', 'it''s', ' -1;', x[1:a], ':b' /* :a; /* ; */ */, ' -1; '\n  FROM t";
    assert_eq!(sent(script, Syntax::Postgres).unwrap(), [first, "10 yes"]);
    assert_eq!(
        sent(
            "\\set t 'a\\b'\nSET @x := 'it\\'s;' # :no\n, @y = :t; SELECT `a;`",
            Syntax::MySql
        )
        .unwrap(),
        [
            "2 SET @x := 'it\\'s;' # :no\n, @y = _utf8mb4 X'615c62'",
            "3 SELECT `a;`"
        ]
    );
}

#[test]
fn a_variable_inside_a_string_is_put_in_as_text() {
    let set = "\\set u 7\n\\set t 'a''$$b'\n";
    for (syntax, text, expected) in [
        (
            Syntax::Postgres,
            "'user_:u' '10:30' 'HH:MI' 'a::u' ':u:u'",
            "'user_7' '10:30' 'HH:MI' 'a::u' '77'",
        ),
        (
            Syntax::Postgres,
            r"E'\x41\'\n:u' ':t!'",
            "'A''\n7' E'a''\\044\\044b!'",
        ),
        (
            Syntax::Postgres,
            "DO $$ f(:u, :t) $$",
            r"DO $$ f(7, E'a''\044\044b') $$",
        ),
        (Syntax::MySql, r#""it\'s :u" 'x:t'"#, "'it''s 7' 'xa''$$b'"),
    ] {
        assert_eq!(
            sent(&format!("{set}{text}"), syntax).unwrap(),
            [format!("3 {expected}")]
        );
    }
}

#[test]
fn text_is_true_or_false_as_in_pgbench_and_compares_as_text() {
    let table = "not 'N' => true; not 'y' => false; 'FA' or 'of' => false; 1 is true => true; \
        0 is false => true; 't' is true => true; null is false => false; 'N' = 'F' => false; \
        'no' = 'f' => false; 'Y' = true => true; :{?x} => false";
    for (text, expected) in table.split("; ").filter_map(|row| row.split_once(" => ")) {
        assert_eq!(evaluated(text, 0).unwrap().to_string(), expected, "{text}");
    }
    assert!(
        evaluated("not 'open'", 0)
            .unwrap_err()
            .contains("neither true nor false")
    );
}

#[test]
fn a_mistake_names_its_line() {
    let deep = format!("\n\\set a {}1", "(".repeat(100));
    for (text, word) in [
        ("\n\\shell ls", "starts no programs"),
        ("\n\\startpipeline", "\\startpipeline"),
        ("\n\\if true\nSELECT 1;", "no \\endif"),
        ("\n\\endif", "no \\if"),
        ("\nSELECT 'a;\n", "never ends"),
        ("\n\\gset", "must end a statement"),
        ("\nSELECT :nothing", "`nothing` is not set"),
        (&deep, "nesting"),
    ] {
        let mistake = sent(text, Syntax::Postgres).unwrap_err();
        assert!(
            mistake.line == 2 && mistake.message.contains(word),
            "{mistake:?}"
        );
    }
}

#[test]
fn a_statement_tells_what_it_does() {
    for (text, verb, written) in [
        ("start transaction", Verb::Begin, ""),
        ("END", Verb::Commit, ""),
        ("ROLLBACK TO SAVEPOINT a", Verb::Setting, ""),
        (
            "SELECT count(*), replace(a, 'x', 'y') FROM t FOR UPDATE OF t",
            Verb::Read,
            "",
        ),
        ("SELECT least(2, 4), insert(a, 1, 1, b)", Verb::Read, ""),
        (
            "WITH a AS (UPDATE ONLY s.\"T\" SET x = 1 RETURNING *) SELECT * FROM a",
            Verb::Write,
            "t",
        ),
        (
            "INSERT INTO t VALUES (1) ON CONFLICT (a) DO UPDATE SET a = 2",
            Verb::Write,
            "t",
        ),
    ] {
        let sql = Sql::verbatim(text, Syntax::Postgres);
        assert_eq!(
            (sql.verb, sql.effects.tables_written.concat()),
            (verb, written.into()),
            "{text}"
        );
    }
}

fn soup() -> impl Strategy<Value = String> {
    let pieces = "\\set a |\\if |\\elif |\\else|\\endif|\\gset|\\aset|\\sleep |\\;|\n|\n|;|:a|'|\"|`|$$|$a$|/*|*/|--|\\|é|(|)|,|\
        1|9223372036854775807|.5| |-|/|%|<<|not |case when | then | end|random|permute|hash|SELECT |UPDATE |:|e";
    let piece = proptest::sample::select(Vec::from_iter(pieces.split('|')));
    proptest::collection::vec(piece, 0..24).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Config::default() })]

    #[test]
    fn any_text_is_run_or_refused_at_one_of_its_lines(text in soup()) {
        for syntax in [Syntax::Postgres, Syntax::MySql] {
            prop_assert_eq!(&String::from_iter(tokens(&text, syntax).map(|it| it.text)), &text);
            if let Err(mistake) = sent(&text, syntax) {
                prop_assert!((1..=text.split('\n').count()).contains(&(mistake.line as usize)));
            }
        }
    }

    #[test]
    fn a_text_is_one_token_as_a_literal(text in soup()) {
        for syntax in [Syntax::Postgres, Syntax::MySql] {
            let literal = Value::Text(text.as_str().into()).literal(syntax);
            let kinds = Vec::from_iter(tokens(literal.trim_start_matches("_utf8mb4 X"), syntax).map(|it| it.kind));
            prop_assert_eq!(kinds, [TokenKind::Text]);
            prop_assert!(literal.starts_with('_') || string_value(&literal, syntax).as_ref() == Some(&text));
        }
    }

    #[test]
    fn permute_gives_each_value_once(size in 1..70_i64, seed: i64) {
        let mut all = Vec::from_iter((0..size).map(|it| random::permute(it, size as u64, seed)));
        all.sort_unstable();
        prop_assert_eq!(all, Vec::from_iter(0..size));
    }
}
