//! A throw-away ZooKeeper, of one node or several.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use crate::backend::Launch;
use crate::model::Error;
use crate::process::{Program, Recipe, free_port};

const INSTALL: &str = "`apt install zookeeper` or `brew install zookeeper`";

fn java() -> Result<PathBuf, Error> {
    Program {
        names: &["java"],
        install: INSTALL,
    }
    .find([PathBuf::from("/opt/homebrew/opt/openjdk/bin")])
}

/// Debian's jar names the jars that it needs; elsewhere they lie together in a folder.
pub fn class_path() -> Result<PathBuf, Error> {
    java()?;
    let home = std::env::var_os("ZOOKEEPER_HOME").map(|home| Path::new(&home).join("lib"));
    let usual = [
        "/usr/share/java/zookeeper.jar",
        "/opt/homebrew/opt/zookeeper/libexec",
        "/usr/local/opt/zookeeper/libexec",
    ]
    .map(PathBuf::from);
    let found = home
        .into_iter()
        .chain(usual)
        .find(|path| path.exists())
        .map(|path| if path.is_dir() { path.join("*") } else { path });
    found.ok_or_else(|| {
        Error::Server(format!(
            "ZooKeeper was not found. Install it ({INSTALL}), set ZOOKEEPER_HOME, or give the \
             address of a running server"
        ))
    })
}

pub fn recipes(launch: &Launch<'_>) -> io::Result<Vec<Recipe>> {
    let member = |id| {
        Ok::<_, io::Error>(format!(
            "server.{id}=127.0.0.1:{}:{}\n",
            free_port()?,
            free_port()?
        ))
    };
    let members: String = (1..=launch.nodes)
        .filter(|_| launch.nodes > 1)
        .map(member)
        .collect::<Result<_, _>>()?;
    let recipe = |id: u32| {
        let folder = launch.folder.join(id.to_string());
        let port = free_port()?;
        fs::create_dir(&folder)?;
        fs::write(folder.join("myid"), id.to_string())?;
        // Sessions expire only on a tick, which is 3 s by default.
        let settings = format!(
            "dataDir={}\nclientPort={port}\nclientPortAddress=127.0.0.1\n\
             admin.enableServer=false\nmaxClientCnxns=0\ntickTime=100\ninitLimit=200\n\
             syncLimit=50\nmaxSessionTimeout=86400000\n{members}",
            folder.display()
        );
        fs::write(folder.join("zoo.cfg"), settings)?;
        let mut serve = Command::new(java().map_err(io::Error::other)?);
        // Removing empty queues in mid-trial would have them made again under load.
        serve.arg("-Dznode.container.checkIntervalMs=86400000");
        serve
            .args([
                "-XX:-UsePerfData",
                "-Dzookeeper.jmx.log4j.disable=true",
                "-cp",
            ])
            .arg(launch.program);
        serve
            .arg("org.apache.zookeeper.server.quorum.QuorumPeerMain")
            .arg(folder.join("zoo.cfg"));
        Ok(Recipe::new(format!("127.0.0.1:{port}"), serve))
    };
    (1..=launch.nodes).map(recipe).collect()
}
