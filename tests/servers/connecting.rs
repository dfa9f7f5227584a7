//! The ways of reaching a server: TLS, client certificates, odd passwords, IPv6, Unix sockets and Sentinel.

use std::fs;
use std::path::{Path, PathBuf};

use lockbench::unstable::{Recipe, Topology, free_port};

use crate::certificates;
use crate::common::*;
use crate::lab::{Server, append, programs, redis_at};

const PASSWORD: &str = "p@ss:w/r#d?%& x";
const ENCODED: &str = "p%40ss%3Aw%2Fr%23d%3F%25%26%20x";

/// `url` is of the server of `lock`.
fn run(lock: &str, system: &str, url: &str) -> Ran {
    run_with(&[], lock, system, url)
}

fn run_with(variables: &[(&str, &Path)], lock: &str, system: &str, url: &str) -> Ran {
    let workspace = Workspace::with(&format!(
        "operation.add.kind = 'increment'\nload.clients = 2\n[strategy.{lock}]"
    ));
    let mut command = workspace.command(&format!("run w.toml --json {BRIEFLY} --{system} '{url}'"));
    Running::start(command.envs(variables.iter().copied()))
        .finish()
        .hides(PASSWORD)
        .hides(ENCODED)
}

#[track_caller]
fn works(lock: &str, system: &str, url: &str, tls: bool) {
    let result = run(lock, system, url).exits(0).json();
    assert!(
        figure(&result, "cells.0.audit.acknowledged_writes") > 0.0,
        "{url}"
    );
    assert_eq!(result["environment"]["servers"][0]["tls"], tls, "{url}");
}

/// A server with certificates in its folder, and that folder.
fn secured(
    system: &str,
    program: &Path,
    adjust: impl FnOnce(&Path, &mut Recipe),
) -> (Server, PathBuf) {
    let mut home = PathBuf::new();
    let server = Server::start_with(system, program, 1, |folder, recipes| {
        certificates::write_to(folder);
        home = folder.into();
        adjust(folder, &mut recipes[0]);
    });
    (server, home)
}

/// With the right authority it works, and with another it is refused. `url` ends where the file
/// goes.
#[track_caller]
fn checks_the_certificate(lock: &str, system: &str, url: &str, folder: &Path) {
    works(
        lock,
        system,
        &format!("{url}{}", folder.join("ca.pem").display()),
        true,
    );
    let stranger = Workspace::new();
    certificates::write_to(&stranger.path(""));
    // The system trusts the right one, but the authority that is named takes its place.
    let system_roots = [("SSL_CERT_FILE", &*folder.join("ca.pem"))];
    run_with(
        &system_roots,
        lock,
        system,
        &format!("{url}{}", stranger.path("ca.pem").display()),
    )
    .exits(3)
    .says("ertificate");
}

/// For a server that admits only clients with a certificate. `url` has no parameters.
#[track_caller]
fn asks_for_a_certificate(lock: &str, system: &str, url: &str, folder: &Path) {
    let file = |name| folder.join(name).display().to_string();
    run(lock, system, &format!("{url}?ca={}", file("ca.pem"))).exits(3);
    let half = format!("{url}?cert={}", file("server.pem"));
    run(lock, system, &half)
        .exits(2)
        .says("needs both its files");
    checks_the_certificate(
        lock,
        system,
        &format!("{half}&key={}&ca=", file("server.key")),
        folder,
    );
}

