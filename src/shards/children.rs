//! The further processes of `--processes`: shards that this one starts on its own machine.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::backend::ServerEndpoint;
use crate::backend::trust::restore_system_roots;
use crate::model::Error;
use crate::platform::tie_to_this_thread;
use crate::servers::Servers;
use crate::study::{Options, Study};
use crate::workload::{Override, Source};

/// All that a child needs. It goes by standard input, as any user can read a command's arguments.
#[derive(Serialize, Deserialize)]
pub struct ChildConfig {
    source: Source,
    axes: Vec<Vec<Override>>,
    options: Options,
    endpoints: Vec<ServerEndpoint>,
}

impl ChildConfig {
    pub fn receive() -> Result<(Study, Vec<ServerEndpoint>), Error> {
        let refused =
            |error| Error::Input(format!("this command is only for --processes: {error}"));
        let Self {
            source,
            axes,
            options,
            endpoints,
        } = serde_json::from_reader(io::stdin().lock()).map_err(refused)?;
        Ok((Study::new(source, &axes, options)?, endpoints))
    }
}

/// The child processes of `--processes`. Dropping this ends them.
#[derive(Default)]
pub struct ChildProcesses(Vec<Child>);

impl ChildProcesses {
    pub fn start(study: &Study, servers: &Servers) -> io::Result<Self> {
        let mut children = Self::default();
        let Some(mut sharding) = study.options.sharding.filter(|sharding| sharding.local) else {
            return Ok(children);
        };
        for index in 1..sharding.part.of {
            sharding.part.index = index;
            let config = ChildConfig {
                source: study.source.clone(),
                axes: study.axes.clone(),
                options: Options {
                    sharding: Some(sharding),
                    ..study.options.clone()
                },
                endpoints: study
                    .requirements()
                    .iter()
                    .map(|need| servers.endpoint(&need.role))
                    .collect(),
            };
            let mut command = Command::new(std::env::current_exe()?);
            command
                .arg("follow")
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .process_group(0);
            restore_system_roots(&mut command);
            tie_to_this_thread(&mut command, Signal::SIGKILL);
            let mut child = command.spawn()?;
            let mut input = child.stdin.take().expect("it is piped");
            children.0.push(child);
            input.write_all(&serde_json::to_vec(&config)?)?;
        }
        Ok(children)
    }

    /// Asks the children to stop the load, and to report what they have.
    pub fn interrupt(&self) {
        // None has been waited for, so each id is still its own.
        self.0
            .iter()
            .for_each(|child| _ = kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM));
    }
}

impl Drop for ChildProcesses {
    fn drop(&mut self) {
        for child in &mut self.0 {
            _ = child.kill();
            _ = child.wait();
        }
    }
}
