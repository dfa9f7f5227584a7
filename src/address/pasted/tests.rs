use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::backend::System;
use crate::systems::etcd::Etcd;
use crate::systems::mysql::MySql;
use crate::systems::postgres::Postgres;
use crate::systems::redis::Redis;
use crate::systems::zookeeper::ZooKeeper;

#[test]
fn each_framework_s_form_gives_the_same_url() {
    let mysql = "mysql://bench:pw@db:3306/shop";
    let postgres = "postgres://bench:pw@db:5432/shop";
    let cases: [(&dyn System, &str, String, &[&str]); 19] = [
        (
            &MySql,
            "jdbc:mysql://address=(protocol=tcp)(host=db)(port=3306)(user=bench)(password=pw)/shop",
            mysql.into(),
            &[],
        ),
        (
            &MySql,
            "jdbc:mysql://bench:pw@(host=db,port=3306)/shop?useUnicode=true",
            mysql.into(),
            &["useUnicode"],
        ),
        (
            &Redis,
            "redis+sentinel://cache:26379/shop?db=2",
            "redis+sentinel://cache:26379/shop/2".into(),
            &[],
        ),
        (
            &Redis,
            "redis+sentinel://cache:26379/shop/1?database=2",
            "redis+sentinel://cache:26379/shop/2".into(),
            &[],
        ),
        (
            &MySql,
            "jdbc:mysql://db/shop?user=a@b&password=p@w",
            "mysql://a%40b:p%40w@db/shop".into(),
            &[],
        ),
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

#[test]
fn no_address_is_checked_less_than_by_its_own_driver() {
    for (scheme, parameters, mode) in [
        ("jdbc:mariadb", "", "verify-identity"),
        ("jdbc:mariadb", "useSsl=false", "disabled"),
        ("jdbc:mariadb", "useSsl=true", "verify-identity"),
        ("jdbc:mariadb", "useSSL=1", "verify-identity"),
        ("jdbc:mariadb", "useSsl", "verify-identity"),
        (
            "jdbc:mariadb",
            "useSsl=true&sslMode=disable",
            "verify-identity",
        ),
        (
            "jdbc:mariadb",
            "useSsl=true&verifyServerCertificate=false",
            "verify-identity",
        ),
        (
            "jdbc:mariadb",
            "useSsl=true&trustServerCertificate=false",
            "verify-identity",
        ),
        ("jdbc:mariadb", "useSsl&trustServerCertificate", "required"),
        (
            "jdbc:mariadb",
            "useSsl&disableSslHostnameVerification",
            "verify-ca",
        ),
        (
            "jdbc:mariadb",
            "sslMode=verify-full&trustServerCertificate=true",
            "verify-identity",
        ),
        ("jdbc:mariadb", "sslMode=trust", "required"),
        ("jdbc:mysql", "useSsl=true", "verify-identity"),
        (
            "jdbc:mysql",
            "useSSL=true&permitMysqlScheme",
            "verify-identity",
        ),
        ("jdbc:mysql", "useSSL=true", "required"),
        ("jdbc:mysql", "useSSL=true&sslMode=DISABLED", "disabled"),
        (
            "mariadb+mariadbconnector",
            "ssl_verify_cert=true",
            "verify-identity",
        ),
        (
            "mysql+pymysql",
            "ssl_mode=REQUIRED&ssl_verify_identity=true",
            "verify-identity",
        ),
        ("mysql", "ssl-cert=c&ssl-key=k", "required"),
        ("postgres+ssl", "", "verify-full"),
        ("jdbc:postgresql", "ssl", "verify-full"),
        ("jdbc:postgresql", "ssl=true&sslmode=require", "require"),
    ] {
        let (address, _) = read("db", &format!("{scheme}://db/shop?{parameters}"));
        let url = address.first();
        assert!(
            url.ends_with(&format!("mode={mode}")),
            "{scheme} {parameters}: {url}"
        );
    }
}

/// Each has a password at `{}`, in its right place or a wrong one.
const WITH_A_PASSWORD: [(&dyn System, &str); 24] = [
    (&Redis, "redis://{}@db"),
    (&Redis, "redis://:{}@db:6379/1"),
    (&Redis, "redis+sentinel://u:{}@db:26379/shop?db=2"),
    (&Redis, "redis+unix:///socket?pass={}"),
    (&Redis, "rediss://db?cert=/dev/null&key={}"),
    (&Redis, "redis://db,password={}"),
    (&Redis, "db:6379,password={}"),
    (&Redis, "password={},db:6379"),
    (&MySql, "mysql://u:{}@db/shop"),
    (&MySql, "mysql://{}:u@db/shop"),
    (&MySql, "mysql://db/shop;password={}"),
    (&MySql, "mysql://db/shop?ssl-mode=required;password={}"),
    (&MySql, "jdbc:mysql://db/shop?user=u&password={}"),
    (&MySql, "jdbc:mysql://address=(host=db)(password={})/shop"),
    (&MySql, "jdbc:mysql://(host=db,password={})/shop"),
    (&MySql, "jdbc:mysql:replication://u:{}@db/shop"),
    (&MySql, "Server=db;Database=shop;Pwd={}"),
    (&MySql, "{}@tcp(db)/shop"),
    (&Postgres, "postgres://u:{}@db/shop?sslmode=require"),
    (&Postgres, "host=db password={} dbname=shop"),
    (&Etcd, "http://u:{}@db:2379"),
    (&Etcd, "http://db:2379?token={}"),
    (&ZooKeeper, "u:{}@db:2181,db:2182/shop"),
    (&ZooKeeper, "{}@db:2181"),
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]
    #[test]
    fn no_piece_of_a_password_is_shown_wherever_it_stands(
        password in "([/?#@:&=;,() %]{0,2}(zq|4711|zqpool|zqssl)){1,4}[/?#@:&=;,() %]?"
    ) {
        for (system, form) in WITH_A_PASSWORD {
            let text = form.replace("{}", &password);
            let (address, ignored) = read(system.name(), &text);
            let checked = address.0.iter().try_for_each(|url| system.check_url(url));
            let said = checked.err().unwrap_or(format!("{address} {ignored:?}"));
            prop_assert!(!said.contains("zq") && !said.contains("4711"), "{text}: {said}");
        }
    }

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
