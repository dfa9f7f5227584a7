//! Shows what a run is doing between its loads, once that takes long enough to be waited for.
//!
//! It has a thread of its own, as a step may be one statement that takes minutes.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use super::output::note;
use crate::model::Locked;

const TICK: Duration = Duration::from_millis(200);
/// A log gets a line after this long without one. While one stretch lasts, that doubles up to the longest.
pub const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

/// One command may make several runs, as `verify` does.
static BEGAN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The steps between two loads.
struct Stretch {
    step: String,
    logged: Instant,
    pause: Duration,
}

impl Stretch {
    fn new(now: Instant) -> Self {
        Self {
            step: String::new(),
            logged: now,
            pause: FIRST_PAUSE,
        }
    }

    fn is_due_in_log(&mut self, now: Instant) -> bool {
        let is_due = now - self.logged >= self.pause;
        if is_due {
            (self.logged, self.pause) = (now, LONGEST_PAUSE.min(2 * self.pause));
        }
        is_due
    }
}

pub struct Steps {
    /// None while load is sent, which has a line of its own.
    stretch: Arc<Mutex<Option<Stretch>>>,
    /// The thread ends when this is dropped.
    _alive: Sender<()>,
}

impl Steps {
    /// Shows them on `bar`, or in the log if that is hidden. With none, they are not shown.
    pub fn new(bar: Option<&ProgressBar>) -> Self {
        let stretch = Arc::new(Mutex::new(None::<Stretch>));
        let (alive, ended) = mpsc::channel();
        if let Some(bar) = bar.map(ProgressBar::downgrade) {
            let stretch = stretch.clone();
            let began = *BEGAN;
            thread::spawn(move || {
                while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                    let (Some(stretch), Some(bar)) = (&mut *stretch.locked(), bar.upgrade()) else {
                        continue;
                    };
                    let line = format!(
                        "{} ({}s since the start)",
                        stretch.step,
                        began.elapsed().as_secs()
                    );
                    if !bar.is_hidden() {
                        bar.set_message(line);
                    } else if stretch.is_due_in_log(Instant::now()) {
                        note(line);
                    }
                }
            });
        }
        Self {
            stretch,
            _alive: alive,
        }
    }

    pub fn begin(&self, step: &str) {
        let mut stretch = self.stretch.locked();
        step.clone_into(
            &mut stretch
                .get_or_insert_with(|| Stretch::new(Instant::now()))
                .step,
        );
    }

    pub fn end(&self) {
        *self.stretch.locked() = None;
    }
}

impl Drop for Steps {
    fn drop(&mut self) {
        self.end();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_hears_of_a_step_after_two_seconds_and_then_ever_less_often() {
        let began = Instant::now();
        let mut stretch = Stretch::new(began);
        let logged =
            (0..25).filter(|seconds| stretch.is_due_in_log(began + Duration::from_secs(*seconds)));
        assert_eq!(Vec::from_iter(logged), [2, 6, 14, 22]);
    }
}
