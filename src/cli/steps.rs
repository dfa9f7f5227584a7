//! Shows what a run is doing between its loads, once that takes long enough to be waited for.
//!
//! It has a thread of its own, as a step may be one statement that takes minutes.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use super::output::note;
use crate::model::Locked;

const TICK: Duration = Duration::from_millis(200);
/// A log gets a line after this long without one. While one stretch lasts, that doubles up to the longest.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

/// The steps between two loads.
struct Stretch {
    step: String,
    began: Instant,
    logged: Instant,
    pause: Duration,
}

impl Stretch {
    fn new(now: Instant) -> Self {
        Self {
            step: String::new(),
            began: now,
            logged: now,
            pause: FIRST_PAUSE,
        }
    }

    fn line(&self, now: Instant) -> String {
        format!("{} ({}s)", self.step, (now - self.began).as_secs())
    }

    fn line_for_log(&mut self, now: Instant) -> Option<String> {
        let is_due = now - self.logged >= self.pause;
        is_due.then(|| {
            (self.logged, self.pause) = (now, LONGEST_PAUSE.min(2 * self.pause));
            self.line(now)
        })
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
            thread::spawn(move || {
                while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                    match (&mut *stretch.locked(), bar.upgrade()) {
                        (Some(stretch), Some(bar)) if bar.is_hidden() => stretch
                            .line_for_log(Instant::now())
                            .into_iter()
                            .for_each(note),
                        (Some(stretch), Some(bar)) => bar.set_message(stretch.line(Instant::now())),
                        _ => {}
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
        let mut stretch = Stretch {
            step: "loading".into(),
            ..Stretch::new(began)
        };
        let lines = (0..25)
            .filter_map(|seconds| stretch.line_for_log(began + Duration::from_secs(seconds)));
        assert_eq!(
            Vec::from_iter(lines),
            [2, 6, 14, 22].map(|seconds| format!("loading ({seconds}s)"))
        );
    }
}