#[test]
fn the_lock_server() {
    let workspace = Workspace::new();
    certificates::write_to(&workspace.path(""));
    let port = free_port().unwrap();
    let flags = "--tls-cert server.pem --tls-key server.key --tls-client-ca ca.pem";
    let _server = workspace.start(&format!("serve --listen 127.0.0.1:{port} {flags}"));
    wait_until("it listens", || {
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    asks_for_a_certificate(
        "grpc-lock",
        "grpc",
        &format!("https://127.0.0.1:{port}"),
        &workspace.path(""),
    );
}

#[test]
fn mysql() {
    for program in programs("mysql") {
        let (server, folder) = secured("mysql", &program, |folder, recipe| {
            // Each user logs in for the first time, when caching_sha2_password needs its long
            // exchange.
            for user in ["plain@'%'", "secured@'%'", "socket@localhost"] {
                let account = format!(
                    "CREATE USER {user} IDENTIFIED BY '{PASSWORD}';\nGRANT ALL ON lockbench.* TO {user};"
                );
                append(&folder.join("accounts.sql"), &account);
            }
            append(
                &folder.join("accounts.sql"),
                &format!("CREATE USER '{PASSWORD}' IDENTIFIED BY 'other';"),
            );
            let file = |flag: &str, name: &str| format!("--{flag}={}", folder.join(name).display());
            recipe.serve.args([
                file("ssl-cert", "server.pem"),
                file("ssl-key", "server.key"),
                file("socket", "socket"),
            ]);
            recipe.serve.arg("--bind-address=127.0.0.1,::1");
        });
        let url = |user: &str| server.url_as(&format!("{user}:{ENCODED}"));
        works("get-lock", "mysql", &url("plain"), false);
        let place = url("plain").rsplit_once('@').unwrap().1.to_owned();
        let pasted = format!(
            "jdbc:mysql://{place}?user=plain&password={ENCODED}&useSSL=false&serverTimezone=UTC"
        );
        run("get-lock", "mysql", &pasted)
            .exits(0)
            .says("no use for serverTimezone");
        works(
            "get-lock",
            "mysql",
            &url("plain").replace("127.0.0.1", "[::1]"),
            false,
        );
        works(
            "get-lock",
            "mysql",
            &format!("{}?socket={}/socket", url("socket"), folder.display()),
            false,
        );
        let mariadb = format!("jdbc:mariadb://{place}?user=secured&password={ENCODED}&useSsl=true");
        run("get-lock", "mysql", &mariadb)
            .exits(3)
            .says("ertificate")
            .says("ssl-ca=FILE");
        works(
            "get-lock",
            "mysql",
            &(mariadb + "&trustServerCertificate=true"),
            true,
        );
        let (port, database) = place["127.0.0.1:".len()..].split_once('/').unwrap();
        let fields = format!("(host=127.0.0.1)(port={port})(user=plain)(password={ENCODED})");
        works(
            "get-lock",
            "mysql",
            &format!("jdbc:mysql://address={fields}/{database}"),
            false,
        );
        // The server quotes the user whom it refuses.
        run("get-lock", "mysql", &server.url_as(ENCODED))
            .exits(3)
            .says("Access denied");
        checks_the_certificate("get-lock", "mysql", &(url("secured") + "?ssl-ca="), &folder);
        checks_the_certificate(
            "get-lock",
            "mysql",
            &(url("secured") + "?ssl-mode=verify-ca&ssl-ca="),
            &folder,
        );
    }
}

#[test]
fn postgres() {
    let (server, folder) = secured("postgres", &programs("postgres")[0], |folder, recipe| {
        use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
        let key = folder.join("server.key");
        fs::set_permissions(&key, PermissionsExt::from_mode(0o600)).unwrap();
        chown(&key, Some(folder.metadata().unwrap().uid()), None).unwrap();
        recipe.serve.args([
            "-h",
            "127.0.0.1,::1",
            "--ssl=on",
            "--ssl_cert_file=../server.pem",
            "--ssl_key_file=../server.key",
        ]);
        recipe.serve.arg("-k").arg(folder);
    });
    server.sql(&format!("CREATE USER odd PASSWORD '{PASSWORD}'"));
    let url = server.url_as(&format!("odd:{ENCODED}"));
    works(
        "advisory-lock",
        "postgres",
        &url.replace("127.0.0.1", "[::1]"),
        false,
    );
    works(
        "advisory-lock",
        "postgres",
        &format!("{url}?host={}", folder.display()),
        false,
    );
    run(
        "advisory-lock",
        "postgres",
        &server.url_as(&format!("{ENCODED}:odd")),
    )
    .exits(3)
    .says("authentication failed");
    let home = Workspace::new();
    fs::create_dir(home.path(".postgresql")).unwrap();
    certificates::write_to(&home.path(""));
    for (authority, exit) in [(home.path("ca.pem"), 3), (folder.join("ca.pem"), 0)] {
        fs::copy(authority, home.path(".postgresql/root.crt")).unwrap();
        let required = format!("{url}?sslmode=require");
        run_with(
            &[("HOME", &home.path(""))],
            "advisory-lock",
            "postgres",
            &required,
        )
        .exits(exit);
    }
    let strict = ("PGSSLMODE", Path::new("verify-full"));
    let authority = folder.join("ca.pem");
    run_with(&[strict], "advisory-lock", "postgres", &url)
        .exits(3)
        .says("ertificate");
    run_with(
        &[("PGSSLMODE", Path::new("verify"))],
        "advisory-lock",
        "postgres",
        &url,
    )
    .exits(2)
    .says("PGSSLMODE");
    for trusted_by in ["PGSSLROOTCERT", "SSL_CERT_FILE"] {
        let result = run_with(
            &[strict, (trusted_by, &authority)],
            "advisory-lock",
            "postgres",
            &url,
        )
        .exits(0)
        .json();
        assert_eq!(result["environment"]["servers"][0]["tls"], true);
    }
    checks_the_certificate(
        "advisory-lock",
        "postgres",
        &(url + "?sslrootcert="),
        &folder,
    );
}

#[test]
fn redis() {
    let tls_port = free_port().unwrap();
    let (server, folder) = secured("redis", &programs("redis")[0], |_, recipe| {
        let tls = format!(
            "--tls-port {tls_port} --tls-cert-file ../server.pem --tls-key-file ../server.key --tls-ca-cert-file ../ca.pem"
        );
        recipe.serve.args(tls.split(' ')).args([
            "--bind",
            "127.0.0.1",
            "::1",
            "--unixsocket",
            "../socket",
        ]);
    });
    server.redis::<()>(&format!("ACL SETUSER odd on '>{PASSWORD}' ~* +@all"));
    works(
        "redis-lock",
        "redis",
        &server
            .url_as(&format!("odd:{ENCODED}"))
            .replace("127.0.0.1", "[::1]"),
        false,
    );
    works(
        "redis-lock",
        "redis",
        &format!(
            "redis+unix://{}/socket?user=odd&pass={ENCODED}",
            folder.display()
        ),
        false,
    );
    asks_for_a_certificate(
        "redis-lock",
        "redis",
        &format!("rediss://odd:{ENCODED}@127.0.0.1:{tls_port}"),
        &folder,
    );
}

#[test]
fn redis_by_sentinel() {
    let primary = Server::start("redis");
    let (password, port) = primary
        .url()
        .strip_prefix("redis://:")
        .unwrap()
        .split_once("@127.0.0.1:")
        .unwrap();
    let sentinel = Server::start_with("redis", &programs("redis")[0], 1, |_, recipes| {
        let recipe = &mut recipes[0];
        let own_port = free_port().unwrap();
        let settings = format!(
            "port {own_port}\nbind 127.0.0.1\nsentinel monitor shop 127.0.0.1 {port} 1\nsentinel auth-pass shop {password}\n"
        );
        fs::write(recipe.serve.get_args().next().unwrap(), settings).unwrap();
        recipe.serve.arg("--sentinel");
        recipe.url = format!("redis+sentinel://:{password}@127.0.0.1:{own_port}/shop");
    });
    works("redis-lock", "redis", sentinel.url(), false);
    works(
        "redis-lock",
        "redis",
        &format!("{}?db=2", sentinel.url()),
        false,
    );
    assert!(
        primary
            .redis::<String>("INFO commandstats")
            .contains("cmdstat_select")
    );
    run(
        "redis-lock",
        "redis",
        &sentinel.url().replace("shop", "other"),
    )
    .exits(3)
    .says("no service `other`");
}

/// Adds a port with TLS, whose certificate is in `folder`.
fn serve_tls(recipe: &mut Recipe, port: u16, folder: &Path) {
    recipe
        .serve
        .args(["--tls-port", &port.to_string(), "--tls-auth-clients", "no"]);
    for (flag, file) in [
        ("cert", "server.pem"),
        ("key", "server.key"),
        ("ca-cert", "ca.pem"),
    ] {
        recipe
            .serve
            .arg(format!("--tls-{flag}-file"))
            .arg(folder.join(file));
    }
}

#[test]
fn sentinel_gives_an_address_where_the_certificate_has_only_a_name() {
    let files = Workspace::new();
    certificates::write_for(&["localhost"], &files.path(""));
    let [primary_port, port] = [(); 2].map(|()| free_port().unwrap());
    let primary = Server::deployed("redis", Topology::Single, |_, recipes| {
        serve_tls(&mut recipes[0], primary_port, &files.path(""))
    });
    let login = primary.url()["redis://".len()..].split_once('@').unwrap().0;
    let authority = files.path("ca.pem");
    let url = format!(
        "rediss+sentinel://{login}@localhost:{port}/shop?ca={}",
        authority.display()
    );
    let _sentinel = Server::deployed("redis", Topology::Single, |_, recipes| {
        let recipe = &mut recipes[0];
        let settings = format!(
            "port 0\nbind 127.0.0.1\ntls-replication yes\nsentinel monitor shop 127.0.0.1 {primary_port} 1\n"
        );
        fs::write(recipe.serve.get_args().next().unwrap(), settings).unwrap();
        serve_tls(recipe, port, &files.path(""));
        recipe.serve.arg("--sentinel");
        recipe.url = url.clone();
    });
    works("redis-lock", "redis", &url, true);
}

#[test]
fn a_cluster_gives_addresses_where_certificates_have_only_names() {
    let files = [(); 2].map(|()| Workspace::new());
    certificates::write_for(&["localhost"], &files[0].path(""));
    certificates::write_for(&["node.invalid"], &files[1].path(""));
    files[0].write(
        "both.pem",
        files[0].read("ca.pem") + &files[1].read("ca.pem"),
    );
    let ports = [(); 3].map(|()| free_port().unwrap());
    let cluster = Server::deployed("redis", Topology::Cluster, |_, recipes| {
        for (place, recipe) in recipes.iter_mut().enumerate() {
            serve_tls(recipe, ports[place], &files[place / 2].path(""));
        }
    });
    let login = cluster.url()["redis://".len()..].split_once('@').unwrap().0;
    let authorities = files[0].path("both.pem");
    let url = format!(
        "rediss://{login}@localhost:{}?ca={}",
        ports[0],
        authorities.display()
    );
    let first_node_knows = |words: String| {
        wait_until("the news has spread", || {
            cluster.redis::<String>("CLUSTER NODES").contains(&words)
        });
    };
    let name = |node: usize, name: &str| {
        redis_at::<()>(
            cluster.nodes[node].url(),
            &format!("CONFIG SET cluster-announce-hostname {name}"),
        );
        first_node_knows(format!(",{name}"));
    };
    // A node's ports come with each message of its own.
    name(1, "second.invalid");
    name(2, "third.invalid");
    run("redis-lock", "redis", &url)
        .exits(3)
        .says("announce the names in their certificates");
    name(2, "node.invalid");
    works("redis-lock", "redis", &url, true);
}

#[test]
fn etcd() {
    let port = free_port().unwrap();
    let (_server, folder) = secured("etcd", &programs("etcd")[0], |_, recipe| {
        let urls = format!("--listen-client-urls={},https://[::1]:{port}", recipe.url);
        recipe.serve.args([
            &urls,
            "--cert-file=server.pem",
            "--key-file=server.key",
            "--client-cert-auth",
            "--trusted-ca-file=ca.pem",
        ]);
    });
    asks_for_a_certificate(
        "etcd-lock",
        "etcd",
        &format!("https://[::1]:{port}"),
        &folder,
    );
}
