//! Throw-away Redis servers: independent ones, or a primary and its replica under Sentinel.

use std::process::Command;
use std::{fs, io};

use super::sentinel::REPLICA_USER;
use crate::backend::{Launch, random_token};
use crate::testbed::{Recipe, free_port};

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
    if !launch.fails_over {
        return (0..launch.nodes)
            .map(|_| process(free_port()?, common.clone()))
            .collect();
    }

    let [primary, replica, sentinel] = [free_port()?, free_port()?, free_port()?];
    let common = format!(
        "{common}user {REPLICA_USER} on >{password} +psync +replconf +ping\nmasteruser \
         {REPLICA_USER}\nmasterauth {password}\nrepl-diskless-sync-delay 0\n"
    );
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
    let hidden = |recipe| Recipe {
        for_clients: false,
        ..recipe
    };
    Ok(vec![
        hidden(process(primary, common.clone())?),
        hidden(process(
            replica,
            format!("{common}replicaof 127.0.0.1 {primary}\n"),
        )?),
        watcher,
    ])
}
