//! Throw-away Redis servers: independent ones, a primary and its replica under Sentinel, or a Cluster.

use std::process::Command;
use std::{fs, io};

use super::cluster::SLOTS;
use super::sentinel::REPLICA_USER;
use crate::backend::{Launch, Topology};
use crate::process::{Recipe, free_port};
use crate::systems::random_token;

const PRIMARIES: usize = 3;

/// A Cluster's `nodes.conf` for the node at `own`. With it the nodes need no introducing. Each has a
/// port for clients and one for the other nodes; those after the primaries are their replicas.
fn cluster_file(ports: &[[u16; 2]], own: usize) -> String {
    let id = |place: usize| format!("{:040x}", place + 1);
    let first_slot = |place: usize| place * usize::from(SLOTS) / PRIMARIES;
    let line = |(place, [port, bus]): (usize, &[u16; 2])| {
        let myself = if place == own { "myself," } else { "" };
        let epoch = place % PRIMARIES + 1;
        let role = match place.checked_sub(PRIMARIES) {
            Some(primary) => format!("slave {} 0 0 {epoch} connected", id(primary)),
            None => format!(
                "master - 0 0 {epoch} connected {}-{}",
                first_slot(place),
                first_slot(place + 1) - 1
            ),
        };
        format!("{} 127.0.0.1:{port}@{bus} {myself}{role}\n", id(place))
    };
    String::from_iter(ports.iter().enumerate().map(line))
        + &format!("vars currentEpoch {PRIMARIES} lastVoteEpoch 0\n")
}

pub fn recipes(launch: &Launch<'_>) -> io::Result<Vec<Recipe>> {
    let password = random_token();
    let process = |port: u16, settings: String| {
        let folder = launch.folder.join(port.to_string());
        fs::create_dir(&folder)?;
        // In a file, as any user can read a command's arguments.
        fs::write(
            folder.join("redis.conf"),
            format!("port {port}\nbind 127.0.0.1\nrequirepass {password}\n{settings}"),
        )?;
        let mut serve = Command::new(launch.program);
        serve.arg(folder.join("redis.conf")).current_dir(folder);
        Ok::<_, io::Error>(Recipe::new(
            format!("redis://:{password}@127.0.0.1:{port}"),
            serve,
        ))
    };
    // An idle server notices that a blocked client's time is up only `hz` times a second.
    let clients = launch.connections;
    let append_only = if launch.durable { "yes" } else { "no" };
    let common = format!(
        "maxclients {clients}\nhz 100\nsave \"\"\nappendonly {append_only}\nappendfsync always\n"
    );
    let replicating = format!(
        "{common}user {REPLICA_USER} on >{password} +psync +replconf +ping\nmasteruser \
         {REPLICA_USER}\nmasterauth {password}\nrepl-diskless-sync-delay 0\n"
    );
    let hidden = |recipe| Recipe {
        for_clients: false,
        ..recipe
    };
    if launch.topology == Topology::Cluster {
        // Only where a failover is planned is a short silence taken for a node's death.
        let (count, patience) = if launch.fails_over {
            (2 * PRIMARIES, 500)
        } else {
            (PRIMARIES, 15_000)
        };
        let ports: Vec<_> = (0..count)
            .map(|_| Ok([free_port()?, free_port()?]))
            .collect::<io::Result<_>>()?;
        let node = |(place, [port, bus]): (usize, &[u16; 2])| {
            let settings = format!(
                "{replicating}cluster-enabled yes\ncluster-port {bus}\ncluster-node-timeout {patience}\n\
                 cluster-require-full-coverage no\ncluster-replica-validity-factor 0\n"
            );
            let recipe = process(*port, settings)?;
            fs::write(
                launch.folder.join(format!("{port}/nodes.conf")),
                cluster_file(&ports, place),
            )?;
            Ok(if place == 0 { recipe } else { hidden(recipe) })
        };
        return ports.iter().enumerate().map(node).collect();
    }
    if !launch.fails_over {
        return (0..launch.nodes)
            .map(|_| process(free_port()?, common.clone()))
            .collect();
    }

    let [primary, replica, sentinel] = [free_port()?, free_port()?, free_port()?];
    let watch = [
        format!("monitor primary 127.0.0.1 {primary} 1"),
        format!("auth-pass primary {password}"),
        // Or it would learn of the replica only ten seconds later.
        format!("known-replica primary 127.0.0.1 {replica}"),
        "down-after-milliseconds primary 500".into(),
        "failover-timeout primary 2000".into(),
    ];
    let mut watcher = process(
        sentinel,
        watch.map(|line| format!("sentinel {line}\n")).concat(),
    )?;
    watcher.serve.arg("--sentinel");
    watcher.url = format!("redis+sentinel://:{password}@127.0.0.1:{sentinel}/primary");
    Ok(vec![
        hidden(process(primary, replicating.clone())?),
        hidden(process(
            replica,
            format!("{replicating}replicaof 127.0.0.1 {primary}\n"),
        )?),
        watcher,
    ])
}
