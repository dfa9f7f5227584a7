//! An unchanged application behind the relay, on real drivers.

use serde_json::Value;

use crate::common::*;
use crate::lab::Server;

const SCHEMA: &str = "CREATE TABLE products (id INT PRIMARY KEY, stock INT, owner VARCHAR(40)); CREATE TABLE sales (product INT);
    INSERT INTO products VALUES (1, 90000, 'ann@shop.test'), (2, 90000, 'ann@shop.test');";
const BUY: &str =
    r#"{ url = '/buy', headers.Authorization = 'Bearer ${TOKEN}', body = '{"product": 1}' }"#;

fn shop(server: &Server, modes: &str, requests: &str, rest: &str) -> Workspace {
    let workspace = Workspace::new();
    workspace.write("schema.sql", SCHEMA);
    workspace.write("w.toml", format!(
        "seed = 7\nstore = {{ kind = '{}', schema = 'schema.sql' }}\nverify.budget = '300s'\nload.clients = 4
        service.command = ['python3', '{ROOT}/tests/programs/application.py', '{modes}']
        operation.buy.request = [{requests}]\nstrategy.as-written = {{}}\n{rest}",
        server.system()
    ));
    workspace
}

fn run(workspace: &Workspace, server: &Server, arguments: &str) -> Ran {
    let mut command = workspace.command(&format!("{arguments} --out r {}", server.flags()));
    Running::start(
        command
            .env("TOKEN", "s3cret")
            .env("OTHER_URL", "postgres://127.0.0.1/other"),
    )
    .finish()
}

/// The search alone, without its cures.
fn search(server: &Server, modes: &str, rest: &str) -> Value {
    let workspace = shop(server, modes, BUY, rest);
    let ran = run(
        &workspace,
        server,
        &format!("run w.toml {BRIEFLY} --set load.clients=1"),
    );
    assert!(
        matches!(ran.code, Some(0 | 3 | 4)),
        "{modes}: {}",
        ran.stderr
    );
    workspace.result("r")["safety"].clone()
}

#[test]
fn a_race_is_found_however_the_driver_sends_its_statements() {
    let server = Server::shared("postgres");
    for modes in [
        "simple",
        "prepared,pipelined",
        "autocommit",
        "autocommit,simple",
        "local-lock",
    ] {
        assert_eq!(
            search(&server, modes, "")[0]["verdict"],
            "violated",
            "{modes}"
        );
    }
}

#[test]
fn a_redis_lock_is_cleared_only_if_it_covers_the_commit() {
    let (server, redis) = (Server::shared("postgres"), "service.servers = ['redis']");
    assert_eq!(
        search(
            &server,
            "prepared",
            &format!("{redis}\nstrategy.row-lock = {{}}")
        )[0]["verdict"],
        "survived"
    );
    assert_eq!(
        search(&server, "early-unlock", redis)[0]["races"][0]["name"],
        "early-unlock"
    );
}

#[test]
fn a_flow_is_cured_ranked_and_saved_without_its_data() {
    let flow = r#"{ url = '/basket', headers.Cookie = 'sessionid={product.id}', capture.basket.json = '/basket' }, { url = '/buy/{basket}', body = '{"product": {product.id}}' }"#;
    let rest = "operation.buy.draw.product = 'SELECT id FROM products'\noperation.buy.locks = ['p:{product.id}']
        check.stock = { total = 'SELECT sum(stock) FROM products', changes.buy = -1 }";
    let server = Server::shared("mysql");
    let workspace = shop(&server, "plain", flow, rest);
    run(&workspace, &server, "verify w.toml --hazard race")
        .exits(4)
        .says("loses an update")
        .says("ann@shop.test");
    let entry = workspace.result("r")["safety"][0].clone();
    let labels = Vec::from_iter(
        items(&entry["cures"])
            .iter()
            .map(|cure| cure["label"].as_str().unwrap()),
    );
    assert_eq!(
        labels,
        ["cure-row-lock", "cure-named-lock", "cure-serializable"]
    );
    assert!(
        items(&entry["witness"])
            .iter()
            .all(|step| step["line"] == 2 || step["line"].is_null())
    );
    assert!(
        ["result.json", "report.html", "race-as-written.sql"]
            .iter()
            .all(|file| !workspace.read(&format!("r/{file}")).contains("ann@"))
    );

    let ranked = workspace
        .run(&format!(
            "run r/cures.toml {BRIEFLY} --set load.duration=2s {NO_SEARCH} --json {}",
            server.flags()
        ))
        .exits(0)
        .json();
    for cell in items(&ranked["cells"]) {
        assert_eq!(
            cell["audit"]["checks"]["stock"]["verdict"], "valid",
            "{}",
            cell["strategy"]
        );
        assert_accounted_for(cell);
    }
    let rows = cell(&ranked, "cure-row-lock")["statement_figures"].to_string();
    assert!(
        rows.contains("GET /basket")
            && rows.contains("SELECT stock, owner FROM products WHERE id = ? FOR UPDATE"),
        "{rows}"
    );
}

