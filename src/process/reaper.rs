//! Ends the user's programs, and all that they started, even if this process is killed.
//!
//! A shell reads the list of their process groups from a pipe. When the pipe closes, it kills the
//! groups of the last list.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use crate::model::Locked;
use crate::platform::{process_cpu, process_tree};

const SCRIPT: &str = "while read -r line; do groups=$line; done; kill -s KILL -- $groups";

struct Reaper {
    shell: Option<Child>,
    groups: Vec<u32>,
}

fn reaper() -> MutexGuard<'static, Reaper> {
    static REAPER: Mutex<Reaper> = Mutex::new(Reaper {
        shell: None,
        groups: Vec::new(),
    });
    REAPER.locked()
}

impl Reaper {
    fn start_shell(&mut self) -> io::Result<()> {
        if self.shell.is_none() {
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", SCRIPT]).process_group(0);
            shell
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            self.shell = Some(shell.spawn()?);
        }
        Ok(())
    }

    fn send_list(&mut self) {
        if self.groups.is_empty()
            && let Some(mut shell) = self.shell.take()
        {
            _ = shell.kill();
            _ = shell.wait();
        }
        if let Some(input) = self.shell.as_mut().and_then(|shell| shell.stdin.as_mut()) {
            let list: String = self
                .groups
                .iter()
                .map(|group| format!("-{group} "))
                .collect();
            _ = input.write_all((list + "\n").as_bytes());
        }
    }
}

/// Starts `command` as the leader of a process group that does not outlive this process.
pub fn spawn(command: &mut Command) -> io::Result<Child> {
    let mut reaper = reaper();
    reaper.start_shell()?;
    let child = command.process_group(0).spawn();
    reaper.groups.extend(child.as_ref().map(Child::id));
    reaper.send_list();
    child
}

/// Call it once the group is dead and before its leader is waited for, as its id may then be reused.
pub fn forget(group: u32) {
    let mut reaper = reaper();
    reaper.groups.retain(|other| *other != group);
    reaper.send_list();
}

/// The CPU time of each process of the user's programs, where the system tells.
pub fn user_programs_cpu() -> impl Iterator<Item = (u32, Duration)> {
    let processes = reaper().groups.clone().into_iter().flat_map(process_tree);
    processes.filter_map(|pid| Some((pid, process_cpu(pid)?)))
}
