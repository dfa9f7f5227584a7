use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::backend::System;
use crate::backend::mysql::MySql;
use crate::backend::postgres::Postgres;
use crate::backend::redis::Redis;

#[test]
fn each_framework_s_form_gives_the_same_url() {
    let mysql = "mysql://bench:pw@db:3306/shop";
    let postgres = "postgres://bench:pw@db:5432/shop";
    let cases: [(&dyn System, &str, String, &[&str]); 14] = [
        (
            &MySql,
            "jdbc:mysql://db:3306/shop?user=bench&password=pw&useSSL=false&serverTimezone=UTC",
            format!("{mysql}?ssl-mode=disabled"),
            &["serverTimezone"],
        ),
        (
            &MySql,
            "jdbc:mysql://db:3306/shop?user=bench&password=pw&useSSL=true&verifyServerCertificate=true",
            format!("{mysql}?ssl-mode=verify-ca"),
            &[],
        ),
        (
            &MySql,
            "mysql+pymysql://bench:pw@db:3306/shop?charset=utf8mb4",
            mysql.into(),
            &["charset"],
        ),
        (
            &MySql,
            "\"mysql2://bench:pw@db:3306/shop?pool=5&ssl_ca=/ca.pem\"",
            format!("{mysql}?ssl-ca=/ca.pem"),
            &["pool"],
        ),
        (
            &MySql,
            "bench:pw@tcp(db:3306)/shop?parseTime=true&tls=true",
            format!("{mysql}?ssl-mode=verify-identity"),
            &["parseTime"],
        ),
        (
            &MySql,
            "Server=db;Port=3306;Database=shop;User Id=bench;Pwd=pw;SslMode=VerifyCA;",
            format!("{mysql}?ssl-mode=verify-ca"),
            &[],
        ),
        (
            &MySql,
            "mysql:host=db;port=3306;dbname=shop;user=bench;password=pw",
            mysql.into(),
            &[],
        ),
        (
            &Postgres,
            "host=db port=5432 user=bench password = pw dbname=shop connect_timeout=5",
            postgres.into(),
            &["connect_timeout"],
        ),
        (
            &Postgres,
            "jdbc:postgresql://db:5432/shop?user=bench&password=pw&ssl=true",
            "postgresql://bench:pw@db:5432/shop?sslmode=verify-full".into(),
            &[],
        ),
        (
            &Postgres,
            "postgresql+asyncpg://bench:pw@db:5432/shop?schema=app",
            format!("{postgres}?options=-c%20search_path%3Dapp"),
            &[],
        ),
        (
            &Postgres,
            "host=/run/postgresql user=bench dbname=shop",
            "postgres://bench@localhost/shop?host=/run/postgresql".into(),
            &[],
        ),
        (
            &Postgres,
            "postgres://bench:pw@db:5432/shop?sslmode=allow",
            format!("{postgres}?sslmode=allow"),
            &[],
        ),
        (
            &Redis,
            "cache:6380,password=pw,ssl=True,abortConnect=False",
            "rediss://:pw@cache:6380".into(),
            &["abortConnect"],
        ),
        (
            &Redis,
            "redis://cache?db=2&socket_timeout=5",
            "redis://cache/2".into(),
            &["socket_timeout"],
        ),
    ];
    for (system, text, url, ignored) in cases {
        let (address, left_out) = read(system.name(), text);
        assert_eq!(
            (address.first(), left_out),
            (
                &url[..],
                Vec::from_iter(ignored.iter().map(ToString::to_string))
            )
        );
        assert_eq!(system.check_url(&url), Ok(()), "{url}");
    }
}

#[test]
fn a_wish_about_tls_that_cannot_be_honoured_is_refused_by_name() {
    let cases: [(&dyn System, _, _); 4] = [
        (
            &MySql,
            "jdbc:mysql://db/shop?trustCertificateKeyStoreUrl=file:x",
            "trustCertificateKeyStoreUrl",
        ),
        (&MySql, "mysql://db/shop?useSSL=perhaps", "useSSL"),
        (
            &Postgres,
            "host=db channel_binding=require",
            "channel_binding",
        ),
        (&Redis, "rediss://cache?ssl_cert_reqs=none", "ssl_cert_reqs"),
    ];
    for (system, text, name) in cases {
        let refusal = system
            .check_url(read(system.name(), text).0.first())
            .unwrap_err();
        assert!(refusal.contains(name), "{refusal}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]
    #[test]
    fn any_password_arrives_whole_and_is_never_shown(odd in "[ -~]{0,8}") {
        let password = format!("SE{odd}CRET");
        let quoted = password.replace('\\', "\\\\").replace('\'', "\\'");
        for (server, text) in [
            ("postgres", format!("host=db password='{quoted}' user=u dbname=d")),
            ("mysql", format!("u:{password}@tcp(db)/d")),
            ("mysql", format!("jdbc:mysql://db/d?user=u&password={}", encoded(&password))),
        ] {
            let (address, _) = read(server, &text);
            let url = url::Url::parse(address.first()).unwrap();
            prop_assert_eq!(decoded(url.password().unwrap()), &password[..]);
            prop_assert!(!address.to_string().contains("CRET"));
        }
    }
}
