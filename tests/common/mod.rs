//! Runs the built program in a scratch folder.
#![allow(dead_code, reason = "each test program uses a part")]

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_lockbench");

/// Flags that make any workload short.
pub const BRIEFLY: &str =
    "--set load.warmup=50ms --set load.duration=300ms --set load.trials=1 --set load.budget=";

/// For a run of scripts in a test that is not about their races.
pub const NO_SEARCH: &str = "--set verify.budget=0s";

/// Java's optimising compiler costs more than it saves in a process that lasts for seconds.
pub const SHORT_LIVED_JAVA: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC";

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Workspace(TempDir);

impl Workspace {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A folder that holds `workload` as `w.toml`.
    pub fn with(workload: &str) -> Self {
        let workspace = Self::new();
        workspace.write("w.toml", workload);
        workspace
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The saved result in `folder`.
    pub fn result(&self, folder: &str) -> Value {
        serde_json::from_str(&self.read(&format!("{folder}/result.json"))).unwrap()
    }

    /// `arguments` are split as a shell would.
    pub fn command(&self, arguments: &str) -> Command {
        self.command_of(PROGRAM, arguments)
    }

    pub fn command_of(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command
            .args(shlex::split(arguments).unwrap())
            .env("PATH", crate::search_path())
            .env("JAVA_TOOL_OPTIONS", SHORT_LIVED_JAVA)
            .env("XDG_STATE_HOME", self.path("state"))
            .current_dir(self.0.path());
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        // The developer's own servers must never be loaded.
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("LOCKBENCH_")) {
            command.env_remove(name);
        }
        command
    }

    pub fn start(&self, arguments: &str) -> Running {
        Running::start(&mut self.command(arguments))
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.start(arguments).finish()
    }
}

/// Is killed if the test ends first.
pub struct Running(pub Option<Child>);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(Some(command.spawn().unwrap_or_else(|error| {
            panic!("cannot start {:?}: {error}", command.get_program())
        })))
    }

    pub fn id(&self) -> u32 {
        self.0.as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    pub fn finish(mut self) -> Ran {
        let output = self.0.take().unwrap().wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.code,
            Some(code),
            "{}\n{:.600}",
            self.stderr,
            self.stdout
        );
        self
    }

    /// On either stream, however the lines are wrapped.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        let all = format!("{} {}", self.stdout, self.stderr);
        assert!(
            all.split_whitespace()
                .collect::<Vec<_>>()
                .join(" ")
                .contains(words),
            "no `{words}` in:\n{all:.6000}"
        );
        self
    }

    #[track_caller]
    pub fn hides(self, words: &str) -> Self {
        assert!(
            !self.stdout.contains(words) && !self.stderr.contains(words),
            "`{words}` in:\n{}\n{:.3000}",
            self.stderr,
            self.stdout
        );
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

#[track_caller]
pub fn cell<'a>(result: &'a Value, label: &str) -> &'a Value {
    items(&result["cells"])
        .iter()
        .find(|cell| cell["strategy"] == label)
        .unwrap_or_else(|| panic!("no cell {label}"))
}

/// The number at a dotted `path`.
#[track_caller]
pub fn figure(value: &Value, path: &str) -> f64 {
    value
        .pointer(&format!("/{}", path.replace('.', "/")))
        .and_then(Value::as_f64)
        .unwrap_or_else(|| panic!("no number at {path}"))
}

/// A count of a cell with no warm-up, with what its closed loop sent after the windows.
pub fn sent(cell: &Value, path: &str) -> f64 {
    let after = |trial| figure(trial, &format!("after_window.{path}"));
    figure(cell, path) + items(&cell["trials"]).iter().map(after).sum::<f64>()
}

/// Every operation has one outcome, and the cell is the sum of its trials.
#[track_caller]
pub fn assert_accounted_for(cell: &Value) {
    let offered = figure(cell, "outcomes.offered");
    let outcomes: f64 = cell["outcomes"]
        .as_object()
        .unwrap()
        .values()
        .filter_map(Value::as_f64)
        .sum();
    assert_eq!(outcomes, 2.0 * offered);
    assert_eq!(figure(cell, "latency_us.all.count"), offered);
    assert_eq!(cell["p99_us"]["estimate"], cell["latency_us"]["all"]["p99"]);
    // An operation that draws its own values has no keys, hot or cold.
    let has_no_keys = (cell["runs_scripts"] == true || cell["sends_requests"] == true)
        && cell["contention_rate"].is_null();
    assert_eq!(
        figure(cell, "latency_us.hot.count") + figure(cell, "latency_us.cold.count"),
        if has_no_keys { 0.0 } else { offered }
    );
    assert_eq!(
        items(&cell["trials"])
            .iter()
            .map(|trial| figure(trial, "outcomes.offered"))
            .sum::<f64>(),
        offered
    );
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(
            began.elapsed() < Duration::from_secs(120),
            "gave up waiting until {what}"
        );
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The letter by which Linux tells whether a process runs, is stopped and so on.
pub fn process_state(pid: &str) -> Option<char> {
    fs::read_to_string(format!("/proc/{pid}/stat"))
        .ok()?
        .rsplit_once(") ")?
        .1
        .chars()
        .next()
}

pub fn is_alive(pid: &str) -> bool {
    process_state(pid).is_some_and(|state| state != 'Z')
}

/// For a folder that is never dropped. A shell removes it when a pipe from this process closes.
pub fn remove_at_exit(folder: &Path) {
    // A server that is ending may still write there.
    let script = r#"read -r _; rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script, "remove"]).arg(folder);
    shell
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0);
    std::mem::forget(Running::start(&mut shell));
}
