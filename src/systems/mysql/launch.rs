//! A throw-away MySQL or MariaDB.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use nix::unistd::Uid;

use crate::backend::Launch;
use crate::process::{Recipe, find_program, free_port};
use crate::systems::random_token;

/// Room in the buffer pool for a row, its index entry and its undo record.
const BYTES_PER_KEY: u64 = 128;

/// A source and, as any further node, a read-only replica of it.
pub fn recipes(launch: &Launch<'_>) -> io::Result<Vec<Recipe>> {
    let source_port = free_port()?;
    let password = random_token();
    let mut recipes = vec![recipe(launch, launch.folder, source_port, &password, None)?];
    for _ in 1..launch.nodes {
        let folder = launch.folder.join("replica");
        fs::create_dir(&folder)?;
        recipes.push(recipe(
            launch,
            &folder,
            free_port()?,
            &password,
            Some(source_port),
        )?);
    }
    Ok(recipes)
}

fn recipe(
    launch: &Launch<'_>,
    folder: &Path,
    port: u16,
    password: &str,
    source_port: Option<u16>,
) -> io::Result<Recipe> {
    // A distribution may install MariaDB under the name mysqld.
    let is_mariadb = String::from_utf8_lossy(
        &Command::new(launch.program)
            .arg("--version")
            .output()?
            .stdout,
    )
    .contains("MariaDB");
    let command = |program: &Path| {
        let mut command = Command::new(program);
        command
            .current_dir(folder)
            .arg("--no-defaults")
            .arg(format!("--datadir={}", folder.join("data").display()));
        command
            .arg(format!("--tmpdir={}", folder.display()))
            .args(Uid::effective().is_root().then_some("--user=root"));
        command
    };

    let mut prepare;
    if is_mariadb {
        prepare = command(&installer(launch.program)?);
        prepare.args(["--skip-test-db", "--skip-name-resolve"]);
    } else {
        prepare = command(launch.program);
        prepare.args([
            "--initialize-insecure",
            "--innodb-flush-log-at-trx-commit=0",
        ]);
    }

    // Other users of the machine can reach the port, so it takes a password. The root account is
    // for the socket only, which is in the private folder.
    let mut accounts = format!(
        "SET sql_log_bin = 0;\nCREATE DATABASE IF NOT EXISTS lockbench CHARACTER SET utf8mb4;\nCREATE USER IF NOT \
         EXISTS lockbench@'127.0.0.1' IDENTIFIED BY '{password}';\nGRANT ALL ON lockbench.* TO \
         lockbench@'127.0.0.1';\nGRANT ALL ON `lockbench\\_%`.* TO lockbench@'127.0.0.1';\n\
         GRANT SELECT ON performance_schema.* TO lockbench@'127.0.0.1';\n\
         GRANT PROCESS, REPLICATION SLAVE ON *.* TO \
         lockbench@'127.0.0.1';\n"
    );
    if let Some(source_port) = source_port {
        let (change, source, key) = if is_mariadb {
            ("MASTER", "MASTER", "")
        } else {
            (
                "REPLICATION SOURCE",
                "SOURCE",
                ", GET_SOURCE_PUBLIC_KEY = 1",
            )
        };
        accounts += &format!(
            "STOP REPLICA;\nCHANGE {change} TO {source}_HOST = '127.0.0.1', {source}_PORT = \
             {source_port}, {source}_USER = 'lockbench', {source}_PASSWORD = '{password}', \
             {source}_CONNECT_RETRY = 1{key};\nSTART REPLICA;\n"
        );
    }
    fs::write(folder.join("accounts.sql"), accounts)?;

    let mut serve = command(launch.program);
    serve.args([
        format!("--port={port}"),
        format!("--init-file={}", folder.join("accounts.sql").display()),
        format!("--max-connections={}", launch.connections),
        format!(
            "--innodb-buffer-pool-size={}",
            (u64::from(launch.keys) * BYTES_PER_KEY).max(128 << 20)
        ),
    ]);
    // The socket's path is relative, as a whole one may be too long.
    serve.args([
        "--bind-address=127.0.0.1",
        "--socket=socket",
        "--skip-name-resolve",
        "--max-prepared-stmt-count=1048576",
        // For a schema's long rows, triggers and functions.
        "--max-allowed-packet=1G",
        "--loose-log-bin-trust-function-creators=1",
    ]);
    serve.args((!is_mariadb).then_some("--mysqlx=OFF"));
    serve.args(if source_port.is_some() {
        ["--server-id=2", "--read-only=ON"]
    } else {
        ["--server-id=1", "--read-only=OFF"]
    });
    serve.args(match (launch.durable, launch.nodes) {
        (true, _) => [
            "--innodb-flush-log-at-trx-commit=1",
            "--log-bin=binlog",
            "--sync-binlog=1",
        ],
        (false, 1) => [
            "--innodb-flush-log-at-trx-commit=2",
            "--skip-log-bin",
            "--sync-binlog=0",
        ],
        (false, _) => [
            "--innodb-flush-log-at-trx-commit=2",
            "--log-bin=binlog",
            "--sync-binlog=0",
        ],
    });
    Ok(Recipe {
        prepare: Some(prepare),
        ..Recipe::new(
            format!("mysql://lockbench:{password}@127.0.0.1:{port}/lockbench"),
            serve,
        )
    })
}

fn installer(server: &Path) -> io::Result<PathBuf> {
    const NAMES: [&str; 2] = ["mariadb-install-db", "mysql_install_db"];
    let server = server.canonicalize()?;
    let beside = [".", "../bin", "../scripts"]
        .into_iter()
        .flat_map(|folder| NAMES.map(|name| server.with_file_name("").join(folder).join(name)));
    let found = beside
        .filter_map(|path| path.canonicalize().ok())
        .next()
        .or_else(|| find_program(&NAMES, []));
    found.ok_or_else(|| {
        io::Error::other("mariadb-install-db is missing; install MariaDB's whole server package")
    })
}
