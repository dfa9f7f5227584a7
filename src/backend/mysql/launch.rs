//! A throw-away MySQL or MariaDB.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use nix::unistd::Uid;

use crate::backend::{Launch, random_token};
use crate::testbed::{Recipe, find_program, free_port};

/// Room in the buffer pool for a row, its index entry and its undo record.
const BYTES_PER_KEY: u64 = 128;

pub fn recipe(launch: &Launch<'_>) -> io::Result<Recipe> {
    let (folder, port, password) = (launch.folder, free_port()?, random_token());
    // A distribution may install MariaDB under the name mysqld.
    let is_mariadb =
        String::from_utf8_lossy(&Command::new(launch.program).arg("--version").output()?.stdout).contains("MariaDB");
    let command = |program: &Path| {
        let mut command = Command::new(program);
        command.current_dir(folder).arg("--no-defaults").arg(format!("--datadir={}", folder.join("data").display()));
        command.arg(format!("--tmpdir={}", folder.display())).args(Uid::effective().is_root().then_some("--user=root"));
        command
    };

    let mut prepare;
    if is_mariadb {
        prepare = command(&installer(launch.program)?);
        prepare.args(["--skip-test-db", "--skip-name-resolve"]);
    } else {
        prepare = command(launch.program);
        prepare.args(["--initialize-insecure", "--innodb-flush-log-at-trx-commit=0"]);
    }

    // Other users of the machine can reach the port, so it takes a password. The root account is
    // for the socket only, which is in the private folder.
    let accounts = format!(
        "CREATE DATABASE IF NOT EXISTS lockbench;\n\
         CREATE USER IF NOT EXISTS lockbench@'127.0.0.1' IDENTIFIED BY '{password}';\n\
         GRANT ALL ON lockbench.* TO lockbench@'127.0.0.1';\n"
    );
    fs::write(folder.join("accounts.sql"), accounts)?;

    let mut serve = command(launch.program);
    serve.args([
        format!("--port={port}"),
        format!("--init-file={}", folder.join("accounts.sql").display()),
        format!("--max-connections={}", launch.connections),
        format!("--innodb-buffer-pool-size={}", (u64::from(launch.keys) * BYTES_PER_KEY).max(128 << 20)),
    ]);
    // The socket's path is relative, as a whole one may be too long.
    serve.args([
        "--bind-address=127.0.0.1",
        "--socket=socket",
        "--skip-name-resolve",
        "--max-prepared-stmt-count=1048576",
    ]);
    serve.args((!is_mariadb).then_some("--mysqlx=OFF"));
    if launch.durable {
        serve.args(["--innodb-flush-log-at-trx-commit=1", "--log-bin=binlog", "--sync-binlog=1", "--server-id=1"]);
    } else {
        serve.args(["--innodb-flush-log-at-trx-commit=2", "--skip-log-bin"]);
    }
    Ok(Recipe {
        prepare: Some(prepare),
        ..Recipe::new(format!("mysql://lockbench:{password}@127.0.0.1:{port}/lockbench"), serve)
    })
}

fn installer(server: &Path) -> io::Result<PathBuf> {
    const NAMES: [&str; 2] = ["mariadb-install-db", "mysql_install_db"];
    let server = server.canonicalize()?;
    let beside = [".", "../bin", "../scripts"]
        .into_iter()
        .flat_map(|folder| NAMES.map(|name| server.with_file_name("").join(folder).join(name)));
    let found = beside.filter_map(|path| path.canonicalize().ok()).next().or_else(|| find_program(&NAMES, []));
    found.ok_or_else(|| io::Error::other("mariadb-install-db is missing; install MariaDB's whole server package"))
}
