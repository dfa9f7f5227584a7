//! lockbench on somebody else's server.

use lockbench::unstable::registry::{STORES, STRATEGIES};
use nix::sys::signal::Signal;

use crate::common::*;
use crate::lab::Server;

const COUNTER: &str = "
keys.count = 4
operation.add = { kind = 'increment', keys = [1, 2], work = '1ms' }
load = { clients = 4, warmup = '0s', duration = '200ms', trials = 1 }
[strategy.optimistic]
";

/// The lines that the manual gives under that heading.
pub fn documented_grants(heading: &str) -> &'static str {
    let below = include_str!("../../docs/reference/servers.md")
        .split_once(&format!("\n{heading}:\n\n```"))
        .unwrap()
        .1;
    below
        .split_once('\n')
        .unwrap()
        .1
        .split_once("\n```")
        .unwrap()
        .0
}

fn each_store() -> impl Iterator<Item = Server> {
    Server::each_sql().chain(std::iter::once_with(|| Server::start("redis")))
}

/// Runs the store's own schemes and the `locks`, in two processes, and then looks for leftovers.
fn run_everything_as(url: &str, server: &Server, locks: &str) {
    let served = STRATEGIES.iter().filter(|row| {
        let store = STORES.iter().find(|store| store.name() == server.system());
        row.lock.is_none()
            && !row.runs_command
            && row.name != "as-written"
            && row.default_subject().access_on(*store.unwrap()).is_some()
    });
    let schemes: String = served.map(|row| format!("{} = {{}}\n", row.name)).collect();
    let workspace = Workspace::with(&COUNTER.replace(
        "[strategy.optimistic]",
        &format!("[strategy]\n{schemes}{locks}"),
    ));
    let system = server.system();
    let ran = workspace.run(&format!(
        "run w.toml --json --processes 2 --set store.kind={system} --{system} {url}"
    ));
    for cell in items(&ran.exits(0).hides("secret").json()["cells"]) {
        assert!(
            figure(cell, "outcomes.committed") > 0.0 && figure(cell, "outcomes.failed") == 0.0,
            "{}",
            cell["strategy"]
        );
    }
    workspace
        .run(&format!("cleanup --{system} {url}"))
        .exits(0)
        .says("nothing was left");
}

#[test]
fn the_documented_grants_are_enough() {
    for server in Server::each_mysql(documented_grants("MySQL and MariaDB")) {
        let url = server
            .url_as("bench:secret")
            .replace("/lockbench", "/bench");
        run_everything_as(&url, &server, "get-lock = {}\ninsert-lock = {}");
    }
    let server = Server::start("postgres");
    server.sql(documented_grants("PostgreSQL"));
    run_everything_as(
        &server.url_as("bench:secret"),
        &server,
        "advisory-lock = {}\ninsert-lock = {}",
    );
    assert_eq!(server.contents(), [""; 0]);

    let server = Server::start("redis");
    server.redis::<()>(documented_grants("Redis and Valkey"));
    let locks = "redis-lock = {}\nwoken = { use = 'redis-lock', wait = 'notify', fencing = true, renew = true, lease = '1s' }";
    run_everything_as(&server.url_as("bench:secret"), &server, locks);
    assert_eq!(server.contents(), [""; 0]);
}

#[test]
fn a_user_who_could_not_tidy_up_makes_nothing() {
    let grants = documented_grants("MySQL and MariaDB")
        .replace(" DROP,", "")
        .replace("ON bench.", "ON lockbench.");
    for server in Server::each_mysql(&grants) {
        let flags = format!(
            "--set store.kind=mysql --mysql {}",
            server.url_as("bench:secret")
        );
        Workspace::with(COUNTER)
            .run(&format!("run w.toml {flags}"))
            .exits(3)
            .says("DROP command denied");
        assert_eq!(server.contents(), [""; 0]);
    }
    let server = Server::start("redis");
    for command in ["unlink", "scan", "blpop"] {
        server.redis::<()>(&format!(
            "{} -{command}",
            documented_grants("Redis and Valkey")
        ));
        let flags = format!(
            "--set store.kind=redis --redis {}",
            server.url_as("bench:secret")
        );
        Workspace::with(COUNTER)
            .run(&format!("run w.toml {flags}"))
            .exits(3)
            .says(command);
        assert_eq!(server.contents(), [""; 0]);
    }
}

#[test]
fn a_replica_or_a_low_open_file_limit_is_exit_3() {
    let workspace = Workspace::with(COUNTER);
    let redis = Server::start("redis");
    let postgres = Server::start("postgres");
    let few_files = format!(
        "-c 'ulimit -n 100; exec {PROGRAM} run w.toml {} --set load.clients=150'",
        postgres.flags()
    );
    Running::start(&mut workspace.command_of("sh", &few_files))
        .finish()
        .exits(3)
        .says("ulimit -n");
    redis.redis::<()>("REPLICAOF 127.0.0.1 0");
    postgres.sql("ALTER USER postgres SET default_transaction_read_only = on");
    for server in Server::each_mysql("SET GLOBAL read_only = ON;").chain([redis, postgres]) {
        workspace
            .run(&format!("run w.toml {}", server.flags()))
            .exits(3)
            .says("read-only replica");
    }
}

#[test]
fn cleanup_removes_what_a_killed_run_left_and_nothing_else() {
    for server in each_store() {
        let workspace = Workspace::with(COUNTER);
        let cleanup = format!("cleanup --{} {}", server.system(), server.url());
        if server.system() == "redis" {
            server.redis::<()>("MSET lockbench:other:1:data 1 lockbench:other:signature mine lockbench:killed:notes 1");
        } else {
            server.sql(
                "CREATE TABLE lockbench_other_1 (id INT); CREATE TABLE lockbench_killed_9 (id INT)",
            );
        }
        let strangers = server.contents();
        let has = |run: &str| {
            server.contents().iter().any(|name| {
                name.replace(':', "_")
                    .starts_with(&format!("lockbench_{run}_1"))
            })
        };
        let start = |run| {
            workspace.start(&format!(
                "run w.toml {} --run-id {run} --set load.duration=1h",
                server.flags()
            ))
        };
        let killed = start("killed");
        let going = start("going");
        wait_until("both have their data", || has("killed") && has("going"));
        start("going").finish().exits(2).says("is going");

        drop(killed);
        wait_until("its connections have closed", || {
            workspace
                .run(&cleanup)
                .exits(0)
                .stdout
                .contains("run killed")
        });
        start("killed").finish().exits(2).says("lockbench cleanup");
        going.signal(Signal::SIGSTOP);
        workspace
            .run(&format!("{cleanup} --yes"))
            .exits(0)
            .says("removed")
            .says("spared");
        going.signal(Signal::SIGCONT);
        assert!(!has("killed") && has("going"));

        going.signal(Signal::SIGINT);
        going.finish().exits(130).hides("violated");
        assert_eq!(server.contents(), strangers);
    }
}
