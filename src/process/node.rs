//! One child server, which does not outlive this process.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::model::Error;
use crate::platform::{is_ending, process_cpu, process_tree, tie_to_this_thread};

const START_LIMIT: Duration = Duration::from_secs(120);
const POLL_PERIOD: Duration = Duration::from_millis(20);

/// How to start one server process.
pub struct Recipe {
    pub url: String,
    /// False for a node that clients reach only through another.
    pub for_clients: bool,
    /// Run to its end first.
    pub prepare: Option<Command>,
    pub serve: Command,
    /// Ends it, and whatever it started, at once.
    pub kill: Signal,
}

impl Recipe {
    pub fn new(url: String, serve: Command) -> Self {
        Self {
            url,
            for_clients: true,
            prepare: None,
            serve,
            kill: Signal::SIGKILL,
        }
    }
}

/// Start it on a thread that lasts: the child dies with that thread.
pub struct Node {
    recipe: Recipe,
    log: PathBuf,
    child: Option<Child>,
    /// While it is frozen.
    thaw_guard: Option<ThawGuard>,
}

/// Lets stopped processes go on if this one dies, as they could not act on the signal to end. It is
/// a shell that waits for the end of a pipe from us.
struct ThawGuard(Child);

impl ThawGuard {
    fn start(processes: &[u32]) -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", "read -r _; kill -CONT \"$@\"", "thaw"])
            .args(processes.iter().map(u32::to_string));
        shell
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0);
        shell.spawn().map(Self)
    }
}

impl Drop for ThawGuard {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Node {
    pub async fn start(mut recipe: Recipe, log: PathBuf) -> Result<Self, Error> {
        for command in recipe.prepare.iter_mut().chain([&mut recipe.serve]) {
            let output = || {
                File::options()
                    .create(true)
                    .append(true)
                    .open(&log)
                    .map_err(|error| {
                        Error::Server(format!("cannot write {}: {error}", log.display()))
                    })
            };
            // In a group of its own it is spared the terminal's Ctrl-C, and can still be audited.
            command
                .stdin(Stdio::null())
                .stdout(output()?)
                .stderr(output()?)
                .process_group(0);
            tie_to_this_thread(command, recipe.kill);
        }
        let mut node = Self {
            recipe,
            log,
            child: None,
            thaw_guard: None,
        };
        if let Some(mut prepare) = node.recipe.prepare.take() {
            node.child = Some(spawn(&mut prepare)?);
            let began = Instant::now();
            while node.is_running() && began.elapsed() < START_LIMIT {
                tokio::time::sleep(POLL_PERIOD).await;
            }
            if !node.child.as_mut().is_some_and(
                |child| matches!(child.try_wait(), Ok(Some(status)) if status.success()),
            ) {
                return Err(node.failure(&format!("{} failed", prepare.get_program().display())));
            }
        }
        node.child = Some(spawn(&mut node.recipe.serve)?);
        Ok(node)
    }

    pub fn url(&self) -> &str {
        &self.recipe.url
    }

    pub fn is_for_clients(&self) -> bool {
        self.recipe.for_clients
    }

    /// Asks `probe` until it succeeds.
    pub async fn await_ready<T>(
        &mut self,
        probe: impl AsyncFn() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let began = Instant::now();
        loop {
            match probe().await {
                _ if !self.is_running() => {
                    return Err(self.failure(&format!(
                        "{} ended",
                        self.recipe.serve.get_program().display()
                    )));
                }
                Ok(answer) => return Ok(answer),
                Err(error) if began.elapsed() > START_LIMIT => {
                    return Err(self.failure(&format!("it did not become ready ({error})")));
                }
                Err(_) => tokio::time::sleep(POLL_PERIOD).await,
            }
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.child
            .as_mut()
            .is_some_and(|child| matches!(child.try_wait(), Ok(None)))
    }

    fn processes(&self) -> Vec<u32> {
        self.child
            .as_ref()
            .map(|child| process_tree(child.id()))
            .unwrap_or_default()
    }

    /// The CPU time of each of its processes, where the system tells.
    pub fn cpu(&self) -> impl Iterator<Item = (u32, Duration)> {
        self.processes()
            .into_iter()
            .filter_map(|pid| Some((pid, process_cpu(pid)?)))
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            for pid in self.processes() {
                // One that has just ended needs no signal.
                _ = kill(Pid::from_raw(pid as i32), signal);
            }
        }
    }

    /// Stops it, with its connections open.
    pub fn freeze(&mut self) -> Result<(), Error> {
        // The first process stops first, so that it starts no other that the guard does not know.
        if self.is_running()
            && let Some(child) = &self.child
        {
            _ = kill(Pid::from_raw(child.id() as i32), Signal::SIGSTOP);
        }
        let guard = ThawGuard::start(&self.processes());
        self.thaw_guard =
            Some(guard.map_err(|error| Error::Server(format!("cannot start /bin/sh: {error}")))?);
        self.signal(Signal::SIGSTOP);
        Ok(())
    }

    pub fn thaw(&mut self) {
        self.signal(Signal::SIGCONT);
        self.thaw_guard = None;
    }

    /// Ends it as a crash would.
    pub fn kill(&mut self) {
        // Once it has been waited for, its id may belong to someone else.
        if self.is_running()
            && let Some(child) = &self.child
        {
            _ = killpg(Pid::from_raw(child.id() as i32), self.recipe.kill);
            self.thaw();
        }
        if let Some(mut child) = self.child.take() {
            _ = child.wait();
        }
    }

    /// Starts it again on the same port and files, unless it is running.
    pub fn revive(&mut self) -> Result<(), Error> {
        if !self.is_running() {
            self.child = Some(spawn(&mut self.recipe.serve)?);
        }
        Ok(())
    }

    /// How it ended, if it did so without being told to.
    pub fn crash(&mut self) -> Option<Error> {
        let child = self.child.as_mut()?;
        // A process closes its sockets a moment before it has ended.
        let began = Instant::now();
        while child.try_wait().ok()?.is_none()
            && is_ending(child.id())
            && began.elapsed() < START_LIMIT
        {
            std::thread::sleep(POLL_PERIOD);
        }
        let status = child.try_wait().ok()??;
        Some(self.failure(&format!("it has ended ({status})")))
    }

    fn failure(&self, what: &str) -> Error {
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        Error::Server(match &lines[lines.len().saturating_sub(8)..] {
            [] => format!("{what}, and its log is empty"),
            last => format!("{what}. Its log ends with:\n  {}", last.join("\n  ")),
        })
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(command: &mut Command) -> Result<Child, Error> {
    command.spawn().map_err(|error| {
        Error::Server(format!(
            "cannot start {}: {error}",
            command.get_program().display()
        ))
    })
}
