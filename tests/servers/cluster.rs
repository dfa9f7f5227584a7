//! `redis-lock` on a Redis Cluster.

use lockbench::unstable::Topology;

use crate::common::*;
use crate::lab::{Server, redis_at};

const ORDERS: &str = "
keys.count = 6
operation.buy = { kind = 'debit', keys = [1, 3], work = '1ms' }
load = { clients = 6, deadline = '20s', warmup = '0s', duration = '500ms', trials = 1 }
[strategy]
redis-lock = {}
notify = { use = 'redis-lock', wait = 'notify' }
fenced = { use = 'redis-lock', fencing = true, renew = true }
";

fn assert_all_served(result: &serde_json::Value) {
    for cell in items(&result["cells"]) {
        assert_eq!(cell["audit"]["verdict"], "valid");
        assert!(figure(cell, "outcomes.committed") > 0.0);
        // A name that was not given back would block the others for its whole lease.
        assert_eq!(cell["outcomes"]["committed"], cell["outcomes"]["offered"]);
        assert_eq!(figure(cell, "audit.overlaps"), 0.0);
    }
}

fn on_each<T: ::redis::FromRedisValue>(cluster: &Server, command: &str) -> Vec<T> {
    cluster
        .nodes
        .iter()
        .map(|node| redis_at(node.url(), command))
        .collect()
}

#[test]
fn names_spread_over_the_nodes_and_nothing_stays() {
    let cluster = Server::deployed("redis", Topology::Cluster, |_, _| {});
    let ran = Workspace::with(ORDERS).run(&format!("run w.toml --json {}", cluster.flags()));
    assert_all_served(&ran.exits(0).says("lock:{ID}").json());
    assert!(
        on_each::<String>(&cluster, "INFO commandstats")
            .iter()
            .all(|calls| calls.contains("cmdstat_set:"))
    );
    assert_eq!(on_each::<u64>(&cluster, "DBSIZE"), [0; 3]);
}

#[test]
fn a_slot_can_move_under_load() {
    let cluster = Server::deployed("redis", Topology::Cluster, |_, _| {});
    let workspace = Workspace::with(ORDERS);
    let flags =
        "--only redis-lock --set load.duration=3s --set keys.count=1 --set operation.buy.keys=1";
    let running = workspace.start(&format!(
        "run w.toml --json {flags} --redis {}",
        cluster.url()
    ));
    // The slot of `{0}` is the third node's.
    let slot: u16 = cluster.redis("CLUSTER KEYSLOT 0");
    let ids = on_each::<String>(&cluster, "CLUSTER MYID");
    let [to, from] = [0, 2].map(|node| cluster.nodes[node].url());
    let has_seen = |url, section: &str, words| {
        redis_at::<String>(url, &format!("INFO {section}")).contains(words)
    };
    wait_until("the load is on", || {
        has_seen(from, "commandstats", "cmdstat_set:")
    });
    redis_at::<()>(to, &format!("CLUSTER SETSLOT {slot} IMPORTING {}", ids[2]));
    redis_at::<()>(
        from,
        &format!("CLUSTER SETSLOT {slot} MIGRATING {}", ids[0]),
    );
    wait_until("locks are taken on the new node", || {
        has_seen(to, "commandstats", "cmdstat_set:")
            && redis_at::<u64>(from, &format!("CLUSTER COUNTKEYSINSLOT {slot}")) == 0
    });
    for node in [to, from] {
        redis_at::<()>(node, &format!("CLUSTER SETSLOT {slot} NODE {}", ids[0]));
    }
    assert_all_served(&running.finish().exits(0).json());
    assert!(
        has_seen(from, "errorstats", "errorstat_ASK")
            && has_seen(from, "errorstats", "errorstat_MOVED")
    );
}

#[test]
fn a_throw_away_cluster_fails_over_and_forgets_a_lock() {
    let flags = "--only mistake --set strategy.mistake.cluster=true";
    let result = Workspace::new()
        .run(&format!("run pitfalls/failover --json {flags}"))
        .exits(0)
        .json();
    assert!(figure(&result, "cells.0.audit.lost_updates") > 0.0);
    assert_eq!(
        result["environment"]["servers"][0]["durability"]["cluster_primaries"],
        "3"
    );
}

#[test]
fn scripts_load_where_script_is_disabled_and_one_server_is_no_cluster() {
    let server = Server::deployed("redis", Topology::Single, |_, recipes| {
        recipes[0]
            .serve
            .args(["--rename-command", "SCRIPT", "hidden"]);
    });
    let workspace = Workspace::with(ORDERS);
    assert_all_served(
        &workspace
            .run(&format!("run w.toml --json {}", server.flags()))
            .exits(0)
            .json(),
    );
    let flags = format!(
        "--only notify --set strategy.notify.cluster=true --redis {}",
        server.url()
    );
    workspace
        .run(&format!("run w.toml {flags}"))
        .exits(3)
        .says("is no Cluster");
}

#[test]
fn nodes_that_should_go_by_name_but_have_none_are_reached_by_address() {
    let cluster = Server::deployed("redis", Topology::Cluster, |_, _| {});
    on_each::<()>(
        &cluster,
        "CONFIG SET cluster-preferred-endpoint-type hostname",
    );
    let ran = Workspace::with(ORDERS).run(&format!(
        "run w.toml --json --only redis-lock --redis {}",
        cluster.url()
    ));
    assert_all_served(&ran.exits(0).json());
}
