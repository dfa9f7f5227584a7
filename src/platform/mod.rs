//! The one seam behind which calls that only Linux has are kept.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(any(test, not(target_os = "linux")))]
#[cfg_attr(
    target_os = "linux",
    expect(dead_code, reason = "built on Linux only to be tested")
)]
mod portable;

#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(not(target_os = "linux"))]
pub use portable::*;

use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::{ClockId, clock_gettime};

/// CPU time of the whole machine, since it started.
#[derive(Clone, Copy)]
pub struct MachineCpu {
    /// The time that all its processes have used.
    pub used: Duration,
    /// The time that a hypervisor has withheld.
    pub stolen: Duration,
}

/// CPU time that the calling thread has used.
pub fn thread_cpu() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID)
        .map(Duration::from)
        .unwrap_or_default()
}

/// Whether this process was started with SIGHUP ignored, as by nohup.
#[expect(
    unsafe_code,
    reason = "no safe call reads a signal's action without changing it"
)]
pub fn ignores_hang_up() -> bool {
    use nix::libc;
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Whether a child has ended. It is not waited for, so its id stays its own.
#[expect(unsafe_code, reason = "nix has no waitid on macOS")]
pub fn has_exited(child: u32) -> bool {
    use nix::libc;
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: all zeros is a valid `siginfo_t`, and the call only fills it in.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_PID, child, &mut info, options) != 0 || info.si_pid() != 0
    }
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Raises the open-file limit towards `wanted`, for children too, and returns the limit in force.
pub fn allow_open_files(wanted: u64) -> u64 {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else {
        return wanted;
    };
    let raised = wanted.clamp(soft, hard);
    setrlimit(Resource::RLIMIT_NOFILE, raised, hard).map_or(soft, |()| raised)
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    #[tokio::test]
    async fn the_portable_alarm_rings_at_its_latest_setting() {
        let alarm = super::portable::Alarm::new().unwrap();
        let began = Instant::now();
        alarm.set(Duration::from_secs(3600));
        alarm.set(Duration::from_millis(2));
        alarm.rung().await;
        assert!(began.elapsed() >= Duration::from_millis(2));
    }
}
