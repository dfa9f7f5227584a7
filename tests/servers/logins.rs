//! Logins that a team's own etcd and ZooKeeper ask for, and MySQL's clustered conflicts.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use zookeeper_client::{Acls, Client, CreateMode};

use crate::certificates;
use crate::common::*;
use crate::lab::{Server, block_on, programs};

const UPDATES: &str = "
keys.count = 2
operation.add = { kind = 'increment', work = '1ms' }
load = { clients = 4, deadline = '20s', warmup = '0s', duration = '300ms', trials = 1 }
";

#[track_caller]
fn assert_all_committed(result: &Value) {
    let cell = &result["cells"][0];
    assert!(figure(cell, "outcomes.committed") > 0.0 && cell["audit"]["verdict"] == "valid");
    assert_eq!(cell["outcomes"]["committed"], cell["outcomes"]["offered"]);
}

/// Calls etcd's JSON gateway.
fn post(etcd: &Server, path: &str, body: &Value) {
    let mut stream = TcpStream::connect(&etcd.url()["http://".len()..]).unwrap();
    let body = body.to_string();
    write!(
        stream,
        "POST /v3/auth/{path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.contains(" 200 "), "{reply}");
}

#[test]
fn an_etcd_token_is_fetched_again_when_it_expires() {
    let etcd = Server::start_with("etcd", &programs("etcd")[0], 1, |folder, recipes| {
        certificates::write_to(folder);
        recipes[0].serve.args([
            "--auth-token=jwt,priv-key=server.key,sign-method=HS256,ttl=1s",
            "--bcrypt-cost=4",
        ]);
    });
    // The keys are "lockbench:" and "lockbench;", in base 64.
    let right = json!({"permType": "READWRITE", "key": "bG9ja2JlbmNoOg==", "range_end": "bG9ja2JlbmNoOw=="});
    for name in ["root", "bench"] {
        post(
            &etcd,
            "user/add",
            &json!({"name": name, "password": "s3cret"}),
        );
        post(&etcd, "role/add", &json!({"name": name}));
        post(&etcd, "user/grant", &json!({"user": name, "role": name}));
    }
    post(
        &etcd,
        "role/grant",
        &json!({"name": "bench", "perm": right}),
    );
    post(&etcd, "enable", &json!({}));
    let url = etcd.url().replace("://", "://bench:s3cret@");
    let workspace = Workspace::with(&format!("{UPDATES}[strategy.etcd-lock]"));
    let ran = workspace.run(&format!(
        "run w.toml --json --set load.duration=3500ms --etcd {url}"
    ));
    assert_all_committed(&ran.exits(0).hides("s3cret").json());
}

#[test]
fn zookeeper_with_a_protected_root() {
    let zookeeper = Server::start("zookeeper");
    let host = zookeeper.url();
    block_on(async {
        let client = Client::connector()
            .with_auth("digest", b"bench:s3@cret")
            .connect(host)
            .await
            .unwrap();
        client
            .create(
                "/bench",
                &[],
                &CreateMode::Persistent.with_acls(Acls::creator_all()),
            )
            .await
            .unwrap();
        client
            .set_acl("/", &Acls::anyone_read(), None)
            .await
            .unwrap();
    });
    let workspace = Workspace::with(&format!("{UPDATES}[strategy.zookeeper-lock]"));
    let run = |address: String| {
        workspace
            .run(&format!("run w.toml --json --zookeeper {address}"))
            .hides("cret")
    };
    run(host.into())
        .exits(3)
        .says("give a login and a node of your own");
    run(format!("{host}/bench")).exits(3).says("give a login");
    run(format!("bench:s3%40cret@{host}/other"))
        .exits(3)
        .says("no node /other");
    assert_all_committed(
        &run(format!("bench:s3%40cret@{host},{host}/bench"))
            .exits(0)
            .json(),
    );
}

#[test]
fn group_replication_s_conflict_is_a_retry() {
    // One server cannot conflict with another, so a function raises the same error.
    let mysql = Server::each_mysql("SET GLOBAL log_bin_trust_function_creators = 1;")
        .next()
        .unwrap();
    mysql.sql(
        "CREATE FUNCTION certify() RETURNS INT BEGIN IF @calls % 3 = 1 THEN SET @calls = @calls + 1; \
         SIGNAL SQLSTATE '40000' SET MYSQL_ERRNO = 3101; END IF; SET @calls = COALESCE(@calls, 0) + 1; RETURN 1; END",
    );
    let workspace = Workspace::with(&format!("{UPDATES}[strategy.row-lock]"));
    let own = "--set \"operation.add.sql=['SELECT certify()']\"";
    let result = workspace
        .run(&format!("run w.toml --json {own} {}", mysql.flags()))
        .exits(0)
        .json();
    assert_all_committed(&result);
    assert!(figure(&result, "cells.0.retries.conflict") > 0.0);
}
