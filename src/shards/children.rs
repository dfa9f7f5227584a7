//! The further processes of `--processes`: shards that this one starts on its own machine.

use std::cell::RefCell;
use std::io::{self, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, channel};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::address::trust::restore_system_roots;
use crate::backend::ServerEndpoint;
use crate::metrics::LiveFigures;
use crate::model::Error;
use crate::planner::{Options, Study};
use crate::platform::tie_to_this_thread;
use crate::servers::Servers;
use crate::workload::{Override, Source};

/// All that a child needs. It goes by standard input, as any user can read a command's arguments.
#[derive(Serialize, Deserialize)]
pub struct ChildConfig {
    source: Source,
    axes: Vec<Vec<Override>>,
    options: Options,
    inheritance: Inheritance,
}

/// What a child takes over from its parent's run.
#[derive(Serialize, Deserialize)]
pub struct Inheritance {
    /// In the order of the study's requirements.
    pub endpoints: Vec<ServerEndpoint>,
    /// All shards number their trials alike, as the number names the data.
    pub trials_begun: u64,
}

impl ChildConfig {
    pub fn receive() -> Result<(Study, Inheritance), Error> {
        let refused =
            |error| Error::Input(format!("this command is only for --processes: {error}"));
        let Self {
            source,
            axes,
            options,
            inheritance,
        } = serde_json::from_reader(io::stdin().lock()).map_err(refused)?;
        Ok((Study::new(source, &axes, options)?, inheritance))
    }
}

/// The child processes of `--processes`. Dropping this ends them.
#[derive(Default)]
pub struct ChildProcesses {
    /// The shards from 1 on.
    all: RefCell<Vec<Child>>,
    /// What they print: their live figures, as JSON.
    recent: Option<Receiver<LiveFigures>>,
}

impl ChildProcesses {
    pub fn start(study: &Study, servers: &Servers, trials_begun: u64) -> io::Result<Self> {
        let mut children = Self::default();
        let Some(mut sharding) = study.options.sharding.filter(|sharding| sharding.local) else {
            return Ok(children);
        };
        let (sender, receiver) = channel();
        children.recent = Some(receiver);
        for index in 1..sharding.part.of {
            sharding.part.index = index;
            let config = ChildConfig {
                source: study.source.clone(),
                axes: study.axes.clone(),
                options: Options {
                    sharding: Some(sharding),
                    ..study.options.clone()
                },
                inheritance: Inheritance {
                    endpoints: study
                        .requirements()
                        .iter()
                        .map(|need| servers.endpoint(&need.role))
                        .collect(),
                    trials_begun,
                },
            };
            let mut command = Command::new(std::env::current_exe()?);
            command
                .arg("follow")
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .process_group(0);
            restore_system_roots(&mut command);
            tie_to_this_thread(&mut command, Signal::SIGKILL);
            let mut child = command.spawn()?;
            let mut input = child.stdin.take().expect("it is piped");
            let output = BufReader::new(child.stdout.take().expect("it is piped"));
            children.all.get_mut().push(child);
            let sender = sender.clone();
            std::thread::Builder::new().spawn(move || {
                let printed = serde_json::Deserializer::from_reader(output).into_iter();
                printed
                    .map_while(Result::ok)
                    .try_for_each(|figures| sender.send(figures).ok())
            })?;
            input.write_all(&serde_json::to_vec(&config)?)?;
        }
        Ok(children)
    }

    /// Asks the children to stop the load, and to report what they have.
    pub fn interrupt(&self) {
        for child in self.all.borrow_mut().iter_mut() {
            // The id of one that has been waited for may be another process's by now.
            if matches!(child.try_wait(), Ok(None)) {
                _ = kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM);
            }
        }
    }

    pub fn take_recent(&self) -> Vec<LiveFigures> {
        self.recent.iter().flat_map(Receiver::try_iter).collect()
    }

    /// How `shard` ended, if it is a child and did not end in good order.
    pub fn death(&self, shard: u32) -> Option<ExitStatus> {
        let status = self
            .all
            .borrow_mut()
            .get_mut(shard.checked_sub(1)? as usize)?
            .try_wait();
        status.ok()?.filter(|status| !status.success())
    }

    pub fn any_died(&self) -> bool {
        let count = self.all.borrow().len() as u32;
        (1..=count).any(|shard| self.death(shard).is_some())
    }
}

impl Drop for ChildProcesses {
    fn drop(&mut self) {
        for child in self.all.get_mut() {
            _ = child.kill();
            _ = child.wait();
        }
    }
}
