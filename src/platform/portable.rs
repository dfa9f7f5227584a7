use std::io;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tokio::sync::Notify;

pub fn monotonic_nanos() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

/// One precise wake-up at a time, from a thread that ends with the alarm.
pub struct Alarm {
    settings: mpsc::Sender<Instant>,
    bell: Arc<Notify>,
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let (settings, received) = mpsc::channel::<Instant>();
        let bell = Arc::new(Notify::new());
        let ringer = bell.clone();
        std::thread::Builder::new().spawn(move || {
            while let Ok(mut due) = received.recv() {
                loop {
                    match received.recv_timeout(due.saturating_duration_since(Instant::now())) {
                        Ok(newer) => due = newer,
                        Err(RecvTimeoutError::Timeout) => break ringer.notify_one(),
                        Err(RecvTimeoutError::Disconnected) => return,
                    }
                }
            }
        })?;
        Ok(Self { settings, bell })
    }

    pub fn set(&self, after: Duration) {
        self.settings
            .send(Instant::now() + after)
            .expect("the thread lives as long as the alarm");
    }

    pub async fn rung(&self) {
        self.bell.notified().await;
    }
}

/// Only Linux can; elsewhere a child outlives a parent that is killed outright.
pub fn tie_to_this_thread(_command: &mut Command, _signal: Signal) {}

pub fn process_tree(pid: u32) -> Vec<u32> {
    vec![pid]
}

pub fn process_cpu(_pid: u32) -> Option<Duration> {
    None
}

pub fn is_ending(_pid: u32) -> bool {
    false
}

pub fn processes_named<'a>(_names: &[&'a str]) -> Vec<(u32, &'a str)> {
    Vec::new()
}

pub fn machine_cpu() -> Option<super::MachineCpu> {
    None
}
