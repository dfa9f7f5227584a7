//! A throw-away PostgreSQL, perhaps behind PgBouncer.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use nix::sys::signal::Signal;
use nix::unistd::{Uid, User};

use crate::backend::{Launch, Topology};
use crate::process::{Program, Recipe, free_port};
use crate::systems::random_token;

/// Room in the shared buffers for a row, its index entry and a dead version of it.
const BYTES_PER_KEY: u64 = 160;

/// PgBouncer's own default.
const POOL_SIZE: u32 = 20;

pub fn recipes(launch: &Launch<'_>) -> io::Result<Vec<Recipe>> {
    let folder = launch.folder;
    let port = free_port()?;
    let password = random_token();
    fs::write(folder.join("password"), &password)?;
    // It refuses to run as root.
    let user = match Uid::effective().is_root() {
        true => Some(
            User::from_name("postgres")?
                .or(User::from_name("nobody")?)
                .ok_or_else(|| {
                    io::Error::other("there is no user postgres or nobody to run it as")
                })?,
        ),
        false => None,
    };
    if let Some(user) = &user {
        [folder, &folder.join("password")]
            .into_iter()
            .try_for_each(|path| chown(path, Some(user.uid.as_raw()), None))?;
    }
    let command = |program: &Path| {
        let mut command = Command::new(program);
        command.current_dir(folder);
        if let Some(user) = &user {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    };

    let program = launch.program.canonicalize()?;
    let mut prepare = command(&program.with_file_name("initdb"));
    prepare.arg("-D").arg(folder.join("data")).args([
        "--username=postgres",
        "--auth=password",
        "--pwfile=password",
        "--no-sync",
        "--no-locale",
        "--encoding=UTF8",
    ]);
    let mut serve = command(&program);
    serve.arg("-D").arg(folder.join("data")).args([
        "-h",
        "127.0.0.1",
        "-k",
        "",
        "-p",
        &port.to_string(),
        "-N",
        &launch.connections.to_string(),
    ]);
    serve.arg(format!(
        "--shared_buffers={}MB",
        ((u64::from(launch.keys) * BYTES_PER_KEY) >> 20).max(128)
    ));
    serve.args([
        "--log_min_messages=fatal",
        "--max_locks_per_transaction=1024",
    ]);
    serve.args((!launch.durable).then_some("--fsync=off"));
    // The mode is stated, as PGSSLMODE is meant for the user's own servers.
    let url =
        |port| format!("postgres://postgres:{password}@127.0.0.1:{port}/postgres?sslmode=disable");
    let is_pooled = launch.topology == Topology::Pooled;
    // SIGKILL would leave its shared memory behind.
    let server = Recipe {
        prepare: Some(prepare),
        kill: Signal::SIGQUIT,
        for_clients: !is_pooled,
        ..Recipe::new(url(port), serve)
    };
    if !is_pooled {
        return Ok(vec![server]);
    }
    let install = "`apt install pgbouncer` or `brew install pgbouncer`";
    let program = Program {
        names: &["pgbouncer"],
        install,
    }
    .find([]);
    let mut serve = command(&program.map_err(io::Error::other)?);
    let front = free_port()?;
    fs::write(
        folder.join("users.txt"),
        format!("\"postgres\" \"{password}\"\n"),
    )?;
    let settings = format!(
        "[databases]\n* = host=127.0.0.1 port={port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
         listen_port = {front}\nunix_socket_dir =\nauth_type = plain\nauth_file = users.txt\n\
         pool_mode = transaction\ndefault_pool_size = {POOL_SIZE}\nmax_client_conn = {}\n\
         server_login_retry = 0.1\nlog_connections = 0\nlog_disconnections = 0\n",
        launch.connections
    );
    fs::write(folder.join("pgbouncer.ini"), settings)?;
    serve.arg("pgbouncer.ini");
    Ok(vec![server, Recipe::new(url(front), serve)])
}