#[test]
fn copies_large_results_errors_and_cancels_pass_and_each_round_trip_is_delayed() {
    let server = Server::shared("postgres");
    let workspace = shop(&server, "strain", BUY, "network.rtt = '5ms'");
    let result = run(
        &workspace,
        &server,
        &format!(
            "run w.toml {BRIEFLY} {NO_SEARCH} --set load.clients=1 --set load.duration=3s --json"
        ),
    )
    .exits(0)
    .json();
    let rows = items(&cell(&result, "as-written")["statement_figures"]);
    let row = |start: &str| {
        rows.iter()
            .find(|row| row["statement"].as_str().unwrap().starts_with(start))
            .unwrap()
    };
    assert_eq!(
        (
            figure(row("POST /buy"), "errors"),
            figure(row("COPY scratch"), "errors")
        ),
        (0.0, 0.0)
    );
    assert_eq!(
        figure(row("SELECT ? / ?"), "errors"),
        figure(row("SELECT ? / ?"), "count")
    );
    assert!(figure(row("POST /buy"), "latency_us.mean") > 10.0 * 5_000.0);
}

#[test]
fn a_service_that_cannot_be_tested_gets_one_clear_error() {
    let server = Server::shared("postgres");
    for (modes, request, words) in [
        (
            "no-sql",
            BUY,
            "some other database, that may have been written",
        ),
        ("elsewhere", BUY, "asked for the database `postgres`"),
        ("tls", BUY, "insists on TLS"),
        (
            "plain",
            "{ url = '/buy', body = '{}' }",
            "answered with 401: \"log in first\"",
        ),
    ] {
        run(
            &shop(&server, modes, request, ""),
            &server,
            &format!("run w.toml {BRIEFLY}"),
        )
        .exits(2)
        .says(words);
    }
    let workspace = shop(&server, "plain", BUY, "service.servers = ['redis']");
    run(
        &workspace,
        &server,
        "run w.toml --redis redis://127.0.0.1:1",
    )
    .exits(2)
    .says("cannot tell from your own");
    workspace.write(
        "w.toml",
        workspace
            .read("w.toml")
            .replace("'schema.sql'", "{ command = ['true'] }"),
    );
    run(&workspace, &server, "run w.toml")
        .exits(2)
        .says("never connected to the relay");
}

#[test]
fn init_turns_a_curl_command_into_a_workload_that_runs() {
    let (server, workspace) = (Server::shared("postgres"), Workspace::new());
    workspace.write("dump.sql", SCHEMA);
    workspace.write("buy.txt", "curl 'http://localhost:8000/buy' \\\n -H 'Authorization: Bearer s3cret' --json '{\"product\": 1}'");
    let init = format!(
        "init --curl buy.txt --schema dump.sql --store postgres --out in/w.toml -- python3 {ROOT}/tests/programs/application.py prepared"
    );
    workspace
        .run(&init)
        .exits(0)
        .says("export TOKEN=")
        .hides("s3cret");
    assert!(!workspace.read("in/w.toml").contains("s3cret"));
    let ran = run(
        &workspace,
        &server,
        &format!("run in/w.toml {BRIEFLY} --set load.clients=2 --set verify.budget=300s"),
    );
    ran.exits(4).says("Only identical requests were raced");
    let verdicts = Vec::from_iter(
        items(&workspace.result("r")["safety"])
            .iter()
            .map(|entry| entry["verdict"].clone()),
    );
    assert_eq!(verdicts, ["violated", "survived", "survived"]);
}

#[test]
fn the_example_passes_its_gate_once_it_is_fixed() {
    let server = Server::shared("postgres");
    let arguments = format!(
        "verify {ROOT}/examples/tickets/tickets.toml --only fixed --hazard race --set verify.budget=300s"
    );
    run(&Workspace::new(), &server, &arguments)
        .exits(0)
        .says("no race in");
}
