//! A running program of the user's: an adapter, or an instance of a service.

use std::collections::VecDeque;
use std::io::{self, PipeReader, Read};
use std::os::fd::OwnedFd;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use super::reaper;
use crate::model::{Locked, redact};
use crate::platform::{has_exited, process_tree};

const TAIL_BYTES: usize = 2_000;
const TAIL_LINES: usize = 12;
/// How long a program that has failed gets to finish its last words.
const LAST_WORDS_LIMIT: Duration = Duration::from_millis(300);

/// How to start a program.
pub struct Invocation {
    pub command: Command,
    /// The command as the workload has it.
    pub shown: String,
    /// Texts that must not be repeated from its output.
    pub secrets: Vec<String>,
}

/// Dropping it kills the program, and all that it started.
pub struct UserProgram {
    child: Child,
    shown: String,
    secrets: Vec<String>,
    tail: Arc<Mutex<VecDeque<u8>>>,
    tail_reader: JoinHandle<()>,
    has_ended: bool,
}

impl UserProgram {
    /// Starts a program whose input is empty, and whose whole output is a log.
    pub fn start(mut invocation: Invocation) -> Result<Self, String> {
        let (log, writer) = io::pipe().map_err(|error| invocation.failure(&error))?;
        let output = writer
            .try_clone()
            .map_err(|error| invocation.failure(&error))?;
        invocation
            .command
            .stdin(Stdio::null())
            .stdout(output)
            .stderr(writer);
        Self::spawn(invocation, log)
    }

    /// Starts a program to talk to, and returns its standard input and output too.
    pub fn start_piped(mut invocation: Invocation) -> Result<(Self, OwnedFd, OwnedFd), String> {
        let (log, writer) = io::pipe().map_err(|error| invocation.failure(&error))?;
        invocation
            .command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(writer);
        let mut program = Self::spawn(invocation, log)?;
        let input = program.child.stdin.take().expect("it is piped");
        let output = program.child.stdout.take().expect("it is piped");
        Ok((program, input.into(), output.into()))
    }

    fn spawn(mut invocation: Invocation, log: PipeReader) -> Result<Self, String> {
        let tail = Arc::default();
        let kept = Arc::clone(&tail);
        let tail_reader = std::thread::Builder::new()
            .spawn(move || keep_tail(log, &kept))
            .map_err(|error| invocation.failure(&error))?;
        let child =
            reaper::spawn(&mut invocation.command).map_err(|error| invocation.failure(&error))?;
        Ok(Self {
            child,
            shown: invocation.shown,
            secrets: invocation.secrets,
            tail,
            tail_reader,
            has_ended: false,
        })
    }

    fn signal(&self, signal: Signal) {
        if !self.has_ended {
            // A descendant may have left the group. One that has just ended needs no signal.
            let tree = process_tree(self.child.id());
            _ = killpg(Pid::from_raw(self.child.id() as i32), signal);
            tree.into_iter()
                .for_each(|pid| _ = kill(Pid::from_raw(pid as i32), signal));
        }
    }

    /// Stops it with all its threads, and leaves its connections open.
    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// Ends it as a crash would.
    pub fn kill(&mut self) {
        if !self.has_ended {
            self.signal(Signal::SIGKILL);
            reaper::forget(self.child.id());
            _ = self.child.wait();
            self.has_ended = true;
        }
    }

    pub fn is_running(&self) -> bool {
        !self.has_ended && !has_exited(self.child.id())
    }

    /// For a program that has ended by itself. Whatever it has left running is ended too.
    pub fn has_succeeded(&mut self) -> bool {
        self.kill();
        self.child.wait().is_ok_and(|status| status.success())
    }

    /// Ends it, and says that it ended by itself or else that it `misbehaved`, with the end of its log.
    pub fn fail(&mut self, misbehaved: &str) -> String {
        let wait_until = |holds: &dyn Fn() -> bool| {
            let began = Instant::now();
            while !holds() && began.elapsed() < LAST_WORDS_LIMIT {
                std::thread::sleep(Duration::from_millis(2));
            }
        };
        wait_until(&|| !self.is_running());
        let was_running = self.is_running();
        self.kill();
        wait_until(&|| self.tail_reader.is_finished());
        let what = match self.child.wait() {
            Ok(status) if !was_running => format!("{misbehaved}, and ended ({status})"),
            _ => misbehaved.into(),
        };
        self.without_secrets(&format!("`{}` {what}. {}", self.shown, self.last_words()))
    }

    pub fn without_secrets(&self, text: &str) -> String {
        let mut secrets = Vec::from_iter(self.secrets.iter().filter(|secret| !secret.is_empty()));
        // Masking a part of a secret first would leave the rest of it unrecognised.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let mask = |text: String, secret: &String| text.replace(secret, "***");
        redact(&secrets.into_iter().fold(text.into(), mask))
    }

    fn last_words(&self) -> String {
        let tail = Vec::from(self.tail.locked().clone());
        // A full tail starts in mid-line, perhaps within a secret.
        let is_full = tail.len() == TAIL_BYTES;
        let longest_secret = self.secrets.iter().map(String::len).max();
        let text = self.without_secrets(&String::from_utf8_lossy(&tail));
        let start = text.ceil_char_boundary(longest_secret.filter(|_| is_full).unwrap_or(0));
        let text = text[start..].replace(
            |character: char| character.is_control() && character != '\n',
            " ",
        );
        let mut lines: Vec<_> = text.lines().collect();
        let is_cut = is_full && lines.len() > 1;
        lines.drain(..lines.len().saturating_sub(TAIL_LINES).max(is_cut.into()));
        if lines.is_empty() {
            "It wrote nothing to stderr.".into()
        } else {
            format!("The end of its stderr:\n  {}", lines.join("\n  "))
        }
    }
}

impl Drop for UserProgram {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Invocation {
    fn failure(&self, error: &io::Error) -> String {
        let cure = "its first word must be a program on PATH, or a path from the workload's folder";
        format!("cannot start `{}`: {error}; {cure}", self.shown)
    }
}

/// Reads to the end, so that a program which logs much never blocks.
fn keep_tail(mut log: PipeReader, tail: &Mutex<VecDeque<u8>>) {
    let mut buffer = [0; 16_384];
    while let Ok(length @ 1..) = log.read(&mut buffer) {
        let mut tail = tail.locked();
        tail.extend(&buffer[..length]);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
    }
}
