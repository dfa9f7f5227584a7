use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use nix::unistd::{SysconfVar, getpid, getppid, sysconf};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// One precise wake-up at a time.
pub struct Alarm(AsyncFd<Descriptor>);

struct Descriptor(TimerFd);

impl AsRawFd for Descriptor {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

impl Alarm {
    #[expect(
        unsafe_code,
        reason = "tokio cannot check that a descriptor stays open"
    )]
    pub fn new() -> io::Result<Self> {
        let timer = TimerFd::new(
            ClockId::CLOCK_MONOTONIC,
            TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC,
        )?;
        // SAFETY: `Descriptor` owns the one descriptor that it returns, and closes it only when
        // dropped.
        Ok(Self(unsafe {
            AsyncFd::register_with_interest(Descriptor(timer), Interest::READABLE)
        }?))
    }

    pub fn set(&self, after: Duration) {
        // Zero would disarm the timer.
        let once = Expiration::OneShot(after.max(Duration::from_nanos(1)).into());
        self.0
            .get_ref()
            .0
            .set(once, TimerSetTimeFlags::empty())
            .expect("a timerfd takes any positive time");
    }

    /// Each expiry is a new edge and `set` clears the count, so the descriptor is never read.
    pub async fn rung(&self) {
        if let Ok(mut readiness) = self.0.readable().await {
            readiness.clear_ready();
        }
    }
}

/// Has the kernel send `signal` to the child when the *thread* that spawns it ends.
#[expect(
    unsafe_code,
    reason = "there is no safe way to run code between fork and exec"
)]
pub fn tie_to_this_thread(command: &mut Command, signal: Signal) {
    let parent = getpid();
    let tie = move || {
        nix::sys::prctl::set_pdeathsig(signal)?;
        if getppid() == parent {
            Ok(())
        } else {
            Err(io::ErrorKind::Interrupted.into())
        }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(tie) };
}

/// The process and all that descend from it.
pub fn process_tree(pid: u32) -> Vec<u32> {
    let children =
        fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    let descendants = children
        .split_whitespace()
        .filter_map(|child| child.parse().ok())
        .flat_map(process_tree);
    std::iter::once(pid).chain(descendants).collect()
}

/// CPU time that one process has used.
pub fn process_cpu(pid: u32) -> Option<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // After the name come the state, ten other fields, and then user and system time.
    sum_of_ticks(stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2))
}

/// Whether the process has begun to exit.
pub fn is_ending(pid: u32) -> bool {
    const PF_EXITING: u32 = 4;
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    // After the name come the state, five other fields, and then the flags.
    let fields = stat.rsplit_once(')').unwrap_or_default().1;
    let flags = fields.split_whitespace().nth(6).map(str::parse::<u32>);
    matches!(flags, Some(Ok(flags)) if flags & PF_EXITING != 0)
}

/// The ids of the processes that have one of these names, with the name of each.
pub fn processes_named<'a>(names: &[&'a str]) -> Vec<(u32, &'a str)> {
    let named = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let name = fs::read_to_string(entry.path().join("comm")).ok()?;
        Some((
            pid,
            *names.iter().find(|wanted| **wanted == name.trim_end())?,
        ))
    };
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(named)
        .collect()
}

pub fn machine_cpu() -> Option<super::MachineCpu> {
    let stat = fs::read_to_string("/proc/stat").ok()?;
    let fields: Vec<_> = stat.split_whitespace().skip(1).take(8).collect();
    let [user, nice, system, _idle, _waiting, _irq, _soft_irq, stolen] = fields[..] else {
        return None;
    };
    Some(super::MachineCpu {
        used: sum_of_ticks([user, nice, system].into_iter())?,
        stolen: sum_of_ticks([stolen].into_iter())?,
    })
}

fn sum_of_ticks<'a>(fields: impl Iterator<Item = &'a str>) -> Option<Duration> {
    let ticks: u64 = fields
        .map(|field| field.parse::<u64>().ok())
        .sum::<Option<_>>()?;
    let per_second = sysconf(SysconfVar::CLK_TCK).ok()??;
    Some(Duration::from_secs_f64(ticks as f64 / per_second as f64))
}

/// The clock of `Instant` as a plain number, which is far quicker to subtract.
#[inline]
pub fn monotonic_nanos() -> u64 {
    let now = nix::time::ClockId::CLOCK_MONOTONIC
        .now()
        .expect("Linux has this clock");
    now.tv_sec() as u64 * 1_000_000_000 + now.tv_nsec() as u64
}
