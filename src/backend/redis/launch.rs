//! Throw-away Redis servers.

use std::process::Command;
use std::{fs, io};

use crate::backend::{Launch, random_token};
use crate::testbed::{Recipe, free_port};

pub fn recipes(launch: &Launch<'_>) -> io::Result<Vec<Recipe>> {
    let password = random_token();
    let node = |_| {
        let port = free_port()?;
        let folder = launch.folder.join(port.to_string());
        fs::create_dir(&folder)?;
        // An idle server notices that a blocked client's time is up only `hz` times a second.
        let settings = format!(
            "port {port}\nbind 127.0.0.1\nrequirepass {password}\nmaxclients {}\nhz 100\nsave \"\"\nappendonly {}\nappendfsync always\n",
            launch.connections,
            if launch.durable { "yes" } else { "no" },
        );
        // In a file, as any user can read a command's arguments.
        fs::write(folder.join("redis.conf"), settings)?;
        let mut serve = Command::new(launch.program);
        serve.arg(folder.join("redis.conf")).current_dir(folder);
        Ok(Recipe::new(format!("redis://:{password}@127.0.0.1:{port}"), serve))
    };
    (0..launch.nodes).map(node).collect()
}
